"""Candidates against a base, paired by task."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct, field

from misstep.analysis.overlap import REASONS, Overlap, Pair, overlap, paired_cells, trials_of
from misstep.analysis.records import FORMAT
from misstep.analysis.results import EFFORT, Cell, Results, mean_of, success
from misstep.core.errors import InputError
from misstep.core.paired import LEVEL, holm, paired_difference, tasks_needed
from misstep.core.sequential import Lap, early_p, racing_order
from misstep.core.statistics import Estimate
from misstep.core.values import brief, counted
from misstep.core.within_tasks import WITHIN_LEVEL, within_tasks

_AGENTS_PARTS = ("instructions", "tools")  # of a suite; an edit to these is a change to the agent

Verdict = Literal["better", "worse", "undecided", "incomplete"]


class GateResult(Struct):
    passed: bool
    reasons: list[str]  # why it did not pass
    undecided: bool = False  # it did not fail either: the data cannot tell

    @property
    def failed(self) -> bool:
        return not (self.passed or self.undecided)


class OnTheseTasks(Struct):
    """Whether these very tasks changed by more than their trials vary."""

    verdict: Verdict = "incomplete"
    p: float = 1.0  # one-sided, and corrected for the number of candidates


class Side(Struct, kw_only=True):
    run: str
    suite: str
    player: str  # the model, or the agent if it needs none
    complete: bool
    gate: GateResult | None = None  # None if nothing judged it


class Shift(Struct):
    base: float
    candidate: float


class Candidate(Side, kw_only=True):
    """One candidate against the base. Every figure is over the tasks that the two share."""

    tasks: int
    verdict: Verdict = "incomplete"
    difference: Estimate | None = None  # None if an outage left no task graded in both
    p: float = 1.0  # corrected for the number of candidates
    p_uncorrected: float = 1.0
    on_these_tasks: OnTheseTasks = field(default_factory=OnTheseTasks)
    stopped_early: bool = False  # the verdict and p are the sequential test's
    base_success: Estimate | None = None
    success: Estimate | None = None
    regressed: list[str] = []  # the largest change first
    fixed: list[str] = []
    changes: dict[str, Shift] = {}  # the success of each of those tasks
    missteps: dict[str, Shift] = {}  # the share of episodes that failed with each category
    effort: dict[str, Shift] = {}  # cost, latency, tokens and calls for each episode
    set_aside: dict[str, int] = {}
    more_tasks: int | None = None  # to settle a difference of the size that was seen
    warnings: list[str] = []


class Comparison(Struct, kw_only=True):
    format: int = FORMAT
    base: Side
    candidates: list[Candidate]


def compare(base: Results, runs: Sequence[Results], keep_changed: bool = False) -> Comparison:
    """`InputError` if a pair has no task in common."""
    candidates = [_against(base, run, overlap([base, run], keep_changed)) for run in runs]
    corrected = holm([each.p_uncorrected for each in candidates])
    for each, p in zip(candidates, corrected, strict=True):
        each.p = each.p_uncorrected if each.stopped_early else p
        if each.difference and base.complete and each.complete:
            each.verdict = _verdict(each.difference.value, p, LEVEL)
        if each.verdict != "undecided":
            each.more_tasks = None
    leads, ps = zip(*(_within_tasks(base, run, keep_changed) for run in runs), strict=True)
    for each, lead, p in zip(candidates, leads, holm(ps), strict=True):
        if base.complete and each.complete:
            each.on_these_tasks = OnTheseTasks(_verdict(lead, p, WITHIN_LEVEL), p)
    side = Side(run=base.path, suite=base.suite, player=base.player, complete=base.complete)
    return Comparison(base=side, candidates=candidates)


def _verdict(lead: float, p: float, level: float) -> Verdict:
    return "undecided" if p >= level else "better" if lead > 0 else "worse"


def _within_tasks(base: Results, run: Results, keep_changed: bool) -> tuple[float, float]:
    """The lead and p-value. The modes are tested apart, so that a gain in one hides no loss."""
    modes: dict[bool, list[Pair]] = {}
    for pair in paired_cells(base, run, keep_changed):
        modes.setdefault(pair[1].solo, []).append(pair)
    tests = [within_tasks(trials_of(pairs)) for pairs in modes.values()]
    tests = [(lead, min(1.0, p * len(tests))) for lead, p in tests]
    return min(
        tests,
        key=lambda t: (_verdict(t[0], t[1], WITHIN_LEVEL) != "worse", t[1]),
        default=(0.0, 1.0),
    )


def _against(base: Results, run: Results, shared: Overlap) -> Candidate:
    found = Candidate(
        run=run.path,
        suite=run.suite,
        player=run.player,
        complete=run.complete,
        tasks=len(shared.tasks),
        set_aside=shared.counts(),
        warnings=[
            *_agent_edits(base, run),
            *differing_conditions(base, run),
            *_unpaired_faults(base, run),
        ],
    )
    if shared.tasks:
        _measure(found, shared)
        _settle_early(found, base, run, shared)
    elif (base.complete and run.complete) or "unmatched" not in found.set_aside:
        raise nothing_shared(base, run, found.set_aside)
    return found


def _measure(found: Candidate, shared: Overlap) -> None:
    by_task, rates = shared.differences(), shared.rates()
    differences, before, after = list(by_task.values()), shared.side(0), shared.side(1)
    found.difference, found.p_uncorrected = paired_difference(differences)
    found.base_success, found.success = success(before), success(after)
    moved = sorted(filter(by_task.get, by_task), key=lambda task: -abs(by_task[task]))
    found.regressed = [task for task in moved if by_task[task] < 0]
    found.fixed = [task for task in moved if by_task[task] > 0]
    found.changes = {task: Shift(*rates[task]) for task in moved}
    old, new = _misstep_shares(before), _misstep_shares(after)
    found.missteps = {name: Shift(old.get(name, 0.0), new.get(name, 0.0)) for name in old | new}
    for name in EFFORT:
        if (was := mean_of(name, before)) and (now := mean_of(name, after)):
            found.effort[name] = Shift(was.value, now.value)
    if size := abs(found.difference.value):
        found.more_tasks = max(1, tasks_needed(differences, size) - found.tasks)


def _misstep_shares(tasks: list[list[Cell]]) -> dict[str, float]:
    counts = Counter[str]()
    for cells in tasks:
        for cell in cells:
            counts.update(cell.missteps)
    graded = sum(cell.graded for cells in tasks for cell in cells)
    return {name: count / graded for name, count in counts.most_common()}


def _settle_early(found: Candidate, base: Results, run: Results, shared: Overlap) -> None:
    """A run that looked at its score before it stopped is judged by the test that allows that."""
    laps = [(side.lap, side.conditions.get("seed", 0)) for side in (base, run) if side.lap]
    if not laps or base.episodes.errored or run.episodes.errored:
        return
    better, worse = early_ps(shared, *min(laps, key=lambda each: each[0].sweeps))
    found.stopped_early, found.p_uncorrected = True, min(better, worse)
    if (better < LEVEL) != (worse < LEVEL):
        found.verdict = "better" if better < worse else "worse"


def early_ps(shared: Overlap, lap: Lap, seed: int) -> tuple[float, float]:
    """The sequential test's p-values for the candidate being better, and for it being worse."""
    by_task = shared.differences()
    leads = [by_task[task] for task in racing_order(by_task, seed)]
    return early_p(leads, lap), early_p([-lead for lead in leads], lap)


