"""Diagnosing a failed episode."""

from collections.abc import Mapping

from misstep.core.records import Misstep
from misstep.diagnosis.first import first_misstep
from misstep.episodes.suite import Suite
from misstep.grading.evidence import Evidence, Failure


async def diagnose(suite: Suite, evidence: Evidence, failures: Mapping[str, Failure]) -> Misstep:
    return first_misstep(evidence, failures)
