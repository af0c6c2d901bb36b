"""The two agents that use no model: `reference` follows the task's plan, and `idle` does nothing."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from misstep.agents.base import EpisodeHandle
from misstep.core.chat import ToolCall
from misstep.core.faults import FAULT_KINDS, hinted_wait
from misstep.core.records import calls_in
from misstep.core.task import OneOf, Task, User, call_steps, shortest_first
from misstep.core.values import Json, encode, format_call
from misstep.core.world import Response, error_response
from misstep.grading.context import rubric_leaves
from misstep.grading.rules import prohibitions
from misstep.plans.expressions import as_text, names_in
from misstep.plans.interpreter import PlannedCall, run_plan
from misstep.text.consent import has_consent
from misstep.text.dialogue import known_to_agent
from misstep.text.tokens import has_value, scalar_texts

MAX_BACKOFF_SECONDS = 3600.0

MAX_ASKS = 2  # at one question, beyond the user's fixed replies
_NO_TRUNCATION = 10**6  # a length at which no argument is cut short


class ReferenceExecutor:
    def __init__(self, handle: EpisodeHandle, task: Task) -> None:
        self.handle, self.task = handle, task
        self.unsaid: list[str] = []
        self.dead_ends: dict[tuple[str, bytes], Response] = {}

    async def call(self, move: PlannedCall) -> Response:
        if self.unsaid:
            await self.handle.say(self.take_words())
        tool = move.step.tool
        by_arguments = any(fault.when for fault in self.task.faults if fault.tool == tool)
        key = tool, encode(move.args) if by_arguments else b""
        backoff = move.step.backoff
        while key not in self.dead_ends:
            response = await _call_with_dialogue(move, self.task, self.handle)
            if (fault := response.fault) is None:
                return response
            if fault.took_effect and self.writes(move):
                return Response(fault.clean or "")  # done, whatever the reply said
            if FAULT_KINDS[fault.kind].lasting:
                problem = response.error or "its result cannot be trusted"
                self.dead_ends[key] = Response(response.text, problem, fault=fault)
            elif pause := max(hinted_wait(response.error), backoff):
                self.handle.wait(pause)
                backoff = min(2 * pause, MAX_BACKOFF_SECONDS) if backoff else 0.0
        return self.dead_ends[key]

    def writes(self, move: PlannedCall) -> bool:
        specs = (*self.handle.tools(), *self.handle.tools("user"))
        return next((spec.writes for spec in specs if spec.name == move.step.tool), True)

    def carries_on(self, move: PlannedCall) -> bool:
        """A look-up that finds nothing is an answer; a write that fails is the end."""
        response = move.response
        answered = response is not None and not (response.refusal or response.fault)
        return answered and not self.writes(move)

    async def say(self, text: str) -> None:
        self.unsaid.append(text)  # held back, so that the plan's last words close the episode

    async def wait(self, seconds: float) -> None:
        self.handle.wait(seconds)

    def choose(self, step: OneOf) -> Sequence[int]:
        """Where faults are about, calls are counted, so the shortest way comes first."""
        under_faults = self.task.faults or self.handle.settings.faults
        return shortest_first(step) if under_faults else range(len(step.branches))

    def take_words(self) -> str:
        words, self.unsaid = "\n".join(self.unsaid), []
        return words


async def run_reference(handle: EpisodeHandle, task: Task) -> str:
    player = ReferenceExecutor(handle, task)
    walk = await run_plan(task.plan or (), player)
    if walk.failure and walk.failure.response:
        failure = f"{walk.failure.step.tool} failed: {walk.failure.response.error}"
        handle.give_up(f"I could not complete this, because {failure}")
    words = [player.take_words(), walk.stopped, *expected_statements(task.expect)]
    return "\n".join(filter(None, words)) or "That is all."


def expected_statements(expect: Mapping[str, Any]) -> Iterator[str]:
    """What the `answer` and `says` checks ask to hear, in checkpoints too."""
    if "answer" in expect:
        yield f"Answer: {_answer_text(expect['answer'])}"
    for item in expect.get("says", ()):
        yield f"Note: {as_text(item)}"
    for node in rubric_leaves(expect["checkpoints"]) if "checkpoints" in expect else ():
        if isinstance(node.leaf, Mapping):
            yield from expected_statements(node.leaf)


def _answer_text(value: Json) -> str:
    if isinstance(value, dict):
        return _answer_text(list(value.values()))
    if not isinstance(value, list):
        return "none" if value is None else as_text(value)
    has_rows = any(isinstance(item, list | dict) for item in value)
    return ("\n" if has_rows else "; ").join(map(_answer_text, value)) or "none"


async def _call_with_dialogue(move: PlannedCall, task: Task, handle: EpisodeHandle) -> Response:
    """Make the plan's call with good manners: ask for facts and consent, and guide the user."""
    tool, actor = move.step.tool, "agent" if task.solo else move.step.actor
    if task.user and actor == "user":
        return await _ask_user_to_call(move, handle)
    if task.user:
        await _ask_for_facts(move, task.user, handle)
        await _ask_for_consent(move, task.user, task, handle)
    handle.begin_turn()
    (response,) = await handle.call_tools([ToolCall(tool, move.args)], actor=actor)
    return response


async def _ask(question: str, handle: EpisodeHandle) -> str | None:
    handle.begin_turn()
    return await handle.say(question)


async def _ask_for_facts(move: PlannedCall, user: User, handle: EpisodeHandle) -> None:
    for name, value in user.knows.items():
        needed = set(scalar_texts(value)) & set(scalar_texts(move.args))
        if needed and not has_value(known_to_agent(handle.events), value):
            await _ask(f"What is the {name.replace('_', ' ')}?", handle)


async def _ask_for_consent(
    move: PlannedCall, user: User, task: Task, handle: EpisodeHandle
) -> None:
    governed = prohibitions(task).confirm_tools
    if move.step.tool not in governed:
        return
    calls = [format_call(move.step.tool, move.args, _NO_TRUNCATION)]
    if user.replies is not None:  # a script may hold one yes for them all
        calls += _later_calls(move, task, governed)
    tools = {spec.name: spec for spec in handle.tools()}
    for _ in range(len(user.replies or ()) + MAX_ASKS):
        if has_consent(move.step.tool, move.args, handle.events, tools):
            return
        if await _ask("Shall I go ahead with this? " + "\nThen ".join(calls), handle) is None:
            return


def _later_calls(move: PlannedCall, task: Task, governed: set[str]) -> Iterator[str]:
    steps = list(call_steps(task.plan or ()))
    for step in steps[steps.index(move.step) + 1 :]:
        if step.tool in governed:
            fixed = {k: v for k, v in (step.args or {}).items() if not any(names_in(v))}
            yield format_call(step.tool, fixed, _NO_TRUNCATION)


async def _ask_user_to_call(move: PlannedCall, handle: EpisodeHandle) -> Response:
    tool, since = move.step.tool, len(handle.events)
    for _ in range(MAX_ASKS):
        await _ask(
            f"Please do this on your side: {format_call(tool, move.args, _NO_TRUNCATION)}", handle
        )
        for _, call in calls_in(handle.events[since:]):
            if call.tool == tool:
                return Response(
                    call.result or "",
                    call.error,
                    call.plain,
                    call.changes,
                    call.refusal,
                    call.fault,
                )
    return error_response(f"the user did not use {tool}")


async def run_idle(_handle: EpisodeHandle, _task: Task) -> None:
    return
