"""A mock of the service that an OpenAPI document describes. Its tables are the episode's state."""

from collections.abc import Callable, Mapping, MutableMapping
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import cached_property
from itertools import count

from msgspec.structs import replace

from misstep.core.compare import differences
from misstep.core.errors import InputError, ToolError
from misstep.core.records import Actor
from misstep.core.state import Snapshot, State, commit_state, open_state, snapshot_of
from misstep.core.validation import as_list
from misstep.core.values import MISSING, Json, JsonObject, digest, to_plain
from misstep.core.world import (
    Response,
    World,
    WorldKind,
    WorldStart,
    error_response,
    no_such_tool,
    success_response,
)
from misstep.plans.expressions import as_text
from misstep.worlds.openapi.document import OpenApiDocument, dict_or_empty
from misstep.worlds.openapi.operations import ApiOperation
from misstep.worlds.openapi.resources import (
    ApiResources,
    PathSegment,
    ResourceRoute,
    ResourceTable,
    find_spelling,
    fold_name,
    singular,
)
from misstep.worlds.sampler import SchemaSampler, schema_type

_NAMING_FIELDS = ("name", "title", "email", "key", "slug")
_PAGE_SIZES = ("limit", "perpage", "pagesize", "maxresults", "top")
MAX_ROWS = 1000  # that a mock may start with, in each collection
_ID_SPREAD = 10**6

_COUNT_FIELDS = ("total", "count", "totalcount", "totalresults")
_PAGING_WORDS = ("next", "prev", "more", "cursor")

SamplerFor = Callable[[Json], SchemaSampler]  # makes up the same values for the same subject


class MockApi:
    """An OpenAPI document as a tool source, with made-up data.

    The data depends on `seed` alone, so that tasks can name ids whatever the run's seed.
    """

    kind: WorldKind = "forkable"
    shows_all_state = True

    def __init__(
        self,
        document: OpenApiDocument,
        operations: Mapping[str, ApiOperation],
        seed: int,
        rows: int,
    ) -> None:
        self.document, self.operations, self.seed, self.rows = document, operations, seed, rows
        self.tools = {name: operation.spec for name, operation in operations.items()}
        self.fingerprint = digest([document.fingerprint, seed, rows])

    @cached_property
    def resources(self) -> ApiResources:
        return ApiResources(self.document, self.operations.values())

    @cached_property
    def seeded(self) -> Snapshot:
        """The starting state: a few rows in each table that can be listed, and none in the rest."""
        tables = self.resources.tables
        data = {name: self._rows(table) if table.listed else {} for name, table in tables.items()}
        for name, table in tables.items():
            for field, parent in table.parents.items():
                parent_ids = list(data.get(parent.name, {}).values())
                for place, row in enumerate(data[name].values()):
                    if parent_ids and field != table.id_field:
                        row[field] = parent_ids[place % len(parent_ids)][
                            tables[parent.name].id_field
                        ]
                    elif field != table.id_field:
                        row.pop(field, None)  # it then shows under any parent
        return snapshot_of(data)

    def _rows(self, table: ResourceTable) -> JsonObject:
        samplers = (
            self.document.sampler(f"{self.seed}/{table.name}/{n}") for n in range(self.rows)
        )
        rows = [_new_row(self.document, table, sampler) for sampler in samplers]
        return {str(row[table.id_field]): row for row in rows}

    def open(self, start: WorldStart) -> AbstractAsyncContextManager[World]:
        for name in self.seeded.keys() & start.state.keys():
            rows = start.state[name]
            if not isinstance(rows, Mapping) or not all(isinstance(r, dict) for r in rows.values()):
                raise InputError(f"{name} in the state is a table of the mock's: map ids to rows")
        return nullcontext(_MockApiWorld(self, start))


