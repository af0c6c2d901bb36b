"""`misstep show`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from misstep.cli.options import AsJson
from misstep.cli.output import display, print_json
from misstep.core.errors import InputError, unknown
from misstep.core.values import counted
from misstep.reports.transcript import episode_view
from misstep.running.runfile import RunFile


def show(
    run: Path,
    task: str,
    /,
    *,
    trial: int | None = None,
    faults: str | None = None,
    everything: Annotated[bool, Parameter(name="--all")] = False,
    as_json: AsJson = False,
) -> None:
    """Print one episode, with its misstep marked: the task's first failure, unless you choose.

    Args:
        run: The run file.
        task: The task's id.
        trial: The trial, counted from 0.
        faults: The fault condition, such as P1.
        everything: Do not shorten long texts.
    """
    with closing(RunFile(run)) as file:
        if task not in (tasks := file.tasks()):
            raise InputError(f"{run}: {unknown('task', task, tasks)}")
        stored = list(file.episodes(task))
    chosen = [e for e in stored if trial in (None, e.trial) and faults in (None, e.faults)]
    if not chosen:
        have = ", ".join(f"trial {e.trial} under {e.faults}" for e in stored[:10]) or "none"
        raise InputError(f"{run} has no such episode of {task}; it has {have}")
    episode = next((e for e in chosen if e.outcome == "failed"), chosen[0])
    if as_json:
        return print_json(episode)
    display(episode_view(episode, everything=everything))
    if len(chosen) > 1:
        print(f"This task has {counted(len(stored), 'episode')}; choose with --trial or --faults.")
    return None
