// Keeping a person's marks. Each change waits in the browser's storage until it has been saved, so
// that it outlives a reload and a stopped viewer. It sets only the verdict or only the note, so
// that two tabs do not undo each other.

const WAITING = source.stamps ? "unsaved:" : "unsaved-offline:";
const PAUSE_MS = 400; // in typing, before a note is sent
const RETRY_MS = 1500;

const savedMarks = new Map(); // by the run's file, oldest first
const unstored = new Map(); // waiting changes that the browser would not store
const marks = new Map(); // as they stand: the saved ones, with the waiting changes applied
const markedChecks = new Set(); // their names
let markProblem = ""; // why changes are still waiting
let marksSynced = Promise.resolve();
let syncTimer;

const markKey = ({ file }, mark) =>
  json([file, mark.run_id, mark.task, mark.faults, mark.trial, mark.subject, mark.check ?? ""]);
const markOn = (run, { task, faults, trial }, subject, check) =>
  marks.get(markKey(run, { run_id: run.id, task, faults, trial, subject, check }))?.mark;
const standingMarks = () => [...marks.values()].filter(({ mark }) => mark.mark || mark.note);

function marksOn(run, ticket) {
  return [
    markOn(run, ticket, "diagnosis"),
    markOn(run, ticket, "interaction"),
    ...[...markedChecks].map((name) => markOn(run, ticket, "check", name)),
  ].filter((mark) => mark?.mark);
}

/** `change_mark` in marks.py does the same for the server. */
function changedMark(earlier, { mark, only }) {
  const kept = only === "mark" ? "note" : "mark";
  return earlier ? { ...mark, [kept]: earlier[kept] } : mark;
}

function waitingChanges() {
  const stored = storage.keys(WAITING).map((key) => [key, storage.get(key)]);
  return new Map([...stored.filter(([, change]) => change), ...unstored]);
}

function dropChange(key) {
  unstored.delete(key);
  storage.remove(key);
}

/** `part` is `{ mark }` or `{ note }`. */
function saveMark(run, { task, faults, trial, misstep }, subject, part, check = "") {
  const target = { run_id: run.id, task, faults, trial, subject, check };
  const mark = { ...target, mark: null, note: "", ...part, misstep, marked: new Date().toJSON() };
  const [only] = Object.keys(part);
  const change = { file: run.file, name: run.name, mark, only };
  const key = `${WAITING}${markKey(run, mark)}${only}`;
  if (storage.set(key, change)) unstored.delete(key);
  else unstored.set(key, change);
  showMarks();
  return only === "note" ? syncMarksSoon() : syncMarks();
}

function syncMarksSoon(delay = PAUSE_MS) {
  clearTimeout(syncTimer);
  syncTimer = setTimeout(syncMarks, delay);
}

/** Saves the waiting changes, and reads what other tabs have saved. */
function syncMarks() {
  clearTimeout(syncTimer);
  marksSynced = marksSynced.then(() => source.inTurn(exchangeMarks));
  return marksSynced;
}

async function exchangeMarks() {
  const [sent, problems] = [new Map(), []];
  const note = (error) => problems.push(error.message);
  for (const [key, change] of waitingChanges())
    await source.changeMark(change).then(() => sent.set(key, json(change)), note);
  const read = async (run) => savedMarks.set(run.file, await source.marks(run));
  await Promise.all(runs.map((run) => read(run).catch(note)));
  for (const [key, change] of waitingChanges()) if (sent.get(key) === json(change)) dropChange(key);
  markProblem = problems[0] ?? "";
  if (markProblem) syncMarksSoon(RETRY_MS);
  showMarks();
}

function showMarks() {
  const waiting = [...waitingChanges().values()];
  marks.clear();
  for (const run of runs)
    for (const mark of savedMarks.get(run.file) ?? [])
      marks.set(markKey(run, mark), { name: run.name, mark, isReplaced: mark.run_id !== run.id });
  for (const change of waiting) {
    const key = markKey(change, change.mark);
    const isReplaced = runs.some((r) => r.file === change.file && r.id !== change.mark.run_id);
    const mark = changedMark(marks.get(key)?.mark, change);
    marks.set(key, { name: change.name, mark, isReplaced });
  }
  for (const { mark } of marks.values()) if (mark.check) markedChecks.add(mark.check);
  showMarkers(waiting);
}

/** Marks on a run whose file a later run has taken are exported too, as `replaced`. */
async function exportMarks() {
  await syncMarks();
  const line = ({ name, mark, isReplaced }) =>
    `${json({ ...mark, run: name, replaced: isReplaced || undefined })}\n`;
  download("marks.jsonl", new Blob(standingMarks().map(line), { type: "application/jsonl" }));
}

function download(name, blob) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

addEventListener("storage", () => syncMarksSoon());
addEventListener("beforeunload", (event) => unstored.size && event.preventDefault());
