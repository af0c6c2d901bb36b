"""A model rewrites each request, and a second one must get the same plan from the new words."""

from collections.abc import Sequence

from msgspec import Struct

from misstep.core.chat import Models, Request, Said
from misstep.core.compare import normalized
from misstep.core.errors import ContextFull, Errored, Unreachable
from misstep.core.leaves import scalars
from misstep.core.plan import CallStep, Plan, call_steps
from misstep.core.plan_parser import parse_plan
from misstep.core.slots import alternatives, slots, tools_in
from misstep.core.values import Json, JsonObject, encode
from misstep.core.world import Tools
from misstep.generation.draft import Unfit
from misstep.generation.tools.script import Script
from misstep.generation.tools.wording.requests import lacks_a_value
from misstep.generation.wording import spoken
from misstep.grading.judge import ask_judge

_REWRITE = (
    "Rewrite the user's message as a real person would type it to an assistant. Keep all that it "
    "asks for, in the same order, and add no request or fact. Copy every name, id, number and "
    "quoted text exactly. {style} Reply with the new message alone."
)
_STYLES = {
    "explicit": "Say plainly what is to be done, step by step.",
    "indirect": "Give the situation and the outcome that is wanted, not the steps.",
}
_RECOVER = (
    "List the tool calls that an assistant must make to meet the request, in order, with the "
    "look-ups that it needs. Give each argument that the request states. Use null for one that "
    "only an earlier call's result, or a question to the user, could supply."
)


class _Call(Struct):
    tool: str
    args: JsonObject = {}


class _Recovered(Struct):
    calls: list[_Call]


async def rewrite(task: JsonObject, script: Script, tools: Tools, models: Models) -> str:
    """The new request. Raises `Unfit` if it cannot be used."""
    try:
        text = await _reworded(task, models)
        if not text or lacks_a_value(text, script):
            raise Unfit("it lost a value")
        calls = await _recovered(text, tools, models)
    except Unreachable:
        raise
    except (Errored, ContextFull):
        raise Unfit("a model gave no usable reply") from None
    plan = parse_plan(task["expect"]["calls"], None)
    if not _has_the_tools(calls, plan, tools):
        raise Unfit("the judge recovered another plan")
    if not _has_the_values(calls, plan, script.stated):
        raise Unfit("the judge recovered other values")
    return text


async def _reworded(task: JsonObject, models: Models) -> str:
    instructions = _REWRITE.format(style=_STYLES[task["tags"]["wording"]])
    writer = await models.get("agent")
    reply = await writer.complete(Request(instructions, [Said(task["prompt"])]))
    return "" if reply.truncated else reply.text.strip()


async def _recovered(request: str, tools: Tools, models: Models) -> list[_Call]:
    offered = [[t.name, t.description, t.parameters] for t in tools.values() if t.actor == "agent"]
    material = {"tools": encode(offered).decode(), "request": request}
    return (await ask_judge(models, _RECOVER, material, _Recovered)).calls


def _has_the_tools(calls: Sequence[_Call], plan: Plan, tools: Tools) -> bool:
    """The plan's writes in order, its look-ups, and one tool from each set of alternatives."""
    writes = [step.tool for step in call_steps(plan) if tools[step.tool].writes]
    their_writes = [c.tool for c in calls if c.tool not in tools or tools[c.tool].writes]
    called, choices = {call.tool for call in calls}, [alternatives(slot) for slot in slots(plan)]
    return (
        their_writes == writes
        and tools_in(plan).difference(*choices) <= called
        and all(choice & called for choice in choices if choice)
    )


def _has_the_values(calls: Sequence[_Call], plan: Plan, stated: Sequence[Json]) -> bool:
    called, unmatched = {call.tool for call in calls}, list(calls)
    for step in call_steps(plan):
        wanted = _stated_arguments(step, stated)
        fitting = [
            call
            for call in unmatched
            if call.tool == step.tool
            and all(texts == _texts(call.args.get(name)) for name, texts in wanted.items())
        ]
        if fitting:
            unmatched.remove(fitting[0])
        elif wanted and step.tool in called:
            return False
    return True


def _stated_arguments(step: CallStep, stated: Sequence[Json]) -> dict[str, set[str]]:
    free = {rule.path[0] for rule in step.compare if rule.how == "any"}
    return {
        name: _texts(value)
        for name, value in (step.args or {}).items()
        if name not in free and scalars(value) and scalars(value) <= scalars(list(stated))
    }


def _texts(value: Json) -> set[str]:
    return {normalized(spoken(item)) for item in scalars(value)}
