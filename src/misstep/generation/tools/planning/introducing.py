"""Bringing a record into a task: by its id, or by what a look-up can find it from.

Either way, the plan learns where to get the id, and the request how to name the record.
"""

import re

from misstep.core.values import Json
from misstep.generation.draft import Unfit
from misstep.generation.english import plural, said, series
from misstep.generation.tools.names import ID_LIKE, last_term, terms
from misstep.generation.tools.planning.lookups import Finder, finders_of
from misstep.generation.tools.planning.steps import Origin
from misstep.generation.tools.probing.lab import Lab
from misstep.generation.tools.probing.profiles import Probe
from misstep.generation.tools.probing.records import Record
from misstep.generation.tools.script import Script
from misstep.generation.tools.wording.mentions import (
    Mention,
    by_id,
    by_label,
    preposition_for,
    quoted,
)

_DEEPEST = 3


async def introduce_all(probe: Probe, script: Script, lab: Lab, depth: int) -> None:
    """Every record of the call. `depth` is how many look-ups may lie between request and id."""
    if sum(record.is_person for record in probe.records.values()) > 1:
        script.mentions.has_speaker = False
    named = [parameter for parameter in probe.parameters if parameter.key in probe.records]
    for parameter in sorted(named, key=lambda parameter: parameter is not probe.tool.target):
        record = probe.records[parameter.key]
        if parameter.named_by:
            introduce_by_id(record, script, parameter.named_by)
        elif parameter.is_new and depth > 0:
            await _introduce_as_variant(record, probe.target, script, lab)
        await introduce(record, script, lab, min(depth, _DEEPEST))
        if record.is_person and script.mentions.speaker not in (None, record):
            raise Unfit("one user would be acting for another")


async def introduce(
    record: Record, script: Script, lab: Lab, depth: int, goals: tuple[Record, ...] = ()
) -> None:
    """`goals` are the records for whose sake this one is wanted, the nearest last."""
    if record in script.mentions:
        return
    finders = []
    if depth > 0 or (goals and script.mentions.may_be_me(record)):
        finders = await finders_of(record, lab, goals[-1] if goals else None)
        finders = [finder for finder in finders if _suits(finder, script, goals)]
    at_hand = [f for f in finders if f.probe.records and _starts_at_hand(f, script)]
    if not (options := at_hand or (finders if depth > 0 else [])):
        introduce_by_id(record, script)
        return
    unused = [finder for finder in options if not lab.uses[finder.probe.tool.spec.name]]
    finder = lab.random.choice(unused or options)
    for start in finder.probe.records.values():
        await introduce(start, script, lab, depth - 1, (*goals, record))
    use_finder(finder, record, script)
    mention = script.mentions[record]
    if goals and finder.holding == goals[-1].value_of("name") and mention.words.startswith("my "):
        mention.words = (
            f"one of my {plural(record.kind)}"  # not "the lamp in my order with the lamp"
        )
    if mention.is_me and finder.how == "search" and lab.random.random() < 0.4:
        _offer_second_search(finder, finders, record, script)


def _starts_at_hand(finder: Finder, script: Script) -> bool:
    return all(record in script.mentions for record in finder.probe.records.values())


def _suits(finder: Finder, script: Script, goals: tuple[Record, ...]) -> bool:
    if any(record in goals for record in finder.probe.records.values()):
        return False  # it would go round in a circle
    if finder.how == "pointer":  # "the customer on that order" needs an order, or opens the request
        is_opening = not (goals or script.mentions or script.kind in ("batch", "roundup"))
        return is_opening or _starts_at_hand(finder, script)
    # Where nothing is written every call is checked, and a scan may stop sooner than the plan's.
    return not (finder.scan and script.kind in ("question", "roundup", "refusal"))


async def _introduce_as_variant(new: Record, old: Record | None, script: Script, lab: Lab) -> None:
    """Another variant of the same thing is named by what is different about it."""
    if old is None or new.parent not in old.links or new in script.mentions:
        return
    for finder in await finders_of(new, lab):
        if finder.how == "list" and finder.label and finder.probe.target is new.parent:
            origin = script.steps.origins.get(old)
            script.steps.add(finder.probe, [origin.step] if origin else [])
            use_finder(finder, new, script, is_implied=True)
            return


def introduce_by_id(record: Record, script: Script, field: str = "") -> None:
    if record in script.mentions:
        return
    mention, value = by_id(record, field), record.value_of(field) if field else record.id
    if script.mentions.may_be_me(record):
        mention.is_me = True
        script.opening.append(f"My {record.kind} {said(field or 'id')} is {value}.")
    script.stated.append(value)
    script.mentions[record] = mention


