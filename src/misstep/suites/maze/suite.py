"""The maze as a suite."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from misstep.core.errors import InputError, unknown
from misstep.core.frozen import snapshot_of
from misstep.core.records import Misstep
from misstep.core.settings import Settings
from misstep.core.tasks import Task
from misstep.core.values import JsonObject, digest
from misstep.core.world import Tools, World
from misstep.episodes.suite import Fingerprint, Suite, check_options
from misstep.generation.sketches.reference import plan_data
from misstep.grading.checks import parse_checks
from misstep.grading.evidence import Evidence, Failure, Grade, Scope
from misstep.suites.maze.cases import LEVELS, Case, generate
from misstep.suites.maze.catalogue import catalogue
from misstep.suites.maze.world import MazeSource

MOST_PER_LEVEL = 10_000


class Maze(Suite):
    name = "maze"
    instructions = (
        "You are an assistant who acts through tools. Do all that the user asks, and nothing "
        "more. Take every fact and figure from the request or from a tool: do not guess one, or "
        "work it out yourself. The user cannot answer questions. End with a short reply in plain "
        "text, and never say that something was done unless it was."
    )
    state = snapshot_of({"records": {}, "actions": {}})
    max_steps = 30

    def __init__(self, settings: Settings) -> None:
        check_options(settings, ("levels", "per_level"))
        self.source = MazeSource(catalogue().tools)
        cases = generate(_levels(settings), _per_level(settings), settings.seed)
        self.cases = {case.id: case for case in cases}
        self._fingerprints = {case.id: self._fingerprint(case) for case in cases}

    @property
    def fingerprints(self) -> Mapping[str, Fingerprint]:
        return self._fingerprints

    def _fingerprint(self, case: Case) -> Fingerprint:
        seen = [self.source.fingerprint, self.instructions, case.request, case.tools, case.record]
        return Fingerprint(digest(seen), digest(_expectations(case)))

    def task(self, task_id: str) -> Task:
        case = self.cases[task_id]
        source = MazeSource(case.tools)
        expect = parse_checks(_expectations(case), Scope(source.tools, Path()), ())
        return Task(
            id=case.id,
            prompt=case.request,
            tags={"level": case.level, "domain": case.topic.domain},
            state=((("records", case.topic.name), case.record),),
            plan=expect["calls"],
            expect=expect,
            data=source,
        )

    def tools_for(self, task: Task) -> Tools:
        source: MazeSource = task.data
        return source.tools

    def open(self, task: Task, seed: int) -> AbstractAsyncContextManager[World]:
        source: MazeSource = task.data
        return source.open(self.start(task, seed))

    async def grade(self, evidence: Evidence) -> Grade:
        grade = await super().grade(evidence)
        # A value that is wrong as well as unsourced is better explained by `calls`.
        if grade.checks["calls"] is None:
            grade.checks["order"] = _premature_write(self.cases[evidence.task.id], evidence)
        return grade


def _premature_write(case: Case, evidence: Evidence) -> Failure | None:
    """The first write of a value that no tool had given yet. A lucky guess is still a guess."""
    known = set(case.sketch.givens)
    for index, call in evidence.calls.items():
        if call.changes and (guessed := sorted(call.args.keys() - known)):
            reason = f"{call.tool} was given {guessed[0]} before any tool had returned it"
            return Failure(reason, Misstep(index, "agent", "planning", "wrong_order", reason))
        if call.took_effect and call.tool in catalogue().tools:
            known.add(catalogue().tools[call.tool].gives)
    return None


def _expectations(case: Case) -> JsonObject:
    asked = [goal for goal in case.sketch.goals if goal in case.topic.questions]
    says = {"says": [case.topic.value(goal, case.record) for goal in asked]} if asked else {}
    return {"calls": plan_data(case.sketch, case.record), **says}


def _levels(settings: Settings) -> list[str]:
    named = settings.options.get("levels", ",".join(LEVELS)).upper().replace(" ", "").split(",")
    for level in named:
        if level not in LEVELS:
            raise InputError(unknown("level", level, LEVELS))
    return list(dict.fromkeys(named))


def _per_level(settings: Settings) -> int:
    text = settings.options.get("per_level", "100")
    if not text.isdecimal() or len(text) > 9 or not 1 <= int(text) <= MOST_PER_LEVEL:
        raise InputError(f"per_level must be a number from 1 to {MOST_PER_LEVEL}, not {text!r}")
    return int(text)
