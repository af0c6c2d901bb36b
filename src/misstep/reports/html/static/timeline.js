// An episode's events, with each call beside the reference call that it answers.

const INLINE_IMAGES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const UNREADABLE = ["malformed", "cut_off"];

/** `address(index)` links to one step. Without a route, the events take the whole width. */
function timeline(episode, address) {
  const { events, route } = episode;
  const answered = new Map(
    (route ?? []).filter((call) => call.event != null).map((call) => [call.event, call]),
  );
  const { instead, before } = placeMissing(episode, answered);
  const missing = (index) =>
    (before.get(index) ?? []).map((call) =>
      h(
        ".step.absent",
        h("span.index"),
        h(".event", h("span.dim", "No such call was made")),
        referenceCell(call, "failed", "never called"),
      ),
    );
  const notes = notesByStep(episode);
  const steps = events.map((event, index) => [
    missing(index),
    h(
      `.step.${isMisstep(episode, index) ? "misstep" : ""}`,
      { "data-step": index, tabindex: -1 },
      h("a.index", { href: address(index), title: "Link to this step" }, index),
      eventCell(event, answered.get(index)?.differs, notes.get(index)),
      route &&
        event.kind === "call" &&
        besideCall(event, answered.get(index), index === effectOf(episode.misstep) && instead),
    ),
  ]);
  return h(
    `section.card.timeline.${route ? "planned" : ""}`,
    h(
      ".step.heading",
      h("span"),
      h("h2", "What happened"),
      route && h("h2.reference", "Reference plan"),
    ),
    h("", steps, missing(events.length)),
    !events.length && h("p.empty", "Nothing was recorded."),
  );
}

const isMisstep = ({ misstep }, index) => [misstep?.event, effectOf(misstep)].includes(index);

function showStep(step) {
  step?.scrollIntoView({ block: step.offsetHeight > innerHeight / 2 ? "start" : "center" });
  step?.focus({ preventScroll: true });
}

const stepLink = (index, jump) =>
  h("button.link.nowrap", { onclick: () => jump(index) }, `step ${index}`);

/** A call that was never made goes beside the misstep that took its place, else where it was due. */
function placeMissing({ route, events, misstep }, answered) {
  const effect = effectOf(misstep);
  const tookItsPlace = events[effect]?.kind === "call" && !answered.has(effect);
  const instead =
    tookItsPlace && route?.find((call) => call.event == null && call.tool === misstep.needed);
  const before = new Map();
  let due = events.findLastIndex((event) => event.actor === "agent");
  if (events[due]?.kind !== "message") due = events.length;
  for (const call of [...(route ?? [])].reverse()) {
    if (call === instead) due = effect;
    else if (call.event != null) due = call.event;
    else before.set(due, [call, ...(before.get(due) ?? [])]);
  }
  return { instead, before };
}

function besideCall(event, reference, instead) {
  if (instead) return referenceCell(instead, "failed", "needed instead");
  if (!reference)
    return (
      event.actor === "agent" &&
      h(".reference", h("span.dim", event.fault ? "Met an injected fault" : "Not in the plan"))
    );
  if (reference.differs) return referenceCell(reference, "errored", "other arguments");
  const differs = ([name, value]) => name in event.args && json(event.args[name]) !== json(value);
  const isLoose = Object.entries(reference.args ?? {}).some(differs);
  const fit = isLoose ? "accepted in its place" : "matches";
  const [verdict, mishap] = [reference.near ? "same tool" : fit, mishapOf(event)];
  // A reference call may fail too, and then a call that fails in its place matches it.
  if (!mishap || !(reference.near || event.fault))
    return referenceCell(reference, reference.near ? "errored" : "passed", verdict);
  const isUnread = UNREADABLE.includes(event.refusal);
  return referenceCell(reference, "errored", `${isUnread ? verdict : "right call"}, ${mishap}`);
}

function referenceCell(call, tone, verdict) {
  return h(
    `.reference.box.${tone}`,
    h(".who", h("span.when-stacked", "Reference"), chip(verdict, tone)),
    callText(call, call.differs, "ins"),
  );
}

function callText({ tool, args }, differing = [], tag = "del") {
  const argument = ([name, value], n, all) => [
    n > 0 && " ",
    h(
      "span.argument",
      h(
        differing.includes(name) ? tag : "span",
        h("span.dim", `${name}=`),
        longText(json(value), 400),
      ),
      n < all.length - 1 ? "," : ")",
    ),
  ];
  const given = Object.entries(args ?? {});
  return h(
    "code.call",
    h("b", tool),
    "(",
    given.map(argument),
    !given.length && (args ? ")" : "…)"),
  );
}

function eventCell(event, differing, notes) {
  const { kind, actor, usage } = event;
  const mishap = mishapOf(event);
  const flags = [
    event.writes && chip("writes"),
    event.aside && chip("not shown to the other party"),
    event.gave_up && chip("gives up", "errored"),
    event.truncated && chip("cut off at the token limit", "errored"),
    event.prompt_cut && chip("the server cut the prompt short", "errored"),
    mishap && chip(mishap, "errored"),
  ];
  const tokens = (usage?.input_tokens ?? 0) + (usage?.output_tokens ?? 0);
  return h(
    `.event.${kind}.${actor === "user" ? "user" : "agent"}`,
    h(
      ".who",
      h("b", actor),
      flags,
      h(
        "span.usage",
        [
          event.model,
          tokens && counted(tokens, "token"),
          usage?.seconds && amount("latency", usage.seconds),
        ]
          .filter(Boolean)
          .join(" · "),
      ),
    ),
    event.reasoning && folded("Reasoning", () => h(".text.dim", event.reasoning)),
    kind === "message" && (event.text ? longText(event.text) : h("span.dim", "Says nothing")),
    kind === "wait" && h("span.dim", `Waits ${event.seconds} s`),
    kind === "call" && callBody(event, differing),
    (event.attachments ?? []).map(attachment),
    event.offered &&
      folded(`${counted(event.offered.length, "tool")} on offer`, () =>
        h("code", event.offered.join(", ")),
      ),
    notes,
  );
}

function callBody(call, differing) {
  const { fault, changes } = call;
  return [
    UNREADABLE.includes(call.refusal)
      ? h("code.call", h("b", call.tool), "(", longText(call.raw ?? ""))
      : callText(call, differing),
    resultText(call.result ?? call.error ?? "(no result)", call.error != null),
    fault && faultNote(call),
    changes && changeList(changes),
  ];
}

function resultText(text, isError) {
  const isShort = text.length <= 160 && text.split("\n").length < 4;
  return h(
    `.result.${isError ? "error" : ""}`,
    isShort ? longText(text) : folded(shorten(text, 300), () => h("pre", indented(text))),
  );
}

function attachment({ name, media_type: type, data }) {
  if (data == null) return h("p.dim", `Attached: ${name} (too large for this file)`);
  const save = () =>
    download(
      name,
      new Blob([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], {
        type: "application/octet-stream",
      }),
    );
  return h(
    ".attachment",
    INLINE_IMAGES.includes(type) && h("img", { src: `data:${type};base64,${data}`, alt: name }),
    h("button.link", { onclick: save }, `Save ${name}`),
  );
}
