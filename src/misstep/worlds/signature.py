"""A function's parameters as a JSON Schema, and a model's arguments as its keywords."""

import inspect
from collections.abc import Callable
from typing import Any, get_type_hints

import docstring_parser
import msgspec
from msgspec import inspect as kinds

from misstep.core.errors import InputError
from misstep.core.parameters import properties, types
from misstep.core.state import State
from misstep.core.values import MISSING, Json, JsonObject, encode, plain


class Signature:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        try:
            hints = get_type_hints(inspect.unwrap(function), include_extras=True)
            parameters = list(inspect.signature(function).parameters.values())
            self.state_name = next((p.name for p in parameters if _is_state(p.name, hints)), None)
            offered = [p for p in parameters if p.name != self.state_name]
            shape = msgspec.defstruct(
                "Arguments",
                [_field(parameter, hints) for parameter in offered],
                kw_only=True,
                forbid_unknown_fields=True,
            )
            self._decoder = msgspec.json.Decoder(shape, dec_hook=_build_model)
            self.description, notes = _documentation(function)
            self.schema = _schema(shape, offered, notes)
        except (TypeError, NameError) as error:
            where = inspect.unwrap(function).__code__
            raise InputError(
                f"{where.co_filename}, line {where.co_firstlineno}: "
                f"cannot make a schema for the tool {name}: {error}"
            ) from None

    def keywords(self, args: JsonObject) -> dict[str, Any]:
        """Typed copies of the arguments. Raises ValueError, in words meant for the model."""
        try:
            try:
                typed = self._decoder.decode(encode(args))
            except msgspec.ValidationError:
                typed = self._decoder.decode(encode(_whole_numbers(args)))  # 2.0 is a JSON integer
        except msgspec.ValidationError as error:
            raise ValueError(_reworded(str(error))) from None
        return {name: getattr(typed, name) for name in args}


def _is_state(name: str, hints: dict[str, Any]) -> bool:
    return hints.get(name) is State or (name == "state" and name not in hints)


def _field(parameter: inspect.Parameter, hints: dict[str, Any]) -> Any:
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise TypeError(f"{parameter} cannot be passed by name; give it named parameters")
    hint = hints.get(parameter.name, Any)
    if parameter.default is parameter.empty:
        return parameter.name, hint
    return parameter.name, hint | None if parameter.default is None else hint, MISSING


def _documentation(function: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    doc = docstring_parser.parse(inspect.getdoc(function) or "")
    parts = [doc.short_description, doc.long_description]
    description = ("\n\n" if doc.blank_after_short_description else " ").join(filter(None, parts))
    return description, {p.arg_name: " ".join((p.description or "").split()) for p in doc.params}


def _schema(shape: type, offered: list[inspect.Parameter], notes: dict[str, str]) -> JsonObject:
    document = msgspec.json.schema(shape, schema_hook=_model_schema)
    recursive: JsonObject = {}
    schema: JsonObject = _inlined(document, {}, (), recursive)
    _name_formats(schema, kinds.type_info(shape))
    for parameter in offered:
        entry = schema["properties"][parameter.name]
        if notes.get(parameter.name):
            entry["description"] = notes[parameter.name]
        if parameter.default is not parameter.empty:
            entry["default"] = plain(parameter.default)
    return {**schema, "$defs": recursive} if recursive else schema


def _name_formats(schema: Json, kind: kinds.Type) -> None:
    """Mark the text that is a time. msgspec does so only where the hint demands a time zone."""
    if not isinstance(schema, dict):
        return
    for option in schema.get("anyOf", ()):
        _name_formats(option, kind)
    if isinstance(kind, kinds.Metadata):
        _name_formats(schema, kind.type)
    elif isinstance(kind, kinds.UnionType):
        for member in kind.types:
            _name_formats(schema, member)
    elif isinstance(kind, kinds.DateTimeType | kinds.TimeType) and "string" in types(schema):
        if "anyOf" not in schema:
            schema.setdefault("format", "time" if isinstance(kind, kinds.TimeType) else "date-time")
    elif isinstance(kind, kinds.CollectionType):
        _name_formats(schema.get("items"), kind.item_type)
    elif isinstance(kind, kinds.TupleType):
        for item, member in zip(schema.get("prefixItems", ()), kind.item_types, strict=False):
            _name_formats(item, member)
    elif isinstance(kind, kinds.DictType):
        _name_formats(schema.get("additionalProperties"), kind.value_type)
    for field in getattr(kind, "fields", ()):
        _name_formats(properties(schema).get(field.encode_name), field.type)


def _inlined(node: Json, known: JsonObject, within: tuple[str, ...], recursive: JsonObject) -> Json:
    """The schema with references written out, since many models and servers do not follow them."""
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


def _whole_numbers(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _reworded(message: str) -> str:
    problem, _, path = message.partition(" - at `$.")
    problem = problem.replace("Object contains unknown field", "unknown argument")
    problem = problem.replace("Object missing required field", "missing argument")
    problem = problem[0].lower() + problem[1:]
    return f"{path.rstrip('`')}: {problem}" if path else problem
