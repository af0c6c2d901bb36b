"""Working back from an episode's failed checks to the steps that may have caused them."""

import re
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from misstep.core.records import Message, Misstep
from misstep.core.tasks import Match
from misstep.core.values import call_text, shorten
from misstep.diagnosis.answers import answer_suspects, unsaid
from misstep.diagnosis.calls import (
    by_agent,
    call_suspects,
    left_no_trace,
    refused_call,
    unwanted_call,
)
from misstep.diagnosis.mentions import Talk, is_telling
from misstep.diagnosis.omissions import as_false_claim, left_early, placed
from misstep.diagnosis.provenance import traced
from misstep.diagnosis.selection import refine
from misstep.grading.basic_checks import state_mismatches
from misstep.grading.conduct import Hinted
from misstep.grading.evidence import Evidence, Failure
from misstep.grading.facts import absent, content, told

LOOP = 3  # identical calls
WORDS = ("says", "answer", "grounded", "refuses")  # the checks on what the agent said

_UNSOURCED = ("wrong_order",)  # a check may say this of a value used before any tool gave it
_INTERRUPTIONS = ("unparsed_call", "cut_off", "user_left_early")
_NOT_BY_PLAN = ("limits", "judge", "results", "policy")

_CALL_IN_TEXT = re.compile(
    r"<\|?(tool_call|function[=_]|python_tag)|\[TOOL_CALLS\]"
    r'|^\s*(```\w*\s*)?\[?\{\s*"name"\s*:\s*"[^"]+"\s*,\s*"(arguments|parameters)"'
)


def first_misstep(evidence: Evidence, failures: Mapping[str, Failure]) -> Misstep:
    """The likeliest suspect, untested. `failures` holds the failed checks, and is not empty."""
    return suspects_in(Talk(evidence), failures)[0]


def suspects_in(talk: Talk, failures: Mapping[str, Failure]) -> list[Misstep]:
    """Every step behind a failed check, the earliest first. In a tie, the first found leads."""
    evidence = talk.evidence
    last = max(len(evidence.episode.events) - 1, 0)
    among_calls = _call_suspects(talk, failures) if state_checks(failures, evidence) else []
    suspects = [*_broken_turns(evidence), *_named(failures, bool(among_calls) and talk.is_dialogue)]
    if "limits" in failures and not failures["limits"].suspect:
        suspects.append(_limit_suspect(evidence, failures["limits"], last))
    if any(suspect.kind in _INTERRUPTIONS for suspect in (*suspects, *among_calls)):
        among_calls.sort(key=lambda suspect: suspect.blame == "agent")
        among_calls = [_held_over(suspect, last, evidence) for suspect in among_calls]
    suspects += among_calls
    if "state" in failures and not among_calls:
        suspects += _state_suspects(evidence, last)
    if not among_calls and all(suspect.kind in _UNSOURCED for suspect in suspects):
        suspects += _botched_look_ups(talk, bool(suspects), failures)
    for name in ("says", "answer"):
        if name in failures and (talk.is_dialogue or not suspects):
            suspects += answer_suspects(talk, failures[name].reason, bool(among_calls))
    suspects = suspects or [_last_resort(evidence, failures, last)]
    return sorted(suspects, key=lambda suspect: suspect.event)


def _named(failures: Mapping[str, Failure], is_chatty: bool) -> Iterator[Misstep]:
    """The culprits that checks name. A long talk says much that only sounds like a false claim."""
    in_order = [failures[name] for name in sorted(failures, key=lambda name: name != "recovery")]
    yield from (failure.suspect for failure in in_order if failure.suspect)
    hints = (hint for failure in in_order if isinstance(failure, Hinted) for hint in failure.hints)
    yield from (hint for hint in hints if not (is_chatty and hint.kind == "false_claim"))


def _held_over(suspect: Misstep, last: int, evidence: Evidence) -> Misstep:
    """An agent that was interrupted did not choose to stop."""
    is_stop = suspect.kind in ("missing_call", "early_stop") and suspect.event not in evidence.calls
    return replace(suspect, event=last, kind="early_stop") if is_stop else suspect


def state_checks(failures: Mapping[str, Failure], evidence: Evidence) -> list[str]:
    """The failed checks that the episode's calls may explain, by way of the plan."""
    if evidence.route is None:
        return []
    return [
        name
        for name, failure in failures.items()
        if name == "calls" or not (failure.suspect or name in (*WORDS, *_NOT_BY_PLAN))
    ]


def finished(misstep: Misstep, evidence: Evidence) -> Misstep:
    """The misstep with its finest kind, and a subject to be grouped by."""
    misstep, call = refine(misstep, evidence), evidence.calls.get(misstep.event)
    if misstep.kind in ("missing_call", "early_stop"):
        misstep = as_false_claim(misstep, evidence)
    if misstep.kind == "repeated_write" and not any(c.fault for c in evidence.calls.values()):
        misstep = replace(misstep, category="state")  # there was no error to handle
    return replace(misstep, subject=call.tool) if call and not misstep.subject else misstep


