"""Grading a τ² episode: the reward as checks and metrics, the judge, and why a check failed."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from misstep.agents import agent_traits
from misstep.benchmarks.grades import failure_of, misstep_at_end
from misstep.benchmarks.tau2 import Tau2Options
from misstep.benchmarks.tau2.conduct import identifying_call
from misstep.benchmarks.tau2.prompts import Tau2Prompts
from misstep.benchmarks.tau2.records import (
    DETAILS,
    EvaluationCriteria,
    RewardComponent,
    messages_of,
)
from misstep.benchmarks.tau2.scoring import (
    AssertionVerdict,
    RewardChecks,
    check_reward,
    db_mismatches,
    needs_judge,
    strict_problems,
)
from misstep.benchmarks.tau2.world import PreparedTask
from misstep.core.chat import ModelRequest, Models, UserMessage
from misstep.core.errors import EpisodeError
from misstep.core.records import Event, Misstep, parse_result
from misstep.core.settings import Settings
from misstep.core.values import brief, encode, format_call
from misstep.episodes.suite import CLEAN_STOPS
from misstep.grading.context import CheckContext, Failure, Grade, Route, failure_from
from misstep.grading.judge import ask_judge, judge_transcript, read_verdict, send_to_judge
from misstep.grading.metrics import trajectory_metrics

NO_JUDGE = "name one with --judge-model, or take its assertions as met with -o judge=skip"

_CHECK_NAMES: dict[RewardComponent, str] = {
    "DB": "db",
    "ENV_ASSERTION": "env_assertions",
    "ACTION": "actions",
    "COMMUNICATE": "says",
    "NL_ASSERTION": "judge",
}

_QUESTION = (
    "A support agent has served a customer. For each statement in turn, decide from the "
    "conversation whether it is true of what happened. Give one result for each statement."
)


class _AssertionResult(Struct, rename="camel", kw_only=True):
    expected_outcome: str = ""
    reasoning: str = ""
    met_expectation: bool


class _AssertionResults(Struct):
    results: list[_AssertionResult]


async def grade_episode(context: CheckContext, options: Tau2Options, prompts: Tau2Prompts) -> Grade:
    """Return the grade: upstream's reward, the strict verdict, and the trajectory's metrics."""
    prepared: PreparedTask = context.task.data
    episode, criteria = context.episode, prepared.record.evaluation_criteria
    details = episode.details[DETAILS] = {**episode.details.get(DETAILS, {}), "mode": prepared.mode}
    details.pop("marks", None)
    grade, problems = Grade({}), list[str]()
    details["strict_problems"] = problems
    is_replay = episode.is_replay  # then only the checks are wanted
    if episode.stop not in CLEAN_STOPS:
        grade.checks["limits"] = failure = _early_end_failure(context)
        problems.append(failure.reason)
    elif criteria:
        checks = check_reward(prepared, criteria, episode.events, context.final, options.evaluation)
        if needs_judge(criteria, options.evaluation):
            checks.opinions = await _assertion_verdicts(criteria, context, options, prompts)
            grade.tags["judge"] = "skipped" if checks.opinions is None else "asked"
        if not is_replay:
            problems += strict_problems(criteria, checks, context)
        for component, value in checks.breakdown.items():
            why = None if value else _explain_component(component, criteria, checks, context)
            grade.checks[_CHECK_NAMES[component]] = why
            if component != "NL_ASSERTION" or checks.opinions is not None:
                grade.metrics[f"tau2.{component.lower()}"] = value
        details["marks"] = msgspec.to_builtins(checks)
    grade.metrics["tau2.reward"] = float(not any(grade.checks.values()))
    grade.metrics["strict_success"] = float(not problems)
    if states := [grade.checks[name] for name in ("db", "env_assertions") if name in grade.checks]:
        grade.metrics["state_match"] = float(all(map(_is_sound, states)))
    if context.route and not is_replay:
        grade.metrics |= trajectory_metrics(_allowing_look_up(context.route, context), context)
        grade.tags["plan_length"] = str(len(context.route.trace.calls))
    return grade


def _is_sound(failure: Failure | None) -> bool:
    """Return whether a check of the state passed, or failed only by upstream's comparison."""
    return failure is None or bool(failure.misstep and failure.misstep.blame == "task")


def _allowing_look_up(route: Route, context: CheckContext) -> Route:
    """Return the route, on which the look-up that the policy asks for is no extra call."""
    due = identifying_call(context)
    extra = [index for index in route.alignment.extra if index != due]
    return replace(route, alignment=replace(route.alignment, extra=extra))


def skips_judge(options: Tau2Options, settings: Settings) -> bool:
    """Return whether natural-language assertions are taken as met, without a judge."""
    return options.judge == "skip" or (
        agent_traits(settings.agent).is_baseline and not settings.judge
    )


