"""Putting a call into words: its arguments, and for a write, its explicit and indirect request.

The sentence templates are in `lexicon.yaml`.
"""

import re
from collections.abc import Callable, Sequence
from itertools import takewhile
from random import Random
from typing import NamedTuple

from misstep.generate.draft import UnusableTask
from misstep.generate.tools.names import (
    DESTINATION_WORDS,
    ID_LIKE_WORDS,
    ID_WORDS,
    SOURCE_WORDS,
    TITLE_WORDS,
    TYPE_WORDS,
    is_kind_in,
    lexicon,
    record_kind,
    verb_family,
)
from misstep.generate.tools.profiles import FlatParameter, ProbeCall
from misstep.generate.tools.records import DataRecord, unwrapped
from misstep.generate.tools.task_draft import TaskDraft, quote_value
from misstep.text.words import (
    capitalized,
    field_phrase,
    is_plural,
    join_with_and,
    plural,
    singular,
    split_unit,
    with_article,
)

MAX_INLINE_ARGUMENTS = 4  # details; more go in a list below the request
_RECIPIENTS = (*DESTINATION_WORDS, "owner", "assignee")
_STREET_PARTS = ("address1", "address2", "street", "line1", "line2")
_ADDRESS_PARTS = (*_STREET_PARTS, "city", "state", "zip", "post", "postal", "country")
_TIME_TEMPLATES = {"date": " on {}", "day": " on {}", "time": " at {}"}
# Names that say too little without that of the object which they lie in.
_VAGUE_NAMES = (*TITLE_WORDS, *TYPE_WORDS, "value", "address", "email", "phone")
_DESCRIBED_UNIT = re.compile(r"\bin (cents|dollars|euros|seconds|minutes|hours|days)\b")

_GENERIC_CREATE_VERBS = ("create", "add", "make", "register", "provision", "generate")
_SAME_AGAIN = "The same goes for"


class BatchRecords(NamedTuple):
    """The records for which the same call is made in turn."""

    parameter: FlatParameter
    records: Sequence[DataRecord]


class ArgumentPhrase(NamedTuple):
    """An argument in words, for a sentence or for a list below the prompt."""

    label: str
    value: str
    phrase: str  # both, as they stand in a sentence


class Phrasing(NamedTuple):
    """One write, as each of the two prompts asks for it."""

    explicit: str  # with no capital and no full stop
    indirect: str  # whole sentences


