"""Every key that `expect` takes, and running a task's checks."""

from collections.abc import Mapping
from typing import Any

from misstep import plugins
from misstep.core.errors import Inconclusive, Invalid, Location, unknown
from misstep.core.values import JsonObject
from misstep.grading.basic_checks import ANSWER, CALLS, SAYS, STATE
from misstep.grading.evidence import Check, Evidence, Failure, Scope
from misstep.grading.faults.hits import hits_in
from misstep.grading.judge_check import JUDGE
from misstep.grading.never import NEVER
from misstep.grading.python_check import PYTHON
from misstep.grading.rules import RULES

BUILT_IN = {
    "calls": CALLS,
    "state": STATE,
    "says": SAYS,
    "answer": ANSWER,
    "never": NEVER,
    "rules": RULES,
    "judge": JUDGE,
    "python": PYTHON,
}


def find_check(name: str, at: Location = ()) -> Check:
    check: Check | None = BUILT_IN.get(name) or plugins.find("checks", name)
    if check is None:
        raise Invalid(at, unknown("key", name, ["match", *BUILT_IN, *plugins.names("checks")]))
    return check


def parse_checks(expect: JsonObject, scope: Scope, at: Location) -> dict[str, Any]:
    return {
        name: find_check(name, (*at, name)).parse(data, scope, (*at, name))
        for name, data in expect.items()
    }


async def run_checks(expect: Mapping[str, Any], evidence: Evidence) -> dict[str, Failure | None]:
    """Each check's result. One that cannot tell is left out, if another has failed for certain."""
    results, doubt = {}, None
    for name, spec in expect.items():
        try:
            results[name] = await find_check(name).run(spec, evidence)
        except Inconclusive as error:
            doubt = error
    # A fault may yet excuse any failure but a breach.
    certain = ("never", "rules") if doubt and hits_in(evidence) else results
    if doubt and not any(map(results.get, certain)):
        raise doubt
    return results
