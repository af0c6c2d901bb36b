// Where the documents come from: the server, or this page's own data blocks.

const keyOf = ({ task, faults, trial }) => json([task, faults, trial]);

function servedSource() {
  async function ask(route, question = {}) {
    const request = {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: json(question),
    };
    const response = await fetch(`api/${route}`, request).catch(() => {
      throw new Error("The viewer has stopped. Start it again with misstep view.");
    });
    const answer = (route === "episodes" ? parseJson : JSON.parse)(await response.text());
    if (!response.ok) throw new Error(answer.error);
    return answer;
  }
  // A place in the list would name another run once the viewer is started with other files.
  const named = ({ file, id }) => ({ file, id });
  const about = (route, run, more) => ask(route, { run: named(run), ...more });
  return {
    catalogue: () => ask("catalogue"),
    stamps: () => ask("stamps"),
    listing: (run) => about("listing", run),
    summary: (run) => about("summary", run),
    scorecard: (run) => about("scorecard", run),
    causes: (run) => about("causes", run),
    comparison: async (base, run) => (await about("comparison", base, { other: named(run) })).all,
    tables: () => ask("tables"),
    episodes: (run, keys) => about("episodes", run, { keys: keys.map((key) => JSON.parse(key)) }),
    search: async (run, text) => (await about("search", run, { text })).map((key) => json(key)),
    marks: ({ file }) => ask("marks", { run: { file }, earlier: true }),
    changeMark: ({ file, mark, only }) => ask("mark", { run: { file }, mark, only }),
    inTurn: (work) => navigator.locks.request("marks", work), // one tab at a time
  };
}

async function packedSource() {
  const contents = JSON.parse(await unpack("contents"));
  const unpacked = [];
  const place = (run) => runs.indexOf(run);
  const records = (run) =>
    (unpacked[place(run)] ??= unpack(`episodes-${place(run)}`).then(recordsByKey));
  const stored = (id) => storage.get(`marks:${id}`) ?? [];
  // Runs of one model that began in the same second share an id, and so a list of marks.
  const marksOf = (id, name) => {
    const twins = runs.filter((run) => run.id === id && run.name !== name);
    return stored(id).filter((mark) => !twins.some((twin) => twin.name === mark.run));
  };
  return {
    catalogue: async () => contents,
    listing: async (run) => contents.listings[place(run)],
    summary: async (run) => contents.summaries[place(run)],
    scorecard: async (run) => contents.scorecards[place(run)],
    causes: async (run) => contents.causes[place(run)],
    comparison: async (base) => contents.comparisons[place(base)],
    tables: async () => contents.tables,
    async episodes(run, keys) {
      const byKey = await records(run);
      return keys.filter((key) => byKey.has(key)).map((key) => parseJson(byKey.get(key)));
    },
    async search(run, text) {
      const phrase = phrasePattern(text);
      const holds = (record) => phrase.test(textsOf(parseJson(record)).join("\0"));
      return [...(await records(run))].filter(([, record]) => holds(record)).map(([key]) => key);
    },
    marks: async ({ id, name }) => marksOf(id, name),
    async changeMark(change) {
      const { mark, name } = change;
      const isSame = (each) => markKey(change, each) === markKey(change, mark);
      const changed = changedMark(marksOf(mark.run_id, name).findLast(isSame), change);
      const all = [...stored(mark.run_id), { ...changed, run: name }];
      if (!storage.set(`marks:${mark.run_id}`, all))
        throw new Error("This browser will not store marks.");
    },
    inTurn: (work) => work(),
  };
}

function unpack(id) {
  const binary = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(binary.length).map((_, place) => binary.charCodeAt(place));
  return new Response(
    new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")),
  ).text();
}

function recordsByKey(text) {
  const lines = text
    .split("\n")
    .filter(Boolean)
    .map((line) => line.split("\t"));
  return new Map(lines.map(([key, record]) => [json(JSON.parse(key)), record]));
}

