"""Generating a suite: choose by the source, draft, prove each task on the engine, and write."""

import os
from collections import Counter
from pathlib import Path

import msgspec
from msgspec import Struct

from misstep.agents import idle, reference
from misstep.authoring.generate_folder import (
    require_replaceable,
    staged,
    write_record,
    write_suite,
    write_tasks,
)
from misstep.authoring.generate_order import Order
from misstep.core.errors import InputError, unknown
from misstep.core.settings import Settings
from misstep.core.tasks import Task, Ticket
from misstep.core.values import JsonObject
from misstep.episodes.play import Cast, play
from misstep.generation.draft import Draft, Drop
from misstep.models.pool import ModelPool
from misstep.running.assess import Assessor
from misstep.suites.file_suite import FileSuite
from misstep.worlds.sql.database import is_sqlite


class Report(Struct, kw_only=True):
    tasks: int
    asked: int | None
    seed: int
    kinds: dict[str, int]
    dropped: dict[str, int]  # by reason
    questions: dict[str, int]  # how many of the user's own became a task, by kind
    dropped_questions: list[Drop]
    notes: list[str]
    tools: JsonObject | None


async def _from_database(order: Order) -> Draft:
    from misstep.generation.database.builder import KINDS, Material
    from misstep.generation.database.layout import draft_suite
    from misstep.generation.database.pairs import read_pairs
    from misstep.worlds.sql.documents import read_collection

    if order.rewrite or order.goals or order.state or order.sandbox or order.reset:
        raise InputError("a database takes no --model, --goal, --state, --sandbox or --reset")
    if strays := [kind for kind in order.kinds if kind not in KINDS]:
        raise InputError(unknown("kind of task", strays[0], KINDS))
    material = Material(
        Path(order.source),
        read_pairs(order.questions) if order.questions else (),
        read_collection(order.documents) if order.documents else (),
    )
    kinds = [kind for kind in KINDS if kind in (order.kinds or KINDS)]
    return await draft_suite(material, kinds, order.count, order.seed)


async def _from_tools(order: Order, folder: Path) -> Draft:
    from misstep.authoring.generate_tools import draft_from_tools

    if order.questions or order.documents:
        raise InputError("--questions and --documents go with a SQLite database")
    return await draft_from_tools(order, folder)


async def generate_suite(order: Order, folder: Path) -> Report:
    if order.count is not None and order.count < 1:
        raise InputError(f"--count must be 1 or more, not {order.count}")
    is_database = os.path.isfile(order.source) and is_sqlite(Path(order.source))  # noqa: PTH113
    require_replaceable(folder)
    draft = await (_from_database(order) if is_database else _from_tools(order, folder))
    with staged(folder) as scratch:
        if draft.tasks:
            write_suite(draft, scratch)
        if draft.tasks and is_database:  # tasks from tools were audited as they were made
            await _drop_unproven(draft, scratch)
        if not draft.tasks:
            raise InputError(" ".join([f"{order.source} gives no task.", *draft.notes]))
        report = _report(order, draft)
        write_record(msgspec.to_builtins(report), scratch)
    return report


async def _drop_unproven(draft: Draft, folder: Path) -> None:
    """Play the suite as it was written: the reference must pass each task, and idling fail it."""
    suite, kept = FileSuite(folder / "suite.yaml"), []
    async with ModelPool(Settings()) as models:
        solver = Cast(suite, reference.play, Settings(agent="reference"), models)
        idler = Cast(suite, idle.play, Settings(agent="idle"), models)
        for data in draft.tasks:
            task = suite.task(data["id"])
            if await _outcome(task, solver) != "passed":
                draft.dropped.append(_drop(task, "the reference agent does not pass it"))
            elif await _outcome(task, idler) != "failed":
                draft.dropped.append(_drop(task, "an idle agent does not fail it"))
            else:
                kept.append(data)
    if len(kept) < len(draft.tasks):
        draft.notes.append(f"{len(draft.tasks) - len(kept)} failed the last check, on the engine.")
        draft.tasks = kept
        write_tasks(draft, folder)


async def _outcome(task: Task, cast: Cast) -> str:
    played = await play(task, Ticket(task.id), cast)
    await Assessor(cast.suite, cast.settings, cast.models).assess(
        task, played.episode, played.states
    )
    return played.episode.outcome


def _drop(task: Task, reason: str) -> Drop:
    is_users = task.tags.get("question") == "yours"
    return Drop(task.tags.get("kind", ""), reason, task.prompt if is_users else "")


def _report(order: Order, draft: Draft) -> Report:
    tags = [task.get("tags", {}) for task in draft.tasks]
    return Report(
        tasks=len(draft.tasks),
        asked=order.count,
        seed=order.seed,
        kinds=dict(Counter(tag["kind"] for tag in tags if "kind" in tag)),
        dropped=dict(Counter(drop.reason for drop in draft.dropped).most_common()),
        questions=dict(Counter(tag["kind"] for tag in tags if tag.get("question") == "yours")),
        dropped_questions=[drop for drop in draft.dropped if drop.question],
        notes=draft.notes,
        tools=draft.tools,
    )
