"""Reading each OpenAPI operation as a tool, with where and how each argument is sent."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from misstep.core.errors import InputError
from misstep.core.schema import SchemaValidator
from misstep.core.values import MISSING, Json, JsonObject, digest, shorten
from misstep.core.world import Response, ToolSpec, invalid_arguments
from misstep.worlds.file_fields import ValueSchema
from misstep.worlds.openapi.document import (
    OpenApiDocument,
    SchemaConverter,
    dict_or_empty,
    list_or_empty,
)
from misstep.worlds.wrappers import matches_any

FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
JSON = "application/json"
PATH_PARAMETER = re.compile(r"\{([^{}]+)\}")

MAX_OPERATIONS = 10_000
MAX_DESCRIPTION_CHARS = 1024

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace", "query")
_METHOD_NAME = re.compile(r"[A-Za-z-]+")
_READING_METHODS = ("get", "head", "options", "trace", "query")
_PLACES = ("path", "query", "querystring", "header", "cookie", "field")
_RESERVED_HEADERS = ("accept", "content-type", "content-length", "authorization", "host")
_REQUIRED_WITH_BODY = "Required, unless the request's optional body is left out altogether."

_STYLE_KEYS = {"style", "explode", "allowReserved"}
_TYPE_KEYS = {"type", "enum", "const", "properties", "additionalProperties"}

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|"}
_COLLECTION_FORMATS = {"ssv": " ", "tsv": "\t", "pipes": "|"}  # Swagger 2's


class ValueEncoding(NamedTuple):
    """How a value is written in a request: in an OpenAPI `style`, or else as its `content_type`."""

    style: str = ""
    explode: bool = False
    delimiter: str = ","  # between items that are not exploded
    allow_reserved: bool = False
    content_type: str = ""  # if empty, text for a plain value and JSON for any other
    is_file: bool = False


class ApiArgument(NamedTuple):
    """One argument of an operation's tool, and where it goes in a request."""

    name: str  # on the wire
    place: str  # a parameter's `in`; or `field` of the body, or the whole `body`
    schema: Json
    required: bool  # for a field, whenever there is a body
    encoding: ValueEncoding = ValueEncoding()


class ApiOperation(NamedTuple):
    """One operation of a document: its tool, its request and its successful response."""

    spec: ToolSpec
    method: str
    path: str
    arguments: dict[str, ApiArgument]
    media_type: str
    status: int  # of a successful response
    returns: Json  # its schema; None if it has no body
    returns_type: str
    example: Json
    validator: SchemaValidator
    form: dict[str, ValueEncoding]  # of each field of a form, a multipart body or a `querystring`

    def refusal(self, args: JsonObject) -> Response | None:
        """Return the error response for arguments that break the schema, if they do."""
        if refusal := self.validator.refusal(self.spec.name, args):
            return refusal
        if self._body_fields(args) and (lacking := self._lacking(args)):
            return invalid_arguments(self.spec.name, f'"{lacking[0]}" is a required property')
        return None

    def given(self, args: JsonObject, place: str) -> JsonObject:
        """Return the arguments that go in one place, under their names there."""
        known = self.arguments.items()
        return {arg.name: args[key] for key, arg in known if arg.place == place and key in args}

    def body(self, args: JsonObject) -> Json:
        """Return the request's body, or `MISSING` if it has none."""
        if whole := self.given(args, "body"):
            return whole["body"]
        has_fields = any(arg.place == "field" for arg in self.arguments.values())
        # Where an empty body would lack a required field, a call without fields means no body.
        return self._body_fields(args) if has_fields and not self._lacking(args) else MISSING

    def _body_fields(self, args: JsonObject) -> JsonObject:
        extra = {key: value for key, value in args.items() if key not in self.arguments}
        return {**extra, **self.given(args, "field")}

    def _lacking(self, args: JsonObject) -> list[str]:
        """Return the required fields of the body that the call leaves out."""
        known = self.arguments.items()
        return [k for k, arg in known if arg.place == "field" and arg.required and k not in args]


