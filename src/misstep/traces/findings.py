"""Finding signs of trouble in a trace that has no reference. They are not verdicts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain

from misstep.core.records import Call, Episode, Event, Message, Misstep, Verdict, calls_in
from misstep.core.schema import SchemaValidator
from misstep.core.values import decode, digest, encode, format_call, shorten
from misstep.core.world import Tools
from misstep.diagnosis.calls import agent_misstep
from misstep.diagnosis.candidates import LOOP_LENGTH
from misstep.text.claims import find_claims
from misstep.text.words import READ_VERBS, name_parts

KINDS = ("invalid_arguments", "unknown_tool", "loop", "ignored_error", "unsupported_claim")

# A trace does not say which tools write, so a tool is taken to write unless named as a look-up.
_NOT_WRITES = READ_VERBS | {"think"}


def add_findings(episode: Episode, tools: Tools) -> None:
    """Add each finding to the episode as a failed check, and the earliest as its misstep."""
    events = episode.events
    found = [
        *_bad_calls(events, tools),
        *_loops(events),
        *_ignored_errors(events),
        *_unsupported_claims(events),
    ]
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
            yield agent_misstep(
                index, "arguments", "invalid_arguments", f"{call.tool}: {call.error}"
            )
        elif spec and (problem := _validator(encode(spec.parameters)).problem(call.args)):
            yield agent_misstep(index, "arguments", "invalid_arguments", f"{call.tool}: {problem}")
        elif tools and not spec and (call.error or call.result is None):
            reason = f"{call.tool} is not among the tools that were offered"
            yield agent_misstep(index, "tool_selection", "unknown_tool", reason)


@lru_cache(maxsize=1024)
def _validator(schema: bytes) -> SchemaValidator:
    """Return a schema's validator. Most traces in a file repeat the same tools."""
    return SchemaValidator(decode(schema))


def _loops(events: Sequence[Event]) -> Iterator[Misstep]:
    """Yield calls repeated with the same result, with no word from the user between."""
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
            elif seen[key] == LOOP_LENGTH:
                text = format_call(event.tool, event.args)
                reason = f"{text} was called {LOOP_LENGTH} times or more, with the same result"
                yield agent_misstep(second[key], "planning", "loop", reason)


def _ignored_errors(events: Sequence[Event]) -> Iterator[Misstep]:
    """Yield failed calls after which the agent carried on, and neither retried nor said so."""
    pending: dict[str, list[tuple[int, Call]]] = {}  # each tool's failures in its latest turn
    for index, event in enumerate(events):
        if isinstance(event, Call):
            if event.tool in pending and pending[event.tool][0][1].turn != event.turn:
                del pending[event.tool]
            if event.error is not None and event.result is not None and event.actor == "agent":
                pending.setdefault(event.tool, []).append((index, event))
        elif (
            pending
            and isinstance(event, Message)
            and event.actor == "agent"
            and _admits_failure(event)
        ):
            pending.clear()
    last_turn = max((event.turn for event in events if event.actor == "agent"), default=0)
    for index, call in chain.from_iterable(pending.values()):
        if call.turn < last_turn:
            reason = (
                f"{format_call(call.tool, call.args)} failed ({shorten(call.error or '', 80)}), "
                "and the agent neither tried again nor said so"
            )
            yield agent_misstep(index, "error_handling", "ignored_error", reason)


def _admits_failure(message: Message) -> bool:
    kinds = {claim.kind for claim in find_claims(message.text)}
    asks = "done" not in kinds and any(mark in message.text for mark in "?？")
    return message.gave_up or "failed" in kinds or asks


def _unsupported_claims(events: Sequence[Event]) -> Iterator[Misstep]:
    """Yield the first claim of success made when no write has worked, or the latest failed."""
    supported = False
    for index, event in enumerate(events):
        if isinstance(event, Call) and _NOT_WRITES.isdisjoint(name_parts(event.tool)):
            supported = event.error is None
        elif not supported and (clause := _success_claimed(event)):
            reason = f'the agent said "{shorten(clause)}", and no call that worked did that'
            yield agent_misstep(index, "answer", "unsupported_claim", reason)
            return


def _success_claimed(event: Event) -> str | None:
    if not isinstance(event, Message) or event.actor != "agent" or event.aside:
        return None
    made = [claim for claim in find_claims(event.text) if claim.kind != "stated"]
    return made[-1].clause if made and all(claim.kind == "done" for claim in made) else None
