"""Statistics on the shape of a set of generated tasks."""

from collections.abc import Sequence
from itertools import combinations
from statistics import fmean

from msgspec import Struct

from misstep.generation.sketches.sampling import Sketch


class Topology(Struct, frozen=True):
    tasks: int
    paths: int
    mean_length: float  # in calls, over all valid paths
    shortest: int
    longest: int
    overlap: float  # the mean Jaccard index of two tasks' tools


def topology(sketches: Sequence[Sketch]) -> Topology:
    lengths = [len(path) for sketch in sketches for path in sketch.paths]
    pairs = combinations([sketch.tools for sketch in sketches], 2)
    overlap = fmean([len(one & other) / len(one | other) for one, other in pairs] or [0])
    return Topology(
        len(sketches), len(lengths), fmean(lengths), min(lengths), max(lengths), overlap
    )
