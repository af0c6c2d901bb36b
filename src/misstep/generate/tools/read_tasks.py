"""To be written."""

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
from misstep.generate.tools.task_draft import TaskDraft, opens_with_record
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


async def draft_question(tool: ToolProfile, size: int, lab: ToolProber) -> TaskDraft:
    """One look-up's answer. Where those on the way would give it, the id is given instead."""
    with suppress(UnusableTask):
        return await _draft_question_at_depth(tool, size - 1, lab)
    return await _draft_question_at_depth(tool, 0, lab)


async def _draft_question_at_depth(tool: ToolProfile, depth: int, lab: ToolProber) -> TaskDraft:
    script, probe = TaskDraft("question"), await lab.working_call(tool)
    if probe.sought and (finder := await finder_in(probe, probe.sought, lab)):
        found = probe.sought
        await refer_to_all(probe, script, lab, 0)
        refer_by_finder(finder, found, script)
        facts = _askable_fields(finder.row, script) or [AskableField(f"{found.kind} ID", found.id)]
        _ask_for_fields([lab.random.choice(facts)], found, script, lab.random)
    else:
        await refer_to_all(probe, script, lab, depth)
        await _add_question(probe, script, lab)
    return script


async def _add_question(probe: ProbeCall, script: TaskDraft, lab: ToolProber) -> None:
    if script.steps.step_for(probe):
        raise UnusableTask(_ALREADY_SHOWN)
    asked_before = len(script.says)
    ask_about(probe, script, lab.random, script.steps.seen)
    await _add_reads([probe], script.says[asked_before:], script, lab)


async def draft_roundup(tool: ToolProfile, size: int, lab: ToolProber) -> TaskDraft:
    """One fact about several records, or several things about one record."""
    script, first = TaskDraft("roundup"), await lab.working_call(tool)
    if first.target is None or tool.search_parameters:
        raise UnusableTask("the tool does not tell about one record")
    if len(first.values) == 1 and not CallPhraser(first, script).part():
        await _add_comparison(first, first.target, size, script, lab)
    else:
        await _add_overview(first, size, script, lab)
    return script


async def _add_comparison(
    first: ProbeCall, one: DataRecord, size: int, script: TaskDraft, lab: ToolProber
) -> None:
    records = lab.peers(one)[: max(2, min(size, MAX_COMPARED_RECORDS))]
    probes = [await lab.look_up(first.tool, first.tool.fill([record])) for record in records]
    script.mentions.has_speaker = not one.is_person
    for record in records:
        await refer_to(record, script, lab, min(size - len(records), 3))
    facts = [dict(_askable_fields(unwrapped(p.result), script, script.steps.seen)) for p in probes]
    shared = [name for name in facts[0] if all(name in each for each in facts)]
    differing = [name for name in shared if len({each[name] for each in facts}) > 1]
    if not differing:
        raise UnusableTask("the records have no fact in which they differ")
    name = lab.random.choice(differing)
    _ask_of_each(name, records, script)
    script.says += [each[name] for each in facts]
    await _add_reads(probes, script.says, script, lab)


async def _add_overview(first: ProbeCall, size: int, script: TaskDraft, lab: ToolProber) -> None:
    """Look-ups of different things that all belong to one record."""
    owners = [record for record in first.records.values() if record is not first.target]
    subject, probes = (owners or list(first.records.values()))[0], [first]
    for tool in lab.least_used():
        if len(probes) >= max(2, min(size, MAX_OVERVIEW_LOOKUPS)):
            break
        records = tool.fill([subject]) if tool.is_lookup and not tool.search_parameters else {}
        is_new = records and all(tool.name.subject != probe.tool.name.subject for probe in probes)
        if is_new and (probe := await lab.attempt(tool, None, records, tries=6)):
            probes.append(probe)
    if len(probes) < 2:
        raise UnusableTask("no other tool tells about the record")
    await refer_to(subject, script, lab, min(size - len(probes), 1))
    if not script.mentions[subject].is_me:
        script.setting = f"I'm checking up on {script.mentions.name(subject)}."
    for probe in probes:
        for record in probe.records.values():
            refer_by_id(record, script)
        await _add_question(probe, script, lab)


