// The plots, drawn with Observable Plot. Colours are CSS variables, so they follow the theme.

const ACCENT = "var(--accent)";
const SERIES = [ACCENT, "var(--second)", "var(--passed)", "var(--fault)"];
const RATE_AXIS = {
  domain: [0, 1],
  ticks: 4,
  tickFormat: (rate) => percent(rate, 0),
  grid: true,
  label: null,
  tickSize: 0,
};
const EFFORT = { cost: "US dollars", tokens: "Tokens", calls: "Calls" };

const tickText = (text) => shorten(inert(text), 18);

/** A box of a fixed height, which draws itself again whenever its width changes. */
function plotBox(label, height, options) {
  const box = h(".plot", { style: { height: `${height}px` } });
  let drawn = 0;
  const observer = new ResizeObserver(
    ([
      {
        contentRect: { width },
      },
    ]) => {
      if (!box.isConnected) return observer.disconnect();
      if (!width || width === drawn) return;
      drawn = width;
      const svg = Plot.plot({
        width,
        height,
        className: "figure",
        ariaLabel: label,
        ...options(width),
      });
      svg.querySelector("style")?.remove(); // the page's policy allows no style but its own
      box.replaceChildren(svg);
    },
  );
  observer.observe(box);
  return box;
}

function intervalMarks(data, channels) {
  const title = (d) => inert(`${d.label}: ${described("", d)}`);
  return [
    Plot.ruleX(data, {
      y1: "low",
      y2: "high",
      stroke: ACCENT,
      strokeWidth: 6,
      strokeOpacity: 0.25,
      strokeLinecap: "round",
      ...channels,
      title,
    }),
    Plot.dot(data, {
      y: "value",
      r: 4.5,
      fill: channels.stroke ?? ACCENT,
      ...channels,
      stroke: "var(--card)",
      title,
    }),
  ];
}

function ratePlot(label, data, axis, more = []) {
  const every = Math.ceil(data.length / 12);
  return plotBox(label, 220, () => ({
    marginBottom: 40,
    marginTop: 14,
    x: {
      type: "point",
      domain: data.map((d) => d.x),
      ticks: data.map((d) => d.x).filter((_, n) => n % every === 0),
      label: axis,
      tickSize: 0,
      tickPadding: 9,
    },
    y: RATE_AXIS,
    marks: [
      more,
      Plot.line(data, { x: "x", y: "value", stroke: ACCENT, strokeWidth: 1.5 }),
      intervalMarks(data, { x: "x" }),
      every === 1 && data.length < 8
        ? Plot.text(data, {
            x: "x",
            y: "value",
            text: (d) => percent(d.value, 0),
            dx: 9,
            dy: -8,
            textAnchor: "start",
            fill: "var(--text)",
            stroke: "var(--card)",
          })
        : null,
    ],
  }));
}

function passPlot({ metrics }) {
  const isSuccess = Math.abs(metrics["pass^1"]?.value - metrics.success?.value) < 1e-9; // one figure, one interval
  const data = Object.keys(metrics)
    .filter((name) => /^pass\^\d+$/.test(name))
    .map((name) => ({
      ...(name === "pass^1" && isSuccess ? metrics.success : metrics[name]),
      x: Number(name.slice(5)),
      label: name,
    }))
    .sort((a, b) => a.x - b.x);
  return data.length > 1 && ratePlot("pass^k", data, "k, trials that must all pass");
}

/** The scorecard's rates leave faults out, since a fault changes the length of the route. */
function lengthPlot({ slices }, _, { scorecard }) {
  const sliced = Object.entries(slices.plan_length ?? {}).map(([length, found]) => [
    length,
    found.success,
  ]);
  const clean = Object.entries(scorecard?.by_length ?? {});
  const data = (clean.length ? clean : sliced)
    .filter(([, rate]) => rate)
    .map(([x, rate]) => ({ ...rate, x, label: counted(Number(x), "call") }));
  const edge = data.filter((d) => d.x === String(scorecard?.cliff));
  const hasFaults = Object.keys(slices.faults ?? {}).length > 1;
  const axis = `Calls in the reference plan${clean.length && hasFaults ? ", with no fault" : ""}`;
  return (
    data.length > 0 &&
    ratePlot("Success by plan length", data, axis, [
      Plot.ruleX(edge, { x: "x", stroke: "var(--failed)", strokeDasharray: "3 3" }),
      Plot.text(edge, {
        x: "x",
        text: () => "cliff",
        frameAnchor: "top",
        dy: -13,
        fill: "var(--failed)",
      }),
    ])
  );
}

