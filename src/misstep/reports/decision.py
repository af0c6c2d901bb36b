"""A comparison as sections. The verdicts come last, where the eye lands."""

from collections.abc import Iterator

from misstep.analysis.comparison import Candidate, Shift, Side
from misstep.analysis.decision import Decision
from misstep.analysis.overlap import REASONS
from misstep.analysis.ranking import Ranking
from misstep.analysis.standings import Standing
from misstep.core.paired import LEVEL
from misstep.core.statistics import Estimate
from misstep.core.values import counted
from misstep.reports.sections import Section
from misstep.reports.text import dollars, figure, with_interval

MOST_TASKS = 10
FEW_TASKS = 10
SLIGHT = 0.02  # so narrow an interval is an answer in itself


def decision_sections(decision: Decision, everything: bool = False) -> list[Section]:
    sections = [_details(each, None if everything else MOST_TASKS) for each in decision.candidates]
    runs = decision.standings
    if len(runs) > 2 or decision.trend or any(run.cost for run in runs):
        sections.append(_standings(decision))
    if decision.ranking:
        sections.append(_ranking(decision.ranking))
    return [*sections, _verdicts(decision)]


def alerts(decision: Decision) -> Iterator[str]:
    for each in decision.candidates:
        yield from (f"Warning for {each.player}: {warning}." for warning in each.warnings)
    for side in decision.sides:
        if side.gate and not side.gate.passed:
            yield from _gate_lines(side)


def _gate_lines(side: Side) -> list[str]:
    if side.gate is None:
        return []
    if side.gate.passed:
        return [f"Gate passed for {side.player}."]
    verdict = "cannot tell" if side.gate.undecided else "failed"
    return [f"Gate {verdict} for {side.player}: {reason}." for reason in side.gate.reasons]


def points(estimate: Estimate) -> str:
    value, low, high = (
        f"{x * 100 + 0:+.1f}" for x in (estimate.value, estimate.low, estimate.high)
    )
    return f"{value} ({low} to {high})"


def _p(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def verdict_sentence(each: Candidate) -> str:
    if each.verdict == "incomplete":
        return "incomplete: episodes errored or never ran, so there is no verdict; resume the run"
    tasks = counted(each.tasks, "task")
    if each.stopped_early:
        return f"{each.verdict} by the sequential test on {tasks}, which tends to overstate the gap"
    if each.verdict != "undecided":
        return f"{each.verdict} on {tasks}"
    if each.difference and max(each.difference.high, -each.difference.low) < SLIGHT:
        return f"undecided, but on {tasks} any difference is under {SLIGHT * 100:g} points"
    if each.more_tasks is None:
        return f"undecided: no difference on {tasks}, though any within the interval is possible"
    more = counted(each.more_tasks, "more task")
    return f"undecided: too little data; a gap of this size would take about {more} to settle"


def _verdicts(decision: Decision) -> Section:
    columns = ["Candidate", "Tasks", "Base", "Success", "Difference (95%)", "p", "Verdict"]
    rows, lines = [], []
    for each in decision.candidates:
        rates = [f"{r.value:.1%}" if r else "–" for r in (each.base_success, each.success)]
        test = [points(each.difference), _p(each.p)] if each.difference else ["–", "–"]
        rows.append([each.player, f"{each.tasks:,}", *rates, *test, each.verdict])
        lines.append(f"{each.player} is {verdict_sentence(each)}.")
        if each.verdict == "undecided" != (here := each.on_these_tasks).verdict:
            lines.append(f"On these very tasks it is {here.verdict} (p {_p(here.p)}).")
    lines += [line for side in decision.sides for line in _gate_lines(side)]
    if len(rows) > 1:
        lines.insert(0, f"Each p is corrected for {len(rows)} candidates; the intervals are not.")
    return Section(f"{decision.base.suite}, against {decision.base.player}", lines, columns, rows)


def _details(each: Candidate, most: int | None) -> Section:
    rows = [_shift(f"failed on {name}", "", shift) for name, shift in each.missteps.items()]
    rows += [_shift(f"{name} an episode", name, shift) for name, shift in each.effort.items()]
    lines = [*_moved("Regressed", each.regressed, each, most)]
    lines += _moved("Fixed", each.fixed, each, most)
    if aside := [f"{counted(n, 'task')} {REASONS[why]}" for why, n in each.set_aside.items()]:
        lines.append(f"Set aside: {'; '.join(aside)}.")
    lines += [f"Warning: {warning}." for warning in each.warnings]
    return Section(f"What changed with {each.player}", lines, ["", "Base", "Candidate"], rows)


def _shift(label: str, name: str, shift: Shift) -> list[str]:
    return [label, *(figure(name, value, not name) for value in (shift.base, shift.candidate))]


def _moved(word: str, tasks: list[str], each: Candidate, most: int | None) -> Iterator[str]:
    if tasks:
        shifts = ((task, each.changes[task]) for task in tasks[:most])
        shown = [f"{task} ({s.base:.0%} → {s.candidate:.0%})" for task, s in shifts]
        more = f", and {len(tasks) - len(shown):,} more" if len(shown) < len(tasks) else ""
        yield f"{word} ({len(tasks):,}): {', '.join(shown)}{more}"


def _standings(decision: Decision) -> Section:
    runs, lines = decision.standings, []
    if trend := decision.trend:
        way = "rising" if trend.slope.value > 0 else "falling"
        shape = way if trend.p < LEVEL else "no clear trend"
        lines.append(f"Trend: {points(trend.slope)} points a run, p {_p(trend.p)}: {shape}.")
    else:
        runs = sorted(runs, key=lambda run: -run.success.value)
    if runs[0].success.tasks < FEW_TASKS:
        lines.append("That is too few tasks to order the runs; go by the verdicts on each pair.")
    if any(run.frontier for run in runs):
        lines.append("On the frontier, no other run is both as cheap and as good.")
    cells = [_standing(run, dated=bool(trend)) for run in runs]
    columns = [name for name in cells[0] if any(row[name] for row in cells)]
    rows = [[row[name] or "–" for name in columns] for row in cells]
    title = f"On the {counted(runs[0].success.tasks, 'task')} that every run has"
    return Section(title, lines, columns, rows)


def _standing(run: Standing, dated: bool) -> dict[str, str]:
    return {
        "Run": run.player,
        "Date": run.created[:16].replace("T", " ") if dated else "",
        "Success (95%)": with_interval("", run.success),
        "Cost": figure("cost", run.cost.value, False) if run.cost else "",
        "A month": dollars(run.monthly_cost.value) if run.monthly_cost else "",
        "Latency": figure("latency", run.latency.value, False) if run.latency else "",
        "Frontier": {True: "yes", False: "no", None: ""}[run.frontier],
    }


def _ranking(ranking: Ranking) -> Section:
    rows = [
        [
            str(place.rank or "out"),
            place.player,
            f"{place.score:.0%}",
            "; ".join(place.ruled_out + place.reasons) or "no notable difference",
        ]
        for place in ranking.places
    ]
    weights = (f"{name} {ranking.profile.weights[name]:g}" for name in ranking.places[0].scores)
    lines = [f"Weights: {', '.join(weights)}. A score has no interval, so a close call is a tie."]
    lines += [
        f"Left out, as not measured in every run: {name}; {how}."
        for name, how in ranking.not_measured.items()
    ]
    if not ranking.places[0].rank:
        lines.append("No run meets the profile's limits.")
    title = f"Ranking for {ranking.profile.name}"
    return Section(title, lines, ["Rank", "Run", "Score", "Why"], rows)
