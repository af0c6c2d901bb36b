"""Finer kinds for missteps in choosing a tool: TRAJECT-Bench's four, and retrieval misses."""

from msgspec.structs import replace

from misstep.core.interpreter import Move
from misstep.core.records import Call, Misstep
from misstep.core.values import call_text
from misstep.core.world import ToolSpec
from misstep.diagnosis.calls import MAX_SUSPECTS
from misstep.diagnosis.likeness import Likeness
from misstep.grading.evidence import Evidence, Route
from misstep.grading.retrieval import withheld_from

SIMILAR = 0.2  # docs/large-tool-sets.md says how often tools reach these
RELATED = 0.1

_CHOICES = ("wrong_tool", "extra_call", "unknown_tool")
# What an agent that lacks a tool is driven to, besides picking another.
_SHORTFALLS = ("missing_call", "early_stop", "wrong_refusal", "wrong_answer", "step_limit", "loop")


def refine(misstep: Misstep, evidence: Evidence) -> Misstep:
    route, call = evidence.route, evidence.calls.get(misstep.event)
    if route is None or misstep.blame != "agent":
        return misstep
    withheld = withheld_from(evidence)
    if call and call.tool in withheld:
        return _retrieval_miss(misstep, call.tool)
    if withheld and misstep.kind in _SHORTFALLS:
        first = next(move.step.tool for move in route.walk.moves if move.step.tool in withheld)
        return _retrieval_miss(misstep, first)
    if call is None or misstep.kind not in _CHOICES:
        return misstep
    likeness = Likeness(evidence.tools)
    move = _replacements(route, evidence, likeness).get(misstep.event)
    if move and move.step.tool in withheld:
        return _retrieval_miss(misstep, move.step.tool)
    if call.tool not in evidence.tools or call.refusal == "unknown_tool":
        return misstep
    if move:
        return _wrong_choice(misstep, call, move, evidence.tools[call.tool], likeness)
    if misstep.kind == "extra_call" and route.walk.moves:
        return _redundant(misstep, call, route, likeness)
    return misstep


def _retrieval_miss(misstep: Misstep, needed: str) -> Misstep:
    reason = f"the task needs {needed}, which the pool did not offer; try a higher --top-k"
    missed = replace(misstep, blame="task", category="tool_selection", kind="retrieval_miss")
    return replace(missed, reason=reason, needed=needed, subject=needed)


def _replacements(route: Route, evidence: Evidence, likeness: Likeness) -> dict[int, Move]:
    """For each call that stands in for a move that was never made, that move. Likest pair first."""
    moves, calls = route.walk.moves, evidence.calls
    planned = {move.step.tool for move in moves}
    spare = [index for index in route.pairing.extra if calls[index].tool not in planned]
    missing = [number for number in route.pairing.missing if moves[number].step.actor == "agent"]
    candidates = sorted(
        (-likeness.between(calls[index].tool, moves[number].step.tool), index, number)
        for index in spare[:MAX_SUSPECTS]
        for number in missing[:MAX_SUSPECTS]
    )
    paired: dict[int, int] = {}
    for _, index, number in candidates:
        if index not in paired and number not in paired.values():
            paired[index] = number
    return {index: moves[number] for index, number in paired.items()}


def _wrong_choice(
    misstep: Misstep, call: Call, move: Move, chosen: ToolSpec, likeness: Likeness
) -> Misstep:
    needed = move.step.tool
    if likeness.between(call.tool, needed) < SIMILAR:
        kind, why = "misread_intent", "which does something else"
    elif unplaced := _without_a_place(move, call, chosen):
        kind, why = "ignored_parameters", f"which takes the {', '.join(unplaced)} that it cannot"
    else:
        kind, why = "similar_tool", "which reads much like it"
    reason = f"{call_text(call.tool, call.args)} was called; the task needs {needed}, {why}"
    return replace(misstep, kind=kind, reason=reason, needed=needed)


def _without_a_place(move: Move, call: Call, chosen: ToolSpec) -> list[str]:
    """The needed arguments that the chosen tool has no parameter for, under any name."""
    takes = chosen.parameters.get("properties")
    if takes is None:  # its parameters are not known
        return []
    passed = {str(value).casefold() for name, value in call.args.items() if name in takes}
    lost = [n for n, v in move.args.items() if n not in takes and str(v).casefold() not in passed]
    # A parameter of its own that was given some other value may be the same one, renamed.
    wanted = {str(value).casefold() for value in move.args.values()}
    renamed = [
        name
        for name, value in call.args.items()
        if name in takes and name not in move.args and str(value).casefold() not in wanted
    ]
    return lost if len(lost) > len(renamed) else []


def _redundant(misstep: Misstep, call: Call, route: Route, likeness: Likeness) -> Misstep:
    planned = [move.step.tool for move in route.walk.moves]
    nearest = max(planned, key=lambda tool: likeness.between(call.tool, tool))
    text = call_text(call.tool, call.args)
    if likeness.between(call.tool, nearest) >= RELATED:
        reason = f"{text} was not needed; the task calls for {nearest}, and no more of its kind"
        return replace(misstep, kind="redundant_related", reason=reason)
    return replace(misstep, kind="redundant_unrelated", reason=f"{text} is no part of the task")
