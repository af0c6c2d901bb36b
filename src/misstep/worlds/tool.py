"""The `@tool` decorator, and a function's signature as a JSON Schema."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, get_type_hints, overload

import docstring_parser
import msgspec
from msgspec import inspect as kinds

from misstep.core.errors import InputError
from misstep.core.records import Actor
from misstep.core.schema import properties, types
from misstep.core.state import State
from misstep.core.values import MISSING, Json, JsonObject, encode, to_plain

Function = TypeVar("Function", bound=Callable[..., Any])

_MARK = "__misstep_tool__"


class ToolMark(NamedTuple):
    """What `@tool` records on a function."""

    name: str | None
    writes: bool | None  # None if its author did not say
    actor: Actor


@overload
def tool(function: Function, /) -> Function: ...
@overload
def tool(
    *, writes: bool | None = None, actor: Actor = "agent", name: str | None = None
) -> Callable[[Function], Function]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    writes: bool | None = None,
    actor: Actor = "agent",
    name: str | None = None,
) -> Any:
    """Offer a function, sync or async, as a tool. It stays an ordinary function.

    The schema comes from its type hints and docstring. A `state: State` parameter is filled in by
    Misstep and hidden from the model.

        @tool(writes=True)
        def refund(state: State, order_id: str) -> dict: ...

    Args:
        writes: Whether it changes anything. Left out, it does not, unless it takes no `state` and
            no tool of the suite is marked as writing: then nothing tells, so it may.
        actor: Whose tool it is: the agent's or the simulated user's.
        name: The name to offer it under, if not the function's.
    """
    if actor not in ("agent", "user"):
        raise ValueError(f"actor must be 'agent' or 'user', not {actor!r}")

    def mark(function: Function) -> Function:
        setattr(function, _MARK, ToolMark(name, writes, actor))
        return function

    return mark if function is None else mark(function)


def tool_mark(candidate: object) -> ToolMark | None:
    """Return what `@tool` recorded on an object, or None if it is not a tool."""
    mark = getattr(candidate, "__dict__", {}).get(_MARK) if callable(candidate) else None
    return mark if isinstance(mark, ToolMark) else None


class ToolSignature:
    """A function's description and parameter schema, and a decoder for a model's arguments."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        try:
            hints = get_type_hints(inspect.unwrap(function), include_extras=True)
            parameters = list(inspect.signature(function).parameters.values())
            self.state_name = next((p.name for p in parameters if _is_state(p.name, hints)), None)
            offered = [p for p in parameters if p.name != self.state_name]
            shape = msgspec.defstruct(
                "Arguments",
                [_struct_field(parameter, hints) for parameter in offered],
                kw_only=True,
                forbid_unknown_fields=True,
            )
            self._decoder = msgspec.json.Decoder(shape, dec_hook=_build_model)
            self.description, notes = _parse_docstring(function)
            self.schema = _parameters_schema(shape, offered, notes)
        except (TypeError, NameError) as error:
            where = inspect.unwrap(function).__code__
            raise InputError(
                f"{where.co_filename}, line {where.co_firstlineno}: "
                f"cannot make a schema for the tool {name}: {error}"
            ) from None

    def keywords(self, args: JsonObject) -> dict[str, Any]:
        """Return typed copies of the arguments. Raises ValueError, in words meant for the model."""
        try:
            try:
                typed = self._decoder.decode(encode(args))
            except msgspec.ValidationError:
                typed = self._decoder.decode(encode(_floats_to_ints(args)))  # 2.0 is a JSON integer
        except msgspec.ValidationError as error:
            raise ValueError(_reword_error(str(error))) from None
        return {name: getattr(typed, name) for name in args}


def _is_state(name: str, hints: dict[str, Any]) -> bool:
    return hints.get(name) is State or (name == "state" and name not in hints)


def _struct_field(parameter: inspect.Parameter, hints: dict[str, Any]) -> Any:
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise TypeError(f"{parameter} cannot be passed by name; give it named parameters")
    hint = hints.get(parameter.name, Any)
    if parameter.default is parameter.empty:
        return parameter.name, hint
    return parameter.name, hint | None if parameter.default is None else hint, MISSING


