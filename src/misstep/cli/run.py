"""`misstep run`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from misstep.cli.entrants import Field, entrants_of
from misstep.cli.options import Closing, Contest, SuiteOptions, parse_options
from misstep.cli.output import print_json, print_sections
from misstep.cli.progress import run_job
from misstep.cli.quiet import prints_to_stderr
from misstep.cli.status import DONE
from misstep.cli.summary import finish
from misstep.core.errors import InputError
from misstep.core.settings import Settings
from misstep.running.jobs import start_run
from misstep.running.race import Entrant

_SINGLE = "^(?!(options|model|agent|price)$)"  # the settings that `Field` and -o do not give


def run(
    suite: str = "shop",
    /,
    *,
    field: Field | None = None,
    settings: Annotated[Settings | None, Parameter(name="*", parse=_SINGLE)] = None,
    option: SuiteOptions = None,
    out: Path | None = None,
    dry_run: bool = False,
    contest: Contest | None = None,
    closing: Closing | None = None,
) -> int:
    """Run an agent on a suite, and say where it went wrong.

    Args:
        suite: A suite file, a folder that holds suite.yaml, or a name from `misstep suites`.
        out: The run file to create; for several, how their names begin. Default: under runs/.
        dry_run: Estimate the calls and the cost, and run nothing.
    """
    shared = dataclasses.replace(settings or Settings(), options=parse_options(option))
    entrants = entrants_of(field or Field(), shared)
    how, contest = closing or Closing(), contest or Contest()
    if dry_run:
        return _dry_run(suite, entrants, how)
    if len(entrants) > 1 or contest.baseline:
        from misstep.cli.contest import run_and_compare

        return run_and_compare(suite, entrants, out, contest, how)
    if contest != Contest():
        raise InputError("there is nothing to compare: give --baseline, or a second --model")
    path = run_job(lambda progress: start_run(suite, entrants[0].settings, out, progress))
    return finish(path, how)


def _dry_run(suite: str, entrants: Sequence[Entrant], how: Closing) -> int:
    from misstep.reports.costs import forecast_section
    from misstep.running.forecast import forecast

    if how.junit:
        raise InputError("a dry run has no tests to write as JUnit")
    with prints_to_stderr():  # a suite's code may print as it loads
        forecasts = [forecast(suite, entrant.settings, entrant.label) for entrant in entrants]
    if how.as_json:
        print_json({"format": 1, "dry_run": forecasts})
    else:
        print_sections([forecast_section(forecasts, how.volume)], how)
    return DONE
