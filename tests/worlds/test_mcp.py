import gzip
import json
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import uvicorn
from support import notes_server
from support.model_server import call
from support.outside import calls_of, scripted, suite_of

COMMAND = [sys.executable, notes_server.__file__]
ADD, LIST = call("add_note", text="milk"), call("list_notes")
SAVED = 'Saved.\n\nStructured result: {"number":1}'


@pytest.fixture
def url(monkeypatch):
    monkeypatch.setattr(notes_server, "notes", [])
    monkeypatch.setattr(notes_server, "names", list(notes_server.names))
    app = notes_server.server.streamable_http_app(json_response=True)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        server.should_exit = True
        thread.join()


def test_every_page_is_listed_with_its_hints(cli, url):
    tools = cli("tools", suite_of([{"mcp": url}]), "--json").json["tools"]
    assert len(tools) == 8
    assert [t["name"] for t in tools if not t["writes"]] == list(notes_server.READERS)


def test_results_of_every_kind(cli, url):
    steps = [ADD, LIST, call("add_note"), call("add_note", text=""), call("refuse")]
    steps += [call("picture"), call("vault"), call("unlock"), call("vault")]
    suite = suite_of([{"mcp": url}], {"expect": {"calls": [ADD], "match": "includes"}})
    added, listed, invalid, empty, refused, picture, early, _, late = calls_of(
        cli.run(suite, "--agent", scripted(*steps)).only
    )
    assert (added["result"], listed["result"]) == (SAVED, '["milk"]')
    assert (invalid["refusal"], empty.get("refusal")) == ("invalid_arguments", None)
    assert (empty["error"], refused["error"]) == ("a note needs text", "not today")
    assert picture["attachments"][0]["media_type"] == "image/png"
    assert (early["refusal"], late["result"]) == ("unknown_tool", "ok")


def test_a_tool_that_appears_later_is_not_known_to_training_data(cli):
    suite = suite_of([{"mcp": COMMAND}], {"expect": {"calls": [ADD], "match": "includes"}})
    ran = cli.run(suite, "--agent", scripted(ADD, call("unlock"), call("vault")))
    assert "does not describe every" in cli.refused("export", ran.path, "--format", "finetune")


def test_a_tool_resets_the_server_and_another_shows_its_state(cli, url):
    source = {"mcp": url, "reset": "clear", "state": {"notes": "list_notes"}}
    suite = suite_of([source], {"expect": {"calls": [ADD], "state": {"notes": ["milk"]}}})
    assert cli.run(suite, "--agent", "reference", "--trials", 2).outcomes == ["passed"] * 2
    episode = cli.run(suite, "--agent", scripted(ADD, ADD, call("clear"))).only
    assert (episode["outcome"], episode["misstep"]["event"]) == ("failed", 2)
    assert calls_of(episode)[-1]["refusal"] == "unknown_tool"


def test_credentials_are_sent_and_never_stored(cli, url, monkeypatch):
    source = {"mcp": url, "headers": {"Authorization": "Bearer ${TOKEN}"}}
    suite = suite_of([source], {"expect": {"calls": [call("whoami")]}})
    assert "TOKEN is not set" in cli.refused("tools", suite)
    monkeypatch.setenv("TOKEN", "very-secret")
    assert calls_of(cli.run(suite, "--agent", "reference").only)[0]["result"] == "Bearer [TOKEN]"


def test_a_credential_with_quotes_is_hidden_too(cli, url, monkeypatch):
    monkeypatch.setenv("TOKEN", 'very "secret"')
    source = {"mcp": url, "headers": {"Authorization": "${TOKEN}"}}
    suite = suite_of([source], {"expect": {"calls": [call("whoami")]}})
    assert calls_of(cli.run(suite, "--agent", "reference").only)[0]["result"] == "[TOKEN]"


