"""Choosing arguments that a person might give a tool: real where they fit, else made up."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from pathlib import PurePosixPath
from random import Random

from misstep.core.values import Json
from misstep.generate.tools.files import path_values
from misstep.generate.tools.names import ID_LIKE_WORDS, TITLE_WORDS, is_kind_in, lexicon, terms
from misstep.generate.tools.profiles import (
    ChosenArguments,
    FlatParameter,
    ToolProfile,
    search_value,
)
from misstep.generate.tools.records import (
    DataRecord,
    RecordIndex,
    is_mock_value,
    neighbours_by_distance,
)
from misstep.worlds.sampler import SchemaSampler, sample_pattern

_NOT_TO_SET = (*ID_LIKE_WORDS, "at", "page", "size", "token", "password", "secret")

# These tell one record from another, so a new value must not be some other record's.
_IDENTIFYING_WORDS = (*TITLE_WORDS, "email", "phone", "username", "url")
_PROSE_WORDS = ("message", "description", "note", "text", "body", "content", "comment")
_MONEY_WORDS = ("amount", "price", "total", "cost", "limit", "budget", "balance", "salary", "fee")
_LISTS_BY_FORMAT = {"email": "email", "uri": "url", "url": "url", "hostname": "hostname"}
_EXAMPLE = re.compile(r"(?:such as|as in|e\.g\.,?|like) ['\"`]?([\w#@./:-]*\w)")
_FIRST_DAY = date(2026, 2, 2)


class ArgumentChooser:
    """Chooses random arguments, preferring records that belong together."""

    def __init__(self, index: RecordIndex, places: Sequence[str], random: Random) -> None:
        self._index, self._places, self._random = index, places, random
        self.fixed_values: dict[str, Json] = {}  # the place that worked, which all tasks use

    def choose(
        self,
        tool: ToolProfile,
        records: Mapping[str, DataRecord] = {},
        values: Mapping[str, Json] = {},
    ) -> ChosenArguments | None:
        """Return arguments that include those given; None if one cannot be found."""
        if rows := self._rows_that_fit(tool):
            return self._from_row(tool, rows, records)
        chosen = self._records(tool, records)
        if chosen is None:
            return None
        values = {
            **path_values(tool, chosen, self._index, self._random),
            **self._from_own_record(tool, chosen),
            **values,
        }
        given = [p for p in tool.parameters if p.required or p.key in values or p.key in chosen]
        given += self._optional(tool, given)
        is_search = any(parameter.key not in values for parameter in tool.search_parameters)
        searched_for = self._record_to_search_for(tool) if is_search else None
        maker = ValueMaker(self._random, tool, self._donor(given, chosen))

        def value_for(parameter: FlatParameter) -> Json:
            if parameter.key in values:
                return values[parameter.key]
            if parameter.key in chosen:
                return record_argument(chosen[parameter.key], parameter)
            if parameter.role == "place":
                return self.fixed_values.get(parameter.key) or self._random.choice(self._places)
            if searched_for and parameter in tool.search_parameters:
                return self._search_value(searched_for, parameter)
            return maker.make(parameter)

        found = {parameter.key: value_for(parameter) for parameter in given}
        named = {p.key: chosen[p.key] for p in given if p.role == "record" and p.key in chosen}
        return None if None in found.values() else ChosenArguments(found, named, searched_for)

    def _search_value(self, record: DataRecord, parameter: FlatParameter) -> Json:
        """Return the record's value for a search. Words to search by may also be its type."""
        types = record.types if parameter.role == "query" else []
        return self._random.choice([search_value(record, parameter), *types])

    def _rows_that_fit(self, tool: ToolProfile) -> list[DataRecord]:
        """Return the rows that link records, and whose fields are just what the write takes."""
        taken = {parameter.terms for parameter in tool.parameters if parameter.required}
        rows = self._index.unnamed if tool.writes and len(tool.record_parameters) > 1 else []
        return [row for row in rows if taken == set(map(terms, row.row))]

    def _from_row(
        self, tool: ToolProfile, rows: list[DataRecord], records: Mapping[str, DataRecord]
    ) -> ChosenArguments | None:
        """Return a linking row as arguments. For a new row, one end is another of its sort."""
        row = self._random.choice(rows)
        values = {p.key: row.value_of(p.name) for p in tool.parameters if p.required}
        ends = {
            p.key: r for p in tool.record_parameters for r in self._index.with_id(values[p.key])
        }
        if tool.name.family == "create" and ends:
            key, old = next(iter(ends.items()))
            pool = list(records.values())[:1] or self._index.of_kind(old.kind)
            peers = [r for r in pool if r.types == old.types and r not in ends.values()]
            if not peers:
                return None
            ends[key] = self._random.choice(peers)
            values[key] = ends[key].id
        has_all = tool.has_all_records(ends) and set(records.values()) <= set(ends.values())
        return ChosenArguments(values, ends) if has_all else None

    def _from_own_record(self, tool: ToolProfile, chosen: dict[str, DataRecord]) -> dict[str, Json]:
        """Return what must fit the target: an item to remove from it, or a part of its amount."""
        target, found = chosen.get(tool.target.key) if tool.target else None, {}
        for parameter in tool.parameters if target and tool.writes else ():
            assert target
            if parameter.role == "text" and tool.name.family == "end":
                if items := target.items_of(parameter.name):
                    found[parameter.key] = self._random.choice(items)
            elif parameter.role == "number" and parameter.terms == ("amount",):
                paid = str(target.value_of("total") or target.value_of("amount"))
                if parameter.required and re.fullmatch(r"\d+(\.\d+)?", paid):
                    whole = float(paid) if float(paid) % 1 else int(float(paid))
                    found[parameter.key] = self._random.choice([whole, int(whole // 2) or whole])
        return found

    def _records(
        self, tool: ToolProfile, given: Mapping[str, DataRecord]
    ) -> dict[str, DataRecord] | None:
        records = dict(given)
        for parameter in tool.record_parameters:
            if parameter.key not in records:
                record = self._record_for(parameter, list(records.values()))
                if record is None:
                    return None
                records[parameter.key] = record
        return records

    def _record_for(self, parameter: FlatParameter, chosen: list[DataRecord]) -> DataRecord | None:
        """Return a record, mostly one near those chosen, such as an item of the chosen order."""
        taken = {record.id for record in chosen if record.kind in parameter.kinds}
        for layer in neighbours_by_distance(chosen[-1:] if parameter.is_new else chosen):
            near = [r for r in layer if r.kind in parameter.kinds and r.id not in taken]
            if near and self._random.random() < 0.7:
                return self._random.choice(near)
        kinds = list(filter(self._index.of_kind, parameter.kinds))
        if not kinds:
            return None
        kind = kinds[0] if self._random.random() < 0.8 else self._random.choice(kinds)
        record = self._random.choice(self._index.of_kind(kind))
        if record.is_path:
            return None if record.id in taken else record
        # Another's payment method, say, may be accepted, but nobody would ask for that.
        if (
            chosen
            and record.parent
            and not any(record in r for r in neighbours_by_distance(chosen, 3))
        ):
            return None
        return None if record.id in taken else record

    def _optional(self, tool: ToolProfile, given: list[FlatParameter]) -> list[FlatParameter]:
        """Return optional parameters to give: a new thing's name, or what an update sets."""
        if not tool.writes or tool.name.family not in ("create", "update"):
            return []
        settable = [p for p in tool.parameters if p not in given and _is_settable(p)]
        titles = [parameter for parameter in settable if parameter.terms[-1] in TITLE_WORDS]
        if tool.name.family == "create" and titles:
            chosen = titles[0]
        elif settable and all(parameter.role in ("record", "place") for parameter in given):
            chosen = self._random.choice(list(filter(_has_natural_values, settable)) or settable)
        else:
            return []
        return [parameter for parameter in tool.parameters if parameter.path[0] == chosen.path[0]]

    def _record_to_search_for(self, tool: ToolProfile) -> DataRecord | None:
        """Return a record with all that the search asks for, of the tool's own kind if possible."""
        findable = [
            example
            for example in self._index.examples
            if all(search_value(example, p) is not None for p in tool.search_parameters)
        ]
        if not findable:
            return None
        named = [example for example in findable if example.noun in tool.name.terms]
        return self._random.choice(self._index.of_kind(self._random.choice(named or findable).kind))

    def _donor(
        self, given: list[FlatParameter], chosen: dict[str, DataRecord]
    ) -> DataRecord | None:
        """Return a record to copy values from, of the kind with most of the wanted fields."""
        wanted = [parameter for parameter in given if _can_be_copied(parameter)]
        is_whole_address = len(wanted) == 1 and wanted[0].terms[-1] == "address"
        if not wanted or is_whole_address or not self._index.examples:
            return None

        def fields_held(example: DataRecord) -> int:
            return sum(example.value_of(parameter.name) is not None for parameter in wanted)

        kind = max(self._index.examples, key=fields_held).kind
        donor = self._random.choice(self._index.of_kind(kind))
        changes_nothing = any(
            all(record.value_of(p.name) == donor.value_of(p.name) for p in wanted)
            for record in chosen.values()
        )
        return None if changes_nothing else donor


class ValueMaker:
    """Makes the values of one call, so that they go together.

    All come from the same place in their word lists, or from the one `donor`, so a city has its
    own zip code. A second value from one list is the next, so an end date follows its start.
    """

    def __init__(self, random: Random, tool: ToolProfile, donor: DataRecord | None) -> None:
        self._random, self._tool, self._donor = random, tool, donor
        self._place = random.randrange(420)
        self._drawn = Counter[str]()

    def make(self, parameter: FlatParameter) -> Json:
        """Return a value for the parameter; None if there is no telling what would do."""
        match parameter.role:
            case "choice":
                return self._random.choice(parameter.choices)
            case "flag":
                return not parameter.schema.get("default", self._random.random() < 0.3)
            case "number":
                return self._number(parameter)
            case "opaque":
                return None
        return self._copied_from_donor(parameter) or self._text(parameter)

    def _earlier_draws(self, source: str) -> int:
        self._drawn[source] += 1
        return self._drawn[source] - 1

    def _copied_from_donor(self, parameter: FlatParameter) -> str | None:
        if not (self._donor and _can_be_copied(parameter)):
            return None
        value = self._donor.value_of(" ".join(term for term in parameter.terms if term != "new"))
        is_real = isinstance(value, str) and value.isprintable() and not is_mock_value(value)
        return value if is_real and not self._earlier_draws(f"donor's {parameter.name}") else None

    def _number(self, parameter: FlatParameter) -> Json:
        if re.search(r"\bcents?\b", " ".join([*parameter.terms, parameter.description])):
            options = [250, 400, 500, 750, 1200, 1500, 2500]
        elif set(parameter.terms) & set(_MONEY_WORDS):
            options = [5, 10, 20, 25, 40, 50, 75, 120, 250]
        else:
            options = [2, 3, 4, 5]
        schema = {**parameter.schema, "type": "number"}
        return SchemaSampler(self._random).value(schema, hints=options)

    def _text(self, parameter: FlatParameter) -> str:
        pattern = parameter.schema.get("pattern")
        if is_date(parameter):
            day = _FIRST_DAY + timedelta(self._place % 70 + 3 * self._earlier_draws("date"))
            has_time = parameter.schema.get("format") == "date-time"
            return f"{day}T09:00:00Z" if has_time else str(day)
        if isinstance(pattern, str) and (shaped := sample_pattern(pattern, self._random)):
            return shaped
        options = self._options(parameter)
        return options[(self._place + self._earlier_draws(options[0])) % len(options)]

    def _options(self, parameter: FlatParameter) -> list[str]:
        lists: dict[str, list[str]] = lexicon()["values"]
        types = [str(each).lower() for each in self._donor.types] if self._donor else []
        if parameter.terms == ("name",) and any(is_kind_in("humans", each) for each in types):
            return lists["person"]
        ends = {each.kinds[0] for each in self._tool.record_parameters}
        if parameter.terms[-1] == "type" and len(ends) == 1 < len(self._tool.record_parameters):
            return lists["link"]
        options = _lexicon_values(parameter, self._tool.name.subject)
        if parameter.terms[-1] == "type":
            options = _documented_examples(parameter) or options
        is_prose = set(terms(parameter.description)) & set(_PROSE_WORDS)
        return options or _documented_examples(parameter) or lists["note" if is_prose else "any"]


def record_argument(record: DataRecord, parameter: FlatParameter) -> Json:
    """Return the record's id or name, in the type that the parameter takes."""
    value = record.value_of(parameter.key_field) if parameter.key_field else record.id
    wanted = parameter.schema.get("type")
    if wanted == "integer" and str(value).isdecimal():
        return int(value)
    return str(value) if wanted == "string" and value is not None else value


def _is_settable(parameter: FlatParameter) -> bool:
    is_plain = parameter.role not in ("record", "opaque", "place") and not parameter.is_list
    return is_plain and parameter.terms[-1] not in _NOT_TO_SET


def _can_be_copied(parameter: FlatParameter) -> bool:
    """Return whether another record's value would do for the parameter."""
    is_own = parameter.terms[-1] in (*_IDENTIFYING_WORDS, *_PROSE_WORDS)
    return parameter.role == "text" and not is_own and not is_date(parameter)


def is_date(parameter: FlatParameter) -> bool:
    if parameter.role != "text" or "birth" in parameter.terms:
        return False
    return (
        parameter.schema.get("format") in ("date", "date-time")
        or parameter.terms[-1] in ("date", "day", "deadline", "on")
        or "YYYY-MM-DD" in parameter.description.upper()
    )


def _has_natural_values(parameter: FlatParameter) -> bool:
    return parameter.role != "text" or is_date(parameter) or bool(_lexicon_values(parameter, ""))


def _lexicon_values(parameter: FlatParameter, subject: str) -> list[str]:
    """Return the lexicon's values for the parameter.

    `subject` is what the tool is about, which tells a person's name from a thing's.
    """
    lists: dict[str, list[str]] = lexicon()["values"]
    parts = [re.sub(r"\d", "", term) for term in parameter.terms]
    whose = " ".join(terms(parameter.parents[-1])) if parameter.parents else subject
    whose = " ".join(parts[:-1]) or whose
    if parts[-1] == "name" and (is_kind_in("humans", whose) or whose in ("sender", "recipient")):
        return lists["person"]
    # A `phone_number` is a phone, and a `branch_name` a branch.
    meaning = parts[-2] if parts[-1] in ("name", "number") and len(parts) > 1 else parts[-1]
    by_format = _LISTS_BY_FORMAT.get(str(parameter.schema.get("format")))
    names = [by_format, " ".join(parts[-2:]), meaning, parts[-1]]
    return next((lists[name] for name in names if name in lists), [])


def _documented_examples(parameter: FlatParameter) -> list[str]:
    listed = parameter.schema.get("examples") or [parameter.schema.get("example")]
    found = [*listed, *_EXAMPLE.findall(parameter.description)]
    return [example for example in found if isinstance(example, str)]


def invent_id(parameter: FlatParameter, random: Random) -> str | int:
    """Return an id for a kind of record that no tool shows."""
    if parameter.schema.get("type") == "integer":
        return random.randint(1000, 9999)
    pattern = parameter.schema.get("pattern")
    shaped = sample_pattern(pattern, random) if isinstance(pattern, str) else None
    return shaped or f"{parameter.kinds[0][:3].upper()}-{random.randint(1000, 9999)}"


def unknown_id(key: Json, index: RecordIndex) -> Json:
    """Return an id of the same form that names nothing."""
    records = index.with_id(key)
    if records and records[0].is_path:
        path = PurePosixPath(key if key != "." else "files")
        stem = f"{path.stem}-2" if path.stem.startswith("minutes") else "minutes"  # no typo of it
        return unknown_id(str(path.with_stem(stem)), index)
    if not records:
        return key
    if not isinstance(key, str):
        return unknown_id(key + 37, index)
    if number := re.search(r"\d+(?=\D*$)", key):
        larger = str(int(number[0]) + 37).zfill(len(number[0]))
        return unknown_id(key[: number.start()] + larger + key[number.end() :], index)
    # "Harbor" would be taken as short for "Harbor Bakery".
    taken = " ".join(str(each.id) for each in index.of_kind(records[0].kind)).casefold()
    names = (name for name in lexicon()["values"]["name"] if name.casefold() not in taken)
    names = (name for name in names if not index.with_id(name))
    return next(names, f"{key} 2") if key[:1].isupper() else unknown_id(f"old-{key}", index)


def credentials(tool: ToolProfile, user: DataRecord) -> ChosenArguments | None:
    """Return the arguments with which the tool would identify the user; None if one is lacking."""
    values, records = {}, {}
    for parameter in (p for p in tool.parameters if p.required):
        if user.kind in parameter.kinds:
            values[parameter.key], records[parameter.key] = record_argument(user, parameter), user
        elif parameter.role != "query":
            values[parameter.key] = search_value(user, parameter)
    is_whole = (
        len(values) == sum(p.required for p in tool.parameters) and None not in values.values()
    )
    return ChosenArguments(values, records, user) if values and is_whole else None
