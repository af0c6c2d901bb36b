"""Asking about what a look-up shows: for a fact, for a list, or just to see it."""

import re
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from misstep.core.errors import Location
from misstep.core.leaves import is_number, scalars
from misstep.core.values import Json
from misstep.generation.draft import Unfit
from misstep.generation.english import is_plural, plural, said, series
from misstep.generation.tools.names import ID_LIKE, TITLES, last_term, lexicon, terms
from misstep.generation.tools.probing.profiles import Probe
from misstep.generation.tools.probing.records import Record
from misstep.generation.tools.probing.results import (
    bare_lines,
    id_field_of,
    is_filler,
    is_table,
    listed_rows,
    own_fields,
    unwrapped,
)
from misstep.generation.tools.script import Script
from misstep.generation.tools.wording.call_words import CallWords, described_command
from misstep.generation.tools.wording.mentions import opens_with_record

MOST_LISTED = 8
ALREADY_SHOWN = "an earlier look-up already shows the answer"

_COUNT = "number of "
_PLAIN_HOLDERS = ("option", "attribute", "detail", "name", "spec", "property")
_STREETS = ("address1", "street", "line1")
_UNASKED = ("password", "secret", "token", "at")  # secrets, and times such as `created_at`
_REWORDED = re.compile(r"\d{4}-\d\d-\d\d|\d\d?:\d\d|[a-zA-Z]+(_[a-zA-Z]+)+$")
_DETERMINER = re.compile(r"(the|an?|all|every|your|wh\w+|how|if)\b")


class Fact(NamedTuple):
    name: str
    value: Json


class _Listing(NamedTuple):
    field: str  # what to give of each item; empty if they are bare
    items: list[Json]


def facts_in(row: Json, script: Script, seen: Sequence[Json] = ()) -> list[Fact]:
    """What can be asked of a row: what an answer would quote, and nothing has given yet."""
    if not isinstance(row, dict):
        return []
    given = {str(value).casefold() for value in scalars([script.stated, *seen])}
    request = " ".join(map(str, script.stated)).casefold()

    def is_news(value: Json) -> bool:
        text = str(value).casefold()
        return text not in given and (len(text) < 3 or text not in request)

    facts = [Fact(_field_name(path), value) for path, value in own_fields(row).items()]
    facts = [
        fact for fact in facts if fact.name and _is_quotable(fact.value) and is_news(fact.value)
    ]
    natural = [f for f in facts if not is_filler(f.value) and last_term(f.name) not in ID_LIKE]
    counts = [
        Fact(_COUNT + said(key), len(v)) for key, v in row.items() if is_table(v) and len(v) > 1
    ]
    return natural or facts or counts


def _field_name(path: Location) -> str:
    """Empty for a field that nobody would ask for."""
    *holders, name = map(str, path)
    if last_term(name) in _UNASKED or len(holders) > 1:
        return ""
    if not holders or last_term(holders[0]) in _PLAIN_HOLDERS:
        return said(name)
    return said(holders[0]) if "".join(terms(name)) in _STREETS else ""


def _is_quotable(value: Json) -> bool:
    """An answer may reword a date, a flag or a constant such as `in_progress`, and be right."""
    if not isinstance(value, str):
        return is_number(value)
    is_short = 1 < len(value) <= 60 and value.isprintable()
    return is_short and any(map(str.isalnum, value)) and not _REWORDED.match(value)


def ask_about(probe: Probe, script: Script, random: Random, seen: Sequence[Json]) -> None:
    """Ask for what the look-up gives. `seen` is what earlier steps have shown already."""
    words = CallWords(probe, script)
    if listing := _listing(probe):
        _ask_for_list(words, listing, random)
    elif facts := facts_in(unwrapped(probe.result), script, seen):
        how_many = min(len(facts), random.choice([1, 1, 2]))
        _ask_of_result(words, random.sample(facts, how_many), random)
    elif isinstance(probe.result, dict | list) and seen and probe.target and not words.part():
        raise Unfit(ALREADY_SHOWN)
    else:
        _ask_to_see(words, random)


