"""Checks of a request's JSON against an SDK's TypedDicts, and a walk over a JSON Schema."""

from collections.abc import Iterable, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import (
    Annotated,
    Literal,
    NamedTuple,
    NotRequired,
    Required,
    Union,
    get_args,
    get_origin,
)

from typing_extensions import get_type_hints, is_typeddict

SCALARS = {str: (str,), bool: (bool,), int: (int,), float: (int, float), NoneType: (NoneType,)}


class Mismatch(NamedTuple):
    kind: str  # unknown, missing, type or value
    path: tuple


class Leeway(NamedTuple):
    """Where a service takes more than its SDK's types say."""

    unlisted: frozenset = frozenset()  # fields that the types leave out
    optional: frozenset = frozenset()  # fields that only the types require
    nulls: bool = False  # null stands for an absent field
    nested_extras: bool = False  # unknown fields are ignored below the top level


@cache
def fields(shape):
    return get_type_hints(shape, include_extras=True)


def mismatches(value, shape, leeway, path=()):
    """Every way in which the value departs from the type."""
    origin, args = get_origin(shape), get_args(shape)
    if origin in (Required, NotRequired, Annotated):
        return mismatches(value, args[0], leeway, path)
    if origin in (Union, UnionType):
        return min((mismatches(value, a, leeway, path) for a in args), key=_distance(path))
    if origin is Literal:
        return [] if value in args else [Mismatch("value", path)]
    if is_typeddict(shape) and isinstance(value, dict):
        return list(_field_mismatches(value, fields(shape), leeway, path))
    if origin in (dict, Mapping):
        fits = isinstance(value, dict)
    elif origin is not None and isinstance(value, list) and _is_sequence(origin):
        return [m for i, v in enumerate(value) for m in mismatches(v, args[0], leeway, (*path, i))]
    else:
        fits = shape is object or type(value) in SCALARS.get(shape, ())
    return [] if fits else [Mismatch("type", path)]


def _is_sequence(origin):
    return origin.__name__ == "SequenceNotStr" or issubclass(origin, Iterable)


def _distance(path):
    """Ranks a union's members, so that the error is about the one that was meant."""
    tags = (path, (*path, "type"), (*path, "role"))
    return lambda found: ([any(m.path == tag for m in found) for tag in tags], len(found))


def _field_mismatches(value, known, leeway, path):
    for name, shape in known.items():
        required = get_origin(shape) is Required and name not in leeway.optional
        if name not in value:
            if required:
                yield Mismatch("missing", (*path, name))
        elif required or value[name] is not None or not leeway.nulls:
            yield from mismatches(value[name], shape, leeway, (*path, name))
    if not (path and leeway.nested_extras):
        for name in sorted(value.keys() - known.keys() - leeway.unlisted):
            yield Mismatch("unknown", (*path, name))


def subschemas(schema, path=()):
    """Each schema within a JSON Schema, itself included, with its path."""
    if not isinstance(schema, dict):
        return
    yield path, schema
    for key in ("properties", "$defs", "definitions"):
        for name, inner in (schema.get(key) or {}).items():
            yield from subschemas(inner, (*path, key, name))
    for key in ("anyOf", "oneOf", "allOf", "prefixItems"):
        for index, inner in enumerate(schema.get(key) or []):
            yield from subschemas(inner, (*path, key, str(index)))
    for key in ("items", "additionalProperties"):
        yield from subschemas(schema.get(key), (*path, key))