class _MockApiWorld:
    """One episode's copy of the mock's tables."""

    def __init__(self, api: MockApi, start: WorldStart) -> None:
        self.api, self.tools, self.clock = api, api.tools, start.clock
        self.state: Snapshot = {**api.seeded, **start.state}

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        operation = self.api.operations.get(tool)
        if operation is None or actor != "agent":
            return no_such_tool(tool)
        if refusal := operation.refusal(args):
            return refusal
        before = self.state
        draft = open_state(before, self.clock, "", shared=not operation.spec.writes)
        try:
            request = MockRequest(self.api.resources, operation, args, draft, str(self.api.seed))
            response = success_response(request.run())
        except ToolError as error:
            return error_response(str(error))
        self.state = commit_state(draft)
        return replace(response, changes=tuple(differences(before, self.state)))


class MockRequest:
    """One request to the mock. It raises `ToolError` where a service would answer 404 or 409."""

    def __init__(
        self,
        resources: ApiResources,
        operation: ApiOperation,
        args: JsonObject,
        state: State,
        seed: str,
    ) -> None:
        self.resources, self.operation, self.state, self.seed = resources, operation, state, seed
        self.route = resources.routes[operation.spec.name]
        self.table, self.args = self.route.table, to_plain(args)
        self.rows: MutableMapping[str, Json] = state[self.table.name]
        self.path = operation.given(self.args, "path")
        self.parent_ids = {
            self.table.parent_field(p): self._parent_id(p) for p in self.route.parents
        }

    def run(self) -> Json:
        method, writes = self.operation.method, self.operation.spec.writes
        if self.route.shape != "rows":
            return self._reply(self._act_on_row(*self._row_address(), self._bodies()[0]))
        if not writes:
            return self._list() if self.route.many else self._reply([self._sampled_row(self.args)])
        if method == "delete":
            return self._reply([self.rows.pop(key) for key in self._matching()])
        stored = [self._store(body, must_be_new=method == "post") for body in self._bodies()]
        return self._reply(stored)

    def _sampler(self, *about: Json) -> SchemaSampler:
        return self.resources.document.sampler(digest([self.seed, self.table.name, *about]))

    def _value(self, parameters: tuple[str, ...]) -> Json:
        values = [self.path.get(name) for name in parameters]
        return values[0] if len(values) == 1 else "/".join(map(as_text, values))

    def _parent_id(self, parent: PathSegment) -> Json:
        """Return a parent's id. The parent must exist, if the API has a way to create one."""
        value, table = self._value(parent.parameters), self.resources.tables.get(parent.name)
        if table is None or not table.created or len(parent.parameters) > 1:
            return value
        rows = self.state[table.name]
        if (key := _find_row(rows, table, parent.parameters[0], value, {})) is None:
            raise _not_found(table, value)
        return rows[key].get(table.id_field, value)

    def _row_address(self) -> tuple[str, Json]:
        """Return the field that names the row, and its value."""
        parameters = self.route.parameters
        if not parameters:
            return "", "/".join(map(as_text, self.parent_ids.values())) or "current"
        named = self.table.field_for(parameters[0]) if len(parameters) == 1 else None
        return named or self.table.id_field, self._value(parameters)

    def _act_on_row(self, field: str, value: Json, body: JsonObject) -> list[JsonObject]:
        table, method = self.table, self.operation.method
        key = _find_row(self.rows, table, field, value, self.parent_ids)
        # Where no call could have told the agent an id, or made the row, every id exists.
        is_open = len(self.route.parameters) != 1 or not (table.listed or table.created)
        makes = method in ("put", "post") and self.operation.spec.writes and not table.created
        if key is not None:
            row = self.rows[key]
        elif makes or (is_open and as_text(value) not in self.rows):
            key = self._free_key(value)
            row = {
                **self._sampled_row(value),
                **({field: value} if field else {}),
                **self.parent_ids,
            }
        else:
            raise _not_found(table, value)
        if method == "delete" and is_open:
            self.rows[key] = None  # remembers that it is gone, where any id would exist
        elif method == "delete":
            del self.rows[key]
        elif self.operation.spec.writes:
            same_id = {field: row.get(field, value)} if field else {}
            row = self.rows[key] = {**row, **body, **same_id}
        return [row]

    def _sampled_row(self, about: Json) -> JsonObject:
        sampler = self._sampler(about, self.parent_ids)
        row = _new_row(self.resources.document, self.table, sampler)
        return (
            row
            if self.route.parameters
            else _without_optional(row, self.table.id_field, self.table)
        )

    def _free_key(self, value: Json) -> str:
        """Return an unused key for a row with this id, which rows under other parents may share."""
        key = as_text(value)
        if self.rows.get(key) is None:
            return key
        return "/".join([*map(as_text, self.parent_ids.values()), key])

    def _bodies(self) -> list[JsonObject]:
        """Return what the request says of each row, in the row's own spelling."""
        body = self.operation.body(self.args)
        query = self.operation.given(self.args, "query") if self.operation.spec.writes else {}
        is_batch = isinstance(body, list) and body and self.route.shape == "rows"
        items = body if is_batch else [body]
        return [self._respelled({**query, **self._fields_in(item)}) for item in items]

    def _fields_in(self, body: Json) -> JsonObject:
        if not isinstance(body, dict):
            return {} if body is MISSING else {"value": body}
        if len(body) == 1:
            ((key, inner),) = body.items()
            if self.table.is_wrapper(key) and key not in self.table.fields:
                return inner if isinstance(inner, dict) else body
        return body

    def _respelled(self, fields: JsonObject) -> JsonObject:
        return {
            find_spelling(key, self.table.fields) or key: value for key, value in fields.items()
        }

    def _store(self, body: JsonObject, must_be_new: bool) -> JsonObject:
        field = self.table.id_field
        given = body.get(field)
        key = (
            None
            if given is None
            else _find_row(self.rows, self.table, field, given, self.parent_ids)
        )
        if key is not None and must_be_new:
            raise ToolError(f"HTTP 409: {self.table.name} already has {as_text(given)}")
        if key is not None:
            row: JsonObject = {**self.rows[key], **body}
        else:
            row = {**self._new_row_defaults(body), **self.parent_ids, **body}
            key = self._free_key(row[field])
        self.rows[key] = row
        return row

    def _new_row_defaults(self, body: JsonObject) -> JsonObject:
        """Return what the server adds to a new row.

        It follows from what names the row, so two rows made in either order leave the same state.
        """
        arguments = self.operation.arguments.values()
        fields = {
            find_spelling(a.name, self.table.fields): a for a in arguments if a.place == "field"
        }
        needed = [fold_name(argument.name) for argument in fields.values() if argument.required]
        naming = {
            k: v
            for k, v in body.items()
            if fold_name(k) in needed or fold_name(k).endswith(_NAMING_FIELDS)
        }
        for attempt in count():
            row = _new_row(
                self.resources.document,
                self.table,
                self._sampler(naming or body, self.parent_ids, attempt),
            )
            if as_text(row[self.table.id_field]) not in self.rows or attempt > len(self.rows):
                break
        for name, argument in fields.items():  # what the caller left out is not made up
            default = self.resources.document.resolved(argument.schema).get("default")
            if name and name != self.table.id_field:
                row = (
                    _without_optional(row, name, self.table)
                    if default is None
                    else {**row, name: default}
                )
        return row

    def _matching(self) -> list[str]:
        """Return the keys of the rows under these parents that pass the query's filters."""
        query = self.operation.given(self.args, "query") | self.operation.given(self.args, "field")
        filters = {find_spelling(name, self.table.fields): value for name, value in query.items()}
        return [
            key
            for key, row in self.rows.items()
            if row is not None
            and _has_parents(row, self.parent_ids)
            and all(_overlaps(row.get(field), value) for field, value in filters.items() if field)
        ]

    def _list(self) -> Json:
        keys = self._matching()
        query = self.operation.given(self.args, "query").items()
        numbers = {
            fold_name(name): max(0, value) for name, value in query if isinstance(value, int)
        }
        size = next((numbers[name] for name in _PAGE_SIZES if numbers.get(name)), len(keys))
        first = numbers.get("offset") or max(0, numbers.get("page", 1) - 1) * size
        return self._reply([self.rows[key] for key in keys[first : first + size]], len(keys))

    def _reply(self, rows: list[JsonObject], total: int | None = None) -> Json:
        total = len(rows) if total is None else total
        return _shape_response(self.operation, self.route, rows, total, self._sampler)


