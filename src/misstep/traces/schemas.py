"""Checking arguments against a schema that came in a trace, in bounded time."""

from functools import lru_cache

from misstep.core.values import Json, JsonObject, decode, encode
from misstep.worlds.schemas import Validator

# With each $ref written out. Forty that each name the next twice would take days to check.
MOST_NODES = 20_000


def schema_problem(schema: JsonObject, args: JsonObject) -> str | None:
    """None also if the schema is too large to check, as a recursive one is."""
    validator = _validator(encode(schema))
    return validator.problem(args) if validator else None


@lru_cache(maxsize=1024)
def _validator(text: bytes) -> Validator | None:
    schema = decode(text)
    return Validator(schema) if _is_small(schema) else None


def _is_small(root: JsonObject) -> bool:
    nodes: list[Json] = [root]
    for node in nodes:
        if isinstance(node, list):
            nodes += node
        elif isinstance(node, dict):
            nodes += node.values()
            for key in ("$ref", "$dynamicRef", "$recursiveRef"):
                if isinstance(pointer := node.get(key), str):
                    nodes.append(_target(pointer, root))
        if len(nodes) > MOST_NODES:
            return False
    return True


def _target(pointer: str, root: JsonObject) -> Json:
    """What a pointer names. One that cannot be followed counts as the whole schema."""
    start, *keys = pointer.split("/")
    node: Json = root
    for key in keys if start == "#" else ():
        if not isinstance(node, dict) or key not in node:
            return root
        node = node[key]
    return node
