"""Reading each operation of a spec as a tool."""

import re
from collections.abc import Iterator, Sequence

from misstep.core.errors import InputError
from misstep.core.values import MISSING, Json, JsonObject, digest, shorten
from misstep.core.world import ToolSpec
from misstep.worlds.openapi.dialect import Converter
from misstep.worlds.openapi.document import Document, listing, mapping
from misstep.worlds.openapi.forms import field_encodings
from misstep.worlds.openapi.operations import (
    FORM,
    JSON,
    MULTIPART,
    PATH_PARAMETER,
    Argument,
    Operation,
)
from misstep.worlds.openapi.styles import Encoding, style_of
from misstep.worlds.schemas import Validator
from misstep.worlds.subsets import fits

MOST_OPERATIONS = 10_000

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace", "query")
_METHOD_NAME = re.compile(r"[A-Za-z-]+")
_READING_METHODS = ("get", "head", "options", "trace", "query")
_PLACES = ("path", "query", "querystring", "header", "cookie", "field")
_RESERVED_HEADERS = ("accept", "content-type", "content-length", "authorization", "host")
_IF_BODY = "Required, unless the request's optional body is left out altogether."


def read_operations(document: Document, read_only: Sequence[str] = ()) -> dict[str, Operation]:
    """The operations by name. A POST is a write, unless it fits a pattern of `read_only`."""
    found = list(_listed(document))
    if not found:
        raise InputError(f"{document.path} has no operations under `paths`")
    if len(found) > MOST_OPERATIONS:
        raise InputError(f"{document.path} has over the limit of {MOST_OPERATIONS:,} operations")
    reader, operations = _Reader(document, read_only), dict[str, Operation]()
    for path, method, shared, entry in found:
        given = str(entry.get("operationId") or f"{method} {path}")
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", given).strip("_") or method
        if name in operations or len(name) > 64:
            name = f"{name[:55]}_{digest([method, path])[:8]}"
        operations[name] = reader.operation(name, path, method, shared, entry)
    return operations


def _listed(document: Document) -> Iterator[tuple[str, str, list[Json], JsonObject]]:
    for path, item in mapping(document.root.get("paths")).items():
        item = document.resolved(item) if not path.startswith("x-") else {}
        entries = {key: entry for key, entry in item.items() if key in _METHODS}
        for method, entry in (entries | mapping(item.get("additionalOperations"))).items():
            if isinstance(entry, dict) and _METHOD_NAME.fullmatch(method):
                yield path, method.lower(), listing(item.get("parameters")), entry


