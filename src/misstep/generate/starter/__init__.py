"""`misstep init`: copying the starter suite, whose files are in this folder."""

from contextlib import ExitStack
from pathlib import Path

from misstep.core.errors import InputError
from misstep.files.disk import atomic_write

_FILES = ("suite.yaml", "tools.py", "state.json")


def write_starter_suite(folder: Path) -> list[Path]:
    """Copy the starter suite into the folder. Nothing is written if any of it is already there."""
    targets = [folder / name for name in _FILES]
    if taken := [path for path in targets if path.exists()]:
        raise InputError(f"{taken[0]} exists, and init never overwrites; name another folder")
    try:
        with ExitStack() as drafts:
            for path in targets:
                draft = drafts.enter_context(atomic_write(path))
                draft.write_bytes(Path(__file__).with_name(path.name).read_bytes())
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    return targets
