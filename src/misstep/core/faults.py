"""The faults that can be injected into a tool."""

from msgspec import Struct

from misstep.core.errors import Invalid, Location
from misstep.core.values import Json
from misstep.core.world import Tools


class FaultSpec(Struct, frozen=True):
    tool: str
    kind: str


def parse_faults(data: Json, tools: Tools, at: Location) -> tuple[FaultSpec, ...]:
    """Read a task's `faults`."""
    raise Invalid(at, "faults are not supported")
