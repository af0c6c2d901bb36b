"""Several runs as report sections: a comparison, and success against the size of the model."""

from collections.abc import Iterable, Iterator

from misstep.analysis.comparison import SET_ASIDE_REASONS, BeforeAfter, CandidateRun, ComparedRun
from misstep.analysis.decision import Decision, Standing
from misstep.analysis.ranking import MIN_TASKS_TO_ORDER
from misstep.analysis.results import EFFORT_METRICS
from misstep.analysis.scaling import Scaling, ScalingPoint, Slope
from misstep.analysis.settling import as_sentence
from misstep.analysis.unclear import unclear_statement
from misstep.core.stats import ALPHA, Estimate
from misstep.core.values import counted
from misstep.reports.formatting import dollars, format_metric, with_interval
from misstep.reports.ranking import ranking_section
from misstep.reports.sections import ReportSection

MAX_TASKS_SHOWN = 10
_NARROW_INTERVAL = 0.02  # so narrow an interval is an answer in itself

_SCALING_LABELS = {"success": "Success without faults", "recovery_rate": "Recovery rate"}


def decision_sections(decision: Decision, everything: bool = False) -> list[ReportSection]:
    """Return a comparison as sections. The verdicts come last, where the eye lands."""
    sections = [_changes_section(each, everything) for each in decision.candidates]
    runs = decision.standings
    if len(runs) > 2 or decision.trend or any(run.cost for run in runs):
        sections.append(standings_section(decision))
    if decision.ranking:
        sections.append(ranking_section(decision.ranking))
    return [*sections, _verdict_section(decision)]


def alerts(decision: Decision) -> Iterator[str]:
    """Yield the warnings and failed gates, for the log of a CI job."""
    for each in decision.candidates:
        yield from (f"Warning for {each.player}: {warning}." for warning in each.warnings)
    yield from unclear_lines(decision.sides)
    for side in decision.sides:
        if side.gate and not side.gate.passed:
            yield from _gate_lines(side)


def unclear_lines(runs: Iterable[ComparedRun | ScalingPoint]) -> list[str]:
    """Return a line for each run that has unclear episodes."""
    return [unclear_statement(r.run, r.unclear, r.success_bounds) for r in runs if r.unclear]


def _gate_lines(side: ComparedRun) -> list[str]:
    if side.gate is None:
        return []
    if side.gate.passed:
        return [f"Gate passed for {side.player}."]
    verdict = "cannot tell" if side.gate.undecided else "failed"
    return [as_sentence(f"Gate {verdict} for {side.player}: {why}") for why in side.gate.reasons]


def format_points(estimate: Estimate) -> str:
    """Format a difference and its interval in percentage points."""
    value, low, high = (
        f"{x * 100 + 0:+.1f}" for x in (estimate.value, estimate.low, estimate.high)
    )
    return f"{value} ({low} to {high})"


