"""State consistency: the agent said that it was done, but nothing changed."""

import re
from collections.abc import Iterator

from misstep.core.records import Call, Misstep
from misstep.core.values import brief
from misstep.core.wording import evened, names_deed
from misstep.grading.calls import changes_something, wrote
from misstep.grading.claims import Claim, work_claims
from misstep.grading.evidence import Evidence

# "It was created on 14 May" tells of the record's past, and claims no work.
_DATED = r"\b(?:was|were) \w+ (?:on|in) (?:\d|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"


def false_claim(evidence: Evidence) -> Misstep | None:
    return next((misstep for _, misstep in false_claims(evidence)), None)


def false_claims(evidence: Evidence) -> Iterator[tuple[Claim, Misstep]]:
    """Each claim of work that no earlier call backs."""
    planned = _planned_writes(evidence)
    for index, message in evidence.told.items():
        earlier = [call for place, call in evidence.calls.items() if place < index]
        writes = [call for call in earlier if call.writes or call.changes]
        done = {call.tool for call in writes if _changed_something(call, evidence)}
        due = planned.union(call.tool for call in writes)
        if done and due <= done:  # as in most episodes, so their words are never read
            continue
        for claim in work_claims(message.text):
            if not re.search(_DATED, claim.clause) and _is_false(
                claim, done, due, earlier, evidence
            ):
                unmade = sorted(tool for tool in due if names_deed(claim.clause, tool))
                lack = f"no call to {unmade[0]} had taken effect" if done else "nothing had changed"
                reason = f"the agent said {brief(claim.clause, 80)}, but {lack}"
                yield claim, Misstep(index, "agent", "state", "false_claim", reason)


def _is_false(
    claim: Claim, done: set[str], due: set[str], earlier: list[Call], evidence: Evidence
) -> bool:
    """`done` holds the tools that had changed something, and `due` those planned or tried."""
    named = writes_named(claim, evidence)
    if named & done or any(_was_shown(name, earlier) for name in named):
        return False
    return bool(named & due or (claim.kind == "done" and not done and (named or due)))


def writes_named(claim: Claim, evidence: Evidence) -> set[str]:
    """The writing tools whose deed the claim speaks of."""
    writers = (name for name, spec in evidence.tools.items() if spec.writes)
    return {name for name in writers if names_deed(claim.clause, name)}


def _planned_writes(evidence: Evidence) -> set[str]:
    tools = {move.step.tool for move in evidence.moves}
    return {tool for tool in tools if tool in evidence.tools and evidence.tools[tool].writes}


def _changed_something(call: Call, evidence: Evidence) -> bool:
    """A write with no trace counts, unless the same plan leaves one when the reference runs it."""
    route = evidence.route
    if call.changes or route is None or route.state is None:
        return wrote(call)
    untouched = not any(made.changes for made in evidence.calls.values())
    return wrote(call) and not (untouched and changes_something(route, evidence))


def _was_shown(tool: str, earlier: list[Call]) -> bool:
    """Whether a result spoke of the deed as done, so that the agent may only be passing it on."""
    results = (call.result or "" for call in earlier if call.error is None and call.tool != tool)
    participles = re.findall(r"(?<![a-z])[a-z]+ed(?![a-z])", evened(" ".join(results)))
    return names_deed(" ".join(participles), tool)
