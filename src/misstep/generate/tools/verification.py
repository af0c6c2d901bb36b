"""Checking a drafted task on fresh worlds, before it is kept."""

from misstep.agents import reference
from misstep.audit.empty_checks import inventing_agent
from misstep.audit.task_audit import SKIPPED_LIVE, TaskAuditor
from misstep.core.errors import DocumentError
from misstep.core.task import Try, all_steps, call_steps
from misstep.core.values import JsonObject, to_plain
from misstep.generate.draft import UnusableTask
from misstep.generate.tools.profiles import error_in
from misstep.suites.task_parser import TaskParser

UNREPEATABLE = "its results differ from one run to the next"

_REJECTION_REASONS = {  # by the kind of the audit's finding
    "reference_fails": "its reference plan does not pass",
    "nondeterministic": UNREPEATABLE,
    "mutant_passes": "its checks let a wrong write through",
    "unseen_value": "it needs a value that the agent cannot see",
    "answer_leaks": "its words give the answer away",
    "calls_fail": "a call of its plan fails",
    "invention_passes": "an invented answer passes it",
}


async def verify_task(data: JsonObject, parser: TaskParser, auditor: TaskAuditor) -> None:
    """Raise `UnusableTask` unless the task is sound.

    The audit must find nothing, every planned call must work, and an agent that makes the calls of
    a question and then invents the answer must fail. The audit looks for those two only where it
    is sure of a stranger's intent.
    """
    try:
        task = parser.parse(to_plain(data), data["id"])
        found = await auditor.audit(task)
    except DocumentError:
        raise UnusableTask("its plan cannot be written down") from None
    if found.findings:
        kind = found.findings[0].kind
        raise UnusableTask(_REJECTION_REASONS.get(kind, "it can be passed without doing it"))
    if SKIPPED_LIVE in found.skipped:
        data["tags"]["audited"] = "in part"
        return
    run = await auditor.runner.run(task, reference.run_reference, again=True)
    tries = [step for step in all_steps(task.plan or ()) if isinstance(step, Try)]
    refused = {step.tool for each in tries for step in call_steps(each.body)}
    if any(error_in(c.error, c.result or "", c.value) for c in run.calls if c.tool not in refused):
        raise UnusableTask(_REJECTION_REASONS["calls_fail"])
    is_question = data["tags"]["kind"] in ("question", "roundup")
    if is_question and (await auditor.runner.run(task, inventing_agent(run.calls))).passed:
        raise UnusableTask(_REJECTION_REASONS["invention_passes"])