def read_operations(
    document: OpenApiDocument, read_only: Sequence[str] = ()
) -> dict[str, ApiOperation]:
    """Return the operations by name. A POST is a write, unless it fits a `read_only` pattern."""
    found = list(_operation_entries(document))
    if not found:
        raise InputError(f"{document.path} has no operations under `paths`")
    if len(found) > MAX_OPERATIONS:
        raise InputError(f"{document.path} has over the limit of {MAX_OPERATIONS:,} operations")
    reader, operations = _OperationReader(document, read_only), dict[str, ApiOperation]()
    for path, method, shared, entry in found:
        given = str(entry.get("operationId") or f"{method} {path}")
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", given).strip("_") or method
        if name in operations or len(name) > 64:
            name = f"{name[:55]}_{digest([method, path])[:8]}"
        operations[name] = reader.operation(name, path, method, shared, entry)
    return operations


def _operation_entries(
    document: OpenApiDocument,
) -> Iterator[tuple[str, str, list[Json], JsonObject]]:
    for path, item in dict_or_empty(document.root.get("paths")).items():
        item = document.resolved(item) if not path.startswith("x-") else {}
        entries = {key: entry for key, entry in item.items() if key in _METHODS}
        for method, entry in (entries | dict_or_empty(item.get("additionalOperations"))).items():
            if isinstance(entry, dict) and _METHOD_NAME.fullmatch(method):
                yield path, method.lower(), list_or_empty(item.get("parameters")), entry


