"""What the harness itself costs, beside Inspect AI and bare HTTP. Run it with `make bench`.

Marginal CPU is the difference between a large and a small run, divided by the extra episodes, so
start-up drops out. Each figure is the median of the rounds, and the three take turns.
"""

import argparse
import asyncio
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from measure import (
    MISSTEP,
    SHARED,
    Cost,
    ledger,
    measure,
    require_right_score,
    run_floor,
    run_misstep,
    scripted_model,
    verdict,
)

from misstep import State, tool
from misstep.core.state import Clock, set_path, snapshot_of
from misstep.core.world import WorldStart
from misstep.worlds.python import PythonSource, PythonWorld

CONCURRENCY = 32
ROWS = 100_000

Runner = Callable[[Path, str, int], Cost]


def inspect_runner(python: str) -> Runner:
    def run(folder: Path, url: str, concurrency: int) -> Cost:
        cost = measure(python, SHARED / "ledger" / "with_inspect.py", folder, url, concurrency)
        require_right_score(json.loads(cost.output.splitlines()[-1])["success_rate"])
        return cost

    return run


def marginal_cpu(peer_python: str | None, rounds: int) -> dict[str, float]:
    """Milliseconds for each episode."""
    runners = {"floor": (run_floor, 400, 2400), "misstep": (run_misstep, 400, 2400)}
    if peer_python:
        runners["inspect"] = (inspect_runner(peer_python), 40, 160)
    samples: dict[str, list[float]] = {name: [] for name in runners}
    with tempfile.TemporaryDirectory() as scratch, scripted_model() as url:
        for _ in range(rounds):
            for name, (run, *sizes) in runners.items():
                small, large = (run(ledger(Path(scratch), n), url, CONCURRENCY).cpu for n in sizes)
                samples[name].append(1000 * (large - small) / (sizes[1] - sizes[0]))
    return {name: median(values) for name, values in samples.items()}


@tool
def scan_values(state: State) -> int:
    return sum(row["balance"] for row in state["accounts"].values())


@tool
def scan_keys(state: State) -> int:
    table = state["accounts"]
    return sum(table[key]["balance"] for key in table)


def fastest(work: Callable[[], object]) -> float:
    def timed() -> float:
        began = time.process_time()
        work()
        return time.process_time() - began

    return min(timed() for _ in range(9))


def scan_ratio(scan: Callable[[State], int]) -> float:
    """A tool call on a table with one edited row, against the same code on plain dicts."""
    data = {"accounts": {f"A{n}": {"owner": f"O{n}", "balance": n} for n in range(ROWS)}}
    edited = set_path(snapshot_of(data), ("accounts", "A1", "balance"), 0)
    world = PythonWorld(PythonSource([scan]), WorldStart(edited, Clock(), ""))
    return fastest(lambda: asyncio.run(world.call(scan.__name__, {}))) / fastest(lambda: scan(data))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", help="a Python with inspect-ai and openai installed")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    cpu = marginal_cpu(options.peer_python, options.rounds)
    print("CPU ms an episode:", ", ".join(f"{name} {ms:.2f}" for name, ms in cpu.items()))
    over = cpu["misstep"] / cpu["floor"]
    met = [verdict("against the floor", f"{over:.2f}×", "at most 3×", over <= 3)]
    if "inspect" in cpu:
        under = cpu["inspect"] / cpu["misstep"]
        met.append(verdict("below Inspect AI", f"{under:.1f}×", "at least 20×", under >= 20))
    for scan in (scan_values, scan_keys):
        ratio = scan_ratio(scan)
        met.append(
            verdict(f"{scan.__name__}, {ROWS:,} rows", f"{ratio:.1f}×", "at most 10×", ratio <= 10)
        )
    wall = median(measure(*MISSTEP, "--help").wall for _ in range(9))
    met.append(verdict("misstep --help", f"{wall:.2f} s", "under 0.3 s", wall < 0.3))
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
