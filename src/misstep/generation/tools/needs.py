"""What each parameter of a tool takes, as far as its name and its schema tell."""

import re
from dataclasses import dataclass, field
from typing import Literal

from misstep.core.parameters import properties, required, types
from misstep.core.values import Json, JsonObject
from misstep.core.world import ToolSpec
from misstep.generation.tools.lexicon import ID_WORDS, Name, is_one_of, lexicon, terms
from misstep.generation.tools.records import Atlas

Role = Literal["record", "choice", "number", "flag", "text", "query", "object", "place"]

SOURCES = ("source", "from", "src", "sender", "origin", "payer", "base")
TARGETS = ("target", "to", "destination", "dest", "dst", "recipient", "payee", "receiver")
_QUERIES = ("query", "q", "search", "keyword", "term", "pattern")
_PLACES = ("repo", "repository", "directory", "dir", "root", "workspace", "cwd", "folder")
_SAME_ID = 29  # the score of a kind whose id has the parameter's very name
_QUALIFIERS = ("new", "old", "other", "parent", *SOURCES, *TARGETS)


@dataclass
class Need:
    name: str
    schema: JsonObject = field(repr=False)  # of one value, if it takes a list
    role: Role
    required: bool
    many: bool = False
    kinds: tuple[str, ...] = ()  # of record, the likeliest first
    by: str = ""  # the field that names the record, where that is not its id
    choices: tuple[Json, ...] = ()

    @property
    def terms(self) -> tuple[str, ...]:
        return terms(self.name)

    @property
    def noun(self) -> str:
        """What it is the id of."""
        parts = self.terms[:-1] if self.terms[-1] in (*ID_WORDS, "name") else self.terms
        return " ".join(term for term in parts if term not in _QUALIFIERS)

    @property
    def is_id(self) -> bool:
        return self.terms[-1] in ID_WORDS[:3] or (
            len(self.terms) > 1 and self.terms[-1] in ("reference", "slug")
        )


def needs_of(spec: ToolSpec, name: Name, atlas: Atlas) -> list[Need]:
    wanted = required(spec.parameters)
    needs = [
        read_need(key, schema, key in wanted, spec.parameters)
        for key, schema in properties(spec.parameters).items()
    ]
    for need in needs:
        if need.terms == ("name",) and is_one_of("humans", " ".join(name.terms)):
            need.schema["format"] = "person"
        is_whole = need.role == "number" and "integer" in types(need.schema)
        is_new_name = (
            name.family == "create"
            and need.terms[-1] == "name"
            and need.noun in ("", " ".join(name.terms))
        )
        if (
            need.role == "text" or (is_whole and (need.is_id or need.terms[-1] == "number"))
        ) and not is_new_name:
            _find_kinds(need, spec, name, atlas)
    return needs


def read_need(name: str, schema: JsonObject, is_required: bool, root: JsonObject) -> Need:
    about, schema = str(schema.get("description", "")), _plain(schema, root)
    if many := "array" in types(schema):
        schema = _plain(schema.get("items"), root)
    schema, kinds, parts = {**schema, "description": about}, types(schema), terms(name)
    choices = tuple(
        choice for choice in schema.get("enum") or _quoted_choices(about) if choice is not None
    )
    role: Role = "text"
    if choices:
        role = "choice"
    elif "boolean" in kinds:
        role = "flag"
    elif "string" not in kinds and {"integer", "number"} & set(kinds):
        role = "number"
    elif "object" in kinds or properties(schema):
        role = "object"
    elif parts[-1] in _QUERIES:
        role = "query"
    elif parts[0] in _PLACES and parts[-1] in (*_PLACES, "path"):
        role = "place"
    return Need(name, schema, role, is_required, many, choices=choices)


def _plain(schema: Json, root: JsonObject) -> JsonObject:
    """The schema behind a local reference, or the first that an optional one allows."""
    for _ in range(4):
        if not isinstance(schema, dict):
            return {}
        if isinstance(ref := schema.get("$ref"), str):
            schema = root
            for key in ref.split("/")[1:]:
                schema = schema.get(key) if isinstance(schema, dict) else None
        elif isinstance(
            options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"), list
        ):
            schema = next((option for option in options if types(option) != ["null"]), None)
        else:
            break
    return schema if isinstance(schema, dict) else {}


def _quoted_choices(about: str) -> list[str]:
    """As in: Either "lost" or "damaged"."""
    if re.search(r"(?i)\b(such as|e\.g|for example|as in|like)\b", about) or not re.search(
        r"(?i)\b(or|one of)\b", about
    ):
        return []
    found = re.findall(r"(?<!\w)['\"`]([\w -]{1,40})['\"`](?!\w)", about)
    return found if len(found) > 1 else []


def _find_kinds(need: Need, spec: ToolSpec, name: Name, atlas: Atlas) -> None:
    noun, parts = tuple(need.noun.split()), need.terms
    noun = (lexicon()["kinds"].get(noun[-1], noun[-1]),) if len(noun) == 1 else noun
    firsts = [records[0] for records in atlas.kinds.values() if records]
    if not (noun or need.is_id or spec.writes) and any(r.value_of(need.name) for r in firsts):
        return  # a field to search by, such as a flight's origin
    scores: dict[str, float] = {}
    for kind, records in atlas.kinds.items():
        own, id_field = tuple(kind.split()), terms(records[0].id_field) if records else ()
        in_name = _place_in(own, name.terms)
        if own and noun and (own == noun[-len(own) :] or own[-len(noun) :] == noun):
            scores[kind] = 30 + 5 * (own == noun) + bool(in_name) * 6 + len(own) / 10
        elif len(id_field) > 1 and id_field == parts[-len(id_field) :]:
            scores[kind] = _SAME_ID
        elif noun and need.is_id and own[: len(noun)] == noun:
            scores[kind] = 25
        elif own and not noun and in_name and parts[-1] in ID_WORDS:
            scores[kind] = 20 + in_name + len(own) / 10
        elif own and (not noun or need.is_id) and parts != ("name",):
            about = terms(f"{need.schema['description']} {spec.description[:200]} x")
            if place := _place_in(own, about[::-1] if len(own) == 1 else about):
                scores[kind] = 10 + place / len(about) if not noun else 0
    best = max(scores.values(), default=0)
    need.kinds = tuple(
        sorted(
            (k for k in scores if scores[k] > max(0, best - 7) or scores[k] == _SAME_ID),
            key=lambda k: -scores[k],
        )
    )[:3]
    if need.kinds:
        need.role, first = "record", atlas.kinds[need.kinds[0]][:1]
        if (
            first
            and parts[-1] not in ID_WORDS[:3]
            and parts[-1] in (*ID_WORDS, "name")
            and first[0].value_of(parts[-1])
        ):
            need.by = parts[-1]


def _place_in(part: tuple[str, ...], whole: tuple[str, ...]) -> int:
    """Where the part last ends in the whole; 0 if it is not there."""
    ends = range(len(part), len(whole) + 1)
    return max((end for end in ends if whole[end - len(part) : end] == part), default=0)
