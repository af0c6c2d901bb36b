"""Steps that are usually sound, and so are blamed only if repairing one makes the episode pass."""

from collections.abc import Iterator

from msgspec.structs import replace

from misstep.core.records import Misstep
from misstep.core.values import brief
from misstep.diagnosis.calls import by_agent
from misstep.diagnosis.deviations import call_suspects, with_due
from misstep.diagnosis.first import Failures, located, state_checks
from misstep.diagnosis.mentions import Talk
from misstep.grading.calls import changes_something
from misstep.grading.evidence import Evidence, Route


def hunches(talk: Talk, failures: Failures) -> list[Misstep]:
    """A check other than `calls` may ask for more than the plan does."""
    evidence, route = talk.evidence, talk.evidence.route
    if route is None or not set(state_checks(failures)) - {"calls"}:
        return []
    found = list(_free_choices(route, evidence))
    if not changes_something(route, evidence):  # then a stray write hides the calls never made
        unchanged = call_suspects(route, replace(evidence, final=evidence.start))
        found += (suspect for suspect in unchanged if suspect.kind == "missing_call")
    return located(found, talk, failures)


def _free_choices(route: Route, evidence: Evidence) -> Iterator[Misstep]:
    """Writes whose arguments differ from the reference's only where the plan accepts others."""
    for number, index in sorted(route.pairing.exact.items(), reverse=True):
        move, call = route.walk.moves[number], evidence.calls[index]
        own = [name for name, value in move.args.items() if call.args.get(name, value) != value]
        if own and call.writes and move.step.compare:
            name = own[-1]
            given, wanted = brief(call.args[name]), brief(move.args[name])
            reason = f"{call.tool} was given {name}={given}, where the reference has {wanted}"
            subject = f"{call.tool}.{name}"
            yield with_due(by_agent(index, "arguments", "wrong_value", reason, subject), move)
