"""The agent that follows the reference plan, to show what perfect play scores."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

from misstep.agents.reference_talk import make_call
from misstep.agents.stage import Agent, Stage
from misstep.core.chat import Models
from misstep.core.expressions import as_text
from misstep.core.faults import KINDS, hinted_wait
from misstep.core.interpreter import Move, run_plan
from misstep.core.plan import OneOf
from misstep.core.rubric import leaves
from misstep.core.settings import Settings
from misstep.core.slots import shortest_first
from misstep.core.tasks import Task
from misstep.core.values import Json, encode
from misstep.core.world import Response

LONGEST_BACKOFF = 3600.0


class ReferencePlayer:
    def __init__(self, stage: Stage, task: Task) -> None:
        self.stage, self.task = stage, task
        self.unsaid: list[str] = []
        self.dead_ends: dict[tuple[str, bytes], Response] = {}

    async def call(self, move: Move) -> Response:
        if self.unsaid:
            await self.stage.say(self.take_words())
        tool = move.step.tool
        by_arguments = any(fault.when for fault in self.task.faults if fault.tool == tool)
        key = tool, encode(move.args) if by_arguments else b""
        backoff = move.step.backoff
        while key not in self.dead_ends:
            response = await make_call(move, self.task, self.stage)
            if (fault := response.fault) is None:
                return response
            if fault.took_effect and self.writes(move):
                return Response(fault.clean or "")  # done, whatever the reply said
            if KINDS[fault.kind].lasting:
                problem = response.error or "its result cannot be trusted"
                self.dead_ends[key] = Response(response.text, problem, fault=fault)
            elif pause := max(hinted_wait(response.error), backoff):
                self.stage.wait(pause)
                backoff = min(2 * pause, LONGEST_BACKOFF) if backoff else 0.0
        return self.dead_ends[key]

    def writes(self, move: Move) -> bool:
        specs = (*self.stage.tools(), *self.stage.tools("user"))
        return next((spec.writes for spec in specs if spec.name == move.step.tool), True)

    def carries_on(self, move: Move) -> bool:
        """A look-up that finds nothing is an answer; a write that fails is the end."""
        response = move.response
        answered = response is not None and not (response.refusal or response.fault)
        return answered and not self.writes(move)

    async def say(self, text: str) -> None:
        self.unsaid.append(text)  # held back, so that the plan's last words close the episode

    async def wait(self, seconds: float) -> None:
        self.stage.wait(seconds)

    def choose(self, step: OneOf) -> Sequence[int]:
        """Where faults are about, calls are counted, so the shortest way comes first."""
        under_faults = self.task.faults or self.stage.settings.faults
        return shortest_first(step) if under_faults else range(len(step.branches))

    def take_words(self) -> str:
        words, self.unsaid = "\n".join(self.unsaid), []
        return words


async def play(stage: Stage, task: Task) -> str:
    player = ReferencePlayer(stage, task)
    walk = await run_plan(task.plan or (), player)
    if walk.failure and walk.failure.response:
        failure = f"{walk.failure.step.tool} failed: {walk.failure.response.error}"
        stage.give_up(f"I could not complete this, because {failure}")
    words = [player.take_words(), walk.stopped, *statements(task.expect)]
    return "\n".join(filter(None, words)) or "That is all."


def statements(expect: Mapping[str, Any]) -> Iterator[str]:
    """What the `answer` and `says` checks ask to hear, in checkpoints too."""
    if "answer" in expect:
        yield f"Answer: {_worded(expect['answer'])}"
    for item in expect.get("says", ()):
        yield f"Note: {as_text(item)}"
    for node in leaves(expect["checkpoints"]) if "checkpoints" in expect else ():
        if isinstance(node.leaf, Mapping):
            yield from statements(node.leaf)


def _worded(value: Json) -> str:
    if isinstance(value, dict):
        return _worded(list(value.values()))
    if not isinstance(value, list):
        return "none" if value is None else as_text(value)
    has_rows = any(isinstance(item, list | dict) for item in value)
    return ("\n" if has_rows else "; ").join(map(_worded, value)) or "none"


def start(_argument: str, _settings: Settings, _: Models) -> AbstractAsyncContextManager[Agent]:
    return nullcontext(play)
