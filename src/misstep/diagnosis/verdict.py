"""Diagnosing a failed episode: find the suspects, then put them to the test on forks."""

from collections.abc import Sequence
from itertools import islice

from msgspec.structs import replace

from misstep.core.errors import Errored, InputError
from misstep.core.options import choice
from misstep.core.records import Misstep
from misstep.core.settings import Settings
from misstep.diagnosis.detours import detours
from misstep.diagnosis.first import Failures, state_checks, suspects_in
from misstep.diagnosis.hunches import hunches
from misstep.diagnosis.lockout import in_light_of, point_of_no_return
from misstep.diagnosis.mentions import Talk
from misstep.diagnosis.omissions import as_false_claim
from misstep.diagnosis.opinion import opinion_on
from misstep.diagnosis.proof import Trials, likely
from misstep.diagnosis.provenance import with_unread_source
from misstep.diagnosis.requests import asked_for
from misstep.diagnosis.selection import refine
from misstep.diagnosis.tries import with_true_tries
from misstep.episodes.suite import Suite
from misstep.grading.evidence import Evidence

MOST_SHOWN = 5  # candidates, and detours

_NEVER_MADE = ("missing_call", "early_stop")


def depth(settings: Settings) -> str:
    """`quick` makes no replay; `judge` also asks a judge about what replay leaves open."""
    chosen = choice(settings, "diagnosis", ("replay", "quick", "judge"))
    if chosen == "judge" and not settings.judge_model:
        raise InputError("-o diagnosis=judge needs a judge; name one with --judge-model")
    return chosen


async def diagnose(suite: Suite, evidence: Evidence, failures: Failures) -> Misstep:
    if evidence.settings.agent == "reference" and evidence.task.plan is None:
        reason = "the task has no plan under `calls` for the reference agent to follow"
        return Misstep(0, "task", "planning", "broken_reference", reason)
    evidence = with_true_tries(evidence)
    how, talk = depth(evidence.settings), Talk(evidence, suite.system_prompt(evidence.task))
    suspects = suspects_in(talk, failures)
    if evidence.kind == "live":
        found = likely(suspects[0], "the tools are live, so nothing was replayed")
    elif how == "quick":
        found = likely(suspects[0], "nothing was replayed, because of -o diagnosis=quick")
    else:
        try:
            found = await _tested(suspects, failures, suite, talk)
        except Errored as error:
            found = likely(suspects[0], f"the replay could not be graded: {error}")
    found = _with_context(_finest(found, suspects, talk), suspects, evidence)
    if how == "judge" and found.certainty != "confirmed":
        found = replace(found, opinion=await opinion_on(found, evidence))
    return found


async def _tested(suspects: list[Misstep], failures: Failures, suite: Suite, talk: Talk) -> Misstep:
    evidence = talk.evidence
    trials, first = Trials(failures, suite, evidence), evidence.calls.get(suspects[0].event)
    # A write that is proved to be the cause leaves nothing for the point of no return to tell.
    if first and first.changes and suspects[0].category != "planning":
        found = await trials.test(suspects[0], suspects)
        if found.certainty == "confirmed":
            return found
    lockout = None
    if evidence.route and (checks := state_checks(failures)) and "recovery" not in failures:
        lockout = await point_of_no_return(checks, suite, evidence)
        suspects = in_light_of(lockout, suspects, evidence)
    found = await trials.best_of(suspects)
    if found.certainty != "confirmed":
        found = await trials.first_confirmed(hunches(talk, failures)) or found
    return replace(found, no_return=lockout.event if lockout else None)


def _finest(misstep: Misstep, suspects: Sequence[Misstep], talk: Talk) -> Misstep:
    """The misstep with its finest kind, and a subject to be grouped by."""
    evidence = talk.evidence
    misstep, call = refine(misstep, evidence), evidence.calls.get(misstep.event)
    omissions = [s for s in suspects if s.event == misstep.event and s.kind in _NEVER_MADE]
    if misstep.kind in (*_NEVER_MADE, "premature_write"):
        misstep = with_unread_source(misstep, omissions, talk)
    if misstep.kind in (*_NEVER_MADE, "false_claim"):
        misstep = as_false_claim(misstep, omissions, talk)
    if misstep.kind == "unwanted_write":
        misstep = asked_for(misstep, talk)
    if misstep.kind == "repeated_write" and not any(c.fault for c in evidence.calls.values()):
        misstep = replace(misstep, category="state")  # there was no error to handle
    return replace(misstep, subject=call.tool) if call and not misstep.subject else misstep


def _with_context(found: Misstep, suspects: Sequence[Misstep], evidence: Evidence) -> Misstep:
    others: dict[int, Misstep] = {}
    if found.certainty != "confirmed":
        for suspect in suspects:
            if suspect.event != found.event and len(others) < MOST_SHOWN:
                others.setdefault(suspect.event, replace(suspect, repair=None, evidence=()))
    blamed = {found.event, *others, *(note.event for note in found.evidence)}
    noted = tuple(islice(detours(blamed, evidence), MOST_SHOWN))
    return replace(found, candidates=tuple(others.values()), detours=noted)
