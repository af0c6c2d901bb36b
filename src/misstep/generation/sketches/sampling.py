"""Drawing the graph of one task from a graph of tools, and listing every path through it."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain, product
from random import Random

from msgspec import Struct

from misstep.generation.sketches.graph import Graph, Route, Shape, Step


class Outline(Struct, frozen=True):
    """What kind of graph to draw. A slot is a step that keeps its alternatives."""

    shortest: int  # bounds on the calls of every path
    longest: int
    slots: int = 0
    shapes: tuple[Shape, ...] = ("1-to-1", "1-to-n", "n-to-n")
    must_write: bool = False
    reading_slots: int = 0  # how many of the slots, at least, only read


class Sketch(Struct, frozen=True):
    """One task's graph, before it has values or words."""

    goals: tuple[str, ...]  # what the request must ask for, in the order of the steps
    steps: tuple[Step, ...]

    @property
    def givens(self) -> tuple[str, ...]:
        """The values that the request must hold."""
        found = {step.gives for step in self.steps}
        needs = (value for step in self.steps for value in step.needs)
        return tuple(dict.fromkeys(value for value in needs if value not in found))

    @property
    def tools(self) -> frozenset[str]:
        return frozenset(op.tool for step in self.steps for route in step.routes for op in route)

    @property
    def paths(self) -> list[Route]:
        """Every valid path, one for each choice of routes; the shortest comes first."""
        choices = product(*(step.routes for step in self.steps))
        return sorted((tuple(chain(*routes)) for routes in choices), key=len)


def sketches(
    graph: Graph, goals: Sequence[str], outline: Outline, random: Random, tries: int = 2000
) -> Iterator[Sketch]:
    """Sketches that fit the outline, for random sets of the goals. They may repeat."""
    for _ in range(tries):
        chosen = random.sample(goals, random.randint(1, len(goals)))
        if sketch := _sketch(graph.steps_to(chosen), chosen, outline, random):
            yield sketch


def _sketch(
    steps: Sequence[Step], chosen: Collection[str], outline: Outline, random: Random
) -> Sketch | None:
    groups = [step for step in steps if step.shape in outline.shapes]
    if len(groups) < outline.slots or (outline.must_write and not any(s.writes for s in steps)):
        return None
    slots = random.sample(groups, outline.slots)
    if sum(not slot.writes for slot in slots) < outline.reading_slots:
        return None
    kept = tuple(s if s in slots else Step((random.choice(s.routes),)) for s in steps)
    lengths = [[len(route) for route in step.routes] for step in kept]
    if sum(map(min, lengths)) < outline.shortest or sum(map(max, lengths)) > outline.longest:
        return None
    # Nobody expects a write that they did not ask for, so one on the way is a goal too.
    return Sketch(tuple(s.gives for s in kept if s.gives in chosen or s.writes), kept)
