"""How cost grows with concurrency, tasks, state and workers. Each figure is a ratio in one run."""

import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

from measure import (
    MISSTEP,
    Cost,
    ledger,
    measure,
    run_floor,
    run_misstep,
    run_parts,
    scripted_model,
    verdict,
)

ROUNDS = 3

BUSY_TOOL = '''
from misstep import tool

@tool(writes=False)  # or its episodes would take turns, as it might share what it writes
def crunch(seed: int) -> int:
    """Pure Python, so that it holds the interpreter's lock."""
    return sum((seed + n) * n % 7 for n in range(1_500_000))
'''


def ratios(first: Callable[[], Cost], second: Callable[[], Cost]) -> Cost:
    """The first's costs over the second's: the median of rounds in which they take turns."""
    rounds = [(first(), second()) for _ in range(ROUNDS)]
    return Cost(*(median(a[field] / b[field] for a, b in rounds) for field in range(3)), "")


def many_in_flight(scratch: Path) -> Iterator[bool]:
    folder = ledger(scratch, 500)
    with scripted_model(latency=0.5) as url:
        ratio = ratios(lambda: run_misstep(folder, url, 500), lambda: run_floor(folder, url, 500))
    yield at_most("500 in flight, wall time against the floor", ratio.wall, 1.4)


def growth(scratch: Path) -> Iterator[bool]:
    with scripted_model() as url:

        def run(tasks: int, accounts: int = 200) -> Callable[[], Cost]:
            return lambda: run_misstep(ledger(scratch, tasks, accounts), url, 32)

        ratio = ratios(run(10_000), run(1000))
        yield at_most("10,000 tasks against 1,000, CPU", ratio.cpu, 11)
        yield at_most("10,000 tasks against 1,000, memory", ratio.megabytes, 1.5)
        ratio = ratios(run(1000, 100_000), run(1000))
        yield at_most("100,000 accounts against 200, CPU", ratio.cpu, 1.5)


def two_workers(scratch: Path) -> Iterator[bool]:
    steps = [{"tool": "crunch", "args": {"seed": n}} for n in range(300)]
    tasks = [{"prompt": "Crunch.", "expect": {"calls": [step]}} for step in steps]
    (scratch / "tools.py").write_text(BUSY_TOOL)
    (scratch / "suite.json").write_text(json.dumps({"tools": "tools.py", "tasks": tasks}))
    walls, episodes = [], []
    for number, flags in enumerate([(), ("--workers", 2)]):
        out = scratch / f"busy{number}.db"
        walls.append(
            measure(*MISSTEP, "run", scratch, "--agent", "reference", "--out", out, *flags).wall
        )
        lines = map(json.loads, measure(*MISSTEP, "export", out).output.splitlines())
        episodes.append([{**e, "metrics": {**e["metrics"], "latency": 0}} for e in lines])
    speed, same = walls[0] / walls[1], episodes[0] == episodes[1]
    figure = f"{speed:.2f}× faster than one process ({walls[0]:.0f} s), identical episodes: {same}"
    yield verdict("two Dask workers", figure, "at least 1.6×", speed >= 1.6 and same)


def at_most(what: str, ratio: float, target: float) -> bool:
    return verdict(what, f"{ratio:.2f}×", f"at most {target}×", ratio <= target)


if __name__ == "__main__":
    sys.exit(run_parts(many_in_flight, growth, two_workers))
