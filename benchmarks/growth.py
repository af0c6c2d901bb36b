"""How a whole command's CPU grows with ten times the steps, writes or tools."""

import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from measure import MISSTEP, measure, run_parts, verdict

MAX_RATIO = 15
MAX_SECONDS = 60  # to generate from the most tools

TOOLS = '''
from misstep import State, tool

@tool
def count_stock(state: State, bin: str) -> dict:
    """What a bin holds."""
    return {"bin": bin, "count": state["stock"].get(bin)}

@tool(writes=True)
def set_stock(state: State, bin: str, count: int) -> str:
    """Record what a bin holds."""
    state["stock"][bin] = count
    return "recorded"

@tool(writes=True)
def set_target(state: State, bin: str, count: int) -> str:
    """Record what a bin should hold."""
    state["targets"][bin] = count
    return "recorded"
'''
LOOK_UP = '''
@tool
def get_part_{n}(part_id: str) -> dict:
    """Look up a part of range {n}."""
    return {{"id": part_id, "weight": len(part_id) + {n}}}
'''
AGENT = """
import json, pathlib

async def agent(ctx):
    for call in json.loads(pathlib.Path(__file__).with_name("calls.json").read_text()):
        await ctx.call(call["tool"], call["args"])
    return "Done."
"""

Steps = list[dict]


def writes(size: int, tool: str = "set_stock", off_by: int = 0) -> Steps:
    return [{"tool": tool, "args": {"bin": f"B{n}", "count": n + off_by}} for n in range(size)]


def reads(size: int, prefix: str) -> Steps:
    return [{"tool": "count_stock", "args": {"bin": f"{prefix}{n}"}} for n in range(size)]


# For a size: the plan, and the calls of an agent that fails it.
FAILURES: dict[str, Callable[[int], tuple[Steps, Steps]]] = {
    "wrong values": lambda n: (writes(n), writes(n, off_by=1)),
    "the wrong tool": lambda n: (writes(n), writes(n, "set_target")),
    "wrong look-ups": lambda n: (reads(n, "B"), reads(n, "C")),
    "every other step left out": lambda n: (writes(n), writes(n)[::2]),
    "unwanted writes": lambda n: (writes(1), writes(n)),
    "one step over and over": lambda n: (writes(1) * n, writes(1, off_by=1) * n),
}


def suite(scratch: Path, plan: Steps, more_tools: int = 0) -> Path:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    source = TOOLS + "".join(LOOK_UP.format(n=n) for n in range(more_tools))
    (folder / "tools.py").write_text(source)
    prompt = "Take stock: " + ", ".join(f"B{n} holds {n}" for n in range(len(plan)))
    task = {"prompt": prompt, "max_steps": 10**5, "expect": {"calls": plan}}
    whole = {"tools": "tools.py", "state": {"stock": {}, "targets": {}}, "tasks": [task]}
    (folder / "suite.json").write_text(json.dumps(whole))
    return folder


def run_cpu(scratch: Path, plan: Steps, calls: Steps) -> float:
    folder = suite(scratch, plan)
    (folder / "agent.py").write_text(AGENT)
    (folder / "calls.json").write_text(json.dumps(calls))
    agent = f"python:{folder / 'agent.py'}:agent"
    cost = measure(*MISSTEP, "run", folder, "--agent", agent, "--out", folder / "run.db", "--json")
    if json.loads(cost.output)["metrics"]["success"]["value"] != 0:
        sys.exit("The episode did not fail, so nothing was diagnosed.")
    return cost.cpu


def grows(what: str, small: float, large: float) -> bool:
    figure = f"{large / small:.1f}× the CPU ({small:.1f} s, {large:.1f} s)"
    return verdict(what, figure, f"at most {MAX_RATIO}×", large / small <= MAX_RATIO)


def steps(scratch: Path) -> Iterator[bool]:
    for name, failure in FAILURES.items():
        costs = (run_cpu(scratch, *failure(size)) for size in (100, 1000))
        yield grows(f"run, 1,000 steps against 100, {name}", *costs)


def audit(scratch: Path) -> Iterator[bool]:
    costs = (measure(*MISSTEP, "audit", suite(scratch, writes(n))).cpu for n in (25, 250))
    yield grows("audit, 250 writes against 25", *costs)


def generate(scratch: Path) -> Iterator[bool]:
    folders = [suite(scratch, writes(1), size) for size in (200, 2000)]
    small, large = (measure(*MISSTEP, "generate", f, "--out", f / "new").cpu for f in folders)
    yield grows("generate, 2,000 tools against 200", small, large)
    target = f"under {MAX_SECONDS} s"
    yield verdict("generate, 2,000 tools", f"{large:.0f} s of CPU", target, large < MAX_SECONDS)


if __name__ == "__main__":
    sys.exit(run_parts(steps, audit, generate))
