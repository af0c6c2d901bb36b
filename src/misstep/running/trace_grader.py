"""Grading one imported trace: against its own reference, a suite's task, or nothing."""

import asyncio
from collections.abc import Iterator
from functools import cache

from misstep.core.chat import Models
from misstep.core.errors import ContextFull, Errored, InputError, unknown
from misstep.core.records import Episode
from misstep.core.settings import Settings
from misstep.core.tasks import Task
from misstep.core.values import counted
from misstep.episodes.suite import Fingerprint, Suite
from misstep.grading.satisfaction import asked_for
from misstep.models.prices import stated_price
from misstep.running.assess import Assessor, clear_grade, mark_ungradable, was_played_out
from misstep.traces.findings import add_findings
from misstep.traces.formats import IMPORTED, Reader, Trace
from misstep.traces.prices import add_costs
from misstep.traces.replay import diverged, replay
from misstep.traces.task_finder import TaskFinder

NO_FINGERPRINT = Fingerprint("", "")

_UNPAIRED = "fit no task by id or by prompt, and went ungraded; --task ID names the task"
_EMPTY = "held no messages or calls; the tracing may be set to leave content out"
_DIVERGED = (
    "had a call that shows no error, yet failed in the replay; the suite's tools or state may "
    "differ from those that were traced"
)


class TraceGrader:
    def __init__(
        self, suite: Suite | None, readers: dict[str, Reader], settings: Settings, models: Models
    ) -> None:
        self.suite, self.readers, self.settings, self.models = suite, readers, settings, models
        self._doubts: dict[str, tuple[str, int]] = {}  # each with its first task, and how many
        self._finder = cache(TaskFinder)
        self._price = stated_price(settings.price) if settings.price else None
        for name in settings.task:
            if suite is None:
                raise InputError("--task names a task of a suite; give that with --suite")
            if name not in suite.fingerprints:
                raise InputError(f"{suite.name}: {unknown('task', name, suite.fingerprints)}")

    def pair(self, trace: Trace) -> None:
        """Give the trace its suite and task, if it has none and one can be found."""
        episode, suite = trace.episode, trace.suite or self.suite
        if suite is None or trace.task is not None:
            trace.suite = suite
            return
        reader = self.readers.get(episode.details[IMPORTED].get("format"))
        if reader and reader.reference:
            trace.suite, trace.task = reader.reference(episode, suite)
        elif name := next(iter(self.settings.task), None) or self._finder(suite).find(episode):
            trace.suite, trace.task, episode.task = suite, suite.task(name), name
        else:
            self._doubt(episode, _UNPAIRED)

    def notes(self) -> Iterator[str]:
        for doubt, (task, number) in self._doubts.items():
            yield f"{counted(number, 'trace')} (first: {task}) {doubt}."

    def _doubt(self, episode: Episode, doubt: str) -> None:
        task, number = self._doubts.get(doubt, (episode.task, 0))
        self._doubts[doubt] = (task, number + 1)

    async def grade(self, trace: Trace) -> None:
        episode = trace.episode
        add_costs(trace, self._price)
        if not episode.events and episode.stop == "finished":
            self._doubt(episode, _EMPTY)
            await self._unreferenced(trace, "it holds no messages or calls")
        elif trace.suite and trace.task:
            await self._against(trace.suite, trace.task, episode)
        elif not was_played_out(episode):
            return
        elif self.suite:
            why = f"no task of {self.suite.name} has its id or its prompt"
            await self._unreferenced(trace, why)
        elif episode.outcome == "ungraded" and "findings" not in episode.metrics:
            await self._unreferenced(trace, "there is no reference to check it against")

    async def _unreferenced(self, trace: Trace, why: str) -> None:
        episode, tools = trace.episode, trace.tools
        clear_grade(episode)
        episode.details["ungraded"] = why
        add_findings(episode, tools)
        try:
            episode.metrics |= await asked_for(episode.events, tools, self.settings, self.models)
        except (Errored, ContextFull) as error:
            mark_ungradable(episode, error)

    async def _against(self, suite: Suite, task: Task, episode: Episode) -> None:
        states, assessor = None, Assessor(suite, self.settings, self.models)
        episode.details.pop("findings", None)
        if episode.details[IMPORTED].get("replay") and was_played_out(episode):
            if suite.source.kind == "live" and "state" in task.expect:
                why = "its task checks the state, and a live world is never replayed"
                trace = Trace(episode=episode, tools=suite.tools_for(task))
                return await self._unreferenced(trace, why)
            try:
                async with asyncio.timeout(self.settings.time_limit):
                    states = await replay(suite, task, episode, self.settings.seed)
            except (Errored, TimeoutError) as error:
                clear_grade(episode)
                mark_ungradable(episode, error)
                assessor.uphold_rules(task, episode)
                return None
            if diverged(episode):
                self._doubt(episode, _DIVERGED)
        return await assessor.assess(task, episode, states)


def fingerprint_of(trace: Trace) -> Fingerprint:
    known = trace.suite.fingerprints if trace.suite and trace.task else {}
    return known.get(trace.episode.task, NO_FINGERPRINT)
