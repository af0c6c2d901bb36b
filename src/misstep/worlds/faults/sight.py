"""What the agent can see when a result comes, and so what could give a corruption away."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import islice

from misstep.core.errors import Location
from misstep.core.leaves import field_name, is_number, leaves
from misstep.core.values import Json, JsonObject
from misstep.core.wording import name_parts

MOST_LEAVES = 200

_ABOUT_THE_CALL = r"\b(?:for|by|of|given|matching|with|from|that|whose|if|when)\b|\. "
_NEARBY = r"(?: \([^()]{0,40}?|[^.;,()]{0,20}?)"  # in the same brackets, or the same clause


class Sight:
    """A tool's description, a call's arguments and result, and earlier results by their tools."""

    def __init__(
        self, description: str, args: JsonObject, result: Json, earlier: Sequence[tuple[str, Json]]
    ) -> None:
        self.description, self.args, self.result, self.earlier = description, args, result, earlier
        self.fields = dict(islice(leaves(result), MOST_LEAVES))

    @cached_property
    def records(self) -> list[list[Location]]:
        """The named fields, grouped by the object that holds them."""
        groups = defaultdict(list)
        for path in self.fields:
            if path and isinstance(path[-1], str):
                groups[path[:-1]].append(path)
        return list(groups.values())

    @cached_property
    def echoes(self) -> list[Location]:
        """The fields that repeat an argument by name; in a list, only if every row does."""
        columns = defaultdict(list)
        for path in self.fields:
            columns[tuple(part for part in path if isinstance(part, str))].append(path)
        return [
            path
            for keys, paths in columns.items()
            for name, given in self.args.items()
            if len(keys) <= 2 and is_solid(given) and _is_named_after(keys, name, given)
            if all(self.fields[path] == given for path in paths)
            for path in paths
        ]

    @cached_property
    def sentences(self) -> dict[Location, str]:
        return {p: text for p, text in self.fields.items() if isinstance(text, str) and " " in text}

    def stated(self, path: Location, pattern: str) -> re.Match[str] | None:
        """What the description says just after it names the field."""
        name = field_name(path)
        if not name or name not in self.description:
            return None
        return re.search(rf"\b{re.escape(name)}\b{_NEARBY}(?:{pattern})", self.description)

    def choices(self, path: Location) -> list[str]:
        """The values that the description lists for the field, if its own is among them."""
        stated = self.stated(path, r"one of:? ([^.;)]+)")
        listed = re.split(r",? or |, ", stated[1]) if stated else []
        return listed if self.fields[path] in listed else []

    def promises(self, name: str) -> bool:
        promised = self.description.partition("eturns")[2]
        if name in self.args:  # "Returns the orders for customer_id" promises no customer_id
            promised = re.split(_ABOUT_THE_CALL, re.sub(r"\([^()]*\)", "", promised))[0]
        return name in promised and re.search(rf"\b{re.escape(name)}\b", promised) is not None


def _is_named_after(keys: Location, argument: str, given: Json) -> bool:
    """Numbers agree by chance, as `price` may with `max_price`, so their names must be closer."""
    field, asked = set(words(keys)), set(words((argument,)))
    if isinstance(given, str):
        return bool(field & asked)
    return bool(field) and (field == asked or field ^ asked <= {"id", "number"} or field == {"id"})


def words(path: Location) -> tuple[str, ...]:
    """The words of a field's name."""
    return name_parts(name) if (name := field_name(path)) else ()


def is_solid(value: Json) -> bool:
    """A number, or a text with a letter or a digit: something that can be told from another."""
    return is_number(value) or (isinstance(value, str) and any(c.isalnum() for c in value))
