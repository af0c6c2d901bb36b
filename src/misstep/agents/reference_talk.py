"""What the reference agent says to the user around a call."""

from misstep.agents.stage import Stage
from misstep.core.chat import ToolCall
from misstep.core.interpreter import Move
from misstep.core.tasks import Task
from misstep.core.world import Response


async def make_call(move: Move, task: Task, stage: Stage) -> Response:
    stage.begin_turn()
    (response,) = await stage.perform([ToolCall(move.step.tool, move.args)], actor=move.step.actor)
    return response
