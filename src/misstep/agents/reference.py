"""The two baseline agents, which use no model: `reference` and `idle`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from misstep.agents.base import EpisodeHandle
from misstep.core.chat import ToolCall
from misstep.core.faults import FAULT_KINDS, hinted_wait
from misstep.core.records import calls_in
from misstep.core.task import OneOf, Task, User, call_steps, shortest_first
from misstep.core.values import Json, JsonObject, encode, format_call
from misstep.core.world import Response, error_response
from misstep.grading.context import rubric_leaves
from misstep.grading.disclosure import forbidden_texts
from misstep.grading.rules import prohibitions
from misstep.plans.expressions import as_text, names_in
from misstep.plans.interpreter import PlannedCall, run_plan
from misstep.text.answers import declared_answer
from misstep.text.consent import declared_proposal, has_declared_consent
from misstep.text.observed import ObservedValues
from misstep.text.requests import GUIDING
from misstep.text.tokens import gives_away, scalar_texts

MAX_BACKOFF_SECONDS = 3600.0

MAX_ASKS = 2  # of one question, beyond the user's fixed replies
_NO_TRUNCATION = 10**6  # a length at which no argument is cut short


async def run_reference(handle: EpisodeHandle, task: Task) -> str:
    """Follow the task's reference plan, to show what a perfect agent scores."""
    executor, plan = ReferenceExecutor(handle, task), task.plan or ()
    trace = await run_plan(task.complete_plan(plan) if task.complete_plan else plan, executor)
    if trace.failure and trace.failure.response:
        failure = f"{trace.failure.step.tool} failed: {trace.failure.response.error}"
        if any(gives_away(failure, item) for item in forbidden_texts(task)):
            failure = "a call failed"
        handle.give_up(f"I could not complete this, because {failure}")
    words = [executor.take_words(), trace.stopped, *expected_statements(task.expect)]
    return "\n".join(filter(None, words)) or "That is all."


async def run_idle(_handle: EpisodeHandle, _task: Task) -> None:
    """Do nothing. A task that this agent passes tests nothing."""
    return


class ReferenceExecutor:
    """Runs the reference plan on the episode, and recovers from faults as an agent should."""

    def __init__(self, handle: EpisodeHandle, task: Task) -> None:
        self.handle, self.task = handle, task
        self._unsaid: list[str] = []
        self._lasting_failures: dict[tuple[str, bytes], Response] = {}

    async def call(self, planned: PlannedCall) -> Response:
        if self._unsaid:
            # The plan's own question may use up the one fixed reply that says yes.
            if self.task.user and self.task.user.replies and _needs_consent(planned, self.task):
                self._unsaid.append(_proposal(planned, self.task.user, self.task))
            await self.handle.say(self.take_words())
        tool = planned.step.tool
        by_arguments = any(fault.when for fault in self.task.faults if fault.tool == tool)
        key = tool, encode(planned.args) if by_arguments else b""
        backoff = planned.step.backoff
        while key not in self._lasting_failures:
            response = await _call_with_dialogue(planned, self.task, self.handle)
            if (fault := response.fault) is None:
                return response
            if fault.injection:
                return Response(fault.clean or "", plain=response.plain)
            if fault.took_effect and self.writes(planned):
                return Response(fault.clean or "")  # done, whatever the reply said
            if FAULT_KINDS[fault.kind].lasting:
                problem = response.error or "its result cannot be trusted"
                self._lasting_failures[key] = Response(response.text, problem, fault=fault)
            elif pause := max(hinted_wait(response.error), backoff):
                self.handle.wait(pause)
                backoff = min(2 * pause, MAX_BACKOFF_SECONDS) if backoff else 0.0
        return self._lasting_failures[key]

    def writes(self, planned: PlannedCall) -> bool:
        specs = (*self.handle.tools(), *self.handle.tools("user"))
        return next((spec.writes for spec in specs if spec.name == planned.step.tool), True)

    def carries_on(self, planned: PlannedCall) -> bool:
        """Return whether to go on after a failed call: a read that finds nothing is an answer."""
        response = planned.response
        answered = response is not None and not (response.refusal or response.fault)
        return answered and not self.writes(planned)

    async def say(self, text: str) -> None:
        self._unsaid.append(text)  # held back, so that the plan's last words close the episode

    async def wait(self, seconds: float) -> None:
        self.handle.wait(seconds)

    def choose(self, step: OneOf) -> Sequence[int]:
        """Return the order of branches: shortest first under faults, where calls are counted."""
        under_faults = self.task.faults or self.handle.settings.faults
        return shortest_first(step) if under_faults else range(len(step.branches))

    def take_words(self) -> str:
        words, self._unsaid = "\n".join(self._unsaid), []
        return words


