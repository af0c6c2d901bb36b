"""Referring to a record in a task: by its id, or by what a look-up can find it from.

Either way, the plan learns where to get the id, and the prompt how to name the record. A
`RecordFinder` is a look-up that could do so.
"""

import json
import re
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import combinations
from operator import getitem
from typing import Literal, NamedTuple

from misstep.core.errors import Location
from misstep.core.values import Json, JsonObject, leaves, scalars
from misstep.generate.draft import UnusableTask
from misstep.generate.tools.names import (
    ID_LIKE_WORDS,
    STATUS_WORDS,
    TITLE_WORDS,
    TYPE_WORDS,
    last_term,
    terms,
)
from misstep.generate.tools.probing import ToolProber
from misstep.generate.tools.profiles import ProbeCall, ToolProfile, search_value
from misstep.generate.tools.records import (
    ENVELOPE_KEYS,
    DataRecord,
    FieldValues,
    is_mock_value,
    is_table,
    own_fields,
    table_rows,
)
from misstep.generate.tools.task_draft import (
    IdSource,
    Mention,
    TaskDraft,
    mention_by_id,
    mention_by_label,
    preposition_for,
    quote_value,
)
from misstep.plans.expressions import jmespath_of
from misstep.text.words import field_phrase, join_with_and, plural
from misstep.worlds.cache import CacheNode

MAX_LOOKUP_DEPTH = 3

_NAME_WORDS = (*TITLE_WORDS, "item", "product", "email", "hostname", "filename", "message")
_ATTRIBUTE_KEYS = ("option", "attribute", "spec")
MAX_SCANNED = 6


class RecordFinder(NamedTuple):
    """A look-up that leads to a record, and how its result singles the record out."""

    # search: by its own details. pointer: another record holds its id. list: it is picked from one.
    how: Literal["search", "pointer", "list"]
    probe: ProbeCall
    path: str | None  # to the id in the result, in JMESPath; None if no expression reaches it
    label: FieldValues = {}  # what tells it from the others in the list
    part_name: str = ""  # or else the name of a part that it alone has
    scan: Sequence[ProbeCall] = ()  # where the list has only ids, the look-ups that read each
    pointer: str = ""  # the field that holds its id
    row: JsonObject = {}  # what the result says of it


async def refer_to_all(probe: ProbeCall, draft: TaskDraft, prober: ToolProber, depth: int) -> None:
    """Refer to every record of the call, each through up to `depth` look-ups."""
    if sum(record.is_person for record in probe.records.values()) > 1:
        draft.mentions.has_speaker = False
    named = [parameter for parameter in probe.parameters if parameter.key in probe.records]
    for parameter in sorted(named, key=lambda parameter: parameter is not probe.tool.target):
        record = probe.records[parameter.key]
        if parameter.key_field:
            refer_by_id(record, draft, parameter.key_field)
        elif parameter.is_new and depth > 0:
            await _refer_as_variant(record, probe.target, draft, prober)
        await refer_to(record, draft, prober, min(depth, MAX_LOOKUP_DEPTH))
        if record.is_person and draft.mentions.speaker not in (None, record):
            raise UnusableTask("one user would be acting for another")


async def refer_to(
    record: DataRecord,
    draft: TaskDraft,
    prober: ToolProber,
    depth: int,
    goals: tuple[DataRecord, ...] = (),
) -> None:
    """Refer to the record through a random finder, or by its id if none suits.

    `goals` are the records for whose sake this one is wanted, the nearest last.
    """
    if record in draft.mentions:
        return
    finders = []
    if depth > 0 or (goals and draft.mentions.may_be_user(record)):
        finders = await _finders_of(record, prober, goals[-1] if goals else None)
        finders = [finder for finder in finders if _is_usable(finder, draft, goals)]
    from_mentioned = [f for f in finders if f.probe.records and _inputs_are_mentioned(f, draft)]
    if not (options := from_mentioned or (finders if depth > 0 else [])):
        refer_by_id(record, draft)
        return
    unused = [finder for finder in options if not prober.task_counts[finder.probe.tool.spec.name]]
    finder = prober.random.choice(unused or options)
    for start in finder.probe.records.values():
        await refer_to(start, draft, prober, depth - 1, (*goals, record))
    refer_by_finder(finder, record, draft)
    mention = draft.mentions[record]
    if goals and finder.part_name == goals[-1].value_of("name") and mention.words.startswith("my "):
        mention.words = (
            f"one of my {plural(record.kind)}"  # not "the lamp in my order with the lamp"
        )
    if mention.is_user and finder.how == "search" and prober.random.random() < 0.4:
        _offer_second_search(finder, finders, record, draft)


