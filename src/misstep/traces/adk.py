"""Eval sets of Google's Agent Development Kit. Their calls are expected ones, not observed."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

from misstep.core.errors import InputError
from misstep.core.plan_parser import parse_plan
from misstep.core.tasks import Task
from misstep.core.values import Json, JsonObject, digest
from misstep.episodes.suite import Fingerprint, Suite
from misstep.traces.files import Document, documents
from misstep.traces.formats import Origin, Reader, Trace
from misstep.traces.loose import first, label, listing
from misstep.traces.messages import read_message
from misstep.traces.regression import task_data
from misstep.traces.transcript import Transcript
from misstep.worlds.python import PythonSource

NAME = "adk"


def is_eval_set(data: Json) -> bool:
    if isinstance(data, list):
        return any(_is_old_turn(i) or _is_old_turn(*listing(i, "data")[:1]) for i in data[:5])
    return isinstance(first(data, "eval_cases", "evalCases"), list)


def _is_old_turn(data: Json = None) -> bool:
    if not isinstance(data, dict):
        return False
    return "query" in data and ("expected_tool_use" in data or "reference" in data)


def eval_set_tasks(data: Json, path: Path) -> list[JsonObject]:
    """Each case as a suite file's task. As in ADK, the calls must match exactly."""
    try:
        episodes = [trace.episode for trace in _cases(data)]
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is not a well-formed ADK eval set: {error}") from None
    return [
        task_data(episode, "exact") | {"id": episode.task or str(number)}
        for number, episode in enumerate(episodes, 1)
    ]


def eval_set_suite(path: Path) -> Suite | None:
    """The eval set at this path, if it is one, as a suite to grade traces against."""
    head = next(documents(path), None) if path.suffix == ".json" and path.is_file() else None
    if isinstance(head, Document) and is_eval_set(head.data):
        return _EvalSet(path.name.partition(".")[0], eval_set_tasks(head.data, path))
    return None


class _EvalSet(Suite):
    """It has no tools to replay on, so its world counts as live: calls are only compared."""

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


def _read(data: Json, origin: Origin) -> Iterator[Trace]:
    return _cases(data)


def _cases(data: Json) -> Iterator[Trace]:
    if isinstance(data, list) and any(map(_is_old_turn, data)):
        data = [{"data": data}]
    for case in data if isinstance(data, list) else listing(data, "eval_cases", "evalCases"):
        transcript = Transcript()
        for transcript.source, turn in enumerate(listing(case, "conversation", "data")):
            (_old_turn if "query" in turn else _invocation)(turn, transcript)
        if transcript.events:  # a scenario for a simulated user expects no particular calls
            yield transcript.trace(label(case, "eval_id", "evalId", "name"))


def _old_turn(turn: JsonObject, into: Transcript) -> None:
    into.hear(label(turn, "query"))
    for use in listing(turn, "expected_tool_use"):
        into.begin_turn()
        call = into.call("", label(use, "tool_name"), first(use, "tool_input"))
        if "mock_tool_output" in use:
            into.settle(call, use["mock_tool_output"])
    into.begin_turn()
    into.say(label(turn, "reference"))


def _invocation(turn: JsonObject, into: Transcript) -> None:
    _content(first(turn, "user_content", "userContent"), "user", into)
    between = first(turn, "intermediate_data", "intermediateData")
    for use in listing(between, "tool_uses", "toolUses"):
        into.begin_turn()
        into.call(label(use, "id"), label(use, "name"), first(use, "args"))
    for result in listing(between, "tool_responses", "toolResponses"):
        _content({"parts": [{"function_response": result}]}, "user", into)
    for event in listing(between, "invocation_events", "invocationEvents"):
        content = first(event, "content")
        _content(content, label(content, "role") or "model", into)
    _content(first(turn, "final_response", "finalResponse"), "model", into)


def _content(content: Json, role: str, into: Transcript) -> None:
    if parts := listing(content, "parts"):
        read_message({"role": role, "parts": parts}, into)


READER = Reader("Google ADK eval sets", is_eval_set, _read)
