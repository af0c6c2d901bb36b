"""One request to the mock."""

from collections.abc import MutableMapping
from itertools import count

from misstep.core.errors import ToolError
from misstep.core.expressions import as_text
from misstep.core.shapes import as_list
from misstep.core.state import State
from misstep.core.values import MISSING, Json, JsonObject, digest, plain
from misstep.worlds.openapi.operations import Operation
from misstep.worlds.openapi.replies import reply
from misstep.worlds.openapi.resources import Resources, Step, Table, bare, singular, spelled
from misstep.worlds.openapi.samples import Sampler

_NAMING = ("name", "title", "email", "key", "slug")
_PAGE_SIZES = ("limit", "perpage", "pagesize", "maxresults", "top")
_ID_SPREAD = 10**6


def new_row(table: Table, sampler: Sampler) -> JsonObject:
    """A made-up row, with an id that the paths which take one will accept."""
    document = sampler.document
    given = table.id_schema if table.id_field not in table.fields else None
    schema = {
        **document.merged(table.id_schema, choose=True),
        **document.merged(given or table.fields.get(table.id_field), choose=True),
    }
    row = sampler.value(table.schema) if table.fields else {}
    row = plain(row) if isinstance(row, dict) else {}
    return {**row, table.id_field: sampler.scalar(schema, singular(table.name), _ID_SPREAD)}


