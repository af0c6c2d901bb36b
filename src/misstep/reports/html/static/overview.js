// The overview of one run.

const LARGE_RUN = 3000; // from here on, the headline does not wait for the whole summary
const MISSTEPS_SHOWN = 5;

async function overviewPage(params, { isRefresh }) {
  const run = runNamed(params.run);
  const listing = await run.listing();
  const flagged = listing.rows.filter((row) => row.category && row.outcome !== "errored");
  const examples = await run.episodes(flagged.slice(0, MISSTEPS_SHOWN));
  const errored = listing.rows.filter((row) => row.outcome === "errored");
  const [firstError] = await run.episodes(errored.slice(0, 1));
  const hasFigures = listing.rows.length > errored.length;
  const node = h(".page");
  const isLarge = listing.rows.length >= LARGE_RUN;
  const scorecard = isLarge && source.stamps ? null : await run.scorecard();
  const show = (summary) =>
    refill(
      node,
      overviewHead(run, listing, summary),
      incompleteNotice(run, listing, errored.length, firstError),
      unclearNotice(run, listing, summary?.success_bounds),
      h(".tiles", headlineTiles(run, listing, summary)),
      flagged.length > 0 &&
        h(
          ".columns.causes",
          causesCard(run, flagged),
          findingsCard(run, examples, flagged, summary),
        ),
      summary
        ? hasFigures && summaryCards(run, listing, summary, scorecard)
        : h("p.dim", "Working out the other figures…"),
    );
  if (isRefresh || !isLarge || run.has("summary")) {
    show(await run.summary());
  } else {
    show(null);
    run.summary().then(show, (error) => warn(error.message));
  }
  return { node, title: run.name, follows: true };
}

function overviewHead(run, { suite, created, settings }, summary) {
  const chosen = Object.entries(settings).filter(
    ([name, value]) => value != null && !(name === "pool" && value === "task"),
  );
  const began =
    created &&
    new Date(created).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
  const notes = [summary?.stopped && `Stopped: ${summary.stopped}`, ...(summary?.notes ?? [])];
  return [
    h(
      ".title",
      h("h1", suite, summary && h("span.dim", ` played by ${summary.player}`)),
      h(
        "p.dim",
        [run.name, began, ...chosen.map(([name, value]) => `${words(name)}\u00a0${value}`)]
          .filter(Boolean)
          .join(" · "),
      ),
    ),
    summary?.reader && h("p.dim", readerUse(summary.reader)),
    notes.filter(Boolean).map((note) => h("p.notice", note)),
  ];
}

function readerUse({ model, questions, cost }) {
  const price = cost == null ? "" : `, ${amount("cost", cost)} apart from the agent's cost`;
  return `Reader ${model}: ${counted(questions, "question")}${price}`;
}

function incompleteNotice(run, { rows, planned }, errored, firstError) {
  const gaps = Object.entries({ errored, "not run": planned - rows.length })
    .filter(([, count]) => count > 0)
    .map(([gap, count]) => `${whole(count)} ${gap}`);
  if (!gaps.length) return null;
  const example = firstError && [
    " ",
    h("a", { href: episodeLink(run, firstError, { outcome: "errored" }) }, "The first error"),
    ": ",
    shorten(reasonOf(firstError), 300),
  ];
  return h("p.notice", h("b", `Incomplete: ${gaps.join(" and ")}, of ${whole(planned)}.`), example);
}

function estimateTile(label, name, estimate) {
  if (!estimate) return tile(label, "–", h("p.dim", "No episode is graded."));
  return tile(
    label,
    figure(name, estimate),
    isRate(name, estimate) && intervalBar(estimate),
    h("p.dim", `95% interval ${interval(name, estimate)}, n=${whole(estimate.n)}`),
  );
}

/** Where episodes are unclear, the bounds are the headline, and the clear ones' rate is below. */
function boundsTile(label, bounds, clear) {
  const alone = clear && `On the clear episodes alone: ${described("success", clear)}`;
  return tile(
    label,
    h("span.wordy", bounds ? between(bounds) : "…"),
    h("p.dim", alone ?? "It depends on the unclear episodes."),
  );
}

function headlineTiles(run, listing, summary) {
  const metrics = summary?.metrics ?? {};
  const listed = worthListing({ ...summary?.metric_bounds, ...metrics });
  const strictest = d3.greatest(
    listed.filter((name) => name.startsWith("pass^")),
    (name) => Number(name.slice(5)),
  );
  const labels = [
    ["strict_success", "Strict success"],
    [strictest, `All ${strictest?.slice(5)} trials pass (${strictest})`],
    ["recovery_rate", "Recovery rate"],
    ["findings", "Traces with a finding"],
    ["cost", "Cost for each episode"],
    ["inclusion", "Needed calls made"],
    ["tokens", "Tokens for each episode"],
    ["latency", "Time for each episode"],
    ["calls", "Calls for each episode"],
  ];
  const others = labels.filter(([name]) => listed.includes(name)).slice(0, 2);
  const success = summary ? metrics.success : listing.success;
  const otherTile = ([name, label]) =>
    summary.metric_bounds[name]
      ? boundsTile(label, summary.metric_bounds[name], metrics[name])
      : estimateTile(label, name, metrics[name]);
  return [
    listing.unclear > 0
      ? boundsTile("Success", summary?.success_bounds, success)
      : estimateTile("Success", "success", success),
    outcomeTile(run, listing),
    others.map(otherTile),
  ];
}

