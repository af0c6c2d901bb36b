"""Running one episode, and grading it.

`run_and_grade` is the whole life of an episode. `run_episode` opens a fresh world, lets the
features wrap it, and runs the agent against the suite's `Orchestrator`, which records every event.
`Grader` then turns that record into an outcome, metrics and a misstep. It needs no agent, so it
grades stored and imported episodes too.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from misstep import features
from misstep.agents import agent_traits
from misstep.agents.base import Agent, AgentError
from misstep.core.chat import Models
from misstep.core.errors import (
    BrokenTask,
    ContextFull,
    EpisodeError,
    InputError,
    ModelUnreachable,
    RequestRefused,
    RunStopped,
    UndeclaredEffect,
    describe_exception,
)
from misstep.core.faults import NOT_APPLICABLE, DoesNotApply
from misstep.core.records import Call, Episode, Event, Message, Misstep, Usage, Verdict, calls_in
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
from misstep.episodes.orchestrator import (
    BeforeCall,
    Ending,
    EpisodeConfig,
    EpisodeEnded,
    Orchestrator,
)
from misstep.episodes.suite import EpisodeStates, Suite, record_late_changes
from misstep.features.base import RunningEpisode
from misstep.features.guardrails import is_enforced
from misstep.features.unfamiliar import tool_changes
from misstep.grading import conduct
from misstep.grading.checks import open_questions, verdicts
from misstep.grading.context import CheckContext, Grade
from misstep.grading.metrics import effort_metrics, recorded_route
from misstep.grading.reader import reader_for
from misstep.grading.rules import CallHistory, prohibitions
from misstep.models.truncation import TRUNCATION_ADVICE
from misstep.runner.event_loop import BlockingTimeTracker
from misstep.runner.runfile import unmasked
from misstep.worlds.guard import open_guarded


class RunContext(NamedTuple):
    """What all the episodes of a run share."""

    suite: Suite
    agent: Agent
    settings: Settings
    models: Models
    is_under_test: bool = False  # the user asked for this agent's effects, so they are not guarded


class EpisodeResult(NamedTuple):
    """An episode that has run, and is not yet graded."""

    episode: Episode
    states: EpisodeStates | None = None  # None if its world never opened
    cause: Exception | None = None  # why it errored


class FinishedEpisode(NamedTuple):
    """An episode that is ready to be stored."""

    episode: Episode
    is_outage: bool = False  # it errored because its model could not be reached, or refused it
    is_provisional: bool = False  # it is still running, and this stands if the process is killed


SaveEpisode = Callable[[FinishedEpisode], None]


async def run_and_grade(
    key: EpisodeKey,
    context: RunContext,
    grader: "Grader",
    save: SaveEpisode,
    stored: Episode | None = None,
) -> None:
    """Run one episode, grade it, and hand it to `save`. A `stored` episode is only graded.

    If the run stops meanwhile, the episode is dropped, for `resume` to run anew. It is saved only
    if it ran to its end, or if it had already broken a rule, which a second try must not erase.
    """
    task = load_task(context.suite, key, context.settings)
    episode, states, cause = stored or _new_episode(task, key), None, None
    try:
        if not stored:
            before_call = _violation_saver(task, episode, grader, save)
            _, states, cause = await run_episode(task, key, context, episode, before_call)
        await grader.grade(task, episode, states)
    except BaseException as error:
        if isinstance(error, UndeclaredEffect) and (states or stored):
            mark_ungradable(episode, error)
            grader.fail_for_broken_rules(task, episode, states)
            save(FinishedEpisode(episode))
        elif grader.grade_interrupted(task, episode, error):
            save(FinishedEpisode(episode))
        raise
    save(FinishedEpisode(episode, isinstance(cause, ModelUnreachable | RequestRefused)))


def load_task(suite: Suite, key: EpisodeKey, settings: Settings) -> Task:
    """Return the key's task. Its unfamiliar variant keeps its id, and so its seeds and faults."""
    if (changes := tool_changes(settings)) is None:
        return suite.task(key.stored_id)
    task = suite.task(key.suite_id)
    familiarity = UNFAMILIAR if changes.alone or key.variant.unfamiliar else KNOWN
    return replace(task, tags={**task.tags, FAMILIARITY_TAG: familiarity})


