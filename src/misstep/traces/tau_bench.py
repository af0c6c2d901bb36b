"""Reading results of the original τ-bench (Sierra, MIT), whose records hold their references."""

from collections.abc import Iterator, Mapping

from misstep.core.compare import differences
from misstep.core.errors import InputError
from misstep.core.records import Episode, messages_in
from misstep.core.task import CallStep, Task, Try
from misstep.core.values import Json, JsonObject, brief
from misstep.episodes.suite import Fingerprint, Suite
from misstep.grading.context import CheckContext, Failure, Grade, failure_from
from misstep.traces.base import ReadContext, Trace, TraceReader
from misstep.traces.builder import TraceBuilder
from misstep.traces.json_access import as_number, get_count, get_list, get_object, get_text
from misstep.traces.messages import read_messages

NAME = "tau-bench"


def _detect(data: Json) -> bool:
    return isinstance(data, dict) and "traj" in data and ("task_id" in data or "info" in data)


def _read(data: JsonObject, context: ReadContext) -> Iterator[Trace]:
    if not isinstance(data["traj"], list):
        raise ValueError("traj must be a list of messages")
    builder, info = TraceBuilder(), get_object(data, "info")
    read_messages(data["traj"], builder)
    trace = builder.build(get_text(data, "task_id"), get_count(data, "trial"))
    episode = trace.episode
    if (reward := as_number(data.get("reward"))) is not None:
        episode.metrics["recorded.reward"] = reward
    if error := get_text(info, "error"):  # its runner caught an exception
        episode.outcome, episode.stop, episode.error = "errored", "error", error
    if "actions" in (task := get_object(info, "task")):
        episode.details[NAME] = {
            "instruction": get_text(task, "instruction"),
            "actions": [
                {
                    "name": get_text(action, "name"),
                    "kwargs": get_object(action, "kwargs", "arguments"),
                }
                for action in get_list(task, "actions")
                if get_text(action, "name") != "respond"
            ],
            "outputs": list(map(str, get_list(task, "outputs"))),
        }
    yield trace


def _reference(episode: Episode, suite: Suite) -> tuple[Suite, Task]:
    """Return the suite and the task that grade an episode against its own reference.

    τ-bench's ids and references differ from later versions', so only the suite's world is used.
    """
    if episode.outcome == "errored" and NAME not in episode.details:
        return _TauBenchSuite(suite), Task(id=episode.task)
    if (given := episode.details.get(NAME)) is None:
        raise InputError("the record has no info.task.actions to grade it against")
    if suite.source.kind == "live":
        raise InputError(f"τ-bench compares states, and the tools of {suite.name} are live")
    if stray := [a["name"] for a in given["actions"] if a["name"] not in suite.source.tools]:
        raise InputError(f"its reference calls {stray[0]!r}, which {suite.name} does not have")
    # Upstream carries on past a reference action that fails.
    plan = tuple(Try((CallStep(a["name"], a["kwargs"]),), ()) for a in given["actions"])
    expect = {"says": given["outputs"]} if given["outputs"] else {}
    task = Task(id=episode.task, prompt=given["instruction"], plan=plan, expect=expect)
    return _TauBenchSuite(suite), task


class _TauBenchSuite(Suite):
    """Another suite's world, under τ-bench's rule: the same final state, and every output said."""

    def __init__(self, lender: Suite) -> None:
        self.name, self.source, self.state = lender.name, lender.source, lender.state
        self.now, self.compare = lender.now, lender.compare

    @property
    def fingerprints(self) -> Mapping[str, Fingerprint]:
        return {}

    def task(self, task_id: str) -> Task:
        raise KeyError(task_id)

    async def grade(self, context: CheckContext) -> Grade:
        assert context.route and context.route.state is not None
        grade = await super().grade(context)
        wrong = differences(context.route.state, context.final, context.compare)
        grade.checks["calls"] = failure_from(change.as_mismatch() for change in wrong)
        if outputs := context.task.expect.get("says"):
            grade.checks["says"] = _check_outputs(outputs, context.episode)
        return grade


def _check_outputs(outputs: list[str], episode: Episode) -> Failure | None:
    said = [
        message.text.lower().replace(",", "")
        for _, message in messages_in(episode.events, "agent")
        if not message.aside
    ]
    missing = [output for output in outputs if not any(output.lower() in text for text in said)]
    return failure_from(f"the agent never said {brief(output)}" for output in missing)


READER = TraceReader("results of the original τ-bench", _detect, _read, reference=_reference)
