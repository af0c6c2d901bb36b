"""Generate tasks from each kind of source, then play and audit them. Name sources to pick."""

import gzip
import json
import runpy
import shlex
import shutil
import sys
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

from measure import MISSTEP, SHARED, ledger, measure

ROOT = Path(__file__).resolve().parents[1]
TOOLSETS = runpy.run_path(str(ROOT / "tests" / "support" / "toolsets.py"))


def retail() -> list[str]:
    with tarfile.open(SHARED / "data" / "tau2" / "upstream.tar.gz") as archive:
        archive.extractall("tau2", filter="data")
    return ["tau2/retail", "--data", "tau2"]


def twilio() -> list[str]:
    packed = SHARED / "data" / "specs" / "openapi" / "twilio_messaging.json.gz"
    Path("twilio.json").write_bytes(gzip.decompress(packed.read_bytes()))
    return ["twilio.json"]


def folder() -> list[str]:
    """The tests' stand-in for a file server, on this project's own examples."""
    shutil.copytree(ROOT / "examples", "examples", ignore=shutil.ignore_patterns("__pycache__"))
    server = ROOT / "tests" / "support" / "store_server.py"
    return [shlex.join([sys.executable, "-S", str(server), "files", "."]), "--sandbox", "examples"]


SOURCES = {
    "ledger": lambda: [ledger(Path(), 1)],
    "shop": lambda: ["shop"],
    "retail": retail,
    "library": lambda: [TOOLSETS["library_api"]()],
    "twilio": twilio,
    "folder": folder,
    "git": lambda: ["mcp-server-git", "--sandbox", TOOLSETS["repository"]()],
}


def report(name: str) -> None:
    out = f"{name}-tasks"
    cost = measure(*MISSTEP, "generate", *SOURCES[name](), "--out", out, "--json")
    made, scores = json.loads(cost.output), []
    tools = made["tools"]
    for agent in ("reference", "idle"):
        run = measure(*MISSTEP, "run", out, "--agent", agent, "--concurrency", "2", "--json")
        scores.append(json.loads(run.output)["metrics"]["success"]["value"])
    audit = json.loads(measure(*MISSTEP, "audit", out, "--json").output)
    print(
        f"{name}: {made['tasks']} tasks in {cost.cpu:.1f} CPU-s; {len(tools['covered'])} of "
        f"{len(tools['usable'])} usable tools, {len(tools['set_aside'])} set aside; reference and "
        f"idle score {scores}; {len(audit['findings'])} findings; mutants {audit['mutants']}",
        flush=True,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for source in sys.argv[1:] or SOURCES:
            report(source)
