"""The call at which a chain of look-ups broke, going by results, since handles differ by run."""

from msgspec.structs import replace

from misstep.core.interpreter import Move, Walk
from misstep.core.records import Call, Misstep
from misstep.core.values import Json
from misstep.core.world import Response
from misstep.diagnosis.calls import by_agent
from misstep.diagnosis.deviations import suspects_if
from misstep.grading.evidence import Evidence, Route
from misstep.grading.facts import content, scalars
from misstep.grading.pairing import pair_up


def same_results(move: Move, evidence: Evidence) -> list[int]:
    """The agent's calls of this tool that gave the same result, handles aside."""
    if move.response is None or move.response.error is not None:
        return []
    wanted, calls = content(move.response.value), evidence.calls.items()
    alike = ((n, call) for n, call in calls if call.tool == move.step.tool and call.error is None)
    return [n for n, call in alike if content(call.value) == wanted]


def broken_stage(evidence: Evidence) -> Misstep | None:
    """Compare the first move that the agent never matched with what it did from there on."""
    moves, met = evidence.moves, _met(evidence)
    due = moves[max(met) + 1 :] if met else moves
    since = min(same_results(moves[max(met)], evidence)) if met and due else -1
    move = next(iter(due or [m for n, m in enumerate(moves) if n not in met]), None)
    if move is None:
        return None
    if early := _too_soon(move, since, evidence):
        return early
    later = {n: c for n, c in evidence.calls.items() if n > since and n not in met.values()}
    ahead = {other.step.tool for other in due[1:]} - {move.step.tool}
    went_on = next((n for n, call in later.items() if call.tool in ahead), None)
    tries = {n: call for n, call in later.items() if went_on is None or n < went_on}
    found = _compared(_with_own_handles(move, met, evidence), tries, evidence)
    if found and found.kind == "missing_call" and went_on is not None:
        came_later = any(call.tool == move.step.tool for n, call in later.items() if n > went_on)
        reason = f"{later[went_on].tool} was called without {found.needed} before it"
        kind = "wrong_order" if came_later else found.kind
        return replace(found, event=went_on, kind=kind, reason=reason)
    return found


def _met(evidence: Evidence) -> dict[int, int]:
    """For each move whose result the agent also got, the last call that gave it."""
    failed = (call for call in evidence.calls.values() if call.error)
    refused = {value for call in failed for value in scalars(call.args)}
    made = {_handle(call) for call in evidence.calls.values()}
    met: dict[int, int] = {}
    for number, move in enumerate(evidence.moves):
        if indexes := same_results(move, evidence):
            # A filter that keeps every row can be done without, unless its handle is then used.
            is_missed = _handle(move.response) in refused - made
            if not (indexes[-1] in met.values() and is_missed):
                met[number] = indexes[-1]
    return met


def _with_own_handles(move: Move, met: dict[int, int], evidence: Evidence) -> Move:
    """The move on its own, with the agent's handles in place of the reference's."""
    own = {
        _handle(evidence.moves[n].response): _handle(evidence.calls[at]) for n, at in met.items()
    }
    args = {name: (isinstance(v, str) and own.get(v)) or v for name, v in move.args.items()}
    return replace(move, args=args, after=frozenset(), needs=frozenset())


def _compared(move: Move, tries: dict[int, Call], evidence: Evidence) -> Misstep | None:
    # A call of another move's tool is that move, or a detour. It does not stand in for this one.
    others = {other.step.tool for other in evidence.moves} - {move.step.tool}
    spare = {index: call for index, call in tries.items() if call.tool not in others}
    route = Route(Walk([move]), None, pair_up([move], spare, evidence.tools))
    return next(suspects_if("includes", route, evidence), None)


def _too_soon(move: Move, since: int, evidence: Evidence) -> Misstep | None:
    """The move was tried before the one that it builds on, and never again."""
    tries = {n: call for n, call in evidence.calls.items() if call.tool == move.step.tool}
    for index, call in tries.items():
        is_last = not any(n > since and again.error is None for n, again in tries.items())
        if index < since and call.error and not call.refusal and is_last:
            reason = f"{call.tool} was called before the step that it builds on ({call.error})"
            return by_agent(index, "planning", "wrong_order", reason, call.tool)
    return None


def _handle(result: Call | Response | None) -> str | None:
    value: Json = result.value if result else None
    return str(value.get("handle", "")) if isinstance(value, dict) else None


def is_a_try(stage: Misstep, evidence: Evidence) -> bool:
    """Whether the agent went for the source and missed, as against doing something else."""
    if (call := evidence.calls.get(stage.event)) is None:
        return False
    if stage.kind != "wrong_tool" or call.error or stage.repair is None:
        return True
    return not set(scalars(call.args)).isdisjoint(scalars(stage.repair["args"]))
