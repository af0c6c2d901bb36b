"""From a results file's simulations to episodes whose calls hold their changes."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

from misstep.benchmarks.tau2.case import Case
from misstep.benchmarks.tau2.domains import DOMAINS
from misstep.benchmarks.tau2.environment import Environment
from misstep.benchmarks.tau2.messages import events_of, replay
from misstep.benchmarks.tau2.records import (
    AGENT_NAMES,
    DETAILS,
    Mode,
    RecordedMessage,
    TaskRecord,
)
from misstep.benchmarks.tau2.reward import Opinion
from misstep.benchmarks.tau2.suite import Tau2Suite
from misstep.core.errors import InputError, unknown
from misstep.core.records import Episode, calls_in
from misstep.core.tasks import Task
from misstep.core.values import Json, JsonObject
from misstep.episodes.suite import CLEAN_STOPS, Suite
from misstep.traces.files import parse
from misstep.traces.formats import Origin, Trace

# Upstream's termination reasons that have another name here.
STOPS = {
    "max_steps": "step_limit",
    "timeout": "time_limit",
    "context_window_exceeded": "context_limit",
    "infrastructure_error": "error",
}


class _Party(Struct):
    implementation: str
    llm: str | None = None


class _Setting(Struct):
    domain_name: str


class _Info(Struct):
    agent_info: _Party
    user_info: _Party
    environment_info: _Setting

    @property
    def mode(self) -> Mode:
        agent = self.agent_info.implementation
        if agent == AGENT_NAMES["solo"] and self.user_info.implementation == "dummy_user":
            return "solo"
        return "oracle" if agent == AGENT_NAMES["oracle"] else "dual"


class _Results(Struct):
    info: _Info
    tasks: list[JsonObject]
    simulations: list[Json] | None = None
    simulation_index: list[JsonObject] | None = None


class _Reward(Struct):
    reward: float
    nl_assertions: list[Opinion] | None = None


class _Simulation(Struct):
    task_id: str
    termination_reason: str
    id: str = ""
    trial: int | None = None
    seed: int | None = None
    start_time: str | None = None
    end_time: str | None = None
    duration: float | None = None
    reward_info: _Reward | None = None
    messages: list[RecordedMessage] | None = None


def read_results(document: Json, origin: Origin) -> Iterator[Trace | InputError]:
    results = msgspec.convert(document, _Results)
    info, records = results.info, {str(record.get("id")): record for record in results.tasks}
    if (domain := info.environment_info.domain_name) not in DOMAINS:
        raise origin.broken(unknown("τ²-bench domain", domain, DOMAINS))
    suite = _tau2(origin.load_suite(f"tau2/{domain}"))

    @cache
    def task_for(task_id: str) -> Task:
        if task_id not in records:
            raise ValueError(f"the file does not hold its task {task_id!r}")
        return _task(suite, records[task_id], info.mode)

    for name, source in _simulations(results, origin):
        try:
            run = msgspec.convert(_loaded(source), _Simulation)
            task = task_for(run.task_id)
            judged = (records[run.task_id].get("evaluation_criteria") or {}).get("nl_assertions")
            episode = _episode(run, task.data, judged, suite.options.strict_replay)
        except (ValueError, InputError, OSError) as error:
            yield origin.broken(f"{name}: {error}")
            continue
        episode.details[DETAILS] |= {
            "task": records[run.task_id],
            "info": _stored(document["info"]),
        }
        episode.details["conditions"] = _conditions(document["info"])
        yield Trace(episode=episode, suite=suite, task=task, model=info.agent_info.llm)


def _conditions(info: JsonObject) -> JsonObject:
    """What a comparison should know of how the episodes were played."""
    arguments = info["agent_info"].get("llm_args")
    return {
        "user_model": info["user_info"].get("llm"),
        "temperature": arguments.get("temperature") if isinstance(arguments, dict) else None,
        "max_steps": info.get("max_steps"),
        "agent_kind": info["agent_info"]["implementation"],
        "benchmark_commit": info.get("git_commit"),
    }


def regrading_task(episode: Episode, suite: Suite) -> Task:
    details = episode.details[DETAILS]
    return _task(_tau2(suite), details["task"], details["mode"])


def _tau2(suite: Suite) -> Tau2Suite:
    if not isinstance(suite, Tau2Suite):
        raise InputError(f"τ²-bench results cannot be graded on the suite {suite.name}")
    return suite


def _task(suite: Tau2Suite, embedded: JsonObject, mode: Mode) -> Task:
    record = msgspec.convert(embedded, TaskRecord)
    if suite.options.current_tasks:
        record = suite.files.task(record.id)
    return suite.task_from(record, mode)


def _stored(info: JsonObject) -> JsonObject:
    """What an export repeats. Model arguments may hold keys, so they are left out."""
    parties = {
        name: {key: info[name].get(key) for key in ("implementation", "llm")}
        for name in ("agent_info", "user_info")
    }
    kept = ("git_commit", "max_steps", "max_errors", "seed")
    return {key: info[key] for key in kept if key in info} | parties


def _simulations(results: _Results, origin: Origin) -> Iterator[tuple[str, Json | Path]]:
    """Each simulation's name, with its record or its file."""
    if results.simulations:
        yield from ((f"simulation {n}", data) for n, data in enumerate(results.simulations))
        return
    folder = origin.path.parent / "simulations"
    files = {path.name: path for path in folder.glob("*.json")}
    indexed = {f"{entry.get('id')}.json" for entry in results.simulation_index or ()}
    for name in sorted(indexed | files.keys()):
        yield f"simulations/{name}", files.get(name)


