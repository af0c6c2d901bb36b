"""Statistics on the shape of a set of the maze's task graphs."""

from itertools import combinations
from statistics import fmean
from typing import NamedTuple


class Topology(NamedTuple):
    tasks: int
    paths: int
    mean_length: float  # in calls, over all valid paths
    shortest: int
    longest: int
    overlap: float  # the mean Jaccard index of two tasks' tools


def topology(graphs):
    lengths = [len(path) for graph in graphs for path in graph.paths]
    pairs = combinations([graph.tools for graph in graphs], 2)
    overlap = fmean([len(one & other) / len(one | other) for one, other in pairs] or [0])
    return Topology(len(graphs), len(lengths), fmean(lengths), min(lengths), max(lengths), overlap)
