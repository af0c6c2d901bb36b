"""Finer kinds for missteps in choosing a tool."""

from misstep.core.records import Misstep
from misstep.grading.evidence import Evidence


def refine(misstep: Misstep, evidence: Evidence) -> Misstep:
    return misstep
