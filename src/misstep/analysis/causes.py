"""A run's failures grouped by cause, and the tools that it confused with each other."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from misstep.core.records import (
    Blame,
    Call,
    Citation,
    Episode,
    Explanation,
    Misstep,
    effect_step,
    has_blame_opinion,
)
from misstep.core.stats import Estimate, MetricAccumulator
from misstep.core.summary import Cause, ExampleEpisode, Grid, Row, Summary
from misstep.core.values import counted
from misstep.diagnosis.explanation import is_unexplained
from misstep.diagnosis.taxonomy import MisstepKind, misstep_kind
from misstep.runner.runfile import RunFile

MAX_CAUSES = 20
_MIN_UNPOOLED_SHARE = 0.2  # a cause with this share of its kind's failures is never pooled
_MIN_POOLED = 3

MAX_TOOLS_LISTED = 10


class _TaskScore(NamedTuple):
    passed: int
    graded: int
    excused: int  # failures that are known not to be the agent's


@dataclass
class _FailureGroup:
    """Failures that share a cause, with one of them as the example."""

    misstep: Misstep  # the example's
    example: ExampleEpisode
    episodes: list[ExampleEpisode] = field(default_factory=list)
    confirmed: int = 0
    similar: int = 0  # other causes that were pooled with the example's


class FailureAggregator:
    """Accumulates a run's failures one task at a time. Tasks that never failed are only counted."""

    def __init__(self) -> None:
        self._scores = Counter[_TaskScore]()
        self._failing: dict[str, _TaskScore] = {}

    def add(self, rows: list[Row]) -> None:
        passed = sum(row.outcome == "passed" for row in rows)
        failed = [row.scores for row in rows if row.outcome == "failed"]
        if passed or failed:
            excused = sum(s.blame not in ("agent", None) and not s.is_blame_opinion for s in failed)
            score = _TaskScore(passed, passed + len(failed), excused)
            self._scores[score] += 1
            if failed:
                self._failing[rows[0].task] = score

    def agent_success(self) -> Estimate | None:
        """Return success without the failures that are not the agent's, if it has any such."""
        tally = MetricAccumulator()
        for (passed, graded, excused), tasks in self._scores.items():
            if own := graded - excused:
                tally.add(passed, own, own, tasks)
        return tally.rate() if tally.n and any(score.excused for score in self._scores) else None

    def causes(self, failed: Iterable[Episode]) -> list[Cause]:
        """Group the failed episodes by cause, the largest group first."""
        groups = enumerate(self._groups(failed), 1)
        return [_as_cause(n, group, self._success_if_fixed(group)) for n, group in groups]

    def episodes_by_cause(self, failed: Iterable[Episode]) -> list[list[ExampleEpisode]]:
        """Return the episodes of each of `causes`, in the same order."""
        return [group.episodes for group in self._groups(failed)]

    def _groups(self, failed: Iterable[Episode]) -> list[_FailureGroup]:
        families = _by_family(e for e in failed if e.task in self._failing)
        groups = [group for family in families for group in _pool_small_groups(family)]
        return sorted(groups, key=lambda group: -len(group.episodes))[:MAX_CAUSES]

    def _success_if_fixed(self, group: _FailureGroup) -> Estimate:
        scores, tally = self._scores.copy(), MetricAccumulator()
        for task, failures in Counter(episode.task for episode in group.episodes).items():
            score = self._failing[task]
            scores[score] -= 1
            scores[score._replace(passed=score.passed + failures)] += 1
        for (passed, graded, _), tasks in scores.items():
            tally.add(passed, graded, graded, tasks)
        return tally.rate()


class _CauseKey(NamedTuple):
    """What the failures of one cause share. Small causes of one family may be pooled."""

    family: tuple[object, ...]
    name: str = ""


def _cause_key(misstep: Misstep) -> _CauseKey:
    """Return a failure's cause: the rule or fact that a reader named, or else its kind and subject.

    A reader words each episode's title afresh, so the title is the key only where nothing in the
    instructions or the tools is.
    """
    if not (found := misstep.explanation):
        kind = (misstep.blame, has_blame_opinion(misstep), misstep.category, misstep.kind)
        return _CauseKey(kind, _title_and_remedy(misstep).title)
    way = (misstep.blame, found.mistake)
    if misstep.blame == "agent" and (rule := found.rule):
        return _CauseKey((*way, "rule", rule.tool, rule.passage))
    if misstep.blame == "agent" and (fact := _misread_field(found)):
        return _CauseKey((*way, "field", fact.tool, fact.field))
    return _CauseKey((*way, misstep.kind), found.title.casefold())


def _misread_field(explanation: Explanation) -> Citation | None:
    return next((fact for fact in explanation.facts[:1] if fact.field), None)


