"""Running a domain's functions on forkable state, by upstream's rules."""

import json
from collections.abc import Iterator, Mapping

from misstep.benchmarks.tau2.domains.toolkit import Domain, Function, Side, free_key
from misstep.benchmarks.tau2.records import FunctionCall, InitialData
from misstep.core.compare import Change
from misstep.core.errors import Location, ToolError
from misstep.core.frozen import Rows, Snapshot, snapshot_of
from misstep.core.paths import assign
from misstep.core.records import Actor
from misstep.core.state import Clock, open_state, seal
from misstep.core.values import MISSING, Json, JsonObject, encode, plain, well_formed
from misstep.core.world import Response, Tools, failed

# Arguments are never checked, so a wrong type travels until Python objects. That is a failed call.
FAILURES = (ToolError, TypeError, ValueError, LookupError, AttributeError, ArithmeticError)

_UNUSED_CLOCK = Clock()


class Environment:
    """One episode's world."""

    def __init__(
        self, domain: Domain, state: Snapshot, *, solo: bool = False, tools: Tools | None = None
    ) -> None:
        self.domain, self.state, self.solo = domain, state, solo
        self.tools, self.clock = tools or {}, Clock()

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        return self.execute(tool, args, actor)

    def execute(self, tool: str, args: JsonObject, actor: Actor, *, sync: bool = True) -> Response:
        before = self.state
        try:
            function = self._route(tool, actor)
        except ToolError as error:
            return failed(str(error), "unknown_tool")
        try:
            function.check_names(args)
        except ToolError as error:
            return failed(str(error), "invalid_arguments")
        try:
            result = self._run(function, args)
            if sync:
                self.sync()
        except FAILURES as error:
            text, problem = well_formed(f"Error: {error}"), well_formed(str(error))
            return Response(text, problem, True, tuple(changes(before, self.state)))
        is_text = isinstance(result, str)
        text = well_formed(result) if is_text else json.dumps(result)
        return Response(text, None, is_text, tuple(changes(before, self.state)))

    def invoke(self, call: FunctionCall) -> Json:
        """Run a set-up or assertion function. It raises one of FAILURES if it fails."""
        side = self.domain.agent if call.env_type == "assistant" else self.domain.user
        function = side and side.toolkit.functions.get(call.func_name)
        if not function:
            raise ToolError(f"the {call.env_type} has no function {call.func_name!r}")
        function.check_names(call.arguments)
        result = self._run(function, call.arguments)
        self.sync()
        return result

    def sync(self) -> None:
        if self.domain.sync:
            view = open_state(self.state, _UNUSED_CLOCK, "", shared=True)
            for path, value in self.domain.sync(view):
                self.state = assign(self.state, path, value)

    def merge(self, data: InitialData) -> None:
        """Apply a task's own data. Upstream then loses the other side's, so its tools fail."""
        holder = None
        for side, extra in (self.domain.agent, data.agent_data), (self.domain.user, data.user_data):
            if side and extra is not None:
                holder = holder or side
                merged = _merged(as_upstream(self.domain, holder, self.state), extra)
                self.state = load_side(self.domain, holder, merged)

    def _route(self, name: str, actor: Actor) -> Function:
        agent, user = self.domain.agent, self.domain.user
        if actor == "agent":
            function = (self.solo and user and user.toolkit.tool(name)) or agent.toolkit.tool(name)
        elif self.solo:
            raise ToolError("User tool calls are not allowed in solo mode")
        elif user is None:
            raise ToolError("User tools not available")
        else:
            function = user.toolkit.tool(name)
        if not function:
            raise ToolError(f"Tool '{name}' not found.")
        return function

    def _run(self, function: Function, args: JsonObject) -> Json:
        draft = open_state(self.state, _UNUSED_CLOCK, "", shared=not function.writes)
        try:
            return function.code(draft, **args)
        finally:  # there is no rollback
            self.state = seal(draft)


def load_side(domain: Domain, side: Side, data: Json) -> Snapshot:
    """One side's tables, from the contents of its file."""
    tables = side.shape(data)
    for name in tables.keys() & domain.listed.keys():
        rows, tables[name] = tables[name], {}
        for row in rows:
            tables[name][free_key(tables[name], row[domain.listed[name]])] = row
    return snapshot_of(tables)


def as_upstream(domain: Domain, side: Side, state: Snapshot) -> Json:
    """One side's tables, laid out as in its file."""
    tables = {name: state[name] for name in side.tables}
    return plain({n: list(t.values()) if n in domain.listed else t for n, t in tables.items()})


def _merged(base: Json, extra: Json) -> Json:
    if not (isinstance(base, dict) and isinstance(extra, dict)):
        return extra
    return {**base, **{key: _merged(base.get(key), value) for key, value in extra.items()}}


def changes(before: Json, after: Json, at: Location = ()) -> Iterator[Change]:
    """Where two values differ. Unlike the engine, upstream tells 2 from 2.0."""
    if before is after:
        return
    if isinstance(before, Mapping) and isinstance(after, Mapping):
        for key in _touched_keys(before, after):
            old, new = before.get(key, MISSING), after.get(key, MISSING)
            if old is not new and not (isinstance(old, dict | list) and _identical(old, new)):
                yield from changes(old, new, (*at, key))
    elif isinstance(before, list) and isinstance(after, list) and len(before) <= len(after):
        for index, new in enumerate(after):
            yield from changes(before[index] if index < len(before) else MISSING, new, (*at, index))
    elif before != after or type(before) is not type(after):
        yield Change(at, before, after)


def _touched_keys(left: Mapping[str, Json], right: Mapping[str, Json]) -> Mapping[str, Json]:
    """The keys under which two mappings may differ."""
    if isinstance(left, Rows) and isinstance(right, Rows) and left.base is right.base:
        return {**left.edits, **right.edits}
    return {**left, **right}


def _identical(old: Json, new: Json) -> bool:
    return bool(old == new) and encode(old) == encode(new)
