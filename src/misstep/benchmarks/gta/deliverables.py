"""The files that an agent delivered, converted to what a judge model can be sent."""

import io
import mimetypes
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from misstep.benchmarks.gta.data import TOO_LARGE, viewable_type
from misstep.core.errors import EpisodeError
from misstep.core.records import Attachment, Call, Event
from misstep.core.values import shorten

MAX_FILES, MAX_TOTAL_BYTES = 100, 64 * 2**20  # that are read for one episode
MAX_ATTACHMENTS, MAX_ATTACHMENT_BYTES = (
    20,
    14 * 2**20,
)  # in one request, which base64 makes a third larger
MAX_IMAGE_BYTES = 15 * 2**18
MAX_TEXT = 240_000  # characters, of all files

MAX_UNPACKED_BYTES = 16 * 2**20  # bytes, over all the parts that are read

# What comes before an element's words, by its name without a prefix.
_BREAKS = {"p": "\n", "br": "\n", "tab": "\t", "tr": "\n[row]", "tc": "\n[cell]"}
_DAMAGED = (zipfile.BadZipFile, zlib.error, expat.ExpatError, EOFError, OSError)
_UNSUPPORTED = (RuntimeError, LookupError, ValueError)  # such as a password, or a missing part


class OfficePackage:
    def __init__(self, data: bytes) -> None:
        self._zip, self._room = zipfile.ZipFile(io.BytesIO(data)), MAX_UNPACKED_BYTES

    def parts(self, pattern: str) -> list[str]:
        """The names that match, with 2 before 10."""
        found = filter(re.compile(pattern).fullmatch, self._zip.namelist())
        return sorted(found, key=lambda name: (len(name), name))

    def read(self, name: str) -> bytes:
        # Only these two methods, which are the format's own, unpack a bounded amount at a time.
        if self._zip.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise UnreadableOfficeFile("it is not packed as Office files are")
        with self._zip.open(name) as part:
            data = part.read(self._room + 1)
        if len(data) > self._room:
            raise EpisodeError(f"a delivered file unpacks to over {MAX_UNPACKED_BYTES // 2**20} MB")
        self._room -= len(data)
        return data

    def xml(self, name: str) -> Element:
        builder, parser = TreeBuilder(), expat.ParserCreate()
        parser.StartDoctypeDeclHandler = _refuse_doctype  # entities could expand without end
        parser.StartElementHandler = lambda tag, attrs: builder.start(tag.split(":")[-1], attrs)
        parser.EndElementHandler = lambda tag: builder.end(tag.split(":")[-1])
        parser.CharacterDataHandler = builder.data
        parser.Parse(self.read(name), True)
        return builder.close()


def _document(package: OfficePackage) -> Iterator[str]:
    for name in ["word/document.xml", *package.parts(r"word/(header|footer|\w+notes)\d*\.xml")]:
        yield from _words(package.xml(name))


def _slides(package: OfficePackage) -> Iterator[str]:
    for title, slide in _listed(package, "ppt", "presentation.xml", "sldId"):
        yield f"\n[slide {title}]"
        yield from _words(slide)
    for name in package.parts(r"ppt/notesSlides/\w+\.xml"):
        yield "\n[speaker's notes]"
        yield from _words(package.xml(name))


def _workbook(package: OfficePackage) -> Iterator[str]:
    tables = package.parts(r"xl/sharedStrings\.xml")
    strings = ["".join(_words(item)) for name in tables for item in package.xml(name)]
    for title, sheet in _listed(package, "xl", "workbook.xml", "sheet"):
        yield f"\n[sheet {title}]"
        for row in sheet.iterfind("sheetData/row"):
            yield "\n"
            yield from (_cell(cell, strings) for cell in row)


_READERS: dict[str, Callable[[OfficePackage], Iterator[str]]] = {
    ".docx": _document,
    ".pptx": _slides,
    ".xlsx": _workbook,
}

_SKIPPED_UPSTREAM = (*_READERS, ".csv")


def delivered_files(events: Sequence[Event]) -> list[Attachment]:
    """Return the last version of each file that the agent made, the latest first."""
    files: dict[object, Attachment] = {}
    for index, event in reversed(list(enumerate(events))):
        if event.actor == "agent" and not (isinstance(event, Call) and event.error):
            for file in event.attachments:
                # A picture in a result has no file name, so none is a version of another.
                files.setdefault(file.name if "." in file.name else (index, file.name), file)
    return list(files.values())


