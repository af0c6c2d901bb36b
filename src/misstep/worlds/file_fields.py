"""Finding the values that a JSON Schema declares to be files."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple, Self

from misstep.core.schema import properties, resolve_ref
from misstep.core.values import Json, JsonObject

BINARY, BASE64, BASE64_URL = "binary", "base64", "base64url"

_ENCODINGS = {BINARY: BINARY, "byte": BASE64, BASE64: BASE64, BASE64_URL: BASE64_URL}


class FileField(NamedTuple):
    """How a string holds a file."""

    encoding: str = BINARY
    media_type: str = ""


class ValueSchema:
    """Every schema that may apply to one value, through `$ref`s and alternatives."""

    def __init__(self, schemas: list[Json], resolve: Callable[[str], Json]) -> None:
        self._resolve = resolve
        self._parts: list[JsonObject] = []
        pending, seen = list(schemas), set()
        while pending:
            if isinstance(part := pending.pop(), dict) and id(part) not in seen:
                seen.add(id(part))
                self._parts.append(part)
                if isinstance(reference := part.get("$ref"), str):
                    pending.append(resolve(reference))
                for key in ("allOf", "anyOf", "oneOf"):
                    pending += _listed(part.get(key))

    @classmethod
    def of(cls, schema: Json) -> Self:
        """Return the `ValueSchema` of a schema that holds its own definitions."""
        return cls([schema], lambda reference: resolve_ref(reference, schema))

    def inside(self, key: str | int) -> "ValueSchema":
        """Return the schema of an object's field, or of a list's item."""
        return ValueSchema([_child(part, key) for part in self._parts], self._resolve)

    @cached_property
    def file(self) -> FileField | None:
        """How the value holds a file, if it is declared to."""
        fields = [field for field in map(_file_field, self._parts) if field]
        return min(fields, key=lambda field: field.encoding == BINARY, default=None)

    def holds_files(self) -> bool:
        """Return whether the value, or anything inside it, is declared to be a file."""
        pending, seen = list(self._parts), set()
        while pending:
            if id(part := pending.pop()) not in seen:
                seen.add(id(part))
                if _file_field(part):
                    return True
                pending += ValueSchema(list(_children(part)), self._resolve)._parts
        return False


def _listed(value: Json) -> list[Json]:
    return value if isinstance(value, list) else []


def _child(schema: JsonObject, key: str | int) -> Json:
    if isinstance(key, str):
        return properties(schema).get(key, schema.get("additionalProperties"))
    leading = _listed(schema.get("prefixItems") or schema.get("items"))
    return leading[key] if key < len(leading) else schema.get("items")


def _children(schema: JsonObject) -> Iterator[Json]:
    yield from (*properties(schema).values(), *_listed(schema.get("prefixItems")))
    yield from (schema.get("items"), schema.get("additionalProperties"))


def _file_field(schema: JsonObject) -> FileField | None:
    """Read `contentEncoding`, `contentMediaType` and `format`, also as in `image/png;base64`."""
    media_type, _, form = str(schema.get("format", "")).rpartition(";")
    declared = str(schema.get("contentMediaType") or "")
    encoding = _ENCODINGS.get(str(schema.get("contentEncoding")).lower()) or _ENCODINGS.get(form)
    if encoding or declared or schema.get("type") == "file":
        return FileField(encoding or BINARY, declared or media_type)
    return None
