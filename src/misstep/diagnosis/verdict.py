"""Diagnosing a failed episode: find the suspects, then put them to the test on forks."""

from collections.abc import Mapping, Sequence
from itertools import islice

from msgspec.structs import replace

from misstep.core.errors import Errored, InputError
from misstep.core.options import choice
from misstep.core.records import Misstep
from misstep.core.settings import Settings
from misstep.diagnosis.detours import detours, set_aside
from misstep.diagnosis.first import finished, state_checks, suspects_in
from misstep.diagnosis.lockout import Lockout, point_of_no_return, premature_write
from misstep.diagnosis.mentions import Talk
from misstep.diagnosis.opinion import opinion_on
from misstep.diagnosis.proof import Trials, likely
from misstep.episodes.suite import Suite
from misstep.grading.evidence import Evidence, Failure

MOST_SHOWN = 5  # candidates, and detours


def depth(settings: Settings) -> str:
    """`quick` makes no replay; `judge` also asks a judge about what replay leaves open."""
    chosen = choice(settings, "diagnosis", ("replay", "quick", "judge"))
    if chosen == "judge" and not settings.judge_model:
        raise InputError("-o diagnosis=judge needs a judge; name one with --judge-model")
    return chosen


async def diagnose(suite: Suite, evidence: Evidence, failures: Mapping[str, Failure]) -> Misstep:
    """`failures` holds the failed checks by name, and is not empty."""
    evidence = set_aside(evidence)
    how, talk = depth(evidence.settings), Talk(evidence, suite.instructions_for(evidence.task))
    suspects = suspects_in(talk, failures)
    if evidence.kind == "live":
        found = likely(suspects[0], "the tools are live, so nothing was replayed")
    elif how == "quick":
        found = likely(suspects[0], "nothing was replayed, because of -o diagnosis=quick")
    else:
        try:
            found, suspects = await _tested(suspects, failures, suite, evidence)
        except Errored as error:
            found = likely(suspects[0], f"the replay could not be graded: {error}")
    found = _with_context(found, suspects, evidence)
    if how == "judge" and found.certainty != "confirmed":
        found = replace(found, opinion=await opinion_on(found, evidence))
    return found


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
    """A write that is proved to be the cause leaves nothing for the point of no return to tell."""
    trials, first = Trials(failures, suite, evidence), evidence.calls.get(suspects[0].event)
    if first and first.changes and suspects[0].category != "planning":
        found = await trials.test(suspects[0], suspects)
        if found.certainty == "confirmed":
            return found, suspects
    lockout = None
    if (checks := state_checks(failures, evidence)) and "recovery" not in failures:
        lockout = await point_of_no_return(checks, suite, evidence)
        suspects = _in_light_of(lockout, suspects, evidence)
    found = await trials.best_of(suspects)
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
