"""Wording one write twice: as a command, and as the wish behind it."""

import re
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from misstep.core.values import Json
from misstep.generation.english import plural, series
from misstep.generation.tools.lab import NAMING, Deed, Profile
from misstep.generation.tools.lexicon import (
    ID_WORDS,
    indefinite,
    is_one_of,
    is_plural,
    lexicon,
    participle,
    said,
    singular,
)
from misstep.generation.tools.mentions import quoted
from misstep.generation.tools.needs import SOURCES, TARGETS, Need
from misstep.generation.tools.records import Record
from misstep.generation.tools.script import Script
from misstep.generation.tools.values import COUNTS

_ADDRESS = (
    "address1",
    "address2",
    "street",
    "line1",
    "line2",
    "city",
    "state",
    "zip",
    "postcode",
    "country",
)
_CORRECTIONS = (
    "{it} should be {value}{also}{rest}.",
    "{it} needs to be {value} from now on{also}{rest}.",
    "{it} isn't right: it should be {value}{also}{rest}.",
)
_TAKERS = (*TARGETS, "owner", "assignee")


class Clause(NamedTuple):
    command: str  # with no capital and no full stop
    wish: str  # whole sentences


class Wording:
    """The parts of one call's words. `group` holds the records that it is made for in turn."""

    def __init__(
        self,
        deed: Deed,
        script: Script,
        random: Random,
        group: tuple[str, Sequence[Record]] = ("", ()),
        amount: str = "",
    ) -> None:
        self.deed, self.tool, self.script, self.random = deed, deed.tool, script, random
        self.group, self.amount = group, amount
        self.left = [n for n in self.tool.needs if n.name in deed.args and n.role != "place"]
        verb = self.tool.name.verb
        self.verb: str = lexicon()["spoken"].get(verb, verb)

    def clause(self) -> Clause:
        reasons = [need for need in self.left if need.terms == ("reason",)]
        reason = self.take(reasons[0]) if reasons else ""
        command, wish = self._clause()
        if reason:
            return Clause(
                f"{command} (reason: {reason})", f"{wish} The reason to give is {reason}."
            )
        return Clause(command, wish)

    def _clause(self) -> Clause:
        family = self.tool.name.family
        if (
            any("new" in need.terms and need.role == "record" for need in self.left)
            and len(self.tool.refs) > 1
        ):
            return self._swap()
        if self.tool.ends:
            return self._move(*self.tool.ends)
        if self.verb in lexicon()["phrasal"]:
            it = self.take(self.tool.target) if self.tool.target else ""
            rest = self.rest()
            return Clause(
                *(frame.format(it=it, rest=rest) for frame in lexicon()["phrasal"][self.verb])
            )
        if (
            not self.verb
            or not (self.tool.name.nouns or self.tool.refs)
            or (family == "create" and not self.tool.name.nouns)
        ):
            return self._described()
        if family == "update" and any(not self._is_context(need) for need in self.left):
            return self._update()
        return self._create() if family == "create" else self._act()

    def take(self, need: Need) -> str:
        """The words for one argument, which is then no longer left to say."""
        self.left.remove(need)
        if need.name == self.group[0]:
            return self.script.marks(self.group[1])
        if need.name in self.deed.records:
            return self.script.mark(self.deed.records[need.name])
        return self._value(need, self.deed.args[need.name])

    def _value(self, need: Need, value: Json) -> str:
        if isinstance(value, list):
            return series([self._value(need, item) for item in value])
        if isinstance(value, dict):
            return f"({', '.join(f'{said(k)} {self._value(need, v)}' for k, v in value.items())})"
        if isinstance(value, bool):
            return "on" if value else "off"
        if need.role == "number" and self.amount:
            return self.amount
        if isinstance(value, str) and value in need.schema.get("enum", ()):
            value = value.replace("_", " ")  # the schema shows how it is spelt
        self.script.stated.append(value)
        unit = re.search(
            r"\bin (cents|dollars|euros|seconds|minutes|hours|days)\b",
            f"{said(need.name)} {need.schema['description']}",
        )
        if need.role == "number":
            return f"{value} {unit[1]}" if unit else str(value)
        return str(value) if need.terms[-1] in ("address", *_TAKERS) else quoted(value)

    def _is_context(self, need: Need) -> bool:
        """Whether it names the target, or something that the target belongs to."""
        record, target = self.deed.records.get(need.name), self.deed.target
        return (
            record is not None
            and target is not None
            and (
                record is target
                or record in target.owners
                or target in record.children
                or (record.is_person and target in record.links)
            )
        )

    def part(self) -> str:
        """What the tool's name adds to its target: the "database" of `deleteSiteDatabase`."""
        nouns, name = list(self.tool.name.nouns), self.tool.name.terms
        kinds = {
            term
            for need in self.tool.refs
            for kind in need.kinds[:1]
            for term in (*kind.split(), *need.terms)
        }
        last = max((n for n, term in enumerate(name) if term in kinds), default=-1)
        return " ".join(
            said(noun) for noun in nouns[last + 1 :] if singular(noun) not in ID_WORDS[:3]
        )

    def thing(self, part: str | None = None) -> str:
        part, target = self.part() if part is None else part, self.tool.target
        if target is None:
            return f"the {part}"
        if part and target.name != self.group[0]:
            self.left.remove(target)
            return self.script.mark(self.deed.records[target.name], "of", part) + self._owners()
        return f"the {part} of " * bool(part) + self.take(target) + self._owners()

    def _owners(self) -> str:
        words = ""
        for need in [need for need in self.left if self._is_context(need)]:
            self.left.remove(need)
            record, target = self.deed.records[need.name], self.deed.target
            joint = (
                "for"
                if record.is_person
                else "in"
                if target and is_one_of("goods", target.kind)
                else "on"
            )
            words += self.script.mark(record, "aside", joint)
        return words

    def rest(self) -> str:
        """All the arguments that are still to be said."""
        early, details, late = [], [], []
        if address := self._address():
            details.append(f"the address {address}")
        for need in list(self.left):
            parts, record = set(need.terms), self.deed.records.get(need.name)
            if record and self.script.mentions[record].is_me:
                self.left.remove(need)
            elif (
                parts & set(_TAKERS)
                and len(parts - {*ID_WORDS, *(record.kind.split() if record else ())}) == 1
            ):
                early.append(f" to {self.take(need)}")
            elif record and parts & set(SOURCES):
                early.append(f" from {self.take(need)}")
            elif record and parts & {"payment", "card"}:
                how = (
                    "with the money going back to" if self.verb in ("return", "refund") else "using"
                )
                late.append(f", {how} {self.take(need)}")
            elif record:
                early.append(f" {'with' if early else 'for'} {self.take(need)}")
            elif need.role == "flag":
                details.append(f'"{said(need.name)}" turned {self.take(need)}')
            elif need.role == "number" and need.terms[-1] in ("person", "guest", "night", "day"):
                early.append(f" for {self.take(need)} {plural(need.terms[-1])}")
            elif need.role == "number" and is_plural(said(need.name)):
                details.append(f"{self.take(need)} {said(need.name)}")
            elif need.role == "number":
                details.append(f"{indefinite(said(need.name))} of {self.take(need)}")
            else:
                is_itself = need.terms == self.tool.name.terms[-len(need.terms) :]
                details.append(f"the {'value' if is_itself else said(need.name)} {self.take(need)}")
        return "".join([*early, f" with {series(details)}" * bool(details), *late])

    def _address(self) -> str:
        parts = {
            name: n
            for name in _ADDRESS
            for n in self.left
            if "".join(n.terms).removesuffix("code").endswith(name.removesuffix("code"))
        }
        if len(parts) < 3:
            return ""
        self.left = [need for need in self.left if need not in parts.values()]
        values = {name: str(self.deed.args[need.name]) for name, need in parts.items()}
        self.script.stated += values.values()
        if "state" in values and "zip" in values:
            values["state"] += f" {values.pop('zip')}"
        return ", ".join(values.values())

    def _swap(self) -> Clause:
        new = next(need for need in self.left if "new" in need.terms)
        old = self.thing("")
        wanted, verb = self.take(new), "swap" if self.tool.name.family == "update" else self.verb
        rest = self.rest()
        wish = self.random.choice(
            [
                "Instead of {old}, I'd rather have {new}{rest}.",
                "It turns out that {old} isn't right for me. I'd like {new} instead{rest}.",
            ]
        )
        return Clause(
            f"{verb} {old} for {wanted}{rest}", wish.format(old=old, new=wanted, rest=rest)
        )

    def _move(self, source: Need, target: Need) -> Clause:
        sums = [need for need in self.left if need.role == "number"]
        what = self.take(sums[0]) if sums else f"the {self.part()}" if self.part() else "it all"
        start, end = (
            "each of " * (need.name == self.group[0] and not self.amount) + self.take(need)
            for need in (source, target)
        )
        rest = self.rest()
        if self.amount:
            wish = f"Whatever is in {start} belongs in {end} now{rest}."
            return Clause(f"{self.verb or 'move'} {what} of {start} to {end}{rest}", wish)
        wish = self.random.choice(
            [
                "{end} is owed {what}, which should come out of {start}{rest}.",
                "I'd like {what} to go from {start} to {end}{rest}.",
            ]
        )
        return Clause(
            f"{self.verb or 'move'} {what} from {start} to {end}{rest}",
            wish.format(what=what, start=start, end=end, rest=rest),
        )

    def _update(self) -> Clause:
        changes = [("address", address)] if (address := self._address()) else []
        for need in [n for n in self.left if not self._is_context(n)]:
            name = need.noun if need.role == "record" else said(need.name).removeprefix("new ")
            changes.append((f'"{name}" setting' if need.role == "flag" else name, self.take(need)))
        (name, value), part = changes[0], self.part()
        is_covered = set(map(singular, part.split())) <= {
            singular(w) for n, _ in changes for w in n.split()
        }
        it = self.thing(name) if is_covered else f"the {name} in {self.thing()}"
        it = it if self.tool.target or not is_covered else f"the {name}"
        more = series([f"the {other} to {to}" for other, to in changes[1:]])
        more = f"{',' if len(changes) > 2 else ' and'} {more}" if more else ""
        also = series([f"the {other} {to}" for other, to in changes[1:]])
        also = f", with {also}" if also else ""
        rest = self.rest()
        if not (more or rest) and any(
            f" to {value}" in command for command in self.script.commands
        ):
            return Clause(f"change {it} to match", f"The same goes for {it}.")
        wish = self.random.choice(
            _CORRECTIONS[: 1 if self.script.wishes or is_plural(name) else None]
        )
        return Clause(
            f"change {it} to {value}{more}{rest}",
            wish.format(it=it, value=value, also=also, rest=rest),
        )

    def _attach(self, target: Need) -> Clause:
        """What it "creates" is there already, and is only joined to something."""
        it = self.take(target)
        host = self.take(next(need for need in self.left if need.name in self.deed.records))
        rest = self.rest()
        return Clause(f"add {it} to {host}{rest}", f"I want {it} to be part of {host}{rest}.")

    def _create(self) -> Clause:
        target = self.tool.target
        if (
            target
            and not self.part()
            and len(self.deed.records) > 1
            and self.tool.name.terms[-1] == target.kinds[0].split()[-1]
        ):
            return self._attach(target)
        is_known = self.deed.made and self.deed.made.kind.split()[-1] == self.tool.name.terms[-1]
        noun = self.part() or (self.deed.made.kind if is_known and self.deed.made else "")
        if not noun:
            return self._act()
        head, _, last = noun.rpartition(" ")
        noun = f"{head} {singular(last)}".strip()
        names = [
            need
            for need in self.left
            if need.terms[-1] in NAMING
            and need.role == "text"
            and need.noun in ("", "title", "friendly", "label", noun)
        ]
        called = f" called {self.take(names[0])}" if names else ""
        goods = self._goods()
        rest = self.rest()
        called += f" for {goods}" * bool(goods)
        command = f"{self.verb} {indefinite(noun)}{called}{rest}"
        if goods and noun == "order":
            return Clause(command, f"I'd like to buy {goods}{rest}.")
        if self.verb not in ("create", "add", "make", "register", "provision", "generate"):
            return Clause(
                command, f"I need {indefinite(noun)}{called} {participle(self.verb)}{rest}."
            )
        wish = self.random.choice(["I need a new {}.", "We could do with a new {}."])
        return Clause(command, wish.format(f"{noun}{called}{rest}"))

    def _goods(self) -> str:
        counts = [need for need in self.left if need.terms[-1] in COUNTS[:2]]
        things = [
            n
            for n in self.left
            if n.name in self.deed.records and not self.deed.records[n.name].is_person
        ]
        if not (counts and things):
            return ""
        count, record = self.take(counts[0]), self.deed.records[things[-1].name]
        name, words = record.value_of("name"), self.take(things[-1])
        is_named = self.script.mentions[record].full == f"the {name}" and not self.group[0]
        if is_named:
            self.script.stated.remove(name)
        return f"{count} {plural(name)}" if is_named else f"{count} of {words}"

    def _act(self) -> Clause:
        it, them = self.thing(), "them" if len(self.group[1]) > 1 else "it"
        rest, wishes = self.rest(), lexicon()["wishes"]
        frame = self.random.choice(wishes.get(self.verb) or wishes["any"])
        return Clause(
            f"{self.verb} {it}{rest}",
            frame.format(it=it, them=them, rest=rest, done=participle(self.verb)),
        )

    def _described(self) -> Clause:
        """Where the name says too little, the description's first sentence serves."""
        command = imperative(self.tool)
        if target := self.tool.target:
            noun = re.escape(target.kinds[0].split()[-1])
            words = self.take(target)
            command, found = re.subn(
                rf"\b(?:(?:an?|the|one) )?{noun}(?:e?s)?(?: contents?)?\b",
                lambda _: words,
                command,
                count=1,
            )
            command += f" for {words}" * (not found)
        command += self.rest()
        return Clause(
            command, self.random.choice(["I need to {}.", "It's time to {}."]).format(command)
        )


def imperative(tool: Profile) -> str:
    """ "Shows the log." becomes "show the log"."""
    sentence = re.split(r"[.,;(](?:\s|$)|\n| \(", tool.spec.description.strip())[0]
    first, _, rest = sentence.partition(" ")
    if not rest or first.isupper() or not first.isalpha() or len(sentence) > 90:
        return " ".join(
            [tool.name.verb or ("run" if tool.spec.writes else "show"), "the", *tool.name.nouns]
        ).removesuffix(" the")
    return f"{singular(first.lower())} {rest}"
