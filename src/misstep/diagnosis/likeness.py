"""How alike two tools read."""

import math
from collections import Counter
from functools import lru_cache

from misstep.core.world import Tools
from misstep.retrieval.words import stems


class Likeness:
    """The cosine between tools' words, each weighted by how rare it is among these tools."""

    def __init__(self, tools: Tools) -> None:
        self._words = {name: _words(name, spec.description) for name, spec in tools.items()}
        self._uses = Counter(word for words in self._words.values() for word in words)

    def between(self, first: str, second: str) -> float:
        left, right = self._vector(first), self._vector(second)
        shared = sum(weight * right.get(word, 0.0) for word, weight in left.items())
        return shared / (math.hypot(*left.values()) * math.hypot(*right.values()) or 1.0)

    def _vector(self, name: str) -> dict[str, float]:
        counts, total = self._words.get(name) or _words(name, ""), len(self._words)
        return {
            word: (1 + math.log(count)) * (1 + math.log((1 + total) / (1 + self._uses[word])))
            for word, count in counts.items()
        }


@lru_cache(maxsize=4096)
def _words(name: str, description: str) -> Counter[str]:
    return Counter(stems(f"{name} {name} {description}"))
