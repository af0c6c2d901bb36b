"""Learning what tools do by calling them on forks of the world.

`survey_tools` probes every tool once, and sets aside those that no task can use. The same
`ToolProber` then finds the calls of each task.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from random import Random
from typing import NamedTuple

from misstep.core.compare import CompareRules
from misstep.core.errors import EpisodeError
from misstep.core.records import Actor
from misstep.core.schema import types
from misstep.core.values import MISSING, Json, JsonObject, encode, leaves, shorten
from misstep.core.world import Response, error_response
from misstep.generate.draft import UnusableTask
from misstep.generate.tools.arguments import ArgumentChooser, invent_id, record_argument
from misstep.generate.tools.names import (
    ID_LIKE_WORDS,
    ID_WORDS,
    last_term,
    lexicon,
    parse_tool_names,
    record_kind,
    terms,
)
from misstep.generate.tools.profiles import (
    MAX_NESTING,
    ChosenArguments,
    FlatParameter,
    ProbeCall,
    ToolProfile,
    nest_arguments,
    read_parameters,
    search_value,
)
from misstep.generate.tools.records import (
    DataRecord,
    RecordIndex,
    id_field_of,
    is_empty,
    listed_rows,
    statuses_of,
    unwrapped,
)
from misstep.worlds.cache import CacheNode, WorldCache

MAX_TRIES = 40  # sets of arguments, to find one call that works
_FINDS_NOTHING = "it finds nothing"

LIVE_WRITE = "it may write, and the world is live"

_SAMPLES_PER_LOOKUP = 3
_LOOKUP_ROUNDS = 2  # each of which may show ids for the next
MAX_PREREQUISITES_TRIED = 12  # up to this many, each is tried as another tool's prerequisite

# How well a kind fits a parameter, by what suggests it.
_SCORE_NAMED = 30  # `order_id` for an order
_SCORE_ID_FIELD = 29  # `item_id` for a variant, whose id is its `item_id`
_SCORE_PREFIX = 25  # `brand_sid` for a brand registration
_SCORE_IN_TOOL_NAME = 20  # the `id` of `get_order`
_SCORE_IN_DESCRIPTION = 10  # a `source`, described as "the account to pay from"
MAX_SCORE_GAP = 7  # a kind that is further than this behind the best is not tried

Terms = tuple[str, ...]


class LiveWorldCache(WorldCache):
    """The cache of a live world. It never goes back, so there is one node, which a write clears."""

    async def step(
        self, at: CacheNode, tool: str, args: JsonObject, actor: Actor = "agent"
    ) -> tuple[Response, CacheNode]:
        response, after = await super().step(at, tool, args, actor)
        if after is not at:
            at.answers.clear()
        return response, at


class ToolProber:
    """Calls tools with chosen arguments, and holds all that has been learnt about them.

    A method's `at` is the state to call from, such as an earlier call's `after`. By default it is
    the start.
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
        self.tools: dict[str, ToolProfile] = {}  # the usable ones, once they are surveyed
        self.task_counts = Counter[str]()  # in how many tasks each is so far
        # For a write that a policy restricts, the statuses that its records may have.
        self.allowed_statuses: Mapping[str, set[str]] = {}
        # By tool, what went wrong:
        self.problems: dict[str, Counter[str]] = defaultdict(Counter)
        self.crashes: dict[str, str] = {}
        self.empty_listings: dict[str, JsonObject] = {}  # with their arguments

    @property
    def lookups(self) -> list[ToolProfile]:
        return [tool for tool in self.tools.values() if tool.is_lookup]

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

    async def call(
        self, tool: ToolProfile, arguments: ChosenArguments, at: CacheNode | None = None
    ) -> ProbeCall:
        """Make one call. A tool that crashes is noted, and gives a failed response."""
        at, args = at or self.start, nest_arguments(tool.parameters, arguments.values)
        try:
            response, after = await self.cache.step(at, tool.spec.name, args)
            if response.raised:
                raise EpisodeError(response.error)
        except EpisodeError as error:
            self.crashes.setdefault(tool.spec.name, str(error))
            response, after = error_response(str(error), "malformed"), at
        return ProbeCall(tool, *arguments, at, response, after)

    async def find_call(
        self,
        tool: ToolProfile,
        at: CacheNode | None = None,
        records: Mapping[str, DataRecord] = {},
        values: Mapping[str, Json] = {},
        tries: int = MAX_TRIES,
    ) -> ProbeCall | None:
        """Return a call that works and, if it writes, changes something. What is given is kept."""
        tried = set()
        for _ in range(tries):
            arguments = self.chooser.choose(tool, records, values)
            if not arguments or encode(arguments.values) in tried:
                continue
            tried.add(encode(arguments.values))
            if self._is_allowed(tool, arguments):
                probe = await self.call(tool, arguments, at)
                if self._check_and_note(probe):
                    probe.created = self.record_created_by(probe)
                    return probe
        return None

    async def require_call(
        self,
        tool: ToolProfile,
        at: CacheNode | None = None,
        records: Mapping[str, DataRecord] = {},
        values: Mapping[str, Json] = {},
    ) -> ProbeCall:
        """Return what `find_call` does, or raise `UnusableTask`."""
        if probe := await self.find_call(tool, at, records, values):
            return probe
        raise UnusableTask("no call with the chosen values worked")

    async def follow_up(self, first: ProbeCall, tool: ToolProfile) -> ProbeCall | None:
        """Return a working call of the tool on what the first call created or touched."""
        records = tool.assign_records(filter(None, [first.created, *first.records.values()]))
        if tool.record_parameters and not records:
            return None
        return await self.find_call(tool, first.after, records, tries=8)

    async def look_up(
        self,
        tool: ToolProfile,
        records: dict[str, DataRecord],
        searched_for: DataRecord | None = None,
        at: CacheNode | None = None,
    ) -> ProbeCall:
        """Call the look-up on these records, with its other arguments as they once worked."""
        values = dict(tool.samples[0].values)
        for parameter in tool.parameters:
            if parameter.key in records:
                values[parameter.key] = record_argument(records[parameter.key], parameter)
            elif searched_for and parameter in tool.search_parameters:
                values[parameter.key] = search_value(searched_for, parameter)
        return await self.call(tool, ChosenArguments(values, records, searched_for), at)

    def record_created_by(self, probe: ProbeCall) -> DataRecord | None:
        """Return the record that the call created, if it can be told."""
        if not probe.tool.writes or probe.tool.name.family != "create":
            return None
        kind, row = self.index.kind_for(probe.tool.name.subject), unwrapped(probe.result)
        if not kind:
            return None
        if isinstance(row, dict) and (id_field := id_field_of(row, kind)):
            links = list(probe.records.values())
            return DataRecord(
                kind, row[id_field], id_field, row, next(iter(links), None), links=links
            )
        names = [value for key, value in probe.values.items() if last_term(key) == "name"]
        return DataRecord(kind, names[0]) if names and isinstance(names[0], str) else None

    def _is_allowed(self, tool: ToolProfile, arguments: ChosenArguments) -> bool:
        allowed = self.allowed_statuses.get(tool.spec.name)
        return allowed is None or statuses_of(arguments.records.values()) <= allowed

    def _check_and_note(self, probe: ProbeCall) -> bool:
        """Return whether the call is of use, noting what is wrong, or which folder worked."""
        tool, problem = probe.tool, self._problem(probe)
        if problem is None:
            places = [p.key for p in probe.parameters if p.role == "place" and p.required]
            self.chooser.fixed_values |= {key: probe.values[key] for key in places}
            return True
        self.problems[tool.spec.name][problem] += 1
        if problem == _FINDS_NOTHING and not (tool.record_parameters or tool.search_parameters):
            self.empty_listings[tool.spec.name] = probe.args
        return False

    def _problem(self, probe: ProbeCall) -> str | None:
        response = probe.response
        if response.error is not None:
            return f"it answers: {response.error}"
        if probe.tool.writes:
            may_have_changed = response.changes or self.is_live
            return None if may_have_changed else "it changes nothing that can be checked"
        if response.changes:
            return "it is marked as only reading, yet it changes the state"
        return _FINDS_NOTHING if is_empty(response.value) else None


