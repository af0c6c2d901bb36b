"""The values that a call's result shows the agent, whichever tool gave it and in whatever form."""

import re
from collections.abc import Iterable, Iterator

from misstep.core.records import Call
from misstep.core.values import Json, JsonObject, field_name, leaves
from misstep.core.world import ResultLayout, Tools
from misstep.grading.context import CheckContext
from misstep.plans.interpreter import PlannedCall
from misstep.text.tokens import find_spans, tokenize

CanonicalValue = str | float


def revealed_values(calls: Iterable[Call], tools: Tools) -> list[Json]:
    """Return the values that the calls showed the agent, with the length of each list."""
    return [value for call in calls for value in _revealed_by(call, tools)]


def missing_values(wanted: Iterable[Json], values: Iterable[Json], in_prose: bool) -> list[Json]:
    """Return the wanted values that are not among the others, nor, `in_prose`, inside one."""
    known = set(map(canonical_value, values := list(values)))
    unknown = [item for item in wanted if canonical_value(item) not in known]
    if in_prose and unknown:
        prose = tokenize(" ¦ ".join(value for value in values if isinstance(value, str)))
        return [item for item in unknown if not find_spans(item, prose)]
    return unknown


def result_content(tool: str, value: Json, tools: Tools) -> Json:
    """Return a tool's result without whatever its source declares to be wrapping."""
    if (layout := _layout(tool, value, tools)) is None:
        return value
    if layout.rows in value:
        return value[layout.rows]
    return {name: item for name, item in value.items() if name != layout.handle}


def result_handle(tool: str, value: Json, tools: Tools) -> str | None:
    """Return the name by which later calls refer to this result, if its source gives one."""
    layout = _layout(tool, value, tools)
    return value.get(layout.handle) if layout else None


def calls_with_same_result(planned: PlannedCall, context: CheckContext) -> list[int]:
    """Return the agent's calls of this tool that gave the same result, handles aside."""
    if planned.response is None or planned.response.error is not None:
        return []
    tool, tools = planned.step.tool, context.tools
    wanted = result_content(tool, planned.response.value, tools)
    alike = ((n, c) for n, c in context.calls.items() if c.tool == tool and c.error is None)
    return [n for n, call in alike if result_content(tool, call.value, tools) == wanted]


def canonical_value(value: Json) -> CanonicalValue:
    """Return a scalar in the form by which it is compared: 7, 7.0 and "7" are equal."""
    text = str(value).strip()
    if re.fullmatch(r"-?(0|[1-9]\d{0,30})(\.\d+)?(e[-+]?\d+)?", text):
        number = float(text)
        return number if number.is_integer() else float(f"{number:.10g}")
    return text.casefold()


def iter_scalars(value: Json) -> Iterator[Json]:
    """Yield every scalar in a value but null, in order and with repeats."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_scalars(item)
    elif value is not None:
        yield value


def _layout(tool: str, value: Json, tools: Tools) -> ResultLayout | None:
    """Return the tool's declared layout, if it has one and this result is an object."""
    spec = tools.get(tool) if isinstance(value, dict) else None
    return (spec.result_layout or None) if spec else None


def _revealed_by(call: Call, tools: Tools) -> list[Json]:
    value = call.value
    layout = _layout(call.tool, value, tools)
    if layout and layout.count in value and layout.rows not in value:
        return _previewed_values(value, layout)
    content = result_content(call.tool, value, tools)
    found = [*iter_scalars(content), *([len(content)] if isinstance(content, list) else [])]
    if isinstance(value, dict):
        return found
    echoes = set(map(canonical_value, iter_scalars(call.args)))  # these reveal nothing
    return [item for item in found if canonical_value(item) not in echoes]


def _previewed_values(preview: JsonObject, layout: ResultLayout) -> list[Json]:
    count, limit = preview[layout.count], layout.max_sampled_rows
    has_telling_numbers = limit is None or count in range(1, limit + 1)
    samples = [leaf for path, leaf in leaves(preview) if field_name(path) == layout.samples]
    kept = (s for s in samples if isinstance(s, str) or (has_telling_numbers and s is not None))
    return [*kept, count]
