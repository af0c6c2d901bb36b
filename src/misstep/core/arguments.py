"""A call's arguments as its tool takes them, so that two spellings of one call compare equal."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import msgspec

from misstep.core.identity import by_identity
from misstep.core.parameters import properties, target, types
from misstep.core.values import Json, JsonObject, decode, encode, type_name
from misstep.core.world import Tools, ToolSpec

MAX_REFERENCES = 200  # schemas that one value may be described by, since references can loop

# The words that Pydantic, and so most MCP servers, take for a boolean.
_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}


def as_taken(tool: str, args: JsonObject, tools: Tools, *, convert: bool = True) -> JsonObject:
    """The arguments with defaults filled in, and each date, time, UUID or set in one spelling.

    With `convert`, text also becomes the type that the schema asks for, as `"1"` becomes `1`.
    """
    if (spec := tools.get(tool)) is None:
        return args
    taken: JsonObject = Reading(spec.parameters, convert=convert).of(args, spec.parameters)
    return taken


def with_defaults(tool: str, args: JsonObject, tools: Tools) -> JsonObject:
    """The arguments as they were written, with every omitted default filled in."""
    if (spec := tools.get(tool)) is None:
        return args
    reading = Reading(spec.parameters, convert=False, respell=False)
    filled: JsonObject = reading.of(args, spec.parameters)
    return filled


@by_identity
def has_formats(spec: ToolSpec) -> bool:
    """Whether two different texts could be one value to this tool."""
    return b'"format"' in encode(spec.parameters)


class Reading:
    """Reads values against parts of one schema. What it cannot read stays as it is."""

    def __init__(
        self, root: JsonObject, *, convert: bool = True, respell: bool = True, lax: bool = False
    ) -> None:
        """`lax` also takes a boolean for 0 or 1, and the other way round."""
        self.root, self.convert, self.respell, self.lax = root, convert, respell, lax
        self.unread: list[tuple[Json, str]] = []  # values that are not in their schema's format

    def of(self, value: Json, schema: Json) -> Json:
        forms = list(self._forms(schema))
        if self.convert and forms and not any(_fits(value, form) for form in forms):
            value = self._converted(value, forms)
        fitting = [form for form in forms if _fits(value, form)]
        if len(fitting) != 1:  # among several forms, none is sure to be meant
            return value
        form = fitting[0]
        if isinstance(value, list):
            leading = form.get("prefixItems")
            items = dict(enumerate(leading)) if isinstance(leading, list) else {}
            read = [self.of(item, items.get(n, form.get("items"))) for n, item in enumerate(value)]
            return sorted(read, key=str) if self.respell and form.get("uniqueItems") else read
        if isinstance(value, dict):
            known, other = properties(form), form.get("additionalProperties")
            defaults = {name: part["default"] for name, part in known.items() if "default" in part}
            whole = value | {name: item for name, item in defaults.items() if name not in value}
            return {name: self.of(item, known.get(name, other)) for name, item in whole.items()}
        return self._respelt(value, form) if self.respell and isinstance(value, str) else value

    def _forms(self, schema: Json) -> Iterator[JsonObject]:
        """The alternatives that a schema allows, with references followed."""
        waiting = [schema]
        for _ in range(MAX_REFERENCES):
            if not waiting or not isinstance(form := waiting.pop(0), dict):
                return
            choice = next((key for key in ("anyOf", "oneOf") if key in form), "")
            if "$ref" in form:
                waiting.append(_merged(form, "$ref", [target(form["$ref"], self.root)]))
            elif isinstance(form.get("allOf"), list):
                waiting.append(_merged(form, "allOf", form["allOf"]))
            elif isinstance(form.get(choice), list) and "properties" not in form:
                waiting += (_merged(form, choice, [option]) for option in form[choice])
            else:
                yield form

    def _converted(self, value: Json, forms: list[JsonObject]) -> Json:
        for form in forms:
            for reading in self._conversions(value, form):
                if _fits(reading, form):
                    return reading
        return value

    def _conversions(self, value: Json, form: JsonObject) -> Iterator[Json]:
        if isinstance(value, str):
            for read in (int, decode, _number, lambda text: _BOOLEANS[text.strip().lower()]):
                with suppress(ValueError, KeyError):
                    yield read(value)
        elif isinstance(value, bool):
            yield from [int(value)] if self.lax else []
        elif isinstance(value, int | float):
            with suppress(ValueError, OverflowError, OSError):
                if form.get("format") == "date-time":
                    yield datetime.fromtimestamp(value, UTC).isoformat()
                elif form.get("format") == "duration":
                    yield msgspec.to_builtins(timedelta(seconds=value))
            yield str(value)
            yield from [bool(value)] if self.lax and value in (0, 1) else []

    def _respelt(self, text: str, form: JsonObject) -> str:
        if spell := _SPELLINGS.get(name := str(form.get("format"))):
            try:
                return spell(text)
            except (ValueError, ArithmeticError):
                self.unread.append((text, name))
        return text


def _merged(form: JsonObject, keyword: str, parts: list[Json]) -> JsonObject:
    """The schema with one keyword replaced by the schemas that it stands for."""
    merged = {key: value for key, value in form.items() if key != keyword}
    for part in (part for part in parts if isinstance(part, dict)):
        fields = properties(part) | properties(merged)
        merged = part | merged | ({"properties": fields} if fields else {})
    return merged


def _fits(value: Json, form: JsonObject) -> bool:
    """Whether the value is of a type that the schema allows."""
    listed = [form["const"]] if "const" in form else form.get("enum")
    allowed = types(form) or (list(map(type_name, listed)) if isinstance(listed, list) else [])
    kind = type_name(value)
    is_whole = kind == "number" and value % 1 == 0
    return not allowed or kind in allowed or (is_whole and "integer" in allowed)


def _number(text: str) -> Json:
    return decode(repr(float(text)))  # which refuses infinity and NaN


def _instant(text: str) -> str:
    moment = datetime.fromisoformat(text.upper())
    return (moment.astimezone(UTC) if moment.tzinfo else moment).isoformat()


def _day(text: str) -> str:
    moment = datetime.fromisoformat(text.upper())
    if moment.time() != time():
        raise ValueError(text)
    return moment.date().isoformat()


def _time_of_day(text: str) -> str:
    moment = datetime.combine(date(2000, 1, 2), time.fromisoformat(text.upper()))
    return _instant(moment.isoformat()).partition("T")[2]


_SPELLINGS: dict[str, Callable[[str], str]] = {
    "date-time": _instant,
    "date": _day,
    "time": _time_of_day,
    "partial-time": _time_of_day,
    "duration": lambda text: msgspec.to_builtins(msgspec.convert(text, timedelta, strict=False)),
    "uuid": lambda text: str(UUID(text)),
    "decimal": lambda text: str(Decimal(text).normalize()),
}
