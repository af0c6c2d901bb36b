"""The commands that display stored runs: `report`, `show` and `view`."""

import os
import sys
import threading
import webbrowser
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from misstep.agents import agent_traits
from misstep.analysis.results import load_results, results_of, write_baseline
from misstep.analysis.scaling import scaling
from misstep.analysis.summary import summarize
from misstep.analysis.unclear import unclear_statement_of
from misstep.cli.options import AsJson, OutputOptions
from misstep.cli.output import display, print_json, print_sections, run_with_progress
from misstep.cli.process import DONE, INCOMPLETE
from misstep.cli.summary import Verbosity, print_summary
from misstep.cli.tables import report_tables
from misstep.core.errors import InputError, unknown
from misstep.core.records import Episode
from misstep.core.terminal import printable
from misstep.core.values import counted
from misstep.reports.comparison import scaling_sections
from misstep.reports.transcript import episode_view
from misstep.runner.runfile import RunFile, RunHeader, is_run_file

MAX_RECENT_RUNS = 20


def report(
    run: Path,
    /,
    *others: Path,
    everything: Annotated[bool, Parameter(name="--all")] = False,
    tables: bool = False,
    size: list[str] | None = None,
    html: Path | None = None,
    scorecard: bool = False,
    save_baseline: Path | None = None,
    output: OutputOptions | None = None,
) -> int:
    """Print a run's summary; for several, the slope of success and recovery against model size.

    Args:
        run: The run file.
        others: Runs of the same suite with models of other sizes.
        everything: List every failure and every slice.
        tables: Print only the tables, of any runs or baselines. --metric, --by and --csv imply it.
        size: Each run's parameter count, in order, such as 7B. Default: from the model's name.
        html: Write the runs as one page that works offline.
        scorecard: Add the scorecard on nine dimensions.
        save_baseline: Write a small file that `misstep compare` takes in place of the run.
    """
    output = output or OutputOptions()
    if tables or output.asks_for_table:
        is_judged = output.junit or output.volume or output.bounds.are_set
        if is_judged or size or html or scorecard or save_baseline:
            raise InputError(
                "with tables, report takes only --metric, --by, --csv, --json and --markdown"
            )
        return report_tables([run, *others], output)
    if (others or size) and (
        scorecard or save_baseline or output != OutputOptions(as_json=output.as_json)
    ):
        raise InputError(
            "with several runs, report takes only --size, --json and --html, or else --tables"
        )
    if save_baseline:
        write_baseline(load_results(run), save_baseline)
    if html:
        from misstep.reports.html.page import write_html

        write_html([run, *others], html)
    if (html or save_baseline) and output == OutputOptions() and not scorecard:
        return DONE
    if others or size:
        sizes = [part for given in size or () for part in given.split(",")]
        return _print_scaling([run, *others], sizes, output)
    return print_summary(
        run, output, Verbosity(tables=True, everything=everything, scorecard=scorecard)
    )


def _print_scaling(paths: list[Path], sizes: list[str], output: OutputOptions) -> int:
    """Print how success changes with the size of the runs' models."""
    summaries = []
    for path in paths:
        with closing(RunFile(path)) as run:
            summaries.append(summarize(run))
    found = scaling(summaries, sizes)
    if output.as_json:
        print_json(found)
    else:
        print_sections(scaling_sections(found), output)
    return DONE if found.complete else INCOMPLETE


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
        chosen = choose_episodes(file, task, trial, faults)
        stored, header = list(file.episodes(task)), file.header
    episode = chosen[0]
    if rerun:
        episode, chosen = _rerun(header, episode, quiet=as_json), []
    if as_json:
        return print_json(episode)
    display(episode_view(episode, everything=everything))
    if not rerun and any(each.is_unclear for each in stored):
        with closing(RunFile(run)) as file:
            print(printable(unclear_statement_of(results_of(file))))
    if len(chosen) > 1:
        print(f"This task has {counted(len(stored), 'episode')}; choose with --trial or --faults.")
    return None


def choose_episodes(
    run: RunFile, task: str, trial: int | None, faults: str | None
) -> list[Episode]:
    """Return the task's episodes that fit `--trial` and `--faults`: failed, unclear, the rest."""
    if task not in (tasks := run.tasks()):
        raise InputError(f"{run.path}: {unknown('task', task, tasks)}")
    stored = list(run.episodes(task))
    chosen = [e for e in stored if trial in (None, e.trial) and faults in (None, e.faults)]
    if not chosen:
        have = ", ".join(f"trial {e.trial} under {e.faults}" for e in stored[:10]) or "none"
        raise InputError(f"{run.path} has no such episode of {task}; it has {have}")
    return sorted(chosen, key=lambda e: (e.outcome != "failed", not e.is_unclear))


def _rerun(header: RunHeader, episode: Episode, quiet: bool) -> Episode:
    """Run the agent on from the repaired misstep, and return that episode."""
    from misstep.runner.rerun import rerun_from_misstep, rerun_start

    again = run_with_progress(lambda _: rerun_from_misstep(header, episode), resumable=False)
    if episode.misstep and not quiet:
        step, repair = rerun_start(episode.misstep)
        start = "the repair of step" if repair else "just before step"
        print(
            f"The misstep was step {episode.misstep.event}. The agent ran on from {start} {step}."
        )
        if agent_traits(header.settings.agent).argument == "function" and not episode.own_tools:
            print("Its function starts afresh, and begins again unless it reads ctx.history.")
    return again


def view(
    *runs: Path,
    port: int | None = None,
    browser: Annotated[bool, Parameter(negative="--no-browser")] = True,
) -> None:
    """Browse runs in a browser. A run that is still going is followed as it grows.

    Args:
        runs: The run files, the base first. Default: the 20 newest under runs/, each compared with
            the one before it.
        port: The port, on 127.0.0.1. Default: the same one each time, if it is free.
        browser: Open the page in your browser.
    """
    from misstep.reports.html.documents import named_runs
    from misstep.reports.html.server import Viewer

    named = named_runs(runs or _recent_runs(Path("runs")))
    with Viewer(named, port, by_age=not runs) as viewer, suppress(KeyboardInterrupt):
        print(f"Showing {counted(len(named), 'run')} at {viewer.url} (Ctrl-C stops)", flush=True)
        threading.Thread(target=viewer.read_ahead, daemon=True).start()
        if browser and _has_screen():
            threading.Thread(target=webbrowser.open, args=[viewer.url], daemon=True).start()
        viewer.wait()


def _recent_runs(folder: Path) -> list[Path]:
    """Return the newest runs, in the order of their starts, the latest first."""
    found = [path for path in folder.glob("*.db") if is_run_file(path)]
    if not found:
        raise InputError(f"there is no run under {folder}/; name one: misstep view RUN")
    recent = sorted(found, key=lambda path: -path.stat().st_mtime)[:MAX_RECENT_RUNS]
    return sorted(recent, key=_created, reverse=True)


def _created(path: Path) -> str:
    with closing(RunFile(path)) as run:
        return run.header.created


def _has_screen() -> bool:
    """Return whether a graphical browser can open. A text browser could not show the page."""
    names = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    return sys.platform != "linux" or any(map(os.environ.get, names))
