"""A run's failures grouped by cause, and its success without those that are not the agent's."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from misstep.analysis.records import Cause
from misstep.core.records import Episode, Misstep
from misstep.core.statistics import Estimate, Tally
from misstep.core.tasks import Ticket
from misstep.core.values import counted
from misstep.diagnosis.taxonomy import Kind, kind_of
from misstep.running.runfile import Row

MOST_CAUSES = 20
_STANDS_OUT = 0.2  # a cause with this share of its kind's failures is never pooled
_FEWEST_POOLED = 3


class _Score(NamedTuple):
    passed: int
    graded: int
    excused: int  # failures that are not the agent's


@dataclass
class _Group:
    misstep: Misstep  # the example's
    example: Ticket
    tasks: Counter[str] = field(default_factory=Counter)  # each task's failures in the group
    confirmed: int = 0
    similar: int = 0  # other causes that were pooled with the example's


class Failures:
    """Fed one task at a time. Of the tasks that never failed, it keeps only a count."""

    def __init__(self) -> None:
        self._scores = Counter[_Score]()
        self._failing: dict[str, _Score] = {}

    def add(self, rows: list[Row]) -> None:
        passed = sum(row.outcome == "passed" for row in rows)
        blames = [row.scores.blame for row in rows if row.outcome == "failed"]
        if passed or blames:
            excused = sum(blame not in ("agent", None) for blame in blames)
            score = _Score(passed, passed + len(blames), excused)
            self._scores[score] += 1
            if blames:
                self._failing[rows[0].task] = score

    def agent_success(self) -> Estimate | None:
        """None if every failure is the agent's, or no episode is left."""
        tally = Tally()
        for (passed, graded, excused), tasks in self._scores.items():
            if own := graded - excused:
                tally.add(passed, own, own, tasks)
        return tally.rate() if tally.n and any(score.excused for score in self._scores) else None

    def causes(self, failed: Iterable[Episode]) -> list[Cause]:
        """The largest first."""
        kinds = _by_kind_and_title(e for e in failed if e.task in self._failing)
        groups = [group for titles in kinds for group in _pooled(titles)]
        groups.sort(key=lambda group: -group.tasks.total())
        return [_cause(group, self._success_if_fixed(group)) for group in groups[:MOST_CAUSES]]

    def _success_if_fixed(self, group: _Group) -> Estimate:
        scores, tally = self._scores.copy(), Tally()
        for task, failures in group.tasks.items():
            score = self._failing[task]
            scores[score] -= 1
            scores[score._replace(passed=score.passed + failures)] += 1
        for (passed, graded, _), tasks in scores.items():
            tally.add(passed, graded, graded, tasks)
        return tally.rate()


def _by_kind_and_title(failed: Iterable[Episode]) -> list[list[_Group]]:
    """Failures with one title have one remedy. The example is the first that was confirmed."""
    kinds: dict[tuple[str, str, str], dict[str, _Group]] = defaultdict(dict)
    for episode in failed:
        if (misstep := episode.misstep) is None:
            continue
        ticket = Ticket(episode.task, episode.trial, episode.faults)
        titles = kinds[misstep.blame, misstep.category, misstep.kind]
        if (title := _worded(misstep).title) not in titles:
            titles[title] = _Group(misstep, ticket)
        group = titles[title]
        group.tasks[episode.task] += 1
        if misstep.certainty == "confirmed":
            if not group.confirmed:
                group.misstep, group.example = misstep, ticket
            group.confirmed += 1
    return [list(titles.values()) for titles in kinds.values()]


def _pooled(groups: list[_Group]) -> Iterator[_Group]:
    """One habit that is spread thinly over many tools is one cause, and not many small ones."""
    enough = _STANDS_OUT * sum(group.tasks.total() for group in groups)
    thin = [group for group in groups if group.tasks.total() < enough]
    if len(thin) < _FEWEST_POOLED:
        yield from groups
        return
    yield from (group for group in groups if group.tasks.total() >= enough)
    pool, *others = sorted(thin, key=lambda group: (-group.tasks.total(), -group.confirmed))
    for other in others:
        pool.tasks.update(other.tasks)
        pool.confirmed += other.confirmed
    pool.similar = len(others)
    yield pool


def _worded(misstep: Misstep) -> Kind:
    names = {"subject": misstep.subject or "a tool", "needed": misstep.needed or "a needed call"}
    title, remedy = kind_of(misstep.category, misstep.kind)
    return Kind(title.format_map(names), remedy.format_map(names))


def _cause(group: _Group, success_if_fixed: Estimate) -> Cause:
    misstep = group.misstep
    title, remedy = _worded(misstep)
    return Cause(
        title=f"{title}, and {counted(group.similar, 'cause')} like it" if group.similar else title,
        blame=misstep.blame,
        category=misstep.category,
        kind=misstep.kind,
        failures=group.tasks.total(),
        confirmed=group.confirmed,
        remedy=remedy,
        success_if_fixed=success_if_fixed,
        example=group.example,
        reason=misstep.reason,
    )
