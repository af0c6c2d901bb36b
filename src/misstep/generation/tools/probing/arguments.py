"""Choosing arguments that a person might give a tool."""

from collections.abc import Mapping, Sequence
from random import Random

from misstep.core.values import Json
from misstep.generation.tools.names import ID_LIKE, TITLES
from misstep.generation.tools.probing.parameters import Parameter
from misstep.generation.tools.probing.profiles import Arguments, Profile, search_value
from misstep.generation.tools.probing.records import Record, RecordIndex, rings_around
from misstep.generation.tools.probing.values import ValueMaker, has_natural_values, may_borrow

_NOT_TO_SET = (*ID_LIKE, "at", "page", "size", "token", "password", "secret")


def value_naming(record: Record, parameter: Parameter) -> Json:
    """The record's id or name, in the type that the parameter takes."""
    value = record.value_of(parameter.named_by) if parameter.named_by else record.id
    wanted = parameter.schema.get("type")
    if wanted == "integer" and str(value).isdecimal():
        return int(value)
    return str(value) if wanted == "string" and value is not None else value


class Chooser:
    def __init__(self, index: RecordIndex, places: Sequence[str], random: Random) -> None:
        self._index, self._places, self._random = index, places, random
        self.fixed: dict[str, Json] = {}  # the place that worked, by parameter. All tasks use it

    def choose(
        self, tool: Profile, records: Mapping[str, Record] = {}, values: Mapping[str, Json] = {}
    ) -> Arguments | None:
        """The given records and values are kept. None if some argument cannot be found."""
        chosen = self._records(tool, records)
        if chosen is None:
            return None
        given = [p for p in tool.parameters if p.required or p.key in values or p.key in chosen]
        given += self._optional(tool, given)
        sought = self._to_search_for(tool) if tool.search_parameters else None
        maker = ValueMaker(self._random, tool.name.subject, self._donor(given, chosen))

        def value_for(parameter: Parameter) -> Json:
            if parameter.key in values:
                return values[parameter.key]
            if parameter.key in chosen:
                return value_naming(chosen[parameter.key], parameter)
            if parameter.role == "place":
                return self.fixed.get(parameter.key) or self._random.choice(self._places)
            if sought and parameter in tool.search_parameters:
                return search_value(sought, parameter)
            return maker.make(parameter)

        found = {parameter.key: value_for(parameter) for parameter in given}
        return None if None in found.values() else Arguments(found, chosen, sought)

    def _records(self, tool: Profile, given: Mapping[str, Record]) -> dict[str, Record] | None:
        records = dict(given)
        for parameter in tool.record_parameters:
            if parameter.key not in records:
                record = self._record_for(parameter, list(records.values()))
                if record is None:
                    return None
                records[parameter.key] = record
        return records

    def _record_for(self, parameter: Parameter, chosen: list[Record]) -> Record | None:
        """Mostly one that is near those already chosen, such as an item of the chosen order."""
        taken = {record.id for record in chosen if record.kind in parameter.kinds}
        for ring in rings_around(chosen[-1:] if parameter.is_new else chosen):
            near = [r for r in ring if r.kind in parameter.kinds and r.id not in taken]
            if near and self._random.random() < 0.7:
                return self._random.choice(near)
        kinds = list(filter(self._index.of_kind, parameter.kinds))
        if not kinds:
            return None
        kind = kinds[0] if self._random.random() < 0.8 else self._random.choice(kinds)
        record = self._random.choice(self._index.of_kind(kind))
        # Another's payment method, say, may be accepted, but nobody would ask for that.
        if chosen and record.parent and not any(record in r for r in rings_around(chosen, 3)):
            return None
        return None if record.id in taken else record

    def _optional(self, tool: Profile, given: list[Parameter]) -> list[Parameter]:
        """A new thing needs a name, and an update something to set."""
        if not tool.writes or tool.name.family not in ("create", "update"):
            return []
        settable = [p for p in tool.parameters if p not in given and _is_settable(p)]
        titles = [parameter for parameter in settable if parameter.terms[-1] in TITLES]
        if tool.name.family == "create" and titles:
            chosen = titles[0]
        elif settable and all(parameter.role in ("record", "place") for parameter in given):
            chosen = self._random.choice(list(filter(has_natural_values, settable)) or settable)
        else:
            return []
        return [parameter for parameter in tool.parameters if parameter.path[0] == chosen.path[0]]

    def _to_search_for(self, tool: Profile) -> Record | None:
        """A record that has all that the look-up asks for, of the kind that it names if any has."""
        findable = [
            example
            for example in self._index.examples
            if all(search_value(example, p) is not None for p in tool.search_parameters)
        ]
        if not findable:
            return None
        named = [example for example in findable if example.noun in tool.name.terms]
        return self._random.choice(self._index.of_kind(self._random.choice(named or findable).kind))

    def _donor(self, given: list[Parameter], chosen: dict[str, Record]) -> Record | None:
        """Another record, of the kind that has the most of the fields that are wanted."""
        wanted = [parameter for parameter in given if may_borrow(parameter)]
        is_whole_address = len(wanted) == 1 and wanted[0].terms[-1] == "address"
        if not wanted or is_whole_address or not self._index.examples:
            return None

        def fields_held(example: Record) -> int:
            return sum(example.value_of(parameter.name) is not None for parameter in wanted)

        kind = max(self._index.examples, key=fields_held).kind
        donor = self._random.choice(self._index.of_kind(kind))
        return None if donor in chosen.values() else donor


def _is_settable(parameter: Parameter) -> bool:
    is_plain = parameter.role not in ("record", "opaque", "place") and not parameter.is_list
    return is_plain and parameter.terms[-1] not in _NOT_TO_SET
