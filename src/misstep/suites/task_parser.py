"""Parsing one task of a suite file, and checking the state paths that it names."""

import difflib
import re
from collections.abc import Mapping
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import replace

from misstep.core.chat import Models
from misstep.core.errors import DocumentError, EpisodeError, InputError, Location, unknown
from misstep.core.faults import parse_faults
from misstep.core.records import Episode
from misstep.core.settings import Settings
from misstep.core.state import Snapshot, explain_missing_path, follow_path, lookup, set_path
from misstep.core.task import CONVERSATION, SOLO, Match, Plan, Task, User, call_steps
from misstep.core.validation import InputRecord, Positive, as_mapping, parse_as
from misstep.core.values import MISSING, Json, JsonObject
from misstep.core.world import Tools
from misstep.episodes.suite import EpisodeStates, Suite
from misstep.files.documents import DocumentItem
from misstep.grading.checks import parse_checks
from misstep.grading.context import ParseContext, rubric_leaves
from misstep.grading.rules import ConfirmRule, parse_rules
from misstep.plans.expressions import as_text
from misstep.suites.cell_values import date_formats_differ
from misstep.suites.task_attachments import listing, read_attachments
from misstep.worlds.wrappers import tools_matching

Scalar = str | int | float | bool

ReplyText = str | int | float

_SOLO_INSTRUCTIONS = (
    "You are working from a ticket, and there is nobody to talk to. Ask nothing: the ticket holds "
    "all that the user knows, and their consent. The user's own tools are yours too. When you "
    "have finished, say what came of it."
)

_MAX_SIBLINGS = 1000


class _HistoryInput(InputRecord):
    user: str
    agent: str


class _UserInput(InputRecord):
    goal: str = ""
    persona: str = ""
    knows: JsonObject | None = None
    replies: list[ReplyText] | None = None
    cues: dict[str, str | list[str]] = {}


class _TaskInput(InputRecord):
    """The keys of a task."""

    id: str | int | float | None = None
    prompt: str | int | float = ""
    files: str | list[str] | None = None
    description: str = ""
    todo: Any = None  # whatever it holds, the suite leaves the task out
    tags: dict[str, Scalar] | list[Scalar] | None = None
    state: JsonObject | None = None
    history: list[_HistoryInput] = []
    instructions: str = ""
    tools: Any = None
    user: Any = None
    replies: list[ReplyText] | None = None
    faults: Any = None
    expect: JsonObject | None = None
    max_steps: Positive | None = None


# The keys that a spreadsheet's columns may name. These two are usual names for columns of notes.
TASK_KEYS = tuple(key for key in _TaskInput.__struct_fields__ if key not in ("todo", "files"))


class _MatchInput(InputRecord):
    match: Match = "effects"


def task_id(data: Json, position: int) -> str:
    """Return the task's id as text; without one, its position from 1."""
    given = data.get("id") if isinstance(data, dict) else None
    if isinstance(given, float) and given.is_integer():
        given = int(given)
    return str(position) if given is None else str(given).strip() or str(position)


def parse_task_outline(data: Json, at: Location) -> Task:
    """Return a suite's first task with only its id, prompt and tags."""
    task = parse_as(as_mapping(data, "a task", at), _TaskInput, at)
    return Task(id=task_id(data, 1), prompt=str(task.prompt), tags=_parse_tags(task.tags))


