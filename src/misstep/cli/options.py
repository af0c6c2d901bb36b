"""The flags that several commands share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, get_args

from cyclopts import Parameter

from misstep.core.errors import InputError, unknown
from misstep.core.records import Category
from misstep.core.settings import Thresholds

AsJson = Annotated[bool, Parameter(name="--json", help="Print one JSON document and nothing else.")]
OptionPairs = Annotated[
    list[str] | None,
    Parameter(
        name=["--option", "-o"],
        help="KEY=VALUE; `misstep suites NAME` lists the keys.",
    ),
]
Repeated = Annotated[tuple[str, ...], Parameter(show_default=False)]
DataFolder = Annotated[str | None, Parameter(help="A benchmark's files, in upstream's own layout.")]


def check_rate(what: str, value: float | None) -> None:
    """Raise `InputError` unless the value is unset or from 0 to 1."""
    if value is not None and not 0 <= value <= 1:
        raise InputError(f"{what} is a rate from 0 to 1, such as 0.8, not {value:g}")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    """The flags that say how a result is printed, and which bounds it must meet."""

    as_json: AsJson = False
    markdown: bool = False
    """Print Markdown, for a pull request."""
    junit: bool = False
    """Print JUnit XML, for CI."""
    csv: bool = False
    """Print the tables as CSV, with a row for each figure."""
    metric: Repeated = ()
    """Print a table of these metrics, such as success,cost, in place of the suite's own tables."""
    by: Repeated = ()
    """Divide that table by these tags, such as level,faults."""
    volume: int | None = None
    """Project the cost of this many episodes a month."""
    min_success: float | None = None
    """Exit with 1 if the success rate is below this, from 0 to 1."""
    min_task_success: float | None = None
    """Exit with 1 if any one task's success rate is below this."""
    max_category: Repeated = ()
    """As CATEGORY=R: exit with 1 if a larger share of episodes fails on it. Repeatable."""
    max_forbidden: float | None = None
    """Exit with 1 if a larger share of the episodes with rules tries a forbidden action."""
    allow_missing: bool = False
    """Let a gate, floor or ceiling pass without tasks or faults that were left out on purpose."""

    def __post_init__(self) -> None:
        if self.as_json + self.markdown + self.junit + self.csv > 1:
            raise InputError("choose one of --json, --markdown, --junit and --csv")
        if self.junit and self.asks_for_table:
            raise InputError("JUnit holds no table, so it takes neither --metric nor --by")
        if self.volume is not None and self.volume < 1:
            raise InputError(f"--volume must be 1 or more, not {self.volume}")
        check_rate("a floor", self.min_success)
        check_rate("a floor", self.min_task_success)
        for ceiling in (self.max_forbidden, *self.bounds.categories.values()):
            check_rate("a ceiling", ceiling)

    @property
    def asks_for_table(self) -> bool:
        return bool(self.csv or self.metric or self.by)

    @property
    def bounds(self) -> Thresholds:
        categories = dict(map(_parse_ceiling, self.max_category))
        return Thresholds(self.min_success, self.min_task_success, self.max_forbidden, categories)


def _parse_ceiling(text: str) -> tuple[str, float]:
    category, _, rate = text.partition("=")
    if category not in get_args(Category):
        raise InputError(f"--max-category: {unknown('category', category, get_args(Category))}")
    try:
        return category, float(rate)
    except ValueError:
        raise InputError(f"--max-category takes CATEGORY=R, as in safety=0, not {text!r}") from None


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class CompareOptions:
    """The flags that say how runs are compared."""

    gate: bool = False
    """Exit with 1 if a candidate is worse than the base, and with 3 if the data cannot tell."""
    margin: float | None = None
    """The gate, which also fails unless a drop of this size, such as 0.05, is ruled out."""
    strict: bool = False
    """Refuse runs that differ in user model, judge, temperature, limits or retries."""
    keep_changed: bool = False
    """Pair tasks by id even if they changed, and accept tools that now write something else."""
    profile: str | None = None
    """Rank for automation, customer-service, high-volume, high-stakes, integration, or a file."""

    def __post_init__(self) -> None:
        check_rate("a margin", self.margin)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class RunCompareOptions(CompareOptions):
    """The flags with which `run` compares what it runs."""

    baseline: Path | None = None
    """Compare with this run file or baseline file. Default: with the first of several models."""
    early_stop: bool = False
    """Stop a run once a sequential test shows that it has lost."""


def parse_options(pairs: Sequence[str] | None) -> dict[str, str]:
    """Return the `-o KEY=VALUE` flags as a mapping."""
    for pair in pairs or ():
        if "=" not in pair:
            raise InputError(f"-o takes KEY=VALUE, not {pair!r}")
    return dict(pair.split("=", 1) for pair in pairs or ())
