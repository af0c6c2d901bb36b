"""Converting what a user wrote to a typed record, with errors that a person can act on."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar, get_args, get_origin

import msgspec

from misstep.core.errors import DocumentError, Location, unknown
from misstep.core.values import Json, brief, type_name

T = TypeVar("T")

MAX_SECONDS = 1e9

Positive = Annotated[int, msgspec.Meta(ge=1)]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=MAX_SECONDS)]

_PLAIN_NAMES = {
    "`str`": "text",
    "`int`": "a whole number",
    "`float`": "a number",
    "`bool`": "true or false",
    "`array`": "a list",
    "`object`": "a mapping",
    "`null`": "nothing",
}


class InputRecord(msgspec.Struct, forbid_unknown_fields=True):
    """Base class of the records that mirror what users write. Unknown keys are refused.

    Example:
        class RetryInput(InputRecord):
            times: Positive
            backoff: Seconds = 0

        retry = parse_as({"times": 3}, RetryInput, ("retry",))
    """


def parse_as(data: Json, record_type: type[T], at: Location) -> T:
    """Convert data to the given type, or raise `DocumentError` at the offending key."""
    try:
        return msgspec.convert(data, record_type)
    except msgspec.ValidationError as error:
        raise _friendly_error(str(error), data, record_type, at) from None


def check_keys(data: Mapping[str, Json], known: Iterable[str], at: Location) -> None:
    """Raise `DocumentError` at the first key that is not a known one."""
    allowed = list(known)
    for key in data:
        if key not in allowed:
            raise DocumentError((*at, key), unknown("key", key, allowed))


def as_mapping(data: Json, what: str, at: Location) -> dict[str, Json]:
    """Return the data if it is a mapping, or raise `DocumentError` about `what` it should be."""
    if not isinstance(data, dict):
        raise DocumentError(
            at, f"{what} must be a mapping, not the {type_name(data)} {brief(data, 40)}"
        )
    return data


def as_list(data: Json) -> list[Json]:
    """Return the data as a list, where one item stands for a list of one."""
    return data if isinstance(data, list) else [data]


def _friendly_error(message: str, data: Json, record_type: Any, at: Location) -> DocumentError:
    problem, _, path = message.partition(" - at `")
    inner = tuple(key or int(index) for key, index in re.findall(r"\.(\w+)|\[(\d+)\]", path))
    if stray := re.match(r"Object contains unknown field `(.*)`", problem):
        return DocumentError(
            (*at, *inner, stray[1]), unknown("key", stray[1], _field_names(record_type, inner))
        )
    if absent := re.match(r"Object missing required field `(.*)`", problem):
        return DocumentError((*at, *inner), f"the key {absent[1]!r} is missing; add it")
    if wrong := re.match(r"Invalid enum value '?(.*?)'?$", problem):
        choices = [str(choice) for choice in get_args(_type_at(record_type, inner))]
        return DocumentError((*at, *inner), unknown("value", wrong[1], choices))
    problem = problem.replace(" | null`", "`").replace(" | ", "` or `")
    for name, words in _PLAIN_NAMES.items():
        problem = problem.replace(name, words)
    subject = next((part for part in reversed((*at, *inner)) if isinstance(part, str)), "value")
    return DocumentError((*at, *inner), f"{subject}: {problem[0].lower()}{problem[1:]}")


def _type_at(record_type: Any, path: Location) -> Any:
    for part in path:
        if isinstance(part, int):
            record_type = (
                get_args(record_type)[0]
                if get_origin(record_type) in (list, tuple)
                else record_type
            )
        else:
            record_type = _fields(record_type).get(part)
    return record_type


def _fields(record_type: Any) -> dict[str, Any]:
    for option in (record_type, *get_args(record_type)):
        if isinstance(option, type) and issubclass(option, msgspec.Struct):
            return {field.encode_name: field.type for field in msgspec.structs.fields(option)}
    return {}


def _field_names(record_type: Any, path: Location) -> list[str]:
    return list(_fields(_type_at(record_type, path)))
