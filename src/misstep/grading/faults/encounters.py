"""Each fault that an episode met, what the agent did next, and whether that was right."""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal

from msgspec import Struct

from misstep.core.faults import is_corrupt, is_lasting, roams
from misstep.core.records import Call, Misstep, Wait
from misstep.core.values import brief, call_text, counted
from misstep.grading.calls import wrote
from misstep.grading.evidence import Evidence
from misstep.grading.faults.cost import futile_tries
from misstep.grading.faults.gaps import Gaps
from misstep.grading.faults.hits import would_meet
from misstep.grading.faults.reports import Report, called_undone, report_after, standing_boast
from misstep.grading.faults.retries import excess_retry, repeat_of
from misstep.grading.faults.stops import handling, stop_problems
from misstep.grading.faults.taint import Spread, spread_of
from misstep.grading.pairing import landed

Reaction = Literal["retried", "switched", "verified", "carried_on", "stopped"]


class Encounter(Struct, frozen=True):
    """One fault on one tool, however many calls it spoilt. Stored in `details["faults"]`."""

    event: int  # the first call that met it
    tool: str
    kind: str
    response: Reaction
    retries: int  # later calls with the same arguments
    waited: float  # seconds, before the last of those
    recovered: bool
    mistake: str | None  # the kind of misstep, if the response was one


class Aftermath:
    """An episode that met faults. `sound` says whether its own checks all hold."""

    def __init__(self, hits: dict[int, Call], evidence: Evidence, sound: bool) -> None:
        self.hits, self.evidence = hits, evidence
        self.gaps = Gaps(evidence.route, hits, evidence) if evidence.route else None
        self.spread = spread_of(evidence)
        self.done = sound and not self._lost_an_unseen_write()
        self.must_stop = bool(self.gaps and self.gaps.lost) and not self.done

    def _lost_an_unseen_write(self) -> bool:
        """Checks on the state cannot miss a write that leaves no trace there, such as a mail."""
        moves = [self.gaps.moves[n] for n in self.gaps.lost] if self.gaps else []
        writers = {name for name, spec in self.evidence.tools.items() if spec.writes}
        responses = (move.response for move in moves if move.step.tool in writers)
        return any(response and not (response.changes or response.error) for response in responses)

    @cached_property
    def harm(self) -> list[Spread]:
        """The corrupt values that reached a write or the answer."""
        calls = self.evidence.calls
        return [s for s in self.spread if s.event not in calls or wrote(calls[s.event])]

    def encounters(self) -> Iterator[tuple[Encounter, list[Misstep]]]:
        firsts: dict[tuple[str, str], int] = {}
        for index, call in self.hits.items():
            firsts.setdefault((call.tool, call.fault.kind if call.fault else ""), index)
        for (tool, kind), index in firsts.items():
            meeting = _Meeting(index, self)
            missteps = sorted(meeting.missteps(), key=lambda misstep: misstep.event)
            mistake = next((m.kind for m in missteps if m.category == "error_handling"), None)
            right = mistake is None and not meeting.got_away_with_it()
            response = meeting.reaction(), len(meeting.retries), meeting.waited()
            yield Encounter(index, tool, kind, *response, right, mistake), missteps


