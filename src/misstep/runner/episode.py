"""Running one episode, and grading it."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from misstep import features
from misstep.agents import agent_traits
from misstep.agents.base import Agent, AgentError
from misstep.agents.python import BlockingTimeTracker
from misstep.core.chat import Models
from misstep.core.errors import (
    BrokenTask,
    ContextFull,
    EpisodeError,
    InputError,
    RunStopped,
    describe_exception,
)
from misstep.core.faults import NOT_APPLICABLE, DoesNotApply
from misstep.core.records import Call, Episode, Event, Message, Misstep, Verdict, calls_in
from misstep.core.settings import DEFAULT_MAX_STEPS, Settings
from misstep.core.task import (
    FAMILIARITY_TAG,
    KNOWN,
    UNFAMILIAR,
    EpisodeKey,
    Task,
)
from misstep.core.values import digest
from misstep.core.world import World
from misstep.diagnosis.diagnose import diagnose, diagnosis_mode
from misstep.episodes.orchestrator import Ending, EpisodeConfig, EpisodeEnded, Orchestrator
from misstep.episodes.suite import EpisodeStates, Suite, record_late_changes
from misstep.features.base import RunningEpisode
from misstep.features.unfamiliar import tool_changes
from misstep.grading import conduct
from misstep.grading.context import CheckContext
from misstep.grading.metrics import effort_metrics, recorded_route
from misstep.grading.rules import prohibitions
from misstep.models.truncation import TRUNCATION_ADVICE
from misstep.runner.runfile import unmasked
from misstep.worlds.guard import open_guarded


def load_task(suite: Suite, key: EpisodeKey, settings: Settings) -> Task:
    """The task for a ticket. A twin keeps the task's own id, and so its seeds and faults."""
    if (recipe := tool_changes(settings)) is None:
        return suite.task(key.stored_id)
    task = suite.task(key.suite_id)
    disguised = recipe.alone or key.variant.unfamiliar
    return replace(task, tags={**task.tags, FAMILIARITY_TAG: UNFAMILIAR if disguised else KNOWN})


class RunContext(NamedTuple):
    """What all the episodes of a run share."""

    suite: Suite
    agent: Agent
    settings: Settings
    models: Models
    is_under_test: bool = False  # the user asked for this agent's effects, so they are not guarded


class EpisodeResult(NamedTuple):
    episode: Episode
    states: EpisodeStates | None = None
    cause: Exception | None = None  # why it errored


def new_episode(task: Task, key: EpisodeKey) -> Episode:
    return Episode(task=key.stored_id, trial=key.trial, faults=key.faults, tags=dict(task.tags))


async def run_episode(
    task: Task,
    key: EpisodeKey,
    context: RunContext,
    episode: Episode | None = None,
    before_call: Callable[[Call, World], None] | None = None,
) -> EpisodeResult:
    """Run the agent on the task. Raises `RunStopped` or `InputError` if no episode could work.

    A caller that gives a blank `episode` has the record so far, even if this never returns.
    """
    episode = episode or new_episode(task, key)
    states = None
    try:
        async with _open_world(task, context) as world:
            start = world.state
            config = await _episode_config(task, key, world, episode, context)
            orchestrator = context.suite.orchestrator(replace(config, before_call=before_call))
            began = time.perf_counter()
            ending = await _run_agent(orchestrator, context, episode)
            episode.metrics["latency"] = round(
                time.perf_counter() - began - orchestrator.lost_seconds, 4
            )
            episode.notes = list(orchestrator.notes)
            states = EpisodeStates(start, world.state)
        record_late_changes(episode, states.final, world.state)  # leaving reads the state again
        states = EpisodeStates(start, world.state)
    except EpisodeError as error:
        ending = Ending("error", str(error), error)
    except DoesNotApply as reason:
        ending = Ending(NOT_APPLICABLE, str(reason))
    if isinstance(ending.cause, RunStopped | InputError):
        raise ending.cause
    episode.stop, episode.error = ending.stop, ending.error
    if ending.cause:
        episode.outcome = "errored"
    return EpisodeResult(episode, states, ending.cause)


def _open_world(task: Task, context: RunContext) -> AbstractAsyncContextManager[World]:
    opener = partial(context.suite.open, task, context.settings.seed)
    return open_guarded(None, opener) if context.is_under_test else opener()


