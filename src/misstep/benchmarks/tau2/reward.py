"""Upstream's reward, quirks and all."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from misstep.benchmarks.tau2.case import Case
from misstep.benchmarks.tau2.domains.phone import SLOW_VPN
from misstep.benchmarks.tau2.environment import FAILURES, Environment, changes
from misstep.benchmarks.tau2.records import Action, Component, Criteria
from misstep.core.compare import Change
from misstep.core.errors import Errored
from misstep.core.frozen import Snapshot
from misstep.core.records import Call, Event, calls_in, messages_in
from misstep.core.values import call_text

_STATE: tuple[Component, ...] = ("DB", "ENV_ASSERTION")

# For each of upstream's evaluation types: what counts if the task's basis has it, and what always.
EVALUATIONS: dict[str, tuple[tuple[Component, ...], tuple[Component, ...]]] = {
    "all": ((*_STATE, "ACTION", "COMMUNICATE", "NL_ASSERTION"), ()),
    "all_with_nl_assertions": ((*_STATE, "ACTION", "COMMUNICATE", "NL_ASSERTION"), ()),
    "all_ignore_basis": (_STATE, ("ACTION", "COMMUNICATE")),
    "all_with_nl_assertions_ignore_basis": (_STATE, ("ACTION", "COMMUNICATE", "NL_ASSERTION")),
    "env": (_STATE, ()),
    "action": ((), ("ACTION",)),
    "communicate": ((), ("COMMUNICATE",)),
    "nl_assertions": ((), ("NL_ASSERTION",)),
}


class Opinion(Struct):
    """The judge's, on one assertion."""

    nl_assertion: str
    met: bool
    justification: str = ""


class Marks(Struct, kw_only=True):
    """Every check of one episode, in the order of the task's criteria."""

    counted: list[Component]
    db_match: bool
    assertions: list[bool]
    actions: list[bool]
    communicated: list[bool]
    opinions: list[Opinion] | None = None  # None if no judge was asked

    @property
    def breakdown(self) -> dict[Component, float]:
        met = {
            "DB": self.db_match,
            "ENV_ASSERTION": all(self.assertions),
            "ACTION": all(self.actions),
            "COMMUNICATE": all(self.communicated),
            "NL_ASSERTION": all(opinion.met for opinion in self.opinions or ()),
        }
        return {component: float(met[component]) for component in self.counted}


def counted_components(criteria: Criteria, evaluation: str) -> list[Component]:
    if_listed, always = EVALUATIONS[evaluation]
    listed = [c for c in if_listed if c in (criteria.reward_basis or ())]
    return [c for c in (*listed, *always) if criteria.checks_state or c not in _STATE]


def needs_judge(criteria: Criteria | None, evaluation: str) -> bool:
    if not (criteria and criteria.nl_assertions):
        return False
    return "nl" in evaluation or "NL_ASSERTION" in counted_components(criteria, evaluation)


def mark(
    case: Case, criteria: Criteria, events: Sequence[Event], final: Snapshot, evaluation: str
) -> Marks:
    """All but the judge's part."""
    calls = [call for _, call in calls_in(events)]
    said = [m.text.lower().replace(",", "") for _, m in messages_in(events, "agent")]
    return Marks(
        counted=counted_components(criteria, evaluation),
        db_match=not (criteria.checks_state and next(db_mismatches(case, final), None)),
        assertions=list(_assertions(case, criteria, final)),
        actions=[any(_matches(gold, call) for call in calls) for gold in criteria.actions or ()],
        communicated=[
            any(info.lower() in text for text in said) for info in criteria.communicate_info or ()
        ],
    )


def db_mismatches(case: Case, final: Snapshot) -> Iterator[Change]:
    yield from (change for change in changes(case.target, final) if change.path != (SLOW_VPN,))
    for name in case.domain.listed.keys() & final.keys():
        wanted, found = list(case.target[name]), list(final[name])
        if wanted != found and sorted(wanted) == sorted(found):
            yield Change((name,), wanted, found)


def _assertions(case: Case, criteria: Criteria, final: Snapshot) -> Iterator[bool]:
    world = Environment(case.domain, final)
    for assertion in criteria.env_assertions or ():
        try:
            yield world.invoke(assertion) == assertion.assert_value
        except FAILURES as error:
            call = call_text(assertion.func_name, assertion.arguments)
            raise Errored(f"upstream gives no reward when {call} fails: {error}") from None


def _matches(gold: Action, call: Call) -> bool:
    """Without `compare_args`, only the arguments that the call supplied are compared."""
    names = call.args if gold.compare_args is None else gold.compare_args
    return call.tool == gold.name and agrees_on(names, gold, call)


def agrees_on(names: Iterable[str], gold: Action, call: Call) -> bool:
    return all(gold.arguments.get(name, ...) == call.args.get(name, ...) for name in names)
