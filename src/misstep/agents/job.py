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
from misstep.text.plain_answers import is_plainly_right
from misstep.text.requests import may_ask, may_go_on
from misstep.text.tokens import mentions, scalar_texts, sentences

# The checks that no further write can help to pass.
_NEED_NO_WRITE = frozenset({"answer", "says", "never_says", "never", "refuses", "grounded"})


class Job(NamedTuple):
    """What is left of a task."""

    due: frozenset[str]  # the planned tools that may still have to be called
    must_write: bool  # a planned write is surely still to come
    may_write: bool  # some write may be
    must_say: bool  # something that `says` looks for is surely still to come
    owes_words: bool  # that, or the answer, is not there as written
    is_open: bool  # a call or some words may still be needed
    has_ended: bool  # what the task asks for is there
    rests_on_words: bool  # it asks for words, and they may be there only by chance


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
    left = _steps_left(task.plan or (), list(made), counted, bool(erred))
    due, checks = frozenset(left) - broken, task.expect.keys()
    said = [m.text for _, m in messages_in(handle.events, "agent") if not m.aside]
    must_say = not broken and _lacks_phrase(task, said)
    owes_words = must_say or (not broken and _lacks_answer(task, said))
    rests_on_words = "answer" in checks or "says" in checks
    if task.plan is None:
        is_open = is_unknown = owes_words or not checks <= _NEED_NO_WRITE
        may_write = is_open and bool(writers)
    else:
        is_unknown = not checks <= _NEED_NO_WRITE | {"calls", "rules", "results"}
        allows_more = is_unknown and task.match in ("includes", "in_order")
        may_write = bool(due & writers) or (allows_more and not has_writes)
        is_open = bool(due) or may_write or owes_words
    if rests_on_words and not (is_open or broken):
        # Words that come before a planned look-up, or promise more, may not be the answer yet.
        is_early = bool(_steps_left(task.plan or (), made, planned, bool(erred)))
        is_open = is_early or any(map(may_go_on, said[-1:]))
    return Job(
        due,
        must_write=not broken and any(left[tool] for tool in due & writers - erred),
        may_write=may_write,
        must_say=must_say,
        owes_words=owes_words,
        is_open=is_open,
        has_ended=(has_writes or rests_on_words) and not (is_open or is_unknown),
        rests_on_words=rests_on_words and (is_open or not _is_plain_answer(task, said)),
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


def _lacks_phrase(task: Task, said: list[str]) -> bool:
    """Return whether something that `says` looks for is in none of the agent's messages."""
    wanted = task.expect.get("says", ())
    return not all(any(mentions(text, item) for text in said) for item in wanted)


def _is_plain_answer(task: Task, said: list[str]) -> bool:
    """Return whether the agent's last message is one sentence that plainly gives the answer."""
    parts = sentences(said[-1]) if said else []
    if "answer" not in task.expect or len(parts) != 1 or may_ask(parts[0]):
        return False
    return bool(is_plainly_right(task.expect["answer"], task.prompt, said[-1:]))


def _lacks_answer(task: Task, said: list[str]) -> bool:
    """Return whether the agent's last message lacks what `answer` looks for, as written."""
    if "answer" not in task.expect:
        return False
    stated = " ".join(part for text in said[-1:] for part in sentences(text) if not may_ask(part))
    wanted = scalars(task.expect["answer"])
    return not (wanted and all(mentions(stated, value) for value in wanted))
