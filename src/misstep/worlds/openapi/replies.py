"""The mock's rows, in the shape that an operation's response has."""

from collections.abc import Callable

from misstep.core.values import MISSING, Json, JsonObject
from misstep.worlds.openapi.document import mapping
from misstep.worlds.openapi.operations import Operation
from misstep.worlds.openapi.resources import Route, bare, singular
from misstep.worlds.openapi.samples import Sampler, kind_of

_COUNTS = ("total", "count", "totalcount", "totalresults")
_PAGING = ("next", "prev", "more", "cursor")

SamplerFor = Callable[[Json], Sampler]  # makes up the same values for the same subject


def reply(
    operation: Operation, route: Route, rows: list[JsonObject], total: int, sampler_for: SamplerFor
) -> Json:
    """`total` counts the rows on every page."""
    if operation.returns is None:
        if operation.example is not MISSING and not operation.spec.writes:
            return operation.example
        return rows[0] if rows and operation.method != "delete" else {"ok": True}
    if route.many:
        held = [_shown(row, route, sampler_for) for row in rows]
    else:
        held = _shown(rows[0] if rows else {}, route, sampler_for)
    if route.wrapper is None:
        return held
    envelope = sampler_for("envelope").value(operation.returns)
    return {**_last_page(envelope, total), route.wrapper: held}


def _shown(row: JsonObject, route: Route, sampler_for: SamplerFor) -> Json:
    schema, table = route.returns, route.table
    fields, is_object = schema["properties"], kind_of(schema) in ("object", "")
    if not fields and is_object:
        return row
    if not is_object and "value" in row:
        return row["value"]
    made = sampler_for(row.get(table.id_field)).value(schema, singular(table.name))
    if not is_object:
        return made
    made = mapping(made)  # a `default` or an `enum` need not be an object
    kept = {k: v for k, v in made.items() if k in schema["required"] or k not in table.fields}
    known = {**kept, **row}
    return {name: known[name] for name in fields if name in known}


def _last_page(envelope: Json, total: int) -> JsonObject:
    """Made-up paging fields would send an agent after pages that are not there."""
    page: JsonObject = {}
    for key, value in envelope.items() if isinstance(envelope, dict) else ():
        if any(word in bare(key) for word in _PAGING):
            value = False if isinstance(value, bool) else None
        elif isinstance(value, dict):
            value = _last_page(value, total)
        page[key] = total if bare(key) in _COUNTS and isinstance(value, int) else value
    return page
