"""To be written."""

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
MAX_FAILED_ROUNDS = 150  # rounds in a row that give nothing new

_STOP_WORDS = {"a", "an", "the", "of", "to", "for", "and", "or", "my", "their", "in", "on"}


class ToolTaskKind(NamedTuple):
    # Takes the tool that the task is for, and about how many calls the task should have.
    write_script: Callable[[ToolProfile, int, ToolProber], Awaitable[TaskDraft]]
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
    kind: str
    tool: str


class TaskPair(NamedTuple):
    """One plan, in its two wordings."""

    tasks: list[JsonObject]
    script: TaskDraft
    option: TaskChoice

    @property
    def length(self) -> int:
        return int(self.tasks[0]["tags"]["calls"])

    @property
    def is_long_chain(self) -> bool:
        return self.length >= _LONG_CHAIN and self.tasks[0]["tags"]["shape"] != "parallel"

    @property
    def digests(self) -> set[str]:
        """Of what no two pairs may share: their checks, and each request."""
        user = self.script.user
        requests = {digest([task["prompt"].casefold(), user]) for task in self.tasks}
        return {digest([self.tasks[0]["expect"], user]), *requests}


class TaskComposer:
    def __init__(
        self, lab: ToolProber, kinds: Sequence[str], goals: Mapping[str, str], breadth: int
    ) -> None:
        """`goals` has the tools that tasks may be for, each with its tag if it has one.

        `breadth` is how many candidates each task is chosen from.
        """
        self._lab, self._kinds, self._goals, self._breadth = lab, kinds, goals, breadth
        self.pairs: list[TaskPair] = []
        self.dropped: list[DroppedTask] = []
        self.unrepeatable: list[str] = []  # tools
        self._digests: set[str] = set()
        self._failures = Counter[TaskChoice]()

    async def compose(self, count: int, verify: Callable[[TaskPair], Awaitable[None]]) -> None:
        """Make up to `count` pairs. `verify` raises `UnusableTask` for one that cannot be trusted."""
        fruitless = 0
        while len(self.pairs) < count and fruitless < MAX_FAILED_ROUNDS:
            best = await self._best_candidate(room=count - len(self.pairs))
            is_kept = best is not None and await self._keep_if_sound(best, verify)
            fruitless = 0 if is_kept else fruitless + 1

    async def _best_candidate(self, room: int) -> TaskPair | None:
        options, uncovered = self._options(), self._uncovered(self._goals)
        if room <= len(uncovered) + 2:
            options = [option for option in options if self._is_due(option)] or options
        # With more tools left than tasks, each task must cover several.
        is_pressed = len(uncovered) > room
        weights = list(map(self._weight, options))
        draws = self._breadth * (4 if is_pressed and self._breadth > 1 else 1)
        picks = self._lab.random.choices(options, weights, k=draws) if options else []
        candidates = [pair for pick in picks if (pair := await self._draft(pick, is_pressed))]
        return max(candidates, key=lambda pair: self._worth(pair, is_pressed), default=None)

    def _options(self) -> list[TaskChoice]:
        tools = [tool for name, tool in self._lab.tools.items() if name in self._goals]
        return [
            TaskChoice(k, tool.spec.name)
            for k in self._kinds
            for tool in tools
            if self._suits(k, tool)
        ]

    def _suits(self, kind: str, tool: ToolProfile) -> bool:
        if KINDS[kind].needs_forks and self._lab.is_live:
            return False
        return kind == "workflow" if tool.prerequisite else KINDS[kind].writes == tool.writes

    def _uncovered(self, tools: Mapping[str, str] | set[str]) -> list[str]:
        return [name for name in self._lab.tools if name in tools and not self._lab.uses[name]]

    def _made(self, kind: str, tool: str | None = None) -> int:
        return sum(p.option.kind == kind and tool in (None, p.option.tool) for p in self.pairs)

    def _is_due(self, option: TaskChoice) -> bool:
        """Whether its kind or its tool has had no task yet, and may still get one."""
        kind_failures = sum(n for other, n in self._failures.items() if other.kind == option.kind)
        is_new_kind = not self._made(option.kind) and kind_failures < 8
        is_new_tool = not self._lab.uses[option.tool] and option.kind != "refusal"
        return self._failures[option] < 4 and (is_new_kind or is_new_tool)

    @property
    def _lacks_long_chain(self) -> bool:
        """After five workflows without one, the tools seem to allow none."""
        is_overdue = len(self.pairs) > 3 and self._made("workflow") < 5
        return is_overdue and not any(pair.is_long_chain for pair in self.pairs)

    def _weight(self, option: TaskChoice) -> float:
        weight = KINDS[option.kind].share
        if not self._lab.uses[option.tool]:
            weight *= 12
        if option.kind == "workflow" and self._lacks_long_chain:
            weight *= 6
        return weight / (1 + self._failures[option]) ** 2 / (1 + self._made(*option))

    def _worth(self, pair: TaskPair, is_pressed: bool) -> float:
        """What it adds that is new, less how many there are like it already."""
        kind, new_tools = pair.option.kind, len(self._uncovered(pair.script.steps.tools))
        novelty = (10 if is_pressed else 2) * new_tools + (0 if self._made(kind) else 3)
        as_long = sum(other.length == pair.length for other in self.pairs)
        return (
            novelty - self._made(kind) / KINDS[kind].share - self._made(*pair.option) - as_long / 3
        )

    async def _draft(self, option: TaskChoice, is_pressed: bool) -> TaskPair | None:
        lab, size = self._lab, self._lab.random.choice(_PLAN_SIZES)
        if is_pressed or self._lacks_long_chain:
            size = max(size, _LONG_CHAIN)
        name = f"{len(self.pairs) + 1}-{slug(option.tool).replace('_', '-')}"
        try:
            script = await KINDS[option.kind].write_script(lab.tools[option.tool], size, lab)
            pair = TaskPair(build_task_pair(script, name, lab.random), script, option)
            if pair.digests & self._digests:
                raise UnusableTask("it repeats an earlier task")
        except UnusableTask as reason:
            self._drop(option, str(reason))
            return None
        if goal := self._goals[option.tool]:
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
            self._drop(pair.option, str(reason))
            suspects = self._uncovered(pair.script.steps.tools)  # the others have passed before
            if str(reason) == UNREPEATABLE and len(suspects) == 1:
                self.unrepeatable += suspects
                del self._lab.tools[suspects[0]]
            return False
        self.pairs.append(pair)
        self._lab.uses.update(pair.script.steps.tools)
        return True

    def _drop(self, option: TaskChoice, reason: str) -> None:
        self._failures[option] += 1
        self.dropped.append(DroppedTask(option.kind, reason))


def tools_for_goals(goals: Sequence[str], tools: Mapping[str, ToolProfile]) -> dict[str, str]:
    """The tools that fit each goal best, each with its goal. Without goals, all of them."""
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
