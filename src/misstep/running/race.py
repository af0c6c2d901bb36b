"""Several models or agents on one suite, with or without stopping a clear loser early."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple

from misstep.core.paired import racing_order
from misstep.core.settings import Settings
from misstep.core.tasks import UNFAMILIAR_TWIN, Ticket
from misstep.running.jobs import Prepared, fresh_path, prepared, work
from misstep.running.progress import Progress
from misstep.running.runfile import RunFile, refuse_existing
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
    rules: Rules | None = None,
    check: Callable[[Prepared], None] | None = None,
) -> list[Path]:
    """One run file each. Every entrant is checked before any file is made or any money spent."""
    async with AsyncExitStack() as stack:
        jobs = [await stack.enter_async_context(prepared(source, e.settings)) for e in entrants]
        if check:
            check(jobs[0])
        paths = _paths(out or fresh_path(jobs[0].suite.name), entrants)
        lanes = []
        for job, path, entrant in zip(jobs, paths, entrants, strict=True):
            job.header.label, job.header.rivals = entrant.label, rules.rivals if rules else 0
            RunFile.create(path, job.header, job.tasks)
            lanes.append((job, stack.enter_context(RunFile.writing(path))))
        progress.start(paths[0], sum(len(job.tickets) for job in jobs))
        progress.others = paths[1:]
        if rules:
            await _race(lanes, rules.referee, progress)
        else:
            for job, run in lanes:
                await work(run, job.suite, job.tickets, job.crew, progress)
    return paths


def _paths(out: Path, entrants: Sequence[Entrant]) -> list[Path]:
    slugs = [re.sub(r"[^\w.]+", "-", entrant.name).strip("-.")[-60:] for entrant in entrants]
    names = [f"{out.stem}-{n}-{slug}{out.suffix or '.db'}" for n, slug in enumerate(slugs, 1)]
    paths = [out.parent / name for name in names] if len(entrants) > 1 else [out]
    for path in paths:
        refuse_existing(path)
    return paths


def rounds(tasks: int, first: int) -> list[range]:
    """Which tasks each round plays. Rounds grow, so that a long race is judged seldom."""
    found, done = [], 0
    while done < tasks:
        found.append(range(done, done := min(tasks, done + max(first, done // 10))))
    return found


async def _race(
    lanes: list[tuple[Prepared, RunFile]], referee: Referee, progress: Progress
) -> None:
    """All play the same few tasks, with every trial, before the referee looks."""
    job = lanes[0][0]
    by_task: dict[str, list[Ticket]] = defaultdict(list)
    for ticket in job.tickets:
        by_task[ticket.task.removesuffix(UNFAMILIAR_TWIN)].append(ticket)
    order = racing_order(by_task, job.header.settings.seed)
    at_once = concurrency(job.suite, job.header.settings)
    for places in rounds(len(order), math.ceil(at_once * len(order) / len(job.tickets))):
        tickets = [ticket for place in places for ticket in by_task[order[place]]]
        for job, run in lanes:
            await work(run, job.suite, tickets, job.crew, progress)
        lanes = [(job, run) for job, run in lanes if not run.header.stopped]
        if lanes and places.stop < len(order):
            for (_, run), reason in zip(lanes, referee([run for _, run in lanes]), strict=True):
                run.header.stopped = reason
                run.save_header()
            lanes = [(job, run) for job, run in lanes if not run.header.stopped]
