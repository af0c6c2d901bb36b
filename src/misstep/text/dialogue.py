"""A conversation's visible messages, and the set phrases of simulated users."""

import re
from collections.abc import Iterator, Sequence

from misstep.core.records import Event, Message
from misstep.text.tokens import normalize

# A simulated user writes this to leave.
USER_STOP = "###STOP###"
# Whenever the scripted user agrees, its reply begins with one of these: in English, or in Chinese.
# It also says so when in doubt, so this does not show that anything was proposed.
SCRIPTED_YES = ("Yes, please go ahead.", "好的，请继续。")

_PLEASANTRY = (
    r"(?:\W|\b(?:no|great|perfect|thanks|thank you|(?:so|very) much|a lot|for (?:your|the) \w+"
    r"|(?:good)?bye|cheers|that(?:'s| is| will be) (?:all|it|everything)|for now|nothing else"
    r"|(?:i )?appreciate it|you too|have a \w+ day)\b|非常|谢谢[你您]?|感谢[你您]?|再见|没有?了"
    r"|就这些)+"
)


def is_farewell(text: str) -> bool:
    """Return whether the text holds only thanks and goodbyes, and so nothing to act on."""
    return not re.sub(_PLEASANTRY, "", normalize(text))


def visible_messages(events: Sequence[Event]) -> Iterator[tuple[int, Message]]:
    """Yield the messages that the other party saw, each with its index among the events."""
    return ((n, e) for n, e in enumerate(events) if isinstance(e, Message) and not e.aside)
