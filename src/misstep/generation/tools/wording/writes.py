"""Wording one write twice: as a command, and as the wish behind it."""

from collections.abc import Callable
from random import Random
from typing import NamedTuple

from misstep.generation.draft import Unfit
from misstep.generation.english import indefinite, is_plural, plural, series, singular
from misstep.generation.tools.names import SORTS, TITLES, family_of, is_among, lexicon
from misstep.generation.tools.probing.parameters import Parameter
from misstep.generation.tools.wording.call_words import (
    MOST_IN_A_SENTENCE,
    CallWords,
    described_command,
)

_PLAIN_CREATING = ("create", "add", "make", "register", "provision", "generate")
_SAME_AGAIN = "The same goes for"


class Clause(NamedTuple):
    command: str  # with no capital and no full stop
    wish: str  # whole sentences


Pattern = Callable[[CallWords, Random], Clause]


def word_write(words: CallWords, random: Random) -> Clause:
    reason = next((words.take(p) for p in list(words.unsaid) if p.terms == ("reason",)), None)
    command, wish = _pattern_for(words)(words, random)
    if reason:
        return Clause(f"{command} (reason: {reason})", f"{wish} The reason to give is {reason}.")
    return Clause(command, wish)


def word_emptying(words: CallWords, amount: Parameter, field: str) -> Clause:
    """A transfer of all that its source holds in that field."""
    assert words.tool.transfer
    words.unsaid.remove(amount)
    source, destination = map(words.take, words.tool.transfer)
    rest = words.rest()
    return Clause(
        f"{words.verb or 'move'} the whole {field} of {source} to {destination}{rest}",
        f"Whatever is in {source} belongs in {destination} now{rest}.",
    )


def as_sequel(wish: str, place: int) -> str:
    """A wish that must be met after those before it, of which there are `place`."""
    if wish.startswith(_SAME_AGAIN):
        return wish
    links = lexicon()["sequels"]
    opening = wish if wish.startswith(("I ", "I'")) else wish[0].lower() + wish[1:]
    return f"{links[place % len(links)]} {opening}"


def in_order(clause: Clause) -> Clause:
    return Clause(f"{clause.command}, in that order", f"{clause.wish} Please go in that order.")


def _pattern_for(words: CallWords) -> Pattern:
    tool, name = words.tool, words.tool.name
    if len(tool.record_parameters) > 1 and any(p.is_new for p in tool.record_parameters):
        return _swap
    if tool.transfer:
        return _move
    if words.verb in lexicon()["phrasal"]:
        return _phrasal
    has_object = name.nouns or (tool.record_parameters and name.family != "create")
    if not (words.verb and has_object):
        return _described
    if name.family == "update" and 0 < _fields_set(words) <= MOST_IN_A_SENTENCE:
        return _update
    return _create if name.family == "create" else _act


def _fields_set(words: CallWords) -> int:
    """An address counts as one."""
    saved = sum(len(parts) - 1 for parts in words.address_parts())
    return sum(not words.is_context(parameter) for parameter in words.unsaid) - saved


def _wish(random: Random, topic: str, **parts: str) -> str:
    frame: str = random.choice(lexicon()["wishes"][topic])
    return frame.format(**parts)


def _participle(verb: str) -> str:
    first, *rest = verb.split()
    ends_in_consonant_y = first.endswith("y") and first[-2:-1] not in "aeo"
    regular = f"{first[:-1]}ied" if ends_in_consonant_y else f"{first.removesuffix('e')}ed"
    return " ".join([lexicon()["participles"].get(first, regular), *rest])


def _act(words: CallWords, random: Random) -> Clause:
    """Cancel order A1."""
    target, verb = words.probe.target, words.verb
    is_human = target is not None and is_among("humans", target.kind) and not target.is_person
    it, rest, them = words.thing(), words.rest(), "them" if words.batch or is_human else "it"
    command = f"{verb} {it}{rest}"
    if not family_of(words.tool.name.verb):  # its participle is not known
        return Clause(command, _wish(random, "described", command=command))
    is_sequel = words.script.steps.has_written  # by now the reasons have been given
    topic = verb if verb in lexicon()["wishes"] and not is_sequel else "any"
    return Clause(
        command, _wish(random, topic, it=it, them=them, rest=rest, done=_participle(verb))
    )


def _phrasal(words: CallWords, _: Random) -> Clause:
    """Switch to branch main."""
    it = words.take(words.tool.target) if words.tool.target else ""
    rest = words.rest()
    return Clause(*(frame.format(it=it, rest=rest) for frame in lexicon()["phrasal"][words.verb]))


def _described(words: CallWords, random: Random) -> Clause:
    command = described_command(words) + words.rest()
    return Clause(command, _wish(random, "described", command=command))


def _swap(words: CallWords, random: Random) -> Clause:
    """Exchange the lamp for the one with the colour "red"."""
    old = words.thing("")
    new = words.take(next(p for p in words.tool.record_parameters if p.is_new))
    verb, rest = "swap" if words.tool.name.family == "update" else words.verb, words.rest()
    wish = _wish(random, "swap", old=old, new=new, rest=rest)
    return Clause(f"{verb or 'swap'} {old} for {new}{rest}", wish)


