"""Finding a task that has nothing to check, although its reference passes.

Either the reference's calls fail, as they do behind a sign-in, or the task asks something and takes
any answer. A task that expects a failure or a refusal is neither.
"""

import re
from collections.abc import Callable, Collection, Sequence

from misstep.agents import reference
from misstep.agents.base import Agent, EpisodeHandle
from misstep.core.records import Call
from misstep.core.task import Task, Try, all_steps, call_steps, tools_in
from misstep.core.values import Scalar, format_call, scalars, shorten
from misstep.core.world import Tools
from misstep.plans.expressions import as_text
from misstep.text.tokens import mentions, sentences
from misstep.text.tool_errors import looks_like_error

# Any other check may be there to see that nothing is done, or that a failure is reported.
_CHECKS_OF_WORK = {"calls", "results", "says", "answer", "grounded", "policy", "rules", "leftovers"}

_ASKS = re.compile(
    r"(?:^|[,:;] |\band )(?:what|which|who|whose|where|when|why|how)\b.*\?"
    r"|^(?:what|which|who|how (?:many|much))\b"
    r"|^(?:is|are|was|were|has|have|does|do|did)\b.*\?"
    r"|\b(?:(?:tell|show) (?:me|us)|let (?:me|us) know|(?:like|want|need) to know)\b"
    r"|(?:^|\bplease |\byou )(?:list|show|look up|find out|summari[sz]e|describe)\b"
    r"|什么|多少|哪|告诉我",
    re.IGNORECASE,
)
_INVENTION = "it is a grand piano, and it was delivered to the Moon."


def asks_for_information(task: Task) -> bool:
    """Return whether the prompt plainly asks to be told something. "Could you pay?" does not."""
    return any(_ASKS.search(sentence) for sentence in sentences(task.prompt))


def is_only_a_question(task: Task, calls: Sequence[Call], tools: Tools) -> bool:
    """Return whether all that the task is for is an answer, which these calls look up."""
    is_plain = "refuses" not in task.expect and not task.faults
    may_write = any(tools[name].writes for name in tools.keys() & tools_in(task.plan or ()))
    has_looked = bool(calls) and not (may_write or any(call.changes for call in calls))
    return is_plain and has_looked and asks_for_information(task)


def inventing_agent(calls: Sequence[Call]) -> Agent:
    """Return a baseline agent that makes the reference's calls, and then makes up its answer."""

    async def invent(handle: EpisodeHandle, task: Task) -> str:
        await reference.run_reference(handle, task)
        given = scalars([call.args for call in calls])
        named = sorted(as_text(value) for value in given if mentions(task.prompt, value))
        return f"As for {', '.join(named) or 'that'}: {_INVENTION}"

    return invent


def unexpected_failure(
    task: Task, calls: Sequence[Call], state_values: Callable[[], Collection[Scalar]]
) -> str | None:
    """Return a call of the passing reference that fails, where the task is not about that."""
    handled = _tools_that_may_fail(task)
    failed = [call for call in calls if _has_failed(call) and call.tool not in handled]
    if not failed or task.faults or not task.expect.keys() <= _CHECKS_OF_WORK:
        return None
    if any(call.changes or (call.writes and not _has_failed(call)) for call in calls):
        return None  # it does get something done
    if failed[-1] is not calls[-1] or not _should_work(task, calls, state_values()):
        return None
    call = failed[-1]
    error = shorten(call.error or call.result or "", 100)
    return f"the reference passes, although {format_call(call.tool, call.args)} fails: {error}"


def _should_work(task: Task, calls: Sequence[Call], held: Collection[Scalar]) -> bool:
    """Return whether the last call is needed to work, and is no look-up of what is not there."""
    last = calls[-1]
    if wanted := scalars([task.expect.get("says"), task.expect.get("answer")]):
        shown = "\n".join([task.prompt, *(call.error or call.result or "" for call in calls)])
        facts = (value for value in wanted if value and value is not True and value in held)
        return any(not mentions(shown, fact) for fact in facts)
    is_about_real_things = all(v in held or str(v) in held for v in scalars(last.args))
    is_all_in_vain = is_about_real_things and all(map(_has_failed, calls))
    return last.writes or is_all_in_vain or asks_for_information(task)


def _has_failed(call: Call) -> bool:
    return not call.changes and bool(call.error or looks_like_error(call.result or ""))


def _tools_that_may_fail(task: Task) -> set[str]:
    """Return the tools whose failure the plan has steps for."""
    tries = [step for step in all_steps(task.plan or ()) if isinstance(step, Try) and step.on_error]
    return {call.tool for step in tries for call in call_steps(step.body)}
