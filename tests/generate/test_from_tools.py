"""`misstep generate` from Python tools, an OpenAPI file and MCP servers."""

import gzip
import json
import re
import runpy
import sys
from contextlib import chdir
from functools import partial
from pathlib import Path

import pytest
from support import notes_server, tau2
from support.generating import calls_of, generate_with, tasks_in
from support.model_server import completion
from support.reader import script_reader
from support.shared import shared
from support.toolsets import files_in, help_desk, library_api, repository, studio

from misstep.core.world import ToolSpec
from misstep.files.documents import read_document
from misstep.generate.tools.names import parse_tool_names
from misstep.generate.tools.profiles import ToolProfile
from misstep.generate.tools.questions import is_literal
from misstep.generate.tools.wording import command_for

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


@pytest.fixture
def generate(cli):
    return partial(generate_with, cli)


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
def test_sound_and_distinct_tasks_that_run_from_anywhere(cli, generate, source):
    report, folder = generate(*SOURCES[source](), "--count", 25), Path("out").absolute()
    tools, tasks = report["tools"], tasks_in()
    unchecked = {"list_currencies", "list_all_product_types"}  # too long a list to ask for
    assert len(tools["covered"]) >= 0.9 * len(set(tools["usable"]) - unchecked)
    assert len(tools["set_aside"]) <= 2
    assert {"question", "change", "refusal"} <= set(report["kinds"])
    assert len({task["prompt"] for task in tasks}) == len(tasks) >= 8
    assert len({str(task["expect"]) for task in tasks}) == len(tasks)
    questions = [task for task in tasks if task["tags"]["kind"] in ("question", "roundup")]
    assert all({"says", "answer"} & task["expect"].keys() for task in questions)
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


def test_a_nested_body_is_filled_and_every_value_of_it_is_said(generate):
    report = generate(studio(), "--goal", "order prints", "--kinds", "change", "--count", 2)
    assert report["tools"]["set_aside"] == {"tag_photo": "its schema does not say what tags holds"}
    assert "list_photos -> order_prints.prints.0.photo_id" in report["tools"]["links"]
    for task in tasks_in():
        args = calls_of(task)[-1].args
        (item,), address = args["prints"], args["delivery"]["address"]
        assert item.keys() == {"photo_id", "size"}
        assert f"width in cm: {item['size']['width_cm']}" in task["prompt"]
        assert all(value in task["prompt"] for value in address.values())


def test_a_request_is_the_tools_description_with_its_values(generate):
    generate(studio(), "--goal", "postpone", "--kinds", "clarification", "--count", 2)
    (task,) = tasks_in()
    args = calls_of(task)[-1].args
    words = f"Move a shoot to a later day (one of the shoots; new day: {args['new_day']})."
    assert (task["prompt"], task["user"]["knows"]) == (words, {"shoot_id": args["shoot_id"]})


@pytest.mark.parametrize(
    ("description", "command"),
    [
        ("Lists the open orders. Use it first.", "List the open orders"),
        ("Pack a box, e.g. a gift.\n\nArgs: none", "Pack a box, e.g. a gift"),
        ("This tool is for boxes.", "Pack box"),
        ("POST /boxes/{id}", "Pack box"),
        ("", "Pack box"),
    ],
)
def test_a_description_that_is_no_command_gives_way_to_the_name(description, command):
    tools = {"pack_box": ToolSpec("pack_box", description, {})}
    tool = ToolProfile(tools["pack_box"], parse_tool_names(tools)["pack_box"])
    assert command_for(tool) == command


@pytest.mark.parametrize(("goal", "is_stated"), [("reserve", True), ("archive", False)])
def test_the_order_of_a_batch_is_stated_if_the_result_depends_on_it(generate, goal, is_stated):
    generate(studio(), "--goal", goal, "--kinds", "batch", "--count", 1)
    (task,) = tasks_in()
    assert ("in order" in task["prompt"]) == is_stated
    assert ("parallel" in task["expect"]["calls"][-1]) != is_stated


def test_two_records_of_one_kind_are_told_apart(generate):
    generate(studio(), "--goal", "pick cover", "--kinds", "change", "--count", 2)
    assert all(re.search("spare photo( ID)?: ", task["prompt"]) for task in tasks_in())


