"""The τ² world, which runs a domain's functions by upstream's rules, and a task's states in it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from pydantic import ValidationError

from misstep.benchmarks.tau2.domains.toolkit import (
    TRANSFER_TOOL,
    DomainFunction,
    DomainSide,
    Tau2Domain,
    free_key,
)
from misstep.benchmarks.tau2.records import (
    ACTORS,
    EnvFunctionCall,
    GoldAction,
    InitialData,
    InitialState,
    Tau2Mode,
    Tau2Task,
    events_of,
)
from misstep.core.compare import Change, CompareRule, CompareRules
from misstep.core.errors import InputError, Location, ToolError
from misstep.core.records import Actor, Call, Event, parse_result
from misstep.core.state import (
    Clock,
    FrozenTable,
    Snapshot,
    commit_state,
    open_state,
    set_path,
    snapshot_of,
)
from misstep.core.task import CallStep, Plan, PlanStep, Try
from misstep.core.values import MISSING, Json, JsonObject, brief, encode, to_plain, well_formed
from misstep.core.world import Response, Tools, error_response
from misstep.plans.interpreter import PlannedCall, PlanTrace

# Arguments are never checked, so a wrong type travels until Python objects. That is a failed call.
TOOL_FAILURES = (ToolError, TypeError, ValueError, LookupError, AttributeError, ArithmeticError)

_UNUSED_CLOCK = Clock()

# Arguments that a tool ignores, and lists whose order should not matter.
_FREE_TEXT = {(TRANSFER_TOOL, "summary"), ("suspend_line", "reason"), ("calculate", "expression")}
_UNORDERED = ("item_ids", "new_item_ids", "passengers", "payment_methods", "flights")


class Tau2World:
    """One episode's world. It can also be called synchronously, to replay recorded calls."""

    def __init__(
        self, domain: Tau2Domain, state: Snapshot, *, solo: bool = False, tools: Tools | None = None
    ) -> None:
        self.domain, self.state, self.solo = domain, state, solo
        self.tools, self.clock = tools or {}, Clock()

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        return self.execute(tool, args, actor)

    def execute(self, tool: str, args: JsonObject, actor: Actor, *, sync: bool = True) -> Response:
        """Run a tool call. As upstream, a call that fails keeps the changes that it had made."""
        before = self.state
        try:
            function = self._route(tool, actor)
        except ToolError as error:
            return error_response(str(error), "unknown_tool")
        try:
            function.check_names(args)
        except ToolError as error:
            return error_response(str(error), "invalid_arguments")
        try:
            result = self._run(function, args)
            if sync:
                self.sync()
        except TOOL_FAILURES as error:
            text, problem = well_formed(f"Error: {error}"), well_formed(str(error))
            return Response(text, problem, True, tuple(strict_changes(before, self.state)))
        is_text = isinstance(result, str)
        text = well_formed(result) if is_text else json.dumps(result)
        return Response(text, None, is_text, tuple(strict_changes(before, self.state)))

    def invoke(self, call: EnvFunctionCall) -> Json:
        """Run a set-up or assertion function. Raises one of `TOOL_FAILURES` if it fails."""
        side = self.domain.agent if call.env_type == "assistant" else self.domain.user
        function = side and side.toolkit.functions.get(call.func_name)
        if not function:
            raise ToolError(f"the {call.env_type} has no function {call.func_name!r}")
        function.check_names(call.arguments)
        result = self._run(function, call.arguments)
        self.sync()
        return result

    def sync(self) -> None:
        """Make the user's side of the state agree with the agent's."""
        if self.domain.sync:
            view = open_state(self.state, _UNUSED_CLOCK, "", shared=True)
            for path, value in self.domain.sync(view):
                self.state = set_path(self.state, path, value)

    def merge(self, data: InitialData) -> None:
        """Apply a task's own data. Upstream then loses the other side's, so its tools fail."""
        holder = None
        for side, extra in (self.domain.agent, data.agent_data), (self.domain.user, data.user_data):
            if side and extra is not None:
                holder = holder or side
                merged = _deep_merge(dump_side(self.domain, holder, self.state), extra)
                self.state = load_side(self.domain, holder, merged)

    def _route(self, name: str, actor: Actor) -> DomainFunction:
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

    def _run(self, function: DomainFunction, args: JsonObject) -> Json:
        draft = open_state(self.state, _UNUSED_CLOCK, "", shared=not function.writes)
        try:
            return function.code(draft, **args)
        finally:  # there is no rollback
            self.state = commit_state(draft)


