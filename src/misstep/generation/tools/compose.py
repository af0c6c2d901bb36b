"""Choosing what to make next, so that tools, kinds and lengths all get their share."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

from misstep.core.values import JsonObject, digest
from misstep.generation.draft import Drop, Unfit
from misstep.generation.english import slug
from misstep.generation.tools.lab import Lab, Profile
from misstep.generation.tools.requests import task_pair
from misstep.generation.tools.script import Script
from misstep.generation.tools.stories import READING, WRITING

KINDS = {**READING, **WRITING}
SIZES = (1, 4, 2, 6, 3, 10, 5, 8)
_FOR_LIVE = ("question", "roundup", "change", "clarification")
LONG = 4
UNREPEATABLE = "its results differ from one run to the next"
PATIENCE = 150  # rounds in a row that give nothing new
_SHARES = {
    "question": 3,
    "roundup": 1,
    "change": 4,
    "batch": 1.5,
    "workflow": 2.5,
    "refusal": 1.2,
    "clarification": 1,
}

# Gives the reason why a pair of tasks cannot be trusted, or None.
Verify = Callable[[list[JsonObject]], Awaitable[str | None]]


class Pair(NamedTuple):
    tasks: list[JsonObject]
    script: Script
    tool: Profile


class Composer:
    def __init__(
        self, lab: Lab, kinds: Sequence[str], goals: Mapping[str, str], breadth: int
    ) -> None:
        """`goals` has the tools that tasks may be for, each with its tag. `breadth` is how many
        candidates each task is chosen from."""
        self.lab, self.kinds, self.goals, self.breadth = lab, kinds, goals, breadth
        self.pairs: list[Pair] = []
        self.dropped: list[Drop] = []
        self.unrepeatable: list[str] = []
        self._known: set[str] = set()
        self._made = Counter[object]()  # by kind, by length, and by kind and tool
        self._failed = Counter[tuple[str, str]]()

    async def compose(self, pairs: int, verify: Verify) -> None:
        idle = 0
        while len(self.pairs) < pairs and idle < PATIENCE and (options := self._options(pairs)):
            idle += 1
            drafted = [await self._draft(*self._pick(options)) for _ in range(self.breadth)]
            if best := max(filter(None, drafted), key=self._worth, default=None):
                self._known |= _marks(best)
                if reason := await verify(best.tasks):
                    self._drop(best.script.kind, best.tool, reason)
                    if reason == UNREPEATABLE and len(best.script.tools - set(+self.lab.used)) == 1:
                        self._set_aside(*(best.script.tools - set(+self.lab.used)))
                else:
                    self._keep(best)
                    idle = 0

    @property
    def _lacks_chains(self) -> bool:
        """Whether several tasks have been made, and none with a long chain."""
        tags = [pair.tasks[0]["tags"] for pair in self.pairs]
        if self._made["workflow"] > 4:
            return False  # the tools seem to allow none
        return len(tags) > 3 and not any(
            t["calls"] >= LONG and t["shape"] != "parallel" for t in tags
        )

    def _options(self, pairs: int) -> list[tuple[str, Profile]]:
        def suits(kind: str, tool: Profile) -> bool:
            if tool.after:
                return kind == "workflow"
            return (kind in WRITING) == tool.spec.writes and (
                self.lab.sees_state or kind in _FOR_LIVE
            )

        tools = [self.lab.tools[name] for name in self.goals if name in self.lab.tools]
        options = [(kind, tool) for kind in self.kinds for tool in tools if suits(kind, tool)]
        unused = [tool for tool in tools if not self.lab.used[tool.spec.name]]
        if pairs - len(self.pairs) > len(unused) + 2:
            return options
        # There is only just room left for the tools and the kinds that have had no task.
        failures = Counter(drop.kind for drop in self.dropped)
        untried = [kind for kind in self.kinds if not self._made[kind] and failures[kind] < 8]
        due = [
            (kind, tool)
            for kind, tool in options
            if self._failed[kind, tool.spec.name] < 4
            and (kind in untried or (tool in unused and kind != "refusal"))
        ]
        return due or options

    def _pick(self, options: list[tuple[str, Profile]]) -> tuple[str, Profile]:
        def weight(kind: str, tool: Profile) -> float:
            name = tool.spec.name
            setbacks = (1 + self._failed[kind, name]) ** 2 * (1 + self._made[kind, name])
            urgency = (1 if self.lab.used[name] else 12) * (
                1 + 5 * (kind == "workflow" and self._lacks_chains)
            )
            return _SHARES[kind] * urgency / setbacks

        return self.lab.random.choices(options, [weight(*option) for option in options])[0]

    async def _draft(self, kind: str, tool: Profile) -> Pair | None:
        try:
            size = self.lab.random.choice(SIZES)
            script = await KINDS[kind](tool, max(size, LONG * self._lacks_chains), self.lab)
            name = f"{len(self.pairs) + 1}-{slug(tool.spec.name).replace('_', '-')}"
            pair = Pair(task_pair(script, name, self.lab.random), script, tool)
            if not self._known.isdisjoint(_marks(pair)):
                raise Unfit("it repeats an earlier task")
        except Unfit as reason:
            self._drop(kind, tool, str(reason))
            return None
        for task in pair.tasks if self.goals[tool.spec.name] else ():
            task["tags"]["goal"] = self.goals[tool.spec.name]
        return pair

    def _worth(self, pair: Pair) -> float:
        kind, length = pair.script.kind, pair.tasks[0]["tags"]["calls"]
        new = sum(not self.lab.used[name] for name in pair.script.tools)
        crowding = (
            self._made[kind] / _SHARES[kind]
            + self._made[length] / 3
            + self._made[kind, pair.tool.spec.name]
        )
        return 2 * new + 3 * (not self._made[kind]) - crowding

    def _set_aside(self, name: str) -> None:
        self.unrepeatable.append(name)
        del self.lab.tools[name]

    def _drop(self, kind: str, tool: Profile, reason: str) -> None:
        self._failed[kind, tool.spec.name] += 1
        self.dropped.append(Drop(kind, reason))

    def _keep(self, pair: Pair) -> None:
        kind = pair.script.kind
        self.pairs.append(pair)
        self.lab.used.update(pair.script.tools)
        self._made.update([kind, pair.tasks[0]["tags"]["calls"], (kind, pair.tool.spec.name)])


def _marks(pair: Pair) -> set[str]:
    """What no two pairs may share."""
    task = pair.tasks[0]
    said = {digest([each["prompt"].casefold(), each.get("user")]) for each in pair.tasks}
    return {digest([task["expect"], task.get("user")]), *said}
