"""Claude Code and Codex CLI on a shop task, by the command lines of docs/reference/agents.md.

The programs come from PATH. The model is a scripted stand-in for each vendor, and everything runs
in a network namespace that has only loopback. It needs Linux, `unshare` and `ip`.
"""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import MISSTEP, verdict

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support.vendors import Conversation, Vendors, call  # noqa: E402

PROGRAMS = {"claude": "claude_code.py", "codex": "codex_cli.py"}
MODELS = ("anthropic/claude-opus-5-5", "openai/gpt-6.3-astra", "gemini/gemini-3.8-flash")


def leave_the_network() -> None:
    """Start this script again in a namespace of its own, and turn its loopback on."""
    if "--isolated" not in sys.argv:
        user = ["--map-root-user"] if os.geteuid() else []
        os.execvp("unshare", ["unshare", "--net", *user, sys.executable, __file__, "--isolated"])
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("The namespace has other interfaces than loopback.")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def documented_arguments(example: str, model: str) -> list[str]:
    page = (ROOT / "docs" / "reference" / "agents.md").read_text(encoding="utf-8")
    (line,) = re.findall(rf"^misstep (.*{re.escape(example)}.*)$", page, re.MULTILINE)
    return [model if word.endswith("/NAME") else word for word in shlex.split(line)]


def cancel(conversation: Conversation) -> object:
    tools = [name for name in conversation.tools if name.endswith("cancel_order")]
    return call(tools[0], order_id="A12") if tools and not conversation.results else "Done."


def output(command: list[str], home: str, variables: dict[str, str]) -> str:
    environment = {"PATH": os.environ["PATH"], "HOME": home, **variables}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    return done.stdout.strip() or sys.exit(f"{shlex.join(command)} failed:\n{done.stderr}")


def passes(program: str, model: str) -> bool:
    with Vendors() as vendors, tempfile.TemporaryDirectory() as home:
        vendors.play, run = cancel, f"{home}/run.db"
        options = ["--task", "cancel-by-id", "--time-limit", "60", "--out", run]
        arguments = documented_arguments(PROGRAMS[program], model)
        output([*MISSTEP, *arguments, *options], home, vendors.environment)
        episode = json.loads(output([*MISSTEP, "export", run], home, {}))
        version = output([program, "--version"], home, {})
    turns, calls, tokens = (int(episode["metrics"].get(n, 0)) for n in ("turns", "calls", "tokens"))
    problems = [episode["error"], *(request.error for request in vendors.refused)]
    for problem in filter(None, problems):
        print(problem)
    figure = (
        f"{episode['outcome']}, turns {turns}, calls {calls}, tokens {tokens:,}, "
        f"requests {len(vendors.requests)}, refused {len(vendors.refused)}"
    )
    recorded = calls == 1 and tokens > 0 and turns == len(vendors.requests)
    met = episode["outcome"] == "passed" and recorded and not vendors.refused
    return verdict(f"{version} on {model}", figure, "passed, all recorded, none refused", met)


def main() -> int:
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        sys.exit(f"This needs {' and '.join(missing)} on the PATH.")
    leave_the_network()
    results = [passes(program, model) for program in PROGRAMS for model in MODELS]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
