"""Grading a stored run again, into a new run file."""

import dataclasses
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

from misstep.core.errors import (
    InputError,
    RunStopped,
)
from misstep.core.records import Episode
from misstep.core.settings import Settings
from misstep.core.task import EpisodeKey
from misstep.core.values import counted
from misstep.episodes.suite import Fingerprint, Suite
from misstep.models import ModelPool
from misstep.runner.episode import load_task
from misstep.runner.grader import Grader, keeping_unread
from misstep.runner.marks import add_marks
from misstep.runner.run import (
    Progress,
    for_each,
    grading_concurrency,
    with_variants,
)
from misstep.runner.runfile import RunFile, new_header, new_run_path
from misstep.runner.trace_import import import_traces
from misstep.suites.loader import load_suite, portable_source

# The fields of the header that tell how the episodes were run.
_KEPT_HEADER_FIELDS = (
    *("code", "folder", "spent", "tools", "label", "shared", "models", "verifies"),
    "instructions",
)


async def regrade_run(
    earlier: Path,
    source: str | None,
    changes: Mapping[str, Any],
    out: Path | None,
    progress: Progress,
) -> Path:
    """Write a new run file with the same episodes, graded anew. `changes` replaces settings."""
    with closing(RunFile(earlier)) as old:
        settings = _with_changes(old.header.settings, changes)
        if old.header.source is None:
            source = source or old.header.graded_against
            path = await import_traces([earlier], source, settings, out, progress)
            _carry_marks_over(old, path, progress)
            return path
        if changes.get("task"):
            raise InputError(f"--task pairs traces with a task; the episodes of {earlier} have one")
        source = source or old.header.source
        suite = load_suite(source, settings)
        await suite.discover_tools()
        tasks, notes = _shared_tasks(old.tasks(), suite, settings)
        header = new_header(suite.name, portable_source(source), settings, tasks)
        for name in _KEPT_HEADER_FIELDS:
            setattr(header, name, getattr(old.header, name))
        dropped = sum(key.stored_id not in tasks for key in old.outcomes())
        header.planned, header.notes = old.header.planned - dropped, notes
        if not (settings.task or settings.limit):
            header.absent = [task for task in suite.fingerprints if task not in tasks]
        path = out or new_run_path(suite.name)
        RunFile.create(path, header, tasks)
        with RunFile.writing(path) as run:
            progress.start(path, header.planned)
            episodes = (episode for episode in old.episodes() if episode.task in tasks)
            await _regrade(episodes, suite, run, progress)
        _carry_marks_over(old, path, progress)
    return path


def _carry_marks_over(old: RunFile, path: Path, progress: Progress) -> None:
    """Copy the marks on checks that are still unclear, unless the task now expects otherwise."""
    if not old.check_marks:
        return
    with closing(RunFile(path)) as new:
        before, now = old.tasks(), new.tasks()
        marks = [
            msgspec.structs.replace(mark, run_id=new.header.run_id)
            for row in new.rows()
            for name, mark in old.check_marks.get(row[:3], {}).items()
            if name in row.scores.unclear_checks and row.task in before
        ]
    if kept := [mark for mark in marks if before[mark.task].checks == now[mark.task].checks]:
        add_marks(path, kept)
    if stale := len(marks) - len(kept):
        progress.warn(f"{counted(stale, 'mark')} not carried over: the task's checks have changed.")


async def _regrade(
    episodes: Iterable[Episode], suite: Suite, run: RunFile, progress: Progress
) -> None:
    settings = run.header.settings
    async with ModelPool(settings) as models:
        grader = Grader(suite, settings, models)

        async def regrade(episode: Episode) -> None:
            episode.tags = {}
            task = load_task(suite, EpisodeKey.of(episode), settings)
            with keeping_unread(episode, run.header):
                await grader.grade(task, episode)
            await grader.explain(task, episode)
            run.save(episode)
            if run.header.add_notes(episode.notes):
                run.save_header()
            progress.advance(episode)

        try:
            await for_each(episodes, regrade, grading_concurrency(suite, settings))
        except RunStopped as error:
            run.header.stopped = str(error)
        if run.header.stopped:
            run.save_header()


def _with_changes(stored: Settings, changes: Mapping[str, Any]) -> Settings:
    if changes.get("judge_model", stored.judge_model) != stored.judge_model:
        stored = dataclasses.replace(stored, judge_price=None)  # it was the other judge's
    options = stored.options | changes.get("options", {})
    return dataclasses.replace(stored, **{**changes, "options": options})


def _shared_tasks(
    stored: Mapping[str, Fingerprint], suite: Suite, settings: Settings
) -> tuple[dict[str, Fingerprint], list[str]]:
    """Return the stored tasks that the suite still has, and notes on those that differ."""
    now = with_variants(suite.fingerprints, settings)
    # The episodes ran under the old set-up, so that half of the fingerprint stays.
    tasks = {t: old._replace(checks=now[t].checks) for t, old in stored.items() if t in now}
    if not tasks:
        raise InputError(f"the run and the suite {suite.name} have no task in common")
    notes = []
    if gone := len(stored) - len(tasks):
        notes.append(f"{counted(gone, 'task')} of the run left out: not in the suite any more.")
    if moved := [task for task in tasks if tasks[task].setup != now[task].setup]:
        notes.append(
            f"{counted(len(moved), 'task')} (first: {moved[0]}) ran with another prompt, state or "
            "tools than the suite has now; the new expectations may not fit those episodes."
        )
    return tasks, notes
