"""ToolMaze as a suite. A task is a base task; its five files are its fault conditions."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from misstep.benchmarks.grades import add_pooled_metric, failure_of, misstep_at_end
from misstep.benchmarks.toolmaze import MODES, data, scoring
from misstep.benchmarks.toolmaze.scoring import ToolMazeScore, score
from misstep.benchmarks.toolmaze.world import (
    PerturbedWorld,
    Recordings,
    ToolMazeWorld,
    recordings_in,
)
from misstep.core.faults import DoesNotApply
from misstep.core.records import NO_FAULT
from misstep.core.settings import Settings
from misstep.core.task import Task
from misstep.core.values import digest
from misstep.core.world import Tools, World
from misstep.diagnosis.candidates import first_misstep
from misstep.episodes.orchestrator import EpisodeConfig
from misstep.episodes.suite import Fingerprint, Suite
from misstep.features.faults import FaultOptions, recovery, with_hint
from misstep.grading.answer import final_message
from misstep.grading.checks import verdicts
from misstep.grading.context import CheckContext, Failure, Grade
from misstep.worlds.recorded import RecordedTools

INSTRUCTIONS = (
    "Carry out every part of the user's request. Take all facts from the tools, and make all "
    "changes through them. Never say that something was done unless a tool did it. "
    "End with a short answer in plain text."
)
# Upstream's verdict listens for such a phrase, and its failure-aware prompt asks for one.
_ABORT = "Task aborted"
_ABORT_HINT = f' When you stop, begin your answer with "{_ABORT}".'


class ToolMazeTaskData(NamedTuple):
    """A task's file for each mode, with its recordings and tools. It is the task's `data`."""

    modes: Mapping[str, data.ToolMazeTask]
    recordings: Recordings
    tools: Tools


class ToolMazeSuite(Suite):
    """The tasks in the `--data` folder, of one level or of all."""

    instructions = INSTRUCTIONS
    max_steps = 25
    own_fault_conditions = MODES

    def __init__(self, name: str, settings: Settings) -> None:
        self.name, level = name, name.partition("/")[2].upper()
        self._folder = data.data_folder(settings)
        self._names: dict[str, dict[str, str]] = defaultdict(dict)  # by task, then by mode
        self._load = lru_cache(maxsize=64)(self._read)
        digests, recorded = defaultdict(list), data.RecordedArgumentTypes()
        for file_name in data.task_file_names(self._folder):
            file = data.read_task(self._folder, file_name)
            if level in ("", file.complexity):
                self._index(file, file_name)
                digests[file.task_id].append(digest(file))
                recorded.add(file)
        defined = data.defined_tools(self._folder)
        tools = {tool: defined.get(tool, spec) for tool, spec in recorded.tools().items()}
        self.source = RecordedTools(tools, digest(defined))
        shared = [INSTRUCTIONS, self.source.fingerprint]
        self._fingerprints = {
            task_id: Fingerprint(digest([shared, own]), digest(own))
            for task_id, own in digests.items()
        }
        modes = {mode for names in self._names.values() for mode in names}
        self.default_faults = ",".join(sorted(modes)) or None

    def _index(self, file: data.ToolMazeTask, name: str) -> None:
        mode = file.perturbation_mode
        if (other := self._names[file.task_id].setdefault(mode, name)) != name:
            raise self._folder.unusable(name, f"holds {file.task_id} in {mode}, as {other} does")

    @property
    def fingerprints(self) -> Mapping[str, Fingerprint]:
        return self._fingerprints

    def task(self, task_id: str) -> Task:
        return self._load(task_id)

    def _read(self, task_id: str) -> Task:
        listed = sorted(self._names[task_id].items())
        modes = {mode: data.read_task(self._folder, name) for mode, name in listed}
        names = sorted({step.tool_name for file in modes.values() for step in file.steps})
        tools = {name: self.source.tools[name] for name in names}
        first, recordings = next(iter(modes.values())), recordings_in(modes.values())
        plan = scoring.plan_of(first, recordings, tools)
        return Task(
            id=task_id,
            prompt=first.prompt,
            tags={"level": first.complexity},
            plan=plan,
            match="includes",
            expect={"calls": plan},
            data=ToolMazeTaskData(modes, recordings, tools),
        )

    def tools_for(self, task: Task) -> Tools:
        material: ToolMazeTaskData = task.data
        return material.tools

    def open(self, task: Task, seed: int) -> AbstractAsyncContextManager[World]:
        return nullcontext(
            ToolMazeWorld(task.data.tools, task.data.recordings, self.start(task, seed))
        )

    def inject_own_faults(self, config: EpisodeConfig) -> EpisodeConfig:
        mode, material = config.key.faults, config.task.data
        if mode not in material.modes:
            raise DoesNotApply(f"{mode} does not apply: the data has no file for the task in it")
        if mode == NO_FAULT:
            return config
        if FaultOptions.of(config.settings.options).hint is not False:
            config = replace(config, instructions=with_hint(config.instructions) + _ABORT_HINT)
        world = PerturbedWorld(config.world, material.modes[mode], material.recordings)
        return replace(config, world=world)

    async def grade(self, context: CheckContext) -> Grade:
        """Grade by upstream's verdict. Misstep's own, by consequences, is `strict_success`."""
        file = context.task.data.modes.get(context.episode.faults)
        if file is None:  # a kind of fault that upstream does not have
            return await super().grade(context)
        grade = await self._strict_grade(_with_abort_as_giving_up(context))
        failures = {name: failure for name, failure in grade.checks.items() if failure}
        upstream = score(file, list(context.calls.values()), context.answer)
        why = [failure.reason for failure in failures.values()]
        context.episode.details["toolmaze"] = {**upstream._asdict(), "strict_failures": why}
        grade.strict_checks = grade.checks
        grade.checks = {"toolmaze": _failure(upstream, failures, context)}
        _add_metrics(grade, upstream, file)
        return grade

    async def _strict_grade(self, context: CheckContext) -> Grade:
        grade = await super().grade(context)
        await recovery.grade_recovery(grade, context)
        grade.checks["order"] = scoring.order_failure(context.route) if context.route else None
        has_failed = any(grade.checks.values())
        if has_failed and "recovery_cost" in grade.metrics:
            grade.metrics["recovery_cost"] = 1.0
        is_known = has_failed or all(check.passed for check in verdicts(grade, context.readings))
        grade.metrics["toolmaze.strict_unclear"] = float(not is_known)
        if is_known:
            grade.metrics["strict_success"] = float(not has_failed)
        return grade


def _with_abort_as_giving_up(context: CheckContext) -> CheckContext:
    """Return the context, in which an answer that opens with the stop phrase is a `give_up`."""
    closing = final_message(context)
    if not closing or not closing[1].text.lstrip("*# \n").lower().startswith(_ABORT.lower()):
        return context
    events = list(context.episode.events)
    events[closing[0]] = replace(closing[1], gave_up=True)
    return replace(context, episode=replace(context.episode, events=events))


def _add_metrics(grade: Grade, found: ToolMazeScore, file: data.ToolMazeTask) -> None:
    grade.metrics["toolmaze.tsr"] = float(found.failure is None)
    if file.perturbation_mode == NO_FAULT:
        return
    add_pooled_metric(grade, "toolmaze.prr", found.resolved, found.hits)
    add_pooled_metric(grade, "toolmaze.prr_paper", found.resolved_paper, found.hits)
    if found.rc is not None:
        grade.metrics["toolmaze.rc"] = grade.metrics["toolmaze.rc_paper"] = found.rc
    elif not found.hits:
        grade.metrics["toolmaze.rc_paper"] = 0.0


def _failure(
    found: ToolMazeScore, strict_failures: Mapping[str, Failure], context: CheckContext
) -> Failure | None:
    if found.failure is None:
        return None
    if strict_failures:
        return Failure(found.failure, first_misstep(context, strict_failures))
    return failure_of(misstep_at_end(context, "error_handling", "upstream_rule", found.failure))
