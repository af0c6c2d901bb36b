"""Asking about what a look-up shows."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from misstep.core.errors import Location
from misstep.core.leaves import is_number, scalars
from misstep.core.values import Json
from misstep.generation.draft import Unfit
from misstep.generation.english import plural, series
from misstep.generation.tools.clauses import Wording, imperative
from misstep.generation.tools.lab import NAMING, Deed, Lab
from misstep.generation.tools.lexicon import ID_WORDS, is_plural, lexicon, said, terms
from misstep.generation.tools.lookups import read
from misstep.generation.tools.records import (
    Record,
    bare_lines,
    id_field_of,
    is_table,
    listed_rows,
    own_fields,
    unwrapped,
)
from misstep.generation.tools.script import Script
from misstep.generation.tools.values import is_filler

MOST_LISTED = 8
_PLAIN_HOLDERS = ("option", "attribute", "detail", "name", "spec", "property")
_STREETS = ("address1", "street", "line1")
_COUNT = "number of "
_SECRETS = ("password", "secret", "token")


class Fact(NamedTuple):
    name: str
    value: Json


def facts_in(row: Json, script: Script, unless: Sequence[Json] = ()) -> list[Fact]:
    """What can be asked of a row: what an answer would quote, and the request does not give."""
    told = {str(value).casefold() for value in scalars([script.stated, *unless])}
    fields = own_fields(row) if isinstance(row, dict) else {}
    facts = [
        Fact(name, v)
        for path, v in fields.items()
        if (name := _field_name(path)) and _is_quotable(v) and str(v).casefold() not in told
    ]
    given = " ".join(map(str, script.stated)).casefold()
    facts = [
        fact
        for fact in facts
        if len(str(fact.value)) < 3 or str(fact.value).casefold() not in given
    ]
    telling = [f for f in facts if not is_filler(f.value) and terms(f.name)[-1] not in ID_WORDS]
    tables = row.items() if isinstance(row, dict) else ()
    return (
        telling
        or facts
        or [Fact(f"{_COUNT}{said(key)}", len(v)) for key, v in tables if is_table(v) and len(v) > 1]
    )


def _field_name(path: Location) -> str:
    last = terms(str(path[-1]))
    if last[-1] in _SECRETS:
        return ""
    if len(path) == 1 or (len(path) == 2 and terms(str(path[0]))[-1] in _PLAIN_HOLDERS):
        return said(str(path[-1]))
    return said(str(path[0])) if len(path) == 2 and "".join(last) in _STREETS else ""


def _is_quotable(value: Json) -> bool:
    """People reword dates, flags and constants such as `in_progress`."""
    if not isinstance(value, str):
        return is_number(value)
    is_reworded = re.match(r"\d{4}-\d\d-\d\d|\d\d?:\d\d|[a-zA-Z]+(_[a-zA-Z]+)+$", value)
    return (
        1 < len(value) <= 60
        and not is_reworded
        and value.isprintable()
        and any(map(str.isalnum, value))
    )


def ask_facts(facts: Sequence[Fact], record: Record, script: Script, lab: Lab) -> None:
    """Ask about a record that has just been looked up."""
    names, is_me = series([fact.name for fact in facts]), script.mentions[record].is_me
    script.says += [fact.value for fact in facts]
    whose = script.mark(record, "of", names)
    is_at_hand = not is_me and script.commands[-1].endswith(script.mark(record))
    script.commands.append(f"tell me its {names}" if is_at_hand else f"tell me {whose}")
    idiom = lexicon()["questions"].get(names)
    if is_me:
        script.wishes.append(
            f"What {names} do you have on file for me?"
            if "ID" not in names
            else f"I can't remember {whose}. What is it?"
        )
    elif names.startswith(_COUNT) and len(facts) == 1:
        things = names.removeprefix(_COUNT)
        script.wishes.append(f"How many {things} does {script.mark(record)} have in all?")
    elif idiom:
        script.wishes.append(idiom.format(it=script.mark(record)))
    else:
        frames = (
            ["What's {}?", "Do you happen to know {}?"]
            if len(facts) == 1 and not is_plural(names)
            else ["What are {}?", "I can't remember {}. What are they?"]
        )
        script.wishes.append(lab.random.choice(frames).format(whose))


def ask_about(deed: Deed, script: Script, lab: Lab, seen: Sequence[Json]) -> None:
    """Ask for what the look-up gives. `seen` is what earlier steps have shown already."""
    value, wording = deed.response.value, Wording(deed, script, lab.random)
    if listed := _listing(deed):
        _ask_for_list(wording, *listed, seen)
    elif isinstance(row := unwrapped(value), dict) and (facts := facts_in(row, script, seen)):
        facts = lab.random.sample(facts, min(len(facts), lab.random.choice([1, 1, 2])))
        part = wording.part()
        it = wording.thing() + wording.rest()
        if deed.target and not part and len(deed.args) == 1:
            script.commands += [f"look up {it}"] * (
                not script.mentions[deed.target].is_me or not script.commands
            )
            ask_facts(facts, deed.target, script, lab)
            return
        names = series([fact.name for fact in facts])
        script.says += [fact.value for fact in facts]
        script.commands += [f"look up {it}", f"tell me its {names}"]
        script.wishes.append(f"What {'is' if len(facts) == 1 else 'are'} the {names} of {it}?")
    elif (
        isinstance(value, dict | list)
        and seen
        and deed.target
        and not wording.part()
        and script.kind == "question"
    ):
        raise Unfit("an earlier look-up already shows the answer")
    else:
        _ask_to_see(wording, value)


def _listing(deed: Deed) -> tuple[str, list[Json]] | None:
    """What to name of each item of a list, and the values of that."""
    value = deed.response.value
    if isinstance(value, str):
        return ("", lines) if len(lines := bare_lines(value)) > 1 else None
    if listed := listed_rows(value, " ".join(deed.tool.name.terms) or "record"):
        kind, rows = listed
        names = [key for key in rows[0] if terms(key)[-1] in (*NAMING, "item")] + [
            id_field_of(rows[0], kind or "record")
        ]
        for key in names:
            if all(_is_quotable(row.get(key)) and not is_filler(row[key]) for row in rows):
                return said(key), list(dict.fromkeys(row[key] for row in rows))
        return "", []
    items = unwrapped(value)
    if isinstance(items, dict) and len(items) > 40:
        items = list(items)
    return ("", items) if isinstance(items, list) and all(map(_is_quotable, items)) else None


def _ask_for_list(wording: Wording, field: str, items: list[Json], seen: Sequence[Json]) -> None:
    script, deed = wording.script, wording.deed
    if len(items) > MOST_LISTED:
        raise Unfit("the answer is too long a list")
    head, _, last = (wording.part() or " ".join(deed.tool.name.nouns) or "entry").rpartition(" ")
    sorts = [need for need in wording.left if need.role == "choice"][:1]
    sort = "".join(wording.take(need).strip('"') + " " for need in sorts)
    kinds = f"{sort}{head} {plural(last)}".replace("  ", " ").strip()
    it = wording.thing(kinds).replace("the all ", "all the ") + wording.rest()
    script.says += items
    script.commands.append(f"list {it}" + f" by {field}" * bool(field))
    hint = f" Just the {field} of each will do." * bool(field)
    frames = ["I've lost track of {}. Can you remind me?", "Could you give me a rundown of {}?"]
    script.wishes.append(wording.random.choice(frames).format(it) + hint)


def _ask_to_see(wording: Wording, value: Json) -> None:
    """With no value to ask for, the check is that the look-up was made."""
    deed, script = wording.deed, wording.script
    is_brief = _is_quotable(value) and len(str(value).split()) < 4
    if deed.tool.name.nouns and (is_brief or not isinstance(value, str)):
        it = wording.thing()
    else:
        it = re.sub(r"^\w+ ", "", imperative(deed.tool))
        if target := deed.tool.target:
            noun, words = re.escape(deed.records[target.name].kind), wording.take(target)
            it, found = re.subn(rf"\b(?:an?|the|one) {noun}\b", lambda _: words, it, count=1)
            it = (
                it
                if found
                else re.sub(r" between .*", "", it)
                + f" {'against' if 'between' in it else 'for'} {words}"
            )
        it = it if re.match(r"(the|an?|all|every|your|wh\w+|how|if)\b|\ue000", it) else f"the {it}"
    it += wording.rest()
    script.says += [value] * is_brief
    script.commands.append(f"{'tell' if is_brief else 'show'} me {it}")
    frames = (
        ["What's {}?"]
        if is_brief
        else ["Could I have a look at {}?", "I'm curious about {}. What do you see?"]
    )
    script.wishes.append(wording.random.choice(frames).format(it))


async def other_ways(deeds: Sequence[Deed], script: Script, lab: Lab) -> list[list[Deed]]:
    """Other look-ups that give the whole answer from what is known, and so are as right."""
    found, answer = [], scalars(script.says)
    for tool in lab.tools.values():
        if tool is deeds[0].tool or tool.spec.writes or tool.after or tool.clues or not answer:
            continue
        calls: dict[str, Deed] = {}
        for deed in deeds:
            known = [*deed.records.values(), *script.mentions]
            records = {n.name: r for n in tool.refs for r in reversed(known) if r.kind in n.kinds}
            if len(records) == len(tool.refs):
                other = await read(tool, records, lab)
                subject = deed.target
                if (
                    subject is None
                    or subject in records.values()
                    or subject.id in scalars(other.response.value)
                ):
                    calls[str(other.args)] = other
        if calls and answer <= scalars([call.response.value for call in calls.values()]):
            found.append(list(calls.values()))
    return found[:3]
