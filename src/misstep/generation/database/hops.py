"""Tasks of several calls, each of which needs the result of the one before."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from misstep.generation.database.candidates import Attempt, Candidate
from misstep.generation.database.endpoints import Catalogue, Input
from misstep.generation.database.one_query import Solved
from misstep.generation.database.queries import Query, answer_of, rows_of, sound_rows
from misstep.generation.database.sampler import NoMaterial, Rota
from misstep.generation.database.walks import Asked, Walker
from misstep.generation.draft import Unfit
from misstep.worlds.sql.database import Cell


class Hops:
    def __init__(self, walker: Walker) -> None:
        self.walker, self.catalogue = walker, walker.catalogue
        self._lengths = Rota([2, 3, 4, 5, 2, 3, 1], patience=150)

    def attempt(self) -> Iterator[Candidate]:
        length, subject = self._lengths.current(), self.walker.start()
        candidate = walk_task(self.walker.walk(subject, length), subject.given, self.catalogue)
        if len(candidate.steps) != length:
            raise NoMaterial
        self._lengths.advance()
        yield candidate

    def linked(self, solved: Sequence[Solved]) -> Iterator[Attempt]:
        """Two hops from two of the user's questions, where one's answer fits into the other."""
        takers: dict[Input, list[tuple[Solved, str]]] = defaultdict(list)
        for second in solved:
            for parameter, column in self.catalogue.inputs(second.query).items():
                if column and _says_once(second.text, second.query.values[parameter]):
                    takers[column].append((second, parameter))
        for first in solved:
            column = self.catalogue.output(first.query)
            if column in takers and len(first.rows) == 1:
                yield partial(self._link, first, *self.walker.pick(takers[column]))

    def _link(self, first: Solved, second: Solved, parameter: str) -> Iterator[Candidate]:
        ((bridge,),) = first.rows
        filled = Query(second.query.sql, {**second.query.values, parameter: bridge})
        rows = sound_rows(filled, self.catalogue.database, most=20)
        replaced = _whole_word(second.query.values[parameter])
        backgrounds = [first.background, replaced.sub("X", second.background)]
        yield Candidate(
            prompt=f"First: {first.text} Then, calling that answer X: "
            + replaced.sub("X", second.text),
            steps=[
                {**self.catalogue.step(first.query), "as": "hop_1"},
                {**self.catalogue.step(filled, {parameter: "${hop_1.rows[0][0]}"}), "as": "hop_2"},
            ],
            outputs=["hop_2"],
            query=filled,
            rows=rows,
            answer=answer_of(rows),
            instructions="\n".join(filter(None, backgrounds)),
            bridges=[bridge],
            tags={"hops": 2, "sources": "endpoints"},
        )


def walk_task(asked: Asked, given: dict[Input, Cell], catalogue: Catalogue) -> Candidate:
    trail = asked.trail
    rows = rows_of(trail.query, catalogue.database)
    if len(trail.steps) > 1 and catalogue.answers_in_one_call(given, rows):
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


def _whole_word(value: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w){re.escape(value)}(?!\w)")


def _says_once(text: str, value: Cell) -> bool:
    return isinstance(value, str) and value != "" and len(_whole_word(value).findall(text)) == 1