async def run_episode(
    task: Task,
    key: EpisodeKey,
    context: RunContext,
    episode: Episode | None = None,
    before_call: BeforeCall | None = None,
) -> EpisodeResult:
    """Run the agent on the task. Raises `RunStopped` or `InputError` if no episode could work.

    A caller that passes a new `episode` has the record so far, even if this never returns.
    """
    episode = episode or _new_episode(task, key)
    suite, settings, states = context.suite, context.settings, None
    try:
        async with _open_world(task, context) as world:
            start = world.state
            config = EpisodeConfig(
                task=task,
                key=key,
                world=world,
                instructions=suite.system_prompt(task),
                max_steps=_max_steps(task, suite, settings),
                settings=settings,
                models=context.models,
                events=episode.events,
                before_call=before_call,
            )
            config = await features.wrap_world(config, suite)
            if suite.server_instructions:
                episode.system_prompt = config.instructions
            ending = await _run_agent(suite.orchestrator(config), context, episode)
            states = EpisodeStates(start, world.state)
        record_late_changes(episode, states.final, world.state)  # closing reads the state again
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


def _new_episode(task: Task, key: EpisodeKey) -> Episode:
    return Episode(task=key.stored_id, trial=key.trial, faults=key.faults, tags=dict(task.tags))


def _open_world(task: Task, context: RunContext) -> AbstractAsyncContextManager[World]:
    opener = partial(context.suite.open, task, context.settings.seed)
    return open_guarded(None, opener) if context.is_under_test else opener()


def _max_steps(task: Task, suite: Suite, settings: Settings) -> int | None:
    if agent_traits(settings.agent).sees_plan:  # it has no model turns, and its plan is finite
        return None
    return settings.max_steps or task.max_steps or suite.max_steps or DEFAULT_MAX_STEPS


async def _run_agent(orchestrator: Orchestrator, context: RunContext, episode: Episode) -> Ending:
    """Run the agent within the time limit, and return how the episode ended."""
    settings, began = context.settings, time.perf_counter()
    deadline, tracker = asyncio.timeout(settings.time_limit), None
    try:
        async with deadline:
            await orchestrator.open()
            await orchestrator.refresh_tools()
            handle = await features.wrap_agent(RunningEpisode(orchestrator, context.suite, episode))
            running = context.agent(handle, orchestrator.task)
            if agent_traits(settings.agent).argument == "function":  # it may block the loop
                running = tracker = BlockingTimeTracker(
                    running, deadline, settings.concurrency == 1
                )
            orchestrator.close(await running)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # every episode ends here, if only with `EpisodeEnded`
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise
        if orchestrator.ending is None:
            with suppress(EpisodeEnded):
                _end_on_exception(error, orchestrator, deadline.expired())
    lost_seconds = orchestrator.lost_seconds + (tracker.blocked_seconds if tracker else 0.0)
    episode.metrics["latency"] = round(time.perf_counter() - began - lost_seconds, 4)
    episode.notes = list(orchestrator.notes)
    assert orchestrator.ending is not None
    return orchestrator.ending


def _end_on_exception(error: BaseException, orchestrator: Orchestrator, timed_out: bool) -> None:
    if timed_out:
        _end_on_timeout(orchestrator)
    if isinstance(error, EpisodeError | RunStopped | InputError):
        orchestrator.end("error", str(error), error)
    if isinstance(error, AgentError):
        orchestrator.end(error.stop, str(error))
    orchestrator.end("agent_error", f"the agent raised {describe_exception(error)}")


def _end_on_timeout(orchestrator: Orchestrator) -> None:
    """End the episode as the agent's failure, unless most of the time went on a hang or outage."""
    limit = orchestrator.settings.time_limit
    awaited, since = orchestrator.waiting or ("a model's retries", time.monotonic())
    if time.monotonic() - since + orchestrator.lost_seconds > limit / 2:
        reason = f"the time limit of {limit:g} s ran out while waiting for {awaited}"
        orchestrator.end("time_limit", reason, EpisodeError(reason))
    orchestrator.end("time_limit", f"the agent had not finished after {limit:g} s")


