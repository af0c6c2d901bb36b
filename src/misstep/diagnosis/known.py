"""A replay that makes just the reference's writes needs no fork: grading has run them already."""

from collections import deque

from misstep.core.frozen import Snapshot
from misstep.core.interpreter import Move
from misstep.core.plan import Pause
from misstep.core.records import Actor
from misstep.core.slots import all_steps
from misstep.core.state import Clock
from misstep.core.values import JsonObject, encode
from misstep.core.world import Response
from misstep.grading.evidence import Evidence


class Unknown(Exception):
    """The replay has left the reference's route, so it needs a real fork."""


class KnownWorld:
    """Answers the reference's writes, in their order, with what they gave on the grader's fork."""

    def __init__(self, writes: list[Move], final: Snapshot, evidence: Evidence) -> None:
        self.tools, self._due, self._final = evidence.tools, deque(writes), final

    @property
    def clock(self) -> Clock:
        raise Unknown

    @property
    def state(self) -> Snapshot:
        if self._due:
            raise Unknown
        return self._final

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        move = self._due.popleft() if self._due else None
        if move is None or move.response is None:
            raise Unknown
        if (move.step.tool, move.step.actor, encode(move.args)) != (tool, actor, encode(args)):
            raise Unknown
        return move.response


def known_world(evidence: Evidence) -> KnownWorld | None:
    """None where time, a fault or the agent's own choices had a part in the reference's run."""
    route = evidence.route
    if evidence.kind != "forkable" or route is None or route.state is None:
        return None
    moves = route.walk.moves
    if any(move.step.compare or move.step.args is None or move.step.backoff for move in moves):
        return None
    waits = any(isinstance(step, Pause) for step in all_steps(evidence.task.plan or ()))
    if waits or any(call.fault for call in evidence.calls.values()):
        return None
    writes = [move for move in moves if move.response is None or move.response.changes]
    return KnownWorld(writes, route.state, evidence)
