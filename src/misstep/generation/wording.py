"""Wording a request from its parts, and checking that the words are fair."""

import re
from collections.abc import Mapping, Sequence
from random import Random

from misstep.core.values import Json

# No frame says "then" or "after that": it would ask for an order that the plan may not need.
_FIRST = ("Please {}.", "Could you {}?", "Can you {}?", "I need you to {}.", "Would you {}?")
_MIDDLE = ("Also, {}.", "I'd also like you to {}.", "While you're at it, {}.")
_LAST = ("And {}.", "One more thing: {}.", "Oh, and {}.")
_LIST = ("Could you take care of these?", "Here's what I need:", "A few things, please:")
_SIGN_OFFS = ("", "", "", "Thanks!", "Thank you.", "Thanks a lot.")


def word_request(
    opening: str, asks: Sequence[str], values: Mapping[str, Json], random: Random
) -> str:
    """A request: the situation, then what is wanted. `{name}` in either stands for a value.

    Each ask is a command without a capital or a full stop, such as "refund order {order_id}".
    """
    if len(asks) > 4 or (len(asks) > 2 and random.random() < 0.3):
        items = "".join(f"\n- {ask[0].upper()}{ask[1:]}" for ask in asks)
        text = f"{opening} {random.choice(_LIST)}{items}\n"
    else:
        text = f"{opening} {' '.join(_sentences(asks, random))} "
    words = {name: spoken(value) for name, value in values.items()}
    return (text.format_map(words) + random.choice(_SIGN_OFFS)).strip()


def _sentences(asks: Sequence[str], random: Random) -> list[str]:
    first, *rest = asks
    if rest and not re.search(r",| and ", first + rest[0]) and random.random() < 0.6:
        first = f"{first}{',' * (len(first) > 30)} and {rest.pop(0)}"
    frames = [random.choice(_FIRST), *random.sample(_MIDDLE, len(rest))]
    if len(rest) > 1:
        frames[-1] = random.choice(_LAST)
    return [frame.format(ask) for frame, ask in zip(frames, [first, *rest], strict=True)]


def spoken(value: Json) -> str:
    """A value as a person would type it: 12.5 is 12.50 only where that loses nothing."""
    if isinstance(value, float) and round(value, 2) == value:
        return f"{value:.0f}" if value.is_integer() else f"{value:.2f}"
    return str(value)


def unstated(request: str, values: Mapping[str, Json]) -> list[str]:
    """The names of the values that the request does not hold."""
    return [name for name, value in values.items() if not _holds(request, spoken(value))]


def _holds(text: str, words: str) -> bool:
    whole = rf"(?<!\w)(?<!\d\.){re.escape(words)}(?!\w|\.\d)"
    return words in text and re.search(whole, text) is not None
