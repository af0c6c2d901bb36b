// The page of one episode.

async function episodePage(params) {
  const run = runNamed(params.run);
  const [ticket, filters] = [ticketIn(params), filtersIn(params)];
  const [[episode], rows, listing] = await Promise.all([
    run.episodes([ticket]),
    filteredRows(run, filters),
    run.listing(),
  ]);
  if (!episode)
    throw new Error(
      `${run.name} has no episode of ${[ticket.task, variant(ticket)].filter(Boolean).join(", ")}.`,
    );
  const place = rows.findIndex(
    (row) => row.task === ticket.task && row.trial === ticket.trial && row.faults === ticket.faults,
  );
  const [previous, next] = [place - 1, place + 1].map(
    (n) => rows[n] && episodeLink(run, rows[n], filters),
  );
  const back = listLink(run, {
    ...filters,
    page: place >= PAGE_SIZE ? Math.floor(place / PAGE_SIZE) + 1 : null,
  });
  const steps = timeline(episode, (step) => episodeLink(run, episode, { ...filters, step }));
  function jump(index) {
    const step = steps.querySelector(`[data-step="${Number(index ?? NaN)}"]`);
    showStep(step);
    if (step) amendAddress({ step: index });
  }
  const node = h(
    ".page",
    h(
      ".title.spread",
      h(
        "h1",
        taskName(episode.task),
        h("span.dim", ` ${variant(episode, listing.varies)} `),
        outcomeChip(standing(episode)),
      ),
      h(
        ".actions",
        h("a.button", { href: back }, "Episodes"),
        besideLink(run, episode),
        copyButton(),
        h(
          ".actions",
          stepButton(previous, "Previous episode", "←"),
          place >= 0 && h("span.dim", `${whole(place + 1)} of ${whole(rows.length)}`),
          stepButton(next, "Next episode", "→"),
        ),
      ),
    ),
    gapsNotice(episode),
    verdictCard(run, episode, jump),
    standing(episode) === "unclear" &&
      h(
        "p.dim",
        source.stamps ? "Mark the check, or run " : "To settle it, run ",
        h("code", listing.settle),
      ),
    h(".episode", steps, h("aside", asideCards(run, episode, listing, jump))),
  );
  const press = (selector) => () => node.querySelector(selector)?.click();
  const keys = {
    j: () => go(next),
    k: () => go(previous),
    Escape: () => go(back),
    m: () => jump(episode.misstep?.event),
    "/": () => searchAt(back),
    r: press(".diagnosis .right"),
    w: press(".diagnosis .wrong"),
    R: press(".interaction .right"),
    W: press(".interaction .wrong"),
  };
  return {
    node,
    keys,
    title: `${episode.task} in ${run.name}`,
    shown: () => jump(params.step),
  };
}

const stepButton = (href, label, text) =>
  h("a.button", { href, "aria-label": label, "aria-disabled": !href && "true" }, text);

function besideLink(run, episode) {
  if (runs.length < 2) return null;
  const [base, candidate] = chosenPair({ ...currentPlace().params, run: run.name });
  return h("a.button", { href: pairLink(base, candidate, episode) }, "Side by side");
}

function copyButton() {
  const copy = ({ target }) =>
    navigator.clipboard.writeText(location.href).then(
      () => fill(target, "Copied"),
      () => warn("The browser would not copy it. The address bar has the same link."),
    );
  return h("button", { onclick: copy }, "Copy link");
}

function verdictCard(run, episode, jump) {
  const [{ misstep, stop }, outcome] = [episode, standing(episode)];
  if (!misstep) {
    const label = {
      errored: "Errored, so neither passed nor failed",
      unclear: "Unclear, so neither passed nor failed",
      ungraded: "Not graded",
      failed: "Failed",
    }[outcome];
    return (
      label &&
      h(
        "p.notice",
        h("b", `${label}. `),
        reasonOf(episode) ||
          (outcome === "ungraded" ? "There was nothing to check it against." : words(stop)),
      )
    );
  }
  const step = (index) => stepLink(index, jump);
  const effect = effectOf(misstep);
  const certainty = (index) =>
    misstep.certainty &&
    (misstep.proved === index
      ? chip("confirmed by replay", "accent")
      : chip("likely, not confirmed"));
  const isEarlierProof = misstep.certainty === "confirmed" && misstep.proved == null;
  const trail = (label, notes) =>
    notes?.length > 0 && [
      label,
      notes.map((note) => h("p", step(note.event), ": ", note.text ?? note.reason)),
    ];
  const { rule, facts: cited, fix } = misstep.explanation ?? {};
  const citation = ({ source, words: said, line, event, tool }) =>
    h("p", event != null ? step(event) : line ? `line ${line}` : tool || source, ": ", said);
  const support = [
    rule && ["The rule it cites", citation(rule)],
    cited && ["The facts it cites", cited.map(citation)],
    fix && ["The fix it suggests", fix],
    misstep.repair && [
      `Due at step ${misstep.proved ?? misstep.event}`,
      misstep.repair.tool ? callText(misstep.repair) : longText(String(misstep.repair.say ?? "")),
    ],
    misstep.proof && [
      "Replay",
      [misstep.proof, isEarlierProof && " (an earlier release, which may have changed more steps)"],
    ],
    trail("Evidence", misstep.evidence),
    misstep.no_return != null && ["No way back", ["after ", step(misstep.no_return)]],
    trail("Other candidates", misstep.candidates),
    trail("A judge's opinion", misstep.opinion && [misstep.opinion]),
  ].filter(Boolean);
  return h(
    "section.card.verdict",
    h(
      ".head",
      h("h2", "First misstep, at ", step(misstep.event)),
      chip(`${words(misstep.category)}: ${words(misstep.kind)}`, "failed"),
      chip(`blame: ${blameOf(misstep)}`),
      certainty(misstep.event),
    ),
    misstep.quote && h("p.reason", h("q", misstep.quote)),
    misstep.why && h("p.reason", h("span.dim", "Why, in a model's reading: "), misstep.why),
    effect !== misstep.event &&
      h(".head", h("h2", "Its effect, at ", step(effect)), certainty(effect)),
    h("p.reason", misstep.reason),
    support.length > 0 && facts(support),
    marker(run, episode, "diagnosis", "This diagnosis is"),
  );
}

function asideCards(run, episode, { rows, varies }, jump) {
  const siblings = rows.filter((row) => row.task === episode.task);
  const sibling = (row) =>
    h(
      "a",
      {
        href: episodeLink(run, row),
        title: row.outcome,
        "aria-current": keyOf(row) === keyOf(episode) && "page",
      },
      chip(`${SIGNS[row.outcome] ?? "–"} ${variant(row, varies)}`, row.outcome),
    );
  const tags = Object.entries(episode.tags).map(([tag, value]) => [
    tag,
    h("a", { href: listLink(run, { tag, value }) }, value),
  ]);
  const metrics = Object.entries(episode.metrics).map(([name, value]) => [
    h("span", { title: lookUp("metrics", name) }, name),
    amount(name, value),
  ]);
  return [
    checksCard(run, episode),
    conductCard(episode, jump),
    stateCard(episode),
    card(
      "Interaction",
      null,
      marker(run, episode, "interaction", "The agent's handling of the user was"),
    ),
    siblings.length > 1 &&
      card(
        "This task's episodes",
        null,
        firstFew(siblings, 24, (some) => h(".chips", some.map(sibling))),
      ),
    card("Tags and metrics", null, h(".figures", facts([...tags, ...metrics]))),
  ];
}