class CallPhraser:
    """Puts a call's arguments into words, each once.

    Each `take` method returns words for some arguments, and removes them from `remaining`.
    """

    def __init__(
        self, probe: ProbeCall, draft: TaskDraft, batch: BatchRecords | None = None
    ) -> None:
        self.probe, self.tool, self.draft, self.batch = probe, probe.tool, draft, batch
        self.remaining = [parameter for parameter in probe.parameters if parameter.role != "place"]
        self.verb: str = lexicon()["everyday_verbs"].get(self.tool.name.verb, self.tool.name.verb)

    def varies(self, parameter: FlatParameter) -> bool:
        return self.batch is not None and parameter is self.batch.parameter

    def take(self, parameter: FlatParameter) -> str:
        """Take one argument, as its record's name or its value."""
        self.remaining.remove(parameter)
        if self.batch and self.varies(parameter):
            return self.draft.mentions.name_all(self.batch.records)
        if record := self.probe.records.get(parameter.key):
            return self.draft.mentions.name(record)
        return self._value(parameter)

    def take_singly(self, parameter: FlatParameter) -> str:
        """Take one argument, where "for A and B" could be read as one call for both."""
        return f"each of {self.take(parameter)}" if self.varies(parameter) else self.take(parameter)

    def _value(self, parameter: FlatParameter) -> str:
        value = self.probe.values[parameter.key]
        if isinstance(value, bool):
            return "on" if value else "off"
        if isinstance(value, str) and value in parameter.schema.get("enum", ()):
            value = value.replace("_", " ")  # the schema shows how it is spelt
        self.draft.stated.append(value)
        if parameter.role == "number":
            return f"{value} {_unit_of(parameter)}".strip()
        return (
            str(value) if parameter.terms[-1] in ("address", *_RECIPIENTS) else quote_value(value)
        )

    def label(self, parameter: FlatParameter) -> str:
        """Return the parameter's name, after that of the object that it lies in if need be."""
        name = field_phrase(split_unit(parameter.name)[0]).removeprefix("new ")
        namesakes = [other for other in self.probe.parameters if other.name == parameter.name]
        if parameter.parents and (len(namesakes) > 1 or name in _VAGUE_NAMES):
            name = f"{singular(field_phrase(parameter.parents[-1]))} {name}"
        return singular(name) if parameter.is_list else name

    def is_context(self, parameter: FlatParameter) -> bool:
        """Return whether the argument names the target, or something that it belongs to."""
        record, target = self.probe.records.get(parameter.key), self.probe.target
        if record is None or target is None:
            return False
        is_holder = record.is_person and target in record.links
        return record is target or record in target.owners or is_holder

    def sub_object(self) -> str:
        """Return what the tool's name adds to its records: "database" in `deleteSiteDatabase`."""
        taken = {
            term for p in self.tool.record_parameters for term in (*p.kinds[0].split(), *p.terms)
        }
        nouns = self.tool.name.nouns

        def is_extra(noun: str) -> bool:
            return singular(noun) not in taken

        extra = list(takewhile(is_extra, reversed(nouns)))[::-1]
        if not extra and self._goes_beyond_target():
            extra = list(takewhile(is_extra, nouns))
        return field_phrase(" ".join(noun for noun in extra if singular(noun) not in ID_WORDS))

    def _goes_beyond_target(self) -> bool:
        """Return whether the call is about something other than its target's own row.

        That tells `get_billing_order`, which gives its billing, from `cancel_pending_order`.
        """
        target, row = self.probe.target, unwrapped(self.probe.result)
        if target is None or not target.row:
            return False
        if self.tool.writes:
            tables = {record_kind(str(change.path[0])) for change in self.probe.response.changes}
            return bool(tables) and target.kind not in tables and not target.parent
        return isinstance(row, dict) and len(row.keys() & target.row.keys()) < len(row) / 2

    def take_target(self, part: str | None = None) -> str:
        """Take the target, or a part of it, with what it belongs to."""
        part, target = self.sub_object() if part is None else part, self.tool.target
        if target is None:
            return f"the {part}"
        if not part:
            text = self.take(target)
        elif self.varies(target):
            text = f"the {part} of {self.take(target)}"
        else:
            self.remaining.remove(target)
            text = self.draft.mentions.part_of(self.probe.records[target.key], part)
        owners = list(filter(self.is_context, self.remaining))
        return text + "".join(map(self._owner, owners))

    def _owner(self, parameter: FlatParameter) -> str:
        self.remaining.remove(parameter)
        owner, target = self.probe.records[parameter.key], self.probe.target
        if target and self.draft.mentions.is_named_through(target, owner):
            return ""
        preposition = "from" if self.verb in ("remove", "delete") else "for"
        if target and is_kind_in("goods", target.kind) and not owner.is_person:
            preposition = "in"
        return self.draft.mentions.owner_phrase(owner, preposition)

    def take_rest(self) -> str:
        """Take all the remaining arguments. The words begin with a space or a comma."""
        details = self.take_addresses()
        phrases, companions, payments = list[str](), list[str](), list[str]()
        for parameter in list(self.remaining):
            record = self.probe.records.get(parameter.key)
            if record and self.draft.mentions[record].is_user:
                self.remaining.remove(parameter)
            elif record and {"payment", "card"} & set(parameter.terms):
                is_refund = self.verb in ("return", "refund")
                how = "with the money going back to" if is_refund else "using"
                payments.append(f", {how} {self.take(parameter)}")
            elif template := self._template(parameter, is_first=not phrases):
                phrases.append(template.format(self.take_singly(parameter)))
            elif record:
                companions.append(self.take_singly(parameter) + self._role(parameter))
            else:
                details.append(self._detail(parameter))
        if companions := companions + self._in_a_sentence(details):
            phrases.append(f" with {join_with_and(companions)}")
        return "".join([*phrases, *payments])

    def _template(self, parameter: FlatParameter, is_first: bool) -> str | None:
        """Return the words around an argument that needs no label."""
        record, parts = self.probe.records.get(parameter.key), set(parameter.terms)
        direction = parts - {*ID_LIKE_WORDS, *(record.kind.split() if record else ())}
        if len(direction) == 1 and direction <= set(_RECIPIENTS):
            return " to {}"
        if record:
            is_leaving = parts & set(SOURCE_WORDS) or self.verb in ("remove", "delete")
            if is_leaving:
                return " from {}"
            return " for {}" if is_first and not self._role(parameter) else None
        if parameter.parents:
            return None
        if parameter.role == "number" and parts <= {"person", "guest", "night", "day"}:
            return f" for {{}} {plural(parameter.terms[-1])}"
        if parameter.is_new and sum(other.is_new for other in self.probe.parameters) == 1:
            return " to {}"
        return _TIME_TEMPLATES.get(" ".join(parameter.terms))

    def _role(self, parameter: FlatParameter) -> str:
        """Return words such as " as the backup driver", if two records are of one kind."""
        kinds = [record.kind for record in self.probe.records.values()]
        is_one_of_two = kinds.count(self.probe.records[parameter.key].kind) > 1
        role = " ".join(term for term in parameter.terms if term not in ID_LIKE_WORDS)
        return f" as the {role}" if is_one_of_two and role else ""

    def _detail(self, parameter: FlatParameter) -> ArgumentPhrase:
        label, value = self.label(parameter), self.take(parameter)
        if parameter.role == "flag":
            return ArgumentPhrase(label, value, f'"{label}" turned {value}')
        if parameter.role == "number" and is_plural(label.partition(" per ")[0]):
            return ArgumentPhrase(label, value, f"{value} {label}")
        if parameter.role == "number":
            return ArgumentPhrase(label, value, f"{with_article(label)} of {value}")
        is_the_thing = parameter.terms == self.tool.name.terms[-len(parameter.terms) :]
        return ArgumentPhrase(label, value, f"the {'value' if is_the_thing else label} {value}")

    def _in_a_sentence(self, details: list[ArgumentPhrase]) -> list[str]:
        if len(details) <= MAX_INLINE_ARGUMENTS:
            return [detail.phrase for detail in details]
        lines = "".join(f"\n- {capitalized(detail.label)}: {detail.value}" for detail in details)
        subject = self.sub_object() or self.tool.name.subject or "request"
        self.draft.appendix.append(f"Details of the {subject}:{lines}")
        return ["the details below"]

    def take_addresses(self) -> list[ArgumentPhrase]:
        """Take each address, as one phrase."""
        return [self._address(parts) for parts in self.address_parts()]

    def address_parts(self) -> list[dict[str, FlatParameter]]:
        """Return each group of three or more remaining parts of one address."""
        found = []
        for holder in dict.fromkeys(parameter.path[:-1] for parameter in self.remaining):
            siblings = [p for p in self.remaining if p.path[:-1] == holder and p.role != "record"]
            parts = {
                name: p for name in _ADDRESS_PARTS for p in siblings if _is_address_part(p, name)
            }
            if len(parts) >= 3:
                found.append(parts)
        return found

    def _address(self, parts: dict[str, FlatParameter]) -> ArgumentPhrase:
        self.remaining = [
            parameter for parameter in self.remaining if parameter not in parts.values()
        ]
        values = {name: str(self.probe.values[p.key]) for name, p in parts.items()}
        self.draft.stated += values.values()
        if "state" in values and "zip" in values:
            values["state"] += f" {values.pop('zip')}"
        parents = [field_phrase(name) for name in next(iter(parts.values())).parents]
        label = " ".join([*parents, "address"]).replace("address address", "address")
        text = ", ".join(values.values())
        return ArgumentPhrase(label, text, f"the {label} {text}")


