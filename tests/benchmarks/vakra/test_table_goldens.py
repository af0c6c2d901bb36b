"""The compatible table tools against replies recorded from upstream's server."""

import asyncio
import json

import msgspec
import pytest
from support.databases import database, json_lines, real
from support.shared import shared

from misstep.benchmarks.vakra.world import Universe, UniverseLayout, UniverseWorld
from misstep.core.state import DEFAULT_START, Clock
from misstep.core.world import WorldStart
from misstep.worlds.sql.database import SqliteDatabase, TableCache


def golden(name):
    return shared("data", "vakra", "goldens", name)


def world_of(uuid, universe, db, shelf):
    layout = UniverseLayout(msgspec.convert(universe, Universe), db)
    return UniverseWorld(uuid, layout, shelf, WorldStart({}, Clock(DEFAULT_START), ""))


@pytest.fixture
def open_universe():
    db = SqliteDatabase(
        database("fixture.sqlite", golden("fixture.sql").read_text(encoding="utf-8"))
    )
    universes, shelf = json.loads(golden("fixture_universes.json").read_text()), TableCache()
    return lambda name: world_of(name, universes[name], db, shelf)


def channel(response):
    if response.refusal:
        return "flag"
    return "text" if response.text.startswith("Input validation error:") else "json"


async def mismatches(case, world):
    if case["id"] > 16:
        await world.call("get_data", {"tool_universe_id": case["universe"]})
    for step in case["steps"]:
        response = await world.call(step["name"], step["arguments"])
        found = {"error": channel(response)} if response.error else {"text": response.text}
        if "table" in step and not response.error:
            stored = world.session.tables[json.loads(response.text)["handle"]]
            found["table"] = {name: list(column.values()) for name, column in stored.items()}
        wanted = {key: step[key] for key in ("error", "text", "table") if key in step}
        if json.dumps(found) != json.dumps(wanted):
            yield case["id"], found, wanted
        # Upstream goes on listing the getters of the universes that it served before.
        listed = set(step.get("tools", world.tools))
        if set(world.tools) - listed or any(n[:4] != "get_" for n in listed - set(world.tools)):
            yield case["id"], list(world.tools), listed


def test_every_recorded_case_gets_the_same_reply(open_universe):
    cases = json_lines(golden("tool_cases.jsonl"))

    async def run():
        return [
            m for case in cases async for m in mismatches(case, open_universe(case["universe"]))
        ]

    assert len(cases) == 444
    assert asyncio.run(run()) == []


@pytest.mark.parametrize(
    ("kind", "name"), [("slot_filling", "slot-item"), ("selection", "sel-item")]
)
def test_tools_take_upstreams_parameters(open_universe, kind, name):
    def outline(schema):
        properties = schema["properties"].items()
        defaults = {key: (p.get("default", "required"), p.get("const")) for key, p in properties}
        return defaults, set(schema.get("required", ())), schema.get("additionalProperties")

    theirs = json.loads(golden("tool_schemas.json").read_text())[kind]
    ours = open_universe(name).tools
    assert {n: outline(spec.parameters) for n, spec in ours.items()} == {
        tool["name"]: outline(tool["inputSchema"]) for tool in theirs
    }
    assert all(spec.description for spec in ours.values())


@pytest.mark.parametrize(
    ("domain", "file", "count"),
    [("superhero", "superhero", 94), ("world", "world_1", 8), ("movie_3", "sakila", 172)],
)
def test_real_tasks_open_with_upstreams_preview(domain, file, count):
    tasks = json_lines(shared("data", "vakra", "tasks", f"{domain}.jsonl"))
    db, shelf = SqliteDatabase(real(file)), TableCache()

    async def previews():
        worlds = (world_of(task["uuid"], task, db, shelf) for task in tasks)
        return [(await world.call("get_data", {})).text for world in worlds]

    assert len(tasks) == count
    assert asyncio.run(previews()) == [task["get_data_text"] for task in tasks]
