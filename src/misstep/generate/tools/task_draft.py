"""One task while it is being built: its reference plan, its request and its checks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from misstep.core.task import OneOf, Parallel, Plan, all_steps, call_steps, subplans
from misstep.core.values import Json, JsonObject, encode, leaves, scalars
from misstep.generate.draft import UnusableTask
from misstep.generate.tools.files import path_pattern
from misstep.generate.tools.profiles import FlatParameter, ProbeCall, nest_arguments
from misstep.generate.tools.records import DataRecord
from misstep.generate.tools.wording import (
    command_for,
    label_for,
    paragraphs,
    quoted,
    with_details,
)
from misstep.plans.expressions import escape_placeholders, jmespath_of, placeholder
from misstep.plans.syntax import parse_plan
from misstep.text.words import field_phrase, join_with_and, slug, unique_name, unstated_values

_COMMIT_HASH = re.compile("[0-9a-f]{40}")


@dataclass
class TaskDraft:
    """A task's plan, the pieces of its request, and what else it expects."""

    kind: str
    topic: str = ""  # two tasks of one kind and topic test the same thing
    facts: set[str] = field(default_factory=set)  # what it asks, which no other task may
    tags: JsonObject = field(default_factory=dict)

    steps: list[JsonObject] = field(default_factory=list)
    tools: set[str] = field(default_factory=set)  # all that do their job on some route
    id_sources: dict[DataRecord, str] = field(default_factory=dict)  # expressions over results
    lookups: list[ProbeCall] = field(default_factory=list)  # those that every route makes
    _step_names: dict[bytes, str] = field(default_factory=dict)  # by the call

    opening: list[str] = field(default_factory=list)  # who the user is, and any set-up
    asks: list[str] = field(default_factory=list)
    speaker: DataRecord | None = None
    finder: ProbeCall | None = None  # the look-up of the speaker, for a call that needs their id
    described: dict[DataRecord, str] = field(default_factory=dict)  # those not given by their id
    stated: list[Json] = field(default_factory=list)  # the values that the request must hold

    checks: JsonObject = field(default_factory=dict)  # beside the plan
    user: JsonObject | None = None

    def add(self, probe: ProbeCall) -> str:
        """Add the call, after any of its history that the plan lacks. Return its step's name."""
        self.find_speaker_for(probe)
        for each in self.lacking(probe):
            noun = slug(each.created.kind if each.created else " ".join(each.tool.name.nouns[-2:]))
            noun = noun if noun[:1].isalpha() and noun != "error" else "result"
            name = self._step_names[_key(each)] = unique_name(noun, self._step_names.values())
            self.steps.append({**self.step(each), "as": name})
            if not each.tool.writes:
                self.lookups.append(each)
            elif not each.tool.is_setup:
                self.facts.add(_key(each).decode())
            if each.tool.is_setup and not each.tool.is_handoff:
                self._state_setup(each)
            if each.created:
                self._note_created(each, each.created, name)
        return self._step_names[_key(probe)]

    def find_speaker_for(self, probe: ProbeCall) -> None:
        """Add the look-up of the speaker's id, if the call takes it."""
        if self.finder and self.speaker and self.speaker in probe.records.values():
            paths = [path for path, leaf in leaves(self.finder.result) if leaf == self.speaker.id]
            self.id_sources[self.speaker] = self.add(self.finder) + jmespath_of(paths[0])

    def lacking(self, probe: ProbeCall) -> list[ProbeCall]:
        """Return the calls of its history that are not in the plan yet."""
        return [each for each in probe.history if _key(each) not in self._step_names]

    def add_sign_in(self, probe: ProbeCall) -> None:
        """Add the call's set-up, as far as any hand-off."""
        for each in probe.history[:-1]:
            if each.tool.is_handoff:
                return
            self.add(each)

    def add_routes(self, routes: Sequence[list[JsonObject]]) -> None:
        """Add steps of which any one set will do."""
        distinct = list({encode(route): route for route in routes}.values())
        self.steps += [{"one_of": distinct}] if len(distinct) > 1 else distinct[0]

    def step(self, probe: ProbeCall) -> JsonObject:
        """Return the call as a suite file has it."""
        self.tools.add(probe.tool.spec.name)
        values = {key: escape_placeholders(value) for key, value in probe.values.items()}
        compare: JsonObject = {}
        for parameter in probe.tool.parameters:
            record = probe.records.get(parameter.key)
            if record in self.id_sources and probe.values[parameter.key] == record.id:
                values[parameter.key] = placeholder(self.id_sources[record])
            if rule := _comparison(parameter, probe):
                compare[str(parameter.path[0]) if rule == "any" else parameter.key] = rule
        call = {"tool": probe.tool.spec.name, "args": nest_arguments(probe.tool.parameters, values)}
        return {**call, "compare": compare} if compare else call

    def introduce(self, user: DataRecord, details: JsonObject) -> None:
        """Have the user say who they are, by these fields."""
        facts = [f"my {field_phrase(name)} is {quoted(value)}" for name, value in details.items()]
        self.opening.append(f"M{join_with_and(facts)[1:]}.")
        self.stated += details.values()
        self.speaker = user

    def _state_setup(self, probe: ProbeCall) -> None:
        if probe.searched_for:
            details = {p.name: probe.values[p.key] for p in probe.parameters}
            self.introduce(probe.searched_for, details)
        elif self.details(probe):
            self.opening.append(self.request(probe))

    def _note_created(self, probe: ProbeCall, created: DataRecord, step: str) -> None:
        paths = [path for path, _ in leaves(probe.result) if path[-1:] == (created.id_field,)]
        if paths and created.id not in probe.values.values():
            self.id_sources[created] = step + jmespath_of(min(paths, key=len))
            self.described[created] = f"the new {created.kind}"

    def name_of(self, record: DataRecord) -> str:
        """Return the words for a record in a sentence."""
        if record is self.speaker:
            return "my account"
        if record in self.described:
            return self.described[record]
        if record.id == ".":
            return "the top folder"
        self.stated.append(record.id)
        return f"{record.kind} {quoted(record.id)}"

    def details(self, probe: ProbeCall) -> list[str]:
        """Return each value that the user must give for the call, after its parameter's name."""
        return [self._detail(each, probe) for each in probe.parameters if each.role != "place"]

    def _detail(self, parameter: FlatParameter, probe: ProbeCall) -> str:
        record, value = probe.records.get(parameter.key), probe.values[parameter.key]
        if record and (record is self.speaker or record in self.described):
            label = label_for(parameter, probe.parameters, is_id=False)
            words = self.described.get(record, "me")
            says_its_kind = record in self.described and label == record.kind
            return words if says_its_kind else f"{label}: {words}"
        if value != ".":
            self.stated.append(value)
        return f"{label_for(parameter, probe.parameters, is_id=True)}: {quoted(value)}"

    def request(self, probe: ProbeCall) -> str:
        """Return the plain request for one call."""
        return with_details(command_for(probe.tool), self.details(probe))

    def lacks_a_value(self, prompt: str) -> bool:
        wanted = {str(value): value for value in scalars(self.stated) if type(value) is not bool}
        return bool(unstated_values(prompt, wanted))

    def to_task(self, name: str) -> JsonObject:
        """Return the task as a suite file has it."""
        used = set(re.findall(r"\$\{(\w+)", str(self.steps)))
        calls = [_without_unused_names(step, used) for step in self.steps]
        prompt, plan = paragraphs([*self.opening, *self.asks]), parse_plan(calls, None)
        if self.lacks_a_value(prompt):
            raise UnusableTask("its words leave out a value that the plan needs")
        tags = {"kind": self.kind, "shape": _plan_shape(plan), "calls": _plan_length(plan)}
        return {
            "id": name,
            "prompt": prompt,
            "tags": {**tags, **self.tags, "written_by": "template"},
            **({"user": self.user} if self.user else {}),
            "expect": {"calls": calls, **self.checks},
        }


