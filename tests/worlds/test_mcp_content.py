"""What a model is shown of an MCP server: its files, its instructions and all of a result."""

import base64
import json
from pathlib import Path

import pytest
from support.mcp_replies import result, serving, text
from support.model_server import call, script
from support.outside import calls_of, program, scripted, suite_of
from support.talking import said_by, script_models

from misstep.agents.base import seen_by_agent
from misstep.agents.native import as_messages, sees_files
from misstep.core.chat import ToolMessage
from misstep.core.records import Attachment, Call
from misstep.core.settings import Settings
from misstep.episodes.orchestrator import Orchestrator
from misstep.worlds.mcp.results import response_of

GET = call("get")
ADVICE = "Numbers are in dozens."


def media(kind, data=b"bytes"):
    encoded = base64.b64encode(data).decode()
    if kind.startswith(("image/", "audio/")):
        return {"type": kind.partition("/")[0], "data": encoded, "mimeType": kind}
    return {"type": "resource", "resource": {"uri": "file:///a", "blob": encoded, "mimeType": kind}}


@pytest.fixture
def requests(monkeypatch):
    """The last turn of each request to a model, with whose model it is."""
    made, generate = [], Orchestrator.generate

    def noted(orchestrator, request, actor="agent"):
        made.append((actor, request.turns[-1]))
        return generate(orchestrator, request, actor)

    monkeypatch.setattr(Orchestrator, "generate", noted)
    return made


def kinds(turn):
    return [file.media_type for file in turn.attachments]


@pytest.mark.parametrize(
    ("agent", "steps"),
    [("native", [GET, "Done."]), ("react", ["Action: get\nAction Input: {}", "Final Answer: x"])],
)
def test_images_and_pdfs_reach_the_model_live_and_from_a_tape(cli, server, requests, agent, steps):
    others = [media("audio/wav"), media("image/svg+xml"), media("image/jpeg", bytes(3_750_000))]
    source = serving(
        server, lambda _: result(media("image/png"), media("application/pdf"), *others)
    )
    task = {"prompt": script(*steps), "expect": {"calls": [GET]}}
    for key in ("record", "replay"):
        cli.run(suite_of([source | {key: "tape.jsonl"}], task), *server.flags, "--agent", agent)
        seen = requests[-1][1]
        assert kinds(seen) == ["image/png", "application/pdf"]
        assert (seen.attachments[0].data, seen.text.count("[Not shown: ")) == (b"bytes", 3)
    ran = cli.run("suite.yaml", *server.flags, "--agent", agent, "-o", "attach=off")
    assert (kinds(requests[-1][1]), requests[-1][1].text.count("[Not shown: ")) == ([], 5)
    assert "held a file" in cli.refused("export", ran.path, "--format", "finetune")


def test_a_played_user_sees_the_images_of_its_own_tools(cli, server, requests):
    spec = {"name": "look", "description": "", "parameters": {}, "actor": "user"}
    picture = {"name": "screen", "media_type": "image/png", "data": "cG5n"}
    made = {"tool": "look", "args": {}, "response": {"text": "", "attachments": [picture]}}
    lines = [{"format": 1, "tools": [spec]}, {"task": "t0", "calls": [made]}]
    Path("tape.jsonl").write_text("\n".join(map(json.dumps, lines)))
    task = {"user": {"goal": "Get help."}, "expect": {"says": ["Look"]}}
    suite = suite_of([{"mcp": "unused", "replay": "tape.jsonl"}], task)
    cli.run(
        suite,
        *script_models(server, agent=["Look at your screen."], user=[call("look"), "###STOP###"]),
    )
    replies = [(actor, kinds(turn)) for actor, turn in requests if isinstance(turn, ToolMessage)]
    assert replies == [("user", ["image/png"])]


def test_a_model_that_joins_later_sees_a_results_images_but_no_collected_file():
    chart = Attachment("chart", "image/png", b"1")
    report = Attachment("report.pdf", "application/pdf", b"2", collected=True)
    made = Call(
        actor="agent", tool="t", args={}, result="", error=None, attachments=(chart, report)
    )
    assert seen_by_agent([made])[0].attachments == (chart,)
    assert (as_messages([made])[-1].attachments, as_messages([made])[-1].text) == ((chart,), "")


