"""What an agent delivered, in the form that a judge model can take."""

import mimetypes
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from misstep.benchmarks.gta.files import TOO_LARGE, viewable_type
from misstep.benchmarks.gta.office import READERS, Unreadable, read_office
from misstep.core.errors import Errored
from misstep.core.records import Attachment, Call, Event
from misstep.core.values import shorten

MOST_FILES, MOST_BYTES = 100, 64 * 2**20  # that are read for one episode
MOST_SHOWN, MOST_SHOWN_BYTES = 20, 14 * 2**20  # in one request, which base64 makes a third larger
LARGEST_IMAGE = 15 * 2**18
MAX_TEXT = 240_000  # characters, of all files

_SKIPPED_UPSTREAM = (*READERS, ".csv")


def delivered(events: Sequence[Event]) -> list[Attachment]:
    """The last version of each file that the agent made, the latest first."""
    files: dict[object, Attachment] = {}
    for index, event in reversed(list(enumerate(events))):
        if event.actor == "agent" and not (isinstance(event, Call) and event.error):
            for file in event.attachments:
                # A picture in a result has no file name, so none is a version of another.
                files.setdefault(file.name if "." in file.name else (index, file.name), file)
    return list(files.values())


class Exhibits:
    """`texts` has an entry for every file: its words, or what became of it.

    Raises `Errored` if there is more than a judge can be sent, since a part could mislead it.
    """

    def __init__(self, files: Sequence[Attachment], office: bool = True) -> None:
        self.texts: dict[str, str] = {}
        self.shown: list[Attachment] = []
        self.unseen: list[str] = []  # files that the judge gets only in part, or by name
        self._office, self._text_room, self._byte_room = office, MAX_TEXT, MOST_SHOWN_BYTES
        if len(files) > MOST_FILES:
            raise _too_much(f"there are over {MOST_FILES} files")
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
            raise _too_much(f"{name} is too large")
        if viewable_type(file.data):
            return self._show(name, file.data)
        if suffix in READERS:
            return self._office_file(name, suffix, file.data)
        if suffix == ".pdf":
            return self._left_out(name, "it is not a sound .pdf file")
        if (text := _as_text(file.data)) is None:
            return self._left_out(name, f"it is {len(file.data):,} bytes of a type not read here")
        return self._fitted(name, text) or "[It is empty.]"

    def _office_file(self, name: str, suffix: str, data: bytes) -> str:
        try:
            text, pictures = read_office(data, suffix, MAX_TEXT)
        except Unreadable as why:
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
        room = self._byte_room if kind == "application/pdf" else min(self._byte_room, LARGEST_IMAGE)
        if kind is None:
            return self._left_out(name, "it cannot be read")
        if len(data) > room or len(self.shown) >= MOST_SHOWN:
            raise _too_much(f"there is no room for {name}")
        self._byte_room -= len(data)
        self.shown.append(Attachment(name, kind, data))
        return f"[Attachment {len(self.shown)}.]"

    def _fitted(self, name: str, text: str) -> str:
        if len(text) > self._text_room:
            raise _too_much(f"with {name}, their text is over {MAX_TEXT:,} characters")
        self._text_room -= len(text)
        return text

    def _left_out(self, name: str, why: str) -> str:
        self.unseen.append(name)
        return f"[Not shown: {why}.]"


def _too_much(why: str) -> Errored:
    return Errored(f"the judge cannot be sent all the deliverables: {why}")


def _as_text(data: bytes) -> str | None:
    head = data[: 4 * (MAX_TEXT + 2)]
    marked = head.startswith((b"\xff\xfe", b"\xfe\xff"))
    text = head.decode("utf-16" if marked else "utf-8-sig", errors="replace")
    return None if "\0" in text or text.count("\ufffd") > 1 + len(text) // 10 else text
