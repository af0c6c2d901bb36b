"""`gta/atomic`, end to end: the agent plays the whole task on the user's tools."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from misstep.benchmarks.gta.answers import (
    ALIKE,
    answer_score,
    boxes_overlap,
    image_score,
    passes_strictly,
)
from misstep.benchmarks.gta.atomic import Atomic, plan_of, wrong_answer
from misstep.benchmarks.gta.base import add_tool_sr
from misstep.benchmarks.gta.binding import BoundTools
from misstep.benchmarks.gta.catalogue import ATOMIC_CATEGORY, CATEGORIES, IMAGE_MAKERS
from misstep.benchmarks.gta.data import Aliases, Function
from misstep.core.chat import Models
from misstep.core.records import Call, Message
from misstep.core.settings import Settings
from misstep.core.tasks import Task
from misstep.core.world import World
from misstep.diagnosis.deviations import call_suspects
from misstep.episodes.suite import CLEAN_STOPS, Fingerprint
from misstep.grading.evidence import Evidence, Failure, Grade
from misstep.grading.metrics import trajectory_metrics
from misstep.suites.published.grades import add_share, at_the_end


class Reference(NamedTuple):
    """A task's `data`."""

    calls: list[Function]
    answer: Aliases | list[str] | None


class EndToEnd(Atomic):
    max_steps = 10

    def __init__(self, name: str, settings: Settings) -> None:
        super().__init__(name, settings, ("tools",))

    @cached_property
    def source(self) -> BoundTools:  # type: ignore[override]
        return BoundTools(self.settings.options.get("tools"), self.described)

    @cached_property
    def fingerprints(self) -> Mapping[str, Fingerprint]:
        return {key: self.fingerprint(entry) for key, entry in self.entries.items()}

    def task(self, task_id: str) -> Task:
        dialog = self.dialog(task_id)
        data = Reference([turn.call for turn in dialog if turn.call], self.entries[task_id].answer)
        return replace(self.posed(task_id), plan=plan_of(dialog), match="includes", data=data)

    async def prepare(self, ids: Sequence[str], settings: Settings, models: Models) -> None:
        chosen = {key: self.entries[key] for key in ids}
        self.source.require_some([entry.tool_names for entry in chosen.values()])
        runnable = {key: e for key, e in chosen.items() if not self.source.unbound(e.tool_names)}
        self.check_inputs(runnable)
        if not all(isinstance(entry.answer, Aliases) for entry in runnable.values()):
            self.load_similarity()

    def open(self, task: Task, seed: int) -> AbstractAsyncContextManager[World]:
        return self.source.open(self.start(task, seed), task.tools or (), task.tools)

    async def grade(self, evidence: Evidence) -> Grade:
        reference: Reference = evidence.task.data
        calls, text, answer = list(evidence.calls.values()), _closing(evidence), reference.answer
        if answer is None:
            score = await image_score(reference.calls, calls, self.similarity)
            makers = sorted({step.name for step in reference.calls} & IMAGE_MAKERS)
            reason = f"the calls to {' and '.join(makers)} score {score:.2f} against the reference"
            is_strict = score >= ALIKE and boxes_overlap(reference.calls, calls)
        else:
            score = await answer_score(text, answer, self.similarity) if text else 0.0
            reason = wrong_answer(text, answer, score) if text else "it did not end with an answer"
            is_strict = passes_strictly(text, answer, score)
        grade = Grade({"outcome": None if score >= ALIKE else _failure(reason, evidence)})
        if score < ALIKE and evidence.episode.stop not in CLEAN_STOPS:
            grade.checks["limits"] = Failure(evidence.episode.error or evidence.episode.stop)
        grade.metrics = trajectory_metrics(evidence.route, evidence) if evidence.route else {}
        grade.metrics["strict_success"] = float(is_strict)
        grade.metrics["gta.ans_acc_i"] = score
        add_share(grade, "gta.ans_acc", score, answer is not None)
        add_tool_sr(grade, calls)
        _add_f1(grade, reference.calls, calls)
        return grade


def _closing(evidence: Evidence) -> str:
    """The answer, if the very last thing that the agent did was to give one."""
    last = next((e for e in reversed(evidence.episode.events) if e.actor == "agent"), None)
    return last.text.strip() if isinstance(last, Message) and not last.aside else ""


def _failure(reason: str, evidence: Evidence) -> Failure:
    """A call that the reference makes, and the agent left out or got wrong, is the likely cause."""
    last = at_the_end(evidence, "answer", "wrong_answer", reason)
    found = call_suspects(evidence.route, evidence) if evidence.route else ()
    # A query or a formula has many right wordings, so only a drawing's arguments are blamed.
    suspects = [s for s in found if s.category != "arguments" or evidence.task.data.answer is None]
    return Failure(reason, min([*suspects, last], key=lambda suspect: suspect.event))


def _add_f1(grade: Grade, reference: Sequence[Function], calls: Sequence[Call]) -> None:
    """Pooled, 2PR / (P + R) is twice the hits over the calls made and the calls due."""
    used = {call.tool for call in calls}
    for category in CATEGORIES:
        due = [step.name for step in reference if ATOMIC_CATEGORY.get(step.name) == category]
        made = sum(ATOMIC_CATEGORY.get(call.tool) == category for call in calls)
        hits = sum(name in used for name in due)
        add_share(grade, f"gta.{category}_f1", 2 * hits, made + len(due))
