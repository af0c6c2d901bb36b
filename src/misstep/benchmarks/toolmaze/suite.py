"""ToolMaze as a suite. A task is a base task; its five files are its fault conditions."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from misstep.benchmarks.toolmaze import files, strict
from misstep.benchmarks.toolmaze.scoring import Score, score
from misstep.benchmarks.toolmaze.world import Perturbed, Recordings, Replay, recordings_in
from misstep.core.errors import InputError
from misstep.core.faults import DoesNotApply
from misstep.core.records import NO_FAULT, Misstep
from misstep.core.settings import Settings
from misstep.core.tasks import Task
from misstep.core.values import JsonObject, digest
from misstep.core.world import Tools, World
from misstep.diagnosis.first import first_misstep
from misstep.episodes.faulting import CannedFaults, wants_hint, with_hint
from misstep.episodes.scene import Setting
from misstep.episodes.suite import Fingerprint, check_options
from misstep.grading import recovery
from misstep.grading.evidence import Evidence, Failure, Grade
from misstep.worlds.recorded import RecordedTools

INSTRUCTIONS = (
    "Carry out every part of the user's request. Take all facts from the tools, and make all "
    "changes through them. Never say that something was done unless a tool did it. "
    "End with a short answer in plain text."
)
# Upstream's verdict listens for such a phrase, and its failure-aware prompt asks for one.
_ABORTING = ' When you stop, begin your answer with "Task aborted".'


class Material(NamedTuple):
    modes: Mapping[str, files.TaskFile]
    recordings: Recordings
    tools: Tools


class ToolMaze(CannedFaults):
    instructions = INSTRUCTIONS
    max_steps = 25

    def __init__(self, name: str, settings: Settings) -> None:
        check_options(settings, ())
        self.name, level = name, name.partition("/")[2].upper()
        self._paths: dict[str, dict[str, Path]] = defaultdict(dict)
        self._load = lru_cache(maxsize=64)(self._read)
        digests, examples = defaultdict(list), defaultdict[str, JsonObject](dict)
        for path in files.task_paths(settings.data):
            file, mark = files.read_task(path)
            if level in ("", file.complexity):
                self._index(file, path)
                digests[file.task_id].append(mark)
                for step in file.steps:
                    examples[step.tool_name] |= step.arguments or {}
        defined = files.defined_tools(settings.data or "")
        tools = {n: defined.get(n) or files.inferred_tool(n, args) for n, args in examples.items()}
        self.source = RecordedTools(tools, digest(defined))
        setup = self.source.fingerprint
        self._fingerprints = {
            t: Fingerprint(digest([setup, m]), digest(m)) for t, m in digests.items()
        }
        self.default_faults = (
            ",".join(sorted({m for ms in self._paths.values() for m in ms})) or None
        )

    def _index(self, file: files.TaskFile, path: Path) -> None:
        mode = file.perturbation_mode
        if (other := self._paths[file.task_id].setdefault(mode, path)) != path:
            raise InputError(f"{other} and {path} both hold {file.task_id} in mode {mode}")

    @property
    def fingerprints(self) -> Mapping[str, Fingerprint]:
        return self._fingerprints

    def task(self, task_id: str) -> Task:
        return self._load(task_id)

    def _read(self, task_id: str) -> Task:
        modes = {m: files.read_task(path)[0] for m, path in sorted(self._paths[task_id].items())}
        names = sorted({step.tool_name for file in modes.values() for step in file.steps})
        tools = {name: self.source.tools[name] for name in names}
        first, recordings = next(iter(modes.values())), recordings_in(modes.values())
        plan = strict.plan_of(first, recordings, tools)
        return Task(
            id=task_id,
            prompt=first.prompt,
            tags={"level": first.complexity},
            plan=plan,
            match="includes",
            expect={"calls": plan},
            data=Material(modes, recordings, tools),
        )

    def tools_for(self, task: Task) -> Tools:
        material: Material = task.data
        return material.tools

    def open(self, task: Task, seed: int) -> AbstractAsyncContextManager[World]:
        return nullcontext(Replay(task.data.tools, task.data.recordings, self.start(task, seed)))

    def has_canned(self, condition: str) -> bool:
        return condition in files.MODES

    def canned(self, setting: Setting) -> Setting:
        mode, material = setting.ticket.faults, setting.task.data
        if mode not in material.modes:
            raise DoesNotApply(f"{mode} does not apply: the data has no file for the task in it")
        if mode == NO_FAULT:
            return setting
        if wants_hint(setting.settings, default=True):
            setting = replace(setting, instructions=with_hint(setting).instructions + _ABORTING)
        world = Perturbed(setting.world, material.modes[mode], material.recordings)
        return replace(setting, world=world)

    async def grade(self, evidence: Evidence) -> Grade:
        """Upstream's verdict decides the outcome; ours, by consequences, is `strict_success`."""
        ours = await super().grade(evidence)
        file = evidence.task.data.modes.get(evidence.episode.faults)
        if file is None:  # a kind of fault that upstream does not have
            return ours
        await recovery.amend(ours, evidence)
        ours.checks["order"] = strict.order_failure(evidence.route) if evidence.route else None
        failures = {name: failure for name, failure in ours.checks.items() if failure}
        if failures and "recovery_cost" in ours.metrics:
            ours.metrics["recovery_cost"] = 1.0
        theirs = score(file, list(evidence.calls.values()), evidence.answer)
        why = [failure.reason for failure in failures.values()]
        evidence.episode.details["toolmaze"] = {**theirs._asdict(), "strict_failures": why}
        metrics = ours.metrics | _metrics(theirs, file) | {"strict_success": float(not failures)}
        weights = ours.weights | {name: theirs.hits for name in metrics if ".prr" in name}
        return Grade(
            {"toolmaze": _failure(theirs, failures, evidence)}, metrics, weights, ours.tags
        )


def _metrics(found: Score, file: files.TaskFile) -> dict[str, float]:
    metrics: dict[str, float | None] = {"tsr": float(found.failure is None)}
    if file.perturbation_mode != NO_FAULT:
        metrics |= {"rc": found.rc, "rc_paper": found.rc if found.hits else 0.0}
        if found.hits:
            metrics["prr"] = found.resolved / found.hits
            metrics["prr_paper"] = found.resolved_paper / found.hits
    return {f"toolmaze.{name}": value for name, value in metrics.items() if value is not None}


def _failure(found: Score, ours: Mapping[str, Failure], evidence: Evidence) -> Failure | None:
    if found.failure is None:
        return None
    if ours:
        return Failure(found.failure, first_misstep(evidence, ours))
    last = len(evidence.episode.events) - 1
    return Failure(
        found.failure, Misstep(last, "agent", "error_handling", "upstream_rule", found.failure)
    )
