"""`misstep audit`: finding the tasks of a suite that cannot be trusted.

Scripted agents run each task and the suite's own scoring grades them, so no model is needed.
`audit_suite`, here, finds duplicates and sums up what `task_audit` finds in each task:

- the reference agent passes, repeatably, and the prompt does not give the answer away;
- an agent could learn each value that the plan needs (`solvability`);
- baseline agents, which do none of the work, fail;
- there is something to check: the calls work, and a made-up answer fails (`empty_checks`);
- the reference agent fails once one of its writes is spoilt (`mutants`);
- a script that never interprets the request (`blind`) does not pass most of the suite.

`runner` runs the episodes for all of these.
"""

import asyncio
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager

from msgspec import Struct

from misstep.audit.runner import AuditRunner
from misstep.audit.task_audit import AuditFinding, TaskAudit, TaskAuditor
from misstep.core.compare import normalize_text
from misstep.core.settings import Settings
from misstep.core.stats import tasks_needed
from misstep.core.task import Task
from misstep.core.values import digest
from misstep.episodes.suite import Suite
from misstep.models import ModelPool
from misstep.runner.run import select_tasks

MIN_CHANGED_TASKS = 6  # five tasks that all get worse can still be chance
MAX_APPLICATIONS_AT_ONCE = 4
MIN_BLIND_PASSES = 10  # fewer say too little about a suite


class MutationScore(Struct, frozen=True):
    """How many mutants the suite's checks caught. Harmless and unclear ones are not `tried`."""

    tried: int
    caught: int
    share: float | None
    harmless: int
    unclear: int


class BlindScore(Struct, frozen=True):
    """How the request-blind agent did. An episode that was unclear or errored is not `tried`."""

    tried: int
    passed: list[str]  # the tasks


class SkippedCheck(Struct, frozen=True):
    """Something that the audit could not check, and for which tasks."""

    reason: str
    tasks: list[str]


class AuditReport(Struct, kw_only=True):
    """The result of an audit, as `misstep audit --json` prints it."""

    suite: str
    tasks: int
    findings: list[AuditFinding]
    mutants: MutationScore
    blind: BlindScore
    detectable_difference: float | None
    skipped: list[SkippedCheck]


async def audit_suite(suite: Suite, settings: Settings) -> AuditReport:
    """Audit the tasks that the settings select."""
    ids = list(select_tasks(suite, settings))
    async with open_auditor(suite, settings) as auditor:
        audits = await _audit_tasks(auditor, ids)
    for finding in (*_blind_findings(list(audits.values())), *_duplicate_tasks(suite, ids)):
        audits[finding.task].findings.append(finding)
    return _build_report(suite, list(audits.values()))


async def _audit_tasks(auditor: TaskAuditor, ids: Sequence[str]) -> dict[str, TaskAudit]:
    """Return each task's audit, in order."""
    audits = dict[str, TaskAudit]()

    async def audit(task: Task) -> None:
        audits[task.id] = await auditor.audit(task)

    await _for_each_task(auditor.suite, ids, audit)
    # Last, since once the guard has stopped one of its calls, no world of the suite opens again.
    await _for_each_task(auditor.suite, ids, lambda t: auditor.try_blind_agent(t, audits[t.id]))
    return {task_id: audits[task_id] for task_id in ids}


async def _for_each_task(
    suite: Suite, ids: Sequence[str], job: Callable[[Task], Awaitable[None]]
) -> None:
    """Do a job on each task. An application's, which are slow, are done together."""
    waiting = iter(ids)

    async def work() -> None:
        for task_id in waiting:
            await job(suite.task(task_id))
            await asyncio.sleep(0)  # lets Ctrl-C in

    if suite.application and suite.source.kind == "forkable":
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(MAX_APPLICATIONS_AT_ONCE):
                    group.create_task(work())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
    else:
        await work()


@asynccontextmanager
async def open_auditor(suite: Suite, settings: Settings) -> AsyncIterator[TaskAuditor]:
    """Yield an auditor for the suite, and close its models and cached worlds afterwards."""
    await suite.discover_tools()
    async with (
        ModelPool(settings) as models,
        aclosing(AuditRunner(suite, settings, models)) as runner,
    ):
        yield TaskAuditor(runner)


def _blind_findings(audits: Sequence[TaskAudit]) -> list[AuditFinding]:
    """Return a finding for each task that the blind agent passes by writing, if most are such.

    A sound suite has easy tasks, in which the one thing that can be done is the thing that is
    wanted. It cannot be trusted only when they make up its score.
    """
    passed = [each.task for each in audits if each.blind_passed and each.blind_wrote]
    if len(passed) < MIN_BLIND_PASSES or 2 * len(passed) <= len(audits):
        return []
    reason = "a script that ignores the request and calls every tool passes, as on most tasks"
    return [AuditFinding(task, "blind_passes", reason) for task in passed]


def _duplicate_tasks(suite: Suite, ids: Sequence[str]) -> Iterator[AuditFinding]:
    """Yield a finding for each task that repeats an earlier one, case and punctuation aside."""
    firsts: dict[str, str] = {}
    for task_id in ids:
        task, own = suite.task(task_id), suite.fingerprints[task_id]
        words = re.findall(r"\w+(?:[-.,]\d+)*|[-+<>=]", normalize_text(task.prompt))
        setup = [task.history, task.instructions, task.tools, task.user, task.solo, task.faults]
        is_plain = task.data is None and not task.attachments
        key = digest([words, setup, task.state]) if is_plain else own.setup
        if (first := firsts.setdefault(key, task_id)) != task_id:
            reason = f"it asks the same as task {first}"
            if suite.fingerprints[first].checks != own.checks:
                reason += ", yet expects something else"
            yield AuditFinding(task_id, "duplicate", reason)


def detectable_difference(tasks: int) -> float | None:
    """Return the smallest drop in success that `compare` finds four times in five.

    It assumes that no task moves the other way. None if there are too few tasks.
    """
    for moved in range(MIN_CHANGED_TASKS, tasks + 1):
        if tasks_needed([1.0] * moved + [0.0] * (tasks - moved), moved / tasks) <= tasks:
            return moved / tasks
    return None


def _build_report(suite: Suite, audits: list[TaskAudit]) -> AuditReport:
    tried, caught = sum(e.mutants for e in audits), sum(e.caught for e in audits)
    harmless, skipped = sum(e.harmless for e in audits), defaultdict(list)
    unclear = sum(each.unclear for each in audits)
    for each in audits:
        for reason in each.skipped:
            skipped[reason].append(each.task)
    return AuditReport(
        suite=suite.name,
        tasks=len(audits),
        findings=[finding for each in audits for finding in each.findings],
        mutants=MutationScore(tried, caught, caught / tried if tried else None, harmless, unclear),
        blind=BlindScore(
            sum(each.blind_passed is not None for each in audits),
            [each.task for each in audits if each.blind_passed],
        ),
        detectable_difference=detectable_difference(len(audits)),
        skipped=[SkippedCheck(reason, tasks) for reason, tasks in skipped.items()],
    )