class Exchange:
    """Raises `ToolError` where a service would answer 404 or 409."""

    def __init__(
        self, resources: Resources, operation: Operation, args: JsonObject, state: State, seed: str
    ) -> None:
        self.resources, self.operation, self.state, self.seed = resources, operation, state, seed
        self.route = resources.routes[operation.spec.name]
        self.table, self.args = self.route.table, plain(args)
        self.rows: MutableMapping[str, Json] = state[self.table.name]
        self.path = operation.given(self.args, "path")
        self.owners = {self.table.parent_field(p): self._owner(p) for p in self.route.parents}

    def run(self) -> Json:
        method, writes = self.operation.method, self.operation.spec.writes
        if self.route.shape != "rows":
            return self._reply(self._act_on_one(*self._address(), self._bodies()[0]))
        if not writes:
            return self._list() if self.route.many else self._reply([self._imagined(self.args)])
        if method == "delete":
            return self._reply([self.rows.pop(key) for key in self._matching()])
        stored = [self._store(body, must_be_new=method == "post") for body in self._bodies()]
        return self._reply(stored)

    def _sampler(self, *about: Json) -> Sampler:
        return Sampler(self.resources.document, digest([self.seed, self.table.name, *about]))

    def _value(self, parameters: tuple[str, ...]) -> Json:
        values = [self.path.get(name) for name in parameters]
        return values[0] if len(values) == 1 else "/".join(map(as_text, values))

    def _owner(self, parent: Step) -> Json:
        """A parent's id. The parent must exist, if the API has a way to create one."""
        value, table = self._value(parent.parameters), self.resources.tables.get(parent.name)
        if table is None or not table.created or len(parent.parameters) > 1:
            return value
        rows = self.state[table.name]
        if (key := _find(rows, table, parent.parameters[0], value, {})) is None:
            raise _not_found(table, value)
        return rows[key].get(table.id_field, value)

    def _address(self) -> tuple[str, Json]:
        """The field that names the row, and its value."""
        parameters = self.route.parameters
        if not parameters:
            return "", "/".join(map(as_text, self.owners.values())) or "current"
        named = self.table.field_for(parameters[0]) if len(parameters) == 1 else None
        return named or self.table.id_field, self._value(parameters)

    def _act_on_one(self, field: str, value: Json, body: JsonObject) -> list[JsonObject]:
        table, method = self.table, self.operation.method
        key = _find(self.rows, table, field, value, self.owners)
        # Where no call could have told the agent an id, or made the row, every id exists.
        is_open = len(self.route.parameters) != 1 or not (table.listed or table.created)
        makes = method in ("put", "post") and self.operation.spec.writes and not table.created
        if key is not None:
            row = self.rows[key]
        elif makes or (is_open and as_text(value) not in self.rows):
            key = self._free_key(value)
            row = {**self._imagined(value), **({field: value} if field else {}), **self.owners}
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

    def _imagined(self, about: Json) -> JsonObject:
        sampler = self._sampler(about, self.owners)
        row = new_row(self.table, sampler)
        return row if self.route.parameters else _without(row, self.table.id_field, self.table)

    def _free_key(self, value: Json) -> str:
        """Rows under different parents may share an id."""
        key = as_text(value)
        if self.rows.get(key) is None:
            return key
        return "/".join([*map(as_text, self.owners.values()), key])

    def _bodies(self) -> list[JsonObject]:
        """What the request says of each row, in the row's own spelling."""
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
        return {spelled(key, self.table.fields) or key: value for key, value in fields.items()}

    def _store(self, body: JsonObject, must_be_new: bool) -> JsonObject:
        field = self.table.id_field
        given = body.get(field)
        key = None if given is None else _find(self.rows, self.table, field, given, self.owners)
        if key is not None and must_be_new:
            raise ToolError(f"HTTP 409: {self.table.name} already has {as_text(given)}")
        if key is not None:
            row: JsonObject = {**self.rows[key], **body}
        else:
            row = {**self._fresh(body), **self.owners, **body}
            key = self._free_key(row[field])
        self.rows[key] = row
        return row

    def _fresh(self, body: JsonObject) -> JsonObject:
        """What the server adds to a new row.

        It follows from what names the row, so two rows made in either order leave the same state.
        """
        arguments = self.operation.arguments.values()
        fields = {spelled(a.name, self.table.fields): a for a in arguments if a.place == "field"}
        needed = [bare(argument.name) for argument in fields.values() if argument.required]
        naming = {k: v for k, v in body.items() if bare(k) in needed or bare(k).endswith(_NAMING)}
        for attempt in count():
            row = new_row(self.table, self._sampler(naming or body, self.owners, attempt))
            if as_text(row[self.table.id_field]) not in self.rows or attempt > len(self.rows):
                break
        for name, argument in fields.items():  # what the caller left out is not made up
            default = self.resources.document.resolved(argument.schema).get("default")
            if name and name != self.table.id_field:
                row = _without(row, name, self.table) if default is None else {**row, name: default}
        return row

    def _matching(self) -> list[str]:
        """The rows under these parents that the query's filters let through."""
        query = self.operation.given(self.args, "query") | self.operation.given(self.args, "field")
        filters = {spelled(name, self.table.fields): value for name, value in query.items()}
        return [
            key
            for key, row in self.rows.items()
            if row is not None
            and _belongs(row, self.owners)
            and all(_shares(row.get(field), value) for field, value in filters.items() if field)
        ]

    def _list(self) -> Json:
        keys = self._matching()
        query = self.operation.given(self.args, "query").items()
        numbers = {bare(name): max(0, value) for name, value in query if isinstance(value, int)}
        size = next((numbers[name] for name in _PAGE_SIZES if numbers.get(name)), len(keys))
        first = numbers.get("offset") or max(0, numbers.get("page", 1) - 1) * size
        return self._reply([self.rows[key] for key in keys[first : first + size]], len(keys))

    def _reply(self, rows: list[JsonObject], total: int | None = None) -> Json:
        total = len(rows) if total is None else total
        return reply(self.operation, self.route, rows, total, self._sampler)


def _find(
    rows: MutableMapping[str, Json], table: Table, name: str, value: Json, owners: JsonObject
) -> str | None:
    """The key of the row that has this id, or this value in the field that `name` means."""
    text = as_text(value)
    if (row := rows.get(text)) is not None and _belongs(row, owners):
        return text
    field = (name and table.field_for(name)) or table.id_field
    fitting = (k for k, row in rows.items() if row and as_text(row.get(field)) == text)
    return next((key for key in fitting if _belongs(rows[key], owners)), None)


def _belongs(row: JsonObject, owners: JsonObject) -> bool:
    return all(as_text(row.get(field, owner)) == as_text(owner) for field, owner in owners.items())


def _shares(held: Json, wanted: Json) -> bool:
    return not set(map(as_text, as_list(held))).isdisjoint(map(as_text, as_list(wanted)))


def _without(row: JsonObject, name: str, table: Table) -> JsonObject:
    required = name in table.schema.get("required", ())
    return row if required else {key: value for key, value in row.items() if key != name}


def _not_found(table: Table, value: Json) -> ToolError:
    return ToolError(f"HTTP 404: {table.name} has no {as_text(value)}")
