"""Example calls to a suite's tools, from dry runs of its tasks, for aids and unfamiliar tools."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from random import Random
from weakref import WeakKeyDictionary

from misstep.core.errors import EpisodeError, InputError
from misstep.core.task import Task
from misstep.core.tool_docs import ToolExample, parse_tool_docs
from misstep.core.values import MISSING, Json, digest, is_number, shorten
from misstep.core.world import ToolSpec
from misstep.episodes.dry_run import dry_run_plan
from misstep.episodes.suite import Suite
from misstep.features.base import RunningEpisode
from misstep.worlds.sampler import placeholder_value

MAX_TASKS = 60
MAX_EXAMPLES_PER_TOOL = 8

_ExamplesByTool = dict[str, dict[str, ToolExample]]  # by tool, then by a digest of the call
_suite_examples: WeakKeyDictionary[Suite, _ExamplesByTool] = WeakKeyDictionary()
_locks: WeakKeyDictionary[Suite, asyncio.Lock] = WeakKeyDictionary()


class ToolExamples:
    """The examples that one task's agent may be shown.

    `own` holds the calls of that task's solution, which no example may give away.
    """

    def __init__(
        self, by_tool: _ExamplesByTool, own: Iterable[tuple[str, ToolExample]] = ()
    ) -> None:
        self._by_tool, self._own = by_tool, list(own)

    def calls(self, spec: ToolSpec) -> list[ToolExample]:
        """Return real calls and then documented ones, or else one made from the schema."""
        ran = self._by_tool.get(spec.name, {}).values()
        found = [example for example in ran if not self._gives_away(spec, example)]
        if found := [*found, *parse_tool_docs(spec.description).examples]:
            return found
        args = placeholder_value({**spec.parameters, "type": "object"})
        return [ToolExample(args if isinstance(args, dict) else {})]

    def results(self, spec: ToolSpec) -> list[Json]:
        """Return what the tool has returned, with every value blanked."""
        known = (
            *self._by_tool.get(spec.name, {}).values(),
            *parse_tool_docs(spec.description).examples,
        )
        return [_blanked(example.result) for example in known if example.result is not MISSING]

    def _gives_away(self, spec: ToolSpec, example: ToolExample) -> bool:
        return any(
            own.args == example.args or (not spec.writes and own.result == example.result)
            for tool, own in self._own
            if tool == spec.name
        )


NO_EXAMPLES = ToolExamples({})  # it gives only what a tool's description and schema hold


async def examples_for(episode: RunningEpisode) -> ToolExamples:
    """Return the examples for an episode's task. The suite's are collected once."""
    orchestrator, suite = episode.orchestrator, episode.suite
    seed, began = orchestrator.settings.seed, time.monotonic()
    async with _locks.setdefault(suite, asyncio.Lock()):
        if suite not in _suite_examples:
            _suite_examples[suite] = await _collect_examples(suite, seed)
    own = await _reference_calls(orchestrator.task, suite, seed)
    orchestrator.lost_seconds += time.monotonic() - began  # it is not the agent's time
    return ToolExamples(_suite_examples[suite], own)


async def _collect_examples(suite: Suite, seed: int) -> _ExamplesByTool:
    """Return the calls that a sample of the suite's plans make."""
    by_tool: _ExamplesByTool = defaultdict(dict)
    names = list(suite.fingerprints) if suite.source.kind == "forkable" else []
    # Drawn, not every nth: a suite's kinds of task may take turns.
    for name in names if len(names) <= MAX_TASKS else Random(0).sample(names, MAX_TASKS):
        # A task that is not in the run may not be runnable.
        with suppress(InputError, EpisodeError):
            for tool, example in await _reference_calls(suite.task(name), suite, seed):
                if len(by_tool[tool]) < MAX_EXAMPLES_PER_TOOL:
                    by_tool[tool].setdefault(digest(example.args), example)
    return by_tool


async def _reference_calls(task: Task, suite: Suite, seed: int) -> list[tuple[str, ToolExample]]:
    """Return the calls that work in a dry run of the task's plan, each with its tool."""
    return [
        (planned.step.tool, ToolExample(planned.args, _abridged(planned.response.value)))
        for planned in await dry_run_plan(task, suite, seed) or ()
        if planned.response and planned.response.error is None
    ]


def _abridged(value: Json) -> Json:
    """Return a result cut down to a size that suits a tool's description."""
    if isinstance(value, dict):
        return {key: _abridged(item) for key, item in list(value.items())[:30]}
    if isinstance(value, list):
        return [_abridged(item) for item in value[:2]]
    return shorten(value, 200) if isinstance(value, str) else value


def _blanked(value: Json) -> Json:
    """Return a result with its structure, and none of its values."""
    if isinstance(value, dict):
        return {key: _blanked(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_blanked(item) for item in value]
    if isinstance(value, str):
        return "…"
    if is_number(value):
        return 0
    return None if value is None else False
