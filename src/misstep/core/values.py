"""JSON values: reading, writing and showing them."""

import hashlib
import json
import numbers
import re
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any

import msgspec

Json = Any
JsonObject = dict[str, Any]

# Stands where a key or an item is absent, which is not the same as null.
MISSING: Any = msgspec.UNSET

_SURROGATE = re.compile("[\ud800-\udfff]")
# Control characters, Unicode's line breaks and the marks that reverse text; not newlines or tabs.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def _as_builtin(value: object) -> Json:
    if isinstance(value, Mapping):
        return dict(value.items())
    if isinstance(value, str | PurePath):
        return "".join(str(value))
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if isinstance(value, Iterable):
        return list(value)
    raise TypeError(f"a {type(value).__name__} is not JSON")


_encoder = msgspec.json.Encoder(enc_hook=_as_builtin)
_sorted_encoder = msgspec.json.Encoder(enc_hook=_as_builtin, order="sorted")


def encode(value: object) -> bytes:
    """Compact JSON for anything that has a JSON form."""
    try:
        return _encoder.encode(value)
    except UnicodeEncodeError:
        builtins = msgspec.to_builtins(value, enc_hook=_as_builtin)
        return well_formed(json.dumps(builtins, ensure_ascii=False)).encode()


def decode(text: str | bytes) -> Json:
    """Parse JSON, or raise ValueError. Half a surrogate pair, which models emit, becomes �."""
    try:
        try:
            return msgspec.json.decode(text)
        except (msgspec.DecodeError, UnicodeError) as error:
            try:
                lenient = json.dumps(json.loads(text), ensure_ascii=False, allow_nan=False)
                return msgspec.json.decode(well_formed(lenient))
            except ValueError:
                raise ValueError(str(error)) from None
    except RecursionError:
        raise ValueError("JSON is nested too deeply") from None


def well_formed(text: str) -> str:
    """The text, made fit to be stored as UTF-8."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def inert(text: str) -> str:
    """The text with anything that a terminal would obey written out as an escape."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def plain(value: object) -> Json:
    """A deep copy made only of dicts, lists and scalars."""
    return msgspec.json.decode(encode(value))


def digest(value: object) -> str:
    """A short hash of a value, whatever the order of its keys."""
    data = value if isinstance(value, bytes) else _sorted_encoder.encode(value)
    return hashlib.sha256(data).hexdigest()[:24]


def type_name(value: Json) -> str:
    """The value's type, as JSON names it."""
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "boolean"
    if isinstance(value, int | float):
        return "number"
    if isinstance(value, str):
        return "string"
    return "object" if isinstance(value, Mapping) else "array"


def shorten(text: str, limit: int = 120) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def brief(value: Json, limit: int = 120) -> str:
    """A value as it should appear in a sentence."""
    if value is MISSING:
        return "nothing"
    return shorten(msgspec.json.format(encode(value), indent=0).decode(), limit)


def call_text(tool: str, args: Mapping[str, Json], limit: int = 60) -> str:
    """A call as a person would write it: `refund(order_id="A17")`."""
    return f"{tool}({', '.join(f'{name}={brief(value, limit)}' for name, value in args.items())})"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