def _key(probe: ProbeCall) -> bytes:
    return encode([probe.tool.spec.name, probe.values])


def _comparison(parameter: FlatParameter, probe: ProbeCall) -> Json:
    """Return the rule for an argument that a right agent may give otherwise, if it is one."""
    value, tool = probe.values.get(parameter.key), probe.tool
    is_free = parameter.role == "query" or not parameter.required or parameter.is_list
    if tool.is_handoff or (not tool.writes and (is_free or value == ".")):
        return "any"
    if parameter.is_path and not tool.writes:
        return {"regex": path_pattern(str(value))}
    if parameter.key in probe.records and _COMMIT_HASH.fullmatch(str(value)):
        return {"regex": f"^{str(value)[:7]}"}  # it may be cut short
    return "text" if value is not None and parameter.role == "text" else None


def _plan_length(plan: Plan) -> int:
    """Return the number of calls on the plan's first route."""
    length = 0
    for step in plan:
        inner = step.branches[:1] if isinstance(step, OneOf) else subplans(step)
        length += sum(map(_plan_length, inner)) if inner else len(list(call_steps((step,))))
    return length


def _plan_shape(plan: Plan) -> str:
    steps = list(all_steps(plan))
    if any(isinstance(step, OneOf) for step in steps):
        return "alternatives"
    if not any(isinstance(step, Parallel) for step in steps):
        return "sequential" if _plan_length(plan) > 1 else "single"
    return "parallel" if len(plan) == 1 else "mixed"


def _without_unused_names(step: JsonObject, used: set[str]) -> JsonObject:
    if "parallel" in step:
        return {"parallel": [_without_unused_names(inner, used) for inner in step["parallel"]]}
    return {key: value for key, value in step.items() if key != "as" or value in used}
