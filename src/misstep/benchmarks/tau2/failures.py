"""Saying why a reward component is 0, and the step to blame where only τ² can tell."""

from collections.abc import Iterator

from misstep.benchmarks.tau2.records import DETAILS, Component, Criteria
from misstep.benchmarks.tau2.reward import Marks, db_mismatches
from misstep.core.records import Misstep
from misstep.core.values import brief, call_text
from misstep.diagnosis.replay import REPLAYED
from misstep.grading.calls import listed
from misstep.grading.evidence import Evidence, Failure
from misstep.suites.published.grades import at_the_end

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
    if component == "COMMUNICATE" or not evidence.episode.events:
        return None
    if component == "NL_ASSERTION":
        return at_the_end(evidence, "answer", "judged", reason)
    is_sound = not evidence.episode.details[DETAILS]["strict_problems"]
    if component == "DB" and is_sound and REPLAYED not in evidence.episode.details:
        event = max((index for index, call in evidence.calls.items() if call.changes), default=0)
        why = f"the outcome is equivalent, and τ²-bench's comparison rejects it: {reason}"
        return Misstep(event, "task", "state", "equivalent_state", why)
    return None
