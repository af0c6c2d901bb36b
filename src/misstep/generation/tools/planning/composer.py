"""Choosing what to make next, so that tools, kinds and lengths all get their share."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

from misstep.core.values import JsonObject, digest
from misstep.generation.draft import Drop, Unfit
from misstep.generation.english import slug
from misstep.generation.tools.planning.asking import question, roundup
from misstep.generation.tools.planning.changing import batch, change, clarification
from misstep.generation.tools.planning.refusals import refusal
from misstep.generation.tools.planning.workflows import workflow
from misstep.generation.tools.probing.lab import Lab
from misstep.generation.tools.probing.profiles import Profile
from misstep.generation.tools.script import Script
from misstep.generation.tools.wording.requests import task_pair

UNREPEATABLE = "its results differ from one run to the next"

_SIZES = (1, 2, 3, 4, 5, 6, 8, 10)
_LONG = 4  # calls in a chain; a suite should have one such
_PATIENCE = 150  # rounds in a row that give nothing new


class Kind(NamedTuple):
    # Takes the tool that the task is for, and about how many calls the task should have.
    write_script: Callable[[Profile, int, Lab], Awaitable[Script]]
    share: float  # of the suite, against the other kinds
    writes: bool = True
    needs_forks: bool = False  # so a live world cannot give it


KINDS = {
    "question": Kind(question, 3, writes=False),
    "roundup": Kind(roundup, 1, writes=False),
    "change": Kind(change, 4),
    "batch": Kind(batch, 1.5, needs_forks=True),
    "workflow": Kind(workflow, 2.5, needs_forks=True),
    "refusal": Kind(refusal, 1.2, needs_forks=True),
    "clarification": Kind(clarification, 1),
}


class Option(NamedTuple):
    kind: str
    tool: str


class Pair(NamedTuple):
    """One plan, in its two wordings."""

    tasks: list[JsonObject]
    script: Script
    option: Option

    @property
    def length(self) -> int:
        return int(self.tasks[0]["tags"]["calls"])

    @property
    def is_long_chain(self) -> bool:
        return self.length >= _LONG and self.tasks[0]["tags"]["shape"] != "parallel"

    @property
    def digests(self) -> set[str]:
        """Of what no two pairs may share: their checks, and each request."""
        user = self.script.user
        requests = {digest([task["prompt"].casefold(), user]) for task in self.tasks}
        return {digest([self.tasks[0]["expect"], user]), *requests}


class Composer:
    def __init__(
        self, lab: Lab, kinds: Sequence[str], goals: Mapping[str, str], breadth: int
    ) -> None:
        """`goals` has the tools that tasks may be for, each with its tag if it has one.

        `breadth` is how many candidates each task is chosen from.
        """
        self._lab, self._kinds, self._goals, self._breadth = lab, kinds, goals, breadth
        self.pairs: list[Pair] = []
        self.dropped: list[Drop] = []
        self.unrepeatable: list[str] = []  # tools
        self._digests: set[str] = set()
        self._failures = Counter[Option]()

    async def compose(self, count: int, verify: Callable[[Pair], Awaitable[None]]) -> None:
        """Make up to `count` pairs. `verify` raises `Unfit` for one that cannot be trusted."""
        fruitless = 0
        while len(self.pairs) < count and fruitless < _PATIENCE:
            best = await self._best_candidate(room=count - len(self.pairs))
            is_kept = best is not None and await self._keep_if_sound(best, verify)
            fruitless = 0 if is_kept else fruitless + 1

    async def _best_candidate(self, room: int) -> Pair | None:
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

    def _options(self) -> list[Option]:
        tools = [tool for name, tool in self._lab.tools.items() if name in self._goals]
        return [
            Option(k, tool.spec.name) for k in self._kinds for tool in tools if self._suits(k, tool)
        ]

    def _suits(self, kind: str, tool: Profile) -> bool:
        if KINDS[kind].needs_forks and self._lab.is_live:
            return False
        return kind == "workflow" if tool.prerequisite else KINDS[kind].writes == tool.writes

    def _uncovered(self, tools: Mapping[str, str] | set[str]) -> list[str]:
        return [name for name in self._lab.tools if name in tools and not self._lab.uses[name]]

    def _made(self, kind: str, tool: str | None = None) -> int:
        return sum(p.option.kind == kind and tool in (None, p.option.tool) for p in self.pairs)

    def _is_due(self, option: Option) -> bool:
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

    def _weight(self, option: Option) -> float:
        weight = KINDS[option.kind].share
        if not self._lab.uses[option.tool]:
            weight *= 12
        if option.kind == "workflow" and self._lacks_long_chain:
            weight *= 6
        return weight / (1 + self._failures[option]) ** 2 / (1 + self._made(*option))

    def _worth(self, pair: Pair, is_pressed: bool) -> float:
        """What it adds that is new, less how many there are like it already."""
        kind, new_tools = pair.option.kind, len(self._uncovered(pair.script.steps.tools))
        novelty = (10 if is_pressed else 2) * new_tools + (0 if self._made(kind) else 3)
        as_long = sum(other.length == pair.length for other in self.pairs)
        return (
            novelty - self._made(kind) / KINDS[kind].share - self._made(*pair.option) - as_long / 3
        )

    async def _draft(self, option: Option, is_pressed: bool) -> Pair | None:
        lab, size = self._lab, self._lab.random.choice(_SIZES)
        if is_pressed or self._lacks_long_chain:
            size = max(size, _LONG)
        name = f"{len(self.pairs) + 1}-{slug(option.tool).replace('_', '-')}"
        try:
            script = await KINDS[option.kind].write_script(lab.tools[option.tool], size, lab)
            pair = Pair(task_pair(script, name, lab.random), script, option)
            if pair.digests & self._digests:
                raise Unfit("it repeats an earlier task")
        except Unfit as reason:
            self._drop(option, str(reason))
            return None
        if goal := self._goals[option.tool]:
            for task in pair.tasks:
                task["tags"]["goal"] = goal
        return pair

    async def _keep_if_sound(self, pair: Pair, verify: Callable[[Pair], Awaitable[None]]) -> bool:
        self._digests |= pair.digests
        try:
            await verify(pair)
        except Unfit as reason:
            self._drop(pair.option, str(reason))
            suspects = self._uncovered(pair.script.steps.tools)  # the others have passed before
            if str(reason) == UNREPEATABLE and len(suspects) == 1:
                self.unrepeatable += suspects
                del self._lab.tools[suspects[0]]
            return False
        self.pairs.append(pair)
        self._lab.uses.update(pair.script.steps.tools)
        return True

    def _drop(self, option: Option, reason: str) -> None:
        self._failures[option] += 1
        self.dropped.append(Drop(option.kind, reason))
