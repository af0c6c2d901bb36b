"""Diagnosing a failed episode: find the suspects, then put them to the test on forks."""

from collections.abc import Mapping, Sequence
from itertools import islice

from msgspec.structs import replace

from misstep.core.errors import Errored, InputError
from misstep.core.options import choice
from misstep.core.records import Misstep, calls_in
from misstep.core.settings import Settings
from misstep.core.values import shorten
from misstep.diagnosis.detours import detours
from misstep.diagnosis.first import WORDS, finished, state_checks, suspects_in
from misstep.diagnosis.lockout import Lockout, point_of_no_return, premature_write
from misstep.diagnosis.mentions import Talk
from misstep.diagnosis.opinion import opinion_on
from misstep.diagnosis.repairs import OMISSIONS, Repair, expected_words, repair_for
from misstep.diagnosis.replay import Replayed, failures_of, replay, reworded
from misstep.episodes.suite import Suite
from misstep.grading.answers import answer_cells
from misstep.grading.evidence import Evidence, Failure
from misstep.grading.facts import absent, told

MOST_TRIES = 3  # repairs for one episode
MOST_SHOWN = 5  # candidates, and detours


def depth(settings: Settings) -> str:
    """`quick` makes no replay; `judge` also asks a judge about what replay leaves open."""
    chosen = choice(settings, "diagnosis", ("replay", "quick", "judge"))
    if chosen == "judge" and not settings.judge_model:
        raise InputError("-o diagnosis=judge needs a judge; name one with --judge-model")
    return chosen


async def diagnose(suite: Suite, evidence: Evidence, failures: Mapping[str, Failure]) -> Misstep:
    """`failures` holds the failed checks by name, and is not empty."""
    how, talk = depth(evidence.settings), Talk(evidence, suite.instructions_for(evidence.task))
    suspects = suspects_in(talk, failures)
    if evidence.kind == "live":
        found = _likely(suspects[0], "the tools are live, so nothing was replayed")
    elif how == "quick":
        found = _likely(suspects[0], "nothing was replayed, because of -o diagnosis=quick")
    else:
        try:
            found, suspects = await _tested(suspects, failures, suite, evidence)
        except Errored as error:
            found = _likely(suspects[0], f"the replay could not be graded: {error}")
    found = _with_context(found, suspects, evidence)
    if how == "judge" and found.certainty != "confirmed":
        found = replace(found, opinion=await opinion_on(found, evidence))
    return found


def _likely(suspect: Misstep, why: str) -> Misstep:
    return replace(suspect, certainty="likely", proof=why, repair=None)


def _with_context(found: Misstep, suspects: Sequence[Misstep], evidence: Evidence) -> Misstep:
    others: dict[int, Misstep] = {}
    if found.certainty != "confirmed":
        for suspect in suspects:
            if suspect.event != found.event and len(others) < MOST_SHOWN:
                others.setdefault(suspect.event, replace(suspect, repair=None, evidence=()))
    blamed = {found.event, *others, *(note.event for note in found.evidence)}
    noted = tuple(islice(detours(blamed, evidence), MOST_SHOWN))
    return replace(finished(found, evidence), candidates=tuple(others.values()), detours=noted)


async def _tested(
    suspects: list[Misstep], failures: Mapping[str, Failure], suite: Suite, evidence: Evidence
) -> tuple[Misstep, list[Misstep]]:
    lockout = None
    if (checks := state_checks(failures, evidence)) and "recovery" not in failures:
        lockout = await point_of_no_return(checks, suite, evidence)
        suspects = _in_light_of(lockout, suspects, evidence)
    found = await _proved(suspects, failures, suite, evidence)
    return replace(found, no_return=lockout.event if lockout else None), suspects


def _in_light_of(
    lockout: Lockout | None, suspects: list[Misstep], evidence: Evidence
) -> list[Misstep]:
    """A needless write before the point of no return cost nothing that could not be made good."""
    if lockout and (early := premature_write(lockout, evidence)):
        rest = [s for s in suspects if s.kind != "wrong_order" or s.event < early.event]
        place = sum(s.event < early.event or s.kind == early.kind for s in rest)
        suspects = [*rest[:place], early, *rest[place:]]
    route = evidence.route
    if route is None or route.state is None:
        return suspects
    limit = lockout.event if lockout else len(evidence.episode.events)
    needless = ("unwanted_write", "repeated_write", "wrong_order")
    return sorted(
        suspects, key=lambda s: s.kind in needless and s.blame == "agent" and s.event < limit
    )


async def _proved(
    suspects: Sequence[Misstep], failures: Mapping[str, Failure], suite: Suite, evidence: Evidence
) -> Misstep:
    """The first suspect whose repair alone makes the episode pass; else the first, as likely."""
    why, tried = "there is no repair to try for this kind of misstep", list[str]()
    for place, suspect in enumerate(suspects):
        repair = repair_for(suspect, suspects, evidence)
        if repair and repair.text not in tried:
            tried.append(repair.text)
            if not (left := await _left_after(repair, failures, suite, evidence)):
                proof = f"with {repair.text}, the episode passes on replay"
                return replace(suspect, certainty="confirmed", proof=proof, repair=repair.due)
            if place == 0:
                name, failure = next(iter(left.items()))
                why = f"with {repair.text}, it still fails {name}: {shorten(failure.reason, 160)}"
        if len(tried) == MOST_TRIES or (place == 0 and _stands(suspect)):
            break
    return _likely(suspects[0], why)


def _stands(suspect: Misstep) -> bool:
    """Whether it would stay the cause even if a later step could have made up for it."""
    is_upstream = suspect.kind not in OMISSIONS and suspect.category != "tool_selection"
    return is_upstream or suspect.blame != "agent" or suspect.kind == "wrong_tool"


async def _left_after(
    repair: Repair, failures: Mapping[str, Failure], suite: Suite, evidence: Evidence
) -> dict[str, Failure]:
    replayed = await replay(repair.edit, suite, evidence)
    in_words = not failures.keys().isdisjoint(WORDS)
    if repair.edit.finishes or (in_words and _reveals_answer(replayed, evidence)):
        replayed = reworded(replayed, expected_words(evidence), "answer" in evidence.task.expect)
    return await failures_of(replayed, repair.edit.finishes, suite, evidence)


def _reveals_answer(replayed: Replayed, evidence: Evidence) -> bool:
    """Whether the results now hold what the agent was to say, and did not before."""
    expect = evidence.task.expect
    wanted = [*expect.get("says", ()), *answer_cells(expect.get("answer"))]
    before, after = (
        absent(wanted, [value for call in side for value in told(call)], in_prose=True)
        for side in (evidence.calls.values(), [call for _, call in calls_in(replayed.events)])
    )
    return len(after) < len(before)
