"""Running a trace's calls on a suite's world, to learn what they changed."""

import asyncio

from misstep.core.records import Call, Episode, calls_in
from misstep.core.task import Task
from misstep.core.world import Response, Tools, replay_calls
from misstep.episodes.suite import EpisodeStates, Suite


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
    """Return whether the call went to one of the suite's tools, or would have.

    A tool that worked, and that the suite lacks, is the agent's own: a sub-agent, say.
    """
    if call.fault:
        return call.fault.took_effect
    worked = call.result is not None and call.error is None
    return call.refusal is None and (call.tool in tools or not worked)


def diverged(episode: Episode) -> bool:
    """Return whether a call whose recorded result shows no error was refused in the replay."""
    about = episode.origin
    return bool({*about.get("errors_from_replay", ())} - {*about.get("results_from_replay", ())})


async def _attempt(
    suite: Suite, task: Task, episode: Episode, seed: int, skipped: set[int]
) -> tuple[dict[int, Response], EpisodeStates] | None:
    """Return each call's response, and the states.

    If a call that failed in the trace makes a change here, add it to `skipped` and return None.
    """
    responses = {}
    async with suite.open(task, seed) as world:
        start = world.state
        calls = replay_calls(world, episode.events, lambda n, call: None if n in skipped else call)
        async for index, call, response in calls:
            responses[index] = response
            if not call.took_effect and response.error is None and response.changes:
                skipped.add(index)
                return None
        return responses, EpisodeStates(start, world.state)


def _take(response: Response, index: int, call: Call, episode: Episode) -> None:
    """Copy a response into its call, noting what it supplied so that another replay can undo it."""
    about = episode.origin
    call.changes, call.refusal = response.changes, response.refusal
    if call.result is None:
        call.result, call.plain = response.text, response.plain
        about.setdefault("results_from_replay", []).append(index)
    if call.error is None and response.error is not None:
        call.error = response.error
        about.setdefault("errors_from_replay", []).append(index)


def _undo(episode: Episode) -> None:
    """Remove whatever an earlier replay put into the episode."""
    about = episode.origin
    results, errors = about.pop("results_from_replay", ()), about.pop("errors_from_replay", ())
    for index, call in calls_in(episode.events):
        call.changes = ()
        if call.refusal in ("unknown_tool", "invalid_arguments"):
            call.refusal = None
        if index in results:
            call.result, call.plain = None, False
        if index in errors:
            call.error = None
