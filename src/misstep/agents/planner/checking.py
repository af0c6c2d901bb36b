"""A dry run of a plan down every branch, with stand-ins for results. No tool is called."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from misstep.core import plan
from misstep.core.errors import Errored, unknown
from misstep.core.expressions import Expression, Template, names_in
from misstep.core.leaves import leaves
from misstep.core.metering import MeteredNames
from misstep.core.parameters import properties, required, types
from misstep.core.values import MISSING, Json, JsonObject, shorten, type_name
from misstep.core.world import Tools
from misstep.worlds.schemas import Validator

# A tool's known results, from which the type of `${order.total}` can be told.
Results = Callable[[str], Sequence[Json]]

_FIELDS = re.compile(r"(\w+)\.(\w+)[\w.\[\]*]*")
_OF_NOTHING = re.compile(r'"(null|NoneType)"')  # a stand-in matched no filter; a result may


class Bound(NamedTuple):
    """What a name may hold. With no samples, it may hold anything."""

    samples: Sequence[Json] = ()
    always: bool = True  # on every path that leads here


Scope = dict[str, Bound]


def problems_in(steps: plan.Plan, tools: Tools, results: Results = lambda _: ()) -> list[str]:
    checker = _Checker(tools, results, [], MeteredNames())
    checker.run(steps, {})
    return [shorten(problem, 400) for problem in dict.fromkeys(checker.problems)]


def _either(scopes: Sequence[Scope | None]) -> Scope | None:
    """The scope where branches meet again. None stands for a branch that has stopped."""
    if not (live := [scope for scope in scopes if scope is not None]):
        return None
    met: Scope = {}
    for name in dict.fromkeys(name for scope in live for name in scope):
        each = [scope[name] for scope in live if name in scope]
        alike = all(bound.samples is each[0].samples for bound in each)
        always = len(each) == len(live) and all(bound.always for bound in each)
        met[name] = Bound(each[0].samples if alike else (), always)
    return met


def _has_templates(value: Json) -> bool:
    return any(isinstance(leaf, Template) for _, leaf in leaves(value))


@dataclass
class _Checker:
    tools: Tools
    results: Results
    problems: list[str]
    names: MeteredNames

    def run(self, steps: plan.Plan, scope: Scope) -> Scope | None:
        after: Scope | None = scope
        for step in steps:
            if after is None:
                self.problems.append("steps that follow a stop can never run")
                break
            after = self.step(step, after)
        return after

    def step(self, step: plan.Step, scope: Scope) -> Scope | None:
        match step:
            case plan.CallStep():
                return self.call(step, scope)
            case plan.Say():
                self.uses(step.text, scope)
            case plan.Parallel():
                return self.run(tuple(s for branch in step.branches for s in branch), scope)
            case plan.OneOf():
                return _either([self.run(branch, scope) for branch in step.branches])
            case plan.If():
                return self.branch(step, scope)
            case plan.ForEach():
                return self.loop(step, scope)
            case plan.Try():
                return self.attempt(step, scope)
            case plan.Stop():
                self.uses(step.reason, scope)
                return None
        return scope

    def call(self, step: plan.CallStep, scope: Scope) -> Scope:
        schema = self.tools[step.tool].parameters
        self.uses(step.args, scope)
        found = self.misfits(step.args or {}, schema, schema, "", scope)
        self.problems += [f"{step.tool}: {problem}" for problem in found]
        return scope | {step.bind: Bound(self.results(step.tool))} if step.bind else scope

    def branch(self, step: plan.If, scope: Scope) -> Scope | None:
        condition = step.condition
        if not condition.names:
            self.problems.append(f"`if: {condition.source}` reads no result, so a branch is dead")
        self.values(condition, scope)
        # Testing a name is how a plan finds out whether it is bound.
        tested = {n: scope[n]._replace(always=True) for n in condition.names if n in scope}
        return _either([self.run(step.then, scope | tested), self.run(step.otherwise, scope)])

    def loop(self, step: plan.ForEach, scope: Scope) -> Scope | None:
        self.uses(step.items, scope)
        lists = self.values(step.items, scope) if isinstance(step.items, Expression) else []
        if lists and not any(isinstance(value, list) for value in lists):
            kind = type_name(lists[0])
            self.problems.append(f"for_each needs a list; {step.items.source} has type {kind}")
        items = [item for value in lists if isinstance(value, list) for item in value][:8]
        return _either([self.run(step.body, scope | {step.bind: Bound(items)}), scope])

    def attempt(self, step: plan.Try, scope: Scope) -> Scope | None:
        done = self.run(step.body, scope)
        partly = (_either([done, scope]) or scope) | {"error": Bound()}
        handled = self.run(step.on_error, partly) if step.on_error is not None else None
        cleaned = self.run(step.cleanup, _either([partly, handled]) or partly)
        if cleaned is None or (after := _either([done, handled])) is None:
            return None
        return after | {name: bound for name, bound in cleaned.items() if bound.always}

    def uses(self, value: Json, scope: Scope) -> None:
        for _, leaf in leaves(value):
            for part in leaf.parts if isinstance(leaf, Template) else (leaf,):
                if not isinstance(part, Expression):
                    continue
                self.values(part, scope)
                unsure = [n for n in names_in(part) if n not in scope or not scope[n].always]
                self.problems += [
                    f"{name} is not bound on every branch that leads to {part.source}; bind it "
                    f"on each, or test it first with `if: {name}`"
                    for name in sorted(unsure if "||" not in part.source else ())
                ]

    def values(self, expression: Expression, scope: Scope) -> list[Json]:
        """What the expression gives for the samples; nothing where there is no telling."""
        samples = {name: scope.get(name, Bound()).samples for name in expression.names}
        if not all(samples.values()):
            return []
        if path := _FIELDS.match(expression.source):
            self.require_field(path[1], path[2], samples.get(path[1], ()))
        turns = range(max(map(len, samples.values()), default=1))
        found = [self.sampled(expression, samples, turn) for turn in turns]
        return [value for value in found if value is not None and value is not MISSING]

    def require_field(self, name: str, field: str, samples: Sequence[Json]) -> None:
        """Where the samples differ in their fields, the next result may have yet others."""
        shapes = {frozenset(row) if isinstance(row, dict) else frozenset() for row in samples}
        if len(shapes) == 1 and field not in (known := shapes.pop()):
            kind = "" if known else f", which has type {type_name(samples[0])}"
            self.problems.append(f"{name}{kind}: {unknown('field', field, known)}")

    def sampled(self, expression: Expression, samples: JsonObject, turn: int) -> Json:
        self.names.update({name: each[turn % len(each)] for name, each in samples.items()})
        try:
            return expression.evaluate(self.names)
        except Errored as error:
            if not _OF_NOTHING.search(str(error)):
                self.problems.append(str(error))
            return MISSING

    def misfits(
        self, value: Json, schema: JsonObject, root: JsonObject, at: str, scope: Scope
    ) -> Iterator[str]:
        label = f"{at}: " if at else ""
        if isinstance(value, dict) and (fields := properties(schema)):
            absent = [name for name in required(schema) if name not in value]
            yield from (f"{label}the required argument {name} is missing" for name in absent)
            for name, item in value.items():
                place = f"{at}.{name}".lstrip(".")
                yield from self.misfits(item, fields.get(name, {}), root, place, scope)
        elif not _has_templates(value):
            whole = {**schema, "$defs": root.get("$defs", {})}
            if problem := Validator(whole).problem(value):
                yield label + problem
        elif (allowed := types(schema)) and (kinds := self.kinds(value, scope)):
            if not kinds & {"number" if kind == "integer" else kind for kind in allowed}:
                yield f"{label}needs type {' or '.join(allowed)}, and gets {min(kinds)}"
            elif isinstance(value, list) and isinstance(items := schema.get("items"), dict):
                for item in value:
                    yield from self.misfits(item, items, root, f"{at}[]", scope)

    def kinds(self, value: Json, scope: Scope) -> set[str]:
        if not isinstance(value, Template):
            return {type_name(value)}
        if len(value.parts) == 1 and isinstance(only := value.parts[0], Expression):
            return set(map(type_name, self.values(only, scope)))
        return {"string"}
