"""What unfamiliar tools cost, on the tasks that were run both ways."""

import math
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean

from misstep.core.stats import Estimate, rate_of, wilson
from misstep.core.summary import Grid, Row, StoredRun, Summary
from misstep.core.task import KNOWN, UNFAMILIAR, EpisodeKey
from misstep.core.values import counted


def summarize_unfamiliar(summary: Summary, run: StoredRun) -> None:
    """Add `generalisation_drop` and its table, if any task was graded both ways."""
    if not (pairs := _paired_success(run.rows())):
        return
    known, new = rate_of(pair[0] for pair in pairs), rate_of(pair[1] for pair in pairs)
    if drop := relative_drop(pairs):
        summary.metrics["generalisation_drop"] = drop
    title = f"What unfamiliar tools cost, on {counted(len(pairs), 'paired task')}"
    columns = ["Known", "Unfamiliar", "Drop"]
    summary.grids.append(Grid("familiarity", title, columns, [[known, new, drop]]))
    summary.notes.append("Overall figures mix known and unfamiliar tools; see familiarity.")


def relative_drop(pairs: list[tuple[float, float]]) -> Estimate | None:
    """Return (known − new) / known, or None if known is 0.

    The interval is Bonett and Price's for a ratio of paired proportions, with each task as one
    pair.
    """
    known, new = sum(pair[0] for pair in pairs), sum(pair[1] for pair in pairs)
    if not known:
        return None
    either, apart = sum(map(max, pairs)), sum(abs(one - other) for one, other in pairs)
    joint = math.sqrt((apart + 2) / ((known + 1) * (new + 1)))
    each = [math.sqrt((1 - (n + 1) / (either + 2)) / (n + 1)) for n in (known, new)]
    size = either / (joint / sum(each)) ** 2  # scaling n by 1/k² is scaling Wilson's z by k
    known_low, known_high = wilson(known / either, size)
    new_low, new_high = wilson(new / either, size)
    # Pairs that all agree would make it too narrow, so it allows for those that could differ.
    drop, unseen = round(1 - new / known, 12), wilson(0, known)[1]
    low = min(1 - new_high / known_low, drop - unseen)
    high = max(1 - new_low / known_high, min(1.0, drop + unseen))
    return Estimate(drop, low, high, len(pairs), len(pairs))


def _paired_success(rows: Iterable[Row]) -> list[tuple[float, float]]:
    """Return each task's success with known and unfamiliar tools, over trials graded both ways."""
    passes: dict[str, dict[tuple[str, int], dict[str, bool]]] = defaultdict(dict)
    for row in rows:
        if row.outcome in ("passed", "failed"):
            key = EpisodeKey.of(row)
            both = passes[key.suite_id].setdefault((row.faults, row.trial), {})
            both[UNFAMILIAR if key.variant.unfamiliar else KNOWN] = row.outcome == "passed"
    pairs = []
    for episodes in passes.values():
        if whole := [both for both in episodes.values() if len(both) == 2]:
            pairs.append((fmean(b[KNOWN] for b in whole), fmean(b[UNFAMILIAR] for b in whole)))
    return pairs
