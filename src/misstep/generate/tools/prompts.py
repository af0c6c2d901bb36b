"""A task's two prompts: joined from its draft's sentences, and perhaps rewritten by a model."""

import re
from collections.abc import Sequence
from random import Random

from msgspec import Struct

from misstep.core.chat import ModelRequest, Models, UserMessage
from misstep.core.compare import normalize_text
from misstep.core.errors import ContextFull, EpisodeError, ModelUnreachable
from misstep.core.task import CallStep, Plan, alternative_tools, call_steps, outer_one_ofs, tools_in
from misstep.core.values import Json, JsonObject, encode, leaves, scalars
from misstep.core.world import Tools
from misstep.generate.draft import UnusableTask
from misstep.generate.tools.names import lexicon
from misstep.generate.tools.task_draft import TaskDraft, is_literal, plan_length, plan_shape
from misstep.grading.judge import ask_judge
from misstep.plans.syntax import parse_plan
from misstep.text.words import capitalized, compose_request, format_value, unstated_values

MAX_INLINE_COMMANDS = 4  # commands; more are numbered

_REWRITE_PROMPT = (
    "Rewrite the user's message as a real person would type it to an assistant. Keep all that it "
    "asks for, in the same order, and add no request or fact. Copy every name, id, number and "
    "quoted text exactly. {style} Reply with the new message alone."
)
_STYLES = {
    "explicit": "Say plainly what is to be done, step by step.",
    "indirect": "Give the situation and the outcome that is wanted, not the steps.",
}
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


def build_task_pair(draft: TaskDraft, name: str, random: Random) -> list[JsonObject]:
    """Return the draft's explicit and indirect tasks, as a suite file has them."""
    expect: JsonObject = {"calls": draft.steps.build()}
    plan = parse_plan(expect["calls"], None)
    expect |= _answer_checks(draft.answers)
    if draft.refusal:
        expect["calls"].append({"say": draft.refusal})
        expect["refuses"] = True
    prompts = {
        "explicit": _explicit_prompt(draft, random),
        "indirect": _indirect_prompt(draft, random),
    }
    if any(_lacks_a_value(prompt, draft) for prompt in prompts.values()):
        raise UnusableTask("a wording leaves out a value that the plan needs")
    tags = {"kind": draft.kind, "shape": plan_shape(plan), "calls": plan_length(plan)}
    return [
        {
            "id": f"{name}@{wording}",
            "prompt": prompt,
            "tags": {**tags, "wording": wording, "written_by": "template"},
            **({"user": draft.user} if draft.user else {}),
            "expect": expect,
        }
        for wording, prompt in prompts.items()
    ]


def _answer_checks(answers: list[Json]) -> JsonObject:
    """Return `says` for literal values, and otherwise `answer`, which takes one question's."""
    values = list(dict.fromkeys(value for _, value in leaves(answers)))
    if all(map(is_literal, values)):
        return {"says": values} if values else {}
    if len(answers) > 1:
        raise UnusableTask("it asks for several things, and one could be worded in many ways")
    return {"answer": values if isinstance(answers[0], list) else answers[0]}


def _lacks_a_value(prompt: str, draft: TaskDraft) -> bool:
    return bool(unstated_values(prompt, {str(value): value for value in scalars(draft.stated)}))


def _explicit_prompt(draft: TaskDraft, random: Random) -> str:
    texts = [*draft.opening, *_without_repeats(draft.explicit)]
    texts, first_command = draft.mentions.render(texts, is_explicit=True), len(draft.opening)
    opening, commands = " ".join(map(capitalized, texts[:first_command])), texts[first_command:]
    if len(commands) > MAX_INLINE_COMMANDS:
        steps = "".join(f"\n{n}. {capitalized(text)}." for n, text in enumerate(commands, 1))
        request = f"{opening} Here's what I need, step by step:{steps}".strip()
    else:
        parts = {
            "opening": opening,
            "commands": _join_commands(commands, draft.kind == "workflow"),
        }
        request = compose_request("{opening}", ["{commands}"], parts, random)
    return "\n\n".join([request, *draft.appendix])


def _without_repeats(commands: Sequence[str]) -> list[str]:
    """Return the commands without repeated look-ups. "tell me its name" is new each time."""
    return [c for n, c in enumerate(commands) if c.startswith("tell me") or c not in commands[:n]]


def _join_commands(commands: Sequence[str], order_matters: bool) -> str:
    *earlier, last = commands
    if len(earlier) == 1:
        needs_then = order_matters or re.search(",| and ", earlier[0] + last)
        return f"{earlier[0]}, then {last}" if needs_then else f"{earlier[0]} and {last}"
    return ", ".join([*earlier, f"and then {last}"]) if earlier else last


def _indirect_prompt(draft: TaskDraft, random: Random) -> str:
    texts = [*draft.opening, draft.lead_in, *draft.indirect]
    sentences = draft.mentions.render(list(filter(None, texts)), is_explicit=False)
    request = " ".join(map(capitalized, sentences))
    if "?" not in request:
        request = f"{request} {random.choice(lexicon()['closings'])}".strip()
    return "\n\n".join([request, *draft.appendix])


async def rewrite_prompt(task: JsonObject, draft: TaskDraft, tools: Tools, models: Models) -> str:
    """Return the task's prompt in a model's words.

    Raises `UnusableTask` unless it keeps every value, and the judge gets the same plan from it.
    """
    try:
        text = await _ask_for_rewrite(task, models)
        if not text or _lacks_a_value(text, draft):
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
    instructions = _REWRITE_PROMPT.format(style=_STYLES[task["tags"]["wording"]])
    writer = await models.get("agent")
    reply = await writer.complete(ModelRequest(instructions, [UserMessage(task["prompt"])]))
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
