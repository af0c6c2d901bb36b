"""Every stop signal cleans up, and no process outlives its episode."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.process import AGENT, MISSTEP, misstep, started, survivors, wait_for_file, write_suite

HOOKS = """
def setup(): open("database", "w").close()
def snapshot(): return {}
def teardown(): os.remove("database")
"""
WORLD = {name: f"mine.py:{name}" for name in ("setup", "snapshot", "teardown")}
SLOW_ON_C = """
echo $$ >> pids
case "$MISSTEP_PROMPT" in c) touch begun; exec sleep 60;; esac
echo 7
"""
CHILDREN = """
import os, subprocess, sys
quiet = {"stderr": subprocess.DEVNULL}
ways = [{}, {"start_new_session": True, **quiet}, {"env": {}, **quiet}]
if sys.platform == "linux":
    ways.append({"start_new_session": True, "env": {}})
def start_children():
    with open(os.environ["PIDS"], "a") as file:
        for way in ways:
            child = subprocess.Popen(["/bin/sleep", "60"], stdout=subprocess.DEVNULL, **way)
            print(child.pid, file=file)
"""
SERVER = f"""{CHILDREN}
import json, time
def begin(mode):
    start_children()
    if sys.argv[1] == mode:
        print(os.getpid(), file=open(os.environ["PIDS"], "a"), flush=True)
        open(os.environ["PIDS"] + ".begun", "w").close()
        time.sleep(60)
begin("hang at once")
for line in sys.stdin:
    asked = json.loads(line)
    reply = {{"error": {{"code": -32601, "message": "no"}}}}
    if asked["method"] == "initialize":
        about = {{"capabilities": {{"tools": {{}}}}, "serverInfo": {{"name": "t", "version": ""}}}}
        reply = {{"result": {{"protocolVersion": asked["params"]["protocolVersion"], **about}}}}
    elif asked["method"] == "tools/list":
        reply = {{"result": {{"tools": [{{"name": "get", "inputSchema": {{"type": "object"}}}}]}}}}
    elif asked["method"] == "tools/call":
        begin("hang")
        if sys.argv[1] == "die":
            break
        reply = {{"result": {{"content": [{{"type": "text", "text": "7"}}]}}}}
    if "id" in asked:
        print(json.dumps({{"jsonrpc": "2.0", "id": asked["id"], **reply}}), flush=True)
