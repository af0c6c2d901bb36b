"""The words for the parts of one call: what it acts on, and its other arguments."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from misstep.generation.english import (
    capitalized,
    indefinite,
    is_plural,
    plural,
    said,
    series,
    singular,
    split_unit,
)
from misstep.generation.tools.names import (
    DESTINATIONS,
    ID_LIKE,
    IDS,
    SORTS,
    SOURCES,
    TITLES,
    is_among,
    kind_named,
    lexicon,
)
from misstep.generation.tools.probing.parameters import Parameter
from misstep.generation.tools.probing.profiles import Probe
from misstep.generation.tools.probing.records import Record
from misstep.generation.tools.probing.results import unwrapped
from misstep.generation.tools.script import Script
from misstep.generation.tools.wording.mentions import quoted

MOST_IN_A_SENTENCE = 4  # details; more go in a list below the request
_RECIPIENTS = (*DESTINATIONS, "owner", "assignee")
_STREET_PARTS = ("address1", "address2", "street", "line1", "line2")
_ADDRESS_PARTS = (*_STREET_PARTS, "city", "state", "zip", "post", "postal", "country")
_WHEN = {"date": " on {}", "day": " on {}", "time": " at {}"}
_VAGUE = (*TITLES, *SORTS, "value", "address", "email", "phone")  # without their object's name
_DESCRIBED_UNIT = re.compile(r"\bin (cents|dollars|euros|seconds|minutes|hours|days)\b")


class Batch(NamedTuple):
    """The records for which the same call is made in turn."""

    parameter: Parameter
    records: Sequence[Record]


class Detail(NamedTuple):
    label: str
    value: str
    phrase: str  # both, as they stand in a sentence


class CallWords:
    """Each argument is said once: `take` gives its words, and `rest` those of all that are left."""

    def __init__(self, probe: Probe, script: Script, batch: Batch | None = None) -> None:
        self.probe, self.tool, self.script, self.batch = probe, probe.tool, script, batch
        self.unsaid = [parameter for parameter in probe.parameters if parameter.role != "place"]
        self.verb: str = lexicon()["spoken"].get(self.tool.name.verb, self.tool.name.verb)

    def varies(self, parameter: Parameter) -> bool:
        return self.batch is not None and parameter is self.batch.parameter

    def take(self, parameter: Parameter) -> str:
        self.unsaid.remove(parameter)
        if self.batch and self.varies(parameter):
            return self.script.mentions.several(self.batch.records)
        if record := self.probe.records.get(parameter.key):
            return self.script.mentions.name(record)
        return self._value(parameter)

    def take_singly(self, parameter: Parameter) -> str:
        """As `take`, where "for A and B" could be read as one call for both."""
        return f"each of {self.take(parameter)}" if self.varies(parameter) else self.take(parameter)

    def _value(self, parameter: Parameter) -> str:
        value = self.probe.values[parameter.key]
        if isinstance(value, bool):
            return "on" if value else "off"
        if isinstance(value, str) and value in parameter.schema.get("enum", ()):
            value = value.replace("_", " ")  # the schema shows how it is spelt
        self.script.stated.append(value)
        if parameter.role == "number":
            return f"{value} {_unit_of(parameter)}".strip()
        return str(value) if parameter.terms[-1] in ("address", *_RECIPIENTS) else quoted(value)

    def label(self, parameter: Parameter) -> str:
        """Its name, after that of the object that it lies in where it needs one."""
        name = said(split_unit(parameter.name)[0]).removeprefix("new ")
        namesakes = [other for other in self.probe.parameters if other.name == parameter.name]
        if parameter.holders and (len(namesakes) > 1 or name in _VAGUE):
            name = f"{singular(said(parameter.holders[-1]))} {name}"
        return singular(name) if parameter.is_list else name

    def is_context(self, parameter: Parameter) -> bool:
        """Whether it names the target, or something that the target belongs to."""
        record, target = self.probe.records.get(parameter.key), self.probe.target
        if record is None or target is None:
            return False
        is_holder = record.is_person and target in record.links
        return record is target or record in target.owners or is_holder

    def part(self) -> str:
        """What the tool's name adds to its records: the "database" of `deleteSiteDatabase`."""
        taken = {
            term for p in self.tool.record_parameters for term in (*p.kinds[0].split(), *p.terms)
        }
        nouns = self.tool.name.nouns

        def is_extra(noun: str) -> bool:
            return singular(noun) not in taken

        extra = list(takewhile(is_extra, reversed(nouns)))[::-1]
        if not extra and self._goes_beyond_target():
            extra = list(takewhile(is_extra, nouns))
        return said(" ".join(noun for noun in extra if singular(noun) not in IDS))

    def _goes_beyond_target(self) -> bool:
        """Tells `get_billing_order`, which gives its billing, from `cancel_pending_order`."""
        target, row = self.probe.target, unwrapped(self.probe.result)
        if target is None or not target.row:
            return False
        if self.tool.writes:
            tables = {kind_named(str(change.path[0])) for change in self.probe.response.changes}
            return bool(tables) and target.kind not in tables and not target.parent
        return isinstance(row, dict) and len(row.keys() & target.row.keys()) < len(row) / 2

    def thing(self, part: str | None = None) -> str:
        """The target, or a part of it, with what it belongs to."""
        part, target = self.part() if part is None else part, self.tool.target
        if target is None:
            return f"the {part}"
        if not part:
            words = self.take(target)
        elif self.varies(target):
            words = f"the {part} of {self.take(target)}"
        else:
            self.unsaid.remove(target)
            words = self.script.mentions.part_of(self.probe.records[target.key], part)
        owners = list(filter(self.is_context, self.unsaid))
        return words + "".join(map(self._owner, owners))

    def _owner(self, parameter: Parameter) -> str:
        self.unsaid.remove(parameter)
        owner, target = self.probe.records[parameter.key], self.probe.target
        if target and self.script.mentions.is_named_through(target, owner):
            return ""
        preposition = "from" if self.verb in ("remove", "delete") else "for"
        if target and is_among("goods", target.kind) and not owner.is_person:
            preposition = "in"
        return self.script.mentions.aside(owner, preposition)

    def rest(self) -> str:
        """All the arguments that are still to be said. It begins with a space or a comma."""
        details = self.addresses()
        phrases, companions, payments = list[str](), list[str](), list[str]()
        for parameter in list(self.unsaid):
            record = self.probe.records.get(parameter.key)
            if record and self.script.mentions[record].is_me:
                self.unsaid.remove(parameter)
            elif record and {"payment", "card"} & set(parameter.terms):
                is_refund = self.verb in ("return", "refund")
                how = "with the money going back to" if is_refund else "using"
                payments.append(f", {how} {self.take(parameter)}")
            elif frame := self._frame(parameter, is_first=not phrases):
                phrases.append(frame.format(self.take_singly(parameter)))
            elif record:
                companions.append(self.take_singly(parameter) + self._role(parameter))
            else:
                details.append(self._detail(parameter))
        if companions := companions + self._in_a_sentence(details):
            phrases.append(f" with {series(companions)}")
        return "".join([*phrases, *payments])

    def _frame(self, parameter: Parameter, is_first: bool) -> str | None:
        """For an argument that needs no label, the words around it."""
        record, parts = self.probe.records.get(parameter.key), set(parameter.terms)
        direction = parts - {*ID_LIKE, *(record.kind.split() if record else ())}
        if len(direction) == 1 and direction <= set(_RECIPIENTS):
            return " to {}"
        if record:
            is_leaving = parts & set(SOURCES) or self.verb in ("remove", "delete")
            if is_leaving:
                return " from {}"
            return " for {}" if is_first and not self._role(parameter) else None
        if parameter.holders:
            return None
        if parameter.role == "number" and parts <= {"person", "guest", "night", "day"}:
            return f" for {{}} {plural(parameter.terms[-1])}"
        if parameter.is_new and sum(other.is_new for other in self.probe.parameters) == 1:
            return " to {}"
        return _WHEN.get(" ".join(parameter.terms))

    def _role(self, parameter: Parameter) -> str:
        """As in " as the backup driver", where the call takes two records of one kind."""
        kinds = [record.kind for record in self.probe.records.values()]
        is_one_of_two = kinds.count(self.probe.records[parameter.key].kind) > 1
        role = " ".join(term for term in parameter.terms if term not in ID_LIKE)
        return f" as the {role}" if is_one_of_two and role else ""

    def _detail(self, parameter: Parameter) -> Detail:
        label, value = self.label(parameter), self.take(parameter)
        if parameter.role == "flag":
            return Detail(label, value, f'"{label}" turned {value}')
        if parameter.role == "number" and is_plural(label.partition(" per ")[0]):
            return Detail(label, value, f"{value} {label}")
        if parameter.role == "number":
            return Detail(label, value, f"{indefinite(label)} of {value}")
        is_the_thing = parameter.terms == self.tool.name.terms[-len(parameter.terms) :]
        return Detail(label, value, f"the {'value' if is_the_thing else label} {value}")

    def _in_a_sentence(self, details: list[Detail]) -> list[str]:
        if len(details) <= MOST_IN_A_SENTENCE:
            return [detail.phrase for detail in details]
        lines = "".join(f"\n- {capitalized(detail.label)}: {detail.value}" for detail in details)
        subject = self.part() or self.tool.name.subject or "request"
        self.script.appendix.append(f"Details of the {subject}:{lines}")
        return ["the details below"]

    def addresses(self) -> list[Detail]:
        """Take each address, as one detail."""
        return [self._address(parts) for parts in self.address_parts()]

    def address_parts(self) -> list[dict[str, Parameter]]:
        """Each three or more parts of an address that lie together and are still to be said."""
        found = []
        for holder in dict.fromkeys(parameter.path[:-1] for parameter in self.unsaid):
            siblings = [p for p in self.unsaid if p.path[:-1] == holder and p.role != "record"]
            parts = {name: p for name in _ADDRESS_PARTS for p in siblings if _is_part(p, name)}
            if len(parts) >= 3:
                found.append(parts)
        return found

    def _address(self, parts: dict[str, Parameter]) -> Detail:
        self.unsaid = [parameter for parameter in self.unsaid if parameter not in parts.values()]
        values = {name: str(self.probe.values[p.key]) for name, p in parts.items()}
        self.script.stated += values.values()
        if "state" in values and "zip" in values:
            values["state"] += f" {values.pop('zip')}"
        holders = [said(name) for name in next(iter(parts.values())).holders]
        label = " ".join([*holders, "address"]).replace("address address", "address")
        text = ", ".join(values.values())
        return Detail(label, text, f"the {label} {text}")