class _AllTools(NamedTuple):
    """What is known of all the tools, for making up the ids that none of them can give."""

    terms: set[str]  # of their names
    writes: list[ToolProfile]


async def survey_tools(
    prober: ToolProber, may_write: bool, forbidden: Mapping[str, str] = {}
) -> dict[str, str]:
    """Put the usable tools in `prober.tools`, and return the reason for each of the others."""
    names = parse_tool_names(prober.start.tools)
    every = [ToolProfile(spec, names[name]) for name, spec in prober.start.tools.items()]
    reasons = {
        t.spec.name: forbidden.get(t.spec.name) or _why_not_probed(t, prober, may_write)
        for t in every
    }
    tools = [tool for tool in every if not reasons[tool.spec.name]]
    for _ in range(_LOOKUP_ROUNDS):
        for tool in tools:
            if not tool.writes:
                await _probe_tool(tool, prober)
    for tool in tools:
        await _probe_tool(tool, prober)
    terms = {term for tool in every for term in tool.name.terms}
    writes = [tool for tool in every if tool.writes]
    for tool in tools:
        await _probe_tool(tool, prober, _AllTools(terms, writes))
    for tool in tools:
        if not tool.samples and not prober.is_live:
            await _find_prerequisite(tool, tools, prober)
    reasons |= {tool.spec.name: _why_unusable(tool, prober) for tool in tools}
    prober.tools = {tool.spec.name: tool for tool in tools if not reasons[tool.spec.name]}
    return {name: reason for name, reason in reasons.items() if reason}


