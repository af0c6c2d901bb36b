"""A tool's result as a built-in agent or user shows it to its model: text, images and PDFs."""

from collections.abc import Sequence

from misstep.core.chat import Said, ToolCall, ToolReply
from misstep.core.options import switch
from misstep.core.records import Actor, Attachment
from misstep.core.settings import Settings
from misstep.core.world import Response

# Of one result. In base64 it is 5 MB, the most that Anthropic takes for an image.
MAX_SHOWN_BYTES = 3_750_000

# The types that every vendor takes. One of another type would fail each later request.
_VIEWABLE = ("image/png", "image/jpeg", "image/webp", "application/pdf")


def sees_files(settings: Settings, actor: Actor = "agent") -> bool:
    """Whether the actor's model is sent files: `-o attach`. The embedded model reads only text."""
    model = settings.model if actor == "agent" else settings.user_model or ""
    return switch(settings, "attach", default=model.partition("/")[0] != "local")


def tool_reply(call: ToolCall, response: Response, attach: bool) -> ToolReply:
    text, files = _shown(response.text, response.attachments, attach)
    return ToolReply(call, text, response.error is not None, files)


def observation(text: str, files: Sequence[Attachment], attach: bool) -> Said:
    """The result for a model that is told of it in a message."""
    return Said(*_shown(f"Observation: {text}", files, attach))


def _shown(
    text: str, files: Sequence[Attachment], attach: bool
) -> tuple[str, tuple[Attachment, ...]]:
    """The files that can be sent, and the text with a line for each of the others."""
    lines, sent, room = [text], [], MAX_SHOWN_BYTES
    for file in (file for file in files if not file.collected):
        if attach and file.media_type in _VIEWABLE and len(file.data) <= room:
            sent.append(file)
            room -= len(file.data)
        else:
            lines.append(f"[Not shown: {file.name}, {file.media_type}, {len(file.data):,} bytes]")
    return "\n".join(lines), tuple(sent)
