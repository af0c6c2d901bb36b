"""How far a task has come, by the facts of its record. A simulated user stays or leaves by this."""

from collections.abc import Iterable
from typing import NamedTuple

from misstep.agents.base import EpisodeHandle
from misstep.core.faults import is_lasting
from misstep.core.records import Call, calls_in, messages_in
from misstep.core.task import CallStep, ForEach, If, OneOf, Plan, Task, Try, call_steps, subplans
from misstep.core.values import scalars
from misstep.grading.rules import prohibitions
from misstep.plans.expressions import names_in
from misstep.text.requests import may_ask
from misstep.text.tokens import mentions, scalar_texts, sentences

# The checks that no further write can help to pass.
_NEED_NO_WRITE = frozenset({"answer", "says", "never_says", "never", "refuses", "grounded"})


class Job(NamedTuple):
    """What is left of a task."""

    due: frozenset[str]  # the planned tools that may still have to be called
    must_write: bool  # a planned write is surely still to come
    may_write: bool  # some write may be
    is_open: bool  # a call or some words may still be needed
    has_ended: bool  # what the task asks for is surely there, so no question can matter


def job_of(task: Task, handle: EpisodeHandle) -> Job:
    """Return what is left of the task, where the agent's latest message ends the record."""
    calls = [call for _, call in calls_in(handle.events)]
    planned = {step.tool for step in call_steps(task.plan or ())}
    # A planned tool that a pool has not yet offered may write too.
    writes = dict.fromkeys(planned, True) | {
        call.tool: call.writes for call in calls if not call.refusal
    }
    writes |= {spec.name: spec.writes for spec in (*handle.tools(), *handle.tools("user"))}
    writers = {tool for tool in writes if writes[tool]} | prohibitions(task).confirm_tools
    has_writes = bool(planned & writers)
    made = [c for c in calls if (c.took_effect if c.tool in writers else not c.refusal)]
    erred = {call.tool for call in calls if call.error and call.refusal != "blocked"}
    broken = {call.tool for call in calls if is_lasting(call)}
    # Where states are compared, a plan's look-ups need not be made.
    counted = writers if has_writes and task.match == "effects" else planned
    left = _steps_left(task.plan or (), made, counted, bool(erred))
    due, checks = frozenset(left) - broken, task.expect.keys()
    owes_words = not broken and _owes_words(task, handle)
    if task.plan is None:
        is_open = is_unknown = owes_words or not checks <= _NEED_NO_WRITE
        may_write = is_open and bool(writers)
    else:
        is_unknown = not checks <= _NEED_NO_WRITE | {"calls", "rules", "results"}
        allows_more = is_unknown and task.match in ("includes", "in_order")
        may_write = bool(due & writers) or (allows_more and not has_writes)
        is_open = bool(due) or may_write or owes_words
    has_goal = has_writes or "answer" in checks or "says" in checks
    return Job(
        due,
        must_write=not broken and any(left[tool] for tool in due & writers - erred),
        may_write=may_write,
        is_open=is_open,
        has_ended=has_goal and not (is_open or is_unknown),
    )


def _steps_left(
    plan: Plan, made: list[Call], counted: set[str], met_error: bool
) -> dict[str, bool]:
    """Return the tools of the steps that are not yet made, each with whether it is surely due.

    Each step takes its call out of `made`. Only the `counted` tools matter.
    """
    left: dict[str, bool] = {}

    def add(tools: Iterable[str], is_sure: bool) -> None:
        left.update({tool: is_sure or left.get(tool, False) for tool in tools})

    for step in plan:
        if isinstance(step, CallStep):
            if step.tool in counted:
                if call := next((call for call in made if _fits(call, step)), None):
                    made.remove(call)
                else:  # other arguments may have the same effect
                    add([step.tool], all(call.tool != step.tool for call in made))
        elif isinstance(step, OneOf | If):
            tried = [
                (rest := list(made), _steps_left(branch, rest, counted, met_error))
                for branch in subplans(step)
            ]
            taken = [rest for rest, tools in tried if not tools and len(rest) < len(made)]
            if taken:
                made[:] = sorted(taken, key=len)[0]
            else:
                is_sure = all(any(tools.values()) for _, tools in tried)
                add((tool for _, tools in tried for tool in tools), is_sure)
        elif isinstance(step, ForEach):  # only running the plan would tell how many rounds it has
            add(_steps_left(step.body, [], counted, met_error), False)
        else:
            parts, may_differ = subplans(step), isinstance(step, Try) and met_error
            if isinstance(step, Try) and not met_error:
                parts = step.body, step.cleanup
            for part in parts:
                for tool, is_sure in _steps_left(part, made, counted, met_error).items():
                    add([tool], is_sure and not may_differ)
    return left


def _fits(call: Call, step: CallStep) -> bool:
    """Return whether the call has the step's tool, and the ids and figures that it spells out."""
    fixed = {} if step.compare else step.args or {}
    return call.tool == step.tool and all(
        scalar_texts(call.args[name]) == scalar_texts(value)
        for name, value in fixed.items()
        if name in call.args and not any(names_in(value)) and " " not in str(value)
    )


def _owes_words(task: Task, handle: EpisodeHandle) -> bool:
    """Return whether something that `says` or `answer` looks for is not yet there, as written."""
    said = [m.text for _, m in messages_in(handle.events, "agent") if not m.aside]
    if not all(any(mentions(text, item) for text in said) for item in task.expect.get("says", ())):
        return True
    if "answer" not in task.expect:
        return False
    stated = " ".join(part for text in said[-1:] for part in sentences(text) if not may_ask(part))
    wanted = scalars(task.expect["answer"])
    return not (wanted and all(mentions(stated, value) for value in wanted))
