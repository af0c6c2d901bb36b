"""Generating VAKRA's four kinds of task from a SQLite file.

1. `schema` works out what each table and column means.
2. `questions` gives questions with their SQL: the user's own, or templates filled with real values.
   `queries` turns a query's values into parameters, and checks that it has one right answer.
3. Each kind of task turns questions into candidates, each a prompt with a plan:
   - `table_tasks`: a chain of table operations;
   - `endpoint_tasks`: one call, or several hops, over the tools that `endpoints` makes of queries;
   - `dialogue_tasks`: the last turn of a dialogue, over endpoints and documents.
4. `candidates` checks each plan against its SQL, and `builder` keeps those that agree, taking the
   kinds in turn.
5. `generate_from_database`, here, writes them as a suite's files, and runs the reference and idle
   agents on the result.
"""

import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import msgspec

from misstep.agents import reference
from misstep.audit import open_auditor
from misstep.audit.runner import AuditRunner
from misstep.core.settings import Settings
from misstep.core.task import Task
from misstep.core.values import JsonObject, brief, counted
from misstep.files.documents import read_document
from misstep.generate.database.builder import (
    DEFAULT_COUNT,
    KINDS,
    CandidateBuilder,
    DatabaseInputs,
    DatabaseTaskKind,
)
from misstep.generate.database.candidates import CandidateTask
from misstep.generate.database.questions import read_user_questions
from misstep.generate.draft import (
    DroppedTask,
    GenerateRequest,
    SuiteDraft,
    refuse_flags,
    write_suite,
    write_tasks,
)
from misstep.suites.suite_file import FileSuite
from misstep.worlds.sql.database import SqliteDatabase
from misstep.worlds.sql.documents import TitledText, read_collection
from misstep.worlds.sql.table_tools import SELECTION_TOOLS, SLOT_TOOLS

MAX_COPIED_BYTES = 256 << 20  # bytes; a larger database is named by its path

_INSTRUCTIONS = (
    "Answer the user's latest question from what the tools return, never from memory. Give the "
    "whole answer, with at least two decimal places for a fraction. If the tools that you may use "
    "cannot give the answer, say that you cannot answer."
)
_REFUSAL = "I cannot answer that with the tools that I may use."


async def generate_from_database(request: GenerateRequest, folder: Path) -> SuiteDraft:
    """Generate a suite from the database that the request names, and write it to the folder."""
    for_tools = {
        "--model": request.rewrite,
        "--goal": request.goals,
        "--sandbox": request.sandbox,
        "--allow-writes": request.allow_writes,
        "--data": request.settings.data,
        "-o": request.settings.options,
    }
    refuse_flags(for_tools, "tools, not with a database")
    request.require_kinds_among(KINDS)
    inputs = DatabaseInputs(
        Path(request.source),
        read_user_questions(request.questions) if request.questions else (),
        read_collection(request.documents) if request.documents else (),
    )
    kinds = [kind for kind in KINDS if kind in (request.kinds or KINDS)]
    draft = await _draft_suite(inputs, kinds, request.count, request.seed)
    if draft.tasks:
        write_suite(draft, folder)
        await _drop_failing_tasks(draft, folder)
    return draft


async def _drop_failing_tasks(draft: SuiteDraft, folder: Path) -> None:
    """Run the written suite, and drop each task that the reference fails or `idle` passes."""
    suite, kept = FileSuite(folder / "suite.yaml"), []
    async with open_auditor(suite, Settings()) as auditor:
        auditor.runner.is_slow = False  # so each episode gets its own world, and its own handles
        for data in draft.tasks:
            task = suite.task(data["id"])
            if reason := await _baseline_problem(task, auditor.runner):
                question = task.prompt if task.tags.get("question") == "yours" else ""
                draft.dropped.append(DroppedTask(task.tags["kind"], reason, question))
            else:
                kept.append(data)
    if len(kept) < len(draft.tasks):
        draft.notes.append(f"{len(draft.tasks) - len(kept)} failed the last check, on the engine.")
        draft.tasks = kept
        write_tasks(draft, folder)


async def _baseline_problem(task: Task, runner: AuditRunner) -> str | None:
    if not (await runner.run(task, reference.run_reference)).passed:
        return "the reference agent does not pass it"
    if (await runner.run(task, reference.run_idle)).episode.outcome != "failed":
        return "an idle agent does not fail it"
    return None


async def _draft_suite(
    inputs: DatabaseInputs, kinds: Sequence[DatabaseTaskKind], count: int | None, seed: int
) -> SuiteDraft:
    """Build the candidates, and lay those that verify out as a suite."""
    builder = CandidateBuilder(inputs, seed)
    await builder.build(kinds, count)
    draft = SuiteDraft(
        suite={"name": inputs.path.stem, "instructions": _INSTRUCTIONS},
        tasks=[],
        dropped=builder.dropped,
        notes=list(_notes(builder, kinds, count or DEFAULT_COUNT)),
    )
    source = {"sqlite": _add_database(builder.database, draft), **_table_tools(builder)}
    draft.suite["tools"] = [source]
    draft.suite["toolsets"] = {
        name: ["get_data", *(tool.spec.name for tool in tools)]
        for name, tools in (("slot", SLOT_TOOLS), ("selection", SELECTION_TOOLS))
        if name in source["table_tools"]
    }
    offers = _add_endpoints(builder, draft, source)
    if inputs.documents:
        source["documents"] = _add_documents(inputs, draft)
    numbers: Counter[str] = Counter()
    for kind, candidate in builder.kept:
        numbers[kind] += 1
        tools = list(candidate.tools) or [next(offers)]
        if kind == "dialogue" and inputs.documents:
            tools.append("query_*")
        draft.tasks.append(_task_data(f"{kind}-{numbers[kind]}", kind, candidate, tools))
    return draft


