"""How fast `misstep view` opens a large run, and how large an offline page is.

python benchmarks/viewer.py [COUNT]
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
from measure import MISSTEP, ledger, measure, scripted_model, verdict
from msgspec.structs import replace
from playwright.sync_api import Browser, sync_playwright

from misstep.runner.runfile import RunFile

REPEATS = 5


def play_ledger(scratch: Path) -> Path:
    out = scratch / "played.db"
    with scripted_model() as url:
        model = ["--model", "openai/scripted", "--base-url", url]
        measure(*MISSTEP, "run", ledger(scratch, 1000), *model, "--out", out)
    return out


def enlarge(played: Path, count: int) -> Path:
    """Copies of the played episodes, each as a task of its own, which is the slowest shape."""
    with closing(RunFile(played)) as run:
        header, episodes, fingerprints = run.header, list(run.episodes()), run.tasks()
    path, fingerprint = played.with_name("large.db"), next(iter(fingerprints.values()))
    tasks = {f"t{number}": fingerprint for number in range(count)}
    RunFile.create(path, replace(header, planned=count), tasks)
    with RunFile.writing(path) as run:
        for number, task in enumerate(tasks):
            run.save(replace(episodes[number % len(episodes)], task=task))
    return path


def cpu_of_children() -> float:
    """The viewer's and the browser's together. A busy machine changes it less than wall time."""
    seconds = 0.0
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            seconds += sum(child.cpu_times()[:4])
    return seconds


def time_opening(browser: Browser, run: Path) -> tuple[float, float, float]:
    """Seconds until the headline shows, their CPU seconds, and seconds until every figure shows."""
    with browser.new_page() as page:
        page.wait_for_timeout(1000)  # let the new tab settle
        used, began = cpu_of_children(), time.perf_counter()
        command = [*MISSTEP, "view", run, "--no-browser"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as viewer:
            try:
                page.goto(viewer.stdout.readline().split()[4], wait_until="commit")
                page.wait_for_function("() => document.querySelector('.causes svg')")
                opened, cpu = time.perf_counter() - began, cpu_of_children() - used
                if page.text_content(".tile .value") != "75.0%":
                    sys.exit("The page shows the wrong score, so its timing means nothing.")
                page.wait_for_function("() => document.querySelector('.plots svg')", timeout=0)
                return opened, cpu, time.perf_counter() - began
            finally:
                viewer.terminate()


def main(count: int = 50_000) -> int:
    chromium = shutil.which("chromium") or sys.exit("This benchmark needs chromium on PATH.")
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        played, page = play_ledger(Path(scratch)), Path(scratch, "run.html")
        measure(*MISSTEP, "report", played, "--html", page)
        megabytes, large = page.stat().st_size / 1e6, enlarge(played, count)
        floor = measure(*MISSTEP, "report", large, "--json").wall
        browser = playwright.chromium.launch(executable_path=chromium)
        times = [time_opening(browser, large) for _ in range(REPEATS)]
    opened, cpu, whole = map(statistics.median, zip(*times, strict=True))
    print(f"Every figure shows after {whole:.2f} s; `report --json` takes {floor:.2f} s.")
    opening = f"{opened:.2f} s ({cpu:.2f} s of CPU), {opened / floor:.2f}× `report --json`"
    met = [
        verdict(f"opening {count:,} episodes", opening, "under 2 s", opened < 2),
        verdict("a page of 1,000 episodes", f"{megabytes:.2f} MB", "under 10 MB", megabytes < 10),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
