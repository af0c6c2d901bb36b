// Changes to the state, grouped by the row or object that they are in.

const ROWS_SHOWN = 6;

const isObject = (value) => value != null && Object.getPrototypeOf(value) === Object.prototype;
const isUnder = (path, outer) =>
  outer.length < path.length && outer.every((key, n) => key === path[n]);

function changeList(changes) {
  return firstFew(changedRows(changes), ROWS_SHOWN, (some) => h("ul.changes", some.map(rowChange)));
}

/** An object that comes or goes whole is a row. Any other change is to a field of one. */
function changedRows(changes) {
  const rows = new Map();
  for (const change of changes) {
    const [side, verb] = "after" in change ? ["after", "added"] : ["before", "removed"];
    if (isObject(change[side]) && !("before" in change && "after" in change)) {
      const fields = Object.entries(change[side]).map(([name, value]) => ({ name, [side]: value }));
      rows.set(change, { path: change.path, verb, fields });
    } else {
      const path = change.path.slice(0, -1);
      if (!rows.has(json(path))) rows.set(json(path), { path, fields: [] });
      rows.get(json(path)).fields.push({ ...change, name: change.path.at(-1) });
    }
  }
  return [...rows.values()];
}

function rowChange({ path, verb, fields }) {
  const side = (tag, field, name) => name in field && h(tag, longText(json(field[name]), 200));
  const line = (field) =>
    h(
      ".field",
      h("span.dim", field.name),
      side("del", field, "before"),
      "before" in field && "after" in field && h("span.dim", "→"),
      side("ins", field, "after"),
      !verb && !("before" in field) && h("span.dim", "added"),
      !verb && !("after" in field) && h("span.dim", "removed"),
    );
  return h(
    "li",
    h("b", path.join(".")),
    verb && [" ", chip(verb, verb === "added" ? "passed" : "failed")],
    firstFew(fields, 8, (some) => some.map(line)),
  );
}

/** What these changes come to: each place's first value against its last. */
function netChanges(changes) {
  const net = new Map();
  const outerOf = ({ path }) =>
    path.map((_, length) => net.get(json(path.slice(0, length)))).find(Boolean);
  const holders = new Set(); // the paths that have a change somewhere under them
  for (const change of changes) {
    const [outer, key] = [outerOf(change), json(change.path)];
    if (outer) {
      outer.after = withValue(outer.after, change.path.slice(outer.path.length), change.after);
      continue;
    }
    let { before } = net.get(key) ?? change;
    const inner = holders.has(key) ? [...net.values()] : [];
    for (const each of inner.filter(({ path }) => isUnder(path, change.path))) {
      before = withValue(before, each.path.slice(change.path.length), each.before);
      net.delete(json(each.path));
    }
    net.set(key, { path: change.path, before, after: change.after });
    change.path.forEach((_, length) => holders.add(json(change.path.slice(0, length))));
  }
  return [...net.values()]
    .filter(({ before, after }) => json(before) !== json(after))
    .map((change) => Object.fromEntries(Object.entries(change).filter(isGiven)));
}

const isGiven = ([, value]) => value !== undefined;

/** A copy of `holder` with `value` at this path, or with nothing there if that is undefined. */
function withValue(holder, [key, ...rest], value) {
  if (key === undefined) return value;
  const entries = new Map(Object.entries(holder ?? {}));
  entries.set(String(key), withValue(entries.get(String(key)), rest, value));
  const kept = [...entries].filter(isGiven);
  return Array.isArray(holder) ? kept.map(([, item]) => item) : Object.fromEntries(kept);
}

function stateCard({ events, details }) {
  const changes = netChanges(events.flatMap((event) => event.changes ?? []));
  const late = details.late_changes ?? [];
  return card(
    "State diff",
    null,
    changes.length > 0 && changeList(changes),
    late.length > 0 && [h("p.dim", "Changed by no call:"), changeList(late)],
    !changes.length && !late.length && h("p.dim", "No change was recorded."),
  );
}
