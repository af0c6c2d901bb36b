"""From a sketch to its reference plan, as the data that a suite file would hold."""

from collections.abc import Mapping

from misstep.core.expressions import literal
from misstep.core.values import Json, JsonObject
from misstep.generation.plans import arranged, placeholder
from misstep.generation.sketches.graph import Graph, Operation, Step
from misstep.generation.sketches.sampling import Sketch


def plan_data(sketch: Sketch, values: Mapping[str, Json]) -> list[JsonObject]:
    """The plan, for `parse_plan`. It orders two calls only if one rests on the other."""
    arguments = {name: literal(values[name]) for name in sketch.givens}
    written = {step.gives: _step_data(step, arguments) for step in sketch.steps}
    return arranged(list(written), Graph(sketch.steps).upstream, written)


def _step_data(step: Step, arguments: JsonObject) -> list[JsonObject]:
    routes = [[_call_data(operation, arguments) for operation in route] for route in step.routes]
    if len(routes) == 1:
        return routes[0]
    ways = dict.fromkeys(_reference(route[-1]) for route in step.routes)
    arguments[step.gives] = placeholder(" || ".join(ways))
    return [{"one_of": routes}]


def _call_data(operation: Operation, arguments: JsonObject) -> JsonObject:
    args = {parameter: arguments[value] for parameter, value in operation.inputs}
    arguments[operation.gives] = placeholder(_reference(operation))
    return {"tool": operation.tool, "args": args, "as": operation.gives}


def _reference(operation: Operation) -> str:
    joint = "." if operation.path and not operation.path.startswith("[") else ""
    return operation.gives + joint + operation.path
