"""The retrievers, by the names that `-o retriever=` takes."""

from collections.abc import Sequence

from misstep.core.errors import InputError, unknown
from misstep.core.settings import Settings
from misstep.retrieval.documents import Document, Retriever


async def build_retriever(
    documents: Sequence[Document], settings: Settings, default: str = "bm25"
) -> Retriever:
    from misstep.retrieval.lexical import Bm25
    from misstep.retrieval.ranking import Whole

    name = settings.options.get("retriever", default)
    if name not in ("bm25", "bm25-plain"):
        raise InputError(unknown("retriever", name, ("bm25", "bm25-plain")))
    return Whole(Bm25([document.text for document in documents]))
