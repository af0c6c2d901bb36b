"""From a sketch to its reference plan, as the data that a suite file would hold."""

from collections.abc import Mapping, Sequence

from misstep.core.values import Json, JsonObject
from misstep.generation.graph import Graph, Operation, Step
from misstep.generation.sampling import Sketch


def plan_data(sketch: Sketch, values: Mapping[str, Json]) -> list[JsonObject]:
    """The plan, for `parse_plan`. It orders two calls only if one rests on the other."""
    arguments = {name: literal(values[name]) for name in sketch.givens}
    written = {step.gives: _step_data(step, arguments) for step in sketch.steps}
    return arranged(list(written), Graph(sketch.steps).upstream, written)


def literal(value: Json) -> Json:
    return value.replace("${", "$${") if isinstance(value, str) else value


def _step_data(step: Step, arguments: JsonObject) -> list[JsonObject]:
    routes = [[_call_data(operation, arguments) for operation in route] for route in step.routes]
    if len(routes) == 1:
        return routes[0]
    ways = dict.fromkeys(_reference(route[-1]) for route in step.routes)
    arguments[step.gives] = "${" + " || ".join(ways) + "}"
    return [{"one_of": routes}]


def _call_data(operation: Operation, arguments: JsonObject) -> JsonObject:
    args = {parameter: arguments[value] for parameter, value in operation.inputs}
    arguments[operation.gives] = "${" + _reference(operation) + "}"
    return {"tool": operation.tool, "args": args, "as": operation.gives}


def _reference(operation: Operation) -> str:
    joint = "." if operation.path and not operation.path.startswith("[") else ""
    return operation.gives + joint + operation.path


def arranged(
    names: Sequence[str],
    upstream: Mapping[str, frozenset[str]],
    written: Mapping[str, list[JsonObject]],
) -> list[JsonObject]:
    """The named steps, in sequence where one rests on another and in parallel elsewhere."""
    if len(names) == 1:
        return written[names[0]]
    for cut in range(1, len(names)):
        if all(upstream[late].issuperset(names[:cut]) for late in names[cut:]):
            first, rest = names[:cut], names[cut:]
            return arranged(first, upstream, written) + arranged(rest, upstream, written)
    parts = _unrelated(names, upstream)
    if len(parts) == 1:
        # No nesting expresses this order. Within `parallel`, the bindings alone impose it.
        parts = [[name] for name in names]
    return [{"parallel": [arranged(part, upstream, written) for part in parts]}]


def _unrelated(names: Sequence[str], upstream: Mapping[str, frozenset[str]]) -> list[list[str]]:
    """The steps in groups, such that none rests on a step of another group."""
    parts: list[list[str]] = []
    for name in names:
        joined = [part for part in parts if not upstream[name].isdisjoint(part)]
        parts = [part for part in parts if part not in joined]
        parts.append([*(member for part in joined for member in part), name])
    return parts
