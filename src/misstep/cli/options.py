"""Options that several commands share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter

from misstep.core.errors import InputError

AsJson = Annotated[bool, Parameter(name="--json", help="Print one JSON document and nothing else.")]
SuiteOptions = Annotated[
    list[str] | None,
    Parameter(name=["--option", "-o"], help="One of the suite's own options, as KEY=VALUE."),
]
DataFolder = Annotated[str | None, Parameter(help="A benchmark's files, in upstream's own layout.")]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Closing:
    """How a command that ends in a summary prints and judges it."""

    as_json: AsJson = False
    min_success: float | None = None
    """Exit with 1 if the success rate is below this, from 0 to 1."""
    min_task_success: float | None = None
    """Exit with 1 if any one task's success rate is below this."""

    def __post_init__(self) -> None:
        for floor in (self.min_success, self.min_task_success):
            if floor is not None and not 0 <= floor <= 1:
                raise InputError(f"a floor is a rate from 0 to 1, such as 0.8, not {floor:g}")


def parse_options(pairs: Sequence[str] | None) -> dict[str, str]:
    for pair in pairs or ():
        if "=" not in pair:
            raise InputError(f"-o takes KEY=VALUE, not {pair!r}")
    return dict(pair.split("=", 1) for pair in pairs or ())