class TaskParser:
    """Parses tasks against their suite's tools, state and toolsets.

    `code` is the text of the suite's Python files, and the suite's `rules` hold in every task.
    With `has_fixture`, the state has more entries once an episode starts.
    """

    def __init__(
        self,
        context: ParseContext,
        state: Snapshot,
        code: str,
        toolsets: Mapping[str, Json] = {},
        rules: Json = None,
        has_fixture: bool = False,
    ) -> None:
        self.context, self.state, self.code, self.has_fixture = context, state, code, has_fixture
        self._has_user_tools = any(spec.actor == "user" for spec in context.tools.values())
        self.toolsets = {
            name: tools_matching(entries, context.tools, {}, ("toolsets", name))
            for name, entries in toolsets.items()
        }
        self.rules = [] if rules is None else parse_rules(rules, context, ("rules",))

    def parse(self, data: Json, name: str, at: Location = ()) -> Task:
        """Return the task for this data, or raise `DocumentError`."""
        task = parse_as(as_mapping(data, "a task", at), _TaskInput, at)
        expect, match = self._checks(task.expect or {}, (*at, "expect"))
        if self.rules:
            expect["rules"] = [*self.rules, *expect.get("rules", ())]
        user, prompt = self._user(task, expect, at), str(task.prompt)
        if not (prompt.strip() or (user and (user.goal or user.replies))):
            raise DocumentError((*at, "prompt"), "there is no prompt; add what the user asks for")
        files = read_attachments(task.files or [], self.context.folder, (*at, "files"))
        return Task(
            id=name,
            prompt=prompt if prompt.strip() else "",
            attachments=files,
            history=tuple((said.user, said.agent) for said in task.history),
            instructions=f"{task.instructions.strip()}\n\n{listing(files)}".strip(),
            tools=None if task.tools is None else self._tools(task.tools, expect, (*at, "tools")),
            user=user,
            tags=_parse_tags(task.tags) | ({"mode": CONVERSATION} if user else {}),
            state=self._changes(task.state, (*at, "state")) if task.state else (),
            plan=_reference_plan(expect),
            match=match,
            expect=expect,
            faults=parse_faults(task.faults, self.context.tools, (*at, "faults"))
            if task.faults
            else (),
            max_steps=task.max_steps,
        )

    def _user(self, task: _TaskInput, expect: JsonObject, at: Location) -> User | None:
        """Return the task's user. If it needs one and names none, the user agrees and obeys."""
        if task.user is not None or task.replies is not None:
            return _parse_user(task.user, task.replies, self.context.tools, (*at, "user"))
        confirms = any(isinstance(rule, ConfirmRule) for rule in expect.get("rules", ()))
        guides = self._has_user_tools and any(
            s.actor == "user" for s in call_steps(_reference_plan(expect) or ())
        )
        return User() if confirms or guides else None

    def _tools(self, data: Json, expect: JsonObject, at: Location) -> tuple[str, ...]:
        names = tools_matching(data, self.context.tools, self.toolsets, at)
        for step in call_steps(_reference_plan(expect) or ()):
            if step.tool not in names:
                raise DocumentError(
                    at, f"the task expects a call to {step.tool}; add it to its tools"
                )
        return names

    def _checks(self, data: JsonObject, at: Location) -> tuple[dict[str, Any], Match]:
        checks = parse_checks({k: v for k, v in data.items() if k != "match"}, self.context, at)
        if not checks:
            raise DocumentError(
                at, "there is no check, so it could never fail; add one under `expect`"
            )
        self._check_dates(checks.get("state", {}), (*at, "state"))
        if "match" not in data:
            return checks, "effects"
        match = parse_as({"match": data["match"]}, _MatchInput, at).match
        if "calls" not in checks:
            raise DocumentError(
                (*at, "match"), "match says how to compare `calls`, and there are none"
            )
        if not checks["calls"] and match in ("includes", "in_order") and len(checks) == 1:
            raise DocumentError(
                (*at, "match"), f"{match} always holds for no calls; use `match: exact`"
            )
        return checks, match

    def _check_dates(self, wanted: JsonObject, at: Location) -> None:
        """Refuse a date in another format than the state's: as text, it would fail every agent."""
        for path, value in wanted.items():
            held = lookup(self.state, path) if isinstance(value, str) else None
            if isinstance(held, str) and date_formats_differ(value, held):
                raise DocumentError(
                    (*at, path), f"write {value!r} as the state writes {path}: {held!r}"
                )

    def _changes(self, data: JsonObject, at: Location) -> tuple[tuple[Location, Json], ...]:
        state, changes = self.state, []
        for path, value in data.items():
            if self.has_fixture and _may_be_fixtures(state, path):
                raise DocumentError(
                    (*at, path),
                    f"{explain_missing_path(state, path)}. If {path} is a fixture's, a task "
                    "cannot set it: have the fixture take `task`, and go by its id or tags",
                )
            keys = _resolve_state_entry(state, path, value, self.code, (*at, path))
            state = set_path(state, keys, value)
            changes.append((keys, value))
        return tuple(changes)


def _reference_plan(expect: JsonObject) -> Plan | None:
    plan: Plan | None = expect.get("calls", expect.get("results"))
    return plan


def _parse_tags(tags: dict[str, Scalar] | list[Scalar] | None) -> dict[str, str]:
    pairs = dict.fromkeys(map(str, tags), True) if isinstance(tags, list) else tags or {}
    return {k: str(v).lower() if isinstance(v, bool) else str(v) for k, v in pairs.items()}


