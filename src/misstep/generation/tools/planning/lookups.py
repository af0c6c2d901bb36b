"""The ways in which a look-up can single out a record, so that a request need not give its id."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import combinations
from operator import getitem
from typing import Literal, NamedTuple

from misstep.core.errors import Location
from misstep.core.leaves import leaves, scalars
from misstep.core.values import Json, JsonObject
from misstep.generation.plans import jmespath_of
from misstep.generation.tools.names import ID_LIKE, SORTS, STATUSES, TITLES, last_term, terms
from misstep.generation.tools.probing.lab import Lab
from misstep.generation.tools.probing.profiles import Probe, Profile, search_value
from misstep.generation.tools.probing.records import Record
from misstep.generation.tools.probing.results import (
    ENVELOPES,
    Fields,
    is_filler,
    is_table,
    own_fields,
    rows_of,
)
from misstep.worlds.memory import Moment

_NAMING = (*TITLES, "item", "product", "email", "hostname", "filename", "message")
_TRAIT_HOLDERS = ("option", "attribute", "spec")
_MOST_SCANNED = 6


class Finder(NamedTuple):
    """A look-up that leads to a record."""

    # search: by its own details. pointer: another record holds its id. list: it is picked from one.
    how: Literal["search", "pointer", "list"]
    probe: Probe
    path: str | None  # to the id in the result, in JMESPath; None if no expression reaches it
    label: Fields = {}  # what tells it from the others in the list
    holding: str = ""  # or else the name of a part that it alone has
    scan: Sequence[Probe] = ()  # where the list has only ids, the look-ups that read each
    pointer: str = ""  # the field that holds its id
    row: JsonObject = {}  # what the result says of it


async def finders_of(record: Record, lab: Lab, part: Record | None = None) -> list[Finder]:
    """`part` is the part of the record that the task is really about, if there is one."""
    finders = []
    for tool in [
        each for each in lab.tools.values() if record.kind in each.shows and each.is_lookup
    ]:
        for records in _starting_points(record, tool):
            probe = await lab.look_up(tool, records, record if tool.search_parameters else None)
            if probe.response.error is None and (
                found := await finder_in(probe, record, lab, part)
            ):
                finders.append(found)
    return finders


def _starting_points(record: Record, tool: Profile) -> list[dict[str, Record]]:
    """The records to give the tool, for each call of it that may show this one."""
    if any(search_value(record, parameter) is None for parameter in tool.search_parameters):
        return []
    if len(tool.record_parameters) == 1:
        pointing = [other for other in record.backlinks[:40] if not other.parent]
        near = dict.fromkeys([*record.owners, *pointing])
        return [records for other in near if (records := tool.fill([other]))][:2]
    records = tool.fill(record.owners)
    return [records] if tool.is_filled_by(records) else []


async def details_of(
    record: Record, lab: Lab, at: Moment | None = None, must_exist: bool = True
) -> Probe | None:
    """The look-up that takes the record's id and tells about it."""
    for tool in lab.tools.values():
        if tool.target and record.kind in tool.target.kinds and _tells_about_target(tool):
            records = tool.fill(record.owners) | {tool.target.key: record}
            if tool.is_filled_by(records):
                probe = await lab.look_up(tool, records, at=at)
                if isinstance(probe.result, dict) or not must_exist:
                    return probe
    return None


def _tells_about_target(tool: Profile) -> bool:
    if tool.writes or tool.search_parameters or tool.name.verb == "list" or not tool.target:
        return False
    return not tool.name.terms or tool.name.terms[-1] == tool.target.kinds[0].split()[-1]


async def finder_in(
    probe: Probe, record: Record, lab: Lab, part: Record | None = None
) -> Finder | None:
    """How this look-up's result singles out the record, if it does."""
    result = probe.result
    if isinstance(result, str) and result != record.id:
        return _in_text(probe, record, lab)
    for path, leaf in leaves(result):
        if leaf != record.id or isinstance(leaf, bool):
            continue
        holder = _at(result, path[:-1])
        if len(path) > 1 and is_table(_at(result, path[:-2])):
            if _lists_its_kind(path[:-2], record, probe) and _is_own_id(str(path[-1]), record):
                return _in_table(probe, path)
        elif path and isinstance(holder, list):
            is_only_list = not any(isinstance(key, int) for key in path[:-1])
            if is_only_list and _lists_its_kind(path[:-1], record, probe):
                return await _among_ids(probe, record, path, lab, part)
        elif path and path[-1] == record.value_of("name"):  # in a map of names to ids
            return Finder("list", probe, jmespath_of(path), {("name",): path[-1]})
        elif probe.sought:
            return Finder("search", probe, jmespath_of(path), row=holder if path else {})
        elif probe.records and len(path) == 1 and record.noun in terms(str(path[0])):
            return Finder("pointer", probe, jmespath_of(path), pointer=str(path[0]))
    return None


