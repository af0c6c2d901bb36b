"""Choosing which task to make next, so that tools and kinds get their share, and none repeats."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

from misstep.core.errors import InputError
from misstep.core.values import JsonObject
from misstep.generate.draft import DroppedTask, UnusableTask
from misstep.generate.tools.names import terms
from misstep.generate.tools.probing import ToolProber
from misstep.generate.tools.profiles import ToolProfile
from misstep.generate.tools.read_tasks import draft_question, draft_roundup
from misstep.generate.tools.refusals import draft_refusal
from misstep.generate.tools.task_draft import TaskDraft
from misstep.generate.tools.verification import UNREPEATABLE
from misstep.generate.tools.write_tasks import (
    draft_batch,
    draft_change,
    draft_clarification,
    draft_workflow,
)
from misstep.text.words import slug

MAX_FAILURES = 8  # of one kind of task for one tool, in a row
MAX_FAILURES_IF_SLOW = 4

_OF_ONE_TOOL = ("question", "roundup", "change", "batch")  # kinds, which can show a tool at fault
_STOP_WORDS = {"a", "an", "the", "of", "to", "for", "and", "or", "my", "their", "in", "on"}


class ToolTaskKind(NamedTuple):
    """A kind of task: how to draft one around a tool, and when."""

    draft_task: Callable[[ToolProfile, ToolProber], Awaitable[TaskDraft]]
    share: float  # of the suite, against the other kinds
    writes: bool = True
    needs_forks: bool = False  # so a live world cannot give it


KINDS = {
    "question": ToolTaskKind(draft_question, 4, writes=False),
    "roundup": ToolTaskKind(draft_roundup, 1, writes=False),
    "change": ToolTaskKind(draft_change, 3),
    "batch": ToolTaskKind(draft_batch, 1.5, needs_forks=True),
    "workflow": ToolTaskKind(draft_workflow, 2, needs_forks=True),
    "refusal": ToolTaskKind(draft_refusal, 2, needs_forks=True),
    "clarification": ToolTaskKind(draft_clarification, 1),
}


class TaskChoice(NamedTuple):
    """A kind of task, and the tool to build it around."""

    kind: str
    tool: str


class ComposedTask(NamedTuple):
    """A task as a suite file has it, and what it was made from."""

    data: JsonObject
    draft: TaskDraft
    choice: TaskChoice


class TaskComposer:
    """Makes tasks. Those that verify are in `tasks`, and the rest in `dropped`.

    `goals` has the tools that tasks may be built around, each with its `goal` tag if it has one.
    """

    def __init__(
        self, prober: ToolProber, kinds: Sequence[str], goals: Mapping[str, str], is_slow: bool
    ) -> None:
        self._prober, self._kinds, self._goals = prober, kinds, goals
        self._patience = MAX_FAILURES_IF_SLOW if is_slow else MAX_FAILURES
        self.tasks: list[ComposedTask] = []
        self.dropped: list[DroppedTask] = []
        self.unrepeatable: list[str] = []  # tools
        self._seen: set[object] = set()  # the topics and the requests so far
        self._failures = Counter[TaskChoice]()

    async def compose(self, count: int, verify: Callable[[JsonObject], Awaitable[None]]) -> None:
        """Make up to `count` tasks. `verify` raises `UnusableTask` for an unsound one."""
        while len(self.tasks) < count and (choices := self._choices()):
            self._prober.random.shuffle(choices)
            choice = min(choices, key=self._rank)
            try:
                task = await self._draft(choice)
                await self._verify(task, verify)
            except UnusableTask as reason:
                self._failures[choice] += 1
                self.dropped.append(DroppedTask(choice.kind, str(reason)))
            else:
                self._failures[choice] = 0
                self.tasks.append(task)
                self._prober.task_counts.update(task.draft.tools)

    def _choices(self) -> list[TaskChoice]:
        return [
            TaskChoice(kind, name)
            for kind in self._kinds
            for name, tool in self._prober.tools.items()
            if name in self._goals and self._is_possible(kind, tool)
            if self._failures[TaskChoice(kind, name)] < self._patience
        ]

    def _is_possible(self, kind: str, tool: ToolProfile) -> bool:
        if not tool.is_goal or (KINDS[kind].needs_forks and self._prober.is_live):
            return False
        if tool.prerequisite:
            return kind == "workflow" and tool.writes
        return KINDS[kind].writes == tool.writes

    def _rank(self, choice: TaskChoice) -> float:
        """Return how much of the suite is like this choice already, or has failed to be."""
        made = [task.choice for task in self.tasks]
        of_kind = sum(other.kind == choice.kind for other in made) / KINDS[choice.kind].share
        of_tool = sum(other.tool == choice.tool for other in made)
        is_covered = self._prober.task_counts[choice.tool] > 0 or choice.kind == "refusal"
        trouble = self._failures[choice] / 4
        repeats = made.count(choice) * (1.5 if KINDS[choice.kind].writes else 0.3)
        return of_kind + of_tool / 3 + repeats + is_covered + trouble

    async def _draft(self, choice: TaskChoice) -> ComposedTask:
        draft = await KINDS[choice.kind].draft_task(self._prober.tools[choice.tool], self._prober)
        if goal := self._goals[choice.tool]:
            draft.tags["goal"] = goal
        data = draft.to_task(f"{len(self.tasks) + 1}-{slug(choice.tool).replace('_', '-')}")
        marks = {(draft.kind, draft.topic), data["prompt"].casefold(), *draft.facts}
        if marks & self._seen:
            raise UnusableTask("it is too like an earlier task")
        self._seen |= marks
        return ComposedTask(data, draft, choice)

    async def _verify(
        self, task: ComposedTask, verify: Callable[[JsonObject], Awaitable[None]]
    ) -> None:
        """Verify the task. If it cannot be repeated, set its tool aside."""
        try:
            await verify(task.data)
        except UnusableTask as reason:
            self._seen.discard((task.draft.kind, task.draft.topic))
            self._failures[task.choice] += 1  # since this costs more than a draft
            is_proven = any(other.choice.tool == task.choice.tool for other in self.tasks)
            if str(reason) == UNREPEATABLE and not is_proven and task.choice.kind in _OF_ONE_TOOL:
                self.unrepeatable.append(task.choice.tool)
                del self._prober.tools[task.choice.tool]
            raise


def tools_for_goals(goals: Sequence[str], tools: Mapping[str, ToolProfile]) -> dict[str, str]:
    """Return the tools that best fit each goal, such as "refund an order", each with its goal.

    Without goals, it returns all of them.
    """
    chosen = {} if goals else dict.fromkeys(tools, "")
    for goal in goals:
        fits = {
            name: _goal_score(set(terms(goal)) - _STOP_WORDS, tool) for name, tool in tools.items()
        }
        if not (best := max(fits.values(), default=0)):
            names = ", ".join(list(tools)[:20])
            raise InputError(f"--goal {goal!r} fits none of the usable tools: {names}")
        chosen |= {name: goal for name, fit in fits.items() if fit == best}
    return chosen


def _goal_score(wanted: set[str], tool: ToolProfile) -> int:
    in_name = wanted & set(terms(tool.spec.name))
    return 3 * len(in_name) or len(wanted & set(terms(tool.spec.description)))
