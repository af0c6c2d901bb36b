"""Generating the maze's tasks: first the graph, then the facts, and only then the words."""

from collections.abc import Iterator, Sequence
from itertools import count, islice
from random import Random

from msgspec import Struct

from misstep.core.values import JsonObject
from misstep.generation.sketches.sampling import Outline, Sketch, sketches
from misstep.generation.wording import word_request
from misstep.suites.maze.catalogue import DOMAINS, Topic, catalogue

# Each level's outlines are taken in turn. The bounds on length are ToolMaze's. Only a read can be
# corrupted, so one slot must read: then every fault in C2 to C4 has a way round.
LEVELS = {
    "C1": [Outline(5, 7, must_write=True)],
    "C2": [Outline(5, 9, 1, ("1-to-1", "1-to-n"), must_write=True, reading_slots=1)],
    "C3": [Outline(6, 10, 1, ("n-to-n",), must_write=True, reading_slots=1)],
    "C4": [Outline(8, 15, slots, must_write=True, reading_slots=1) for slots in (2, 3)],
}

_DRAWS = 50  # after this many graphs that were used before, new facts must do


class Case(Struct, frozen=True):
    id: str
    level: str
    topic: Topic
    sketch: Sketch
    record: JsonObject
    tools: tuple[str, ...]  # in the order offered, which says nothing of the plan
    request: str


def generate(levels: Sequence[str], per_level: int, seed: int) -> list[Case]:
    """The levels are interleaved, so that any first few tasks are a fair sample."""
    columns = [islice(_cases(level, seed), per_level) for level in levels]
    return [case for row in zip(*columns, strict=True) for case in row]


def _cases(level: str, seed: int) -> Iterator[Case]:
    random, outlines = Random(f"maze/{seed}/{level}"), LEVELS[level]
    used: set[Sketch] = set()
    for number, topic in enumerate(_topics(level, random)):
        outline = outlines[(number + number // len(DOMAINS)) % len(outlines)]
        sketch = _fresh_sketch(topic, outline, used, random)
        record = topic.draw_record(random)
        asks = [random.choice(topic.asks[goal]) for goal in _asking_order(topic, sketch)]
        request = word_request(random.choice(topic.openings), asks, record, random)
        tools = tuple(random.sample(sorted(sketch.tools), len(sketch.tools)))
        yield Case(f"{level}-{number + 1:03}", level, topic, sketch, record, tools, request)


def _topics(level: str, random: Random) -> Iterator[Topic]:
    """The domains in turn, each level starting from another; within each, its topics in turn."""
    shuffled = random.sample(catalogue().topics, len(catalogue().topics))
    by_domain = [[topic for topic in shuffled if topic.domain == domain] for domain in DOMAINS]
    for number in count(4 * list(LEVELS).index(level)):
        lap, domain = divmod(number, len(DOMAINS))
        yield by_domain[domain][lap % len(by_domain[domain])]


def _fresh_sketch(topic: Topic, outline: Outline, used: set[Sketch], random: Random) -> Sketch:
    drawn = None
    for drawn in islice(sketches(topic.graph, list(topic.asks), outline, random), _DRAWS):
        if drawn not in used:
            break
    if drawn is None:
        raise ValueError(f"the topic {topic.name} has no graph that fits {outline}")
    used.add(drawn)
    return drawn


def _asking_order(topic: Topic, sketch: Sketch) -> list[str]:
    """What to do, then what to tell."""
    return [goal for goal in topic.asks if goal in sketch.goals]
