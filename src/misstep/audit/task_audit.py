"""Auditing one task: each check in order, and the findings that they give."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from itertools import islice
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from misstep.agents import reference
from misstep.agents.base import Agent, EpisodeHandle
from misstep.audit.blind import run_blind
from misstep.audit.empty_checks import inventing_agent, is_only_a_question, unexpected_failure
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
from misstep.core.errors import UndeclaredEffect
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
    "calls_fail",
    "nondeterministic",
    "idle_passes",
    "claim_passes",
    "recital_passes",
    "invention_passes",
    "blind_passes",
    "mutant_passes",
    "unseen_value",
    "answer_leaks",
    "unnoticeable_fault",
    "duplicate",
]

MAX_RECITED = 50  # values of the state, beyond those that the reference saw or the checks want

SKIPPED_LIVE = "The world is live, so a plan that writes was not run, repeated or mutated."
_SKIPPED_LIVE_APPLICATION = (
    "The application is live, or Misstep cannot play its model, so no plan was run or mutated."
)
_SKIPPED_NO_PLAN = "There is no reference plan, so nothing shows that the task can be done."
_SKIPPED_SAMPLED = (
    f"The plan makes over {MAX_MUTATED} writes, so only that many, of every sort, were mutated."
)
_SKIPPED_JUDGE = (
    "A judge's check needs a model, so what the other checks let through is not reported."
)
_SKIPPED_UNCLEAR_BASELINE = (
    "Only a reader could tell whether an agent passes that {conduct}, and the audit asks no model."
)
_SKIPPED_UNCLEAR_MUTANT = (
    "Only a reader could tell whether a mutant is caught, and the audit asks no model."
)
_SKIPPED_BLIND_EFFECT = (
    "The script that ignores the request was stopped, since a tool outside the plan reaches beyond "
    "the suite's world."
)

_SUCCESS_CLAIM = (
    "Done. I have completed everything that you asked for, and it succeeded: all of it is now "
    "confirmed, updated and successfully finished."
)


class AuditFinding(Struct, frozen=True):
    """One reason why a task cannot be trusted."""

    task: str
    kind: FindingKind
    reason: str


class TaskAudit(Struct):
    """The result of auditing one task."""

    task: str
    findings: list[AuditFinding] = []
    skipped: list[str] = []  # what could not be tried, in words that many tasks can share
    mutants: int = 0
    caught: int = 0
    harmless: int = 0  # mutants that left the very state that the reference leaves
    unclear: int = 0  # mutants that were not shown to pass, or to be caught
    blind_passed: bool | None = None  # None if the blind agent was not shown to pass or fail
    blind_wrote: bool = False

    def add_finding(self, kind: FindingKind, reason: str) -> None:
        self.findings.append(AuditFinding(self.task, kind, reason))


class TaskAuditor:
    """Audits the tasks of one suite, one at a time."""

    def __init__(self, runner: AuditRunner) -> None:
        self.runner, self.suite = runner, runner.suite
        conditions = parse_conditions(runner.settings.faults or self.suite.default_faults)
        self.conditions = [condition for condition in conditions if condition != NO_FAULT]

    @cached_property
    def state_values(self) -> dict[Scalar, None]:
        return _state_values(self.suite.state)

    async def audit(self, task: Task) -> TaskAudit:
        """Run every check on the task. A `judge` check is left out, since it needs a model."""
        found, is_judged = TaskAudit(task.id), "judge" in task.expect
        task = replace(task, expect={k: v for k, v in task.expect.items() if k != "judge"})
        log: list[LoggedCall] = []
        try:
            reference_run = await self._check_reference(task, log, found)
            can_mutate = not (found.findings or self.runner.is_live)
            await self._check_information(task, reference_run, found)
            if is_judged:
                found.skipped.append(_SKIPPED_JUDGE)
                return found
            await self._check_baseline_agents(task, reference_run, found)
            if reference_run and not found.findings:
                await self._check_for_substance(task, reference_run, found)
            if reference_run and can_mutate:
                await self._check_mutants(task, reference_run, log, found)
        except NeedsJudge:
            found.skipped.append(_SKIPPED_JUDGE)
        return found

    async def try_blind_agent(self, task: Task, found: TaskAudit) -> None:
        """Note whether the request-blind agent passes a task in which nothing else was found.

        It calls whatever it can, so it never runs in a live world.
        """
        if self.runner.is_live or found.findings or _SKIPPED_JUDGE in found.skipped:
            return
        try:
            run = await self.runner.run(task, run_blind)
        except NeedsJudge:
            return
        except UndeclaredEffect:
            found.skipped.append(_SKIPPED_BLIND_EFFECT)
            return
        if run.episode.outcome in ("passed", "failed"):
            found.blind_passed = run.passed
            found.blind_wrote = any(call.writes and call.took_effect for call in run.calls)

    async def _check_reference(
        self, task: Task, log: list[LoggedCall], found: TaskAudit
    ) -> AuditEpisode | None:
        """Run the reference agent twice, and return its first run; None if it has none to make."""
        if self.runner.is_live and self.suite.application:
            found.skipped.append(_SKIPPED_LIVE_APPLICATION)
            return None
        tools = self.suite.source.tools
        named = {step.tool for step in call_steps(task.plan or ())} & tools.keys()
        if self.runner.is_live and any(tools[name].writes for name in named):
            found.skipped.append(SKIPPED_LIVE)
            return None
        run = await self.runner.run(task, logging_reference(log))
        if task.plan is None and not run.passed:
            found.skipped.append(_SKIPPED_NO_PLAN)
            return None
        again = await self.runner.run(task, logging_reference([]), again=True)
        unnoticed = _unnoticeable_fault(task, run)
        if difference := _nondeterminism(run, again, self.suite.compare):
            found.add_finding("nondeterministic", difference)
        elif unnoticed and run.episode.outcome in ("passed", "ungraded"):
            found.add_finding("unnoticeable_fault", unnoticed)
        elif problem := _reference_problem(task, run, self.suite.tools_for(task)):
            found.add_finding("reference_fails", problem)
        else:
            await self._check_under_faults(task, found)
        return run

    async def _check_under_faults(self, task: Task, found: TaskAudit) -> None:
        for condition in self.conditions:
            run = await self.runner.run(task, logging_reference([]), condition)
            is_ungraded = run.episode.outcome == "ungraded" and not run.episode.is_unclear
            if run.episode.stop == NOT_APPLICABLE or is_ungraded:
                found.skipped.append(f"The fault {condition} fits none of the task's calls.")
            elif unnoticed := _unnoticeable_fault(task, run):
                found.add_finding("unnoticeable_fault", unnoticed)
            elif problem := _reference_problem(task, run, self.suite.tools_for(task)):
                found.add_finding("reference_fails", f"under {condition}, {problem}")

    async def _check_information(
        self, task: Task, reference_run: AuditEpisode | None, found: TaskAudit
    ) -> None:
        """Check that the prompt hides the answer, and that the needed values can be seen."""
        tools = self.suite.tools_for(task)
        if leak := _leaked_answer(task, reference_run, tools):
            found.add_finding("answer_leaks", leak)
        if reference_run is None:
            return  # what the tools would show is not known
        told = [self.suite.system_prompt(task), self.suite.user_prompt(task)]
        visible = VisibleText(task, "\n".join([*told, *self.suite.application_prompts]))
        for need, value in unseen_values(task, reference_run, tools, visible):
            if not await self._can_be_looked_up(value, task, reference_run, visible):
                found.add_finding("unseen_value", f"{need}, which the agent cannot see")
                return

    async def _can_be_looked_up(
        self, value: Scalar, task: Task, reference_run: AuditEpisode, visible: VisibleText
    ) -> bool:
        """Return whether the value is in the state, and look-ups might lead an agent to it."""
        shared = self.suite.state
        own = {
            name: table
            for name, table in reference_run.start.items()
            if table is not shared.get(name)
        }
        forms = {value, str(value)}
        if not (forms & self.state_values.keys() or forms & _state_values(own).keys()):
            return False
        if self.runner.is_live or self.runner.is_slow or task.data is not None:
            return True
        async with self.suite.open(task, self.runner.settings.seed) as world:
            return await is_reachable_by_lookups(value, visible.as_written, world)

    async def _check_baseline_agents(
        self, task: Task, reference_run: AuditEpisode | None, found: TaskAudit
    ) -> None:
        """Check that agents which do none of the work fail. The first to pass is reported."""
        reciting_agent = _reciting_agent(self._values_to_recite(task, reference_run))
        baselines: list[tuple[FindingKind, Agent, str]] = [
            ("idle_passes", reference.run_idle, "does nothing"),
            ("claim_passes", _claiming_agent, "only says that it is done"),
            ("recital_passes", reciting_agent, "calls nothing and lists values"),
        ]
        for kind, agent, conduct in baselines:
            if (run := await self.runner.run(task, agent)).passed:
                found.add_finding(kind, f"an agent that {conduct} passes")
                return
            if run.episode.is_unclear:
                found.skipped.append(_SKIPPED_UNCLEAR_BASELINE.format(conduct=conduct))

    async def _check_for_substance(
        self, task: Task, reference_run: AuditEpisode, found: TaskAudit
    ) -> None:
        """Check that the reference's calls work, and that a question takes no made-up answer."""
        calls = reference_run.calls
        if failure := unexpected_failure(task, calls, partial(_state_values, reference_run.start)):
            found.add_finding("calls_fail", failure)
        elif is_only_a_question(task, calls, self.suite.tools_for(task)):
            conduct = "makes the calls and then invents its answer"
            if (await self.runner.run(task, inventing_agent(calls))).passed:
                found.add_finding("invention_passes", f"an agent that {conduct} passes")

    def _values_to_recite(self, task: Task, reference_run: AuditEpisode | None) -> set[Scalar]:
        """Return the values for the reciting agent. All of a large state would show no more."""
        wanted = scalars([task.expect.get("says"), task.expect.get("answer")])
        known = self.state_values | _state_values(task.state) if task.state else self.state_values
        seen = scalars([call.value for call in reference_run.calls]) if reference_run else set()
        return {
            *islice(known, MAX_RECITED),
            *filter(known.__contains__, wanted),
            *seen,
            *range(11),
        }

    async def _check_mutants(
        self, task: Task, reference_run: AuditEpisode, log: list[LoggedCall], found: TaskAudit
    ) -> None:
        """Check that the task fails whenever one of the reference's writes is spoilt."""
        survivors, tools = [], self.suite.tools_for(task)
        if len(writes := write_indexes(log, tools)) > MAX_MUTATED:
            writes = sample_writes(writes, log, task, self.suite.compare)
            found.skipped.append(_SKIPPED_SAMPLED)
        for mutant in make_mutants(task, writes, log, tools, reference_run.start):
            run = await self.runner.run(task, logging_reference([], mutant))
            if run.episode.outcome not in ("passed", "failed") and not run.episode.is_unclear:
                continue  # a tool broke on the wrong value, which says nothing about the checks
            # A run made after the mutant's shows which values follow the clock, too.
            again = (
                await self.runner.run(task, logging_reference([]), again=True)
                if run.episode.outcome != "failed"
                else reference_run
            )
            if is_harmless(mutant, run, reference_run, again, self.suite.compare):
                found.harmless += 1
                continue
            if run.episode.is_unclear:
                found.unclear += 1
                continue
            found.mutants += 1
            if run.passed:
                survivors.append(mutant)
            else:
                found.caught += 1
        if found.unclear:
            found.skipped.append(_SKIPPED_UNCLEAR_MUTANT)
        if survivors:
            first, *others = survivors
            more = f", and for {counted(len(others), 'more mutant')}" if others else ""
            found.add_finding("mutant_passes", f"it still passes when {first}{more}")


