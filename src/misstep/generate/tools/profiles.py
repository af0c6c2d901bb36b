"""What is known of a tool: its parameters, as its schema gives them, and the calls made to it."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from misstep.core.errors import Location
from misstep.core.schema import properties, required, resolve_ref, types
from misstep.core.state import dotted
from misstep.core.validation import as_list
from misstep.core.values import Json, JsonObject
from misstep.core.world import Response, ToolSpec
from misstep.generate.tools.names import (
    DESTINATION_WORDS,
    ID_LIKE_WORDS,
    ID_WORDS,
    SOURCE_WORDS,
    TITLE_WORDS,
    ParsedToolName,
    is_kind_in,
    last_term,
    terms,
)
from misstep.generate.tools.records import ENVELOPE_KEYS, FILE, FOLDER, DataRecord
from misstep.text.tool_errors import looks_like_error
from misstep.worlds.cache import CacheNode

ParameterRole = Literal[
    "record",  # it names one
    "choice",
    "number",
    "flag",
    "text",
    "query",  # words to search by
    "place",  # the folder that the tools work in
    "new path",  # of a file or folder that is to be made
    "old text",  # of a file, to be replaced
    "new text",
    "opaque",  # an object whose schema names no field, or that nests without end
]

MAX_NESTING = 6  # objects and lists

_QUERY_WORDS = ("query", "q", "search", "keyword", "term", "pattern")
_FOLDER_WORDS = ("repo", "repository", "directory", "dir", "root", "workspace", "cwd", "folder")
_COMPLAINT = re.compile(
    r"(?i)^\W*(sorry|cannot|can't|could not|unable|invalid|failed|unknown \w|no such|only an? )"
    r"|\b(not found|no \w+ found|does not exist|unauthori[sz]ed|(access|permission) denied"
    r"|not (signed|logged) in|not authenticated|(sign|log) ?in (first|required))\b"
)
_HANDOFF_NAMES = (("transfer", "to"), ("handoff", "to"), ("hand", "off"), ("delegate", "to"))
_QUALIFIERS = ("new", "old", "other", "parent", *SOURCE_WORDS, *DESTINATION_WORDS)


@dataclass
class FlatParameter:
    """One value that a tool takes. A nested body is flattened into several, each with a path."""

    path: Location  # such as ("parcels", 0, "weight"). A list gets one item
    schema: JsonObject = field(repr=False)
    description: str
    role: ParameterRole
    required: bool
    choices: tuple[Json, ...] = ()
    kinds: tuple[str, ...] = ()  # of the record that it names, the likeliest first
    is_nullable: bool = False
    key_field: str = ""  # that record's field, where it is not the id

    @cached_property
    def key(self) -> str:
        return dotted(self.path)

    @cached_property
    def name(self) -> str:
        return [key for key in self.path if isinstance(key, str)][-1]

    @cached_property
    def parents(self) -> tuple[str, ...]:
        """The names of the objects that it lies in, less those that only wrap."""
        names = [key for key in self.path if isinstance(key, str)][:-1]
        return tuple(name for name in names if last_term(name) not in ENVELOPE_KEYS)

    @property
    def terms(self) -> tuple[str, ...]:
        return terms(self.name)

    @property
    def is_list(self) -> bool:
        return isinstance(self.path[-1], int)

    @property
    def is_path(self) -> bool:
        return self.role == "new path" or self.kinds in ((FILE,), (FOLDER,))

    @property
    def is_new(self) -> bool:
        """Whether it gives what is to replace something, as `new_item_id` does."""
        return "new" in self.terms

    @property
    def is_id(self) -> bool:
        *first, last = self.terms
        return last in ID_WORDS or (bool(first) and last in ("reference", "slug"))

    @property
    def noun(self) -> str:
        """What it is the id or the name of: "item" for `new_item_id` and for `item.id`."""
        parts = self.terms[:-1] if self.terms[-1] in (*ID_LIKE_WORDS, "name") else self.terms
        if not parts and self.is_id and self.parents:
            parts = terms(self.parents[-1])
        return " ".join(term for term in parts if term not in _QUALIFIERS)


@dataclass(eq=False)
class ToolProfile:
    """A tool, with what probing has learnt about it."""

    spec: ToolSpec
    name: ParsedToolName
    parameters: list[FlatParameter] = field(default_factory=list)
    samples: list["ProbeCall"] = field(default_factory=list)  # calls that worked
    returned_kinds: set[str] = field(default_factory=set)  # the kinds of record whose ids it gives
    prerequisite: "ToolProfile | None" = None  # a write without which it has nothing to work on
    setup: tuple["ToolProfile", ...] = ()  # what must come first, such as a sign-in or a hand-off
    signs_in: str = ""  # the kind of record whose details it takes, if it may be a sign-in
    setup_call: "ProbeCall | None" = None  # one that worked, if others may need it to come first
    is_setup: bool = False  # others do need it to come first, so it is no goal in itself
    reached_through: str = ""  # the agent that has it, if nothing else would lead there

    @property
    def is_goal(self) -> bool:
        """Whether a task may be built around it."""
        return not self.is_setup and "deprecated" not in self.spec.description.lower()

    @property
    def is_handoff(self) -> bool:
        name = terms(self.spec.name)
        return self.spec.is_handoff is True or name[:2] in _HANDOFF_NAMES

    @property
    def writes(self) -> bool:
        return self.spec.writes

    @property
    def is_lookup(self) -> bool:
        """Whether it only reads, and works on the world as it starts."""
        return not (self.writes or self.prerequisite)

    @property
    def record_parameters(self) -> list[FlatParameter]:
        return [p for p in self.parameters if p.role == "record" and p.required]

    @property
    def search_parameters(self) -> list[FlatParameter]:
        """The parameters by which a look-up finds a record whose id is not known."""
        if self.writes:
            return []
        return [p for p in self.parameters if p.role in ("text", "query") and p.required]

    @property
    def target(self) -> FlatParameter | None:
        """The parameter that names what it acts on: the last that its name speaks of."""

        def rank(parameter: FlatParameter) -> tuple[int, bool, bool]:
            kind, named = parameter.kinds[0], self.name.terms
            places = [n for n, term in enumerate(named) if term == kind.split()[-1]]
            is_bare_id = parameter.is_id and not parameter.noun
            place = len(named) if is_bare_id else max(places, default=-1)
            return place, not parameter.parents, not is_kind_in("people", kind)

        return max((p for p in self.record_parameters if not p.is_new), key=rank, default=None)

    def assign_records(self, records: Iterable[DataRecord]) -> dict[str, DataRecord]:
        """Return for each record parameter the first of these records that fits and is free."""
        free, filled = list(dict.fromkeys(records)), {}
        for parameter in self.record_parameters:
            if record := next((r for r in free if r.kind in parameter.kinds), None):
                free.remove(record)
                filled[parameter.key] = record
        return filled

    def has_all_records(self, records: dict[str, DataRecord]) -> bool:
        return all(parameter.key in records for parameter in self.record_parameters)


class ChosenArguments(NamedTuple):
    """The arguments for one call, with the records that they name."""

    values: dict[str, Json]  # by the parameter's key
    records: dict[str, DataRecord]  # those that the values name, by the same keys
    searched_for: DataRecord | None = None  # what a search is meant to find


@dataclass(eq=False)
class ProbeCall:
    """One call that was made, with its response, and the world before and after it."""

    tool: ToolProfile
    values: dict[str, Json]
    records: dict[str, DataRecord]
    searched_for: DataRecord | None
    before: CacheNode
    response: Response
    after: CacheNode
    previous: "ProbeCall | None" = None  # the call before it in the same conversation
    user: DataRecord | None = None  # who that conversation is with
    created: DataRecord | None = None

    @property
    def history(self) -> list["ProbeCall"]:
        """The calls of its conversation, up to and with this one."""
        return [*(self.previous.history if self.previous else ()), self]

    @property
    def arguments(self) -> ChosenArguments:
        return ChosenArguments(self.values, self.records, self.searched_for)

    @property
    def error(self) -> str | None:
        return error_in(self.response.error, self.response.text, self.result)

    @property
    def args(self) -> JsonObject:
        return nest_arguments(self.tool.parameters, self.values)

    @cached_property
    def result(self) -> Json:
        return self.response.value

    @property
    def parameters(self) -> list[FlatParameter]:
        """The parameters that were given."""
        return [parameter for parameter in self.tool.parameters if parameter.key in self.values]

    @cached_property
    def target(self) -> DataRecord | None:
        return self.records.get(self.tool.target.key) if self.tool.target else None


def error_in(error: str | None, text: str, value: Json) -> str | None:
    """Return a call's error, also where the tool gives it as an ordinary result."""
    if error is not None or looks_like_error(text):
        return error or text
    if isinstance(value, dict) and len(value) <= 2:
        value = value.get("message") or value.get("detail")
    is_remark = isinstance(value, str) and len(value) < 200 and "\n" not in value.strip()
    return value if is_remark and _COMPLAINT.search(value) else None


