"""Running a run's failed tasks again, with the agent as it is now, into a new run file.

`verify_run` lists the failures in a `VerificationPlan`, and `run_until_decided` runs their trials
in rounds. `core/verification.py` has the rule, and `analysis/verification.py` the result.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import chdir, closing
from pathlib import Path
from typing import Any, NamedTuple

from misstep.applications.command_line import from_working_folder, is_program
from misstep.core.errors import InputError
from misstep.core.records import NO_FAULT, Episode, calls_in
from misstep.core.settings import Settings, flag_of
from misstep.core.task import EpisodeKey
from misstep.core.values import counted
from misstep.core.verification import FailedTask, Tally, TaskChange, VerificationPlan
from misstep.episodes.suite import AGENT_PARTS, Fingerprint
from misstep.runner.code_files import code_digests
from misstep.runner.run import Progress, RunWriter, open_executor, with_variants
from misstep.runner.runfile import RunFile, RunHeader, new_header, new_run_path, refuse_existing
from misstep.suites.loader import load_suite

MAX_UNCOUNTED = 3  # trials of a task that neither pass nor fail, after which no more are spent

_ENDPOINT_SETTINGS = ("base_url", "api_key_env", "header")
# These are part of the test, and not of the agent.
_TEST_SETTINGS = (
    *("user_model", "user_extra", "judge_model", "judge_extra"),
    *("max_steps", "time_limit", "pool", "top_k"),
)
_EDITED_TOOLS = (
    "the application was edited, and a `calls` check runs through it too. If the edit was "
    "to a tool, only a `state` check, or the gate against a good run, shows that it is right"
)

TaskAndFaults = tuple[str, str]


class VerifyRequest(NamedTuple):
    """What to verify, and how."""

    failures: Iterable[EpisodeKey]  # of the earlier run
    changes: Mapping[str, Any]  # to its settings
    trials: int | None = None
    out: Path | None = None


async def verify_run(old: RunFile, request: VerifyRequest, progress: Progress) -> Path:
    """Run the failed tasks again, and return the path of the new run file."""
    source, home = require_source(old), old.header.home.absolute()
    settings = _settings_now(old.header.settings, request.changes, home)
    path = request.out or new_run_path(f"{old.header.suite}-verify")
    refuse_existing(path)
    target, plan = path.absolute(), _plan(old, request)
    with chdir(home):
        suite = load_suite(source, settings)
        settings = suite.with_defaults(settings)
        before, now = old.tasks(), with_variants(suite.fingerprints, settings)
        for task in plan.tasks:
            task.change = _change(before[task.task], now.get(task.task))
        tasks = {task.task: now[task.task] for task in plan.tasks if not task.change}
        header = new_header(suite.name, source, settings, tasks)
        header.shared, header.code = dict(suite.shared), code_digests(settings.agent, suite)
        header.verifies, header.planned = plan, sum(map(plan.trials_of, plan.tasks))
        plan.warnings = _other_changes(old.header, header)
        if suite.application and old.header.code != header.code:
            plan.warnings.append(_EDITED_TOOLS)
        if not tasks:
            RunFile.create(target, header, tasks)
            return path
        async with open_executor(source, suite, tasks, settings) as executor:
            await suite.discover_tools()
            RunFile.create(target, header, tasks)
            with RunFile.writing(target) as run:
                progress.warn(
                    f"Verifying {counted(len(tasks), 'task')} in up to "
                    f"{counted(header.planned, 'episode')}; each stops at its first failure."
                )
                progress.start(path, header.planned)
                await run_until_decided(RunWriter(run, suite, executor, progress), plan)
    return path


def require_source(run: RunFile) -> str:
    """Return where the run's suite is loaded from. Raises `InputError` for an imported run."""
    if run.header.source is None:
        raise InputError(f"{run.path} holds imported episodes, so there is no agent to run again")
    return run.header.source


def is_verification(path: Path) -> bool:
    """Return whether `misstep verify` made this run file."""
    with closing(RunFile(path)) as run:
        return run.header.verifies is not None


async def run_until_decided(writer: RunWriter, plan: VerificationPlan) -> None:
    """Run each task's trials until one fails or all have run. Errored ones are tried once more.

    A task's rounds double in size, so one that still fails wastes at most half of its episodes.
    """
    run, tried = writer.run, set[EpisodeKey]()
    while not run.header.stopped:
        stored, batch, missing = run.outcomes(), list[EpisodeKey](), 0
        for task in plan.tasks:
            keys, tally = plan.keys(task), tally_after(run, task)
            due = [key for key in keys if stored.get(key, "errored") == "errored"]
            due = [key for key in due if key not in tried]
            retries = sum(key in stored for key in due)
            if tally.failed or tally.uncounted - retries >= MAX_UNCOUNTED:
                continue
            batch += due[: max(1, len(keys) - len(due))]
            missing += len(due) - retries
        run.header.planned = len(stored) + missing
        run.save_header()
        if not batch:
            return
        tried.update(batch)
        await writer.record(sorted(batch, key=lambda key: key.trial))


