"""The maze's whole grid with the reference and idle agents, and its topology beside ToolMaze's."""

import json
import runpy
import sys
import tempfile
from collections import Counter
from pathlib import Path

from measure import MISSTEP, measure, verdict

from misstep.suites.maze.catalogue import catalogue
from misstep.suites.maze.suite import LEVELS, generate_cases

ROOT = Path(__file__).resolve().parents[1]
topology = runpy.run_path(str(ROOT / "tests" / "support" / "maze_topology.py"))["topology"]

# Zhu et al., arXiv 2606.05806: path length (mean and range), valid paths, mean Jaccard index.
PUBLISHED = {
    "C1": "5.30 (5–7) | 100 | 0.03",
    "C2": "5.75 (5–9) | 200 | 0.04",
    "C3": "6.66 (6–10) | 200 | 0.05",
    "C4": "11.00 (8–15) | 600 | 0.06",
}


def print_topology() -> None:
    tools, topics = catalogue().tools.values(), catalogue().topics
    shapes = Counter(step.shape for t in topics for step in t.graph.steps.values() if step.shape)
    print(f"{len(tools)} tools: {dict(Counter(tool.role for tool in tools))}")
    print(f"by domain: {dict(Counter(tool.topic.domain for tool in tools))}")
    print(f"{shapes.total()} groups of alternatives: {dict(shapes)}\n")
    print("| Level | Path length | Paths | Jaccard | ToolMaze: length | Paths | Jaccard |")
    for level in LEVELS:
        found = topology([case.graph for case in generate_cases([level], 100, seed=0)])
        lengths = f"{found.mean_length:.2f} ({found.shortest}–{found.longest})"
        print(f"| {level} | {lengths} | {found.paths} | {found.overlap:.2f} | {PUBLISHED[level]} |")
    print()


def run_grid(agent: str, scratch: Path) -> tuple[float, int, dict[str, float]]:
    options = ["--faults", "P0,P1,P2,P3,P4", "--agent", agent, "--out", scratch / f"{agent}.db"]
    cost = measure(*MISSTEP, "run", "maze", *options, "--json")
    summary = json.loads(cost.output)
    graded = summary["episodes"]["passed"] + summary["episodes"]["failed"]
    return cost.cpu, graded, {name: found["value"] for name, found in summary["metrics"].items()}


def main() -> int:
    print_topology()
    with tempfile.TemporaryDirectory() as scratch:
        cpu, graded, best = run_grid("reference", Path(scratch))
        _, _, idle = run_grid("idle", Path(scratch))
    exact = [
        ("episodes graded", graded, 2000),
        ("reference, success", best["success"], 1),
        ("reference, recovery rate", best["recovery_rate"], 1),
        ("reference, recovery cost", best["recovery_cost"], 0),
        ("idle, success", idle["success"], 0),
    ]
    met = [verdict(what, f"{found:g}", str(aim), found == aim) for what, found, aim in exact]
    met.append(verdict("reference, CPU", f"{cpu:.1f} s", "under 20 s", cpu < 20))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
