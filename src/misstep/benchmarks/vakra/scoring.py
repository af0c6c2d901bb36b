"""Upstream's waterfall, rule for rule: exact match, else correctness; then groundedness."""

import json
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from misstep.core.values import Json, JsonObject
from misstep.core.world import Tools

LAST = 20  # responses that count

_TRUE, _FALSE = ("true", "1", "yes", "y"), ("false", "0", "no", "n")
_LABEL = re.compile(r"\b(yes|partial|no|unsure)\b", re.IGNORECASE)
_CONCLUSION = re.compile(r"<conclusion>(.*?)</conclusion>", re.DOTALL | re.IGNORECASE)


class Score(NamedTuple):
    exact: bool
    broke_at: str | None  # the judge that said no


def is_search(tool: str) -> bool:
    return tool.startswith("query_")


def answer_text(answer: Json) -> str:
    """A gold answer as the judge sees it. Only the first cell of each row survives."""
    if not isinstance(answer, list):
        return "" if answer is None else str(answer)
    return ", ".join(str(row[0] if isinstance(row, list) else row) for row in answer if row != [])


def normalised(text: str) -> str:
    return " ".join(text.lower().split())


def coerce(value: Json, kind: Json) -> Json:
    """The value as the declared type, if it can be that. Unions are left alone."""
    if kind == "string":
        return str(value)
    if kind == "array":
        return value if isinstance(value, list) else [value]
    if kind == "boolean" and isinstance(value, str):
        word = value.strip().lower()
        return word in _TRUE if word in _TRUE + _FALSE else value
    with suppress(ValueError, OverflowError):
        if kind == "boolean" and isinstance(value, int | float):
            return bool(value)
        if kind == "integer" and isinstance(value, str | int | float):
            return int(value) if isinstance(value, str) or value == int(value) else value
        if kind == "number" and type(value) in (str, int):
            return float(value)
    return value


def coerced(tool: str, args: JsonObject, tools: Tools) -> JsonObject:
    known = tools[tool].parameters.get("properties", {}) if tool in tools else {}
    return {key: coerce(value, known.get(key, {}).get("type")) for key, value in args.items()}


def chunk_texts(response: Json) -> Json:
    """A retriever's response, live or as gold stores it, as its list of texts."""
    chunks = response.get("results") if isinstance(response, dict) else response
    if not isinstance(chunks, list):
        return response
    return [chunk.get("text") if isinstance(chunk, dict) else chunk for chunk in chunks]


def exact_match(gold: Sequence[Json], predicted: Sequence[Json]) -> bool:
    return all(response in predicted[-LAST:] for response in gold)


async def waterfall(
    gold: Sequence[Json],
    predicted: Sequence[Json],
    correct: Callable[[], Awaitable[bool]],
    grounded: Callable[[], Awaitable[bool]],
) -> Score:
    exact = exact_match(gold, predicted)
    if not exact and not await correct():
        return Score(exact, "correctness")
    return Score(exact, None if await grounded() else "groundedness")


def read_correctness(reply: str) -> bool:
    """Only bare JSON counts, so a verdict in a code fence is a no."""
    try:
        return str(json.loads(reply)["score"]).strip().lower() in ("1", "1.0", "true", "yes")
    except (ValueError, LookupError, TypeError):
        return False


def groundedness_label(reply: str) -> str | None:
    """The first label in the conclusion, or in the whole reply if it has none."""
    conclusion = _CONCLUSION.search(reply)
    found = _LABEL.search(conclusion[1] if conclusion else reply)
    return found[1].lower() if found else None
