// The overview of one run.

const LARGE_RUN = 3000; // from here on, the headline does not wait for the whole summary
const MISSTEPS_SHOWN = 5;

async function overviewPage(params, { isRefresh }) {
  const run = runNamed(params.run);
  const listing = await run.listing();
  const flagged = listing.rows.filter((row) => row.category && row.outcome !== "errored");
  const examples = await run.episodes(flagged.slice(0, MISSTEPS_SHOWN));
  const node = h(".page");
  const isLarge = listing.rows.length >= LARGE_RUN;
  const scorecard = isLarge && source.stamps ? null : await run.scorecard();
  const show = (overview) => fill(node,
    overviewHead(run, listing, overview),
    h(".tiles", headlineTiles(run, listing, overview?.summary)),
    flagged.length > 0 && h(".columns.causes", causesCard(run, flagged), findingsCard(run, examples, flagged, overview?.summary)),
    overview ? summaryCards(run, listing, overview.summary, scorecard) : h("p.dim.working", "Working out the other figures…"),
  );
  if (isRefresh || !isLarge) {
    show(await run.overview());
  } else {
    show(null);
    run.overview().then(show, (error) => warn(error.message));
  }
  return { node, title: run.name, follows: true };
}

function overviewHead(run, { suite, created, settings, rows, planned }, overview) {
  const chosen = Object.entries(settings).filter(([name, value]) => value != null && !(name === "pool" && value === "task"));
  const began = created && new Date(created).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
  const summary = overview?.summary;
  const errored = rows.filter((row) => row.outcome === "errored").length;
  const gaps = `Incomplete: ${whole(errored)} errored and ${whole(planned - rows.length)} not run, of ${whole(planned)}.`;
  const notes = [(errored > 0 || planned > rows.length) && gaps, summary?.stopped && `Stopped: ${summary.stopped}`, ...(summary?.notes ?? [])];
  return [
    h(".title", h("h1", suite, overview && h("span.dim", ` played by ${overview.player}`)),
      h("p.dim", [run.name, began, ...chosen.map(([name, value]) => `${words(name)} ${value}`)].filter(Boolean).join(" · "))),
    notes.filter(Boolean).map((note) => h("p.notice", note)),
  ];
}

function estimateTile(label, name, estimate) {
  if (!estimate) return tile(label, "–", h("p.dim", "No episode is graded."));
  return tile(label, figure(name, estimate), isRate(name, estimate) && intervalBar(estimate),
    h("p.dim", `95% interval ${interval(name, estimate)}, n=${whole(estimate.n)}`));
}

function headlineTiles(run, listing, summary) {
  const metrics = summary?.metrics ?? {};
  const strictest = d3.greatest(Object.keys(metrics).filter((name) => name.startsWith("pass^")), (name) => Number(name.slice(5)));
  const labels = [
    ["strict_success", "Strict success"], [strictest, strictest], ["recovery_rate", "Recovery rate"], ["cost", "Cost for each episode"],
    ["inclusion", "Reference calls made"], ["tokens", "Tokens for each episode"], ["latency", "Time for each episode"], ["calls", "Calls for each episode"],
  ];
  const others = labels.filter(([name]) => metrics[name] && isWorthShowing([name, metrics[name]])).slice(0, 2);
  return [
    estimateTile("Success", "success", summary ? metrics.success : listing.success),
    outcomeTile(run, listing),
    others.map(([name, label]) => estimateTile(label, name, metrics[name])),
  ];
}

function outcomeTile(run, { rows, planned }) {
  const counts = d3.rollup(rows, (group) => group.length, (row) => row.outcome);
  const seen = OUTCOMES.filter((outcome) => counts.has(outcome));
  return tile("Episodes", [whole(rows.length), planned > rows.length && h("span.dim", ` of ${whole(planned)}`)],
    h(".stack", seen.map((outcome) => h(`i.${outcome}`, { style: { width: percent(counts.get(outcome) / planned, 3) } }))),
    h("p.counts", seen.map((outcome) => h("a", { href: listLink(run, { outcome }) }, `${whole(counts.get(outcome))} ${outcome}`))));
}

