"""The result of `misstep verify`: a verdict on each task that had failed, with its reason."""

import math
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from misstep.analysis.settling import how_to_settle
from misstep.analysis.summary import summarize
from misstep.core.records import Episode, Outcome
from misstep.core.settings import USER_SETTINGS, Settings, flag_of
from misstep.core.summary import FORMAT, ExampleEpisode
from misstep.core.values import counted
from misstep.core.verification import (
    FailedTask,
    FixVerdict,
    Tally,
    VerificationPlan,
    failure_bound,
    fix_verdict,
)
from misstep.runner.runfile import RunFile, RunHeader
from misstep.runner.verify import tally_after

_CHANGES = {
    "removed": "it is no longer in the suite",
    "setup": "its prompt or set-up was edited, so it is not the task that failed",
    "checks": "its checks were edited, so a pass would not show a fix",
}


class VerifiedTask(Struct, kw_only=True):
    """One task under one condition. `before` and `after` are its success, as in a comparison."""

    task: str
    faults: str
    before: float | None
    after: float | None  # None if no new trial passed or failed
    verdict: FixVerdict
    reason: str
    trials_before: Tally
    trials_after: Tally
    passes_needed: int
    failure: ExampleEpisode | None = None  # the first new one


class Verification(Struct, kw_only=True):
    """The verdicts on a run's failed tasks, as `misstep verify --json` prints them."""

    format: int = FORMAT
    run: str | None = None  # the file of the new episodes; None if nothing had failed
    player: str = ""
    tasks: list[VerifiedTask] = []
    warnings: list[str] = []
    regression_check: str | None = None  # the command that runs what had passed, too


def verification_of(run: RunFile, plan: VerificationPlan) -> Verification:
    """Judge each task of the plan by the run's episodes."""
    summary, header = summarize(run), run.header
    checks = {task: fingerprint.checks for task, fingerprint in run.tasks().items()}
    for task in plan.tasks:
        if checks.get(task.task, task.checks) != task.checks:  # the run was graded again
            task.change = "checks"
    stopped = header.stopped and f"the run stopped early: {header.stopped}"
    return Verification(
        run=str(run.path),
        player=summary.player,
        tasks=[_judge(run, plan, task) for task in plan.tasks],
        warnings=[*filter(None, [*plan.warnings, header.unused_replacement, stopped])],
        regression_check=_regression_check(header, Path(plan.run)),
    )


def _judge(run: RunFile, plan: VerificationPlan, task: FailedTask) -> VerifiedTask:
    after, failure = tally_after(run, task), None
    verdict = fix_verdict(after, max(task.needed, plan.trials_of(task)))
    if task.change:
        verdict, reason = "undecided", _CHANGES[task.change]
    elif verdict == "fixed":
        reason = f"its chance of failing is under {math.ceil(failure_bound(after.passed) * 100)}%"
    elif verdict == "still_failing":
        episode = _first(run, task, "failed")
        failure = ExampleEpisode(episode.task, episode.trial, episode.faults)
        reason = episode.misstep.reason if episode.misstep else "a new trial failed"
    else:
        reason = "; ".join(_doubts(run, task, after, plan.trials_of(task)))
    return VerifiedTask(
        task=task.task,
        faults=task.faults,
        before=task.before.rate,
        after=after.rate,
        verdict=verdict,
        reason=reason,
        trials_before=task.before,
        trials_after=after,
        passes_needed=task.needed,
        failure=failure,
    )


def _first(run: RunFile, task: FailedTask, outcome: Outcome) -> Episode:
    return next(each for each in run.episodes(task.task, outcome) if each.faults == task.faults)


def _doubts(run: RunFile, task: FailedTask, after: Tally, trials: int) -> Iterator[str]:
    """Yield why a task that has not failed again is not shown to be fixed."""
    if after.missed_fault:
        yield f"{counted(after.missed_fault, 'trial')} passed without meeting the fault"
    if after.errored:
        yield f"{counted(after.errored, 'trial')} errored ({_first(run, task, 'errored').error})"
    if after.ungraded:
        episode = _first(run, task, "ungraded")
        yield f"{counted(after.ungraded, 'trial')} went ungraded ({episode.ungraded_reason})"
        if episode.is_unclear:
            yield how_to_settle(str(run.path))
    if trials < task.needed:
        yield f"too few trials, as --trials {task.needed} would settle it"
    elif after.errored or (after.total < trials and not after.uncounted):
        yield f"carry on with: misstep resume {shlex.quote(str(run.path))}"


def _regression_check(header: RunHeader, baseline: Path) -> str:
    """Return the command that repeats the whole earlier run with this agent, and gates it."""
    source, home = header.source or header.suite, header.home
    suite = os.path.relpath(source, home) if Path(source).is_absolute() else source
    words = ["misstep", "run", suite, *_flags(header.settings)]
    command = shlex.join([*words, "--baseline", os.path.relpath(baseline, home), "--gate"])
    return command if Path.cwd().samefile(home) else f"cd {shlex.quote(str(home))} && {command}"


def _flags(settings: Settings) -> Iterator[str]:
    """Yield the words that give these settings to `misstep run`."""
    for name, field in USER_SETTINGS.items():
        value = getattr(settings, name)
        if name == "options":
            yield from (word for key, text in value.items() for word in ("-o", f"{key}={text}"))
        elif value is True:
            yield flag_of(name)
        elif value != field.default:
            for each in value if isinstance(value, tuple) else [value]:
                yield from (flag_of(name), str(each))
