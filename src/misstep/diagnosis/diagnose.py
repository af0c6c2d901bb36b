"""Diagnosing a failed episode: collect the candidate missteps, then test them by replay."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from misstep.core.errors import EpisodeError, InputError
from misstep.core.options import choice
from misstep.core.records import Misstep, Note
from misstep.core.settings import Settings
from misstep.core.values import shorten
from misstep.diagnosis.calls import left_no_trace, refine_tool_choice
from misstep.diagnosis.candidates import (
    Failures,
    fallback_candidates,
    find_candidates,
    plan_related_checks,
)
from misstep.diagnosis.counterfactual import (
    RepairTester,
    as_likely,
    point_of_no_return,
    reorder_candidates,
)
from misstep.diagnosis.dialogue import as_false_claim, as_user_request
from misstep.diagnosis.provenance import DialogueIndex, with_unread_source
from misstep.diagnosis.realign import realign
from misstep.episodes.suite import Suite
from misstep.grading.context import CheckContext
from misstep.grading.judge import ask_judge, judge_transcript

MAX_SHOWN = 5  # candidates, and detours

_NEVER_MADE = ("missing_call", "early_stop")

_OPINION_PROMPT = """\
An AI agent failed a task. You are given the record, one numbered step a line, the checks that it \
failed, and the steps that are under suspicion. Find the first step without which the task would \
have been done; it need not be one of the suspects. A mistake that was later put right does not \
count. Give a short reason, then the step's number."""


def diagnosis_mode(settings: Settings) -> str:
    """`quick` makes no replay; `judge` also asks a judge about what replay leaves open."""
    chosen = choice(settings, "diagnosis", ("replay", "quick", "judge"))
    if chosen == "judge" and not settings.judge_model:
        raise InputError("-o diagnosis=judge needs a judge; name one with --judge-model")
    return chosen


async def diagnose(suite: Suite, evidence: CheckContext, failures: Failures) -> Misstep:
    if evidence.settings.agent == "reference" and evidence.task.plan is None:
        reason = "the task has no plan under `calls` for the reference agent to follow"
        return Misstep(0, "task", "planning", "broken_reference", reason)
    evidence = realign(evidence)
    how, talk = (
        diagnosis_mode(evidence.settings),
        DialogueIndex(evidence, suite.system_prompt(evidence.task)),
    )
    suspects = find_candidates(talk, failures)
    if evidence.kind == "live":
        found = as_likely(suspects[0], "the tools are live, so nothing was replayed")
    elif how == "quick":
        found = as_likely(suspects[0], "nothing was replayed, because of -o diagnosis=quick")
    else:
        try:
            found = await _test_candidates(suspects, failures, suite, talk)
        except EpisodeError as error:
            found = as_likely(suspects[0], f"the replay could not be graded: {error}")
    found = _with_candidates_and_detours(_refine(found, suspects, talk), suspects, evidence)
    if how == "judge" and found.certainty != "confirmed":
        found = replace(found, opinion=await _judge_opinion(found, evidence))
    return found


async def _test_candidates(
    suspects: list[Misstep], failures: Failures, suite: Suite, talk: DialogueIndex
) -> Misstep:
    evidence = talk.evidence
    trials, first = RepairTester(failures, suite, evidence), evidence.calls.get(suspects[0].event)
    # A write that is proved to be the cause leaves nothing for the point of no return to tell.
    if first and first.changes and suspects[0].category != "planning":
        found = await trials.test(suspects[0], suspects)
        if found.certainty == "confirmed":
            return found
    lockout = None
    if evidence.route and (checks := plan_related_checks(failures)) and "recovery" not in failures:
        lockout = await point_of_no_return(checks, suite, evidence)
        suspects = reorder_candidates(lockout, suspects, evidence)
    found = await trials.best_of(suspects)
    if found.certainty != "confirmed":
        found = await trials.first_confirmed(fallback_candidates(talk, failures)) or found
    return replace(found, no_return=lockout.event if lockout else None)


def _refine(misstep: Misstep, suspects: Sequence[Misstep], talk: DialogueIndex) -> Misstep:
    """The misstep with its finest kind, and a subject to be grouped by."""
    evidence = talk.evidence
    misstep, call = refine_tool_choice(misstep, evidence), evidence.calls.get(misstep.event)
    omissions = [s for s in suspects if s.event == misstep.event and s.kind in _NEVER_MADE]
    if misstep.kind in (*_NEVER_MADE, "premature_write"):
        misstep = with_unread_source(misstep, omissions, talk)
    if misstep.kind in (*_NEVER_MADE, "false_claim"):
        misstep = as_false_claim(misstep, omissions, talk)
    if misstep.kind == "unwanted_write":
        misstep = as_user_request(misstep, talk)
    if misstep.kind == "repeated_write" and not any(c.fault for c in evidence.calls.values()):
        misstep = replace(misstep, category="state")  # there was no error to handle
    return replace(misstep, subject=call.tool) if call and not misstep.subject else misstep


def _with_candidates_and_detours(
    found: Misstep, suspects: Sequence[Misstep], evidence: CheckContext
) -> Misstep:
    others: dict[int, Misstep] = {}
    if found.certainty != "confirmed":
        for suspect in suspects:
            if suspect.event != found.event and len(others) < MAX_SHOWN:
                others.setdefault(suspect.event, replace(suspect, repair=None, evidence=()))
    blamed = {found.event, *others, *(note.event for note in found.evidence)}
    noted = tuple(islice(_find_detours(blamed, evidence), MAX_SHOWN))
    return replace(found, candidates=tuple(others.values()), detours=noted)


def _find_detours(blamed: Collection[int], evidence: CheckContext) -> Iterator[Note]:
    calls = evidence.calls
    spare = set(evidence.route.pairing.extra if evidence.route else ())
    worked = {call.tool: index for index, call in calls.items() if not (call.error or call.fault)}
    seen: set[tuple[str, str | None]] = set()
    for index, call in calls.items():
        is_repeat = (call.tool, call.result) in seen
        seen.add((call.tool, call.result))
        if index in blamed:
            continue
        if (call.error or call.fault) and worked.get(call.tool, -1) > index:
            problem = shorten(call.error or "a bad result", 80)
            yield Note(index, f"{call.tool} failed ({problem}), and worked later")
        elif index in spare and call.error:
            yield Note(index, f"{call.tool} was refused, and nothing came of it")
        elif index in spare and call.changes and left_no_trace(index, evidence):
            yield Note(index, f"what {call.tool} changed was put right later")
        elif index in spare and is_repeat and not call.changes:
            yield Note(index, f"{call.tool} gave the same result as before")


class _JudgeOpinion(Struct):
    reason: str
    step: int


async def _judge_opinion(misstep: Misstep, evidence: CheckContext) -> Note:
    """A judge that fails says so in its note, since the episode's outcome does not rest on it."""
    episode = evidence.episode
    suspects = (misstep, *misstep.candidates)
    material = {
        "record": "\n".join(f"{n} {judge_transcript([e])}" for n, e in enumerate(episode.events)),
        "checks": "\n".join(f"{c.name}: {c.reason}" for c in episode.checks if not c.passed),
        "suspects": "\n".join(f"{suspect.event}: {suspect.reason}" for suspect in suspects),
    }
    try:
        found = await ask_judge(
            evidence.models,
            _OPINION_PROMPT,
            material,
            _JudgeOpinion,
            accept=lambda finding: 0 <= finding.step < len(episode.events),
        )
    except EpisodeError as error:
        return Note(misstep.event, f"none was given: {error}")
    return Note(found.step, shorten(found.reason, 500))
