"""One form for arguments that mean the same. Gold values are mostly text, whatever their type."""

import re
from collections.abc import Hashable

from misstep.core.compare import normalized
from misstep.core.values import Json, JsonObject, digest, encode
from misstep.core.world import Tools

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?")


def typed(tool: str, args: JsonObject, tools: Tools) -> JsonObject:
    """Each value in its parameter's type, where it can be; blank ones left out."""
    known = tools[tool].parameters.get("properties", {}) if tool in tools else {}
    return {
        name: _as(known.get(name, {}).get("type", "string"), value)
        for name, value in args.items()
        if value is not None and str(value).strip()
    }


def _as(kind: str, value: Json) -> Json:
    if isinstance(value, list | dict):
        return value
    text = value if isinstance(value, str) else encode(value).decode()
    if kind == "number" and (number := _NUMBER.fullmatch(text.strip())):
        return float(text) if number[2] else int(text)
    if kind == "boolean" and text.strip().lower() in ("true", "false"):
        return text.strip().lower() == "true"
    return text


def replay_key(tools: Tools, tool: str, args: JsonObject) -> Hashable:
    """Equal for two calls whenever strict grading takes them for the same."""
    return tool, frozenset((name, _key(value)) for name, value in typed(tool, args, tools).items())


def _key(value: Json) -> Hashable:
    if isinstance(value, list | dict):
        return ("json", digest(value))
    return normalized(value) if isinstance(value, str) else value
