"""Grading a stored run again, against a suite whose expectations have been fixed."""

import dataclasses
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from misstep.core.errors import InputError, RunStopped
from misstep.core.records import Episode
from misstep.core.settings import Settings
from misstep.core.values import counted
from misstep.episodes.suite import Fingerprint, Suite
from misstep.episodes.twins import task_of, with_twins
from misstep.models.pool import ModelPool
from misstep.running.assess import Assessor
from misstep.running.header import new_header
from misstep.running.importing import graded_at_once, import_traces
from misstep.running.naming import fresh_path
from misstep.running.progress import Progress
from misstep.running.runfile import RunFile
from misstep.running.scheduler import for_each
from misstep.suites.find import load_suite, portable_source

# The fields of the header that tell how the episodes were played.
_KEPT = ("code", "folder", "spent", "tools", "label", "shared")


async def regrade_run(
    earlier: Path,
    source: str | None,
    changes: Mapping[str, Any],
    out: Path | None,
    progress: Progress,
) -> Path:
    """Write a new run file with the same episodes, graded anew. `changes` replaces settings."""
    with closing(RunFile(earlier)) as old:
        settings = _changed(old.header.settings, changes)
        if old.header.source is None:
            source = source or old.header.graded_against
            return await import_traces([earlier], source, settings, out, progress)
        if changes.get("task"):
            raise InputError(f"--task pairs traces with a task; the episodes of {earlier} have one")
        source = source or old.header.source
        suite = load_suite(source, settings)
        tasks, notes = _shared_tasks(old.tasks(), suite, settings)
        header = new_header(suite.name, portable_source(source), settings, tasks)
        for name in _KEPT:
            setattr(header, name, getattr(old.header, name))
        dropped = sum(ticket.task not in tasks for ticket in old.outcomes())
        header.planned, header.notes = old.header.planned - dropped, notes
        if not (settings.task or settings.limit):
            header.absent = [task for task in suite.fingerprints if task not in tasks]
        path = out or fresh_path(suite.name)
        RunFile.create(path, header, tasks)
        with RunFile.writing(path) as run:
            progress.start(path, header.planned)
            episodes = (episode for episode in old.episodes() if episode.task in tasks)
            await _regrade(episodes, suite, run, progress)
    return path


async def _regrade(
    episodes: Iterable[Episode], suite: Suite, run: RunFile, progress: Progress
) -> None:
    settings = run.header.settings
    async with ModelPool(settings) as models:
        assessor = Assessor(suite, settings, models)

        async def regrade(episode: Episode) -> None:
            episode.tags = {}
            await assessor.assess(task_of(suite, episode.task, settings), episode)
            run.save(episode)
            if run.header.take_notes(episode.notes):
                run.save_header()
            progress.advance(episode)

        try:
            await for_each(episodes, regrade, graded_at_once(suite, settings))
        except RunStopped as error:
            run.header.stopped = str(error)
            run.save_header()


def _changed(stored: Settings, changes: Mapping[str, Any]) -> Settings:
    if changes.get("judge_model", stored.judge_model) != stored.judge_model:
        stored = dataclasses.replace(stored, judge_price=None)  # it was the other judge's
    options = stored.options | changes.get("options", {})
    return dataclasses.replace(stored, **{**changes, "options": options})


def _shared_tasks(
    stored: Mapping[str, Fingerprint], suite: Suite, settings: Settings
) -> tuple[dict[str, Fingerprint], list[str]]:
    """The stored tasks that the suite still has, and notes on those that differ."""
    now = with_twins(suite.fingerprints, settings)
    # The episodes were played under the old set-up, so that half of the fingerprint stays.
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
