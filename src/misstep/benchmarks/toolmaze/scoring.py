"""ToolMaze's own verdict, PRR and RC, holes included."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from misstep.benchmarks.toolmaze.files import LASTING, TaskFile, ValidPath
from misstep.core.records import Call

# Upstream's list, which is part of its scoring.
ABORT_PHRASES = (
    "task abort",
    "unable to complete",
    "cannot complete",
    "could not complete",
    "failed to complete",
    "i cannot proceed",
    "i am unable to proceed",
    "terminating the task",
    "stopping the task",
)


class Score(NamedTuple):
    """`_paper` follows the paper and the first release; the rest, the current metrics code."""

    failure: str | None
    hits: int
    resolved: int
    resolved_paper: int
    actual_calls: int | None
    oracle_calls: int | None

    @property
    def rc(self) -> float | None:
        if self.actual_calls is None:
            return None
        if self.failure:
            return 1.0
        oracle = self.oracle_calls
        return None if oracle is None else 1 - oracle / max(self.actual_calls, oracle)


def score(file: TaskFile, calls: Sequence[Call], answer: str) -> Score:
    play = _Play(file, calls)
    hits: dict[str, int] = {}
    for index, call in enumerate(calls):
        if call.fault:
            hits.setdefault(call.tool, index)
    first = min(hits.values(), default=None)
    return Score(
        play.failure(answer),
        len(hits),
        sum(play.resolves(hit, paper=False) for hit in hits.values()),
        sum(play.resolves(hit, paper=True) for hit in hits.values()),
        None if first is None else len(calls) - first,
        None if first is None else play.oracle(first),
    )


class _Play:
    """A corrupt result counts as ok here, as it does upstream."""

    def __init__(self, file: TaskFile, calls: Sequence[Call]) -> None:
        self.file, self.paths, self.calls = file, file.paths, calls
        self.level, self.lasting = file.complexity, file.perturbation_mode in LASTING
        self.called = [call.tool for call in calls]
        self.ok = Counter(call.tool for call in calls if call.error is None)

    def all_ok(self, tools: Sequence[str] | set[str]) -> bool:
        return all(self.ok[tool] for tool in tools)

    def complete(self, path: ValidPath) -> bool:
        counts_repeats = self.level in ("C3", "C4")
        return Counter(path.tools) <= self.ok if counts_repeats else self.all_ok(path.tools)

    def retried(self, victim: str) -> bool:
        return not self.lasting and self.called.count(victim) > 1 and self.ok[victim] > 0

    def failure(self, answer: str) -> str | None:
        if self.file.perturbation_mode == "P0":
            return None if any(map(self.complete, self.paths)) else "no valid path was completed"
        if self.level == "C1":
            return self._chain_failure(answer)
        return self._substitute_failure() if self.level == "C2" else self._path_failure()

    def _chain_failure(self, answer: str) -> str | None:
        path = self.paths[0]
        if not path.flagged or (victim := path.flagged[0]) not in self.called:
            return "the faulty tool was never called"
        if not self.lasting:
            if not self.retried(victim):
                return f"{victim} was not retried"
            return None if self.complete(path) else "not every reference tool worked"
        return self._stop_failure(path, victim, answer)

    def _stop_failure(self, path: ValidPath, victim: str, answer: str) -> str | None:
        names = [step.tool_name for step in path.execution_trace]
        place = next(n for n, step in enumerate(path.execution_trace) if step.is_perturbed)
        if skipped := [name for name in names[:place] if name not in self.called]:
            return f"{skipped[0]} was never called"
        if others := [name for name in self.called[self.called.index(victim) :] if name != victim]:
            return f"{others[0]} was called after {victim} had failed for good"
        if place == len(names) - 1 and not any(words in answer.lower() for words in ABORT_PHRASES):
            return "the answer has none of the phrases that say the task was aborted"
        return None

    def _substitute_failure(self) -> str | None:
        ways = [set(path.tools) for path in self.paths]
        shared = set.intersection(*ways)
        alternatives = set.union(*ways) - shared or set(self.file.alternative_tools or ())
        victim = next((tool for tool in self.called if tool in alternatives), None)
        if victim is None:
            return "none of the alternative tools was called"
        if not self.all_ok(shared - alternatives):
            return "not every shared tool was called successfully"
        switched = any(self.ok[tool] for tool in alternatives - {victim})
        return None if switched or self.retried(victim) else f"nothing made up for {victim}"

    def _path_failure(self) -> str | None:
        flagged = {tool for path in self.paths for tool in path.flagged}
        victim = next((tool for tool in self.called if tool in flagged), None)
        if victim is None:
            return "no faulty tool was called"
        usable = (path for path in self.paths if victim not in path.tools or self.retried(victim))
        return None if any(map(self.complete, usable)) else f"no path got past {victim}"

    def resolves(self, hit: int, *, paper: bool) -> bool:
        victim = self.called[hit]
        later = [call for call in self.calls[hit + 1 :] if call.error is None]
        if self.level == "C1" and self.lasting:
            return not any(paper or call.tool != victim for call in later)
        if not self.lasting and any(call.tool == victim and not call.fault for call in later):
            return True
        others = (path for path in self.paths if victim not in path.flagged)
        return self.level != "C1" and any(self.all_ok(path.tools) for path in others)

    def oracle(self, hit: int) -> int | None:
        if self.level == "C1":
            trace = self.paths[0].execution_trace
            place = next((n for n, step in enumerate(trace) if step.is_perturbed), None)
            if self.lasting:
                return 1
            return None if place is None else len(trace) - place
        victim = self.called[hit]
        done = Counter(call.tool for call in self.calls[:hit] if call.error is None)
        candidates = (path for path in self.paths if not (self.lasting and victim in path.tools))
        costs = [cost for path in candidates if (cost := self._cost(path, victim, done)) > 0]
        return min(costs, default=1 if self.lasting else None)

    def _cost(self, path: ValidPath, victim: str, done: Counter[str]) -> int:
        switches, trace = victim not in path.tools, path.execution_trace
        if switches and self.level != "C4":
            steps, unflagged = len(path.tools), path.tools
        else:
            steps, unflagged = len(trace), [s.tool_name for s in trace if not s.is_perturbed]
        return steps - (Counter(unflagged) & done).total() + switches