def _parse_user(data: Json, replies: list[ReplyText] | None, tools: Tools, at: Location) -> User:
    """Parse a task's `user`. `replies` are those written beside `user`, and not inside it."""
    user = parse_as({} if data is None else data, _UserInput, at)
    if replies is not None and user.replies is not None:
        raise DocumentError((*at, "replies"), "give replies under `user` or beside it, not both")
    replies = user.replies if replies is None else replies
    cued = [*(user.knows or ()), *(name for name, spec in tools.items() if spec.actor == "user")]
    cues = {name: (cue,) if isinstance(cue, str) else tuple(cue) for name, cue in user.cues.items()}
    for name, words in cues.items():
        if name not in cued:
            raise DocumentError((*at, "cues", name), unknown("fact or user's tool", name, cued))
        if not all(word.strip() for word in words):
            raise DocumentError((*at, "cues", name), "a blank cue would match anything; remove it")
    scripted = user.knows is not None or replies is not None
    return User(
        goal=user.goal.strip(),
        persona=user.persona.strip(),
        knows=user.knows or {},
        replies=None if replies is None else tuple(map(str, replies)),
        cues=cues,
        needs_model=not scripted and bool(user.goal or user.persona),
    )


def as_solo(task: Task) -> Task:
    """Return the task with its user away. Nobody can be asked, so `confirm` rules lapse."""
    if task.user is None:
        return task
    expect: dict[str, Any] = dict(task.expect)
    if "rules" in expect:
        expect["rules"] = [rule for rule in expect["rules"] if not isinstance(rule, ConfirmRule)]
    return replace(
        task,
        prompt=_solo_prompt(task.prompt, task.user),
        instructions=f"{task.instructions}\n\n{_SOLO_INSTRUCTIONS}".strip(),
        user=None,
        solo=True,
        tags={**task.tags, "mode": SOLO},
        expect=expect,
    )


def _solo_prompt(prompt: str, user: User) -> str:
    messages = [f"- {text}" for text in (prompt, *(user.replies or ())) if text]
    facts = [f"- {name}: {as_text(value)}" for name, value in user.knows.items()]
    sections = {
        "What the user wants": [user.goal] if user.goal else [],
        "What the user wrote, in order": messages,
        "What the user knows": facts,
    }
    return "\n\n".join(
        "\n".join([f"{title}:", *lines]) for title, lines in sections.items() if lines
    )


# Telling a mistyped state path from one that a task or a tool may add


def _resolve_state_entry(
    state: Snapshot, path: str, value: Json, words: str, at: Location
) -> Location:
    """Return the keys that a task's `state` entry sets. It may add a row, or a known field."""
    taken, holder, left = follow_path(state, path)
    if not left:
        return taken
    key = ".".join(left) if "@" in left[0] and isinstance(value, dict) else left[0]
    if key == ".".join(left):
        if isinstance(holder, list) and key == str(len(holder)):
            return (*taken, len(holder))
        is_row = len(taken) == 1 or (len(taken) > 1 and isinstance(value, dict))
        if isinstance(holder, Mapping) and (
            _is_known_key(state, taken, key, words) or (is_row and not _is_typo(key, holder))
        ):
            return (*taken, key)
    raise DocumentError(
        at, f"the path {path} is not in the state: {explain_missing_path(state, path)}"
    )


def _may_appear(state: Snapshot, path: str, words: str) -> bool:
    """Return whether a tool might create this path. `words` is the tools' code and the prompt."""
    taken, holder, left = follow_path(state, path)
    if not left or (holder is None and taken):
        return True
    if isinstance(holder, list):
        return left[0].removeprefix("-").isdecimal()
    if not isinstance(holder, Mapping):
        return False
    is_empty_table = not holder and bool(taken)
    return (
        is_empty_table
        or _is_known_key(state, taken, left[0], words)
        or _is_next_id(left[0], holder)
    )


def _may_be_fixtures(state: Snapshot, path: str) -> bool:
    """Return whether a path begins with no entry of the state, nor with a misspelling of one."""
    taken, _, left = follow_path(state, path)
    return not taken and not _is_typo(left[0], state)


def _is_known_key(state: Snapshot, taken: Location, key: str, words: str) -> bool:
    if re.search(rf"(?<!\w){re.escape(key)}(?!\w)", words):
        return True
    parent: Any = state
    for part in taken[:-1]:
        parent = parent[part]
    rows = parent.values() if isinstance(parent, Mapping) else parent
    return len(taken) > 1 and any(
        isinstance(r, dict) and key in r for r in islice(rows, _MAX_SIBLINGS)
    )


