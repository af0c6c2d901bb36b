"""A task's `files`: what its user hands over with the request."""

from collections.abc import Sequence
from pathlib import Path

from misstep.core.errors import DocumentError, Location
from misstep.core.records import Attachment
from misstep.core.validation import as_list
from misstep.files.disk import existing_file
from misstep.worlds.files import read_upload


def read_attachments(names: str | list[str], folder: Path, at: Location) -> tuple[Attachment, ...]:
    """Read the files that a task names. Each goes by the last part of its path."""
    files: dict[str, Attachment] = {}
    for index, name in enumerate(as_list(names)):
        place = (*at, index) if isinstance(names, list) else at
        path = existing_file(name.strip(), folder, place)
        try:
            file = read_upload(path, path.name)
        except ValueError as error:
            raise DocumentError(place, str(error)) from None
        if files.setdefault(file.name, file) != file:
            raise DocumentError(place, f"two of the files are named {file.name}; rename one")
    return tuple(files.values())


def listing(files: Sequence[Attachment]) -> str:
    """Return the instruction that tells an agent of the task's files, or nothing."""
    names = "".join(f"\n- {file.name}" for file in files)
    return names and f"Where a tool takes a file, give its name. The user's files are:{names}"
