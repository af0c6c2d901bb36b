"""The base class of GTA's suites, and `gta/workflow`. `gta/atomic` is in `atomic.py`."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from misstep.agents import agent_traits
from misstep.benchmarks.data import DataFolder
from misstep.benchmarks.grades import add_pooled_metric
from misstep.benchmarks.gta import GtaOptions
from misstep.benchmarks.gta.data import (
    TOOLS_FILE,
    WORKFLOW_TOOLS,
    GtaRelease,
    GtaTask,
    WorkflowTask,
    file_inside,
    input_paths,
    prompt_of,
    read_entries,
    read_tools,
    viewable_inputs,
)
from misstep.benchmarks.gta.office import NEEDS_EXTRA, has_office_extra
from misstep.benchmarks.gta.scoring import WorkflowRubric, as_tree, grade_deliverables
from misstep.benchmarks.gta.world import BoundTools
from misstep.core.chat import Models
from misstep.core.errors import InputError
from misstep.core.records import Call
from misstep.core.settings import Settings
from misstep.core.task import Task
from misstep.core.values import digest
from misstep.core.world import Tools, World, WorldStart
from misstep.episodes.suite import Fingerprint, Suite
from misstep.grading.context import CheckContext, Grade
from misstep.worlds.file_types import AttachOptions


class GtaSuite(Suite):
    """What all three suites share: the data folder, and a task's request and files."""

    release: GtaRelease
    unused_options: tuple[str, ...]  # the keys of `GtaOptions` that it refuses

    def __init__(self, name: str, settings: Settings) -> None:
        for key in self.unused_options:
            if key in settings.options:
                raise InputError(f"-o {key} is no option of {name}, in this mode")
        self.name, self.settings = name, settings
        self.options = GtaOptions.of(settings.options)
        # The embedded model reads only text.
        is_blind = settings.model == "local" and not agent_traits(settings.agent).may_bring_model
        attach = AttachOptions.of(settings.options).attach
        self.attaches = not is_blind if attach is None else attach

    @cached_property
    def folder(self) -> DataFolder:
        return self.release.folder(self.settings)

    def request(self, task_id: str, entry: GtaTask) -> Task:
        """Return the task as the agent gets it: the user's words and files."""
        paths = input_paths(entry, self.folder.root, task_id)
        files = viewable_inputs(paths, self.folder.root) if self.attaches else ()
        return Task(id=task_id, prompt=prompt_of(entry, paths), attachments=files)

    def start_with_files(self, task: Task, seed: int, entry: GtaTask) -> WorldStart:
        """Return the task's start. A file goes by its full path, the data's, or its name."""
        paths = input_paths(entry, self.folder.root, task.id)
        files = {path.name: path for path in paths.values()} | paths
        files |= {str(path): path for path in paths.values()}
        return replace(self.start(task, seed), files=dict(files))

    def check_inputs(self, entries: Mapping[str, GtaTask], needed: bool = True) -> None:
        """Refuse an input path that leaves the folder, or, if it is `needed`, a missing file."""
        for key, entry in entries.items():
            for name in input_paths(entry, self.folder.root, key):
                if needed and not file_inside(self.folder.root, name):
                    raise self.folder.unusable("", f"lacks a file: task {key} needs {name}")


class GtaWorkflowSuite(GtaSuite):
    """`gta/workflow`: long tasks, done with the user's tools and judged on the files delivered."""

    release = GtaRelease("gta_workflow_dataset", "end.json", ("gta_dataset_v2",))
    unused_options = ("similarity",)
    instructions = (
        "Carry out the request with the tools on offer, and make every file that it asks for. "
        "Close with a short account of what you delivered. The user cannot answer questions."
    )

    @cached_property
    def _needs_no_data(self) -> bool:
        """Whether an eval pack is being graded: it has its tasks, and `--data` has its files."""
        data = self.settings.data
        has_tasks = data and self.release.layout.find(Path(data).expanduser())
        return agent_traits(self.settings.agent).is_imported and not has_tasks

    @cached_property
    def _entries(self) -> dict[str, WorkflowTask]:
        if self._needs_no_data:
            return {}
        return read_entries(self.folder, self.release.tasks, WorkflowTask)

    @cached_property
    def _tool_specs(self) -> Tools:
        if self._needs_no_data or not self.folder.glob(TOOLS_FILE):
            return {}
        return read_tools(self.folder)

    @cached_property
    def source(self) -> BoundTools:  # type: ignore[override]
        return BoundTools(self.options.tools, self._tool_specs)

    @cached_property
    def fingerprints(self) -> Mapping[str, Fingerprint]:
        shared = [self.instructions, self.source.fingerprint]
        return {
            key: Fingerprint(digest([e.dialogs[0], e.files, shared]), digest(e.sub_tasks))
            for key, e in self._entries.items()
        }

    def task(self, task_id: str) -> Task:
        entry = self._entries[task_id]
        rubric = WorkflowRubric(entry.dialogs[0].text, as_tree(entry.sub_tasks), entry.tool_names)
        tags = {"unbound": "omitted"} if self.options.unbound == "omit" else {}
        return replace(self.request(task_id, entry), data=rubric, tags=tags)

    def id_of(self, request: str) -> str | None:
        """Return the id of the one task that has this request, perhaps after a list of tools."""
        found = [key for key, e in self._entries.items() if request.endswith(e.dialogs[0].text)]
        return found[0] if len(found) == 1 else None

    def _needed_tools(self, task_id: str) -> Sequence[str]:
        if self.options.unbound == "omit":
            return ()
        return self._entries[task_id].tool_names or WORKFLOW_TOOLS

    async def prepare(self, ids: Sequence[str], settings: Settings, models: Models) -> None:
        if agent_traits(settings.agent).sees_plan:
            raise InputError(f"{self.name} has no reference solutions for that agent to follow")
        advice = "; -o unbound=omit runs with only those that are bound"
        self.source.require_some([self._needed_tools(key) for key in ids], advice)
        self.source.require_files()
        makes_office = {"DocxFileGenerator", "PptxFileGenerator"} & self.source.tools.keys()
        if makes_office and self.options.office and not has_office_extra():
            raise InputError(NEEDS_EXTRA)
        self.check_inputs({key: self._entries[key] for key in ids})
        await models.get("judge")

    def tools_for(self, task: Task) -> Tools:
        return self._tool_specs

    def open(self, task: Task, seed: int) -> AbstractAsyncContextManager[World]:
        start = self.start_with_files(task, seed, self._entries[task.id])
        return self.source.open(start, self._needed_tools(task.id), WORKFLOW_TOOLS)

    async def grade(self, context: CheckContext) -> Grade:
        grade = await grade_deliverables(context, self.options.office)
        add_tool_success_rate(grade, context.calls.values())
        return grade


def add_tool_success_rate(grade: Grade, calls: Iterable[Call]) -> None:
    """Add `gta.tool_sr`: the share of calls that raised no error."""
    worked = [call.error is None for call in calls]
    add_pooled_metric(grade, "gta.tool_sr", sum(worked), len(worked))
