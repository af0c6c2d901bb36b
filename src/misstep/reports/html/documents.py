"""The JSON documents that the viewer's page reads, the same whether served or offline."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from misstep.agents import agent_traits
from misstep.analysis.comparison import SET_ASIDE_REASONS, compare
from misstep.analysis.metrics import all_amounts
from misstep.analysis.results import load_results, results_of
from misstep.analysis.scorecard import Scorecard, scorecard
from misstep.analysis.settling import settle_command
from misstep.analysis.summary import declared_tables, summarize
from misstep.analysis.table_runs import from_file
from misstep.analysis.tables import score_tables
from misstep.core.errors import InputError
from misstep.core.records import Call, Episode, Message
from misstep.core.stats import MetricAccumulator
from misstep.core.summary import Row, Summary
from misstep.core.tables import ScoreTable
from misstep.core.task import SOLO
from misstep.core.values import JsonObject, digest, encode
from misstep.reports import formatting
from misstep.reports.tables import Block, blocks_of
from misstep.runner.marks import EpisodeAddress, read_marks
from misstep.runner.runfile import RunFile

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

    def identity(self) -> str:
        """Return a digest that tells this run from a later one of the same name."""
        with self.open() as file:
            return file.header.run_id

    def has_tables(self) -> bool:
        with self.open() as file:
            return bool(declared_tables(file.header))


def named_runs(paths: Sequence[Path]) -> list[ViewedRun]:
    """Return each file once, under a name of its own. Raises `InputError` if one is no run."""
    runs: dict[str, ViewedRun] = {}
    for path in {path.resolve(): path for path in paths}.values():
        RunFile(path).close()
        names = (path.name, f"{path.resolve().parent.name}/{path.name}")
        name = next((n for n in names if n not in runs), f"{path.name} ({len(runs) + 1})")
        runs[name] = ViewedRun(name, path)
    return list(runs.values())


def catalogue(runs: Sequence[ViewedRun]) -> JsonObject:
    """Return the list of runs, and the glossary."""
    listed = [{"name": run.name, "id": run.identity()} for run in runs]
    words = {
        "metrics": formatting.METRIC_MEANINGS,
        "faults": formatting.FAULT_MEANINGS,
        "scorecard": formatting.SCORECARD_MEANINGS,
        "set_aside": SET_ASIDE_REASONS,
    }
    has_tables = any(run.has_tables() for run in runs)
    return {"runs": listed, "amounts": all_amounts(), "glossary": words, "has_tables": has_tables}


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


def comparison(base: ViewedRun, candidate: ViewedRun) -> JsonObject:
    try:
        before, after = (replace(load_results(r.path), path=r.name) for r in (base, candidate))
        return {"candidate": compare(before, [after]).candidates[0], "refused": None}
    except InputError as error:
        return {"candidate": None, "refused": str(error)}


def episodes(run: ViewedRun, keys: Iterable[EpisodeAddress]) -> list[Episode]:
    wanted = dict.fromkeys(keys)
    with run.open() as file:
        tasks = dict.fromkeys(task for task, _, _ in wanted)
        return [e for task in tasks for e in file.episodes(task) if address_of(e) in wanted]


def search(run: ViewedRun, text: str) -> list[EpisodeAddress]:
    """Return the episodes that hold this text."""
    text = text.lower()
    with run.open() as file:
        return [address_of(e) for e in file.episodes() if text in "\n".join(_texts(e)).lower()]


def address_of(episode: Episode) -> EpisodeAddress:
    return episode.task, episode.faults, episode.trial


def _texts(episode: Episode) -> Iterator[str]:
    """Yield the texts that a search looks in. `textsOf` in source.js does the same offline."""
    yield from (episode.task, episode.error or "", *(check.reason for check in episode.checks))
    if misstep := episode.misstep:
        yield from (misstep.kind, misstep.reason, misstep.why)
    for event in episode.events:
        yield event.reasoning
        if isinstance(event, Message):
            yield event.text
        elif isinstance(event, Call):
            yield from (event.tool, encode(event.args).decode(), event.result or event.error or "")