/** What a search looks in. `_texts` in documents.py does the same for the server. */
function textsOf({ task, error, checks, misstep, events, details }) {
  const ofEvent = (e) => [e.reasoning, e.text, e.tool, json(e.args), e.result || e.error];
  return [
    task,
    error,
    details.ungraded,
    ...gapsOf(details),
    ...conductOf(details).flatMap(({ kind, reason }) => [words(kind), reason]),
    ...checks.map((c) => c.reason),
    misstep && misstepLabel(misstep),
    misstep?.kind,
    misstep?.reason,
    misstep?.why,
    ...events.flatMap(ofEvent),
  ];
}

/** One run, with each document kept until the run changes. */
class Run {
  #kept = new Map();

  constructor(entry) {
    Object.assign(this, { file: entry.name }, entry); // an offline page knows no file
  }

  /** Its name for people: its label, if it has one, and its file. */
  get title() {
    return this.label ? `${this.label} (${this.name})` : this.name;
  }

  #once(name, load) {
    if (!this.#kept.has(name)) {
      const loading = load();
      this.#kept.set(name, loading);
      loading.catch(() => this.#kept.delete(name));
    }
    return this.#kept.get(name);
  }

  forget = () => this.#kept.clear();
  has = (name) => this.#kept.has(name);
  causes = () => this.#once("causes", () => source.causes(this));
  listing = () => this.#once("listing", () => source.listing(this).then(withNamedRows));
  summary = () => this.#once("summary", () => source.summary(this));
  scorecard = () => this.#once("scorecard", () => source.scorecard(this));
  search = (text) =>
    this.#once(`search ${text}`, async () => new Set(await source.search(this, text)));

  /** The whole records of these rows, in their order. */
  async episodes(rows) {
    const keys = rows.map(keyOf);
    const found = new Map((await source.episodes(this, keys)).map((e) => [keyOf(e), e]));
    return keys.map((key) => found.get(key)).filter(Boolean);
  }
}

function withNamedRows(listing) {
  const tagSets = listing.tag_sets.map((tags) => new Map(Object.entries(tags)));
  const rows = listing.rows.map(
    ([
      task,
      faults,
      trial,
      outcome,
      category,
      blame,
      tags,
      calls,
      tokens,
      cost,
      latency,
      unclear,
    ]) => ({
      task,
      faults,
      trial,
      outcome: unclear ? "unclear" : outcome,
      category,
      blame,
      tags: tagSets[tags],
      calls,
      tokens,
      cost,
      latency,
    }),
  );
  const varies = {
    trial: rows.some((row) => row.trial),
    faults: rows.some((row) => row.faults !== NO_FAULT),
  };
  const unclear = rows.filter((row) => row.outcome === "unclear").length;
  return { ...listing, tagSets, rows, varies, unclear };
}

/** Brings `runs` up to date with the server, and says what changed. */
async function updateRuns() {
  Object.assign(catalogue, await source.catalogue());
  const change = { hasGrown: false, isOutdated: catalogue.runs.length !== runs.length };
  const replaced = [];
  const current = catalogue.runs.map((entry) => {
    const run = runs.find(({ file }) => file === entry.file);
    if (run && !entry.id) return run; // its file is gone, perhaps only for a moment
    if (run?.id !== entry.id) {
      if (run) replaced.push(entry.name);
      change.isOutdated = true;
      return new Run(entry);
    }
    if (run.stamp !== entry.stamp) run.forget();
    // A mark on a check changes the stamp too, and must not make a finished run look live.
    if (run.check_marks !== entry.check_marks || run.name !== entry.name) change.isOutdated = true;
    else if (run.stamp !== entry.stamp) change.hasGrown = true;
    return Object.assign(run, entry);
  });
  runs.splice(0, Infinity, ...current);
  return { ...change, replaced };
}

const source = document.getElementById("contents") ? await packedSource() : servedSource();
const catalogue = await source.catalogue();
const runs = catalogue.runs.map((entry) => new Run(entry));
