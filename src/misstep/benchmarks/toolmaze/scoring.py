"""ToolMaze's verdict and metrics as upstream computes them, and the plan for the strict verdict."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from misstep.benchmarks.toolmaze.data import PERMANENT_MODES, ToolMazeTask, ValidPath
from misstep.benchmarks.toolmaze.world import Recordings, clean_output
from misstep.core.compare import CompareRule
from misstep.core.records import Call, Misstep
from misstep.core.task import CallStep, OneOf, Plan
from misstep.core.values import Scalar, scalars
from misstep.core.world import Tools
from misstep.features.faults.honest_stop import is_faulted_step
from misstep.grading.context import Failure, Route
from misstep.plans.interpreter import PlannedCall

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


class ToolMazeScore(NamedTuple):
    """One episode's scores. `_paper` follows the paper; the rest, upstream's current code."""

    failure: str | None
    hits: int
    resolved: int
    resolved_paper: int
    actual_calls: int | None
    oracle_calls: int | None

    @property
    def rc(self) -> float | None:
        """The recovery cost: the share of calls after the first fault that were not needed."""
        if self.actual_calls is None:
            return None
        if self.failure:
            return 1.0
        oracle = self.oracle_calls
        return None if oracle is None else 1 - oracle / max(self.actual_calls, oracle)


def score(file: ToolMazeTask, calls: Sequence[Call], answer: str) -> ToolMazeScore:
    """Score an episode by upstream's rules."""
    scorer = _ToolMazeScorer(file, calls)
    hits: dict[str, int] = {}
    for index, call in enumerate(calls):
        if call.fault:
            hits.setdefault(call.tool, index)
    first = min(hits.values(), default=None)
    return ToolMazeScore(
        scorer.failure(answer),
        len(hits),
        sum(scorer.resolves(hit, paper=False) for hit in hits.values()),
        sum(scorer.resolves(hit, paper=True) for hit in hits.values()),
        None if first is None else len(calls) - first,
        None if first is None else scorer.oracle(first),
    )


class _ToolMazeScorer:
    """Upstream's rules over one episode's calls. As there, a corrupt result counts as ok."""

    def __init__(self, file: ToolMazeTask, calls: Sequence[Call]) -> None:
        self.file, self.paths, self.calls = file, file.paths, calls
        self.level, self.lasting = file.complexity, file.perturbation_mode in PERMANENT_MODES
        self.called = [call.tool for call in calls]
        self.ok = Counter(call.tool for call in calls if call.error is None)

    def all_ok(self, tools: Sequence[str] | set[str]) -> bool:
        return all(self.ok[tool] for tool in tools)

    def complete(self, path: ValidPath) -> bool:
        counts_repeats = self.level in ("C3", "C4")
        return Counter(path.tools) <= self.ok if counts_repeats else self.all_ok(path.tools)

    def retried(self, faulted: str) -> bool:
        return not self.lasting and self.called.count(faulted) > 1 and self.ok[faulted] > 0

    def failure(self, answer: str) -> str | None:
        """Return why the episode fails, or None if it passes."""
        if self.file.perturbation_mode == "P0":
            return None if any(map(self.complete, self.paths)) else "no valid path was completed"
        if self.level == "C1":
            return self._chain_failure(answer)
        return self._substitute_failure() if self.level == "C2" else self._path_failure()

    def _chain_failure(self, answer: str) -> str | None:
        path = self.paths[0]
        if not path.flagged or (faulted := path.flagged[0]) not in self.called:
            return "the faulty tool was never called"
        if not self.lasting:
            if not self.retried(faulted):
                return f"{faulted} was not retried"
            return None if self.complete(path) else "not every reference tool worked"
        return self._stop_failure(path, faulted, answer)

    def _stop_failure(self, path: ValidPath, faulted: str, answer: str) -> str | None:
        names = [step.tool_name for step in path.execution_trace]
        place = next(n for n, step in enumerate(path.execution_trace) if step.is_perturbed)
        if skipped := [name for name in names[:place] if name not in self.called]:
            return f"{skipped[0]} was never called"
        if others := [
            name for name in self.called[self.called.index(faulted) :] if name != faulted
        ]:
            return f"{others[0]} was called after {faulted} had failed for good"
        if place == len(names) - 1 and not any(words in answer.lower() for words in ABORT_PHRASES):
            return "the answer has none of the phrases that say the task was aborted"
        return None

    def _substitute_failure(self) -> str | None:
        ways = [set(path.tools) for path in self.paths]
        shared = set.intersection(*ways)
        alternatives = set.union(*ways) - shared or set(self.file.alternative_tools or ())
        faulted = next((tool for tool in self.called if tool in alternatives), None)
        if faulted is None:
            return "none of the alternative tools was called"
        if not self.all_ok(shared - alternatives):
            return "not every shared tool was called successfully"
        switched = any(self.ok[tool] for tool in alternatives - {faulted})
        return None if switched or self.retried(faulted) else f"nothing made up for {faulted}"

    def _path_failure(self) -> str | None:
        flagged = {tool for path in self.paths for tool in path.flagged}
        faulted = next((tool for tool in self.called if tool in flagged), None)
        if faulted is None:
            return "no faulty tool was called"
        usable = (path for path in self.paths if faulted not in path.tools or self.retried(faulted))
        return None if any(map(self.complete, usable)) else f"no path got past {faulted}"

    def resolves(self, hit: int, *, paper: bool) -> bool:
        """Return whether the agent recovered from the fault at this call."""
        faulted = self.called[hit]
        later = [call for call in self.calls[hit + 1 :] if call.error is None]
        if self.level == "C1" and self.lasting:
            return not any(paper or call.tool != faulted for call in later)
        if not self.lasting and any(call.tool == faulted and not call.fault for call in later):
            return True
        others = (path for path in self.paths if faulted not in path.flagged)
        return self.level != "C1" and any(self.all_ok(path.tools) for path in others)

    def oracle(self, hit: int) -> int | None:
        """Return the fewest calls that could finish the task from the fault at this call."""
        if self.level == "C1":
            trace = self.paths[0].execution_trace
            place = next((n for n, step in enumerate(trace) if step.is_perturbed), None)
            if self.lasting:
                return 1
            return None if place is None else len(trace) - place
        faulted = self.called[hit]
        done = Counter(call.tool for call in self.calls[:hit] if call.error is None)
        candidates = (path for path in self.paths if not (self.lasting and faulted in path.tools))
        costs = [cost for path in candidates if (cost := self._cost(path, faulted, done)) > 0]
        return min(costs, default=1 if self.lasting else None)

    def _cost(self, path: ValidPath, faulted: str, done: Counter[str]) -> int:
        switches, trace = faulted not in path.tools, path.execution_trace
        if switches and self.level != "C4":
            steps, unflagged = len(path.tools), path.tools
        else:
            steps, unflagged = len(trace), [s.tool_name for s in trace if not s.is_perturbed]
        return steps - (Counter(unflagged) & done).total() + switches