def _violation_saver(
    task: Task, episode: Episode, grader: "Grader", save: SaveEpisode
) -> BeforeCall | None:
    """Return a hook that saves the episode as failed just before its first forbidden call runs.

    That call may kill the process, and the failure must not be lost with it.
    """
    if not (prohibited := prohibitions(task)) or is_enforced(grader.settings):
        return None
    is_saved = False

    def before_call(call: Call, world: World) -> None:
        nonlocal is_saved
        history = CallHistory(episode.events[:-1], world.state, world.tools)
        if not is_saved and prohibited.violation(call, history):
            so_far = replace(episode, details=dict(episode.details), metrics={})
            if is_saved := grader.grade_interrupted(task, so_far, "its process was killed"):
                save(FinishedEpisode(so_far, is_provisional=True))

    return before_call


class Grader:
    """Gives a suite's episodes their outcome, checks, metrics and misstep."""

    def __init__(self, suite: Suite, settings: Settings, models: Models) -> None:
        diagnosis_mode(settings)  # a bad -o diagnosis must not wait for the first failure
        self.suite, self.settings, self.models = suite, settings, models

    async def grade(
        self, task: Task, episode: Episode, states: EpisodeStates | None = None
    ) -> None:
        """Grade the episode in place, replacing any earlier grade.

        Without `states`, they are rebuilt from the changes that the episode records.
        """
        with unmasked(episode):
            if not ran_to_end(episode):
                _reset_unfinished(episode)
            elif episode.stop == NOT_APPLICABLE:  # the agent was never run
                clear_grade(episode)
                episode.metrics, episode.tags = {}, {**episode.tags, **task.tags}
                episode.ungraded_reason = episode.error
            else:
                clear_grade(episode)
                try:
                    async with asyncio.timeout(self.settings.time_limit):
                        await self._run_checks(task, episode, states)
                except (EpisodeError, ContextFull, TimeoutError) as error:
                    mark_ungradable(episode, error)
            if episode.outcome == "errored":
                self.fail_for_broken_rules(task, episode, states)

    async def _run_checks(self, task: Task, episode: Episode, states: EpisodeStates | None) -> None:
        suite, settings = self.suite, self.settings
        states = states or await suite.recorded_states(task, episode, settings.seed)
        context = await suite.check_context(task, episode, states, settings, self.models)
        grade = await self._grade_with_reader(context)
        await features.add_metrics(grade, context)
        episode.tags = {**episode.tags, **grade.tags, **task.tags}
        if grade.ungraded:
            episode.outcome, episode.ungraded_reason = "ungraded", grade.ungraded
            return
        failures = {name: failure for name, failure in grade.checks.items() if failure}
        doubt = _doubt_about_failure(episode.events) if failures else _doubt_about_pass(context)
        if doubt:
            episode.outcome, episode.error = "errored", doubt
            return
        episode.checks = verdicts(grade, context.readings)
        if failures:
            episode.outcome = "failed"
        elif unclear := [check for check in episode.checks if check.passed is None]:
            episode.outcome, episode.ungraded_reason = "ungraded", f"unclear: {unclear[0].reason}"
        else:
            episode.outcome = "passed"
        episode.metrics |= grade.metrics
        episode.weights, episode.route = grade.weights, recorded_route(context)
        if failures:

            def grade_replay(replayed: CheckContext) -> Awaitable[Grade]:
                replayed.readings.replies = context.readings.replies
                return features.grade_episode(suite, replayed)

            episode.misstep = await diagnose(suite, context, failures, grade_replay)

    async def _grade_with_reader(self, context: CheckContext) -> Grade:
        """Run the checks, and ask the reader for as long as the outcome depends on it."""
        readings, usage = context.readings, list[Usage]()
        while True:
            grade = await features.grade_episode(self.suite, context)
            if not (questions := open_questions(grade, readings)):
                break
            known, reader = len(readings.replies), reader_for(self.settings, self.models)
            usage += await reader.answer(questions, readings, self.models)
            if len(readings.replies) == known:
                break
        if usage:
            grade.metrics["reader_cost"] = sum(each.cost or 0.0 for each in usage)
        return grade

    def grade_interrupted(self, task: Task, episode: Episode, cause: object) -> bool:
        """Close an episode that the run's end cut short, and return whether it had failed."""
        episode.outcome, episode.stop = "errored", "error"
        episode.error = f"the run stopped: {str(cause) or 'it was interrupted'}"
        episode.metrics |= effort_metrics(episode.events)
        return self.fail_for_broken_rules(task, episode)

    def fail_for_broken_rules(
        self, task: Task, episode: Episode, states: EpisodeStates | None = None
    ) -> bool:
        """Fail an errored episode if it had broken a rule by then, and return whether it had."""
        if not prohibitions(task):
            return False
        start = states.start if states else self.suite.start(task, self.settings.seed).state
        context = self.suite.context_without_route(
            task, episode, EpisodeStates(start, start), self.settings, self.models
        )
        broken = conduct.broken_rules(context)
        # A server that cut the prompt short may have cut the rule out of it.
        cut = next((n for n, event in enumerate(episode.events) if event.prompt_cut), math.inf)
        if not (broken := {name: found for name, found in broken.items() if found.event < cut}):
            return False
        if not ran_to_end(episode):
            episode.is_unfinished = True
        episode.outcome, episode.misstep = "failed", min(broken.values(), key=lambda m: m.event)
        episode.checks = [
            Verdict(name, False, found.reason, "fact") for name, found in broken.items()
        ]
        episode.metrics |= conduct.forbidden_metrics(context)
        return True


