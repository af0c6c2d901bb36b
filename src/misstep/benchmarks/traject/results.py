"""Reading TRAJECT-Bench's prediction logs. A record brings its gold calls, so needs no data."""

from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from misstep.agents.react import parse_call
from misstep.benchmarks.traject import scoring
from misstep.benchmarks.traject.data import TrajectCall, answer_text
from misstep.benchmarks.traject.scoring import TrajectGold, TrajectGradedSuite, make_task
from misstep.benchmarks.traject.suite import TrajectSuite
from misstep.core.chat import ToolCall
from misstep.core.compare import normalize_text
from misstep.core.records import Call, Episode, Event, Message
from misstep.core.task import Task
from misstep.core.values import Json, digest, encode
from misstep.core.world import Tools, ToolSpec
from misstep.episodes.suite import Fingerprint, Suite
from misstep.traces.base import ReadContext, Trace
from misstep.worlds.recorded import RecordedTools


class _LogRecord(Struct):
    query: str
    predicted: Any = field(name="pred tool list")
    gold: list[TrajectCall] = field(name="gt tool list")
    reference: Any = field(name="gt answer", default=None)
    final_answer: Any = None
    retrieved_tools: Any = None
    error: str | None = None


class _StoredPrediction(Struct):
    """What an episode keeps in its details, so that it can be graded again."""

    query: str
    gold: TrajectGold
    tags: dict[str, str]
    in_suite: bool = False  # its task was found in the data, whose catalogue then describes tools


class _PredictionSuite(TrajectGradedSuite):
    """A suite of one imported task. It is live, so that grading goes by the record alone."""

    def __init__(self, name: str, task: Task, tools: Tools) -> None:
        self.name, self._task = name, task
        self.source = RecordedTools(tools, "")
        self.source.kind = "live"

    @property
    def fingerprints(self) -> dict[str, Fingerprint]:
        calls = [[call.tool, call.lists()] for call in self._task.data.calls]
        return {self._task.id: Fingerprint(digest(self._task.prompt), digest(calls))}

    def task(self, task_id: str) -> Task:
        return self._task


def read_prediction(document: Json, origin: ReadContext) -> Trace:
    """Return one record of a log as a trace. Raises `ValueError` if it is not such a record."""
    record = msgspec.convert(document, _LogRecord)
    sequential = _is_sequential(document)
    kind = "sequential" if sequential else "parallel"
    suite = origin.suite or origin.load_suite(f"traject/{kind}")
    if not isinstance(suite, TrajectSuite) or sequential != suite.name.endswith("sequential"):
        raise ValueError(f"it is of a {kind} task, which {suite.name} does not have")
    predicted = record.predicted if isinstance(record.predicted, list) else []
    calls = [replace(call, executed_output="") for call in record.gold]
    gold = TrajectGold(calls, sequential, answer_text(record.reference), predicted=predicted)
    stored, key = (
        _StoredPrediction(record.query, gold, {}),
        (record.query, *(c.tool for c in calls)),
    )
    episode = Episode(task=f"query-{digest(key)[:10]}", events=_events(record, predicted))
    # The data is consulted only if it is at hand; grading never starts a download.
    if suite.has_data and (task_id := suite.ids_by_query.get(key)):
        episode.task, stored.tags, stored.in_suite = task_id, dict(suite.task(task_id).tags), True
    episode.details["traject"] = msgspec.to_builtins(stored)
    if record.error and record.error.startswith("API_ERROR"):
        episode.outcome, episode.stop, episode.error = "errored", "error", record.error
        episode.metrics = {"traject.em": 0.0, "traject.inclusion": 0.0}
    graded_on, task = reference_of(episode, suite)
    return Trace(episode=episode, suite=graded_on, task=task, replay=False)


def reference_of(episode: Episode, suite: Suite) -> tuple[Suite, Task]:
    """Return the suite and the task on which an imported episode is graded."""
    stored = msgspec.convert(episode.details["traject"], _StoredPrediction)
    known = stored.in_suite and isinstance(suite, TrajectSuite) and suite.has_data
    tools = suite.source.tools if known else _tools_from_record(stored.gold)
    task = make_task(episode.task, stored.query, stored.gold, tools, stored.tags)
    return _PredictionSuite(suite.name, task, tools), task


def _is_sequential(document: Json) -> bool:
    """Return whether a record is of a sequential task.

    Upstream logs the type of those as `unknown`.
    """
    kind = document.get("trajectory_type")
    if kind is None:
        return any("sequence_step" in call for call in document["gt tool list"])
    return bool(kind != "parallel")


def _tools_from_record(gold: TrajectGold) -> Tools:
    """Return the tools that the record names. It does not tell what parameters they take."""
    # With no catalogue, any predicted name is taken for a real tool, short of a misspelt gold one.
    taken = {"", *(normalize_text(call.tool) for call in gold.calls)}
    predicted = scoring.tool_names(gold.predicted or [])
    described = {name: "" for name in predicted if normalize_text(name) not in taken}
    described |= {call.tool: call.description or "" for call in gold.calls}
    return {name: ToolSpec(name, text, {"type": "object"}) for name, text in described.items()}


def _events(record: _LogRecord, predicted: list[Json]) -> list[Event]:
    events: list[Event] = [
        Message(actor="user", text=record.query, offered=_retrieved_tools(record))
    ]
    for name, entry in zip(scoring.tool_names(predicted), predicted, strict=True):
        made = parse_call(entry)
        if not name:
            made = ToolCall(
                "", {}, "", encode(entry).decode(), "malformed", "it has no `tool name`"
            )
        call = Call(actor="agent", turn=1, tool=name, args=made.args, result=None, error=None)
        if made.refusal:
            call.raw, call.refusal, call.error = made.raw, made.refusal, made.problem
        elif (result := entry.get("exe_result")) is not None:
            call.plain = isinstance(result, str)
            call.result = result if call.plain else encode(result).decode()
        events.append(call)
    if answer := answer_text(record.final_answer):
        events.append(Message(actor="agent", turn=2, text=answer))
    return events


def _retrieved_tools(record: _LogRecord) -> tuple[str, ...] | None:
    rows = record.retrieved_tools if isinstance(record.retrieved_tools, list) else []
    names = scoring.tool_names(rows)
    return tuple(dict.fromkeys(names)) if names and all(names) else None
