"""What is wrong with a call of the right tool."""

from misstep.core.compare import Change
from misstep.core.interpreter import Move
from misstep.core.paths import dotted
from misstep.core.records import Call, Misstep
from misstep.core.values import MISSING, brief, call_text, type_name
from misstep.diagnosis.calls import by_agent, refused_call
from misstep.grading.evidence import Evidence
from misstep.grading.pairing import argument_differences, same_arguments


def wrong_call(move: Move, index: int, evidence: Evidence) -> Misstep:
    call = evidence.calls[index]
    if suspect := refused_call(index, call):
        return suspect
    if same_arguments(move, call, evidence.tools):
        return _failed_call(index, call)
    first, *others = argument_differences(move, call, evidence.tools)
    name = str(first.path[0])
    wanted, given = move.args.get(name), call.args.get(name, MISSING)
    # An item put into a list, or left out of it, moves all those after it.
    is_shifted = bool(others) or MISSING in (first.before, first.after)
    if is_shifted and isinstance(wanted, list) and isinstance(given, list):
        first = Change((name,), wanted, given)
    elif given is MISSING:  # its default was compared, which the agent never wrote
        first = Change((name,), wanted, MISSING)
    kind, problem = _problem(first)
    if also := sorted({str(change.path[0]) for change in others} - {name}):
        problem += f" (also wrong: {', '.join(also)})"
    return by_agent(index, "arguments", kind, f"{call.tool} {problem}", f"{call.tool}.{name}")


def _failed_call(index: int, call: Call) -> Misstep:
    """The plan accepts the arguments, and yet the call did not work."""
    if call.refusal == "invalid_arguments":  # in a place where the plan allows any value
        return by_agent(index, "arguments", "invalid_arguments", str(call.error), call.tool)
    problem = f"failed ({call.error})" if call.error else "gave a corrupt result"
    reason = f"{call_text(call.tool, call.args)} {problem}, and was never made good"
    return by_agent(index, "error_handling", "unrecovered_error", reason, call.tool)


def _problem(change: Change) -> tuple[str, str]:
    """The kind of misstep, and the words that follow the tool's name in its reason."""
    name, wanted, given = dotted(change.path), brief(change.before), brief(change.after)
    if change.after is MISSING:
        return "missing_argument", f"was not given {name}; the task needs {wanted}"
    if change.before is MISSING:
        return "unexpected_argument", f"was given {name}={given}, which the task does not call for"
    if isinstance(change.before, list) and isinstance(change.after, list):
        faults = []
        if surplus := [item for item in change.after if item not in change.before]:
            faults.append(f"should not hold {brief(surplus)}")
        if lacking := [item for item in change.before if item not in change.after]:
            faults.append(f"lack {brief(lacking)}")
        if faults:
            return "wrong_value", f"was given {name} that {' and '.join(faults)}"
    kind = "wrong_value" if type_name(change.before) == type_name(change.after) else "wrong_type"
    return kind, f"was given {name}={given}; the task needs {wanted}"