def differing_conditions(base: Results, run: Results) -> Iterator[str]:
    """What else than the agent may explain a difference."""
    old, new = base.conditions, run.conditions
    names = [name for name in old | new if old.get(name) != new.get(name)]
    if "imported" in names:
        yield "one run was imported, so some of the settings that it ran under are unknown"
        names = [name for name in names if name in old and name in new]
    for name in names:
        was, now = (brief(side[name], 60) if name in side else "unset" for side in (old, new))
        yield f"{name.replace('_', '-')} differs: {was} in the base, {now} in the candidate"
    for part in _edited(base, run):
        if part not in _AGENTS_PARTS:
            yield f"the suite's {part} differs, which may make its tasks easier or harder"


def _agent_edits(base: Results, run: Results) -> Iterator[str]:
    if parts := [part for part in _edited(base, run) if part in _AGENTS_PARTS]:
        yield f"the suite's {' and '.join(parts)} differ, and count as part of the change"


def _edited(base: Results, run: Results) -> list[str]:
    return [part for part, mark in base.shared.items() if run.shared.get(part, mark) != mark]


def _unpaired_faults(base: Results, run: Results) -> Iterator[str]:
    old, new = ({cell.faults for cell in side.cells()} for side in (base, run))
    if old and new and old != new:
        yield f"faults graded in only one run are left out: {', '.join(sorted(old ^ new))}"


def nothing_shared(base: Results, run: Results, set_aside: dict[str, int]) -> InputError:
    why = "; ".join(f"{counted(n, 'task')} {REASONS[reason]}" for reason, n in set_aside.items())
    problem = f"{base.path} and {run.path} have no task in common ({why})"
    if "changed" in set_aside and base.suite == run.suite:
        problem += (
            ". If only the checks changed, grade the base again with "
            "`misstep grade RUN --suite SUITE`; else --keep-changed pairs tasks by id"
        )
    return InputError(problem)
