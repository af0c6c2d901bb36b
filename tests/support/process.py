"""Running the command line as a process of its own, on a suite of a few lines."""

import json
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil

MISSTEP = [sys.executable, "-m", "misstep"]
AGENT = ["--agent", "python:mine.py:agent"]
IMPORTS = "import asyncio, atexit, os, subprocess, sys, time\nfrom misstep import tool\n"


def write_suite(code="", tasks="a", expect=None, **top):
    """A suite whose tasks want to hear 7. Its code, the agent's included, is in mine.py."""
    Path("mine.py").write_text(IMPORTS + textwrap.dedent(code))
    listed = [{"id": name, "prompt": name, "expect": expect or {"says": [7]}} for name in tasks]
    Path("suite.yaml").write_text(json.dumps({"name": "s", "tasks": listed, **top}))
    return "suite.yaml"


def misstep(*arguments, **how):
    """Run a command to its end."""
    how = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **how}
    return subprocess.run([*MISSTEP, *map(str, arguments)], text=True, timeout=120, **how)


def started(*arguments, ignoring=(), **how):
    """Start a command in a session of its own, whatever signals the tests' shell ignores."""

    def set_signals():
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN if number in ignoring else signal.SIG_DFL)

    how = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **how}
    command = [*MISSTEP, *map(str, arguments)]
    return subprocess.Popen(command, start_new_session=True, preexec_fn=set_signals, **how)


def wait_for_file(name, process):
    while not Path(name).exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)


def survivors(pids="pids"):
    """Those of the processes listed in a file that still run. They are ended."""
    listed = [int(pid) for pid in Path(pids).read_text().split()]
    assert listed
    found = [process for process in psutil.process_iter(["status"]) if process.pid in listed]
    alive = [process for process in found if process.info["status"] != psutil.STATUS_ZOMBIE]
    for process in alive:
        process.kill()
    return alive
