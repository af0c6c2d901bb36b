"""A task, and the small description from which any worker can run an episode of it."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from misstep.core.errors import Location
from misstep.core.faults import FaultSpec
from misstep.core.plan import Plan
from misstep.core.records import NO_FAULT, Attachment
from misstep.core.values import Json

# The values of the tag `mode`.
CONVERSATION, SOLO = "conversation", "solo"
# Ends the id of a task played solo, in a run that also plays it with its user.
SOLO_TWIN = "@solo"
# The same for a task played with unfamiliar tools.
UNFAMILIAR_TWIN = "@unfamiliar"

Match = Literal["effects", "includes", "in_order", "unordered", "exact"]


class User(Struct, frozen=True, kw_only=True):
    """Who the agent is talking to."""

    goal: str = ""
    persona: str = ""
    knows: Mapping[str, Json] = {}  # facts that are given only when asked for
    replies: tuple[str, ...] | None = None  # said in order, whatever the agent says
    cues: Mapping[str, tuple[str, ...]] = {}  # more words that ask for a fact, or for a user's tool
    needs_model: bool = False  # there is nothing for a script to go by


class Task(Struct, frozen=True, kw_only=True):
    id: str
    prompt: str = ""
    attachments: tuple[Attachment, ...] = ()
    history: tuple[tuple[str, str], ...] = ()  # the user's and the agent's words before the prompt
    instructions: str = ""  # added to the suite's
    tools: tuple[str, ...] | None = None  # its own, where they are not the whole suite's
    user: User | None = None
    solo: bool = False  # the user is away: the prompt is a ticket, and all tools are the agent's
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