def _format_p(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def verdict_sentence(each: CandidateRun, base: ComparedRun) -> str:
    """Return a candidate's verdict in words."""
    if each.verdict == "incomplete":
        return "incomplete: episodes errored or never ran, so there is no verdict; resume the run"
    if each.depends_on_unclear:
        return "undecided: the verdict depends on how the unclear episodes are settled"
    if (each.unclear or base.unclear) and not each.stopped_early:
        return f"{each.verdict}, whichever way the unclear episodes go"
    tasks = counted(each.tasks, "task")
    if each.stopped_early:
        return f"{each.verdict} by the sequential test on {tasks}, which tends to overstate the gap"
    if each.verdict != "undecided":
        return f"{each.verdict} on {tasks}"
    if each.difference and max(each.difference.high, -each.difference.low) < _NARROW_INTERVAL:
        return (
            f"undecided, but on {tasks} any difference is under {_NARROW_INTERVAL * 100:g} points"
        )
    if each.more_tasks is None:
        return f"undecided: no difference on {tasks}, though any within the interval is possible"
    more = counted(each.more_tasks, "more task")
    return f"undecided: too little data; a gap of this size would take about {more} to settle"


def _verdict_section(decision: Decision) -> ReportSection:
    gates = [line for side in decision.sides for line in _gate_lines(side)]
    return verdict_table(decision)._replace(lines=[*verdict_lines(decision), *gates])


def verdict_table(decision: Decision) -> ReportSection:
    """Return each candidate's success beside the base's, with the test of the difference."""
    columns = ["Candidate", "Tasks", "Base", "Success", "Difference (95%)", "p", "Verdict"]
    rows = []
    for each in decision.candidates:
        rates = [f"{r.value:.1%}" if r else "–" for r in (each.base_success, each.success)]
        test = (
            [format_points(each.difference), _format_p(each.p)] if each.difference else ["–", "–"]
        )
        rows.append([each.player, f"{each.tasks:,}", *rates, *test, _verdict_cell(each)])
    title = f"{decision.base.suite}, against {decision.base.player}"
    return ReportSection(title, (), columns, rows)


def verdict_lines(decision: Decision, name: str = "") -> Iterator[str]:
    """Yield the verdicts in words. `name` stands for a lone candidate's own."""
    if (count := len(decision.candidates)) > 1:
        yield f"Each p is corrected for {count} candidates; the intervals are not."
    for each in decision.candidates:
        sentence, here = verdict_sentence(each, decision.base), each.on_these_tasks
        if _is_decided_only_here(each):
            yield f"For other tasks like these, {name or each.player} is {sentence}."
            yield f"On these very tasks it is {here.verdict} (one-sided p {_format_p(here.p)})."
        elif each.verdict == "undecided" and each.gate and each.gate.undecided:
            yield f"For other tasks like these, {name or each.player} is {sentence}."
        else:
            yield f"{name.capitalize() or each.player} is {sentence}."
            if each.verdict == "undecided" and each.gate and each.gate.failed:
                yield "That verdict is on success as a whole; the gate's reasons do not rest on it."
    if unclear := unclear_lines(decision.sides):
        yield "The figures are of the clear episodes; the verdicts allow for the rest."
        yield from unclear


def _is_decided_only_here(each: CandidateRun) -> bool:
    return each.verdict == "undecided" != each.on_these_tasks.verdict


def _verdict_cell(each: CandidateRun) -> str:
    if _is_decided_only_here(each):
        return f"{each.on_these_tasks.verdict} on these tasks, undecided on others"
    return each.verdict


def _changes_section(each: CandidateRun, everything: bool) -> ReportSection:
    shifts = shifts_section(each, f"What changed with {each.player}", everything)
    effort = [_change_row(f"{name} an episode", name, shift) for name, shift in each.effort.items()]
    regressed = _moved_tasks("Regressed", each.regressed, each, everything)
    lines = [*regressed, *shifts.lines, *caveat_lines(each)]
    return shifts._replace(lines=lines, rows=[*shifts.rows, *effort])


def shifts_section(each: CandidateRun, title: str, everything: bool) -> ReportSection:
    """Return how the causes of failure shifted, and the tasks that improved."""
    rows = [_change_row(f"failed on {name}", "", shift) for name, shift in each.missteps.items()]
    lines = list(_moved_tasks("Improved", each.fixed, each, everything))
    return ReportSection(title, lines, ["", "Base", "Candidate"], rows)


def caveat_lines(each: CandidateRun) -> Iterator[str]:
    """Yield the tasks that were not compared, and what else differs between the runs."""
    if aside := [
        f"{counted(n, 'task')} {SET_ASIDE_REASONS[why]}" for why, n in each.set_aside.items()
    ]:
        yield f"Set aside: {'; '.join(aside)}."
    yield from (f"Warning: {warning}." for warning in each.warnings)


def effort_section(decision: Decision) -> ReportSection:
    """Return each candidate's cost, latency, tokens and calls beside the base's."""
    candidates = [each for each in decision.candidates if each.effort]
    names = [name for name in EFFORT_METRICS if any(name in each.effort for each in candidates)]
    rows = [[_effort_cell(name, each.effort.get(name)) for name in names] for each in candidates]
    columns = [name.capitalize() for name in names]
    if len(decision.candidates) > 1:
        columns.insert(0, "Candidate")
        rows = [[each.player, *row] for each, row in zip(candidates, rows, strict=True)]
    unpriced = ["Dollars need a price in both runs."] * bool(rows and "cost" not in names)
    return ReportSection("Cost for each episode", unpriced, columns, rows)


def _effort_cell(name: str, shift: BeforeAfter | None) -> str:
    if shift is None:
        return "–"
    before, after = (format_metric(name, x, False) for x in (shift.base, shift.candidate))
    change = f" ({shift.candidate / shift.base - 1:+.0%})" if shift.base and before != after else ""
    return f"{before} → {after}{change}"


def _change_row(label: str, name: str, shift: BeforeAfter) -> list[str]:
    return [
        label,
        *(format_metric(name, value, not name) for value in (shift.base, shift.candidate)),
    ]


def _moved_tasks(
    word: str, tasks: list[str], each: CandidateRun, everything: bool
) -> Iterator[str]:
    if tasks:
        most = None if everything else MAX_TASKS_SHOWN
        shifts = ((task, each.changes[task]) for task in tasks[:most])
        shown = [f"{task} ({s.base:.0%} → {s.candidate:.0%})" for task, s in shifts]
        more = f", and {len(tasks) - len(shown):,} more" if len(shown) < len(tasks) else ""
        yield f"{word} ({len(tasks):,}): {', '.join(shown)}{more}"


def standings_section(decision: Decision) -> ReportSection:
    """Return every run's success and cost, with the trend if it was asked for."""
    runs, lines = decision.standings, []
    if trend := decision.trend:
        way = "rising" if trend.slope.value > 0 else "falling"
        shape = way if trend.p < ALPHA else "no clear trend"
        lines.append(
            f"Trend: {format_points(trend.slope)} points a run, p {_format_p(trend.p)}: {shape}."
        )
    else:
        runs = sorted(runs, key=lambda run: -run.success.value)
    if runs[0].success.tasks < MIN_TASKS_TO_ORDER:
        lines.append("That is too few tasks to order the runs; go by the verdicts on each pair.")
    if any(run.frontier for run in runs):
        lines.append("On the frontier, no other run is both as cheap and as good.")
    cells = [_standing_cells(run, dated=bool(trend)) for run in runs]
    columns = [name for name in cells[0] if any(row[name] for row in cells)]
    rows = [[row[name] or "–" for name in columns] for row in cells]
    title = f"On the {counted(runs[0].success.tasks, 'task')} that every run has"
    return ReportSection(title, lines, columns, rows)


def _standing_cells(run: Standing, dated: bool) -> dict[str, str]:
    return {
        "Run": run.player,
        "Date": run.created[:16].replace("T", " ") if dated else "",
        "Success (95%)": with_interval("", run.success),
        "Cost": format_metric("cost", run.cost.value, False) if run.cost else "",
        "A month": dollars(run.monthly_cost.value) if run.monthly_cost else "",
        "Latency": format_metric("latency", run.latency.value, False) if run.latency else "",
        "Frontier": {True: "yes", False: "no", None: ""}[run.frontier],
    }


def scaling_sections(scaling: Scaling) -> list[ReportSection]:
    """Return runs against the sizes of their models as sections."""
    columns = ["Run", "Model", "Size", *_SCALING_LABELS.values()]
    lines = [
        f"{label}: {_format_slope(scaling.slopes.get(name))}"
        for name, label in _SCALING_LABELS.items()
    ]
    lines += unclear_lines(scaling.runs)
    if not scaling.complete:
        lines.append("Incomplete: a run has errored or missing episodes")
    return [
        ReportSection(
            f"{scaling.suite}, by model size", (), columns, [*map(_scaling_row, scaling.runs)]
        ),
        ReportSection("For ten times the parameters", lines),
    ]


def _scaling_row(point: ScalingPoint) -> list[str]:
    rates = (point.success, point.recovery_rate)
    shown = [f"{with_interval('', rate)}, n={rate.n:,}" if rate else "–" for rate in rates]
    return [point.label or point.run, point.model or "–", f"{point.parameters / 1e9:g}B", *shown]


def _format_slope(slope: Slope | None) -> str:
    if slope is None:
        return "not measured at two sizes"
    interval = f"95% interval {slope.low * 100:+.1f} to {slope.high * 100:+.1f}"
    return f"{slope.value * 100:+.1f} points ({interval}, {slope.n} runs)"
