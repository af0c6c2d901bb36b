"""One task of a suite file, from its data."""

from collections.abc import Mapping
from typing import Any

from misstep.core.errors import Invalid, Location
from misstep.core.faults import parse_faults
from misstep.core.frozen import Snapshot
from misstep.core.paths import assign, lookup
from misstep.core.plan import Plan, call_steps
from misstep.core.rules import Confirm
from misstep.core.shapes import Positive, Shape, as_mapping, read
from misstep.core.tasks import CONVERSATION, Match, Task, User
from misstep.core.values import Json, JsonObject
from misstep.grading.checks import parse_checks
from misstep.grading.evidence import Scope
from misstep.grading.rules import parse_conduct
from misstep.suites.spellings import are_dates_spelt_apart
from misstep.suites.state_paths import starting_change
from misstep.suites.user_parser import Words, parse_user
from misstep.worlds.subsets import tools_matching

Scalar = str | int | float | bool


class _Exchange(Shape):
    user: str
    agent: str


class _Task(Shape):
    id: str | int | float | None = None
    prompt: str | int | float = ""
    description: str = ""
    tags: dict[str, Scalar] | list[Scalar] | None = None
    state: JsonObject | None = None
    history: list[_Exchange] = []
    instructions: str = ""
    tools: Any = None
    user: Any = None
    replies: list[Words] | None = None
    faults: Any = None
    expect: JsonObject | None = None
    max_steps: Positive | None = None


TASK_KEYS = _Task.__struct_fields__


class _Matching(Shape):
    match: Match = "effects"


def task_id(data: Json, position: int) -> str:
    """The task's id as text; without one, its position from 1."""
    given = data.get("id") if isinstance(data, dict) else None
    if isinstance(given, float) and given.is_integer():
        given = int(given)
    return str(position) if given is None else str(given).strip() or str(position)


class TaskParser:
    def __init__(
        self,
        scope: Scope,
        state: Snapshot,
        code: str,
        toolsets: Mapping[str, Json] = {},
        rules: Json = None,
    ) -> None:
        """`code` is the text of the suite's Python files. Its `rules` hold in every task."""
        self.scope, self.state, self.code = scope, state, code
        self._has_user_tools = any(spec.actor == "user" for spec in scope.tools.values())
        self.toolsets = {
            name: tools_matching(entries, scope.tools, {}, ("toolsets", name))
            for name, entries in toolsets.items()
        }
        self.rules = [] if rules is None else parse_conduct(rules, scope, ("rules",))

    def parse(self, data: Json, name: str, at: Location = ()) -> Task:
        task = read(as_mapping(data, "a task", at), _Task, at)
        expect, match = self._checks(task.expect or {}, (*at, "expect"))
        if self.rules:
            expect["rules"] = [*self.rules, *expect.get("rules", ())]
        user, prompt = self._user(task, expect, at), str(task.prompt)
        if not (prompt.strip() or (user and (user.goal or user.replies))):
            raise Invalid((*at, "prompt"), "there is no prompt; add what the user asks for")
        return Task(
            id=name,
            prompt=prompt if prompt.strip() else "",
            history=tuple((said.user, said.agent) for said in task.history),
            instructions=task.instructions.strip(),
            tools=None if task.tools is None else self._tools(task.tools, expect, (*at, "tools")),
            user=user,
            tags=_tags(task.tags) | ({"mode": CONVERSATION} if user else {}),
            state=self._changes(task.state, (*at, "state")) if task.state else (),
            plan=_plan(expect),
            match=match,
            expect=expect,
            faults=parse_faults(task.faults, self.scope.tools, (*at, "faults"))
            if task.faults
            else (),
            max_steps=task.max_steps,
        )

    def _user(self, task: _Task, expect: JsonObject, at: Location) -> User | None:
        """A task that cannot be passed alone gets a user who says yes and does as asked."""
        if task.user is not None or task.replies is not None:
            return parse_user(task.user, task.replies, self.scope.tools, (*at, "user"))
        confirms = any(isinstance(rule, Confirm) for rule in expect.get("rules", ()))
        guides = self._has_user_tools and any(
            s.actor == "user" for s in call_steps(_plan(expect) or ())
        )
        return User() if confirms or guides else None

    def _tools(self, data: Json, expect: JsonObject, at: Location) -> tuple[str, ...]:
        names = tools_matching(data, self.scope.tools, self.toolsets, at)
        for step in call_steps(_plan(expect) or ()):
            if step.tool not in names:
                raise Invalid(at, f"the task expects a call to {step.tool}; add it to its tools")
        return names

    def _checks(self, data: JsonObject, at: Location) -> tuple[dict[str, Any], Match]:
        checks = parse_checks({k: v for k, v in data.items() if k != "match"}, self.scope, at)
        if not checks:
            raise Invalid(at, "there is no check, so it could never fail; add one under `expect`")
        self._check_dates(checks.get("state", {}), (*at, "state"))
        if "match" not in data:
            return checks, "effects"
        match = read({"match": data["match"]}, _Matching, at).match
        if "calls" not in checks:
            raise Invalid((*at, "match"), "match says how to compare `calls`, and there are none")
        if not checks["calls"] and match in ("includes", "in_order") and len(checks) == 1:
            raise Invalid((*at, "match"), f"{match} always holds for no calls; use `match: exact`")
        return checks, match

    def _check_dates(self, wanted: JsonObject, at: Location) -> None:
        """Dates are compared as text, so one in another spelling would fail every agent."""
        for path, value in wanted.items():
            held = lookup(self.state, path) if isinstance(value, str) else None
            if isinstance(held, str) and are_dates_spelt_apart(value, held):
                raise Invalid((*at, path), f"write {value!r} as the state writes {path}: {held!r}")

    def _changes(self, data: JsonObject, at: Location) -> tuple[tuple[Location, Json], ...]:
        state, changes = self.state, []
        for path, value in data.items():
            keys = starting_change(state, path, value, self.code, (*at, path))
            state = assign(state, keys, value)
            changes.append((keys, value))
        return tuple(changes)


def _plan(expect: JsonObject) -> Plan | None:
    plan: Plan | None = expect.get("calls", expect.get("results"))
    return plan


def _tags(tags: dict[str, Scalar] | list[Scalar] | None) -> dict[str, str]:
    pairs = dict.fromkeys(map(str, tags), True) if isinstance(tags, list) else tags or {}
    return {k: str(v).lower() if isinstance(v, bool) else str(v) for k, v in pairs.items()}
