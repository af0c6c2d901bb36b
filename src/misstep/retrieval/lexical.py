"""BM25 over stemmed words."""

import re
from collections.abc import Sequence

import bm25s
import numpy as np
import Stemmer
from bm25s.stopwords import STOPWORDS_EN

from misstep.retrieval.ranking import Scores

_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
# Chinese and Japanese put no spaces between words, so each character counts as one.
_WORD = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]|[^\W_\u3040-\u30ff\u4e00-\u9fff]{2,}")
_STOPWORDS = frozenset(STOPWORDS_EN)
_stemmer = Stemmer.Stemmer("english")


def terms(text: str) -> list[str]:
    words = _WORD.findall(_HUMP.sub(" ", text).lower())
    return list(_stemmer.stemWords([word for word in words if word not in _STOPWORDS]))


class Bm25:
    def __init__(self, texts: Sequence[str]) -> None:
        self._index = bm25s.BM25()
        # A blank stands in for a text with no words, since bm25s cannot index an empty corpus.
        self._index.index([terms(text) or [" "] for text in texts], show_progress=False)

    async def scores(self, queries: Sequence[str]) -> Scores:
        known = (self._index.get_tokens_ids(terms(query)) for query in queries)
        return np.array([self._index.get_scores_from_ids(ids) for ids in known])