class Deliverables:
    """The files as text and attachments. `texts` has each file's words, or why they are not shown.

    Raises `Errored` if there is more than a judge can be sent, since a part could mislead it.
    """

    def __init__(self, files: Sequence[Attachment], office: bool = True) -> None:
        self.texts: dict[str, str] = {}
        self.shown: list[Attachment] = []
        self.unseen: list[str] = []  # files that the judge gets only in part, or by name
        self._office, self._text_room, self._byte_room = office, MAX_TEXT, MAX_ATTACHMENT_BYTES
        if len(files) > MAX_FILES:
            raise _over_limit(f"there are over {MAX_FILES} files")
        ordered = sorted(files, key=lambda file: file.media_type.startswith("image/"))
        for number, file in enumerate(ordered, 1):
            name = shorten(file.name, 200)
            self.texts[f"file {number}"] = f"Name: {name}\n{self._content(name, file)}"

    def _content(self, name: str, file: Attachment) -> str:
        suffix = PurePosixPath(file.name).suffix.lower()
        if suffix in _SKIPPED_UPSTREAM and not self._office:
            return self._left_out(name, "files of this type are not judged")
        if file.media_type == TOO_LARGE:
            if (mimetypes.guess_type(file.name)[0] or "").startswith(("audio/", "video/")):
                return self._left_out(name, "it is of a type not read here")
            raise _over_limit(f"{name} is too large")
        if viewable_type(file.data):
            return self._show(name, file.data)
        if suffix in _READERS:
            return self._office_file(name, suffix, file.data)
        if suffix == ".pdf":
            return self._left_out(name, "it is not a sound .pdf file")
        if (text := _decode_text(file.data)) is None:
            return self._left_out(name, f"it is {len(file.data):,} bytes of a type not read here")
        return self._fitted(name, text) or "[It is empty.]"

    def _office_file(self, name: str, suffix: str, data: bytes) -> str:
        try:
            text, pictures = _read_office(data, suffix, MAX_TEXT)
        except UnreadableOfficeFile as why:
            return self._left_out(name, str(why))
        return "\n".join([self._fitted(name, text), *self._pictures(name, pictures.values())])

    def _pictures(self, name: str, pictures: Iterable[bytes]) -> Iterable[str]:
        for number, picture in enumerate(pictures, 1):
            yield f"Picture {number} in it: {self._show(f'{name}, picture {number}', picture)}"

    def _show(self, name: str, data: bytes) -> str:
        kind = viewable_type(data)
        places = (n for n, other in enumerate(self.shown, 1) if other.data == data)
        if place := next(places, None):
            return f"[The same as attachment {place}.]"
        room = (
            self._byte_room if kind == "application/pdf" else min(self._byte_room, MAX_IMAGE_BYTES)
        )
        if kind is None:
            return self._left_out(name, "it cannot be read")
        if len(data) > room or len(self.shown) >= MAX_ATTACHMENTS:
            raise _over_limit(f"there is no room for {name}")
        self._byte_room -= len(data)
        self.shown.append(Attachment(name, kind, data))
        return f"[Attachment {len(self.shown)}.]"

    def _fitted(self, name: str, text: str) -> str:
        if len(text) > self._text_room:
            raise _over_limit(f"with {name}, their text is over {MAX_TEXT:,} characters")
        self._text_room -= len(text)
        return text

    def _left_out(self, name: str, why: str) -> str:
        self.unseen.append(name)
        return f"[Not shown: {why}.]"


def _over_limit(why: str) -> EpisodeError:
    return EpisodeError(f"the judge cannot be sent all the deliverables: {why}")


def _decode_text(data: bytes) -> str | None:
    head = data[: 4 * (MAX_TEXT + 2)]
    marked = head.startswith((b"\xff\xfe", b"\xfe\xff"))
    text = head.decode("utf-16" if marked else "utf-8-sig", errors="replace")
    return None if "\0" in text or text.count("\ufffd") > 1 + len(text) // 10 else text


class UnreadableOfficeFile(Exception):
    """Says why, in words for the judge."""


def _refuse_doctype(*_: object) -> NoReturn:
    raise UnreadableOfficeFile("its XML has a document type, which Office files never do")


def _words(root: Element) -> Iterator[str]:
    for element in root.iter():
        yield (element.text or "") if element.tag == "t" else _BREAKS.get(element.tag, "")


def _listed(
    package: OfficePackage, folder: str, main: str, tag: str
) -> Iterator[tuple[str, Element]]:
    """The title and XML of each slide or sheet, in the order that the file gives them."""
    links = package.xml(f"{folder}/_rels/{main}.rels")
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    for number, item in enumerate(package.xml(f"{folder}/{main}").iter(tag), 1):
        if link := next((value for key, value in item.items() if key.endswith(":id")), None):
            target = targets[link]
            name = target[1:] if target.startswith("/") else f"{folder}/{target}"
            yield item.get("name", str(number)), package.xml(name)


def _cell(cell: Element, strings: list[str]) -> str:
    value = cell.findtext("v") or "".join(_words(cell))
    if value and (table := {"s": strings, "b": ["FALSE", "TRUE"]}.get(cell.get("t", ""))):
        value = table[int(value)]
    if formula := cell.findtext("f"):  # shown, never worked out
        value = f"{value} (={formula})".lstrip()
    return f"{cell.get('r', '')}: {value} | " if value else ""


def _read_office(data: bytes, suffix: str, longest: int) -> tuple[str, dict[str, bytes]]:
    """The text, to just past `longest` characters, and the pictures. Raises `UnreadableOfficeFile`."""
    try:
        package, text = OfficePackage(data), io.StringIO()
        for piece in _READERS[suffix](package):
            text.write(piece if text.tell() else piece.lstrip())
            if text.tell() > longest:
                break
        charts = len(package.parts(r"\w+/charts/chart\w*\.xml"))
        heading = f"[charts that are not shown here: {charts}]\n" if charts else ""
        return heading + text.getvalue(), _pictures(package)
    except (*_DAMAGED, *_UNSUPPORTED):
        raise UnreadableOfficeFile(f"it is not a sound {suffix} file") from None


def _pictures(package: OfficePackage) -> dict[str, bytes]:
    pictures = {}
    for name in package.parts(r"(?i)\w+/media/[^/]+\.(png|jpe?g|webp)"):
        try:
            pictures[name] = package.read(name)
        except UnreadableOfficeFile:
            pictures[name] = b""  # named to the judge as not shown
            break
    return pictures