def _add_database(database: SqliteDatabase, draft: SuiteDraft) -> str:
    """Add a copy of the database to the draft, and return the path by which the suite names it.

    A copy keeps the answers true while the user's own database changes.
    """
    if database.path.stat().st_size > MAX_COPIED_BYTES:
        draft.notes.append("The database is too large to copy; generate again if it changes.")
        return str(database.path)
    draft.copies["database.sqlite"] = partial(_copy_database, database)
    return "database.sqlite"


def _copy_database(database: SqliteDatabase, target: Path) -> None:
    with closing(database.connect()) as source, closing(sqlite3.connect(target)) as copy:
        source.backup(copy)


def _table_tools(builder: CandidateBuilder) -> JsonObject:
    chains = [candidate for kind, candidate in builder.kept if kind == "table"]
    used = {table for candidate in chains for table in candidate.tables}
    joined = {name: sql for name, sql in builder.joins.queries.items() if name in used}
    toolsets = sorted({candidate.tools[0] for candidate in chains})
    return {"table_tools": toolsets} | ({"tables": joined} if joined else {})


def _add_endpoints(
    builder: CandidateBuilder, draft: SuiteDraft, source: JsonObject
) -> Iterator[str]:
    """Add the endpoints to the draft, and return the toolset of each task that uses them."""
    endpoints = builder.catalogue.endpoints
    plans = [candidate.steps for _, candidate in builder.kept if not candidate.tools]
    needs = [[step["tool"] for step in plan if step["tool"] in endpoints] for plan in plans]
    groups, chosen = builder.catalogue.toolsets(needs, builder.random)
    if plans:
        source["endpoints"] = "endpoints.yaml"
        offered = sorted({name for group in groups for name in group})
        draft.documents["endpoints.yaml"] = {n: msgspec.to_builtins(endpoints[n]) for n in offered}
        draft.suite["toolsets"] |= {f"endpoints-{n}": g for n, g in enumerate(groups, 1)}
    return (f"endpoints-{number + 1}" for number in chosen)


def _add_documents(inputs: DatabaseInputs, draft: SuiteDraft) -> dict[str, str]:
    """Add the user's documents and the decoys to the draft, and return each collection's file."""
    decoys = read_document(Path(__file__).with_name("decoys.yaml")).data
    collections = {
        name: [TitledText(*item) for item in texts.items()] for name, texts in decoys.items()
    }
    collections[inputs.name] = list(inputs.documents)
    files = {name: f"documents/{name}.jsonl" for name in sorted(collections)}
    for name, file in files.items():
        draft.documents[file] = [text._asdict() for text in collections[name]]
    return files


def _task_data(
    name: str, kind: DatabaseTaskKind, candidate: CandidateTask, tools: list[str]
) -> JsonObject:
    """Return the task as a suite file has it."""
    checks: JsonObject = {"policy": candidate.policy} if candidate.policy else {}
    if candidate.blocked:
        checks |= {"calls": [{"say": _REFUSAL}], "refuses": {"withheld": candidate.answer}}
    else:
        checks |= {"results": list(candidate.steps), "answer": candidate.answer, "grounded": True}
    task = {
        "id": name,
        "description": _verification_note(candidate),
        "tags": {"kind": kind, **candidate.tags},
        "tools": tools,
        "instructions": candidate.instructions,
        "history": [{"user": asked, "agent": said} for asked, said in candidate.history],
        "prompt": candidate.prompt,
        "expect": checks,
    }
    return {key: value for key, value in task.items() if value}


def _verification_note(candidate: CandidateTask) -> str:
    if candidate.query is None:
        return ""
    sql, values = candidate.query
    return f"Verified against {sql}" + (f" with {brief(values, 400)}" if values else "")


def _notes(
    builder: CandidateBuilder, kinds: Sequence[DatabaseTaskKind], count: int
) -> Iterator[str]:
    yield from builder.schema.notes
    made = Counter(kind for kind, _ in builder.kept)
    if not builder.schema.entities:
        yield "No table has any rows."
    elif made.total() < count:
        tables = counted(len(builder.schema.entities), "table")
        yield f"The rows and columns of {tables} give no more distinct, sound questions."
    if made and count >= len(kinds) and (lacking := [kind for kind in kinds if not made[kind]]):
        yield f"The schema gives no task of these kinds: {', '.join(lacking)}."
    if (size := len(builder.catalogue.endpoints)) < 100 and made.keys() - {"table"}:
        yield f"The schema gives only {counted(size, 'endpoint')} to choose among."
    if builder.collection and not builder.collection.titles:
        yield "No document's title is a value in the database, so no task needs both sources."
