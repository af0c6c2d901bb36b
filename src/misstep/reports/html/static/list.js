// The episode list, with its filters and search.

const PAGE_SIZE = 50;
const SORTS = {
  calls: "Most calls first",
  tokens: "Most tokens first",
  cost: "Dearest first",
  latency: "Slowest first",
};

let isSearchWanted = false; // the list is being opened in order to search it

async function filteredRows(run, filters) {
  const { q, outcome, cause, like, blame, under, tag, value, marked, sort } = filters;
  const [{ rows, varies }, found, alike] = await Promise.all([
    run.listing(),
    q && run.search(q),
    like && episodesLike(run, like),
  ]);
  const phrase = q && phrasePattern(q);
  const isFound = (row) =>
    found.has(keyOf(row)) || labelsOf(run, row, varies).some((label) => phrase.test(label));
  const isMarked = (row) => {
    const verdicts = marksOn(run, row).map((mark) => mark.mark);
    return marked === "none" ? !verdicts.length : verdicts.includes(marked);
  };
  const kept = rows.filter(
    (row) =>
      (!outcome || row.outcome === outcome) &&
      (!cause || row.category === cause) &&
      (!like || alike.has(keyOf(row))) &&
      (!blame || row.blame === blame) &&
      (!under || row.faults === under) &&
      (!tag || row.tags.get(tag) === (value ?? "")) &&
      (!marked || isMarked(row)) &&
      (!q || isFound(row)),
  );
  return Object.hasOwn(SORTS, sort) ? kept.sort((a, b) => (b[sort] ?? -1) - (a[sort] ?? -1)) : kept;
}

/** The keys of the failures that share a cause with the episode of this key.
 * A cause is named by one of its episodes, since its number changes while a run goes on. */
async function episodesLike(run, key) {
  const causes = (await run.causes()).map((keys) => new Set(keys.map((each) => json(each))));
  return causes.find((keys) => keys.has(key)) ?? new Set();
}

/** The words that the list adds to a row. The run's own search looks in the record. */
function labelsOf(run, row, varies) {
  return [
    `${taskName(row.task)} ${variant(row, varies)}`,
    row.outcome,
    ...marksOn(run, row).map(markLabel),
  ];
}

const markLabel = ({ subject, check, mark }) => `${check || subject} marked ${mark}`;

function searchAt(address) {
  isSearchWanted = true;
  go(address);
}

async function listPage(params) {
  const run = runNamed(params.run);
  const filters = filtersIn(params);
  const [results, choices] = [h(".results"), h(".choices")];
  let page = Math.max(1, Math.floor(params.page) || 1);
  let latest = 0;
  async function refresh() {
    const mine = ++latest;
    results.setAttribute("aria-busy", true);
    const [built, listing, cause] = await Promise.all([
      listResults(run, filters, page),
      run.listing(),
      filters.like && causeFilter(run, filters.like, () => change({ like: null })),
    ]);
    if (mine !== latest) return;
    refill(results, cause, built).removeAttribute("aria-busy");
    // A menu that is in use may be open, and would close.
    if (!choices.contains(document.activeElement))
      fill(choices, filterMenus(listing, filters, change));
  }
  function change(changed) {
    if (!results.isConnected) return; // the reader left while the search box waited
    Object.assign(filters, changed);
    page = 1;
    replaceAddress(link("episodes", { ...params, run: run.name, ...filters, page: null }));
    refresh().catch((error) => warn(error.message));
  }
  function shown(from) {
    const opened = from?.view === "episode" && keyOf(ticketIn(from.params));
    if (isSearchWanted) search.select();
    else [...results.querySelectorAll("a.row")].find((row) => row.dataset.key === opened)?.focus();
    isSearchWanted = false;
  }
  await refresh();
  const search = searchBox(filters.q, (q) => q !== (filters.q ?? "") && change({ q }));
  const node = h(".page", h(".filters", search, choices), results);
  return {
    node,
    title: `Episodes of ${run.name}`,
    refresh,
    shown,
    // `e` opens the whole list, which here would only drop the filters.
    keys: { "/": () => search.select(), e: () => {}, ...rowKeys(results) },
  };
}

async function causeFilter(run, like, clear) {
  const [keys, { causes }] = await Promise.all([episodesLike(run, like), run.summary()]);
  const cause = causes.find(({ example }) => keys.has(keyOf(example)));
  return h(
    "p.notice.accent.spread",
    cause ? h("span", "Cause: ", h("b", cause.title)) : "This run does not list that cause.",
    h("button", { onclick: clear }, "Drop this filter"),
  );
}

function searchBox(value, onchange) {
  let timer;
  const searchAfter = (delay) => (event) => {
    clearTimeout(timer);
    timer = setTimeout(() => onchange(event.target.value.trim()), delay);
  };
  return h("input", {
    type: "search",
    value,
    placeholder: "Search tasks, missteps, messages, calls and results",
    "aria-label": "Search",
    oninput: searchAfter(250),
    onblur: searchAfter(0),
  });
}