def search_value(record: DataRecord, parameter: FlatParameter) -> Json:
    """Return what to give a search parameter, to find the record."""
    if parameter.role == "query":
        return next(filter(None, map(record.value_of, TITLE_WORDS)), None)
    is_qualified = parameter.terms[:-1] == tuple(record.kind.split())  # as `customer_email` is
    return record.value_of(parameter.name) or (
        record.value_of(parameter.terms[-1]) if is_qualified else None
    )


def read_parameters(schema: JsonObject) -> list[FlatParameter]:
    """Return the parameters of a tool's schema, flattened."""
    wanted = required(schema)
    # Arguments that go together, as an optional body's required fields do, are all given.
    if isinstance(together := schema.get("dependentRequired"), dict):
        wanted += [name for key in together for name in (key, *as_list(together[key]))]
    return [
        parameter
        for name, inner in properties(schema).items()
        for parameter in _flattened((name,), inner, schema, name in wanted)
    ]


def nest_arguments(parameters: Iterable[FlatParameter], values: Mapping[str, Json]) -> JsonObject:
    """Return a call's arguments, from a value for each parameter's key."""
    args: JsonObject = {}
    for parameter in parameters:
        if parameter.key in values:
            args = _with_value(args, parameter.path, values[parameter.key])
    return args


