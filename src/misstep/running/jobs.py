"""Starting a run, and resuming one."""

import dataclasses
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, chdir, suppress
from datetime import UTC, datetime
from importlib import metadata
from itertools import count
from pathlib import Path
from typing import Any

from misstep import plugins
from misstep.agents.stage import AgentFactory
from misstep.core.errors import InputError, RunStopped, unknown
from misstep.core.settings import Settings
from misstep.core.tasks import SOLO_TWIN, Ticket
from misstep.core.values import counted, digest
from misstep.episodes import pooling
from misstep.episodes.play import Cast
from misstep.episodes.suite import Fingerprint, Suite
from misstep.models.pool import ModelPool
from misstep.running.progress import Progress
from misstep.running.runfile import Header, RunFile, refuse_existing
from misstep.running.scheduler import Scheduler
from misstep.running.tickets import tickets_for
from misstep.suites.find import load_suite, portable_source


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
    suite = load_suite(source, settings)
    if settings.faults is None:
        settings = dataclasses.replace(settings, faults=suite.default_faults)
    tasks = chosen_tasks(suite, settings)
    tickets = tickets_for(list(tasks), settings)
    models = ModelPool(settings)
    async with models, casting(suite, list(tasks), settings, models, start) as cast:
        path = out or fresh_path(suite.name)
        header = new_header(suite.name, portable_source(source), settings, tasks)
        header.planned = len(tickets)
        RunFile.create(path, header, tasks)
        with RunFile.writing(path) as run:
            await _work(run, tickets, cast, models, progress)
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
        with chdir(header.folder if Path(header.folder).is_dir() else "."):
            suite = load_suite(header.source, settings)
            _refuse_changed(tasks, suite, path)
            header.stopped = None
            if not tickets:
                run.save_header()
                return
            ids = list(dict.fromkeys(ticket.task for ticket in tickets))
            spent = max(header.spent, sum(r.scores.metrics.get("cost", 0) for r in run.rows()))
            models = ModelPool(settings, spent)
            async with models, casting(suite, ids, settings, models) as cast:
                await _work(run, tickets, cast, models, progress)


@asynccontextmanager
async def casting(
    suite: Suite,
    ids: list[str],
    settings: Settings,
    models: ModelPool,
    start: AgentFactory | None = None,
) -> AsyncIterator[Cast]:
    name, _, argument = settings.agent.partition(":")
    start = start or plugins.find("agents", name)
    if start is None:
        raise InputError(unknown("agent", name, plugins.names("agents")))
    pooling.check(settings)
    await suite.prepare(ids, settings, models)
    async with start(argument, settings, models) as agent:
        yield Cast(suite, agent, settings, models)


async def _work(
    run: RunFile, tickets: list[Ticket], cast: Cast, models: ModelPool, progress: Progress
) -> None:
    try:
        await Scheduler(cast, run, progress).run_all(tickets)
    except RunStopped as error:
        run.header.stopped = str(error)
        progress.warn(f"The run stopped early: {error}")
    finally:
        run.header.spent = models.budget.spent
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
    return {task: known[task] for task in ids}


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
    return next(path for path in names if not path.exists())


def _refuse_changed(stored: Mapping[str, Fingerprint], suite: Suite, path: Path) -> None:
    now = suite.fingerprints
    changed = [task for task, fingerprint in stored.items() if now.get(task) != fingerprint]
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
