"""Files that a suite file names."""

import os
from contextlib import suppress
from pathlib import Path

from misstep.core.errors import Invalid, Location, unknown
from misstep.core.values import shorten


def beside(folder: Path, name: str) -> Path:
    """A name written with either kind of slash, or with `~`, relative to the suite's folder."""
    return folder / os.path.expanduser(name.replace("\\", "/"))  # noqa: PTH111 (Path's raises)


def existing_file(name: str, folder: Path, at: Location) -> Path:
    path = beside(folder, name)
    neighbours = []
    with suppress(OSError, ValueError):  # a name that no file can have
        if path.is_file():
            return path
        neighbours = [other.name for other in path.parent.iterdir() if other.suffix == path.suffix]
    problem = unknown("file", shorten(path.name), neighbours)
    raise Invalid(at, f"in {shorten(str(path.parent), 300)}: {problem}")
