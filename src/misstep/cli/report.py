"""`misstep report`."""

import contextlib
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from misstep.analysis.baselines import load_results, write_baseline
from misstep.analysis.scaling import scaling
from misstep.analysis.summary import summarize
from misstep.cli.options import Closing
from misstep.cli.output import print_json, print_sections
from misstep.cli.status import DONE, INCOMPLETE
from misstep.cli.summary import Detail, finish
from misstep.core.errors import InputError
from misstep.reports.scaling import scaling_sections
from misstep.running.runfile import RunFile


def report(
    run: Path,
    /,
    *others: Path,
    everything: Annotated[bool, Parameter(name="--all")] = False,
    size: list[str] | None = None,
    html: Path | None = None,
    scorecard: bool = False,
    save_baseline: Path | None = None,
    closing: Closing | None = None,
) -> int:
    """Print a run's summary; for several, the slope of success and recovery against model size.

    Args:
        run: The run file.
        others: Runs of the same suite with models of other sizes.
        everything: List every failure and every slice.
        size: Each run's parameter count, in order, such as 7B. Default: from the model's name.
        html: Write the runs as one page that works offline.
        scorecard: Add the scorecard on nine dimensions.
        save_baseline: Write a small file that `misstep compare` takes in place of the run.
    """
    how = closing or Closing()
    if (others or size) and (scorecard or save_baseline or how != Closing(as_json=how.as_json)):
        raise InputError("with several runs, report takes only --size, --json and --html")
    if save_baseline:
        write_baseline(load_results(run), save_baseline)
    if html:
        from misstep.reports.html import write_html

        write_html([run, *others], html)
    if (html or save_baseline) and how == Closing() and not scorecard:
        return DONE
    if others or size:
        sizes = [part for given in size or () for part in given.split(",")]
        return _against_size([run, *others], sizes, how)
    return finish(run, how, Detail(tables=True, everything=everything, scorecard=scorecard))


def _against_size(paths: list[Path], sizes: list[str], how: Closing) -> int:
    summaries = []
    for path in paths:
        with contextlib.closing(RunFile(path)) as run:
            summaries.append(summarize(run))
    found = scaling(summaries, sizes)
    if how.as_json:
        print_json(found)
    else:
        print_sections(scaling_sections(found), how)
    return DONE if found.complete else INCOMPLETE
