"""The kinds of task that only read, question and roundup, and the words that ask for an answer."""

import re
from collections.abc import Sequence
from contextlib import suppress
from random import Random
from typing import NamedTuple

from misstep.core.errors import Location
from misstep.core.values import Json, is_number, scalars
from misstep.generate.draft import UnusableTask
from misstep.generate.tools.names import ID_LIKE_WORDS, TITLE_WORDS, last_term, lexicon, terms
from misstep.generate.tools.phrasing import CallPhraser, command_from_description
from misstep.generate.tools.probing import ToolProber
from misstep.generate.tools.profiles import ProbeCall, ToolProfile
from misstep.generate.tools.records import (
    DataRecord,
    id_field_of,
    is_mock_value,
    is_table,
    listed_rows,
    own_fields,
    single_word_lines,
    unwrapped,
)
from misstep.generate.tools.references import (
    finder_in,
    refer_by_finder,
    refer_by_id,
    refer_to,
    refer_to_all,
)
from misstep.generate.tools.task_draft import TaskDraft, is_literal, opens_with_record
from misstep.text.words import field_phrase, is_plural, join_with_and, plural

MAX_COMPARED_RECORDS = 6
MAX_OVERVIEW_LOOKUPS = 3

MAX_LISTED = 8
_ALREADY_SHOWN = "an earlier look-up already shows the answer"

_COUNT_PREFIX = "number of "
_GENERIC_PARENTS = ("option", "attribute", "detail", "name", "spec", "property")
_STREETS = ("address1", "street", "line1")
_NEVER_ASKED = ("password", "secret", "token", "at")  # secrets, and times such as `created_at`
_MAY_BE_REWORDED = re.compile(r"\d{4}-\d\d-\d\d|\d\d?:\d\d|[a-zA-Z]+(_[a-zA-Z]+)+$")
_DETERMINER = re.compile(r"(the|an?|all|every|your|wh\w+|how|if)\b")


class AskableField(NamedTuple):
    """A field of a result, in words, with the value that the answer must hold."""

    name: str
    value: Json


class _ListAnswer(NamedTuple):
    """The items that an answer must list."""

    field: str  # what to give of each item; empty if they are bare
    items: list[Json]


async def draft_question(tool: ToolProfile, size: int, prober: ToolProber) -> TaskDraft:
    """Draft a task that asks for one look-up's answer.

    If the look-ups on the way to the record would give the answer, it states the id instead.
    """
    with suppress(UnusableTask):
        return await _draft_question_at_depth(tool, size - 1, prober)
    return await _draft_question_at_depth(tool, 0, prober)


async def _draft_question_at_depth(tool: ToolProfile, depth: int, prober: ToolProber) -> TaskDraft:
    draft, probe = TaskDraft("question"), await prober.require_call(tool)
    if probe.searched_for and (finder := await finder_in(probe, probe.searched_for, prober)):
        found = probe.searched_for
        await refer_to_all(probe, draft, prober, 0)
        refer_by_finder(finder, found, draft)
        fields = _askable_fields(finder.row, draft) or [AskableField(f"{found.kind} ID", found.id)]
        _ask_for_fields([prober.random.choice(fields)], found, draft, prober.random)
    else:
        await refer_to_all(probe, draft, prober, depth)
        await _add_question(probe, draft, prober)
    return draft


async def _add_question(probe: ProbeCall, draft: TaskDraft, prober: ToolProber) -> None:
    if draft.steps.step_for(probe):
        raise UnusableTask(_ALREADY_SHOWN)
    asked_before = len(draft.answers)
    ask_about(probe, draft, prober.random, draft.steps.seen)
    await _add_reads([probe], draft.answers[asked_before:], draft, prober)


async def draft_roundup(tool: ToolProfile, size: int, prober: ToolProber) -> TaskDraft:
    """Draft a task that asks for one fact about several records, or several about one."""
    draft, first = TaskDraft("roundup"), await prober.require_call(tool)
    if first.target is None or tool.search_parameters:
        raise UnusableTask("the tool does not tell about one record")
    if len(first.values) == 1 and not CallPhraser(first, draft).sub_object():
        await _add_comparison(first, first.target, size, draft, prober)
    else:
        await _add_overview(first, size, draft, prober)
    return draft