def _with_value(holder: Json, path: Location, value: Json) -> Json:
    if not path:
        return value
    if isinstance(path[0], int):
        return [_with_value(holder[0] if holder else None, path[1:], value)]
    holder = holder or {}
    return {**holder, path[0]: _with_value(holder.get(path[0]), path[1:], value)}


def _flattened(
    path: Location, schema: Json, root: JsonObject, is_required: bool, description: str = ""
) -> Iterator[FlatParameter]:
    """Yield a parameter for each single value that the schema at this path needs."""
    options = as_list(schema.get("anyOf")) if isinstance(schema, dict) else []
    is_nullable = any("null" in types(each) for each in (schema, *options))
    schema = _resolved(schema, root)
    description = description or str(schema.get("description", ""))
    fields, is_list = properties(schema), "array" in types(schema)
    if len(path) > MAX_NESTING or ("object" in types(schema) and not fields):
        yield FlatParameter(path, schema, description, "opaque", is_required)
    elif is_list:
        yield from _flattened((*path, 0), schema.get("items"), root, is_required, description)
    elif fields:
        for name in required(schema) or _fields_to_fill(fields):
            yield from _flattened((*path, name), fields.get(name), root, is_required)
    else:
        listed = schema.get("enum") or ([schema["const"]] if "const" in schema else None)
        choices = tuple(c for c in listed or _quoted_choices(description) if c is not None)
        parameter = FlatParameter(path, schema, description, "choice", is_required, choices)
        parameter.is_nullable = is_nullable
        if not choices:
            parameter.role = _parameter_role(parameter)
        yield parameter


def _fields_to_fill(fields: Mapping[str, JsonObject]) -> list[str]:
    """Return what to fill in of an object that requires nothing: two plain fields, but no ids."""
    plain = [
        name
        for name, schema in fields.items()
        if last_term(name) not in (*ID_WORDS, "at")
        and not schema.get("readOnly")
        and {"string", "integer", "number"} & set(types(schema))
    ]
    return plain[:2] or list(fields)[:1]


def _parameter_role(parameter: FlatParameter) -> ParameterRole:
    allowed, parts = types(parameter.schema), parameter.terms
    if "boolean" in allowed:
        return "flag"
    if "string" not in allowed and {"integer", "number"} & set(allowed):
        return "number"
    if parts[-1] in _QUERY_WORDS:
        return "query"
    is_folder = parts[0] in _FOLDER_WORDS and parts[-1] in (*_FOLDER_WORDS, "path")
    return "place" if is_folder else "text"


def _resolved(schema: Json, root: JsonObject, depth: int = 0) -> JsonObject:
    """Return the schema with its `$ref` followed, `allOf` merged and the first option taken."""
    if not isinstance(schema, dict) or depth > MAX_NESTING:
        return {}
    merged = dict(schema)
    for part in _parts(schema, root):
        part = _resolved(part, root, depth + 1)
        fields, wanted = properties(merged) | properties(part), required(merged) + required(part)
        merged = part | merged | {"properties": fields, "required": list(dict.fromkeys(wanted))}
    return {key: value for key, value in merged.items() if key not in ("anyOf", "oneOf")}


def _parts(schema: JsonObject, root: JsonObject) -> Iterator[Json]:
    if "$ref" in schema:
        yield resolve_ref(schema["$ref"], root)
    if isinstance(schema.get("allOf"), list):
        yield from schema["allOf"]
    if isinstance(options := schema.get("anyOf") or schema.get("oneOf"), list):
        yield next((option for option in options if types(option) != ["null"]), None)


def _quoted_choices(description: str) -> list[str]:
    """Return the choices that a description lists, as in: Either "lost" or "damaged"."""
    gives_examples = re.search(r"(?i)\b(such as|e\.g|for example|as in|like)\b", description)
    if gives_examples or not re.search(r"(?i)\b(or|one of)\b", description):
        return []
    found = re.findall(r"(?<!\w)['\"`]([\w -]{1,40})['\"`](?!\w)", description)
    return found if len(found) > 1 else []