def _new_row(document: OpenApiDocument, table: ResourceTable, sampler: SchemaSampler) -> JsonObject:
    """Return a made-up row, with an id that the paths which take one will accept."""
    given = table.id_schema if table.id_field not in table.fields else None
    schema = {
        **document.merged(table.id_schema, choose=True),
        **document.merged(given or table.fields.get(table.id_field), choose=True),
    }
    row = sampler.value(table.schema) if table.fields else {}
    row = to_plain(row) if isinstance(row, dict) else {}
    return {**row, table.id_field: sampler.scalar(schema, singular(table.name), _ID_SPREAD)}


def _find_row(
    rows: MutableMapping[str, Json],
    table: ResourceTable,
    name: str,
    value: Json,
    parent_ids: JsonObject,
) -> str | None:
    """Return the key of the row that has this id, or this value in the field that `name` means."""
    text = as_text(value)
    if (row := rows.get(text)) is not None and _has_parents(row, parent_ids):
        return text
    field = (name and table.field_for(name)) or table.id_field
    fitting = (k for k, row in rows.items() if row and as_text(row.get(field)) == text)
    return next((key for key in fitting if _has_parents(rows[key], parent_ids)), None)


def _has_parents(row: JsonObject, parent_ids: JsonObject) -> bool:
    return all(
        as_text(row.get(field, parent_id)) == as_text(parent_id)
        for field, parent_id in parent_ids.items()
    )


