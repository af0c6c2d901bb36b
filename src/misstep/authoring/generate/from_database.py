"""Writing a suite from a SQLite file, and playing it as it was written."""

from pathlib import Path

from misstep.agents import idle, reference
from misstep.authoring.audit.bench import Bench
from misstep.authoring.audit.job import examiner_of
from misstep.authoring.generate.folder import write_suite, write_tasks
from misstep.authoring.generate.order import Order, refuse_flags
from misstep.core.settings import Settings
from misstep.core.tasks import Task
from misstep.generation.database.builder import KINDS, Material
from misstep.generation.database.layout import draft_suite
from misstep.generation.database.pairs import read_pairs
from misstep.generation.draft import Draft, Drop
from misstep.suites.file_suite import FileSuite
from misstep.worlds.sql.documents import read_collection


async def write_from_database(order: Order, folder: Path) -> Draft:
    for_tools = {
        "--model": order.rewrite,
        "--goal": order.goals,
        "--sandbox": order.sandbox,
        "--allow-writes": order.allow_writes,
        "--data": order.settings.data,
        "-o": order.settings.options,
    }
    refuse_flags(for_tools, "tools, not with a database")
    order.require_kinds_among(KINDS)
    material = Material(
        Path(order.source),
        read_pairs(order.questions) if order.questions else (),
        read_collection(order.documents) if order.documents else (),
    )
    kinds = [kind for kind in KINDS if kind in (order.kinds or KINDS)]
    draft = await draft_suite(material, kinds, order.count, order.seed)
    if draft.tasks:
        write_suite(draft, folder)
        await _drop_unproven(draft, folder)
    return draft


async def _drop_unproven(draft: Draft, folder: Path) -> None:
    suite, kept = FileSuite(folder / "suite.yaml"), []
    async with examiner_of(suite, Settings()) as examiner:
        examiner.bench.is_slow = False  # so each episode gets its own world, and its own handles
        for data in draft.tasks:
            task = suite.task(data["id"])
            if reason := await _why_unproven(task, examiner.bench):
                question = task.prompt if task.tags.get("question") == "yours" else ""
                draft.dropped.append(Drop(task.tags["kind"], reason, question))
            else:
                kept.append(data)
    if len(kept) < len(draft.tasks):
        draft.notes.append(f"{len(draft.tasks) - len(kept)} failed the last check, on the engine.")
        draft.tasks = kept
        write_tasks(draft, folder)


async def _why_unproven(task: Task, bench: Bench) -> str | None:
    if not (await bench.trial(task, reference.play)).passed:
        return "the reference agent does not pass it"
    if (await bench.trial(task, idle.play)).episode.outcome != "failed":
        return "an idle agent does not fail it"
    return None
