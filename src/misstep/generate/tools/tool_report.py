"""What the probes showed that the tools' author would want to know."""

import difflib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from heapq import merge
from itertools import combinations, islice

from msgspec import Struct

from misstep.core.values import Json, brief, type_name
from misstep.generate.tools.probing import ToolProber
from misstep.generate.tools.profiles import ChosenArguments, FlatParameter, ProbeCall, ToolProfile
from misstep.generate.tools.records import is_table, listed_rows
from misstep.text.words import join_with_and, plural

MAX_FIELDS = 40  # an object with more keys than this is taken for a table
MAX_ALL_PAIRS = 200  # tools. Among more, each is compared only with those most like it
MAX_NEIGHBOURS = 5  # on either side, in each order
MAX_LINKS = 200  # from one tool


class ToolReport(Struct, kw_only=True):
    """The `tools` section of the report, as it is stored."""

    usable: list[str]
    covered: list[str]  # by a task
    set_aside: dict[str, str]  # with the reason
    returns: dict[str, Json]  # each result's shape
    links: list[str]
    comes_after: dict[str, list[str]] = {}  # a tool's set-up, such as a sign-in
    duplicates: list[list[str]] = []
    look_alikes: list[list[str]] = []
    descriptions: dict[str, str] = {}  # suggested


async def build_tool_report(prober: ToolProber, set_aside: dict[str, str]) -> ToolReport:
    """Return coverage, shapes, links, duplicates and suggested descriptions of the usable tools."""
    tools = prober.tools
    report = ToolReport(
        usable=list(tools),
        covered=[name for name in tools if prober.task_counts[name]],
        set_aside=set_aside,
        returns={name: _result_shape(tool.samples[0].result) for name, tool in tools.items()},
        links=list(_links(tools)),
        comes_after={n: [each.spec.name for each in t.setup] for n, t in tools.items() if t.setup},
    )
    for one, other in _pairs_to_compare(list(tools.values())):
        if await _is_duplicate(one, other, prober):
            report.duplicates.append([one.spec.name, other.spec.name])
        elif _is_look_alike(one, other):
            report.look_alikes.append([one.spec.name, other.spec.name])
    for name, tool in tools.items():
        if missing := list(_missing_documentation(tool)):
            report.descriptions[name] = " ".join([tool.spec.description.strip(), *missing]).strip()
    return report


def _result_shape(value: Json, depth: int = 0) -> Json:
    """Return a result with types in place of its values."""
    if isinstance(value, dict) and depth < 3:
        if is_table(value) or len(value) > MAX_FIELDS:
            return {"*": _result_shape(next(iter(value.values())), depth + 1)}
        return {key: _result_shape(inner, depth + 1) for key, inner in value.items()}
    if isinstance(value, list) and depth < 3:
        return [_result_shape(item, depth + 1) for item in value[:1]]
    return type_name(value)


def _links(tools: Mapping[str, ToolProfile]) -> Iterator[str]:
    """Yield `tool -> other.parameter`, where one returns ids of a kind that the other took."""
    takers = defaultdict[str, list[tuple[int, str, str]]](list)
    taken = (
        (name, key, kind)
        for name, tool in tools.items()
        for key, kind in {k: r.kind for p in tool.samples for k, r in p.records.items()}.items()
    )
    for place, (name, key, kind) in enumerate(taken):
        takers[kind].append((place, name, key))
    for name, giver in tools.items():
        found = merge(*(takers[kind] for kind in giver.returned_kinds))
        links = (f"{name} -> {other}.{key}" for _, other, key in found if other != name)
        yield from islice(links, MAX_LINKS)


def _pairs_to_compare(tools: list[ToolProfile]) -> list[tuple[ToolProfile, ToolProfile]]:
    """Return all pairs or, among many tools, neighbours by behaviour, name or description."""
    if len(tools) <= MAX_ALL_PAIRS:
        return list(combinations(tools, 2))
    pairs = set[tuple[int, int]]()
    for keys in zip(*map(_sort_keys, tools), strict=True):
        order = sorted(range(len(tools)), key=keys.__getitem__)
        for gap in range(1, MAX_NEIGHBOURS + 1):
            pairs.update((min(pair), max(pair)) for pair in zip(order, order[gap:], strict=False))
    return [(tools[one], tools[other]) for one, other in sorted(pairs)]


