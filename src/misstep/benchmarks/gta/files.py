"""Reading the files that data names: only inside a given folder, and only up to a size."""

import mimetypes
from pathlib import Path

from misstep.core.records import Attachment

LARGEST_FILE = 20 * 2**20
TOO_LARGE = "application/x-too-large"  # the type of a file whose name alone was kept

# By their first bytes: the types that every provider takes as they are.
_MARKS = {
    b"\x89PNG\r\n\x1a\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"%PDF-": "application/pdf",
}


def inside(folder: Path, name: str) -> Path | None:
    """Where the name leads, links followed; None if that is outside the folder."""
    try:
        path = (folder / name.replace("\\", "/")).resolve()
        return path if path.is_relative_to(folder.resolve()) else None
    except (OSError, ValueError, RuntimeError):
        return None


def file_inside(folder: Path, name: str) -> Path | None:
    """The same, if it is an ordinary file, which a pipe or a device is not."""
    try:
        return path if (path := inside(folder, name)) and path.is_file() else None
    except OSError:
        return None


def viewable_type(data: bytes) -> str | None:
    """The media type of a file that a model can be shown. Its name is no evidence."""
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "image/webp"
    return next((kind for mark, kind in _MARKS.items() if data.startswith(mark)), None)


def read_file(path: Path, name: str, room: int = LARGEST_FILE) -> Attachment:
    """Raises OSError. A file over `room` bytes, or over the largest allowed, is only named."""
    limit = min(room, LARGEST_FILE)
    with path.open("rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        return Attachment(name, TOO_LARGE, b"")
    kind = viewable_type(data) or mimetypes.guess_type(path.name)[0]
    return Attachment(name, kind or "application/octet-stream", data)
