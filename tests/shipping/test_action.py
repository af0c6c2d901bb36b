"""The GitHub Action: its steps as `action.yml` wires them, against a stand-in for GitHub's API."""

import json
import os
import re
import runpy
import subprocess
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import parse_qs, urlsplit

import pytest
from support.bank import task, write_suite
from support.model_server import completion

from misstep.files.documents import parse_yaml

ROOT = Path(__file__).resolve().parents[2]
ACTION = parse_yaml((ROOT / "action.yml").read_text(), "action.yml")
BOT = "github-actions[bot]"


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        hub, url = self.server, urlsplit(self.path)
        sent = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        route = f"{self.command} {url.path.removeprefix('/repos/o/r/issues')}"
        if self.headers["Authorization"] != "Bearer t0ken":
            return 401, {}
        if route == "GET /user":
            return (403, {}) if hub.login == BOT else (200, {"login": hub.login})
        if route == "GET /7/comments":
            page, size = (int(parse_qs(url.query)[key][0]) for key in ("page", "per_page"))
            return 200, hub.comments[(page - 1) * size : page * size]
        if hub.is_read_only:
            return 403, {}
        if route == "POST /7/comments":
            hub.comments.append({"id": len(hub.comments), "user": {"login": hub.login}, **sent})
            return 201, {}
        hub.comments[int(route.removeprefix("PATCH /comments/"))] |= sent
        return 200, {}

    def do_GET(self):
        status, body = self.answer()
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    do_POST = do_PATCH = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def github(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as hub:
        hub.comments, hub.login, hub.is_read_only = [], BOT, False
        Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("GITHUB_API_URL", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setenv("no_proxy", "*")
        yield hub
        hub.shutdown()


@pytest.fixture
def action(cli, github, monkeypatch, tmp_path):
    """Runs the action's steps, with `misstep` in this process, and returns the job's status."""
    suite = write_suite([task([], says=["yes"]) | {"tags": ["critical"]}])
    Path("agent.py").write_text("def yes(ctx):\n    return 'yes'\n")
    cli("run", suite, "--agent", "python:agent.py:yes", "--out", "main.db")
    cli("report", "main.db", "--save-baseline", "baseline.json")
    Path("event").write_text(json.dumps({"pull_request": {"number": 7, "head": {"sha": "c0de"}}}))
    variables = {"RUNNER_TEMP": str(tmp_path), "GITHUB_REPOSITORY": "o/r"}
    variables |= {"GITHUB_EVENT_PATH": "event", "GITHUB_OUTPUT": "output"}
    for name, value in (variables | {"GITHUB_STEP_SUMMARY": "summary"}).items():
        monkeypatch.setenv(name, value)

    def misstep(*words):
        assert "t0ken" not in os.environ.values()
        result = cli(*words)
        return result.status, result.out.encode()

    def run(**given):
        inputs = {name: spec.get("default") for name, spec in ACTION["inputs"].items()}
        inputs |= {"suite": str(suite), "baseline": "baseline.json", "label": "fix"}
        inputs |= {"github-token": "t0ken", "run-args": "--agent idle"}
        inputs |= {name.replace("_", "-"): value for name, value in given.items()}
        known = {f"inputs.{name}": value for name, value in inputs.items()}
        known["steps.upload.outputs.artifact-url"] = "http://127.0.0.1/report"
        for step in (step for step in ACTION["runs"]["steps"] if "run" in step):
            with monkeypatch.context() as patch:
                for name, value in step["env"].items():
                    patch.setenv(name, known[value.strip("${} ")])
                if not (script := re.search(r"action/\w+\.py", step["run"])):
                    return subprocess.run(["bash", "-ec", step["run"]], check=False).returncode
                main = runpy.run_path(ROOT / script[0])["main"]
                main.__globals__["misstep"] = misstep
                main()
            outputs = (line.split("=", 1) for line in Path("output").read_text().splitlines())
            known |= {f"steps.gate.outputs.{name}": value for name, value in outputs}
        raise AssertionError("no step exits with the gate's status")

    return run


def test_it_gates_reports_and_keeps_one_comment_for_each_key(action, github):
    assert action(label="--x $(touch y) `z`") == 1
    (first,) = github.comments
    assert "## Gate failed" in first["body"] and "touch y" in first["body"]
    assert Path("summary").read_text() in first["body"] and "c0de" in first["body"]
    (folder,) = Path().glob("misstep-*")
    assert {"run.db", "report.html", "junit.xml", "comment.md"} <= {
        f.name for f in folder.iterdir()
    }

    assert action(run_args="--agent 'python:agent.py:yes'") == 0
    assert action(key="other\n-->") == 1
    assert [each["body"].split("\n")[1][:14] for each in github.comments] == [
        "## Gate passed",
        "## Gate failed",
    ]


@pytest.mark.parametrize("login", [BOT, "ada"])
def test_it_pages_to_its_own_comment_and_edits_no_other(action, github, login):
    github.login = login
    assert action(baseline="absent.json") == 2
    marker = github.comments.pop()["body"].split("\n")[0]
    others = [({"login": "eve"}, marker), ({"login": login}, f"> {marker}"), (None, "hi")] * 70
    for number, (user, body) in enumerate([*others, ({"login": login}, f"{marker}\nPassed")]):
        github.comments.append({"id": number, "user": user, "body": body})
    assert action(baseline="absent.json") == 2
    assert [(each["user"], each["body"]) for each in github.comments[:-1]] == others
    assert "## Gate did not run" in github.comments[-1]["body"]


def test_a_read_only_token_hides_no_result(action, github, capsysbinary):
    github.is_read_only = True
    assert action() == 1 and not github.comments
    assert b"::warning::The comment was not written" in capsysbinary.readouterr().out
    assert Path("summary").read_text().startswith("## Gate failed")


def test_an_outage_gets_one_more_try(action, server):
    replies = iter([(500, {}), completion("yes")])
    server.respond = lambda _: next(replies)
    assert action(run_args=f"--model openai/m --base-url {server.url} --retries 0") == 0
    assert next(replies, None) is None


def test_bad_inputs_fail_the_job_and_a_push_gets_no_comment(action, github):
    Path("event").write_text("{}")
    for bad in ({"run_args": "'"}, {"run_args": "--min-success=1"}, {"suite": ""}):
        assert action(**bad) == 2
    assert not github.comments


def test_no_input_reaches_a_shell_and_the_example_gives_real_ones():
    assert not [step for step in ACTION["runs"]["steps"] if "${{" in step.get("run", "")]
    example = parse_yaml((ROOT / "examples" / "github_actions.yml").read_text(), "example")
    assert set(example["jobs"]["gate"]["steps"][-1]["with"]) <= set(ACTION["inputs"])
