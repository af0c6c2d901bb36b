"""A suite that a user wrote: `suite.yaml` and the files that it names."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from misstep.core import secrets
from misstep.core.chat import Models
from misstep.core.compare import parse_compare_rules
from misstep.core.errors import DocumentError, InputError
from misstep.core.injection import parse_styles
from misstep.core.options import Options
from misstep.core.settings import Settings
from misstep.core.state import DEFAULT_START, snapshot_of
from misstep.core.task import SOLO, Task, User, tools_in, variant_id
from misstep.core.validation import InputRecord, Positive, as_mapping, parse_as
from misstep.core.values import Json, JsonObject, counted, digest, encode
from misstep.core.world import Tools, ToolSource, World, instructions_of
from misstep.episodes.dry_run import dry_run_plans
from misstep.episodes.orchestrator import (
    ConversationOrchestrator,
    EpisodeConfig,
    Orchestrator,
    is_model_user,
)
from misstep.episodes.suite import Fingerprint, Suite
from misstep.files.disk import JsonSpool, existing_file, read_text
from misstep.files.documents import Document, DocumentItem, read_document
from misstep.grading.context import ParseContext
from misstep.suites.cell_values import TypeExamples
from misstep.suites.task_files import tasks_in_file, tasks_in_list
from misstep.suites.task_parser import (
    TaskParser,
    as_solo,
    check_groups,
    check_paths,
    has_absent_paths,
    task_id,
)
from misstep.suites.tool_sources import read_source
from misstep.suites.world_key import build_guard, read_resources, without_addresses
from misstep.worlds.guard import open_guarded
from misstep.worlds.isolation.placement import IsolationOptions
from misstep.worlds.loader import reading_suite
from misstep.worlds.wrappers import ToolSelection, open_filtered

FORMAT = 1


_NOT_SETUP = ("id", "expect", "tags", "description")


class SuiteFileOptions(Options, frozen=True):
    """The `-o` options of every suite file."""

    mode: Annotated[
        Literal["conversation", "solo", "both"],
        Meta(description="Run a task that has a user with that user, from a ticket, or both ways."),
    ] = "conversation"


class SuiteInput(InputRecord):
    """The top-level keys of a suite file."""

    tasks: str | list[Any]
    format: Positive = FORMAT
    name: str | int | None = None
    description: str = ""
    instructions: str | None = None
    instructions_file: str | None = None
    agent: str | None = None
    tools: Any = None
    world: Any = None
    state: str | JsonObject | None = None
    now: str | None = None
    compare: Any = None
    toolsets: JsonObject = {}
    rules: Any = None
    max_steps: Positive | None = None
    injection_styles: Any = None


class FileSuite(Suite):
    """A suite that is read from a suite file.

    Every task is checked on loading, then kept on disk until an episode needs it.
    """

    def __init__(self, file: Path | Document, options: Mapping[str, str] = {}) -> None:
        document = read_document(file) if isinstance(file, Path) else file
        self._mode = SuiteFileOptions.of(options).mode
        self._isolate = IsolationOptions.of(options).isolate
        with reading_suite(document.path) as self.imports:
            with document.locating():
                top = _parse_suite_input(document.data)
                self._set_up(top, document.path)
            self._read_tasks(top, document, self.source.tools)

    def _read_tasks(self, top: SuiteInput, document: Document, tools: Tools) -> None:
        """Parse every task against these tools."""
        self._use_tools(top, document, tools)
        with document.locating():
            items = task_items(top, document, TypeExamples(self.state, tools))
        self._spool = JsonSpool()
        self._fingerprints: dict[str, Fingerprint] = {}
        self._solo: set[str] = set()
        self._selections: dict[tuple[tuple[str, ...] | None, bool], ToolSelection] = {}
        # What `prepare` has to look into, by task.
        self._users: dict[str, User] = {}
        self._judged: set[str] = set()
        self._with_new_paths: dict[str, DocumentItem] = {}
        self._by_plans_tools: dict[frozenset[str], list[str]] = {}
        self._unfinished: list[str] = []
        for position, item in enumerate(items, 1):
            if isinstance(item.data, dict) and "todo" in item.data:
                self._unfinished.append(task_id(item.data, position))
            else:
                self._add(item, task_id(item.data, position))
        if self._unfinished and not self._fingerprints:
            raise InputError(f"{document.path}: every task is marked `todo`; complete one first")

    def _use_tools(self, top: SuiteInput, document: Document, tools: Tools) -> None:
        """Have tasks parsed against these tools from now on."""
        context = ParseContext(tools, document.path.parent.absolute())
        has_fixture = bool(self.resources and self.resources.has_fixture)
        with document.locating():
            self._parser = TaskParser(
                context, self.state, self._code, top.toolsets, top.rules, has_fixture
            )

    def _set_up(self, top: SuiteInput, path: Path) -> None:
        folder = path.parent
        self.name = _suite_name(top, path)
        self.instructions = _read_instructions(top, folder)
        self.resources = resources = read_resources(top.world, folder)
        self.source, self._code = self._read_source(top, folder)
        self.guard = build_guard(top.world, folder)
        self.server_instructions = instructions_of(self.source)
        state = _read_state(top, folder)
        secrets.allow([state, self.instructions])
        self.state = {**(resources.state if resources else {}), **snapshot_of(state)}
        self.now = _start_time(top)
        self.compare = parse_compare_rules(top.compare, ("compare",))
        self.max_steps = top.max_steps
        world = without_addresses(top.world)
        world = [world, resources.fingerprint] if resources else world
        self._shared_checks = [top.compare, top.rules]
        self.shared = {
            "instructions": digest([self.instructions]),
            "tools": digest([self.source.fingerprint, top.toolsets]),
            "state": digest([digest(encode(state)), world, top.now]),
            "max_steps": digest([top.max_steps]),
        }
        if top.injection_styles:
            self.injection_styles = parse_styles(top.injection_styles, ("injection_styles",))

    def _read_source(self, top: SuiteInput, folder: Path) -> tuple[ToolSource, str]:
        """Return the suite's tools, and the text of their Python files."""
        return read_source(top.tools, top.world, folder, self._isolate)

    @property
    def fingerprints(self) -> Mapping[str, Fingerprint]:
        return self._fingerprints

    def task(self, task_id: str) -> Task:
        task = self._parser.parse(self._spool[task_id], task_id)
        return as_solo(task) if task_id in self._solo else task

    def parse_task(self, data: Json) -> Task:
        """Return a task that is not the suite's own, as if it were. Raises `DocumentError`."""
        return self._parser.parse(data, task_id(data, 1))

    def closing_notes(self) -> list[str]:
        if not (names := self._unfinished):
            return []
        return [f"Not run: {counted(len(names), 'task')} marked `todo` (first: {names[0]})."]

    def instructions_for(self, task: Task) -> str:
        return "\n\n".join(filter(None, [self.instructions, task.instructions]))

    def tools_for(self, task: Task) -> Tools:
        selection = self._selection(task)
        return selection(self.source.tools) if selection else self.source.tools

    def open(self, task: Task, seed: int) -> AbstractAsyncContextManager[World]:
        opening = open_guarded(self.guard, partial(super().open, task, seed))
        selection = self._selection(task)
        return open_filtered(opening, selection) if selection else opening

    def orchestrator(self, config: EpisodeConfig) -> Orchestrator:
        user = config.task.user
        return ConversationOrchestrator(config, user) if user else Orchestrator(config)

    def _selection(self, task: Task) -> ToolSelection | None:
        if task.tools is None and not task.solo:
            return None
        if (key := (task.tools, task.solo)) not in self._selections:
            self._selections[key] = ToolSelection(*key)
        return self._selections[key]

    def _add(self, item: DocumentItem, name: str) -> None:
        """Parse and check one task, and store it under each id that it runs under."""
        data, document, at = item
        secrets.allow(data)
        with document.locating(f"task {name}: "):
            task = self._parser.parse(data, name, at)
            solo_by_id = self._ids(task)
            if taken := solo_by_id.keys() & self._fingerprints.keys():
                raise DocumentError(
                    (*at, "id"), f"duplicate id {min(taken)!r}; give each task its own"
                )
        setup = {key: value for key, value in data.items() if key not in _NOT_SETUP}
        if task.attachments:
            setup["files"] = {file.name: digest(file.data) for file in task.attachments}
        groups = check_groups(task)
        code = [check.fingerprint for group in groups for check in group.get("python", ())]
        checks = digest([self._shared_checks, data["expect"], code])
        for each, solo in solo_by_id.items():
            self._spool[each] = data
            own = digest([setup, solo])
            self._fingerprints[each] = Fingerprint(digest([self.shared, own]), checks, own)
            self._by_plans_tools.setdefault(frozenset(tools_in(task.plan or ())), []).append(each)
            if solo:
                self._solo.add(each)
            elif task.user:
                self._users[each] = task.user
            if any("judge" in group for group in groups):
                self._judged.add(each)
        if has_absent_paths(task, self.start(task, 0).state, self._parser.has_fixture):
            self._with_new_paths[name] = item

    def _ids(self, task: Task) -> dict[str, bool]:
        """Return the ids that the task runs under, each with whether it is run solo."""
        if task.user and self._mode == "both":
            return {task.id: False, variant_id(task.id, solo=True): True}
        return {task.id: task.user is not None and self._mode == SOLO}

    async def prepare(self, ids: Sequence[str], settings: Settings, models: Models) -> None:
        for name in ids:
            if item := self._with_new_paths.get(name):
                await check_paths(self.task(name), item, self._parser, self, settings, models)
        for name in ids:
            if user := self._users.get(name):
                await _require_user(name, user, settings, models)
            if name in self._judged:
                await _require_judge(name, settings, models)
        if self.guard and self._parser.code:
            await dry_run_plans(self._covering(set(ids)), self, settings)

    def _covering(self, ids: set[str]) -> Iterator[Task]:
        """Yield a few of these tasks, whose plans together use every tool that any of them does."""
        covered: set[str] = set()
        for tools, names in sorted(self._by_plans_tools.items(), key=lambda pair: -len(pair[0])):
            if not tools <= covered and (name := next(filter(ids.__contains__, names), None)):
                covered |= tools
                yield self.task(name)


