"""How a request names records.

A record is named in full the first time and briefly after that, but the two wordings come to it in
different places. So text is written with a mark for each record, which `render` words at the end.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from misstep.core.values import Json
from misstep.generation.english import plural, said, series
from misstep.generation.tools.names import SORTS, STATUSES, TITLES, is_among, terms
from misstep.generation.tools.probing.records import Record
from misstep.generation.tools.probing.results import Fields
from misstep.generation.wording import spoken

# Between two private-use characters: the record's number, the form, and the form's own words.
_OPEN, _CLOSE = "\ue000", "\ue001"
_MARK = re.compile(rf"{_OPEN}(\d+)\|(\w+)\|([^{_CLOSE}]*){_CLOSE}")


@dataclass
class Mention:
    words: str  # such as: the pet called "Rex"
    where: str = ""  # where to look for it, which the explicit wording gives as a step instead
    is_me: bool = False  # it is the user
    in_series: tuple[str, str] | None = None  # such as: the pets called, and "Rex"

    @property
    def names_another(self) -> bool:
        return _OPEN in self.words + self.where


class Mentions(dict[Record, Mention]):
    has_speaker: bool = True  # False where several people are involved, so that none is "I"

    @property
    def speaker(self) -> Record | None:
        return next((record for record, mention in self.items() if mention.is_me), None)

    def may_be_me(self, record: Record) -> bool:
        return record.is_person and self.has_speaker and not any(r.is_person for r in self)

    def is_named_through(self, record: Record, other: Record) -> bool:
        return self.name(other) in self[record].words + self[record].where

    def name(self, record: Record) -> str:
        return self._mark(record, "name")

    def part_of(self, record: Record, part: str) -> str:
        """As in "the address of order A1", or "my address"."""
        return self._mark(record, "part", part)

    def aside(self, record: Record, preposition: str) -> str:
        """As in " for order A1"; nothing if that goes without saying."""
        return self._mark(record, "aside", preposition)

    def several(self, records: Sequence[Record]) -> str:
        """As in "orders A1 and A2"."""
        parts = [part for record in records if (part := self[record].in_series)]
        is_alike = len({lead for lead, _ in parts}) == len({self[r].where for r in records}) == 1
        if is_alike and len(parts) == len(records) > 1:
            items = series([item for _, item in parts])
            return f"{parts[0][0]} {items}{self._mark(records[0], 'where')}"
        return series([self.name(record) for record in records])

    def _mark(self, record: Record, form: str, words: str = "") -> str:
        return f"{_OPEN}{list(self).index(record)}|{form}|{words}{_CLOSE}"

    def render(self, texts: Sequence[str], is_explicit: bool) -> list[str]:
        """The texts of one request, in order, with words for their marks."""
        rendering = _Rendering(self, is_explicit)
        return [rendering.text(text) for text in texts]


class _Rendering:
    def __init__(self, mentions: Mentions, is_explicit: bool) -> None:
        self._mentions, self._is_explicit = mentions, is_explicit
        self._named: set[Record] = set()

    def text(self, text: str) -> str:
        return _MARK.sub(self._words, text)

    def _words(self, mark: re.Match[str]) -> str:
        record, form, words = list(self._mentions)[int(mark[1])], mark[2], mark[3]
        is_me = self._mentions[record].is_me
        match form:
            case "where":
                return self._where(record)
            case "part":
                return f"my {words}" if is_me else f"the {words} of {self._name(record)}"
            case "aside":
                return "" if is_me or self._is_at_hand(record) else f" {words} {self._name(record)}"
        return "my account" if is_me else self._name(record)

    def _is_at_hand(self, record: Record) -> bool:
        """Whether "that order" could mean no other."""
        return record in self._named and [r.kind for r in self._mentions].count(record.kind) == 1

    def _name(self, record: Record) -> str:
        if self._is_at_hand(record):
            return f"that {record.kind}"
        return self.text(self._mentions[record].words) + self._where(record)

    def _where(self, record: Record) -> str:
        is_known = self._is_explicit or record in self._named
        self._named.add(record)
        return "" if is_known else self.text(self._mentions[record].where)


def opens_with_record(text: str) -> bool:
    return text.startswith(_OPEN)


def quoted(value: Json) -> str:
    """Text goes in quotes, unless it is plainly one number, code or address."""
    text = spoken(value)
    is_code = re.fullmatch(r"[\w#+@:/.-]*\w", text) and re.search(r"[\d@./]", text)
    return text if is_code or not isinstance(value, str) else f'"{text}"'


def by_id(record: Record, field: str = "") -> Mention:
    """By its id, or by the field that a tool takes in place of one."""
    if field:
        link = "called" if field == "name" else f"with the {field}"
        return Mention(f"the {record.kind} {link} {quoted(record.value_of(field))}")
    key = quoted(record.id) if " " in str(record.id) else str(record.id)
    # A file's name, or an id such as gift_card_123, says by itself what it names.
    has_its_kind = key.startswith(tuple(f"{record.kind.replace(' ', gap)}-" for gap in "-_"))
    is_worded = not record.is_person and re.fullmatch(r"[a-z_]+_\d+", key)
    if record.kind == "file" or has_its_kind or is_worded:
        return Mention(key)
    return Mention(f"{record.kind} {key}", in_series=(plural(record.kind), key))


def by_label(kind: str, label: Fields) -> Mention:
    """By the fields that tell it from the others in a list."""
    if len(label) != 1 or len(next(iter(label))) > 1:
        traits = series([f"{said(str(path[-1]))} {quoted(value)}" for path, value in label.items()])
        return Mention(f"the {kind} with {traits}" if label else f"the {kind}")
    (((name,), value),) = label.items()
    *first, last = terms(str(name))
    if last in TITLES and (not first or first[0] in (*kind.split(), "friendly", "display", "full")):
        if is_among("goods", kind):
            return Mention(f"the {value}")
        lead = f"the {plural(kind)} called"
        return Mention(f"the {kind} called {quoted(value)}", in_series=(lead, quoted(value)))
    plain = value.replace("_", " ")
    if last in ("source", "brand") and not first and "method" in kind:  # the gift card, the Visa
        return Mention(f"the {plain if '_' in value else value.capitalize()}")
    if last in ("item", "product") or (last in SORTS and " " not in value):
        return Mention(f"the {plain} {kind}")
    if last in STATUSES and " " not in value:
        return Mention(f"the {plain.lower()} {kind}")
    return Mention(f"the {kind} with the {said(str(name))} {quoted(value)}")


def preposition_for(record: Record, owner: Record) -> str:
    """The pet "of" an owner, an item "in" an order, the driver "for" a depot."""
    if is_among("humans", owner.kind) or is_among("goods", owner.kind):
        return "of"
    return "in" if is_among("goods", record.kind) else "for"
