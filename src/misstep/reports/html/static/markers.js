// The controls that make marks: whether a diagnosis, or the agent's side of a conversation, was
// right, and whether an unclear check passed.

const marksButton = h("button", { onclick: exportMarks, hidden: true });
const unsavedReason = h("span");
const unsavedWarning = h(
  "p.notice.unsaved",
  { role: "alert", hidden: true },
  unsavedReason,
  h("button.link", { onclick: discardUnsaved }, "Discard"),
);

function showMarkers(waiting) {
  const count = standingMarks().length;
  fill(marksButton, `Export ${counted(count, "mark")}`).hidden = !count;
  const unsaved = new Set(waiting.map((change) => markKey(change, change.mark))).size;
  const names = [...new Set(waiting.map((change) => change.name))].join(", ");
  const text =
    `${counted(unsaved, "mark")} on ${names} not saved yet. ${markProblem} ` +
    "This page keeps trying, and an export has every mark. ";
  if (unsavedReason.textContent !== text) fill(unsavedReason, text); // or it is read out again
  unsavedWarning.hidden = !(unsaved && markProblem);
  for (const each of document.querySelectorAll(".marker")) each.dispatchEvent(new Event("marks"));
}

function discardUnsaved() {
  if (!confirm("Discard the marks that are not saved?")) return;
  for (const key of waitingChanges().keys()) dropChange(key);
  showMarks();
}

/** A button for each verdict. Pressing the standing one again takes it back. */
function verdictButtons(labels, standing, choose) {
  const buttons = Object.entries(labels).map(([value, text]) =>
    h(
      `button.${value}`,
      { value, onclick: () => choose(standing() === value ? null : value) },
      text,
    ),
  );
  const show = () => buttons.forEach((b) => b.setAttribute("aria-pressed", standing() === b.value));
  show();
  return [buttons, show];
}

function marker(run, episode, subject, question) {
  const current = () => markOn(run, episode, subject) ?? { note: "" };
  const [buttons, showVerdict] = verdictButtons(
    { right: "✓ Right", wrong: "✗ Wrong" },
    () => current().mark,
    (mark) => saveMark(run, episode, subject, { mark }),
  );
  const note = h("input", {
    placeholder: "Add a note",
    "aria-label": `Note on the ${subject}`,
    value: current().note,
    oninput: () => saveMark(run, episode, subject, { note: note.value }),
    onchange: syncMarks,
  });
  function show() {
    showVerdict();
    if (note.value !== current().note) note.value = current().note;
  }
  return h(
    `.marker.${subject}`,
    { role: "group", "aria-label": question, onmarks: show },
    h("span", question),
    buttons,
    note,
  );
}

/** The buttons that settle an unclear check. An offline page cannot work the figures out again. */
function checkMarker(run, episode, { name, passed, decided_by: decidedBy }) {
  if (!source.stamps || (passed !== null && decidedBy !== "mark")) return null;
  async function choose(mark) {
    await saveMark(run, episode, "check", { mark }, name);
    await catchUp().catch((error) => warn(error.message));
  }
  const [buttons, show] = verdictButtons(
    { passed: "✓ Pass", failed: "✗ Fail" },
    () => markOn(run, episode, "check", name)?.mark,
    choose,
  );
  return h(
    ".marker.check",
    { role: "group", "aria-label": `Settle ${name}`, onmarks: show },
    buttons,
  );
}
