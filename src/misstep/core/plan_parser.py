"""Reading a plan from YAML or JSON data, and checking it against the tools."""

from collections.abc import Callable
from typing import Annotated, Any

from msgspec import Meta, field

from misstep.core import plan
from misstep.core.compare import parse_rules
from misstep.core.errors import Invalid, Location, unknown
from misstep.core.expressions import parse_expression, parse_template
from misstep.core.records import Actor
from misstep.core.shapes import Seconds, Shape, as_list, as_mapping, check_keys, read
from misstep.core.values import Json, JsonObject, brief, encode, type_name
from misstep.core.world import Tools, ToolSpec

_Times = Annotated[int, Meta(ge=0, le=20)]

_TYPES = {
    "string": (str,),
    "integer": (int, float),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}


class _Retry(Shape):
    times: _Times
    backoff: Seconds = 0


class _Call(Shape):
    tool: str
    args: JsonObject | None = None
    bind: str | None = field(default=None, name="as")
    compare: Any = None
    actor: Actor | None = None
    retry: _Times | _Retry = 0


def parse_plan(
    data: Json, tools: Tools | None, at: Location = (), *, by_model: bool = False
) -> plan.Plan:
    """Read a plan. With `tools`, its tool and argument names must exist."""
    return _Parser(tools, by_model).steps(data, at)


def find_tool(name: Json, tools: Tools, at: Location) -> ToolSpec:
    if not isinstance(name, str) or name not in tools:
        raise Invalid(at, unknown("tool", str(name), tools))
    return tools[name]


def _check_names(call: _Call, spec: ToolSpec, at: Location) -> None:
    known = spec.parameters.get("properties", {})
    for name in call.args or ():
        if name not in known:
            raise Invalid((*at, "args", name), f"{spec.name}: {unknown('argument', name, known)}")
    for path in call.compare or ():
        if (name := path.partition(".")[0]) != "*" and name not in known:
            where = (*at, "compare", path)
            raise Invalid(where, f"{spec.name}: {unknown('argument', name, known)}")


def _check_types(call: _Call, spec: ToolSpec, at: Location) -> None:
    """Catches the slip that YAML invites: an id written as a number, or a number in quotes."""
    known = spec.parameters.get("properties", {})
    for name, value in (call.args or {}).items():
        wanted = schema.get("type") if isinstance(schema := known.get(name), dict) else None
        types = _TYPES.get(wanted) if isinstance(wanted, str) else None
        if types is None or type(value) in types:
            continue
        if value is None or name in (call.compare or ()) or "${" in str(value):
            continue
        fix = "; put it in quotes" if wanted == "string" and type_name(value) == "number" else ""
        problem = f"{spec.name} takes {name} as {wanted}, not the {type_name(value)} {brief(value)}"
        raise Invalid((*at, "args", name), problem + fix)