class _Reader:
    def __init__(self, document: Document, read_only: Sequence[str]) -> None:
        self.document, self.converter, self.read_only = document, Converter(document), read_only
        root = document.root
        schemes = mapping(root.get("components")).get("securitySchemes")
        schemes = mapping(schemes or root.get("securityDefinitions")).values()
        # Credentials are the harness's to send, so the agent is not asked for them.
        self._withheld = [_identity(document.resolved(scheme)) for scheme in schemes]
        self._withheld += [("header", name) for name in _RESERVED_HEADERS]

    def operation(
        self, name: str, path: str, method: str, shared: list[Json], entry: JsonObject
    ) -> Operation:
        listed = map(self.document.resolved, [*shared, *listing(entry.get("parameters"))])
        implied = [{"in": "path", "name": word} for word in PATH_PARAMETER.findall(path)]
        parameters = list({_identity(p): p for p in [*implied, *listed]}.values())
        media_type, body = self._body(entry, parameters)
        fields, is_open = self._fields(body) if body else ([], False)
        arguments = _keyed([*self._arguments(parameters), *fields])
        schema = self._schema(arguments, is_open, bool(body and not body.required))
        about = _description(entry) or f"{method.upper()} {path}"
        reads = method in _READING_METHODS or (method == "post" and fits(name, self.read_only))
        spec = ToolSpec(name, about, schema, not reads)
        returns, example = self._success(entry)
        form = self._form(entry, parameters)
        return Operation(
            spec, method, path, arguments, media_type, returns, example, Validator(schema), form
        )

    def _schema(
        self, arguments: dict[str, Argument], is_open: bool, body_is_optional: bool
    ) -> JsonObject:
        """The tool's parameters.

        An optional body's required fields each need the others. That any other field needs them
        too would make the schema long, so `Operation.refusal` checks it.
        """
        properties = {key: argument.schema for key, argument in arguments.items()}
        required, together = [], []
        for key, argument in arguments.items():
            if argument.required and argument.place == "field" and body_is_optional:
                about = self.document.resolved(argument.schema).get("description") or ""
                described = {"description": f"{about}\n{_IF_BODY}".strip()}
                properties[key] = mapping(argument.schema) | described
                together.append(key)
            elif argument.required:
                required.append(key)
        schema = {"properties": properties, "required": required, "additionalProperties": is_open}
        schema = {"properties": {}, **self.converter.standalone({"type": "object", **schema})}
        needs = {key: [other for other in together if other != key] for key in together}
        return schema | {"dependentRequired": needs} if needs else schema

    def _form(self, entry: JsonObject, parameters: list[JsonObject]) -> dict[str, Encoding]:
        form = {str(p.get("name")): _encoding(p) for p in parameters if p.get("in") == "formData"}
        queries = [p for p in parameters if p.get("in") == "querystring"]
        for holder in [*queries, self.document.resolved(entry.get("requestBody"))]:
            media_type, content = _content(holder)
            if media_type.partition(";")[0] in (FORM, MULTIPART):
                form |= field_encodings(self.document, content)
        return form

    def _arguments(self, parameters: list[JsonObject]) -> Iterator[Argument]:
        for given in parameters:
            place = "field" if given.get("in") == "formData" else given.get("in")
            if place in _PLACES and "name" in given and _identity(given) not in self._withheld:
                yield Argument(
                    name=str(given["name"]),
                    place=str(place),
                    schema=_parameter_schema(given),
                    required=place == "path" or given.get("required") is True,
                    encoding=_encoding(given),
                )

    def _body(self, entry: JsonObject, parameters: list[JsonObject]) -> tuple[str, Argument | None]:
        request = self.document.resolved(entry.get("requestBody"))
        media_type, content = _content(request)
        if not media_type:  # Swagger 2
            consumes = listing(entry.get("consumes") or self.document.root.get("consumes"))
            if form := [p for p in parameters if p.get("in") == "formData"]:
                files = any(p.get("type") == "file" for p in form)
                return MULTIPART if files or consumes == [MULTIPART] else FORM, None
            request = content = next((p for p in parameters if p.get("in") == "body"), {})
            media_type = _preferred(list(map(str, consumes))) or JSON
        schema = mapping(content.get("schema"))
        body = Argument("body", "body", schema, request.get("required") is True)
        return media_type, body if request else None

    def _fields(self, body: Argument) -> tuple[list[Argument], bool]:
        """A body's properties as arguments of their own, and whether it takes others too."""
        whole = self.document.merged(body.schema)
        fields = [
            Argument(name, "field", schema, name in whole["required"])
            for name, schema in whole["properties"].items()
            if self.converter.is_writable(schema)
        ]
        if not fields or "oneOf" in whole or "anyOf" in whole:
            return [body], False
        takes_others = whole.get("additionalProperties", False) is not False
        return fields, takes_others or "discriminator" in whole

    def _success(self, entry: JsonObject) -> tuple[Json, Json]:
        responses = mapping(entry.get("responses"))
        successes = [code for code in responses if code.startswith("2")]
        if list(responses) == ["default"]:
            successes = ["default"]
        response = self.document.resolved(responses[min(successes)] if successes else None)
        content = _content(response)[1] or response
        return content.get("schema"), content.get("example", MISSING)


def _identity(parameter: JsonObject) -> tuple[str, str]:
    place, name = str(parameter.get("in")), str(parameter.get("name"))
    return place, name.lower() if place == "header" else name


def _keyed(arguments: list[Argument]) -> dict[str, Argument]:
    keyed: dict[str, Argument] = {}
    for argument in arguments:
        key = argument.name
        while key in keyed:
            key = f"{'body' if argument.place == 'field' else argument.place}_{key}"
        keyed[key] = argument
    return keyed


def _description(entry: JsonObject) -> str:
    parts = [str(entry.get(key) or "").strip() for key in ("summary", "description")]
    return shorten("\n\n".join(dict.fromkeys(filter(None, parts))), 1024)


def _preferred(media_types: list[str]) -> str:
    def rank(name: str) -> tuple[bool, ...]:
        return name != JSON, "json" not in name, name != FORM, name != MULTIPART

    return min(media_types, key=rank, default="")


def _content(holder: JsonObject) -> tuple[str, JsonObject]:
    content = mapping(holder.get("content"))
    media_type = _preferred(list(content))
    return JSON if media_type == "*/*" else media_type, mapping(content.get(media_type))


def _parameter_schema(parameter: JsonObject) -> JsonObject:
    # Swagger 2 writes a parameter's schema into the parameter itself.
    inline = {key: value for key, value in parameter.items() if key != "required"}
    schema = mapping(parameter.get("schema") or _content(parameter)[1].get("schema") or inline)
    if "description" in parameter:
        return {**schema, "description": parameter["description"]}
    return schema


def _encoding(parameter: JsonObject) -> Encoding:
    if parameter.get("type") == "file":  # Swagger 2
        return Encoding(is_file=True)
    if media_type := _content(parameter)[0]:
        return Encoding(content_type=media_type)
    return style_of(parameter, "simple" if parameter.get("in") in ("path", "header") else "form")