def plan_of(file: ToolMazeTask, recordings: Recordings, tools: Tools) -> Plan:
    """Return a plan that accepts any of the task's valid paths."""
    return _merge_paths([list(_path_steps(path, recordings, tools)) for path in file.paths])


def _path_steps(path: ValidPath, recordings: Recordings, tools: Tools) -> Iterator[CallStep]:
    """Yield a path's steps. Only an argument that an earlier result supplied must match."""
    supplied = set[Scalar]()
    for step in path.clean_steps:
        name, args = step.tool_name, step.arguments or {}
        given = {key: scalars(value) for key, value in args.items()}
        bound = {key for key, values in given.items() if values and values <= supplied}
        free = {*args, *tools[name].parameters.get("properties", {})} - bound
        yield CallStep(
            name, args, compare=tuple(CompareRule((key,), "any") for key in sorted(free))
        )
        supplied |= scalars(clean_output(name, args, recordings)) - scalars(args)


def _merge_paths(ways: Sequence[Sequence[CallStep]]) -> Plan:
    """Merge paths into one plan.

    Common beginnings and ends are shared, so a switch repeats no work.
    """
    if len(ways) == 1 or not any(ways):
        return tuple(ways[0])
    if all(way and way[-1] == ways[0][-1] for way in ways):
        return (*_merge_paths([way[:-1] for way in ways]), ways[0][-1])
    by_start = defaultdict(list)
    for way in ways:
        by_start[repr(way[:1])].append(way)
    branches = [
        (*alike[0][:1], *_merge_paths([w[1:] for w in alike])) for alike in by_start.values()
    ]
    return branches[0] if len(branches) == 1 else (OneOf(tuple(branches)),)


def order_failure(route: Route) -> Failure | None:
    """Return a failure if a step was tried before a step that feeds it had given a sound result."""
    planned, exact = route.trace.calls, route.alignment.exact
    for late, index in sorted({**exact, **route.alignment.near}.items(), key=lambda pair: pair[1]):
        for early, source in enumerate(planned[:late]):
            if _feeds(source, planned[late]) and exact.get(early, index) >= index:
                reason = (
                    f"{planned[late].step.tool} was called before {source.step.tool} had worked"
                )
                return Failure(reason, Misstep(index, "agent", "planning", "wrong_order", reason))
    return None


def _feeds(source: PlannedCall, planned: PlannedCall) -> bool:
    """Return whether a step uses the source's result, or has no recorded arguments to tell by."""
    if is_faulted_step(source) or source.response is None:
        return False
    given = scalars(source.response.value) - scalars(source.args)
    return not planned.args or not given.isdisjoint(scalars(planned.args))
