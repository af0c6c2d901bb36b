"""`react`: thought, action and observation in plain text, for models without tool calling."""

import re
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

from misstep.agents.in_text import (
    opening_turns,
    read_call,
    text_request,
    tool_named,
    values_in,
    without_thinking,
)
from misstep.agents.native import with_model
from misstep.agents.stage import Agent, Stage
from misstep.core.chat import Models, Reply, Said, ToolCall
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

_LABEL = re.compile(
    r"^[ \t*#]*(thought|action[ _]input|action|observation|final answer)(?: \d+)?\**:(?:\*\*)?",
    re.IGNORECASE | re.MULTILINE,
)
_INLINE = re.compile(r"(.*?)\s*[(\[]\s*(\{.*\})\s*[)\]]", re.DOTALL)
_FINISH = re.compile(r"finish\[(.*)\]", re.IGNORECASE | re.DOTALL)


class Step(NamedTuple):
    text: str  # the reply, less whatever the model made up after its action
    thought: str
    call: ToolCall | None = None
    answer: str | None = None


async def play(stage: Stage, _task: Task) -> None:
    turns = opening_turns(stage)
    rules = f"{RULES}\n{CHANGING_POOL}" if stage.settings.pool == "dynamic" else RULES
    while True:
        reply = await stage.think(text_request(stage, turns, rules))
        step = read_step(without_thinking(reply.text))
        turns.append(Reply(step.text))
        if step.answer is None:
            responses = await stage.perform([step.call] if step.call else [], aside=step.thought)
            turns.append(Said(f"Observation: {responses[0].text}" if responses else NUDGE))
            continue
        reply.reasoning = reply.reasoning or step.thought
        if (heard := await stage.say(step.answer)) is None:
            return
        turns.append(Said(heard))


def read_step(text: str) -> Step:
    """The first action or answer in a reply. Text with no label at all is an answer."""
    labels = list(_LABEL.finditer(text))
    if not labels:
        return Step(text, "", answer=text)
    ends = [label.start() for label in labels[1:]] + [len(text)]
    kinds = [label[1].lower().replace("_", " ") for label in labels]
    bodies = [text[label.end() : end].strip() for label, end in zip(labels, ends, strict=True)]
    thought = text[: labels[0].start()].strip()
    for n, kind in enumerate(kinds):
        if kind == "final answer":
            return Step(text, thought, answer=text[labels[n].end() :].strip())
        if kind == "action" and (finish := _FINISH.fullmatch(bodies[n])):
            return Step(text[: ends[n]], thought, answer=finish[1])
        if kind == "action" and bodies[n].lower().rstrip(".") not in ("none", "n/a"):
            has_input = kinds[n + 1 : n + 2] == ["action input"]
            call = _call(bodies[n], bodies[n + 1] if has_input else "")
            return Step(text[: ends[n + has_input]].strip(), thought, call)
        if kind == "thought":
            thought = f"{thought}\n{bodies[n]}".strip()
    return Step(text, thought or text)


def _call(action: str, arguments: str) -> ToolCall:
    if not arguments:
        if action.startswith(("{", "```")):
            entry = next((value for _, value in values_in(action) if tool_named(value)), action)
            return read_call(entry)
        if inline := _INLINE.fullmatch(action):
            action, arguments = inline.groups()
    name = action.partition("\n")[0].strip("`\"'* ")
    if arguments.lower() in ("", "none", "null"):
        return ToolCall(name, {})
    bare = arguments.removeprefix("```json").lstrip("`\n ")
    start, args = next(values_in(bare), (0, None))
    if start == 0 and isinstance(args, dict):
        return ToolCall(name, args, raw=arguments)
    return ToolCall(name, {}, "", arguments, "malformed", "Action Input must be one JSON object")


def start(_: str, _settings: Settings, models: Models) -> AbstractAsyncContextManager[Agent]:
    return with_model(play, models)
