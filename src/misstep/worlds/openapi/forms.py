"""Reading how each field of a form or multipart body is to be written."""

from misstep.core.values import Json, JsonObject
from misstep.worlds.openapi.document import Document, mapping
from misstep.worlds.openapi.styles import Encoding, style_of

_STYLE_KEYS = {"style", "explode", "allowReserved"}
_FILE_KEYS = {"contentMediaType", "contentEncoding"}
_TYPE_KEYS = {"type", "enum", "const", "properties", "additionalProperties"}


def field_encodings(document: Document, content: JsonObject) -> dict[str, Encoding]:
    """By each field's name, from a media type's `schema` and `encoding`."""
    schemas = document.merged(content.get("schema"), choose=True)["properties"]
    entries = mapping(content.get("encoding"))
    return {
        name: _encoding(document, schemas.get(name), mapping(entries.get(name)))
        for name in {**schemas, **entries}
    }


def _encoding(document: Document, schema: Json, entry: JsonObject) -> Encoding:
    item = document.merged(schema, choose=True)
    if "items" in item or item.get("type") == "array":  # each item is a part of its own
        item = document.merged(item.get("items"), choose=True)
    is_file = item.get("format") in ("binary", "base64") or not _FILE_KEYS.isdisjoint(item)
    if not is_file and not _STYLE_KEYS.isdisjoint(entry):
        return style_of(entry, "form")
    listed = f"{entry.get('contentType') or ''},{item.get('contentMediaType') or ''}".split(",")
    content_type = next((kind.strip() for kind in listed if kind.strip() and "*" not in kind), "")
    # From 3.1, raw bytes are a schema with no type.
    is_untyped = not any(item.get(key) for key in _TYPE_KEYS) and "json" not in content_type
    is_raw = is_untyped and not document.version.startswith("3.0")
    return Encoding(content_type=content_type, is_file=is_file or is_raw)
