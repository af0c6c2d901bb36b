"""GTA-Atomic's score for an outcome: an answer by its aliases or its meaning, or an image."""

import json
import math
import re
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from misstep.benchmarks.gta.catalogue import IMAGE_MAKERS
from misstep.benchmarks.gta.data import Aliases, Function
from misstep.core.records import Call
from misstep.core.settings import Settings
from misstep.grading.text import mentions

if TYPE_CHECKING:
    from misstep.retrieval.dense import Embedder

UPSTREAM_MODEL = "sentence-transformers/all-mpnet-base-v2"
ALIKE = 0.7  # upstream sets no mark for a similarity, but an outcome needs one

_COORDINATE = re.compile(r"-?\d+(?:\.\d+)?")


class Similarity:
    """The cosine between two texts' embeddings, floored at 0. The model loads on first use."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @cached_property
    def model(self) -> "Embedder":
        from misstep.retrieval.choose import embedder

        return embedder(self._settings.options.get("similarity", UPSTREAM_MODEL), self._settings)

    async def between(self, one: str, other: str) -> float:
        if one == other:
            return 1.0
        from misstep.retrieval.dense import cosine, unit_vectors

        first, second = await unit_vectors(self.model, [one, other])
        return min(1.0, max(0.0, cosine(first, second)))


def _has_any(text: str, aliases: Sequence[str]) -> bool:
    pattern = rf"\b(?:{'|'.join(map(re.escape, aliases))})\b"
    return re.search(pattern, text, re.IGNORECASE) is not None


def matches(text: str, aliases: Aliases) -> bool:
    """Upstream's rule, by word boundaries, so that `12` is found in "12.5"."""
    if aliases.blacklist and any(_has_any(text, group) for group in aliases.blacklist):
        return False
    return all(_has_any(text, group) for group in aliases.whitelist or ())


def passes_strictly(text: str, answer: Aliases | list[str], score: float) -> bool:
    """Aliases go by whole words and numbers: `12` is not in "12.5", and `$12` is in "is $12"."""
    if not isinstance(answer, Aliases):
        return score >= ALIKE

    def is_stated(group: list[str]) -> bool:
        return any(mentions(text, alias) for alias in group)

    is_barred = any(map(is_stated, answer.blacklist or ()))
    return bool(text) and not is_barred and all(map(is_stated, answer.whitelist or ()))


async def answer_score(text: str, answer: Aliases | list[str], similarity: Similarity) -> float:
    if isinstance(answer, Aliases):
        return float(matches(text, answer))
    return max([0.0] + [await similarity.between(text, reference) for reference in answer])


async def image_score(
    reference: Sequence[Function], calls: Sequence[Call], similarity: Similarity
) -> float:
    """No image is looked at: the arguments that made it are compared, as text."""
    last = {call.tool: call.args for call in calls if call.error is None}
    drawn = [step for step in reference if step.name in IMAGE_MAKERS]
    if any(step.name not in last for step in drawn):
        return 0.0
    pairs = [(json.dumps(step.arguments or {}), json.dumps(last[step.name])) for step in drawn]
    return math.prod([await similarity.between(*pair) for pair in pairs])


def boxes_overlap(reference: Sequence[Function], calls: Sequence[Call]) -> bool:
    """Whether a box was drawn over each of the reference's: the two share half of their union."""
    drawn = [c.args.get("bbox") for c in calls if c.tool == "DrawBox" and c.error is None]
    wanted = [(step.arguments or {}).get("bbox") for step in reference if step.name == "DrawBox"]
    return all(any(box == mine or _overlap(box, mine) >= 0.5 for mine in drawn) for box in wanted)


def _overlap(one: object, other: object) -> float:
    """Intersection over union, of two boxes written as left, top, right and bottom."""
    a, b = ([float(n) for n in _COORDINATE.findall(str(box))] for box in (one, other))
    if len(a) != 4 or len(b) != 4:
        return 0.0
    shared = _area([max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])])
    return shared / (_area(a) + _area(b) - shared) if shared else 0.0


def _area(box: Sequence[float]) -> float:
    return max(0.0, box[2] - box[0]) * max(0.0, box[3] - box[1])
