"""A run's summary: counts, metrics with intervals, slices and causes."""

from collections import Counter
from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter

from misstep import plugins
from misstep.analysis import confusions, generalisation, modes, resilience, wordings
from misstep.analysis.causes import Failures
from misstep.analysis.figures import Figures
from misstep.analysis.records import Counts, Summary, is_complete, model_of, player_name
from misstep.core.records import BLOCKED
from misstep.core.values import counted
from misstep.running.runfile import Row, RunFile

# Each adds to a summary what only some runs have.
_EXTENSIONS = (resilience.extend, confusions.extend, wordings.extend, generalisation.extend)


def summarize(run: RunFile) -> Summary:
    summary, failures = _read(run, run.rows())
    if modes.has_both(summary):
        with_user, failures = _read(run, modes.without_solo(run.rows()))
        modes.keep_apart(summary, with_user, run)
    if summary.missteps:
        summary.causes = failures.causes(run.episodes(outcome="failed"))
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
    if own := failures.agent_success():
        summary.metrics["agent_success"] = own
    for extend in _EXTENSIONS:
        extend(summary, run)
    header = run.header
    is_named = header.source in (None, header.suite)
    family = plugins.find("suites", header.suite.partition("/")[0]) if is_named else None
    if family and family.derive:
        summary.metrics |= family.derive(summary.metrics, summary.slices)
    return summary


def _read(run: RunFile, scored: Iterable[Row]) -> tuple[Summary, Failures]:
    """One pass over the scores."""
    figures, failures = Figures(), Failures()
    outcomes, categories = Counter[str](), Counter[str]()
    attempts = 0
    for _, group in groupby(scored, key=attrgetter("task")):
        rows = list(group)
        figures.add(rows)
        failures.add(rows)
        for row in rows:
            outcomes[row.outcome] += 1
            attempts += row.scores.attempts
            if row.outcome == "failed" and row.scores.category:
                categories[row.scores.category] += 1
    header, metrics = run.header, figures.metrics()
    counts = Counts(max(header.planned, outcomes.total()), **outcomes)
    model = model_of(header.settings, used_tokens="tokens" in metrics)
    summary = Summary(
        run=str(run.path),
        suite=header.suite,
        model=model,
        agent=header.settings.agent,
        player=player_name(model, header.settings.agent, header.label),
        complete=is_complete(counts, header.stopped),
        episodes=counts,
        metrics=metrics,
        slices=figures.slices(),
        missteps=dict(categories.most_common()),
        stopped=header.stopped,
        replaced_attempts=attempts,
        notes=list(header.notes),
    )
    return summary, failures
