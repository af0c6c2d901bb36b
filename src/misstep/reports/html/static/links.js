// The address holds the whole view, so that any page can be linked to: #episode?run=a.db&task=t3

const FILTERS = [
  "q",
  "outcome",
  "cause",
  "like",
  "blame",
  "under",
  "tag",
  "value",
  "marked",
  "sort",
];
const PAIR_VIEWS = ["compare", "pair"];

function link(view, params) {
  const hasPair = PAIR_VIEWS.includes(view) && params.base;
  return addressOf(view, hasPair ? params : { ...params, ...carriedPair(params.run) });
}

function addressOf(view, params) {
  const given = Object.entries(params).filter(([, value]) => value != null && value !== "");
  return `#${view}?${new URLSearchParams(given)}`;
}

/** A base that the user chose stays in every link. One to the base itself keeps its candidate. */
function carriedPair(linked) {
  const { view, params } = currentPlace();
  if (!params.base || !runs.some((run) => run.name === params.base)) return {};
  const candidate = params.run === params.base ? params.candidate : params.run;
  const run = runs.find((each) => each.name === candidate);
  const isUsual = PAIR_VIEWS.includes(view) && run && usualBase(run)?.name === params.base;
  if (linked === params.base) return { base: params.base, candidate };
  return { base: isUsual ? null : params.base, candidate: null };
}

/** Writes into the address something that the page already shows. */
function amendAddress(more) {
  const { view, params } = currentPlace();
  if (Object.entries(more).some(([name, value]) => params[name] !== String(value)))
    history.replaceState(history.state, "", addressOf(view, { ...params, ...more }));
}

function currentPlace() {
  const [view, ...query] = location.hash.slice(1).split("?");
  return {
    view: view || "overview",
    params: Object.fromEntries(new URLSearchParams(query.join("?"))),
  };
}

function runNamed(name) {
  const run = name ? runs.find((each) => each.name === name) : runs[0];
  if (!run) throw new Error(`This viewer was not given a run named ${name}.`);
  return run;
}

const filtersIn = (params) => Object.fromEntries(FILTERS.map((name) => [name, params[name]]));
const listLink = (run, filters = {}) => link("episodes", { run: run.name, ...filters });
const ticketIn = ({ task = "", faults = NO_FAULT, trial = 0 }) => ({
  task,
  faults,
  trial: Number(trial) || 0,
});

function episodeLink(run, { task, faults, trial }, more = {}) {
  const ticket = { task, faults: faults === NO_FAULT ? null : faults, trial: trial || null };
  return link("episode", { run: run.name, ...ticket, ...more });
}

function go(address) {
  if (address) location.hash = address;
}
