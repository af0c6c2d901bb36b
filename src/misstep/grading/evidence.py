"""What checks are given, and what they give back."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from misstep.core.chat import Models
from misstep.core.compare import Rules
from misstep.core.errors import Location
from misstep.core.frozen import Snapshot
from misstep.core.interpreter import Walk
from misstep.core.records import Call, Episode, Message, Misstep, messages_in
from misstep.core.settings import Settings
from misstep.core.tasks import Task
from misstep.core.values import Json
from misstep.core.world import Tools, WorldKind


class Pairing(Struct):
    """Which event, by index, answers which move of the reference."""

    exact: dict[int, int]  # the same tool and arguments, and it worked
    near: dict[int, int]  # only the same tool
    missing: list[int]  # moves with no event
    extra: list[int]  # the agent's calls that answer no move, justified recovery aside
    ordered: bool  # every move has an exact event, in an order that the plan allows


class Route(Struct):
    """One way through the reference plan, lined up against the episode."""

    walk: Walk
    state: Snapshot | None  # what it leaves; None in a live world, where it is never run
    pairing: Pairing


class Evidence(Struct, kw_only=True):
    task: Task
    episode: Episode
    calls: dict[int, Call]  # by event index
    tools: Tools
    kind: WorldKind
    start: Snapshot
    final: Snapshot
    compare: Rules
    settings: Settings
    models: Models
    route: Route | None = None  # the closest one, if the task has a plan

    @property
    def said(self) -> list[Message]:
        """The agent's own messages, without those that the task's history put in its mouth."""
        own = self.episode.events[2 * len(self.task.history) :]
        return [message for _, message in messages_in(own, "agent")]

    @property
    def answer(self) -> str:
        """The agent's last words to the user."""
        return next((m.text for m in reversed(self.said) if m.text.strip() and not m.aside), "")


class Failure(Struct, frozen=True):
    """Why a check failed, and the step to blame if the check can tell by itself."""

    reason: str
    suspect: Misstep | None = None


class Grade(Struct):
    """A suite's judgement of one episode. It passes if no check has a failure."""

    checks: dict[str, Failure | None]
    metrics: dict[str, float] = {}
    weights: dict[str, float] = {}
    tags: dict[str, str] = {}
    ungraded: str | None = None  # why the episode is not scored at all


class Scope(NamedTuple):
    """What a check's settings may refer to."""

    tools: Tools
    folder: Path


class Check(NamedTuple):
    """One key under `expect`. `parse` raises `Invalid`; `run` returns None for a pass."""

    parse: Callable[[Json, Scope, Location], Any]
    run: Callable[[Any, Evidence], Awaitable[Failure | None]]