_PhrasingRule = Callable[[CallPhraser, Random], Phrasing]


def _is_address_part(parameter: FlatParameter, name: str) -> bool:
    return "".join(parameter.terms).removesuffix("code").endswith(name)


def _unit_of(parameter: FlatParameter) -> str:
    described = _DESCRIBED_UNIT.search(parameter.description)
    return split_unit(parameter.name)[1] or (described[1] if described else "")


def command_from_description(phraser: CallPhraser) -> str:
    """Return a command from the description's first sentence, for a tool whose name says little.

    "Shows a commit." becomes "show commit 4f2a". It takes each record that the sentence speaks of.
    """
    tool = phraser.tool
    sentence = re.split(r"[.,;(](?:\s|$)|\n| \(", tool.spec.description.strip())[0]
    verb, _, rest = sentence.partition(" ")
    if not rest or verb.isupper() or not verb.isalpha() or len(sentence) > 90:
        verb = tool.name.verb or ("run" if tool.writes else "show")
        rest = " ".join(["the", *tool.name.nouns]) if tool.name.nouns else ""
    for parameter in tool.record_parameters:
        noun = re.escape(phraser.probe.records[parameter.key].noun)
        article = r"(?:an?|the|one or more|one) (?:\w+ )?"
        if found := re.search(rf"\b(?:{article})?{noun}(?:e?s)?(?: contents?)?\b(?! of)", rest):
            rest = rest[: found.start()] + phraser.take_singly(parameter) + rest[found.end() :]
    return f"{singular(verb.lower())} {rest}".strip()