async def find_state_readers(prober: ToolProber) -> dict[str, JsonObject]:
    """Return the look-ups that need no id, and so show a server's state, with their arguments."""
    await survey_tools(prober, may_write=False)
    readers = {}
    for name, tool in prober.tools.items():
        if not (tool.record_parameters or tool.search_parameters):
            widest = {p.key: "all" for p in tool.parameters if "all" in p.choices}
            readers[name] = nest_arguments(tool.parameters, tool.samples[0].values | widest)
    # A view that is empty now is the very one that a write may fill.
    return readers | {
        name: args for name, args in prober.empty_listings.items() if name not in readers
    }


def _why_not_probed(tool: ToolProfile, prober: ToolProber, may_write: bool) -> str | None:
    """Return why the tool must not even be tried."""
    if tool.spec.actor != "agent":
        return "it is the user's, not the agent's"
    if tool.writes and not may_write:
        return LIVE_WRITE
    if tool.writes and prober.is_live and tool.name.family == "end":
        return "what it does to a live world could not be done again"
    return None


async def _probe_tool(
    tool: ToolProfile, prober: ToolProber, invent_for: _AllTools | None = None
) -> None:
    """Look for sample calls of the tool. With `invent_for`, make up the ids that no tool gives."""
    if tool.samples:
        return
    tool.parameters = read_parameters(tool.spec.parameters)
    _link_parameters(tool, prober.index)
    if invent_for:
        _invent_records(tool, invent_for, prober)
    if _unlinked_ids(tool):
        return
    for _ in range(1 if tool.writes else _SAMPLES_PER_LOOKUP):
        probe = await prober.find_call(tool, tries=3 * MAX_TRIES)
        if probe is None:
            break
        _learn_from(probe, prober)


def _unlinked_ids(tool: ToolProfile) -> list[FlatParameter]:
    return [p for p in tool.parameters if p.required and p.is_id and p.role != "record"]


