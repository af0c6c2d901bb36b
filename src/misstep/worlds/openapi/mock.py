"""A stand-in for the service that a spec describes. Its tables are the episode's state."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import cached_property

from msgspec.structs import replace

from misstep.core.compare import differences
from misstep.core.errors import InputError, ToolError
from misstep.core.frozen import Snapshot, snapshot_of
from misstep.core.records import Actor
from misstep.core.state import open_state, seal
from misstep.core.values import JsonObject, digest
from misstep.core.world import Response, World, WorldKind, failed, returned
from misstep.worlds.openapi.document import Document
from misstep.worlds.openapi.exchange import Exchange, new_row
from misstep.worlds.openapi.operations import Operation
from misstep.worlds.openapi.resources import Resources, Table
from misstep.worlds.openapi.samples import Sampler
from misstep.worlds.source import Start, no_such_tool


class MockApi:
    """Its data depends on `seed` alone, so that tasks can name ids whatever the run's seed."""

    kind: WorldKind = "forkable"

    def __init__(
        self, document: Document, operations: Mapping[str, Operation], seed: int, rows: int
    ) -> None:
        self.document, self.operations, self.seed, self.rows = document, operations, seed, rows
        self.tools = {name: operation.spec for name, operation in operations.items()}
        self.fingerprint = digest([document.fingerprint, seed, rows])

    @cached_property
    def resources(self) -> Resources:
        return Resources(self.document, self.operations.values())

    @cached_property
    def seeded(self) -> Snapshot:
        """Each table that can be listed starts with a few rows; the rest start empty."""
        tables = self.resources.tables
        data = {name: self._rows(table) if table.listed else {} for name, table in tables.items()}
        for name, table in tables.items():
            for field, parent in table.parents.items():
                owners = list(data.get(parent.name, {}).values())
                for place, row in enumerate(data[name].values()):
                    if owners and field != table.id_field:
                        row[field] = owners[place % len(owners)][tables[parent.name].id_field]
                    elif field != table.id_field:
                        row.pop(field, None)  # it then shows under any parent
        return snapshot_of(data)

    def _rows(self, table: Table) -> JsonObject:
        samplers = (
            Sampler(self.document, f"{self.seed}/{table.name}/{n}") for n in range(self.rows)
        )
        rows = [new_row(table, sampler) for sampler in samplers]
        return {str(row[table.id_field]): row for row in rows}

    def open(self, start: Start) -> AbstractAsyncContextManager[World]:
        for name in self.seeded.keys() & start.state.keys():
            rows = start.state[name]
            if not isinstance(rows, Mapping) or not all(isinstance(r, dict) for r in rows.values()):
                raise InputError(f"{name} in the state is a table of the mock's: map ids to rows")
        return nullcontext(_MockWorld(self, start))


class _MockWorld:
    def __init__(self, api: MockApi, start: Start) -> None:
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
            exchange = Exchange(self.api.resources, operation, args, draft, str(self.api.seed))
            response = returned(exchange.run())
        except ToolError as error:
            return failed(str(error))
        self.state = seal(draft)
        return replace(response, changes=tuple(differences(before, self.state)))
