"""A suite that a user wrote: `suite.yaml` and the files that it names."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from misstep.core.chat import Models
from misstep.core.compare import parse_rules
from misstep.core.errors import InputError, Invalid, unknown
from misstep.core.frozen import snapshot_of
from misstep.core.settings import Settings
from misstep.core.tasks import CONVERSATION, SOLO, SOLO_TWIN, Task, User
from misstep.core.values import digest, encode
from misstep.core.world import Tools, World
from misstep.episodes.conversation import Conversation, is_played
from misstep.episodes.scene import Scene, Setup
from misstep.episodes.suite import Fingerprint, Suite
from misstep.files.documents import read_document
from misstep.files.spool import Spool
from misstep.grading.evidence import Scope
from misstep.suites import top_level
from misstep.suites.cell_types import Examples
from misstep.suites.expected_paths import check_groups, check_paths, has_absent_paths
from misstep.suites.sources import read_source
from misstep.suites.task_files import Record
from misstep.suites.task_parser import TaskParser, task_id
from misstep.suites.user_parser import as_ticket
from misstep.worlds.source import instructions_of
from misstep.worlds.subsets import Selection, selected

MODES = (CONVERSATION, SOLO, "both")

_NOT_SETUP = ("id", "expect", "tags", "description")


class FileSuite(Suite):
    """Every task is checked on loading, then kept on disk until an episode needs it."""

    def __init__(self, path: Path, options: Mapping[str, str] = {}) -> None:
        self._mode = options.get("mode", CONVERSATION)
        if self._mode not in MODES:
            raise InputError(f"-o mode: {unknown('mode', self._mode, MODES)}")
        document = read_document(path)
        with document.locating():
            top = top_level.read_top_level(document.data)
            self._set_up(top, path)
            records = top_level.records_of(top, document, Examples(self.state, self.source.tools))
        self._spool = Spool()
        self._fingerprints: dict[str, Fingerprint] = {}
        self._solo: set[str] = set()
        self._selections: dict[tuple[tuple[str, ...] | None, bool], Selection] = {}
        # What `prepare` has to look into, by task.
        self._users: dict[str, User] = {}
        self._judged: set[str] = set()
        self._with_new_paths: dict[str, Record] = {}
        for position, record in enumerate(records, 1):
            self._add(record, task_id(record.data, position))

    def _set_up(self, top: top_level.TopLevel, path: Path) -> None:
        folder = path.parent
        self.name = top_level.name_of(top, path)
        self.instructions = top_level.instructions_of(top, folder)
        self.source, code = read_source(top.tools, top.world, folder)
        self.server_instructions = instructions_of(self.source)
        state = top_level.state_of(top, folder)
        self.state = snapshot_of(state)
        self.now = top_level.start_time_of(top)
        self.compare = parse_rules(top.compare, ("compare",))
        self.max_steps = top.max_steps
        scope = Scope(self.source.tools, folder.absolute())
        self._parser = TaskParser(scope, self.state, code, top.toolsets, top.rules)
        self._shared_checks = [top.compare, top.rules]
        self.shared = {
            "instructions": digest([self.instructions]),
            "tools": digest([self.source.fingerprint, top.toolsets]),
            "state": digest([digest(encode(state)), top.world, top.now]),
            "max_steps": digest([top.max_steps]),
        }

    @property
    def fingerprints(self) -> Mapping[str, Fingerprint]:
        return self._fingerprints

    def task(self, task_id: str) -> Task:
        task = self._parser.parse(self._spool[task_id], task_id)
        return as_ticket(task) if task_id in self._solo else task

    def instructions_for(self, task: Task) -> str:
        return "\n\n".join(filter(None, [self.instructions, task.instructions]))

    def tools_for(self, task: Task) -> Tools:
        selection = self._selection(task)
        return selection(self.source.tools) if selection else self.source.tools

    def open(self, task: Task, seed: int) -> AbstractAsyncContextManager[World]:
        opening, selection = super().open(task, seed), self._selection(task)
        return selected(opening, selection) if selection else opening

    def scene(self, setup: Setup) -> Scene:
        user = setup.task.user
        return Conversation(setup, user) if user else Scene(setup)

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
            if taken := solo_by_id.keys() & self._fingerprints.keys():
                raise Invalid((*at, "id"), f"duplicate id {min(taken)!r}; give each task its own")
        setup = {key: value for key, value in data.items() if key not in _NOT_SETUP}
        groups = check_groups(task)
        code = [check.fingerprint for group in groups for check in group.get("python", ())]
        checks = digest([self._shared_checks, data["expect"], code])
        for each, solo in solo_by_id.items():
            self._spool[each] = data
            own = digest([setup, solo])
            self._fingerprints[each] = Fingerprint(digest([self.shared, own]), checks, own)
            if solo:
                self._solo.add(each)
            elif task.user:
                self._users[each] = task.user
            if any("judge" in group for group in groups):
                self._judged.add(each)
        if has_absent_paths(task, self.start(task, 0).state):
            self._with_new_paths[name] = record

    def _ids(self, task: Task) -> dict[str, bool]:
        """The ids that the task runs under, each with whether it is played solo."""
        if task.user and self._mode == "both":
            return {task.id: False, task.id + SOLO_TWIN: True}
        return {task.id: task.user is not None and self._mode == SOLO}

    async def prepare(self, ids: Sequence[str], settings: Settings, models: Models) -> None:
        for name in ids:
            if record := self._with_new_paths.get(name):
                task, code = self.task(name), self._parser.code
                await check_paths(task, record, code, self, settings, models)
        for name in ids:
            if user := self._users.get(name):
                await _require_user(name, user, settings, models)
            if name in self._judged:
                await _require_judge(name, settings, models)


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
