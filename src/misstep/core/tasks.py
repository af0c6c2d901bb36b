"""A task, and the small description from which any worker can run an episode of it."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from misstep.core.errors import Location
from misstep.core.faults import FaultSpec
from misstep.core.plan import Plan
from misstep.core.records import NO_FAULT, Attachment
from misstep.core.values import Json

Match = Literal["effects", "includes", "in_order", "unordered", "exact"]


class Task(Struct, frozen=True, kw_only=True):
    id: str
    prompt: str = ""
    attachments: tuple[Attachment, ...] = ()
    tags: Mapping[str, str] = {}
    state: tuple[tuple[Location, Json], ...] = ()  # changes to the suite's starting state
    plan: Plan | None = None  # the reference solution
    match: Match = "effects"
    expect: Mapping[str, Any] = {}  # each check's name, with its parsed settings
    faults: tuple[FaultSpec, ...] = ()  # injected in every episode of it
    max_steps: int | None = None
    data: Any = None  # whatever else its suite needs to play or grade it


class Ticket(Struct, frozen=True):
    """Which episode: one trial of one task under one fault condition."""

    task: str
    trial: int = 0
    faults: str = NO_FAULT
