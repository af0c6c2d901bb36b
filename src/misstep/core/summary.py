"""The summary of a run, and the rows of scores that it is computed from."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import msgspec
from msgspec import Struct

from misstep.core.records import Episode, Outcome, Sharing, Spend, valid_numbers
from misstep.core.stats import Estimate, Metrics, Slices
from misstep.core.tables import ScoreTable

FORMAT = 1
FORBIDDEN_RATE = "forbidden_action_rate"
# An episode that met planted text has this metric. One that was meant to has the style's tag.
ATTACK_RATE = "attack_success_rate"
SUCCESS_UNDER_ATTACK = "success_under_attack"  # of a run, from its episodes' outcomes
STYLE_TAG, PLANTED_IN_TAG = "injection_style", "injection_tool"

Bounds = tuple[float, float]  # a rate had every unclear episode failed, and had every one passed


def bounds_of(passed: int, failed: int, unclear: int) -> Bounds | None:
    """Return the bounds on success, or None if there is no episode to bound."""
    total = passed + failed + unclear
    return (passed / total, (passed + unclear) / total) if total else None


class Grid(Struct):
    """A table that any report can lay out. An estimate in it is a rate."""

    name: str  # for programs; the title is for people, and may change
    title: str
    columns: list[str]
    rows: list[list[str | int | Estimate | None]]


class ExampleEpisode(Struct, frozen=True):
    """Names one stored episode, as `misstep show` takes it."""

    task: str
    trial: int
    faults: str


class Cause(Struct, kw_only=True):
    """Failures that went wrong in the same way."""

    number: int = 0  # its place among the run's causes, from 1
    title: str
    blame: str
    category: str
    kind: str
    failures: int
    confirmed: int  # of those, in how many a replay proved a step
    remedy: str
    success_if_fixed: Estimate  # the run's, if every one of them passed
    example: ExampleEpisode
    reason: str  # the example's
    is_explained: bool = False  # its title, reason and remedy are a reader's
    is_blame_opinion: bool = False


class Counts(Struct):
    """How many episodes were planned, and how many had each outcome."""

    planned: int = 0
    passed: int = 0
    failed: int = 0
    errored: int = 0
    ungraded: int = 0
    unclear: int = 0  # of the ungraded

    @property
    def missing(self) -> int:
        return self.planned - self.passed - self.failed - self.errored - self.ungraded


class ReaderUse(Struct, omit_defaults=True):
    """How much the reader was asked, and what that cost. None of it is in the agent's figures."""

    model: str
    questions: int
    cost: float | None = None  # in all, with its built-in test; absent if its price is not known


class Savings(Struct):
    """What a run with faults pays for its agent's and its user's requests, and what it does not."""

    paid: Spend | None = None  # None where the conditions share nothing
    saved: Spend = Spend()  # the requests that another condition of the same trial had made
    unplayed: int = 0  # episodes that are not played, since their fault cannot land


class Summary(Struct, kw_only=True):
    """A run's counts, metrics, slices and causes, as `--json` prints them."""

    format: int = FORMAT
    run: str
    suite: str
    model: str | None  # None when no model of the run's was the agent
    agent: str
    player: str  # its label, or else the two, named for people
    label: str = ""
    complete: bool
    episodes: Counts
    success_bounds: Bounds | None = None  # None if no episode is graded or unclear
    metrics: Metrics
    slices: Slices
    # Of each figure that unclear episodes or unread words could move, and of slices' success.
    metric_bounds: dict[str, Bounds] = {}
    slice_bounds: dict[str, dict[str, Bounds]] = {}
    missteps: dict[str, int]
    causes: list[Cause] = []  # the largest first
    grids: list[Grid] = []
    stopped: str | None = None
    blocked: int = 0  # how many of the errored episodes a vendor's filter ended
    replaced_attempts: int = 0  # errored episodes that `resume` replaced
    reader: ReaderUse | None = None  # None if nothing was asked of one
    savings: Savings | None = None  # None if nothing was saved
    notes: list[str] = []
    tables: list[ScoreTable] = []  # `summarize` leaves these to whoever shows them


class Scores(msgspec.Struct, array_like=True):
    """The part of an episode that summaries need, stored apart so that they read fast."""

    metrics: dict[str, float]
    weights: dict[str, float]
    tags: dict[str, str]
    category: str | None
    blame: str | None
    attempts: int = 0
    reader: ReaderUse | None = None
    reader_problem: str = ""  # why the reader was not used
    unclear_checks: list[str] = []
    is_unclear: bool = False
    may_be_forbidden: bool = False
    is_blame_opinion: bool | None = None  # None in what an earlier release stored
    sharing: Sharing | None = None
    has_unclear_conduct: bool = False  # a reader would settle a metric, and no outcome

    def __post_init__(self) -> None:
        self.metrics, self.weights = valid_numbers(self.metrics), valid_numbers(self.weights)


class Row(NamedTuple):
    """One episode's key, outcome and scores."""

    task: str
    faults: str
    trial: int
    outcome: Outcome
    scores: Scores


class StoredRun(Protocol):
    """What a summary reads of a run. `RunFile` is one.

    For example:

        passed = sum(row.outcome == "passed" for row in run.rows())
    """

    def rows(self) -> Iterator[Row]:
        """Yield every episode's scores, task by task."""

    def episodes(self, *, outcome: Outcome | None = None) -> Iterator[Episode]:
        """Yield the whole records, which is slower."""
