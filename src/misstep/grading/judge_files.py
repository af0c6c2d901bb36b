"""What the `judge` check is shown of an episode's files."""

from collections.abc import Sequence

from misstep.core.records import Attachment, Event
from misstep.worlds.file_types import MAX_SHOWN_BYTES, VIEWABLE_TYPES, as_text_file

# What a judge is sent in one request, which base64 makes a third larger.
MAX_ATTACHMENTS = 20
MAX_ATTACHMENT_BYTES = 14 * 2**20
MAX_TEXT_CHARS = 240_000


class JudgeFiles:
    """The files of an episode, the latest first. Images and PDFs go only if `attach` is set."""

    def __init__(self, events: Sequence[Event], attach: bool) -> None:
        self.material: dict[str, str] = {}
        self.attachments: list[Attachment] = []
        self.without_room: list[str] = []  # those that a limit of ours left out
        self._attach, self._chars_left = attach, MAX_TEXT_CHARS
        latest: dict[str, Attachment] = {}
        for event in reversed(events):
            for file in event.attachments:
                if not file.collected:
                    latest.setdefault(file.name, file)
        for number, file in enumerate(latest.values(), 1):
            self.material[f"file {number}"] = f"Name: {file.name}\n{self._content(file)}"

    def _content(self, file: Attachment) -> str:
        if file.media_type in VIEWABLE_TYPES:
            if self._attach and self._has_room_for(file):
                self.attachments.append(file)
                return f"[Attachment {len(self.attachments)}.]"
            if self._attach:
                self.without_room.append(file.name)
        elif (text := as_text_file(file.data)) is not None:
            if len(text) <= self._chars_left:
                self._chars_left -= len(text)
                return text
            self.without_room.append(file.name)
        return f"[Not shown: {file.media_type}, {len(file.data):,} bytes.]"

    def _has_room_for(self, file: Attachment) -> bool:
        room = MAX_ATTACHMENT_BYTES - sum(len(other.data) for other in self.attachments)
        if file.media_type.startswith("image/"):
            room = min(room, MAX_SHOWN_BYTES)
        return len(self.attachments) < MAX_ATTACHMENTS and len(file.data) <= room
