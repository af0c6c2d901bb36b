"""The retrievers, by the names that `-o retriever=` takes."""

from collections.abc import Sequence
from typing import NamedTuple

from misstep.core.errors import InputError, unknown
from misstep.core.options import choice
from misstep.core.settings import Settings
from misstep.retrieval.embeddings import Embedder, EmbeddingScorer, document_vectors
from misstep.retrieval.search import (
    FOR_TOOLS,
    STANDARD,
    Bm25,
    DocumentScorer,
    FusedScorer,
    Retriever,
    SearchDocument,
    StepwiseRetriever,
    WholeQueryRetriever,
)

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"  # Apache-2.0; 90 MB


class _RetrieverKind(NamedTuple):
    words: bool
    embeddings: bool
    steps: bool


_RETRIEVERS = {
    "bm25": _RetrieverKind(words=True, embeddings=False, steps=True),
    "bm25-plain": _RetrieverKind(words=True, embeddings=False, steps=False),
    "embeddings": _RetrieverKind(words=False, embeddings=True, steps=False),
    "hybrid": _RetrieverKind(words=True, embeddings=True, steps=False),
    "intent": _RetrieverKind(words=True, embeddings=True, steps=True),
}


class _EmptyRetriever:
    async def search(self, query: str, count: int) -> list[int]:
        return []


def check_retriever(settings: Settings) -> None:
    """Raise `InputError` if the options name no usable retriever. Fetches its model, if any."""
    _chosen(settings, "bm25")
    _votes(settings)


async def build_retriever(
    documents: Sequence[SearchDocument], settings: Settings, default: str = "bm25"
) -> Retriever:
    kind, model = _chosen(settings, default)
    if not documents:
        return _EmptyRetriever()
    scorers: list[DocumentScorer] = []
    if kind.words:
        texts = [document.text for document in documents]
        scorers.append(Bm25(texts, FOR_TOOLS if kind.steps else STANDARD))
    if model:
        scorers.append(EmbeddingScorer(model, await document_vectors(model, documents)))
    scorer = FusedScorer(*scorers) if len(scorers) > 1 else scorers[0]
    if not kind.steps:
        return WholeQueryRetriever(scorer)
    return StepwiseRetriever(
        scorer, [document.group for document in documents] if _votes(settings) else ()
    )


def _votes(settings: Settings) -> bool:
    return choice(settings, "vote", ("on", "off")) == "on"


def _chosen(settings: Settings, default: str) -> tuple[_RetrieverKind, Embedder | None]:
    name, _, model = settings.options.get("retriever", default).partition(":")
    if name not in _RETRIEVERS:
        raise InputError(unknown("retriever", name, _RETRIEVERS))
    kind = _RETRIEVERS[name]
    if model and not kind.embeddings:
        raise InputError(f"the retriever {name} takes no model; try intent:{model}")
    return kind, load_embedder(model or DEFAULT_MODEL, settings) if kind.embeddings else None


def load_embedder(name: str, settings: Settings) -> Embedder:
    """An embedding model by name. Its libraries load only now."""
    if name.startswith("openai/"):
        from misstep.retrieval.embeddings import RemoteEmbedder

        return RemoteEmbedder(name.removeprefix("openai/"), settings)
    from misstep.retrieval.embeddings import OnnxEmbedder

    return OnnxEmbedder(name)
