// The address holds the whole view, so that any page can be linked to: #episode?run=a.db&task=t3

const FILTERS = ["q", "outcome", "cause", "blame", "under", "tag", "value", "marked", "sort"];

function link(view, params) {
  const given = Object.entries(params).filter(([, value]) => value != null && value !== "");
  return `#${view}?${new URLSearchParams(given)}`;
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
