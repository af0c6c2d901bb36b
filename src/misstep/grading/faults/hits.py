"""The calls that met a fault, and the moves of a plan that they spoil."""

from misstep.core.faults import is_lasting
from misstep.core.interpreter import Move
from misstep.core.records import Call
from misstep.grading.evidence import Evidence
from misstep.grading.pairing import landed, same_arguments


def hits_in(evidence: Evidence) -> dict[int, Call]:
    return {index: call for index, call in evidence.calls.items() if call.fault}


def spoiler(move: Move, hits: list[Call], evidence: Evidence) -> Call | None:
    """The faulted call that stands in this move's way, unless the agent got past it."""
    tool, tools = move.step.tool, evidence.tools
    found = [call for call in hits if call.tool == tool and _reaches(call, move, evidence)]
    if not found or any(
        call.tool == tool
        and (landed(call) or (call.fault is None and call.refusal is None))
        and same_arguments(move, call, tools)
        for call in evidence.calls.values()
    ):
        return None
    return max(found, key=is_lasting)


def _reaches(call: Call, move: Move, evidence: Evidence) -> bool:
    """A lasting fault holds for any arguments, unless the task narrows it with `when`."""
    if not is_lasting(call):
        return same_arguments(move, call, evidence.tools)
    own = [f for f in evidence.task.faults if f.tool == call.tool and f.covers(call.args)]
    return not own or any(fault.covers(move.args) for fault in own)
