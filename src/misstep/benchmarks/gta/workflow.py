"""`gta/workflow`: long tasks, played on the user's tools and judged on what they deliver."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from misstep.benchmarks.gta.base import GtaSuite, add_tool_sr
from misstep.benchmarks.gta.binding import BoundTools
from misstep.benchmarks.gta.catalogue import WORKFLOW_TOOLS
from misstep.benchmarks.gta.data import TOOLS_FILE, Archive, WorkflowEntry, read_entries, read_tools
from misstep.benchmarks.gta.judging import Rubric, as_tree, judge
from misstep.core.chat import Models
from misstep.core.errors import InputError
from misstep.core.options import choice, switch
from misstep.core.settings import Settings
from misstep.core.tasks import Task
from misstep.core.values import digest
from misstep.core.world import Tools, World
from misstep.episodes.suite import Fingerprint
from misstep.grading.evidence import Evidence, Grade


class Workflow(GtaSuite):
    archive = Archive("gta_workflow_dataset", "end.json")
    instructions = (
        "Carry out the request with the tools on offer, and make every file that it asks for. "
        "Close with a short account of what you delivered. The user cannot answer questions."
    )

    def __init__(self, name: str, settings: Settings) -> None:
        super().__init__(name, settings, ("tools", "unbound", "office"))
        self._office = switch(settings, "office", default=True)
        self._omits = choice(settings, "unbound", ("skip", "omit")) == "omit"

    @cached_property
    def _needs_no_data(self) -> bool:
        """An eval pack brings its own tasks, and its `--data` is the folder of its files."""
        data = self.settings.data
        has_tasks = data and self.archive.layout.find(Path(data).expanduser())
        return self.settings.agent == "imported" and not has_tasks

    @cached_property
    def _entries(self) -> dict[str, WorkflowEntry]:
        if self._needs_no_data:
            return {}
        return read_entries(self.folder, self.archive.tasks, WorkflowEntry)

    @cached_property
    def _described(self) -> Tools:
        if self._needs_no_data or not self.folder.glob(TOOLS_FILE):
            return {}
        return read_tools(self.folder)

    @cached_property
    def source(self) -> BoundTools:  # type: ignore[override]
        return BoundTools(self.settings.options.get("tools"), self._described)

    @cached_property
    def fingerprints(self) -> Mapping[str, Fingerprint]:
        shared = [self.instructions, self.source.fingerprint]
        return {
            key: Fingerprint(digest([e.dialogs[0], e.files, shared]), digest(e.sub_tasks))
            for key, e in self._entries.items()
        }

    def task(self, task_id: str) -> Task:
        entry = self._entries[task_id]
        rubric = Rubric(entry.dialogs[0].text, as_tree(entry.sub_tasks), entry.tool_names)
        tags = {"unbound": "omitted"} if self._omits else {}
        return replace(self.request(task_id, entry), data=rubric, tags=tags)

    def _needed(self, task_id: str) -> Sequence[str]:
        return () if self._omits else self._entries[task_id].tool_names or WORKFLOW_TOOLS

    async def prepare(self, ids: Sequence[str], settings: Settings, models: Models) -> None:
        if settings.agent == "reference":
            raise InputError(f"{self.name} has no reference solutions for that agent to follow")
        advice = "; -o unbound=omit runs with only those that are bound"
        self.source.require_some([self._needed(key) for key in ids], advice)
        self.source.require_files()
        self.check_inputs({key: self._entries[key] for key in ids})
        await models.get("judge")

    def tools_for(self, task: Task) -> Tools:
        return self._described

    def open(self, task: Task, seed: int) -> AbstractAsyncContextManager[World]:
        return self.source.open(self.start(task, seed), self._needed(task.id), WORKFLOW_TOOLS)

    async def grade(self, evidence: Evidence) -> Grade:
        grade = await judge(evidence, self._office)
        add_tool_sr(grade, evidence.calls.values())
        return grade
