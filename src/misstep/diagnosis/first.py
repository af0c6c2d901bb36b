"""Working back from an episode's failed checks to the steps that may have caused them."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from msgspec.structs import replace

from misstep.core.records import Misstep
from misstep.diagnosis.answers import answer_suspects, unsaid
from misstep.diagnosis.calls import MAX_SUSPECTS, last_event, left_no_trace, unwanted_call
from misstep.diagnosis.deviations import call_suspects, suspects_if
from misstep.diagnosis.endings import broken_turns, limit_suspect
from misstep.diagnosis.mentions import Talk
from misstep.diagnosis.omissions import left_early, placed
from misstep.diagnosis.provenance import traced
from misstep.diagnosis.unplanned import last_resort, state_suspects
from misstep.grading.evidence import Evidence, Failure, Route
from misstep.grading.facts import absent, told

WORD_CHECKS = ("says", "answer", "grounded", "refuses")  # those on what the agent said

_NOT_BY_PLAN = (*WORD_CHECKS, "limits", "judge", "results", "policy")
_INTERRUPTIONS = ("unparsed_call", "cut_off", "user_left_early")

Failures = Mapping[str, Failure]  # the failed checks by name; never empty


def first_misstep(evidence: Evidence, failures: Failures) -> Misstep:
    """The likeliest suspect, untested."""
    return suspects_in(Talk(evidence), failures)[0]


def suspects_in(talk: Talk, failures: Failures) -> list[Misstep]:
    """Every step behind a failed check, the earliest first. In a tie, the first found leads."""
    evidence = talk.evidence
    among_calls = []
    if evidence.route and state_checks(failures):
        among_calls = located(_deviations(evidence.route, evidence, failures), talk, failures)
    suspects = [*broken_turns(evidence), *_named(failures, talk, bool(among_calls))]
    if "limits" in failures and not failures["limits"].suspect:
        suspects.append(limit_suspect(failures["limits"].reason, evidence))
    if any(suspect.kind in _INTERRUPTIONS for suspect in (*suspects, *among_calls)):
        among_calls.sort(key=lambda suspect: suspect.blame == "agent")
        among_calls = [_held_over(suspect, evidence) for suspect in among_calls]
    suspects += among_calls
    if "state" in failures and not among_calls:
        suspects += (traced(suspect, talk) for suspect in state_suspects(evidence))
    # A check calls it `wrong_order` when a value is used before any tool gave it: a guess.
    if not among_calls and all(suspect.kind == "wrong_order" for suspect in suspects):
        suspects += _botched_look_ups(talk, bool(suspects), failures)
    for name in ("says", "answer"):
        if name in failures and (not suspects or talk.is_dialogue):
            suspects += answer_suspects(talk, failures[name].reason, bool(among_calls))
    suspects = suspects or [last_resort(failures, evidence)]
    return sorted(suspects, key=lambda suspect: suspect.event)


def state_checks(failures: Failures) -> list[str]:
    """The failed checks that the episode's calls may explain, by way of the plan."""
    return [
        name
        for name, failure in failures.items()
        if name == "calls" or not (failure.suspect or name in _NOT_BY_PLAN)
    ]


def located(suspects: Iterable[Misstep], talk: Talk, failures: Failures) -> list[Misstep]:
    """Suspects among the calls, each moved to the message where it began, if one did."""
    evidence = talk.evidence

    def locate(suspect: Misstep) -> Misstep:
        if suspect.kind != "missing_call":
            return traced(suspect, talk)
        if "limits" not in failures and _has_no_set_time(suspect, talk):
            return placed(suspect, talk)
        return suspect if suspect.event in evidence.calls else left_early(suspect, talk) or suspect

    return [locate(suspect) for suspect in suspects]


def _deviations(route: Route, evidence: Evidence, failures: Failures) -> list[Misstep]:
    """Where `calls` holds and another check fails, any step off the route is suspect."""
    if (found := list(call_suspects(route, evidence))) or "calls" in failures:
        return found
    writes = (index for index in route.pairing.extra if evidence.calls[index].changes)
    lasting = (index for index in writes if not left_no_trace(index, evidence))
    return list(suspects_if("includes", route, evidence)) or [
        unwanted_call(index, evidence) for index in islice(lasting, MAX_SUSPECTS)
    ]


def _has_no_set_time(missing: Misstep, talk: Talk) -> bool:
    """Whether the calls may come in any order, and none went wrong for want of the missing one."""
    task, route = talk.evidence.task, talk.evidence.route
    if (
        route is None
        or task.match != "effects"
        or ("calls" in task.expect and not talk.is_dialogue)
    ):
        return False
    near, moves = route.pairing.near, route.walk.moves
    return not any(index == missing.event and moves[n].needs for n, index in near.items())


def _named(failures: Failures, talk: Talk, calls_failed: bool) -> Iterator[Misstep]:
    """The culprits that the checks name themselves, that of `recovery` first."""
    in_order = [failures[name] for name in sorted(failures, key=lambda name: name != "recovery")]
    yield from (failure.suspect for failure in in_order if failure.suspect)
    for hint in (hint for failure in in_order for hint in failure.hints):
        # A long talk says much that only sounds like a false claim.
        if not (hint.kind == "false_claim" and calls_failed and talk.is_dialogue):
            yield hint


def _held_over(suspect: Misstep, evidence: Evidence) -> Misstep:
    """An agent that was interrupted did not choose to stop."""
    if suspect.kind in ("missing_call", "early_stop") and suspect.event not in evidence.calls:
        return replace(suspect, event=last_event(evidence), kind="early_stop")
    return suspect


def _botched_look_ups(talk: Talk, guessed: bool, failures: Failures) -> list[Misstep]:
    """A guess, or a wrong answer, may come of a look-up that went wrong or was never made."""
    evidence = talk.evidence
    if not (evidence.route and "calls" in evidence.task.expect):
        return []
    if not guessed and failures.keys().isdisjoint(WORD_CHECKS):
        return []
    learnt = [value for call in evidence.calls.values() for value in told(call)]
    wanted = unsaid(talk, failures["says"].reason) if "says" in failures else []
    was_uninformed = guessed or absent(wanted, learnt, in_prose=True)
    return [
        traced(suspect, talk)
        for suspect in suspects_if("includes", evidence.route, evidence)
        if was_uninformed or suspect.category == "arguments"
    ]