def _inputs_are_mentioned(finder: RecordFinder, draft: TaskDraft) -> bool:
    return all(record in draft.mentions for record in finder.probe.records.values())


def _is_usable(finder: RecordFinder, draft: TaskDraft, goals: tuple[DataRecord, ...]) -> bool:
    if any(record in goals for record in finder.probe.records.values()):
        return False  # it would go round in a circle
    if finder.how == "pointer":  # "the customer on that order" needs an order, or opens the request
        is_opening = not (goals or draft.mentions or draft.kind in ("batch", "roundup"))
        return is_opening or _inputs_are_mentioned(finder, draft)
    # Where nothing is written every call is checked, and a scan may stop sooner than the plan's.
    return not (finder.scan and draft.kind in ("question", "roundup", "refusal"))


async def _refer_as_variant(
    new: DataRecord, old: DataRecord | None, draft: TaskDraft, prober: ToolProber
) -> None:
    """Refer to another variant of the same thing by what is different about it."""
    if old is None or new.parent not in old.links or new in draft.mentions:
        return
    for finder in await _finders_of(new, prober):
        if finder.how == "list" and finder.label and finder.probe.target is new.parent:
            id_source = draft.steps.id_sources.get(old)
            draft.steps.add(finder.probe, [id_source.step] if id_source else [])
            refer_by_finder(finder, new, draft, is_implied=True)
            return


def refer_by_id(record: DataRecord, draft: TaskDraft, field: str = "") -> None:
    """Have the prompt state the record's id, or the `field` that the tool takes in its place."""
    if record in draft.mentions:
        return
    mention, value = mention_by_id(record, field), record.value_of(field) if field else record.id
    if draft.mentions.may_be_user(record):
        mention.is_user = True
        draft.opening.append(f"My {record.kind} {field_phrase(field or 'id')} is {value}.")
    draft.stated.append(value)
    draft.mentions[record] = mention


def refer_by_finder(
    finder: RecordFinder, record: DataRecord, draft: TaskDraft, is_implied: bool = False
) -> None:
    """Add the finder's look-ups and their words. If `is_implied`, they omit where to look."""
    is_new = draft.steps.step_for(finder.probe) is None
    _add_steps(finder, record, draft)
    match finder.how:
        case "search":
            command = _phrase_search(finder, record, draft)
        case "pointer":
            command = _phrase_pointer(finder, record, draft)
        case "list":
            command = _phrase_list(finder, record, draft, is_implied)
    if is_new or finder.scan or is_implied:
        draft.explicit.append(command)


def _add_steps(finder: RecordFinder, record: DataRecord, draft: TaskDraft) -> None:
    steps, probe = draft.steps, finder.probe
    found_by = listing = steps.add(probe)
    # With free arguments the agent may get another list, so the plan cannot index into it.
    is_firm = finder.path is not None and not any(
        map(probe.accepts_any_value, probe.tool.parameters)
    )
    expression = f"{listing}{finder.path}" if is_firm else None
    for place, each in enumerate(finder.scan):
        item = expression and re.sub(r"\[\d+\]$", f"[{place}]", expression)
        step = steps.add(each, [listing], dict.fromkeys(each.records, item) if item else {})
        if each.target is record:
            found_by = step
    steps.id_sources[record] = IdSource(found_by, expression)


def _search_values(finder: RecordFinder, draft: TaskDraft) -> dict[str, Json]:
    probe = finder.probe
    values = {p.name: probe.values[p.key] for p in probe.tool.search_parameters}
    draft.stated += values.values()
    return values


