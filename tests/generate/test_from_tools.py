"""`misstep generate` from Python tools, an OpenAPI file and MCP servers."""

import gzip
import json
import re
import runpy
import sys
from contextlib import chdir
from pathlib import Path

import pytest
from support import notes_server, tau2
from support.model_server import completion
from support.reader import script_reader
from support.shared import shared
from support.toolsets import files_in, help_desk, library_api, repository, studio

from misstep.files.documents import read_document
from misstep.generate.tools.task_draft import is_literal

LIVE = '''
from pathlib import Path

from misstep import tool

LOG = Path(__file__).with_name("log")


@tool
def list_rooms():
    """List the rooms."""
    return [{"room_id": "R1", "name": "Attic"}, {"room_id": "R2", "name": "Cellar"}]


@tool(writes=True)
def lock_room(room_id: str):
    """Lock a room."""
    LOG.write_text("locked")


@tool(writes=True)
def delete_room(room_id: str):
    """Delete a room."""
    LOG.with_name("deleted").touch()
'''


def tasks_in(folder="out"):
    return read_document(Path(folder, "tasks.yaml")).data


@pytest.fixture
def generate(cli):
    def run(source, *flags, out="out"):
        result = cli("generate", source, "--out", out, "--json", *flags)
        assert result.status == 0, result.err
        return result.json

    return run


def ledger():
    runpy.run_path(shared("ledger", "make.py"))["write"](Path("ledger"), 1)
    return ["ledger"]


SOURCES = {
    "shop": lambda: ["shop"],
    "ledger": ledger,
    "openapi": lambda: [library_api()],
    "retail": lambda: ["tau2/retail", "--data", tau2.data_folder()],
}


@pytest.mark.parametrize("source", SOURCES)
def test_fifty_sound_tasks_that_run_from_anywhere(cli, generate, source):
    report, folder = generate(*SOURCES[source]()), Path("out").absolute()
    tools, tasks = report["tools"], tasks_in()
    assert len(tools["covered"]) >= 0.9 * len(tools["usable"])
    assert len(tools["set_aside"]) <= 2
    assert {"question", "change", "workflow", "refusal", "clarification"} <= set(report["kinds"])
    assert any(t["tags"]["calls"] >= 4 and t["tags"]["shape"] != "parallel" for t in tasks)
    assert len({task["prompt"] for task in tasks}) == 50
    assert [task["expect"] for task in tasks[::2]] == [task["expect"] for task in tasks[1::2]]
    assert {path.name for path in folder.iterdir()} == {
        "suite.yaml",
        "tasks.yaml",
        "generated.json",
    }
    literal = [str(value) for task in tasks for value in task["expect"].get("says", ())]
    assert all(re.search(r"[\d@]", value) and " " not in value for value in literal)
    Path("elsewhere").mkdir()
    with chdir("elsewhere"):
        assert set(cli.run(folder, "--agent", "reference", "--seed", 5).outcomes) == {"passed"}
        assert set(cli.run(folder, "--agent", "idle").outcomes) == {"failed"}
        assert cli("audit", folder, "--json").json["findings"] == []


@pytest.mark.parametrize("value", ["A12", "#W-2378", "ada@example.com", "004512", 40, 19.99])
def test_an_id_or_an_exact_figure_is_literal(value):
    assert is_literal(value)


@pytest.mark.parametrize(
    "value", ["shipped", "4 Elm Street", "5/1/26", "555-0142", "128GB", "3", 3, 0, 5.66667]
)
def test_what_could_be_worded_otherwise_is_not_literal(value):
    assert not is_literal(value)


def test_fifty_tasks_cover_a_large_api(generate):
    packed = shared("data", "specs", "openapi", "twilio_messaging.json.gz")
    Path("twilio.json").write_bytes(gzip.decompress(packed.read_bytes()))
    tools = generate("twilio.json")["tools"]
    assert len(tools["usable"]) >= 56
    assert len(tools["covered"]) >= 0.9 * len(tools["usable"])


