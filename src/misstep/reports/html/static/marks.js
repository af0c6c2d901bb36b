// A person's marks: whether a diagnosis, or the agent's side of a conversation, was right,
// and whether an unclear check passed.

const marks = new Map();
let marksSaved = Promise.resolve();

const markKey = (run, ticket, subject, check = "") =>
  `${run.place} ${keyOf(ticket)} ${subject} ${check}`;
const markedChecks = new Set(); // their names
const standingMarks = () => [...marks.values()].filter(({ mark }) => mark.mark || mark.note);

function marksOn(run, ticket) {
  const subjects = [
    ["diagnosis"],
    ["interaction"],
    ...[...markedChecks].map((name) => ["check", name]),
  ];
  const found = subjects.map((subject) => marks.get(markKey(run, ticket, ...subject))?.mark);
  return found.filter((mark) => mark?.mark);
}

function keepMark(run, mark) {
  marks.set(markKey(run, mark, mark.subject, mark.check), { run, mark });
  if (mark.check) markedChecks.add(mark.check);
}

async function loadMarks() {
  await Promise.all(
    runs.map(async (run) => {
      for (const mark of await source.marks(run.place)) keepMark(run, mark);
    }),
  );
}

function saveMark(run, episode, subject, change) {
  const { task, faults, trial, misstep } = episode;
  const key = markKey(run, episode, subject, change.check);
  const earlier = marks.get(key)?.mark ?? { mark: null, note: "" };
  const marked = new Date().toISOString();
  const mark = {
    run_id: run.id,
    task,
    faults,
    trial,
    subject,
    ...earlier,
    ...change,
    misstep,
    marked,
  };
  keepMark(run, mark);
  showMarkCount();
  marksSaved = marksSaved
    .then(() => source.addMark(run.place, mark))
    .catch((error) => warn(`${error.message} Export your marks before you close this page.`));
}

function exportMarks() {
  const lines = standingMarks().map(({ run, mark }) => `${json({ run: run.name, ...mark })}\n`);
  download("marks.jsonl", new Blob(lines, { type: "application/jsonl" }));
}

function download(name, blob) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function marker(run, episode, subject, question) {
  const current = () => marks.get(markKey(run, episode, subject))?.mark ?? {};
  const buttons = ["right", "wrong"].map((verdict) =>
    h(
      `button.${verdict}`,
      { value: verdict, onclick: () => choose(verdict) },
      verdict === "right" ? "✓ Right" : "✗ Wrong",
    ),
  );
  const note = h("input", {
    placeholder: "Add a note",
    "aria-label": `Note on the ${subject}`,
    value: current().note,
    onchange: () => saveMark(run, episode, subject, { note: note.value }),
  });
  function choose(verdict) {
    saveMark(run, episode, subject, { mark: current().mark === verdict ? null : verdict });
    show();
  }
  function show() {
    for (const button of buttons)
      button.setAttribute("aria-pressed", current().mark === button.value);
  }
  show();
  return h(
    `.marker.${subject}`,
    { role: "group", "aria-label": question },
    h("span", question),
    buttons,
    note,
  );
}

/** The buttons that settle an unclear check. An offline page cannot work the figures out again. */
function checkMarker(run, episode, { name, passed, decided_by: decidedBy }) {
  if (!source.stamps || (passed !== null && decidedBy !== "mark")) return null;
  const current = passed === null ? null : passed ? "passed" : "failed";
  async function choose(verdict) {
    saveMark(run, episode, "check", { check: name, mark: current === verdict ? null : verdict });
    await marksSaved;
    await catchUp(run).catch((error) => warn(error.message));
    await render({ isRefresh: true });
  }
  const button = (verdict, text) =>
    h(
      `button.${verdict}`,
      { "aria-pressed": String(current === verdict), onclick: () => choose(verdict) },
      text,
    );
  return h(
    ".marker.check",
    { role: "group", "aria-label": `Settle ${name}` },
    button("passed", "✓ Pass"),
    button("failed", "✗ Fail"),
  );
}
