"""The pinned files of τ²-bench 1.0.1: downloading them, and reading one domain's.

Its source files are fetched only for their prompts.
"""

import tomllib
from collections.abc import Sequence
from functools import cached_property
from typing import TypeVar

import msgspec

from misstep.benchmarks.data import DataFolder, fetched_folder
from misstep.benchmarks.download import (
    DataLayout,
    Download,
    RawOptions,
    RemoteFile,
    chosen_domains,
    pinned_files,
)
from misstep.benchmarks.tau2 import Tau2DownloadOptions
from misstep.benchmarks.tau2.domains import DOMAINS
from misstep.benchmarks.tau2.domains.toolkit import DomainSide
from misstep.benchmarks.tau2.prompts import PROMPTS_FILE, SCHEMAS_FILE, extract_prompts
from misstep.benchmarks.tau2.records import Tau2Task
from misstep.benchmarks.tau2.world import TOOL_FAILURES, load_side
from misstep.core.errors import InputError, unknown
from misstep.core.settings import Settings
from misstep.core.state import Snapshot
from misstep.core.values import JsonObject, decode, digest

T = TypeVar("T")

COMMIT = "a2c024725189473d2d7cea3a5cfdbcc67478e41f"
FILES = {file.path: file for file in pinned_files(__package__)}
_DOMAIN_FOLDER = "data/tau2/domains"

_USER_FOLDER = "data/tau2/user_simulator/"
_TELECOM_POLICY = (
    "<main_policy>\n{}\n</main_policy>\n<tech_support_policy>\n{}\n</tech_support_policy>"
)


def _files_to_fetch(options: RawOptions) -> list[RemoteFile]:
    """Return the files of the domains asked for, and all that belong to no domain."""
    domains = chosen_domains(Tau2DownloadOptions.of(options).domain, DOMAINS)
    wanted = tuple(f"{_DOMAIN_FOLDER}/{DOMAINS[n].name}/" for n in domains)
    return [
        file
        for path, file in FILES.items()
        if path.startswith(wanted) or not path.startswith(_DOMAIN_FOLDER)
    ]


DOWNLOAD = Download(
    name="tau2",
    licence="τ²-bench 1.0.1, © 2025 Sierra Research, under the MIT licence (see LICENSE there).",
    base_url=f"https://raw.githubusercontent.com/sierra-research/tau2-bench/{COMMIT}/",
    files=_files_to_fetch,
    layout=DataLayout([_DOMAIN_FOLDER], candidates=[".", "..", "../.."]),
    options=Tau2DownloadOptions,
    finish=extract_prompts,
)


def folder_with(domains: Sequence[str], settings: Settings) -> DataFolder:
    """Return the folder that holds these domains' files, fetched if need be."""
    names = dict.fromkeys(DOMAINS[domain].name for domain in domains)
    folders = (*(f"{_DOMAIN_FOLDER}/{name}/" for name in names), _USER_FOLDER)
    needs = [path for path in FILES if path.startswith(folders)]
    if not settings.data:  # an interrupted fetch must not change the wording unnoticed
        needs += [PROMPTS_FILE, SCHEMAS_FILE]
    return fetched_folder(DOWNLOAD, settings, needs, {"domain": ",".join(names)})


class _TaskId(msgspec.Struct):
    id: str


class DomainFiles:
    """One domain's files: its database, policy and tasks, checked against the pinned checksums."""

    def __init__(self, name: str, settings: Settings, verify: bool) -> None:
        self.name, self.domain, self.verify = name, DOMAINS[name], verify
        self._own = f"{_DOMAIN_FOLDER}/{self.domain.name}/"
        self.folder = folder_with([name], settings)
        self.state: Snapshot = {}
        contents = []
        for side in self.domain.sides:
            contents.append(content := self._read(self._own + side.file))
            self.state = {**self.state, **self._tables(side, content)}
        self.fingerprint = digest(b"".join(contents))

    def policy(self, solo: bool) -> str:
        """Return the policy that the agent must follow."""
        ending = "_solo.md" if solo else ".md"
        if self.domain.name != "telecom":
            return self._text(f"{self._own}policy{ending}")
        manual = "manual.md" if self.name == "telecom" else f"workflow{ending}"
        parts = f"main_policy{ending}", f"tech_support_{manual}"
        return _TELECOM_POLICY.format(*(self._text(self._own + part) for part in parts))

    def guidelines(self, with_tools: bool) -> str:
        """Return the general instructions of the simulated user."""
        ending = "_tools.md" if with_tools else ".md"
        return self._text(f"{_USER_FOLDER}simulation_guidelines{ending}")

    def split(self, name: str) -> list[str]:
        """Return a split's task ids, in the order of the tasks file."""
        file = "split_tasks.json"
        splits = self._decoded(file, self._read(self._own + file), dict[str, set[str]])
        if name not in splits:
            raise InputError(f"tau2/{self.name}: {unknown('split', name, splits)}")
        return [task_id for task_id in self._unread_tasks if task_id in splits[name]]

    def task(self, task_id: str) -> Tau2Task:
        if task_id not in self._unread_tasks:
            raise InputError(f"tau2/{self.name}: {unknown('task', task_id, self._unread_tasks)}")
        return self._decoded("tasks.json", self._unread_tasks[task_id], Tau2Task)

    def task_as_written(self, task_id: str) -> JsonObject:
        """Return a task's whole entry, with the fields that have no effect on a run."""
        return self._decoded("tasks.json", self._unread_tasks[task_id], JsonObject)

    @cached_property
    def _unread_tasks(self) -> dict[str, msgspec.Raw]:
        """Each task's JSON, by id. Telecom has thousands, so a task is decoded only when needed."""
        file = "tasks.json"
        entries = self._decoded(file, self._read(self._own + file), list[msgspec.Raw])
        return {self._decoded(file, entry, _TaskId).id: entry for entry in entries}

    def _tables(self, side: DomainSide, content: bytes) -> Snapshot:
        try:
            is_toml = side.file.endswith(".toml")
            tables = tomllib.loads(content.decode()) if is_toml else decode(content)
            return load_side(self.domain, side, tables)
        except TOOL_FAILURES as error:
            raise self.folder.unusable(self._own + side.file, f"is unusable: {error}") from None

    def _read(self, path: str) -> bytes:
        content = self.folder.read_bytes(path)
        if self.verify and not FILES[path].matches(self.folder.root / path):
            problem = "differs from the pinned file; -o verify=off takes it as it is"
            raise self.folder.unusable(path, problem)
        return content

    def _text(self, path: str) -> str:
        return self._read(path).decode(errors="replace")

    def _decoded(self, file: str, content: bytes | msgspec.Raw, kind: type[T]) -> T:
        with self.folder.checking(self._own + file):
            return msgspec.json.decode(content, type=kind)
