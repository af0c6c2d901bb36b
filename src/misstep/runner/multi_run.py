"""Several models or agents on one suite, with or without stopping a clear loser early."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple

from misstep.core.settings import Settings
from misstep.core.stats import shuffled_tasks
from misstep.core.task import UNFAMILIAR_SUFFIX, EpisodeKey
from misstep.runner.run import PreparedRun, Progress, RunWriter, episode_concurrency, prepare_run
from misstep.runner.runfile import RunFile, new_run_path, refuse_existing

# Given the runs that are still going: for each, why it should stop, if it should.
StopRule = Callable[[Sequence[RunFile]], Sequence[str | None]]


class RunConfig(NamedTuple):
    settings: Settings
    name: str  # for its file
    label: str = ""  # what sets it apart, beside its model and agent


class EarlyStopping(NamedTuple):
    referee: StopRule
    rivals: int


async def run_many(
    source: str,
    entrants: Sequence[RunConfig],
    out: Path | None,
    progress: Progress,
    check: Callable[[Sequence[PreparedRun]], None],
    rules: EarlyStopping | None,
) -> list[Path]:
    """One run file each. Every entrant is checked before any file is made or any money spent."""
    async with AsyncExitStack() as stack:
        jobs = [await stack.enter_async_context(prepare_run(source, e.settings)) for e in entrants]
        check(jobs)
        paths = _run_paths(out or new_run_path(jobs[0].suite.name), entrants)
        recorders = []
        for job, path, entrant in zip(jobs, paths, entrants, strict=True):
            job.header.label, job.header.rivals = entrant.label, rules.rivals if rules else 0
            RunFile.create(path, job.header, job.tasks)
            run = stack.enter_context(RunFile.writing(path))
            recorders.append(RunWriter(run, job.suite, job.crew, progress))
        progress.start(paths[0], sum(len(job.tickets) for job in jobs))
        progress.others = paths[1:]
        if rules:
            await _run_in_rounds(recorders, _round_keys(jobs[0]), rules.referee)
        else:
            for job, recorder in zip(jobs, recorders, strict=True):
                await recorder.record(job.tickets)
    return paths


def _run_paths(out: Path, entrants: Sequence[RunConfig]) -> list[Path]:
    slugs = [re.sub(r"[^\w.]+", "-", entrant.name).strip("-.")[-60:] for entrant in entrants]
    names = [f"{out.stem}-{n}-{slug}{out.suffix or '.db'}" for n, slug in enumerate(slugs, 1)]
    paths = [out.parent / name for name in names] if len(entrants) > 1 else [out]
    for path in paths:
        refuse_existing(path)
    return paths


def rounds(tasks: int, trials: int, first: int) -> list[tuple[int, range]]:
    """Which trial of which tasks each round plays. Rounds grow, so a long race is judged seldom."""
    found, done = [], 0
    while done < tasks:
        end = min(tasks, done + max(first, done // 10))
        found.append((0, range(done, end)))
        done = end
    return found + [(trial, range(tasks)) for trial in range(1, trials)]


def _round_keys(job: PreparedRun) -> list[list[EpisodeKey]]:
    """Each round's episodes. A task's faults and its twin are played together."""
    settings = job.header.settings
    tickets: dict[tuple[str, int], list[EpisodeKey]] = defaultdict(list)
    for ticket in job.tickets:
        tickets[ticket.task.removesuffix(UNFAMILIAR_SUFFIX), ticket.trial].append(ticket)
    order = shuffled_tasks({task for task, _ in tickets}, settings.seed)
    first = math.ceil(episode_concurrency(job.suite, settings) * len(tickets) / len(job.tickets))
    return [
        [ticket for place in places for ticket in tickets[order[place], trial]]
        for trial, places in rounds(len(order), settings.trials, first)
    ]


async def _run_in_rounds(
    lanes: list[RunWriter], batches: list[list[EpisodeKey]], referee: StopRule
) -> None:
    """All play the same episodes before the referee looks."""
    for tickets in batches:
        for lane in _still_running(lanes):
            await lane.record(tickets)
        runs = [lane.run for lane in _still_running(lanes)]
        if runs and tickets is not batches[-1]:
            for run, reason in zip(runs, referee(runs), strict=True):
                run.header.stopped = reason
                run.save_header()


def _still_running(lanes: list[RunWriter]) -> list[RunWriter]:
    return [lane for lane in lanes if not lane.run.header.stopped]
