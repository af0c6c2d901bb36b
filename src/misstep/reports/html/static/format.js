// Numbers and names, made fit to show.

const NO_FAULT = "P0";
const OUTCOMES = ["passed", "failed", "unclear", "errored", "ungraded"];

/** An episode's outcome as it is shown, as `Episode.standing` gives it. */
function standing({ outcome, checks, details }) {
  if (outcome !== "ungraded" || "findings" in details) return outcome;
  const has = (passed) => checks.some((check) => check.passed === passed);
  return has(null) && !has(false) ? "unclear" : outcome;
}

const whole = (number) => Math.round(number).toLocaleString("en-US");
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
/** As `toFixed`, but an exact tie goes to the even digit, as on the command line. */
function fixed(number, digits) {
  const isTie = Math.abs((number * 2 ** (digits + 1)) % 2) === 1;
  const lower = (number - (Math.sign(number) * 10 ** -digits) / 2).toFixed(digits);
  return isTie && lower.at(-1) % 2 === 0 ? lower : number.toFixed(digits);
}

const percent = (share, digits = 1) => `${fixed(share * 100, digits)}%`;
const between = ([low, high]) => `${percent(low)} to ${percent(high)}`;
const points = (share) => `${share < 0 ? "−" : "+"}${fixed(Math.abs(share * 100), 1)}`;
const words = (name) => name.replaceAll("_", " ");
const shorten = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
const taskName = (task) => (/^\d+$/.test(task) ? `Task ${task}` : task);
const json = (value, indent) => JSON.stringify(value, null, indent);

function amount(name, value, moreDigits = 0) {
  if (value == null) return "–";
  if (name === "cost") return `$${value.toFixed((value >= 1 ? 2 : 4) + moreDigits)}`;
  if (name === "latency")
    return value < 0.1
      ? `${(value * 1000).toFixed(1 + moreDigits)} ms`
      : `${value.toFixed(2 + moreDigits)} s`;
  return value.toLocaleString("en-US", {
    maximumFractionDigits: (Math.abs(value) >= 100 ? 0 : 2) + moreDigits,
  });
}

function isRate(name, { low, high }) {
  return !catalogue.amounts.includes(name) && low >= -1 && high <= 1;
}

function figure(name, estimate) {
  return isRate(name, estimate) ? percent(estimate.value) : amount(name, estimate.value);
}

/** It takes more digits until its ends differ, since rounding must not make it look certain. */
function interval(name, estimate, moreDigits = 0) {
  const show = (end) =>
    isRate(name, estimate) ? percent(end, 1 + moreDigits) : amount(name, end, moreDigits);
  const [low, high] = [show(estimate.low), show(estimate.high)];
  return low === high && moreDigits < 4
    ? interval(name, estimate, moreDigits + 1)
    : `${low} to ${high}`;
}

function described(name, estimate) {
  return `${figure(name, estimate)} (${interval(name, estimate)}, n=${whole(estimate.n)})`;
}

/** A pattern for a phrase in any letter case, with any white space between its words. */
function phrasePattern(phrase) {
  const escaped = phrase.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return new RegExp(escaped.replace(/\s+/g, "\\s+"), "iu");
}

/** What tells an episode from its task's others. The defaults are named only where they vary. */
function variant({ trial, faults }, varies = {}) {
  const condition = faults === NO_FAULT ? varies.faults && "no fault" : `under ${faults}`;
  return [(trial > 0 || varies.trial) && `trial ${trial}`, condition].filter(Boolean).join(", ");
}

function lookUp(part, name) {
  const entries = catalogue.glossary[part];
  return Object.hasOwn(entries, name) ? entries[name] : null;
}

const faultName = (kind) => (lookUp("faults", kind) ? `${kind} (${lookUp("faults", kind)})` : kind);

/** The names in reading order. `worth_listing` in glossary.py does the same for a terminal. */
function worthListing(metrics) {
  const order = Object.keys(catalogue.glossary.metrics);
  const place = (name) => order.indexOf(name.split(".")[0]);
  return Object.keys(metrics)
    .filter((name) => name !== "pass^1" && (name !== "cost" || metrics[name].value > 0))
    .sort((a, b) => place(a) - place(b));
}

/** Keeps the digits of an integer that is too long for a double, such as an id. */
function parseJson(text) {
  if (!JSON.rawJSON || !/\d{16}/.test(text)) return JSON.parse(text);
  const isRounded = (value, { source }) =>
    Math.abs(value) > Number.MAX_SAFE_INTEGER && /^-?\d+$/.test(source);
  return JSON.parse(text, (_, value, context) =>
    typeof value === "number" && isRounded(value, context) ? JSON.rawJSON(context.source) : value,
  );
}

function indented(text) {
  try {
    return /^\s*[[{]/.test(text) ? json(parseJson(text), 2) : text;
  } catch {
    return text;
  }
}

/** The step of a misstep's effect. An earlier release stored one step, which stands for both. */
const effectOf = (misstep) => misstep?.effect ?? misstep?.event;

/** Who is blamed. `has_blame_opinion` in records.py has the same rule for earlier releases' runs. */
function blameOf({ blame, effect, kind, is_blame_opinion: isOpinion }) {
  const wasUnmarked = effect == null && blame === "user" && kind !== "user_error";
  return isOpinion || wasUnmarked ? `${blame}, as an opinion` : blame;
}

/** A misstep as the list names it. `_misstep_label` in documents.py does the same for a search. */
function misstepLabel(misstep) {
  const blame = misstep.blame !== "agent" && `blame: ${blameOf(misstep)}`;
  return [words(misstep.category), words(misstep.kind), blame].filter(Boolean).join(" · ");
}