async def _add_reads(
    probes: Sequence[ProbeCall], answer: list[Json], script: TaskDraft, lab: ToolProber
) -> None:
    """Add the look-ups, and as alternatives any others that give the whole answer."""
    names, routes = [script.steps.add(probe) for probe in probes], []
    wanted = scalars(answer)
    for tool in lab.lookups if answer else ():
        if tool is not probes[0].tool and not tool.search_parameters:
            route = await _alternative_reads(tool, probes, script, lab)
            if wanted <= scalars([probe.result for probe in route]):
                routes.append(route)
    if routes:
        script.steps.allow_instead(names, routes)


async def _alternative_reads(
    tool: ToolProfile, probes: Sequence[ProbeCall], script: TaskDraft, lab: ToolProber
) -> list[ProbeCall]:
    """Calls of another tool that tell about the same records, from what the request gives."""
    calls = {}
    for probe in probes:
        records = tool.fill([*probe.records.values(), *script.mentions])
        if tool.is_filled_by(records):
            other, subject = await lab.look_up(tool, records), probe.target
            if not subject or subject in records.values() or subject.id in scalars(other.result):
                calls[str(other.values)] = other
    return list(calls.values())


class AskableField(NamedTuple):
    name: str
    value: Json


class _ListAnswer(NamedTuple):
    field: str  # what to give of each item; empty if they are bare
    items: list[Json]


def _askable_fields(row: Json, script: TaskDraft, seen: Sequence[Json] = ()) -> list[AskableField]:
    """What can be asked of a row: what an answer would quote, and nothing has given yet."""
    if not isinstance(row, dict):
        return []
    given = {str(value).casefold() for value in scalars([script.stated, *seen])}
    request = " ".join(map(str, script.stated)).casefold()

    def is_news(value: Json) -> bool:
        text = str(value).casefold()
        return text not in given and (len(text) < 3 or text not in request)

    facts = [AskableField(_field_name(path), value) for path, value in own_fields(row).items()]
    facts = [
        fact for fact in facts if fact.name and _is_quotable(fact.value) and is_news(fact.value)
    ]
    natural = [
        f for f in facts if not is_mock_value(f.value) and last_term(f.name) not in ID_LIKE_WORDS
    ]
    counts = [
        AskableField(_COUNT_PREFIX + field_phrase(key), len(v))
        for key, v in row.items()
        if is_table(v) and len(v) > 1
    ]
    return natural or facts or counts


def _field_name(path: Location) -> str:
    """Empty for a field that nobody would ask for."""
    *holders, name = map(str, path)
    if last_term(name) in _NEVER_ASKED or len(holders) > 1:
        return ""
    if not holders or last_term(holders[0]) in _GENERIC_PARENTS:
        return field_phrase(name)
    return field_phrase(holders[0]) if "".join(terms(name)) in _STREETS else ""


def _is_quotable(value: Json) -> bool:
    """An answer may reword a date, a flag or a constant such as `in_progress`, and be right."""
    if not isinstance(value, str):
        return is_number(value)
    is_short = 1 < len(value) <= 60 and value.isprintable()
    return is_short and any(map(str.isalnum, value)) and not _MAY_BE_REWORDED.match(value)


def ask_about(probe: ProbeCall, script: TaskDraft, random: Random, seen: Sequence[Json]) -> None:
    """Ask for what the look-up gives. `seen` is what earlier steps have shown already."""
    words = CallPhraser(probe, script)
    if listing := _list_answer(probe):
        _ask_for_list(words, listing, random)
    elif facts := _askable_fields(unwrapped(probe.result), script, seen):
        how_many = min(len(facts), random.choice([1, 1, 2]))
        _ask_of_result(words, random.sample(facts, how_many), random)
    elif isinstance(probe.result, dict | list) and seen and probe.target and not words.part():
        raise UnusableTask(_ALREADY_SHOWN)
    else:
        _ask_to_see(words, random)