def _at(value: Json, path: Location) -> Json:
    return reduce(getitem, path, value)


def _lists_its_kind(path: Location, record: Record, probe: Probe) -> bool:
    """Whether the list at this path is named for the record's kind, or else its tool is."""
    named = terms(str(path[-1])) if path else ()
    is_unnamed = not named or named[-1] in ENVELOPES
    return record.noun in named or (is_unnamed and probe.tool.name.terms[-1:] == (record.noun,))


def _is_own_id(field: str, record: Record) -> bool:
    parts = terms(field)
    is_own = field == record.id_field or len(parts) == 1 or record.noun in parts
    return is_own and parts[-1] in (*ID_LIKE, "name")


def _in_table(probe: Probe, path: Location) -> Finder | None:
    if any(parameter.role != "query" for parameter in probe.tool.search_parameters):
        return None  # the request would have to state those filters too
    table, row = _at(probe.result, path[:-2]), _at(probe.result, path[:-1])
    label = _label(
        own_fields(row), [own_fields(other) for other in rows_of(table) if other is not row]
    )
    if label is None:
        return None
    rows = jmespath_of(path[:-2]) + (".* | " if isinstance(table, dict) else "")
    tests = [f"{jmespath_of(key)[1:]}=={_jmespath_text(value)}" for key, value in label.items()]
    first = f"[?{' && '.join(tests)}] | [0]" if tests else "[0]"
    return Finder("list", probe, rows + first + jmespath_of(path[-1:]), label, row=row)


async def _among_ids(
    probe: Probe, record: Record, path: Location, lab: Lab, part: Record | None
) -> Finder | None:
    """A list of bare ids, each of which must be looked up to tell them apart."""
    ids = _at(probe.result, path[:-1])
    if len(ids) == 1:
        return Finder("list", probe, jmespath_of(path))
    listed = [r for key in ids for r in lab.index.with_id(key) if r.kind == record.kind]
    scan = [found for each in listed[:_MOST_SCANNED] if (found := await details_of(each, lab))]
    if len(scan) != len(ids) or record not in listed or any(len(each.records) > 1 for each in scan):
        return None
    own = scan[listed.index(record)].result
    others = [each.result for each in scan if each.target is not record]
    label = _label(own_fields(own), list(map(own_fields, others)), by_traits=False)
    is_about_part = part in record.children
    parts = [child for child in record.children if child is part or not (is_about_part or label)]
    for name in (child.value_of("name") for child in parts):
        if name in scalars(own) and name not in scalars(others):
            return Finder("list", probe, jmespath_of(path), holding=name, scan=scan)
    return Finder("list", probe, jmespath_of(path), label, scan=scan) if label else None


def _in_text(probe: Probe, record: Record, lab: Lab) -> Finder | None:
    text = probe.response.text
    if str(record.id) not in text or probe.records or probe.sought:
        return None
    others = [other.fields for other in lab.index.of_kind(record.kind) if other is not record]
    label = _label(record.fields, others, by_traits=False)
    if label and all(value in text for value in label.values()):
        return Finder("list", probe, None, label)
    return None


def _label(own: Fields, others: Sequence[Fields], by_traits: bool = True) -> Fields | None:
    """The fields that a person would name a row by, and that no other row shares."""
    sayable = {path: value for path, value in own.items() if _is_sayable(path, value)}
    for paths in _possible_labels(list(sayable), by_traits):
        label = {path: sayable[path] for path in paths}
        if not any(_has(other, label) for other in others):
            return label
    return None if others else {}


def _has(row: Fields, label: Fields) -> bool:
    return all(str(row.get(path)).casefold() == text.casefold() for path, text in label.items())


def _possible_labels(paths: Sequence[Location], by_traits: bool) -> Iterator[Sequence[Location]]:
    """The most natural first: a name, a sort, a status, and then traits such as colour and size."""
    for group in (_NAMING, SORTS, STATUSES):
        fitting = [path for path in paths if len(path) == 1 and last_term(path[0]) in group]
        yield from ([path] for path in sorted(fitting, key=lambda path: len(terms(str(path[0])))))
    if by_traits:
        traits = [p for p in paths if len(p) == 2 and last_term(p[0]) in _TRAIT_HOLDERS][:6]
        for size in range(1, len(traits) + 1):
            yield from combinations(traits, size)


def _is_sayable(path: Location, value: Json) -> bool:
    if not isinstance(value, str) or is_filler(value) or last_term(path[-1]) in ID_LIKE:
        return False
    return 0 < len(value) <= 60 and value.isprintable() and '"' not in value


def _jmespath_text(text: str) -> str:
    if re.search(r"['\\]", text):
        return "`" + json.dumps(text).replace("`", "\\u0060") + "`"
    return f"'{text}'"
