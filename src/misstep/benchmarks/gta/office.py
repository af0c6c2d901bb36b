"""Reading the text and pictures of delivered DOCX, PPTX and XLSX files, within fixed limits.

python-docx and python-pptx are in the `office` extra. Every library here is imported on first use.
"""

import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any, BinaryIO, NamedTuple

from misstep.core.errors import EpisodeError

MAX_UNPACKED_BYTES = 16 * 2**20  # of one file's XML and pictures
MAX_CELLS = 2_000_000  # in one workbook, with the empty ones that lie before a used one

NEEDS_EXTRA = (
    "judging DOCX and PPTX files needs the `office` extra: run pip install '.[office]' in "
    "Misstep's checkout, or hide Office files from the judge, as upstream does, with -o office=off"
)

_XML_PART = re.compile(r"(?i).*\.(xml|rels)")
_PICTURE_PART = re.compile(r"(?i)\w+/media/[^/]+\.(png|jpe?g|webp)")
_CHART_PART = re.compile(r"\w+/charts/chart\w*\.xml")
_SIDE_TEXT = ("/header", "/footer", "/footnotes", "/endnotes")  # a document's relationship types
# What comes before an element's words, by its name without a namespace.
_BREAKS = {"p": "\n", "br": "\n", "tab": "\t", "tr": "\n[row]", "tc": "\n[cell]"}
# A password is a RuntimeError.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


class UnreadableOfficeFile(Exception):
    """A file that is broken. The message says how, in words for the judge."""


class OfficeContent(NamedTuple):
    """What a judge can be shown of an Office file."""

    text: str
    pictures: list[bytes]


def has_office_extra() -> bool:
    """Return whether the libraries for DOCX and PPTX are installed."""
    return bool(find_spec("docx") and find_spec("pptx"))


def read_office(data: bytes, suffix: str, max_chars: int) -> OfficeContent:
    """Return a file's pictures, and its text to just past `max_chars`.

    Raises `UnreadableOfficeFile` if the file is broken, which counts against the agent, and
    `EpisodeError` if it may be sound but cannot be read here, which does not.
    """
    broken = UnreadableOfficeFile(f"it is not a sound {suffix} file")
    try:
        parts = _unpack(data)
    except _ZIP_ERRORS:
        raise broken from None
    if "[Content_Types].xml" not in parts:
        raise broken
    if suffix != ".xlsx" and not has_office_extra():
        raise EpisodeError(NEEDS_EXTRA)
    try:
        with warnings.catch_warnings(action="ignore"):  # of features that would be lost on saving
            text = _join(TEXT_READERS[suffix](_repack(parts)), max_chars)
    except SyntaxError:  # as both XML parsers report it
        raise broken from None
    except EpisodeError:
        raise
    except Exception as error:  # the libraries refuse some files that Office opens
        raise EpisodeError(f"a delivered {suffix} file cannot be read here: {error!r}") from None
    if charts := sum(1 for name in parts if _CHART_PART.fullmatch(name)):
        text = f"[charts that are not shown here: {charts}]\n{text}"
    names = sorted(filter(_PICTURE_PART.fullmatch, parts), key=lambda name: (len(name), name))
    return OfficeContent(text, [parts[name] for name in names])


def _unpack(data: bytes) -> dict[str, bytes]:
    """Return a file's parts, by name. Any but its XML and pictures, such as a video, is left empty.

    The libraries unpack a whole file, so a small one that inflates hugely would fill memory. The
    sizes that a zip declares may be false, so the parts are read here, up to the limit.
    """
    bytes_left = MAX_UNPACKED_BYTES
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        parts = dict.fromkeys(archive.namelist(), b"")
        for name in parts:
            if not ((is_xml := _XML_PART.fullmatch(name)) or _PICTURE_PART.fullmatch(name)):
                continue
            # Only these two methods, which are the format's own, unpack a bounded amount at a time.
            method = archive.getinfo(name).compress_type
            if method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise UnreadableOfficeFile("it is not packed as Office files are")
            with archive.open(name) as part:
                parts[name] = content = part.read(bytes_left + 1)
            if (bytes_left := bytes_left - len(content)) < 0:
                limit = MAX_UNPACKED_BYTES // 2**20
                raise EpisodeError(f"a delivered file unpacks to over {limit} MB")
            # Entities could expand without end. UTF-16 has a NUL beside each letter.
            if is_xml and b"<!DOCTYPE" in content.replace(b"\0", b""):
                raise UnreadableOfficeFile("its XML has a document type, as no Office file does")
    return parts


def _repack(parts: dict[str, bytes]) -> BinaryIO:
    """Return the checked parts as a zip, for a library to open."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return file


def _join(pieces: Iterator[str], max_chars: int) -> str:
    text = io.StringIO()
    for piece in pieces:
        text.write(piece if text.tell() else piece.lstrip())
        if text.tell() > max_chars:
            break
    return text.getvalue()


def _element_text(root: Any) -> Iterator[str]:
    """Yield all the text under an XML element. The libraries' own `text` skips text boxes."""
    for element in root.iter("*"):
        tag = element.tag.rpartition("}")[2]
        yield (element.text or "") if tag == "t" else _BREAKS.get(tag, "")


def _docx_text(file: BinaryIO) -> Iterator[str]:
    import docx
    from docx.oxml import parse_xml

    document = docx.Document(file)
    yield from _element_text(document.element)
    for link in document.part.rels.values():
        if link.reltype.endswith(_SIDE_TEXT):
            yield from _element_text(parse_xml(link.target_part.blob))


def _pptx_text(file: BinaryIO) -> Iterator[str]:
    import pptx

    for number, slide in enumerate(pptx.Presentation(file).slides, 1):
        yield f"\n[slide {number}]"
        yield from _element_text(slide.element)
        if slide.has_notes_slide:
            yield "\n[speaker's notes]"
            yield from _element_text(slide.notes_slide.element)


def _xlsx_text(file: BinaryIO) -> Iterator[str]:
    import openpyxl

    # openpyxl gives either the formulas or their saved results.
    formulas: Any = openpyxl.load_workbook(file, read_only=True)
    results: Any = openpyxl.load_workbook(file, read_only=True, data_only=True)
    cells_left = MAX_CELLS
    for sheet, result_sheet in zip(formulas.worksheets, results.worksheets, strict=True):
        yield f"\n[sheet {sheet.title}]"
        sheet.reset_dimensions()  # the size that it declares may be wrong
        result_sheet.reset_dimensions()
        for row, values in zip(sheet.rows, result_sheet.values, strict=True):
            if (cells_left := cells_left - max(len(row), 1)) < 0:
                raise EpisodeError(f"a delivered workbook spans over {MAX_CELLS:,} cells")
            pairs = zip(row, values, strict=True)
            used = [(cell, value) for cell, value in pairs if cell.value not in (None, "")]
            yield "\n" if used else ""
            yield from (_cell_text(cell, value) for cell, value in used)


def _cell_text(cell: Any, value: object) -> str:
    text = "" if value is None else str(value)
    if cell.data_type == "f":  # shown, never worked out; an array formula is an object
        formula = cell.value if isinstance(cell.value, str) else getattr(cell.value, "text", "=")
        text = f"{text} ({formula})".lstrip()
    return f"{cell.coordinate}: {text} | "


TEXT_READERS: dict[str, Callable[[BinaryIO], Iterator[str]]] = {
    ".docx": _docx_text,
    ".pptx": _pptx_text,
    ".xlsx": _xlsx_text,
}
