"""Worked calls to a suite's tools, taken from the reference runs of its tasks."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from random import Random
from weakref import WeakKeyDictionary

from misstep.core.errors import Errored, InputError
from misstep.core.leaves import is_number
from misstep.core.manuals import Example, read_manual
from misstep.core.parameters import placeholder
from misstep.core.tasks import Task
from misstep.core.values import MISSING, Json, digest, shorten
from misstep.core.world import ToolSpec
from misstep.episodes.scouting import scout
from misstep.episodes.suite import Suite

MOST_TASKS = 60
MOST_FOR_A_TOOL = 8

_Gallery = dict[str, dict[str, Example]]  # by tool, then by a digest of the call
_galleries: WeakKeyDictionary[Suite, _Gallery] = WeakKeyDictionary()
_locks: WeakKeyDictionary[Suite, asyncio.Lock] = WeakKeyDictionary()


class Examples:
    """What one task's agent may be shown. `own` holds the calls of that task's solution."""

    def __init__(self, gallery: _Gallery, own: Iterable[tuple[str, Example]] = ()) -> None:
        self._gallery, self._own = gallery, list(own)

    def calls(self, spec: ToolSpec) -> list[Example]:
        """Calls that were really run, then documented ones; else one made from the schema."""
        ran = self._gallery.get(spec.name, {}).values()
        found = [example for example in ran if not self._gives_away(spec, example)]
        if found := [*found, *read_manual(spec.description).examples]:
            return found
        args = placeholder({**spec.parameters, "type": "object"})
        return [Example(args if isinstance(args, dict) else {})]

    def results(self, spec: ToolSpec) -> list[Json]:
        """What the tool has returned, with every value blanked."""
        known = *self._gallery.get(spec.name, {}).values(), *read_manual(spec.description).examples
        return [_blanked(example.result) for example in known if example.result is not MISSING]

    def _gives_away(self, spec: ToolSpec, example: Example) -> bool:
        return any(
            own.args == example.args or (not spec.writes and own.result == example.result)
            for tool, own in self._own
            if tool == spec.name
        )


async def examples_for(task: Task, suite: Suite, seed: int) -> Examples:
    async with _locks.setdefault(suite, asyncio.Lock()):
        if suite not in _galleries:
            _galleries[suite] = await _gallery(suite, seed)
    return Examples(_galleries[suite], await _worked(task, suite, seed))


async def _gallery(suite: Suite, seed: int) -> _Gallery:
    gallery: _Gallery = defaultdict(dict)
    names = list(suite.fingerprints) if suite.source.kind == "forkable" else []
    # Drawn, not every nth: a suite's kinds of task may take turns.
    for name in names if len(names) <= MOST_TASKS else Random(0).sample(names, MOST_TASKS):
        with suppress(InputError, Errored):  # a task that is not in the run may not be runnable
            for tool, example in await _worked(suite.task(name), suite, seed):
                if len(gallery[tool]) < MOST_FOR_A_TOOL:
                    gallery[tool].setdefault(digest(example.args), example)
    return gallery


async def _worked(task: Task, suite: Suite, seed: int) -> list[tuple[str, Example]]:
    return [
        (move.step.tool, Example(move.args, _abridged(move.response.value)))
        for move in await scout(task, suite, seed) or ()
        if move.response and move.response.error is None
    ]


def _abridged(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _abridged(item) for key, item in list(value.items())[:30]}
    if isinstance(value, list):
        return [_abridged(item) for item in value[:2]]
    return shorten(value, 200) if isinstance(value, str) else value


def _blanked(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _blanked(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_blanked(item) for item in value]
    if isinstance(value, str):
        return "…"
    if is_number(value):
        return 0
    return None if value is None else False
