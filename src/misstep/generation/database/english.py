"""Turning a schema's names and values into words."""

import re
from collections.abc import Container, Sequence
from functools import cache
from itertools import count

import inflection

from misstep.worlds.sql.database import Cell

_UNCOUNTED = ("data", "info", "list", "staff", "history", "inventory")


@cache
def words(name: str) -> str:
    """`SurfaceArea` and `surface_area` are both "surface area"; `GNP` stays as it is."""
    spaced = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)
    parts = re.findall(r"[^\W_]+", spaced)
    keeps_capitals = len(parts) == 1 or not name.isupper()
    shown = [p if keeps_capitals and p.isupper() and len(p) < 4 else p.lower() for p in parts]
    return " ".join("ID" if part.lower() == "id" else part for part in shown) or name


@cache
def noun(table: str) -> str:
    """What one row of the table is called."""
    text = words(table)
    return f"{text} record" if text.endswith(_UNCOUNTED) else str(inflection.singularize(text))


@cache
def plural(text: str) -> str:
    return f"{text}es" if text.endswith("hero") else str(inflection.pluralize(text))


def slug(text: str) -> str:
    """The text as part of a tool's or a parameter's name. It may come out empty."""
    return "_".join(re.findall(r"[a-z0-9]+", inflection.transliterate(words(text)).lower()))


def parameter_name(text: str) -> str:
    name = slug(text)[:40]
    return name if name[:1].isalpha() else f"value_{name}".rstrip("_")


def unused(name: str, taken: Container[str]) -> str:
    numbered = (f"{name}_{number}" for number in count(2))
    return name if name not in taken else next(n for n in numbered if n not in taken)


def shown(value: Cell) -> str:
    if isinstance(value, str):
        return f'"{value}"'
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def series(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
