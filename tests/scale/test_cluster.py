import json
import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from support.bank import TOOLS, task, write_agent, write_suite
from support.model_server import call, follow_script

from misstep.core.settings import Settings
from misstep.running.cluster.parcel import pack

PAY = call("deposit", account_id="A1", amount=5)


def payments(size):
    steps = ([call("deposit", account_id="A1", amount=5 + (n % 4 == 3))] for n in range(size))
    return [task(made, f"t{n}", calls=[PAY]) for n, made in enumerate(steps)]


def without_timings(episodes):
    for episode in episodes:
        del episode["metrics"]["latency"]
        for event in episode["events"]:
            event.get("usage", {}).pop("seconds", None)
    return episodes


def test_local_workers_give_the_same_episodes_within_one_concurrency_limit(cli, server):
    suite = write_suite(payments(24))
    alone = cli.run(suite, *server.flags, "--price", "1,1")
    lock, busy, seen = threading.Lock(), set(), []

    def count(request):
        with lock:
            busy.add(id(request))
            seen.append(len(busy))
        time.sleep(0.03)
        busy.remove(id(request))
        return follow_script(request)

    server.respond = count
    spread = cli.run(suite, *server.flags, "--price", "1,1", "--workers", 2, "--concurrency", 3)
    assert without_timings(spread.episodes) == without_timings(alone.episodes)
    assert 1 < max(seen) <= 3


def test_a_killed_worker_loses_no_episode(cli):
    tools = f"""{TOOLS}
import os, pathlib

@tool
def fatal() -> str:
    mark = pathlib.Path(__file__).with_name("died")
    if not mark.exists():
        mark.touch()
        os.kill(os.getpid(), 9)
    return "fine"
"""
    tasks = payments(12)
    tasks[6] = task([], "fatal", calls=[call("fatal")])
    ran = cli.run(write_suite(tasks, tools=tools), "--agent", "reference", "--workers", 2)
    assert Path("bank/died").exists()
    assert (ran.status, ran.outcomes) == (0, ["passed"] * 12)


@pytest.fixture
def cluster(tmp_path):
    """A scheduler and two workers, each a process in an empty folder, with no key."""
    address_file = tmp_path / "scheduler.json"
    common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    common += ["--scheduler-file", address_file]
    commands = [["scheduler", "--port", "0"], *[["worker", "--nthreads", "1", "--no-nanny"]] * 2]
    with ExitStack() as stack:
        for number, command in enumerate(commands):
            (folder := tmp_path / f"machine{number}").mkdir()
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *command, *common],
                cwd=folder,
                env=dict(os.environ),
                stderr=subprocess.DEVNULL,
            )
            stack.callback(process.wait)
            stack.callback(process.kill)
        for _ in range(1200):
            if address_file.exists() and address_file.read_text().endswith("}"):
                break
            time.sleep(0.1)
        yield json.loads(address_file.read_text())["address"]


def test_workers_get_the_files_but_not_the_keys_unless_asked(cli, server, cluster, monkeypatch):
    tools = f"""{TOOLS}
from pathlib import Path
import wording

@tool
def whereabouts() -> list:
    return [__file__, Path(__file__).with_name("notes.txt").read_text(), wording.HELLO]
"""
    suite = write_suite(
        [task([call("whereabouts"), "ok"], says="ok")], tools=tools, state="../s.json"
    )
    Path("s.json").write_text('{"accounts": {}}')
    (suite / "notes.txt").write_text("read late")
    (suite / "wording.py").write_text("HELLO = 'hi'")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-mine")
    flags = (suite, *server.flags, "--scheduler", cluster, "--trials", 4)
    ran = cli.run(*flags)
    file, *read = json.loads(ran.episodes[0]["events"][1]["result"])
    assert (ran.outcomes, read) == (["passed"] * 4, ["read late", "hi"])
    assert not file.startswith(str(Path.cwd()))
    assert not any("authorization" in request.headers for request in server.requests)
    cli.run(*flags, "--send-keys")
    assert server.requests[-1].headers["authorization"] == "Bearer sk-mine"
    agent = write_agent("import os\nasync def agent(ctx): return os.getenv('OPENAI_API_KEY', 'ok')")
    assert cli.run(suite, "--agent", agent, "--scheduler", cluster).outcomes == ["passed"]
    capped = cli.run(*flags[:-1], 40, "--price", "10000,0", "--max-cost", 4, "--concurrency", 1)
    assert (capped.status, len(capped.episodes)) == (3, 2)
    for asked in ([], ["--send-keys"]):  # having sent them once is no leave to send them again
        cap = ("--price", "10000,0", "--max-cost", 4, "--concurrency", 1)
        stopped = cli.run(*flags, *cap, "--send-keys")
        assert (stopped.status, cli("resume", stopped.path, "--max-cost", 99, *asked).status) == (
            3,
            0,
        )
        assert ("authorization" in server.requests[-1].headers) == bool(asked)
    assert "unknown agent" in cli.refused("run", suite, "--agent", "x", "--scheduler", cluster)


def test_a_parcel_leaves_out_secrets_and_runs(cli):
    suite = write_suite(payments(1))
    for name in (".env", "server.pem"):
        (suite / name).write_text("secret")
    cli("run", suite, "--agent", "idle", "--out", suite / "old.db")
    sent = {Path(name).name for name in pack(str(suite), Settings()).files}
    assert sent == {"suite.yaml", "tools.py"}
