"""Starting a run, and resuming one."""

import dataclasses
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, chdir, suppress
from datetime import UTC, datetime
from importlib import metadata
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from misstep.agents.stage import AgentFactory
from misstep.core.errors import InputError, RunStopped, unknown
from misstep.core.settings import Settings
from misstep.core.tasks import SOLO_TWIN, UNFAMILIAR_TWIN, Ticket
from misstep.core.values import counted, digest
from misstep.episodes.suite import Fingerprint, Suite
from misstep.episodes.twins import with_twins
from misstep.running.assess import was_played_out
from misstep.running.crew import Crew, Done, Work, local_crew
from misstep.running.progress import Progress
from misstep.running.runfile import Header, RunFile, refuse_existing
from misstep.running.scheduler import concurrency
from misstep.running.tickets import tickets_for
from misstep.suites.find import load_suite, portable_source

OUTAGE_STREAK = 50  # episodes in a row that could not reach their model


class Prepared(NamedTuple):
    """A run that is ready to begin, and has no file yet."""

    suite: Suite
    tasks: dict[str, Fingerprint]
    tickets: list[Ticket]
    header: Header
    crew: Crew


@asynccontextmanager
async def prepared(
    source: str, settings: Settings, start: AgentFactory | None = None
) -> AsyncIterator[Prepared]:
    suite = load_suite(source, settings)
    if settings.faults is None:
        settings = dataclasses.replace(settings, faults=suite.default_faults)
    tasks = chosen_tasks(suite, settings)
    tickets = tickets_for(list(tasks), settings)
    async with _crew(source, suite, list(tasks), settings, start=start) as crew:
        header = new_header(suite.name, portable_source(source), settings, tasks)
        header.planned, header.shared = len(tickets), dict(suite.shared)
        header.tools = {t.name: t.writes for t in suite.source.tools.values() if t.actor == "agent"}
        yield Prepared(suite, tasks, tickets, header, crew)


async def start_run(
    source: str,
    settings: Settings,
    out: Path | None,
    progress: Progress,
    start: AgentFactory | None = None,
) -> Path:
    """Run a suite into a new run file. Bad input is refused before the file is made."""
    if out:
        refuse_existing(out)
    async with prepared(source, settings, start) as job:
        path = out or fresh_path(job.suite.name)
        RunFile.create(path, job.header, job.tasks)
        with RunFile.writing(path) as run:
            progress.start(run.path, len(job.tickets))
            await work(run, job.suite, job.tickets, job.crew, progress)
    return path


async def resume_run(path: Path, changes: Mapping[str, Any], progress: Progress) -> None:
    """Run what is missing or errored. `changes` replaces stored settings."""
    with RunFile.writing(path.absolute()) as run:
        header, outcomes, tasks = run.header, run.outcomes(), run.tasks()
        if header.source is None:
            raise InputError(f"{path} holds imported episodes, so there is no agent to run again")
        settings = header.settings = dataclasses.replace(header.settings, **changes)
        planned = tickets_for(list(tasks), settings)
        tickets = [ticket for ticket in planned if outcomes.get(ticket, "errored") == "errored"]
        with chdir(header.home):
            suite = load_suite(header.source, settings)
            _refuse_changed(tasks, with_twins(suite.fingerprints, settings), path)
            header.stopped = None
            if not tickets:
                run.save_header()
                return
            ids = list(dict.fromkeys(ticket.task for ticket in tickets))
            spent = max(header.spent, sum(r.scores.metrics.get("cost", 0) for r in run.rows()))
            async with _crew(header.source, suite, ids, settings, spent) as crew:
                progress.start(run.path, len(tickets))
                await work(run, suite, tickets, crew, progress)


def _crew(
    source: str,
    suite: Suite,
    ids: list[str],
    settings: Settings,
    spent: float = 0.0,
    start: AgentFactory | None = None,
) -> AbstractAsyncContextManager[Crew]:
    ids = list(dict.fromkeys(task.removesuffix(UNFAMILIAR_TWIN) for task in ids))
    if start or not (settings.workers or settings.scheduler):
        return local_crew(suite, ids, settings, spent, start)
    if not find_spec("distributed"):
        raise InputError(
            "--workers and --scheduler need the `dask` extra: "
            "run pip install '.[dask]' in Misstep's checkout"
        )
    from misstep.running.cluster.client import cluster_crew

    return cluster_crew(source, suite, ids, settings, spent)


async def work(
    run: RunFile, suite: Suite, tickets: list[Ticket], crew: Crew, progress: Progress
) -> None:
    played = {
        Ticket(episode.task, episode.trial, episode.faults): episode
        for episode in run.episodes(outcome="errored")
        if was_played_out(episode)
    }

    def keep(done: Done) -> None:
        run.save(done.episode)
        progress.advance(done.episode)
        run.outages = run.outages + 1 if done.outage else 0
        if run.outages >= OUTAGE_STREAK:
            raise RunStopped(f"{run.outages} episodes in a row met an outage: {done.episode.error}")

    try:
        await crew.run(Work(tickets, played, concurrency(suite, run.header.settings)), keep)
    except RunStopped as error:
        run.header.stopped = str(error)
        progress.warn(f"The run stopped early: {error}")
    finally:
        run.header.spent = crew.budget.spent
        with suppress(RunStopped):  # the disk is full, as has been said
            run.save_header()


def chosen_tasks(suite: Suite, settings: Settings) -> dict[str, Fingerprint]:
    known = suite.fingerprints
    for task in settings.task:
        if task not in known:
            raise InputError(f"{suite.name}: {unknown('task', task, known)}")
    wanted = {*settings.task, *(task + SOLO_TWIN for task in settings.task)}
    ids = [task for task in known if not wanted or task in wanted][: settings.limit]
    if not ids:
        raise InputError(f"{suite.name} has no tasks, so there is nothing to measure")
    return with_twins({task: known[task] for task in ids}, settings)


def new_header(
    suite: str, source: str | None, settings: Settings, tasks: Mapping[str, Fingerprint]
) -> Header:
    return Header(
        suite=suite,
        source=source,
        fingerprint=digest(dict(tasks)),
        settings=settings,
        folder=str(Path.cwd()),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        version=metadata.version("misstep"),
    )


def fresh_path(suite: str) -> Path:
    stem = re.sub(r"\W+", "-", suite).strip("-")[:60] + datetime.now().strftime("-%Y%m%d-%H%M%S")
    names = (Path("runs", f"{stem}{f'-{n}' if n > 1 else ''}.db") for n in count(1))
    # The files of several runs made at once all begin with the name.
    return next(path for path in names if not any(path.parent.glob(f"{path.stem}*")))


def _refuse_changed(
    stored: Mapping[str, Fingerprint], now: Mapping[str, Fingerprint], path: Path
) -> None:
    changed = [
        task
        for task, old in stored.items()
        if task not in now or (now[task].setup, now[task].checks) != (old.setup, old.checks)
    ]
    if not changed:
        return
    only_checks = all(task in now and now[task].setup == stored[task].setup for task in changed)
    fix = (
        f"Only what is expected differs, so regrade with: misstep grade {path} --suite SUITE"
        if only_checks
        else "Restore the suite, or start a new run"
    )
    names = ", ".join(changed[:5]) + (", …" if len(changed) > 5 else "")
    raise InputError(f"{counted(len(changed), 'task')} changed since this run ({names}). {fix}")
