"""The types of the values that tools take and give, and how to draw one at random.

| Written                | Is                                                          |
|------------------------|-------------------------------------------------------------|
| `INV-#####`            | an identifier; `#` is a digit and `^` a capital letter      |
| `2..14, nights`        | a number in that range, as precise as its bounds, in a unit |
| `= price * 2, USD`     | the result of a formula; the unit may be `date` or `time`   |
| `07:00..11:00`         | a time of day                                               |
| `Oslo / Lima`          | one of these                                                |
| `date`, `email`, …     | one of `_COMMON`                                            |
"""

import re
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from random import Random
from typing import Annotated, Any

from msgspec import Meta, Struct

from misstep.core.state import DEFAULT_START
from misstep.core.values import Json
from misstep.suites.maze.formulas import Formula

Date = Annotated[str, Meta(pattern=r"^\d{4}-\d{2}-\d{2}$")]
Time = Annotated[str, Meta(pattern=r"^\d{2}:\d{2}$")]

_FIRST = "Amara Bruno Chen Dalia Elif Farid Greta Hugo Imani Jonas Keiko Luis Mira Noor Omar Priya"
_LAST = "Adeyemi Berg Costa Dubois Eze Fischer Haddad Ito Kowalski Lund Moreau Novak Rao Silva"
_STREETS = "Alder Birch Canal Dover Elm Foundry Granite Harbor Juniper Kiln Linden Mill Orchard"
_CITIES = "Lisbon Oslo Vienna Dublin Prague Madrid Toronto Denver Osaka Seoul Nairobi Lima Zurich"
_LETTERS = "ABCDEFGHJKLMNPQRSTUVWXYZ"


class Kind(Struct, frozen=True):
    annotation: Any
    form: str  # what a valid value looks like, for a tool's description
    draw: Callable[[Random], Json] | None = None
    formula: Formula | None = None
    pattern: str = ""  # what every value matches, if the kind identifies something


def parse_kind(text: str) -> Kind:
    body, _, unit = text.partition(", ")
    if text in _COMMON:
        return _COMMON[text]
    if body.startswith("= "):
        like = _COMMON.get(unit) or Kind(float, f"{unit}, never negative")
        return Kind(like.annotation, like.form, formula=Formula(body[2:]))
    if times := re.fullmatch(r"(\d\d):00\.\.(\d\d):00", text):
        return Kind(Time, _COMMON["time"].form, partial(_time, int(times[1]), int(times[2])))
    if bounds := re.fullmatch(r"([\d.]+)\.\.([\d.]+)", body):
        return _number_kind(bounds[1], bounds[2], unit)
    if " / " in text:
        return _choice_kind(text.split(" / "))
    if "#" not in text:
        raise ValueError(f"{text!r} is not a kind of value")
    pattern = re.sub(r"[#\d]", r"\\d", text).replace("^", "[A-Z]")
    return Kind(str, f"format {text.replace('^', 'X')}", partial(_code, text), pattern=pattern)


def _number_kind(low: str, high: str, unit: str) -> Kind:
    places = len(low.partition(".")[2])
    form = f"{unit}, never negative"
    if not places:
        return Kind(int, form, lambda random: random.randint(int(low), int(high)))
    return Kind(float, form, lambda random: round(random.uniform(float(low), float(high)), places))


def _choice_kind(choices: Sequence[str]) -> Kind:
    form, pattern = f"one of {', '.join(choices)}", "|".join(map(re.escape, choices))
    return Kind(str, form, lambda random: random.choice(choices), pattern=pattern)


def _word(words: str, random: Random) -> str:
    return random.choice(words.split())


def _code(pattern: str, random: Random) -> str:
    alphabets = {"#": "123456789", "^": _LETTERS}
    return "".join(random.choice(alphabets[c]) if c in alphabets else c for c in pattern)


def _time(first_hour: int, last_hour: int, random: Random) -> str:
    return "{:02}:{:02}".format(*divmod(random.randrange(first_hour * 60, last_hour * 60, 15), 60))


def _date(random: Random) -> str:
    return (DEFAULT_START + timedelta(days=random.randint(30, 180))).date().isoformat()


def _person(random: Random) -> str:
    return f"{_word(_FIRST, random)} {_word(_LAST, random)}"


def _email(random: Random) -> str:
    return f"{_person(random).lower().replace(' ', '.')}@example.com"


def _address(random: Random) -> str:
    return f"{random.randint(2, 480)} {_word(_STREETS, random)} {_word('Street Road Lane', random)}"


_COMMON = {
    "address": Kind(str, "a street address", _address),
    "city": Kind(str, "a city's name", partial(_word, _CITIES)),
    "date": Kind(Date, "a date, YYYY-MM-DD", _date),
    "email": Kind(str, "an email address", _email),
    "person": Kind(str, "a full name", _person),
    "phone": Kind(str, "a phone number", partial(_code, "+1-2#2-555-01##")),
    "time": Kind(Time, "a time of day, HH:MM", partial(_time, 8, 18)),
}
