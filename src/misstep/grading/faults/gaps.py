"""What the faults left undone, and what the agent did that hangs on it."""

from collections.abc import Collection, Iterator
from itertools import chain

from misstep.core.expressions import names_in
from misstep.core.faults import is_corrupt, is_lasting
from misstep.core.interpreter import Move
from misstep.core.leaves import Scalar, scalars
from misstep.core.plan import CallStep, Plan, Try, call_steps
from misstep.core.records import Call, messages_in
from misstep.core.slots import all_steps, slots, tools_in
from misstep.grading.calls import is_write
from misstep.grading.evidence import Evidence, Route
from misstep.grading.faults.hits import spoiler
from misstep.grading.pairing import following
from misstep.grading.text import mentions


class Gaps:
    """The moves of the closest route that faults kept from being made, by their numbers."""

    def __init__(self, route: Route, hits: dict[int, Call], evidence: Evidence) -> None:
        self.route, self.moves, self.evidence = route, route.walk.moves, evidence
        self.since = min(hits)
        unpaired = (n for n in range(len(self.moves)) if n not in route.pairing.exact)
        self.unmet = [n for n in unpaired if not fell_through(self.moves[n])]
        faulted = list(hits.values())
        spoilt = {n: spoiler(self.moves[n], faulted, evidence) for n in self.unmet}
        self.spoilt = {n: call for n, call in spoilt.items() if call}
        # The route goes round a lasting fault wherever the plan can, so these have no way round.
        self.lost = [n for n, call in self.spoilt.items() if is_lasting(call)]

    def left_by(self, tool: str) -> list[int]:
        """The tool's own unmade moves, and those of the alternatives to it."""
        if not self.unmet:
            return []
        plan = self.evidence.task.plan or ()
        groups = ((slot,) for slot in slots(plan) if tool in tools_in((slot,)))
        steps = {id(step) for group in groups for step in call_steps(group)}
        steps |= {id(step) for step in fallback_steps(plan)}
        own = [n for n, call in self.spoilt.items() if call.tool == tool]
        return own or [n for n in self.unmet if id(self.moves[n].step) in steps]

    def needing(self, numbers: list[int]) -> set[int]:
        """The moves that take a value or a decision from these, at any remove."""
        found = set[int]()
        for number, move in enumerate(self.moves):
            if not move.needs.isdisjoint(chain(numbers, found)):
                found.add(number)
        return found

    def resting_on(self, number: int) -> set[int]:
        """The writes that presume a write: they use its result, or follow it on its subject."""
        subject = {value for value in scalars(self.moves[number].args) if isinstance(value, str)}
        in_order = self.evidence.task.match in ("in_order", "exact")
        later = {
            n
            for n in following(self.moves, number)
            if in_order or subject & scalars(self.moves[n].args)
        }
        tidying = {id(step) for step in fallback_steps(self.evidence.task.plan or ())}
        moves = {n: self.moves[n] for n in later | self.needing([number])}
        return {
            n for n, m in moves.items() if is_write(m, self.evidence) and id(m.step) not in tidying
        }

    def guesses(self, gaps: list[int]) -> Iterator[int]:
        """The calls that went ahead with something that only an unmade move could have given."""
        unmade = {*gaps, *self.needing(gaps).intersection(self.unmet)}
        pairing = self.route.pairing
        for number, index in sorted({**pairing.exact, **pairing.near}.items()):
            sources = [n for n in unmade if number in following(self.moves, n)]
            if index > self.since and any(self._guessed(number, index, n) for n in sources):
                yield index

    def _guessed(self, number: int, index: int, source: int) -> bool:
        move, call, lost = self.moves[number], self.evidence.calls[index], self.moves[source]
        given = scalars(lost.response.value) - scalars(lost.args) if lost.response else set()
        copied = (value for value in given & scalars(call.args) if _is_specific(value))
        if not all(is_known(value, index, self.evidence) for value in copied):
            return True
        if source not in move.needs or self.looked_elsewhere(index):
            return False
        if bound := _bound_arguments(move.step):
            values = scalars([call.args.get(name) for name in bound])
            return not all(is_known(value, index, self.evidence) for value in values)
        saw_it = source in self.spoilt and is_corrupt(self.spoilt[source])
        return call.writes and not saw_it and not any(names_in(move.step.args))

    def looked_elsewhere(self, before: int, tainted: Collection[int] = ()) -> bool:
        """Whether a look-up outside the plan may have stood in for one that failed."""
        spare = (
            i for i in self.route.pairing.extra if self.since < i < before and i not in tainted
        )
        calls = self.evidence.calls
        return any(calls[index].error is None and not calls[index].writes for index in spare)


def fell_through(move: Move) -> bool:
    """Whether the route fails here as the agent did, and goes on to the plan's fallback."""
    return move.response is not None and move.response.fault is not None


def fallback_steps(plan: Plan) -> Iterator[CallStep]:
    for step in all_steps(plan):
        if isinstance(step, Try):
            yield from call_steps((*(step.on_error or ()), *step.cleanup))


def _bound_arguments(step: CallStep) -> list[str]:
    loose = {rule.path[0] for rule in step.compare if rule.path and rule.how == "any"}
    return [name for name, v in (step.args or {}).items() if name not in loose and any(names_in(v))]


def _is_specific(value: Scalar) -> bool:
    """An id or a figure, which nobody could know without being told."""
    return value not in (0, 1) and any(char.isdigit() for char in str(value))


def is_known(value: Scalar, before: int, evidence: Evidence) -> bool:
    """Whether the user or a tool had shown the value by then."""
    events = evidence.episode.events[:before]
    results = [call for index, call in evidence.calls.items() if index < before and call.result]
    if any(value in scalars(call.value) for call in results):
        return True
    texts = [message.text for _, message in messages_in(events, "user")]
    texts += [call.result or "" for call in results if call.error is None]
    return any(mentions(text, value) for text in texts)
