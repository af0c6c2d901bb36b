"""The retrievers, by the names that `-o retriever=` takes."""

from collections.abc import Sequence
from typing import NamedTuple

from misstep.core.errors import InputError, unknown
from misstep.core.options import choice
from misstep.core.settings import Settings
from misstep.retrieval.dense import Dense, Embedder, document_vectors
from misstep.retrieval.documents import Document, Retriever
from misstep.retrieval.lexical import FOR_TOOLS, USUAL, Bm25
from misstep.retrieval.ranking import Fused, Scorer, Whole
from misstep.retrieval.steps import Stepwise

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"  # Apache-2.0; 90 MB


class _Recipe(NamedTuple):
    words: bool
    embeddings: bool
    steps: bool


_RECIPES = {
    "bm25": _Recipe(words=True, embeddings=False, steps=True),
    "bm25-plain": _Recipe(words=True, embeddings=False, steps=False),
    "embeddings": _Recipe(words=False, embeddings=True, steps=False),
    "hybrid": _Recipe(words=True, embeddings=True, steps=False),
    "intent": _Recipe(words=True, embeddings=True, steps=True),
}


class _Nothing:
    async def search(self, query: str, count: int) -> list[int]:
        return []


def check_retriever(settings: Settings) -> None:
    """Raise `InputError` if the options name no usable retriever. Fetches its model, if any."""
    _chosen(settings, "bm25")
    _votes(settings)


async def build_retriever(
    documents: Sequence[Document], settings: Settings, default: str = "bm25"
) -> Retriever:
    recipe, model = _chosen(settings, default)
    if not documents:
        return _Nothing()
    scorers: list[Scorer] = []
    if recipe.words:
        texts = [document.text for document in documents]
        scorers.append(Bm25(texts, FOR_TOOLS if recipe.steps else USUAL))
    if model:
        scorers.append(Dense(model, await document_vectors(model, documents)))
    scorer = Fused(*scorers) if len(scorers) > 1 else scorers[0]
    if not recipe.steps:
        return Whole(scorer)
    return Stepwise(scorer, [document.group for document in documents] if _votes(settings) else ())


def _votes(settings: Settings) -> bool:
    return choice(settings, "vote", ("on", "off")) == "on"


def _chosen(settings: Settings, default: str) -> tuple[_Recipe, Embedder | None]:
    name, _, model = settings.options.get("retriever", default).partition(":")
    if name not in _RECIPES:
        raise InputError(unknown("retriever", name, _RECIPES))
    recipe = _RECIPES[name]
    if model and not recipe.embeddings:
        raise InputError(f"the retriever {name} takes no model; try intent:{model}")
    return recipe, embedder(model or DEFAULT_MODEL, settings) if recipe.embeddings else None


def embedder(name: str, settings: Settings) -> Embedder:
    """An embedding model by name. Its libraries load only now."""
    if name.startswith("openai/"):
        from misstep.retrieval.remote import RemoteModel

        return RemoteModel(name.removeprefix("openai/"), settings)
    from misstep.retrieval.onnx import OnnxModel

    return OnnxModel(name)
