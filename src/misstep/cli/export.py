"""`misstep export`."""

import sys
from contextlib import chdir, closing
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from misstep.cli.output import write_bytes
from misstep.cli.quiet import prints_to_stderr
from misstep.core.errors import InputError, unknown
from misstep.episodes.suite import Suite
from misstep.running.runfile import RunFile
from misstep.running.streams import is_unread
from misstep.suites.find import load_suite
from misstep.traces.adk import eval_set_suite
from misstep.traces.exporters import find_exporter
from misstep.traces.formats import Export, NoSuite


def export(
    run: Path,
    /,
    *,
    form: Annotated[str, Parameter(name="--format")] = "jsonl",
    task: tuple[str, ...] = (),
) -> None:
    """Print a run's episodes, as JSON Lines or another format.

    Args:
        run: The run file.
        form: jsonl, atif, openai, otlp, csv, tasks (regression tasks), finetune, preferences,
            or a benchmark's name.
        task: Only this task's episodes. Repeatable.
    """
    exporter = find_exporter(form)
    with closing(RunFile(run)) as file:
        known = file.tasks() if task else {}
        if stray := [name for name in task if name not in known]:
            raise InputError(f"{run}: {unknown('task', stray[0], known)}")
        episodes = chain.from_iterable(map(file.episodes, task or [None]))
        load = cache(lambda: _suite_of(file))
        header = file.header
        for chunk in exporter(Export(header.suite, header.settings, episodes, load, file.tasks)):
            write_bytes(chunk)
            if is_unread(sys.stdout):
                break


def _suite_of(run: RunFile) -> Suite:
    header = run.header
    source = header.source or header.graded_against
    if source is None:
        raise NoSuite(f"{run.path} was graded against no suite, and this format needs one")
    with chdir(header.home), prints_to_stderr():
        try:
            eval_set = None if header.source else eval_set_suite(Path(source))
            return eval_set or load_suite(source, header.settings)
        except InputError as error:
            raise InputError(f"the suite of {run.path} cannot be loaded: {error}") from None