def _phrase_search(finder: RecordFinder, record: DataRecord, draft: TaskDraft) -> str:
    values = _search_values(finder, draft)
    if draft.mentions.may_be_user(record):
        draft.opening.append(_self_introduction(values))
        draft.mentions[record] = Mention("", is_user=True)
        return "look up my account"
    details = join_with_and(
        [f"the {field_phrase(name)} {quote_value(value)}" for name, value in values.items()]
    )
    draft.mentions[record] = Mention(f"the {record.kind} with {details}")
    return f"find {draft.mentions.name(record)}"


def _self_introduction(values: dict[str, Json]) -> str:
    names = [str(value) for name, value in values.items() if last_term(name) == "name"]
    facts = [
        f"my {field_phrase(name)} is {v}" for name, v in values.items() if last_term(name) != "name"
    ]
    return join_with_and([f"I'm {' '.join(names)}", *facts] if names else facts) + "."


def _offer_second_search(
    first: RecordFinder, finders: list[RecordFinder], record: DataRecord, draft: TaskDraft
) -> None:
    """Have the user give details enough for either of two searches, and allow both."""
    for other in finders:
        if other is not first and other.how == "search" and other.path == first.path:
            draft.opening.append(_self_introduction(_search_values(other, draft)))
            draft.opening.sort(key=lambda sentence: not sentence.startswith("I'm"))
            draft.steps.add_alternative_finder(draft.steps.id_sources[record].step, other.probe)
            return


def _phrase_pointer(finder: RecordFinder, record: DataRecord, draft: TaskDraft) -> str:
    holder = finder.probe.target or next(iter(finder.probe.records.values()))
    it = draft.mentions.name(holder)
    if draft.mentions.may_be_user(record):
        draft.opening.append(f"{it} is mine.")
        draft.mentions[record] = Mention("", is_user=True)
    else:
        role = " ".join(term for term in terms(finder.pointer) if term not in ID_LIKE_WORDS)
        draft.mentions[record] = Mention(f"the {role} {preposition_for(record, holder)} {it}")
    return f"look up {it}"


def _phrase_list(
    finder: RecordFinder, record: DataRecord, draft: TaskDraft, is_implied: bool
) -> str:
    """Set the mention of a record that is picked from a list, and return the command to list."""
    owner, kinds = finder.probe.target, plural(record.kind)
    mention = draft.mentions[record] = mention_by_label(record.kind, finder.label)
    if finder.part_name:
        mention.words += f" with the {finder.part_name}"
    draft.stated += [
        v for v in (*finder.label.values(), finder.part_name) if v and v in mention.words
    ]
    if is_implied:
        mention.words = mention.words.replace(f"the {record.kind} ", "the one ")
        return f"check which {kinds} there are"
    if owner is None:
        return f"search the {kinds}" if finder.probe.searched_for else f"list the {kinds}"
    if draft.mentions[owner].is_user:
        mention.words = f"my {mention.words.removeprefix('the ')}"
        if mention.list_form:
            mention.list_form = (f"my {kinds} called", mention.list_form[1])
        return f"go through my {kinds}" if finder.scan else f"list my {kinds}"
    where = f" {preposition_for(record, owner)} {draft.mentions.name(owner)}"
    if finder.label or finder.part_name:
        mention.where = where
    else:
        mention.words = f"the only {record.kind}{where}"
    if draft.mentions[owner].names_another and not draft.lead_in:  # three deep is hard to read
        draft.lead_in = f"This is about {draft.mentions.name(owner)}."
    return f"list the {kinds}{where}"


async def _finders_of(
    record: DataRecord, prober: ToolProber, part: DataRecord | None = None
) -> list[RecordFinder]:
    """Return the look-ups that lead to the record.

    `part` is the part of the record that the task is really about, if there is one.
    """
    finders = []
    for tool in [
        each
        for each in prober.tools.values()
        if record.kind in each.returned_kinds and each.is_lookup
    ]:
        for records in _possible_inputs(record, tool):
            probe = await prober.look_up(tool, records, record if tool.search_parameters else None)
            if probe.response.error is None and (
                found := await finder_in(probe, record, prober, part)
            ):
                finders.append(found)
    return finders


