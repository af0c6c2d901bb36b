"""Retrieval: finding the texts, and the tools, that fit a request.

`build_retriever` makes the retriever that `-o retriever` names. `search` has BM25 and the ranking,
and `embeddings`, which is imported only when it is needed, has the embedding models.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, NamedTuple

from msgspec import Meta

from misstep.core.errors import InputError, unknown
from misstep.core.options import Options
from misstep.core.settings import Settings
from misstep.models.endpoint import check_base_url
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

if TYPE_CHECKING:
    from misstep.retrieval.embeddings import Embedder

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"  # Apache-2.0; 90 MB


class _RetrieverKind(NamedTuple):
    """What a retriever scores by, and whether it ranks a request step by step."""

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


class RetrievalOptions(Options, frozen=True):
    """The options of retrieval. With no `retriever`, the caller's default is used."""

    retriever: Annotated[
        str | None,
        Meta(
            description="How tools are searched: bm25, bm25-plain, or embeddings, hybrid or "
            "intent with an optional :MODEL. Default: bm25, unless the suite has its own."
        ),
    ] = None
    vote: Annotated[
        bool, Meta(description="Move up the tools of the domain that the best matches share.")
    ] = True
    embeddings_url: Annotated[
        str, Meta(description="The endpoint of an embedding model named openai/NAME.")
    ] = ""

    def __post_init__(self) -> None:
        if self.retriever is not None:
            name, _, model = self.retriever.partition(":")
            if name not in _RETRIEVERS:
                raise InputError(f"-o retriever: {unknown('retriever', name, _RETRIEVERS)}")
            if model and not _RETRIEVERS[name].embeddings:
                raise InputError(f"the retriever {name} takes no model; try intent:{model}")
        if self.embeddings_url:
            try:
                check_base_url(self.embeddings_url)
            except InputError as error:
                raise InputError(f"-o embeddings_url: {error}") from None


class _EmptyRetriever:
    async def search(self, query: str, count: int) -> list[int]:
        return []


async def build_retriever(
    documents: Sequence[SearchDocument], settings: Settings, default: str = "bm25"
) -> Retriever:
    """Return a retriever over the documents: the one that the options name, or else `default`."""
    kind, model = _load_retriever(settings, default)
    if not documents:
        return _EmptyRetriever()
    scorers: list[DocumentScorer] = []
    if kind.words:
        texts = [document.text for document in documents]
        scorers.append(Bm25(texts, FOR_TOOLS if kind.steps else STANDARD))
    if model:
        from misstep.retrieval.embeddings import EmbeddingScorer, document_vectors

        scorers.append(EmbeddingScorer(model, await document_vectors(model, documents)))
    scorer = FusedScorer(*scorers) if len(scorers) > 1 else scorers[0]
    if not kind.steps:
        return WholeQueryRetriever(scorer)
    votes = RetrievalOptions.of(settings.options).vote
    return StepwiseRetriever(scorer, [document.group for document in documents] if votes else ())


def check_retriever(settings: Settings) -> None:
    """Raise `InputError` if the retriever's model cannot be used. It is fetched if need be."""
    _load_retriever(settings, "bm25")


def load_embedder(name: str, settings: Settings) -> "Embedder":
    """Return an embedding model by name: `openai/NAME`, a repository on the hub, or a folder."""
    from misstep.retrieval.embeddings import OnnxEmbedder, RemoteEmbedder

    if name.startswith("openai/"):
        url = RetrievalOptions.of(settings.options).embeddings_url
        return RemoteEmbedder(name.removeprefix("openai/"), url, settings)
    return OnnxEmbedder(name)


def _load_retriever(settings: Settings, default: str) -> tuple[_RetrieverKind, "Embedder | None"]:
    name, _, model = (RetrievalOptions.of(settings.options).retriever or default).partition(":")
    kind = _RETRIEVERS[name]
    return kind, load_embedder(model or DEFAULT_MODEL, settings) if kind.embeddings else None
