"""What the three ways to run GTA have in common."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from misstep.benchmarks.gta.data import Entry, input_paths, prompt_of, viewable_inputs
from misstep.benchmarks.gta.files import file_inside
from misstep.core.errors import InputError
from misstep.core.options import choice
from misstep.core.records import Call
from misstep.core.settings import Settings
from misstep.core.tasks import Task
from misstep.episodes.suite import Suite, check_options
from misstep.grading.evidence import Grade


class GtaSuite(Suite):
    def __init__(self, name: str, settings: Settings, options: Sequence[str]) -> None:
        check_options(settings, ("attach", *options))
        self.name, self.settings = name, settings
        is_blind = settings.model == "local" and ":" not in settings.agent  # it reads only text
        self.attaches = choice(settings, "attach", ("off", "on") if is_blind else ("on", "off"))

    @abstractmethod
    def main_file(self) -> Path: ...

    @cached_property
    def folder(self) -> Path:
        return self.main_file().parent

    def request(self, task_id: str, entry: Entry) -> Task:
        """The task as the agent meets it: the user's words and files."""
        paths = input_paths(entry, self.folder, task_id)
        files = viewable_inputs(paths, self.folder) if self.attaches == "on" else ()
        return Task(id=task_id, prompt=prompt_of(entry, paths), attachments=files)

    def check_inputs(self, entries: Mapping[str, Entry], needed: bool = True) -> None:
        """No path may leave the folder, and the files must be there if anything will read them."""
        for key, entry in entries.items():
            for name in input_paths(entry, self.folder, key):
                if needed and not file_inside(self.folder, name):
                    raise InputError(f"task {key} needs {name}, which is not in {self.folder}")


def add_share(grade: Grade, name: str, part: float, whole: float) -> None:
    """Add a metric that is pooled over the run: all the parts, over all the wholes."""
    if whole:
        grade.metrics[name], grade.weights[name] = part / whole, float(whole)


def add_tool_sr(grade: Grade, calls: Iterable[Call]) -> None:
    worked = [call.error is None for call in calls]
    add_share(grade, "gta.tool_sr", sum(worked), len(worked))
