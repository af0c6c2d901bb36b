"""State consistency: the agent said that it was done, but nothing changed."""

import re
from collections.abc import Iterable, Iterator

from misstep.core.dialogue import spoken
from misstep.core.records import Call, Misstep
from misstep.core.values import brief
from misstep.core.wording import evened, has_word, name_parts, names_deed
from misstep.grading.calls import changes_something, wrote
from misstep.grading.claims import Claim, work_claims
from misstep.grading.evidence import Evidence

# "It was created on 14 May" tells of the record's past, and claims no work.
_DATED = re.compile(
    r"\b(?:was|were) \w+ (?:on|in) (?:\d|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
)


def claims_of_work(evidence: Evidence) -> Iterator[tuple[int, Claim]]:
    """Each time that the agent says work was done, with the index of the message."""
    for index, message in spoken(evidence.episode.events):
        if message.actor == "agent" and index >= 2 * len(evidence.task.history):
            yield from ((index, claim) for claim in work_claims(message.text))


def false_claim(made: Iterable[tuple[int, Claim]], evidence: Evidence) -> Misstep | None:
    """The first claim of work that no earlier call backs."""
    for index, claim in made:
        if not _DATED.search(claim.clause) and (lack := _lack(claim, index, evidence)):
            reason = f"the agent said {brief(claim.clause, 80)}, but {lack}"
            return Misstep(index, "agent", "state", "false_claim", reason)
    return None


def _lack(claim: Claim, index: int, evidence: Evidence) -> str | None:
    earlier = [call for place, call in evidence.calls.items() if place < index]
    done = {call.tool for call in earlier if _changed_something(call, evidence)}
    due = {call.tool for call in earlier if call.writes} | _planned_writes(evidence)
    if done and due <= done:
        return None
    named = {name for name in _writers(evidence) if names_deed(claim.clause, name)}
    if named & done or any(_was_shown(name, earlier) for name in named):
        return None
    if unmade := sorted(named & due):
        return f"no call to {unmade[0]} had taken effect" if done else "nothing had changed"
    return "nothing had changed" if claim.kind == "done" and not done and (named or due) else None


def _writers(evidence: Evidence) -> Iterator[str]:
    return (name for name, spec in evidence.tools.items() if spec.writes)


def _planned_writes(evidence: Evidence) -> set[str]:
    steps = [move.step for move in evidence.route.walk.moves] if evidence.route else []
    specs = (evidence.tools.get(tool) for tool in {step.tool for step in steps})
    return {spec.name for spec in specs if spec and spec.writes}


def _changed_something(call: Call, evidence: Evidence) -> bool:
    """A write with no trace counts, unless the same plan leaves one when the reference runs it."""
    route = evidence.route
    if call.changes or route is None or route.state is None:
        return wrote(call)
    untouched = not any(made.changes for made in evidence.calls.values())
    return wrote(call) and not (untouched and changes_something(route, evidence))


def _was_shown(tool: str, earlier: list[Call]) -> bool:
    """Whether a result spoke of the deed as done, so that the agent may only be passing it on."""
    verb = name_parts(tool)[0].removesuffix("e")
    shown = evened(
        " ".join(call.result or "" for call in earlier if call.error is None and call.tool != tool)
    )
    return has_word(shown, f"{verb}ed") or has_word(shown, f"{verb}{verb[-1:]}ed")
