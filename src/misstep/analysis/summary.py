"""A run's summary: its counts, metrics, slices and causes, and paired figures for task variants."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations, groupby
from operator import attrgetter
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from misstep import features
from misstep.agents import agent_traits
from misstep.analysis import causes
from misstep.analysis.causes import FailureAggregator
from misstep.analysis.metrics import MetricAggregator
from misstep.analysis.reader_use import ReaderAggregator
from misstep.analysis.savings import savings_of
from misstep.analysis.settling import unclear_conduct_statement
from misstep.core.errors import InputError
from misstep.core.records import BLOCKED, Episode, Outcome, joined_models
from misstep.core.settings import OWN_MODELS
from misstep.core.stats import Estimate, MetricAccumulator, Metrics, rate_of
from misstep.core.summary import Bounds, Counts, ExampleEpisode, Grid, Row, Summary, bounds_of
from misstep.core.tables import TableSpec
from misstep.core.task import SOLO, EpisodeKey
from misstep.core.values import counted
from misstep.episodes.suite import SuiteProvider
from misstep.runner.runfile import RunFile, RunHeader
from misstep.suites import SUITES
from misstep.traces.findings import NOT_A_VERDICT

# By task, then by episode (fault condition and trial), then by wording: whether it passed.
_Passes = dict[str, dict[tuple[str, int], dict[str, bool]]]


class _PartOfRun(NamedTuple):
    """Some of a run's scores, without their records."""

    header: RunHeader
    scored: list[Row]
    path: Path = Path()

    def rows(self) -> Iterator[Row]:
        return iter(self.scored)

    def episodes(self, *, outcome: Outcome | None = None) -> Iterator[Episode]:
        return iter(())


_Scored = RunFile | _PartOfRun


def _add_wording_pairs(summary: Summary, run: RunFile) -> None:
    """Add paired outcomes for tasks that ask the same thing in different words.

    Such a task has the tag `wording`, and an id of the form `BASE@WORDING`.
    """
    if len(summary.slices.get("wording", ())) < 2:
        return
    passes: _Passes = defaultdict(lambda: defaultdict(dict))
    wordings: dict[str, None] = {}
    for row in run.rows():
        if (wording := row.scores.tags.get("wording")) and row.outcome in ("passed", "failed"):
            base = row.task.removesuffix(f"@{wording}")
            passes[base][row.faults, row.trial][wording] = row.outcome == "passed"
            wordings[wording] = None
    for first, second in combinations(wordings, 2):
        if shares := _outcome_shares(passes, first, second):
            columns = ["Both pass", f"Only {first}", f"Only {second}", "Neither", "Pairs"]
            title = f"Paired: {first} and {second} wordings"
            summary.grids.append(Grid("wordings", title, columns, [[*shares, shares[0].n]]))


def summarize(run: RunFile) -> Summary:
    """Build a run's summary."""
    summary, failures = _summarize_by_mode(run)
    summary.savings = savings_of(run)
    if summary.missteps:
        summary.causes = failures.causes(run.episodes(outcome="failed"))
        causes.note_unexplained(summary, run)
    if "findings" in summary.metrics:
        summary.notes.append(NOT_A_VERDICT)
    if summary.episodes.errored:
        summary.blocked = sum(
            episode.stop == BLOCKED for episode in run.episodes(outcome="errored")
        )
    if summary.blocked:
        blocked = counted(summary.blocked, "episode")
        summary.notes.append(f"The vendor blocked {blocked}, counted as errored.")
    if summary.replaced_attempts:
        attempts = counted(summary.replaced_attempts, "errored attempt")
        summary.notes.append(f"`resume` replaced {attempts}, kept under each episode's `attempts`.")
    if plan := run.header.verifies:
        summary.notes.append(
            f"These are only tasks that failed in {plan.run}, each run until it failed again or "
            "was shown to be fixed. The figures are not the suite's."
        )
    _add_derived_figures(summary, failures, run)
    causes.add_tool_confusions(summary, run)
    _add_wording_pairs(summary, run)
    return summary


def summarize_part(header: RunHeader, rows: list[Row]) -> Summary:
    """Build the metrics and bounds of some of a run's episodes, which come task by task."""
    part = _PartOfRun(header, rows)
    summary, failures = _summarize_by_mode(part)
    _add_derived_figures(summary, failures, part)
    return summary


def declared_tables(header: RunHeader) -> list[TableSpec]:
    """Return the tables that the run's suite declares. Its data is not needed."""
    tables = provider.tables if (provider := _provider_of(header)) else ()
    return [spec for spec in tables if not spec.suites or header.suite in spec.suites]