def _ask_of_result(words: CallPhraser, facts: Sequence[AskableField], random: Random) -> None:
    script, target = words.script, words.probe.target
    is_plain = not words.part() and len(words.probe.values) == 1
    it = words.thing() + words.rest()
    if target and is_plain:
        if not (script.mentions[target].is_me and script.commands):  # or that has been asked
            script.commands.append(f"look up {it}")
        _ask_for_fields(facts, target, script, random)
        return
    names = join_with_and([fact.name for fact in facts])
    script.says += [fact.value for fact in facts]
    script.commands.append(f"look up {it}")
    script.ask(
        f"tell me its {names}", _question_template(facts, random).format(f"the {names} of {it}")
    )


def _ask_for_fields(
    facts: Sequence[AskableField], record: DataRecord, script: TaskDraft, random: Random
) -> None:
    """Ask about a record that has just been looked up."""
    names, is_me = join_with_and([fact.name for fact in facts]), script.mentions[record].is_me
    it, whose = script.mentions.name(record), script.mentions.part_of(record, names)
    if is_me and "ID" in names:
        wish = f"I can't remember {whose}. What is it?"
    elif is_me:
        wish = f"What {names} do you have on file for me?"
    elif names.startswith(_COUNT_PREFIX) and len(facts) == 1:
        wish = f"How many {names.removeprefix(_COUNT_PREFIX)} does {it} have in all?"
    elif idiom := lexicon()["questions"].get(names):
        wish = idiom.format(it=it)
    else:
        wish = _question_template(facts, random).format(whose)
    is_at_hand = not is_me and script.commands[-1].endswith(it)
    script.ask(f"tell me its {names}" if is_at_hand else f"tell me {whose}", wish)
    script.says += [fact.value for fact in facts]


def _ask_of_each(name: str, records: Sequence[DataRecord], script: TaskDraft) -> None:
    them, what = script.mentions.several(records), "what are" if is_plural(name) else "what's"
    script.commands.append(f"look up {them}")
    wish = f"A quick question about {them}: {what} the {name} of each?"
    script.ask(f"tell me the {name} of each", wish)


def _question_template(facts: Sequence[AskableField], random: Random) -> str:
    is_one = len(facts) == 1 and not is_plural(facts[0].name)
    frame: str = random.choice(lexicon()["asking"]["one" if is_one else "several"])
    return frame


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


def _ask_for_list(words: CallPhraser, listing: _ListAnswer, random: Random) -> None:
    if len(listing.items) > MAX_LISTED:
        raise UnusableTask("the answer is too long a list")
    if listing.items and set(listing.items) <= set(words.probe.values.values()):
        raise UnusableTask("its words give the answer away")
    things = plural(words.part() or " ".join(words.tool.name.nouns) or "entry")
    if choice := next((p for p in words.unsaid if p.role == "choice"), None):
        things = " ".join([words.take(choice).strip('"'), things])
    them = words.thing(things).replace("the all ", "all the ") + words.rest()
    command, wish = f"list {them}", random.choice(lexicon()["asking"]["list"]).format(them)
    if listing.field:
        command += f" by {listing.field}"
        wish += f" Just the {listing.field} of each will do."
    words.script.ask(command, wish)
    words.script.says += listing.items


def _ask_to_see(words: CallPhraser, random: Random) -> None:
    """Unless the result is one short value, the check is only that the look-up was made."""
    result = words.probe.result
    is_brief = _is_quotable(result) and len(str(result).split()) < 4
    is_named = words.tool.name.nouns and (is_brief or not isinstance(result, str))
    it = (words.thing() if is_named else _described_thing(words)) + words.rest()
    if is_brief:
        words.script.ask(f"tell me {it}", f"What's {it}?")
        words.script.says.append(result)
    else:
        words.script.ask(f"show me {it}", random.choice(lexicon()["asking"]["see"]).format(it))


def _described_thing(words: CallPhraser) -> str:
    """What the description says that the tool shows."""
    sentence, target = words.tool.spec.description, words.tool.target
    if target and (compared := re.search(r"(\w+) between ", sentence)):
        return f"the {compared[1]} against {words.take(target)}"
    it = command_from_description(words).partition(" ")[2]
    return it if _DETERMINER.match(it) or opens_with_record(it) else f"the {it}"
