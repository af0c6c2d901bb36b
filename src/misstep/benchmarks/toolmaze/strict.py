"""A task's valid paths as a plan, and the order that upstream's verdict leaves unchecked."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from misstep.benchmarks.toolmaze.files import TaskFile, ValidPath
from misstep.benchmarks.toolmaze.world import Recordings, clean_output
from misstep.core.compare import Loosen
from misstep.core.interpreter import Move
from misstep.core.leaves import Scalar, scalars
from misstep.core.plan import CallStep, OneOf, Plan
from misstep.core.records import Misstep
from misstep.core.world import Tools
from misstep.grading.evidence import Failure, Route
from misstep.grading.faults.gaps import fell_through


def plan_of(file: TaskFile, recordings: Recordings, tools: Tools) -> Plan:
    return _merged([list(_calls(path, recordings, tools)) for path in file.paths])


def _calls(path: ValidPath, recordings: Recordings, tools: Tools) -> Iterator[CallStep]:
    """Only an argument that an earlier result supplied must match: the files bind no other."""
    supplied = set[Scalar]()
    for step in path.clean_steps:
        name, args = step.tool_name, step.arguments or {}
        given = {key: scalars(value) for key, value in args.items()}
        bound = {key for key, values in given.items() if values and values <= supplied}
        free = {*args, *tools[name].parameters.get("properties", {})} - bound
        yield CallStep(name, args, compare=tuple(Loosen((key,), "any") for key in sorted(free)))
        supplied |= scalars(clean_output(name, args, recordings)) - scalars(args)


def _merged(ways: Sequence[Sequence[CallStep]]) -> Plan:
    """Share the paths' common beginnings and ends, so that a switch repeats no work."""
    if len(ways) == 1 or not any(ways):
        return tuple(ways[0])
    if all(way and way[-1] == ways[0][-1] for way in ways):
        return (*_merged([way[:-1] for way in ways]), ways[0][-1])
    by_start = defaultdict(list)
    for way in ways:
        by_start[repr(way[:1])].append(way)
    branches = [(*alike[0][:1], *_merged([w[1:] for w in alike])) for alike in by_start.values()]
    return branches[0] if len(branches) == 1 else (OneOf(tuple(branches)),)


def order_failure(route: Route) -> Failure | None:
    """A step may be tried only after each step that feeds it has given a sound result."""
    moves, exact = route.walk.moves, route.pairing.exact
    for late, index in sorted({**exact, **route.pairing.near}.items(), key=lambda pair: pair[1]):
        for early, source in enumerate(moves[:late]):
            if _feeds(source, moves[late]) and exact.get(early, index) >= index:
                reason = f"{moves[late].step.tool} was called before {source.step.tool} had worked"
                return Failure(reason, Misstep(index, "agent", "planning", "wrong_order", reason))
    return None


def _feeds(source: Move, move: Move) -> bool:
    """With no recorded arguments to go by, the recorded order stands."""
    if fell_through(source) or source.response is None:
        return False
    given = scalars(source.response.value) - scalars(source.args)
    return not move.args or not given.isdisjoint(scalars(move.args))
