"""What kind of file some bytes are, and which kinds a model is shown."""

import mimetypes
from functools import cache
from pathlib import PurePosixPath
from typing import Annotated

from msgspec import Meta

from misstep.core.options import Options

BYTES = "application/octet-stream"

# Of the files in one result. In base64 it is 5 MB, the most that Anthropic takes for an image.
MAX_SHOWN_BYTES = 3_750_000

# The types that every vendor takes. One of another type would fail each later request.
VIEWABLE_TYPES = ("image/png", "image/jpeg", "image/webp", "application/pdf")

_MAGIC_BYTES = {
    b"\x89PNG\r\n\x1a\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"%PDF-": "application/pdf",
}

_OFFICE = "application/vnd.openxmlformats-officedocument"
_MORE_TYPES = {
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    ".md": "text/markdown",
    ".wav": "audio/wav",
    ".webp": "image/webp",
}


class AttachOptions(Options, frozen=True):
    """Whether the built-in agents, users and judges show files to their models."""

    attach: Annotated[
        bool | None,
        Meta(
            description="Send images and PDFs to the model. Default: unless it is the embedded one."
        ),
    ] = None

    def applies_to(self, model: str | None) -> bool:
        """Return whether this model is sent files. The embedded one reads only text."""
        return (model or "").partition("/")[0] != "local" if self.attach is None else self.attach


@cache
def _known_types() -> mimetypes.MimeTypes:
    """Return Python's own table and not the machine's, so that names are the same everywhere."""
    table = mimetypes.MimeTypes()
    for suffix, media_type in _MORE_TYPES.items():
        table.add_type(media_type, suffix)
    return table


def type_by_name(name: str) -> str | None:
    """Return the media type that a file's extension stands for."""
    return _known_types().types_map[True].get(PurePosixPath(name).suffix.lower())


def viewable_type(data: bytes) -> str | None:
    """Return the media type of a file that a model can be shown, judged by its bytes alone."""
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "image/webp"
    return next((kind for mark, kind in _MAGIC_BYTES.items() if data.startswith(mark)), None)


def media_type_of(data: bytes, name: str = "", declared: str = "") -> str:
    """Return a file's media type: by its bytes, else as it is declared, else by its name.

    A declared type may be loose, as in `office/xlsx` or `pdf`.
    """
    declared = declared.partition(";")[0].strip().lower()
    if declared == BYTES or "*" in declared:
        declared = ""
    elif not extension_of(declared):
        declared = type_by_name(f"a.{declared.rpartition('/')[2]}") or declared
    return viewable_type(data) or (declared if "/" in declared else type_by_name(name)) or BYTES


def extension_of(media_type: str) -> str:
    """Return the usual extension for a media type, with its dot, or nothing."""
    return _known_types().guess_extension(media_type) or ""


def is_textual(media_type: str) -> bool:
    """Return whether a body of this media type is text."""
    essence = media_type.partition(";")[0]
    return essence.startswith("text/") or essence.endswith(("json", "xml", "yaml", "urlencoded"))


def as_text_file(data: bytes) -> str | None:
    """Return the text of a UTF-8 file; None for any other."""
    try:
        return None if b"\0" in data or viewable_type(data) else data.decode()
    except UnicodeDecodeError:
        return None
