"""A run's summary as sections, for a pull request. The headline comes first."""

from itertools import islice

from misstep.analysis.records import Summary
from misstep.core.records import Episode, Outcome
from misstep.core.values import shorten
from misstep.reports.sections import Section
from misstep.reports.tables import all_tables
from misstep.reports.terminal import MOST_CAUSES, MOST_FAILURES, headline
from misstep.reports.text import episode_label, failure_reason
from misstep.running.runfile import RunFile

_LONGEST = 300  # characters of a reason; a comment on a pull request has a size limit


def summary_sections(summary: Summary, run: RunFile, everything: bool) -> list[Section]:
    title, *lines = (text.plain for text in headline(summary))
    causes = [
        [cause.title, f"{cause.failures:,}", cause.remedy]
        for cause in summary.causes[: None if everything else MOST_CAUSES]
    ]
    return [
        Section(title, lines),
        Section("Commonest missteps", (), ["Cause", "Failures", "Remedy"], causes),
        _episodes("First missteps", run, "failed", summary.episodes.failed, everything),
        _episodes("Errored", run, "errored", summary.episodes.errored, everything),
        *all_tables(summary, everything),
    ]


def _episodes(title: str, run: RunFile, outcome: Outcome, count: int, everything: bool) -> Section:
    most = count if everything else MOST_FAILURES
    rows = [_row(episode) for episode in islice(run.episodes(outcome=outcome), most)]
    more = [f"{count - most:,} more; --all lists them."] if count > most else []
    return Section(title, more, ["Task", "Cause", "Reason"], rows)


def _row(episode: Episode) -> list[str]:
    misstep = episode.misstep
    cause = f"{misstep.category}: {misstep.kind}" if misstep else episode.stop
    return [episode_label(episode), cause, shorten(failure_reason(episode), _LONGEST)]
