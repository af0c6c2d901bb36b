"""Running a model's plan on the stage, within limits."""

from collections.abc import Sequence

from misstep.agents.relay import Forfeit
from misstep.agents.stage import Stage
from misstep.core.chat import ToolCall
from misstep.core.errors import BrokenTask, Errored
from misstep.core.interpreter import Endless, Move, run_plan
from misstep.core.plan import OneOf, Plan
from misstep.core.values import Json, call_text, decode, encode, shorten
from misstep.core.world import Response
from misstep.files.documents import MOST_LEVELS

# For an episode, however many plans it takes.
MOST_CALLS = 200
MOST_SECONDS = 30 * 86_400
MOST_OUTPUT = 1_000_000  # bytes of arguments and words


def _is_too_deep(value: Json, room: int = MOST_LEVELS) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return not room or any(_is_too_deep(item, room - 1) for item in items)


class ModelPlayer:
    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.words: list[str] = []
        self.results: list[str] = []  # of the latest plan's calls
        self._calls, self._seconds, self._output = 0, 0.0, 0

    async def play(self, steps: Plan) -> str:
        """Run the plan, and return what it has to say to the user."""
        self.words, self.results = [], []
        try:
            walk = await run_plan(steps, self, by_model=True)
        except Endless as error:
            raise Errored(f"{error}, which is Misstep's limit") from None
        except BrokenTask as error:
            raise Forfeit(str(error)) from None
        if walk.failure and walk.failure.response:
            problem = shorten(walk.failure.response.error or "", 300)
            tool = walk.failure.step.tool
            raise Forfeit(f"the plan does not handle the failure of {tool}: {problem}")
        await self.say(walk.stopped or "")
        return "\n".join(filter(None, self.words)) or "The plan has run."

    async def call(self, move: Move) -> Response:
        self._calls += 1
        if self._calls > MOST_CALLS:
            raise Endless(f"the plan makes more than {MOST_CALLS} calls")
        if _is_too_deep(move.args):
            raise Endless(f"the plan builds arguments over {MOST_LEVELS} levels deep")
        self._count(len(written := encode(move.args)))
        (response,) = await self.stage.perform([ToolCall(move.step.tool, decode(written))])
        self.results.append(f"{call_text(move.step.tool, move.args)} gave: {response.text}")
        return response

    def carries_on(self, move: Move) -> bool:
        return False

    async def say(self, text: str) -> None:
        self._count(len(text))
        self.words.append(text)

    async def wait(self, seconds: float) -> None:
        self._seconds += seconds
        if self._seconds > MOST_SECONDS:
            days = MOST_SECONDS // 86_400
            raise Forfeit(f"the plan waits for more than {days} days", "step_limit")
        self.stage.wait(seconds)

    def choose(self, step: OneOf) -> Sequence[int]:
        return range(len(step.branches))

    def _count(self, size: int) -> None:
        self._output += size
        if self._output > MOST_OUTPUT:
            raise Endless(f"the plan writes more than {MOST_OUTPUT:,} bytes")
