"""Files that a suite file names."""

from pathlib import Path

from misstep.core.errors import Invalid, Location, unknown


def beside(folder: Path, name: str) -> Path:
    """A name written with either kind of slash, or with `~`, relative to the suite's folder."""
    return folder / Path(name.replace("\\", "/")).expanduser()


def existing_file(name: str, folder: Path, at: Location) -> Path:
    path = beside(folder, name)
    if not path.is_file():
        neighbours = [other.name for other in path.parent.glob(f"*{path.suffix}")]
        raise Invalid(at, f"in {path.parent}: {unknown('file', path.name, neighbours)}")
    return path
