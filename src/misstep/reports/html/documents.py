"""The JSON documents that the viewer's page reads, the same whether served or offline."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from misstep.agents import agent_traits
from misstep.analysis.comparison import SET_ASIDE_REASONS
from misstep.analysis.metrics import all_amounts
from misstep.analysis.results import results_of
from misstep.analysis.scorecard import Scorecard, scorecard
from misstep.analysis.settling import settle_command
from misstep.analysis.summary import declared_tables, episodes_by_cause, summarize
from misstep.analysis.table_runs import from_file
from misstep.analysis.tables import score_tables
from misstep.applications.catalogue import HANDOFF_NAME
from misstep.core.faults import FAULT_KINDS
from misstep.core.records import Call, Episode, Message, Misstep
from misstep.core.stats import MetricAccumulator
from misstep.core.summary import Row, Summary
from misstep.core.tables import ScoreTable
from misstep.core.task import SOLO
from misstep.core.values import JsonObject, digest, encode
from misstep.reports import formatting
from misstep.reports.finding import blame_of
from misstep.reports.tables import Block, blocks_of
from misstep.runner.marks import EpisodeAddress, read_marks
from misstep.runner.runfile import RunFile
from misstep.traces.gaps import gaps_of

# Endpoints, folders and extra request fields stay out of a page that gets passed around.
_SETTINGS = ("trials", "seed", "faults", "pool", "temperature", "user_model", "judge_model")
_EFFORT = ("calls", "tokens", "cost", "latency")
_COLUMNS = ("task", "faults", "trial", "outcome", "category", "blame", "tags", *_EFFORT, "unclear")


class ViewedRun(Struct, frozen=True):
    """A run that the viewer was given. Its name is what links call it."""

    name: str
    path: Path

    def open(self) -> closing[RunFile]:
        """Open the run file. Each reading has its own connection, so that a writer can tidy up."""
        return closing(RunFile(self.path))

    def stamp(self) -> str:
        """Return a digest that changes whenever the run does, or a mark on one of its checks."""
        found = []
        for path in (self.path, Path(f"{self.path}-wal")):
            with suppress(OSError):
                status = path.stat()
                found.append((status.st_mtime_ns, status.st_size))
        return digest([found, sum(mark.subject == "check" for mark in read_marks(self.path))])

    def label(self) -> str | None:
        """Return the name that `--label` gave the run, if it has one."""
        with self.open() as run:
            return run.header.settings.label

    def identity(self) -> str:
        """Return a digest that tells this run from a later one of the same name."""
        with self.open() as file:
            return file.header.run_id

    def has_tables(self) -> bool:
        with self.open() as file:
            return bool(declared_tables(file.header))


def named_runs(paths: Sequence[Path]) -> list[ViewedRun]:
    """Return each file once, under a name of its own. Raises `InputError` if one is no run."""
    files = {path.resolve(): path for path in paths}
    for path in files.values():
        RunFile(path).close()
    shown = [path.parent.resolve() / path.name for path in files.values()]  # a link keeps its name
    return [
        ViewedRun(_distinct_name(whole, shown), path)
        for whole, path in zip(shown, files.values(), strict=True)
    ]


def _distinct_name(path: Path, paths: Sequence[Path]) -> str:
    """Return the shortest end of the path that no other has, so that their order does not count."""
    others = [other.parts for other in paths if other != path]
    ends = (path.parts[-length:] for length in range(1, len(path.parts) + 1))
    return "/".join(next(e for e in ends if all(other[-len(e) :] != e for other in others)))


def catalogue(runs: Sequence[ViewedRun]) -> JsonObject:
    """Return the list of runs, and the glossary."""
    listed = [{"name": run.name, "id": run.identity(), "label": run.label()} for run in runs]
    words = {
        "metrics": formatting.METRIC_MEANINGS,
        "faults": formatting.FAULT_MEANINGS,
        "fault_signals": {name: kind.signal for name, kind in FAULT_KINDS.items()},
        "scorecard": formatting.SCORECARD_MEANINGS,
        "set_aside": SET_ASIDE_REASONS,
    }
    return {
        "runs": listed,
        "amounts": all_amounts(),
        "glossary": words,
        "handoff_name": HANDOFF_NAME.pattern,
        "has_tables": any(run.has_tables() for run in runs),
    }


def listing(run: ViewedRun) -> JsonObject:
    """Return a short row for each episode, and the headline. It is far quicker than the summary."""
    tag_sets: dict[tuple[tuple[str, str], ...], int] = {}
    lines, success = [], (MetricAccumulator(), MetricAccumulator())
    with run.open() as file:
        for _, group in groupby(file.rows(), key=attrgetter("task")):
            _add_success(rows := list(group), *success)
            for task, faults, trial, outcome, scores in rows:
                tags = tag_sets.setdefault(tuple(scores.tags.items()), len(tag_sets))
                cause, effort = (scores.category, scores.blame), map(scores.metrics.get, _EFFORT)
                lines.append(
                    (task, faults, trial, outcome, *cause, tags, *effort, scores.is_unclear)
                )
    header = file.header
    # An import was played under settings of its own, and not under those of `grade`.
    settings = () if agent_traits(header.settings.agent).is_imported else _SETTINGS
    return {
        "suite": header.suite,
        "created": header.created,
        "planned": max(header.planned, len(lines)),
        "settings": {name: getattr(header.settings, name) for name in settings},
        "success": next((tally.rate() for tally in success if tally.n), None),
        "settle": settle_command(os.path.relpath(run.path)),
        "tag_sets": [dict(tags) for tags in tag_sets],  # a row's `tags` is a place in this list
        "columns": _COLUMNS,
        "rows": lines,
    }


def _add_success(rows: list[Row], usual: MetricAccumulator, solo: MetricAccumulator) -> None:
    """Tally one task's success. As in the summary, solo episodes are kept apart."""
    if passes := [row.outcome == "passed" for row in rows if row.outcome in ("passed", "failed")]:
        tally = solo if rows[0].scores.tags.get("mode") == SOLO else usual
        tally.add(sum(passes), len(passes), len(passes))