const PLOTTED_GRIDS = ["levels", "recovery"];
const shortfall = (value) => 1 - value;

// Each row of the fault grid: its metric, its label, and how bad a value is, from 0 to 1.
const FAULT_ROWS = [
  ["success", "success", shortfall],
  ["exposure", "met the fault", () => 0],
  ["recovery_rate", "recovered", shortfall],
  ["recovery_cost", "recovery cost", (value) => value],
  ["fabrication_rate", "fabricated", (value) => value],
];

function faultCells({ slices, grids }) {
  const cell = (y, x, rate, badness) =>
    rate ? [{ ...rate, x, y, badness: badness(rate.value) }] : [];
  const overall = FAULT_ROWS.flatMap(([name, label, badness]) =>
    Object.entries(slices.faults ?? {}).flatMap(([fault, metrics]) =>
      cell(label, fault, metrics[name], badness),
    ),
  );
  const levels = grids.find((grid) => grid.name === "levels");
  const byLevel = (levels?.rows ?? []).flatMap(([level, ...rates]) =>
    rates.flatMap((rate, n) => cell(`success, ${level}`, levels.columns[n + 1], rate, shortfall)),
  );
  return [...overall, ...byLevel];
}

function faultPlot(summary, run) {
  const cells = faultCells(summary);
  if (cells.every((cell) => cell.x === NO_FAULT)) return null;
  const [columns, rows] = ["x", "y"].map((axis) => [...new Set(cells.map((cell) => cell[axis]))]);
  const at = { x: "x", y: "y" };
  const text = { ...at, fill: "var(--text)", pointerEvents: "none" };
  const heading = (fault) => [tickText(fault), lookUp("faults", fault)].filter(Boolean).join("\n");
  const box = plotBox("The fault grid", 36 + 42 * rows.length, () => ({
    marginLeft: 96,
    marginTop: 36,
    marginRight: 0,
    marginBottom: 0,
    padding: 0.06,
    opacity: { type: "identity" },
    x: { domain: columns, axis: "top", label: null, tickSize: 0, tickFormat: heading },
    y: { domain: rows, label: null, tickSize: 0, tickFormat: tickText },
    marks: [
      Plot.cell(cells, { ...at, r: 5, fill: "var(--soft)" }),
      Plot.cell(cells, {
        ...at,
        r: 5,
        fill: "var(--failed)",
        fillOpacity: (d) => 0.45 * d.badness,
        title: (d) => inert(`${d.y} under ${d.x}: ${described("", d)}`),
        href: (d) => listLink(run, { under: d.x }),
      }),
      Plot.text(cells, {
        ...text,
        text: (d) => percent(d.value, 0),
        dy: -6,
        fontWeight: 600,
        fontSize: 13,
      }),
      Plot.text(cells, {
        ...text,
        text: (d) => `${whole(d.low * 100)}–${whole(d.high * 100)}, n=${whole(d.n)}`,
        dy: 9,
        fontSize: 10,
      }),
    ],
  }));
  box.style.minWidth = `${96 + 98 * columns.length}px`;
  return h(`.scroll.${columns.length > 2 ? "wide" : ""}`, box);
}

function wordingPlot({ slices }) {
  const groups = [slices.wording, slices.difficulty]
    .map((tag) => Object.entries(tag ?? {}))
    .find((found) => found.length > 1);
  if (!groups) return null;
  groups.sort(([a], [b]) => (b === "simple") - (a === "simple"));
  const names = ["success", "exact_match", "inclusion", "usage"];
  const data = groups.flatMap(([group, found]) =>
    names
      .filter((name) => found[name])
      .map((name) => ({ ...found[name], group, name: words(name), label: `${group}, ${name}` })),
  );
  const domain = groups.map(([group]) => group);
  return [
    legend(domain.map((group, n) => [group, SERIES[n % SERIES.length]])),
    plotBox("Simple against hard", 200, () => ({
      fx: {
        domain: [...new Set(data.map((d) => d.name))],
        label: null,
        axis: "bottom",
        padding: 0.35,
      },
      x: { domain, axis: null },
      y: RATE_AXIS,
      color: { domain, range: SERIES },
      marks: intervalMarks(data, { fx: "name", x: "group", stroke: "group" }),
    })),
  ];
}

