"""`misstep generate COMMAND --sandbox FOLDER`, for servers that keep their state in files."""

import json
import sys
from pathlib import Path

import pytest
from support import store_server
from support.bank import write_agent
from support.generating import calls_of, generate_with, tasks_in
from support.toolsets import files_in

from misstep.worlds.mcp.sandbox import read_files

SERVER = f"{sys.executable} -S {store_server.__file__}"
FILES = {
    "plan.md": "# Plan\nBudget: 4200\n",
    "notes/todo.txt": "Buy 12 bamboo canes\nCall the council about the permit\n",
    "notes/done.txt": "Painted the garden gate\n",
}
BOX = {
    "cards": [
        {"name": "Ana", "type": "person", "facts": ["Plays the oboe", "Lives in Porto"]},
        {"name": "Bo", "type": "person", "facts": ["Keeps bees"]},
        {"name": "Mill", "type": "firm", "facts": ["Makes flour"]},
    ],
    "ties": [{"source": "Ana", "target": "Mill", "type": "works_at"}],
}


def folder_of(files):
    Path("box").mkdir()
    for name, text in files.items():
        Path("box", name).parent.mkdir(exist_ok=True)
        Path("box", name).write_text(text)
    return files_in("box")


def arguments(tool):
    return [call.args for task in tasks_in() for call in calls_of(task) if call.tool == tool]


def test_tasks_use_the_files_that_are_there(cli):
    before = folder_of(FILES)
    flags = ("--sandbox", "box", "--kinds", "question,change", "--count", 7)
    report = generate_with(cli, f"{SERVER} files {Path('box').resolve()}", *flags)
    assert set(report["tools"]["covered"]) == set(report["tools"]["usable"])
    assert len(report["tools"]["usable"]) == 6
    assert all(args["old"] in FILES[args["path"]] for args in arguments("patch_file"))
    assert all(args["source"] in FILES for args in arguments("move"))
    assert not any(Path(args["path"]).suffix for args in arguments("make_folder"))
    assert all(Path(args["path"]).suffix for args in arguments("save_file"))
    assert "misstep-" not in Path("out/tasks.yaml").read_text()
    assert files_in("box") == before


def test_a_question_asks_for_what_a_file_holds(cli):
    folder_of(
        {"sales.csv": "month,income\nMarch,1470\n", "plan.md": FILES["plan.md"], "a.txt": "ok"}
    )
    flags = ("--sandbox", "box", "--kinds", "question", "--goal", "show file", "--count", 9)
    generate_with(cli, f"{SERVER} files .", *flags)
    tasks = tasks_in()
    searches = {t["expect"]["answer"]: t["prompt"] for t in tasks if "answer" in t["expect"]}
    assert searches
    assert all(asked.split('"')[1] in Path("box", f).read_text() for f, asked in searches.items())
    assert {t["prompt"]: t["expect"]["says"] for t in tasks if "says" in t["expect"]} == {
        'In file "sales.csv", what is "income" where "month" is "March"?': [1470],
        'What value does file "plan.md" give for "Budget"?': [4200],
    }


def test_a_folder_is_made_before_it_is_used(cli):
    folder_of(FILES)
    flags = ("--sandbox", "box", "--kinds", "workflow", "--goal", "make folder", "--count", 1)
    generate_with(cli, f"{SERVER} files .", *flags)
    made, used, *_ = calls_of(tasks_in()[0])
    assert any(str(path).startswith(made.args["path"] + "/") for path in used.args.values())


AGENT = """
async def agent(ctx):
    listed = await ctx.call("list_folder", {"path": "/sandbox/notes"})
    await ctx.call("save_file", {"path": "/sandbox/new.txt", "text": %r})
    return str(listed)
"""


@pytest.mark.parametrize(("text", "outcome"), [("Hello", "passed"), ("Bye", "failed")])
def test_the_files_are_the_state_and_the_copy_has_one_name(cli, text, outcome):
    folder_of(FILES)
    save = {"tool": "save_file", "args": {"path": "new.txt", "text": "Hello"}}
    task = {"prompt": "Go.", "expect": {"calls": [save], "says": ["/sandbox/notes/todo.txt"]}}
    server = {"mcp": [*SERVER.split(), "files", "."], "sandbox": "box", "files": True}
    Path("suite.json").write_text(json.dumps({"tools": [server], "tasks": [task]}))
    Path("agent.py").write_text(AGENT % text)
    assert cli.run("suite.json", "--agent", "python:agent.py:agent").outcomes == [outcome]


def test_files_need_a_sandbox(cli):
    server = {"mcp": [*SERVER.split(), "files", "."], "files": True}
    Path("suite.json").write_text(json.dumps({"tools": [server], "tasks": []}))
    assert "add `sandbox: FOLDER`" in cli.refused("tools", "suite.json")


def test_a_binary_file_is_its_hash_and_a_link_is_not_followed():
    folder_of({"a/b.txt": "B", ".git/HEAD": "main"})
    Path("box/logo.png").write_bytes(b"\xff\x00")
    Path("box/up").symlink_to("..")
    found = read_files(Path("box"))
    assert found.pop("logo.png").startswith("sha256:")
    assert found == {"a/": "", "a/b.txt": "B", "up": "link:.."}


def test_tasks_use_the_records_in_the_servers_own_file(cli):
    before = folder_of({"box.json": json.dumps(BOX)})
    flags = ("--sandbox", "box", "--kinds", "question,change", "--count", 8)
    generate_with(cli, f"CARDS=box/box.json {SERVER} cards", *flags)
    facts = {card["name"]: card["facts"] for card in BOX["cards"]}
    assert arguments("delete_tie") == BOX["ties"]
    assert arguments("create_tie") == [{"source": "Bo", "target": "Mill", "type": "works_at"}]
    (removal,) = arguments("remove_facts")
    assert removal["facts"][0] in facts[removal["card_name"]]
    assert "CARDS: /sandbox/box.json" in Path("out/suite.yaml").read_text()
    assert files_in("box") == before


def test_an_empty_store_is_filled_before_it_is_used(cli):
    folder_of({})
    flags = ("--sandbox", "box", "--goal", "create tie", "--count", 1)
    generate_with(cli, f"env CARDS=/sandbox/box.json {SERVER} cards", *flags)
    first, second, tie, *_ = calls_of(tasks_in()[0])
    assert {tie.args["source"], tie.args["target"]} == {first.args["name"], second.args["name"]}
    assert files_in("box") == {}


def test_a_server_that_writes_outside_its_sandbox_is_stopped_after_one_write(cli):
    folder_of({})
    Path("real.json").write_text(json.dumps(BOX))
    command = f"CARDS={Path('real.json').resolve()} {SERVER} cards"
    assert "outside" in cli.refused("generate", command, "--sandbox", "box", "--out", "out")
    after = json.loads(Path("real.json").read_text())
    assert (after["cards"][:-1], after["ties"]) == (BOX["cards"], BOX["ties"])


def test_a_missing_file_may_be_found_missing_by_any_look_up(cli):
    folder_of(FILES)
    flags = ("--sandbox", "box", "--kinds", "refusal", "--goal", "move", "--count", 1)
    generate_with(cli, f"{SERVER} files .", *flags)
    assert tasks_in()[0]["tags"]["refused_for"] == "missing"
    look = 'await ctx.call("show_file", {"path": "plan.md"})'
    for work, outcome in (look, "passed"), ("pass", "failed"):
        agent = write_agent(f"async def agent(ctx):\n {work}\n ctx.give_up('It is not there.')")
        assert cli.run("out", "--agent", agent).outcomes == [outcome]
