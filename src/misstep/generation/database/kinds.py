"""The first three kinds of task: table chains, choosing an endpoint, and several hops."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import cycle
from typing import NamedTuple

from misstep.generation.database.candidates import Candidate
from misstep.generation.database.catalogue import Catalogue, Input
from misstep.generation.database.chains import Chain, Joins
from misstep.generation.database.english import series
from misstep.generation.database.queries import (
    Query,
    answer_of,
    lifted,
    rows_of,
    same_rows,
    sound_rows,
)
from misstep.generation.database.questions import NoMaterial, Pair, Question, sample_question
from misstep.generation.database.walks import Asked, Walker
from misstep.generation.draft import Unfit
from misstep.grading.answers import answer_cells
from misstep.grading.text import mentions
from misstep.worlds.sql.database import Cell, Row
from misstep.worlds.sql.operations import MOST_ROWS
from misstep.worlds.sql.toolsets import getter_name

# Gives a task in one form or more, best first. The first that passes verification is kept.
Attempt = Callable[[], Iterator[Candidate]]


class Solved(NamedTuple):
    question: Question
    rows: list[Row]
    background: str = ""


class Kinds:
    def __init__(self, walker: Walker, joins: Joins) -> None:
        self.walker, self.joins, self.sampler = walker, joins, walker.sampler
        self.catalogue: Catalogue = walker.catalogue
        self.database = self.catalogue.database
        self._lengths = cycle([2, 3, 4, 5, 2, 3, 1])
        self._length, self._tries = 0, 0

    def solve(self, pair: Pair) -> Solved:
        query = lifted(pair.sql, self.catalogue.schema)
        theirs = rows_of(Query(pair.sql, {}), self.database)
        rows = sound_rows(query, self.database, MOST_ROWS)
        if not same_rows(rows, theirs):
            raise Unfit("its SQL gives other rows once its values are parameters")
        tells = any(mentions(pair.evidence, cell) for cell in answer_cells(answer_of(rows))[:20])
        background = f"Background: {pair.evidence}" if pair.evidence and not tells else ""
        return Solved(Question(pair.question, query), rows, background)

    def sampled(self) -> Solved:
        question = sample_question(self.sampler)
        rows = sound_rows(question.query, self.database, question.most)
        if question.most == 3 != len(rows):
            raise NoMaterial
        return Solved(question, rows)

    def table(self, solved: Solved) -> Iterator[Candidate]:
        if self.sampler.random.random() < 0.4:
            with suppress(Unfit):
                yield self._chain(solved, narrow=True)
        yield self._chain(solved, narrow=False)

    def _chain(self, solved: Solved, narrow: bool) -> Candidate:
        (text, query, _), rows, background = solved
        chain = Chain(query, self.joins, narrow)
        if not chain.starts:
            raise Unfit("its SQL reads no table")
        getters = [getter_name(name) for start in chain.starts.values() for name in start.columns]
        tables = f"table{'s' * (len(chain.starts) > 1)} {series([f'`{n}`' for n in chain.starts])}"
        return Candidate(
            prompt=f"{text} Use the {tables}.",
            steps=chain.steps,
            outputs=chain.outputs,
            query=query,
            rows=rows,
            answer=answer_of(rows),
            instructions=background,
            tables=list(chain.starts),
            tools=["selection", *dict.fromkeys(getters)] if narrow else ["slot"],
            tags={"table_tools": "selection" if narrow else "slot", "sources": "tables"},
        )

    def endpoint(self, solved: Solved) -> Iterator[Candidate]:
        (text, query, _), rows, background = solved
        yield Candidate(
            prompt=text,
            steps=[{**self.catalogue.step(query), "as": "found"}],
            outputs=["found"],
            query=query,
            rows=rows,
            answer=answer_of(rows),
            instructions=background,
            tags={"hops": 1, "sources": "endpoints"},
        )

    def hops(self) -> Iterator[Candidate]:
        """Keeps to one length until it is met, since short walks succeed far more often."""
        if not self._tries:
            self._length, self._tries = next(self._lengths), 150
        self._tries -= 1
        subject = self.walker.start()
        candidate = self.walked(self.walker.walk(subject, self._length), subject.given)
        if len(candidate.steps) != self._length:
            raise NoMaterial
        self._tries = 0
        yield candidate

    def walked(self, asked: Asked, given: dict[Input, Cell]) -> Candidate:
        trail = asked.trail
        rows = rows_of(trail.query, self.database)
        if len(trail.steps) > 1 and self.catalogue.answers_in_one_call(given, rows):
            raise Unfit("one call gives the answer")
        return Candidate(
            prompt=asked.text,
            steps=trail.steps,
            outputs=[trail.steps[-1]["as"]],
            query=trail.query,
            rows=rows,
            answer=answer_of([(trail.value,)]),
            bridges=trail.bridges,
            tags={"hops": len(trail.steps), "sources": "endpoints"},
        )

    def linked(self, solved: list[Solved]) -> Iterator[Attempt]:
        """Two hops from two of the user's questions, where one's answer fits into the other."""
        takers: dict[Input, list[tuple[Solved, str]]] = {}
        for second in solved:
            for name, column in self.catalogue.inputs(second.question.query).items():
                value = second.question.query.values[name]
                if column and isinstance(value, str) and value and _spots(value, second) == 1:
                    takers.setdefault(column, []).append((second, name))
        for first in solved:
            column = self.catalogue.output(first.question.query)
            if column in takers and len(first.rows) == 1:
                yield partial(self._link, first, *self.sampler.pick(takers[column]))

    def _link(self, first: Solved, second: Solved, name: str) -> Iterator[Candidate]:
        (text, query, _), ((bridge,),) = second.question, first.rows
        filled = Query(query.sql, {**query.values, name: bridge})
        rows = sound_rows(filled, self.database, most=20)
        rest = _whole(query.values[name]).sub("X", text)
        opening = first.question.query
        yield Candidate(
            prompt=f"First: {first.question.text} Then, calling that answer X: {rest}",
            steps=[
                {**self.catalogue.step(opening), "as": "hop_1"},
                {**self.catalogue.step(filled, **{name: "${hop_1.rows[0][0]}"}), "as": "hop_2"},
            ],
            outputs=["hop_2"],
            query=filled,
            rows=rows,
            answer=answer_of(rows),
            bridges=[bridge],
            tags={"hops": 2, "sources": "endpoints"},
        )


def _whole(value: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w){re.escape(value)}(?!\w)")


def _spots(value: str, solved: Solved) -> int:
    return len(_whole(value).findall(solved.question.text))
