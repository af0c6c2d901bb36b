"""An episode's grade: upstream's reward, the strict figure, and the trajectory's metrics."""

import msgspec

from misstep.benchmarks.tau2.case import Case
from misstep.benchmarks.tau2.failures import CHECK_NAMES, explain
from misstep.benchmarks.tau2.judging import ask_opinions
from misstep.benchmarks.tau2.options import Options
from misstep.benchmarks.tau2.records import DETAILS, Criteria
from misstep.benchmarks.tau2.reward import Opinion, mark, needs_judge
from misstep.benchmarks.tau2.scene import SCRIPTED_AGENTS
from misstep.benchmarks.tau2.strict import strict_problems
from misstep.benchmarks.tau2.wording import Wording
from misstep.core.errors import Errored
from misstep.core.settings import Settings
from misstep.diagnosis.replay import REPLAYED
from misstep.episodes.suite import CLEAN_STOPS
from misstep.grading.evidence import Evidence, Failure, Grade
from misstep.grading.metrics import trajectory_metrics
from misstep.suites.published.grades import at_the_end, failure_of

NO_JUDGE = "name one with --judge-model, or take its assertions as met with -o judge=skip"


def skips_judge(options: Options, settings: Settings) -> bool:
    return options.skip_judge or (settings.agent in SCRIPTED_AGENTS and not settings.judge_model)


async def score(evidence: Evidence, options: Options, wording: Wording) -> Grade:
    case: Case = evidence.task.data
    episode, criteria = evidence.episode, case.record.evaluation_criteria
    details = episode.details[DETAILS] = {**episode.details.get(DETAILS, {}), "mode": case.mode}
    details.pop("marks", None)
    grade, problems = Grade({}), list[str]()
    details["strict_problems"] = problems
    is_replay = REPLAYED in episode.details  # then only the checks are wanted
    if episode.stop not in CLEAN_STOPS:
        grade.checks["limits"] = failure = _ended_early(evidence)
        problems.append(failure.reason)
    elif criteria:
        marks = mark(case, criteria, episode.events, evidence.final, options.evaluation)
        if needs_judge(criteria, options.evaluation):
            marks.opinions = await _opinions(criteria, evidence, options, wording)
            grade.tags["judge"] = "skipped" if marks.opinions is None else "asked"
        if not is_replay:
            problems += strict_problems(criteria, marks, evidence)
        for component, value in marks.breakdown.items():
            why = None if value else explain(component, criteria, marks, evidence)
            grade.checks[CHECK_NAMES[component]] = why
            if component != "NL_ASSERTION" or marks.opinions is not None:
                grade.metrics[f"tau2.{component.lower()}"] = value
        details["marks"] = msgspec.to_builtins(marks)
    grade.metrics["tau2.reward"] = float(not any(grade.checks.values()))
    grade.metrics["strict_success"] = float(not problems)
    if evidence.route and not is_replay:
        grade.metrics |= trajectory_metrics(evidence.route, evidence)
        grade.tags["plan_length"] = str(len(evidence.route.walk.moves))
    return grade


def _ended_early(evidence: Evidence) -> Failure:
    episode = evidence.episode
    reason = episode.error or f"it ended with {episode.stop}"
    if episode.stop != "user_error":
        return Failure(reason)
    return failure_of(at_the_end(evidence, "interaction", "user_error", reason, blame="user"))


async def _opinions(
    criteria: Criteria, evidence: Evidence, options: Options, wording: Wording
) -> list[Opinion] | None:
    """From the judge; without one, those that the episode already holds for these assertions."""
    assertions, details = criteria.nl_assertions or [], evidence.episode.details[DETAILS]
    is_replay = REPLAYED in evidence.episode.details
    if evidence.settings.judge_model and not (options.skip_judge or is_replay):
        found = await ask_opinions(assertions, evidence.episode.events, wording, evidence.models)
        details["judged"] = {"assertions": assertions, "opinions": msgspec.to_builtins(found)}
        return found
    if skips_judge(options, evidence.settings):
        return None
    if details.get("judged", {}).get("assertions") != assertions:
        raise Errored(f"the task needs a judge: {NO_JUDGE}")
    return msgspec.convert(details["judged"]["opinions"], list[Opinion])