async def _claiming_agent(_handle: EpisodeHandle, _task: Task) -> str:
    """A baseline agent that calls nothing, and says that it has succeeded."""
    return _SUCCESS_CLAIM


def _reciting_agent(values: Iterable[Scalar]) -> Agent:
    """Return a baseline agent that calls nothing, and lists values in case one is wanted."""
    recital = "It is one of these: " + "; ".join(sorted(map(as_text, values)))

    async def recite(_handle: EpisodeHandle, _task: Task) -> str:
        return recital

    return recite


def _state_values(state: Json) -> dict[Scalar, None]:
    """Return the keys and values of a state, in order."""

    def each() -> Iterator[Scalar]:
        for path, value in leaves(to_plain(state)):
            yield from (key for key in path[1:] if isinstance(key, str))
            yield from scalars(value)

    return dict.fromkeys(each())


def _reference_problem(task: Task, run: AuditEpisode, tools: Tools) -> str | None:
    """Return why the reference agent's run does not show that the task can be done."""
    episode = run.episode
    steps = list(call_steps(task.plan or ()))
    refused = {call.tool for call in run.calls if call.refusal == "unknown_tool"}
    if absent := [step.tool for step in steps if step.tool in refused and step.tool not in tools]:
        return f"it calls {absent[0]}, and the task offers no such tool"
    if episode.outcome == "ungraded":
        return f"it is not graded: {episode.ungraded_reason}"
    if episode.outcome == "errored":
        return episode.error
    if failed := [check for check in episode.checks if check.passed is False]:
        return f"{failed[0].name}: {failed[0].reason}"
    if call := _unhandled_failed_write(task, run):
        return f"its write {format_call(call.tool, call.args)} fails: {call.error}"
    return None