function rowKeys(container) {
  const move = (by) => () => {
    const rows = [...container.querySelectorAll("a.row")];
    rows[
      Math.max(0, Math.min(rows.length - 1, rows.indexOf(document.activeElement) + by))
    ]?.focus();
  };
  return { j: move(1), k: move(-1) };
}

/** A filter that came from another run stays in its menu, though no episode here fits it. */
function withChosen(options, chosen, text = words(chosen ?? "")) {
  return !chosen || options.some(([value]) => value === chosen)
    ? options
    : [...options, [chosen, text]];
}

function filterMenus({ rows, tagSets }, filters, change) {
  const menu = (name, label, options) =>
    (options.length > 1 || filters[name]) &&
    select(label, [["", label], ...withChosen(options, filters[name])], filters[name], (value) =>
      change({ [name]: value }),
    );
  const seen = (field) =>
    [...new Set(rows.map((row) => row[field]))]
      .filter(Boolean)
      .sort()
      .map((value) => [value, words(value)]);
  const pairs = new Map(
    tagSets.flatMap((tags) => [...tags].map((pair) => [json(pair), pair.join(": ")])),
  );
  const chosenTag = filters.tag && json([filters.tag, filters.value ?? ""]);
  const tags = withChosen(
    [...pairs].sort((a, b) => a[1].localeCompare(b[1], "en", { numeric: true })),
    chosenTag,
    `${filters.tag}: ${filters.value ?? ""}`,
  );
  const chooseTag = (pair) => {
    const [tag, value] = pair ? JSON.parse(pair) : [];
    change({ tag, value });
  };
  return [
    menu(
      "outcome",
      "Any outcome",
      OUTCOMES.map((outcome) => [outcome, outcome]),
    ),
    menu("cause", "Any cause", seen("category")),
    menu("blame", "Any blame", seen("blame")),
    menu(
      "under",
      "Any fault",
      seen("faults").map(([fault]) => [fault, faultName(fault)]),
    ),
    tags.length > 0 && select("Any tag", [["", "Any tag"], ...tags], chosenTag, chooseTag),
    menu("marked", "Any mark", [
      ["right", "marked right"],
      ["wrong", "marked wrong"],
      ["passed", "a check marked passed"],
      ["failed", "a check marked failed"],
      ["none", "not marked"],
    ]),
    menu("sort", "Suite order", Object.entries(SORTS)),
  ];
}

async function listResults(run, filters, wantedPage) {
  const [rows, { rows: all, varies }] = await Promise.all([
    filteredRows(run, filters),
    run.listing(),
  ]);
  if (!rows.length)
    return h(
      ".card.empty",
      all.length
        ? ["No episode fits. ", h("a", { href: listLink(run) }, "Clear the filters")]
        : "No episode has ended yet.",
    );
  const pages = Math.ceil(rows.length / PAGE_SIZE);
  const page = Math.min(wantedPage, pages);
  const episodes = await run.episodes(rows.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE));
  const effort =
    Object.hasOwn(SORTS, filters.sort) && filters.sort !== "calls"
      ? filters.sort
      : (["cost", "tokens"].find((name) => all.some((row) => row[name] > 0)) ?? "latency");
  const turn = (to, text) =>
    to >= 1 &&
    to <= pages &&
    h("a.button", { href: listLink(run, { ...filters, page: to }) }, text);
  return [
    h(
      "p.dim.total",
      { role: "status" },
      rows.length < all.length && `${whole(rows.length)} of `,
      counted(all.length, "episode"),
    ),
    h(
      ".card.rows",
      h(
        ".row.heading",
        ["Outcome", "Task", "First misstep"].map((name) => h("span", name)),
        h("span.number", "Calls"),
        h("span.number", effort),
      ),
      episodes.map((episode) => episodeRow(run, episode, filters, effort, varies)),
    ),
    pages > 1 &&
      h(
        ".pager",
        turn(page - 1, "← Previous"),
        h("span.dim", `Page ${whole(page)} of ${whole(pages)}`),
        turn(page + 1, "Next →"),
      ),
  ];
}

function episodeRow(run, episode, filters, effort, varies) {
  const { misstep, metrics } = episode;
  const opening = episode.events.find((event) => event.actor === "user" && event.text)?.text ?? "";
  return h(
    "a.row",
    { href: episodeLink(run, episode, filters), "data-key": keyOf(episode) },
    h("span", outcomeChip(standing(episode))),
    h(
      "span",
      h("b", taskName(episode.task)),
      " ",
      h("span.dim", variant(episode, varies)),
      h("small.dim.one-line", shorten(opening, 200)),
    ),
    h(
      "span.why",
      misstep && h("small.kind", misstepLabel(misstep)),
      h("span.clamp", shorten(reasonOf(episode), 400)),
      marksOn(run, episode).map((mark) => chip(markLabel(mark), "accent")),
    ),
    h("span.number", amount("calls", metrics.calls)),
    h("span.number", amount(effort, metrics[effort])),
  );
}
