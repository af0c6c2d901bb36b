"""The ways in which a look-up can single out a record, so that a request need not give its id."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Literal, NamedTuple

from misstep.core.errors import Location
from misstep.core.leaves import leaves, scalars
from misstep.core.values import Json, JsonObject
from misstep.generation.tools.lab import NAMING, Deed, Lab, Profile, clue_of
from misstep.generation.tools.lexicon import ID_WORDS, terms
from misstep.generation.tools.records import WRAPPERS, Record, is_table, own_fields
from misstep.generation.tools.values import is_filler

SORTS = ("source", "type", "kind", "category", "brand")
STATES = ("status", "state")
_TITLES = (*NAMING, "item", "product", "email", "hostname", "filename", "message")
_MOST_SCANNED = 6

Label = dict[Location, Json]


class Way(NamedTuple):
    # found: by its own details. pointed: another record holds its id. picked: from a list.
    how: Literal["found", "pointed", "picked"]
    deed: Deed
    path: str | None  # to the id, in JMESPath; None if no expression reaches it
    label: Label = {}  # what tells it from the others in the list
    field: str = ""  # the one that points at it
    scan: Sequence[Deed] = ()  # where the list has only ids, the look-ups that read each
    row: JsonObject = {}  # what the result says of it


async def ways_to(record: Record, lab: Lab, sought: Record | None = None) -> list[Way]:
    """`sought` is the part of the record that the task is really about, if there is one."""
    ways = []
    for tool in lab.tools.values():
        if record.kind in tool.shows and not (tool.spec.writes or tool.after):
            for deed in await _calls_near(record, tool, lab):
                if way := await way_in(deed, record, lab, sought):
                    ways.append(way)
    return ways


async def _calls_near(record: Record, tool: Profile, lab: Lab) -> list[Deed]:
    if any(clue_of(record, need) is None for need in tool.clues):
        return []
    near = list(
        dict.fromkeys([*record.owners, *(r for r in record.backlinks[:40] if not r.parent)])
    )
    if len(tool.refs) == 1:
        options = [{tool.refs[0].name: r} for r in near if r.kind in tool.refs[0].kinds][:2]
    else:
        fitting = {n.name: r for n in tool.refs for r in record.owners if r.kind in n.kinds}
        options = [fitting] * (len(fitting) == len(tool.refs))
    deeds = [await read(tool, records, lab, record if tool.clues else None) for records in options]
    return [deed for deed in deeds if deed.response.error is None]


async def read(
    tool: Profile,
    records: dict[str, Record],
    lab: Lab,
    about: Record | None = None,
    after: Deed | None = None,
) -> Deed:
    """The look-up of these records, with its other arguments as they once worked."""
    args = dict(tool.samples[0].args)
    for need in tool.needs:
        if need.name in records or (about and need in tool.clues):
            value = lab.value_for(need, records.get(need.name), about)
            args[need.name] = [value] if need.many else value
    return await lab.perform(tool, args, records, about, after.after if after else None)


async def details_of(
    record: Record, lab: Lab, after: Deed | None = None, must_exist: bool = True
) -> Deed | None:
    """The look-up that takes the record's id and tells about it."""
    for tool in lab.tools.values():
        need = tool.target
        if (
            tool.spec.writes
            or tool.clues
            or not need
            or record.kind not in need.kinds
            or tool.name.verb == "list"
        ):
            continue
        records = {n.name: r for n in tool.refs for r in record.owners if r.kind in n.kinds} | {
            need.name: record
        }
        if len(records) == len(tool.refs) and tool.name.terms[-1:] in (
            (),
            (need.kinds[0].split()[-1],),
        ):
            deed = await read(tool, records, lab, after=after)
            if isinstance(deed.response.value, dict) or not must_exist:
                return deed
    return None


async def way_in(deed: Deed, record: Record, lab: Lab, sought: Record | None = None) -> Way | None:
    value, noun = deed.response.value, record.kind.split()[-1]
    if isinstance(value, str) and value != record.id:
        return _in_text(deed, record, lab)
    for path, leaf in leaves(value):
        if leaf != record.id or isinstance(leaf, bool):
            continue
        holder = _at(value, path[:-1])
        if len(path) > 1 and is_table(table := _at(value, path[:-2])):
            if (
                _is_of_kind(path[:-2], noun, deed)
                and terms(str(path[-1]))[-1] in (*ID_WORDS, "name")
                and _is_own(path[-1], record)
            ):
                is_search = all(need.role == "query" for need in deed.tool.clues)
                return _picked(deed, table, path, holder) if is_search else None
        elif path and isinstance(holder, list):
            if _is_of_kind(path[:-1], noun, deed) and not any(
                isinstance(k, int) for k in path[:-1]
            ):
                return await _scanned(deed, record, path, lab, sought)
        elif path and path[-1] == record.value_of("name"):
            return Way("picked", deed, expression(path), {("name",): path[-1]})
        elif deed.about:
            return Way("found", deed, expression(path), row=holder if path else {})
        elif deed.records and len(path) == 1 and noun in terms(str(path[0])):
            return Way("pointed", deed, expression(path), field=str(path[0]))
    return None


