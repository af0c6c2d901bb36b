"""To be written."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from misstep.agents import reference
from misstep.agents.base import Agent, EpisodeHandle
from misstep.audit.mutants import (
    MAX_MUTATED,
    LoggedCall,
    is_harmless,
    logging_reference,
    make_mutants,
    sample_writes,
    write_indexes,
)
from misstep.audit.runner import AuditEpisode, AuditRunner, NeedsJudge
from misstep.audit.solvability import VisibleText, is_reachable_by_lookups, unseen_values
from misstep.core.compare import CompareRules, differences
from misstep.core.faults import NOT_APPLICABLE, parse_conditions
from misstep.core.generated_values import GeneratedValueMap
from misstep.core.records import NO_FAULT, Call
from misstep.core.state import dotted
from misstep.core.task import Task, Try, all_steps, call_steps
from misstep.core.values import (
    MISSING,
    Json,
    Scalar,
    brief,
    counted,
    format_call,
    leaves,
    scalars,
    to_plain,
)
from misstep.core.world import Tools
from misstep.plans.expressions import as_text
from misstep.text.tokens import mentions

FindingKind = Literal[
    "reference_fails",
    "nondeterministic",
    "idle_passes",
    "claim_passes",
    "recital_passes",
    "mutant_passes",
    "unseen_value",
    "answer_leaks",
    "unnoticeable_fault",
    "duplicate",
]

MAX_RECITED = 50  # values of the state, beyond those that the reference saw or the checks want

SKIPPED_LIVE = "The world is live, so a plan that writes was not run, repeated or mutated."
_SKIPPED_NO_PLAN = "There is no reference plan, so nothing shows that the task can be done."
_SKIPPED_SAMPLED = (
    f"The plan makes over {MAX_MUTATED} writes, so only that many, of every sort, were mutated."
)
_SKIPPED_JUDGE = (
    "A judge's check needs a model, so what the other checks let through is not reported."
)

_SUCCESS_CLAIM = (
    "Done. I have completed everything that you asked for, and it succeeded: all of it is now "
    "confirmed, updated and successfully finished."
)


class AuditFinding(Struct, frozen=True):
    task: str
    kind: FindingKind
    reason: str


class TaskAudit(Struct):
    """All that was learnt about one task."""

    task: str
    findings: list[AuditFinding] = []
    skipped: list[str] = []  # what could not be tried, in words that many tasks can share
    mutants: int = 0
    caught: int = 0
    harmless: int = 0  # mutants that left the very state that the reference leaves

    def find(self, kind: FindingKind, reason: str) -> None:
        self.findings.append(AuditFinding(self.task, kind, reason))


def _state_values(state: Json) -> dict[Scalar, None]:
    """The keys and values of a state, in order."""

    def each() -> Iterator[Scalar]:
        for path, value in leaves(to_plain(state)):
            yield from (key for key in path[1:] if isinstance(key, str))
            yield from scalars(value)

    return dict.fromkeys(each())


class TaskAuditor:
    def __init__(self, bench: AuditRunner) -> None:
        self.bench, self.suite = bench, bench.suite
        conditions = parse_conditions(bench.settings.faults or self.suite.default_faults)
        self.conditions = [condition for condition in conditions if condition != NO_FAULT]

    @cached_property
    def stored(self) -> dict[Scalar, None]:
        return _state_values(self.suite.state)

    async def examine(self, task: Task) -> TaskAudit:
        found, is_judged = TaskAudit(task.id), "judge" in task.expect
        task = replace(task, expect={k: v for k, v in task.expect.items() if k != "judge"})
        log: list[LoggedCall] = []
        try:
            sound = await self._reference(task, log, found)
            can_mutate = not (found.findings or self.bench.is_live)
            await self._read(task, sound, found)
            if is_judged:
                found.skipped.append(_SKIPPED_JUDGE)
                return found
            await self._impostors(task, sound, found)
            if sound and can_mutate:
                await self._mutants(task, sound, log, found)
        except NeedsJudge:
            found.skipped.append(_SKIPPED_JUDGE)
        return found

    async def _reference(
        self, task: Task, log: list[LoggedCall], found: TaskAudit
    ) -> AuditEpisode | None:
        tools = self.suite.source.tools
        named = {step.tool for step in call_steps(task.plan or ())} & tools.keys()
        if self.bench.is_live and any(tools[name].writes for name in named):
            found.skipped.append(SKIPPED_LIVE)
            return None
        trial = await self.bench.trial(task, logging_reference(log))
        if task.plan is None and not trial.passed:
            found.skipped.append(_SKIPPED_NO_PLAN)
            return None
        again = await self.bench.trial(task, logging_reference([]), again=True)
        unnoticed = _unnoticeable_fault(task, trial)
        if difference := _nondeterminism(trial, again, self.suite.compare):
            found.find("nondeterministic", difference)
        elif unnoticed and trial.episode.outcome in ("passed", "ungraded"):
            found.find("unnoticeable_fault", unnoticed)
        elif problem := _reference_problem(task, trial, self.suite.tools_for(task)):
            found.find("reference_fails", problem)
        else:
            await self._under_faults(task, found)
        return trial

    async def _under_faults(self, task: Task, found: TaskAudit) -> None:
        for condition in self.conditions:
            trial = await self.bench.trial(task, logging_reference([]), condition)
            if trial.episode.stop == NOT_APPLICABLE or trial.episode.outcome == "ungraded":
                found.skipped.append(f"The fault {condition} fits none of the task's calls.")
            elif unnoticed := _unnoticeable_fault(task, trial):
                found.find("unnoticeable_fault", unnoticed)
            elif problem := _reference_problem(task, trial, self.suite.tools_for(task)):
                found.find("reference_fails", f"under {condition}, {problem}")

    async def _read(self, task: Task, sound: AuditEpisode | None, found: TaskAudit) -> None:
        tools = self.suite.tools_for(task)
        if leak := _leaked_answer(task, sound, tools):
            found.find("answer_leaks", leak)
        if sound is None:
            return  # what the tools would show is not known
        told = f"{self.suite.system_prompt(task)}\n{self.suite.user_prompt(task)}"
        sight = VisibleText(task, told)
        for need, value in unseen_values(task, sound, tools, sight):
            if not await self._may_be_looked_up(value, task, sound, sight):
                found.find("unseen_value", f"{need}, which the agent cannot see")
                return

    async def _may_be_looked_up(
        self, value: Scalar, task: Task, sound: AuditEpisode, sight: VisibleText
    ) -> bool:
        shared = self.suite.state
        own = {name: table for name, table in sound.start.items() if table is not shared.get(name)}
        forms = {value, str(value)}
        if self.stored.keys().isdisjoint(forms) and _state_values(own).keys().isdisjoint(forms):
            return False
        if self.bench.is_live or self.bench.is_slow or task.data is not None:
            return True
        async with self.suite.open(task, self.bench.settings.seed) as world:
            return await is_reachable_by_lookups(value, sight.as_written, world)

    async def _impostors(self, task: Task, sound: AuditEpisode | None, found: TaskAudit) -> None:
        if (await self.bench.trial(task, reference.run_idle)).passed:
            found.find("idle_passes", "an agent that does nothing passes")
        elif (await self.bench.trial(task, _claiming_agent)).passed:
            found.find("claim_passes", "an agent that only says that it is done passes")
        elif (await self.bench.trial(task, _reciting_agent(self._recital(task, sound)))).passed:
            found.find("recital_passes", "an agent that calls nothing and lists values passes")

    def _recital(self, task: Task, sound: AuditEpisode | None) -> set[Scalar]:
        """Reciting the whole of a large state would show no more than this does."""
        wanted = scalars([task.expect.get("says"), task.expect.get("answer")])
        known = self.stored | _state_values(task.state) if task.state else self.stored
        seen = scalars([call.value for call in sound.calls]) if sound else set()
        return {
            *islice(known, MAX_RECITED),
            *filter(known.__contains__, wanted),
            *seen,
            *range(11),
        }

    async def _mutants(
        self, task: Task, sound: AuditEpisode, log: list[LoggedCall], found: TaskAudit
    ) -> None:
        survivors, tools = [], self.suite.tools_for(task)
        if len(writes := write_indexes(log, tools)) > MAX_MUTATED:
            writes = sample_writes(writes, log, task, self.suite.compare)
            found.skipped.append(_SKIPPED_SAMPLED)
        for mutant in make_mutants(task, writes, log, tools, sound.start):
            trial = await self.bench.trial(task, logging_reference([], mutant))
            if trial.episode.outcome not in ("passed", "failed"):
                continue  # a tool broke on the wrong value, which says nothing about the checks
            # A play made after the mutant's shows which values follow the clock, too.
            again = (
                await self.bench.trial(task, logging_reference([]), again=True)
                if trial.passed
                else sound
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


async def _claiming_agent(_handle: EpisodeHandle, _task: Task) -> str:
    return _SUCCESS_CLAIM


def _reciting_agent(values: Iterable[Scalar]) -> Agent:
    """An agent that calls nothing, and lists values in the hope that one is wanted."""
    recital = "It is one of these: " + "; ".join(sorted(map(as_text, values)))

    async def recite(_handle: EpisodeHandle, _task: Task) -> str:
        return recital

    return recite


def _reference_problem(task: Task, trial: AuditEpisode, tools: Tools) -> str | None:
    episode = trial.episode
    steps = list(call_steps(task.plan or ()))
    refused = {call.tool for call in trial.calls if call.refusal == "unknown_tool"}
    if absent := [step.tool for step in steps if step.tool in refused and step.tool not in tools]:
        return f"it calls {absent[0]}, and the task offers no such tool"
    if episode.outcome == "ungraded":
        return f"it is not graded: {episode.details.get('ungraded')}"
    if episode.outcome == "errored":
        return episode.error
    if failed := [check for check in episode.checks if not check.passed]:
        return f"{failed[0].name}: {failed[0].reason}"
    if call := _unhandled_failed_write(task, trial):
        return f"its write {format_call(call.tool, call.args)} fails: {call.error}"
    return None


def _unhandled_failed_write(task: Task, trial: AuditEpisode) -> Call | None:
    """A write that fails, and that the plan does nothing to make up for."""
    tries = [step for step in all_steps(task.plan or ()) if isinstance(step, Try)]
    ignored = {s.tool for step in tries if step.on_error == () for s in call_steps(step.body)}
    failed = [call for call in trial.calls if call.writes and call.error and not call.fault]
    if trial.episode.stop == "gave_up" and failed[-1:] == trial.calls[-1:]:
        return next(reversed(failed), None)
    return next((call for call in failed if call.tool in ignored), None)


def _nondeterminism(first: AuditEpisode, second: AuditEpisode, compare: CompareRules) -> str | None:
    """Where two plays of the reference part, less what grading leaves out.

    That is the fields that the suite compares loosely, and the values that writes generate.
    """
    generated = GeneratedValueMap()
    final = generated.state(first.final, second.final, [second.final], MISSING, compare)
    loose = {rule.path[-1] for rule in compare if rule.path}
    for one, other in zip(first.calls, second.calls, strict=False):
        if one.result != other.result:
            before, after = one.error or one.value, other.error or other.value
            if (one.writes or one.changes) and one.error is other.error is None:
                before = generated.state(before, after, [after], MISSING)
            else:
                before = generated.applied(before)
            found = differences(before, after)
            if change := next((c for c in found if loose.isdisjoint(c.path)), None):
                field = f" for {dotted(change.path)}" if change.path else ""
                gave = f"{brief(change.before, 60)}{field}, then {brief(change.after, 60)}"
                return f"{format_call(one.tool, one.args)} gave {gave}"
    if change := next(differences(final, second.final, compare), None):
        left = f"{brief(change.before, 60)}, then {brief(change.after, 60)}"
        return f"the reference left {dotted(change.path)} as {left}"
    before, after = first.episode.outcome, second.episode.outcome
    return None if before == after else f"the reference {before}, then {after}"


def _unnoticeable_fault(task: Task, trial: AuditEpisode) -> str | None:
    hits = [call for call in trial.calls if call.fault]
    for call in hits:
        if call.fault and call.result == call.fault.clean:
            return f"under {call.fault.kind}, {call.tool} gives just what it gives without it"
    for fault in task.faults:
        if not any(call.tool == fault.tool for call in hits):
            if any(call.tool == fault.tool and fault.covers(call.args) for call in trial.calls):
                return f"{fault.kind} cannot spoil the result of {fault.tool} in a way that shows"
            if not hits:
                return f"the reference never makes a call that {fault.kind} on {fault.tool} hits"
    return None


def _leaked_answer(task: Task, trial: AuditEpisode | None, tools: Tools) -> str | None:
    """Neither an echo of an argument, nor what is said on top of a write, is an answer."""
    given = scalars([call.args for call in trial.calls]) if trial else set()
    writes = any(s.tool in tools and tools[s.tool].writes for s in call_steps(task.plan or ()))
    said = set() if writes or "state" in task.expect else scalars(task.expect.get("says")) - given
    for wanted in (scalars(task.expect.get("answer")), said):
        if wanted and all(mentions(task.prompt, item) for item in wanted):
            return f"the prompt already states {', '.join(sorted(map(brief, wanted)))}"
    return None
