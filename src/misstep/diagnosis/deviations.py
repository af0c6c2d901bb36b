"""Where an episode's calls leave the reference's route: wrong, missing, unwanted or too early."""

from collections.abc import Iterator
from itertools import islice, product

from msgspec.structs import replace

from misstep.core.compare import differences
from misstep.core.interpreter import Move
from misstep.core.leaves import Scalar, scalars
from misstep.core.records import Misstep, Note
from misstep.core.tasks import Match
from misstep.diagnosis.arguments import wrong_call
from misstep.diagnosis.calls import (
    MAX_SUSPECTS,
    attempts,
    by_agent,
    left_no_trace,
    too_early,
    unwanted_call,
)
from misstep.diagnosis.skipped import missing_call
from misstep.grading.calls import changes_something, is_unbound, is_write, out_of_order, wrote
from misstep.grading.evidence import Evidence, Route
from misstep.grading.pairing import following, same_arguments


def call_suspects(route: Route, evidence: Evidence) -> Iterator[Misstep]:
    """The calls that matter to the check, in no order. A harmless detour is not among them."""
    match, moves, pairing = evidence.task.match, route.walk.moves, route.pairing
    matter, stand_ins = _moves_that_matter(route, evidence), set[int]()
    botched = sorted(matter & pairing.near.keys(), key=pairing.near.__getitem__)
    missing = sorted(matter - pairing.near.keys())
    for number in sorted(botched[:MAX_SUSPECTS] + missing[:MAX_SUSPECTS]):
        if number in pairing.near:
            yield from _botched(number, route, evidence)
        else:
            suspect = missing_call(number, stand_ins, route, evidence)
            stand_ins.add(suspect.event)
            yield with_due(suspect, moves[number])
    # A write is no less unwanted for resembling a move that the reference makes in vain.
    in_vain = [i for n, i in pairing.near.items() if n not in matter and evidence.calls[i].changes]
    spare = (index for index in (*pairing.extra, *in_vain) if index not in stand_ins)
    for index in islice((i for i in spare if _is_unwanted(i, evidence)), MAX_SUSPECTS):
        yield unwanted_call(index, evidence)
    if len(moves) > 1 and match not in ("includes", "unordered"):
        yield from _swapped(route, evidence)


def _is_unwanted(index: int, evidence: Evidence) -> bool:
    """Whether a call that is no part of the plan counts against the episode."""
    if (match := evidence.task.match) != "effects":
        return match in ("unordered", "exact")
    return wrote(evidence.calls[index]) and not left_no_trace(index, evidence)


def suspects_if(match: Match, route: Route, evidence: Evidence) -> Iterator[Misstep]:
    """The suspects that there would be if the task compared its calls in this way."""
    return call_suspects(route, replace(evidence, task=replace(evidence.task, match=match)))


def with_due(suspect: Misstep, move: Move) -> Misstep:
    """A suspect carries the call that was due, until a replay has tried it."""
    return replace(suspect, repair={"tool": move.step.tool, "args": move.args})


def _botched(number: int, route: Route, evidence: Evidence) -> Iterator[Misstep]:
    move, index = route.walk.moves[number], route.pairing.near[number]
    call = evidence.calls[index]
    # Meeting an injected fault is no misstep; grading/recovery judges what came next.
    if is_unbound(move) or (call.fault and same_arguments(move, call, evidence.tools)):
        return
    suspect = wrong_call(move, index, evidence)
    blocker = _blocker(number, route, evidence) if suspect.kind == "unrecovered_error" else None
    yield blocker or with_due(suspect, move)


def _blocker(number: int, route: Route, evidence: Evidence) -> Misstep | None:
    """The right call was refused. Was that for the order in which the calls were made?"""
    moves, tried = route.walk.moves, attempts(route)
    move, refused = moves[number], tried[number]
    call = evidence.calls[refused]
    if overtaken := [n for n in move.after if tried.get(n, -1) > refused]:
        first = moves[min(overtaken)].step.tool
        reason = f"{call.tool} was called before {first}, and failed ({call.error})"
        return by_agent(refused, "planning", "wrong_order", reason, call.tool)
    for index in sorted(tried[later] for later in following(moves, number) if later in tried):
        made = evidence.calls[index]
        if index < refused and wrote(made) and scalars(made.args) & scalars(move.args):
            note = Note(refused, "refused, as it came too late")
            return replace(too_early(index, call, evidence), evidence=(note,))
    return None


def _swapped(route: Route, evidence: Evidence) -> Iterator[Misstep]:
    """Calls made before one that they must follow. For `effects`, only writes have an order."""
    tried = attempts(route)
    for early, late in out_of_order(route):
        first, second = route.walk.moves[early], route.walk.moves[late]
        both_write = is_write(first, evidence) and is_write(second, evidence)
        if evidence.task.match != "effects" or both_write:
            tool = second.step.tool
            reason = f"{tool} was called before {first.step.tool}, and must come after it"
            yield by_agent(tried[late], "planning", "wrong_order", reason, tool)


def _moves_that_matter(route: Route, evidence: Evidence) -> set[int]:
    moves = route.walk.moves
    unmet = {number for number in range(len(moves)) if number not in route.pairing.exact}
    if evidence.task.match != "effects":
        return unmet
    if not changes_something(route, evidence):  # then a change is the failure, if there is one
        has_changed = any(differences(evidence.start, evidence.final, evidence.compare))
        return set() if has_changed else unmet
    # Any route is allowed, so a look-up counts only if a write that went wrong depended on it.
    matter = {number for number in unmet if is_write(moves[number], evidence) or route.walk.blind}
    if matter == unmet:
        return matter
    for number in sorted(unmet, reverse=True):
        if number in matter:
            sources = moves[number].needs & unmet
            matter |= {source for source in sources if _misled(source, number, route, evidence)}
    return matter | _first_uses(matter, route, evidence)


def _misled(source: int, dependant: int, route: Route, evidence: Evidence) -> bool:
    """Whether a move went wrong for want of the look-up that feeds it."""
    pairing = route.pairing
    if source not in pairing.near:  # it was skipped, unless another look-up took its place
        spare = (evidence.calls[index] for index in pairing.extra)
        return not any(call.error is None and not call.writes for call in spare)
    if dependant not in pairing.near:
        return True
    # A look-up with other arguments did its job if it showed what the next call lacked.
    _, lacking = _slip(dependant, route, evidence)
    response = route.walk.moves[source].response
    needed = lacking & scalars(response.value if response else None)
    return not (needed and needed <= scalars(evidence.calls[pairing.near[source]].value))


def _first_uses(matter: set[int], route: Route, evidence: Evidence) -> set[int]:
    """The moves whose calls had the same wrong value as a later one that matters."""
    near = route.pairing.near
    slips = {number: _slip(number, route, evidence) for number in near}
    latest: dict[tuple[Scalar, Scalar], int] = {}  # by the wrong value and the one that was due
    for later in sorted(matter & near.keys(), key=near.__getitem__):
        latest |= dict.fromkeys(product(*slips[later]), near[later])
    return {
        number
        for number, slip in slips.items()
        if any(latest.get(pair, -1) > near[number] for pair in product(*slip))
    }


def _slip(number: int, route: Route, evidence: Evidence) -> tuple[set[Scalar], set[Scalar]]:
    """The values that the move's call had and should not, and those that it lacked."""
    given = scalars(evidence.calls[route.pairing.near[number]].args)
    wanted = scalars(route.walk.moves[number].args)
    return given - wanted, wanted - given