def phrase_write(phraser: CallPhraser, random: Random) -> Phrasing:
    """Return the phrasing that suits the form of the call."""
    reason = next(
        (phraser.take(p) for p in list(phraser.remaining) if p.terms == ("reason",)), None
    )
    command, indirect = _rule_for(phraser)(phraser, random)
    if reason:
        return Phrasing(
            f"{command} (reason: {reason})", f"{indirect} The reason to give is {reason}."
        )
    return Phrasing(command, indirect)


def phrase_full_transfer(phraser: CallPhraser, amount: FlatParameter, field: str) -> Phrasing:
    """Return the phrasing of a transfer of all that its source holds in that field."""
    assert phraser.tool.transfer
    phraser.remaining.remove(amount)
    source, destination = map(phraser.take, phraser.tool.transfer)
    rest = phraser.take_rest()
    return Phrasing(
        f"{phraser.verb or 'move'} the whole {field} of {source} to {destination}{rest}",
        f"Whatever is in {source} belongs in {destination} now{rest}.",
    )


def as_follow_up(indirect: str, place: int) -> str:
    """Return the sentence with a link to the `place` sentences that must be met before it."""
    if indirect.startswith(_SAME_AGAIN):
        return indirect
    links = lexicon()["follow_ups"]
    opening = indirect if indirect.startswith(("I ", "I'")) else indirect[0].lower() + indirect[1:]
    return f"{links[place % len(links)]} {opening}"


def with_order_stated(phrasing: Phrasing) -> Phrasing:
    return Phrasing(
        f"{phrasing.explicit}, in that order", f"{phrasing.indirect} Please go in that order."
    )


def _rule_for(phraser: CallPhraser) -> _PhrasingRule:
    tool, name = phraser.tool, phraser.tool.name
    if len(tool.record_parameters) > 1 and any(p.is_new for p in tool.record_parameters):
        return _phrase_swap
    if tool.transfer:
        return _phrase_transfer
    if phraser.verb in lexicon()["idioms"]:
        return _phrase_idiom
    has_object = name.nouns or (tool.record_parameters and name.family != "create")
    if not (phraser.verb and has_object):
        return _phrase_from_description
    if name.family == "update" and 0 < _count_fields_set(phraser) <= MAX_INLINE_ARGUMENTS:
        return _phrase_update
    return _phrase_create if name.family == "create" else _phrase_action


def _count_fields_set(phraser: CallPhraser) -> int:
    """Return how many fields an update sets. An address counts as one."""
    saved = sum(len(parts) - 1 for parts in phraser.address_parts())
    return sum(not phraser.is_context(parameter) for parameter in phraser.remaining) - saved


def _indirect_sentence(random: Random, topic: str, **parts: str) -> str:
    template: str = random.choice(lexicon()["indirect"][topic])
    return template.format(**parts)


def _participle(verb: str) -> str:
    first, *rest = verb.split()
    ends_in_consonant_y = first.endswith("y") and first[-2:-1] not in "aeo"
    regular = f"{first[:-1]}ied" if ends_in_consonant_y else f"{first.removesuffix('e')}ed"
    return " ".join([lexicon()["participles"].get(first, regular), *rest])