def _possible_inputs(record: DataRecord, tool: ToolProfile) -> list[dict[str, DataRecord]]:
    """Return the records to give the tool, for each call of it that may show this one."""
    if any(search_value(record, parameter) is None for parameter in tool.search_parameters):
        return []
    if len(tool.record_parameters) == 1:
        pointing = [other for other in record.backlinks[:40] if not other.parent]
        near = dict.fromkeys([*record.owners, *pointing])
        return [records for other in near if (records := tool.assign_records([other]))][:2]
    records = tool.assign_records(record.owners)
    return [records] if tool.has_all_records(records) else []


async def look_up_details(
    record: DataRecord, prober: ToolProber, at: CacheNode | None = None, must_exist: bool = True
) -> ProbeCall | None:
    """Return the look-up that takes the record's id and tells about it."""
    for tool in prober.tools.values():
        if tool.target and record.kind in tool.target.kinds and _tells_about_target(tool):
            records = tool.assign_records(record.owners) | {tool.target.key: record}
            if tool.has_all_records(records):
                probe = await prober.look_up(tool, records, at=at)
                if isinstance(probe.result, dict) or not must_exist:
                    return probe
    return None


def _tells_about_target(tool: ToolProfile) -> bool:
    if tool.writes or tool.search_parameters or tool.name.verb == "list" or not tool.target:
        return False
    return not tool.name.terms or tool.name.terms[-1] == tool.target.kinds[0].split()[-1]


async def finder_in(
    probe: ProbeCall, record: DataRecord, prober: ToolProber, part: DataRecord | None = None
) -> RecordFinder | None:
    """Return how this look-up's result singles out the record, if it does."""
    result = probe.result
    if isinstance(result, str) and result != record.id:
        return _finder_in_text(probe, record, prober)
    for path, leaf in leaves(result):
        if leaf != record.id or isinstance(leaf, bool):
            continue
        holder = _value_at(result, path[:-1])
        if len(path) > 1 and is_table(_value_at(result, path[:-2])):
            if _lists_its_kind(path[:-2], record, probe) and _is_own_id(str(path[-1]), record):
                return _finder_in_table(probe, path)
        elif path and isinstance(holder, list):
            is_only_list = not any(isinstance(key, int) for key in path[:-1])
            if is_only_list and _lists_its_kind(path[:-1], record, probe):
                return await _finder_in_id_list(probe, record, path, prober, part)
        elif path and path[-1] == record.value_of("name"):  # in a map of names to ids
            return RecordFinder("list", probe, jmespath_of(path), {("name",): path[-1]})
        elif probe.searched_for:
            return RecordFinder("search", probe, jmespath_of(path), row=holder if path else {})
        elif probe.records and len(path) == 1 and record.noun in terms(str(path[0])):
            return RecordFinder("pointer", probe, jmespath_of(path), pointer=str(path[0]))
    return None


def _value_at(value: Json, path: Location) -> Json:
    return reduce(getitem, path, value)


def _lists_its_kind(path: Location, record: DataRecord, probe: ProbeCall) -> bool:
    """Return whether the list at this path is named for the record's kind, or else its tool is."""
    named = terms(str(path[-1])) if path else ()
    is_unnamed = not named or named[-1] in ENVELOPE_KEYS
    return record.noun in named or (is_unnamed and probe.tool.name.terms[-1:] == (record.noun,))


def _is_own_id(field: str, record: DataRecord) -> bool:
    parts = terms(field)
    is_own = field == record.id_field or len(parts) == 1 or record.noun in parts
    return is_own and parts[-1] in (*ID_LIKE_WORDS, "name")


