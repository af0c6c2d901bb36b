"""JMESPath on a budget, for plans that a model wrote. A short expression can double a value
at every step, so each value that evaluation touches is paid for by its size."""

from typing import Any

from jmespath import functions, visitor

from misstep.core.errors import Errored
from misstep.core.values import Json, encode

BUDGET = 40_000_000  # bytes of JSON, for a whole plan
_EACH_NODE = 200


class MeteredNames(dict[str, Json]):
    """Named results. All the expressions that are evaluated over them share one budget."""

    left = BUDGET

    def search(self, parsed: Any) -> Json:
        options = visitor.Options(custom_functions=_Functions(self))
        return _Metered(self, options).visit(parsed, dict(self))

    def spend(self, amount: int) -> None:
        self.left -= amount
        if self.left < 0:
            raise Errored(f"the plan's expressions handle too much data: over {BUDGET:,} bytes")


class _Metered(visitor.TreeInterpreter):
    def __init__(self, meter: MeteredNames, options: visitor.Options) -> None:
        super().__init__(options)
        self.meter = meter

    def visit(self, node: Any, *args: Any, **keywords: Any) -> Any:
        value = super().visit(node, *args, **keywords)
        self.meter.spend(_EACH_NODE + (0 if node["type"] == "expref" else len(encode(value))))
        return value


class _Functions(functions.Functions):
    def __init__(self, meter: MeteredNames) -> None:
        self.meter = meter

    def call_function(self, function_name: str, resolved_args: Any) -> Any:
        match function_name, resolved_args:
            case "join", [str(glue), list(parts)]:  # it multiplies in one step, so it pays first
                self.meter.spend(len(glue) * len(parts))
        return super().call_function(function_name, resolved_args)
