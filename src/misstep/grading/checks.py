"""The table of checks that `expect` takes, and parsing and running them.

To add a built-in check, write a `Check` in a module of this package. List it in `CHECKS`, at the
end of this file, and in `suite.schema.json`. Other packages add theirs through the `misstep.checks`
entry point. `checkpoints`, a weighted tree that gives partial credit, is defined here because it
holds other checks.
"""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, NoReturn

from msgspec import Meta
from msgspec.structs import replace

from misstep.core.errors import DocumentError, Location, SearchLimitReached, unknown
from misstep.core.plugins import Registry
from misstep.core.records import Episode, Verdict
from misstep.core.task import Match
from misstep.core.validation import InputRecord, as_list, as_mapping, check_keys, parse_as
from misstep.core.values import Json, JsonObject
from misstep.grading.answer import ANSWER
from misstep.grading.basic_checks import CALLS, LEFTOVERS, PYTHON, SAYS, STATE
from misstep.grading.context import (
    Check,
    CheckContext,
    Failure,
    Grade,
    LeafCheck,
    ParseContext,
    RubricNode,
    failure_from,
    rubric_leaves,
    tree_score,
)
from misstep.grading.disclosure import NEVER_SAYS
from misstep.grading.grounding import GROUNDED, POLICY, REFUSES, RESULTS
from misstep.grading.judge import JUDGE
from misstep.grading.reference import closest_route, faulted_calls
from misstep.grading.rules import NEVER, RULES
from misstep.text.questions import Evidence, Question, Readings

MAX_WEIGHT = 1e9  # of a checkpoint

_CHECKPOINT_KEYS = ("name", "weight", "match")


def find_check(name: str, at: Location = ()) -> Check:
    """Return the built-in or plug-in check of this name."""
    check = CHECKS.find(name)
    if check is None:
        raise DocumentError(at, unknown("key", name, ["match", *CHECKS.names()]))
    return check


def parse_checks(expect: JsonObject, scope: ParseContext, at: Location) -> dict[str, Any]:
    """Return each check's parsed settings, by its name."""
    return {
        name: find_check(name, (*at, name)).parse(data, scope, (*at, name))
        for name, data in expect.items()
    }


async def run_checks(expect: Mapping[str, Any], context: CheckContext) -> dict[str, Failure | None]:
    """Return each check's result. One that cannot tell is left out, if another surely failed."""
    results, doubt = {}, None
    for name, spec in expect.items():
        try:
            with context.readings.tracking(name):
                results[name] = await find_check(name).run(spec, context)
        except SearchLimitReached as error:
            doubt = error
    # A fault may yet excuse any failure but a broken rule.
    certain = ("never", "never_says", "rules") if doubt and faulted_calls(context) else results
    if doubt and not any(map(results.get, certain)):
        raise doubt
    return results


def verdicts(grade: Grade, readings: Readings) -> list[Verdict]:
    """Return each check's verdict. One that found no failure, and has a doubt, is unclear."""
    return [
        _verdict(name, failure, readings.evidence.get(name) or Evidence())
        for name, failure in grade.checks.items()
    ]


def _verdict(name: str, failure: Failure | None, evidence: Evidence) -> Verdict:
    if failure or not evidence.doubts:
        return Verdict(
            name, failure is None, failure.reason if failure else "", evidence.decided_by
        )
    return Verdict(name, None, f"could not tell {evidence.doubts[0]}")


def open_questions(grade: Grade, readings: Readings) -> list[Question[Any]]:
    """Return the first unclear check's questions for the reader, if a verdict depends on them."""
    if grade.ungraded:
        return []
    undecided = (each for each in (grade.checks, grade.strict_checks) if not any(each.values()))
    evidence = filter(None, (readings.evidence.get(name) for each in undecided for name in each))
    return next((each.unanswered for each in evidence if each.unanswered), [])


class _CheckpointInput(InputRecord):
    name: str | int | None = None
    weight: Annotated[float, Meta(gt=0, le=MAX_WEIGHT)] = 1.0
    match: Match = "includes"


def _parse_checkpoints(data: Json, scope: ParseContext, at: Location) -> RubricNode:
    return RubricNode("", children=_parse_children(data, scope, at, ""))


def _parse_children(
    data: Json, scope: ParseContext, at: Location, parent: str
) -> tuple[RubricNode, ...]:
    if not data:
        raise DocumentError(at, "checkpoints is empty; list some, as in [{name: paid, state: {…}}]")
    items = enumerate(as_list(data))
    return tuple(_parse_node(item, scope, (*at, n), parent, n + 1) for n, item in items)