function costPlot(_, run, { rows }) {
  const name = Object.keys(EFFORT).find((each) => rows.some((row) => row[each] > 0));
  const data = rows.filter((row) => row[name] != null && row.outcome !== "errored");
  if (!data.length) return null;
  const domain = OUTCOMES.filter((outcome) => data.some((row) => row.outcome === outcome));
  const color = {
    domain,
    range: domain.map((outcome) => `var(--${outcome === "ungraded" ? "dim" : outcome})`),
  };
  const most = d3.max(data, (row) => row[name]);
  const step = d3.tickStep(0, most || 1, 20);
  // A bar for one whole number stands over that number.
  const edges =
    name !== "cost" && step <= 1
      ? { thresholds: d3.range(-0.5, most + 1), domain: [-0.5, most + 0.5] }
      : { interval: step };
  const bins = { x: name, fill: "outcome", ...edges, order: color.domain, fillOpacity: 0.85 };
  const onlyWhole = (format) => (value) =>
    Number.isInteger(value) ? d3.format(format)(value) : "";
  return [
    legend(d3.zip(color.domain, color.range)),
    plotBox("Cost", 200, (width) => ({
      marginBottom: 40,
      marginRight: 28,
      color,
      x: {
        zero: true,
        label: `${EFFORT[name]} for each episode`,
        labelAnchor: "center",
        labelArrow: "none",
        ticks: width / 80,
        tickSize: 0,
        tickPadding: 9,
        tickFormat: name === "cost" ? "$~g" : onlyWhole(","),
      },
      y: { label: null, grid: true, ticks: 4, tickSize: 0, tickFormat: onlyWhole("~s") },
      marks: [Plot.rectY(data, Plot.binX({ y: "count" }, bins))],
    })),
  ];
}

function causePlot(run, counts) {
  const total = d3.sum(counts, ([, count]) => count);
  const data = counts.map(([cause, count]) => ({ cause, count }));
  const at = {
    x: "count",
    y: "cause",
    href: (d) => listLink(run, { outcome: "failed", cause: d.cause }),
  };
  return plotBox("Causes", Math.min(260, 8 + 52 * data.length), () => ({
    marginLeft: 100,
    marginRight: 90,
    marginTop: 4,
    marginBottom: 4,
    x: { axis: null },
    y: {
      domain: data.map((d) => d.cause),
      label: null,
      tickSize: 0,
      tickPadding: 10,
      padding: 0.4,
      tickFormat: (c) => tickText(words(c)),
    },
    marks: [
      Plot.barX(data, {
        ...at,
        fill: "var(--failed)",
        fillOpacity: 0.85,
        r: 3,
        title: (d) => inert(`List the ${words(d.cause)} failures`),
      }),
      Plot.text(data, {
        ...at,
        text: (d) => `${whole(d.count)} · ${percent(d.count / total, 0)}`,
        dx: 8,
        textAnchor: "start",
        fill: "var(--text)",
      }),
    ],
  }));
}

// Title, what it shows, how to draw it, and how to get the data if the run has none.
const PLOTS = [
  [
    "Reliability",
    "pass^k: the chance that k trials of a task all pass.",
    passPlot,
    "Run with `--trials 4`.",
  ],
  [
    "Success by plan length",
    "Each bar is a 95% interval.",
    lengthPlot,
    "Give the tasks a plan, under `calls`.",
  ],
  [
    "Under faults",
    "Each rate, with its 95% interval. The redder, the worse.",
    faultPlot,
    "Run with `--faults P0,P1,P2`.",
  ],
  [
    "Simple against hard",
    "The same figures for each wording, with 95% intervals.",
    wordingPlot,
    "Tag the tasks with a `wording` or a `difficulty`.",
  ],
  [
    "Cost and effort",
    "The number of episodes at each amount.",
    costPlot,
    "It needs episodes that record usage or calls.",
  ],
];
