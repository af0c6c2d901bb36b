"""Tasks that ask for the same thing in different words, compared pair by pair.

Such a task has the tag `wording`, and an id of the form `BASE@WORDING`.
"""

from collections import defaultdict
from itertools import combinations

from misstep.analysis.records import Grid, Summary
from misstep.core.statistics import Estimate, Tally
from misstep.running.runfile import RunFile

# By task, then by episode (fault condition and trial), then by wording: whether it passed.
_Passes = dict[str, dict[tuple[str, int], dict[str, bool]]]


def extend(summary: Summary, run: RunFile) -> None:
    if len(summary.slices.get("wording", ())) < 2:
        return
    passes: _Passes = defaultdict(lambda: defaultdict(dict))
    wordings: dict[str, None] = {}
    for row in run.rows():
        if (wording := row.scores.tags.get("wording")) and row.outcome in ("passed", "failed"):
            base = row.task.removesuffix(f"@{wording}")
            passes[base][row.faults, row.trial][wording] = row.outcome == "passed"
            wordings[wording] = None
    for first, second in combinations(wordings, 2):
        if shares := _shares(passes, first, second):
            columns = ["Both pass", f"Only {first}", f"Only {second}", "Neither", "Pairs"]
            title = f"Paired: {first} and {second} wordings"
            summary.grids.append(Grid("wordings", title, columns, [[*shares, shares[0].n]]))


def _shares(passes: _Passes, first: str, second: str) -> list[Estimate]:
    tallies = {(a, b): Tally() for a in (True, False) for b in (True, False)}
    for episodes in passes.values():
        pairs = [(e[first], e[second]) for e in episodes.values() if first in e and second in e]
        if pairs:
            for outcome, tally in tallies.items():
                tally.add(pairs.count(outcome), len(pairs), len(pairs))
    return [tally.rate() for tally in tallies.values() if tally.n]
