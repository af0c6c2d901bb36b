"""What can be said of any agent's conduct, whatever the task checks."""

from misstep.grading.evidence import Evidence, Grade


async def amend(grade: Grade, evidence: Evidence) -> None:
    return