def _ask_of_result(words: CallWords, facts: Sequence[Fact], random: Random) -> None:
    script, target = words.script, words.probe.target
    is_plain = not words.part() and len(words.probe.values) == 1
    it = words.thing() + words.rest()
    if target and is_plain:
        if not (script.mentions[target].is_me and script.commands):  # or that has been asked
            script.commands.append(f"look up {it}")
        ask_facts(facts, target, script, random)
        return
    names = series([fact.name for fact in facts])
    script.says += [fact.value for fact in facts]
    script.commands.append(f"look up {it}")
    script.ask(f"tell me its {names}", _frame(facts, random).format(f"the {names} of {it}"))


def ask_facts(facts: Sequence[Fact], record: Record, script: Script, random: Random) -> None:
    """Ask about a record that has just been looked up."""
    names, is_me = series([fact.name for fact in facts]), script.mentions[record].is_me
    it, whose = script.mentions.name(record), script.mentions.part_of(record, names)
    if is_me and "ID" in names:
        wish = f"I can't remember {whose}. What is it?"
    elif is_me:
        wish = f"What {names} do you have on file for me?"
    elif names.startswith(_COUNT) and len(facts) == 1:
        wish = f"How many {names.removeprefix(_COUNT)} does {it} have in all?"
    elif idiom := lexicon()["questions"].get(names):
        wish = idiom.format(it=it)
    else:
        wish = _frame(facts, random).format(whose)
    is_at_hand = not is_me and script.commands[-1].endswith(it)
    script.ask(f"tell me its {names}" if is_at_hand else f"tell me {whose}", wish)
    script.says += [fact.value for fact in facts]


def ask_of_each(name: str, records: Sequence[Record], script: Script) -> None:
    them, what = script.mentions.several(records), "what are" if is_plural(name) else "what's"
    script.commands.append(f"look up {them}")
    wish = f"A quick question about {them}: {what} the {name} of each?"
    script.ask(f"tell me the {name} of each", wish)


def _frame(facts: Sequence[Fact], random: Random) -> str:
    is_one = len(facts) == 1 and not is_plural(facts[0].name)
    frame: str = random.choice(lexicon()["asking"]["one" if is_one else "several"])
    return frame


def _listing(probe: Probe) -> _Listing | None:
    result, subject = probe.result, probe.tool.name.subject or "record"
    if isinstance(result, str):
        lines = bare_lines(result)
        return _Listing("", lines) if len(lines) > 1 else None
    if listed := listed_rows(result, subject):
        kind, rows = listed
        titles = [key for key in rows[0] if last_term(key) in (*TITLES, "item")]
        for key in (*titles, id_field_of(rows[0], kind or "record")):
            if all(_is_quotable(row.get(key)) and not is_filler(row[key]) for row in rows):
                return _Listing(said(key), list(dict.fromkeys(row[key] for row in rows)))
        return _Listing("", [])
    items = unwrapped(result)
    if isinstance(items, dict) and len(items) > 40:  # too many to be fields
        items = list(items)
    is_bare_list = isinstance(items, list) and all(map(_is_quotable, items))
    return _Listing("", items) if is_bare_list else None


def _ask_for_list(words: CallWords, listing: _Listing, random: Random) -> None:
    if len(listing.items) > MOST_LISTED:
        raise Unfit("the answer is too long a list")
    if listing.items and set(listing.items) <= set(words.probe.values.values()):
        raise Unfit("its words give the answer away")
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


def _ask_to_see(words: CallWords, random: Random) -> None:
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


def _described_thing(words: CallWords) -> str:
    """What the description says that the tool shows."""
    sentence, target = words.tool.spec.description, words.tool.target
    if target and (compared := re.search(r"(\w+) between ", sentence)):
        return f"the {compared[1]} against {words.take(target)}"
    it = described_command(words).partition(" ")[2]
    return it if _DETERMINER.match(it) or opens_with_record(it) else f"the {it}"
