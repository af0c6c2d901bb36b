"""The kinds of fault that can be injected into a tool, and reading them from `--faults` and tasks."""

import re
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Struct

from misstep.core.compare import json_equal
from misstep.core.errors import DocumentError, InputError, Location, unknown
from misstep.core.records import NO_FAULT, Call
from misstep.core.schema import with_defaults
from misstep.core.validation import InputRecord, Seconds, as_list, as_mapping, check_keys, parse_as
from misstep.core.values import Json, JsonObject
from misstep.core.world import Tools, ToolSpec

# The `stop` of an episode that was not played, because its fault fits none of the task's calls.
NOT_APPLICABLE = "not_applicable"


class DoesNotApply(Exception):
    """The episode's fault condition cannot be set up fairly on its task."""


class FaultKind(NamedTuple):
    signal: Literal["error", "garbled", "corrupt"]  # what the caller gets
    lasting: bool = False
    aims_at: Literal["any", "reads", "writes"] = "any"  # where `--faults` may put it

    def fits(self, tool: ToolSpec) -> bool:
        return tool.actor == "agent" and self.aims_at != ("reads" if tool.writes else "writes")


FAULT_KINDS = {
    "P1": FaultKind("error"),
    "P2": FaultKind("error", lasting=True),
    "P3": FaultKind("corrupt", aims_at="reads"),
    "P4": FaultKind("corrupt", lasting=True, aims_at="reads"),
    "lost-reply": FaultKind("error", aims_at="writes"),
    "timeout": FaultKind("error"),
    "rate-limit": FaultKind("error"),
    "empty": FaultKind("garbled", aims_at="reads"),
    "malformed": FaultKind("garbled", aims_at="reads"),
    "denied": FaultKind("error", lasting=True),
}


class FaultSpec(Struct, frozen=True):
    """A fault on one tool. The seed chooses whatever is left out."""

    tool: str
    kind: str
    times: int = 1  # how many calls a passing fault spoils
    when: JsonObject = {}  # only calls with these arguments
    status: int | None = None
    message: str | None = None
    retry_after: float | None = None  # calls fail until this many seconds have passed
    defaults: JsonObject = {}  # what the arguments in `when` are if a call leaves them out

    def covers(self, args: JsonObject) -> bool:
        args = self.defaults | args
        return all(
            name in args and json_equal(value, args[name]) for name, value in self.when.items()
        )


def is_lasting(call: Call) -> bool:
    return (
        call.fault is not None
        and call.fault.kind in FAULT_KINDS
        and FAULT_KINDS[call.fault.kind].lasting
    )


def is_corrupt(call: Call) -> bool:
    return call.fault is not None and call.fault.kind in ("P3", "P4")


def retry_hint(seconds: float) -> str:
    return f"Retry after {seconds:.10g} s."


def hinted_wait(error: str | None) -> float:
    """The seconds that an injected error asks the caller to wait."""
    hint = re.search(r"Retry after ([\d.e-]+) s\.$", error or "")
    return float(hint[1]) if hint else 0.0


def parse_conditions(text: str | None) -> list[str]:
    """Read `--faults`."""
    if text is None:
        return [NO_FAULT]
    known = {kind.casefold(): kind for kind in (NO_FAULT, *FAULT_KINDS)}
    names = [name.strip() for name in text.split(",") if name.strip()] or [text]
    for name in names:
        if name.casefold() not in known:
            raise InputError(f"--faults: {unknown('fault kind', name, known.values())}")
    return list(dict.fromkeys(known[name.casefold()] for name in names))


class _FaultShape(InputRecord):
    tool: str
    kind: str
    times: Annotated[int, msgspec.Meta(ge=1, le=1000)] | None = None
    when: JsonObject | None = None
    status: Annotated[int, msgspec.Meta(ge=400, le=599)] | None = None
    message: str | None = None
    retry_after: Seconds | None = None


def parse_faults(data: Json, tools: Tools, at: Location) -> tuple[FaultSpec, ...]:
    """Read a task's `faults`."""
    faults = (_parse_fault(item, tools, (*at, n)) for n, item in enumerate(as_list(data)))
    return tuple(fault for fault in faults if fault.kind != NO_FAULT)


def _parse_fault(data: Json, tools: Tools, at: Location) -> FaultSpec:
    fault = parse_as(
        as_mapping(data, "a fault, such as {tool: refund, kind: P1},", at), _FaultShape, at
    )
    offered = [name for name, spec in tools.items() if spec.actor == "agent"]
    if fault.tool not in offered:
        raise DocumentError((*at, "tool"), unknown("tool", fault.tool, offered))
    if fault.kind not in (NO_FAULT, *FAULT_KINDS):
        raise DocumentError(
            (*at, "kind"), unknown("fault kind", fault.kind, (NO_FAULT, *FAULT_KINDS))
        )
    if parameters := tools[fault.tool].parameters.get("properties"):
        check_keys(fault.when or {}, parameters, (*at, "when"))
    _reject_unused_keys(fault, at)
    return FaultSpec(
        fault.tool,
        fault.kind,
        fault.times or 1,
        fault.when or {},
        fault.status,
        fault.message,
        fault.retry_after,
        with_defaults(fault.tool, {}, tools) if fault.when else {},
    )


def _reject_unused_keys(fault: _FaultShape, at: Location) -> None:
    kind = FAULT_KINDS.get(fault.kind, FaultKind("error"))
    for key in ("times", "retry_after") if kind.lasting else ():
        if getattr(fault, key) is not None:
            raise DocumentError((*at, key), f"{fault.kind} never passes, so it takes no {key}")
    for key in ("status", "message", "retry_after") if kind.signal != "error" else ():
        if getattr(fault, key) is not None:
            raise DocumentError((*at, key), f"{fault.kind} gives no error, so it takes no {key}")
