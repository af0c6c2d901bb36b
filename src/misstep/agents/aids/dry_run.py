"""A2: checking a call against its schema before the world sees it."""

from collections.abc import Callable, Sequence

from misstep.agents.aids.aid import Aid
from misstep.agents.relay import Relay
from misstep.agents.stage import Stage
from misstep.core.chat import ToolCall
from misstep.core.values import Json, call_text
from misstep.core.world import Response, failed
from misstep.worlds.schemas import Validator


class DryRun(Aid):
    """Hands back a call that does not fit its schema, and lets a plan's check see result types."""

    name = "dry-run"

    def problem(self, call: ToolCall) -> str | None:
        spec = None if call.refusal else self.spec(call.name)
        return Validator(spec.parameters).problem(call.args) if spec else None

    def takes(self, call: ToolCall) -> bool:
        return self.problem(call) is not None

    async def answer(self, call: ToolCall) -> Response:
        problem = f"{call_text(call.name, call.args)} was not run: {self.problem(call)}"
        return failed(self.log(problem), "invalid_arguments")


def known_results(stage: Stage) -> Callable[[str], Sequence[Json]]:
    """Each tool's sample results, if the dry run is on."""
    while isinstance(stage, Relay):
        if isinstance(stage, DryRun):
            return stage.results_of
        stage = stage.inner
    return lambda _: ()
