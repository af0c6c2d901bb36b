"""Grading an episode that met faults."""

from misstep.grading.evidence import Evidence, Grade


async def amend(grade: Grade, evidence: Evidence) -> None:
    return