class _OperationReader:
    """Reads the operations of one document, which share their converted definitions."""

    def __init__(self, document: OpenApiDocument, read_only: Sequence[str]) -> None:
        self.document, self.converter, self.read_only = (
            document,
            SchemaConverter(document),
            read_only,
        )
        root = document.root
        schemes = dict_or_empty(root.get("components")).get("securitySchemes")
        schemes = dict_or_empty(schemes or root.get("securityDefinitions")).values()
        # Credentials are the harness's to send, so the agent is not asked for them.
        self._withheld = [_parameter_key(document.resolved(scheme)) for scheme in schemes]
        self._withheld += [("header", name) for name in _RESERVED_HEADERS]

    def operation(
        self, name: str, path: str, method: str, shared: list[Json], entry: JsonObject
    ) -> ApiOperation:
        listed = map(self.document.resolved, [*shared, *list_or_empty(entry.get("parameters"))])
        implied = [{"in": "path", "name": word} for word in PATH_PARAMETER.findall(path)]
        parameters = list({_parameter_key(p): p for p in [*implied, *listed]}.values())
        media_type, body = self._body(entry, parameters)
        fields, is_open = self._fields(body) if body else ([], False)
        arguments = _by_unique_name([*self._arguments(parameters), *fields])
        schema = self._schema(arguments, is_open, bool(body and not body.required))
        about = _description(entry) or f"{method.upper()} {path}"
        reads = method in _READING_METHODS or (
            method == "post" and matches_any(name, self.read_only)
        )
        spec = ToolSpec(name, about, schema, not reads)
        status, returns, returns_type, example = self._success(entry)
        form = self._form(entry, parameters)
        return ApiOperation(
            spec,
            method,
            path,
            arguments,
            media_type,
            status,
            returns,
            returns_type,
            example,
            SchemaValidator(schema),
            form,
        )

    def _schema(
        self, arguments: dict[str, ApiArgument], is_open: bool, body_is_optional: bool
    ) -> JsonObject:
        """Return the schema of the tool's parameters.

        An optional body's required fields each need the others. That any other field needs them too
        would make the schema long, so `ApiOperation.refusal` checks it.
        """
        properties = {key: argument.schema for key, argument in arguments.items()}
        required, together = [], []
        for key, argument in arguments.items():
            if argument.required and argument.place == "field" and body_is_optional:
                about = self.document.resolved(argument.schema).get("description") or ""
                described = {"description": f"{about}\n{_REQUIRED_WITH_BODY}".strip()}
                properties[key] = dict_or_empty(argument.schema) | described
                together.append(key)
            elif argument.required:
                required.append(key)
        schema = {"properties": properties, "required": required, "additionalProperties": is_open}
        schema = {"properties": {}, **self.converter.standalone({"type": "object", **schema})}
        needs = {key: [other for other in together if other != key] for key in together}
        return schema | {"dependentRequired": needs} if needs else schema

    def _form(self, entry: JsonObject, parameters: list[JsonObject]) -> dict[str, ValueEncoding]:
        form = {
            str(p.get("name")): _parameter_encoding(p)
            for p in parameters
            if p.get("in") == "formData"
        }
        queries = [p for p in parameters if p.get("in") == "querystring"]
        for holder in [*queries, self.document.resolved(entry.get("requestBody"))]:
            media_type, content = _content(holder)
            if media_type.partition(";")[0] in (FORM, MULTIPART):
                form |= _field_encodings(self.document, content)
        return form

    def _arguments(self, parameters: list[JsonObject]) -> Iterator[ApiArgument]:
        for given in parameters:
            place = "field" if given.get("in") == "formData" else given.get("in")
            if place in _PLACES and "name" in given and _parameter_key(given) not in self._withheld:
                yield ApiArgument(
                    name=str(given["name"]),
                    place=str(place),
                    schema=_parameter_schema(given),
                    required=place == "path" or given.get("required") is True,
                    encoding=_parameter_encoding(given),
                )

    def _body(
        self, entry: JsonObject, parameters: list[JsonObject]
    ) -> tuple[str, ApiArgument | None]:
        request = self.document.resolved(entry.get("requestBody"))
        media_type, content = _content(request)
        if not media_type:  # Swagger 2
            consumes = list_or_empty(entry.get("consumes") or self.document.root.get("consumes"))
            if form := [p for p in parameters if p.get("in") == "formData"]:
                files = any(p.get("type") == "file" for p in form)
                return MULTIPART if files or consumes == [MULTIPART] else FORM, None
            request = content = next((p for p in parameters if p.get("in") == "body"), {})
            media_type = _preferred_media_type(list(map(str, consumes))) or JSON
        schema = dict_or_empty(content.get("schema"))
        body = ApiArgument("body", "body", schema, request.get("required") is True)
        return media_type, body if request else None

    def _fields(self, body: ApiArgument) -> tuple[list[ApiArgument], bool]:
        """Return a body's properties as arguments of their own, and whether it takes others too."""
        whole = self.document.merged(body.schema)
        fields = [
            ApiArgument(name, "field", schema, name in whole["required"])
            for name, schema in whole["properties"].items()
            if self.converter.is_writable(schema)
        ]
        if not fields or "oneOf" in whole or "anyOf" in whole:
            return [body], False
        takes_others = whole.get("additionalProperties", False) is not False
        return fields, takes_others or "discriminator" in whole

    def _success(self, entry: JsonObject) -> tuple[int, Json, str, Json]:
        """Return the status, schema, media type and example of the first successful response."""
        responses = dict_or_empty(entry.get("responses"))
        successes = [code for code in responses if code.startswith("2")]
        if list(responses) == ["default"]:
            successes = ["default"]
        code = min(successes, default="")
        response = self.document.resolved(responses[code] if successes else None)
        media_type, content = _content(response)
        content = content or response
        status = int(code) if re.fullmatch("2[0-9]{2}", code) else 200
        return status, content.get("schema"), media_type or JSON, content.get("example", MISSING)


def _parameter_key(parameter: JsonObject) -> tuple[str, str]:
    place, name = str(parameter.get("in")), str(parameter.get("name"))
    return place, name.lower() if place == "header" else name