def _finder_in_table(probe: ProbeCall, path: Location) -> RecordFinder | None:
    if any(parameter.role != "query" for parameter in probe.tool.search_parameters):
        return None  # the request would have to state those filters too
    table, row = _value_at(probe.result, path[:-2]), _value_at(probe.result, path[:-1])
    label = _unique_label(
        own_fields(row), [own_fields(other) for other in table_rows(table) if other is not row]
    )
    if label is None:
        return None
    rows = jmespath_of(path[:-2]) + (".* | " if isinstance(table, dict) else "")
    tests = [f"{jmespath_of(key)[1:]}=={_jmespath_literal(value)}" for key, value in label.items()]
    first = f"[?{' && '.join(tests)}] | [0]" if tests else "[0]"
    return RecordFinder("list", probe, rows + first + jmespath_of(path[-1:]), label, row=row)


async def _finder_in_id_list(
    probe: ProbeCall,
    record: DataRecord,
    path: Location,
    prober: ToolProber,
    part: DataRecord | None,
) -> RecordFinder | None:
    """Return a finder for a list of bare ids, each of which is looked up to tell them apart."""
    ids = _value_at(probe.result, path[:-1])
    if len(ids) == 1:
        return RecordFinder("list", probe, jmespath_of(path))
    listed = [r for key in ids for r in prober.index.with_id(key) if r.kind == record.kind]
    scan = [
        found for each in listed[:MAX_SCANNED] if (found := await look_up_details(each, prober))
    ]
    if len(scan) != len(ids) or record not in listed or any(len(each.records) > 1 for each in scan):
        return None
    own = scan[listed.index(record)].result
    others = [each.result for each in scan if each.target is not record]
    label = _unique_label(own_fields(own), list(map(own_fields, others)), by_attributes=False)
    is_about_part = part in record.children
    parts = [child for child in record.children if child is part or not (is_about_part or label)]
    for name in (child.value_of("name") for child in parts):
        if name in scalars(own) and name not in scalars(others):
            return RecordFinder("list", probe, jmespath_of(path), part_name=name, scan=scan)
    return RecordFinder("list", probe, jmespath_of(path), label, scan=scan) if label else None


def _finder_in_text(
    probe: ProbeCall, record: DataRecord, prober: ToolProber
) -> RecordFinder | None:
    text = probe.response.text
    if str(record.id) not in text or probe.records or probe.searched_for:
        return None
    others = [other.fields for other in prober.index.of_kind(record.kind) if other is not record]
    label = _unique_label(record.fields, others, by_attributes=False)
    if label and all(value in text for value in label.values()):
        return RecordFinder("list", probe, None, label)
    return None


def _unique_label(
    own: FieldValues, others: Sequence[FieldValues], by_attributes: bool = True
) -> FieldValues | None:
    """Return the fields that a person would name a row by, and that no other row shares."""
    usable = {path: value for path, value in own.items() if _can_be_label(path, value)}
    for paths in _possible_labels(list(usable), by_attributes):
        label = {path: usable[path] for path in paths}
        if not any(_has_label(other, label) for other in others):
            return label
    return None if others else {}


def _has_label(row: FieldValues, label: FieldValues) -> bool:
    return all(str(row.get(path)).casefold() == text.casefold() for path, text in label.items())


def _possible_labels(
    paths: Sequence[Location], by_attributes: bool
) -> Iterator[Sequence[Location]]:
    """Yield sets of fields, the most natural first: a name, a type, a status, then attributes."""
    for group in (_NAME_WORDS, TYPE_WORDS, STATUS_WORDS):
        fitting = [path for path in paths if len(path) == 1 and last_term(path[0]) in group]
        yield from ([path] for path in sorted(fitting, key=lambda path: len(terms(str(path[0])))))
    if by_attributes:
        attributes = [p for p in paths if len(p) == 2 and last_term(p[0]) in _ATTRIBUTE_KEYS][:6]
        for size in range(1, len(attributes) + 1):
            yield from combinations(attributes, size)


def _can_be_label(path: Location, value: Json) -> bool:
    if not isinstance(value, str) or is_mock_value(value) or last_term(path[-1]) in ID_LIKE_WORDS:
        return False
    return 0 < len(value) <= 60 and value.isprintable() and '"' not in value


def _jmespath_literal(text: str) -> str:
    if re.search(r"['\\]", text):
        return "`" + json.dumps(text).replace("`", "\\u0060") + "`"
    return f"'{text}'"
