"""Running a trace's calls on a suite's world, to learn what they changed."""

import asyncio

from misstep.core.records import Call, Episode, Wait, calls_in
from misstep.core.task import Task
from misstep.core.world import Response, Tools
from misstep.episodes.suite import EpisodeStates, Suite
from misstep.traces.base import IMPORTED


async def replay(suite: Suite, task: Task, episode: Episode, seed: int) -> EpisodeStates | None:
    """Give each call its changes. The results stay as the agent saw them.

    A live world is never opened, so there the calls are only marked as reads or writes.
    """
    _undo(episode)
    tools = suite.tools_for(task)
    for _, call in calls_in(episode.events):
        call.writes = call.tool in tools and tools[call.tool].writes
    if suite.source.kind == "live":
        return None
    skipped = {n for n, call in calls_in(episode.events) if not _reached_the_world(call, tools)}
    while (outcome := await _attempt(suite, task, episode, seed, skipped)) is None:
        await asyncio.sleep(0)  # lets the time limit in
    responses, states = outcome
    for index, call in calls_in(episode.events):
        if index in responses:
            _take(responses[index], index, call, episode)
    return states


def _reached_the_world(call: Call, tools: Tools) -> bool:
    """A tool that worked, and that the suite lacks, is the agent's own: a sub-agent, say."""
    if call.fault:
        return call.fault.took_effect
    worked = call.result is not None and call.error is None
    return call.refusal is None and (call.tool in tools or not worked)


def diverged(episode: Episode) -> bool:
    """Whether a call whose recorded result shows no error was refused in the replay."""
    about = episode.details[IMPORTED]
    return bool({*about.get("errors_from_replay", ())} - {*about.get("results_from_replay", ())})


async def _attempt(
    suite: Suite, task: Task, episode: Episode, seed: int, skipped: set[int]
) -> tuple[dict[int, Response], EpisodeStates] | None:
    """None if a call that failed in the trace made a change here; it joins `skipped`."""
    responses = {}
    async with suite.open(task, seed) as world:
        start = world.state
        for index, event in enumerate(episode.events):
            if isinstance(event, Wait):
                world.clock.advance(event.seconds)
            elif isinstance(event, Call) and index not in skipped:
                world.clock.advance(max(0.0, event.time - world.clock.elapsed))
                response = responses[index] = await world.call(event.tool, event.args, event.actor)
                if not event.took_effect and response.error is None and response.changes:
                    skipped.add(index)
                    return None
        return responses, EpisodeStates(start, world.state)


def _take(response: Response, index: int, call: Call, episode: Episode) -> None:
    """The details list what the replay supplied, so that another replay can start afresh."""
    about = episode.details[IMPORTED]
    call.changes, call.refusal = response.changes, response.refusal
    if call.result is None:
        call.result, call.plain = response.text, response.plain
        about.setdefault("results_from_replay", []).append(index)
    if call.error is None and response.error is not None:
        call.error = response.error
        about.setdefault("errors_from_replay", []).append(index)


def _undo(episode: Episode) -> None:
    about = episode.details[IMPORTED]
    results, errors = about.pop("results_from_replay", ()), about.pop("errors_from_replay", ())
    for index, call in calls_in(episode.events):
        call.changes = ()
        if call.refusal in ("unknown_tool", "invalid_arguments"):
            call.refusal = None
        if index in results:
            call.result, call.plain = None, False
        if index in errors:
            call.error = None
