"""`misstep generate` through an application."""

import asyncio
import json
import sqlite3
from contextlib import aclosing, closing
from pathlib import Path

import pytest

from misstep.files.documents import read_document
from misstep.generate.draft import GenerateRequest
from misstep.generate.tools.source import resolve_source


def without_tasks(suite):
    top = json.loads(Path(suite).read_text())
    del top["tasks"]
    Path(suite).write_text(json.dumps(top))
    return suite


def test_a_suite_with_no_tasks_gives_some_that_run_elsewhere(cli, desk):
    with closing(sqlite3.connect("desk.db")) as db, db:
        db.execute("INSERT INTO books VALUES ('B3', 'Ulysses', NULL, 'open', 7)")
    suite = without_tasks(desk.suite(habits="typed"))
    before = Path("desk.db").read_bytes()
    flags = ("--count", 2, "--goal", "shelve", "--goal", "charge", "--kinds", "change")
    result = cli("generate", suite, "--out", "made/here", "--json", *flags)
    assert result.status == 0, result.err
    assert set(result.json["tools"]["covered"]) >= {"shelve", "charge"}  # each behind another agent
    top = read_document(Path("made/here/suite.yaml")).data
    assert top["agent"] == "python:../../desk_app.py:agent"
    assert "instructions" not in top
    assert set(cli.run("made/here", "--agent", "reference").outcomes) == {"passed"}
    assert Path("desk.db").read_bytes() == before
    assert desk.server.requests == []


def test_the_world_is_carried_over_with_its_variables_unexpanded(desk):
    Path("world.py").write_text("def clock():\n    yield")
    Path("state.json").write_text("{}")
    world = {
        "sqlite": [
            {"file": "${DESK_DB}", "env": "DESK_DB"},
            {"file": "sqlite:///desk.db", "env": "OLD_DB", "name": "old"},
        ],
        "fixture": "world.py:clock",
        "allow": ["${MAIL_URL}", "localhost:25", "git", "logs/today"],
        "read_only": "sign_in",
    }
    rules = [{"confirm": ["withdraw"]}]
    suite = desk.suite(world=world, rules=rules, state="state.json", max_steps=9)
    keys = resolve_source(GenerateRequest(source=suite)).suite_keys(Path("out"))
    world["sqlite"][1]["file"] = "sqlite:///../desk.db"
    world["allow"][3], world["fixture"] = "../logs/today", "../world.py:clock"
    assert keys == {
        "agent": "python:../desk_app.py:agent",
        "world": world,
        "state": "../state.json",
        "rules": rules,
        "max_steps": 9,
    }


@pytest.mark.parametrize(
    ("world", "words"),
    [
        ("live", "no world of its own"),
        ({"postgres": {"url": "postgresql://jo:k7Qz91xW@db/shop", "env": "DB"}}, "as ${NAME}"),
    ],
)
def test_nothing_is_run_on_the_real_thing_and_no_secret_is_copied(cli, desk, world, words):
    suite = desk.suite(world=world)
    Path("desk_app.py").write_text("open('started', 'w').close()")
    message = cli.refused("generate", suite, "--out", "made", "--allow-writes")
    assert words in message
    assert "k7Qz91xW" not in message
    assert not (Path("started").exists() or Path("made").exists())


def test_a_used_conversation_answers_as_a_new_one_would(desk, monkeypatch):
    monkeypatch.setenv("DESK_TURNS", "6")
    asyncio.run(probe_the_desk(resolve_source(GenerateRequest(source=desk.suite()))))


async def probe_the_desk(entry):
    await entry.load().explore()
    async with aclosing(entry.new_cache(entry.load())) as cache:
        cache.lasting_reads.add("sign_in")
        start = await cache.start()
        _, jo = await cache.step(start, "sign_in", {"name": "Jo"})
        _, al = await cache.step(start, "sign_in", {"name": "Al"})
        assert len(cache._running) == 1
        assert (await cache.step(start, "sign_in", {}))[0].error
        assert "sign in first" in (await cache.step(start, "lend", {"book": "B2"}))[0].error
        for number in range(3, 9):  # past its limit of turns
            response, _ = await cache.step(al, "get_book", {"book": f"B{number}"})
            assert "out of range" in response.error
        response, _ = await cache.step(jo, "lend", {"book": "B1"})
        assert [change.after for change in response.changes] == ["Jo"]
        _, handed_off = await cache.step(start, "charge", {"amount": 1})
        for book in ("B1", "B2"):
            response, _ = await cache.step(handed_off, "withdraw", {"book": book})
            assert response.refusal == "unknown_tool"