async def _add_comparison(
    first: ProbeCall, one: DataRecord, size: int, draft: TaskDraft, prober: ToolProber
) -> None:
    """Ask for one field in which several similar records differ."""
    records = prober.similar_records(one)[: max(2, min(size, MAX_COMPARED_RECORDS))]
    probes = [
        await prober.look_up(first.tool, first.tool.assign_records([record])) for record in records
    ]
    draft.mentions.has_speaker = not one.is_person
    for record in records:
        await refer_to(record, draft, prober, min(size - len(records), 3))
    fields = [dict(_askable_fields(unwrapped(p.result), draft, draft.steps.seen)) for p in probes]
    shared = [name for name in fields[0] if all(name in each for each in fields)]
    differing = [name for name in shared if len({each[name] for each in fields}) > 1]
    if not differing:
        raise UnusableTask("the records have no fact in which they differ")
    name = prober.random.choice(differing)
    _ask_of_each(name, records, draft)
    draft.answers.append([each[name] for each in fields])
    await _add_reads(probes, draft.answers, draft, prober)


async def _add_overview(first: ProbeCall, size: int, draft: TaskDraft, prober: ToolProber) -> None:
    """Ask for look-ups of different things that all belong to one record."""
    owners = [record for record in first.records.values() if record is not first.target]
    subject, probes = (owners or list(first.records.values()))[0], [first]
    for tool in prober.least_used():
        if len(probes) >= max(2, min(size, MAX_OVERVIEW_LOOKUPS)):
            break
        records = (
            tool.assign_records([subject]) if tool.is_lookup and not tool.search_parameters else {}
        )
        is_new = records and all(tool.name.subject != probe.tool.name.subject for probe in probes)
        if is_new and (probe := await prober.find_call(tool, None, records, tries=6)):
            probes.append(probe)
    if len(probes) < 2:
        raise UnusableTask("no other tool tells about the record")
    await refer_to(subject, draft, prober, min(size - len(probes), 1))
    if not draft.mentions[subject].is_user:
        draft.lead_in = f"I'm checking up on {draft.mentions.name(subject)}."
    for probe in probes:
        for record in probe.records.values():
            refer_by_id(record, draft)
        await _add_question(probe, draft, prober)


async def _add_reads(
    probes: Sequence[ProbeCall], answer: list[Json], draft: TaskDraft, prober: ToolProber
) -> None:
    """Add the look-ups, and as alternatives any others that give the whole answer."""
    names, routes = [draft.steps.add(probe) for probe in probes], []
    wanted = scalars(answer)
    for tool in prober.lookups if answer else ():
        if tool is not probes[0].tool and not tool.search_parameters:
            route = await _alternative_reads(tool, probes, draft, prober)
            if wanted <= scalars([probe.result for probe in route]):
                routes.append(route)
    if routes:
        draft.steps.add_alternatives(names, routes)


async def _alternative_reads(
    tool: ToolProfile, probes: Sequence[ProbeCall], draft: TaskDraft, prober: ToolProber
) -> list[ProbeCall]:
    """Return calls of another tool about the same records, from what the prompt gives."""
    calls = {}
    for probe in probes:
        records = tool.assign_records([*probe.records.values(), *draft.mentions])
        if tool.has_all_records(records):
            other, subject = await prober.look_up(tool, records), probe.target
            if not subject or subject in records.values() or subject.id in scalars(other.result):
                calls[str(other.values)] = other
    return list(calls.values())


