"""To be written."""

import os
from collections import Counter
from pathlib import Path

import msgspec
from msgspec import Struct

from misstep.core.errors import InputError
from misstep.core.values import JsonObject
from misstep.generate.draft import (
    DroppedTask,
    GenerateRequest,
    SuiteDraft,
    staging_folder,
    write_report,
    write_suite,
)
from misstep.worlds.sql.database import is_sqlite


class GenerateReport(Struct, kw_only=True):
    tasks: int
    asked: int | None
    seed: int
    kinds: dict[str, int]
    dropped: dict[str, int]  # by reason
    questions: dict[str, int]  # how many of the user's own became a task, by kind
    dropped_questions: list[DroppedTask]
    notes: list[str]
    tools: JsonObject | None


async def generate_suite(order: GenerateRequest, folder: Path) -> GenerateReport:
    with staging_folder(folder) as scratch:
        draft = await _run_generator(order, folder, scratch)
        if not draft.tasks:
            raise InputError(" ".join([f"{order.source} gives no task.", *draft.notes]))
        report = _build_report(order, draft)
        write_report(msgspec.to_builtins(report), scratch)
    return report


async def _run_generator(order: GenerateRequest, folder: Path, scratch: Path) -> SuiteDraft:
    """Written to `scratch`, for use in `folder`. Each maker's libraries load only if it is used."""
    # A server's command may be too long to be a path, which `Path.is_file` would raise for.
    if os.path.isfile(order.source) and is_sqlite(Path(order.source)):  # noqa: PTH113
        from misstep.generate.database import generate_from_database

        return await generate_from_database(order, scratch)
    from misstep.generate.tools import generate_from_tools

    draft = await generate_from_tools(order, folder)
    write_suite(draft, scratch)
    return draft


def _build_report(order: GenerateRequest, draft: SuiteDraft) -> GenerateReport:
    tags = [task["tags"] for task in draft.tasks]
    return GenerateReport(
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
