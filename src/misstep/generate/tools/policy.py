"""Where the source suite's policy allows a write, as far as its own tasks show.

Prose cannot be read without a model. A write counts as restricted if the instructions have its
verb and one of the source's tasks forbids it.
"""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from misstep.agents import reference
from misstep.audit import open_auditor
from misstep.core.settings import Settings
from misstep.core.task import Task, call_steps, tools_in
from misstep.core.values import scalars
from misstep.episodes.suite import Suite
from misstep.generate.tools.names import terms
from misstep.generate.tools.records import DataRecord, RecordIndex, statuses_of
from misstep.text.words import action_words

MAX_TASKS_READ = 1000


class WriteLimits(NamedTuple):
    """The records on which a restricted write may be asked for."""

    statuses: set[str]  # those that the source's plans use it on
    barred: set[str]  # the ids in the plans that forbid it, and in none that use it

    def allow(self, records: Sequence[DataRecord]) -> bool:
        is_barred = any(str(record.id) in self.barred for record in records if not record.is_person)
        return statuses_of(records) <= self.statuses and not is_barred


async def write_limits(source: Suite) -> dict[str, WriteLimits | None]:
    """Return the limits of each restricted write. It has None if no task uses it."""
    tasks = [source.task(name) for name in islice(source.fingerprints, MAX_TASKS_READ)]
    policy = set(terms(" ".join([source.instructions, *source.application_prompts])))
    found: dict[str, WriteLimits | None] = {}
    for tool in sorted({name for task in tasks for name in _forbidden(task)}):
        if not policy & set(action_words(tool)):
            continue
        using = [task for task in tasks if tool in tools_in(task.plan or ())]
        forbidding = [task for task in tasks if tool in _forbidden(task)]
        barred = _planned_values(forbidding) - _planned_values(using)
        found[tool] = WriteLimits(await _statuses(tool, using, source), barred) if using else None
    return found


def _forbidden(task: Task) -> set[str]:
    return {rule.tool for rule in task.expect.get("never", ()) if not rule.args}


def _planned_values(tasks: Sequence[Task]) -> set[str]:
    args = [step.args for task in tasks for step in call_steps(task.plan or ())]
    return set(map(str, scalars(args)))


async def _statuses(tool: str, tasks: Sequence[Task], source: Suite) -> set[str]:
    """Return the statuses of the records that the first few of these tasks use the tool on."""
    statuses: set[str] = set()
    async with open_auditor(source, Settings()) as auditor:
        for task in tasks[:10]:
            run = await auditor.runner.run(task, reference.run_reference)
            keys = scalars([c.args for c in run.calls if c.tool == tool and not c.error])
            index = RecordIndex(run.start)
            statuses |= statuses_of(record for key in keys for record in index.with_id(key))
    return statuses