def _call_suspects(talk: Talk, failures: Mapping[str, Failure]) -> list[Misstep]:
    evidence = talk.evidence
    assert evidence.route is not None
    found = list(call_suspects(evidence.route, evidence))
    if not found and "calls" not in failures:
        found = list(call_suspects(evidence.route, _matching(evidence, "includes")))
    if not found and "calls" not in failures:
        spare = (n for n in evidence.route.pairing.extra if evidence.calls[n].changes)
        found = [unwanted_call(n, evidence) for n in spare if not left_no_trace(n, evidence)]
    is_loose = talk.is_dialogue or "calls" not in evidence.task.expect
    any_order = evidence.task.match == "effects" and is_loose and "limits" not in failures
    for place, suspect in enumerate(found):
        if suspect.kind != "missing_call":
            found[place] = traced(suspect, talk)
        elif any_order and _is_free(suspect, evidence):
            found[place] = placed(suspect, talk)
        elif suspect.event not in evidence.calls:
            found[place] = left_early(suspect, talk) or suspect
    return found


def _is_free(missing: Misstep, evidence: Evidence) -> bool:
    """Whether no call that was made went wrong for want of the missing one."""
    assert evidence.route is not None
    near, moves = evidence.route.pairing.near, evidence.route.walk.moves
    return not any(index == missing.event and moves[n].needs for n, index in near.items())


def _matching(evidence: Evidence, match: Match) -> Evidence:
    return replace(evidence, task=replace(evidence.task, match=match))


def _botched_look_ups(talk: Talk, guessed: bool, failures: Mapping[str, Failure]) -> list[Misstep]:
    """A guess, or a wrong answer, may come of a look-up that went wrong or was never made."""
    evidence = talk.evidence
    if not (evidence.route and "calls" in evidence.task.expect):
        return []
    if not guessed and failures.keys().isdisjoint(WORDS):
        return []
    learnt = [value for call in evidence.calls.values() for value in told(call)]
    wanted = unsaid(talk, failures["says"].reason) if "says" in failures and not guessed else []
    unlearnt = absent(wanted, learnt, in_prose=True)
    return [
        traced(suspect, talk)
        for suspect in call_suspects(evidence.route, _matching(evidence, "includes"))
        if suspect.category == "arguments"
        or (unlearnt and suspect.needed)
        or (guessed and suspect.category == "tool_selection")
    ]


def _broken_turns(evidence: Evidence) -> Iterator[Misstep]:
    """A last turn that the server did not deliver as the model meant it."""
    events = evidence.episode.events
    if events and isinstance(final := events[-1], Message) and final.actor == "agent":
        if final.truncated:
            reason = "the reply ran into the token limit; raise --max-tokens"
            yield Misstep(len(events) - 1, "server", "answer", "cut_off", reason)
        elif _CALL_IN_TEXT.search(final.text):
            reason = (
                "the model wrote a call that the server left as text; check the server's "
                f"tool-call parser and chat template: {shorten(final.text, 80)}"
            )
            yield Misstep(len(events) - 1, "server", "tool_selection", "unparsed_call", reason)
    worked = {call.tool: index for index, call in evidence.calls.items() if call.error is None}
    for index, call in evidence.calls.items():
        if call.refusal == "cut_off" and worked.get(call.tool, -1) < index:
            yield from filter(None, [refused_call(index, call)])


def _limit_suspect(evidence: Evidence, failure: Failure, last: int) -> Misstep:
    if evidence.calls and evidence.episode.stop != "agent_error":
        call = evidence.calls[max(evidence.calls)]
        alike = (
            (n, c) for n, c in evidence.calls.items() if (c.tool, c.args) == (call.tool, call.args)
        )
        repeats = [n for n, c in alike if content(c.value) == content(call.value)]
        if len(repeats) >= LOOP:
            text = shorten(call_text(call.tool, call.args))
            reason = f"{text} was called {len(repeats)} times, and {failure.reason}"
            return by_agent(repeats[1], "planning", "loop", reason, call.tool)
    final, reason = evidence.episode.events[-1:], failure.reason
    if final and isinstance(final[0], Message) and not final[0].text.strip():
        reason = f"the {final[0].actor} sent a turn with no text and no call, and {reason}"
    return by_agent(last, "planning", evidence.episode.stop, reason)


def _state_suspects(evidence: Evidence, last: int) -> Iterator[Misstep]:
    """Without a plan to go by: the call that last wrote each wrong value."""
    for mismatch in state_mismatches(evidence.task.expect["state"], evidence):
        writers = [
            index
            for index, call in evidence.calls.items()
            for change in call.changes
            if all(str(a) == str(b) for a, b in zip(change.path, mismatch.path, strict=False))
        ]
        if writers:
            call = evidence.calls[writers[-1]]
            reason = f"{call_text(call.tool, call.args)} left {mismatch.as_mismatch()}"
            yield by_agent(writers[-1], "state", "wrong_state", reason)
        else:
            reason = f"no call changed {mismatch.as_mismatch()}"
            yield by_agent(last, "planning", "missing_call", reason)


def _last_resort(evidence: Evidence, failures: Mapping[str, Failure], last: int) -> Misstep:
    name, failure = next(iter(failures.items()))
    writes = [index for index, call in evidence.calls.items() if call.changes]
    for index in reversed(writes):  # a write to something that the check names
        call = evidence.calls[index]
        if any(is_telling(key) and str(key) in failure.reason for key in call.changes[0].path[1:2]):
            reason = f"after {call_text(call.tool, call.args)}, {name} fails: {failure.reason}"
            return by_agent(index, "state", "wrong_state", reason, call.tool)
    event = writes[-1] if writes and name == "calls" else last
    return by_agent(event, "state", "failed_check", f"{name}: {failure.reason}")