"""


def mcp_suite(mode):
    Path("server.py").write_text(SERVER)
    Path("box").mkdir()
    env = {"PIDS": str(Path("pids").absolute())}
    server = {"mcp": [sys.executable, "server.py", mode], "sandbox": "box", "env": env}
    agent = 'async def agent(ctx): return (await ctx.call("get", {})).text'
    return write_suite(agent, tools=[server])


def stopped(process, number, when="begun"):
    """Signal the whole group twice, as `timeout` does, and give the exit status."""
    with process:
        wait_for_file(when, process)
        os.killpg(process.pid, number)
        process.send_signal(number)
        assert "Traceback" not in process.communicate(timeout=40)[1]
    return process.returncode


@pytest.mark.parametrize(
    ("number", "flags"),
    [(signal.SIGTERM, []), (signal.SIGHUP, []), (signal.SIGTERM, ["--workers", 1])],
)
def test_a_stopped_run_cleans_up(cli, number, flags):
    Path("agent.sh").write_text(SLOW_ON_C)
    suite = write_suite(HOOKS, "abc", world=WORLD)
    run = ["run", suite, "--agent", "command:sh agent.sh", "--out", "run.db", *flags]
    assert stopped(started(*run, ignoring=[signal.SIGINT]), number) == 128 + number
    assert (survivors(), Path("database").exists()) == ([], False)
    assert [path.name for path in Path().glob("run.db*")] == ["run.db"]
    kept = [episode["task"] for episode in cli.episodes(shutil.copy("run.db", "copy.db"))]
    assert kept == ["a", "b"] or (flags and kept == ["a"])  # b may be in the batch of c


@pytest.mark.parametrize("mode", ["hang", "hang at once"])
def test_a_stopped_run_leaves_no_server_or_sandbox(monkeypatch, mode):
    Path("tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("tmp").absolute()))
    assert stopped(started("run", mcp_suite(mode), *AGENT), signal.SIGTERM, "pids.begun") == 143
    assert (survivors(), list(Path("tmp").iterdir())) == ([], [])


def test_an_agent_that_blocks_is_stopped_and_not_blamed(cli):
    agent = 'def agent(ctx): open("begun", "w").close(); time.sleep(600)'
    suite = write_suite(HOOKS + agent, world=WORLD)
    assert stopped(started("run", suite, *AGENT, "--out", "run.db"), signal.SIGTERM) == 143
    assert (Path("database").exists(), cli.episodes("run.db")) == (False, [])


def test_a_teardown_that_has_begun_is_finished():
    slow = 'def teardown(): open("begun", "w").close(); time.sleep(1); os.remove("database")'
    suite = write_suite(HOOKS + slow, world=WORLD)
    assert stopped(started("run", suite, "--agent", "idle"), signal.SIGTERM) == 143
    assert not Path("database").exists()


def test_nohup_is_respected():
    agent = 'async def agent(ctx): open("begun", "w").close(); await asyncio.sleep(0.5)'
    process = started("run", write_suite(agent), *AGENT, ignoring=[signal.SIGHUP])
    assert stopped(process, signal.SIGHUP) == 0


def test_serve_grades_and_cleans_up_at_a_hangup():
    with started("serve", write_suite(HOOKS, world=WORLD), "--task", "a", "--http", "--json") as it:
        assert "Serving" in it.stderr.readline()
        it.send_signal(signal.SIGHUP)
        assert json.load(it.stdout)["episodes"]["failed"] == 1
    assert not Path("database").exists()


def test_the_viewer_ends_as_at_ctrl_c(cli):
    with started("view", cli.run(write_suite(), "--agent", "idle").path, "--no-browser") as viewer:
        assert "Showing" in viewer.stdout.readline()
        time.sleep(0.1)
        viewer.terminate()
        assert (viewer.wait(), viewer.stderr.read()) == (0, "")


@pytest.mark.parametrize(("mode", "outcome"), [("answer", "passed"), ("die", "errored")])
def test_an_mcp_servers_children_end_with_it(cli, mode, outcome):
    assert cli.run(mcp_suite(mode), *AGENT, "--trials", 2).outcomes == [outcome] * 2
    assert survivors() == []


def test_a_programs_children_end_with_it_and_no_others(cli, monkeypatch):
    monkeypatch.setenv("PIDS", "pids")
    wait = 'import time; time.sleep(1.5 if os.environ["MISSTEP_PROMPT"] == "b" else 0)'
    Path("agent.py").write_text(f"{CHILDREN}start_children()\n{wait}\nprint(7)")
    ran = cli.run(write_suite(tasks="ab"), "--agent", f"command:{sys.executable} agent.py")
    assert (ran.outcomes, survivors()) == (["passed"] * 2, [])


STARTS = """
def start(*command, **how):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    child = subprocess.Popen(command or ["/bin/sleep", "600"], **quiet, **how)
    with open("pids", "a") as file:
        print(child.pid, file=file)
    return child
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_stop_ends_the_child_that_a_tool_waits_for(number):
    code = """
@tool
def wait() -> str:
    "Wait."
    child = start(start_new_session=True)
    open("begun", "w").close()
    return str(child.wait())
async def agent(ctx): await ctx.call("wait", {})
"""
    with started("run", write_suite(STARTS + code, tools="mine.py"), *AGENT) as process:
        wait_for_file("begun", process)
        process.send_signal(number)
        assert "Traceback" not in process.communicate(timeout=40)[1]
    assert (process.returncode, survivors()) == (128 + number, [])


@pytest.mark.parametrize("flags", [[], ["--workers", 1]])
def test_pythons_children_live_until_the_command_exits(flags):
    code = """
shared = start(env={})
atexit.register(lambda: shared.poll() is None and open("alive at exit", "w").close())
def agent(ctx):
    start("sh", "-c", "trap '' TERM; sleep 600 & echo $! >> pids").wait()
    return "7" if shared.poll() is None else "gone"
"""
    code = code.replace("env={}", "") if flags else code  # a worker's orphans need the variable
    done = misstep("run", write_suite(STARTS + code, "ab"), *AGENT, "--json", *flags)
    assert (survivors(), json.loads(done.stdout)["episodes"]["passed"]) == ([], 2)
    assert Path("alive at exit").exists() and "Warning" not in done.stderr


def test_a_thread_that_waits_for_a_child_does_not_hold_up_the_exit():
    code = "import threading\nthreading.Thread(target=start().wait, daemon=False).start()\n"
    done = misstep("run", write_suite(STARTS + code + "def agent(ctx): return '7'"), *AGENT)
    assert (done.returncode, survivors()) == (0, [])


def test_a_child_from_before_the_command_stays():
    script = 'sleep 60 > /dev/null & echo $! > pids; exec "$@" > /dev/null'
    subprocess.run(["sh", "-c", script, "sh", *MISSTEP, "suites"], check=True)
    assert len(survivors()) == 1


def test_a_host_programs_children_stay():
    host = "import mine, misstep; mine.start(); misstep.run('suite.yaml', agent='idle')"
    write_suite(STARTS)
    subprocess.run([sys.executable, "-c", host], check=True)
    assert len(survivors()) == 1


def test_the_viewers_browser_stays(cli, monkeypatch):
    Path("browser.sh").write_text("echo $$ > pids; touch begun; exec sleep 60")
    monkeypatch.setenv("BROWSER", "sh browser.sh %s")
    with started("view", cli.run(write_suite(), "--agent", "idle").path) as viewer:
        wait_for_file("begun", viewer)
        viewer.terminate()
    assert len(survivors()) == 1
