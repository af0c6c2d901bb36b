"""Naming a record in a task: by its id, or by what a look-up can find it from."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from misstep.core.errors import Location
from misstep.core.values import Json, JsonObject, scalars
from misstep.generate.draft import UnusableTask
from misstep.generate.tools.names import TITLE_WORDS, last_term
from misstep.generate.tools.probing import ToolProber
from misstep.generate.tools.profiles import ProbeCall, search_value
from misstep.generate.tools.records import DataRecord, is_mock_value, is_table, table_rows
from misstep.generate.tools.task_draft import TaskDraft
from misstep.generate.tools.wording import quoted
from misstep.plans.expressions import jmespath_of
from misstep.text.words import field_phrase

NAME_WORDS = (*TITLE_WORDS, "item", "product", "email", "hostname", "filename")


class Table(NamedTuple):
    """The rows at one place in a result."""

    path: Location
    rows: list[JsonObject]
    is_keyed: bool  # it is an object of rows, and no list


def tables_in(result: Json) -> Iterator[Table]:
    """Yield the result if it is a table, or else each of its fields that is one."""
    if is_table(result):
        yield Table((), table_rows(result), isinstance(result, dict))
    elif isinstance(result, dict):
        for key, inner in result.items():
            if is_table(inner):
                yield Table((key,), table_rows(inner), isinstance(inner, dict))


def row_of(record: DataRecord, table: Table) -> JsonObject | None:
    """Return the table's row for the record."""
    own = (r for r in table.rows if _id_key(record, r))
    return next(own, None)


def _id_key(record: DataRecord, row: JsonObject) -> str:
    keys = (record.id_field, "id", f"{record.noun}_id")
    return next((key for key in keys if key in row and str(row[key]) == str(record.id)), "")


async def name_records(
    probe: ProbeCall, draft: TaskDraft, prober: ToolProber, describe: bool
) -> None:
    """Say who the user is. With `describe`, leave the call's records to be looked up by name."""
    draft.add_sign_in(probe)
    people = {each for r in probe.records.values() if (each := prober.owner_of([r]))}
    if draft.speaker and people - {draft.speaker} and draft.speaker.is_person:
        raise UnusableTask("one user would be acting for another")
    if draft.speaker is None and len(people) == 1:
        (user,) = people
        if describe or prober.has_policy or user in probe.records.values():
            await _introduce(user, probe, draft, prober)
    draft.find_speaker_for(probe)
    for parameter in probe.parameters if describe else ():
        record = probe.records.get(parameter.key)
        if record and not (parameter.key_field or record in draft.described or record.is_person):
            await _describe(record, probe, draft, prober)


async def _introduce(
    user: DataRecord, probe: ProbeCall, draft: TaskDraft, prober: ToolProber
) -> None:
    """Have the user give details by which a look-up finds them, if one does."""
    for tool in prober.least_used():
        searched = tool.search_parameters if tool.is_lookup and tool is not probe.tool else []
        if not searched or tool.record_parameters or tool.setup or tool.is_setup:
            continue
        if all(p.role == "text" and search_value(user, p) is not None for p in searched):
            found = await prober.look_up(tool, {}, user)
            if found.error is None and user.id in scalars(found.result):
                draft.introduce(user, {p.name: found.values[p.key] for p in searched})
                draft.finder = found
                return


async def _describe(
    record: DataRecord, probe: ProbeCall, draft: TaskDraft, prober: ToolProber
) -> None:
    """Name the record by a field that sets it apart in a look-up's list, and add that look-up."""
    if record.is_path or record.id_field == "name":
        return
    for tool in prober.least_used():
        if not tool.is_lookup or record.kind not in tool.returned_kinds or tool is probe.tool:
            continue
        records = tool.assign_records(record.owners)
        is_searchable = all(
            p.role == "query" and search_value(record, p) for p in tool.search_parameters
        )
        if not (tool.has_all_records(records) and is_searchable):
            continue
        listing = await prober.look_up(tool, records, record, probe.user)
        for table in tables_in(listing.result):
            if (row := row_of(record, table)) and (name := _unique_name_field(row, table)):
                whose = "my" if draft.speaker in record.owners else "the"
                words = f"{whose} {record.kind} with the {field_phrase(name)} {quoted(row[name])}"
                where = [draft.name_of(r) for r in records.values() if r is not draft.speaker]
                draft.described[record] = " in ".join([words, *where])
                draft.stated.append(row[name])
                step = draft.add(listing)
                if not tool.search_parameters:  # or the agent's list may be another
                    draft.id_sources[record] = step + _selection(record, row, name, table)
                return


def _unique_name_field(row: JsonObject, table: Table) -> str:
    """Return a field that names the row, and whose value no other row has."""
    for name, value in row.items():
        is_plain = isinstance(value, str) and value.isprintable() and 0 < len(value) <= 60
        if last_term(name) in NAME_WORDS and is_plain and not is_mock_value(value):
            same = [each for each in table.rows if str(each.get(name)).lower() == value.lower()]
            if len(same) == 1:
                return name
    return ""


def _selection(record: DataRecord, row: JsonObject, name: str, table: Table) -> str:
    """Return the JMESPath that picks the record's id out of a result."""
    text = row[name]
    literal = f"'{text}'"
    if re.search(r"['\\]", text):
        literal = "`" + json.dumps(text).replace("`", "\\u0060") + "`"
    rows = jmespath_of(table.path) + (".* | " if table.is_keyed else "")
    test = f"{jmespath_of((name,))[1:]}=={literal}"
    return f"{rows}[?{test}] | [0]{jmespath_of((_id_key(record, row),))}"
