"""The calls that met a fault, and the moves of a plan that they spoil."""

from misstep.core.faults import FaultSpec, is_lasting
from misstep.core.interpreter import Move
from misstep.core.records import Call
from misstep.core.values import JsonObject
from misstep.grading.evidence import Evidence
from misstep.grading.pairing import landed, same_arguments


def hits_in(evidence: Evidence) -> dict[int, Call]:
    return {index: call for index, call in evidence.calls.items() if call.fault}


def own_faults(call: Call, evidence: Evidence) -> list[FaultSpec]:
    """Those of the task's own faults that could land on this call."""
    faults = evidence.task.faults
    return [fault for fault in faults if fault.tool == call.tool and fault.covers(call.args)]


def would_meet(args: JsonObject, hit: Call, evidence: Evidence) -> bool:
    """Whether the hit's fault lands on these arguments too; a task's `when` spares others."""
    own = own_faults(hit, evidence)
    return not own or any(fault.covers(args) for fault in own)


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
    if is_lasting(call):
        return would_meet(move.args, call, evidence)
    return same_arguments(move, call, evidence.tools)
