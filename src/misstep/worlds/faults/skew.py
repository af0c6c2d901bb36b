"""Wrong values that look right."""

import re
from collections.abc import Mapping
from datetime import date, timedelta
from random import Random

from misstep.core.errors import Location
from misstep.core.values import MISSING, Json
from misstep.worlds.faults.sight import Sight, is_solid


def wrong_value(path: Location, sight: Sight, chance: Random) -> Json:
    """Another value for a field, and one that its description allows."""
    others = [choice for choice in sight.choices(path) if choice != sight.fields[path]]
    return chance.choice(others) if others else skewed(sight.fields[path], chance)


def skewed(value: Json, chance: Random) -> Json:
    """Another value of the same type and look."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return value + abs(value) // 2 + chance.randint(7, 29)
    if isinstance(value, float):
        return round(value + abs(value) * chance.uniform(0.3, 0.8) + 1.37, 2)
    if day := day_of(value):
        return f"{day + timedelta(chance.randint(9, 40))}{value[10:]}"
    if clock := re.fullmatch(r"(\d\d)(:\d\d.*)", value):
        return f"{(int(clock[1]) + chance.randint(2, 9)) % 24:02}{clock[2]}"
    part = re.search(r"[0-9]+(?!.*[0-9])", value) or re.search(r"[A-Za-z]+", value)
    if part is None:
        return f"{value}{chance.randint(11, 99)}"
    swapped = "".join(_swap(char, chance) for char in part[0])
    return value[: part.start()] + swapped + value[part.end() :]


def _swap(char: str, chance: Random) -> str:
    pool = "123456789" if char.isdigit() else "aeiou" if char.lower() in "aeiou" else "bdklmnprstv"
    other = chance.choice(pool.replace(char.lower(), ""))
    return other.upper() if char.isupper() else other


def day_of(value: Json) -> date | None:
    if not (isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\d", value)):
        return None
    try:
        day = date.fromisoformat(value[:10])
    except ValueError:
        return None
    return day if 1 < day.year < 9999 else None


def quotations(path: Location, sight: Sight) -> list[Location]:
    """The sentences of the same object that state this field's value."""
    value = sight.fields.get(path)
    if not is_solid(value) or len(str(value)) < 2:
        return []
    return [
        other
        for other, text in sight.sentences.items()
        if other[:-1] == path[:-1] and text != value and str(value) in text
        if re.search(_whole(value), text)
    ]


def restated(edits: Mapping[Location, Json], sight: Sight) -> dict[Location, str]:
    """Those sentences, as they would read after the edits."""
    found: dict[Location, str] = {}
    for path, value in edits.items():
        for other in quotations(path, sight) if value is not MISSING else ():
            around = re.split(_whole(sight.fields[path]), found.get(other, sight.sentences[other]))
            found[other] = str(value).join(around)
    return found


def _whole(value: Json) -> str:
    return rf"(?<![\w.]){re.escape(str(value))}(?!\w|\.\d)"
