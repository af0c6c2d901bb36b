"""Reading one domain's files from the user's copy of τ²-bench."""

import dataclasses
import tomllib
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import msgspec

from misstep.benchmarks.tau2.domains import DOMAINS
from misstep.benchmarks.tau2.download import DOMAIN_FOLDER, DOWNLOAD, FILES
from misstep.benchmarks.tau2.environment import FAILURES, load_side
from misstep.benchmarks.tau2.extraction import PROMPTS, SCHEMAS
from misstep.benchmarks.tau2.records import TaskRecord
from misstep.core.errors import InputError, unknown
from misstep.core.frozen import Snapshot
from misstep.core.settings import Settings
from misstep.core.values import decode, digest
from misstep.suites.downloads import RemoteFile, data_folder, read_pinned

T = TypeVar("T")

_GUIDELINES = "data/tau2/user_simulator/simulation_guidelines{}.md"
_TELECOM_POLICY = (
    "<main_policy>\n{}\n</main_policy>\n<tech_support_policy>\n{}\n</tech_support_policy>"
)


class _Named(msgspec.Struct):
    id: str


class DomainFiles:
    def __init__(self, name: str, settings: Settings, verify: bool) -> None:
        self.name, self.domain, self.verify = name, DOMAINS[name], verify
        self._part = {"domain": self.domain.name}
        self._own = f"{DOMAIN_FOLDER}/{self.domain.name}/"
        if settings.data:
            settings = dataclasses.replace(settings, data=str(_checkout(Path(settings.data))))
        needs = [path for path in FILES if path.startswith((self._own, "data/tau2/user_"))]
        if not settings.data:  # an interrupted fetch must not change the wording unnoticed
            needs += [PROMPTS, SCHEMAS]
        self.folder = data_folder(DOWNLOAD, settings, needs, self._part)
        self.state: Snapshot = {}
        contents = []
        for side in filter(None, (self.domain.agent, self.domain.user)):
            contents.append(data := self._read(self._own + side.file))
            try:
                tables = (
                    tomllib.loads(data.decode()) if side.file.endswith("toml") else decode(data)
                )
                self.state = {**self.state, **load_side(self.domain, side, tables)}
            except FAILURES as error:
                raise self._unusable(side.file, error) from None
        self.fingerprint = digest(b"".join(contents))

    def policy(self, solo: bool) -> str:
        ending = "_solo.md" if solo else ".md"
        if self.domain.name != "telecom":
            return self._text(f"{self._own}policy{ending}")
        manual = "manual.md" if self.name == "telecom" else f"workflow{ending}"
        parts = f"main_policy{ending}", f"tech_support_{manual}"
        return _TELECOM_POLICY.format(*(self._text(self._own + part) for part in parts))

    def guidelines(self, with_tools: bool) -> str:
        return self._text(_GUIDELINES.format("_tools" * with_tools))

    def split(self, name: str) -> list[str]:
        """Its task ids, in the order of the tasks file."""
        file = "split_tasks.json"
        splits = self._decoded(file, self._read(self._own + file), dict[str, set[str]])
        if name not in splits:
            raise InputError(f"tau2/{self.name}: {unknown('split', name, splits)}")
        return [task_id for task_id in self._unread_tasks if task_id in splits[name]]

    def task(self, task_id: str) -> TaskRecord:
        if task_id not in self._unread_tasks:
            raise InputError(f"tau2/{self.name}: {unknown('task', task_id, self._unread_tasks)}")
        return self._decoded("tasks.json", self._unread_tasks[task_id], TaskRecord)

    @cached_property
    def _unread_tasks(self) -> dict[str, msgspec.Raw]:
        file = "tasks.json"
        entries = self._decoded(file, self._read(self._own + file), list[msgspec.Raw])
        return {self._decoded(file, entry, _Named).id: entry for entry in entries}

    def _read(self, path: str) -> bytes:
        file = FILES[path] if self.verify else RemoteFile(path)
        return read_pinned(DOWNLOAD, self.folder, file, self._part)

    def _text(self, path: str) -> str:
        return self._read(path).decode(errors="replace")

    def _decoded(self, file: str, data: bytes | msgspec.Raw, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(data, type=kind)
        except ValueError as error:
            raise self._unusable(file, error) from None

    def _unusable(self, file: str, error: Exception) -> InputError:
        remedy = DOWNLOAD.command(self._part, self.folder)
        return InputError(f"{self.folder / self._own / file}: {error}; `{remedy}` restores it")


def _checkout(folder: Path) -> Path:
    """The top of upstream's layout, given that or one of its two data folders."""
    folder = folder.expanduser()
    for top in (folder, *folder.absolute().parents[:2]):
        if (top / DOMAIN_FOLDER).is_dir() and (top / DOMAIN_FOLDER).absolute().is_relative_to(
            folder.absolute()
        ):
            return top
    return folder