def _by_family(failed: Iterable[Episode]) -> list[list[_FailureGroup]]:
    """Group failures by cause, and causes by family. The example is the first confirmed one."""
    families: dict[tuple[object, ...], dict[str, _FailureGroup]] = defaultdict(dict)
    for episode in failed:
        if (misstep := episode.misstep) is None:
            continue
        key = ExampleEpisode(episode.task, episode.trial, episode.faults)
        family, name = _cause_key(misstep)
        group = families[family].setdefault(name, _FailureGroup(misstep, key))
        group.episodes.append(key)
        if misstep.proved is not None:
            if not group.confirmed:
                group.misstep, group.example = misstep, key
            group.confirmed += 1
    return [list(family.values()) for family in families.values()]


def _pool_small_groups(groups: list[_FailureGroup]) -> Iterator[_FailureGroup]:
    """Merge the small groups of one family, since a habit spread over many tools is one cause."""
    enough = _MIN_UNPOOLED_SHARE * sum(len(group.episodes) for group in groups)
    thin = [group for group in groups if len(group.episodes) < enough]
    if len(thin) < _MIN_POOLED:
        yield from groups
        return
    yield from (group for group in groups if len(group.episodes) >= enough)
    pool, *others = sorted(thin, key=lambda group: (-len(group.episodes), -group.confirmed))
    for other in others:
        pool.episodes += other.episodes
        pool.confirmed += other.confirmed
    pool.similar = len(others)
    yield pool


def _title_and_remedy(misstep: Misstep) -> MisstepKind:
    if found := misstep.explanation:
        return MisstepKind(found.title, _explained_remedy(found, misstep.blame))
    names = {"subject": misstep.subject or "a tool", "needed": misstep.needed or "a needed call"}
    kind = misstep_kind(misstep.category, misstep.kind)
    return MisstepKind(kind.title.format_map(names), kind.remedy.format_map(names))


def _explained_remedy(explanation: Explanation, blame: Blame) -> str:
    """Return the reader's fix, led by the place that it concerns."""
    fix = explanation.fix or "read the example"
    if blame != "agent":
        return fix
    if rule := explanation.rule:
        place = f"{rule.tool}'s description" if rule.tool else f"line {rule.line} of the prompt"
        return f'at {place} ("{rule.passage}"), {fix}'
    if fact := _misread_field(explanation):
        return f"for `{fact.field}` in {fact.tool}'s result, {fix}"
    return fix


def _as_cause(number: int, group: _FailureGroup, success_if_fixed: Estimate) -> Cause:
    misstep = group.misstep
    title, remedy, _ = _title_and_remedy(misstep)
    return Cause(
        number=number,
        title=f"{title}, and {counted(group.similar, 'cause')} like it" if group.similar else title,
        blame=misstep.blame,
        category=misstep.category,
        kind=misstep.kind,
        failures=len(group.episodes),
        confirmed=group.confirmed,
        remedy=remedy,
        success_if_fixed=success_if_fixed,
        example=group.example,
        reason=misstep.why or misstep.reason,
        is_explained=misstep.explanation is not None,
        is_blame_opinion=has_blame_opinion(misstep),
    )


def note_unexplained(summary: Summary, run: RunFile) -> None:
    """Add a note on the failures that a reader was asked to explain, and did not."""
    if summary.reader and (count := sum(map(is_unexplained, run.episodes(outcome="failed")))):
        summary.notes.append(
            f"The reader left {counted(count, 'failure')} unexplained: it could not tell, or its "
            "reply did not hold against the record. `misstep show` has what it said."
        )


def add_tool_confusions(summary: Summary, run: RunFile) -> None:
    """Add to the summary which tools the agent mistook for each other, or was not offered."""
    if "no" in summary.slices.get("solvable", ()):
        summary.notes.append(_unsolvable_note(run))
    if "tool_selection" not in summary.missteps:
        return
    kinds: Counter[str] = Counter()
    pairs: Counter[tuple[str, str]] = Counter()
    withheld: Counter[str] = Counter()
    for episode in run.episodes(outcome="failed"):
        if (misstep := episode.misstep) is None or misstep.category != "tool_selection":
            continue
        kinds[misstep.kind] += 1
        if misstep.kind == "retrieval_miss":
            withheld[misstep.needed] += 1
        elif misstep.needed and isinstance(call := episode.events[effect_step(misstep)], Call):
            pairs[misstep.needed, call.tool] += 1
    grids = [
        Grid(
            "tool_selection",
            "Tool selection",
            ["Kind", "Episodes"],
            [[*row] for row in kinds.most_common()],
        ),
        Grid(
            "confused_tools",
            "Most-confused tools",
            ["Needed", "Called instead", "Episodes"],
            [[*pair, count] for pair, count in pairs.most_common(MAX_TOOLS_LISTED)],
        ),
        Grid(
            "not_offered",
            "Needed, but not offered",
            ["Tool", "Episodes"],
            [[*row] for row in withheld.most_common(MAX_TOOLS_LISTED)],
        ),
    ]
    summary.grids += [grid for grid in grids if grid.rows]


def _unsolvable_note(run: RunFile) -> str:
    tasks = {row.task for row in run.rows() if row.scores.tags.get("solvable") == "no"}
    return (
        f"{counted(len(tasks), 'task')} cannot be solved, for want of a tool that no catalogue "
        "has. The slice `solvable` gives the figures with and without them."
    )
