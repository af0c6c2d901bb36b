"""Calling tools on forks of the world, to find calls that work.

The `survey` uses a `ToolProber` to look at every tool once. The same one then finds the calls of
each task.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from random import Random

from misstep.core.compare import CompareRules, differences
from misstep.core.errors import EpisodeError, InputError
from misstep.core.records import Actor
from misstep.core.values import Json, JsonObject, encode
from misstep.core.world import Response, error_response
from misstep.generate.draft import UnusableTask
from misstep.generate.tools.arguments import ArgumentChooser, credentials, record_argument
from misstep.generate.tools.names import last_term
from misstep.generate.tools.policy import WriteLimits
from misstep.generate.tools.profiles import (
    ChosenArguments,
    ProbeCall,
    ToolProfile,
    nest_arguments,
    search_value,
)
from misstep.generate.tools.records import (
    DataRecord,
    RecordIndex,
    id_field_of,
    is_empty,
    unwrapped,
)
from misstep.worlds.cache import CacheNode, WorldCache
from misstep.worlds.mcp.sandbox import SHOWN_AS

MAX_TRIES = 40  # sets of arguments, to find one call that works
_FINDS_NOTHING = "it finds nothing"


class LiveWorldCache(WorldCache):
    """The cache of a live world. It never goes back, so there is one node, which a write clears."""

    async def step(
        self, at: CacheNode, tool: str, args: JsonObject, actor: Actor = "agent"
    ) -> tuple[Response, CacheNode]:
        response, after = await super().step(at, tool, args, actor)
        if tool in self.lasting_reads:
            return response, after
        if after is not at:
            at.answers.clear()
        return response, at


class ToolProber:
    """Calls tools with chosen arguments, and holds all that has been learnt about them.

    A method's `previous` is the call to go on from. Without one, the conversation starts afresh.
    """

    def __init__(
        self,
        cache: WorldCache,
        start: CacheNode,
        compare: CompareRules,
        places: Sequence[str],
        seed: int,
    ) -> None:
        self.cache, self.start, self.compare = cache, start, compare
        self.is_live = isinstance(cache, LiveWorldCache)
        self.random, self.index = Random(seed), RecordIndex(start.state)
        self.chooser = ArgumentChooser(self.index, places, self.random)
        self.has_policy = False  # which may ask who the user is
        self.unproven_sandbox: Path | None = None  # until a write has been seen to stay in it
        self.tools: dict[str, ToolProfile] = {}  # the usable ones, once they are surveyed
        self.task_counts = Counter[str]()  # in how many tasks each is so far
        self.topics: set[tuple[str, str]] = set()  # of those tasks, each after its kind
        self.limits: Mapping[str, WriteLimits] = {}  # for the writes that a policy restricts
        # By tool, what went wrong:
        self.problems: dict[str, Counter[str]] = defaultdict(Counter)
        self.crashes: dict[str, str] = {}
        self.empty_listings: dict[str, JsonObject] = {}  # with their arguments

    @property
    def lookups(self) -> list[ToolProfile]:
        return [tool for tool in self.tools.values() if tool.is_lookup and not tool.is_handoff]

    def least_used(self) -> list[ToolProfile]:
        """Return the usable tools, those in the fewest tasks first."""
        tools = self.random.sample(list(self.tools.values()), len(self.tools))
        return sorted(tools, key=lambda tool: self.task_counts[tool.spec.name])

    def similar_records(self, record: DataRecord) -> list[DataRecord]:
        """Return the record, then others of its kind: those of the same owner, if it has one."""
        owners = [o for o in record.owners if o.is_person or o is record.parent] or record.owners
        pool = self.index.of_kind(record.kind)
        if owners:
            pool = [*owners[0].children, *owners[0].backlinks]
        others = [r for r in dict.fromkeys(pool) if r.kind == record.kind and r.id != record.id]
        return [record, *self.random.sample(others, min(len(others), 12))]

    def owner_of(self, records: Iterable[DataRecord]) -> DataRecord | None:
        """Return the person whom the first of these records that has one belongs to."""
        return next((each for r in records for each in r.lineage if each.is_person), None)

    def _user_for(self, tool: ToolProfile, records: Iterable[DataRecord]) -> DataRecord | None:
        """Return who would ask for this call: the owner of its records, or anyone who may."""
        kind = next((each.signs_in for each in tool.setup if each.signs_in), "")
        if not kind:
            return self.owner_of(records)
        owners = (each for record in records for each in record.lineage if each.kind == kind)
        return next(owners, None) or self.random.choice(self.index.of_kind(kind)[:20])

    async def call(
        self,
        tool: ToolProfile,
        arguments: ChosenArguments,
        previous: ProbeCall | None = None,
        user: DataRecord | None = None,
    ) -> ProbeCall:
        """Make one call, after as much of the tool's set-up as the conversation still lacks."""
        user = (previous and previous.user) or user
        user = user or self._user_for(tool, arguments.records.values())
        made = [each.tool for each in previous.history] if previous else []
        for setup_tool in (each for each in tool.setup if each not in made):
            assert setup_tool.setup_call
            given = setup_tool.setup_call.arguments
            if user and user.kind == setup_tool.signs_in:
                given = credentials(setup_tool, user) or given
            previous = await self._send(setup_tool, given, previous, user)
        return await self._send(tool, arguments, previous, user)

    async def _send(
        self,
        tool: ToolProfile,
        arguments: ChosenArguments,
        previous: ProbeCall | None,
        user: DataRecord | None,
    ) -> ProbeCall:
        """Make just this call. A tool that crashes is noted, and gives a failed response."""
        at = previous.after if previous else self.start
        args = nest_arguments(tool.parameters, arguments.values)
        try:
            response, after = await self.cache.step(at, tool.spec.name, args)
            if response.raised:
                raise EpisodeError(response.error)
        except EpisodeError as error:
            self.crashes.setdefault(tool.spec.name, str(error))
            response, after = error_response(str(error), "malformed"), at
        if response.changes and self.unproven_sandbox:
            await self._require_fresh_start(tool, response)
        return ProbeCall(tool, *arguments, at, response, after, previous, user)

    async def _require_fresh_start(self, tool: ToolProfile, write: Response) -> None:
        """Raise an error if a new server still has this write, before any more are made."""
        async with self.cache.open_world() as world:
            kept = list(differences(dict(self.start.state), dict(world.state)))
        if any(change in kept for change in write.changes):
            raise InputError(
                f"the server keeps its state outside {self.unproven_sandbox}, so one call of "
                f"{tool.spec.name} stays done: {kept[0].as_change()}. Point it at a file in the "
                f'sandbox, as in "VARIABLE={SHOWN_AS}/FILE COMMAND"'
            )
        self.unproven_sandbox = None

    async def find_call(
        self,
        tool: ToolProfile,
        previous: ProbeCall | None = None,
        records: Mapping[str, DataRecord] = {},
        values: Mapping[str, Json] = {},
        tries: int = MAX_TRIES,
    ) -> ProbeCall | None:
        """Return a call that works and, if it writes, changes something. What is given is kept."""
        tried = set()
        for _ in range(tries):
            arguments = self.chooser.choose(tool, records, values)
            if not arguments or (encode(arguments.values) in tried and not tool.setup):
                continue
            tried.add(encode(arguments.values))
            if self.is_allowed(tool, arguments):
                probe = await self.call(tool, arguments, previous)
                if self._check_and_note(probe):
                    probe.created = self.record_created_by(probe)
                    return probe
        return None

    async def require_call(self, tool: ToolProfile) -> ProbeCall:
        """Return what `find_call` does, or raise `UnusableTask`."""
        if probe := await self.find_call(tool):
            return probe
        raise UnusableTask("no call with the chosen values worked")

    async def follow_up(self, first: ProbeCall, tool: ToolProfile) -> ProbeCall | None:
        """Return a working call of the tool on what the first call created or touched.

        If the tool takes two of what was created, the first call's tool makes another.
        """
        made = [each.created for each in reversed(first.history) if each.created]
        records = tool.assign_records([*made, *first.records.values()])
        if tool.record_parameters and not records:
            return None
        kind = first.created.kind if first.created else ""
        lacking = [p for p in tool.record_parameters if p.key not in records and kind in p.kinds]
        if lacking and len(made) == 1 and not self.index.of_kind(kind):
            second = await self.find_call(first.tool, first, tries=8)
            return await self.follow_up(second, tool) if second and second.created else None
        return await self.find_call(tool, first, records, tries=8)

    async def look_up(
        self,
        tool: ToolProfile,
        records: dict[str, DataRecord],
        searched_for: DataRecord | None = None,
        user: DataRecord | None = None,
    ) -> ProbeCall:
        """Call the look-up on these records, with its other arguments as they once worked."""
        values = dict(tool.samples[0].values)
        for parameter in tool.parameters:
            if parameter.key in records:
                values[parameter.key] = record_argument(records[parameter.key], parameter)
            elif searched_for and parameter in tool.search_parameters:
                values[parameter.key] = search_value(searched_for, parameter)
        return await self.call(tool, ChosenArguments(values, records, searched_for), user=user)

    def record_created_by(self, probe: ProbeCall) -> DataRecord | None:
        """Return the record that the call created, if it can be told."""
        if not probe.tool.writes or probe.tool.name.family != "create":
            return None
        for parameter in (each for each in probe.parameters if each.role == "new path"):
            path = probe.values[parameter.key]
            return DataRecord(parameter.kinds[0], path, row={"name": path}, is_path=True)
        kind, row = self.index.kind_for(probe.tool.name.subject), unwrapped(probe.result)
        if not kind:
            return None
        if isinstance(row, dict) and (id_field := id_field_of(row, kind)):
            links = list(probe.records.values())
            return DataRecord(
                kind, row[id_field], id_field, row, next(iter(links), None), links=links
            )
        row = {p.name: probe.values[p.key] for p in probe.parameters if p.role != "record"}
        names = [name for name, v in row.items() if last_term(name) == "name" and type(v) is str]
        return DataRecord(kind, row[names[0]], row=row) if names else None

    def is_allowed(self, tool: ToolProfile, arguments: ChosenArguments) -> bool:
        """Return whether the source's policy lets a task ask for this call."""
        limits = self.limits.get(tool.spec.name)
        return limits is None or limits.allow(list(arguments.records.values()))

    def _check_and_note(self, probe: ProbeCall) -> bool:
        """Return whether the call is of use, noting what is wrong, or which folder worked."""
        tool, problem = probe.tool, self.problem_with(probe)
        if problem is None:
            places = [p.key for p in probe.parameters if p.role == "place" and p.required]
            self.chooser.fixed_values |= {key: probe.values[key] for key in places}
            return True
        self.problems[tool.spec.name][problem] += 1
        if problem == _FINDS_NOTHING and not (tool.record_parameters or tool.search_parameters):
            self.empty_listings[tool.spec.name] = probe.args
        return False

    def problem_with(self, probe: ProbeCall) -> str | None:
        """Return why the call is of no use to a task."""
        if error := next(filter(None, (each.error for each in probe.history)), None):
            return f"it answers: {error}"
        if probe.tool.writes:
            may_have_changed = probe.response.changes or self.is_live
            return None if may_have_changed else "it changes nothing that can be checked"
        if probe.response.changes:
            return "it is marked as only reading, yet it changes the state"
        return _FINDS_NOTHING if is_empty(probe.result) else None