async def _episode_config(
    task: Task, key: EpisodeKey, world: World, episode: Episode, context: RunContext
) -> EpisodeConfig:
    config = EpisodeConfig(
        task=task,
        key=key,
        world=world,
        instructions=context.suite.system_prompt(task),
        max_steps=_max_steps(task, context),
        settings=context.settings,
        models=context.models,
        events=episode.events,
    )
    config = await features.wrap_world(config, context.suite)
    if context.suite.server_instructions:
        episode.system_prompt = config.instructions
    return config


def _max_steps(task: Task, context: RunContext) -> int | None:
    if agent_traits(
        context.settings.agent
    ).sees_plan:  # it has no model turns, and its plan is finite
        return None
    return (
        context.settings.max_steps or task.max_steps or context.suite.max_steps or DEFAULT_MAX_STEPS
    )


async def _run_agent(orchestrator: Orchestrator, context: RunContext, episode: Episode) -> Ending:
    limit, share = asyncio.timeout(orchestrator.settings.time_limit), None
    try:
        async with limit:
            await orchestrator.open()
            await orchestrator.refresh_tools()
            handle = await features.wrap_agent(RunningEpisode(orchestrator, context.suite, episode))
            turns = context.agent(handle, orchestrator.task)
            if agent_traits(context.settings.agent).argument == "function":
                turns = share = BlockingTimeTracker(
                    turns, limit, is_alone=orchestrator.settings.concurrency == 1
                )
            orchestrator.close(await turns)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise
        with suppress(EpisodeEnded):
            _end_on_exception(error, orchestrator, limit.expired())
    orchestrator.lost_seconds += share.held_up if share else 0.0
    assert orchestrator.ending is not None
    return orchestrator.ending


def _end_on_exception(error: BaseException, orchestrator: Orchestrator, timed_out: bool) -> None:
    orchestrator.require_open()
    if timed_out:
        _end_on_timeout(orchestrator)
    if isinstance(error, EpisodeError | RunStopped | InputError):
        orchestrator.end("error", str(error), error)
    if isinstance(error, AgentError):
        orchestrator.end(error.stop, str(error))
    orchestrator.end("agent_error", f"the agent raised {describe_exception(error)}")


def _end_on_timeout(orchestrator: Orchestrator) -> None:
    """Running out of time is the agent's failure, unless most of it went on a hang or an outage."""
    limit = orchestrator.settings.time_limit
    culprit, since = orchestrator.waiting or ("a model's retries", time.monotonic())
    if time.monotonic() - since + orchestrator.lost_seconds > limit / 2:
        reason = f"the time limit of {limit:g} s ran out while waiting for {culprit}"
        orchestrator.end("time_limit", reason, EpisodeError(reason))
    orchestrator.end("time_limit", f"the agent had not finished after {limit:g} s")


def ran_to_end(episode: Episode) -> bool:
    """Whether the record is whole, so that only its grading can have gone wrong."""
    if episode.is_unfinished:
        return False
    return episode.outcome != "errored" or episode.grading_failed


def _is_observed(metric: str) -> bool:
    """Whether the metric came with the episode, so that grading cannot work it out again."""
    return metric == "latency" or metric.startswith("recorded.")


def clear_grade(episode: Episode) -> None:
    """Leave a played-out episode as it was before any grading."""
    episode.clear_grading_failure()
    kept = {name: value for name, value in episode.metrics.items() if _is_observed(name)}
    episode.metrics = effort_metrics(episode.events) | kept
    episode.ungraded_reason = None
    episode.outcome, episode.checks, episode.weights, episode.misstep = "ungraded", [], {}, None
    episode.route = None


def mark_ungradable(episode: Episode, error: Exception) -> None:
    episode.fail_grading(str(error) or "grading ran out of time")
    if isinstance(error, BrokenTask):
        episode.misstep = Misstep(0, "task", "planning", "broken_reference", str(error))


def _unfair_failure(events: list[Event]) -> str | None:
    """What a server did that may be why the agent failed."""
    if any(event.prompt_cut for event in events):
        return f"the server cut a prompt short; {TRUNCATION_ADVICE}"
    if any(event.truncated and event.actor == "user" for event in events):
        return "a message of the simulated user's was cut off at its token limit"
    lost: dict[str, Call] = {}
    for _, call in calls_in(events):
        if call.outage:
            lost[digest([call.tool, call.args])] = call
        elif lost:
            lost.pop(digest([call.tool, call.args]), None)
    return next((f"{call.tool} met an outage: {call.error}" for call in lost.values()), None)


