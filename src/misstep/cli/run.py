"""`misstep run`."""

import dataclasses
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from misstep.cli.options import Closing, SuiteOptions, parse_options
from misstep.cli.output import finish
from misstep.cli.progress import run_job
from misstep.core.settings import Settings
from misstep.running.jobs import start_run


def run(
    suite: str = "shop",
    /,
    *,
    settings: Annotated[Settings | None, Parameter(name="*", parse="^(?!options$)")] = None,
    option: SuiteOptions = None,
    out: Path | None = None,
    closing: Closing | None = None,
) -> int:
    """Run an agent on a suite, and say where it went wrong.

    Args:
        suite: A suite file, a folder that holds suite.yaml, or a name from `misstep suites`.
        out: The run file to create. Default: a fresh name under runs/.
    """
    chosen = dataclasses.replace(settings or Settings(), options=parse_options(option))
    path = run_job(lambda progress: start_run(suite, chosen, out, progress))
    return finish(path, closing or Closing())
