// The frame: the bar at the top, moving between pages, the keyboard, and following a live run.

const PAGES = new Map(
  Object.entries({
    overview: overviewPage,
    episodes: listPage,
    episode: episodePage,
    compare: comparePage,
    pair: pairPage,
    tables: tablesPage,
  }),
);
const TABS = { overview: "Overview", episodes: "Episodes", compare: "Compare", tables: "Tables" };
const TAB_OF = { episode: "episodes", pair: "compare" };
const POLL_MS = 1000;
const SHORTCUTS = [
  ["o, e, c", "Overview, episodes, compare"],
  ["j, k", "Next and previous row or episode"],
  ["Enter", "Open the row"],
  ["Esc", "Back to the list"],
  ["/", "Search"],
  ["m", "Go to the misstep, or to where two episodes part"],
  ["r, w", "Mark the diagnosis right or wrong"],
  ["R, W", "Mark the interaction right or wrong"],
  ["t", "Light or dark"],
  ["?", "This list"],
];

const main = h("main");
const nav = h("nav");
const warning = h("p.notice.warning", { role: "alert", hidden: true, onclick: () => warn("") });
const liveChip = h("span.chip.passed", { hidden: true }, "● live");
const help = h(
  "dialog.card",
  { onclick: () => help.close() },
  h("h2", "Keyboard"),
  facts(SHORTCUTS.map(([key, does]) => [h("kbd", key), does])),
);
let page = {};
let latestRender = 0;

function warn(text) {
  fill(warning, text).hidden = !text;
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
}

function switchTheme() {
  const isDark =
    getComputedStyle(document.documentElement).colorScheme === "dark" ||
    (!document.documentElement.dataset.theme && matchMedia("(prefers-color-scheme: dark)").matches);
  setTheme(isDark ? "light" : "dark");
  storage.set("theme", isDark ? "light" : "dark");
}

function showNav({ view, params }) {
  const run = runs.find((each) => each.name === params.run) ?? runs[0];
  const current = Object.hasOwn(TAB_OF, view) ? TAB_OF[view] : view;
  const isOffered = { compare: runs.length > 1, tables: catalogue.has_tables };
  const tabs = Object.entries(TABS).filter(([name]) => isOffered[name] ?? true);
  refill(
    nav,
    tabs.map(([name, text]) =>
      h(
        "a",
        {
          href: link(name, { run: run.name }),
          "data-tab": name,
          "aria-current": name === current && "page",
        },
        text,
      ),
    ),
    runs.length > 1 &&
      !["compare", "tables"].includes(current) &&
      select(
        "Run",
        runs.map(({ name, title }) => [name, title]),
        run.name,
        (name) => go(link(view, { ...currentPlace().params, run: name })),
      ),
  );
}

async function render({ isRefresh = false } = {}) {
  const mine = ++latestRender;
  if (!currentPlace().params.run) amendAddress({ run: runs[0].name }); // a restart may reorder them
  const place = currentPlace();
  if (!isRefresh) {
    showNav(place);
    main.setAttribute("aria-busy", true);
  }
  const built = await (PAGES.get(place.view) ?? overviewPage)(place.params, { isRefresh }).catch(
    (error) => ({
      node: h(".page", h(".card.empty", error.message)),
      title: "Not shown",
      follows: true,
    }),
  );
  if (mine !== latestRender) return;
  page = built;
  const from = showPage(main, page.node, place);
  main.removeAttribute("aria-busy");
  document.title = inert(`${page.title} · Misstep`);
  if (!isRefresh) page.shown?.(from);
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || help.open) return;
  if (event.target.matches("input")) {
    if (event.key === "Escape" || event.key === "Enter") {
      event.preventDefault();
      event.target.blur();
    }
    return;
  }
  // A menu keeps the focus after use. It must not take a shortcut for the start of an option.
  if (event.key === "Escape" && event.target.matches("select")) event.target.blur();
  const tab = (name) => () => nav.querySelector(`[data-tab="${name}"]`)?.click();
  const keys = {
    o: tab("overview"),
    e: tab("episodes"),
    c: tab("compare"),
    "/": () => searchAt(nav.querySelector('[data-tab="episodes"]').hash),
    t: switchTheme,
    "?": () => help.showModal(),
    ...page.keys,
  };
  if (Object.hasOwn(keys, event.key)) {
    event.preventDefault();
    keys[event.key]();
  } else if (event.target.matches("select") && /^[jkmrwRW]$/.test(event.key)) {
    event.preventDefault();
  }
}

/** A refresh is followed by a rest four times as long, so that the viewer never starves the run. */
async function follow() {
  let [stamps, rest, lastChange, isDown] = ["", POLL_MS, -Infinity, false];
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, rest));
    if (document.hidden) continue;
    const began = performance.now();
    try {
      const now = json(await source.stamps());
      if (isDown) warn("");
      if (now !== stamps && (await catchUp())) lastChange = performance.now();
      [stamps, isDown] = [now, false];
    } catch (error) {
      if (!isDown) warn(error.message);
      isDown = true;
    }
    liveChip.hidden = performance.now() - lastChange > 15_000;
    rest = Math.max(POLL_MS, 4 * (performance.now() - began));
  }
}

/** Shows what has changed on the server, and returns whether a run has grown. */
async function catchUp() {
  const { hasGrown, isOutdated, replaced } = await updateRuns();
  syncMarksSoon();
  if (replaced.length)
    warn(
      `${replaced.join(", ")} now holds a new run. Marks on the earlier one are still exported.`,
    );
  if (isOutdated) {
    showNav(currentPlace());
    await render({ isRefresh: true });
  } else if (hasGrown) await refreshPage();
  return hasGrown;
}

async function refreshPage() {
  if (main.hasAttribute("aria-busy")) return;
  if (page.refresh) await page.refresh();
  else if (page.follows) await render({ isRefresh: true });
}

if (storage.get("theme")) setTheme(storage.get("theme"));
document.body.append(
  h(
    "header.bar",
    h(
      ".inner",
      h(
        "a.brand",
        { href: "#overview" },
        h("img", { src: document.querySelector("link[rel=icon]").href, alt: "" }),
        "Misstep",
      ),
      nav,
      h(
        ".actions",
        liveChip,
        marksButton,
        h(
          "button",
          { onclick: switchTheme, "aria-label": "Light or dark", title: "Light or dark" },
          "◐",
        ),
        h(
          "button.keys",
          {
            onclick: () => help.showModal(),
            "aria-label": "Keyboard shortcuts",
            title: "Keyboard shortcuts",
          },
          "?",
        ),
      ),
    ),
    unsavedWarning,
  ),
  main,
  h(
    "footer.dim",
    catalogue.longest &&
      `To keep this file small, texts and attachments over ${whole(catalogue.longest)} characters are cut. misstep view shows them whole.`,
  ),
  warning,
  help,
);
addEventListener("hashchange", () => render());
addEventListener("keydown", onKey);
await syncMarks();
if (markProblem && unsavedWarning.hidden) warn(markProblem);
await render();
if (source.stamps) follow();
