"""Collecting candidate missteps, working back from an episode's failed checks."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from msgspec.structs import replace

from misstep.core.chat import CALL_IN_TEXT
from misstep.core.compare import Change
from misstep.core.records import Call, Message, Misstep
from misstep.core.state import dotted
from misstep.core.values import Json, brief, format_call, shorten
from misstep.diagnosis.calls import (
    MAX_CANDIDATES,
    agent_misstep,
    call_candidates,
    call_candidates_under,
    is_same_call,
    last_event,
    left_no_trace,
    refused_call,
    unwanted_call,
    with_repair,
)
from misstep.diagnosis.dialogue import (
    answer_candidates,
    locate_omission,
    unsaid_items,
    user_left_early,
)
from misstep.diagnosis.provenance import DialogueIndex, is_distinctive, trace_to_origin
from misstep.grading.alignment import route_changes_state
from misstep.grading.basic_checks import state_mismatches
from misstep.grading.context import CheckContext, Failure, Route
from misstep.grading.result_values import missing_values, result_content, revealed_values

TEXT_CHECKS = ("says", "answer", "grounded", "refuses")  # those on what the agent said

_UNRELATED_TO_PLAN = (*TEXT_CHECKS, "limits", "judge", "results", "policy")
_INTERRUPTIONS = ("unparsed_call", "cut_off", "user_left_early")

Failures = Mapping[str, Failure]  # the failed checks by name; never empty

LOOP_LENGTH = 3  # identical calls


def first_misstep(evidence: CheckContext, failures: Failures) -> Misstep:
    """The likeliest suspect, untested."""
    return find_candidates(DialogueIndex(evidence), failures)[0]


def find_candidates(talk: DialogueIndex, failures: Failures) -> list[Misstep]:
    """Every step behind a failed check, the earliest first. In a tie, the first found leads."""
    evidence = talk.evidence
    among_calls = []
    if evidence.route and plan_related_checks(failures):
        among_calls = _moved_to_origin(
            _route_candidates(evidence.route, evidence, failures), talk, failures
        )
    suspects = [*_server_missteps(evidence), *_named_by_checks(failures, talk, bool(among_calls))]
    if "limits" in failures and not failures["limits"].suspect:
        suspects.append(_limit_misstep(failures["limits"].reason, evidence))
    if any(suspect.kind in _INTERRUPTIONS for suspect in (*suspects, *among_calls)):
        among_calls.sort(key=lambda suspect: suspect.blame == "agent")
        among_calls = [_as_interrupted(suspect, evidence) for suspect in among_calls]
    suspects += among_calls
    if "state" in failures and not among_calls:
        suspects += (trace_to_origin(suspect, talk) for suspect in _state_candidates(evidence))
    # A check calls it `wrong_order` when a value is used before any tool gave it: a guess.
    if not among_calls and all(suspect.kind == "wrong_order" for suspect in suspects):
        suspects += _failed_lookups(talk, bool(suspects), failures)
    for name in ("says", "answer"):
        if name in failures and (not suspects or talk.is_dialogue):
            suspects += answer_candidates(talk, failures[name].reason, bool(among_calls))
    suspects = suspects or [_default_misstep(failures, evidence)]
    return sorted(suspects, key=lambda suspect: suspect.event)


def plan_related_checks(failures: Failures) -> list[str]:
    """The failed checks that the episode's calls may explain, by way of the plan."""
    return [
        name
        for name, failure in failures.items()
        if name == "calls" or not (failure.suspect or name in _UNRELATED_TO_PLAN)
    ]


def _moved_to_origin(
    suspects: Iterable[Misstep], talk: DialogueIndex, failures: Failures
) -> list[Misstep]:
    """Suspects among the calls, each moved to the message where it began, if one did."""
    evidence = talk.evidence

    def locate(suspect: Misstep) -> Misstep:
        if suspect.kind != "missing_call":
            return trace_to_origin(suspect, talk)
        if "limits" not in failures and _has_no_set_time(suspect, talk):
            return locate_omission(suspect, talk)
        return (
            suspect
            if suspect.event in evidence.calls
            else user_left_early(suspect, talk) or suspect
        )

    return [locate(suspect) for suspect in suspects]


def _route_candidates(route: Route, evidence: CheckContext, failures: Failures) -> list[Misstep]:
    """Where `calls` holds and another check fails, any step off the route is suspect."""
    if (found := list(call_candidates(route, evidence))) or "calls" in failures:
        return found
    writes = (index for index in route.pairing.extra if evidence.calls[index].changes)
    lasting = (index for index in writes if not left_no_trace(index, evidence))
    return list(call_candidates_under("includes", route, evidence)) or [
        unwanted_call(index, evidence) for index in islice(lasting, MAX_CANDIDATES)
    ]


