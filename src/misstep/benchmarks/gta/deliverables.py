"""What an agent delivered, in the form that a judge model can take."""

from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from misstep.benchmarks.gta.files import TOO_LARGE, viewable_type
from misstep.benchmarks.gta.office import READERS, Unreadable, read_office
from misstep.core.records import Attachment, Call, Event
from misstep.core.values import shorten

MOST_FILES, MOST_BYTES = 100, 64 * 2**20  # that are read for one episode
MOST_SHOWN, MOST_SHOWN_BYTES = 20, 14 * 2**20  # in one request, which base64 makes a third larger
LARGEST_IMAGE = 15 * 2**18
LONGEST_TEXT, MOST_TEXT = 60_000, 240_000  # characters: of one file, and of all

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
    """`texts` has an entry for every file: its words, or what became of it."""

    def __init__(self, files: Sequence[Attachment], office: bool = True) -> None:
        self.texts: dict[str, str] = {}
        self.shown: list[Attachment] = []
        self.unseen: list[str] = []  # files that the judge gets only in part, or only by name
        self._office, self._text_room, self._byte_room = office, MOST_TEXT, MOST_SHOWN_BYTES
        # Where room is short, a finished document matters more than the pictures made for it.
        ordered = sorted(files, key=lambda file: file.media_type.startswith("image/"))
        for number, file in enumerate(ordered[:MOST_FILES], 1):
            name = shorten(file.name, 200)
            self.texts[f"file {number}"] = f"Name: {name}\n{self._content(name, file)}"
        if rest := ordered[MOST_FILES:]:
            self.texts["other files"] = f"{len(rest)} more were delivered, and are not shown."
            self.unseen += [file.name for file in rest]

    def _content(self, name: str, file: Attachment) -> str:
        suffix = PurePosixPath(file.name).suffix.lower()
        if file.media_type == TOO_LARGE:
            return self._left_out(name, "it is too large")
        if suffix in _SKIPPED_UPSTREAM and not self._office:
            return self._left_out(name, "files of this type are not judged")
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
        if not self._text_room:
            return self._left_out(name, "there is no room for it")
        try:
            text, pictures = read_office(data, suffix, LONGEST_TEXT)
        except Unreadable as why:
            return self._left_out(name, str(why))
        return "\n".join([self._fitted(name, text), *self._pictures(name, pictures.values())])

    def _pictures(self, name: str, pictures: Iterable[bytes]) -> Iterable[str]:
        for number, picture in enumerate(pictures, 1):
            yield f"Picture {number} in it: {self._show(f'{name}, picture {number}', picture)}"
            if number > MOST_SHOWN:
                return

    def _show(self, name: str, data: bytes) -> str:
        kind = viewable_type(data)
        places = (n for n, other in enumerate(self.shown, 1) if other.data == data)
        if place := next(places, None):
            return f"[The same as attachment {place}.]"
        room = self._byte_room if kind == "application/pdf" else min(self._byte_room, LARGEST_IMAGE)
        if kind is None or len(data) > room or len(self.shown) >= MOST_SHOWN:
            return self._left_out(name, "there is no room for it" if kind else "it cannot be read")
        self._byte_room -= len(data)
        self.shown.append(Attachment(name, kind, data))
        return f"[Attachment {len(self.shown)}.]"

    def _fitted(self, name: str, text: str) -> str:
        kept = text[: min(LONGEST_TEXT, self._text_room)]
        self._text_room -= len(kept)
        return text if kept == text else f"{kept}\n{self._left_out(name, 'the rest is too long')}"

    def _left_out(self, name: str, why: str) -> str:
        self.unseen.append(name)
        return f"[Not shown: {why}.]"


def _as_text(data: bytes) -> str | None:
    head = data[: 4 * (LONGEST_TEXT + 1)]
    marked = head.startswith((b"\xff\xfe", b"\xfe\xff"))
    text = head.decode("utf-16" if marked else "utf-8-sig", errors="replace")
    return None if "\0" in text or text.count("\ufffd") > 1 + len(text) // 10 else text
