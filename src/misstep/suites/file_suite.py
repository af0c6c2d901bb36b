"""A suite that a user wrote: `suite.yaml` and the files that it names."""

import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from misstep.core.chat import Models
from misstep.core.compare import parse_rules
from misstep.core.errors import Errored, InputError, Invalid, unknown
from misstep.core.frozen import Snapshot, snapshot_of
from misstep.core.paths import lookup, why_absent
from misstep.core.records import Episode
from misstep.core.rubric import leaves
from misstep.core.settings import Settings
from misstep.core.shapes import Positive, Shape, as_mapping, read
from misstep.core.tasks import CONVERSATION, SOLO, SOLO_TWIN, Task, User
from misstep.core.values import MISSING, Json, JsonObject, digest, encode
from misstep.core.world import Tools, World
from misstep.episodes.conversation import Conversation, is_played
from misstep.episodes.scene import Scene, Setting
from misstep.episodes.suite import Fingerprint, States, Suite
from misstep.files.documents import Document, read_document
from misstep.files.text import read_text
from misstep.grading.evidence import Scope
from misstep.grading.rules import parse_conduct
from misstep.suites.sources import existing_file, read_source
from misstep.suites.state_paths import may_appear
from misstep.suites.task_files import Record, file_records, listed_records
from misstep.suites.task_parser import TaskParser, task_id
from misstep.suites.user_parser import as_ticket
from misstep.worlds.subsets import Selection, selected, tools_matching

FORMAT = 1

MODES = (CONVERSATION, SOLO, "both")

_NOT_SETUP = ("id", "expect", "tags", "description")


class _SuiteFile(Shape):
    tasks: str | list[Any]
    format: Positive = FORMAT
    name: str | int | None = None
    description: str = ""
    instructions: str | None = None
    instructions_file: str | None = None
    tools: Any = None
    world: Any = None
    state: str | JsonObject | None = None
    now: str | None = None
    compare: Any = None
    toolsets: JsonObject = {}
    rules: Any = None
    max_steps: Positive | None = None