def _is_typo(key: str, holder: Mapping[Any, Any]) -> bool:
    keys = (str(name) for name in islice(holder, _MAX_SIBLINGS))
    return not re.search(r"\d", key) and bool(difflib.get_close_matches(key, keys, cutoff=0.8))


def _is_next_id(key: str, holder: Mapping[Any, Any]) -> bool:
    """Return whether the key is one of the next few ids in a numbered table."""
    if not (parts := re.fullmatch(r"(\D*)(\d{1,18})", key)):
        return False
    numbered = (re.fullmatch(rf"{re.escape(parts[1])}(\d{{1,18}})", str(name)) for name in holder)
    highest = max((int(match[1]) for match in numbered if match), default=0)
    return any(0 <= int(parts[2]) - last <= 3 for last in (highest, len(holder)))


class ExpectedValue(NamedTuple):
    """A value that a task expects at a path of the final state."""

    path: str
    value: Json
    at: Location  # under `expect`


def check_groups(task: Task) -> list[Mapping[str, Any]]:
    """Return the task's own checks, and those of each of its checkpoints."""
    tree = task.expect.get("checkpoints")
    return [task.expect, *(node.leaf for node in (rubric_leaves(tree) if tree else ()))]


def has_absent_paths(task: Task, state: Snapshot, has_fixture: bool) -> bool:
    """Return whether a check names a path that is not in the starting state."""
    paths = [each.path for each in _absent_values(task, state)] + _absent_tables(task, state)
    return any(not (has_fixture and _may_be_fixtures(state, path)) for path in paths)


def _absent_values(task: Task, state: Snapshot) -> list[ExpectedValue]:
    return [
        ExpectedValue(path, value, ("state", path) if group is task.expect else ("checkpoints",))
        for group in check_groups(task)
        for path, value in group.get("state", {}).items()
        if lookup(state, path) is MISSING
    ]


def _absent_tables(task: Task, state: Snapshot) -> list[str]:
    paths = [path for group in check_groups(task) for path in group.get("leftovers", ())]
    return [path for path in paths if not isinstance(lookup(state, path), Mapping | list)]


async def check_paths(
    task: Task,
    item: DocumentItem,
    parser: TaskParser,
    suite: Suite,
    settings: Settings,
    models: Models,
) -> None:
    """Refuse a check's path that is not in the state, and that nothing would put there."""
    start = await _first_state(task, suite, settings)
    for path in _absent_tables(task, start):
        place = item.document.place((*item.at, "expect"))
        raise InputError(
            f"{place}: task {task.id}: leftovers names {path}, "
            "which is not a table or a list in the starting state"
        )
    reached = await _reference_state(task, start, suite, settings, models)
    for path, value, at in _absent_values(task, suite.start(task, 0).state):
        if reached is not None and lookup(reached, path) is not MISSING:
            continue
        if parser.has_fixture and _is_fixtures(path, parser.state, start):
            continue
        may_be_absent = reached is None or value is None
        if not (may_be_absent and _may_appear(start, path, f"{parser.code} {task.prompt}")):
            place = item.document.place((*item.at, "expect", *at))
            raise InputError(
                f"{place}: task {task.id}: the path {path} is not in the state: "
                f"{explain_missing_path(reached or start, path)}. "
                "If a tool creates it, list that call under `calls`"
            )


def _is_fixtures(path: str, declared: Snapshot, start: Snapshot) -> bool:
    """Return whether a path lies in a fixture's state, whose shape only the fixture knows."""
    taken = follow_path(start, path)[0]
    return taken[0] not in declared if taken else _may_be_fixtures(start, path)


async def _first_state(task: Task, suite: Suite, settings: Settings) -> Snapshot:
    try:
        return (await suite.recorded_states(task, Episode(task=task.id), settings.seed)).start
    except EpisodeError as error:
        raise InputError(f"task {task.id}: {error}") from None


async def _reference_state(
    task: Task, start: Snapshot, suite: Suite, settings: Settings, models: Models
) -> Snapshot | None:
    """Return the state that the task's plan leaves, if that can be known."""
    if not task.plan or task.match != "effects" or suite.source.kind == "live":
        return None
    idle, states = Episode(task=task.id), EpisodeStates(start, start)
    try:
        route = (await suite.check_context(task, idle, states, settings, models)).route
    except EpisodeError:
        return None  # grading reports it
    return route.state if route and all(call.response for call in route.trace.calls) else None
