"""Tables of metrics by tags: how a suite declares one, and the figures that fill it.

A suite's `SuiteProvider.tables` lists its own, and `--metric` and `--by` build one more:

    TableSpec(
        "levels",
        "Recovery",
        (Measure("success", "Success"), Measure("recovery_rate", "Recovered")),
        down=(Axis("level", total="all"),),
        across=Axis("faults"),
    )
"""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from misstep.core.stats import Estimate

PASS_HATS = "pass^k"  # as a metric, it stands for pass^1, pass^2 and so on
FAULTS = "faults"  # an episode's fault condition, as a tag
# In place of a tag's value: its values pooled, their plain mean, and episodes that lack the tag.
ALL, MEAN, UNTAGGED = "(all)", "(mean)", "(none)"
CEILING_NOTE = "The ceiling is what perfect play scores on the same tasks."


class Measure(Struct, frozen=True):
    """One metric of a table."""

    metric: str
    label: str = ""
    needs: str = ""  # what a run must have to measure it, such as a flag
    ceiling: str = ""  # the metric that says what perfect play scores
    # If given, the metric is the share of graded episodes that failed with such a first misstep.
    # Each is a pattern for `BLAME.CATEGORY.KIND`, and a failure counts under the first that fits.
    missteps: tuple[str, ...] = ()


class Axis(Struct, frozen=True):
    """A tag that divides a table. It is left out where no episode has it."""

    tag: str
    values: tuple[str, ...] = ()  # these come first, whether measured or not
    total: Literal["all", "mean"] | None = None  # a mean is of `values`, and needs every one


class TableSpec(Struct, frozen=True):
    """A table that has a row for each run, within each combination of the tags `down`."""

    name: str  # for programs; the title is for people, and may change
    title: str
    measures: tuple[Measure, ...]
    down: tuple[Axis, ...] = ()
    across: Axis | None = None  # its values are the columns; without it, the metrics are
    note: str = ""
    ceiling_note: str = CEILING_NOTE  # shown only with a ceiling
    # The full names of the suites that it is for, if not all its provider's.
    suites: tuple[str, ...] = ()
    # By a suite's full name, the tags that its episodes have even if they do not say so.
    implied: Mapping[str, Mapping[str, str]] = {}

    @property
    def axes(self) -> tuple[Axis, ...]:
        return (*self.down, self.across) if self.across else self.down


class Figure(Struct):
    """One metric, in one run, on the episodes with these tags."""

    run: str
    player: str
    tags: dict[str, str]
    metric: str
    estimate: Estimate | None  # None if it was not measured
    bounds: tuple[float, float] | None = None  # set if unclear episodes could move it
    ceiling: float | None = None  # what perfect play scores on the same episodes, if under 1

    @property
    def is_measured(self) -> bool:
        return bool(self.estimate or self.bounds)


class ScoreTable(Struct):
    """A table's figures, as `--json` prints them."""

    name: str
    title: str
    metrics: dict[str, str]  # each with its label
    by: dict[str, list[str]]  # each tag, with its values in order
    across: str | None  # the one of those tags whose values are the columns
    figures: list[Figure]
    notes: list[str]