def _phrase_action(phraser: CallPhraser, random: Random) -> Phrasing:
    """Phrase a plain action, as in "cancel order A1"."""
    target, verb = phraser.probe.target, phraser.verb
    is_human = target is not None and is_kind_in("humans", target.kind) and not target.is_person
    it = phraser.take_target()
    rest = phraser.take_rest()
    them = "them" if phraser.batch or is_human else "it"
    command = f"{verb} {it}{rest}"
    if not verb_family(phraser.tool.name.verb):  # its participle is not known
        return Phrasing(command, _indirect_sentence(random, "described", command=command))
    is_follow_up = phraser.draft.steps.has_written  # by now the reasons have been given
    topic = verb if verb in lexicon()["indirect"] and not is_follow_up else "any"
    return Phrasing(
        command,
        _indirect_sentence(random, topic, it=it, them=them, rest=rest, done=_participle(verb)),
    )


def _phrase_idiom(phraser: CallPhraser, _: Random) -> Phrasing:
    """Phrase a verb that has its own idiom, as in "switch to branch main"."""
    it = phraser.take(phraser.tool.target) if phraser.tool.target else ""
    rest = phraser.take_rest()
    return Phrasing(
        *(template.format(it=it, rest=rest) for template in lexicon()["idioms"][phraser.verb])
    )


def _phrase_from_description(phraser: CallPhraser, random: Random) -> Phrasing:
    command = command_from_description(phraser) + phraser.take_rest()
    return Phrasing(command, _indirect_sentence(random, "described", command=command))


def _phrase_swap(phraser: CallPhraser, random: Random) -> Phrasing:
    """Phrase a swap, as in "exchange the lamp for the one with the colour red"."""
    old = phraser.take_target("")
    new = phraser.take(next(p for p in phraser.tool.record_parameters if p.is_new))
    verb = "swap" if phraser.tool.name.family == "update" else phraser.verb
    rest = phraser.take_rest()
    indirect = _indirect_sentence(random, "swap", old=old, new=new, rest=rest)
    return Phrasing(f"{verb or 'swap'} {old} for {new}{rest}", indirect)


def _phrase_transfer(phraser: CallPhraser, random: Random) -> Phrasing:
    """Phrase a transfer, as in "transfer 250 cents from account A1 to account A2"."""
    assert phraser.tool.transfer
    if amount := next((p for p in phraser.remaining if p.role == "number"), None):
        what = phraser.take(amount)
    else:
        what = f"the {phraser.sub_object()}" if phraser.sub_object() else "it all"
    source, destination = map(phraser.take_singly, phraser.tool.transfer)
    rest = phraser.take_rest()
    return Phrasing(
        f"{phraser.verb or 'move'} {what} from {source} to {destination}{rest}",
        _indirect_sentence(
            random, "between", what=what, source=source, destination=destination, rest=rest
        ),
    )


def _phrase_update(phraser: CallPhraser, random: Random) -> Phrasing:
    """Phrase an update, as in "change the address of order A1 to 9 Park Row"."""
    changes = _take_changes(phraser)
    (field, value), *others = changes
    it, rest = _changed_thing(phraser, field, changes), phraser.take_rest()
    previous = phraser.draft.indirect[-1] if phraser.draft.indirect else ""
    if not (others or rest) and f" be {value}" in previous and field in previous:
        return Phrasing(f"change {it} to match", f"{_SAME_AGAIN} {it}.")
    command = join_with_and([f"change {it} to {value}", *(f"the {f} to {v}" for f, v in others)])
    also = f", with {join_with_and([f'the {f} {v}' for f, v in others])}" if others else ""
    topic = "correct briefly" if phraser.draft.indirect or is_plural(field) else "correct"
    return Phrasing(
        command + rest, _indirect_sentence(random, topic, it=it, value=value, rest=also + rest)
    )


def _take_changes(phraser: CallPhraser) -> list[tuple[str, str]]:
    """Take each field that an update sets, with its new value."""
    changes = [(address.label, address.value) for address in phraser.take_addresses()]
    for parameter in [p for p in phraser.remaining if not phraser.is_context(p)]:
        label = parameter.noun if parameter.role == "record" else phraser.label(parameter)
        label = f'"{label}" setting' if parameter.role == "flag" else label
        changes.append((label, phraser.take(parameter)))
    return changes