class PreparedTask:
    """A task with its set-up and its gold actions already run. It is the `data` of Misstep's task.

    `before_history` is the state after the set-up, `start` is that after the task's earlier
    messages, and `solved` is that after the gold actions.
    """

    def __init__(
        self, domain: Tau2Domain, files: Snapshot, record: Tau2Task, mode: Tau2Mode
    ) -> None:
        self.domain, self.record, self.mode, self.solo = domain, record, mode, mode == "solo"
        world = Tau2World(domain, files)
        try:
            _set_up(world, record.initial_state or InitialState())
            self.before_history = world.state
            history, problem = events_of(record.history)
            if problem:
                raise ValueError(f"in its history, {problem}")
            replay_writes(history, world)
            world.sync()
        except TOOL_FAILURES as error:
            raise InputError(f"the task {record.id!r} cannot be set up: {error}") from None
        self.start, world.solo = world.state, self.solo
        self.trace = PlanTrace([])
        for step in [self._step(action) for action in record.gold] or self._first_look_up():
            args, count = step.args or {}, len(self.trace.calls)
            response = world.execute(step.tool, args, step.actor)
            after = frozenset([count - 1] if count else [])
            self.trace.calls.append(PlannedCall(step, args, after, frozenset(), False, response))
        self.solved = world.state

    @property
    def plan(self) -> Plan:
        """The gold actions. Some fail by design, and the rest still follow."""
        return tuple(map(_tolerant_step, self.trace.calls))

    @property
    def scenario(self) -> str:
        return self.record.user_scenario.text

    @cached_property
    def target(self) -> Snapshot:
        """The state that upstream compares with: the gold actions run with no sync between them."""
        if self.domain.sync is None:
            return self.solved
        world = Tau2World(self.domain, self.start)
        for action in self.record.gold:
            world.execute(action.name, action.arguments, ACTORS[action.requestor], sync=False)
        return world.state

    @cached_property
    def customers(self) -> list[Json]:
        """The customers whom the scenario names by id, by email, or by name and zip code."""
        text = self.scenario.lower()
        return [user for user in self.start.get("users", {}).values() if _is_named_in(user, text)]

    def _step(self, action: GoldAction) -> CallStep:
        actor = "agent" if self.solo else ACTORS[action.requestor]
        return CallStep(
            action.name, action.arguments, compare=_comparison_rules(action), actor=actor
        )

    def _first_look_up(self) -> list[CallStep]:
        """Return the plan for a task with no gold action: to look the customer up."""
        if not self.domain.agent.toolkit.tool("get_user_details"):
            return []
        return [CallStep("get_user_details", {"user_id": u["user_id"]}) for u in self.customers[:1]]


def replay_writes(events: Sequence[Event], world: Tau2World) -> str | None:
    """Rerun the writes, storing each one's changes, and describe the first result that differs."""
    toolkits = [side.toolkit for side in world.domain.sides]
    differing = None
    for call in events:
        if isinstance(call, Call):
            call.writes = any((tool := kit.tool(call.tool)) and tool.writes for kit in toolkits)
            if call.writes and call.result is not None:
                response = world.execute(call.tool, call.args, call.actor)
                call.changes, call.refusal = response.changes, response.refusal
                if not differing and not _same_result(response.text, call.result):
                    recorded, found = brief(call.result), brief(response.text)
                    differing = f"{call.tool} recorded {recorded}, and now gives {found}"
    return differing


