"""Several models or agents on one suite, with or without stopping a clear loser early."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple

from misstep.core.sequential import racing_order
from misstep.core.settings import Settings
from misstep.core.tasks import UNFAMILIAR_TWIN, Ticket
from misstep.running.jobs import Prepared, prepared
from misstep.running.naming import fresh_path, refuse_existing
from misstep.running.progress import Progress
from misstep.running.recorder import Recorder
from misstep.running.runfile import RunFile
from misstep.running.scheduler import concurrency

# Given the runs that are still going: for each, why it should stop, if it should.
Referee = Callable[[Sequence[RunFile]], Sequence[str | None]]


class Entrant(NamedTuple):
    settings: Settings
    name: str  # for its file
    label: str = ""  # what sets it apart, beside its model and agent


class Rules(NamedTuple):
    referee: Referee
    rivals: int


async def run_many(
    source: str,
    entrants: Sequence[Entrant],
    out: Path | None,
    progress: Progress,
    check: Callable[[Sequence[Prepared]], None],
    rules: Rules | None,
) -> list[Path]:
    """One run file each. Every entrant is checked before any file is made or any money spent."""
    async with AsyncExitStack() as stack:
        jobs = [await stack.enter_async_context(prepared(source, e.settings)) for e in entrants]
        check(jobs)
        paths = _paths(out or fresh_path(jobs[0].suite.name), entrants)
        recorders = []
        for job, path, entrant in zip(jobs, paths, entrants, strict=True):
            job.header.label, job.header.rivals = entrant.label, rules.rivals if rules else 0
            RunFile.create(path, job.header, job.tasks)
            run = stack.enter_context(RunFile.writing(path))
            recorders.append(Recorder(run, job.suite, job.crew, progress))
        progress.start(paths[0], sum(len(job.tickets) for job in jobs))
        progress.others = paths[1:]
        if rules:
            await _race(recorders, _batches(jobs[0]), rules.referee)
        else:
            for job, recorder in zip(jobs, recorders, strict=True):
                await recorder.record(job.tickets)
    return paths


def _paths(out: Path, entrants: Sequence[Entrant]) -> list[Path]:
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


def _batches(job: Prepared) -> list[list[Ticket]]:
    """Each round's episodes. A task's faults and its twin are played together."""
    settings = job.header.settings
    tickets: dict[tuple[str, int], list[Ticket]] = defaultdict(list)
    for ticket in job.tickets:
        tickets[ticket.task.removesuffix(UNFAMILIAR_TWIN), ticket.trial].append(ticket)
    order = racing_order({task for task, _ in tickets}, settings.seed)
    first = math.ceil(concurrency(job.suite, settings) * len(tickets) / len(job.tickets))
    return [
        [ticket for place in places for ticket in tickets[order[place], trial]]
        for trial, places in rounds(len(order), settings.trials, first)
    ]


async def _race(lanes: list[Recorder], batches: list[list[Ticket]], referee: Referee) -> None:
    """All play the same episodes before the referee looks."""
    for tickets in batches:
        for lane in _going(lanes):
            await lane.record(tickets)
        runs = [lane.run for lane in _going(lanes)]
        if runs and tickets is not batches[-1]:
            for run, reason in zip(runs, referee(runs), strict=True):
                run.header.stopped = reason
                run.save_header()


def _going(lanes: list[Recorder]) -> list[Recorder]:
    return [lane for lane in lanes if not lane.run.header.stopped]
