"""BM25, with large indexes kept on disk."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import bm25s
import numpy as np

from misstep.core.values import digest, encode
from misstep.home import cache_folder
from misstep.retrieval.ranking import Scores
from misstep.retrieval.words import terms

_VERSION = 1  # of what `terms` gives; stored indexes of another are not used
_WORTH_STORING = 50_000  # characters; a smaller index is built faster than it is read


class Bm25:
    """`k1` says how long repeats of a term keep counting, and `b` how much length is held against
    a text."""

    def __init__(self, texts: Sequence[str], k1: float = 1.5, b: float = 0.75) -> None:
        large = sum(map(len, texts)) >= _WORTH_STORING
        self._index = (_stored if large else _built)(texts, k1, b)

    async def scores(self, queries: Sequence[str]) -> Scores:
        known = (self._index.get_tokens_ids(dict.fromkeys(terms(query))) for query in queries)
        return np.array([self._index.get_scores_from_ids(ids) for ids in known])


def _built(texts: Sequence[str], k1: float, b: float) -> Any:
    index = bm25s.BM25(k1=k1, b=b)
    # A blank stands in for a text with no words, since bm25s cannot index an empty corpus.
    index.index([terms(text) or [" "] for text in texts], show_progress=False)
    return index


def _stored(texts: Sequence[str], k1: float, b: float) -> Any:
    """A cache that cannot be used costs time, and nothing else."""
    key = digest(encode([_VERSION, bm25s.__version__, k1, b, texts]))
    folder = cache_folder("retrieval", f"bm25-{key}")
    with suppress(OSError, ValueError, EOFError):
        return bm25s.BM25.load(folder, show_progress=False)
    index = _built(texts, k1, b)
    with suppress(OSError):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            index.save(Path(scratch, "index"), show_progress=False)
            Path(scratch, "index").rename(folder)
    return index