def _invent_records(tool: ToolProfile, others: _AllTools, prober: ToolProber) -> None:
    """Make up ids of the kinds that no tool shows or creates, as a user would know them already."""
    for parameter in _unlinked_ids(tool):
        kind = _known_prefix(parameter.noun, others.terms) or tool.name.subject or "record"
        parameter.role, parameter.kinds = "record", (kind,)
    for parameter in tool.record_parameters:
        makers = (other for other in others.writes if other.name.family == "create")
        created = (prober.index.kind_for(maker.name.subject) for maker in makers)
        if (
            not any(map(prober.index.of_kind, parameter.kinds))
            and parameter.kinds[0] not in created
        ):
            for _ in range(_SAMPLES_PER_LOOKUP):
                prober.index.add(
                    DataRecord(parameter.kinds[0], invent_id(parameter, prober.random))
                )


def _known_prefix(noun: str, known: set[str]) -> str:
    """Return the "dispute" of `disputePspReference`, where tools are named after disputes."""
    parts = noun.split()
    last = max((n for n, part in enumerate(parts, 1) if part in known), default=len(parts))
    return " ".join(parts[:last])


def _learn_from(probe: ProbeCall, prober: ToolProber) -> None:
    tool = probe.tool
    tool.samples.append(probe)
    if tool.name.family in ("", "other") and tool.name.verb and _adds_its_subject(probe):
        tool.name = tool.name._replace(family="create")
        probe.created = prober.record_created_by(probe)
    if probe.created:
        tool.returned_kinds.add(probe.created.kind)
    if tool.is_lookup:
        _learn_records(probe, prober)


def _adds_its_subject(probe: ProbeCall) -> bool:
    """Return whether the call adds a row of the kind that the tool names, as `hire_driver` does."""
    return any(
        len(change.path) == 2
        and change.before is MISSING
        and record_kind(str(change.path[0])) == probe.tool.name.subject
        for change in probe.response.changes
    )


def _learn_records(probe: ProbeCall, prober: ToolProber) -> None:
    tool, result, index = probe.tool, probe.result, prober.index
    is_list = listed_rows(result) or isinstance(result, list)
    if is_list or tool.search_parameters or not tool.record_parameters:
        index.add_result(result, index.kind_for(tool.name.subject), probe.target)
    if isinstance(result, str) and len(result.split()) > 1:
        for word in result.split():
            tool.returned_kinds |= {record.kind for record in index.with_id(word.strip("'\""))}
    for path, leaf in leaves(result):
        shown = index.records_with_id_at((*tool.name.terms, *path), leaf)
        tool.returned_kinds |= {
            record.kind for record in shown if record not in probe.records.values()
        }


async def _find_prerequisite(
    tool: ToolProfile, tools: Sequence[ToolProfile], prober: ToolProber
) -> None:
    """Try the tool again after each write that may give it something to work on."""
    writes = [other for other in tools if other.writes and other.samples and not other.prerequisite]
    if len(writes) > MAX_PREREQUISITES_TRIED:
        writes = [write for write in writes if set(write.name.terms[-1:]) & set(tool.name.terms)]
    for write in sorted(writes, key=lambda write: write.name.family != "create"):
        if write.name.family != "end" and (probe := await prober.follow_up(write.samples[0], tool)):
            tool.prerequisite = write
            _learn_from(probe, prober)
            return


def _why_unusable(tool: ToolProfile, prober: ToolProber) -> str | None:
    """Return why no task can use the tool, now that it has been tried."""
    name = tool.spec.name
    if not tool.samples:
        if name in prober.crashes:
            return f"it is broken: {prober.crashes[name]}"
        if problems := prober.problems[name].most_common(1):
            return f"no call of it was of use; {shorten(problems[0][0])}"
        for parameter in tool.parameters:
            if parameter.required and len(parameter.path) > MAX_NESTING:
                return f"{parameter.path[0]} is nested too deeply"
            if parameter.required and parameter.role == "opaque":
                return f"its schema does not say what {parameter.key} holds"
        return "no values were found for its arguments"
    if tool.search_parameters and not any(probe.searched_for for probe in tool.samples):
        return "it is trivial: it tells nothing about the world"
    if not tool.writes and all(map(_only_echoes, tool.samples)):
        return "it is trivial: it only acknowledges or echoes the call"
    return None


