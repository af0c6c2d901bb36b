"""CPU time for the reference agent to play every TRAJECT-Bench task in a data folder.

python benchmarks/traject.py DATA
"""

import json
import sys
import tempfile
from pathlib import Path

from measure import MISSTEP, measure, verdict

SPLITS = ("parallel-simple", "parallel-hard", "sequential")
SECONDS = 30


def main(data: str) -> bool:
    cpu, tasks = 0.0, 0
    with tempfile.TemporaryDirectory() as scratch:
        for split in SPLITS:
            flags = ["--data", data, "--agent", "reference", "--out", Path(scratch, f"{split}.db")]
            cost = measure(*MISSTEP, "run", f"traject/{split}", *flags, "--json")
            summary = json.loads(cost.output)
            if summary["metrics"]["strict_success"]["value"] != 1:
                sys.exit(f"The reference failed a task of {split}, so its timing means nothing.")
            cpu, tasks = cpu + cost.cpu, tasks + summary["episodes"]["planned"]
    return verdict(f"{tasks:,} tasks", f"{cpu:.1f} s of CPU", f"under {SECONDS} s", cpu < SECONDS)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
