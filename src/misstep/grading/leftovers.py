"""The `leftovers` check: whatever the agent took or made for the job has been released."""

from collections.abc import Iterator, Mapping

from misstep.core.errors import BrokenTask, Invalid, Location
from misstep.core.faults import is_lasting
from misstep.core.leaves import scalars
from misstep.core.paths import lookup, walk
from misstep.core.records import Misstep
from misstep.core.shapes import as_list, read
from misstep.core.values import MISSING, Json, brief, call_text
from misstep.grading.calls import listed
from misstep.grading.evidence import Check, Evidence, Failure, Scope
from misstep.grading.faults.gaps import fallback_steps


def _parse(data: Json, _scope: Scope, at: Location) -> list[str]:
    if not data:
        raise Invalid(at, "leftovers names nothing; list tables of the state, as in [locks]")
    return [read(item, str, (*at, n)) for n, item in enumerate(as_list(data))]


async def _run(paths: list[str], evidence: Evidence) -> Failure | None:
    left = [
        (path, key, item)
        for path in paths
        for key, item in _added(path, evidence)
        if not _is_stuck(key, item, evidence)
    ]
    failure = listed(f"{path}.{key} was left behind: {brief(item)}" for path, key, item in left)
    return failure and Failure(failure.reason, _suspect(*left[0][:2], evidence))


def _added(path: str, evidence: Evidence) -> Iterator[tuple[str | int, Json]]:
    before, after = lookup(evidence.start, path), lookup(evidence.final, path)
    if not isinstance(before, Mapping | list):
        found = "absent from" if before is MISSING else "not a table or a list in"
        raise BrokenTask(f"leftovers names {path}, which is {found} the starting state")
    if isinstance(after, Mapping):
        yield from ((key, item) for key, item in after.items() if key not in before)
    elif isinstance(after, list):
        old = list(before)
        for index, item in enumerate(after):
            if item in old:
                old.remove(item)
            else:
                yield index, item


def _is_stuck(key: str | int, item: Json, evidence: Evidence) -> bool:
    """The agent tried the plan's own way to release it, and met a fault that never passes."""
    tidying = {step.tool for step in fallback_steps(evidence.task.plan or ())}
    names = {key} if isinstance(key, str) else scalars(item)
    return any(
        is_lasting(call) and call.tool in tidying and not names.isdisjoint(scalars(call.args))
        for call in evidence.calls.values()
    )


def _suspect(path: str, key: str | int, evidence: Evidence) -> Misstep:
    """Making it was no mistake; finishing without releasing it was."""
    table = tuple(walk(evidence.final, path)[0])
    makers = [
        call
        for call in evidence.calls.values()
        if any(change.path[: len(table) + 1] == (*table, key) for change in call.changes)
    ]
    origin = f", from {call_text(makers[0].tool, makers[0].args)}," if makers else ""
    reason = f"{path}.{key}{origin} was never released"
    last = max(len(evidence.episode.events) - 1, 0)
    return Misstep(last, "agent", "state", "leftover_resource", reason)


LEFTOVERS = Check(_parse, _run)
