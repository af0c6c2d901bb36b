"""The files that an agent delivered, converted to what a judge model can be sent."""

import mimetypes
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from misstep.benchmarks.gta.data import TOO_LARGE, makes_file
from misstep.benchmarks.gta.office import TEXT_READERS, UnreadableOfficeFile, read_office
from misstep.core.errors import EpisodeError
from misstep.core.records import Attachment, Call, Event, calls_in
from misstep.core.values import shorten
from misstep.grading.judge_files import MAX_ATTACHMENT_BYTES, MAX_ATTACHMENTS, MAX_TEXT_CHARS
from misstep.worlds.file_types import viewable_type

# What is read for one episode.
MAX_FILES = 100
MAX_TOTAL_BYTES = 64 * 2**20
MAX_IMAGE_BYTES = 15 * 2**18  # of one that the judge is sent

_SKIPPED_UPSTREAM = (*TEXT_READERS, ".csv")


def delivered_files(events: Sequence[Event]) -> list[Attachment]:
    """Return the last version of each file that the agent made, the latest first."""
    files: dict[object, Attachment] = {}
    for index, event in reversed(list(enumerate(events))):
        if event.actor == "agent" and not (isinstance(event, Call) and event.error):
            for file in event.attachments:
                # A picture in a result has no file name, so none is a version of another.
                files.setdefault(file.name if "." in file.name else (index, file.name), file)
    return list(files.values())


def calls_with_lost_files(events: Sequence[Event]) -> dict[int, Call]:
    """Return the calls that made a file which never reached Misstep, by their index."""
    return {
        index: call
        for index, call in calls_in(events)
        if makes_file(call.tool) and call.error is None and not (call.attachments or call.fault)
    }


class Deliverables:
    """The files as text and attachments. `texts` has each file's words, or why they are not shown.

    Raises `EpisodeError` if there is more than a judge can be sent, since a part could mislead it.
    """

    def __init__(self, files: Sequence[Attachment], office: bool = True) -> None:
        self.texts: dict[str, str] = {}
        self.attachments: list[Attachment] = []
        self.unseen: list[str] = []  # files that the judge gets only in part, or by name
        self._office, self._chars_left, self._bytes_left = (
            office,
            MAX_TEXT_CHARS,
            MAX_ATTACHMENT_BYTES,
        )
        if len(files) > MAX_FILES:
            raise _over_limit(f"there are over {MAX_FILES} files")
        ordered = sorted(files, key=lambda file: file.media_type.startswith("image/"))
        for number, file in enumerate(ordered, 1):
            name = shorten(file.name, 200)
            self.texts[f"file {number}"] = f"Name: {name}\n{self._content(name, file)}"

    def _content(self, name: str, file: Attachment) -> str:
        suffix = PurePosixPath(file.name).suffix.lower()
        if suffix in _SKIPPED_UPSTREAM and not self._office:
            return self._leave_out(name, "files of this type are not judged")
        if file.media_type == TOO_LARGE:
            if (mimetypes.guess_type(file.name)[0] or "").startswith(("audio/", "video/")):
                return self._leave_out(name, "it is of a type not read here")
            raise _over_limit(f"{name} is too large")
        if viewable_type(file.data):
            return self._attach(name, file.data)
        if suffix in TEXT_READERS:
            return self._office_file(name, suffix, file.data)
        if suffix == ".pdf":
            return self._leave_out(name, "it is not a sound .pdf file")
        if (text := _decode_text(file.data)) is None:
            return self._leave_out(name, f"it is {len(file.data):,} bytes of a type not read here")
        return self._count_text(name, text) or "[It is empty.]"

    def _office_file(self, name: str, suffix: str, data: bytes) -> str:
        try:
            text, pictures = read_office(data, suffix, MAX_TEXT_CHARS)
        except UnreadableOfficeFile as why:
            return self._leave_out(name, str(why))
        return "\n".join([self._count_text(name, text), *self._pictures(name, pictures)])

    def _pictures(self, name: str, pictures: Iterable[bytes]) -> Iterable[str]:
        for number, picture in enumerate(pictures, 1):
            yield f"Picture {number} in it: {self._attach(f'{name}, picture {number}', picture)}"

    def _attach(self, name: str, data: bytes) -> str:
        """Attach a picture or a PDF, once, and return the words that point to it."""
        kind = viewable_type(data)
        places = (n for n, other in enumerate(self.attachments, 1) if other.data == data)
        if place := next(places, None):
            return f"[The same as attachment {place}.]"
        max_bytes = (
            self._bytes_left
            if kind == "application/pdf"
            else min(self._bytes_left, MAX_IMAGE_BYTES)
        )
        if kind is None:
            return self._leave_out(name, "it cannot be read")
        if len(data) > max_bytes or len(self.attachments) >= MAX_ATTACHMENTS:
            raise _over_limit(f"there is no room for {name}")
        self._bytes_left -= len(data)
        self.attachments.append(Attachment(name, kind, data))
        return f"[Attachment {len(self.attachments)}.]"

    def _count_text(self, name: str, text: str) -> str:
        if len(text) > self._chars_left:
            raise _over_limit(f"with {name}, their text is over {MAX_TEXT_CHARS:,} characters")
        self._chars_left -= len(text)
        return text

    def _leave_out(self, name: str, why: str) -> str:
        self.unseen.append(name)
        return f"[Not shown: {why}.]"


def _over_limit(why: str) -> EpisodeError:
    return EpisodeError(f"the judge cannot be sent all the deliverables: {why}")


def _decode_text(data: bytes) -> str | None:
    """Return a file's text, to just past the limit; None if the file is binary."""
    head = data[: 4 * (MAX_TEXT_CHARS + 2)]
    marked = head.startswith((b"\xff\xfe", b"\xfe\xff"))
    text = head.decode("utf-16" if marked else "utf-8-sig", errors="replace")
    return None if "\0" in text or text.count("\ufffd") > 1 + len(text) // 10 else text
