"""A weighted tree of sub-tasks, and its arithmetic."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct


class Node(Struct, frozen=True):
    """A sub-task. Only one without children is judged, by whatever `leaf` holds."""

    name: str
    weight: float = 1.0
    children: tuple["Node", ...] = ()
    leaf: Any = None


def leaves(node: Node) -> Iterator[Node]:
    if not node.children:
        yield node
    for child in node.children:
        yield from leaves(child)


def tree_score(node: Node, leaf_score: Callable[[Node], float]) -> float:
    """A parent scores the weighted mean of its children; 0 if their weights add up to 0."""
    if not node.children:
        return leaf_score(node)
    total = math.fsum(child.weight for child in node.children)
    earned = math.fsum(child.weight * tree_score(child, leaf_score) for child in node.children)
    return earned / total if total else 0.0
