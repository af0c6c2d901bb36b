"""The kinds of task that rest on one query: a chain of table operations, and an endpoint's call."""

from collections.abc import Iterator
from contextlib import suppress
from random import Random
from typing import NamedTuple

from misstep.generation.database.candidates import Candidate
from misstep.generation.database.endpoints import Catalogue
from misstep.generation.database.joins import Joins
from misstep.generation.database.pairs import Pair
from misstep.generation.database.queries import (
    Query,
    answer_of,
    lifted,
    rows_of,
    same_rows,
    sound_rows,
)
from misstep.generation.database.questions import sample_question
from misstep.generation.database.sampler import NoMaterial, Sampler
from misstep.generation.database.schema import Schema
from misstep.generation.database.table_chains import Chain
from misstep.generation.draft import Unfit
from misstep.generation.english import series
from misstep.grading.answers import answer_cells
from misstep.grading.text import mentions
from misstep.worlds.sql.database import Row
from misstep.worlds.sql.operations import MOST_ROWS
from misstep.worlds.sql.toolsets import getter_name

_SELECTION_SHARE = 0.4  # of chains are tried with the SEL tools first


class Solved(NamedTuple):
    """A question that has one right answer."""

    text: str
    query: Query
    rows: list[Row]
    background: str = ""  # what the agent must be told besides


def solve_pair(pair: Pair, schema: Schema) -> Solved:
    query = lifted(pair.sql, schema)
    as_written = rows_of(Query(pair.sql, {}), schema.database)
    rows = sound_rows(query, schema.database, MOST_ROWS)
    if not same_rows(rows, as_written):
        raise Unfit("its SQL gives other rows once its values are parameters")
    leaks = any(mentions(pair.evidence, cell) for cell in answer_cells(answer_of(rows))[:20])
    background = f"Background: {pair.evidence}" if pair.evidence and not leaks else ""
    return Solved(pair.question, query, rows, background)


def solve_sample(sampler: Sampler) -> Solved:
    question = sample_question(sampler)
    rows = sound_rows(question.query, sampler.schema.database, question.most)
    if len(rows) < question.least:
        raise NoMaterial
    return Solved(question.text, question.query, rows)


def table_task(solved: Solved, joins: Joins, random: Random) -> Iterator[Candidate]:
    if random.random() < _SELECTION_SHARE:
        with suppress(Unfit):
            yield _chained(solved, joins, "selection")
    yield _chained(solved, joins, "slot")


def _chained(solved: Solved, joins: Joins, toolset: str) -> Candidate:
    narrow = toolset == "selection"
    chain = Chain(solved.query, joins, narrow)
    if not chain.starts:
        raise Unfit("its SQL reads no table")
    getters = [getter_name(name) for start in chain.starts.values() for name in start.columns]
    tables = [f"`{name}`" for name in chain.starts]
    return Candidate(
        prompt=f"{solved.text} Use the {'tables' if tables[1:] else 'table'} {series(tables)}.",
        steps=chain.steps,
        outputs=chain.outputs,
        query=solved.query,
        rows=solved.rows,
        answer=answer_of(solved.rows),
        instructions=solved.background,
        tables=list(chain.starts),
        tools=[toolset, *dict.fromkeys(getters)] if narrow else [toolset],
        tags={"table_tools": toolset, "sources": "tables"},
    )


def endpoint_task(solved: Solved, catalogue: Catalogue) -> Iterator[Candidate]:
    yield Candidate(
        prompt=solved.text,
        steps=[{**catalogue.step(solved.query), "as": "found"}],
        outputs=["found"],
        query=solved.query,
        rows=solved.rows,
        answer=answer_of(solved.rows),
        instructions=solved.background,
        tags={"hops": 1, "sources": "endpoints"},
    )