def _sort_keys(tool: ToolProfile) -> list[tuple[object, ...]]:
    probe, name = tool.samples[0], tool.name
    behaviour = (
        sorted(map(str, _changed_fields(probe))) if tool.writes else _result_shape(probe.result)
    )
    sorts = [_parameter_type(parameter) for parameter in tool.parameters if parameter.required]
    return [
        (tool.writes, sorts, str(behaviour), name.terms),
        (tool.writes, name.family, name.terms),
        (tool.writes, name.family, name.terms[::-1]),
        (tool.writes, name.family, tool.spec.description),
    ]


async def _is_duplicate(one: ToolProfile, other: ToolProfile, prober: ToolProber) -> bool:
    """Return whether, given the same values, both give the same result or make the same changes."""
    if one.writes != other.writes or not all(
        t.is_goal and not t.prerequisite for t in (one, other)
    ):
        return False
    if one.writes and (
        prober.is_live or _changed_fields(one.samples[0]) != _changed_fields(other.samples[0])
    ):
        return False
    theirs = [parameter for parameter in other.parameters if parameter.required]
    for probe in one.samples:
        if list(map(_parameter_type, probe.parameters)) != list(map(_parameter_type, theirs)):
            return False
        pairs = zip(theirs, probe.parameters, strict=True)
        values = {their.key: probe.values[own.key] for their, own in pairs}
        repeated = await prober.call(other, ChosenArguments(values, {}), user=probe.user)
        if repeated.response.changes != probe.response.changes:
            return False
        if not one.writes and repeated.response.text != probe.response.text:
            return False
    return True


def _parameter_type(parameter: FlatParameter) -> str:
    return parameter.kinds[0] if parameter.kinds else parameter.role


def _changed_fields(probe: ProbeCall) -> set[tuple[str | int, ...]]:
    """Return the fields that a write changed, whichever rows they were in."""
    return {(change.path[0], *change.path[2:]) for change in probe.response.changes}


def _is_look_alike(one: ToolProfile, other: ToolProfile) -> bool:
    """Return whether their descriptions are nearly the same, or their names differ in one word."""
    if one.writes != other.writes or one.name.family != other.name.family:
        return False
    text, rival = one.spec.description.split(), other.spec.description.split()
    if len(text) > 3 and difflib.SequenceMatcher(None, text, rival).ratio() > 0.85:
        return True
    name, rival_name = ({tool.name.verb, *tool.name.terms} for tool in (one, other))
    return len(name & rival_name) >= max(2, len(name) - 1, len(rival_name) - 1)


def _missing_documentation(tool: ToolProfile) -> Iterator[str]:
    """Yield sentences for what the probes showed and the description leaves out."""
    probe = tool.samples[0]
    listed = listed_rows(probe.result)
    row = listed[1][0] if listed else probe.result
    is_row = isinstance(row, dict) and 0 < len(row) <= MAX_FIELDS
    if is_row and "return" not in tool.spec.description.lower():
        fields = join_with_and([*list(row)[:8], "more"] if len(row) > 8 else list(row))
        yield f"Returns a list, each with {fields}." if listed else f"Returns {fields}."
    tables = list(dict.fromkeys(str(change.path[0]) for change in probe.response.changes))
    if len(tables) > 1:
        yield f"Changes {join_with_and(tables)}."
    for parameter in tool.record_parameters:
        if not parameter.description:
            kinds, example = plural(probe.records[parameter.key].kind), probe.values[parameter.key]
            yield f"{parameter.key} names one of the {kinds}, as in {brief(example)}."
    if unsaid := [t.spec.name for t in tool.setup if t.spec.name not in tool.spec.description]:
        yield f"Call {join_with_and(unsaid)} first."
    if tool.prerequisite:
        yield f"It has nothing to work on until {tool.prerequisite.spec.name} has been called."
