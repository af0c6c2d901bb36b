"""`misstep export`."""

from contextlib import closing
from pathlib import Path

from misstep.cli.output import write_bytes
from misstep.core.values import encode
from misstep.running.runfile import RunFile


def export(run: Path, /) -> None:
    """Print a run's episodes as JSON Lines.

    Args:
        run: The run file.
    """
    with closing(RunFile(run)) as file:
        for episode in file.episodes():
            write_bytes(encode(episode) + b"\n")