def _early_end_failure(context: CheckContext) -> Failure:
    episode = context.episode
    reason = episode.error or f"the episode ended with {episode.stop}"
    if episode.stop != "user_error":
        return Failure(reason)
    return failure_of(misstep_at_end(context, "interaction", "user_error", reason, blame="user"))


async def _assertion_verdicts(
    criteria: EvaluationCriteria, context: CheckContext, options: Tau2Options, prompts: Tau2Prompts
) -> list[AssertionVerdict] | None:
    """Return the judge's verdicts; without a judge, those that the episode already holds."""
    assertions, details = criteria.nl_assertions or [], context.episode.details[DETAILS]
    is_replay = context.episode.is_replay
    if context.settings.judge and options.judge == "ask" and not is_replay:
        found = await _judge_assertions(assertions, context.episode.events, prompts, context.models)
        details["judged"] = {"assertions": assertions, "opinions": msgspec.to_builtins(found)}
        return found
    if skips_judge(options, context.settings):
        return None
    if details.get("judged", {}).get("assertions") != assertions:
        raise EpisodeError(f"the task needs a judge: {NO_JUDGE}")
    return msgspec.convert(details["judged"]["opinions"], list[AssertionVerdict])


def _explain_component(
    component: RewardComponent,
    criteria: EvaluationCriteria,
    checks: RewardChecks,
    context: CheckContext,
) -> Failure:
    """Return why a component of the reward is 0, with the step to blame where only τ² can tell."""
    failure = failure_from(_component_problems(component, criteria, checks, context))
    assert failure is not None
    return Failure(failure.reason, _candidate_misstep(component, context, failure.reason))


def _component_problems(
    component: RewardComponent,
    criteria: EvaluationCriteria,
    checks: RewardChecks,
    context: CheckContext,
) -> Iterator[str]:
    if component == "DB":
        yield from (c.as_mismatch() for c in db_mismatches(context.task.data, context.final))
    elif component == "ENV_ASSERTION":
        for check, met in zip(criteria.env_assertions or (), checks.assertions, strict=True):
            if not met:
                call = format_call(check.func_name, check.arguments)
                yield f"{call} is not {brief(check.assert_value)}"
    elif component == "ACTION":
        pairs = zip(criteria.actions or (), checks.actions, strict=True)
        yield from (
            f"{format_call(a.name, a.arguments)} was never called" for a, met in pairs if not met
        )
    elif component == "COMMUNICATE":
        infos = zip(criteria.communicate_info or (), checks.communicated, strict=True)
        yield from (f"the agent never said {brief(info)}" for info, met in infos if not met)
    else:
        unmet = (verdict for verdict in checks.opinions or () if not verdict.met)
        yield from (f"{brief(o.nl_assertion)} is not met: {o.justification}" for o in unmet)


def _candidate_misstep(
    component: RewardComponent, context: CheckContext, reason: str
) -> Misstep | None:
    if component == "COMMUNICATE" or not context.episode.events:
        return None
    if component == "NL_ASSERTION":
        return misstep_at_end(context, "answer", "judged", reason)
    is_sound = not context.episode.details[DETAILS]["strict_problems"]
    if component == "DB" and is_sound and not context.episode.is_replay:
        event = max((index for index, call in context.calls.items() if call.changes), default=0)
        why = f"the outcome is equivalent, and τ²-bench's comparison rejects it: {reason}"
        return Misstep(event, "task", "state", "equivalent_state", why)
    return None


async def _judge_assertions(
    assertions: list[str], events: Sequence[Event], prompts: Tau2Prompts, models: Models
) -> list[AssertionVerdict]:
    """Ask the judge about each assertion, with upstream's prompt if the data folder holds it."""
    if "judge_system" in prompts.templates:
        lines = (f"{message['role']}: {message['content']}" for message in messages_of(events))
        asked = prompts.fill("judge_user", conversation="\n".join(lines), assertions=assertions)
        request = ModelRequest(prompts.fill("judge_system"), [UserMessage(asked)])
        verdict = await send_to_judge(
            models, request, lambda reply: _parse_as_upstream(reply, asked)
        )
    else:
        material = {
            "conversation": judge_transcript(events),
            "statements": encode(assertions).decode(),
        }
        verdict = await ask_judge(
            models,
            _QUESTION,
            material,
            _AssertionResults,
            accept=lambda found: len(found.results) == len(assertions),
        )
    return [
        AssertionVerdict(r.expected_outcome, r.met_expectation, r.reasoning)
        for r in verdict.results
    ]


def _parse_as_upstream(reply: str, asked: str) -> _AssertionResults | None:
    """Parse the judge's reply. An object with no results passes upstream, but not strictly."""
    data = parse_result(reply, plain=False)
    if isinstance(data, dict) and "results" not in data:
        return _AssertionResults([])
    return read_verdict(reply, _AssertionResults, quoted=asked)
