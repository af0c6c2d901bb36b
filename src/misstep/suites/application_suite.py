"""A suite file that names an application, whose tools are known only by running it."""

import dataclasses
from collections.abc import Collection, Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from misstep.agents import agent_traits
from misstep.agents.base import AgentFactory
from misstep.agents.programs import load_program
from misstep.agents.reference import run_idle, run_reference
from misstep.applications.agents import run_application, through_application
from misstep.applications.catalogue import NamedTools, ToolCatalogue
from misstep.applications.command_line import from_working_folder, is_program
from misstep.applications.discovery import TaskStart, discover, explore
from misstep.applications.doubts import (
    doubt_about_error,
    doubt_about_extra_call,
    doubt_about_failure,
)
from misstep.applications.world import LIVE, Application, ApplicationSource
from misstep.core.chat import Models
from misstep.core.errors import BrokenTask, DocumentError, InputError
from misstep.core.records import Episode, calls_in
from misstep.core.settings import Settings, with_own_models
from misstep.core.task import Task
from misstep.core.validation import as_list
from misstep.core.world import Tools, ToolSource, WorldKind
from misstep.episodes.suite import CLEAN_STOPS, EpisodeStates
from misstep.features.unfamiliar import tool_changes
from misstep.files.documents import Document, DocumentItem
from misstep.grading.context import CheckContext, Grade
from misstep.grading.reference import closest_route
from misstep.suites.suite_file import FileSuite, SuiteInput
from misstep.suites.world_key import build_guard, load_hooks, parse_world
from misstep.worlds.resources.base import Resource
from misstep.worlds.resources.combined import CombinedResource
from misstep.worlds.resources.hooks import HookedResource

# How long an application may be silent while Misstep plays its model: the time limit, within these.
MIN_SILENT_SECONDS = 20.0  # the first start imports its libraries
MAX_SILENT_SECONDS = 120.0
MAX_PLANS_FOR_A_TOOL = 4  # that are run to see it work once


