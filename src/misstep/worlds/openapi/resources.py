"""Reading an OpenAPI document's paths as tables: `/sites/{site_id}/forms/{id}` is in `forms`."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec import Struct

from misstep.core.values import Json, JsonObject
from misstep.worlds.openapi.document import OpenApiDocument
from misstep.worlds.openapi.operations import PATH_PARAMETER, ApiOperation
from misstep.worlds.sampler import schema_type

_ID_FIELDS = ("id", "sid", "uuid")
_KEY_FIELDS = (*_ID_FIELDS, "key", "slug", "name")
_LIST_WRAPPERS = ("data", "items", "results", "value", "values", "records", "content", "entries")
_ROW_WRAPPERS = ("data", "result", "item")


class PathSegment(NamedTuple):
    """A name in a path, and the parameters that follow it."""

    name: str
    parameters: tuple[str, ...]


class ResourceTable(Struct):
    """One kind of resource, as the paths and responses describe it."""

    name: str
    schema: JsonObject = {}  # of a row, merged
    id_schema: Json = None  # as the path that takes an id has it
    id_parameter: str = "id"
    listed: bool = False  # some operation lists its rows
    created: bool = False  # some operation adds one
    parents: dict[str, PathSegment] = {}  # by the field that holds their id

    @property
    def fields(self) -> JsonObject:
        fields: JsonObject = self.schema.get("properties", {})
        return fields

    @property
    def id_field(self) -> str:
        return self.field_for(self.id_parameter) or _first_field(_ID_FIELDS, self.fields) or "id"

    def field_for(self, parameter: str) -> str | None:
        """Return the field that a path parameter names: `petId` and `id` stand for each other."""
        kind = fold_name(singular(self.name))
        short = fold_name(parameter).removeprefix(kind)
        return _first_field((parameter, short, kind + short), self.fields)

    def parent_field(self, parent: PathSegment) -> str:
        name = "_".join(parent.parameters)
        name = f"{singular(parent.name)}_{name}" if fold_name(name) in _KEY_FIELDS else name
        return find_spelling(name, [*self.parents, *self.fields]) or name

    def is_wrapper(self, key: str) -> bool:
        return key in _ROW_WRAPPERS or fold_name(key) == fold_name(singular(self.name))


class ResourceRoute(NamedTuple):
    """The table that an operation acts on, and the shape of its response.

    A `single` is the one thing of its kind under its parents.
    """

    shape: Literal["row", "rows", "single"]
    table: ResourceTable
    parents: tuple[PathSegment, ...]
    parameters: tuple[str, ...]  # those that name the row
    wrapper: str | None  # the field of the response that holds the row, or the list
    returns: JsonObject  # the schema of the row as this operation gives it, merged
    many: bool  # the response holds a list


class ApiResources:
    """A document's tables, and the route of each operation."""

    def __init__(self, document: OpenApiDocument, operations: Iterable[ApiOperation]) -> None:
        self.document = document
        self.tables: dict[str, ResourceTable] = {}
        # A GET of one row says best what a row looks like, so those come first.
        paths = [(operation, _path_segments(operation.path)) for operation in operations]
        paths.sort(key=lambda pair: (pair[0].method != "get", not pair[1][-1].parameters))
        self._with_ids = {steps[-1].name for _, steps in paths if steps[-1].parameters}
        self._shapes: dict[str, Literal["rows", "single"]] = {}
        self.routes = {op.spec.name: self._route(op, steps) for op, steps in paths}

    def _route(self, operation: ApiOperation, steps: list[PathSegment]) -> ResourceRoute:
        *above, last = steps
        response = self.document.merged(operation.returns, choose=True)
        wrapper, many = self._list_in(response, last)
        shape = "row" if last.parameters else self._shape(operation, last, many)
        name = last.name
        is_view = above and not above[-1].parameters and above[-1].name in self._with_ids
        if many and is_view and not operation.spec.writes and name not in self._with_ids:
            name = above[-1].name  # as in /pets/findByStatus
        elif shape == "single" and name in self._with_ids:
            name = f"{name}_current"
        table = self.tables.setdefault(name, ResourceTable(name))
        wrapper = wrapper if many else self._row_in(response, table)
        inner = self._merged(response["properties"][wrapper]) if wrapper else response
        returns = self._merged(inner.get("items")) if many else inner
        parents = tuple(step for step in above if step.parameters)
        route = ResourceRoute(shape, table, parents, last.parameters, wrapper, returns, many)
        _update_table(table, route, operation)
        return route

    def _merged(self, schema: Json) -> JsonObject:
        return self.document.merged(schema, choose=True)

    def _shape(
        self, operation: ApiOperation, last: PathSegment, many: bool
    ) -> Literal["rows", "single"]:
        """Return whether a path holds rows. Its first operation decides: its GET, if it has one."""
        gets_one = operation.method == "get" and not many
        collects = many or operation.method == "post" or last.name in self._with_ids
        is_rows = collects and not gets_one
        return self._shapes.setdefault(operation.path, "rows" if is_rows else "single")

    def _list_in(self, response: JsonObject, last: PathSegment) -> tuple[str | None, bool]:
        """Return the field that wraps the response's list of rows, and whether it has one."""
        if schema_type(response) == "array":
            return None, True
        fields = response["properties"]
        if last.parameters or _first_field(_ID_FIELDS, fields):
            return None, False
        lists = [
            key for key, schema in fields.items() if schema_type(self._merged(schema)) == "array"
        ]
        named = [
            key for key in lists if key in _LIST_WRAPPERS or fold_name(key) == fold_name(last.name)
        ]
        if named:
            return named[0], True
        is_envelope = len(lists) == 1 and len(fields) <= 4 and last.name in self._with_ids
        return (lists[0], True) if is_envelope else (None, False)

    def _row_in(self, response: JsonObject, table: ResourceTable) -> str | None:
        fields = response["properties"]
        if _first_field(_KEY_FIELDS, fields):
            return None
        wrappers = [key for key in fields if table.is_wrapper(key)]
        return next((k for k in wrappers if schema_type(self._merged(fields[k])) == "object"), None)


