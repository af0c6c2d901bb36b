"""Generating a suite: have the tasks made and proved, write them, and report."""

import os
from collections import Counter
from pathlib import Path

import msgspec
from msgspec import Struct

from misstep.authoring.generate.folder import (
    staged,
    write_record,
    write_suite,
)
from misstep.authoring.generate.order import Order
from misstep.core.errors import InputError
from misstep.core.values import JsonObject
from misstep.generation.draft import Draft, Drop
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


async def generate_suite(order: Order, folder: Path) -> Report:
    with staged(folder) as scratch:
        draft = await _draft(order, folder, scratch)
        if not draft.tasks:
            raise InputError(" ".join([f"{order.source} gives no task.", *draft.notes]))
        report = _report(order, draft)
        write_record(msgspec.to_builtins(report), scratch)
    return report


async def _draft(order: Order, folder: Path, scratch: Path) -> Draft:
    """Written to `scratch`, for use in `folder`. Each maker's libraries load only if it is used."""
    # A server's command may be too long to be a path, which `Path.is_file` would raise for.
    if os.path.isfile(order.source) and is_sqlite(Path(order.source)):  # noqa: PTH113
        from misstep.authoring.generate.from_database import write_from_database

        return await write_from_database(order, scratch)
    from misstep.authoring.generate.from_tools import draft_from_tools

    draft = await draft_from_tools(order, folder)
    write_suite(draft, scratch)
    return draft


def _report(order: Order, draft: Draft) -> Report:
    tags = [task["tags"] for task in draft.tasks]
    return Report(
        tasks=len(draft.tasks),
        asked=order.count,
        seed=order.seed,
        kinds=dict(Counter(tag["kind"] for tag in tags)),
        dropped=dict(Counter(drop.reason for drop in draft.dropped).most_common()),
        questions=dict(Counter(tag["kind"] for tag in tags if tag.get("question") == "yours")),
        dropped_questions=[drop for drop in draft.dropped if drop.question],
        notes=draft.notes,
        tools=draft.tools,
    )