class ApplicationSuite(FileSuite):
    """A suite whose agent brings its own tools.

    Its tasks are parsed on loading, when any tool's name will do, and again against the tools that
    `discover_tools` finds.
    """

    source: ApplicationSource

    def __init__(self, document: Document, settings: Settings) -> None:
        self._settings, self._has_discovered = settings, False
        self._is_complete = False  # every tool that the suite names has been seen
        super().__init__(document, settings.options)
        self.source.catalogue.uncompared = tuple(
            rule for rule in self.compare if rule.how == "any" and len(rule.path) == 1
        )

    def _read_source(self, top: SuiteInput, folder: Path) -> tuple[ToolSource, str]:
        if top.tools or top.toolsets:
            raise DocumentError(
                ("agent",),
                "an `agent` brings its own tools, so remove `tools`. To run an agent on the "
                "suite's tools, remove `agent`, and name it with --agent",
            )
        settings, world = self._settings, parse_world(top.world)
        self.application = (
            settings.agent
            if is_program(settings.agent)
            else from_working_folder(top.agent or "", folder)
        )
        kind: WorldKind = "forkable" if self.resources or top.world == "forkable" else "live"
        resource: Resource = self.resources or CombinedResource([])
        if world.has_hooks:
            kind, resource = "resettable", HookedResource(load_hooks(world, folder))
        self._shows_writes = bool(self.resources or world.has_hooks)
        self._can_tell_writes = self._shows_writes or bool(world.writes)
        guard, self.model_variables = build_guard(top.world, folder), as_list(world.model_env)
        application = Application(
            program=load_program(self.application),
            resource=resource,
            allowed=guard.allowed if guard else None,
            model_variables=self.model_variables,
            instructions=self.instructions_for,
            settings=with_own_models(settings),
            patience=min(max(settings.time_limit, MIN_SILENT_SECONDS), MAX_SILENT_SECONDS),
        )
        catalogue = ToolCatalogue(as_list(world.read_only), as_list(world.writes))
        return ApplicationSource(application, catalogue, kind), ""

    def _read_tasks(self, top: SuiteInput, document: Document, tools: Tools) -> None:
        self._top, self._document, self._parsed_with = top, document, tools
        named = NamedTools(self.source.catalogue, self._is_complete)
        super()._read_tasks(top, document, named)
        self.source.catalogue.named = list(named.names)
        if named.has_writes_rule and not self._can_tell_writes:
            raise InputError(
                f"{document.path}: a rule is about the tools that write, and no world shows which "
                "those are; name them in the rule, or under `world.writes`"
            )

    def _add(self, item: DocumentItem, name: str) -> None:
        if isinstance(item.data, dict) and "tools" in item.data:
            place = item.document.place((*item.at, "tools"))
            raise InputError(f"{place}: task {name}: an application chooses its own tools")
        super()._add(item, name)

    def task(self, task_id: str) -> Task:
        if self._parsed_with is not self.source.tools:  # a rule may now cover more of them
            self._parsed_with = self.source.tools
            self._use_tools(self._top, self._document, NamedTools(self.source.catalogue, False))
        return super().task(task_id)

    @property
    def application_prompts(self) -> Collection[str]:
        return self.source.catalogue.prompts

    # Running

    def with_defaults(self, settings: Settings) -> Settings:
        if settings.agent == Settings.agent:
            settings = dataclasses.replace(settings, agent=self.application or "")
        return with_own_models(super().with_defaults(settings))

    def agent_factory(self, settings: Settings) -> AgentFactory:
        if settings.pool != "task" or tool_changes(settings):
            raise InputError("an application chooses its own tools; drop --pool and -o unfamiliar")
        if is_program(settings.agent):
            return lambda *_: nullcontext(run_application)
        if not (traits := agent_traits(settings.agent)).is_baseline:
            raise InputError(
                f"--agent {settings.agent} cannot run {self.name}, whose tools are its "
                "application's; use python:FILE:FUNCTION, command:LINE, reference or idle"
            )
        baseline = run_reference if traits.sees_plan else run_idle
        return lambda *_: nullcontext(through_application(baseline))

    async def prepare(self, ids: Sequence[str], settings: Settings, models: Models) -> None:
        await self.discover_tools()
        if (reason := self.source.why_not_driven) and agent_traits(settings.agent).is_baseline:
            raise InputError(f"--agent {settings.agent} cannot run: {reason}")
        await super().prepare(ids, settings, models)

    async def discover_tools(self) -> None:
        if self._has_discovered or not self.fingerprints:
            return
        self._has_discovered, source, catalogue = True, self.source, self.source.catalogue
        if source.kind != "live":
            tasks = [*self._covering(set(self.fingerprints))]
            tasks = tasks or [self.task(next(iter(self.fingerprints)))]
            obstacle = await discover(source, self._starts(tasks), self._starts_using)
            self._is_complete = not obstacle
            if obstacle and not all(map(catalogue.offered.issuperset, self._by_plans_tools)):
                source.stop_driving(obstacle)
        if not self._is_complete:
            catalogue.add_names(catalogue.named)
        self._read_tasks(self._top, self._document, source.tools)

    async def explore(self) -> None:
        """Discover the tools that no task names as well, such as those behind a hand-off."""
        await self.discover_tools()
        self._has_discovered = True
        if self.source.kind != "live":
            await explore(self.source, *self._starts([Task(id="")]))
            self._is_complete = self._is_complete or not self.source.catalogue.unseen
            self._read_tasks(self._top, self._document, self.source.tools)

    def _starts(self, tasks: Iterable[Task]) -> list[TaskStart]:
        return [partial(self.start, task, self._settings.seed) for task in tasks]

    def _starts_using(self, tool: str) -> list[TaskStart]:
        """Return the starts of a few tasks whose plans call this tool."""
        names = (n for tools, names in self._by_plans_tools.items() if tool in tools for n in names)
        return self._starts(map(self.task, islice(names, MAX_PLANS_FOR_A_TOOL)))

    def closing_notes(self) -> list[str]:
        catalogue = self.source.catalogue
        unseen = ", ".join(catalogue.unseen)
        if not (unseen and catalogue.has_used_proxy):
            return super().closing_notes()
        note = f"The suite names {unseen}, which the application was never seen to offer."
        return [*super().closing_notes(), note]

    # Grading

    def context_without_route(
        self,
        task: Task,
        episode: Episode,
        states: EpisodeStates,
        settings: Settings,
        models: Models,
    ) -> CheckContext:
        self.source.catalogue.add_bookkeeping(episode.bookkeeping or ())
        context = super().context_without_route(task, episode, states, settings, models)
        context.compare += self.source.catalogue.bookkeeping
        if self.source.why_not_driven != LIVE:
            context.why_live = "the application could not be driven through the plan"
        return context

    async def check_context(
        self,
        task: Task,
        episode: Episode,
        states: EpisodeStates,
        settings: Settings,
        models: Models,
    ) -> CheckContext:
        task = self._with_current_rules(task, episode)
        try:
            return await super().check_context(task, episode, states, settings, models)
        except BrokenTask:
            if episode.stop in CLEAN_STOPS or task.plan is None:
                raise
        # What crashed or hung the episode did the same to the reference. It has failed either way.
        context = self.context_without_route(task, episode, states, settings, models)
        context.kind = "live"
        context.route = await closest_route(task.plan, context, partial(self.open, task, 0))
        return context

    def _with_current_rules(self, task: Task, episode: Episode) -> Task:
        """Return the task with rules that cover the tools which only this episode has shown."""
        for _, call in calls_in(episode.events):
            if call.changes:
                self.source.catalogue.add_names([call.tool])
                self.source.catalogue.add_effect(call.tool, has_changed_state=True)
        if "rules" not in task.expect or task.id not in self.fingerprints:
            return task
        return replace(task, expect={**task.expect, "rules": self.task(task.id).expect["rules"]})

    async def grade(self, context: CheckContext) -> Grade:
        grade, doubt = await super().grade(context), None
        if grade.checks.get("calls"):
            doubt = doubt_about_failure(context)
        elif context.route and "calls" in grade.checks:
            catalogue = self.source.catalogue
            is_known = catalogue.is_known if self._shows_writes else catalogue.is_declared
            doubt = doubt_about_error(context.route, is_known)
            if not self._shows_writes:
                doubt = doubt or doubt_about_extra_call(context.route, context, catalogue)
        if doubt:
            grade.checks["calls"] = None
            with context.readings.tracking("calls"):
                context.readings.doubt(doubt)
        return grade
