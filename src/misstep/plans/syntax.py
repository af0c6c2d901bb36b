"""A plan as YAML or JSON data: parsing it against the tools, and writing it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

from msgspec import Meta, field

from misstep.core import task
from misstep.core.compare import parse_compare_rules
from misstep.core.errors import DocumentError, Location, unknown
from misstep.core.records import Actor
from misstep.core.validation import InputRecord, Seconds, as_list, as_mapping, check_keys, parse_as
from misstep.core.values import Json, JsonObject, brief, encode, type_name
from misstep.core.world import Tools, ToolSpec
from misstep.plans.expressions import parse_expression, parse_template

MAX_RETRIES = 20

_Times = Annotated[int, Meta(ge=0, le=MAX_RETRIES)]

_PYTHON_TYPES = {
    "string": (str,),
    "integer": (int, float),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}


class _RetryInput(InputRecord):
    times: _Times
    backoff: Seconds = 0


class _CallInput(InputRecord):
    tool: str
    args: JsonObject | None = None
    bind: str | None = field(default=None, name="as")
    compare: Any = None
    actor: Actor | None = None
    retry: _Times | _RetryInput = 0


def parse_plan(
    data: Json, tools: Tools | None, at: Location = (), *, by_model: bool = False
) -> task.Plan:
    """Parse a plan, or raise `DocumentError`. With `tools`, its tools and arguments must exist."""
    return _PlanParser(tools, by_model).steps(data, at)


def find_tool(name: Json, tools: Tools, at: Location) -> ToolSpec:
    """Return the tool with this name, or raise `DocumentError`."""
    if not isinstance(name, str) or name not in tools:
        raise DocumentError(at, unknown("tool", str(name), tools))
    return tools[name]


def _check_names(call: _CallInput, spec: ToolSpec, at: Location) -> None:
    known = spec.parameters.get("properties", {})
    for name in call.args or ():
        if name not in known:
            raise DocumentError(
                (*at, "args", name), f"{spec.name}: {unknown('argument', name, known)}"
            )
    for path in call.compare or ():
        if (name := path.partition(".")[0]) != "*" and name not in known:
            where = (*at, "compare", path)
            raise DocumentError(where, f"{spec.name}: {unknown('argument', name, known)}")


def _check_types(call: _CallInput, spec: ToolSpec, at: Location) -> None:
    """Refuse the mistake that YAML invites: an id written as a number, or a number in quotes."""
    known = spec.parameters.get("properties", {})
    for name, value in (call.args or {}).items():
        wanted = schema.get("type") if isinstance(schema := known.get(name), dict) else None
        types = _PYTHON_TYPES.get(wanted) if isinstance(wanted, str) else None
        if types is None or type(value) in types:
            continue
        if value is None or name in (call.compare or ()) or "${" in str(value):
            continue
        fix = "; put it in quotes" if wanted == "string" and type_name(value) == "number" else ""
        problem = f"{spec.name} takes {name} as {wanted}, not the {type_name(value)} {brief(value)}"
        raise DocumentError((*at, "args", name), problem + fix)


class _PlanParser:
    """Parses steps in order, keeping the names bound so far."""

    def __init__(self, tools: Tools | None, by_model: bool) -> None:
        self.tools, self.by_model = tools, by_model
        self.bound: set[str] = set()

    def steps(self, data: Json, at: Location) -> task.Plan:
        if not isinstance(data, list):
            return () if data is None else (self.step(data, at),)
        return tuple([self.step(step, (*at, index)) for index, step in enumerate(data)])

    def step(self, data: Json, at: Location) -> task.PlanStep:
        if "tool" in as_mapping(data, "a step, such as {tool: NAME, args: {…}},", at):
            return self.call(data, at)
        for keyword, (parse, companions) in _STEP_PARSERS.items():
            if keyword in data:
                check_keys(data, (keyword, *companions), at)
                return parse(self, data, at)
        first = next(iter(data), "")
        raise DocumentError((*at, first), unknown("kind of step", first, ["tool", *_STEP_PARSERS]))

    def call(self, data: JsonObject, at: Location) -> task.CallStep:
        call = parse_as(data, _CallInput, at)
        if self.by_model and call.compare is not None:  # so its patterns are never compiled
            raise DocumentError((*at, "compare"), "compare is for grading; remove it")
        rules = parse_compare_rules(call.compare, (*at, "compare"))
        actor = call.actor or "agent"
        if self.tools is not None:
            spec = find_tool(call.tool, self.tools, (*at, "tool"))
            if spec.parameters.get("additionalProperties") is False:  # its schema is strict
                _check_names(call, spec, at)
                if not self.by_model:  # a model hears of a wrong type from the tool
                    _check_types(call, spec, at)
            if call.actor not in (None, spec.actor):
                raise DocumentError((*at, "actor"), f"{spec.name} is a tool of the {spec.actor}'s")
            actor = spec.actor
        args = call.args
        if args and b"${" in encode(args):
            args = parse_template(args, self.bound, (*at, "args"))
        if call.bind:
            self.bound.add(call.bind)
        retry = call.retry
        times, backoff = (retry, 0.0) if isinstance(retry, int) else (retry.times, retry.backoff)
        return task.CallStep(call.tool, args, call.bind, rules, actor, times, backoff)

    def part(self, data: JsonObject, key: str, at: Location) -> task.Plan:
        return self.steps(data.get(key), (*at, key))

    def branches(self, data: JsonObject, key: str, at: Location) -> tuple[task.Plan, ...]:
        if not data[key]:
            raise DocumentError((*at, key), f"{key} needs a list of at least one step")
        return tuple(self.steps(item, (*at, key, n)) for n, item in enumerate(as_list(data[key])))

    def say(self, data: JsonObject, at: Location) -> task.PlanStep:
        return task.Say(parse_template(data["say"], self.bound, (*at, "say")))

    def parallel(self, data: JsonObject, at: Location) -> task.PlanStep:
        return task.Parallel(self.branches(data, "parallel", at))

    def one_of(self, data: JsonObject, at: Location) -> task.PlanStep:
        return task.OneOf(self.branches(data, "one_of", at))

    def if_step(self, data: JsonObject, at: Location) -> task.PlanStep:
        where = (*at, "if")
        if "then" not in data:
            raise DocumentError(where, "if needs the steps to take, under `then`")
        condition = parse_expression(parse_as(data["if"], str, where), self.bound, where)
        return task.If(condition, self.part(data, "then", at), self.part(data, "else", at))

    def for_each(self, data: JsonObject, at: Location) -> task.PlanStep:
        where, source = (*at, "for_each"), data["for_each"]
        if "do" not in data:
            raise DocumentError(where, "for_each needs the steps to repeat, under `do`")
        if isinstance(source, list):
            items = parse_template(source, self.bound, where)
        else:
            items = parse_expression(parse_as(source, str, where), self.bound, where)
        name = parse_as(data.get("as", "item"), str, (*at, "as"))
        self.bound.add(name)
        return task.ForEach(items, name, self.part(data, "do", at))

    def try_step(self, data: JsonObject, at: Location) -> task.PlanStep:
        body = self.part(data, "try", at)
        self.bound.add("error")
        handler = self.part(data, "on_error", at) if "on_error" in data else None
        return task.Try(body, handler, self.part(data, "finally", at))

    def wait(self, data: JsonObject, at: Location) -> task.PlanStep:
        return task.Pause(parse_as(data["wait"], Seconds, (*at, "wait")))

    def stop(self, data: JsonObject, at: Location) -> task.PlanStep:
        reason = data["stop"] if isinstance(data["stop"], str) else ""
        return task.Stop(parse_template(reason, self.bound, (*at, "stop")))


_STEP_PARSERS: dict[
    str, tuple[Callable[[_PlanParser, JsonObject, Location], task.PlanStep], tuple[str, ...]]
] = {
    "say": (_PlanParser.say, ()),
    "parallel": (_PlanParser.parallel, ()),
    "one_of": (_PlanParser.one_of, ()),
    "if": (_PlanParser.if_step, ("then", "else")),
    "for_each": (_PlanParser.for_each, ("as", "do")),
    "try": (_PlanParser.try_step, ("on_error", "finally")),
    "wait": (_PlanParser.wait, ()),
    "stop": (_PlanParser.stop, ()),
}


def arrange_steps(
    names: Sequence[str],
    upstream: Mapping[str, frozenset[str]],
    written: Mapping[str, list[JsonObject]],
) -> list[JsonObject]:
    """Return the named steps: in sequence where one depends on another, else in parallel."""
    if len(names) == 1:
        return written[names[0]]
    for cut in range(1, len(names)):
        if all(upstream[late].issuperset(names[:cut]) for late in names[cut:]):
            first, rest = names[:cut], names[cut:]
            return arrange_steps(first, upstream, written) + arrange_steps(rest, upstream, written)
    parts = _independent_groups(names, upstream)
    if len(parts) == 1:
        # No nesting expresses this order. Within `parallel`, the bindings alone impose it.
        parts = [[name] for name in names]
    return [{"parallel": [arrange_steps(part, upstream, written) for part in parts]}]


def _independent_groups(
    names: Sequence[str], upstream: Mapping[str, frozenset[str]]
) -> list[list[str]]:
    """Return the steps in groups, such that none depends on a step of another group."""
    parts: list[list[str]] = []
    for name in names:
        joined = [part for part in parts if not upstream[name].isdisjoint(part)]
        parts = [part for part in parts if part not in joined]
        parts.append([*(member for part in joined for member in part), name])
    return parts