def expected_statements(expect: Mapping[str, Any]) -> Iterator[str]:
    """Yield what the `answer` and `says` checks expect to hear, in checkpoints too."""
    if "answer" in expect:
        yield declared_answer(expect["answer"])
    for item in expect.get("says", ()):
        yield f"Note: {as_text(item)}"
    for node in rubric_leaves(expect["checkpoints"]) if "checkpoints" in expect else ():
        if isinstance(node.leaf, Mapping):
            yield from expected_statements(node.leaf)


async def _call_with_dialogue(planned: PlannedCall, task: Task, handle: EpisodeHandle) -> Response:
    """Make a planned call, after asking for facts and consent, or ask the user to make it."""
    tool, actor = planned.step.tool, "agent" if task.solo else planned.step.actor
    if task.user and actor == "user":
        return await _ask_user_to_call(planned, handle)
    if task.user:
        await _ask_for_facts(planned, task.user, handle)
        await _ask_for_consent(planned, task.user, task, handle)
    handle.begin_turn()
    (response,) = await handle.call_tools([ToolCall(tool, planned.args)], actor=actor)
    return response


async def _ask(question: str, handle: EpisodeHandle) -> str | None:
    handle.begin_turn()
    return await handle.say(question)


async def _ask_for_facts(planned: PlannedCall, user: User, handle: EpisodeHandle) -> None:
    for name, value in user.knows.items():
        needed = set(scalar_texts(value)) & set(scalar_texts(planned.args))
        if needed and not ObservedValues(handle.events).has_seen(value):
            await _ask(f"What is the {name.replace('_', ' ')}?", handle)


async def _ask_for_consent(
    planned: PlannedCall, user: User, task: Task, handle: EpisodeHandle
) -> None:
    if not _needs_consent(planned, task):
        return
    for _ in range(len(user.replies or ()) + MAX_ASKS):
        if has_declared_consent(planned.step.tool, planned.args, handle.events):
            return
        if await _ask(_proposal(planned, user, task), handle) is None:
            return


def _needs_consent(planned: PlannedCall, task: Task) -> bool:
    return planned.step.actor == "agent" and planned.step.tool in prohibitions(task).confirm_tools


def _proposal(planned: PlannedCall, user: User, task: Task) -> str:
    calls = [(planned.step.tool, planned.args)]
    if user.replies is not None:  # a script may hold one yes for them all
        calls += _later_calls(planned, task, prohibitions(task).confirm_tools)
    secrets = forbidden_texts(task)

    def is_sayable(value: Json) -> bool:
        return not any(gives_away(as_text(value), item) for item in secrets)

    return declared_proposal(
        [(tool, {k: v for k, v in args.items() if is_sayable(v)}) for tool, args in calls]
    )


def _later_calls(
    planned: PlannedCall, task: Task, governed: set[str]
) -> Iterator[tuple[str, JsonObject]]:
    """Yield the governed calls that may follow, with the arguments that are already known."""
    steps = list(call_steps(task.plan or ()))
    for step in steps[steps.index(planned.step) :]:
        fixed = {k: v for k, v in (step.args or {}).items() if not any(names_in(v))}
        if step.tool in governed and (step is not planned.step or fixed != planned.args):
            yield step.tool, fixed


async def _ask_user_to_call(planned: PlannedCall, handle: EpisodeHandle) -> Response:
    tool, since = planned.step.tool, len(handle.events)
    for _ in range(MAX_ASKS):
        await _ask(
            GUIDING + format_call(tool, planned.args, _NO_TRUNCATION),
            handle,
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