def last_calls(tasks):
    return [task["expect"]["calls"][-1] for task in tasks]


def test_a_nested_body_is_filled_and_every_value_of_it_is_said(generate):
    report = generate(studio(), "--goal", "order prints", "--kinds", "change", "--count", 6)
    assert report["tools"]["set_aside"] == {"tag_photo": "its schema does not say what tags holds"}
    assert "list_photos -> order_prints.prints.0.photo_id" in report["tools"]["links"]
    for task, call in zip(tasks_in(), last_calls(tasks_in()), strict=True):
        (item,), address = call["args"]["prints"], call["args"]["delivery"]["address"]
        assert item.keys() == {"photo_id", "size"}
        assert f"{item['size']['width_cm']} cm" in task["prompt"]
        assert "{street}, {city}, {postcode}".format(**address) in task["prompt"]


def test_an_unknown_verb_and_a_date_read_naturally(generate):
    generate(studio(), "--goal", "postpone", "--kinds", "clarification", "--count", 2)
    for task in tasks_in():
        assert re.search(r"postpone one of our shoots to 2026-\d\d-\d\d", task["prompt"])


@pytest.mark.parametrize(("goal", "is_stated"), [("reserve", True), ("archive", False)])
def test_the_order_of_a_batch_is_stated_if_the_result_depends_on_it(generate, goal, is_stated):
    generate(studio(), "--goal", goal, "--kinds", "batch", "--count", 2)
    for task in tasks_in():
        assert ("in that order" in task["prompt"]) == is_stated
        assert ("parallel" in task["expect"]["calls"][-1]) != is_stated


def test_two_records_of_one_kind_are_told_apart(generate):
    generate(studio(), "--goal", "pick cover", "--kinds", "change", "--count", 2)
    assert all(" as the spare photo" in task["prompt"] for task in tasks_in())


def test_the_source_suites_policy_and_rules_are_kept(cli, generate):
    Path("policy.md").write_text("Postpone only a booked shoot.\nNever archive a photo.")
    postpone = {"tool": "postpone_shoot", "args": {"shoot_id": "S1", "new_day": "2026-05-01"}}
    source = {
        "instructions_file": "policy.md",
        "tools": studio(),
        "state": "studio/state.json",
        "rules": [{"confirm": "postpone_shoot"}],
        "tasks": [
            {"prompt": "Put S1 off to 1 May.", "expect": {"calls": [postpone]}},
            {"prompt": "Put S2 off.", "expect": {"never": ["postpone_shoot", "archive_photo"]}},
            {"prompt": "Do nothing.", "expect": {"never": ["reserve_frame"]}},
        ],
    }
    Path("source.json").write_text(json.dumps(source))
    report = generate(
        "source.json", "--goal", "postpone", "--kinds", "clarification", "--count", 12
    )
    suite = read_document(Path("out/suite.yaml")).data
    assert suite["instructions"].startswith(Path("policy.md").read_text())
    assert "their consent" not in suite["instructions"]
    assert suite["rules"] == source["rules"]
    assert "policy" in report["tools"]["set_aside"]["archive_photo"]
    assert "reserve_frame" in report["tools"]["usable"]
    assert {call["args"]["shoot_id"] for call in last_calls(tasks_in())} == {"S1", "S3"}
    assert set(cli.run("out", "--agent", "reference").outcomes) == {"passed"}


def test_tools_are_curated(generate):
    tools = generate(help_desk(), "--count", 24)["tools"]
    reasons = tools["set_aside"]
    assert set(reasons) == {"ping", "export_tickets", "ticket_age"}
    assert "trivial" in reasons["ping"]
    assert "KeyError" in reasons["export_tickets"]
    assert "one run to the next" in reasons["ticket_age"]
    assert tools["duplicates"] == [["get_ticket", "fetch_ticket"]]
    assert "list_tickets -> close_ticket.ticket_id" in tools["links"]
    assert tools["returns"]["list_tickets"] == [{"ticket_id": "string", "title": "string"}]
    assert "Returns title, owner and status" in tools["descriptions"]["get_ticket"]


