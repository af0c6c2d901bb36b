// A suite's own tables, with a row for each run. `reports/tables.py` lays them out.

const NO_TABLES = "These runs' suites have no tables. Ask for one: `misstep report RUN --by TAG`";

async function tablesPage() {
  const blocks = await source.tables();
  const node = h(
    ".page",
    h(".title", h("h1", "Tables"), h("p.dim", runs.map((run) => run.name).join(" · "))),
    blocks.length ? blocks.map(blockCard) : h(".card.empty", withCode(NO_TABLES)),
  );
  return { node, title: "Tables", follows: true };
}

function blockCard({ title, labels, columns, lines, notes }) {
  const cell = ({ value, interval, n, bounds }) => [
    interval ? h("b", value) : value,
    interval && h("small.dim.nowrap", `${interval}, ${n}`),
    bounds && h("small.dim.nowrap", bounds),
  ];
  const groupOf = (line) => json(line?.labels.slice(0, -1));
  const row = (line, place) => {
    const isFirst = groupOf(line) !== groupOf(lines[place - 1]);
    const values = line.labels.slice(0, -1).map((value) => isFirst && h("b", value));
    return [...values, line.labels.at(-1), ...line.cells.map(cell)];
  };
  const head = [...labels.map((name) => ` ${name}`), ...columns.map((name) => `>${name}`)];
  return card(
    title,
    null,
    lines.length > 0 && table(head, lines.map(row)),
    notes.map((note) => h("small.dim", note)),
  );
}
