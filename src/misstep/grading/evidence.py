"""What checks are given, and what they give back."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from misstep.core.chat import Models
from misstep.core.compare import Rules
from misstep.core.errors import Location
from misstep.core.frozen import Snapshot
from misstep.core.interpreter import Move, Walk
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
    # Every move has an exact event, in an order that the plan allows. None if that is not known.
    ordered: bool | None


class Route(Struct):
    """One way through the reference plan, lined up against the episode."""

    walk: Walk
    state: Snapshot | None  # what it leaves; None in a live world, where it is never run
    pairing: Pairing
    doubt: str | None = None  # which search was cut short, so that a failure proves nothing
    opaque: frozenset[str] = frozenset()  # the write tools that leave only generated values
    # Lines the same run of the plan up against other calls and their state, such as a replay's.
    against: Callable[["Evidence"], Awaitable["Route"]] | None = None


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
    def moves(self) -> list[Move]:
        """The calls of the closest route; none if the task has no plan."""
        return self.route.walk.moves if self.route else []

    @property
    def opening(self) -> int:
        """The index of the first event after the task's history, which is not the agent's doing."""
        return 2 * len(self.task.history)

    @property
    def said(self) -> list[Message]:
        """The agent's own messages, asides included."""
        return [said for _, said in messages_in(self.episode.events[self.opening :], "agent")]

    @property
    def told(self) -> dict[int, Message]:
        """Those of them that reached the user, by event index."""
        own = messages_in(self.episode.events, "agent")
        return {index: said for index, said in own if not said.aside and index >= self.opening}

    @property
    def answer(self) -> str:
        """The agent's last words to the user."""
        return next((m.text for m in reversed(self.said) if m.text.strip() and not m.aside), "")


class Failure(Struct, frozen=True):
    """Why a check failed, and the step to blame if the check can tell by itself."""

    reason: str
    suspect: Misstep | None = None
    hints: tuple[Misstep, ...] = ()  # lapses of conduct that may explain it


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