def tally_after(run: RunFile, task: FailedTask) -> Tally:
    """Count the new trials of a task."""
    tally = Tally()
    for episode in run.episodes(task.task):
        if episode.faults != task.faults:
            continue
        if episode.outcome == "passed" and _missed_fault(episode, task):
            tally.missed_fault += 1
        else:
            tally.add(episode.outcome)
    return tally


def _missed_fault(episode: Episode, task: FailedTask) -> bool:
    met = _fault_kinds(episode)
    return not met.issuperset(task.fault_kinds) or (task.faults != NO_FAULT and not met)


def _fault_kinds(episode: Episode) -> set[str]:
    return {call.fault.kind for _, call in calls_in(episode.events) if call.fault}


def _plan(old: RunFile, request: VerifyRequest) -> VerificationPlan:
    """List the tasks and conditions of the failures, each with all its earlier trials."""
    kinds: dict[TaskAndFaults, set[str]] = {}
    for episode in filter(None, map(old.episode, request.failures)):
        key, met = (episode.task, episode.faults), _fault_kinds(episode)
        kinds[key] = kinds.get(key, met) & met
    tallies, last_trial = defaultdict[TaskAndFaults, Tally](Tally), 0
    for row in old.rows():
        tallies[row.task, row.faults].add(row.outcome)
        last_trial = max(last_trial, row.trial)
    fingerprints, earlier = old.tasks(), old.header.verifies
    tasks = [
        FailedTask(
            task=task,
            faults=faults,
            before=tallies[task, faults],
            checks=fingerprints[task].checks,
            fault_kinds=sorted(met),
        )
        for (task, faults), met in kinds.items()
    ]
    return VerificationPlan(
        run=earlier.run if earlier else str(old.path.absolute()),
        tasks=tasks,
        first_trial=last_trial + 1,
        trials=request.trials,
    )


def _change(old: Fingerprint, now: Fingerprint | None) -> TaskChange | None:
    """Return how a task itself was edited. The suite's instructions and tools are the agent's."""
    if now is None:
        return "removed"
    if old.checks != now.checks:
        return "checks"
    is_same = old.own == now.own if old.own else old.setup == now.setup
    return None if is_same else "setup"


def _other_changes(old: RunHeader, new: RunHeader) -> list[str]:
    """Return what has changed beside the agent, and so may be why a task passes."""
    was, now = old.settings, new.settings
    changed = [
        f"the suite's {part}"
        for part, mark in old.shared.items()
        if part not in AGENT_PARTS and new.shared.get(part, mark) != mark
    ]
    changed += [
        flag_of(name) for name in _TEST_SETTINGS if getattr(was, name) != getattr(now, name)
    ]
    changed += [f"-o {key}" for key, text in now.options.items() if was.options.get(key) != text]
    return [f"{each} differs from the run's, which may be why a task passes" for each in changed]


def _settings_now(stored: Settings, given: Mapping[str, Any], home: Path) -> Settings:
    """Return the run's settings with those given, whose paths start from the working folder."""
    changes = {**given, "cache": False, "options": stored.options | given.get("options", {})}
    changes["label"] = None  # it named the agent as it was before the change
    if "agent" in given and is_program(given["agent"]) and not Path.cwd().samefile(home):
        changes["agent"] = from_working_folder(given["agent"], Path.cwd(), home)
    if given.get("data"):
        changes["data"] = str(Path(given["data"]).expanduser().absolute())
    if "model" in given:
        changes |= {"is_model_named": True, "default_reader": None}
    for role in ("", "user_", "judge_"):
        old, new = getattr(stored, f"{role}model"), given.get(f"{role}model")
        if new not in (None, old):
            changes.setdefault(f"{role}price", None)  # it was the other model's
            if new.partition("/")[0] != (old or new).partition("/")[0]:
                _require_endpoint(stored, given, role)
        for name in _ENDPOINT_SETTINGS:
            if given.get(role + name) in ("", ("",)):
                changes[role + name] = getattr(Settings, role + name)
    return dataclasses.replace(stored, **changes)


def _require_endpoint(stored: Settings, given: Mapping[str, Any], role: str) -> None:
    """Raise `InputError` rather than send one provider's key to another's address."""
    for name in (role + name for name in _ENDPOINT_SETTINGS):
        if getattr(stored, name) and name not in given:
            raise InputError(
                f"the run's {flag_of(name)} was for another provider's model; "
                f"give it again, or give {flag_of(name)} '' for none"
            )