def _provider_of(header: RunHeader) -> SuiteProvider | None:
    is_named = header.source in (None, header.suite)
    return SUITES.find(header.suite.partition("/")[0]) if is_named else None


def _summarize_by_mode(run: _Scored) -> tuple[Summary, FailureAggregator]:
    summary, failures = _summarize_rows(run, run.rows())
    if _has_both_modes(summary):
        with_user, failures = _summarize_rows(run, _without_solo(run.rows()))
        _separate_modes(summary, with_user, run)
    return summary, failures


def _add_derived_figures(summary: Summary, failures: FailureAggregator, run: _Scored) -> None:
    """Add the figures that are no mean of an episode's metric."""
    if own := failures.agent_success():
        summary.metrics["agent_success"] = own
    if summary.episodes.unclear:
        _add_bounds(summary, run)
    features.extend_summary(summary, run)
    if (provider := _provider_of(run.header)) and provider.derive:
        summary.metrics |= provider.derive(summary.metrics, summary.slices)


def episodes_by_cause(run: RunFile) -> list[list[ExampleEpisode]]:
    """Return the failed episodes of each of the summary's causes, in the same order."""
    _, failures = _summarize_by_mode(run)
    return failures.episodes_by_cause(run.episodes(outcome="failed"))


def cause_episodes(run: RunFile, number: int) -> list[EpisodeKey]:
    """Return the failed episodes of the summary's cause with this number."""
    groups = episodes_by_cause(run)
    if not 1 <= number <= len(groups):
        raise InputError(
            f"there is no cause {number}: {run.path} has {counted(len(groups), 'cause')}, "
            "which `misstep report --all` lists"
        )
    return [EpisodeKey.of(episode) for episode in groups[number - 1]]


def _summarize_rows(run: _Scored, scored: Iterable[Row]) -> tuple[Summary, FailureAggregator]:
    """Build the counts, metrics and slices, in one pass over the stored scores."""
    figures, failures, reader = MetricAggregator(), FailureAggregator(), ReaderAggregator()
    outcomes, categories = Counter[str](), Counter[str]()
    attempts = unclear = unread = 0
    for _, group in groupby(scored, key=attrgetter("task")):
        rows = list(group)
        figures.add(rows)
        failures.add(rows)
        reader.add(rows)
        for row in rows:
            outcomes[row.outcome] += 1
            attempts += row.scores.attempts
            unclear += row.scores.is_unclear
            unread += row.scores.has_unclear_conduct
            if row.outcome == "failed" and row.scores.category:
                categories[row.scores.category] += 1
    header, metrics = run.header, figures.metrics()
    counts = Counts(max(header.planned, outcomes.total()), **outcomes, unclear=unclear)
    model = model_of(header, used_tokens="tokens" in metrics)
    summary = Summary(
        run=str(run.path),
        suite=header.suite,
        model=model,
        agent=header.settings.agent,
        player=header.settings.label or played_by(header, model),
        label=header.settings.label or "",
        complete=is_complete(counts, header),
        episodes=counts,
        success_bounds=bounds_of(counts.passed, counts.failed, unclear),
        metrics=metrics,
        slices=figures.slices(),
        missteps=dict(categories.most_common()),
        stopped=header.stopped,
        replaced_attempts=attempts,
        reader=reader.total(),
        notes=[*filter(None, [header.unused_replacement]), *header.notes, *reader.notes()],
    )
    if unread:
        statement = unclear_conduct_statement(str(run.path), unread)
        summary.notes.append(f"Rates of conduct leave out what is unclear: {statement}")
    return summary, failures


def _add_bounds(summary: Summary, run: _Scored) -> None:
    """Add the bounds of the figures that are made from outcomes, and of each slice's success."""
    low, high = (_summary_if_unclear_had(outcome, run) for outcome in ("failed", "passed"))
    names = (n for n in low.metrics if n in ("success", "agent_success") or n.startswith("pass^"))
    summary.metric_bounds = {name: _between(low.metrics, high.metrics, name) for name in names}
    _keep_certain_pass_hats(summary.metrics, low.metrics, high.metrics)
    for tag, values in low.slices.items():
        for value, metrics in values.items():
            _keep_certain_pass_hats(summary.slices[tag][value], metrics, high.slices[tag][value])
        summary.slice_bounds[tag] = {
            value: _between(metrics, high.slices[tag][value], "success")
            for value, metrics in values.items()
            if "success" in metrics
        }


def _keep_certain_pass_hats(metrics: Metrics, low: Metrics, high: Metrics) -> None:
    """Drop each pass^k that depends on unclear trials. Without them, it can leave its bounds."""
    for name in [name for name in low if name.startswith("pass^")]:
        if low[name] == high[name]:
            metrics[name] = low[name]
        else:
            metrics.pop(name, None)