def _parse_node(
    data: Json, scope: ParseContext, at: Location, parent: str, position: int
) -> RubricNode:
    entry = as_mapping(data, "a checkpoint, such as {name: paid, state: {…}},", at)
    check_keys(entry, [*_CHECKPOINT_KEYS, *CHECKS.names()], at)
    given = parse_as(
        {key: entry[key] for key in _CHECKPOINT_KEYS if key in entry}, _CheckpointInput, at
    )
    name = f"{parent}{position if given.name is None else given.name}"
    checks = {key: value for key, value in entry.items() if key not in _CHECKPOINT_KEYS}
    if "match" in entry and "calls" not in checks:
        raise DocumentError((*at, "match"), "match says how to compare `calls`, and there are none")
    if "checkpoints" not in checks:
        return RubricNode(name, given.weight, leaf=_parse_leaf(checks, given.match, scope, at))
    if len(checks) > 1:
        raise DocumentError(at, "a checkpoint holds checks or more checkpoints, not both")
    inner = _parse_children(checks["checkpoints"], scope, (*at, "checkpoints"), f"{name} / ")
    return RubricNode(name, given.weight, inner)


def _parse_leaf(
    data: JsonObject, match: Match, scope: ParseContext, at: Location
) -> dict[str, Any]:
    checks = parse_checks(data, scope, at)
    if not checks:
        raise DocumentError(at, "this checkpoint has no check, so it could never fail")
    if "calls" not in checks:
        return checks
    if not checks["calls"] and match in ("includes", "in_order"):
        raise DocumentError(
            (*at, "calls"), f"{match} always holds for no calls; use `match: exact`"
        )
    return {**checks, "match": match}


async def _check_checkpoints(root: RubricNode, context: CheckContext) -> Failure | None:
    missed, results = [], dict[int, Verdict]()
    for leaf in rubric_leaves(root):
        with context.readings.tracking() as evidence:
            failure = await _leaf_failure(leaf, context)
        results[id(leaf)] = _verdict(leaf.name, failure, evidence)
        missed += [(leaf.name, failure)] if failure else []
    _record_completion(root, results, context.episode)
    summary = failure_from(f"{name}: {failure.reason}" for name, failure in missed)
    candidates = (failure.misstep for _, failure in missed if failure.misstep)
    first = min(candidates, key=lambda candidate: candidate.event, default=None)
    return summary and Failure(summary.reason, first)


def _record_completion(root: RubricNode, results: dict[int, Verdict], episode: Episode) -> None:
    """Record each leaf's result, and the score. With an unclear leaf, the score has only bounds."""
    episode.details["checkpoints"] = [
        {"name": each.name, "passed": each.passed, "reason": each.reason}
        for each in results.values()
    ]
    score = tree_score(root, lambda leaf: float(results[id(leaf)].passed is True))
    if all(each.passed is not None for each in results.values()):
        episode.metrics["subtask_completion"] = score
        episode.details.pop("subtask_bounds", None)
    else:
        most = tree_score(root, lambda leaf: float(results[id(leaf)].passed is not False))
        episode.details["subtask_bounds"] = [score, most]


async def checkpoint_failure(names: Collection[str], context: CheckContext) -> Failure | None:
    """Return the first failure of a check with one of these names, in any checkpoint."""
    for node in rubric_leaves(context.task.expect["checkpoints"]):
        checks = {} if callable(node.leaf) else {k: v for k, v in node.leaf.items() if k in names}
        with context.readings.tracking():  # or they would pass for the task's own checks
            failure = await _leaf_failure(replace(node, leaf=checks), context) if checks else None
        if failure:
            return replace(failure, reason=f"{node.name}: {failure.reason}")
    return None


async def _leaf_failure(node: RubricNode, context: CheckContext) -> Failure | None:
    if callable(node.leaf):
        check: LeafCheck = node.leaf
        return check(context)
    checks = {name: spec for name, spec in node.leaf.items() if name != "match"}
    context = replace(context, task=replace(context.task, expect=checks))
    if "calls" in checks:
        # Part of a job cannot run on a fresh world, so its names are bound from the record.
        task = replace(context.task, plan=checks["calls"], match=node.leaf["match"])
        context = replace(context, task=task, kind="live")
        context.route = await closest_route(checks["calls"], context, _no_world)
    return next(filter(None, (await run_checks(checks, context)).values()), None)


def _no_world() -> NoReturn:
    raise AssertionError("a live route opens no world")


CHECKS: Registry[Check] = Registry(
    "checks",
    {
        "calls": CALLS,
        "state": STATE,
        "says": SAYS,
        "never_says": NEVER_SAYS,
        "answer": ANSWER,
        "never": NEVER,
        "rules": RULES,
        "judge": JUDGE,
        "python": PYTHON,
        "leftovers": LEFTOVERS,
        "policy": POLICY,
        "results": RESULTS,
        "grounded": GROUNDED,
        "refuses": REFUSES,
        "checkpoints": Check(_parse_checkpoints, _check_checkpoints),
    },
    Check,
)
