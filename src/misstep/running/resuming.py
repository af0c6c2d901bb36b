"""Carrying on a run that is incomplete."""

import dataclasses
from collections.abc import Mapping
from contextlib import chdir
from pathlib import Path
from typing import Any

from misstep.core.errors import InputError
from misstep.core.values import counted
from misstep.episodes.suite import Fingerprint
from misstep.episodes.twins import with_twins
from misstep.running.code_files import refuse_edited
from misstep.running.jobs import crew_for
from misstep.running.progress import Progress
from misstep.running.recorder import Recorder
from misstep.running.runfile import RunFile
from misstep.running.tickets import tickets_for
from misstep.suites.find import load_suite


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
            refuse_edited(header.code)
            ids = list(dict.fromkeys(ticket.task for ticket in tickets))
            spent = max(header.spent, sum(r.scores.metrics.get("cost", 0) for r in run.rows()))
            async with crew_for(header.source, suite, ids, settings, spent) as crew:
                progress.start(run.path, len(tickets))
                await Recorder(run, suite, crew, progress).record(tickets)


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
