"""The `checkpoints` check: a weighted tree of other checks, which gives partial credit."""

from collections.abc import Callable, Collection
from typing import Annotated, Any, NoReturn

from msgspec import Meta
from msgspec.structs import replace

from misstep import plugins
from misstep.core.errors import Invalid, Location
from misstep.core.rubric import Node, leaves, tree_score
from misstep.core.shapes import Shape, as_list, as_mapping, check_keys, read
from misstep.core.tasks import Match
from misstep.core.values import Json, JsonObject
from misstep.grading.calls import listed
from misstep.grading.checks import BUILT_IN, parse_checks, run_checks
from misstep.grading.evidence import Check, Evidence, Failure, Scope
from misstep.grading.routes import closest_route

# A leaf holds parsed checks by name or, in a suite written in Python, one of these.
Probe = Callable[[Evidence], Failure | None]

_OWN_KEYS = ("name", "weight", "match")


class _Heading(Shape):
    name: str | int | None = None
    weight: Annotated[float, Meta(gt=0, le=1e9)] = 1.0
    match: Match = "includes"


def _parse(data: Json, scope: Scope, at: Location) -> Node:
    return Node("", children=_children(data, scope, at, ""))


def _children(data: Json, scope: Scope, at: Location, parent: str) -> tuple[Node, ...]:
    if not data:
        raise Invalid(at, "checkpoints is empty; list some, as in [{name: paid, state: {…}}]")
    items = enumerate(as_list(data))
    return tuple(_node(item, scope, (*at, n), parent, n + 1) for n, item in items)


def _node(data: Json, scope: Scope, at: Location, parent: str, position: int) -> Node:
    entry = as_mapping(data, "a checkpoint, such as {name: paid, state: {…}},", at)
    check_keys(entry, [*_OWN_KEYS, *BUILT_IN, *plugins.names("checks")], at)
    heading = read({key: entry[key] for key in _OWN_KEYS if key in entry}, _Heading, at)
    name = f"{parent}{position if heading.name is None else heading.name}"
    checks = {key: value for key, value in entry.items() if key not in _OWN_KEYS}
    if "match" in entry and "calls" not in checks:
        raise Invalid((*at, "match"), "match says how to compare `calls`, and there are none")
    if "checkpoints" not in checks:
        return Node(name, heading.weight, leaf=_leaf(checks, heading.match, scope, at))
    if len(checks) > 1:
        raise Invalid(at, "a checkpoint holds checks or more checkpoints, not both")
    inner = _children(checks["checkpoints"], scope, (*at, "checkpoints"), f"{name} / ")
    return Node(name, heading.weight, inner)


def _leaf(data: JsonObject, match: Match, scope: Scope, at: Location) -> dict[str, Any]:
    checks = parse_checks(data, scope, at)
    if not checks:
        raise Invalid(at, "this checkpoint has no check, so it could never fail")
    if "calls" not in checks:
        return checks
    if not checks["calls"] and match in ("includes", "in_order"):
        raise Invalid((*at, "calls"), f"{match} always holds for no calls; use `match: exact`")
    return {**checks, "match": match}


async def _run(root: Node, evidence: Evidence) -> Failure | None:
    results = [(leaf, await _leaf_failure(leaf, evidence)) for leaf in leaves(root)]
    passed = {id(leaf) for leaf, failure in results if failure is None}
    episode = evidence.episode
    episode.metrics["subtask_completion"] = tree_score(root, lambda leaf: float(id(leaf) in passed))
    episode.details["checkpoints"] = [
        {"name": leaf.name, "passed": not failure, "reason": failure.reason if failure else ""}
        for leaf, failure in results
    ]
    missed = [(leaf.name, failure) for leaf, failure in results if failure]
    summary = listed(f"{name}: {failure.reason}" for name, failure in missed)
    suspects = (failure.suspect for _, failure in missed if failure.suspect)
    first = min(suspects, key=lambda suspect: suspect.event, default=None)
    return summary and Failure(summary.reason, first)


async def failure_among(names: Collection[str], evidence: Evidence) -> Failure | None:
    """The first failure of a check with one of these names, in any of the task's checkpoints."""
    for node in leaves(evidence.task.expect["checkpoints"]):
        checks = {} if callable(node.leaf) else {k: v for k, v in node.leaf.items() if k in names}
        if checks and (failure := await _leaf_failure(replace(node, leaf=checks), evidence)):
            return replace(failure, reason=f"{node.name}: {failure.reason}")
    return None


async def _leaf_failure(node: Node, evidence: Evidence) -> Failure | None:
    if callable(node.leaf):
        probe: Probe = node.leaf
        return probe(evidence)
    checks = {name: spec for name, spec in node.leaf.items() if name != "match"}
    evidence = replace(evidence, task=replace(evidence.task, expect=checks))
    if "calls" in checks:
        # Part of a job cannot run on a fresh world, so its names are bound from the record.
        task = replace(evidence.task, plan=checks["calls"], match=node.leaf["match"])
        evidence = replace(evidence, task=task, kind="live")
        evidence.route = await closest_route(checks["calls"], evidence, _no_world)
    return next(filter(None, (await run_checks(checks, evidence)).values()), None)


def _no_world() -> NoReturn:
    raise AssertionError("a live route opens no world")


CHECKPOINTS = Check(_parse, _run)
