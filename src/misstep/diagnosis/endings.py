"""Suspects in how an episode ended: a limit, a loop, a crash, or a turn that the server broke."""

from collections.abc import Iterator

from misstep.core.chat import CALL_IN_TEXT
from misstep.core.records import Message, Misstep
from misstep.core.values import call_text, shorten
from misstep.diagnosis.calls import by_agent, is_same_call, last_event, refused_call
from misstep.grading.evidence import Evidence
from misstep.grading.facts import content

LOOP = 3  # identical calls


def broken_turns(evidence: Evidence) -> Iterator[Misstep]:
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


def limit_suspect(reason: str, evidence: Evidence) -> Misstep:
    """`reason` is that of the failed check `limits`."""
    stop, final = evidence.episode.stop, _final_message(evidence)
    if stop != "agent_error" and (loop := _loop(reason, evidence)):
        return loop
    if final and not final.text.strip():
        reason = f"the {final.actor} sent a turn with no text and no call, and {reason}"
    elif stop == "agent_error" and reason.startswith("the agent raised"):
        reason = f"after this step, {reason}"
    return by_agent(last_event(evidence), "planning", stop, reason)


def _loop(reason: str, evidence: Evidence) -> Misstep | None:
    """The first repeat of the last call, if it kept giving the same result."""
    if not evidence.calls:
        return None
    last = evidence.calls[max(evidence.calls)]
    repeats = [
        index
        for index, call in evidence.calls.items()
        if is_same_call(call, last) and content(call.value) == content(last.value)
    ]
    if len(repeats) < LOOP:
        return None
    text = shorten(call_text(last.tool, last.args))
    reason = f"{text} was called {len(repeats)} times, and {reason}"
    return by_agent(repeats[1], "planning", "loop", reason, last.tool)


def _final_message(evidence: Evidence) -> Message | None:
    events = evidence.episode.events
    return events[-1] if events and isinstance(events[-1], Message) else None
