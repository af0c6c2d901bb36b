// Two runs side by side: their figures, and then any task's two episodes.

const VERDICTS = {
  better: ["The candidate is better", "passed"],
  worse: ["The candidate is worse", "failed"],
  undecided: ["Undecided", ""],
  incomplete: ["No verdict: a run is incomplete", "errored"],
};

const compareLink = (base, candidate) => link("compare", { base: base.name, run: candidate.name });
const pairLink = (base, candidate, { task, faults, trial }) =>
  link("pair", { base: base.name, run: candidate.name, task, faults, trial });

/** The first run; or, where the viewer found the runs itself, the one before in the same suite. */
function usualBase(run) {
  const older = catalogue.by_age ? runs.slice(runs.indexOf(run) + 1) : [runs[0]];
  return older.find((each) => each !== run && (!catalogue.by_age || each.suite === run.suite));
}

/** The base and the candidate that an address means. */
function chosenPair(params) {
  if (runs.length < 2) throw new Error("A comparison needs two runs: misstep view BASE CANDIDATE");
  const shown = runNamed(params.run);
  const base = params.base ? runNamed(params.base) : (usualBase(shown) ?? shown);
  if (base !== shown) return [base, shown];
  const others = runs.filter((run) => run !== base);
  const candidate =
    others.find((run) => run.name === params.candidate) ??
    others.find((run) => usualBase(run) === base);
  if (candidate) return [base, candidate];
  const isNewer = catalogue.by_age && !params.base && base === runs[0];
  return isNewer ? [others[0], base] : [base, others[0]];
}

async function comparePage(params) {
  const pair = chosenPair(params);
  const [base, candidate] = pair;
  amendAddress({ base: base.name, run: candidate.name });
  const [comparison, summaries, listings] = await Promise.all([
    source.comparison(base, candidate),
    Promise.all(pair.map((run) => run.summary())),
    Promise.all(pair.map((run) => run.listing())),
  ]);
  const paired = comparison.candidates.find((each) => each.run === candidate.name);
  const rivals = comparison.candidates.length;
  const players = summaries.map((summary) => summary.player);
  const names = players[0] === players[1] ? pair.map((run) => run.name) : players;
  const menu = (label, chosen, address) =>
    select(
      label,
      runs.map((run) => [run.name, run.title]),
      chosen.name,
      (name) => go(address(runNamed(name))),
    );
  const node = h(
    ".page",
    h(
      ".title.spread",
      h("h1", names[1], h("span.dim", " against "), names[0]),
      h(
        ".actions",
        h(
          "label",
          "Base ",
          menu("Base", base, (run) => compareLink(run, run === candidate ? base : candidate)),
        ),
        h(
          "label",
          "Candidate ",
          menu("Candidate", candidate, (run) => compareLink(run === base ? candidate : base, run)),
        ),
      ),
    ),
    ["The base has ", "The candidate has "].map((who, n) =>
      unclearNotice(pair[n], listings[n], summaries[n].success_bounds, who),
    ),
    paired
      ? pairedCards(paired, rivals)
      : h("p.notice", `These runs cannot be paired: ${comparison.refused[candidate.name]}`),
    rivals > 1 && verdictsCard(base, comparison),
    (rivals > 1 || comparison.standings.some((each) => each.cost)) && standingsCard(comparison),
    h(
      ".columns.loose",
      paired &&
        h(
          ".side",
          movedCard("Regressed", paired.regressed, pair, paired, listings[1]),
          movedCard("Improved", paired.fixed, pair, paired, listings[0]),
        ),
      h(
        ".side",
        paired && shiftsCard(paired),
        metricsSideBySide(summaries.map((summary) => summary.metrics)),
      ),
    ),
  );
  return {
    node,
    title: `${candidate.name} against ${base.name}`,
    follows: true,
    keys: rowKeys(node),
  };
}

const pValue = (p) => (p < 0.001 ? "< 0.001" : fixed(p, 3));