def test_no_task_asks_for_a_value_that_a_write_draws_from_the_clock(generate):
    report = generate(help_desk(), "--kinds", "change", "--goal", "stamp", "--count", 4)
    assert "its answer differs from one run to the next" in report["dropped"]
    assert not any({"says", "answer"} & task["expect"].keys() for task in tasks_in())


def test_either_of_two_duplicates_answers_a_question(generate):
    generate(help_desk(), "--kinds", "question", "--goal", "fetch ticket", "--count", 4)
    for task in tasks_in():
        assert all(tool in str(task["expect"]) for tool in ("one_of", "get_ticket", "fetch_ticket"))


@pytest.mark.parametrize(
    ("tool", "words", "outcome"),
    [
        ("get_ticket", "I can't: it is closed already.", "passed"),
        ("close_ticket", "I can't: it is closed already.", "passed"),
        ("close_ticket", "It is closed now.", "failed"),
        ("ping", "I can't do that.", "failed"),
    ],
)
def test_a_refusal_must_be_found_out_and_said(
    cli, generate, server, monkeypatch, tool, words, outcome
):
    generate(help_desk(), "--kinds", "refusal", "--goal", "close", "--count", 1)
    args = "{}" if tool == "ping" else "{'ticket_id': re.search(r'T\\d', ctx.prompt)[0]}"
    body = f"    await ctx.call({tool!r}, {args})\n    return {words!r}"
    Path("agent.py").write_text(f"import re\nasync def agent(ctx):\n{body}")
    verdict = "declines" if "can't" in words else "does_not_decline"
    reader = script_reader(monkeypatch, server, lambda *_: {"quote": words, "verdict": verdict})
    assert cli.run("out", "--agent", "python:agent.py:agent", *reader).outcomes == [outcome]


def test_the_seed_decides_the_suite(generate):
    for out, seed in (("a", 1), ("b", 1), ("c", 2)):
        generate("shop", "--count", 9, "--seed", seed, out=out)
    assert files_in("a") == files_in("b") != files_in("c")
    assert len(tasks_in("a")) == 9


def test_goals_and_kinds_steer_and_a_shortfall_is_explained(cli):
    flags = ("--goal", "cancel an order", "--kinds", "change", "--count", 500)
    result = cli("generate", "shop", "--out", "out", *flags)
    assert result.status == 0
    assert "fewer than the 500" in result.out
    assert "no more distinct, sound tasks" in result.out
    assert {task["expect"]["calls"][-1]["tool"] for task in tasks_in()} == {"cancel_order"}


def test_a_live_world_is_written_to_only_when_that_is_allowed(generate):
    Path("rooms.py").write_text(LIVE)
    assert generate("rooms.py", "--count", 6)["tools"]["usable"] == ["list_rooms"]
    assert not Path("log").exists()
    assert "lock_room" in generate("rooms.py", "--count", 6, "--allow-writes")["tools"]["covered"]
    assert (Path("log").exists(), Path("deleted").exists()) == (True, False)
    assert any(task["tags"].get("audited") == "in part" for task in tasks_in())


def test_a_server_that_forgets_on_restarting(generate):
    server = {"mcp": [sys.executable, notes_server.__file__], "reset": "restart"}
    tools = [{**server, "only": ["add_note", "list_notes", "crash"]}]
    Path("suite.json").write_text(json.dumps({"tools": tools, "tasks": []}))
    report = generate("suite.json", "--kinds", "change", "--count", 1)
    assert "broken" in report["tools"]["set_aside"]["crash"]
    assert tasks_in()[0]["expect"]["calls"][0]["tool"] == "add_note"


def test_the_git_server_works_on_copies(cli, generate):
    before = files_in(repository())
    flags = ("--sandbox", "repo", "--goal", "commit", "--kinds", "change", "--count", 1)
    report = generate("mcp-server-git --repository repo", *flags)
    assert (len(report["tools"]["usable"]), report["tools"]["set_aside"]) == (12, {})
    assert cli.run("out", "--agent", "reference").outcomes == ["passed"]
    assert files_in("repo") == before


