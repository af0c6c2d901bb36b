"""A model's indirect wording of a request, kept only if a judge reads the same plan from it."""

from collections.abc import Sequence

from msgspec import Struct

from misstep.core.chat import ModelRequest, Models, UserMessage
from misstep.core.compare import normalize_text
from misstep.core.errors import ContextFull, EpisodeError, ModelUnreachable
from misstep.core.task import CallStep, Plan, alternative_tools, call_steps, outer_one_ofs, tools_in
from misstep.core.values import Json, JsonObject, encode, scalars
from misstep.core.world import Tools
from misstep.generate.draft import UnusableTask
from misstep.generate.tools.task_draft import TaskDraft
from misstep.grading.judge import ask_judge
from misstep.plans.syntax import parse_plan
from misstep.text.words import format_value

_REWRITE_PROMPT = (
    "Rewrite the user's message as a real person would type it to an assistant. Keep all that it "
    "asks for, in the same order, and add no request or fact. Copy every name, id, number and "
    "quoted text exactly. Give the situation and the outcome that is wanted, not the steps. Reply "
    "with the new message alone."
)
_RECOVER_PROMPT = (
    "List the tool calls that an assistant must make to meet the request, in order, with the "
    "look-ups that it needs. Give each argument that the request states. Use null for one that "
    "only an earlier call's result, or a question to the user, could supply."
)


class _RecoveredCall(Struct):
    tool: str
    args: JsonObject = {}


class _RecoveredPlan(Struct):
    """The judge's reply: the calls that it reads from a rewritten prompt."""

    calls: list[_RecoveredCall]


async def rewrite_prompt(task: JsonObject, draft: TaskDraft, tools: Tools, models: Models) -> str:
    """Return the task's prompt in a model's words.

    Raises `UnusableTask` unless it keeps every value, and the judge gets the same plan from it.
    """
    try:
        text = await _ask_for_rewrite(task, models)
        if not text or draft.lacks_a_value(text):
            raise UnusableTask("it lost a value")
        calls = await _recover_calls(text, tools, models)
    except ModelUnreachable:
        raise
    except (EpisodeError, ContextFull):
        raise UnusableTask("a model gave no usable reply") from None
    plan = parse_plan(task["expect"]["calls"], None)
    if not _has_the_tools(calls, plan, tools):
        raise UnusableTask("the judge recovered another plan")
    if not _has_the_values(calls, plan, draft.stated):
        raise UnusableTask("the judge recovered other values")
    return text


async def _ask_for_rewrite(task: JsonObject, models: Models) -> str:
    writer = await models.get("agent")
    reply = await writer.complete(ModelRequest(_REWRITE_PROMPT, [UserMessage(task["prompt"])]))
    return "" if reply.truncated else reply.text.strip()


async def _recover_calls(request: str, tools: Tools, models: Models) -> list[_RecoveredCall]:
    offered = [[t.name, t.description, t.parameters] for t in tools.values() if t.actor == "agent"]
    material = {"tools": encode(offered).decode(), "request": request}
    return (await ask_judge(models, _RECOVER_PROMPT, material, _RecoveredPlan)).calls


def _has_the_tools(calls: Sequence[_RecoveredCall], plan: Plan, tools: Tools) -> bool:
    """Return whether the calls have the plan's writes in order, its look-ups, and each choice."""
    writes = [step.tool for step in call_steps(plan) if tools[step.tool].writes]
    their_writes = [c.tool for c in calls if c.tool not in tools or tools[c.tool].writes]
    called = {call.tool for call in calls}
    choices = [alternative_tools(slot) for slot in outer_one_ofs(plan)]
    return (
        their_writes == writes
        and tools_in(plan).difference(*choices) <= called
        and all(choice & called for choice in choices if choice)
    )


def _has_the_values(calls: Sequence[_RecoveredCall], plan: Plan, stated: Sequence[Json]) -> bool:
    called, unmatched = {call.tool for call in calls}, list(calls)
    for step in call_steps(plan):
        wanted = _stated_arguments(step, stated)
        fitting = [
            call
            for call in unmatched
            if call.tool == step.tool
            and all(
                texts == _normalized_values(call.args.get(name)) for name, texts in wanted.items()
            )
        ]
        if fitting:
            unmatched.remove(fitting[0])
        elif wanted and step.tool in called:
            return False
    return True


def _stated_arguments(step: CallStep, stated: Sequence[Json]) -> dict[str, set[str]]:
    free = {rule.path[0] for rule in step.compare if rule.how == "any"}
    return {
        name: _normalized_values(value)
        for name, value in (step.args or {}).items()
        if name not in free and scalars(value) and scalars(value) <= scalars(list(stated))
    }


def _normalized_values(value: Json) -> set[str]:
    return {normalize_text(format_value(item)) for item in scalars(value)}