class FileSuite(Suite):
    """Every task is checked on loading, then kept on disk until an episode needs it."""

    def __init__(self, path: Path, options: Mapping[str, str] = {}) -> None:
        self._mode = options.get("mode", CONVERSATION)
        if self._mode not in MODES:
            raise InputError(f"-o mode: {unknown('mode', self._mode, MODES)}")
        document, folder = read_document(path), path.parent
        with document.locating():
            file = _read_top(document.data)
            self.name = str(
                file.name or (path.resolve().parent.name if path.stem == "suite" else path.stem)
            )
            self.instructions = _instructions(file, folder)
            self.source, self._code = read_source(file.tools, file.world, folder)
            data = _state(file.state, folder)
            self.state = snapshot_of(data)
            self.now = _moment(file.now) if file.now else self.now
            self.compare = parse_rules(file.compare, ("compare",))
            self.max_steps = file.max_steps
            self._parser = self._task_parser(file, folder)
            records = _records(file.tasks, document)
        self.shared = {
            "instructions": digest([self.instructions]),
            "tools": digest([self.source.fingerprint, file.toolsets]),
            "state": digest([digest(encode(data)), file.world, file.now]),
            "max_steps": digest([file.max_steps]),
        }
        self._shared_checks = [file.compare, file.rules]
        self._solo: set[str] = set()
        self._users: dict[str, User] = {}
        self._judged: set[str] = set()
        self._selections: dict[tuple[tuple[str, ...] | None, bool], Selection] = {}
        self._fingerprints: dict[str, Fingerprint] = {}
        self._spans: dict[str, tuple[int, int]] = {}
        self._doubts: dict[str, list[tuple[str, Record]]] = {}
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the suite)
        weakref.finalize(self, self._spool.close)
        for position, record in enumerate(records, 1):
            self._add(record, task_id(record.data, position))

    def _task_parser(self, file: _SuiteFile, folder: Path) -> TaskParser:
        scope = Scope(self.source.tools, folder.absolute())
        parser = TaskParser(scope, self.state, self._code)
        parser.toolsets = {
            name: tools_matching(entries, scope.tools, {}, ("toolsets", name))
            for name, entries in file.toolsets.items()
        }
        if file.rules is not None:
            parser.rules = parse_conduct(file.rules, scope, ("rules",))
        return parser

    @property
    def fingerprints(self) -> Mapping[str, Fingerprint]:
        return self._fingerprints

    def task(self, task_id: str) -> Task:
        offset, size = self._spans[task_id]
        self._spool.seek(offset)
        task = self._parser.parse(msgspec.json.decode(self._spool.read(size)), task_id)
        return as_ticket(task) if task_id in self._solo else task

    def instructions_for(self, task: Task) -> str:
        return "\n\n".join(filter(None, [self.instructions, task.instructions]))

    def tools_for(self, task: Task) -> Tools:
        selection = self._selection(task)
        return selection(self.source.tools) if selection else self.source.tools

    def open(self, task: Task, seed: int) -> AbstractAsyncContextManager[World]:
        opening, selection = super().open(task, seed), self._selection(task)
        return selected(opening, selection) if selection else opening

    def scene(self, setting: Setting) -> Scene:
        user = setting.task.user
        return Conversation(setting, user) if user else Scene(setting)

    def _selection(self, task: Task) -> Selection | None:
        if task.tools is None and not task.solo:
            return None
        if (key := (task.tools, task.solo)) not in self._selections:
            self._selections[key] = Selection(*key)
        return self._selections[key]

    def _add(self, record: Record, name: str) -> None:
        data, document, at = record
        with document.locating(f"task {name}: "):
            task = self._parser.parse(data, name, at)
            solo_by_id = self._ids(task)
            if taken := solo_by_id.keys() & self._spans.keys():
                raise Invalid((*at, "id"), f"duplicate id {min(taken)!r}; give each task its own")
        span = (self._spool.tell(), self._spool.write(encode(data)))
        setup = {key: value for key, value in data.items() if key not in _NOT_SETUP}
        tree = task.expect.get("checkpoints")
        groups = [task.expect, *(node.leaf for node in leaves(tree))] if tree else [task.expect]
        code = [check.fingerprint for group in groups for check in group.get("python", ())]
        checks = digest([self._shared_checks, data["expect"], code])
        for each, solo in solo_by_id.items():
            self._spans[each] = span
            own = digest([setup, solo])
            self._fingerprints[each] = Fingerprint(digest([self.shared, own]), checks, own)
            if solo:
                self._solo.add(each)
            elif task.user:
                self._users[each] = task.user
            if any("judge" in group for group in groups):
                self._judged.add(each)
        start = self.start(task, 0).state
        if absent := [p for p in task.expect.get("state", ()) if lookup(start, p) is MISSING]:
            self._doubts[name] = [(path, record) for path in absent]

    def _ids(self, task: Task) -> dict[str, bool]:
        """The ids that the task runs under, each with whether it is played solo."""
        if task.user and self._mode == "both":
            return {task.id: False, task.id + SOLO_TWIN: True}
        return {task.id: task.user is not None and self._mode == SOLO}

    async def prepare(self, ids: Sequence[str], settings: Settings, models: Models) -> None:
        await self._check_paths(ids, settings, models)
        for name in ids:
            if user := self._users.get(name):
                await _require_user(name, user, settings, models)
            if name in self._judged:
                await _require_judge(name, settings, models)

    async def _check_paths(self, ids: Sequence[str], settings: Settings, models: Models) -> None:
        """Refuse an expected path that is not in the state, and that nothing would put there."""
        for name in (name for name in ids if name in self._doubts):
            task = self.task(name)
            start, reached = await self._reference_states(task, settings, models)
            for path, (_, document, at) in self._doubts[name]:
                if reached is not None and lookup(reached, path) is not MISSING:
                    continue
                may_be_absent = reached is None or task.expect["state"][path] is None
                if not (may_be_absent and may_appear(start, path, f"{self._code} {task.prompt}")):
                    raise InputError(
                        f"{document.place((*at, 'expect', 'state', path))}: task {name}: the path "
                        f"{path} is not in the state: {why_absent(reached or start, path)}. "
                        "If a tool creates it, list that call under `calls`"
                    )

    async def _reference_states(
        self, task: Task, settings: Settings, models: Models
    ) -> tuple[Snapshot, Snapshot | None]:
        """The task's first state, and the one that its plan leaves if that can be known."""
        blank = Episode(task=task.id)
        try:
            start = (await self.recorded_states(task, blank, settings.seed)).start
        except Errored as error:
            raise InputError(f"task {task.id}: {error}") from None
        if not task.plan or self.source.kind == "live":
            return start, None
        try:
            found = await self.evidence(task, blank, States(start, start), settings, models)
        except Errored:
            return start, None  # grading reports it
        moves = found.route.walk.moves if found.route else []
        whole = found.route and all(move.response for move in moves) and task.match == "effects"
        return start, found.route.state if found.route and whole else None


async def _require_user(name: str, user: User, settings: Settings, models: Models) -> None:
    if is_played(user, settings):
        await models.get("user")
    elif user.needs_model:
        raise InputError(
            f"task {name} needs a model to play its user; name one with --user-model, "
            "or give the user `knows` or `replies` to go by"
        )


async def _require_judge(name: str, settings: Settings, models: Models) -> None:
    if settings.judge_model is None:
        raise InputError(f"task {name} has a `judge` check; name a model with --judge-model")
    await models.get("judge")


def _read_top(data: Json) -> _SuiteFile:
    if data is None:
        raise Invalid((), "the file is empty; `misstep init` writes one to start from")
    version = as_mapping(data, "a suite file", ()).get("format")
    if isinstance(version, int) and version > FORMAT:
        raise Invalid(("format",), f"this Misstep reads formats up to {FORMAT}; upgrade it")
    # Keys that begin with x- hold YAML anchors and the user's own notes.
    return read({k: v for k, v in data.items() if not k.startswith(("x-", "$"))}, _SuiteFile, ())


def _instructions(file: _SuiteFile, folder: Path) -> str:
    if file.instructions_file is None:
        return (file.instructions or "").strip()
    at = ("instructions_file",)
    if file.instructions is not None:
        raise Invalid(at, "give instructions or instructions_file, not both")
    return read_text(existing_file(file.instructions_file, folder, at)).strip()


def _state(state: str | JsonObject | None, folder: Path) -> JsonObject:
    if not isinstance(state, str):
        return state or {}
    document = read_document(existing_file(state, folder, ("state",)))
    with document.locating():
        return as_mapping(document.data, "the state", ())


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise Invalid(("now",), f"write now as 2026-01-05T09:00:00Z, not {text!r}") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC)


def _records(tasks: str | list[Json], document: Document) -> Iterator[Record]:
    if isinstance(tasks, str):
        return file_records(existing_file(tasks, document.path.parent, ("tasks",)))
    return listed_records(document, tasks, ("tasks",))
