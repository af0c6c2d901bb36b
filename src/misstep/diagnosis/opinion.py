"""A judge model's opinion, on request, of a failure that replay could not settle."""

from msgspec import Struct

from misstep.core.errors import Errored
from misstep.core.records import Misstep, Note
from misstep.core.values import shorten
from misstep.grading.evidence import Evidence
from misstep.grading.judge import ask_judge, transcript

_BRIEF = """\
An AI agent failed a task. You are given the record, one numbered step a line, the checks that it \
failed, and the steps that are under suspicion. Find the first step without which the task would \
have been done; it need not be one of the suspects. A mistake that was later put right does not \
count. Give a short reason, then the step's number."""


class _Finding(Struct):
    reason: str
    step: int


async def opinion_on(misstep: Misstep, evidence: Evidence) -> Note:
    """A judge that fails says so in its note, since the episode's outcome does not rest on it."""
    episode = evidence.episode
    suspects = (misstep, *misstep.candidates)
    material = {
        "record": "\n".join(f"{n} {transcript([e])}" for n, e in enumerate(episode.events)),
        "checks": "\n".join(f"{c.name}: {c.reason}" for c in episode.checks if not c.passed),
        "suspects": "\n".join(f"{suspect.event}: {suspect.reason}" for suspect in suspects),
    }
    try:
        found = await ask_judge(
            evidence.models,
            _BRIEF,
            material,
            _Finding,
            accept=lambda finding: 0 <= finding.step < len(episode.events),
        )
    except Errored as error:
        return Note(misstep.event, f"none was given: {error}")
    return Note(found.step, shorten(found.reason, 500))
