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
  return {
    catalogue: () => ask("catalogue"),
    stamps: () => ask("stamps"),
    listing: (run) => ask("listing", { run }),
    summary: (run) => ask("summary", { run }),
    scorecard: (run) => ask("scorecard", { run }),
    comparison: (run, other) => ask("comparison", { run, other }),
    tables: () => ask("tables"),
    episodes: (run, keys) => ask("episodes", { run, keys: keys.map((key) => JSON.parse(key)) }),
    search: async (run, text) => (await ask("search", { run, text })).map((key) => json(key)),
    marks: (run) => ask("marks", { run }),
    addMark: (run, mark) => ask("mark", { run, mark }),
  };
}

async function packedSource() {
  const contents = JSON.parse(await unpack("contents"));
  const unpacked = [];
  const records = (run) => (unpacked[run] ??= unpack(`episodes-${run}`).then(recordsByKey));
  const marks = (run) => storage.get(`marks:${contents.runs[run].id}`) ?? [];
  return {
    catalogue: async () => contents,
    listing: async (run) => contents.listings[run],
    summary: async (run) => contents.summaries[run],
    scorecard: async (run) => contents.scorecards[run],
    comparison: async (run, other) => contents.comparisons[`${run}-${other}`],
    tables: async () => contents.tables,
    async episodes(run, keys) {
      const byKey = await records(run);
      return keys.filter((key) => byKey.has(key)).map((key) => parseJson(byKey.get(key)));
    },
    async search(run, text) {
      const holds = (record) =>
        textsOf(parseJson(record)).join("\n").toLowerCase().includes(text.toLowerCase());
      return [...(await records(run))].filter(([, record]) => holds(record)).map(([key]) => key);
    },
    marks: async (run) => marks(run),
    async addMark(run, mark) {
      if (!storage.set(`marks:${contents.runs[run].id}`, [...marks(run), mark])) {
        throw new Error("This browser will not store marks.");
      }
    },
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
function textsOf({ task, error, checks, misstep, events }) {
  const ofEvent = (e) => [e.reasoning, e.text, e.tool, json(e.args), e.result || e.error];
  return [
    task,
    error,
    ...checks.map((c) => c.reason),
    misstep?.kind,
    misstep?.reason,
    misstep?.why,
    ...events.flatMap(ofEvent),
  ];
}

/** One run, with each document kept until the run changes. */
class Run {
  #kept = new Map();

  constructor({ name, id }, place) {
    Object.assign(this, { name, id, place });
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
  listing = () => this.#once("listing", () => source.listing(this.place).then(withNamedRows));
  summary = () => this.#once("summary", () => source.summary(this.place));
  scorecard = () => this.#once("scorecard", () => source.scorecard(this.place));
  search = (text) =>
    this.#once(`search ${text}`, async () => new Set(await source.search(this.place, text)));

  /** The whole records of these rows, in their order. */
  async episodes(rows) {
    const keys = rows.map(keyOf);
    const found = new Map((await source.episodes(this.place, keys)).map((e) => [keyOf(e), e]));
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

const source = document.getElementById("contents") ? await packedSource() : servedSource();
const catalogue = await source.catalogue();
const runs = catalogue.runs.map((entry, place) => new Run(entry, place));
