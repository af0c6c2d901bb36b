"""A model rewrites each request, and a second one must get the same plan from the new words."""

from collections.abc import Iterator

from msgspec import Struct

from misstep.core.chat import Models, Request, Said
from misstep.core.compare import normalized
from misstep.core.errors import ContextFull, Errored, Unreachable
from misstep.core.leaves import scalars
from misstep.core.plan import call_steps
from misstep.core.plan_parser import parse_plan
from misstep.core.slots import alternatives, slots, tools_in
from misstep.core.values import JsonObject, encode
from misstep.core.world import Tools
from misstep.generation.tools.script import Script
from misstep.generation.wording import spoken, unstated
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


async def rewrite(
    task: JsonObject, script: Script, tools: Tools, models: Models
) -> tuple[str, str | None]:
    """The new request, and the reason why it cannot be used, if there is one."""
    request = Request(
        _REWRITE.format(style=_STYLES[task["tags"]["wording"]]), [Said(task["prompt"])]
    )
    try:
        reply = await (await models.get("agent")).complete(request)
        text = reply.text.rpartition("</think>")[2].strip()
        if (
            not text
            or reply.truncated
            or unstated(text, {str(v): v for v in scalars(script.stated)})
        ):
            return text, "it lost a value"
        offered = [
            [s.name, s.description, s.parameters] for s in tools.values() if s.actor == "agent"
        ]
        material = {"tools": encode(offered).decode(), "request": text}
        recovered = await ask_judge(models, _RECOVER, material, _Recovered)
    except Unreachable:
        raise
    except (Errored, ContextFull):
        return "", "a model gave no usable reply"
    return text, next(_mismatches(recovered.calls, task, script, tools), None)


def _mismatches(
    calls: list[_Call], task: JsonObject, script: Script, tools: Tools
) -> Iterator[str]:
    plan, named = parse_plan(task["expect"]["calls"], None), {call.tool for call in calls}
    groups = [alternatives(slot) for slot in slots(plan)]
    writes = [step.tool for step in call_steps(plan) if tools[step.tool].writes]
    theirs = [call.tool for call in calls if call.tool not in tools or tools[call.tool].writes]
    if (
        theirs != writes
        or not tools_in(plan).difference(*groups) <= named
        or not all(g & named for g in groups if g)
    ):
        yield "the judge recovered another plan"
    stated, unused = scalars(script.stated), list(calls)
    for step in call_steps(plan):
        free = {rule.path[0] for rule in step.compare if rule.how == "any"}
        wanted = {
            k: _texts(v)
            for k, v in (step.args or {}).items()
            if k not in free and scalars(v) and scalars(v) <= stated
        }
        fitting = [
            c
            for c in unused
            if c.tool == step.tool and all(_texts(c.args.get(k)) == v for k, v in wanted.items())
        ]
        if fitting:
            unused.remove(fitting[0])
        elif wanted and step.tool in named:
            yield "the judge recovered other values"


def _texts(value: object) -> set[str]:
    return {normalized(spoken(item)) for item in scalars(value)}
