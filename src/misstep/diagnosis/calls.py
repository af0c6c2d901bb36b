"""What can be said of one call: that it was unreadable, unwanted, too early or harmless."""

from misstep.core.paths import dotted, lookup
from misstep.core.records import Call, Category, Misstep
from misstep.core.values import call_text
from misstep.grading.calls import wrote
from misstep.grading.evidence import Evidence, Route

# Wrong calls, missing calls and so on: this many of each sort are examined, the earliest first.
# Each takes a pass over the episode, and only the first misstep is sought.
MAX_SUSPECTS = 50


def by_agent(event: int, category: Category, kind: str, reason: str, subject: str = "") -> Misstep:
    return Misstep(event, "agent", category, kind, reason, subject=subject)


def last_event(evidence: Evidence) -> int:
    return max(len(evidence.episode.events) - 1, 0)


def attempts(route: Route) -> dict[int, int]:
    """For each move that the agent tried, well or badly, the index of its call."""
    return route.pairing.exact | route.pairing.near


def is_same_call(one: Call, other: Call) -> bool:
    return one.tool == other.tool and one.args == other.args


def spoils(call: Call, route: Route, evidence: Evidence) -> bool:
    """Whether something that the call changed ends up other than the reference leaves it."""
    paths = [dotted(change.path) for change in call.changes] if route.state else []
    return any(lookup(route.state, path) != lookup(evidence.final, path) for path in paths)


def left_no_trace(index: int, evidence: Evidence) -> bool:
    """Whether a write outside the plan changed only what ends up as the reference leaves it."""
    call, route = evidence.calls[index], evidence.route
    if not call.changes or route is None or route.state is None:
        return False
    return not spoils(call, route, evidence) and index not in route.pairing.exact.values()


def refused_call(index: int, call: Call) -> Misstep | None:
    """The misstep of a call that could not even be read."""
    if call.refusal == "unknown_tool":
        return by_agent(index, "tool_selection", "unknown_tool", str(call.error))
    if call.refusal == "cut_off":
        return Misstep(index, "server", "arguments", "cut_off", f"{call.tool}: {call.error}")
    if call.refusal == "malformed":
        return by_agent(index, "arguments", "malformed_arguments", f"{call.tool}: {call.error}")
    return None


def unwanted_call(index: int, evidence: Evidence) -> Misstep:
    call = evidence.calls[index]
    text = call_text(call.tool, call.args)
    if not wrote(call):
        reason = f"{text} is not part of the task"
        extra = by_agent(index, "tool_selection", "extra_call", reason, call.tool)
        return refused_call(index, call) or extra
    for earlier, made in evidence.calls.items():
        if earlier < index and wrote(made) and is_same_call(made, call):
            reason = f"{text} was done a second time, after step {earlier}"
            return by_agent(index, "state", "repeated_write", reason, call.tool)
    reason = f"{text} made a change that the task does not call for"
    return by_agent(index, "tool_selection", "unwanted_write", reason, call.tool)


def too_early(index: int, blocked: Call, evidence: Evidence) -> Misstep:
    """A write after which a call that the task needs is refused."""
    call = evidence.calls[index]
    reason = (
        f"{call_text(call.tool, call.args)} came too early: "
        f"after it, {call_text(blocked.tool, blocked.args)} fails ({blocked.error})"
    )
    return Misstep(index, "agent", "planning", "premature_write", reason, blocked.tool, call.tool)