def _askable_fields(row: Json, draft: TaskDraft, seen: Sequence[Json] = ()) -> list[AskableField]:
    """Return the row's fields that an answer would quote, and that nothing has given yet."""
    if not isinstance(row, dict):
        return []
    given = {str(value).casefold() for value in scalars([draft.stated, *seen])}
    request = " ".join(map(str, draft.stated)).casefold()

    def is_new_value(value: Json) -> bool:
        text = str(value).casefold()
        return text not in given and (len(text) < 3 or text not in request)

    fields = [AskableField(_field_name(path), value) for path, value in own_fields(row).items()]
    fields = [
        field
        for field in fields
        if field.name and _is_quotable(field.value) and is_new_value(field.value)
    ]
    natural = [
        f for f in fields if not is_mock_value(f.value) and last_term(f.name) not in ID_LIKE_WORDS
    ]
    counts = [
        AskableField(_COUNT_PREFIX + field_phrase(key), len(v))
        for key, v in row.items()
        if is_table(v) and len(v) > 1
    ]
    return natural or fields or counts


def _field_name(path: Location) -> str:
    """Return the field's name in words; empty for one that nobody would ask for."""
    *parents, name = map(str, path)
    if last_term(name) in _NEVER_ASKED or len(parents) > 1:
        return ""
    if not parents or last_term(parents[0]) in _GENERIC_PARENTS:
        return field_phrase(name)
    return field_phrase(parents[0]) if "".join(terms(name)) in _STREETS else ""


def _is_quotable(value: Json) -> bool:
    """Return whether the value is a short one to ask for: no date, flag or constant."""
    if not isinstance(value, str):
        return is_number(value)
    is_short = 1 < len(value) <= 60 and value.isprintable()
    return is_short and any(map(str.isalnum, value)) and not _MAY_BE_REWORDED.match(value)


def ask_about(probe: ProbeCall, draft: TaskDraft, random: Random, seen: Sequence[Json]) -> None:
    """Ask for what the look-up gives. `seen` is what earlier steps have shown already."""
    phraser = CallPhraser(probe, draft)
    if listing := _list_answer(probe):
        _ask_for_list(phraser, listing, random)
    elif fields := _askable_fields(unwrapped(probe.result), draft, seen):
        how_many = min(len(fields), random.choice([1, 1, 2]))
        if how_many > 1 or draft.kind != "question":  # only literal values can be asked together
            literal = [field for field in fields if is_literal(field.value)]
            fields, how_many = literal or fields, min(how_many, len(literal)) or 1
        _ask_of_result(phraser, random.sample(fields, how_many), random)
    elif (
        isinstance(probe.result, dict | list) and seen and probe.target and not phraser.sub_object()
    ):
        raise UnusableTask(_ALREADY_SHOWN)
    else:
        _ask_to_see(phraser, random)


def _ask_of_result(phraser: CallPhraser, fields: Sequence[AskableField], random: Random) -> None:
    draft, target = phraser.draft, phraser.probe.target
    is_plain = not phraser.sub_object() and len(phraser.probe.values) == 1
    it = phraser.take_target() + phraser.take_rest()
    if target and is_plain:
        if not (draft.mentions[target].is_user and draft.explicit):  # or that has been asked
            draft.explicit.append(f"look up {it}")
        _ask_for_fields(fields, target, draft, random)
        return
    names = join_with_and([field.name for field in fields])
    draft.answers += [field.value for field in fields]
    draft.explicit.append(f"look up {it}")
    draft.ask(
        f"tell me its {names}", _question_template(fields, random).format(f"the {names} of {it}")
    )


def _ask_for_fields(
    fields: Sequence[AskableField], record: DataRecord, draft: TaskDraft, random: Random
) -> None:
    """Ask for fields of a record that has just been looked up."""
    names, is_user = join_with_and([field.name for field in fields]), draft.mentions[record].is_user
    it, whose = draft.mentions.name(record), draft.mentions.part_of(record, names)
    if is_user and "ID" in names:
        indirect = f"I can't remember {whose}. What is it?"
    elif is_user:
        indirect = f"What {names} do you have on file for me?"
    elif names.startswith(_COUNT_PREFIX) and len(fields) == 1:
        indirect = f"How many {names.removeprefix(_COUNT_PREFIX)} does {it} have in all?"
    elif idiom := lexicon()["questions"].get(names):
        indirect = idiom.format(it=it)
    else:
        indirect = _question_template(fields, random).format(whose)
    was_just_named = not is_user and draft.explicit[-1].endswith(it)
    draft.ask(f"tell me its {names}" if was_just_named else f"tell me {whose}", indirect)
    draft.answers += [field.value for field in fields]


