"""What a retriever searches, and what it promises."""

from collections.abc import Iterator
from typing import Protocol

from msgspec import Struct

from misstep.core.values import Json
from misstep.core.world import ToolSpec

NAME_WEIGHT = 5


class Document(Struct, frozen=True):
    """`text` is matched word by word. `gist`, if there is one, is what gets embedded."""

    text: str
    gist: str = ""
    group: str = ""  # documents of one group tend to be wanted together
    aspects: tuple[str, ...] = ()  # more texts, whose embeddings are averaged with the gist's


class Retriever(Protocol):
    async def search(self, query: str, count: int) -> list[int]:
        """The positions of the best documents, best first. Ties keep the documents' order."""


def tool_document(spec: ToolSpec) -> Document:
    parts = [*[spec.name] * NAME_WEIGHT, spec.description, spec.notes]
    parts += _schema_words(spec.parameters)
    aspects = (spec.name, spec.notes) if spec.notes else (spec.name,)
    return Document(" ".join(parts), f"{spec.name}. {spec.description}", spec.group, aspects)


def _schema_words(schema: Json) -> Iterator[str]:
    """The names, descriptions and sample values of a schema's properties, at any depth."""
    if not isinstance(schema, dict):
        return
    for key in ("description", "enum", "examples", "default"):
        if schema.get(key) is not None:
            yield str(schema[key])
    yield from _schema_words(schema.get("items"))
    if isinstance(properties := schema.get("properties"), dict):
        for name, inner in properties.items():
            yield name
            yield from _schema_words(inner)