def _changed_thing(phraser: CallPhraser, field: str, changes: list[tuple[str, str]]) -> str:
    """Return what is changed, without the tool's noun if the fields say it already."""
    field_words = {singular(word.strip('"')) for label, _ in changes for word in label.split()}
    if set(map(singular, phraser.sub_object().split())) <= field_words:
        return phraser.take_target(field)
    return f"the {field} in {phraser.take_target()}"


def _phrase_create(phraser: CallPhraser, random: Random) -> Phrasing:
    """Phrase a creation, as in "book a dental appointment for pet P1"."""
    probe, name = phraser.probe, phraser.tool.name
    target, part = probe.target, phraser.sub_object()
    if target and target.noun == name.terms[-1] and len(probe.records) > 1 and not part:
        return _phrase_attach(phraser)
    is_named_for_it = probe.created is not None and probe.created.noun == name.terms[-1]
    noun = singular(part or (probe.created.kind if probe.created and is_named_for_it else ""))
    if not noun:
        return _phrase_action(phraser, random)
    it = f"{_take_adjective(phraser)}{noun}{_take_title(phraser, noun)}"
    goods, rest = _take_quantity(phraser), phraser.take_rest()
    if goods and noun == "order":
        return Phrasing(
            f"{phraser.verb} an order for {goods}{rest}", f"I'd like to buy {goods}{rest}."
        )
    it += f" for {goods}" if goods else ""
    command = f"{phraser.verb} {with_article(it)}{rest}"
    if phraser.verb in _GENERIC_CREATE_VERBS:
        return Phrasing(command, _indirect_sentence(random, "create", it=it, rest=rest))
    return Phrasing(command, _indirect_sentence(random, "described", command=command))


def _take_adjective(phraser: CallPhraser) -> str:
    """Take a choice that reads as an adjective, with a space after it."""
    for parameter in phraser.remaining:
        is_type = parameter.role == "choice" and len(parameter.terms) == 1 and not parameter.parents
        if (
            is_type
            and parameter.terms[0] in TYPE_WORDS
            and str(phraser.probe.values[parameter.key]).islower()
        ):
            return phraser.take(parameter).strip('"') + " "
    return ""


def _take_title(phraser: CallPhraser, noun: str) -> str:
    """Take words such as ` called "Harbor"`, or the " of 4 kg" after "a weight"."""
    for parameter in phraser.remaining:
        is_title = parameter.role == "text" and parameter.terms[-1] in TITLE_WORDS
        is_own = (
            parameter.noun in ("", "title", "friendly", "label", noun) and not parameter.parents
        )
        if is_title and is_own:
            return f" called {phraser.take(parameter)}"
        if parameter.role == "number" and phraser.label(parameter) == noun:
            return f" of {phraser.take(parameter)}"
    return ""


def _take_quantity(phraser: CallPhraser) -> str:
    """Take a quantity of some record, as in "2 Mugs"; empty if the call has none."""
    records = phraser.probe.records
    quantities = [p for p in phraser.remaining if p.terms[-1] in ("quantity", "qty")]
    things = [p for p in phraser.remaining if p.key in records and not records[p.key].is_person]
    if not (quantities and things):
        return ""
    count = phraser.take(quantities[0])
    them = phraser.take(things[-1])
    record = records[things[-1].key]
    if phraser.varies(things[-1]):
        return f"{count} each of {them}"
    title = record.value_of("name")
    if (
        phraser.draft.mentions[record].words != f"the {title}"
        or phraser.draft.mentions[record].where
    ):
        return f"{count} of {them}"
    phraser.draft.stated.remove(title)  # its plural may be spelt otherwise
    return f"{count} {plural(title)}"


def _phrase_attach(phraser: CallPhraser) -> Phrasing:
    """Phrase a "create" that only joins an existing record to another."""
    assert phraser.tool.target
    holder = next(
        p for p in phraser.remaining if p.role == "record" and p is not phraser.tool.target
    )
    if phraser.is_context(holder):
        raise UnusableTask("the record is there already")
    it, host, rest = phraser.take(phraser.tool.target), phraser.take(holder), phraser.take_rest()
    return Phrasing(f"add {it} to {host}{rest}", f"I want {it} to be part of {host}{rest}.")
