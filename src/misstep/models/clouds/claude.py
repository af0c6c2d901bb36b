"""How a Messages request differs at Vertex AI and Bedrock."""

from collections.abc import Mapping

from misstep.core.values import JsonObject
from misstep.models.providers import ANTHROPIC_VERSION


def is_claude(name: str) -> bool:
    return "claude" in name.lower()


def cloud_fields(fields: JsonObject, headers: Mapping[str, str], first_version: str) -> JsonObject:
    """The body, which here gives the API's version and not the model.

    Each cloud has its own name for the version that Misstep asks for, and none for later ones.
    """
    asked = headers["anthropic-version"]
    version = first_version if asked in ANTHROPIC_VERSION.values() else asked
    kept = {name: value for name, value in fields.items() if name != "model"}
    return _with_cache_mark({"anthropic_version": version, **kept})


def _with_cache_mark(fields: JsonObject) -> JsonObject:
    """`cache_control` on a request stands for one on its last block, which every cloud takes."""
    match fields:
        case {
            "cache_control": mark,
            "messages": [*earlier, {"role": "user", "content": [*blocks, dict(last)]} as turn],
            **rest,
        }:
            content = [*blocks, {"cache_control": mark, **last}]
            return {**rest, "messages": [*earlier, {**turn, "content": content}]}
    return fields
