"""CPU time for 126 tasks of VAKRA's capability 2, in process and with default options.

python benchmarks/vakra.py CHECKOUT

CHECKOUT is upstream's. The tasks and the `superhero` database come from ../shared/data. `reference`
passes every task, and `idle` has every one diagnosed. The domain's 109 tools need no shortlist.
"""

import json
import lzma
import shutil
import sys
import tempfile
from pathlib import Path

from measure import MISSTEP, SHARED, measure, verdict

SECONDS = 30


def lay_out(checkout: Path, folder: Path) -> None:
    shutil.copytree(checkout / "environment/m3/rest", folder / "environment/m3/rest")
    shutil.unpack_archive(SHARED / "data/vakra/derived_capability_2.tar.xz", folder / "train")
    (folder / "train/derived_capability_2").rename(folder / "train/capability_2_dashboard_apis")
    database = folder / "databases/superhero/superhero.sqlite"
    database.parent.mkdir(parents=True)
    packed = SHARED / "data/databases/superhero/superhero.sqlite.xz"
    database.write_bytes(lzma.decompress(packed.read_bytes()))


def main(checkout: str) -> bool:
    met = []
    with tempfile.TemporaryDirectory() as scratch:
        lay_out(Path(checkout), Path(scratch))
        for agent, score in ("reference", 1), ("idle", 0):
            flags = ["--data", scratch, "--agent", agent, "--out", Path(scratch, f"{agent}.db")]
            cost = measure(*MISSTEP, "run", "vakra/2", *flags, "--json")
            success = json.loads(cost.output)["metrics"]["success"]
            if (success["value"], success["n"]) != (score, 126):
                sys.exit(
                    f"{agent} did not score {score} on 126 tasks, so its timing means nothing."
                )
            figure = f"{cost.cpu:.1f} s of CPU"
            met.append(verdict(agent, figure, f"under {SECONDS} s", cost.cpu < SECONDS))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
