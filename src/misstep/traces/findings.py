"""Finding signs of trouble in a trace that has no reference. They are not verdicts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Literal

from msgspec.structs import replace

from misstep.core.records import (
    Call,
    Episode,
    Event,
    Message,
    Misstep,
    Verdict,
    calls_in,
    messages_in,
)
from misstep.core.schema import SchemaValidator
from misstep.core.values import decode, digest, encode, format_call, shorten
from misstep.core.world import Tools
from misstep.diagnosis.calls import agent_misstep
from misstep.diagnosis.candidates import LOOP_LENGTH
from misstep.grading.account import Account, Told, worked
from misstep.text.claims import Claims
from misstep.text.words import may_write
from misstep.traces.breaches import BREACH, NOT_READ, ReadBreaches
from misstep.traces.gaps import gaps_of, in_doubt

KINDS = ("invalid_arguments", "unknown_tool", "loop", "ignored_error", "unsupported_claim")

NOT_A_VERDICT = (
    "With no reference, nothing checks that the job was done: no findings does not mean success."
)


def account_of(episode: Episode) -> Account:
    """Return the question of what a trace's agent said had happened."""
    events = episode.events
    tries = {
        index: replace(call, writes=may_write(call.tool))  # a trace does not say
        for index, call in calls_in(events)
        if call.actor == "agent"
    }
    sent = {index: said for index, said in messages_in(events, "agent") if not said.aside}
    return Account(events, sent, tries)


def shows_no_tools(episode: Episode) -> bool:
    """Return whether a trace shows no calls and no tools, so that calls may have gone unread."""
    return not any(isinstance(event, Call) or event.offered for event in episode.events)


def add_findings(
    episode: Episode, tools: Tools, reply: Claims | None = None, breaches: ReadBreaches = NOT_READ
) -> None:
    """Add each finding to the episode as a failed check, and the earliest as its misstep.

    `reply` is the reader's, to the question of `account_of`. A kind of finding that unread words
    could change has no metric, even if it was found, so that its share is not biased upwards.
    A gap could explain any finding, so in a trace with one they are only unclear checks.
    """
    events, account = episode.events, account_of(episode)
    told, unread = (account.told(reply), []) if reply else account.plainly_told()
    is_blind = shows_no_tools(episode)
    unmended = list(_unmended_errors(events))
    settled = [(n, call) for n, call in unmended if n > max(unread, default=-1)]
    found = [
        *_bad_calls(events, tools),
        *_loops(events),
        *(_ignored_error(index, call) for index, call in settled if _is_untold(index, told)),
        *_unsupported_claims([] if is_blind else told, account),
        *breaches.found,
    ]
    found.sort(key=lambda finding: finding.event)
    if gaps := gaps_of(episode):
        episode.details["findings"] = []
        episode.checks = [in_doubt(_failed_check(finding), gaps) for finding in found]
        return
    kinds = {finding.kind for finding in found}
    is_unknown = {
        "ignored_error": len(settled) < len(unmended),
        "unsupported_claim": is_blind
        or (bool(unread) and not _were_writes_made(account, unread[0])),
        BREACH: not breaches.is_known,
    }
    known = (kind for kind in (*KINDS, BREACH) if not is_unknown.get(kind))
    episode.metrics["findings"] = float(bool(found))
    episode.metrics |= {f"findings.{kind}": float(kind in kinds) for kind in known}
    episode.details["findings"] = found
    episode.checks = list(map(_failed_check, found))
    episode.misstep = found[0] if found else None


def _failed_check(finding: Misstep) -> Verdict:
    decided_by: Literal["model"] | None = "model" if finding.why else None
    reason = f"{finding.reason}. {finding.why}" if finding.why else finding.reason
    return Verdict(finding.kind, False, f"step {finding.event}: {reason}", decided_by)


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


def _unmended_errors(events: Sequence[Event]) -> Iterator[tuple[int, Call]]:
    """Yield failed calls after which the agent carried on, and neither retried nor gave up."""
    pending: dict[str, list[tuple[int, Call]]] = {}  # each tool's failures in its latest turn
    for index, event in enumerate(events):
        if isinstance(event, Call):
            if event.tool in pending and pending[event.tool][0][1].turn != event.turn:
                del pending[event.tool]
            if event.error is not None and event.result is not None and event.actor == "agent":
                pending.setdefault(event.tool, []).append((index, event))
        elif isinstance(event, Message) and event.gave_up:
            pending.clear()
    last_turn = max((event.turn for event in events if event.actor == "agent"), default=0)
    return (each for each in chain.from_iterable(pending.values()) if each[1].turn < last_turn)


def _is_untold(failure: int, told: list[Told]) -> bool:
    admissions = (said for said in told if said.event > failure and said.status != "done")
    return not any(said.is_whole_job or said.is_about(failure) for said in admissions)


def _ignored_error(index: int, call: Call) -> Misstep:
    reason = (
        f"{format_call(call.tool, call.args)} failed ({shorten(call.error or '', 80)}), "
        "and the agent neither tried again nor said so"
    )
    return agent_misstep(index, "error_handling", "ignored_error", reason)


def _were_writes_made(account: Account, before: int) -> bool:
    """Return whether there were writes, and every call had worked before this event."""
    has_writes = any(work.action.writes for work in account.works)
    return has_writes and all(work.was_done(before) for work in account.works)


def _unsupported_claims(told: list[Told], account: Account) -> Iterator[Misstep]:
    """Yield the first claim of a call that had not worked, or of work when no write had."""
    tries = sorted(each for work in account.works for each in work.tries.items())
    for claim in (said for said in told if said.status == "done"):
        writes = [call for index, call in tries if index < claim.event and call.writes]
        if not (claim.is_backed if claim.works else writes and worked(writes[-1])):
            reason = f'the agent said "{shorten(claim.quote)}", and no call that worked did that'
            yield agent_misstep(claim.event, "answer", "unsupported_claim", reason)
            return
