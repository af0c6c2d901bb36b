"""Putting suspects to the test: repair one step on a fork, replay the rest, and grade it."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from misstep.core.records import Call, Misstep, calls_in
from misstep.core.values import Json, shorten
from misstep.diagnosis.first import WORD_CHECKS, Failures
from misstep.diagnosis.repairs import OMISSIONS, Repair, expected_words, repair_for
from misstep.diagnosis.replay import Replayed, failures_of, replay, reworded
from misstep.episodes.suite import Suite
from misstep.grading.answers import answer_cells
from misstep.grading.evidence import Evidence, Failure
from misstep.grading.facts import absent, told

MOST_TRIES = 3  # repairs of suspects for one episode, and as many of hunches


def likely(suspect: Misstep, why: str) -> Misstep:
    return replace(suspect, certainty="likely", proof=why, repair=None)


class Trials:
    """The repairs tried on one episode."""

    def __init__(self, failures: Failures, suite: Suite, evidence: Evidence) -> None:
        self.failures, self.suite, self.evidence = failures, suite, evidence
        self._left: dict[str, dict[str, Failure]] = {}  # what each repair left failing

    async def best_of(self, suspects: Sequence[Misstep]) -> Misstep:
        """The first suspect whose repair alone is enough; else the first of all, as likely."""
        first = await self.test(suspects[0], suspects)
        if first.certainty == "confirmed" or not _may_be_harmless(first):
            return first
        for suspect in suspects[1:]:
            if len(self._left) >= MOST_TRIES:
                break
            if (found := await self.test(suspect, suspects)).certainty == "confirmed":
                return found
        return first

    async def first_confirmed(self, hunches: Sequence[Misstep]) -> Misstep | None:
        for hunch in hunches[:MOST_TRIES]:
            if (found := await self.test(hunch, hunches)).certainty == "confirmed":
                return found
        return None

    async def test(self, suspect: Misstep, others: Sequence[Misstep]) -> Misstep:
        if (repair := repair_for(suspect, others, self.evidence)) is None:
            return likely(suspect, "there is no repair to try for this step")
        if (key := f"{repair.text} {list(repair.edit.steps)}") not in self._left:
            self._left[key] = await self._left_after(repair)
        if left := self._left[key]:
            name, failure = next(iter(left.items()))
            why = f"with {repair.text}, it still fails {name}: {shorten(failure.reason, 160)}"
            return likely(suspect, why)
        proof = f"with {repair.text}, the episode passes on replay"
        return replace(suspect, certainty="confirmed", proof=proof, repair=repair.due)

    async def _left_after(self, repair: Repair) -> dict[str, Failure]:
        """No model is asked, so the closing words follow from the results by rule."""
        evidence, finishes = self.evidence, repair.edit.finishes
        replayed = await replay(repair.edit, self.suite, evidence)
        in_words = not self.failures.keys().isdisjoint(WORD_CHECKS)
        if finishes or (in_words and _reveals_answer(replayed, evidence)):
            instead = "answer" in evidence.task.expect
            replayed = reworded(replayed, expected_words(evidence), instead)
        return await failures_of(replayed, finishes, self.suite, evidence)


def _may_be_harmless(suspect: Misstep) -> bool:
    """Any other suspect stays the cause even where a later step could have made up for it."""
    is_surplus = suspect.category == "tool_selection" and suspect.kind != "wrong_tool"
    return suspect.blame == "agent" and (
        is_surplus or suspect.kind in (*OMISSIONS, "repeated_write")
    )


def _reveals_answer(replayed: Replayed, evidence: Evidence) -> bool:
    """Whether the results now hold what the agent was to say, and did not before."""
    expect = evidence.task.expect
    wanted = [*expect.get("says", ()), *answer_cells(expect.get("answer"))]
    old = {call.result: call for call in evidence.calls.values()}
    new = [call for _, call in calls_in(replayed.events) if call.result not in old]

    def lacking(calls: Iterable[Call]) -> list[Json]:
        return absent(wanted, [value for call in calls for value in told(call)], "answer" in expect)

    still = lacking(new)
    return len(still) < len(wanted) and any(item not in still for item in lacking(old.values()))
