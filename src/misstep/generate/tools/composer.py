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
MAX_SLOW_FAILURES = 5  # where each write costs a new process, or cannot be undone
MAX_QUESTION_FAILURES = 20  # which are cheap, and often draw a record that was asked about

_OF_ONE_TOOL = ("question", "roundup", "change", "batch")  # kinds, which can show a tool at fault
_STOP_WORDS = {"a", "an", "the", "of", "to", "for", "and", "or", "my", "their", "in", "on"}


class ToolTaskKind(NamedTuple):
    """A kind of task: how to draft one around a tool, and when."""

    draft_task: Callable[[ToolProfile, ToolProber], Awaitable[TaskDraft]]
    share: float  # of the suite, against the other kinds
    per_tool: int  # at most, since more would be near-duplicates
    writes: bool = True
    needs_target: bool = False  # a record that the tool acts on
    needs_forks: bool = False  # so a live world cannot give it


KINDS = {
    "question": ToolTaskKind(draft_question, 4, 12, writes=False),
    "roundup": ToolTaskKind(draft_roundup, 1, 2, writes=False, needs_target=True),
    "change": ToolTaskKind(draft_change, 4, 2),
    "batch": ToolTaskKind(draft_batch, 1.5, 1, needs_forks=True),
    "workflow": ToolTaskKind(draft_workflow, 2, 3, needs_forks=True),
    "refusal": ToolTaskKind(draft_refusal, 3, 4, needs_target=True, needs_forks=True),
    "clarification": ToolTaskKind(draft_clarification, 1, 1, needs_target=True),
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
        self._is_slow = is_slow
        self.tasks: list[ComposedTask] = []
        self.dropped: list[DroppedTask] = []
        self.unrepeatable: list[str] = []  # tools
        self._seen: set[str] = set()  # the requests so far, and what they ask
        self._made = Counter[TaskChoice]()
        self._failures = Counter[TaskChoice]()

    async def compose(self, count: int, verify: Callable[[JsonObject], Awaitable[None]]) -> None:
        """Make up to `count` tasks. `verify` raises `UnusableTask` for an unsound one."""
        while len(self.tasks) < count and (choices := self._choices()):
            self._prober.random.shuffle(choices)
            choice = min(choices, key=self._ranking())
            try:
                task = await self._draft(choice)
                await self._verify(task, verify)
            except UnusableTask as reason:
                self._failures[choice] += 1
                self.dropped.append(DroppedTask(choice.kind, str(reason)))
            else:
                self._failures[choice] = 0
                self._made[choice] += 1
                self._prober.topics.add((choice.kind, task.draft.topic))
                self.tasks.append(task)
                self._prober.task_counts.update(task.draft.tools)

    def _choices(self) -> list[TaskChoice]:
        return [
            TaskChoice(kind, name)
            for kind in self._kinds
            for name, tool in self._prober.tools.items()
            if name in self._goals and self._is_possible(kind, tool)
            if self._has_room(TaskChoice(kind, name))
        ]

    def _has_room(self, choice: TaskChoice) -> bool:
        """Return whether the choice may yet give a task that is new."""
        kind = KINDS[choice.kind]
        patience = MAX_SLOW_FAILURES if self._is_slow else MAX_FAILURES
        patience = MAX_QUESTION_FAILURES if choice.kind == "question" else patience
        return self._made[choice] < kind.per_tool and self._failures[choice] < patience

    def _is_possible(self, kind: str, tool: ToolProfile) -> bool:
        if not tool.is_goal or (KINDS[kind].needs_forks and self._prober.is_live):
            return False
        if KINDS[kind].needs_target and tool.target is None:
            return False
        if tool.prerequisite:
            return kind == "workflow" and tool.writes
        return KINDS[kind].writes == tool.writes

    def _ranking(self) -> Callable[[TaskChoice], float]:
        """Return a measure of how much of the suite is like a choice already, or failed to be."""
        kinds = Counter(task.choice.kind for task in self.tasks)
        tools = Counter(task.choice.tool for task in self.tasks)

        def rank(choice: TaskChoice) -> float:
            kind = KINDS[choice.kind]
            shares = kinds[choice.kind] / kind.share + tools[choice.tool] / 3
            repeats = self._made[choice] * (2 if kind.writes else 0.3)
            is_covered = self._prober.task_counts[choice.tool] > 0 or choice.kind == "refusal"
            return shares + repeats + is_covered + self._failures[choice] / 8

        return rank

    async def _draft(self, choice: TaskChoice) -> ComposedTask:
        draft = await KINDS[choice.kind].draft_task(self._prober.tools[choice.tool], self._prober)
        if goal := self._goals[choice.tool]:
            draft.tags["goal"] = goal
        data = draft.to_task(f"{len(self.tasks) + 1}-{slug(choice.tool).replace('_', '-')}")
        marks = {data["prompt"].casefold(), *draft.facts}
        if marks & self._seen or (draft.kind, draft.topic) in self._prober.topics:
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
