"""How a value is written in a path, query, header, cookie or form: OpenAPI's `style` table."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from misstep.core.expressions import as_text
from misstep.core.values import Json, JsonObject, encode

Escape = Callable[[str], str]

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|"}
_COLLECTION_FORMATS = {"ssv": " ", "tsv": "\t", "pipes": "|"}  # Swagger 2's


class Encoding(NamedTuple):
    """A value is written in a `style`, or, where there is none, as its `content_type`."""

    style: str = ""
    explode: bool = False
    delimiter: str = ","  # between items that are not exploded
    allow_reserved: bool = False
    content_type: str = ""  # if empty, text for a plain value and JSON for any other
    is_file: bool = False


def style_of(entry: JsonObject, default: str) -> Encoding:
    """The style that a parameter, or an entry of a form's `encoding`, asks for."""
    if "type" in entry:  # Swagger 2
        collection = str(entry.get("collectionFormat"))
        return Encoding(default, collection == "multi", _COLLECTION_FORMATS.get(collection, ","))
    style = str(entry.get("style") or default)
    explode = entry.get("explode", style in ("form", "cookie")) is True
    return Encoding(style, explode, _DELIMITERS.get(style, ","), entry.get("allowReserved") is True)


def as_content(value: Json, encoding: Encoding) -> str:
    """The value in its media type. A file's text is its content already."""
    is_json = "json" in encoding.content_type and not encoding.is_file
    return encode(value).decode() if is_json else as_text(value)


def as_word(name: str, value: Json, encoding: Encoding, escape: Escape) -> str:
    """A value in a path or a header, in the style `simple`, `label` or `matrix`."""
    if not encoding.style:
        return escape(as_content(value, encoding))
    if encoding.style == "matrix":
        pairs = as_pairs(name, "" if value is None else value, encoding, escape)
        return "".join(f";{key}={text}" if text else f";{key}" for key, text in pairs)
    prefix = "." if encoding.style == "label" else ""
    if not encoding.explode:
        return prefix + _joined(value, encoding.delimiter, escape)
    if isinstance(value, dict):
        words = [f"{escape(key)}={escape(as_text(item))}" for key, item in value.items()]
    else:
        words = [escape(as_text(item)) for item in _items(value)]
    return prefix + (prefix or ",").join(words)


def as_pairs(
    name: str, value: Json, encoding: Encoding, escape: Escape
) -> Iterator[tuple[str, str]]:
    """A value in a query, a cookie or a form, as escaped names and texts. Null is left out."""
    if value is None:
        return
    if not encoding.style:
        yield escape(name), escape(as_content(value, encoding))
    elif encoding.explode or encoding.style == "deepObject":
        spreads = isinstance(value, dict) and encoding.style != "deepObject"
        for outer, inner in value.items() if spreads else [(name, value)]:
            yield from ((escape(key), escape(text)) for key, text in _bracketed(outer, inner))
    else:
        yield escape(name), _joined(value, encoding.delimiter, escape)


def _bracketed(name: str, value: Json) -> Iterator[tuple[str, str]]:
    """An object as name[key]=value. OpenAPI leaves deeper values open; this is the usual way."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _bracketed(f"{name}[{key}]", item)
    elif isinstance(value, list):
        for place, item in enumerate(value):
            yield from _bracketed(f"{name}[{place}]" if isinstance(item, dict) else name, item)
    elif value is not None:
        yield name, as_text(value)


def _joined(value: Json, delimiter: str, escape: Escape) -> str:
    """A comma is escaped only inside an item, which is how a server tells the items apart."""
    between = delimiter if delimiter == "," else escape(delimiter)
    return between.join(escape(as_text(item)) for item in _items(value))


def _items(value: Json) -> list[Json]:
    if isinstance(value, dict):
        return [part for pair in value.items() for part in pair]
    return value if isinstance(value, list) else [] if value is None else [value]
