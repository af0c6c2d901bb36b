"""What an audit gives."""

from typing import Literal

from msgspec import Struct

Kind = Literal[
    "reference_fails",
    "nondeterministic",
    "idle_passes",
    "claim_passes",
    "recital_passes",
    "mutant_passes",
    "unseen_value",
    "answer_leaks",
    "unnoticeable_fault",
    "duplicate",
]


class Finding(Struct, frozen=True):
    task: str
    kind: Kind
    reason: str


class Examined(Struct):
    """All that was learnt about one task."""

    task: str
    findings: list[Finding] = []
    skipped: list[str] = []  # what could not be tried, in words that many tasks can share
    mutants: int = 0
    caught: int = 0
    harmless: int = 0  # mutants that left the very state that the reference leaves

    def find(self, kind: Kind, reason: str) -> None:
        self.findings.append(Finding(self.task, kind, reason))


class Mutants(Struct, frozen=True):
    tried: int
    caught: int
    share: float | None
    harmless: int


class Skipped(Struct, frozen=True):
    reason: str
    tasks: list[str]


class Audit(Struct, kw_only=True):
    suite: str
    tasks: int
    findings: list[Finding]
    mutants: Mutants
    detectable_difference: float | None
    skipped: list[Skipped]
