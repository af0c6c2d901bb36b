"""A run's failures grouped by cause, and its success without those that are not the agent's."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

from misstep.analysis import modes
from misstep.analysis.records import Cause, Summary
from misstep.core.records import Episode, Misstep
from misstep.core.statistics import Tally
from misstep.core.tasks import Ticket
from misstep.diagnosis.taxonomy import kind_of
from misstep.running.runfile import Row, RunFile

MOST_CAUSES = 20


@dataclass
class _Group:
    misstep: Misstep  # the example's
    example: Ticket
    members: set[Ticket] = field(default_factory=set)
    confirmed: int = 0
    reach: Tally = field(default_factory=Tally)


def extend(summary: Summary, run: RunFile) -> None:
    if not summary.episodes.failed:
        return
    groups: dict[tuple[str, ...], _Group] = {}
    for episode in run.episodes(outcome="failed"):
        _file(episode, groups)
    largest = sorted(groups.values(), key=lambda group: -len(group.members))[:MOST_CAUSES]
    own, excused = Tally(), 0
    for rows in _graded_by_task(summary, run):
        counts = Counter("passed" if r.outcome == "passed" else r.scores.blame for r in rows)
        failed = {Ticket(r.task, r.trial, r.faults) for r in rows if r.outcome == "failed"}
        for group in largest:
            group.reach.add(counts["passed"] + len(failed & group.members), len(rows), len(rows))
        counted = counts["passed"] + counts["agent"] + counts[None]
        excused += len(rows) - counted
        if counted:
            own.add(counts["passed"], counted, counted)
    summary.causes = [_cause(group) for group in largest if group.reach.n]
    if excused and own.n:
        summary.metrics["agent_success"] = own.rate()


def _graded_by_task(summary: Summary, run: RunFile) -> Iterator[list[Row]]:
    """The episodes that `success` counts."""
    rows = modes.without_solo(run.rows()) if modes.has_both(summary) else run.rows()
    graded = (row for row in rows if row.outcome in ("passed", "failed"))
    return (list(group) for _, group in groupby(graded, key=lambda row: row.task))


def _file(episode: Episode, groups: dict[tuple[str, ...], _Group]) -> None:
    """Failures with one title have one remedy. The example is the first that was confirmed."""
    if (misstep := episode.misstep) is None:
        return
    ticket = Ticket(episode.task, episode.trial, episode.faults)
    key = (misstep.blame, misstep.category, misstep.kind, _worded(misstep)[0])
    group = groups.get(key) or groups.setdefault(key, _Group(misstep, ticket))
    group.members.add(ticket)
    if misstep.certainty == "confirmed":
        if not group.confirmed:
            group.misstep, group.example = misstep, ticket
        group.confirmed += 1


def _worded(misstep: Misstep) -> list[str]:
    names = {"subject": misstep.subject or "a tool", "needed": misstep.needed or "a needed call"}
    return [text.format_map(names) for text in kind_of(misstep.category, misstep.kind)]


def _cause(group: _Group) -> Cause:
    misstep = group.misstep
    title, remedy = _worded(misstep)
    return Cause(
        title=title,
        blame=misstep.blame,
        category=misstep.category,
        kind=misstep.kind,
        failures=len(group.members),
        confirmed=group.confirmed,
        remedy=remedy,
        reach=group.reach.rate(),
        example=group.example,
        reason=misstep.reason,
    )