def _is_part(parameter: Parameter, name: str) -> bool:
    return "".join(parameter.terms).removesuffix("code").endswith(name)


def _unit_of(parameter: Parameter) -> str:
    described = _DESCRIBED_UNIT.search(parameter.description)
    return split_unit(parameter.name)[1] or (described[1] if described else "")


def described_command(words: CallWords) -> str:
    """The description's first sentence, for a tool whose name says too little.

    "Shows a commit." becomes "show commit 4f2a". It takes each record that the sentence speaks of.
    """
    tool = words.tool
    sentence = re.split(r"[.,;(](?:\s|$)|\n| \(", tool.spec.description.strip())[0]
    verb, _, rest = sentence.partition(" ")
    if not rest or verb.isupper() or not verb.isalpha() or len(sentence) > 90:
        verb = tool.name.verb or ("run" if tool.writes else "show")
        rest = " ".join(["the", *tool.name.nouns]) if tool.name.nouns else ""
    for parameter in tool.record_parameters:
        noun = re.escape(words.probe.records[parameter.key].noun)
        article = r"(?:an?|the|one or more|one) (?:\w+ )?"
        if found := re.search(rf"\b(?:{article})?{noun}(?:e?s)?(?: contents?)?\b(?! of)", rest):
            rest = rest[: found.start()] + words.take_singly(parameter) + rest[found.end() :]
    return f"{singular(verb.lower())} {rest}".strip()
