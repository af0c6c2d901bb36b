"""`misstep view` and `report --html`, without a browser."""

import json
import os
import random
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from msgspec.structs import replace
from support.viewing import ask, bank_tasks, document, play, viewing

from misstep.core.records import Message
from misstep.runner.runfile import RunFile


@pytest.fixture
def run(cli, server):
    return play(cli, server, bank_tasks())


def test_view_serves_the_recent_runs_on_loopback_until_interrupted(run):
    Path("runs").mkdir()
    Path(run.path).rename("runs/latest.db")
    Path("runs/other.db").write_text("not a run")
    command = [sys.executable, "-m", "misstep", "view", "--no-browser"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # ignored in a shell's `&`
    ) as process:
        try:
            url = process.stdout.readline().split()[4]
            assert urlsplit(url).hostname == "127.0.0.1"
            assert [each["name"] for each in document(url, "catalogue")["runs"]] == ["latest.db"]
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 0
        finally:
            process.kill()


def test_bad_input_gives_exit_2(cli, run):
    Path("notes.txt").write_text("not a run")
    assert "notes.txt" in cli.refused("view", run.path, "notes.txt")
    assert "no run file" in cli.refused("view", "absent.db")
    assert "no run under runs/" in cli.refused("view")
    assert "port 70000" in cli.refused("view", run.path, "--port", 70000)
    with viewing(run.path) as url:
        assert "cannot listen" in cli.refused("view", run.path, "--port", urlsplit(url).port)
    assert "notes.txt" in cli.refused("report", "notes.txt", "--html", "page.html")
    assert "never overwritten" in cli.refused("report", run.path, "--html", run.path)
    assert "cannot write" in cli.refused("report", run.path, "--html", "notes.txt/page.html")
    assert not Path("page.html").exists()
    assert "is no report" in cli.refused("report", run.path, "--html", "notes.txt")
    assert Path("notes.txt").read_text() == "not a run"
    assert [cli("report", run.path, "--html", "page.html").status for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "elsewhere.invalid"},
        {"Host": "localhost.elsewhere.invalid"},
        {"Origin": "http://elsewhere.invalid"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_another_host_or_origin_is_refused(run, headers):
    with viewing(run.path) as url:
        for path, question in (("/", None), ("/api/listing", {})):
            assert ask(url, path, question, Origin=f"http://{urlsplit(url).netloc}")[0] == 200
            assert ask(url, path, question, **headers)[0] == 403


def test_nothing_but_the_named_runs_is_served(cli, server, run):
    other = play(cli, server, bank_tasks())
    with viewing(run.path) as url:
        for path in (f"/{run.path}", f"/{other.path}", "/../bank/tools.py", "/api/listing"):
            assert ask(url, path)[0] == 404
        assert ask(url, "/api/listing", {"run": 1})[0] == 404
        assert ask(url, "/api/listing", {"run": -1})[0] == 400
        assert ask(url, "/api/listing", {"run": other.path})[0] == 400
        assert ask(url, "/api/listing", {}, **{"Content-Type": "text/plain"})[0] == 403


def test_the_quick_headline_equals_the_summarys(cli, server):
    run = play(cli, server, bank_tasks(), "--trials", 3, "--faults", "P0,P1")
    with viewing(run.path) as url:
        assert document(url, "listing")["success"] == run.summary["metrics"]["success"]


def test_runs_of_one_name_are_told_apart(run):
    Path("old").mkdir()
    Path("old", run.path).write_bytes(Path(run.path).read_bytes())
    with viewing(run.path, f"old/{run.path}", run.path) as url:
        names = [each["name"] for each in document(url, "catalogue")["runs"]]
    assert names == [f"{Path.cwd().name}/{run.path}", f"old/{run.path}"]


def test_marks_outlive_a_torn_line_and_keep_to_their_run(run):
    with viewing(run.path) as url:
        (listed,) = document(url, "catalogue")["runs"]
        mark = {
            "task": "idles",
            "faults": "P0",
            "trial": 0,
            "subject": "diagnosis",
            "mark": "right",
        }
        Path(f"{run.path}.marks.jsonl").write_text('{"run_id": "to')
        document(url, "mark", mark={**mark, "run_id": listed["id"]})
        document(url, "mark", mark={**mark, "run_id": "an earlier run of this name"})
        assert [each["run_id"] for each in document(url, "marks")] == [listed["id"]]


def test_the_page_holds_no_folder_or_endpoint(cli, server, run):
    with viewing(run.path) as url:
        shown = [document(url, name) for name in ("catalogue", "listing", "summary", "scorecard")]
    assert os.fspath(Path.cwd()) not in json.dumps(shown)
    assert server.url not in json.dumps(shown)


def test_a_thousand_long_episodes_stay_under_ten_megabytes(cli, run):
    chance = random.Random(0)
    with RunFile.writing(Path(run.path)) as file:
        episode = next(file.episodes())
        for trial in range(1, 997):
            noise = Message(actor="agent", text=chance.randbytes(8_000).hex())
            file.save(replace(episode, trial=trial, events=[*episode.events, noise]))
    assert cli("report", run.path, "--html", "page.html").status == 0
    assert 2e6 < Path("page.html").stat().st_size < 10e6