def _move(words: CallWords, random: Random) -> Clause:
    """Transfer 250 cents from account A1 to account A2."""
    assert words.tool.transfer
    if amount := next((p for p in words.unsaid if p.role == "number"), None):
        what = words.take(amount)
    else:
        what = f"the {words.part()}" if words.part() else "it all"
    source, destination = map(words.take_singly, words.tool.transfer)
    rest = words.rest()
    return Clause(
        f"{words.verb or 'move'} {what} from {source} to {destination}{rest}",
        _wish(random, "between", what=what, source=source, destination=destination, rest=rest),
    )


def _update(words: CallWords, random: Random) -> Clause:
    """Change the address of order A1 to 9 Park Row."""
    changes = _changes(words)
    (field, value), *others = changes
    it, rest = _changed_thing(words, field, changes), words.rest()
    just_wished = words.script.wishes[-1] if words.script.wishes else ""
    if not (others or rest) and f" be {value}" in just_wished and field in just_wished:
        return Clause(f"change {it} to match", f"{_SAME_AGAIN} {it}.")
    command = series([f"change {it} to {value}", *(f"the {f} to {v}" for f, v in others)])
    also = f", with {series([f'the {f} {v}' for f, v in others])}" if others else ""
    topic = "correct briefly" if words.script.wishes or is_plural(field) else "correct"
    return Clause(command + rest, _wish(random, topic, it=it, value=value, rest=also + rest))


def _changes(words: CallWords) -> list[tuple[str, str]]:
    """Each field that an update sets, with its new value."""
    changes = [(address.label, address.value) for address in words.addresses()]
    for parameter in [p for p in words.unsaid if not words.is_context(p)]:
        label = parameter.noun if parameter.role == "record" else words.label(parameter)
        label = f'"{label}" setting' if parameter.role == "flag" else label
        changes.append((label, words.take(parameter)))
    return changes


def _changed_thing(words: CallWords, field: str, changes: list[tuple[str, str]]) -> str:
    """The tool's own noun is left out if the fields say it, as in `set_order_address`."""
    field_words = {singular(word.strip('"')) for label, _ in changes for word in label.split()}
    if set(map(singular, words.part().split())) <= field_words:
        return words.thing(field)
    return f"the {field} in {words.thing()}"


def _create(words: CallWords, random: Random) -> Clause:
    """Book a dental appointment for pet P1."""
    probe, name = words.probe, words.tool.name
    target, part = probe.target, words.part()
    if target and target.noun == name.terms[-1] and len(probe.records) > 1 and not part:
        return _attach(words)
    is_named_for_it = probe.made is not None and probe.made.noun == name.terms[-1]
    noun = singular(part or (probe.made.kind if probe.made and is_named_for_it else ""))
    if not noun:
        return _act(words, random)
    it = f"{_sort(words)}{noun}{_title(words, noun)}"
    goods, rest = _goods(words), words.rest()
    if goods and noun == "order":
        return Clause(f"{words.verb} an order for {goods}{rest}", f"I'd like to buy {goods}{rest}.")
    it += f" for {goods}" if goods else ""
    command = f"{words.verb} {indefinite(it)}{rest}"
    if words.verb in _PLAIN_CREATING:
        return Clause(command, _wish(random, "create", it=it, rest=rest))
    return Clause(command, _wish(random, "described", command=command))


def _sort(words: CallWords) -> str:
    """A choice that reads as an adjective, with a space after it."""
    for parameter in words.unsaid:
        is_sort = parameter.role == "choice" and len(parameter.terms) == 1 and not parameter.holders
        if (
            is_sort
            and parameter.terms[0] in SORTS
            and str(words.probe.values[parameter.key]).islower()
        ):
            return words.take(parameter).strip('"') + " "
    return ""


def _title(words: CallWords, noun: str) -> str:
    """As in ` called "Harbor"`, or the " of 4 kg" after "a weight"."""
    for parameter in words.unsaid:
        is_title = parameter.role == "text" and parameter.terms[-1] in TITLES
        is_own = (
            parameter.noun in ("", "title", "friendly", "label", noun) and not parameter.holders
        )
        if is_title and is_own:
            return f" called {words.take(parameter)}"
        if parameter.role == "number" and words.label(parameter) == noun:
            return f" of {words.take(parameter)}"
    return ""


def _goods(words: CallWords) -> str:
    """A quantity of some record, as in "2 Mugs"; empty if the call takes none."""
    records = words.probe.records
    quantities = [p for p in words.unsaid if p.terms[-1] in ("quantity", "qty")]
    things = [p for p in words.unsaid if p.key in records and not records[p.key].is_person]
    if not (quantities and things):
        return ""
    count, them, record = words.take(quantities[0]), words.take(things[-1]), records[things[-1].key]
    if words.varies(things[-1]):
        return f"{count} each of {them}"
    title = record.value_of("name")
    if words.script.mentions[record].words != f"the {title}" or words.script.mentions[record].where:
        return f"{count} of {them}"
    words.script.stated.remove(title)  # its plural may be spelt otherwise
    return f"{count} {plural(title)}"


def _attach(words: CallWords) -> Clause:
    """What the tool "creates" is there already, and is only joined to something."""
    assert words.tool.target
    holder = next(p for p in words.unsaid if p.role == "record" and p is not words.tool.target)
    if words.is_context(holder):
        raise Unfit("the record is there already")
    it, host, rest = words.take(words.tool.target), words.take(holder), words.rest()
    return Clause(f"add {it} to {host}{rest}", f"I want {it} to be part of {host}{rest}.")
