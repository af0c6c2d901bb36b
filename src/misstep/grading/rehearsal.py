"""The two players that run a reference plan for grading: on the record, or on a fresh world."""

from collections.abc import Sequence

from msgspec.structs import replace

from misstep.core.compare import Loosen, below
from misstep.core.errors import BrokenTask
from misstep.core.expressions import UNKNOWN, names_in
from misstep.core.interpreter import Move
from misstep.core.plan import OneOf, Plan, call_steps
from misstep.core.records import Call
from misstep.core.values import JsonObject, encode
from misstep.core.world import Response, World
from misstep.grading.evidence import Evidence
from misstep.grading.faults.hits import hits_in, spoiler
from misstep.grading.pairing import same_arguments


class Recorded:
    """Answers the plan's calls from the episode's record, and so touches no world."""

    def __init__(self, evidence: Evidence, choices: list[int]) -> None:
        self.evidence, self.choices = evidence, choices
        self.forks: list[int] = []  # how many branches each `one_of` met so far has
        self._used: set[int] = set()
        self._faults: list[Call] = []

    def restart(self, faults: list[Call]) -> None:
        self.forks, self._used, self._faults = [], set(), faults

    def outage(self, move: Move) -> Response | None:
        """The fault that the agent met on this move and never got past, if the plan guards it."""
        call = spoiler(move, self._faults, self.evidence) if move.guarded and self._faults else None
        if call is None:
            return None
        return Response(call.result or "", call.error or "bad result", fault=call.fault)

    def find(self, move: Move) -> Call | None:
        """The agent's own call for this move: one that worked if there is one, and a new one."""
        fitting = [
            (not call.took_effect, index in self._used, index)
            for index, call in self.evidence.calls.items()
            if call.tool == move.step.tool
            and (call.fault is None or call.fault.clean is not None)
            and same_arguments(move, call, self.evidence.tools)
        ]
        if not fitting:
            return None
        self._used.add(index := min(fitting)[2])
        return self.evidence.calls[index]

    async def call(self, move: Move) -> Response | None:
        if outage := self.outage(move):
            return outage
        call = self.find(move)
        if call is None or call.result is None or call.refusal:
            return None
        if call.fault and call.fault.clean is not None:
            return Response(call.fault.clean)
        if call.raised and call.args == move.args:
            raise BrokenTask(f"on the reference plan's own arguments, {call.error}")
        # Nothing shows that the reference would fail here too, unless the plan expects it may.
        if call.error is not None and (call.writes or move.step.args is None) and not move.guarded:
            return None
        return Response(call.result, call.error, call.plain)

    def carries_on(self, move: Move) -> bool:
        return True

    async def say(self, text: str) -> None:
        return

    async def wait(self, seconds: float) -> None:
        return

    def choose(self, step: OneOf) -> Sequence[int]:
        ranked = sorted(range(len(step.branches)), key=lambda n: -self._overlap(step.branches[n]))
        choice = self.choices[len(self.forks)] if len(self.forks) < len(self.choices) else 0
        choice = min(choice, len(ranked) - 1)  # an earlier choice may have led to another fork
        self.forks.append(len(ranked))
        return [ranked[choice], *ranked[:choice], *ranked[choice + 1 :]]

    def _overlap(self, branch: Plan) -> float:
        worked = [call for call in self.evidence.calls.values() if not (call.error or call.fault)]
        scores = [
            max((1 + (c.args == step.args) for c in worked if c.tool == step.tool), default=0)
            for step in call_steps(branch)
        ]
        return sum(scores) / len(scores) if scores else 0.5

    def choices_with(self, fork: int, choice: int) -> list[int]:
        """The same combination of branches, but for one."""
        choices = [*self.choices, *[0] * (len(self.forks) - len(self.choices))]
        return [*choices[:fork], choice, *choices[fork + 1 :]]

    def next_choices(self) -> list[int] | None:
        """The next combination of branches, as an odometer counts."""
        choices = [*self.choices, *[0] * (len(self.forks) - len(self.choices))]
        for place in reversed(range(len(self.forks))):
            if choices[place] + 1 < self.forks[place]:
                return [*choices[:place], choices[place] + 1]
        return None


class Rehearsal:
    """Runs the plan on a fresh world."""

    def __init__(self, record: Recorded, world: World) -> None:
        self.record, self.world = record, world
        self.choose, self.say = record.choose, record.say
        self._open_ended = False
        self._delayed = bool(hits_in(record.evidence))

    async def call(self, move: Move) -> Response | None:
        if outage := self.record.outage(move):
            return outage
        step, args = move.step, move.args
        loose = bool(step.compare) or step.args is None
        # Where the plan accepts other arguments, it takes the agent's: they may reach the state.
        made = self.record.find(move) if loose or self._delayed else None
        made = made if made and made.took_effect else None
        if made and loose:
            args, loose = made.args, False
        elif step.compare and move.needs and (open_args := self._open_arguments(move)):
            args = args | open_args
        elif self._open_ended and UNKNOWN.encode() in encode(args):
            return None
        # Faults cost time, which must not count against a timestamp that the call writes.
        clock = self.world.clock
        delay = max(made.time - clock.elapsed, 0.0) if made and self._delayed else 0.0
        clock.advance(delay)
        response = await self.world.call(step.tool, args, step.actor)
        clock.advance(-delay)
        if response.raised:
            raise BrokenTask(f"in the reference plan, {response.error}")
        if loose and response.refusal == "invalid_arguments":
            self._open_ended = True
            return None
        return response

    def _open_arguments(self, move: Move) -> JsonObject:
        """The agent's values for the loosely compared arguments, whatever ids its tools made."""
        step = move.step
        bound = [name for name, value in (step.args or {}).items() if any(names_in(value))]
        rules = (*step.compare, *(Loosen((name,), "any") for name in bound))
        made = self.record.find(replace(move, step=replace(step, compare=rules)))
        given = made.args if made and made.took_effect else {}
        return {k: v for k, v in given.items() if k not in bound and below(step.compare, k)}

    def carries_on(self, move: Move) -> bool:
        """A look-up may find nothing. A failed write leaves no state to compare with."""
        evidence = self.record.evidence
        spec = evidence.tools.get(move.step.tool)
        if spec is None or move.response is None or move.response.refusal:
            return evidence.task.match != "effects"
        return not spec.writes or evidence.task.match != "effects"

    async def wait(self, seconds: float) -> None:
        self.world.clock.advance(seconds)
