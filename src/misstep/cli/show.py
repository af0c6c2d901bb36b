"""`misstep show`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from misstep.cli.options import AsJson
from misstep.cli.output import display, print_json
from misstep.cli.progress import run_job
from misstep.core.errors import InputError, unknown
from misstep.core.records import Episode
from misstep.core.values import counted
from misstep.reports.transcript import episode_view
from misstep.running.header import Header
from misstep.running.runfile import RunFile


def show(
    run: Path,
    task: str,
    /,
    *,
    trial: int | None = None,
    faults: str | None = None,
    everything: Annotated[bool, Parameter(name="--all")] = False,
    rerun: bool = False,
    as_json: AsJson = False,
) -> None:
    """Print one episode, with its misstep marked: the task's first failure, unless you choose.

    Args:
        run: The run file.
        task: The task's id.
        trial: The trial, counted from 0.
        faults: The fault condition, such as P1.
        everything: Do not shorten long texts.
        rerun: Repair the misstep, run the agent on from there, and print that episode instead.
    """
    with closing(RunFile(run)) as file:
        if task not in (tasks := file.tasks()):
            raise InputError(f"{run}: {unknown('task', task, tasks)}")
        stored, header = list(file.episodes(task)), file.header
    chosen = [e for e in stored if trial in (None, e.trial) and faults in (None, e.faults)]
    if not chosen:
        have = ", ".join(f"trial {e.trial} under {e.faults}" for e in stored[:10]) or "none"
        raise InputError(f"{run} has no such episode of {task}; it has {have}")
    episode = next((e for e in chosen if e.outcome == "failed"), chosen[0])
    if rerun:
        episode, chosen = _rerun(header, episode, quiet=as_json), []
    if as_json:
        return print_json(episode)
    display(episode_view(episode, everything=everything))
    if len(chosen) > 1:
        print(f"This task has {counted(len(stored), 'episode')}; choose with --trial or --faults.")
    return None


def _rerun(header: Header, episode: Episode, quiet: bool) -> Episode:
    from misstep.running.rerun import rerun

    again = run_job(lambda _: rerun(header, episode), resumable=False)
    if episode.misstep and not quiet:
        start = "its repair" if episode.misstep.repair else "just before it"
        print(f"The misstep was step {episode.misstep.event}. The agent ran on from {start}.")
        if header.settings.agent.startswith("python:"):
            print("Its function starts afresh, and finds the steps so far in ctx.history.")
    return again