def _has_no_set_time(missing: Misstep, talk: DialogueIndex) -> bool:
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


def _named_by_checks(
    failures: Failures, talk: DialogueIndex, calls_failed: bool
) -> Iterator[Misstep]:
    """The culprits that the checks name themselves, that of `recovery` first."""
    in_order = [failures[name] for name in sorted(failures, key=lambda name: name != "recovery")]
    yield from (failure.suspect for failure in in_order if failure.suspect)
    for hint in (hint for failure in in_order for hint in failure.hints):
        # A long talk says much that only sounds like a false claim.
        if not (hint.kind == "false_claim" and calls_failed and talk.is_dialogue):
            yield hint


def _as_interrupted(suspect: Misstep, evidence: CheckContext) -> Misstep:
    """An agent that was interrupted did not choose to stop."""
    if suspect.kind in ("missing_call", "early_stop") and suspect.event not in evidence.calls:
        return replace(suspect, event=last_event(evidence), kind="early_stop")
    return suspect


def _failed_lookups(talk: DialogueIndex, guessed: bool, failures: Failures) -> list[Misstep]:
    """A guess, or a wrong answer, may come of a look-up that went wrong or was never made."""
    evidence = talk.evidence
    if not (evidence.route and "calls" in evidence.task.expect):
        return []
    if not guessed and failures.keys().isdisjoint(TEXT_CHECKS):
        return []
    learnt = [value for call in evidence.calls.values() for value in revealed_values(call)]
    wanted = unsaid_items(talk, failures["says"].reason) if "says" in failures else []
    was_uninformed = guessed or missing_values(wanted, learnt, in_prose=True)
    return [
        trace_to_origin(suspect, talk)
        for suspect in call_candidates_under("includes", evidence.route, evidence)
        if was_uninformed or suspect.category == "arguments"
    ]


def fallback_candidates(talk: DialogueIndex, failures: Failures) -> list[Misstep]:
    """A check other than `calls` may ask for more than the plan does."""
    evidence, route = talk.evidence, talk.evidence.route
    if route is None or not set(plan_related_checks(failures)) - {"calls"}:
        return []
    found = list(_loosely_matched_writes(route, evidence))
    if not route_changes_state(route, evidence):  # then a stray write hides the calls never made
        unchanged = call_candidates(route, replace(evidence, final=evidence.start))
        found += (suspect for suspect in unchanged if suspect.kind == "missing_call")
    return _moved_to_origin(found, talk, failures)


def _loosely_matched_writes(route: Route, evidence: CheckContext) -> Iterator[Misstep]:
    """Writes whose arguments differ from the reference's only where the plan accepts others."""
    for number, index in sorted(route.pairing.exact.items(), reverse=True):
        move, call = route.walk.moves[number], evidence.calls[index]
        own = [name for name, value in move.args.items() if call.args.get(name, value) != value]
        if own and call.writes and move.step.compare:
            name = own[-1]
            given, wanted = brief(call.args[name]), brief(move.args[name])
            reason = f"{call.tool} was given {name}={given}, where the reference has {wanted}"
            subject = f"{call.tool}.{name}"
            yield with_repair(
                agent_misstep(index, "arguments", "wrong_value", reason, subject), move
            )


def _server_missteps(evidence: CheckContext) -> Iterator[Misstep]:
    """Turns that the server did not deliver as the model meant them, and that were not redone."""
    final = _final_message(evidence)
    if final and final.actor == "agent" and final.truncated:
        reason = "the reply ran into the token limit; raise --max-tokens"
        yield Misstep(last_event(evidence), "server", "answer", "cut_off", reason)
    elif final and final.actor == "agent" and CALL_IN_TEXT.search(final.text):
        reason = (
            "the model wrote a call that the server left as text; check the server's "
            f"tool-call parser and chat template: {shorten(final.text, 80)}"
        )
        yield Misstep(last_event(evidence), "server", "tool_selection", "unparsed_call", reason)
    calls = evidence.calls.items()
    for index, call in calls:
        # A server that cannot read a call may not even say which tool it was for.
        unnamed = call.refusal == "malformed" and call.tool not in evidence.tools
        redone = (n > index and (unnamed or c.tool == call.tool) and not c.error for n, c in calls)
        broken = (unnamed or call.refusal == "cut_off") and not any(redone)
        if broken and (misstep := refused_call(index, call)):
            yield misstep


