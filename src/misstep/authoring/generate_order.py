"""What the user asked `generate` for."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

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
    state: Path | None = None
    sandbox: Path | None = None
    reset: str | None = None
    allow_writes: bool = False
    rewrite: bool = False  # with the models of the settings
    settings: Settings = Settings()
