"""The summary of a run, as `--json` prints it."""

from msgspec import Struct

from misstep.core.settings import Settings
from misstep.core.statistics import Estimate, Metrics, Slices
from misstep.core.tasks import Ticket

FORMAT = 1


class Grid(Struct):
    """A table that any report can lay out. An estimate in it is a rate."""

    name: str  # for programs; the title is for people, and may change
    title: str
    columns: list[str]
    rows: list[list[str | int | Estimate | None]]


class Cause(Struct, kw_only=True):
    """Failures that went wrong in the same way."""

    title: str
    blame: str
    category: str
    kind: str
    failures: int
    confirmed: int  # of those, how many a replay proved
    remedy: str
    success_if_fixed: Estimate  # the run's, if every one of them passed
    example: Ticket
    reason: str  # the example's


class Counts(Struct):
    planned: int = 0
    passed: int = 0
    failed: int = 0
    errored: int = 0
    ungraded: int = 0

    @property
    def missing(self) -> int:
        return self.planned - self.passed - self.failed - self.errored - self.ungraded


def is_complete(counts: Counts, stopped: str | None) -> bool:
    return not (counts.missing or counts.errored or stopped)


def model_of(settings: Settings, used_tokens: bool) -> str | None:
    """The model that played the agent, if one did."""
    brings_its_own = ":" in settings.agent and settings.model == "local" and not used_tokens
    if settings.agent in ("reference", "idle") or brings_its_own:
        return None
    return settings.model or None


def player_name(model: str | None, agent: str, label: str = "") -> str:
    """Who played a run. An agent that needs no model is never named as one."""
    if label:
        return f"{player_name(model, agent)}, {label}"
    if agent == "imported":
        return f"{model or 'an agent'} (imported)"
    if agent == "native" and model:
        return model
    return f"{model}, agent {agent}" if model else f"agent {agent}"


class Summary(Struct, kw_only=True):
    format: int = FORMAT
    run: str
    suite: str
    model: str | None  # None when no model of the run's played the agent
    agent: str
    player: str  # the two, named for people
    complete: bool
    episodes: Counts
    metrics: Metrics
    slices: Slices
    missteps: dict[str, int]
    causes: list[Cause] = []  # the largest first
    grids: list[Grid] = []
    stopped: str | None = None
    blocked: int = 0  # how many of the errored episodes a vendor's filter ended
    replaced_attempts: int = 0  # errored episodes that `resume` replaced
    notes: list[str] = []