function causesCard(run, flagged) {
  const failed = flagged.filter((row) => row.outcome === "failed");
  const counts = d3.rollups(failed, (group) => group.length, (row) => row.category).sort((a, b) => b[1] - a[1]);
  const blames = d3.rollups(failed, (group) => group.length, (row) => row.blame);
  return counts.length > 0 && card("Causes", "Failures, by the kind of their first misstep.", causePlot(run, counts),
    h("p.counts", h("span.dim", "Blame:"), blames.map(([blame, count]) => h("a", { href: listLink(run, { outcome: "failed", blame }) }, `${blame} ${whole(count)}`))));
}

function findingsCard(run, examples, flagged, summary) {
  const finding = (href, head, ...text) => h("a.finding", { href }, h(".head", head), text);
  if (summary?.causes?.length) {
    const group = (cause) => finding(episodeLink(run, cause.example),
      [h("b", cause.title), chip(counted(cause.failures, "failure"), "failed"), cause.confirmed > 0 && chip(`${whole(cause.confirmed)} confirmed`, "accent"),
        cause.blame !== "agent" && chip(`blame: ${cause.blame}`, "errored"),
        h("small.dim.reach", `success ${percent(cause.success_if_fixed.value, 0)} if all passed`)],
      h("p.clamp", cause.reason), h("p.dim", `Remedy: ${cause.remedy}`));
    return card("What to fix first", "Failures that share a cause. Each opens an example.", firstFew(summary.causes, 3, (some) => some.map(group)));
  }
  const example = (episode) => finding(episodeLink(run, episode),
    [h("b", taskName(episode.task)), h("span.dim", variant(episode)), chip(words(episode.misstep.category), "failed")], h("p.clamp", episode.misstep.reason));
  return card("First missteps", null, examples.filter((episode) => episode.misstep).map(example),
    h("a.more", { href: listLink(run, { outcome: flagged[0].outcome }) }, "List the episodes →"));
}

function summaryCards(run, listing, summary, scorecard) {
  const plots = PLOTS.map(([title, note, draw, advice]) => ({ title, note, advice, body: draw(summary, run, { ...listing, cliff: scorecard?.cliff }) }));
  const absent = plots.filter((plot) => !plot.body);
  const metrics = Object.entries(summary.metrics).filter(isWorthShowing).map(([name, estimate]) => [name, ...estimateCells(name, estimate)]);
  const isWide = (grid) => grid.columns.length > 3;
  return [
    h(".columns.plots",
      plots.filter((plot) => plot.body).map(({ title, note, body }) => card(title, note, body)),
      absent.length > 0 && card("Not measured", "What this run cannot show, and how to get it.", facts(absent.map((plot) => [plot.title, plot.advice])))),
    h(".columns.loose",
      metrics.length > 0 && card("Metrics", "Intervals take the task as the unit.", estimateTable("Metric", metrics)),
      h(".side", slicesCard(run, summary), summary.grids.filter((grid) => !isWide(grid)).map(gridCard))),
    summary.grids.filter(isWide).map(gridCard),
    scorecard ? scorecardCards(scorecard) : scorecardOnRequest(run),
  ];
}

function slicesCard(run, { slices }) {
  const tables = Object.entries(slices).map(([tag, values]) => {
    const filter = (value) => (tag === "faults" ? { under: value } : { tag, value });
    const row = ([value, { success }]) => [h("a", { href: listLink(run, filter(value)) }, value), ...estimateCells("", success)];
    const rates = Object.entries(values).filter(([, found]) => found.success);
    return rates.length > 1 && firstFew(rates, 8, (some) => estimateTable(` ${words(tag)}`, some.map(row)));
  });
  return tables.some(Boolean) && card("Success by slice", "Each value lists its episodes.", tables);
}

function scorecardCards({ sections }) {
  const [first, ...others] = sections.map(({ title, lines, columns, rows }) =>
    card(title, null, rows.length > 0 && table(columns, rows), lines.map((line) => h("p.aside", line))));
  return h(".columns.loose.scorecard", first, others.length > 0 && h(".side", others));
}

/** The scorecard reads every episode, so a large run gets it only when it is asked for. */
function scorecardOnRequest(run) {
  function ask({ target }) {
    fill(target, "Reading the episodes…").disabled = true;
    run.scorecard().then((found) => slot.replaceWith(scorecardCards(found)), (error) => warn(error.message));
  }
  const slot = card("Scorecard", "Nine dimensions, from every episode's record.", h("button", { onclick: ask }, "Work it out"));
  return slot;
}