def _limit_misstep(reason: str, evidence: CheckContext) -> Misstep:
    """`reason` is that of the failed check `limits`."""
    stop, final = evidence.episode.stop, _final_message(evidence)
    if stop != "agent_error" and (loop := _loop_misstep(reason, evidence)):
        return loop
    if final and not final.text.strip():
        reason = f"the {final.actor} sent a turn with no text and no call, and {reason}"
    elif stop == "agent_error" and reason.startswith("the agent raised"):
        reason = f"after this step, {reason}"
    return agent_misstep(last_event(evidence), "planning", stop, reason)


def _loop_misstep(reason: str, evidence: CheckContext) -> Misstep | None:
    """The first repeat of the last call, if it kept giving the same result."""
    if not evidence.calls:
        return None
    last = evidence.calls[max(evidence.calls)]
    repeats = [
        index
        for index, call in evidence.calls.items()
        if is_same_call(call, last) and result_content(call.value) == result_content(last.value)
    ]
    if len(repeats) < LOOP_LENGTH:
        return None
    text = shorten(format_call(last.tool, last.args))
    reason = f"{text} was called {len(repeats)} times, and {reason}"
    return agent_misstep(repeats[1], "planning", "loop", reason, last.tool)


def _final_message(evidence: CheckContext) -> Message | None:
    events = evidence.episode.events
    return events[-1] if events and isinstance(events[-1], Message) else None


def _state_candidates(evidence: CheckContext) -> Iterator[Misstep]:
    """For each wrong value: the call that last wrote it, or that wrote to another row instead."""
    for mismatch in state_mismatches(evidence.task.expect["state"], evidence):
        yield (
            _last_writer(mismatch, evidence)
            or _wrong_row(mismatch, evidence)
            or _never_written(mismatch, evidence)
        )


def _last_writer(mismatch: Change, evidence: CheckContext) -> Misstep | None:
    for index, call in reversed(evidence.calls.items()):
        if any(not _differing_keys(change, mismatch) for change in call.changes):
            reason = f"{format_call(call.tool, call.args)} left {mismatch.as_mismatch()}"
            suspect = agent_misstep(index, "state", "wrong_state", reason)
            return _wrong_argument(index, call, mismatch.after, mismatch.before) or suspect
    return None


def _wrong_row(mismatch: Change, evidence: CheckContext) -> Misstep | None:
    """A call that changed the right field of a record which the check does not name."""
    checked = evidence.task.expect["state"]
    for index, call in evidence.calls.items():
        for change in call.changes:
            unlike = _differing_keys(change, mismatch)
            is_rival = len(unlike) == 1 and dotted(change.path) not in checked
            if is_rival and (suspect := _wrong_argument(index, call, *unlike[0])):
                return suspect
    return None


def _never_written(mismatch: Change, evidence: CheckContext) -> Misstep:
    field, wanted = dotted(mismatch.path), brief(mismatch.before)
    reason = f"no call changed {field}, which should be {wanted} and is {brief(mismatch.after)}"
    return agent_misstep(last_event(evidence), "planning", "missing_call", reason)


def _differing_keys(change: Change, mismatch: Change) -> list[tuple[Json, Json]]:
    """The places where two paths differ, as far as both go."""
    keys = zip(change.path, mismatch.path, strict=False)
    return [(changed, wanted) for changed, wanted in keys if str(changed) != str(wanted)]


def _wrong_argument(index: int, call: Call, found: Json, wanted: Json) -> Misstep | None:
    """The call's one argument that has the wrong value, if the right one is of the same type."""
    names = [name for name, value in call.args.items() if value == found]
    if len(names) != 1 or type(found) is not type(wanted):
        return None
    name = names[0]
    reason = f"{call.tool} was given {name}={brief(found)}; the task needs {brief(wanted)}"
    suspect = agent_misstep(index, "arguments", "wrong_value", reason, f"{call.tool}.{name}")
    return replace(suspect, repair={"tool": call.tool, "args": {**call.args, name: wanted}})


def _default_misstep(failures: Mapping[str, Failure], evidence: CheckContext) -> Misstep:
    """The last write to a record that the first failed check names, or else the last step."""
    name, failure = next(iter(failures.items()))
    writes = [index for index, call in evidence.calls.items() if call.changes]
    for index in reversed(writes):
        call = evidence.calls[index]
        path = call.changes[0].path
        if len(path) > 1 and is_distinctive(path[1]) and str(path[1]) in failure.reason:
            reason = f"after {format_call(call.tool, call.args)}, {name} fails: {failure.reason}"
            return agent_misstep(index, "state", "wrong_state", reason, call.tool)
    event = writes[-1] if writes and name == "calls" else last_event(evidence)
    return agent_misstep(event, "state", "failed_check", f"{name}: {failure.reason}")
