"""Floors on a run's success, for CI."""

from collections import Counter
from collections.abc import Iterable, Iterator

from misstep.analysis.records import Summary
from misstep.core.values import counted
from misstep.running.runfile import Row


def below_floor(summary: Summary, floor: float) -> Iterator[str]:
    success = summary.metrics.get("success")
    if success is None:
        yield "no episode was graded, so the floor cannot be met"
    elif success.value < floor - 1e-12:
        yield f"success is {success.value:.1%}, below the floor of {floor:.1%}"


def tasks_below_floor(rows: Iterable[Row], floor: float) -> Iterator[str]:
    graded, passed = Counter[str](), Counter[str]()
    for row in rows:
        graded[row.task] += row.outcome in ("passed", "failed")
        passed[row.task] += row.outcome == "passed"
    low = [task for task, count in graded.items() if passed[task] < floor * count - 1e-9]
    if low:
        shown = ", ".join(f"{task} ({passed[task]}/{graded[task]})" for task in low[:10])
        yield f"{counted(len(low), 'task')} below the floor of {floor:.1%} for each task: {shown}"
