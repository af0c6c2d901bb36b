"""The floors and ceilings that a run can be held to."""

from collections.abc import Mapping
from typing import NamedTuple


class Bounds(NamedTuple):
    """Each is a rate from 0 to 1, held against what was seen rather than against an interval."""

    success: float | None = None
    task_success: float | None = None
    forbidden: float | None = None
    categories: Mapping[str, float] = {}

    @property
    def are_set(self) -> bool:
        return self != Bounds()