function verdictsCard(base, { candidates, refused }) {
  const row = ({ run, tasks, difference, p, verdict, on_these_tasks: { verdict: here } }) => [
    h("a", { href: compareLink(base, runNamed(run)) }, run),
    whole(tasks),
    difference
      ? `${points(difference.value)} (${points(difference.low)} to ${points(difference.high)})`
      : "–",
    difference ? pValue(p) : "–",
    verdict === "undecided" && here !== verdict
      ? `${here} on these tasks, undecided on others`
      : verdict,
  ];
  const leftOut = Object.keys(refused).join(", ");
  return card(
    `Verdicts against ${base.title}`,
    [
      `Each p is corrected for ${candidates.length} candidates; the intervals are not.`,
      leftOut && ` These cannot be paired with the base: ${leftOut}.`,
    ],
    table(["Candidate", ">Tasks", ">Difference (95%)", ">p", "Verdict"], candidates.map(row)),
  );
}

function standingsCard({ standings, is_ordered: isOrdered }) {
  if (!standings.length) return null;
  const hasFrontier = standings.some((each) => each.frontier);
  const row = ({ run, player, success, cost, latency, frontier }) => [
    [h("a", { href: link("overview", { run }) }, run), h("small.dim", player)],
    [h("b", percent(success.value)), h("small.dim", interval("success", success))],
    amount("cost", cost?.value),
    amount("latency", latency?.value),
    ...(hasFrontier ? [frontier == null ? "–" : frontier ? "yes" : "no"] : []),
  ];
  return card(
    "Standings",
    [
      `On the ${counted(standings[0].success.tasks, "task")} that every run has.`,
      !isOrdered && " That is too few to order the runs; go by the verdicts on each pair.",
      hasFrontier && " On the frontier, no other run is both as cheap and as good.",
    ],
    table(
      ["Run", ">Success (95%)", ">Cost", ">Latency", ...(hasFrontier ? ["Frontier"] : [])],
      standings.toSorted((a, b) => b.success.value - a.success.value).map(row),
    ),
  );
}

function pairedCards(paired, rivals) {
  const { difference, tasks, p } = paired;
  const [verdict, tone] = VERDICTS[paired.verdict];
  const aside = Object.entries(paired.set_aside).map(
    ([reason, count]) => `${counted(count, "task")} set aside: ${lookUp("set_aside", reason)}.`,
  );
  const settle = paired.depends_on_unclear
    ? "It depends on how the unclear episodes are settled."
    : paired.more_tasks && `About ${counted(paired.more_tasks, "more task")} would settle it.`;
  const here = paired.on_these_tasks.verdict;
  const onlyHere = paired.verdict === "undecided" && here !== "undecided";
  return [
    [...paired.warnings, aside.join(" ")].filter(Boolean).map((text) => h("p.notice", text)),
    h(
      ".tiles",
      tile(
        "Verdict",
        h(`span.wordy.${tone}`, verdict),
        h(
          "p.dim",
          `${counted(tasks, "shared task")}, p ${p < 0.001 ? "" : "= "}${pValue(p)}`,
          rivals > 1 ? `, corrected for ${rivals} candidates. ` : ". ",
          settle,
        ),
        onlyHere &&
          h("p", `That is for other tasks like these. On these very tasks it is ${here}.`),
      ),
      difference &&
        tile(
          "Paired difference",
          `${points(difference.value)} points`,
          intervalBar(difference, "", -1, 1),
          h("p.dim", `95% interval ${points(difference.low)} to ${points(difference.high)}`),
        ),
      estimateTile("Base, on the shared tasks", "success", paired.base_success),
      estimateTile("Candidate, on the shared tasks", "success", paired.success),
    ),
  ];
}

