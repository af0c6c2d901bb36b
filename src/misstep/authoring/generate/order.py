"""What the user asked `generate` for."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from misstep.core.errors import InputError, unknown
from misstep.core.settings import Settings


class Order(Struct, frozen=True, kw_only=True):
    source: str
    count: int | None = None
    seed: int = 0
    kinds: Sequence[str] = ()  # of task; empty for all that the source gives
    # For a database:
    questions: Path | None = None
    documents: Path | None = None
    # For tools:
    goals: Sequence[str] = ()
    sandbox: Path | None = None
    allow_writes: bool = False
    rewrite: bool = False  # with the models of the settings
    settings: Settings = Settings()

    def __post_init__(self) -> None:
        if self.count is not None and self.count < 1:
            raise InputError(f"--count must be 1 or more, not {self.count}")

    def require_kinds_among(self, known: Collection[str], hint: str = "") -> None:
        for kind in self.kinds:
            if kind not in known:
                raise InputError(unknown("kind of task", kind, known) + hint)


def refuse_flags(flags: Mapping[str, object], source: str) -> None:
    """Name the first flag that has a value, as it would do nothing for this sort of source."""
    for flag, value in flags.items():
        if value:
            raise InputError(f"{flag} goes only with {source}")
