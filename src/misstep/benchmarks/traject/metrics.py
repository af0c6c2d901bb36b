"""Upstream's metrics, holes and all, over calls in upstream's format.

Where upstream raises, a call with no name is a wrong tool, and unreadable arguments are wrong.
"""

import ast
import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime

from misstep.core.values import Json

_COUNTRIES = {
    "Australia": "AU", "Austria": "AT", "Belgium": "BE", "Brazil": "BR", "Bulgaria": "BG",
    "Canada": "CA", "China": "CN", "Croatia": "HR", "Czech Republic": "CZ", "Denmark": "DK",
    "Estonia": "EE", "Finland": "FI", "France": "FR", "Germany": "DE", "Greece": "GR",
    "Hungary": "HU", "India": "IN", "Italy": "IT", "Japan": "JP", "Latvia": "LV",
    "Lithuania": "LT", "Mexico": "MX", "Netherlands": "NL", "Norway": "NO", "Poland": "PL",
    "Portugal": "PT", "Romania": "RO", "Russia": "RU", "Slovakia": "SK", "Slovenia": "SI",
    "South Korea": "KR", "Spain": "ES", "Sweden": "SE", "Switzerland": "CH", "Turkey": "TR",
    "United Kingdom": "GB UK", "United States": "US USA",
}  # fmt: skip
_COUNTRY = {
    alias.lower(): name for name, codes in _COUNTRIES.items() for alias in (name, *codes.split())
}
_TRUE, _FALSE = ("true", "1", "yes", "on"), ("false", "0", "no", "off")
_DATE = re.compile(r"\d{4}-\d{1,2}-\d{1,2}")


def names_of(calls: Iterable[Json]) -> list[str]:
    names = (call.get("tool name") if isinstance(call, dict) else None for call in calls)
    return [name if isinstance(name, str) else "" for name in names]


def exact_match(gold: Sequence[str], predicted: Sequence[str], ordered: bool) -> bool:
    return list(gold) == list(predicted) if ordered else set(gold) == set(predicted)


def inclusion(gold: Sequence[str], predicted: Iterable[str]) -> float:
    """Also the retrieval rate. A tool that the gold repeats counts once, yet divides each time."""
    return len(set(gold) & set(predicted)) / max(1, len(gold))


def usage(gold: Sequence[Json], predicted: Sequence[Json]) -> dict[str, bool]:
    """For each tool on both sides, whether its first calls have the same arguments."""
    wanted, made = _first_calls(gold), _first_calls(predicted)
    return {name: _same_arguments(wanted[name], made[name]) for name in wanted if name in made}


def _first_calls(calls: Sequence[Json]) -> dict[str, Json]:
    first: dict[str, Json] = {}
    for name, call in zip(names_of(calls), calls, strict=True):
        first.setdefault(name, call)
    return first


def _same_arguments(gold: Json, predicted: Json) -> bool:
    try:
        lists = ("required", "optional")
        return all(_arguments(gold, which) == _arguments(predicted, which) for which in lists)
    except (AttributeError, KeyError, TypeError):
        return False


def _arguments(call: Json, which: str) -> list[tuple[str, object]]:
    items = call.get(f"{which}_parameters") or call.get(f"{which} parameters") or []
    given = [item for item in items if item.get("value") is not None and str(item["value"]).strip()]
    pairs = [(item["name"].strip(), normalize(item["value"])) for item in given]
    return sorted(pairs, key=lambda pair: pair[0])


def normalize(value: Json) -> object:
    text = str(value).strip()
    literal = _literal(text)
    if not isinstance(literal, str):
        return literal
    text = " ".join(re.sub(r"\s*,\s*", ",", literal).split())
    if "," in text:
        text = ",".join(_COUNTRY.get(part.lower(), part) for part in text.split(","))
    if _DATE.fullmatch(text):
        with suppress(ValueError):
            text = datetime.strptime(text, "%Y-%m-%d").date().isoformat()
    if text.lower() in _TRUE + _FALSE:
        return text.lower() in _TRUE
    with suppress(ValueError):
        return int(text) if text.isdigit() else float(text)
    return text


def _literal(text: str) -> object:
    """The Python literal that the text spells, else the text. Nothing is run."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, OverflowError, RecursionError, MemoryError):
        return text