def _parse_docstring(function: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    """Return the function's description, and that of each parameter."""
    doc = docstring_parser.parse(inspect.getdoc(function) or "")
    parts = [doc.short_description, doc.long_description]
    description = ("\n\n" if doc.blank_after_short_description else " ").join(filter(None, parts))
    return description, {p.arg_name: " ".join((p.description or "").split()) for p in doc.params}


def _parameters_schema(
    shape: type, offered: list[inspect.Parameter], notes: dict[str, str]
) -> JsonObject:
    document = msgspec.json.schema(shape, schema_hook=_model_schema)
    recursive: JsonObject = {}
    schema: JsonObject = _inlined(document, {}, (), recursive)
    _add_time_formats(schema, kinds.type_info(shape))
    for parameter in offered:
        entry = schema["properties"][parameter.name]
        if notes.get(parameter.name):
            entry["description"] = notes[parameter.name]
        if parameter.default is not parameter.empty:
            entry["default"] = to_plain(parameter.default)
    return {**schema, "$defs": recursive} if recursive else schema


def _add_time_formats(schema: Json, kind: kinds.Type) -> None:
    """Add a `format` to each string that is a time.

    msgspec does so only where the hint demands a time zone.
    """
    if not isinstance(schema, dict):
        return
    for option in schema.get("anyOf", ()):
        _add_time_formats(option, kind)
    if isinstance(kind, kinds.Metadata):
        _add_time_formats(schema, kind.type)
    elif isinstance(kind, kinds.UnionType):
        for member in kind.types:
            _add_time_formats(schema, member)
    elif isinstance(kind, kinds.DateTimeType | kinds.TimeType) and "string" in types(schema):
        if "anyOf" not in schema:
            schema.setdefault("format", "time" if isinstance(kind, kinds.TimeType) else "date-time")
    elif isinstance(kind, kinds.CollectionType):
        _add_time_formats(schema.get("items"), kind.item_type)
    elif isinstance(kind, kinds.TupleType):
        for item, member in zip(schema.get("prefixItems", ()), kind.item_types, strict=False):
            _add_time_formats(item, member)
    elif isinstance(kind, kinds.DictType):
        _add_time_formats(schema.get("additionalProperties"), kind.value_type)
    for field in getattr(kind, "fields", ()):
        _add_time_formats(properties(schema).get(field.encode_name), field.type)


def _inlined(node: Json, known: JsonObject, within: tuple[str, ...], recursive: JsonObject) -> Json:
    """Return the schema with its references written out, since many models do not follow them.

    The definitions that refer to themselves are collected in `recursive`.
    """
    if isinstance(node, list):
        return [_inlined(item, known, within, recursive) for item in node]
    if not isinstance(node, dict):
        return node
    known = {**known, **node.get("$defs", {})}
    rest = {
        key: _inlined(value, known, within, recursive)
        for key, value in node.items()
        if key not in ("$defs", "$ref") and not (key == "title" and isinstance(value, str))
    }
    if isinstance(rest.get("enum"), list) and all(isinstance(v, str) for v in rest["enum"]):
        rest = {"type": "string", **rest}
    if "$ref" not in node:
        return rest
    name = node["$ref"].rpartition("/")[2]
    if name not in within:
        return {**_inlined(known[name], known, (*within, name), recursive), **rest}
    if name not in recursive:
        recursive[name] = {}
        recursive[name] = _inlined(known[name], known, (name,), recursive)
    return {"$ref": node["$ref"], **rest}


def _model_schema(hint: Any) -> JsonObject:
    if not hasattr(hint, "model_json_schema"):
        raise TypeError(f"{hint.__name__} has no JSON form; use a dataclass or a TypedDict")
    schema: JsonObject = hint.model_json_schema()
    return schema


def _build_model(hint: Any, data: Json) -> Any:
    return hint.model_validate(data)  # Pydantic models are the only custom types with a schema


def _floats_to_ints(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _floats_to_ints(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_floats_to_ints(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _reword_error(message: str) -> str:
    problem, _, path = message.partition(" - at `$.")
    problem = problem.replace("Object contains unknown field", "unknown argument")
    problem = problem.replace("Object missing required field", "missing argument")
    problem = problem[0].lower() + problem[1:]
    return f"{path.rstrip('`')}: {problem}" if path else problem
