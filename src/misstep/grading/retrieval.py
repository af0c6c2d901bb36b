"""Whether the tools that the task needs were offered."""

from misstep.grading.evidence import Evidence, Grade


async def amend(grade: Grade, evidence: Evidence) -> None:
    return
