"""Choosing which task to make next, so that tools, kinds and lengths all get their share."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

from misstep.core.errors import InputError
from misstep.core.values import JsonObject, digest
from misstep.generate.draft import DroppedTask, UnusableTask
from misstep.generate.tools.names import terms
from misstep.generate.tools.probing import ToolProber
from misstep.generate.tools.profiles import ToolProfile
from misstep.generate.tools.prompts import build_task_pair
from misstep.generate.tools.read_tasks import draft_question, draft_roundup
from misstep.generate.tools.task_draft import TaskDraft
from misstep.generate.tools.write_tasks import (
    draft_batch,
    draft_change,
    draft_clarification,
    draft_refusal,
    draft_workflow,
)
from misstep.text.words import slug

UNREPEATABLE = "its results differ from one run to the next"

_PLAN_SIZES = (1, 2, 3, 4, 5, 6, 8, 10)
_LONG_CHAIN = 4  # calls in a chain; a suite should have one such
MAX_FAILED_ROUNDS = 150  # in a row, each giving nothing new

_STOP_WORDS = {"a", "an", "the", "of", "to", "for", "and", "or", "my", "their", "in", "on"}


class ToolTaskKind(NamedTuple):
    """A kind of task: how to draft one, and when."""

    # Takes the tool that the task is for, and about how many calls the task should have.
    draft_task: Callable[[ToolProfile, int, ToolProber], Awaitable[TaskDraft]]
    share: float  # of the suite, against the other kinds
    writes: bool = True
    needs_forks: bool = False  # so a live world cannot give it


KINDS = {
    "question": ToolTaskKind(draft_question, 3, writes=False),
    "roundup": ToolTaskKind(draft_roundup, 1, writes=False),
    "change": ToolTaskKind(draft_change, 4),
    "batch": ToolTaskKind(draft_batch, 1.5, needs_forks=True),
    "workflow": ToolTaskKind(draft_workflow, 2.5, needs_forks=True),
    "refusal": ToolTaskKind(draft_refusal, 1.2, needs_forks=True),
    "clarification": ToolTaskKind(draft_clarification, 1),
}


class TaskChoice(NamedTuple):
    """A kind of task, and the tool to build it around."""

    kind: str
    tool: str


class TaskPair(NamedTuple):
    """The explicit and the indirect task of one plan."""

    tasks: list[JsonObject]
    draft: TaskDraft
    choice: TaskChoice

    @property
    def length(self) -> int:
        return int(self.tasks[0]["tags"]["calls"])

    @property
    def is_long_chain(self) -> bool:
        return self.length >= _LONG_CHAIN and self.tasks[0]["tags"]["shape"] != "parallel"

    @property
    def digests(self) -> set[str]:
        """Digests of what no two pairs may share: their checks, and each prompt."""
        requests = {digest(task["prompt"].casefold()) for task in self.tasks}
        return {digest([self.tasks[0]["expect"], self.draft.user]), *requests}


class TaskComposer:
    """Makes pairs of tasks. Those that verify are in `pairs`, and the rest in `dropped`.

    `goals` has the tools that tasks may be built around, each with its `goal` tag if it has one.
    """

    def __init__(
        self,
        prober: ToolProber,
        kinds: Sequence[str],
        goals: Mapping[str, str],
        candidates_per_task: int,
    ) -> None:
        self._prober = prober
        self._kinds = kinds
        self._goals = goals
        self._draws = candidates_per_task
        self.pairs: list[TaskPair] = []
        self.dropped: list[DroppedTask] = []
        self.unrepeatable: list[str] = []  # tools
        self._digests: set[str] = set()
        self._failures = Counter[TaskChoice]()

    async def compose(self, count: int, verify: Callable[[TaskPair], Awaitable[None]]) -> None:
        """Make up to `count` pairs. `verify` raises `UnusableTask` for an unsound one."""
        failed_rounds = 0
        while len(self.pairs) < count and failed_rounds < MAX_FAILED_ROUNDS:
            best = await self._best_candidate(room=count - len(self.pairs))
            is_kept = best is not None and await self._keep_if_sound(best, verify)
            failed_rounds = 0 if is_kept else failed_rounds + 1

    async def _best_candidate(self, room: int) -> TaskPair | None:
        choices, uncovered = self._choices(), self._uncovered(self._goals)
        if room <= len(uncovered) + 2:
            choices = [choice for choice in choices if self._is_uncovered(choice)] or choices
        # With more tools left than tasks, each task must cover several.
        is_short_of_room = len(uncovered) > room
        weights = list(map(self._weight, choices))
        draws = self._draws * (4 if is_short_of_room and self._draws > 1 else 1)
        picks = self._prober.random.choices(choices, weights, k=draws) if choices else []
        candidates = [pair for pick in picks if (pair := await self._draft(pick, is_short_of_room))]
        return max(candidates, key=lambda pair: self._score(pair, is_short_of_room), default=None)

    def _choices(self) -> list[TaskChoice]:
        tools = [tool for name, tool in self._prober.tools.items() if name in self._goals]
        return [
            TaskChoice(k, tool.spec.name)
            for k in self._kinds
            for tool in tools
            if self._is_possible(k, tool)
        ]

    def _is_possible(self, kind: str, tool: ToolProfile) -> bool:
        if KINDS[kind].needs_forks and self._prober.is_live:
            return False
        return kind == "workflow" if tool.prerequisite else KINDS[kind].writes == tool.writes

    def _uncovered(self, tools: Mapping[str, str] | set[str]) -> list[str]:
        return [
            name
            for name in self._prober.tools
            if name in tools and not self._prober.task_counts[name]
        ]

    def _count_made(self, kind: str, tool: str | None = None) -> int:
        return sum(p.choice.kind == kind and tool in (None, p.choice.tool) for p in self.pairs)

    def _is_uncovered(self, choice: TaskChoice) -> bool:
        """Return whether its kind or its tool has had no task yet, and may still get one."""
        kind_failures = sum(n for other, n in self._failures.items() if other.kind == choice.kind)
        is_new_kind = not self._count_made(choice.kind) and kind_failures < 8
        is_new_tool = not self._prober.task_counts[choice.tool] and choice.kind != "refusal"
        return self._failures[choice] < 4 and (is_new_kind or is_new_tool)

    @property
    def _lacks_long_chain(self) -> bool:
        """Whether a long chain is overdue. After five workflows, the tools seem to allow none."""
        is_overdue = len(self.pairs) > 3 and self._count_made("workflow") < 5
        return is_overdue and not any(pair.is_long_chain for pair in self.pairs)

    def _weight(self, choice: TaskChoice) -> float:
        weight = KINDS[choice.kind].share
        if not self._prober.task_counts[choice.tool]:
            weight *= 12
        if choice.kind == "workflow" and self._lacks_long_chain:
            weight *= 6
        return weight / (1 + self._failures[choice]) ** 2 / (1 + self._count_made(*choice))

    def _score(self, pair: TaskPair, is_short_of_room: bool) -> float:
        """Return what the pair adds that is new, less how many there are like it already."""
        kind, new_tools = pair.choice.kind, len(self._uncovered(pair.draft.steps.tools))
        novelty = (10 if is_short_of_room else 2) * new_tools + (0 if self._count_made(kind) else 3)
        as_long = sum(other.length == pair.length for other in self.pairs)
        return (
            novelty
            - self._count_made(kind) / KINDS[kind].share
            - self._count_made(*pair.choice)
            - as_long / 3
        )

    async def _draft(self, choice: TaskChoice, is_short_of_room: bool) -> TaskPair | None:
        prober, size = self._prober, self._prober.random.choice(_PLAN_SIZES)
        if is_short_of_room or self._lacks_long_chain:
            size = max(size, _LONG_CHAIN)
        name = f"{len(self.pairs) + 1}-{slug(choice.tool).replace('_', '-')}"
        try:
            draft = await KINDS[choice.kind].draft_task(prober.tools[choice.tool], size, prober)
            pair = TaskPair(build_task_pair(draft, name, prober.random), draft, choice)
            if pair.digests & self._digests:
                raise UnusableTask("it repeats an earlier task")
        except UnusableTask as reason:
            self._drop(choice, str(reason))
            return None
        if goal := self._goals[choice.tool]:
            for task in pair.tasks:
                task["tags"]["goal"] = goal
        return pair

    async def _keep_if_sound(
        self, pair: TaskPair, verify: Callable[[TaskPair], Awaitable[None]]
    ) -> bool:
        self._digests |= pair.digests
        try:
            await verify(pair)
        except UnusableTask as reason:
            self._drop(pair.choice, str(reason))
            untested = self._uncovered(pair.draft.steps.tools)  # the others have passed before
            if str(reason) == UNREPEATABLE and len(untested) == 1:
                self.unrepeatable += untested
                del self._prober.tools[untested[0]]
            return False
        self.pairs.append(pair)
        self._prober.task_counts.update(pair.draft.steps.tools)
        return True

    def _drop(self, choice: TaskChoice, reason: str) -> None:
        self._failures[choice] += 1
        self.dropped.append(DroppedTask(choice.kind, reason))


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