def summary_of(run: ViewedRun) -> Summary:
    with run.open() as file:
        return replace(summarize(file), run=run.name, tables=_score_tables([run]))


def causes_of(run: ViewedRun) -> list[list[EpisodeAddress]]:
    """Return the failed episodes of each of the summary's causes."""
    with run.open() as file:
        return [[(e.task, e.faults, e.trial) for e in group] for group in episodes_by_cause(file)]


def scorecard_of(run: ViewedRun) -> Scorecard:
    with run.open() as file:
        return scorecard(file)


def tables(runs: Sequence[ViewedRun]) -> list[Block]:
    """Return the tables that the runs' suites declare, with a row for each run."""
    return blocks_of(_score_tables(runs))


def _score_tables(runs: Sequence[ViewedRun]) -> list[ScoreTable]:
    read = []
    for run in filter(ViewedRun.has_tables, runs):
        with run.open() as file:
            read.append(from_file(file, replace(results_of(file), path=run.name)))
    return score_tables(read)


def episodes(run: ViewedRun, keys: Iterable[EpisodeAddress]) -> list[Episode]:
    wanted = dict.fromkeys(keys)
    with run.open() as file:
        tasks = dict.fromkeys(task for task, _, _ in wanted)
        return [e for task in tasks for e in file.episodes(task) if address_of(e) in wanted]


def shown_details(episode: Episode) -> JsonObject:
    """Return the part of an episode's `details` that the page shows, in the same form."""
    details: JsonObject = {
        "ungraded": episode.ungraded_reason,
        "imported": {"gaps": gaps_of(episode)},
        "conduct": episode.conduct,
        "late_changes": episode.late_changes,
    }
    if "findings" in episode.details:  # they are no grade, and its checks have them too
        details["findings"] = []
    if log := episode.reader_log:
        said = {key: replace(e, instructions="", material={}) for key, e in log.exchanges.items()}
        details["reader"] = {"model": log.model, "problem": log.problem, "exchanges": said}
    return details


def search(run: ViewedRun, text: str) -> list[EpisodeAddress]:
    """Return the episodes that hold this phrase, in any letter case and with any spacing."""
    phrase = re.compile(r"\s+".join(map(re.escape, text.lower().split())))
    with run.open() as file:
        found = (e for e in file.episodes() if phrase.search("\0".join(_texts(e)).lower()))
        return list(map(address_of, found))


def address_of(episode: Episode) -> EpisodeAddress:
    return episode.task, episode.faults, episode.trial


def _texts(episode: Episode) -> Iterator[str]:
    """Yield the texts that a search looks in. `textsOf` in source.js does the same offline."""
    yield from (episode.task, episode.error or "", *(check.reason for check in episode.checks))
    yield from (episode.ungraded_reason or "", *gaps_of(episode))
    for finding in episode.conduct:
        yield from (finding.kind.replace("_", " "), finding.reason)
    if misstep := episode.misstep:
        yield from (_misstep_label(misstep), misstep.kind, misstep.reason, misstep.why)
    for event in episode.events:
        yield event.reasoning
        if isinstance(event, Message):
            yield event.text
        elif isinstance(event, Call):
            yield from (event.tool, encode(event.args).decode(), event.result or event.error or "")


def _misstep_label(misstep: Misstep) -> str:
    """Return a misstep as the list names it."""
    blame = [] if misstep.blame == "agent" else [f"blame: {blame_of(misstep)}"]
    return " · ".join([misstep.category, misstep.kind, *blame]).replace("_", " ")