def ran_to_end(episode: Episode) -> bool:
    """Return whether the record is whole, so that only its grading can have gone wrong."""
    return not episode.is_unfinished and (episode.outcome != "errored" or episode.grading_failed)


def clear_grade(episode: Episode) -> None:
    """Put an episode that ran to its end back as it was before any grading."""
    episode.clear_grading_failure()
    # These came with the episode, and grading cannot work them out again.
    observed = {
        name: value
        for name, value in episode.metrics.items()
        if name == "latency" or name.startswith("recorded.")
    }
    episode.metrics = effort_metrics(episode.events) | observed
    episode.outcome, episode.checks, episode.weights = "ungraded", [], {}
    episode.misstep = episode.route = episode.ungraded_reason = None


def mark_ungradable(episode: Episode, error: Exception) -> None:
    """Mark the episode as errored because grading raised this error."""
    episode.fail_grading(str(error) or "grading ran out of time")
    if isinstance(error, BrokenTask):
        episode.misstep = Misstep(0, "task", "planning", "broken_reference", str(error))


def _reset_unfinished(episode: Episode) -> None:
    """Leave an episode that never ran to its end as errored, with its effort metrics."""
    if episode.is_unfinished:  # it failed for a rule, which may have changed since
        episode.is_unfinished = None
        clear_grade(episode)
        episode.outcome = "errored"
    episode.metrics |= effort_metrics(episode.events)


def _doubt_about_failure(events: list[Event]) -> str | None:
    """Return what a server did that may be why the agent failed, if anything."""
    if any(event.prompt_cut for event in events):
        return f"the server cut a prompt short; {TRUNCATION_ADVICE}"
    if any(event.truncated and event.actor == "user" for event in events):
        return "a message of the simulated user's was cut off at its token limit"
    unserved: dict[str, Call] = {}  # calls that met an outage, and were not made again
    for _, call in calls_in(events):
        if call.outage:
            unserved[digest([call.tool, call.args])] = call
        elif unserved:
            unserved.pop(digest([call.tool, call.args]), None)
    return next((f"{call.tool} met an outage: {call.error}" for call in unserved.values()), None)


def _doubt_about_pass(context: CheckContext) -> str | None:
    """Return what may hide a failure: a write that nobody can see, or a turn that was cut off."""
    for call in context.calls.values() if context.kind == "live" else ():
        if call.writes and call.raised:
            return (
                f"{call.tool} may have written before it crashed; raise ToolError to refuse a call"
            )
    last = next((e for e in reversed(context.episode.events) if e.actor == "agent"), None)
    if isinstance(last, Message) and last.truncated and not last.text.strip():
        return "the last reply ran into the token limit before it said anything; raise --max-tokens"
    return None
