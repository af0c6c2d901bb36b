"""Starting a run."""

import dataclasses
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from misstep.agents.stage import AgentFactory
from misstep.core.errors import InputError
from misstep.core.settings import Settings
from misstep.core.tasks import Ticket
from misstep.episodes.suite import Fingerprint, Suite
from misstep.running.code_files import code_digests
from misstep.running.crew import Crew, local_crew
from misstep.running.header import Header, new_header
from misstep.running.naming import fresh_path, refuse_existing
from misstep.running.progress import Progress
from misstep.running.recorder import Recorder
from misstep.running.runfile import RunFile
from misstep.running.tickets import chosen_tasks, tickets_for, without_twins
from misstep.suites.find import load_suite, portable_source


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
    tasks, code = chosen_tasks(suite, settings), code_digests(settings.agent)
    tickets = tickets_for(list(tasks), settings)
    async with crew_for(source, suite, list(tasks), settings, start=start) as crew:
        header = new_header(suite.name, portable_source(source), settings, tasks)
        header.planned, header.shared, header.code = len(tickets), dict(suite.shared), code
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
            await Recorder(run, job.suite, job.crew, progress).record(job.tickets)
    return path


def crew_for(
    source: str,
    suite: Suite,
    ids: list[str],
    settings: Settings,
    spent: float = 0.0,
    start: AgentFactory | None = None,
) -> AbstractAsyncContextManager[Crew]:
    ids = without_twins(ids)
    if start or not (settings.workers or settings.scheduler):
        return local_crew(suite, ids, settings, spent, start)
    if not find_spec("distributed"):
        raise InputError(
            "--workers and --scheduler need the `dask` extra: "
            "run pip install '.[dask]' in Misstep's checkout"
        )
    from misstep.running.cluster.client import cluster_crew

    return cluster_crew(source, suite, ids, settings, spent)
