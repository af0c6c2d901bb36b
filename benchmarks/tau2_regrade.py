"""CPU to regrade one recorded τ²-bench episode, once the files are loaded.

It covers all that `misstep grade` does between parsing and saving: the task's set-up and gold run,
the replay, both figures, the metrics and the diagnosis. Each round starts with no task prepared.
With `--quick`, diagnosis makes no replay.
"""

import asyncio
import gc
import gzip
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from statistics import median

import msgspec
from measure import SHARED, verdict

from misstep.benchmarks.tau2 import READER
from misstep.core.settings import Settings
from misstep.runner.grader import Grader
from misstep.suites.loader import load_suite
from misstep.traces.base import ReadContext

DATA = SHARED / "data" / "tau2"
ROUNDS = 5
TARGET_MS = 5


async def one_round(documents, suite, settings) -> tuple[float, int]:
    origin = ReadContext(Path("results.json"), 1, settings, None, lambda _: suite)
    grader, count, began = Grader(suite, settings, None), 0, time.process_time()
    for document in documents:
        for trace in READER.read(document, origin):
            await grader.grade(trace.task, trace.episode)
            metrics, count = trace.episode.metrics, count + 1
            if metrics["tau2.reward"] != metrics["recorded.reward"]:
                sys.exit(f"{trace.episode.task} regraded wrongly, so the timing means nothing.")
    return 1000 * (time.process_time() - began) / count, count


def time_domain(domain: str, settings: Settings) -> bool:
    paths = sorted((DATA / "recorded").glob(f"{domain}*.json.gz"))
    documents = [msgspec.json.decode(gzip.decompress(path.read_bytes())) for path in paths]
    suite = load_suite(f"tau2/{domain}", settings)
    gc.freeze()  # as the command line does once a suite has loaded
    rounds = [asyncio.run(one_round(documents, suite, settings)) for _ in range(ROUNDS)]
    cost, count = median(ms for ms, _ in rounds), rounds[0][1]
    what = f"regrading {domain}, mean of {count} episodes"
    return verdict(what, f"{cost:.2f} ms", f"at most {TARGET_MS} ms", cost <= TARGET_MS)


def main() -> int:
    if not DATA.exists():
        sys.exit("This benchmark needs the data in ../shared/data/tau2.")
    options = {"diagnosis": "quick"} if "--quick" in sys.argv else {}
    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(DATA / "upstream.tar.gz") as archive:
            archive.extractall(folder, filter="data")
        settings = Settings(data=folder, options=options)
        met = [time_domain(name, settings) for name in ("retail", "airline", "telecom")]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