def _ask_of_each(name: str, records: Sequence[DataRecord], draft: TaskDraft) -> None:
    """Ask for one field of several records."""
    them, what = draft.mentions.name_all(records), "what are" if is_plural(name) else "what's"
    draft.explicit.append(f"look up {them}")
    indirect = f"A quick question about {them}: {what} the {name} of each?"
    draft.ask(f"tell me the {name} of each", indirect)


def _question_template(fields: Sequence[AskableField], random: Random) -> str:
    is_one = len(fields) == 1 and not is_plural(fields[0].name)
    template: str = random.choice(lexicon()["asking"]["one" if is_one else "several"])
    return template


def _list_answer(probe: ProbeCall) -> _ListAnswer | None:
    result, subject = probe.result, probe.tool.name.subject or "record"
    if isinstance(result, str):
        lines = single_word_lines(result)
        return _ListAnswer("", lines) if len(lines) > 1 else None
    if listed := listed_rows(result, subject):
        kind, rows = listed
        titles = [key for key in rows[0] if last_term(key) in (*TITLE_WORDS, "item")]
        for key in (*titles, id_field_of(rows[0], kind or "record")):
            if all(_is_quotable(row.get(key)) and not is_mock_value(row[key]) for row in rows):
                return _ListAnswer(field_phrase(key), list(dict.fromkeys(row[key] for row in rows)))
        return _ListAnswer("", [])
    items = unwrapped(result)
    if isinstance(items, dict) and len(items) > 40:  # too many to be fields
        items = list(items)
    is_bare_list = isinstance(items, list) and all(map(_is_quotable, items))
    return _ListAnswer("", items) if is_bare_list else None


def _ask_for_list(phraser: CallPhraser, listing: _ListAnswer, random: Random) -> None:
    if len(listing.items) > MAX_LISTED:
        raise UnusableTask("the answer is too long a list")
    if listing.items and set(listing.items) <= set(phraser.probe.values.values()):
        raise UnusableTask("its words give the answer away")
    things = plural(phraser.sub_object() or " ".join(phraser.tool.name.nouns) or "entry")
    if choice := next((p for p in phraser.remaining if p.role == "choice"), None):
        things = " ".join([phraser.take(choice).strip('"'), things])
    them = phraser.take_target(things).replace("the all ", "all the ") + phraser.take_rest()
    command, indirect = f"list {them}", random.choice(lexicon()["asking"]["list"]).format(them)
    if listing.field:
        command += f" by {listing.field}"
        indirect += f" Just the {listing.field} of each will do."
    phraser.draft.ask(command, indirect)
    phraser.draft.answers += [listing.items] if listing.items else []


def _ask_to_see(phraser: CallPhraser, random: Random) -> None:
    """Ask to be shown the result. Unless it is one short value, only the call is checked."""
    result = phraser.probe.result
    is_brief = _is_quotable(result) and len(str(result).split()) < 4
    is_named = phraser.tool.name.nouns and (is_brief or not isinstance(result, str))
    it = (phraser.take_target() if is_named else _described_thing(phraser)) + phraser.take_rest()
    if is_brief:
        phraser.draft.ask(f"tell me {it}", f"What's {it}?")
        phraser.draft.answers.append(result)
    else:
        phraser.draft.ask(f"show me {it}", random.choice(lexicon()["asking"]["see"]).format(it))


def _described_thing(phraser: CallPhraser) -> str:
    """Return what the description says that the tool shows."""
    sentence, target = phraser.tool.spec.description, phraser.tool.target
    if target and (compared := re.search(r"(\w+) between ", sentence)):
        return f"the {compared[1]} against {phraser.take(target)}"
    it = command_from_description(phraser).partition(" ")[2]
    return it if _DETERMINER.match(it) or opens_with_record(it) else f"the {it}"
