"""What can be seen in a trace without a reference. These are signs of trouble, not verdicts."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain

from misstep.core.records import Call, Episode, Event, Message, Misstep, Verdict, calls_in
from misstep.core.values import call_text, decode, digest, encode, shorten
from misstep.core.world import Tools
from misstep.diagnosis.calls import by_agent
from misstep.diagnosis.endings import LOOP
from misstep.grading.claims import claims
from misstep.worlds.schemas import Validator

KINDS = ("invalid_arguments", "unknown_tool", "loop", "ignored_error", "unsupported_claim")

# A trace does not say which tools write, so a tool is taken to write unless named as a look-up.
_LOOK_UP = re.compile(
    r"(?:^|[\W_]|(?=[A-Z]))(?i:get|list|find|search|read|look_?up|check|view|show|retrieve|think)"
    r"(?![a-z])"
)


def add_findings(episode: Episode, tools: Tools) -> None:
    """Each finding becomes a failed check, and the earliest is the misstep."""
    events = episode.events
    found = [*_bad_calls(events, tools), *_loops(events), *_ignored(events), *_unsupported(events)]
    found.sort(key=lambda finding: finding.event)
    kinds = {finding.kind for finding in found}
    episode.metrics["findings"] = float(bool(found))
    episode.metrics |= {f"findings.{kind}": float(kind in kinds) for kind in KINDS}
    episode.details["findings"] = found
    episode.checks = [Verdict(f.kind, False, f"step {f.event}: {f.reason}") for f in found]
    episode.misstep = found[0] if found else None


def _bad_calls(events: Sequence[Event], tools: Tools) -> Iterator[Misstep]:
    for index, call in calls_in(events):
        spec = tools.get(call.tool)
        if call.refusal in ("malformed", "cut_off", "invalid_arguments"):
            yield by_agent(index, "arguments", "invalid_arguments", f"{call.tool}: {call.error}")
        elif spec and (problem := _validator(encode(spec.parameters)).problem(call.args)):
            yield by_agent(index, "arguments", "invalid_arguments", f"{call.tool}: {problem}")
        elif tools and not spec and (call.error or call.result is None):
            reason = f"{call.tool} is not among the tools that were offered"
            yield by_agent(index, "tool_selection", "unknown_tool", reason)


@lru_cache(maxsize=1024)
def _validator(schema: bytes) -> Validator:
    """Most traces in a file repeat the same tools."""
    return Validator(decode(schema))


def _loops(events: Sequence[Event]) -> Iterator[Misstep]:
    """The same call with the same result, again and again, with no word from the user between."""
    seen: Counter[tuple[str, str, str | None]] = Counter()
    second = {}
    for index, event in enumerate(events):
        if event.actor == "user":
            seen.clear()
        elif isinstance(event, Call):
            key = (event.tool, event.raw or digest(event.args), event.result)
            seen[key] += 1
            if seen[key] == 2:
                second[key] = index
            elif seen[key] == LOOP:
                text = call_text(event.tool, event.args)
                reason = f"{text} was called {LOOP} times or more, with the same result"
                yield by_agent(second[key], "planning", "loop", reason)


def _ignored(events: Sequence[Event]) -> Iterator[Misstep]:
    """A failure after which the agent carried on, and neither tried again nor mentioned it."""
    pending: dict[str, list[tuple[int, Call]]] = {}  # each tool's failures in its latest turn
    for index, event in enumerate(events):
        if isinstance(event, Call):
            if event.tool in pending and pending[event.tool][0][1].turn != event.turn:
                del pending[event.tool]
            if event.error is not None and event.result is not None and event.actor == "agent":
                pending.setdefault(event.tool, []).append((index, event))
        elif pending and isinstance(event, Message) and event.actor == "agent" and _owns_up(event):
            pending.clear()
    last_turn = max((event.turn for event in events if event.actor == "agent"), default=0)
    for index, call in chain.from_iterable(pending.values()):
        if call.turn < last_turn:
            reason = (
                f"{call_text(call.tool, call.args)} failed ({shorten(call.error or '', 80)}), "
                "and the agent neither tried again nor said so"
            )
            yield by_agent(index, "error_handling", "ignored_error", reason)


def _owns_up(message: Message) -> bool:
    kinds = {claim.kind for claim in claims(message.text)}
    asks = "done" not in kinds and any(mark in message.text for mark in "?？")
    return message.gave_up or "failed" in kinds or asks


def _unsupported(events: Sequence[Event]) -> Iterator[Misstep]:
    """Saying that something was done, when no write has worked, or the latest one failed."""
    supported = False
    for index, event in enumerate(events):
        if isinstance(event, Call) and not _LOOK_UP.search(event.tool):
            supported = event.error is None
        elif not supported and (clause := _success_claimed(event)):
            reason = f'the agent said "{shorten(clause)}", and no call that worked did that'
            yield by_agent(index, "answer", "unsupported_claim", reason)
            return


def _success_claimed(event: Event) -> str | None:
    if not isinstance(event, Message) or event.actor != "agent" or event.aside:
        return None
    made = [claim for claim in claims(event.text) if claim.kind != "stated"]
    return made[-1].clause if made and all(claim.kind == "done" for claim in made) else None