def _between(low: Metrics, high: Metrics, name: str) -> Bounds:
    return low[name].value, high[name].value


def _summary_if_unclear_had(outcome: Outcome, run: _Scored) -> Summary:
    def rows() -> Iterator[Row]:
        return (r._replace(outcome=outcome) if r.scores.is_unclear else r for r in run.rows())

    summary, failures = _summarize_rows(run, rows())
    if _has_both_modes(summary):
        by_mode = summary.slices["mode"]
        summary, failures = _summarize_rows(run, _without_solo(rows()))
        summary.slices["mode"] = by_mode
    if own := failures.agent_success():
        summary.metrics["agent_success"] = own
    return summary


def is_complete(counts: Counts, header: RunHeader) -> bool:
    return not (counts.missing or counts.errored or header.stopped or header.unused_replacement)


def model_of(header: RunHeader, used_tokens: bool) -> str | None:
    """The model that played the agent, if one did; for an application, all that answered."""
    settings, traits = header.settings, agent_traits(header.settings.agent)
    if settings.model == OWN_MODELS:
        return joined_models(header.models)
    brings_its_own = traits.may_bring_model and settings.model == "local" and not used_tokens
    if not traits.uses_model or brings_its_own:
        return None
    return settings.model or None


def played_by(header: RunHeader, model: str | None) -> str:
    """Return a run's model and agent, which are its name unless it has a label."""
    return player_name(model, header.settings.agent, header.settings.labelled(header.label))


def player_name(model: str | None, agent: str, label: str = "") -> str:
    """Who played a run. An agent that needs no model is never named as one."""
    if label:
        return f"{player_name(model, agent)}, {label}"
    if agent_traits(agent).is_imported:
        return f"{model or 'an agent'} (imported)"
    if agent_traits(agent).call_style == "native" and model:
        return model
    return f"{model}, agent {agent}" if model else f"agent {agent}"


def _has_both_modes(summary: Summary) -> bool:
    found = summary.slices.get("mode", {})
    return SOLO in found and len(found) > 1


def _without_solo(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if row.scores.tags.get("mode") != SOLO)


def _separate_modes(summary: Summary, rest: Summary, run: _Scored) -> None:
    """Replace the figures of all episodes with those that have a user, and add the gap to solo."""
    summary.metrics, summary.missteps = rest.metrics, rest.missteps
    summary.success_bounds = rest.success_bounds
    summary.slices = {**rest.slices, "mode": summary.slices["mode"]}
    summary.notes.append("Solo episodes are left out of every figure but those by mode.")
    if not (pairs := _success_in_both_modes(run.rows())):
        return
    with_user, solo = rate_of(pair[0] for pair in pairs), rate_of(pair[1] for pair in pairs)
    summary.metrics["mode_gap"] = gap = _mode_gap(pairs)
    title = f"What the user costs, on the {counted(len(pairs), 'task')} played in both modes"
    columns = ["Solo", "With the user", "Gap"]
    summary.grids.append(Grid("modes", title, columns, [[solo, with_user, gap]]))


def _success_in_both_modes(rows: Iterable[Row]) -> list[tuple[float, float]]:
    """Return, for each task graded in both modes, its success with the user and solo."""
    passes: dict[str, tuple[list[bool], list[bool]]] = defaultdict(lambda: ([], []))
    for row in rows:
        key, mode = EpisodeKey.of(row), row.scores.tags.get("mode")
        if mode and row.outcome in ("passed", "failed") and not key.variant.unfamiliar:
            talk, solo = passes[key.task]
            (solo if mode == SOLO else talk).append(row.outcome == "passed")
    return [(fmean(talk), fmean(solo)) for talk, solo in passes.values() if talk and solo]


def _mode_gap(pairs: list[tuple[float, float]]) -> Estimate:
    """Return success solo less success with the user.

    Each task's difference is squeezed into 0 to 1, where Wilson's interval is a cautious one.
    """
    rate = rate_of((solo - talk + 1) / 2 for talk, solo in pairs)
    value, low, high = (2 * share - 1 for share in (rate.value, rate.low, rate.high))
    return Estimate(round(value, 12), low, high, rate.n, rate.tasks)


def _outcome_shares(passes: _Passes, first: str, second: str) -> list[Estimate]:
    tallies = {(a, b): MetricAccumulator() for a in (True, False) for b in (True, False)}
    for episodes in passes.values():
        pairs = [(e[first], e[second]) for e in episodes.values() if first in e and second in e]
        if pairs:
            for outcome, tally in tallies.items():
                tally.add(pairs.count(outcome), len(pairs), len(pairs))
    return [tally.rate() for tally in tallies.values() if tally.n]
