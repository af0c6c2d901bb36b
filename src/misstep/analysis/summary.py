"""A run's summary: counts, metrics with intervals, slices and causes."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby

from misstep import plugins
from misstep.analysis import causes, confusions, generalisation, modes, resilience, wordings
from misstep.analysis.amounts import is_amount
from misstep.analysis.records import Counts, Summary
from misstep.core.statistics import Metrics, Slices, Tally, pass_hat
from misstep.running.header import Header
from misstep.running.runfile import Row, RunFile

# Each adds to a summary what only some runs have.
EXTENSIONS = (
    resilience.extend,
    confusions.extend,
    causes.extend,
    wordings.extend,
    generalisation.extend,
)

MOST_K = 64  # pass^k stops here, however many trials a task has


def summarize(run: RunFile) -> Summary:
    header, summary = run.header, _figures(run, run.rows())
    if modes.has_both(summary):
        modes.keep_apart(summary, _figures(run, modes.without_solo(run.rows())), run)
    for extend in EXTENSIONS:
        extend(summary, run)
    is_named = header.source in (None, header.suite)
    family = plugins.find("suites", header.suite.partition("/")[0]) if is_named else None
    if family and family.derive:
        summary.metrics |= family.derive(summary.metrics, summary.slices)
    return summary


def _figures(run: RunFile, scored: Iterable[Row]) -> Summary:
    """Reads the scores once, a task at a time, so that memory stays flat."""
    header, whole = run.header, _Tallies()
    slices: dict[tuple[str, str], _Tallies] = defaultdict(_Tallies)
    outcomes: Counter[str] = Counter()
    categories: Counter[str] = Counter()
    for _, group in groupby(scored, key=lambda row: row.task):
        rows = list(group)
        outcomes.update(row.outcome for row in rows)
        categories.update(
            r.scores.category for r in rows if r.outcome == "failed" and r.scores.category
        )
        rows = [row for row in rows if row.outcome != "errored"]
        sums = _task_sums(rows)
        whole.add(sums)
        for key, members in _by_slice(rows).items():
            slices[key].add(sums if len(members) == len(rows) else _task_sums(members))
    counts = Counts(max(header.planned, outcomes.total()), **outcomes)
    metrics = whole.estimates()
    return Summary(
        suite=header.suite,
        model=model_of(header, "tokens" in metrics),
        agent=header.settings.agent,
        complete=not (counts.missing or counts.errored or header.stopped),
        episodes=counts,
        metrics=metrics,
        slices=_nested(slices),
        missteps=dict(categories.most_common()),
        stopped=header.stopped,
        notes=list(header.notes),
        run=str(run.path),
    )


def model_of(header: Header, used_tokens: bool) -> str | None:
    """The model that played the agent, if one did."""
    agent, model = header.settings.agent, header.settings.model
    brings_its_own = ":" in agent and model == "local" and not used_tokens
    return None if agent in ("reference", "idle") or brings_its_own else model or None


def _by_slice(rows: list[Row]) -> dict[tuple[str, str], list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        for key in {**row.scores.tags, "faults": row.faults}.items():
            groups[key].append(row)
    return groups


# For each metric: its weighted sum over one task's episodes, their weight, and their number.
_Sums = dict[str, tuple[float, float, int]]


def _task_sums(rows: list[Row]) -> _Sums:
    sums: _Sums = {}
    for name, value, weight in _observations(rows):
        total, weights, n = sums.get(name, (0.0, 0.0, 0))
        sums[name] = (total + value * weight, weights + weight, n + 1)
    return sums


def _observations(rows: list[Row]) -> Iterator[tuple[str, float, float]]:
    trials: dict[str, list[bool]] = defaultdict(list)
    for row in rows:
        if row.outcome != "ungraded":
            trials[row.faults].append(row.outcome == "passed")
            yield "success", row.outcome == "passed", 1.0
    for passes in trials.values():
        for k in range(1, min(len(passes), MOST_K) + 1):
            yield f"pass^{k}", pass_hat(len(passes), sum(passes), k), 1.0
    for row in rows:
        for name, value in row.scores.metrics.items():
            yield name, value, row.scores.weights.get(name, 1.0)


class _Tallies:
    def __init__(self) -> None:
        self.by_name: dict[str, Tally] = defaultdict(Tally)
        self.out_of_range: set[str] = set()

    def add(self, sums: _Sums) -> None:
        for name, (total, weight, n) in sums.items():
            if weight:
                self.by_name[name].add(total, weight, n)
                if not 0 <= total <= weight * (1 + 1e-9):
                    self.out_of_range.add(name)

    def estimates(self) -> Metrics:
        return {
            name: tally.amount() if name in self.out_of_range or is_amount(name) else tally.rate()
            for name, tally in self.by_name.items()
            if name != "pass^1" or "pass^2" in self.by_name  # alone, it only repeats success
        }


def _nested(slices: dict[tuple[str, str], _Tallies]) -> Slices:
    nested: Slices = {}
    for tag, value in sorted(slices, key=_natural_order):
        nested.setdefault(tag, {})[value] = slices[tag, value].estimates()
    return nested


def _natural_order(key: Iterable[str]) -> list[str]:
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), text) for text in key]