def test_the_source_suites_policy_and_rules_are_kept(cli, generate):
    Path("policy.md").write_text("Postpone only a booked shoot.\nNever archive a photo.")
    postpone = {"tool": "postpone_shoot", "args": {"shoot_id": "S1", "new_day": "2026-05-01"}}
    note = {"tool": "reserve_frame", "args": {"photo_id": "S3"}}
    source = {
        "instructions_file": "policy.md",
        "tools": studio(),
        "state": "studio/state.json",
        "rules": [{"confirm": "postpone_shoot"}],
        "tasks": [
            {"prompt": "Put S1 off to 1 May.", "expect": {"calls": [postpone]}},
            {"prompt": "Put S2 off.", "expect": {"never": ["postpone_shoot", "archive_photo"]}},
            {"prompt": "Put S3 off.", "expect": {"calls": [note], "never": ["postpone_shoot"]}},
            {"prompt": "Do nothing.", "expect": {"never": ["reserve_frame"]}},
        ],
    }
    Path("source.json").write_text(json.dumps(source))
    report = generate("source.json", "--goal", "postpone", "--kinds", "change,batch")
    suite = read_document(Path("out/suite.yaml")).data
    assert suite["instructions"].startswith(Path("policy.md").read_text())
    assert "their consent" not in suite["instructions"]
    assert suite["rules"] == source["rules"]
    assert "policy" in report["tools"]["set_aside"]["archive_photo"]
    assert "reserve_frame" in report["tools"]["usable"]
    assert {call.args["shoot_id"] for task in tasks_in() for call in calls_of(task)} == {"S1"}
    assert set(cli.run("out", "--agent", "reference").outcomes) == {"passed"}


def test_tools_are_curated(generate):
    tools = generate(help_desk(), "--kinds", "question")["tools"]
    reasons = tools["set_aside"]
    assert set(reasons) == {"ping", "export_tickets", "ticket_age"}
    assert "trivial" in reasons["ping"]
    assert "KeyError" in reasons["export_tickets"]
    assert "one run to the next" in reasons["ticket_age"]
    assert tools["duplicates"] == [["get_ticket", "fetch_ticket"]]
    assert "list_tickets -> close_ticket.ticket_id" in tools["links"]
    assert tools["returns"]["list_tickets"] == [{"ticket_id": "string", "title": "string"}]
    assert "Returns title, owner and status" in tools["descriptions"]["get_ticket"]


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
    assert {calls_of(task)[-1].tool for task in tasks_in()} == {"cancel_order"}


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


WRITES = ("assign_ticket", "close_ticket", "stamp_ticket")


def test_a_models_words_are_kept_only_if_the_judge_recovers_the_plan(generate, server):
    flags = (help_desk(), "--kinds", "refusal,batch")
    generate(*flags, "--count", 4)
    plain = tasks_in()
    first, _, third, _ = ([(c.tool, c.args) for c in calls_of(t)] for t in plain)
    rewrites = iter(
        [f"So. {plain[0]['prompt']}", "Shut it.", *(f"Hm. {t['prompt']}" for t in plain[2:])]
    )
    writes = [[call for call in plan if call[0] in WRITES] for plan in (first, third)]
    other_values = [(tool, dict.fromkeys(args, "T99")) for tool, args in writes[1]]
    recovered = iter([writes[0], other_values, [("ping", {})]])

    def respond(request):
        if request.body["model"] == "scripted":
            return completion(next(rewrites))
        assert "expect" not in json.dumps(request.body["messages"])
        calls = [{"tool": tool, "args": args} for tool, args in next(recovered)]
        return completion(json.dumps({"calls": calls}))

    server.respond = respond
    notes = generate(*flags, "--count", 8, *server.flags, "--judge-model", "openai/judge")["notes"]
    explicit, indirect, *rest = tasks_in()
    assert (explicit["prompt"], indirect["prompt"]) == (
        plain[0]["prompt"],
        f"So. {plain[0]['prompt']}",
    )
    assert [explicit["id"], indirect["id"]] == [
        f"{plain[0]['id']}@{w}" for w in ("explicit", "indirect")
    ]
    assert (indirect["tags"]["written_by"], indirect["expect"]) == ("model", explicit["expect"])
    assert rest == plain[1:]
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
