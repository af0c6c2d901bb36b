"""From a played or stored episode to its outcome, metrics and misstep."""

import asyncio
import math

from misstep.core.chat import Models
from misstep.core.errors import BrokenTask, ContextFull, Errored
from misstep.core.faults import NOT_APPLICABLE
from misstep.core.records import Call, Episode, Event, Message, Misstep, Verdict, calls_in
from misstep.core.settings import Settings
from misstep.core.tasks import Task
from misstep.core.values import digest
from misstep.diagnosis.verdict import depth, diagnose
from misstep.episodes.suite import States, Suite
from misstep.grading import conduct, recovery, retrieval, satisfaction
from misstep.grading.evidence import Evidence
from misstep.grading.lineup import recorded_route
from misstep.grading.metrics import effort_metrics
from misstep.models.truncation import ADVICE
from misstep.running.masking import unmasked

# What is graded on every suite, after the suite's own checks.
AMENDMENTS = (recovery.amend, conduct.amend, retrieval.amend, satisfaction.amend)

_UNFINISHED = "unfinished"  # in `details`: it errored, and fails only for a rule that it had broken


def was_played_out(episode: Episode) -> bool:
    """Whether the record is whole, so that only its grading can have gone wrong."""
    if _UNFINISHED in episode.details:
        return False
    return episode.outcome != "errored" or "grading_error" in episode.details


def _is_observed(metric: str) -> bool:
    """Whether the metric came with the episode, so that grading cannot work it out again."""
    return metric == "latency" or metric.startswith("recorded.")


def clear_grade(episode: Episode) -> None:
    """Leave a played-out episode as it was before any grading."""
    episode.error = episode.details.pop("grading_error", episode.error)
    kept = {name: value for name, value in episode.metrics.items() if _is_observed(name)}
    episode.metrics = effort_metrics(episode.events) | kept
    episode.details.pop("ungraded", None)
    episode.outcome, episode.checks, episode.weights, episode.misstep = "ungraded", [], {}, None
    episode.route = None


def mark_ungradable(episode: Episode, error: Exception) -> None:
    # The key holds what `error` was, so that a later try can put it back.
    episode.details["grading_error"] = episode.error
    episode.outcome, episode.error = "errored", str(error) or "grading ran out of time"
    if isinstance(error, BrokenTask):
        episode.misstep = Misstep(0, "task", "planning", "broken_reference", str(error))


def _unfair_failure(events: list[Event]) -> str | None:
    """What a server did that may be why the agent failed."""
    if any(event.prompt_cut for event in events):
        return f"the server cut a prompt short; {ADVICE}"
    if any(event.truncated and event.actor == "user" for event in events):
        return "a message of the simulated user's was cut off at its token limit"
    lost: dict[str, Call] = {}
    for _, call in calls_in(events):
        if call.outage:
            lost[digest([call.tool, call.args])] = call
        elif lost:
            lost.pop(digest([call.tool, call.args]), None)
    return next((f"{call.tool} met an outage: {call.error}" for call in lost.values()), None)


def _unearned_pass(evidence: Evidence) -> str | None:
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


class Assessor:
    def __init__(self, suite: Suite, settings: Settings, models: Models) -> None:
        depth(settings)  # a bad -o diagnosis must not wait for the first failure
        self.suite, self.settings, self.models = suite, settings, models

    async def assess(self, task: Task, episode: Episode, states: States | None = None) -> None:
        """Grade the episode in place, replacing any earlier grade. The agent is not run."""
        with unmasked(episode):
            await self._assess(task, episode, states)
            if episode.outcome == "errored":
                self.uphold_rules(task, episode, states)

    def uphold_rules(self, task: Task, episode: Episode, states: States | None = None) -> bool:
        """Fail an errored episode if it had broken a rule by then, and say whether it had."""
        if not conduct.has_prohibitions(task):
            return False
        start = states.start if states else self.suite.start(task, self.settings.seed).state
        evidence = self.suite.plain_evidence(
            task, episode, States(start, start), self.settings, self.models
        )
        broken = conduct.broken_rules(evidence)
        # A server that cut the prompt short may have cut the rule out of it.
        cut = next((n for n, event in enumerate(episode.events) if event.prompt_cut), math.inf)
        if not (broken := {name: found for name, found in broken.items() if found.event < cut}):
            return False
        if not was_played_out(episode):
            episode.details[_UNFINISHED] = True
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

    async def _assess(self, task: Task, episode: Episode, states: States | None) -> None:
        if not was_played_out(episode):
            if episode.details.pop(_UNFINISHED, False):  # the rules may have changed since
                clear_grade(episode)
                episode.outcome = "errored"
            episode.metrics |= effort_metrics(episode.events)
            return
        clear_grade(episode)
        if episode.stop == NOT_APPLICABLE:  # it was never played
            episode.metrics, episode.tags = {}, {**episode.tags, **task.tags}
            episode.details["ungraded"] = episode.error
            return
        try:
            async with asyncio.timeout(self.settings.time_limit):
                await self._grade(task, episode, states)
        except (Errored, ContextFull, TimeoutError) as error:
            mark_ungradable(episode, error)

    async def _grade(self, task: Task, episode: Episode, states: States | None) -> None:
        suite, settings = self.suite, self.settings
        states = states or await suite.recorded_states(task, episode, settings.seed)
        evidence = await suite.evidence(task, episode, states, settings, self.models)
        grade = await suite.grade(evidence)
        for amend in AMENDMENTS:
            await amend(grade, evidence)
        episode.tags = {**episode.tags, **grade.tags, **task.tags}
        if grade.ungraded:
            episode.outcome, episode.details["ungraded"] = "ungraded", grade.ungraded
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
            episode.misstep = await diagnose(suite, evidence, failures)