def _only_echoes(probe: ProbeCall) -> bool:
    return unwrapped(probe.result) in ({"ok": True}, True, "ok", "OK", *probe.args.values())


def _link_parameters(tool: ToolProfile, index: RecordIndex) -> None:
    """Guess which kind of record each parameter names. A call that works then confirms it."""
    for parameter in tool.parameters:
        if _may_name_a_record(parameter, tool, index) and (
            kinds := _likely_kinds(parameter, tool, index)
        ):
            parameter.role, parameter.kinds = "record", kinds
            word, examples = parameter.terms[-1], index.of_kind(kinds[0])[:1]
            may_be_a_field = word in (*ID_LIKE_WORDS, "name") and word not in ID_WORDS
            if may_be_a_field and any(example.value_of(word) for example in examples):
                parameter.key_field = word


def _may_name_a_record(parameter: FlatParameter, tool: ToolProfile, index: RecordIndex) -> bool:
    if parameter.role == "number":
        is_whole = "integer" in types(parameter.schema)
        return is_whole and (parameter.is_id or parameter.terms[-1] == "number")
    if parameter.role != "text":
        return False
    if tool.name.family == "create" and parameter.terms[-1] == "name":
        return parameter.noun not in ("", tool.name.subject)  # or it names the new thing
    if parameter.noun or parameter.is_id or tool.writes:
        return True
    # A field to search by, such as a flight's origin, names no record.
    return not any(example.value_of(parameter.name) for example in index.examples)


def _likely_kinds(
    parameter: FlatParameter, tool: ToolProfile, index: RecordIndex
) -> tuple[str, ...]:
    fits = {
        kind: _kind_score(
            parameter, tool, tuple(kind.split()), records[0].id_field if records else ""
        )
        for kind, records in index.by_kind.items()
        if kind
    }
    floor = max(0, max(fits.values(), default=0) - MAX_SCORE_GAP)
    likely = [kind for kind, fit in fits.items() if fit > floor or fit == _SCORE_ID_FIELD]
    return tuple(sorted(likely, key=lambda kind: -fits[kind])[:3])


def _kind_score(parameter: FlatParameter, tool: ToolProfile, kind: Terms, id_field: str) -> float:
    noun = tuple(lexicon()["kinds"].get(parameter.noun, parameter.noun).split())
    place_in_name = _end_position(tool.name.terms, kind)
    longer_first = len(kind) / 10
    if noun and (_ends_with(noun, kind) or _ends_with(kind, noun)):
        return _SCORE_NAMED + 5 * (kind == noun) + 6 * bool(place_in_name) + longer_first
    if len(terms(id_field)) > 1 and _ends_with(parameter.terms, terms(id_field)):
        return _SCORE_ID_FIELD
    if noun:
        return _SCORE_PREFIX if parameter.is_id and kind[: len(noun)] == noun else 0
    if place_in_name and parameter.terms[-1] in ID_LIKE_WORDS:
        return _SCORE_IN_TOOL_NAME + place_in_name + longer_first
    if parameter.terms == ("name",):
        return 0
    described = terms(f"{parameter.description} {tool.spec.description[:200]}")
    place = _end_position(described[::-1], kind[::-1])  # backwards, so the first to be named wins
    return _SCORE_IN_DESCRIPTION + place / len(described) if place else 0


def _ends_with(whole: Terms, end: Terms) -> bool:
    return whole[-len(end) :] == end


def _end_position(whole: Terms, part: Terms) -> int:
    """Return where the part last ends in the whole; 0 if it is not there."""
    return max((end for end in range(len(whole) + 1) if _ends_with(whole[:end], part)), default=0)
