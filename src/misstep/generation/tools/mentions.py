"""Bringing a record into a task: by its id, or by what a look-up can find it from."""

import re

from misstep.core.values import Json
from misstep.generation.english import plural, series
from misstep.generation.tools.lab import NAMING, Lab
from misstep.generation.tools.lexicon import ID_WORDS, is_one_of, said, terms
from misstep.generation.tools.lookups import SORTS, STATES, Label, Way, ways_to
from misstep.generation.tools.records import Record
from misstep.generation.tools.script import Mention, Script, is_open
from misstep.generation.wording import spoken


def quoted(value: Json) -> str:
    """Text goes in quotes, unless it is plainly one number, code or address."""
    text = spoken(value)
    is_code = re.fullmatch(r"[\w#+@:/.-]*\w", text) and re.search(r"[\d@./]", text)
    return text if is_code or not isinstance(value, str) else f'"{text}"'


async def bring_in(
    record: Record,
    script: Script,
    lab: Lab,
    depth: int,
    by: str = "",
    path: tuple[Record, ...] = (),
) -> None:
    """`depth` is how many look-ups may lie between the request and the id."""
    if record in script.mentions:
        return
    is_mine = record.is_person and bool(path) and _may_be_me(record, script)
    ways = (
        await ways_to(record, lab, path[-1] if path else None)
        if (depth > 0 or is_mine) and not by
        else []
    )
    ways = [way for way in ways if _is_fit(way, record, script, path)]
    known = [
        way
        for way in ways
        if way.deed.records and set(way.deed.records.values()) <= set(script.mentions)
    ]
    if known or (ways and depth > 0):
        way = lab.random.choice(known or ways)
        for owner in way.deed.records.values():
            await bring_in(owner, script, lab, depth - 1, path=(*path, record))
        adopt(way, record, script, is_implied=way.how == "pointed" and way in known)
        if path and list(way.label.values()) == [path[-1].value_of("name")] and way.scan:
            mention = script.mentions[record]  # it is known by the very thing that is wanted of it
            if mention.full.startswith("my "):
                mention.full = mention.short = f"one of my {plural(record.kind)}"
        if way.how == "found" and record.is_person and lab.random.random() < 0.4:
            _offer_another(way, ways, record, script)
    else:
        by_id(record, script, by)


def _is_fit(way: Way, record: Record, script: Script, path: tuple[Record, ...]) -> bool:
    owners = set(way.deed.records.values())
    if not owners.isdisjoint(path):
        return False
    if way.how == "pointed":  # "the customer on that order" is said only of an order at hand
        return owners <= set(script.mentions) or not (
            path or script.mentions or script.kind in ("batch", "roundup")
        )
    # In a question, a scan would demand more calls than the answer needs.
    return not (way.scan and script.kind in ("question", "roundup", "refusal"))


def _may_be_me(record: Record, script: Script) -> bool:
    return record.is_person and script.may_be_me and not any(r.is_person for r in script.mentions)


def by_id(record: Record, script: Script, by: str = "") -> None:
    value = record.value_of(by) if by else record.id
    script.stated.append(value)
    if is_me := _may_be_me(record, script):
        script.opening.append(f"My {record.kind} {said(by or 'id')} is {value}.")
    shown = quoted(value) if " " in str(value) else str(value)
    # A file's name, or an id such as gift_card_123, says by itself what it names.
    is_telling = (
        record.kind == "file"
        or shown.startswith(f"{record.kind.replace(' ', '-')}-")
        or (not record.is_person and re.fullmatch(r"[a-z_]+_\d+", shown))
    )
    if by:
        text = f"the {record.kind} {'called' if by == 'name' else f'with the {by}'} {quoted(value)}"
    else:
        text = shown if is_telling else f"{record.kind} {shown}"
    script.mentions[record] = Mention(text, text, is_me=is_me, is_id=not (by or is_telling))


def adopt(way: Way, record: Record, script: Script, is_implied: bool = False) -> None:
    """`is_implied`: where to look goes without saying."""
    is_new = script.step_for(way.deed) is None
    step = script.add(way.deed)
    # A look-up with open arguments may give the agent another list, so nothing hangs on it.
    is_firm = way.path is not None and not any(
        is_open(way.deed, n.name) for n in way.deed.tool.needs
    )
    describe = {"found": _found, "pointed": _pointed, "picked": _picked}[way.how]
    mention, command = describe(way, record, script, is_implied)
    mention.step, mention.source = step, f"{step}{way.path}" if is_firm else None
    script.commands += [command] * (
        is_new or bool(way.scan) or (is_implied and way.how == "picked")
    )
    script.mentions[record] = mention
    for place, deed in enumerate(way.scan):
        source = re.sub(r"\[\d+\]$", f"[{place}]", mention.source or "")
        name = script.add(deed, [step], dict.fromkeys(deed.records, source) if source else {})
        mention.step = name if deed.target is record else mention.step