def _parse_suite_input(data: Json) -> SuiteInput:
    if data is None:
        raise DocumentError((), "the file is empty; `misstep init` writes one to start from")
    version = as_mapping(data, "a suite file", ()).get("format")
    if isinstance(version, int) and version > FORMAT:
        raise DocumentError(("format",), f"this Misstep reads formats up to {FORMAT}; upgrade it")
    # Keys that begin with x- hold YAML anchors and the user's own notes.
    own = {key: value for key, value in data.items() if not key.startswith(("x-", "$"))}
    return parse_as(own, SuiteInput, ())


def _suite_name(top: SuiteInput, path: Path) -> str:
    return str(top.name or (path.resolve().parent.name if path.stem == "suite" else path.stem))


def _read_instructions(top: SuiteInput, folder: Path) -> str:
    if top.instructions_file is None:
        return (top.instructions or "").strip()
    at = ("instructions_file",)
    if top.instructions is not None:
        raise DocumentError(at, "give instructions or instructions_file, not both")
    return read_text(existing_file(top.instructions_file, folder, at)).strip()


def _read_state(top: SuiteInput, folder: Path) -> JsonObject:
    if not isinstance(top.state, str):
        return top.state or {}
    document = read_document(existing_file(top.state, folder, ("state",)))
    with document.locating():
        return as_mapping(document.data, "the state", ())


def _start_time(top: SuiteInput) -> datetime:
    try:
        moment = datetime.fromisoformat(top.now) if top.now else DEFAULT_START
    except ValueError:
        raise DocumentError(
            ("now",), f"write now as 2026-01-05T09:00:00Z, not {top.now!r}"
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC)


def task_items(
    top: SuiteInput, document: Document, examples: TypeExamples
) -> Iterator[DocumentItem]:
    """Yield the tasks as they are written, in the suite file or in the file that it names."""
    if isinstance(top.tasks, str):
        return tasks_in_file(existing_file(top.tasks, document.path.parent, ("tasks",)), examples)
    return tasks_in_list(document, top.tasks, ("tasks",))


async def _require_user(name: str, user: User, settings: Settings, models: Models) -> None:
    if is_model_user(user, settings):
        await models.get("user")
    elif user.needs_model:
        raise InputError(
            f"task {name} needs a model to play its user; name one with --user-model, "
            "or give the user `knows` or `replies` to go by"
        )


async def _require_judge(name: str, settings: Settings, models: Models) -> None:
    if settings.judge is None:
        raise InputError(f"task {name} has a `judge` check; name a model with --judge-model")
    await models.get("judge")
