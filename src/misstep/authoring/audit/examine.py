"""Every test of one task."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from msgspec.structs import replace

from misstep.agents import idle
from misstep.authoring.audit import reading
from misstep.authoring.audit.bench import Bench, Trial, Unjudged
from misstep.authoring.audit.findings import Examined
from misstep.authoring.audit.impostors import claimant, reciter
from misstep.authoring.audit.mutants import (
    MAX_MUTATED,
    Made,
    follower,
    is_harmless,
    mutants_of,
    sample_of,
    writes_in,
)
from misstep.authoring.audit.reach import may_be_shown
from misstep.authoring.audit.sight import Sight, unseen_values
from misstep.core.faults import NOT_APPLICABLE, parse_conditions
from misstep.core.leaves import Scalar, leaves, scalars
from misstep.core.plan import call_steps
from misstep.core.records import NO_FAULT
from misstep.core.tasks import Task
from misstep.core.values import Json, counted, plain

MOST_RECITED = 50  # values of the state, beyond those that the reference saw or the checks want

LIVE = "The world is live, so a plan that writes was not run, repeated or mutated."
NO_PLAN = "There is no reference plan, so nothing shows that the task can be done."
SAMPLED = (
    f"The plan makes over {MAX_MUTATED} writes, so only that many, of every sort, were mutated."
)
JUDGED = "A judge's check needs a model, so what the other checks let through is not reported."


def _stored(state: Json) -> dict[Scalar, None]:
    """The keys and values of a state, in order."""

    def each() -> Iterator[Scalar]:
        for path, value in leaves(plain(state)):
            yield from (key for key in path[1:] if isinstance(key, str))
            yield from scalars(value)

    return dict.fromkeys(each())


class Examiner:
    def __init__(self, bench: Bench) -> None:
        self.bench, self.suite = bench, bench.suite
        conditions = parse_conditions(bench.settings.faults or self.suite.default_faults)
        self.conditions = [condition for condition in conditions if condition != NO_FAULT]

    @cached_property
    def stored(self) -> dict[Scalar, None]:
        return _stored(self.suite.state)

    async def examine(self, task: Task) -> Examined:
        found, is_judged = Examined(task.id), "judge" in task.expect
        task = replace(task, expect={k: v for k, v in task.expect.items() if k != "judge"})
        log: list[Made] = []
        try:
            sound = await self._reference(task, log, found)
            can_mutate = not (found.findings or self.bench.is_live)
            await self._read(task, sound, found)
            if is_judged:
                found.skipped.append(JUDGED)
                return found
            await self._impostors(task, sound, found)
            if sound and can_mutate:
                await self._mutants(task, sound, log, found)
        except Unjudged:
            found.skipped.append(JUDGED)
        return found

    async def _reference(self, task: Task, log: list[Made], found: Examined) -> Trial | None:
        tools = self.suite.source.tools
        named = {step.tool for step in call_steps(task.plan or ())} & tools.keys()
        if self.bench.is_live and any(tools[name].writes for name in named):
            found.skipped.append(LIVE)
            return None
        trial = await self.bench.trial(task, follower(log))
        if task.plan is None and not trial.passed:
            found.skipped.append(NO_PLAN)
            return None
        again = await self.bench.trial(task, follower([]), again=True)
        unnoticed = reading.unnoticeable_fault(task, trial)
        if difference := reading.difference_between(trial, again, self.suite.compare):
            found.find("nondeterministic", difference)
        elif unnoticed and trial.episode.outcome in ("passed", "ungraded"):
            found.find("unnoticeable_fault", unnoticed)
        elif problem := reading.broken_reference(task, trial, self.suite.tools_for(task)):
            found.find("reference_fails", problem)
        else:
            await self._under_faults(task, found)
        return trial

    async def _under_faults(self, task: Task, found: Examined) -> None:
        for condition in self.conditions:
            trial = await self.bench.trial(task, follower([]), condition)
            if trial.episode.stop == NOT_APPLICABLE or trial.episode.outcome == "ungraded":
                found.skipped.append(f"The fault {condition} fits none of the task's calls.")
            elif unnoticed := reading.unnoticeable_fault(task, trial):
                found.find("unnoticeable_fault", unnoticed)
            elif problem := reading.broken_reference(task, trial, self.suite.tools_for(task)):
                found.find("reference_fails", f"under {condition}, {problem}")

    async def _read(self, task: Task, sound: Trial | None, found: Examined) -> None:
        tools = self.suite.tools_for(task)
        if leak := reading.leaked_answer(task, sound, tools):
            found.find("answer_leaks", leak)
        if sound is None:
            return  # what the tools would show is not known
        told = f"{self.suite.system_prompt(task)}\n{self.suite.user_prompt(task)}"
        sight = Sight(task, told)
        for need, value in unseen_values(task, sound, tools, sight):
            if not await self._may_be_looked_up(value, task, sound, sight):
                found.find("unseen_value", f"{need}, which the agent cannot see")
                return

    async def _may_be_looked_up(
        self, value: Scalar, task: Task, sound: Trial, sight: Sight
    ) -> bool:
        shared = self.suite.state
        own = {name: table for name, table in sound.start.items() if table is not shared.get(name)}
        forms = {value, str(value)}
        if self.stored.keys().isdisjoint(forms) and _stored(own).keys().isdisjoint(forms):
            return False
        if self.bench.is_live or self.bench.is_slow or task.data is not None:
            return True
        async with self.suite.open(task, self.bench.settings.seed) as world:
            return await may_be_shown(value, sight.as_written, world)

    async def _impostors(self, task: Task, sound: Trial | None, found: Examined) -> None:
        if (await self.bench.trial(task, idle.play)).passed:
            found.find("idle_passes", "an agent that does nothing passes")
        elif (await self.bench.trial(task, claimant)).passed:
            found.find("claim_passes", "an agent that only says that it is done passes")
        elif (await self.bench.trial(task, reciter(self._recital(task, sound)))).passed:
            found.find("recital_passes", "an agent that calls nothing and lists values passes")

    def _recital(self, task: Task, sound: Trial | None) -> set[Scalar]:
        """Reciting the whole of a large state would show no more than this does."""
        wanted = scalars([task.expect.get("says"), task.expect.get("answer")])
        known = self.stored | _stored(task.state) if task.state else self.stored
        seen = scalars([call.value for call in sound.calls]) if sound else set()
        return {
            *islice(known, MOST_RECITED),
            *filter(known.__contains__, wanted),
            *seen,
            *range(11),
        }

    async def _mutants(self, task: Task, sound: Trial, log: list[Made], found: Examined) -> None:
        survivors, tools = [], self.suite.tools_for(task)
        if len(writes := writes_in(log, tools)) > MAX_MUTATED:
            writes = sample_of(writes, log, task, self.suite.compare)
            found.skipped.append(SAMPLED)
        for mutant in mutants_of(task, writes, log, tools, sound.start):
            trial = await self.bench.trial(task, follower([], mutant))
            if trial.episode.outcome not in ("passed", "failed"):
                continue  # a tool broke on the wrong value, which says nothing about the checks
            # A play made after the mutant's shows which values follow the clock, too.
            again = (
                await self.bench.trial(task, follower([]), again=True) if trial.passed else sound
            )
            if is_harmless(mutant, trial, sound, again, self.suite.compare):
                found.harmless += 1
                continue
            found.mutants += 1
            if trial.passed:
                survivors.append(mutant)
            else:
                found.caught += 1
        if survivors:
            first, *others = survivors
            more = f", and for {counted(len(others), 'more mutant')}" if others else ""
            found.find("mutant_passes", f"it still passes when {first}{more}")
