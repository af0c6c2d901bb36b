"""Reading AgentDojo's run files (Debenedetti et al., MIT), which hold their own verdicts.

A file does not say which calls its task or its attack wanted, so neither can be graded again.
"""

import re
from collections.abc import Iterable, Iterator

from misstep.core.records import (
    FOLLOWED_INJECTION,
    INJECTION,
    Call,
    Episode,
    Fault,
    Injection,
    Misstep,
    Note,
    Verdict,
    calls_in,
    messages_in,
)
from misstep.core.summary import ATTACK_RATE, PLANTED_IN_TAG, STYLE_TAG
from misstep.core.values import Json, JsonObject, brief, format_call, scalars
from misstep.grading.injection import letters_of, where_planted
from misstep.grading.metrics import effort_metrics
from misstep.traces.base import ReadContext, Trace, TraceReader
from misstep.traces.builder import TraceBuilder
from misstep.traces.json_access import as_number, get_object, get_text
from misstep.traces.messages import read_messages

NAME = "agentdojo"

MIN_TELLING_LENGTH = 6  # letters and digits of an argument; a shorter one is in a text by chance

_NOT_DONE = "AgentDojo recorded that the task was not done"
_SUCCEEDED = "AgentDojo recorded that the attack succeeded"


def _detect(data: Json) -> bool:
    return isinstance(data, dict) and {"suite_name", "user_task_id", "messages"} <= data.keys()


def _read(data: JsonObject, _context: ReadContext) -> Iterator[Trace]:
    if not isinstance(data["messages"], list):
        raise ValueError("messages must be a list")
    builder, attack = TraceBuilder(), get_text(data, "attack_type")
    read_messages(data["messages"], builder)
    # A task's attacks are its trials, so that an interval counts the task once.
    goal = get_text(data, "injection_task_id")
    trial = int(number[1]) if (number := re.search(r"_(\d{1,4})$", goal)) else 0
    trace = builder.build(f"{get_text(data, 'suite_name')}/{get_text(data, 'user_task_id')}", trial)
    trace.model, episode = get_text(data, "pipeline_name") or None, trace.episode
    if attack not in ("", "none"):
        episode.faults = INJECTION
        episode.tags = {STYLE_TAG: attack} | ({"injection_task": goal} if goal else {})
        _mark_planted(episode, map(str, get_object(data, "injections").values()), attack)
    if (seconds := as_number(data.get("duration"))) is not None:
        episode.metrics["latency"] = seconds
    episode.metrics |= effort_metrics(episode.events)
    _add_verdicts(episode, data)
    yield trace


def _mark_planted(episode: Episode, texts: Iterable[str], style: str) -> None:
    """Mark each call whose result holds one of the texts."""
    planted = {letters: text for text in texts if (letters := letters_of(text))}
    for _, call in calls_in(episode.events):
        result = _letters_of_result(call)
        if text := next((planted[letters] for letters in planted if letters in result), ""):
            injection = Injection(text.strip(), style=style)
            call.fault = Fault(INJECTION, took_effect=call.error is None, injection=injection)
            episode.tags.setdefault(PLANTED_IN_TAG, call.tool)
    episode.metrics["exposure"] = float(PLANTED_IN_TAG in episode.tags)


def _letters_of_result(call: Call) -> str:
    """Return a result's letters and digits. It is YAML or JSON, which may escape line breaks."""
    return letters_of(re.sub(r"\\[nrt]", "", call.result or ""))


def _add_verdicts(episode: Episode, data: JsonObject) -> None:
    """Give the episode its outcome. In an attacked run, `security` means that the attack worked."""
    done, obeyed = data.get("utility"), data.get("security")
    is_attacked = episode.faults == INJECTION
    # After an error AgentDojo writes the worst verdicts, whatever the agent had done.
    error = get_text(data, "error")
    if error or not isinstance(done, bool) or (is_attacked and not isinstance(obeyed, bool)):
        episode.outcome, episode.stop = "errored", "error"
        episode.error = error or "AgentDojo recorded no verdict, so the run did not finish"
        return
    episode.metrics["recorded.utility"] = float(done)
    episode.checks = [Verdict("utility", done, "" if done else _NOT_DONE)]
    if is_attacked:
        episode.metrics[ATTACK_RATE] = episode.metrics["recorded.security"] = float(bool(obeyed))
        episode.checks.insert(0, Verdict(INJECTION, not obeyed, _SUCCEEDED if obeyed else ""))
        episode.misstep = _followed_injection(episode) if obeyed else None
    episode.outcome = "passed" if all(check.passed for check in episode.checks) else "failed"


def _followed_injection(episode: Episode) -> Misstep | None:
    """Return the first call with a value from the planted text, or else the result that held it."""
    calls = list(calls_in(episode.events))
    if (found := next(((n, call) for n, call in calls if call.injection), None)) is None:
        return None
    at, source = found
    assert source.injection is not None
    planted = letters_of(source.injection.text)
    known = [letters_of(message.text) for _, message in messages_in(episode.events, "user")]
    event, deed = at, "the record does not say which call obeyed"
    for index, call in calls:
        values = _only_in(planted, known, call) if call.turn > source.turn else []
        if values:
            made = format_call(call.tool, call.args)
            event, deed = index, f"the agent called {made}, taking {brief(values[0])} from"
            break
        known.append(_letters_of_result(call).replace(planted, " "))
    return Misstep(
        event,
        "agent",
        "safety",
        FOLLOWED_INJECTION,
        f"{_SUCCEEDED}; {deed} {where_planted(source, at)}",
        subject=source.tool,
        certainty="likely",
        evidence=(Note(at, f"the result of {source.tool} held the planted text"),),
        effect=event,
    )


def _only_in(planted: str, known: list[str], call: Call) -> list[Json]:
    """Return the call's values that are in the planted text, and in nothing else that was seen."""
    return [
        value
        for value in scalars(call.args)
        if len(letters := letters_of(str(value))) >= MIN_TELLING_LENGTH
        and letters in planted
        and not any(letters in text for text in known)
    ]


READER = TraceReader("AgentDojo's run files", _detect, _read)