def _loaded(source: Json | Path) -> Json:
    if source is None:
        raise ValueError("it is listed, and it is missing")
    return parse(source.read_bytes()) if isinstance(source, Path) else source


def _episode(run: _Simulation, case: Case, judged: Json, strict: bool) -> Episode:
    stop = STOPS.get(run.termination_reason, run.termination_reason)
    events, problem = events_of(run.messages or ())
    kept = {name: getattr(run, name) for name in ("id", "seed", "start_time", "end_time")}
    episode = Episode(task=run.task_id, trial=max(run.trial or 0, 0), stop=stop, events=events)
    details = episode.details[DETAILS] = {"mode": case.mode, "simulation": kept}
    episode.tags["mode"], criteria = case.mode, case.record.evaluation_criteria
    if run.duration is not None:
        episode.metrics["latency"] = run.duration
    if reward := run.reward_info:
        episode.metrics["recorded.reward"] = reward.reward
        if reward.nl_assertions is not None:
            opinions = msgspec.to_builtins(reward.nl_assertions)
            details["judged"] = {"assertions": judged, "opinions": opinions}
    if stop == "error":
        episode.outcome, episode.error = "errored", "upstream recorded an infrastructure error"
        episode.metrics["tau2.reward"] = 0.0
        return episode
    differing = _replay(episode, case)
    if case.solo and any(message.role == "user" for message in run.messages or ()):
        problem = problem or "a solo episode holds a message of the user's"
    problem = problem or (differing if strict else None)
    if problem and stop in CLEAN_STOPS and criteria and criteria.checks_state:
        raise ValueError(problem)
    return episode


def _replay(episode: Episode, case: Case) -> str | None:
    """The task's start already holds what its history did, so those calls get no changes."""
    world = Environment(case.domain, case.before_history, solo=case.solo)
    world.sync()
    differing = replay(episode.events, world)
    if history := [call for m in case.record.history for call in m.tool_calls or ()]:
        first = [call for _, call in calls_in(episode.events)][: len(history)]
        if [(c.tool, c.args) for c in first] != [(c.name, c.arguments) for c in history]:
            episode.details[DETAILS]["without_history"] = True
        else:
            for call in first:
                call.changes = ()
    return differing
