"""Finding calls that work, by trying them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from random import Random

from misstep.core.errors import Errored
from misstep.core.records import Actor
from misstep.core.values import Json, JsonObject, encode
from misstep.core.world import Response, ToolSpec, failed
from misstep.generation.tools.lexicon import ID_WORDS, Name, is_one_of, terms
from misstep.generation.tools.needs import SOURCES, TARGETS, Need
from misstep.generation.tools.records import Atlas, Record, around, id_field_of, unwrapped
from misstep.generation.tools.values import can_borrow, has_words_for, make_value
from misstep.worlds.memory import Memory, Moment

TRIES = 40
NOTHING = "it finds nothing"
NAMING = ("name", "title", "subject", "label")
_NOT_TO_SET = (*ID_WORDS, "at", "page", "size", "token", "password", "secret")


@dataclass(eq=False)
class Profile:
    """A tool, and what has been learnt about it."""

    spec: ToolSpec
    name: Name
    needs: list[Need]
    samples: list["Deed"] = field(default_factory=list)
    shows: set[str] = field(default_factory=set)  # the kinds of record whose ids it gives
    after: "Profile | None" = None  # a write without which it has nothing to work on

    @property
    def refs(self) -> list[Need]:
        return [need for need in self.needs if need.role == "record" and need.required]

    @property
    def target(self) -> Need | None:
        """The parameter that names what it acts on: the last that its name speaks of."""
        refs = [need for need in self.refs if "new" not in need.terms]

        def place(need: Need) -> int:
            if need.is_id and not need.noun:
                return len(self.name.terms)
            noun = need.kinds[0].split()[-1]
            return max((n for n, term in enumerate(self.name.terms) if term == noun), default=-1)

        return max(
            refs, key=lambda n: (place(n), not is_one_of("people", n.kinds[0])), default=None
        )

    @property
    def clues(self) -> list[Need]:
        """The parameters by which a look-up finds a record whose id is not known."""
        wanted = [need for need in self.needs if need.role in ("text", "query") and need.required]
        return [] if self.spec.writes else wanted

    @property
    def ends(self) -> tuple[Need, Need] | None:
        """Where it moves something from, and to."""
        found = [
            next((n for n in self.refs if set(n.terms) & set(side)), None)
            for side in (SOURCES, TARGETS)
        ]
        return (found[0], found[1]) if found[0] and found[1] else None


@dataclass(eq=False)
class Deed:
    """One call that was made."""

    tool: Profile
    args: JsonObject
    records: dict[str, Record]  # by parameter
    response: Response
    after: Moment
    about: Record | None = None  # what a look-up was meant to find
    made: Record | None = None

    @property
    def target(self) -> Record | None:
        return self.records.get(self.tool.target.name) if self.tool.target else None


class Lab:
    def __init__(self, memory: Memory, start: Moment, places: Sequence[str], seed: int) -> None:
        self.memory, self.start, self.random = memory, start, Random(seed)
        self.atlas, self.tools = Atlas(start.state), dict[str, Profile]()
        self.places, self.fixed = places, dict[str, Json]()  # such as the folder that all work in
        self.errors: dict[str, Counter[str]] = defaultdict(Counter)
        self.crashes: dict[str, str] = {}
        self.empty: dict[str, JsonObject] = {}  # look-ups without ids that found nothing
        self.sees_state = True
        self.used = Counter[str]()  # in how many tasks each tool is so far

    async def call(self, tool: Profile, args: JsonObject, at: Moment) -> tuple[Response, Moment]:
        try:
            return await self.memory.step(at, tool.spec.name, args)
        except Errored as error:
            self.crashes.setdefault(tool.spec.name, str(error))
            return failed(str(error), "malformed"), at

    async def attempt(
        self,
        tool: Profile,
        at: Moment | None = None,
        records: Mapping[str, Record] = {},
        values: Mapping[str, Json] = {},
        tries: int = TRIES,
    ) -> Deed | None:
        """A call that works and, if it writes, changes something. What is given is kept."""
        tried = set()
        for _ in range(tries):
            if (chosen := self.choose(tool, records, values)) is None or encode(chosen[0]) in tried:
                continue
            tried.add(encode(chosen[0]))
            deed = await self.perform(tool, *chosen, at=at)
            if problem := self._problem(deed):
                self.errors[tool.spec.name][problem] += 1
                if problem == NOTHING and not (tool.refs or tool.clues):
                    self.empty[tool.spec.name] = deed.args
                continue
            self.fixed |= {
                n.name: deed.args[n.name] for n in tool.needs if n.role == "place" and n.required
            }
            deed.made = self._made_by(deed)
            return deed
        return None

    async def perform(
        self,
        tool: Profile,
        args: JsonObject,
        records: dict[str, Record],
        about: Record | None = None,
        at: Moment | None = None,
    ) -> Deed:
        return Deed(tool, args, records, *await self.call(tool, args, at or self.start), about)

    def _problem(self, deed: Deed) -> str | None:
        response, value = deed.response, deed.response.value
        if response.error is not None:
            return f"it answers: {response.error}"
        if deed.tool.spec.writes:
            return (
                "it changes nothing that can be checked"
                if self.sees_state and not response.changes
                else None
            )
        if response.changes:
            return "it is marked as only reading, yet it changes the state"
        is_heading = (
            isinstance(value, str) and value.strip().endswith(":") and "\n" not in value.strip()
        )
        return NOTHING if is_heading or unwrapped(value) in (None, "", [], {}) else None

    def choose(
        self, tool: Profile, given: Mapping[str, Record], values: Mapping[str, Json]
    ) -> tuple[JsonObject, dict[str, Record], Record | None] | None:
        records = self._records(tool, given)
        if records is None:
            return None
        needs = [n for n in tool.needs if n.required or n.name in values or n.name in records]
        needs += self._extras(tool, needs)
        about = self._subject(tool) if tool.clues else None
        donor, args = self._donor(needs, records), {}
        for need in needs:
            value = values.get(need.name)
            if value is None:
                value = self.value_for(need, records.get(need.name), about, donor)
                value = [value] if need.many and value is not None else value
            if value is None:
                return None
            args[need.name] = value
        return args, records, about

    def value_for(
        self, need: Need, record: Record | None, about: Record | None, donor: Record | None = None
    ) -> Json:
        if record:
            value = record.value_of(need.by) if need.by else record.id
            if need.schema.get("type") == "integer" and str(value).isdecimal():
                return int(value)
            return (
                str(value) if need.schema.get("type") == "string" and value is not None else value
            )
        if need.role == "place":
            return self.fixed.get(need.name) or self.random.choice(self.places)
        if about and need.role in ("text", "query"):
            return clue_of(about, need)
        return make_value(need, self.random, donor)

    def _records(self, tool: Profile, given: Mapping[str, Record]) -> dict[str, Record] | None:
        """The first is any record of its kind. The rest are mostly those nearest to it."""
        records = dict(given)
        for need in tool.refs:
            if need.name not in records:
                if (record := self._near(need, list(records.values()), tool)) is None:
                    return None
                records[need.name] = record
        return records

    def _near(self, need: Need, chosen: list[Record], tool: Profile) -> Record | None:
        taken = {record.id for record in chosen if record.kind in need.kinds}
        for ring in around(chosen[-1:] if "new" in need.terms else chosen):
            fitting = [r for r in ring if r.kind in need.kinds and r.id not in taken]
            if fitting and self.random.random() < 0.7:
                return self.random.choice(fitting)
        kinds = [kind for kind in need.kinds if self.atlas.kinds.get(kind)]
        if not kinds:
            return None
        kind = kinds[0] if self.random.random() < 0.8 else self.random.choice(kinds)
        record = self.random.choice(self.atlas.kinds[kind])
        # Another's payment method, say, may be accepted, but nobody would ask for that.
        is_foreign = (
            chosen and record.parent and not any(record in ring for ring in around(chosen, 3))
        )
        return None if record.id in taken or is_foreign else record

    def _extras(self, tool: Profile, needs: list[Need]) -> list[Need]:
        """An update needs something to set, and a new thing a name."""
        has_values = any(need.role not in ("record", "place") for need in needs)
        if not tool.spec.writes or tool.name.family not in ("create", "update"):
            return []
        free = [
            n
            for n in tool.needs
            if n not in needs
            and n.role not in ("record", "object", "place")
            and n.terms[-1] not in _NOT_TO_SET
            and not n.many
        ]
        named = [need for need in free if need.terms[-1] in NAMING]
        if tool.name.family == "create" and named:
            return named[:1]
        worded = [need for need in free if has_words_for(need)] or free
        return [] if has_values or not worded else [self.random.choice(worded)]

    def _subject(self, tool: Profile) -> Record | None:
        """A record that has all that the look-up asks for, of the kind that it names if any has."""
        kinds = [
            k
            for k, rs in self.atlas.kinds.items()
            if rs and all(clue_of(rs[0], n) is not None for n in tool.clues)
        ]
        named = [kind for kind in kinds if kind.rpartition(" ")[2] in tool.name.terms] or kinds
        return self.random.choice(self.atlas.kinds[self.random.choice(named)]) if named else None

    def _donor(self, needs: list[Need], records: dict[str, Record]) -> Record | None:
        """One record lends all the values, so that a city goes with its zip code."""
        names = [need.name for need in needs if can_borrow(need)]
        firsts = [records[0] for records in self.atlas.kinds.values() if records and names]
        best = max(
            firsts, key=lambda r: sum(r.value_of(n) is not None for n in names), default=None
        )
        if best is None or (len(names) == 1 and terms(names[0])[-1] == "address"):
            return None
        donor = self.random.choice(self.atlas.kinds[best.kind])
        return None if donor in records.values() else donor

    def _made_by(self, deed: Deed) -> Record | None:
        kind = self.kind_made(deed.tool)
        if not kind:
            return None
        row, owner = unwrapped(deed.response.value), next(iter(deed.records.values()), None)
        if isinstance(row, dict) and (name := id_field_of(row, kind)):
            return Record(
                kind, row[name], name, row, links=list(deed.records.values()), parent=owner
            )
        named = [value for name, value in deed.args.items() if terms(name)[-1] == "name"]
        return Record(kind, named[0]) if named and isinstance(named[0], str) else None

    def kind_made(self, tool: Profile) -> str:
        nouns = " ".join(tool.name.terms)
        if tool.name.family != "create" or not tool.spec.writes:
            return ""
        known = [kind for kind in self.atlas.kinds if kind and f" {nouns}".endswith(f" {kind}")]
        return max(known, key=len, default=nouns)


def clue_of(record: Record, need: Need) -> Json:
    if need.role != "query":
        return record.value_of(need.name)
    return next(filter(None, map(record.value_of, NAMING)), None)


class LiveMemory(Memory):
    """A live world never goes back, so there is one moment, and a write makes it forget."""

    async def step(
        self, at: Moment, tool: str, args: JsonObject, actor: Actor = "agent"
    ) -> tuple[Response, Moment]:
        response, after = await super().step(at, tool, args, actor)
        if after is not at:
            at.answers.clear()
        return response, at
