"""`misstep grade`."""

from pathlib import Path

from misstep.cli.options import Closing
from misstep.cli.output import finish
from misstep.cli.progress import run_job
from misstep.running.regrade import regrade_run


def grade(
    run: Path,
    /,
    *,
    suite: str | None = None,
    out: Path | None = None,
    closing: Closing | None = None,
) -> int:
    """Grade a run's episodes again, into a new run file, without running the agent.

    Args:
        run: The earlier run file. It is not changed.
        suite: The suite to grade against. Default: the run's own, as it is now.
        out: The run file to create. Default: a fresh name under runs/.
    """
    path = run_job(lambda progress: regrade_run(run, suite, {}, out, progress))
    return finish(path, closing or Closing())
