"""Reading one domain's files from the user's copy of τ²-bench."""

import tomllib
from functools import cached_property
from typing import TypeVar

import msgspec

from misstep.benchmarks.tau2.domains import DOMAINS
from misstep.benchmarks.tau2.domains.toolkit import Side
from misstep.benchmarks.tau2.download import DOMAIN_FOLDER, DOWNLOAD, FILES
from misstep.benchmarks.tau2.environment import FAILURES, load_side
from misstep.benchmarks.tau2.extraction import PROMPTS, SCHEMAS
from misstep.benchmarks.tau2.records import TaskRecord
from misstep.core.errors import InputError, unknown
from misstep.core.frozen import Snapshot
from misstep.core.settings import Settings
from misstep.core.values import decode, digest
from misstep.suites.published.folder import fetched_folder

T = TypeVar("T")

_USER_FOLDER = "data/tau2/user_simulator/"
_TELECOM_POLICY = (
    "<main_policy>\n{}\n</main_policy>\n<tech_support_policy>\n{}\n</tech_support_policy>"
)


class _Named(msgspec.Struct):
    id: str


class DomainFiles:
    def __init__(self, name: str, settings: Settings, verify: bool) -> None:
        self.name, self.domain, self.verify = name, DOMAINS[name], verify
        self._own = f"{DOMAIN_FOLDER}/{self.domain.name}/"
        needs = [path for path in FILES if path.startswith((self._own, _USER_FOLDER))]
        if not settings.data:  # an interrupted fetch must not change the wording unnoticed
            needs += [PROMPTS, SCHEMAS]
        self.folder = fetched_folder(DOWNLOAD, settings, needs, {"domain": self.domain.name})
        self.state: Snapshot = {}
        contents = []
        for side in self.domain.sides:
            contents.append(content := self._read(self._own + side.file))
            self.state = {**self.state, **self._tables(side, content)}
        self.fingerprint = digest(b"".join(contents))

    def policy(self, solo: bool) -> str:
        ending = "_solo.md" if solo else ".md"
        if self.domain.name != "telecom":
            return self._text(f"{self._own}policy{ending}")
        manual = "manual.md" if self.name == "telecom" else f"workflow{ending}"
        parts = f"main_policy{ending}", f"tech_support_{manual}"
        return _TELECOM_POLICY.format(*(self._text(self._own + part) for part in parts))

    def guidelines(self, with_tools: bool) -> str:
        ending = "_tools.md" if with_tools else ".md"
        return self._text(f"{_USER_FOLDER}simulation_guidelines{ending}")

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

    def _tables(self, side: Side, content: bytes) -> Snapshot:
        try:
            is_toml = side.file.endswith(".toml")
            tables = tomllib.loads(content.decode()) if is_toml else decode(content)
            return load_side(self.domain, side, tables)
        except FAILURES as error:
            raise self.folder.unusable(self._own + side.file, f"is unusable: {error}") from None

    def _read(self, path: str) -> bytes:
        content = self.folder.read_bytes(path)
        if self.verify and not FILES[path].matches(len(content), [content]):
            problem = "differs from the pinned file; -o verify=off takes it as it is"
            raise self.folder.unusable(path, problem)
        return content

    def _text(self, path: str) -> str:
        return self._read(path).decode(errors="replace")

    def _decoded(self, file: str, content: bytes | msgspec.Raw, kind: type[T]) -> T:
        with self.folder.checking(self._own + file):
            return msgspec.json.decode(content, type=kind)