def _found(way: Way, record: Record, script: Script, _: bool) -> tuple[Mention, str]:
    clues = {need.name: way.deed.args[need.name] for need in way.deed.tool.clues}
    script.stated += clues.values()
    if _may_be_me(record, script):
        script.opening.append(_introduction(clues))
        return Mention("", "", is_me=True), "look up my account"
    details = series([f"the {said(name)} {quoted(value)}" for name, value in clues.items()])
    phrase = f"the {record.kind} with {details}"
    return Mention(phrase, phrase), f"find \ue000{len(script.mentions)}||\ue001"


def _introduction(clues: dict[str, Json]) -> str:
    names = [str(value) for name, value in clues.items() if terms(name)[-1] == "name"]
    facts = [
        f"my {said(name)} is {value}" for name, value in clues.items() if terms(name)[-1] != "name"
    ]
    text = series([f"I'm {' '.join(names)}"] * bool(names) + facts)
    return f"{text[0].upper()}{text[1:]}."


def _offer_another(way: Way, ways: list[Way], record: Record, script: Script) -> None:
    """The user gives details enough for either of two look-ups."""
    mention = script.mentions[record]
    others = [w for w in ways if w.how == "found" and w.path == way.path and w is not way]
    if mention.is_me and others and mention.step:
        clues = {need.name: others[0].deed.args[need.name] for need in others[0].deed.tool.clues}
        script.stated += clues.values()
        script.opening.append(_introduction(clues))
        script.opening.sort(key=lambda sentence: not sentence.startswith("I'm"))
        other = {**script.call_data(others[0].deed), "as": mention.step}
        script.steps[mention.step] = [{"one_of": [script.steps[mention.step], [other]]}]


def _pointed(way: Way, record: Record, script: Script, is_implied: bool) -> tuple[Mention, str]:
    holder = way.deed.target or next(iter(way.deed.records.values()))
    noun = " ".join(term for term in terms(way.field) if term not in ID_WORDS)
    if _may_be_me(record, script):
        script.opening += [f"You'll find me on {script.mark(holder)}."] * (not is_implied)
        return Mention("", "", is_me=True), f"look up {script.mark(holder)}"
    phrase = f"the {noun} on {script.mark(holder)}"
    return Mention(phrase, phrase), f"look up {script.mark(holder)}"


def _picked(way: Way, record: Record, script: Script, is_implied: bool) -> tuple[Mention, str]:
    owner, kinds = way.deed.target, plural(record.kind)
    short = labelled(record.kind, way.label)
    script.stated += [value for value in way.label.values() if value in short]
    if is_implied:
        short = short.replace(f"the {record.kind} ", "the one ")
        return Mention(short, short), f"check which {kinds} there are"
    if owner is None:
        command = f"search the {kinds}" if way.deed.about else f"list the {kinds}"
        return Mention(short, short), command
    if script.mentions[owner].is_me:
        mine = f"my {short.removeprefix('the ')}"
        return Mention(mine, mine), f"{'go through' if way.scan else 'list'} my {kinds}"
    joint = "of" if owner.is_person else "in" if is_one_of("goods", record.kind) else "on"
    joint = "of" if is_one_of("goods", owner.kind) else joint
    where = f"{joint} {script.mark(owner)}"
    command = f"list the {kinds} {where}"
    if not way.label:
        only = f"the only {record.kind}"
        return Mention(f"{only} {where}", f"{only} there"), command
    return Mention(f"{short} {where}", short), command


def labelled(kind: str, label: Label) -> str:
    if len(label) != 1 or (len(next(iter(label))) > 1 and next(iter(label))[1] != "holds"):
        traits = series([f"{said(str(path[-1]))} {quoted(value)}" for path, value in label.items()])
        return f"the {kind} with {traits}" if label else f"the {kind}"
    ((path, value),) = label.items()
    field = terms(str(path[-1]))
    if path[-1] == "holds":
        return f"the {kind} with the {value}"
    if field[-1] in NAMING and (
        len(field) == 1 or field[0] in (*kind.split(), "friendly", "display", "full")
    ):
        return f"the {value}" if is_one_of("goods", kind) else f"the {kind} called {quoted(value)}"
    if field[-1] in STATES and " " not in value:
        return f"the {value.replace('_', ' ').lower()} {kind}"
    if field[-1] in ("item", "product"):
        return f"the {value.replace('_', ' ')} {kind}"
    if field in (("source",), ("brand",)) and "method" in kind:
        return f"the {value.replace('_', ' ') if '_' in value else value.capitalize()}"
    if field[-1] in SORTS and " " not in value:
        return f"the {value.replace('_', ' ')} {kind}"
    return f"the {kind} with the {said(str(path[-1]))} {quoted(value)}"
