"""Reading the user's own questions, each with its SQL."""

from pathlib import Path
from typing import NamedTuple

from misstep.core.errors import InputError
from misstep.core.values import Json
from misstep.worlds.sql.documents import json_records


class Pair(NamedTuple):
    question: str
    sql: str
    evidence: str = ""
    database: str = ""


def read_pairs(path: Path) -> list[Pair]:
    """BIRD's or Spider's format: a JSON array, or the same records as JSON Lines."""
    if not (records := json_records(path)):
        raise InputError(f"{path} holds no questions")
    return [_pair(record, place) for place, record in records]


def _pair(record: Json, place: str) -> Pair:
    items = record.items() if isinstance(record, dict) else ()
    texts = {key.lower(): value.strip() for key, value in items if isinstance(value, str)}
    question, sql = texts.get("question"), texts.get("sql") or texts.get("query")
    if not question or not sql:
        raise InputError(f'{place}: each needs "question", and "SQL" or "query", as text')
    return Pair(" ".join(question.split()), sql, texts.get("evidence", ""), texts.get("db_id", ""))