def use_finder(finder: Finder, record: Record, script: Script, is_implied: bool = False) -> None:
    """Add its look-ups and their words. `is_implied`: where to look goes without saying."""
    is_new = script.steps.step_for(finder.probe) is None
    _add_steps(finder, record, script)
    match finder.how:
        case "search":
            command = _word_search(finder, record, script)
        case "pointer":
            command = _word_pointer(finder, record, script)
        case "list":
            command = _word_list(finder, record, script, is_implied)
    if is_new or finder.scan or is_implied:
        script.commands.append(command)


def _add_steps(finder: Finder, record: Record, script: Script) -> None:
    steps, probe = script.steps, finder.probe
    found_by = listing = steps.add(probe)
    # With free arguments the agent may get another list, so the plan cannot index into it.
    is_firm = finder.path is not None and not any(map(probe.is_free, probe.tool.parameters))
    expression = f"{listing}{finder.path}" if is_firm else None
    for place, each in enumerate(finder.scan):
        item = expression and re.sub(r"\[\d+\]$", f"[{place}]", expression)
        step = steps.add(each, [listing], dict.fromkeys(each.records, item) if item else {})
        if each.target is record:
            found_by = step
    steps.origins[record] = Origin(found_by, expression)


def _search_values(finder: Finder, script: Script) -> dict[str, Json]:
    probe = finder.probe
    values = {p.name: probe.values[p.key] for p in probe.tool.search_parameters}
    script.stated += values.values()
    return values


def _word_search(finder: Finder, record: Record, script: Script) -> str:
    values = _search_values(finder, script)
    if script.mentions.may_be_me(record):
        script.opening.append(_self_introduction(values))
        script.mentions[record] = Mention("", is_me=True)
        return "look up my account"
    details = series([f"the {said(name)} {quoted(value)}" for name, value in values.items()])
    script.mentions[record] = Mention(f"the {record.kind} with {details}")
    return f"find {script.mentions.name(record)}"


def _self_introduction(values: dict[str, Json]) -> str:
    names = [str(value) for name, value in values.items() if last_term(name) == "name"]
    facts = [f"my {said(name)} is {v}" for name, v in values.items() if last_term(name) != "name"]
    return series([f"I'm {' '.join(names)}", *facts] if names else facts) + "."


def _offer_second_search(
    first: Finder, finders: list[Finder], record: Record, script: Script
) -> None:
    """The user gives details enough for either of two searches."""
    for other in finders:
        if other is not first and other.how == "search" and other.path == first.path:
            script.opening.append(_self_introduction(_search_values(other, script)))
            script.opening.sort(key=lambda sentence: not sentence.startswith("I'm"))
            script.steps.allow_other_finder(script.steps.origins[record].step, other.probe)
            return


def _word_pointer(finder: Finder, record: Record, script: Script) -> str:
    holder = finder.probe.target or next(iter(finder.probe.records.values()))
    it = script.mentions.name(holder)
    if script.mentions.may_be_me(record):
        script.opening.append(f"{it} is mine.")
        script.mentions[record] = Mention("", is_me=True)
    else:
        role = " ".join(term for term in terms(finder.pointer) if term not in ID_LIKE)
        script.mentions[record] = Mention(f"the {role} {preposition_for(record, holder)} {it}")
    return f"look up {it}"


def _word_list(finder: Finder, record: Record, script: Script, is_implied: bool) -> str:
    owner, kinds = finder.probe.target, plural(record.kind)
    mention = script.mentions[record] = by_label(record.kind, finder.label)
    if finder.holding:
        mention.words += f" with the {finder.holding}"
    script.stated += [
        v for v in (*finder.label.values(), finder.holding) if v and v in mention.words
    ]
    if is_implied:
        mention.words = mention.words.replace(f"the {record.kind} ", "the one ")
        return f"check which {kinds} there are"
    if owner is None:
        return f"search the {kinds}" if finder.probe.sought else f"list the {kinds}"
    if script.mentions[owner].is_me:
        mention.words = f"my {mention.words.removeprefix('the ')}"
        if mention.in_series:
            mention.in_series = (f"my {kinds} called", mention.in_series[1])
        return f"go through my {kinds}" if finder.scan else f"list my {kinds}"
    where = f" {preposition_for(record, owner)} {script.mentions.name(owner)}"
    if finder.label or finder.holding:
        mention.where = where
    else:
        mention.words = f"the only {record.kind}{where}"
    if script.mentions[owner].names_another and not script.setting:  # three deep is hard to read
        script.setting = f"This is about {script.mentions.name(owner)}."
    return f"list the {kinds}{where}"