class _Parser:
    """Reads steps in order, keeping the names bound so far."""

    def __init__(self, tools: Tools | None, by_model: bool) -> None:
        self.tools, self.by_model = tools, by_model
        self.bound: set[str] = set()

    def steps(self, data: Json, at: Location) -> plan.Plan:
        if not isinstance(data, list):
            return () if data is None else (self.step(data, at),)
        return tuple([self.step(step, (*at, index)) for index, step in enumerate(data)])

    def step(self, data: Json, at: Location) -> plan.Step:
        if "tool" in as_mapping(data, "a step, such as {tool: NAME, args: {…}},", at):
            return self.call(data, at)
        for keyword, (parse, companions) in _STEPS.items():
            if keyword in data:
                check_keys(data, (keyword, *companions), at)
                return parse(self, data, at)
        first = next(iter(data), "")
        raise Invalid((*at, first), unknown("kind of step", first, ["tool", *_STEPS]))

    def call(self, data: JsonObject, at: Location) -> plan.CallStep:
        call = read(data, _Call, at)
        if self.by_model and call.compare is not None:  # so its patterns are never compiled
            raise Invalid((*at, "compare"), "compare is for grading; remove it")
        rules = parse_rules(call.compare, (*at, "compare"))
        actor = call.actor or "agent"
        if self.tools is not None:
            spec = find_tool(call.tool, self.tools, (*at, "tool"))
            if spec.parameters.get("additionalProperties") is False:  # its schema is strict
                _check_names(call, spec, at)
                if not self.by_model:  # a model hears of a wrong type from the tool
                    _check_types(call, spec, at)
            if call.actor not in (None, spec.actor):
                raise Invalid((*at, "actor"), f"{spec.name} is a tool of the {spec.actor}'s")
            actor = spec.actor
        args = call.args
        if args and b"${" in encode(args):
            args = parse_template(args, self.bound, (*at, "args"))
        if call.bind:
            self.bound.add(call.bind)
        retry = call.retry
        times, backoff = (retry, 0.0) if isinstance(retry, int) else (retry.times, retry.backoff)
        return plan.CallStep(call.tool, args, call.bind, rules, actor, times, backoff)

    def part(self, data: JsonObject, key: str, at: Location) -> plan.Plan:
        return self.steps(data.get(key), (*at, key))

    def branches(self, data: JsonObject, key: str, at: Location) -> tuple[plan.Plan, ...]:
        if not data[key]:
            raise Invalid((*at, key), f"{key} needs a list of at least one step")
        return tuple(self.steps(item, (*at, key, n)) for n, item in enumerate(as_list(data[key])))

    def say(self, data: JsonObject, at: Location) -> plan.Step:
        return plan.Say(parse_template(data["say"], self.bound, (*at, "say")))

    def parallel(self, data: JsonObject, at: Location) -> plan.Step:
        return plan.Parallel(self.branches(data, "parallel", at))

    def one_of(self, data: JsonObject, at: Location) -> plan.Step:
        return plan.OneOf(self.branches(data, "one_of", at))

    def branch(self, data: JsonObject, at: Location) -> plan.Step:
        where = (*at, "if")
        if "then" not in data:
            raise Invalid(where, "if needs the steps to take, under `then`")
        condition = parse_expression(read(data["if"], str, where), self.bound, where)
        return plan.If(condition, self.part(data, "then", at), self.part(data, "else", at))

    def loop(self, data: JsonObject, at: Location) -> plan.Step:
        where, source = (*at, "for_each"), data["for_each"]
        if "do" not in data:
            raise Invalid(where, "for_each needs the steps to repeat, under `do`")
        if isinstance(source, list):
            items = parse_template(source, self.bound, where)
        else:
            items = parse_expression(read(source, str, where), self.bound, where)
        name = read(data.get("as", "item"), str, (*at, "as"))
        self.bound.add(name)
        return plan.ForEach(items, name, self.part(data, "do", at))

    def attempt(self, data: JsonObject, at: Location) -> plan.Step:
        body = self.part(data, "try", at)
        self.bound.add("error")
        handler = self.part(data, "on_error", at) if "on_error" in data else None
        return plan.Try(body, handler, self.part(data, "finally", at))

    def wait(self, data: JsonObject, at: Location) -> plan.Step:
        return plan.Pause(read(data["wait"], Seconds, (*at, "wait")))

    def stop(self, data: JsonObject, at: Location) -> plan.Step:
        reason = data["stop"] if isinstance(data["stop"], str) else ""
        return plan.Stop(parse_template(reason, self.bound, (*at, "stop")))


_STEPS: dict[str, tuple[Callable[[_Parser, JsonObject, Location], plan.Step], tuple[str, ...]]] = {
    "say": (_Parser.say, ()),
    "parallel": (_Parser.parallel, ()),
    "one_of": (_Parser.one_of, ()),
    "if": (_Parser.branch, ("then", "else")),
    "for_each": (_Parser.loop, ("as", "do")),
    "try": (_Parser.attempt, ("on_error", "finally")),
    "wait": (_Parser.wait, ()),
    "stop": (_Parser.stop, ()),
}
