"""Saying why a reward component is 0, and which step is to blame."""

from collections.abc import Iterator

from msgspec.structs import replace

from misstep.benchmarks.tau2.case import Case
from misstep.benchmarks.tau2.records import DETAILS, STOP, Component, Criteria
from misstep.benchmarks.tau2.reward import Marks, db_mismatches
from misstep.benchmarks.tau2.strict import equivalent
from misstep.core.dialogue import assent, questions
from misstep.core.records import Message, Misstep
from misstep.core.tasks import Match
from misstep.core.values import brief, call_text
from misstep.diagnosis.calls import call_suspects
from misstep.grading.calls import listed
from misstep.grading.evidence import Evidence, Failure

CHECK_NAMES: dict[Component, str] = {
    "DB": "db",
    "ENV_ASSERTION": "env_assertions",
    "ACTION": "actions",
    "COMMUNICATE": "says",
    "NL_ASSERTION": "judge",
}


def explain(component: Component, criteria: Criteria, marks: Marks, evidence: Evidence) -> Failure:
    failure = listed(_problems(component, criteria, marks, evidence))
    assert failure is not None
    return Failure(failure.reason, _suspect(component, evidence, failure.reason))


def _problems(
    component: Component, criteria: Criteria, marks: Marks, evidence: Evidence
) -> Iterator[str]:
    if component == "DB":
        yield from (c.as_mismatch() for c in db_mismatches(evidence.task.data, evidence.final))
    elif component == "ENV_ASSERTION":
        for check, met in zip(criteria.env_assertions or (), marks.assertions, strict=True):
            if not met:
                call = call_text(check.func_name, check.arguments)
                yield f"{call} is not {brief(check.assert_value)}"
    elif component == "ACTION":
        pairs = zip(criteria.actions or (), marks.actions, strict=True)
        yield from (
            f"{call_text(a.name, a.arguments)} was never called" for a, met in pairs if not met
        )
    elif component == "COMMUNICATE":
        infos = zip(criteria.communicate_info or (), marks.communicated, strict=True)
        yield from (f"the agent never said {brief(info)}" for info, met in infos if not met)
    else:
        unmet = (opinion for opinion in marks.opinions or () if not opinion.met)
        yield from (f"{brief(o.nl_assertion)} is not met: {o.justification}" for o in unmet)


def _suspect(component: Component, evidence: Evidence, reason: str) -> Misstep | None:
    case: Case = evidence.task.data
    if component == "COMMUNICATE" or not evidence.episode.events:
        return None
    if component == "NL_ASSERTION":
        return Misstep(len(evidence.episode.events) - 1, "agent", "answer", "judged", reason)
    if component == "DB" and equivalent(case, evidence.final):
        if evidence.episode.details[DETAILS]["strict_problems"]:
            return None
        event = max((index for index, call in evidence.calls.items() if call.changes), default=0)
        why = f"the outcome is equivalent, and τ²-bench's comparison rejects it: {reason}"
        return Misstep(event, "task", "state", "equivalent_state", why)
    suspect = _first_call_suspect(evidence, "includes" if component == "ACTION" else "effects")
    if suspect and suspect.kind == "missing_call":
        return _left_early(evidence) or suspect
    return suspect


def _first_call_suspect(evidence: Evidence, match: Match) -> Misstep | None:
    assert evidence.route is not None
    case: Case = evidence.task.data
    # When the reference changes nothing, the failure lies in a write and not in a skipped look-up.
    reads_only = match == "effects" and case.solved is case.start
    suspects = [
        suspect
        for suspect in call_suspects(
            evidence.route, replace(evidence, task=replace(evidence.task, match=match))
        )
        if not reads_only or ((call := evidence.calls.get(suspect.event)) and call.changes)
    ]
    # The gold actions are one solution, so another order is to blame only if nothing else is.
    return min(suspects, key=lambda s: (s.kind == "wrong_order", s.event), default=None)


def _left_early(evidence: Evidence) -> Misstep | None:
    """The user agreed and hung up in one breath, so the agent had no turn to act."""
    match evidence.episode.events[-2:]:
        case [Message(actor="agent") as asked, Message(actor="user") as last] if STOP in last.text:
            proposes = any(question.kind == "proposal" for question in questions(asked.text))
            if (proposes or "confirm" in asked.text.lower()) and assent(last.text):
                reason = "the simulated user agreed and left at once, before the agent could act"
                event = len(evidence.episode.events) - 1
                return Misstep(event, "user", "interaction", "user_left_early", reason)
    return None