def load_side(domain: Tau2Domain, side: DomainSide, data: Json) -> Snapshot:
    """Return one side's tables, from the contents of its file."""
    try:
        tables = side.database.parse(data)
    except ValidationError as error:  # which may list thousands of rows
        first = error.errors()[0]
        place = ".".join(map(str, [error.title, *first["loc"]]))
        raise ValueError(f"{place}: {first['msg']}") from None
    for name in tables.keys() & domain.listed.keys():
        rows, tables[name] = tables[name], {}
        for row in rows:
            tables[name][free_key(tables[name], row[domain.listed[name]])] = row
    return snapshot_of(tables)


def dump_side(domain: Tau2Domain, side: DomainSide, state: Snapshot) -> Json:
    """Return one side's tables, laid out as in its file."""
    tables = {name: state[name] for name in side.tables}
    return to_plain({n: list(t.values()) if n in domain.listed else t for n, t in tables.items()})


def strict_changes(before: Json, after: Json, at: Location = ()) -> Iterator[Change]:
    """Yield the differences between two values. Unlike the engine, upstream tells 2 from 2.0."""
    if before is after:
        return
    if isinstance(before, Mapping) and isinstance(after, Mapping):
        for key in _touched_keys(before, after):
            old, new = before.get(key, MISSING), after.get(key, MISSING)
            if old is not new and not (isinstance(old, dict | list) and _identical(old, new)):
                yield from strict_changes(old, new, (*at, key))
    elif isinstance(before, list) and isinstance(after, list) and len(before) <= len(after):
        for index, new in enumerate(after):
            yield from strict_changes(
                before[index] if index < len(before) else MISSING, new, (*at, index)
            )
    elif before != after or type(before) is not type(after):
        yield Change(at, before, after)


def _deep_merge(base: Json, extra: Json) -> Json:
    if not (isinstance(base, dict) and isinstance(extra, dict)):
        return extra
    return {**base, **{key: _deep_merge(base.get(key), value) for key, value in extra.items()}}


def _touched_keys(left: Mapping[str, Json], right: Mapping[str, Json]) -> Mapping[str, Json]:
    """Return a mapping whose keys are those under which the two may differ."""
    if isinstance(left, FrozenTable) and isinstance(right, FrozenTable) and left.base is right.base:
        return {**left.edits, **right.edits}
    return {**left, **right}


def _identical(old: Json, new: Json) -> bool:
    return bool(old == new) and encode(old) == encode(new)


def _set_up(world: Tau2World, initial: InitialState) -> None:
    if initial.initialization_data:
        world.merge(initial.initialization_data)
    for call in initial.initialization_actions or ():
        world.invoke(call)


def _comparison_rules(action: GoldAction) -> CompareRules:
    """Return the rules for matching a call's arguments with the action's."""
    compared = action.arguments if action.compare_args is None else action.compare_args
    free = [n for n in action.arguments if n not in compared or (action.name, n) in _FREE_TEXT]
    lists = [name for name in _UNORDERED if name in action.arguments]
    return (
        *(CompareRule((n,), "any") for n in free),
        *(CompareRule((n,), "unordered") for n in lists),
    )


def _tolerant_step(planned: PlannedCall) -> PlanStep:
    """Return the plan's step for a gold call, wrapped in `try` if the call fails."""
    fails = planned.response is not None and planned.response.error is not None
    return Try((planned.step,), on_error=()) if fails else planned.step


def _is_named_in(user: Json, text: str) -> bool:
    if user["user_id"] in text or "email" not in user:
        return bool(user["user_id"] in text)
    by_name = user["address"]["zip"] in text and " ".join(user["name"].values()).lower() in text
    return by_name or user["email"] in text


def _same_result(first: str, second: str) -> bool:
    return first == second or parse_result(first, False) == parse_result(second, False)