/** `worse` is the listing of the run that did worse on these tasks, and so says why. */
function movedCard(title, tasks, [base, candidate], { changes }, worse) {
  const failures = d3.group(
    worse.rows.filter((row) => row.outcome === "failed" && row.category),
    (row) => row.task,
  );
  const categories = (task) =>
    [...new Set(failures.get(task)?.map((row) => words(row.category)))].join(", ");
  const row = (task) =>
    h(
      "a.row.moved",
      { href: pairLink(base, candidate, { task }) },
      h("span", h("b", taskName(task)), " ", h("span.dim", categories(task))),
      h(
        "span.number.dim",
        `${percent(changes[task].base, 0)} → ${percent(changes[task].candidate, 0)}`,
      ),
    );
  return card(
    `${title}: ${counted(tasks.length, "task")}`,
    tasks.length > 0 && "Each opens the two episodes side by side.",
    firstFew(tasks, 10, (some) => some.map(row)),
  );
}

function metricsSideBySide(both) {
  const cell = (name, estimate) =>
    estimate
      ? [
          h("b", figure(name, estimate)),
          h("small.dim", `${interval(name, estimate)}, n=${whole(estimate.n)}`),
        ]
      : "–";
  const names = [...new Set(both.flatMap(worthListing))];
  return card(
    "Metrics",
    "Each over its own whole run, with its 95% interval.",
    firstFew(names, 8, (some) =>
      table(
        ["Metric", ">Base", ">Candidate"],
        some.map((name) => [metricName(name), ...both.map((metrics) => cell(name, metrics[name]))]),
      ),
    ),
  );
}

function shiftsCard({ missteps, effort }) {
  const causeRows = Object.entries(missteps).map(([name, { base, candidate }]) => [
    words(name),
    percent(base),
    percent(candidate),
    points(candidate - base),
  ]);
  const effortRows = Object.entries(effort).map(([name, { base, candidate }]) => [
    name,
    amount(name, base),
    amount(name, candidate),
    base ? `${points(candidate / base - 1)}%` : "–",
  ]);
  return card(
    "What shifted",
    "On the shared tasks.",
    causeRows.length > 0 && table(["Failed by", ">Base", ">Candidate", ">Points"], causeRows),
    effortRows.length > 0 &&
      table(["For each episode", ">Base", ">Candidate", ">Change"], effortRows),
  );
}

async function pairPage(params) {
  const pair = chosenPair(params);
  const listings = await Promise.all(pair.map((run) => run.listing()));
  const [before, after] = listings.map(
    ({ rows }) =>
      new Map(rows.filter((row) => row.task === params.task).map((row) => [keyOf(row), row])),
  );
  const tickets = [...new Map([...before, ...after]).values()];
  const differs = (row) => before.get(keyOf(row))?.outcome !== after.get(keyOf(row))?.outcome;
  const isNamed = params.trial != null || params.faults != null;
  const ticket = (!isNamed && (tellingTicket(before, after) ?? tickets[0])) || ticketIn(params);
  const { varies } = listings[1];
  const sides = await sideBySide(pair, ticket);
  const choose = (key) =>
    go(link("pair", { ...params, faults: JSON.parse(key)[1], trial: JSON.parse(key)[2] }));
  const options = tickets.map((row) => [
    keyOf(row),
    `${variant(row, varies) || "trial 0"}${differs(row) ? " (differs)" : ""}`,
  ]);
  const node = h(
    ".page",
    h(
      ".title.spread",
      h("h1", taskName(ticket.task), h("span.dim", ` ${variant(ticket, varies)}`)),
      h(
        ".actions",
        tickets.length > 1 && select("Episode", options, keyOf(ticket), choose),
        h("a.button", { href: compareLink(...pair) }, "Comparison"),
      ),
    ),
    sides.node,
  );
  return {
    node,
    title: `${ticket.task}, side by side`,
    keys: { ...sides.keys, Escape: () => go(compareLink(...pair)) },
  };
}

/** An episode that moved the way the task did as a whole; trials may move both ways. */
function tellingTicket(before, after) {
  const passed = (row) => Number(row?.outcome === "passed");
  const isGraded = (row) => ["passed", "failed"].includes(row?.outcome);
  const shared = [...before].filter(([key, row]) => isGraded(row) && isGraded(after.get(key)));
  const change = ([key, row]) => passed(after.get(key)) - passed(row);
  const way = Math.sign(d3.sum(shared, change)) || -1;
  return shared.find((each) => change(each) === way)?.[1];
}
