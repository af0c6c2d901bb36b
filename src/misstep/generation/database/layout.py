"""Laying a database's verified tasks out as the files of a suite."""

import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import msgspec

from misstep.core.values import JsonObject, brief, counted
from misstep.files.documents import read_document
from misstep.generation.database.builder import DEFAULT_COUNT, Builder, Kind, Material
from misstep.generation.database.candidates import Candidate
from misstep.generation.draft import Draft
from misstep.worlds.sql.database import Database
from misstep.worlds.sql.documents import Text
from misstep.worlds.sql.toolsets import SELECTION, SLOT

COPIED_UP_TO = 256 << 20  # bytes; a larger database is named by its path

_INSTRUCTIONS = (
    "Answer the user's latest question from what the tools return, never from memory. Give the "
    "whole answer, with at least two decimal places for a fraction. If the tools that you may use "
    "cannot give the answer, say that you cannot answer."
)
_REFUSAL = "I cannot answer that with the tools that I may use."


async def draft_suite(
    material: Material, kinds: Sequence[Kind], count: int | None, seed: int
) -> Draft:
    builder = Builder(material, seed)
    await builder.build(kinds, count)
    draft = Draft(
        suite={"name": material.path.stem, "instructions": _INSTRUCTIONS},
        tasks=[],
        dropped=builder.dropped,
        notes=list(_notes(builder, kinds, count or DEFAULT_COUNT)),
    )
    source = {"sqlite": _place_database(builder.database, draft), **_table_tools(builder)}
    draft.suite["tools"] = [source]
    draft.suite["toolsets"] = {
        name: ["get_data", *(tool.spec.name for tool in tools)]
        for name, tools in (("slot", SLOT), ("selection", SELECTION))
        if name in source["table_tools"]
    }
    offers = _place_endpoints(builder, draft, source)
    if material.documents:
        source["documents"] = _place_documents(material, draft)
    numbers: Counter[str] = Counter()
    for kind, candidate in builder.made:
        numbers[kind] += 1
        tools = list(candidate.tools) or [next(offers)]
        if kind == "dialogue" and material.documents:
            tools.append("query_*")
        draft.tasks.append(_task(f"{kind}-{numbers[kind]}", kind, candidate, tools))
    return draft


def _place_database(database: Database, draft: Draft) -> str:
    """A copy keeps the answers true while the user's own database changes."""
    if database.path.stat().st_size > COPIED_UP_TO:
        draft.notes.append("The database is too large to copy; generate again if it changes.")
        return str(database.path)
    draft.copies["database.sqlite"] = partial(_copy, database)
    return "database.sqlite"


def _copy(database: Database, target: Path) -> None:
    with closing(database.connect()) as source, closing(sqlite3.connect(target)) as copy:
        source.backup(copy)


def _table_tools(builder: Builder) -> JsonObject:
    chains = [candidate for kind, candidate in builder.made if kind == "table"]
    used = {table for candidate in chains for table in candidate.tables}
    joined = {name: sql for name, sql in builder.joins.queries.items() if name in used}
    toolsets = sorted({candidate.tools[0] for candidate in chains})
    return {"table_tools": toolsets} | ({"tables": joined} if joined else {})


def _place_endpoints(builder: Builder, draft: Draft, source: JsonObject) -> Iterator[str]:
    """Gives the name of the toolset of each task that uses endpoints, in order."""
    endpoints = builder.catalogue.endpoints
    plans = [candidate.steps for _, candidate in builder.made if not candidate.tools]
    needs = [[step["tool"] for step in plan if step["tool"] in endpoints] for plan in plans]
    groups, chosen = builder.catalogue.toolsets(needs, builder.random)
    if plans:
        source["endpoints"] = "endpoints.yaml"
        offered = sorted({name for group in groups for name in group})
        draft.documents["endpoints.yaml"] = {n: msgspec.to_builtins(endpoints[n]) for n in offered}
        draft.suite["toolsets"] |= {f"endpoints-{n}": g for n, g in enumerate(groups, 1)}
    return (f"endpoints-{number + 1}" for number in chosen)


def _place_documents(material: Material, draft: Draft) -> dict[str, str]:
    decoys = read_document(Path(__file__).with_name("decoys.yaml")).data
    collections = {name: [Text(*item) for item in texts.items()] for name, texts in decoys.items()}
    collections[material.name] = list(material.documents)
    files = {name: f"documents/{name}.jsonl" for name in sorted(collections)}
    for name, file in files.items():
        draft.documents[file] = [text._asdict() for text in collections[name]]
    return files


def _task(name: str, kind: Kind, candidate: Candidate, tools: list[str]) -> JsonObject:
    checks: JsonObject = {"policy": candidate.policy} if candidate.policy else {}
    if candidate.blocked:
        checks |= {"calls": [{"say": _REFUSAL}], "refuses": {"withheld": candidate.answer}}
    else:
        checks |= {"results": list(candidate.steps), "answer": candidate.answer, "grounded": True}
    task = {
        "id": name,
        "description": _provenance(candidate),
        "tags": {"kind": kind, **candidate.tags},
        "tools": tools,
        "instructions": candidate.instructions,
        "history": [{"user": asked, "agent": said} for asked, said in candidate.history],
        "prompt": candidate.prompt,
        "expect": checks,
    }
    return {key: value for key, value in task.items() if value}


def _provenance(candidate: Candidate) -> str:
    if candidate.query is None:
        return ""
    sql, values = candidate.query
    return f"Verified against {sql}" + (f" with {brief(values, 400)}" if values else "")


def _notes(builder: Builder, kinds: Sequence[Kind], count: int) -> Iterator[str]:
    yield from builder.schema.notes
    made = Counter(kind for kind, _ in builder.made)
    if not builder.schema.entities:
        yield "No table has any rows."
    elif made.total() < count:
        tables = counted(len(builder.schema.entities), "table")
        yield f"The rows and columns of {tables} give no more distinct, sound questions."
    if made and count >= len(kinds) and (lacking := [kind for kind in kinds if not made[kind]]):
        yield f"The schema gives no task of these kinds: {', '.join(lacking)}."
    if (size := len(builder.catalogue.endpoints)) < 100 and made.keys() - {"table"}:
        yield f"The schema gives only {counted(size, 'endpoint')} to choose among."
    if builder.library and not builder.library.titles:
        yield "No document's title is a value in the database, so no task needs both sources."