def test_the_embedded_model_is_sent_no_files():
    settings = Settings(model="local", user_model="openai/m")
    assert (sees_files(settings), sees_files(settings, "user")) == (False, True)


def system_of(cli, path):
    exported = cli("export", path, "--format", "openai").out
    return json.loads(exported.splitlines()[0])["messages"][0]["content"]


def test_instructions_reach_every_agent_a_tape_and_an_export(cli, server):
    source, told = serving(server, instructions=ADVICE), f"Be brief.\n\n{ADVICE}"
    task = {"prompt": script(GET, "Done."), "expect": {"calls": [GET]}}
    Path("more.py").write_text("from misstep import tool\n@tool\ndef other() -> int: return 1")
    for key in ("record", "replay"):
        tools = ["more.py", source | {key: "tape.jsonl", "only": "get"}]
        ran = cli.run(suite_of(tools, task, instructions="Be brief."), *server.flags)
        asked = [request.body for request in server.requests if "messages" in request.body]
        assert asked[-1]["messages"][0]["content"] == system_of(cli, ran.path) == told
    outside = cli.run("suite.yaml", "--agent", program("print(task['instructions'])")).only
    assert said_by("agent", outside) == [told]


def test_a_run_that_had_no_server_instructions_is_still_the_same_suites(cli, server):
    suite = suite_of([serving(server)], {"expect": {"calls": [GET]}}, instructions="Be brief.")
    ran = cli.run(suite, "--agent", scripted(GET))
    serving(server, instructions=ADVICE)
    assert [cli(command, ran.path).status for command in ("resume", "grade")] == [0, 0]
    assert system_of(cli, ran.path) == "Be brief."


def test_a_credential_in_the_instructions_is_hidden(cli, server, monkeypatch):
    monkeypatch.setenv("TOKEN", "very-secret")
    source = serving(server, instructions="You are very-secret.") | {"headers": {"K": "${TOKEN}"}}
    ran = cli.run(suite_of([source], {"expect": {"calls": [GET]}}), "--agent", "reference")
    assert system_of(cli, ran.path) == "You are [TOKEN]."


def test_words_beside_a_structured_result_are_kept_and_a_plan_reads_the_value(cli, server):
    source = serving(server, lambda _: result(text("Ask first."), structuredContent={"n": 4}))
    plan = [GET | {"as": "got"}, call("get", n="${got.n}")]
    episode = cli.run(suite_of([source], {"expect": {"calls": plan}}), "--agent", "reference").only
    first, second = calls_of(episode)
    assert first["result"] == 'Ask first.\n\nStructured result: {"n":4}'
    assert (episode["outcome"], second["args"]) == ("passed", {"n": 4})


@pytest.mark.parametrize(
    ("texts", "structured", "shown", "value"),
    [
        (['{"a": 1}'], {"a": 1}, '{"a": 1}', {"a": 1}),
        ([], {"a": 1}, '{"a":1}', {"a": 1}),
        (["7"], {"result": "7"}, "7", "7"),
        (["a", "b"], {"result": ["a", "b"]}, '["a","b"]', ["a", "b"]),
        (['{"a": 1}', "Stale."], {"a": 1}, 'Stale.\n\nStructured result: {"a":1}', {"a": 1}),
        (["Found."], {"result": "7"}, 'Found.\n\nStructured result: "7"', "7"),
        (["[1]"], {"a": 1}, '[1]\n\nStructured result: {"a":1}', {"a": 1}),
    ],
)
def test_nothing_is_said_twice(texts, structured, shown, value):
    response = response_of({"content": list(map(text, texts)), "structuredContent": structured})
    assert (response.text, response.value) == (shown, value)


def test_a_link_keeps_its_name_and_an_error_its_picture():
    link = {"type": "resource_link", "uri": "file:///a", "name": "a.csv", "description": "Sales"}
    assert response_of({"content": [link]}).text == "[file:///a] a.csv: Sales"
    assert kinds(response_of({"content": [media("image/png")], "isError": True})) == ["image/png"]
