"""What the three ways to run GTA have in common."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from misstep.benchmarks.gta.data import Archive, Entry, input_paths, prompt_of, viewable_inputs
from misstep.benchmarks.gta.files import file_inside
from misstep.core.options import switch
from misstep.core.records import Call
from misstep.core.settings import Settings
from misstep.core.tasks import Task
from misstep.episodes.suite import Suite, check_options
from misstep.grading.evidence import Grade
from misstep.suites.published.folder import DataFolder
from misstep.suites.published.grades import add_share


class GtaSuite(Suite):
    archive: Archive

    def __init__(self, name: str, settings: Settings, options: Sequence[str]) -> None:
        check_options(settings, ("attach", *options))
        self.name, self.settings = name, settings
        is_blind = settings.model == "local" and ":" not in settings.agent  # it reads only text
        self.attaches = switch(settings, "attach", default=not is_blind)

    @cached_property
    def folder(self) -> DataFolder:
        return self.archive.folder(self.settings)

    def request(self, task_id: str, entry: Entry) -> Task:
        """The task as the agent meets it: the user's words and files."""
        paths = input_paths(entry, self.folder.root, task_id)
        files = viewable_inputs(paths, self.folder.root) if self.attaches else ()
        return Task(id=task_id, prompt=prompt_of(entry, paths), attachments=files)

    def check_inputs(self, entries: Mapping[str, Entry], needed: bool = True) -> None:
        """No path may leave the folder, and the files must be there if anything will read them."""
        for key, entry in entries.items():
            for name in input_paths(entry, self.folder.root, key):
                if needed and not file_inside(self.folder.root, name):
                    raise self.folder.unusable("", f"lacks a file: task {key} needs {name}")


def add_tool_sr(grade: Grade, calls: Iterable[Call]) -> None:
    worked = [call.error is None for call in calls]
    add_share(grade, "gta.tool_sr", sum(worked), len(worked))
