"""Refusing a check's path that is not in the state, and that nothing would put there."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from misstep.core.chat import Models
from misstep.core.errors import Errored, InputError, Location
from misstep.core.frozen import Snapshot
from misstep.core.paths import lookup, why_absent
from misstep.core.records import Episode
from misstep.core.rubric import leaves
from misstep.core.settings import Settings
from misstep.core.tasks import Task
from misstep.core.values import MISSING, Json
from misstep.episodes.suite import States, Suite
from misstep.suites.state_paths import may_appear
from misstep.suites.task_files import Record


class Expected(NamedTuple):
    path: str
    value: Json
    at: Location  # under `expect`


def check_groups(task: Task) -> list[Mapping[str, Any]]:
    """The task's own checks, and those of each of its checkpoints."""
    tree = task.expect.get("checkpoints")
    return [task.expect, *(node.leaf for node in (leaves(tree) if tree else ()))]


def has_absent_paths(task: Task, state: Snapshot) -> bool:
    return bool(_absent_values(task, state) or _absent_tables(task, state))


def _absent_values(task: Task, state: Snapshot) -> list[Expected]:
    return [
        Expected(path, value, ("state", path) if group is task.expect else ("checkpoints",))
        for group in check_groups(task)
        for path, value in group.get("state", {}).items()
        if lookup(state, path) is MISSING
    ]


def _absent_tables(task: Task, state: Snapshot) -> list[str]:
    paths = [path for group in check_groups(task) for path in group.get("leftovers", ())]
    return [path for path in paths if not isinstance(lookup(state, path), Mapping | list)]


async def check_paths(
    task: Task, record: Record, code: str, suite: Suite, settings: Settings, models: Models
) -> None:
    """`code` is the text of the suite's Python files."""
    start = await _first_state(task, suite, settings)
    for path in _absent_tables(task, start):
        place = record.document.place((*record.at, "expect"))
        raise InputError(
            f"{place}: task {task.id}: leftovers names {path}, "
            "which is not a table or a list in the starting state"
        )
    reached = await _reference_state(task, start, suite, settings, models)
    for path, value, at in _absent_values(task, suite.start(task, 0).state):
        if reached is not None and lookup(reached, path) is not MISSING:
            continue
        may_be_absent = reached is None or value is None
        if not (may_be_absent and may_appear(start, path, f"{code} {task.prompt}")):
            place = record.document.place((*record.at, "expect", *at))
            raise InputError(
                f"{place}: task {task.id}: the path {path} is not in the state: "
                f"{why_absent(reached or start, path)}. "
                "If a tool creates it, list that call under `calls`"
            )


async def _first_state(task: Task, suite: Suite, settings: Settings) -> Snapshot:
    try:
        return (await suite.recorded_states(task, Episode(task=task.id), settings.seed)).start
    except Errored as error:
        raise InputError(f"task {task.id}: {error}") from None


async def _reference_state(
    task: Task, start: Snapshot, suite: Suite, settings: Settings, models: Models
) -> Snapshot | None:
    """The state that the task's plan leaves, if that can be known."""
    if not task.plan or task.match != "effects" or suite.source.kind == "live":
        return None
    idle, states = Episode(task=task.id), States(start, start)
    try:
        route = (await suite.evidence(task, idle, states, settings, models)).route
    except Errored:
        return None  # grading reports it
    return route.state if route and all(move.response for move in route.walk.moves) else None