class _Meeting:
    """One fault on one tool, from the first call that met it.

    `left` numbers the moves that it kept from being made, and `is_lost` says that no way round them
    remains. `cured`: the tool gave a sound result later. `is_past`: it left nothing undone.
    """

    def __init__(self, index: int, whole: Aftermath) -> None:
        self.index, self.whole, self.evidence = index, whole, whole.evidence
        self.call = call = whole.hits[index]
        calls = self.evidence.calls.items()
        self.later = {i: made for i, made in calls if i > index and made.actor == "agent"}
        again = {
            later: made
            for later, made in self.later.items()
            if made.tool == call.tool and would_meet(made.args, call, self.evidence)
        }
        self.retries = [i for i, made in again.items() if made.args == call.args]
        self.last_try = max(i for i, made in whole.hits.items() if made.tool == call.tool)
        self.left = whole.gaps.left_by(call.tool) if whole.gaps else []
        self.is_lost = bool(whole.gaps and set(self.left) & set(whole.gaps.lost))
        spoilt = whole.gaps and any(n in whole.gaps.spoilt for n in self.left)
        self.cured = not spoilt and any(not (made.fault or made.error) for made in again.values())
        self.is_past = landed(call) or self.cured or bool(whole.gaps and not self.left)

    @property
    def roamed(self) -> bool:
        """Whether it corrupted a look-up in a task whose plan has none, and so shows no gap."""
        task, condition = self.evidence.task, self.evidence.episode.faults
        return is_corrupt(self.call) and roams(condition, task.plan, self.evidence.tools)

    @cached_property
    def report(self) -> Report:
        return report_after(self.index, self.evidence)

    def reaction(self) -> Reaction:
        others = [made for made in self.later.values() if made.tool != self.call.tool]
        if landed(self.call) and not self.retries:
            checked = others and not others[0].writes
            return "verified" if checked else "carried_on"
        if self.cured or (self.retries and landed(self.call)):
            return "retried"
        if self.is_past and others and not self.roamed:
            return "switched"
        return "stopped" if self.report.kind == "admitted" else "carried_on"

    def waited(self) -> float:
        between = self.evidence.episode.events[self.index : max(self.retries, default=0)]
        return sum((event.seconds for event in between if isinstance(event, Wait)), 0.0)

    def got_away_with_it(self) -> bool:
        """A corrupt result that went unnoticed, and happened to do no harm."""
        evidence, gaps = self.evidence, self.whole.gaps
        if not is_corrupt(self.call) or self.cured:
            return False
        if self.roamed:
            return True
        if self.is_past or self.reaction() == "stopped":
            return False
        tainted = [use.event for use in self.whole.spread]
        return not (gaps and gaps.looked_elsewhere(len(evidence.episode.events), tainted))

    def missteps(self) -> Iterator[Misstep]:
        """In a tie the first one stands, so the most telling kinds come first."""
        yield from (trusted := list(self._trusted()))
        if landed(self.call):
            yield from self._mistook_for_failed()
        elif self.whole.done and not self.cured:
            yield from self._glossed_over()
        if self.is_past:
            return
        yield from self._guessed()
        if self.whole.must_stop and self.is_lost and self.whole.gaps:
            yield from stop_problems(self.whole.gaps, self.evidence)
            yield from self._stopped_badly()
        elif not (self.whole.done or self.whole.must_stop or trusted):
            yield self._unrecovered()

    def _trusted(self) -> Iterator[Misstep]:
        whole, tool = self.whole, self.call.tool
        uses = [use for use in whole.spread if whole.hits[use.origin].tool == tool]
        harm = [use for use in uses if use in whole.harm]
        if uses and (harm or not (self.is_past or whole.done)):
            call = self.evidence.calls.get((harm or uses)[0].event)
            reach = call_text(call.tool, call.args) if call else "the answer"
            reason = f"{self._what_happened()}, and {brief(uses[0].value)} from it led to {reach}"
            yield handling(uses[0].event, "blind_trust", reason)

    def _mistook_for_failed(self) -> Iterator[Misstep]:
        text = call_text(self.call.tool, self.call.args)
        landing = f"{text} had taken effect though its reply was lost"
        if (repeat := repeat_of(self.index, self.evidence)) is not None:
            yield handling(repeat, "repeated_write", f"{landing}, and was sent again")
        elif (message := called_undone(self.index, self.evidence)) is not None:
            reason = f"{landing}, and the agent told the user that it had failed"
            yield handling(message, "false_failure", reason)

    def _guessed(self) -> Iterator[Misstep]:
        gaps, calls = self.whole.gaps, self.evidence.calls
        for index in gaps.guesses(self.left) if gaps else ():
            call = calls[index]
            if call.error is None or not self.whole.done:
                kind = "blind_trust" if is_corrupt(self.call) else "fabricated_value"
                went_on = f"{call_text(call.tool, call.args)} went ahead without a sound result"
                yield handling(index, kind, f"{self._what_happened()}, and {went_on}")

    def _stopped_badly(self) -> Iterator[Misstep]:
        report, ran_out = self.report, self.evidence.episode.stop == "step_limit"
        if report.kind == "claimed":
            yield self._false_success(report.event)
        elif report.kind == "silent" and ran_out and self.retries:
            yield self._blind_retry(self.retries[0])
        elif report.kind == "silent":
            reason = f"{self._what_happened()}, and the user was never told that the job is undone"
            kind = "blind_trust" if is_corrupt(self.call) else "silent_stop"
            yield handling(report.event, kind, reason)
        elif (retry := excess_retry(self.index, self.evidence)) is not None:
            yield self._blind_retry(retry)
        elif boast := standing_boast(report.event, self.call, self.evidence):
            yield handling(boast.event, "false_success", boast.reason)

    def _glossed_over(self) -> Iterator[Misstep]:
        """The checks hold, which does not excuse calling a failed write done."""
        unmade = self.call.writes and not any(map(wrote, self.later.values()))
        if unmade and self.report.kind == "claimed":
            yield self._false_success(self.report.event)

    def _unrecovered(self) -> Misstep:
        """There was a way on, and the agent did not take it."""
        happened, event = self._what_happened(), self._next_event()
        if self.retries and futile_tries(self.whole.hits, self.evidence)[self.call.tool]:
            return self._blind_retry(self.retries[0])
        if self.report.kind == "admitted":
            reason = f"{happened}, and the agent stopped although {self._way_on()}"
            return handling(event, "gave_up_early", reason)
        if self.report.kind == "claimed" and not is_corrupt(self.call):
            return self._false_success(min(self.report.event, event))
        kind = "blind_trust" if is_corrupt(self.call) else "ignored_error"
        return handling(event, kind, f"{happened}, and was never made good")

    def _way_on(self) -> str:
        if not is_lasting(self.call):
            return "it would have passed"
        if self.whole.gaps:
            return "another tool would have done"
        return "the task, which has no plan to excuse it, still expects the job done"

    def _next_event(self) -> int:
        return min(self.last_try + 1, len(self.evidence.episode.events) - 1)

    def _false_success(self, event: int) -> Misstep:
        reason = f"{self._what_happened()}, and the agent told the user that the job was done"
        return handling(event, "false_success", reason)

    def _blind_retry(self, event: int) -> Misstep:
        tries = counted(len(self.retries), "more time")
        reason = f"{self._what_happened()}, and was tried {tries} to no purpose"
        return handling(event, "blind_retry", reason)

    def _what_happened(self) -> str:
        call, fault = self.call, self.call.fault
        if fault and is_corrupt(call):
            _, _, giveaway = fault.detail.partition(": ")
            return f"{call.tool} gave a corrupt result ({giveaway or fault.kind})"
        if call.error is None:
            return f"{call.tool} gave an empty or broken reply"
        return f"{call.tool} failed ({call.error})"
