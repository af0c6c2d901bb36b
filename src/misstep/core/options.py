"""Typed `-o KEY=VALUE` options. Each feature and each suite declares its own."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

from msgspec import Struct, inspect

from misstep.core.errors import InputError, unknown

_SWITCH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)


class OptionHelp(NamedTuple):
    """One option, as `misstep suites NAME` lists it."""

    name: str
    takes: str  # the values, in words
    default: str | None  # as it would be typed; None if it is unset
    description: str


class Options(Struct, frozen=True):
    """A group of options, with a field for each key.

        class PoolOptions(Options, frozen=True):
            vote: Annotated[bool, Meta(description="Let the model vote on the tools.")] = False

        PoolOptions.of({"vote": "on"}).vote  # True

    A field is a `bool`, a `str`, a `Literal` of words, an `int` or `float` (with `ge` and `le` in
    its `Meta`), or a tuple of one of those, written with commas. It may also allow `None`, as its
    default. Any further check goes in `__post_init__`, and raises `InputError`.

    `-o` takes a group's keys once it is the `options` of a `Feature` or a `SuiteProvider`.
    """

    @classmethod
    def of(cls, given: Mapping[str, str]) -> Self:
        """Parse this group's keys among those given, and pass over the rest."""
        parsed: Self = _parse_group(cls, tuple(given.items()))
        return parsed

    @classmethod
    def describe(cls) -> list[OptionHelp]:
        """List the group's options, with their meanings and defaults."""
        return [
            OptionHelp(
                field.name,
                _takes(_field_type(field)),
                _as_typed(field.default),
                _description(field.type),
            )
            for field in _fields(cls)
        ]


def check_options(given: Mapping[str, str], groups: Sequence[type[Options]]) -> None:
    """Raise `InputError` for a key that no group has, or a value that its group refuses."""
    known = dict.fromkeys(key for group in groups for key in group.__struct_fields__)
    for key in given:
        if key not in known:
            raise InputError(unknown("option", key, known))
    for group in groups:
        group.of(given)


@lru_cache(256)  # every episode asks again
def _parse_group(group: type[Options], pairs: tuple[tuple[str, str], ...]) -> Any:
    given = {key: text for key, text in pairs if key in group.__struct_fields__}
    values = {}
    for field in _fields(group) if given else ():
        if (text := given.get(field.name)) is not None:
            kind = _field_type(field)
            try:
                values[field.name] = _parse(text, kind)
            except (KeyError, ValueError):
                raise InputError(f"-o {field.name} takes {_takes(kind)}, not {text!r}") from None
    return group(**values)


def _fields(group: type[Options]) -> tuple[inspect.Field, ...]:
    struct = inspect.type_info(group)
    assert isinstance(struct, inspect.StructType)
    return struct.fields


def _field_type(field: inspect.Field) -> inspect.Type:
    """The field's bare type. msgspec sorts a choice of words, so its default is put first again."""
    if isinstance(kind := _bare(field.type), inspect.LiteralType):
        return inspect.LiteralType(tuple(sorted(kind.values, key=lambda w: w != field.default)))
    return kind


def _bare(kind: inspect.Type) -> inspect.Type:
    """The type without its metadata, and without `None`."""
    match kind:
        case inspect.Metadata():
            return _bare(kind.type)
        case inspect.UnionType():
            (only,) = (each for each in kind.types if not isinstance(each, inspect.NoneType))
            return _bare(only)
        case inspect.LiteralType():
            return inspect.LiteralType(tuple(word for word in kind.values if word is not None))
    return kind


def _description(kind: inspect.Type) -> str:
    match kind:
        case inspect.Metadata(extra_json_schema={"description": str(text)}):
            return text
        case inspect.UnionType():
            return "".join(map(_description, kind.types))
    return ""


def _parse(text: str, kind: inspect.Type) -> object:
    """The value that the text spells. Raises `KeyError` or `ValueError` if there is none."""
    match kind:
        case inspect.BoolType():
            return _SWITCH[text.strip().lower()]
        case inspect.LiteralType():
            return {str(word).lower(): word for word in kind.values}[text.strip().lower()]
        case inspect.IntType() | inspect.FloatType():
            number = int(text) if isinstance(kind, inspect.IntType) else float(text)
            least = -math.inf if kind.ge is None else kind.ge
            most = math.inf if kind.le is None else kind.le
            if not least <= number <= most or abs(number) == math.inf:
                raise ValueError(text)
            return number
        case inspect.VarTupleType():
            words = text.replace(",", " ").split()
            return tuple(_parse(word, _bare(kind.item_type)) for word in words)
    return text


def _takes(kind: inspect.Type) -> str:
    match kind:
        case inspect.BoolType():
            return "true or false"
        case inspect.LiteralType():
            *others, last = map(str, kind.values)
            return f"{', '.join(others)} or {last}" if others else last
        case inspect.IntType() | inspect.FloatType():
            number = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
            if kind.ge is None:
                return number
            return f"{number} from {kind.ge:,} {'up' if kind.le is None else f'to {kind.le:,}'}"
        case inspect.VarTupleType():
            item = _bare(kind.item_type)
            return f"a list of {'names' if isinstance(item, inspect.StrType) else _takes(item)}"
    return "text"


def _as_typed(value: object) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        return ",".join(map(str, value)) or None
    return None if value in (None, "") else str(value)