def fold_name(name: str) -> str:
    """Return a name in a form that `FriendlyName` and `friendly_name` share."""
    return re.sub(r"[\W_]", "", name).lower()


def singular(name: str) -> str:
    if name.endswith("ies"):
        return f"{name[:-3]}y"
    if name.endswith(("sses", "xes", "ches", "shes", "tuses")):
        return name[:-2]
    return name if name.endswith(("ss", "tus")) else name.removesuffix("s")


def find_spelling(name: str, among: Iterable[str]) -> str | None:
    """Return the name as it is spelled among these, if it is there."""
    names = list(among)
    return (
        name if name in names else next((n for n in names if fold_name(n) == fold_name(name)), None)
    )


def _first_field(names: Iterable[str], fields: JsonObject) -> str | None:
    return next((found for name in names if (found := find_spelling(name, fields))), None)


def _path_segments(path: str) -> list[PathSegment]:
    steps: list[PathSegment] = []
    for part in re.split(r"[/:]", re.sub(r"[?#].*|\.json$", "", path)):
        if found := PATH_PARAMETER.findall(part):
            last = steps.pop() if steps else PathSegment("items", ())
            steps.append(PathSegment(last.name, (*last.parameters, *found)))
        elif part:
            steps.append(PathSegment(re.sub(r"[^\w-]", "_", part), ()))
    return steps or [PathSegment("root", ())]


def _update_table(table: ResourceTable, route: ResourceRoute, operation: ApiOperation) -> None:
    if not table.fields and route.returns["properties"]:
        table.schema = route.returns
    if len(route.parameters) == 1 and table.id_schema is None:
        table.id_parameter = route.parameters[0]
        table.id_schema = operation.arguments[table.id_parameter].schema
    if route.shape == "rows":
        table.listed |= route.many and not operation.spec.writes
        table.created |= operation.method == "post" and operation.spec.writes
    table.parents |= {table.parent_field(parent): parent for parent in route.parents}
