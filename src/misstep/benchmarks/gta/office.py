"""The words and pictures in DOCX, PPTX and XLSX files, read within fixed limits.

The usual libraries unpack a whole file, so a small one that inflates hugely would fill memory.
"""

import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from misstep.core.errors import Errored

MOST_UNPACKED = 16 * 2**20  # bytes, over all the parts that are read

# What comes before an element's words, by its name without a prefix.
_BREAKS = {"p": "\n", "br": "\n", "tab": "\t", "tr": "\n[row]", "tc": "\n[cell]"}
_DAMAGED = (zipfile.BadZipFile, zlib.error, expat.ExpatError, EOFError, OSError)
_UNSUPPORTED = (RuntimeError, LookupError, ValueError)  # such as a password, or a missing part


class Unreadable(Exception):
    """Says why, in words for the judge."""


class Package:
    def __init__(self, data: bytes) -> None:
        self._zip, self._room = zipfile.ZipFile(io.BytesIO(data)), MOST_UNPACKED

    def parts(self, pattern: str) -> list[str]:
        """The names that match, with 2 before 10."""
        found = filter(re.compile(pattern).fullmatch, self._zip.namelist())
        return sorted(found, key=lambda name: (len(name), name))

    def read(self, name: str) -> bytes:
        # Only these two methods, which are the format's own, unpack a bounded amount at a time.
        if self._zip.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Unreadable("it is not packed as Office files are")
        with self._zip.open(name) as part:
            data = part.read(self._room + 1)
        if len(data) > self._room:
            raise Errored(f"a delivered file unpacks to over {MOST_UNPACKED // 2**20} MB")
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


def _refuse_doctype(*_: object) -> NoReturn:
    raise Unreadable("its XML has a document type, which Office files never do")


def _words(root: Element) -> Iterator[str]:
    for element in root.iter():
        yield (element.text or "") if element.tag == "t" else _BREAKS.get(element.tag, "")


def _document(package: Package) -> Iterator[str]:
    for name in ["word/document.xml", *package.parts(r"word/(header|footer|\w+notes)\d*\.xml")]:
        yield from _words(package.xml(name))


def _listed(package: Package, folder: str, main: str, tag: str) -> Iterator[tuple[str, Element]]:
    """The title and XML of each slide or sheet, in the order that the file gives them."""
    links = package.xml(f"{folder}/_rels/{main}.rels")
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    for number, item in enumerate(package.xml(f"{folder}/{main}").iter(tag), 1):
        if link := next((value for key, value in item.items() if key.endswith(":id")), None):
            target = targets[link]
            name = target[1:] if target.startswith("/") else f"{folder}/{target}"
            yield item.get("name", str(number)), package.xml(name)


def _slides(package: Package) -> Iterator[str]:
    for title, slide in _listed(package, "ppt", "presentation.xml", "sldId"):
        yield f"\n[slide {title}]"
        yield from _words(slide)
    for name in package.parts(r"ppt/notesSlides/\w+\.xml"):
        yield "\n[speaker's notes]"
        yield from _words(package.xml(name))


def _workbook(package: Package) -> Iterator[str]:
    tables = package.parts(r"xl/sharedStrings\.xml")
    strings = ["".join(_words(item)) for name in tables for item in package.xml(name)]
    for title, sheet in _listed(package, "xl", "workbook.xml", "sheet"):
        yield f"\n[sheet {title}]"
        for row in sheet.iterfind("sheetData/row"):
            yield "\n"
            yield from (_cell(cell, strings) for cell in row)


def _cell(cell: Element, strings: list[str]) -> str:
    value = cell.findtext("v") or "".join(_words(cell))
    if value and (table := {"s": strings, "b": ["FALSE", "TRUE"]}.get(cell.get("t", ""))):
        value = table[int(value)]
    if formula := cell.findtext("f"):  # shown, never worked out
        value = f"{value} (={formula})".lstrip()
    return f"{cell.get('r', '')}: {value} | " if value else ""


READERS: dict[str, Callable[[Package], Iterator[str]]] = {
    ".docx": _document,
    ".pptx": _slides,
    ".xlsx": _workbook,
}


def read_office(data: bytes, suffix: str, longest: int) -> tuple[str, dict[str, bytes]]:
    """The text, to just past `longest` characters, and the pictures. Raises `Unreadable`."""
    try:
        package, text = Package(data), io.StringIO()
        for piece in READERS[suffix](package):
            text.write(piece if text.tell() else piece.lstrip())
            if text.tell() > longest:
                break
        charts = len(package.parts(r"\w+/charts/chart\w*\.xml"))
        heading = f"[charts that are not shown here: {charts}]\n" if charts else ""
        return heading + text.getvalue(), _pictures(package)
    except (*_DAMAGED, *_UNSUPPORTED):
        raise Unreadable(f"it is not a sound {suffix} file") from None


def _pictures(package: Package) -> dict[str, bytes]:
    pictures = {}
    for name in package.parts(r"(?i)\w+/media/[^/]+\.(png|jpe?g|webp)"):
        try:
            pictures[name] = package.read(name)
        except Unreadable:
            pictures[name] = b""  # named to the judge as not shown
            break
    return pictures