function outcomeTile(run, { rows, planned }) {
  const counts = d3.rollup(
    rows,
    (group) => group.length,
    (row) => row.outcome,
  );
  const seen = OUTCOMES.filter((outcome) => counts.has(outcome));
  return tile(
    "Episodes",
    [whole(rows.length), planned > rows.length && h("span.dim", ` of ${whole(planned)}`)],
    h(
      ".stack",
      seen.map((outcome) =>
        h(`i.${outcome}`, { style: { width: percent(counts.get(outcome) / planned, 3) } }),
      ),
    ),
    h(
      "p.counts",
      seen.map((outcome) =>
        h("a", { href: listLink(run, { outcome }) }, `${whole(counts.get(outcome))} ${outcome}`),
      ),
    ),
  );
}

function causesCard(run, flagged) {
  const failed = flagged.filter((row) => row.outcome === "failed");
  const counts = d3
    .rollups(
      failed,
      (group) => group.length,
      (row) => row.category,
    )
    .sort((a, b) => b[1] - a[1]);
  const blames = d3.rollups(
    failed,
    (group) => group.length,
    (row) => row.blame,
  );
  return (
    counts.length > 0 &&
    card(
      "Missteps",
      "Failures, by the category of their first misstep.",
      causePlot(run, counts),
      h(
        "p.counts",
        h("span.dim", "Blame:"),
        blames.map(([blame, count]) =>
          h("a", { href: listLink(run, { outcome: "failed", blame }) }, `${blame} ${whole(count)}`),
        ),
      ),
    )
  );
}

function findingsCard(run, examples, flagged, summary) {
  const finding = (href, head, ...text) => h("a.finding", { href }, h(".head", head), text);
  if (summary?.causes?.length) {
    const success = summary.episodes.unclear ? "Success on the clear episodes" : "Success";
    const group = (cause) =>
      finding(
        listLink(run, { like: keyOf(cause.example) }),
        [
          h("b", cause.title),
          chip(counted(cause.failures, "failure"), "failed"),
          cause.is_explained && chip("a model's reading", "accent"),
          cause.confirmed > 0 &&
            chip(
              cause.is_explained
                ? `a step confirmed in ${whole(cause.confirmed)}`
                : `${whole(cause.confirmed)} confirmed`,
              "accent",
            ),
          cause.blame !== "agent" &&
            chip(
              `blame: ${cause.blame}${cause.is_blame_opinion ? ", as an opinion" : ""}`,
              "errored",
            ),
        ],
        h("p.clamp", cause.reason),
        h(
          "p.dim",
          `Remedy: ${cause.remedy}. ${success} could reach ${percent(cause.success_if_fixed.value, 0)}.`,
        ),
      );
    return card(
      "What to fix first",
      "Failures that share a cause. Each opens its episodes.",
      firstFew(summary.causes, 3, (some) => some.map(group)),
    );
  }
  const example = (episode) =>
    finding(
      episodeLink(run, episode),
      [
        h("b", taskName(episode.task)),
        h("span.dim", variant(episode)),
        chip(words(episode.misstep.category), "failed"),
      ],
      h("p.clamp", episode.misstep.reason),
    );
  return card(
    "First missteps",
    null,
    examples.filter((episode) => episode.misstep).map(example),
    h("a.more", { href: listLink(run, { outcome: flagged[0].outcome }) }, "List the episodes →"),
  );
}

function summaryCards(run, listing, summary, scorecard) {
  const hasBoundsOnly = ([title]) => title === "Reliability" && listing.unclear > 0;
  const plots = PLOTS.filter((plot) => !hasBoundsOnly(plot)).map(([title, note, draw, advice]) => ({
    title,
    note,
    advice,
    body: draw(summary, run, { rows: listing.rows, scorecard }),
  }));
  const absent = plots.filter((plot) => !plot.body);
  const metrics = worthListing({ ...summary.metric_bounds, ...summary.metrics }).map((name) => [
    metricName(name),
    ...estimateCells(name, summary.metrics[name], summary.metric_bounds[name]),
  ]);
  const grids = summary.grids.filter((grid) => !PLOTTED_GRIDS.includes(grid.name));
  const isWide = (grid) => grid.columns.length > 3;
  return [
    h(
      ".columns.plots",
      plots.filter((plot) => plot.body).map(({ title, note, body }) => card(title, note, body)),
      absent.length > 0 &&
        card(
          "Not measured",
          "What this run cannot show, and how to get it.",
          facts(absent.map((plot) => [plot.title, withCode(plot.advice)])),
        ),
    ),
    scorecard ? scorecardCard(scorecard) : scorecardOnRequest(run),
    h(
      ".columns.loose",
      metrics.length > 0 &&
        card("Metrics", "Intervals take the task as the unit.", estimateTable("Metric", metrics)),
      h(".side", slicesCard(run, summary), grids.filter((grid) => !isWide(grid)).map(gridCard)),
    ),
    grids.filter(isWide).map(gridCard),
  ];
}

function slicesCard(run, { slices, slice_bounds: sliceBounds }) {
  const tables = Object.entries(slices).map(([tag, values]) => {
    const filter = (value) => (tag === "faults" ? { under: value } : { tag, value });
    const bounds = new Map(Object.hasOwn(sliceBounds, tag) ? Object.entries(sliceBounds[tag]) : []);
    const row = ([value, { success }]) => [
      h("a", { href: listLink(run, filter(value)) }, tag === "faults" ? faultName(value) : value),
      ...estimateCells("", success, bounds.get(value)),
    ];
    const rates = Object.entries(values).filter(
      ([value, found]) => found.success || bounds.has(value),
    );
    return (
      rates.length > 1 &&
      firstFew(rates, 8, (some) => estimateTable(` ${words(tag)}`, some.map(row)))
    );
  });
  return tables.some(Boolean) && card("Success by slice", "Each value lists its episodes.", tables);
}
