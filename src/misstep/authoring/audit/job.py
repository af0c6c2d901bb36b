"""The audit of a whole suite."""

import asyncio
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager

from misstep.authoring.audit.bench import Bench
from misstep.authoring.audit.examine import Examiner
from misstep.authoring.audit.findings import Audit, Examined, Finding, Mutants, Skipped
from misstep.core.compare import normalized
from misstep.core.paired import tasks_needed
from misstep.core.settings import Settings
from misstep.core.values import digest
from misstep.episodes.suite import Suite
from misstep.models.pool import ModelPool
from misstep.running.tickets import chosen_tasks

FEWEST_MOVED = 6  # five tasks that all get worse can still be chance


@asynccontextmanager
async def examiner_of(suite: Suite, settings: Settings) -> AsyncIterator[Examiner]:
    async with ModelPool(settings) as models, aclosing(Bench(suite, settings, models)) as bench:
        yield Examiner(bench)


async def audit_suite(suite: Suite, settings: Settings) -> Audit:
    ids = list(chosen_tasks(suite, settings))
    examined: dict[str, Examined] = {}
    async with examiner_of(suite, settings) as examiner:
        for task_id in ids:
            examined[task_id] = await examiner.examine(suite.task(task_id))
            await asyncio.sleep(0)  # lets Ctrl-C in
    for finding in duplicates(suite, ids):
        examined[finding.task].findings.append(finding)
    return _summed(suite, list(examined.values()))


def duplicates(suite: Suite, ids: Sequence[str]) -> Iterator[Finding]:
    """Each task that puts an agent where an earlier one does, case and punctuation aside."""
    firsts: dict[str, str] = {}
    for task_id in ids:
        task, own = suite.task(task_id), suite.fingerprints[task_id]
        words = re.findall(r"\w+(?:[-.,]\d+)*|[-+<>=]", normalized(task.prompt))
        scene = [task.history, task.instructions, task.tools, task.user, task.solo, task.faults]
        is_plain = task.data is None and not task.attachments
        key = digest([words, scene, task.state]) if is_plain else own.setup
        if (first := firsts.setdefault(key, task_id)) != task_id:
            reason = f"it asks the same as task {first}"
            if suite.fingerprints[first].checks != own.checks:
                reason += ", yet expects something else"
            yield Finding(task_id, "duplicate", reason)


def detectable_difference(tasks: int) -> float | None:
    """The smallest drop that `compare` finds four times in five, if no task moves the other way."""
    for moved in range(FEWEST_MOVED, tasks + 1):
        if tasks_needed([1.0] * moved + [0.0] * (tasks - moved), moved / tasks) <= tasks:
            return moved / tasks
    return None


def _summed(suite: Suite, examined: list[Examined]) -> Audit:
    tried, caught = sum(e.mutants for e in examined), sum(e.caught for e in examined)
    harmless, skipped = sum(e.harmless for e in examined), defaultdict(list)
    for each in examined:
        for reason in each.skipped:
            skipped[reason].append(each.task)
    return Audit(
        suite=suite.name,
        tasks=len(examined),
        findings=[finding for each in examined for finding in each.findings],
        mutants=Mutants(tried, caught, caught / tried if tried else None, harmless),
        detectable_difference=detectable_difference(len(examined)),
        skipped=[Skipped(reason, tasks) for reason, tasks in skipped.items()],
    )