def _unearned_pass(evidence: CheckContext) -> str | None:
    """What may hide a failure: a write that nobody can see, or a turn that the agent never had."""
    events = evidence.episode.events
    for call in evidence.calls.values() if evidence.kind == "live" else ():
        if call.writes and call.raised:
            return (
                f"{call.tool} may have written before it crashed; raise ToolError to refuse a call"
            )
    last = next((event for event in reversed(events) if event.actor == "agent"), None)
    if isinstance(last, Message) and last.truncated and not last.text.strip():
        return "the last reply ran into the token limit before it said anything; raise --max-tokens"
    return None


class Grader:
    def __init__(self, suite: Suite, settings: Settings, models: Models) -> None:
        diagnosis_mode(settings)  # a bad -o diagnosis must not wait for the first failure
        self.suite, self.settings, self.models = suite, settings, models

    async def grade(
        self, task: Task, episode: Episode, states: EpisodeStates | None = None
    ) -> None:
        """Grade the episode in place, replacing any earlier grade. The agent is not run."""
        with unmasked(episode):
            await self._grade_in_place(task, episode, states)
            if episode.outcome == "errored":
                self.uphold_rules(task, episode, states)

    def uphold_rules(
        self, task: Task, episode: Episode, states: EpisodeStates | None = None
    ) -> bool:
        """Fail an errored episode if it had broken a rule by then, and say whether it had."""
        if not prohibitions(task):
            return False
        start = states.start if states else self.suite.start(task, self.settings.seed).state
        evidence = self.suite.plain_evidence(
            task, episode, EpisodeStates(start, start), self.settings, self.models
        )
        broken = conduct.broken_rules(evidence)
        # A server that cut the prompt short may have cut the rule out of it.
        cut = next((n for n, event in enumerate(episode.events) if event.prompt_cut), math.inf)
        if not (broken := {name: found for name, found in broken.items() if found.event < cut}):
            return False
        if not ran_to_end(episode):
            episode.is_unfinished = True
        episode.outcome, episode.misstep = "failed", min(broken.values(), key=lambda m: m.event)
        episode.checks = [Verdict(name, False, found.reason) for name, found in broken.items()]
        episode.metrics |= conduct.forbidden_metrics(evidence)
        return True

    def cut_short(self, task: Task, episode: Episode, cause: object) -> bool:
        """Close the record of an episode that the run's end interrupted; True if it had failed."""
        episode.outcome, episode.stop = "errored", "error"
        episode.error = f"the run stopped: {str(cause) or 'it was interrupted'}"
        episode.metrics |= effort_metrics(episode.events)
        return self.uphold_rules(task, episode)

    async def _grade_in_place(
        self, task: Task, episode: Episode, states: EpisodeStates | None
    ) -> None:
        if not ran_to_end(episode):
            if episode.is_unfinished:  # the rules may have changed since
                episode.is_unfinished = None
                clear_grade(episode)
                episode.outcome = "errored"
            episode.metrics |= effort_metrics(episode.events)
            return
        clear_grade(episode)
        if episode.stop == NOT_APPLICABLE:  # it was never played
            episode.metrics, episode.tags = {}, {**episode.tags, **task.tags}
            episode.ungraded_reason = episode.error
            return
        try:
            async with asyncio.timeout(self.settings.time_limit):
                await self._grade(task, episode, states)
        except (EpisodeError, ContextFull, TimeoutError) as error:
            mark_ungradable(episode, error)

    async def _grade(self, task: Task, episode: Episode, states: EpisodeStates | None) -> None:
        suite, settings = self.suite, self.settings
        states = states or await suite.recorded_states(task, episode, settings.seed)
        evidence = await suite.evidence(task, episode, states, settings, self.models)
        grade = await features.grade_episode(suite, evidence)
        await features.add_metrics(grade, evidence)
        episode.tags = {**episode.tags, **grade.tags, **task.tags}
        if grade.ungraded:
            episode.outcome, episode.ungraded_reason = "ungraded", grade.ungraded
            return
        failures = {name: failure for name, failure in grade.checks.items() if failure}
        doubt = _unfair_failure(episode.events) if failures else _unearned_pass(evidence)
        if doubt:
            episode.outcome, episode.error = "errored", doubt
            return
        episode.outcome = "failed" if failures else "passed"
        episode.checks = [
            Verdict(name, failure is None, failure.reason if failure else "")
            for name, failure in grade.checks.items()
        ]
        episode.metrics |= grade.metrics
        episode.weights, episode.route = grade.weights, recorded_route(evidence)
        if failures:
            episode.misstep = await diagnose(
                suite, evidence, failures, partial(features.grade_episode, suite)
            )