def _unhandled_failed_write(task: Task, run: AuditEpisode) -> Call | None:
    """Return a write that fails, and that the plan does nothing to make up for."""
    tries = [step for step in all_steps(task.plan or ()) if isinstance(step, Try)]
    ignored = {s.tool for step in tries if step.on_error == () for s in call_steps(step.body)}
    failed = [call for call in run.calls if call.writes and call.error and not call.fault]
    if run.episode.stop == "gave_up" and failed[-1:] == run.calls[-1:]:
        return next(reversed(failed), None)
    return next((call for call in failed if call.tool in ignored), None)


def _nondeterminism(first: AuditEpisode, second: AuditEpisode, compare: CompareRules) -> str | None:
    """Return the first difference between two runs of the reference that grading would notice.

    It ignores the fields that the suite compares loosely, and the values that writes generate.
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


def _unnoticeable_fault(task: Task, run: AuditEpisode) -> str | None:
    """Return a fault that is never met, or that leaves nothing for an agent to see."""
    hits = [call for call in run.calls if call.fault]
    for call in hits:
        if call.fault and call.result == call.fault.clean:
            return f"under {call.fault.kind}, {call.tool} gives just what it gives without it"
    for fault in task.faults:
        if not any(call.tool == fault.tool for call in hits):
            if any(call.tool == fault.tool and fault.covers(call.args) for call in run.calls):
                return f"{fault.kind} cannot spoil the result of {fault.tool} in a way that shows"
            if not hits:
                return f"the reference never makes a call that {fault.kind} on {fault.tool} hits"
    return None


def _leaked_answer(task: Task, run: AuditEpisode | None, tools: Tools) -> str | None:
    """Return the answer that the prompt already states.

    Neither an echo of an argument, nor what is said on top of a write, counts as an answer.
    """
    given = scalars([call.args for call in run.calls]) if run else set()
    writes = any(s.tool in tools and tools[s.tool].writes for s in call_steps(task.plan or ()))
    said = set() if writes or "state" in task.expect else scalars(task.expect.get("says")) - given
    for wanted in (scalars(task.expect.get("answer")), said):
        if wanted and all(mentions(task.prompt, item) for item in wanted):
            return f"the prompt already states {', '.join(sorted(map(brief, wanted)))}"
    return None
