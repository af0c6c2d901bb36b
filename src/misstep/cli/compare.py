"""`misstep compare`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from misstep.analysis.baselines import load_results
from misstep.analysis.decision import Question, decide
from misstep.analysis.gate import Gate
from misstep.analysis.profiles import find_profile
from misstep.analysis.results import Results
from misstep.cli.options import Closing, Comparing
from misstep.cli.output import print_json, print_sections, write_bytes
from misstep.cli.status import DONE, GATE_FAILED, INCOMPLETE
from misstep.core.errors import InputError
from misstep.core.values import inert
from misstep.reports.decision import alerts, decision_sections
from misstep.reports.junit import decision_junit


def compare(
    base: Path,
    /,
    *candidates: Path,
    trend: bool = False,
    everything: Annotated[bool, Parameter(name="--all")] = False,
    comparing: Comparing | None = None,
    closing: Closing | None = None,
) -> int:
    """Compare runs task by task, and gate a release.

    Args:
        base: A run file, or a baseline from `misstep report --save-baseline`.
        candidates: The runs to hold against it.
        trend: Take the runs as a series, oldest first, and test its slope.
        everything: List every task that regressed or was fixed.
    """
    if not candidates:
        raise InputError("name a base and at least one candidate: misstep compare BASE CANDIDATE")
    how = closing or Closing()
    question = question_of(comparing or Comparing(), how)._replace(trend=trend)
    return conclude([load_results(path) for path in (base, *candidates)], question, how, everything)


def question_of(comparing: Comparing, how: Closing) -> Question:
    against_base = comparing.gate or comparing.margin is not None
    return Question(
        gate=Gate(against_base, comparing.margin, how.bounds, how.allow_missing),
        keep_changed=comparing.keep_changed,
        strict=comparing.strict,
        profile=find_profile(comparing.profile) if comparing.profile else None,
        volume=how.volume,
    )


def conclude(
    runs: Sequence[Results], question: Question, how: Closing, everything: bool = False
) -> int:
    """Print the comparison and return the exit status."""
    decision = decide(runs, question)
    if how.as_json:
        print_json(decision)
    elif how.junit:
        write_bytes(decision_junit(decision))
    else:
        *details, verdicts = decision_sections(decision, everything)
        print_sections([verdicts, *details] if how.markdown else [*details, verdicts], how)
    sys.stdout.flush()
    if how.as_json or how.junit or how.markdown:  # the log of a CI job must say why too
        for line in alerts(decision):
            print(inert(line), file=sys.stderr)
    if not decision.complete:
        return INCOMPLETE
    return GATE_FAILED if decision.failed else INCOMPLETE if decision.undecided else DONE
