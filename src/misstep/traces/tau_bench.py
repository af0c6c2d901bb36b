"""Results of the original τ-bench (Sierra, MIT), in which each record holds its own reference."""

from collections.abc import Iterator, Mapping

from misstep.core.compare import differences
from misstep.core.errors import InputError
from misstep.core.plan import CallStep, Try
from misstep.core.records import Episode, messages_in
from misstep.core.tasks import Task
from misstep.core.values import Json, JsonObject, brief
from misstep.episodes.suite import Fingerprint, Suite
from misstep.grading.calls import listed
from misstep.grading.evidence import Evidence, Failure, Grade
from misstep.traces.formats import Origin, Reader, Trace
from misstep.traces.loose import as_number, count, label, listing, mapping
from misstep.traces.messages import read_messages
from misstep.traces.transcript import Transcript

NAME = "tau-bench"


def _detect(data: Json) -> bool:
    return isinstance(data, dict) and "traj" in data and ("task_id" in data or "info" in data)


def _read(data: JsonObject, origin: Origin) -> Iterator[Trace]:
    if not isinstance(data["traj"], list):
        raise ValueError("traj must be a list of messages")
    transcript, info = Transcript(), mapping(data, "info")
    read_messages(data["traj"], transcript)
    trace = transcript.trace(label(data, "task_id"), count(data, "trial"))
    episode = trace.episode
    if (reward := as_number(data.get("reward"))) is not None:
        episode.metrics["recorded.reward"] = reward
    if error := label(info, "error"):  # its runner caught an exception
        episode.outcome, episode.stop, episode.error = "errored", "error", error
    if "actions" in (task := mapping(info, "task")):
        episode.details[NAME] = {
            "instruction": label(task, "instruction"),
            "actions": [
                {"name": label(action, "name"), "kwargs": mapping(action, "kwargs", "arguments")}
                for action in listing(task, "actions")
                if label(action, "name") != "respond"
            ],
            "outputs": list(map(str, listing(task, "outputs"))),
        }
    yield trace


def _reference(episode: Episode, suite: Suite) -> tuple[Suite, Task]:
    """Its ids and references differ from those of later versions, so only the world is borrowed."""
    if episode.outcome == "errored" and NAME not in episode.details:
        return _OwnReferences(suite), Task(id=episode.task)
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
    return _OwnReferences(suite), task


class _OwnReferences(Suite):
    """Another suite's world, under τ-bench's rule: the same final state, and every output said."""

    def __init__(self, lender: Suite) -> None:
        self.name, self.source, self.state = lender.name, lender.source, lender.state
        self.now, self.compare = lender.now, lender.compare

    @property
    def fingerprints(self) -> Mapping[str, Fingerprint]:
        return {}

    def task(self, task_id: str) -> Task:
        raise KeyError(task_id)

    async def grade(self, evidence: Evidence) -> Grade:
        assert evidence.route and evidence.route.state is not None
        grade = await super().grade(evidence)
        wrong = differences(evidence.route.state, evidence.final, evidence.compare)
        grade.checks["calls"] = listed(change.as_mismatch() for change in wrong)
        if outputs := evidence.task.expect.get("says"):
            grade.checks["says"] = _unsaid(outputs, evidence.episode)
        return grade


def _unsaid(outputs: list[str], episode: Episode) -> Failure | None:
    said = [
        message.text.lower().replace(",", "")
        for _, message in messages_in(episode.events, "agent")
        if not message.aside
    ]
    missing = [output for output in outputs if not any(output.lower() in text for text in said)]
    return listed(f"the agent never said {brief(output)}" for output in missing)


READER = Reader("results of the original τ-bench", _detect, _read, reference=_reference)