def _by_unique_name(arguments: list[ApiArgument]) -> dict[str, ApiArgument]:
    keyed: dict[str, ApiArgument] = {}
    for argument in arguments:
        key = argument.name
        while key in keyed:
            key = f"{'body' if argument.place == 'field' else argument.place}_{key}"
        keyed[key] = argument
    return keyed


def _description(entry: JsonObject) -> str:
    parts = [str(entry.get(key) or "").strip() for key in ("summary", "description")]
    return shorten("\n\n".join(dict.fromkeys(filter(None, parts))), MAX_DESCRIPTION_CHARS)


def _preferred_media_type(media_types: list[str]) -> str:
    def rank(name: str) -> tuple[bool, ...]:
        return name != JSON, "json" not in name, name != FORM, name != MULTIPART

    return min(media_types, key=rank, default="")


def _content(holder: JsonObject) -> tuple[str, JsonObject]:
    content = dict_or_empty(holder.get("content"))
    media_type = _preferred_media_type(list(content))
    return JSON if media_type == "*/*" else media_type, dict_or_empty(content.get(media_type))


def _parameter_schema(parameter: JsonObject) -> JsonObject:
    # Swagger 2 writes a parameter's schema into the parameter itself.
    inline = {key: value for key, value in parameter.items() if key != "required"}
    schema = dict_or_empty(
        parameter.get("schema") or _content(parameter)[1].get("schema") or inline
    )
    if "description" in parameter:
        return {**schema, "description": parameter["description"]}
    return schema


def _parameter_encoding(parameter: JsonObject) -> ValueEncoding:
    if parameter.get("type") == "file":  # Swagger 2
        return ValueEncoding(is_file=True)
    if media_type := _content(parameter)[0]:
        return ValueEncoding(content_type=media_type)
    return _style_of(parameter, "simple" if parameter.get("in") in ("path", "header") else "form")


def _field_encodings(document: OpenApiDocument, content: JsonObject) -> dict[str, ValueEncoding]:
    """Return how each field of a form or multipart body is written, by its name."""
    schemas = document.merged(content.get("schema"), choose=True)["properties"]
    entries = dict_or_empty(content.get("encoding"))
    return {
        name: _field_encoding(document, schemas.get(name), dict_or_empty(entries.get(name)))
        for name in {**schemas, **entries}
    }


def _field_encoding(document: OpenApiDocument, schema: Json, entry: JsonObject) -> ValueEncoding:
    item = document.merged(schema, choose=True)
    if "items" in item or item.get("type") == "array":  # each item is a part of its own
        item = document.merged(item.get("items"), choose=True)
    is_file = item.get("format") != "byte" and bool(ValueSchema([item], document.target).file)
    if not is_file and not _STYLE_KEYS.isdisjoint(entry):
        return _style_of(entry, "form")
    listed = f"{entry.get('contentType') or ''},{item.get('contentMediaType') or ''}".split(",")
    content_type = next((kind.strip() for kind in listed if kind.strip() and "*" not in kind), "")
    # From 3.1, raw bytes are a schema with no type.
    is_untyped = not any(item.get(key) for key in _TYPE_KEYS) and "json" not in content_type
    is_raw = is_untyped and not document.version.startswith("3.0")
    return ValueEncoding(content_type=content_type, is_file=is_file or is_raw)


def _style_of(entry: JsonObject, default: str) -> ValueEncoding:
    """Return the style that a parameter, or an entry of a form's `encoding`, asks for."""
    if "type" in entry:  # Swagger 2
        collection = str(entry.get("collectionFormat"))
        return ValueEncoding(
            default, collection == "multi", _COLLECTION_FORMATS.get(collection, ",")
        )
    style = str(entry.get("style") or default)
    explode = entry.get("explode", style in ("form", "cookie")) is True
    return ValueEncoding(
        style, explode, _DELIMITERS.get(style, ","), entry.get("allowReserved") is True
    )
