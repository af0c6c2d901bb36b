"""Playing one episode, from its ticket to its ungraded record."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from misstep.agents.relay import Forfeit
from misstep.agents.stage import Agent, Stage
from misstep.core.chat import Models
from misstep.core.errors import Errored, InputError, RunStopped, describe
from misstep.core.faults import NOT_APPLICABLE, DoesNotApply
from misstep.core.records import Call, Episode
from misstep.core.settings import DEFAULT_MAX_STEPS, Settings
from misstep.core.tasks import Task, Ticket
from misstep.core.world import World
from misstep.episodes import faulting, guarding, pooling
from misstep.episodes.scene import Ended, Ending, Scene, Setup
from misstep.episodes.sharing import Share
from misstep.episodes.suite import States, Suite, keep_late_changes
from misstep.worlds.guard.calls import opened_under
from misstep.worlds.unfamiliar.recipe import recipe_of

# Innermost first. Each may put a wrapper around the world, or add to the instructions.
WRAPPERS = (faulting.wrap, guarding.wrap, pooling.wrap, faulting.offer_controls)


class Cast(NamedTuple):
    """What all the episodes of a run share."""

    suite: Suite
    agent: Agent
    settings: Settings
    models: Models
    is_under_test: bool = False  # the user asked for this agent's effects, so they are not guarded


class Played(NamedTuple):
    episode: Episode
    states: States | None = None
    cause: Exception | None = None  # why it errored


def blank_episode(task: Task, ticket: Ticket) -> Episode:
    return Episode(task=ticket.task, trial=ticket.trial, faults=ticket.faults, tags=dict(task.tags))


async def play(
    task: Task,
    ticket: Ticket,
    cast: Cast,
    episode: Episode | None = None,
    before_call: Callable[[Call, World], None] | None = None,
) -> Played:
    """Run the agent on the task. Raises `RunStopped` or `InputError` if no episode could work.

    A caller that gives a blank `episode` has the record so far, even if this never returns.
    """
    episode = episode or blank_episode(task, ticket)
    states = None
    try:
        async with _open(task, cast) as world:
            start = world.state
            setup = await _setup(task, ticket, world, episode, cast)
            scene = cast.suite.scene(replace(setup, before_call=before_call))
            began = time.perf_counter()
            ending = await _perform(scene, cast, episode)
            episode.metrics["latency"] = round(time.perf_counter() - began - scene.lost_seconds, 4)
            episode.notes = list(scene.notes)
            states = States(start, world.state)
        keep_late_changes(episode, states.final, world.state)  # leaving reads the state again
        states = States(start, world.state)
    except Errored as error:
        ending = Ending("error", str(error), error)
    except DoesNotApply as reason:
        ending = Ending(NOT_APPLICABLE, str(reason))
    if isinstance(ending.cause, RunStopped | InputError):
        raise ending.cause
    episode.stop, episode.error = ending.stop, ending.error
    if ending.cause:
        episode.outcome = "errored"
    return Played(episode, states, ending.cause)


def _open(task: Task, cast: Cast) -> AbstractAsyncContextManager[World]:
    opener = partial(cast.suite.open, task, cast.settings.seed)
    return opened_under(None, opener) if cast.is_under_test else opener()


async def _setup(task: Task, ticket: Ticket, world: World, episode: Episode, cast: Cast) -> Setup:
    setup = Setup(
        task=task,
        ticket=ticket,
        world=world,
        instructions=cast.suite.system_prompt(task),
        max_steps=_max_steps(task, cast),
        settings=cast.settings,
        models=cast.models,
        events=episode.events,
    )
    for wrap in WRAPPERS:
        setup = await wrap(setup, cast.suite)
    if cast.suite.server_instructions:
        episode.details["instructions"] = setup.instructions
    return setup


def _max_steps(task: Task, cast: Cast) -> int | None:
    if cast.settings.agent == "reference":  # it has no model turns, and its plan is finite
        return None
    return cast.settings.max_steps or task.max_steps or cast.suite.max_steps or DEFAULT_MAX_STEPS


def check(settings: Settings) -> None:
    """Raise `InputError` for a bad option of the engine's, before anything runs."""
    pooling.check(settings)
    faulting.wants_hint(settings)
    guarding.is_enforced(settings)
    recipe_of(settings)
    if "aids" in settings.options:
        from misstep.agents.aids.switches import check_aids

        check_aids(settings)


async def _stage(scene: Scene, suite: Suite, episode: Episode) -> Stage:
    if scene.settings.options.keys().isdisjoint(("aids", "unfamiliar")):
        return scene
    from misstep.episodes.staging import stage_for

    return await stage_for(scene, suite, episode)


async def _perform(scene: Scene, cast: Cast, episode: Episode) -> Ending:
    limit, share = asyncio.timeout(scene.settings.time_limit), None
    try:
        async with limit:
            await scene.open()
            await scene.restock()
            turns = cast.agent(await _stage(scene, cast.suite, episode), scene.task)
            if scene.settings.agent.startswith("python:"):
                turns = share = Share(turns, limit, is_alone=scene.settings.concurrency == 1)
            scene.close(await turns)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise
        with suppress(Ended):
            _end_with(error, scene, limit.expired())
    scene.lost_seconds += share.held_up if share else 0.0
    assert scene.ending is not None
    return scene.ending


def _end_with(error: BaseException, scene: Scene, timed_out: bool) -> None:
    scene.require_open()
    if timed_out:
        _end_overtime(scene)
    if isinstance(error, Errored | RunStopped | InputError):
        scene.end("error", str(error), error)
    if isinstance(error, Forfeit):
        scene.end(error.stop, str(error))
    scene.end("agent_error", f"the agent raised {describe(error)}")


def _end_overtime(scene: Scene) -> None:
    """Running out of time is the agent's failure, unless most of it went on a hang or an outage."""
    limit = scene.settings.time_limit
    culprit, since = scene.waiting or ("a model's retries", time.monotonic())
    if time.monotonic() - since + scene.lost_seconds > limit / 2:
        reason = f"the time limit of {limit:g} s ran out while waiting for {culprit}"
        scene.end("time_limit", reason, Errored(reason))
    scene.end("time_limit", f"the agent had not finished after {limit:g} s")
