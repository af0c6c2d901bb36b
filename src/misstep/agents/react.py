"""`react`: thought, action and observation in plain text, for models without tool calling."""

from collections.abc import Collection
from contextlib import AbstractAsyncContextManager

from misstep.agents.in_text.steps import Step, read_step
from misstep.agents.in_text.turns import as_action, opening_turns, text_request
from misstep.agents.native import with_model
from misstep.agents.results import observation, sees_files
from misstep.agents.stage import Agent, Stage
from misstep.core.chat import Models, Reply, Said
from misstep.core.settings import Settings
from misstep.core.tasks import Task

RULES = """To call a tool, reply with these three lines and then stop:
Thought: what you need next, and why
Action: the tool's name, spelled as above
Action Input: its arguments, as one JSON object

The next message, which starts with "Observation:", holds the result. Make one call in a reply.
To answer the user, or to ask them something, reply:
Thought: why no call is needed now
Final Answer: what you say to the user"""
CHANGING_POOL = (
    "Your tools are looked up anew after each thought. If the one you need is not there, reply "
    "with only a Thought that describes it."
)
NUDGE = "Go on, with an Action or a Final Answer."


async def play(stage: Stage, _task: Task) -> None:
    turns, attach = opening_turns(stage), sees_files(stage.settings)
    rules = f"{RULES}\n{CHANGING_POOL}" if stage.settings.pool == "dynamic" else RULES
    while True:
        reply = await stage.think(text_request(stage, turns, rules))
        step = _step_in(reply, {spec.name for spec in stage.tools()})
        turns.append(Reply(step.text))
        if step.answer is None:
            responses = await stage.perform([step.call] if step.call else [], aside=step.thought)
            seen = [observation(each.text, each.attachments, attach) for each in responses]
            turns += seen or [Said(NUDGE)]
            continue
        reply.reasoning = reply.reasoning or step.thought
        if (heard := await stage.say(step.answer)) is None:
            return
        turns.append(Said(heard))


def _step_in(reply: Reply, tools: Collection[str]) -> Step:
    text = reply.text.strip()
    if reply.calls:  # the server has parsed the call out of the text
        call = reply.calls[0]
        return Step(f"{text}\n{as_action(call.name, call.args)}".strip(), text, call)
    if not text and reply.reasoning:  # it has only thought
        return Step(f"Thought: {reply.reasoning}", "")
    return read_step(text, tools)


def start(_: str, _settings: Settings, models: Models) -> AbstractAsyncContextManager[Agent]:
    return with_model(play, models)
