"""The first misstep: the earliest of the steps behind an episode's failed checks."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from misstep.core.records import Message, Misstep, messages_in
from misstep.core.values import call_text, shorten
from misstep.diagnosis.calls import by_agent, call_suspects, refused_call
from misstep.diagnosis.selection import refine
from misstep.grading.basic_checks import state_mismatches
from misstep.grading.evidence import Evidence, Failure

LOOP = 3  # identical calls

_CALL_IN_TEXT = re.compile(
    r"<\|?(tool_call|function[=_]|python_tag)|\[TOOL_CALLS\]"
    r'|^\s*(```\w*\s*)?\[?\{\s*"name"\s*:\s*"[^"]+"\s*,\s*"(arguments|parameters)"'
)


def first_misstep(evidence: Evidence, failures: Mapping[str, Failure]) -> Misstep:
    """`failures` holds the failed checks by name, and is not empty."""
    last = max(len(evidence.episode.events) - 1, 0)
    # In a tie the earlier entry wins: a broken turn, then checks that name their own culprit.
    suspects = list(_broken_turns(evidence))
    suspects += [failure.suspect for failure in failures.values() if failure.suspect]
    if "limits" in failures:
        suspects.append(_limit_suspect(evidence, failures["limits"], last))
    if evidence.route and "calls" in failures:
        suspects += call_suspects(evidence.route, evidence)
    if "state" in failures and not (evidence.route and "calls" in failures):
        suspects += _state_suspects(evidence, last)
    if not suspects:
        suspects += _other_suspects(evidence, failures, last)
    return refine(min(suspects, key=lambda suspect: suspect.event), evidence)


def _broken_turns(evidence: Evidence) -> Iterator[Misstep]:
    """A last turn that the server did not deliver as the model meant it."""
    events = evidence.episode.events
    if events and isinstance(final := events[-1], Message) and final.actor == "agent":
        if final.truncated:
            reason = "the reply ran into the token limit; raise --max-tokens"
            yield by_agent(len(events) - 1, "answer", "cut_off", reason)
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
    texts = {index: call_text(call.tool, call.args, 500) for index, call in evidence.calls.items()}
    for text, count in Counter(texts.values()).most_common(1):
        repeats = [index for index in texts if texts[index] == text]
        if count >= LOOP and repeats[-1] == max(texts) and evidence.episode.stop != "agent_error":
            results = {evidence.calls[index].result for index in repeats}
            if len(results) == 1:
                reason = f"{shorten(text)} was called {count} times, and {failure.reason}"
                return by_agent(repeats[1], "planning", "loop", reason)
    return by_agent(last, "planning", evidence.episode.stop, failure.reason)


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


def _other_suspects(
    evidence: Evidence, failures: Mapping[str, Failure], last: int
) -> Iterator[Misstep]:
    name, failure = next(iter(failures.items()))
    if name in ("says", "answer"):
        spoke = [index for index, _ in messages_in(evidence.episode.events, "agent")]
        yield by_agent(max(spoke, default=last), "answer", "wrong_answer", failure.reason)
        # A wrong answer may come from a look-up that went wrong.
        if evidence.route and "calls" in evidence.task.expect:
            strict = replace(evidence, task=replace(evidence.task, match="includes"))
            yield from (
                s for s in call_suspects(evidence.route, strict) if s.category == "arguments"
            )
    else:
        writes = [index for index, call in evidence.calls.items() if call.changes]
        event = writes[-1] if writes and name == "calls" else last
        yield by_agent(event, "state", "failed_check", f"{name}: {failure.reason}")
