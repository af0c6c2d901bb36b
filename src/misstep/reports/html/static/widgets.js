// Small parts that several pages use.

const LONG_TEXT = 1500;

function card(title, note, ...body) {
  return h("section.card", h("header", h("h2", title), note && h("p", note)), body);
}

function tile(label, value, ...below) {
  return h(".card.tile", h(".label", label), h(".value", value), below);
}

const chip = (text, tone = "") => h(`span.chip.${tone}`, text);
const outcomeChip = (outcome) =>
  chip(
    outcome,
    OUTCOMES.find((known) => known === outcome),
  );

/** A column whose name starts with ">" holds numbers. */
function table(columns, rows) {
  const isNumeric = columns.map((name) => name.startsWith(">"));
  const cell = (tag) => (content, n) => h(`${tag}.${isNumeric[n] ? "number" : ""}`, content);
  const head = h("tr", columns.map((name) => name.replace(/^>/, "")).map(cell("th")));
  return h(
    ".scroll",
    h(
      "table",
      h("thead", head),
      h(
        "tbody",
        rows.map((row) => h("tr", row.map(cell("td")))),
      ),
    ),
  );
}

function facts(pairs) {
  return h(
    "dl.facts",
    pairs.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

/** A rate and its interval, on a track that runs from `from` to `to`. */
function intervalBar({ value, low, high }, tone = "", from = 0, to = 1) {
  const at = (share) => (100 * (share - from)) / (to - from);
  return h(
    `.interval.${tone}`,
    { "aria-hidden": "true" },
    from < 0 && h("i.zero", { style: { left: `${at(0)}%` } }),
    h("i.range", { style: { left: `${at(low)}%`, width: `${at(high) - at(low)}%` } }),
    h("i.point", { style: { left: `${at(value)}%` } }),
  );
}

function metricName(name) {
  const meaning = lookUp("metrics", name);
  return [name, meaning && h("small.dim", meaning)];
}

/** Advice marks its keywords with backticks. */
const withCode = (text) =>
  text.split("`").map((part, n) => (n % 2 ? h("code.keyword", part) : part));

/** The bounds are given where some episodes are unclear; with none clear, there is no estimate. */
function estimateCells(name, estimate, bounds) {
  const range = bounds && h("small.dim.nowrap", `${between(bounds)} with the unclear`);
  if (!estimate) return ["–", null, range, "0"];
  const bar = isRate(name, estimate) && estimate.low >= 0 && intervalBar(estimate);
  return [
    h("b", figure(name, estimate)),
    bar,
    [h("span.dim.nowrap", interval(name, estimate)), range],
    whole(estimate.n),
  ];
}

function estimateTable(first, rows) {
  const element = table([first, ">", "", "95% interval", ">n"], rows);
  element.classList.add("estimates");
  return element;
}

function gridCard({ title, columns, rows }) {
  const cell = (value) => {
    if (value?.low == null) return value ?? "–";
    return [
      h("b", percent(value.value, 0)),
      h("small.dim.nowrap", `${interval("", value)}, n=${whole(value.n)}`),
    ];
  };
  return card(
    title,
    null,
    table(
      columns.map((name) => ` ${name}`),
      rows.map((row) => row.map(cell)),
    ),
  );
}

function select(label, options, chosen, onchange) {
  const items = options.map(([value, text]) =>
    h("option", { value, selected: value === (chosen ?? "") }, text),
  );
  return h(
    "select",
    { "aria-label": label, onchange: (event) => onchange(event.target.value) },
    items,
  );
}

/** JSON with no spaces in it may wrap between its members, and not inside a word. */
const wrappable = (text) =>
  text.split(/(?<=,)(?=["{])/).map((part, n) => [n > 0 && h("wbr"), part]);

function longText(text, most = LONG_TEXT) {
  if (text.length <= most) return h(".text", wrappable(text));
  const start = h(".text", shorten(text, most), " ");
  return expandable(
    start,
    h("button.link", `Show all ${whole(text.length)} characters`),
    () => text,
  );
}

/** Its body is built only when it is opened: by the reader, or by `unfold` as a place is restored. */
function folded(summary, body) {
  const inside = h(".inside");
  const build = () => inside.hasChildNodes() || fill(inside, body());
  const onunfold = ({ target }) => {
    target.open = true;
    build();
  };
  return h("details", { ontoggle: build, onunfold }, h("summary", summary), inside);
}

function firstFew(items, most, render) {
  if (items.length <= most + 2) return render(items); // the button would save nothing
  const more = h("button.link.more", `Show all ${whole(items.length)}`);
  return expandable(h("", render(items.slice(0, most))), more, () => render(items));
}

/** The start of something, with a button that puts all of it in its place. */
function expandable(element, button, all) {
  const expand = () => (fill(element, all()).dataset.section = "open");
  element.dataset.section = "closed";
  element.addEventListener("unfold", expand);
  button.addEventListener("click", expand);
  element.append(button);
  return element;
}

function legend(entries) {
  return h(
    ".legend",
    entries.map(([text, color]) => h("span", h("i", { style: { background: color } }), text)),
  );
}

function unclearNotice(run, { unclear, settle }, bounds, who = "") {
  const episodes = h(
    "a",
    { href: listLink(run, { outcome: "unclear" }) },
    counted(unclear, "unclear episode"),
  );
  return (
    unclear > 0 &&
    h(
      "p.notice.unclear",
      h("b", who, episodes, bounds && `, so success is from ${between(bounds)}`, ". "),
      "Other figures leave out what is unclear. Settle it with ",
      h("code", settle),
    )
  );
}

function reasonOf({ misstep, checks, error, details }) {
  return (
    misstep?.reason ??
    checks.find((check) => check.passed === false)?.reason ??
    checks.find((check) => check.passed === null)?.reason ??
    error ??
    details.ungraded ??
    ""
  );
}