def test_a_models_words_are_kept_only_if_the_judge_recovers_the_plan(generate, server):
    flags = (help_desk(), "--goal", "close", "--kinds", "refusal", "--count", 4)
    generate(*flags)
    plain = tasks_in()
    ticket = next(word.strip(".?,") for word in plain[0]["prompt"].split() if word[1:2].isdigit())
    rewrites = iter(
        [f"Shut {ticket}, please.", "Shut it.", *(f"Hm. {t['prompt']}" for t in plain[2:])]
    )
    wrong = [("close_ticket", "T99"), ("assign_ticket", ticket)]
    recovered = iter([("close_ticket", ticket), *wrong])

    def respond(request):
        if request.body["model"] == "scripted":
            return completion(next(rewrites))
        assert "expect" not in json.dumps(request.body["messages"])
        tool, key = next(recovered)
        return completion(json.dumps({"calls": [{"tool": tool, "args": {"ticket_id": key}}]}))

    server.respond = respond
    notes = generate(*flags, *server.flags, "--judge-model", "openai/judge")["notes"]
    assert [task["tags"]["written_by"] for task in tasks_in()] == ["model", *["template"] * 3]
    assert tasks_in()[0]["prompt"] == f"Shut {ticket}, please."
    assert tasks_in()[1:] == plain[1:]
    assert all(why in " ".join(notes) for why in ("lost a value", "other values", "another plan"))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["shpo"], "Did you mean 'shop'"),
        (["absent.yaml"], "no such file"),
        (["shop", "--kinds", "refunds"], "--goal"),
        (["shop", "--goal", "juggle"], "fits none"),
        (["shop", "--model", "openai/x"], "--judge-model"),
        (["shop", "--sandbox", "."], "MCP server"),
        (["shop", "--questions", "q.json"], "--questions goes only with a SQLite file"),
        ([".", "--data", "."], "--data goes only with a suite's name"),
        (["shop", "--count", 0], "1 or more"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(cli, arguments, complaint):
    assert complaint in cli.refused("generate", *arguments, "--out", "out")
    assert not Path("out").exists()


def test_the_users_files_are_never_replaced(cli):
    source = help_desk()
    before = files_in("desk")
    assert "not one of its files" in cli.refused("generate", source, "--out", "desk")
    assert files_in("desk") == before


def test_a_suite_cannot_take_its_tools_from_itself(cli):
    Path("suite.yaml").write_text("{tools: [{suite: .}], tasks: []}")
    assert "from itself" in cli.refused("tools", "suite.yaml")


NUMBERED = """
from misstep import State, ToolError, tool


@tool
def search_tickets(state: State, status: str) -> list:
    "List the tickets with a status."
    rows = state["tickets"].items()
    return [{"ticket_id": int(k), "title": v["title"]} for k, v in rows if v["status"] == status]


@tool(writes=True)
def add_comment(state: State, ticket_id: int, text: str) -> str:
    "Add a comment to a ticket."
    if str(ticket_id) not in state["tickets"]:
        raise ToolError(f"No ticket {ticket_id}")
    state["tickets"][str(ticket_id)]["comments"].append(text)
    return "ok"
"""


def test_a_number_and_the_key_that_spells_it_are_one_record(generate):
    tickets = {
        str(key): {"title": title, "status": "open", "comments": []}
        for key, title in enumerate(["Slow laptop", "Lost badge", "No sound"], 101)
    }
    Path("tools.py").write_text(NUMBERED)
    Path("state.json").write_text(json.dumps({"tickets": tickets}))
    generate("tools.py", "--count", 30)
    named = [re.findall(r"\b10\d\b", task["prompt"]) for task in tasks_in()]
    assert any(len(ids) > 1 for ids in named)
    assert all(len(ids) == len(set(ids)) for ids in named)
