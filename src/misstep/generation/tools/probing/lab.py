"""Finding calls that work, by trying them on forks of the world."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from random import Random

from misstep.core.compare import Rules
from misstep.core.errors import Errored
from misstep.core.records import Actor
from misstep.core.values import Json, JsonObject, encode
from misstep.core.world import Response, failed
from misstep.generation.draft import Unfit
from misstep.generation.tools.names import last_term
from misstep.generation.tools.probing.arguments import Chooser, value_naming
from misstep.generation.tools.probing.parameters import nested
from misstep.generation.tools.probing.profiles import Arguments, Probe, Profile, search_value
from misstep.generation.tools.probing.records import Record, RecordIndex, statuses_of
from misstep.generation.tools.probing.results import id_field_of, is_empty, unwrapped
from misstep.worlds.memory import Memory, Moment

TRIES = 40  # sets of arguments, to find one call that works
_FINDS_NOTHING = "it finds nothing"


class LiveMemory(Memory):
    """A live world never goes back, so there is one moment, and a write makes it forget."""

    async def step(
        self, at: Moment, tool: str, args: JsonObject, actor: Actor = "agent"
    ) -> tuple[Response, Moment]:
        response, after = await super().step(at, tool, args, actor)
        if after is not at:
            at.answers.clear()
        return response, at


class Lab:
    def __init__(
        self, memory: Memory, start: Moment, compare: Rules, places: Sequence[str], seed: int
    ) -> None:
        self.memory, self.start, self.compare = memory, start, compare
        self.is_live = isinstance(memory, LiveMemory)
        self.random, self.index = Random(seed), RecordIndex(start.state)
        self.chooser = Chooser(self.index, places, self.random)
        self.tools: dict[str, Profile] = {}  # the usable ones, once they are surveyed
        self.uses = Counter[str]()  # in how many tasks each is so far
        # For a write that a policy restricts, the statuses that its records may have.
        self.permitted: Mapping[str, set[str]] = {}
        # By tool, what went wrong:
        self.problems: dict[str, Counter[str]] = defaultdict(Counter)
        self.crashes: dict[str, str] = {}
        self.empty_listings: dict[str, JsonObject] = {}  # with their arguments

    @property
    def lookups(self) -> list[Profile]:
        return [tool for tool in self.tools.values() if tool.is_lookup]

    def least_used(self) -> list[Profile]:
        """The usable tools, those in the fewest tasks first."""
        tools = self.random.sample(list(self.tools.values()), len(self.tools))
        return sorted(tools, key=lambda tool: self.uses[tool.spec.name])

    def peers(self, record: Record) -> list[Record]:
        """The record, then some others of its kind: those of the same owner, if it has one."""
        owners = [o for o in record.owners if o.is_person or o is record.parent] or record.owners
        pool = self.index.of_kind(record.kind)
        if owners:
            pool = [*owners[0].children, *owners[0].backlinks]
        others = [r for r in dict.fromkeys(pool) if r.kind == record.kind and r.id != record.id]
        return [record, *self.random.sample(others, min(len(others), 12))]

    async def call(self, tool: Profile, arguments: Arguments, at: Moment | None = None) -> Probe:
        at, args = at or self.start, nested(tool.parameters, arguments.values)
        try:
            response, after = await self.memory.step(at, tool.spec.name, args)
            if response.raised:
                raise Errored(response.error)
        except Errored as error:
            self.crashes.setdefault(tool.spec.name, str(error))
            response, after = failed(str(error), "malformed"), at
        return Probe(tool, *arguments, at, response, after)

    async def attempt(
        self,
        tool: Profile,
        at: Moment | None = None,
        records: Mapping[str, Record] = {},
        values: Mapping[str, Json] = {},
        tries: int = TRIES,
    ) -> Probe | None:
        """A call that works and, if it writes, changes something. What is given is kept."""
        tried = set()
        for _ in range(tries):
            arguments = self.chooser.choose(tool, records, values)
            if not arguments or encode(arguments.values) in tried:
                continue
            tried.add(encode(arguments.values))
            if self._is_permitted(tool, arguments):
                probe = await self.call(tool, arguments, at)
                if self._is_of_use(probe):
                    probe.made = self.made_by(probe)
                    return probe
        return None

    async def working_call(
        self,
        tool: Profile,
        at: Moment | None = None,
        records: Mapping[str, Record] = {},
        values: Mapping[str, Json] = {},
    ) -> Probe:
        """As `attempt`, for a task that cannot do without it."""
        if probe := await self.attempt(tool, at, records, values):
            return probe
        raise Unfit("no call with the chosen values worked")

    async def follow(self, first: Probe, tool: Profile) -> Probe | None:
        """A call of the tool on what the first call made or touched."""
        records = tool.fill(filter(None, [first.made, *first.records.values()]))
        if tool.record_parameters and not records:
            return None
        return await self.attempt(tool, first.after, records, tries=8)

    async def look_up(
        self,
        tool: Profile,
        records: dict[str, Record],
        sought: Record | None = None,
        at: Moment | None = None,
    ) -> Probe:
        """The look-up of these records, with its other arguments as they once worked."""
        values = dict(tool.samples[0].values)
        for parameter in tool.parameters:
            if parameter.key in records:
                values[parameter.key] = value_naming(records[parameter.key], parameter)
            elif sought and parameter in tool.search_parameters:
                values[parameter.key] = search_value(sought, parameter)
        return await self.call(tool, Arguments(values, records, sought), at)

    def made_by(self, probe: Probe) -> Record | None:
        if not probe.tool.writes or probe.tool.name.family != "create":
            return None
        kind, row = self.index.kind_for(probe.tool.name.subject), unwrapped(probe.result)
        if not kind:
            return None
        if isinstance(row, dict) and (id_field := id_field_of(row, kind)):
            links = list(probe.records.values())
            return Record(kind, row[id_field], id_field, row, next(iter(links), None), links=links)
        names = [value for key, value in probe.values.items() if last_term(key) == "name"]
        return Record(kind, names[0]) if names and isinstance(names[0], str) else None

    def _is_permitted(self, tool: Profile, arguments: Arguments) -> bool:
        permitted = self.permitted.get(tool.spec.name)
        return permitted is None or statuses_of(arguments.records.values()) <= permitted

    def _is_of_use(self, probe: Probe) -> bool:
        """Also notes what is wrong with the call, or which place worked."""
        tool, problem = probe.tool, self._problem(probe)
        if problem is None:
            places = [p.key for p in probe.parameters if p.role == "place" and p.required]
            self.chooser.fixed |= {key: probe.values[key] for key in places}
            return True
        self.problems[tool.spec.name][problem] += 1
        if problem == _FINDS_NOTHING and not (tool.record_parameters or tool.search_parameters):
            self.empty_listings[tool.spec.name] = probe.args
        return False

    def _problem(self, probe: Probe) -> str | None:
        response = probe.response
        if response.error is not None:
            return f"it answers: {response.error}"
        if probe.tool.writes:
            may_have_changed = response.changes or self.is_live
            return None if may_have_changed else "it changes nothing that can be checked"
        if response.changes:
            return "it is marked as only reading, yet it changes the state"
        return _FINDS_NOTHING if is_empty(response.value) else None
