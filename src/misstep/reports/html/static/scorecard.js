// The scorecard: a panel for each of its nine dimensions.

function scorecardCard({ dimensions, tools, judge, to_settle: toSettle }) {
  const panels = Object.entries(dimensions).map(([name, dimension]) =>
    dimensionPanel(dimension, name === "coverage" && dimension.measured && toolLines(tools)),
  );
  const agreement =
    Object.keys(judge).length > 0 &&
    h(".panel", h("h3", "The judge against the exact checks"), figureLines(judge));
  return card(
    "Scorecard",
    [
      "Each score, and the figures behind it with their 95% intervals.",
      toSettle.length > 0 && " Each leaves out the episodes in which it is unclear.",
    ],
    h(".scorecard", panels, agreement),
  );
}

function dimensionPanel({ title, measured, score, bounds, figures, how_to_measure: advice }, more) {
  const ends = bounds ?? (score == null ? [] : [score]);
  const shown = ends.map((end) => percent(end, 0)).join(" to ");
  const grade = shown ? h("b", shown) : !measured && chip("not measured");
  return h(
    ".panel",
    h(".spread", h("h3", title), grade),
    ends.length > 0 && h(".stack", h("i.accent", { style: { width: percent(ends[0]) } })),
    figureLines(figures),
    more,
    advice && h("p.dim", `To measure ${measured ? "cost" : "it"}, `, withCode(advice), "."),
  );
}

function figureLines(figures) {
  return Object.entries(figures).map(([name, estimate]) =>
    h(
      ".line",
      h("span", lookUp("scorecard", name) ?? words(name)),
      h(
        "span.number",
        figure(name, estimate),
        h("small.dim", `${interval(name, estimate)}, n=${whole(estimate.n)}`),
      ),
    ),
  );
}

function toolLines(tools) {
  const line = ([kind, { exercised, gaps }]) =>
    h(
      ".line",
      h(
        "",
        kind,
        gaps.length > 0 &&
          folded(`${whole(gaps.length)} never used`, () => h("code", gaps.join(", "))),
      ),
      h(
        "span.number",
        `${whole(exercised.length)} of ${counted(exercised.length + gaps.length, "tool")}`,
      ),
    );
  return Object.entries(tools)
    .filter(([, { exercised, gaps }]) => exercised.length || gaps.length)
    .map(line);
}

/** The scorecard reads every episode, so a large run gets it only when it is asked for. */
function scorecardOnRequest(run) {
  function ask({ target }) {
    fill(target, "Reading the episodes…").disabled = true;
    run.scorecard().then(
      (found) => slot.replaceWith(scorecardCard(found)),
      (error) => warn(error.message),
    );
  }
  const slot = card(
    "Scorecard",
    "Nine dimensions, from every episode's record.",
    h("button", { onclick: ask }, "Work it out"),
  );
  return slot;
}
