"""`misstep report`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from misstep.cli.options import Closing
from misstep.cli.output import finish


def report(
    run: Path,
    /,
    *,
    everything: Annotated[bool, Parameter(name="--all")] = False,
    closing: Closing | None = None,
) -> int:
    """Print a run's summary.

    Args:
        run: The run file.
        everything: List every failure and every slice.
    """
    return finish(run, closing or Closing(), everything=everything)
