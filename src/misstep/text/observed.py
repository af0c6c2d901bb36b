"""What an agent could know at each step: the values in the user's words and its tools' results."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from misstep.core.records import Call, Event, Message
from misstep.core.values import Json, Scalar, scalars
from misstep.text.tokens import has_value, mentions, normalize

_FIGURE = re.compile(r"-?(\d+)(?:\.\d+)?")
_PART_END = re.compile(r'(?<=[}"]),')  # no number or date runs across it


class ObservedValues:
    """An index of where each value was first shown to the agent.

    With `results=False`, only the user's messages count. For example:

        observed = ObservedValues(episode.events)
        observed.first_seen("A12")  # 3, the index of the look-up that returned it
        observed.has_seen(["A12", 40], before=2)  # False
    """

    def __init__(self, events: Iterable[Event], *, results: bool = True) -> None:
        self._shown: dict[int, _ShownText] = {}
        for index, event in enumerate(events):
            match event:
                case Message(actor="user", aside=False):
                    self._shown[index] = _ShownText(event.text)
                case Call(actor="agent", error=None, result=str(text)) if results:
                    self._shown[index] = _ShownText(text, event)

    def first_seen(self, value: Scalar, before: int | None = None) -> int | None:
        """Return the index of the first event that shows the value, if any does `before` then."""
        earlier = (n for n in self._shown if before is None or n < before)
        return next((index for index in earlier if self._shown[index].shows(value)), None)

    def has_seen(self, value: Json, before: int | None = None) -> bool:
        """Return whether the value holds strings or numbers, and all of them had been shown."""
        wanted = scalars(value)
        return bool(wanted) and all(self.first_seen(each, before) is not None for each in wanted)


class _ShownText:
    """A message of the user's, or a call's result."""

    def __init__(self, text: str, call: Call | None = None) -> None:
        self._text, self._call = text, call

    @cached_property
    def _normalized(self) -> str:
        return normalize(self._text)

    @cached_property
    def _scalars(self) -> set[Scalar]:
        return scalars(self._call.value) if self._call else set()

    def shows(self, value: Scalar) -> bool:
        """Return whether it has the value. A number does not count as part of a date or an id."""
        if isinstance(value, str):
            if any(has_value(self._normalized, form) for form in {value, value.replace("_", " ")}):
                return True
            if "\\" in self._text and value in self._scalars:  # JSON escapes some characters
                return True
        figure = _FIGURE.fullmatch(str(value))
        # Decoding and tokenizing are slow, and any way to write a number keeps its last digits.
        if figure and figure[1][-3:].lstrip("0") not in self._normalized:
            return False
        if isinstance(value, str) and not figure:
            return False
        passages = self._around(figure[1][-3:].lstrip("0")) if figure else [self._text]
        return value in self._scalars or any(mentions(passage, value) for passage in passages)

    def _around(self, digits: str) -> Iterator[str]:
        """Yield the parts of a long JSON text that hold these digits, or else the whole text."""
        if not self._text.isascii():  # digits may be written in other ways
            yield self._text
        else:
            yield from (part for part in _PART_END.split(self._text) if digits in part)