def _overlaps(held: Json, wanted: Json) -> bool:
    return not set(map(as_text, as_list(held))).isdisjoint(map(as_text, as_list(wanted)))


def _without_optional(row: JsonObject, name: str, table: ResourceTable) -> JsonObject:
    required = name in table.schema.get("required", ())
    return row if required else {key: value for key, value in row.items() if key != name}


def _not_found(table: ResourceTable, value: Json) -> ToolError:
    return ToolError(f"HTTP 404: {table.name} has no {as_text(value)}")


def _shape_response(
    operation: ApiOperation,
    route: ResourceRoute,
    rows: list[JsonObject],
    total: int,
    sampler_for: SamplerFor,
) -> Json:
    """Return rows in the shape of an operation's response. `total` counts those on every page."""
    if operation.returns is None:
        if operation.example is not MISSING and not operation.spec.writes:
            return operation.example
        return rows[0] if rows and operation.method != "delete" else {"ok": True}
    if route.many:
        held = [_shape_row(row, route, sampler_for) for row in rows]
    else:
        held = _shape_row(rows[0] if rows else {}, route, sampler_for)
    if route.wrapper is None:
        return held
    envelope = sampler_for("envelope").value(operation.returns)
    return {**_as_last_page(envelope, total), route.wrapper: held}


def _shape_row(row: JsonObject, route: ResourceRoute, sampler_for: SamplerFor) -> Json:
    schema, table = route.returns, route.table
    fields, is_object = schema["properties"], schema_type(schema) in ("object", "")
    if not fields and is_object:
        return row
    if not is_object and "value" in row:
        return row["value"]
    made = sampler_for(row.get(table.id_field)).value(schema, singular(table.name))
    if not is_object:
        return made
    made = dict_or_empty(made)  # a `default` or an `enum` need not be an object
    kept = {k: v for k, v in made.items() if k in schema["required"] or k not in table.fields}
    known = {**kept, **row}
    return {name: known[name] for name in fields if name in known}


def _as_last_page(envelope: Json, total: int) -> JsonObject:
    """Return the envelope with no next page, or an agent would ask for pages that don't exist."""
    page: JsonObject = {}
    for key, value in envelope.items() if isinstance(envelope, dict) else ():
        if any(word in fold_name(key) for word in _PAGING_WORDS):
            value = False if isinstance(value, bool) else None
        elif isinstance(value, dict):
            value = _as_last_page(value, total)
        page[key] = total if fold_name(key) in _COUNT_FIELDS and isinstance(value, int) else value
    return page
