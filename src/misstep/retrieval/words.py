"""Cutting text into the terms that are matched."""

import re
from itertools import pairwise

import Stemmer

_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
# Chinese and Japanese put no spaces between words, so each character counts as one.
_WORD = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]|[^\W_\u3040-\u30ff\u4e00-\u9fff]{2,}")
_COMMON = (
    "about after again all am an and any are as at be because been before being between both but "
    "by can could did do does don during each few for from had has have he her here him his how "
    "if in into is it its just ll me more most my no nor not now of on once only or other our out "
    "over own re same she should so some such than that the their them then there these they this "
    "those through to too until up ve very was we were what when where which while who why will "
    "with would you your"
)
_STOPWORDS = frozenset(_COMMON.split())
_PREFIX = 4
_stemmer = Stemmer.Stemmer("english")


def stems(text: str) -> list[str]:
    words = _WORD.findall(_HUMP.sub(" ", text).lower())
    return list(_stemmer.stemWords([word for word in words if word not in _STOPWORDS]))


def terms(text: str) -> list[str]:
    """The stems, and each pair of neighbours, so that a phrase counts for more than its words."""
    return _with_pairs(stems(text))


def loose_terms(text: str) -> list[str]:
    """The terms, and each stem's first letters, so that "precip" finds "precipitation"."""
    single = stems(text)
    return _with_pairs(single) + [f"{stem[:_PREFIX]}*" for stem in single if len(stem) >= _PREFIX]


def _with_pairs(single: list[str]) -> list[str]:
    return single + [f"{first} {second}" for first, second in pairwise(single)]
