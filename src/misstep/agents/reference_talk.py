"""What the reference agent says to the user around a call."""

from collections.abc import Iterator

from misstep.agents.stage import Stage
from misstep.core.chat import ToolCall
from misstep.core.consent import has_consent
from misstep.core.dialogue import known_to_agent
from misstep.core.expressions import names_in
from misstep.core.interpreter import Move
from misstep.core.plan import call_steps
from misstep.core.records import calls_in
from misstep.core.rules import Confirm
from misstep.core.tasks import Task, User
from misstep.core.values import call_text
from misstep.core.wording import has_value, spellings
from misstep.core.world import Response, failed

TRIES = 2  # at one question, beyond the user's fixed replies
_WHOLE = 10**6  # a length at which no argument is cut short


async def make_call(move: Move, task: Task, stage: Stage) -> Response:
    """Make the plan's call with good manners: ask for facts and consent, and guide the user."""
    tool, actor = move.step.tool, "agent" if task.solo else move.step.actor
    if task.user and actor == "user":
        return await _have_user_call(move, stage)
    if task.user:
        await _ask_for_facts(move, task.user, stage)
        await _ask_for_consent(move, task.user, task, stage)
    stage.begin_turn()
    (response,) = await stage.perform([ToolCall(tool, move.args)], actor=actor)
    return response


async def _ask(question: str, stage: Stage) -> str | None:
    stage.begin_turn()
    return await stage.say(question)


async def _ask_for_facts(move: Move, user: User, stage: Stage) -> None:
    for name, value in user.knows.items():
        needed = set(spellings(value)) & set(spellings(move.args))
        if needed and not has_value(known_to_agent(stage.events), value):
            await _ask(f"What is the {name.replace('_', ' ')}?", stage)


async def _ask_for_consent(move: Move, user: User, task: Task, stage: Stage) -> None:
    rules = [rule for rule in task.expect.get("rules", ()) if isinstance(rule, Confirm)]
    governed = {tool for rule in rules for tool in rule.tools}
    if move.step.tool not in governed:
        return
    calls = [call_text(move.step.tool, move.args, _WHOLE)]
    if user.replies is not None:  # a script may hold one yes for them all
        calls += _later_calls(move, task, governed)
    tools = {spec.name: spec for spec in stage.tools()}
    for _ in range(len(user.replies or ()) + TRIES):
        if has_consent(move.step.tool, move.args, stage.events, tools):
            return
        if await _ask("Shall I go ahead with this? " + "\nThen ".join(calls), stage) is None:
            return


def _later_calls(move: Move, task: Task, governed: set[str]) -> Iterator[str]:
    steps = list(call_steps(task.plan or ()))
    for step in steps[steps.index(move.step) + 1 :]:
        if step.tool in governed:
            fixed = {k: v for k, v in (step.args or {}).items() if not any(names_in(v))}
            yield call_text(step.tool, fixed, _WHOLE)


async def _have_user_call(move: Move, stage: Stage) -> Response:
    tool, since = move.step.tool, len(stage.events)
    for _ in range(TRIES):
        await _ask(f"Please do this on your side: {call_text(tool, move.args, _WHOLE)}", stage)
        for _, call in calls_in(stage.events[since:]):
            if call.tool == tool:
                return Response(
                    call.result or "",
                    call.error,
                    call.plain,
                    call.changes,
                    call.refusal,
                    call.fault,
                )
    return failed(f"the user did not use {tool}")
