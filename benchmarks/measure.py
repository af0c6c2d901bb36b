"""What the speed scripts share: timing a command, the scripted model, and the ledger workload."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

SHARED = Path(__file__).resolve().parents[2] / "shared"
MISSTEP = [sys.executable, "-m", "misstep"]


class Cost(NamedTuple):
    cpu: float
    wall: float
    megabytes: float
    output: str


def measure(*command: object) -> Cost:
    """Run a command to its end, and return what it and its children used."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        process = subprocess.Popen([str(part) for part in command], stdout=out, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        wall, process.returncode = time.perf_counter() - began, status
        out.seek(0)
        errors.seek(0)
        if status:
            sys.exit(f"{command} failed:\n{errors.read()[-2000:]}")
        return Cost(usage.ru_utime + usage.ru_stime, wall, usage.ru_maxrss / 1024, out.read())


@contextmanager
def scripted_model(latency: float = 0) -> Iterator[str]:
    """The base URL of a scripted model on loopback."""
    script = SHARED / "tools" / "scripted_model.py"
    if not script.exists():
        sys.exit("This benchmark needs the workload in ../shared/ledger and ../shared/tools.")
    command = [sys.executable, script, "--latency", str(latency)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"http://127.0.0.1:{server.stdout.readline().strip()}/v1"
        finally:
            server.terminate()


def ledger(scratch: Path, tasks: int, accounts: int = 200) -> Path:
    folder = scratch / f"ledger-{tasks}-{accounts}"
    if not folder.exists():
        measure(sys.executable, SHARED / "ledger" / "make.py", folder, tasks, accounts)
    return folder


def run_floor(folder: Path, url: str, concurrency: int) -> Cost:
    return measure(sys.executable, SHARED / "ledger" / "floor.py", folder, url, concurrency)


def run_misstep(folder: Path, url: str, concurrency: int) -> Cost:
    out = folder / f"{time.monotonic_ns()}.db"
    model = ["--model", "openai/scripted", "--base-url", url, "--concurrency", concurrency]
    cost = measure(*MISSTEP, "run", folder, *model, "--out", out, "--json")
    require_right_score(json.loads(cost.output)["metrics"]["success"]["value"])
    return cost


def require_right_score(success: float) -> None:
    if success != 0.75:
        sys.exit(f"The ledger scored {success}, not 0.75, so its timing means nothing.")


def verdict(what: str, figure: str, target: str, met: bool) -> bool:
    print(f"{'met   ' if met else 'MISSED'}  {what}: {figure} (target: {target})")
    return met


def run_parts(*parts: Callable[[Path], Iterator[bool]]) -> int:
    """Run the parts that the command line names, or all, and give 1 if a target was missed."""
    chosen = [part for part in parts if part.__name__ in sys.argv[1:]] or parts
    with tempfile.TemporaryDirectory() as scratch:
        met = [result for part in chosen for result in part(Path(scratch))]
    return not all(met)