def _is_own(key: str | int, record: Record) -> bool:
    parts = terms(str(key))
    return key == record.id_field or len(parts) == 1 or record.kind.split()[-1] in parts


def _is_of_kind(path: Location, noun: str, deed: Deed) -> bool:
    named = terms(str(path[-1])) if path else ()
    return noun in named or (noun in deed.tool.name.terms and (not named or named[-1] in WRAPPERS))


def _at(value: Json, path: Location) -> Json:
    for key in path:
        value = value[key]
    return value


def _picked(deed: Deed, table: Json, path: Location, row: JsonObject) -> Way | None:
    rows = list(table.values() if isinstance(table, dict) else table)
    label = label_of(own_fields(row), [own_fields(other) for other in rows if other is not row])
    if label is None:
        return None
    tests = " && ".join(f"{expression(key)[1:]}=={_raw(value)}" for key, value in label.items())
    rows_path = expression(path[:-2]) + (".* | " if isinstance(table, dict) else "")
    reach = f"{rows_path}[?{tests}] | [0]" if tests else f"{rows_path}[0]"
    return Way("picked", deed, reach + expression(path[-1:]), label, row=row)


async def _scanned(
    deed: Deed, record: Record, path: Location, lab: Lab, sought: Record | None
) -> Way | None:
    ids = _at(deed.response.value, path[:-1])
    if len(ids) == 1:
        return Way("picked", deed, expression(path))
    others = [r for key in ids for r in lab.atlas.by_id.get(key, ()) if r.kind == record.kind]
    scan = [found for other in others[:_MOST_SCANNED] if (found := await details_of(other, lab))]
    if len(scan) != len(ids) or record not in others or any(len(each.records) > 1 for each in scan):
        return None
    own = scan[others.index(record)].response.value
    rest = [each.response.value for each in scan if each.target is not record]
    label = label_of(own_fields(own), list(map(own_fields, rest)), loosely=False)
    for child in [sought] if sought in record.children else [] if label else record.children:
        name = child and child.value_of("name")
        if child and name in scalars(own) and name not in scalars(rest):
            label = {(child.kind, "holds"): name}
    return Way("picked", deed, expression(path), label, scan=scan) if label else None


def _in_text(deed: Deed, record: Record, lab: Lab) -> Way | None:
    text = deed.response.text
    if str(record.id) not in text or deed.records or deed.about:
        return None
    others = [r.fields for r in lab.atlas.kinds.get(record.kind, ()) if r is not record]
    label = label_of(record.fields, others, loosely=False)
    return (
        Way("picked", deed, None, label)
        if label and all(v in text for v in label.values())
        else None
    )


def label_of(own: Label, others: Sequence[Label], loosely: bool = True) -> Label | None:
    """The fields that a person would name it by, and that no other row shares."""
    words = {path: value for path, value in own.items() if _is_sayable(path, value)}
    for paths in _choices(words, loosely):
        label = {path: words[path] for path in paths}
        if not any(
            all(str(other.get(p)).casefold() == v.casefold() for p, v in label.items())
            for other in others
        ):
            return label
    return None if others else {}


def _choices(words: Label, loosely: bool) -> Iterator[Sequence[Location]]:
    for group in (_TITLES, SORTS, STATES):
        top = [path for path in words if len(path) == 1 and terms(str(path[0]))[-1] in group]
        yield from ([path] for path in sorted(top, key=lambda path: len(terms(str(path[0])))))
    traits = [
        path
        for path in words
        if len(path) == 2 and terms(str(path[0]))[-1] in ("option", "attribute", "spec")
    ][:6]
    for size in range(1, len(traits) + 1) if loosely else ():
        yield from combinations(traits, size)


def _is_sayable(path: Location, value: Json) -> bool:
    is_short = isinstance(value, str) and 0 < len(value) <= 60 and value.isprintable()
    return (
        is_short
        and not is_filler(value)
        and terms(str(path[-1]))[-1] not in ID_WORDS
        and '"' not in value
    )


def expression(path: Location) -> str:
    """A path as the JMESPath that follows a name."""
    return "".join(
        f"[{key}]"
        if isinstance(key, int)
        else f".{key}"
        if re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII)
        else f".{json.dumps(key)}"
        for key in path
    )


def _raw(text: str) -> str:
    if re.search(r"['\\]", text):
        return "`" + json.dumps(text).replace("`", "\\u0060") + "`"
    return f"'{text}'"
