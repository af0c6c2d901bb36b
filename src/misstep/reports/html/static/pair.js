// Two episodes of one task, with their steps aligned.

const ROLES = ["Base", "Candidate"];

/** The page's body for the episode of this ticket in two runs, and its keys. */
async function sideBySide(pair, ticket) {
  const episodes = await Promise.all(pair.map(async (run) => (await run.episodes([ticket]))[0]));
  const hasBoth = episodes.every(Boolean);
  const rows = hasBoth && alignedRows(episodes.map((episode) => episode.events));
  const parting = hasBoth && partingRow(rows);
  const steps = hasBoth ? pairedSteps(pair, episodes, rows, parting) : loneSteps(pair, episodes);
  const toParting = () => showStep(steps.querySelector(".parting"));
  const side = (n) => {
    const [run, episode] = [pair[n], episodes[n]];
    const jump = (index) =>
      showStep(steps.querySelector(`[data-key="${n} ${+index}"], [data-step="${+index}"]`));
    if (!episode)
      return h(
        ".side",
        h("h2", `${ROLES[n]}: ${run.title}`),
        h(".card.empty", "This run has no such episode."),
      );
    const name = h("a", { href: episodeLink(run, episode) }, run.name);
    return h(
      ".side",
      h("h2", `${ROLES[n]}: `, name, " ", outcomeChip(standing(episode))),
      gapsNotice(episode),
      verdictCard(run, episode, jump),
      checksCard(run, episode),
    );
  };
  const stateOf = (episode, n) =>
    h(".side", episode && [h("h3.role", ROLES[n]), stateCard(episode)]);
  const node = [
    hasBoth && partingNotice(parting, toParting),
    h(".pair", side(0), side(1), steps, episodes.map(stateOf)),
  ];
  return { node, keys: { m: toParting } };
}

/** An episode that only one of the runs has takes the whole width. */
function loneSteps(pair, episodes) {
  const [episode, run] = [episodes.find(Boolean), pair[episodes.findIndex(Boolean)]];
  return h(".lone", episode && timeline(episode, (step) => episodeLink(run, episode, { step })));
}

function partingNotice(parting, jump) {
  if (!parting) return h("p.dim", "The two episodes have the same steps.");
  const where = parting.indexes.flatMap((index, n) =>
    index == null ? [] : `step ${index} of the ${ROLES[n].toLowerCase()}`,
  );
  return h(
    "p.notice.accent.spread",
    `${parting.hasCall ? "Their calls part" : "They make the same calls. Their words part"} at ${where.join(" and ")}.`,
    h("button", { onclick: jump }, "Jump to where they part"),
  );
}

/** A simulated user words each run afresh, so a difference in the calls counts first. */
function partingRow(rows) {
  return rows.find((row) => row.hasCall && !row.isSame) ?? rows.find((row) => !row.isSame);
}

/** Rows of a step of each episode, or of one alone. `indexes` has null for the other then. */
function alignedRows(events) {
  const [left, right] = events.map((each) => each.map(traitsOf));
  return bestPairing(left, right).map((indexes) => {
    const [a, b] = [left[indexes[0]], right[indexes[1]]];
    return { indexes, isSame: a?.whole === b?.whole, hasCall: (a ?? b).isCall };
  });
}

/** What two steps must share to stand in one row (`kind`), to fit well, and to be the same. */
function traitsOf({ kind, actor, tool, args, text, seconds, result, error }) {
  const content = json([actor, tool, text, seconds, withSortedKeys(args)]);
  const whole = json([content, result, error]);
  return { kind: json([kind, actor]), tool, content, whole, isCall: kind === "call" };
}

function withSortedKeys(value) {
  if (Array.isArray(value)) return value.map(withSortedKeys);
  if (!isObject(value)) return value;
  const names = Object.keys(value).sort();
  return Object.fromEntries(names.map((name) => [name, withSortedKeys(value[name])]));
}

function likeness(a, b) {
  if (a.kind !== b.kind) return -1;
  if (a.content === b.content) return a.isCall ? 8 : 3;
  return a.isCall && a.tool === b.tool ? 4 : 1;
}

/** The pairing in order with the most likeness, by Needleman and Wunsch's method. */
function bestPairing(left, right) {
  const best = Array.from({ length: left.length + 1 }, () => new Int32Array(right.length + 1));
  const paired = (i, j) => best[i + 1][j + 1] + likeness(left[i], right[j]);
  for (let i = left.length - 1; i >= 0; i--)
    for (let j = right.length - 1; j >= 0; j--)
      best[i][j] = Math.max(paired(i, j), best[i + 1][j], best[i][j + 1]);
  const pairs = [];
  for (let [i, j] = [0, 0]; i < left.length || j < right.length;) {
    const hasBoth = i < left.length && j < right.length;
    if (hasBoth && best[i][j] === paired(i, j)) pairs.push([i++, j++]);
    else if (i < left.length && best[i][j] === best[i + 1][j]) pairs.push([i++, null]);
    else pairs.push([null, j++]);
  }
  return pairs;
}

function pairedSteps(pair, episodes, rows, parting) {
  const notes = episodes.map(notesByStep);
  const lastRows = [0, 1].map((n) => rows.findLastIndex((row) => row.indexes[n] != null));
  const cell = ({ indexes }, place, n) => {
    const [index, episode] = [indexes[n], episodes[n]];
    if (index == null) {
      const isFirst = !place || rows[place - 1].indexes[n] != null;
      const why = place > lastRows[n] ? "has ended" : "has no such step";
      return h(".no-step", isFirst && `The ${ROLES[n].toLowerCase()} ${why}`);
    }
    const [event, other] = [episode.events[index], episodes[1 - n].events[indexes[1 - n]]];
    return h(
      `.step.${isMisstep(episode, index) ? "misstep" : ""}`,
      { "data-key": `${n} ${index}`, tabindex: -1 },
      h("a.index", { href: episodeLink(pair[n], episode, { step: index }) }, index),
      h(
        "",
        h("small.role", ROLES[n]),
        eventCell(event, differingArguments(event, other), notes[n].get(index)),
      ),
    );
  };
  const line = (row, place) => {
    const isShared = row.isSame && row.indexes.every((index, n) => !notes[n].has(index));
    return h(
      `.paired.${isShared ? "same" : ""}.${row === parting ? "parting" : ""}`,
      { tabindex: row === parting && -1 },
      row === parting && h("b.mark", "They part here"),
      [0, 1].map((n) => cell(row, place, n)),
    );
  };
  const heading = pair.map((run, n) => h("h3.one-line", `${ROLES[n]}: ${run.title}`));
  return h("section.card.aligned", h(".paired.heading", heading), rows.map(line));
}

function differingArguments(call, other) {
  if (!call.args || other?.tool !== call.tool) return [];
  const written = (args, name) => json(withSortedKeys(args[name]));
  return Object.keys(call.args).filter((n) => written(call.args, n) !== written(other.args, n));
}
