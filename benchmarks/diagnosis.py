"""Diagnosis on real failures: agreement with human labels, the share proved, and the cost."""

import asyncio
import gzip
import json
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from statistics import median

import msgspec
from measure import SHARED, verdict

import misstep
from misstep.benchmarks.tau2 import READER
from misstep.core.settings import Settings
from misstep.core.stats import wilson
from misstep.runner.grader import Grader
from misstep.runner.run import Progress
from misstep.runner.trace_import import import_traces
from misstep.suites.loader import load_suite
from misstep.traces.base import ReadContext

TAU2, LABELLED = SHARED / "data" / "tau2", SHARED / "data" / "labelled"


def share(count: int, total: int) -> str:
    low, high = wilson(count / total, total)
    return f"{count} of {total} ({count / total:.0%}; 95% interval {low:.0%} to {high:.0%})"


def graded(name: str, data: Path) -> dict[str, dict]:
    """The episodes of one of the labelled files, by task."""
    files, out = [LABELLED / f"agentrx_tau_retail_{name}.jsonl.gz"], Path(f"{name}.db").absolute()
    asyncio.run(import_traces(files, "tau2/retail", Settings(data=str(data)), out, Progress()))
    return {episode["task"]: episode for episode in misstep.open_run(out).episodes()}


def agreements(data: Path) -> Iterator[bool]:
    """For each labelled failure, whether the misstep is its root cause, to the message."""
    episodes = graded("failed", data)
    with gzip.open(LABELLED / "agentrx_tau_retail_failed.jsonl.gz") as file:
        for record in map(json.loads, file):
            label, episode = record["label"], episodes[str(record["task_id"])]
            steps = {failure["failure_id"]: failure["step_number"] for failure in label["failures"]}
            found = episode["misstep"] and episode["events"][episode["misstep"]["event"]]["source"]
            yield found == steps[label["root_cause"]["failure_id"]] - 1


async def recorded_failures(data: Path) -> list[tuple[str, float]]:
    """Each failure's certainty, and the CPU seconds of its grading and diagnosis."""
    settings, found = Settings(data=str(data)), []
    for domain in ("retail", "airline", "telecom"):
        suite = load_suite(f"tau2/{domain}", settings)
        origin = ReadContext(Path("results.json"), 1, settings, None, lambda _, suite=suite: suite)
        for path in sorted((TAU2 / "recorded").glob(f"{domain}*.json.gz")):
            document = msgspec.json.decode(gzip.decompress(path.read_bytes()))
            for trace in READER.read(document, origin):
                began = time.process_time()
                await Grader(suite, settings, None).grade(trace.task, trace.episode)
                if trace.episode.outcome == "failed":
                    found.append((trace.episode.misstep.certainty, time.process_time() - began))
    return found


def main() -> int:
    if not (TAU2.exists() and LABELLED.exists()):
        sys.exit("This benchmark needs the data in ../shared/data.")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        with tarfile.open(TAU2 / "upstream.tar.gz") as archive:
            archive.extractall(data := Path(scratch), filter="data")
        agreed, passes = list(agreements(data)), graded("passed", data)
        failures = asyncio.run(recorded_failures(data))
    differing = [task for task, episode in passes.items() if episode["outcome"] != "passed"]
    print(f"Of {len(passes)} passed runs, these regrade otherwise: {', '.join(differing)}")
    confirmed = sum(certainty == "confirmed" for certainty, _ in failures)
    print(f"Recorded τ² failures confirmed by replay: {share(confirmed, len(failures))}")
    cost = 1000 * median(seconds for _, seconds in failures)
    met = [
        verdict(
            "the labelled root cause", share(sum(agreed), len(agreed)), "10", sum(agreed) >= 10
        ),
        verdict("a failed τ² episode, median", f"{cost:.1f} ms", "under 20 ms", cost < 20),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
