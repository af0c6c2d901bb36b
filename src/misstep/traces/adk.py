"""Reading eval sets of Google's Agent Development Kit, whose calls are expected, not observed."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

from misstep.core.errors import InputError
from misstep.core.task import Task
from misstep.core.values import Json, JsonObject, digest
from misstep.episodes.suite import Fingerprint, Suite
from misstep.files.json_files import JsonDocument, read_documents
from misstep.plans.syntax import parse_plan
from misstep.traces.base import ReadContext, Trace, TraceReader
from misstep.traces.builder import TraceBuilder
from misstep.traces.conversations import exact_task
from misstep.traces.json_access import get_first, get_list, get_text
from misstep.traces.messages import read_message
from misstep.worlds.python import PythonSource

NAME = "adk"


def _is_eval_set(data: Json) -> bool:
    """Return whether the data is an eval set, in today's form or the older one."""
    if isinstance(data, list):
        return any(_is_old_turn(i) or _is_old_turn(*get_list(i, "data")[:1]) for i in data[:5])
    return isinstance(get_first(data, "eval_cases", "evalCases"), list)


def _is_old_turn(data: Json = None) -> bool:
    if not isinstance(data, dict):
        return False
    return "query" in data and ("expected_tool_use" in data or "reference" in data)


def eval_set_tasks(data: Json, path: Path) -> list[JsonObject] | None:
    """Return each case as a suite file's task, or None if the data is no eval set.

    As in ADK, the calls must match exactly.
    """
    if not _is_eval_set(data):
        return None
    try:
        episodes = [trace.episode for trace in _read_cases(data)]
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a well-formed ADK eval set: {error}") from None
    return [
        exact_task(episode) | {"id": episode.task or str(number)}
        for number, episode in enumerate(episodes, 1)
    ]


def eval_set_suite(path: Path) -> Suite | None:
    """Return the eval set at this path, if it is one, as a suite to grade traces against."""
    head = next(read_documents(path), None) if path.suffix == ".json" and path.is_file() else None
    tasks = eval_set_tasks(head.data, path) if isinstance(head, JsonDocument) else None
    return None if tasks is None else _EvalSetSuite(path.name.partition(".")[0], tasks)


class _EvalSetSuite(Suite):
    """An eval set as a suite. It has no tools to replay on, so calls are only compared."""

    def __init__(self, name: str, tasks: list[JsonObject]) -> None:
        source = PythonSource([])
        source.kind = "live"
        self.name, self.source, self._tasks = name, source, {task["id"]: task for task in tasks}

    @cached_property
    def fingerprints(self) -> Mapping[str, Fingerprint]:
        tasks = self._tasks.items()
        return {name: Fingerprint(digest(t["prompt"]), digest(t["expect"])) for name, t in tasks}

    def task(self, task_id: str) -> Task:
        data = self._tasks[task_id]
        plan = parse_plan(data["expect"]["calls"], None)
        return Task(
            id=task_id, prompt=data["prompt"], plan=plan, match="exact", expect={"calls": plan}
        )


def _read(data: Json, context: ReadContext) -> Iterator[Trace]:
    return _read_cases(data)


def _read_cases(data: Json) -> Iterator[Trace]:
    if isinstance(data, list) and any(map(_is_old_turn, data)):
        data = [{"data": data}]
    for case in data if isinstance(data, list) else get_list(data, "eval_cases", "evalCases"):
        builder = TraceBuilder()
        for builder.source, turn in enumerate(get_list(case, "conversation", "data")):
            (_read_old_turn if "query" in turn else _read_invocation)(turn, builder)
        if builder.events:  # a scenario for a simulated user expects no particular calls
            yield builder.build(get_text(case, "eval_id", "evalId", "name"))


def _read_old_turn(turn: JsonObject, into: TraceBuilder) -> None:
    into.add_user_message(get_text(turn, "query"))
    for use in get_list(turn, "expected_tool_use"):
        into.begin_turn()
        call = into.add_call("", get_text(use, "tool_name"), get_first(use, "tool_input"))
        if "mock_tool_output" in use:
            into.set_result(call, use["mock_tool_output"])
    into.begin_turn()
    into.add_text(get_text(turn, "reference"))


def _read_invocation(turn: JsonObject, into: TraceBuilder) -> None:
    _read_content(get_first(turn, "user_content", "userContent"), "user", into)
    between = get_first(turn, "intermediate_data", "intermediateData")
    for use in get_list(between, "tool_uses", "toolUses"):
        into.begin_turn()
        into.add_call(get_text(use, "id"), get_text(use, "name"), get_first(use, "args"))
    for result in get_list(between, "tool_responses", "toolResponses"):
        _read_content({"parts": [{"function_response": result}]}, "user", into)
    for event in get_list(between, "invocation_events", "invocationEvents"):
        content = get_first(event, "content")
        _read_content(content, get_text(content, "role") or "model", into)
    _read_content(get_first(turn, "final_response", "finalResponse"), "model", into)


def _read_content(content: Json, role: str, into: TraceBuilder) -> None:
    if parts := get_list(content, "parts"):
        read_message({"role": role, "parts": parts}, into)


READER = TraceReader("Google ADK eval sets", _is_eval_set, _read)