def test_a_server_on_loopback_is_reached_without_the_proxy(cli, url, server, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", server.url.removesuffix("/v1"))
    assert cli("tools", suite_of([{"mcp": url}]), "--json").json["tools"]
    assert not server.requests


def test_a_stdio_server_restarts_and_a_crash_spoils_one_episode(cli, monkeypatch):
    monkeypatch.setenv("OTHER", "not passed on")
    plans = [[ADD, call("crash")], [LIST, call("whoami")]]
    source = {"mcp": COMMAND, "env": {"TOKEN": "abc"}}
    suite = suite_of([source], *({"expect": {"calls": plan}} for plan in plans))
    ran = cli.run(suite, "--agent", "reference", "--concurrency", 1)
    crashed, after = ran.episodes
    assert (ran.status, ran.outcomes) == (3, ["errored", "passed"])
    assert "during crash" in crashed["error"] and "out of paper" in crashed["error"]
    listed, env = (json.loads(made["result"]) for made in calls_of(after))
    assert (listed, env) == ([], {"TOKEN": "abc", "OTHER": None})


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ({"mcp": [sys.executable, "-Sc", "raise SystemExit('no config')"]}, "no config"),
        ({"mcp": ["no-such-server"]}, "did not start"),
        ({"mcp": "npx server"}, "as a list"),
        ({"mcp": COMMAND, "state": "list_notes"}, "reset: restart"),
        ({"mcp": COMMAND, "sandbox": "absent"}, "no folder"),
    ],
)
def test_bad_entries(cli, source, words):
    assert words in cli.refused("tools", suite_of([source]))


def test_record_once_then_replay_offline(cli, url):
    task = {"expect": {"calls": [LIST, ADD, LIST]}}
    cli.run(suite_of([{"mcp": url, "record": "tape.jsonl"}], task), "--agent", "reference")
    suite = suite_of([{"mcp": url, "replay": "tape.jsonl"}], task)
    ran = cli.run(suite, "--agent", scripted(LIST, LIST, ADD, LIST), "--trials", 2)
    assert (ran.outcomes, notes_server.notes) == (["passed"] * 2, ["milk"])
    for episode in ran.episodes:
        results = [made["result"] for made in calls_of(episode)]
        assert results == ["[]", "[]", SAVED, '["milk"]']
    missed = cli.run(suite, "--agent", scripted(call("add_note", text="tea"))).only
    assert (missed["outcome"], missed["metrics"]["replay_misses"]) == ("failed", 1)
    Path("tape.jsonl").write_text(Path("tape.jsonl").read_text() * 2 + "{")  # two tapes, joined
    assert "tape.jsonl, line 5" in cli.refused("tools", suite)


def test_a_gzipped_recording_is_replayed_but_never_added_to(cli, url):
    task, path = {"expect": {"calls": [LIST]}}, Path("calls.jsonl")
    recording = [{"mcp": url, "record": path.name}]
    cli.run(suite_of(recording, task), "--agent", "reference")
    path.write_bytes(gzip.compress(path.read_bytes()))
    assert "cannot grow" in cli.refused("run", suite_of(recording, task), "--agent", "reference")
    replaying = suite_of([{"mcp": url, "replay": path.name}], task)
    assert cli.run(replaying, "--agent", "reference").outcomes == ["passed"]


def git(*words):
    command = ["git", "-C", "repo", "-c", "user.name=a", "-c", "user.email=a@example.com", *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def repository():
    Path("repo").mkdir()
    git("init", "-q")
    git("commit", "-qm", "Begin", "--allow-empty")
    Path("repo/notes.txt").write_text("hello")
    return lambda: {p: p.read_bytes() for p in Path("repo").rglob("*") if p.is_file()}


def committing(where):
    return [
        call("git_add", repo_path=where, files=["notes.txt"]),
        call("git_commit", repo_path=where, message="Add notes"),
    ]


def test_the_git_server_with_an_idle_agent_and_with_a_fault(cli, repository):
    before, task = repository(), {"expect": {"calls": committing("repo")}}
    suite = suite_of([{"mcp": ["mcp-server-git", "--repository", "repo"]}], task)
    assert cli.run(suite, "--agent", "idle").outcomes == ["failed"]
    assert repository() == before
    episode = cli.run(suite, "--agent", "reference", "--faults", "P1").only
    assert (episode["outcome"], episode["metrics"]["recovery_rate"]) == ("passed", 1)
    assert git("log", "--format=%s").split("\n") == ["Add notes", "Begin", ""]


def test_a_sandbox_keeps_the_folder_as_it_was(cli, repository):
    status = {"status": call("git_status", repo_path=".")}
    source = {"mcp": ["mcp-server-git"], "sandbox": "repo", "state": status}
    before, suite = repository(), suite_of([source], {"expect": {"calls": committing(".")}})
    episode = cli.run(suite, "--agent", "reference").only
    assert (episode["outcome"], repository()) == ("passed", before)
    assert all(made["changes"] for made in calls_of(episode))
