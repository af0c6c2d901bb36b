"""A task's reference plan, as it grows."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from misstep.core.expressions import literal
from misstep.core.plan import OneOf, Parallel, Plan, call_steps, subplans
from misstep.core.slots import all_steps
from misstep.core.values import Json, JsonObject
from misstep.generation.english import slug, unused
from misstep.generation.plans import arranged, placeholder
from misstep.generation.tools.probing.parameters import Parameter, nested
from misstep.generation.tools.probing.profiles import Probe
from misstep.generation.tools.probing.records import Record

_COMMIT_HASH = re.compile("[0-9a-f]{40}")

Branch = list[JsonObject]


class Origin(NamedTuple):
    """Where the plan gets a record from."""

    step: str
    expression: str | None  # for its id; None if the plan must spell that out


class Steps:
    def __init__(self) -> None:
        self.probes: dict[str, Probe] = {}  # by the name of their step
        self.origins: dict[Record, Origin] = {}
        self.tools: set[str] = set()  # all that any route calls
        self._data: dict[str, Branch] = {}
        self._upstream: dict[str, frozenset[str]] = {}

    @property
    def names(self) -> list[str]:
        return list(self._data)

    @property
    def seen(self) -> list[Json]:
        """What the look-ups so far have shown."""
        return [probe.result for probe in self.probes.values() if not probe.tool.writes]

    @property
    def has_written(self) -> bool:
        return any(probe.tool.writes for probe in self.probes.values())

    def step_for(self, lookup: Probe) -> str | None:
        """The step that has made this very look-up."""
        call = (lookup.tool, lookup.values, lookup.before)
        same = (name for name, p in self.probes.items() if (p.tool, p.values, p.before) == call)
        return None if lookup.tool.writes else next(same, None)

    def add(self, probe: Probe, after: Iterable[str] = (), sources: Mapping[str, str] = {}) -> str:
        """Add the call, after the steps that find its records, and give the step's name.

        `sources` has expressions that stand for some of its values, by the parameter's key.
        """
        if known := self.step_for(probe):
            return known
        noun = slug(probe.made.kind if probe.made else " ".join(probe.tool.name.nouns[-2:]))
        name = unused(noun if noun[:1].isalpha() and noun != "error" else "result", self.probes)
        finders = [self.origins[r].step for r in probe.records.values() if r in self.origins]
        earlier = [self._upstream[step] for step in (*finders, *after)]
        self._upstream[name] = frozenset([name]).union(*earlier)
        self.probes[name], self._data[name] = probe, [{**self.call(probe, sources), "as": name}]
        return name

    def add_last(self, name: str, data: Branch) -> None:
        """Add steps that are already written, after all the others."""
        self._data[name] = data
        self._upstream[name] = frozenset(self._data)

    def allow_instead(self, names: Sequence[str], routes: Sequence[Sequence[Probe]]) -> None:
        """Let any of these sets of look-ups take the place of the named steps."""
        own = [step for name in names for step in self._data.pop(name)]
        others = [[self.call(probe) for probe in route] for route in routes]
        self.add_last(names[0], [{"one_of": [_at_once(calls) for calls in (own, *others)]}])

    def allow_other_finder(self, name: str, probe: Probe) -> None:
        """Let a look-up with a result of the same shape take the named step's place."""
        self._data[name] = [{"one_of": [self._data[name], [{**self.call(probe), "as": name}]]}]

    def call(self, probe: Probe, sources: Mapping[str, str] = {}) -> JsonObject:
        """The call as a suite file has it."""
        self.tools.add(probe.tool.spec.name)
        values = {key: literal(value) for key, value in probe.values.items()}
        compare: JsonObject = {}
        for parameter in probe.tool.parameters:
            key = parameter.key
            if expression := sources.get(key) or self._expression_for(parameter, probe):
                values[key] = placeholder(expression)
            elif probe.is_free(parameter):
                compare[str(parameter.path[0])] = "any"
            elif key in probe.records and _COMMIT_HASH.fullmatch(str(values[key])):
                compare[key] = {"regex": f"^{values[key][:7]}"}  # it may be cut short
            elif key in values and parameter.role == "text":
                compare[key] = "text"
        call = {"tool": probe.tool.spec.name, "args": nested(probe.tool.parameters, values)}
        return {**call, "compare": compare} if compare else call

    def _expression_for(self, parameter: Parameter, probe: Probe) -> str | None:
        record = probe.records.get(parameter.key)
        if record in self.origins and probe.values[parameter.key] == record.id:
            return self.origins[record].expression
        return None

    def plan(self) -> Branch:
        steps = arranged(self.names, self._upstream, self._data)
        used = set(re.findall(r"\$\{(\w+)", str(steps)))
        return [_tidied(step, used) for step in steps]


def _at_once(calls: Branch) -> Branch:
    return [{"parallel": [[call] for call in calls]}] if len(calls) > 1 else calls


def _tidied(step: JsonObject, used: set[str]) -> JsonObject:
    """The step without names that nothing uses, and without lists around lone parallel calls."""
    if "tool" in step:
        return {key: value for key, value in step.items() if key != "as" or value in used}
    for kind in {"parallel", "one_of"} & step.keys():
        branches = [[_tidied(inner, used) for inner in branch] for branch in step[kind]]
        return {kind: [b[0] if kind == "parallel" and len(b) == 1 else b for b in branches]}
    return step


def length_of(plan: Plan) -> int:
    """The calls on its first route."""
    length = 0
    for step in plan:
        inner = step.branches[:1] if isinstance(step, OneOf) else subplans(step)
        length += sum(map(length_of, inner)) if inner else len(list(call_steps((step,))))
    return length


def shape_of(plan: Plan) -> str:
    steps = list(all_steps(plan))
    if any(isinstance(step, OneOf) for step in steps):
        return "alternatives"
    if not any(isinstance(step, Parallel) for step in steps):
        return "sequential" if length_of(plan) > 1 else "single"
    is_flat = len(plan) == 1 and all(len(branch) == 1 for branch in subplans(plan[0]))
    return "parallel" if is_flat else "mixed"
