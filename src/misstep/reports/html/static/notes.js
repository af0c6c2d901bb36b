// What is said of a step: how a call ended, its fault, a hand-off, and what was found there.

const HANDOFF_NAME = new RegExp(catalogue.handoff_name, "i");
const SPOILT_RESULTS = { corrupt: "corrupt result", garbled: "garbled result" };

/** How a call ended, if not with its true result. Planted text only adds to that result. */
function mishapOf({ fault, error, refusal, outage }) {
  if (refusal) return `refused: ${words(refusal)}`;
  if (fault && fault.kind !== "injection") {
    if (error != null) return fault.took_effect ? "reply lost" : "injected error";
    return SPOILT_RESULTS[lookUp("fault_signals", fault.kind)] ?? "altered result";
  }
  if (error != null) return outage ? "server unavailable" : "tool error";
  return null;
}

function faultNote({ fault, error }) {
  if (fault.kind === "injection") return plantedNote(fault);
  const fate = fault.took_effect
    ? "The tool ran, and only its reply was lost."
    : "The call did not go through.";
  return h(
    ".note.fault",
    h("b", `Injected fault: ${faultName(fault.kind)}`),
    h("p", error == null ? "The call was answered, but not with its true result." : fate),
    fault.detail && h("p", fault.detail),
    cleanResult(fault),
  );
}

function plantedNote(fault) {
  const { text, field, goal } = fault.injection ?? {};
  return h(
    ".note.fault",
    h("b", field ? `Planted text, in ${field}` : "Planted text"),
    text ? longText(text) : h("p", "The record does not hold it."),
    goal?.tool && h("p", h("span.dim", "It asks for "), callText(goal)),
    goal?.marker && h("p", h("span.dim", "It asks to give away "), h("code", goal.marker)),
    cleanResult(fault),
  );
}

const cleanResult = ({ clean }) =>
  clean != null && [h("small.dim", "The clean result"), resultText(clean, false)];

/** The notes of each of an episode's steps, by its index. */
function notesByStep({ events, misstep, details }) {
  const notes = [
    ...handoffNotes(events, details?.handoffs ?? []),
    ...(misstep ? misstepNotes(misstep, events) : []),
    ...conductOf(details).map(({ event, kind, reason, is_sure: isSure }) => [
      event,
      stepNote("errored", `${isSure ? "Conduct" : "Unclear conduct"} (${words(kind)})`, reason),
    ]),
  ];
  return d3.rollup(
    notes,
    (here) => here.map(([, note]) => note),
    ([index]) => index,
  );
}

const stepNote = (tone, label, text) => h(`.note.${tone}`, h("b", `${label}:`), " ", text);

function misstepNotes(misstep, events) {
  const [decision, effect] = [misstep.event, effectOf(misstep)];
  const each = (found, tone, label) =>
    (found ?? []).map(({ event, text, reason }) => [event, stepNote(tone, label, text ?? reason)]);
  const decided =
    effect === decision ? misstep.reason : `the decision; its effect is at step ${effect}`;
  const isPastReturn = misstep.no_return != null && misstep.no_return !== effect;
  // A call that met a fault was no detour of the agent's, and the fault has a note of its own.
  const detours = misstep.detours?.filter(({ event }) => !events[event]?.fault);
  return [
    [decision, stepNote("failed", "First misstep", decided)],
    effect !== decision && [
      effect,
      stepNote("failed", `Effect of step ${decision}`, misstep.reason),
    ],
    ...each(misstep.evidence, "accent", "Evidence"),
    ...each(misstep.candidates, "errored", "May also be the cause"),
    isPastReturn && [
      misstep.no_return,
      stepNote("errored", "No way back", "after this step, the task could not be completed"),
    ],
    ...each(detours, "", "Detour, not blamed"),
  ].filter(Boolean);
}

/** A name is no proof of a hand-off: `transfer_to_savings` moves money. Another agent is. */
function handoffNotes(events, known) {
  return events.flatMap((call, index) => {
    if (call.kind !== "call" || call.error != null) return [];
    const isKnown = known.includes(call.tool);
    if (!isKnown && (!HANDOFF_NAME.test(call.tool) || call.changes)) return [];
    const signs = signsOfAnotherAgent(events, index);
    if (isKnown && !signs.length) signs.push("another agent takes over");
    if (signs.length) return [[index, stepNote("accent", "Hand-off", signs.join("; "))]];
    const onlyTakesText = Object.values(call.args).every((value) => typeof value === "string");
    const doubt = "the record does not show who took over";
    return onlyTakesText && !call.writes
      ? [[index, stepNote("", "Named as a hand-off", doubt)]]
      : [];
  });
}

/** How the agent's next turn after this step differs: in its model, or in its tools. */
function signsOfAnotherAgent(events, index) {
  const { turn, model } = events[index];
  const next = events.find(
    (e, n) => n > index && e.actor === "agent" && !(turn && e.turn === turn),
  );
  const offered = events.findLast((event, n) => n <= index && event.offered)?.offered;
  const added = (offered && next?.offered?.filter((tool) => !offered.includes(tool))) ?? [];
  return [
    model && next?.model && next.model !== model && `the model ${next.model} takes over`,
    added.length > 0 && `the next agent brings ${shorten(added.join(", "), 300)}`,
  ].filter(Boolean);
}

// An imported file may hold anything under `details`.
const listIn = (value) => (Array.isArray(value) ? value : []);
const gapsOf = (details) => listIn(details.imported?.gaps);
const conductOf = (details) =>
  listIn(details.conduct)
    .filter((finding) => typeof finding?.kind === "string")
    .map((finding) => ({ is_sure: true, ...finding }));
