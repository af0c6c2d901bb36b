"""How a run went wrong in choosing tools, and which it mistook for each other."""

from collections import Counter

from misstep.analysis.records import Grid, Summary
from misstep.core.records import Call
from misstep.core.values import counted
from misstep.running.runfile import RunFile

SHOWN = 10


def extend(summary: Summary, run: RunFile) -> None:
    if "no" in summary.slices.get("solvable", ()):
        summary.notes.append(_unsolvable_note(run))
    if "tool_selection" not in summary.missteps:
        return
    kinds: Counter[str] = Counter()
    pairs: Counter[tuple[str, str]] = Counter()
    withheld: Counter[str] = Counter()
    for episode in run.episodes(outcome="failed"):
        if (misstep := episode.misstep) is None or misstep.category != "tool_selection":
            continue
        kinds[misstep.kind] += 1
        if misstep.kind == "retrieval_miss":
            withheld[misstep.needed] += 1
        elif misstep.needed and isinstance(call := episode.events[misstep.event], Call):
            pairs[misstep.needed, call.tool] += 1
    grids = [
        Grid(
            "tool_selection",
            "Tool selection",
            ["Kind", "Episodes"],
            [[*row] for row in kinds.most_common()],
        ),
        Grid(
            "confused_tools",
            "Most-confused tools",
            ["Needed", "Called instead", "Episodes"],
            [[*pair, count] for pair, count in pairs.most_common(SHOWN)],
        ),
        Grid(
            "not_offered",
            "Needed, but not offered",
            ["Tool", "Episodes"],
            [[*row] for row in withheld.most_common(SHOWN)],
        ),
    ]
    summary.grids += [grid for grid in grids if grid.rows]


def _unsolvable_note(run: RunFile) -> str:
    tasks = {row.task for row in run.rows() if row.scores.tags.get("solvable") == "no"}
    return (
        f"{counted(len(tasks), 'task')} cannot be solved, for want of a tool that no catalogue "
        "has. The slice `solvable` gives the figures with and without them."
    )
