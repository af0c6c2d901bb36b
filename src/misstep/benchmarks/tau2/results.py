"""Reading τ²-bench's results files as episodes."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

from misstep.benchmarks.tau2.all_domains import AllDomainsSuite
from misstep.benchmarks.tau2.domains import DOMAINS
from misstep.benchmarks.tau2.records import (
    AGENT_NAMES,
    DETAILS,
    Tau2Message,
    Tau2Mode,
    Tau2Task,
    events_of,
)
from misstep.benchmarks.tau2.scoring import AssertionVerdict
from misstep.benchmarks.tau2.suite import DOMAIN_TAG, Tau2Suite
from misstep.benchmarks.tau2.world import PreparedTask, Tau2World, replay_writes
from misstep.core.credentials import NOT_STORED, is_secret_name
from misstep.core.errors import InputError, unknown
from misstep.core.records import Episode, calls_in
from misstep.core.secrets import storable
from misstep.core.task import Task
from misstep.core.values import Json, JsonObject, encode
from misstep.episodes.suite import CLEAN_STOPS, Suite
from misstep.files.json_files import parse_lenient
from misstep.traces.base import ReadContext, Trace

# Upstream's termination reasons that have another name here.
STOPS = {
    "max_steps": "step_limit",
    "timeout": "time_limit",
    "context_window_exceeded": "context_limit",
    "infrastructure_error": "error",
}

# Model arguments that say how to reach a server, which is nobody else's business.
_CONNECTION_ARGUMENT = re.compile(r"header|api_base|url|endpoint|proxy", re.IGNORECASE)


class _Participant(Struct):
    implementation: str
    llm: str | None = None


class _EnvironmentInfo(Struct):
    domain_name: str


class _RunInfo(Struct):
    agent_info: _Participant
    user_info: _Participant
    environment_info: _EnvironmentInfo

    @property
    def mode(self) -> Tau2Mode:
        agent = self.agent_info.implementation
        if agent == AGENT_NAMES["solo"] and self.user_info.implementation == "dummy_user":
            return "solo"
        return "oracle" if agent == AGENT_NAMES["oracle"] else "dual"


class _ResultsFile(Struct):
    info: _RunInfo
    tasks: list[JsonObject]
    simulations: list[Json] | None = None
    simulation_index: list[JsonObject] | None = None


class _RewardInfo(Struct):
    reward: float
    nl_assertions: list[AssertionVerdict] | None = None


class _Simulation(Struct):
    task_id: str
    termination_reason: str
    id: str = ""
    trial: int | None = None
    seed: int | None = None
    start_time: str | None = None
    end_time: str | None = None
    duration: float | None = None
    reward_info: _RewardInfo | None = None
    messages: list[Tau2Message] | None = None


def read_results(document: Json, origin: ReadContext) -> Iterator[Trace | InputError]:
    """Yield each simulation as a trace, or as an error if it is broken."""
    results = msgspec.convert(document, _ResultsFile)
    info, records = results.info, {str(record.get("id")): record for record in results.tasks}
    if (domain := info.environment_info.domain_name) not in DOMAINS:
        raise origin.error(unknown("τ²-bench domain", domain, DOMAINS))
    is_all = isinstance(origin.suite, AllDomainsSuite)
    whole = origin.suite if origin.suite and is_all else origin.load_suite(f"tau2/{domain}")
    suite = require_tau2(whole).domain_suite(domain)

    @cache
    def task_for(task_id: str) -> Task:
        if task_id not in records:
            raise ValueError(f"the file does not hold its task {task_id!r}")
        return _embedded_task(suite, records[task_id], info.mode)

    for name, source in _simulations(results, origin):
        try:
            run = msgspec.convert(_load_simulation(source), _Simulation)
            task = task_for(run.task_id)
            judged = (records[run.task_id].get("evaluation_criteria") or {}).get("nl_assertions")
            episode = _episode(run, task.data, judged, suite.options.strict_replay)
        except (ValueError, InputError, OSError) as error:
            yield origin.error(f"{name}: {error}")
            continue
        episode.task = task.id
        episode.tags[DOMAIN_TAG] = domain
        episode.details[DETAILS] |= {
            "domain": domain,
            "task": records[run.task_id],
            "info": _info_for_export(document["info"]),
        }
        episode.details["conditions"] = _conditions(document["info"])
        yield Trace(episode=episode, suite=whole, task=task, model=info.agent_info.llm)


def _conditions(info: JsonObject) -> JsonObject:
    """Return what a comparison should know of how the episodes were run."""
    arguments = info["agent_info"].get("llm_args")
    return {
        "user_model": info["user_info"].get("llm"),
        "temperature": arguments.get("temperature") if isinstance(arguments, dict) else None,
        "max_steps": info.get("max_steps"),
        "agent_kind": info["agent_info"]["implementation"],
        "benchmark_commit": info.get("git_commit"),
    }


def regrading_task(episode: Episode, suite: Suite) -> Task:
    """Return the task that an imported episode stores in its details."""
    details = episode.details[DETAILS]
    domain = details.get("domain") or suite.name.removeprefix("tau2/")
    owner = require_tau2(suite).domain_suite(domain)
    return _embedded_task(owner, details["task"], details["mode"])


def require_tau2(suite: Suite) -> Tau2Suite | AllDomainsSuite:
    """Return the suite, which must be one of τ²-bench's."""
    if not isinstance(suite, Tau2Suite | AllDomainsSuite):
        raise InputError(f"τ²-bench results cannot be graded on the suite {suite.name}")
    return suite


def _embedded_task(suite: Tau2Suite, embedded: JsonObject, mode: Tau2Mode) -> Task:
    record = msgspec.convert(embedded, Tau2Task)
    if suite.options.tasks == "current":
        record = suite.files.task(record.id)
    return suite.task_from(record, mode)


def _info_for_export(info: JsonObject) -> JsonObject:
    """Return the run's details that an export repeats."""
    parties = {
        name: {key: info[name].get(key) for key in ("implementation", "llm")}
        | {"llm_args": public_arguments(info[name].get("llm_args"))}
        for name in ("agent_info", "user_info")
    }
    kept = ("git_commit", "max_steps", "max_errors", "seed")
    return {key: info[key] for key in kept if key in info} | parties


def public_arguments(arguments: Json) -> JsonObject | None:
    """Return a model's arguments without its credentials, headers and addresses."""
    if not isinstance(arguments, dict):
        return None
    kept = {}
    for name, value in arguments.items():
        shown = public_arguments(value) if isinstance(value, dict) else value
        is_private = is_secret_name(name) or _CONNECTION_ARGUMENT.search(name)
        if not (is_private or NOT_STORED in storable(encode(shown).decode())):
            kept[name] = shown
    return kept


def _simulations(results: _ResultsFile, origin: ReadContext) -> Iterator[tuple[str, Json | Path]]:
    """Yield each simulation's name, with its record or its file."""
    if results.simulations:
        yield from ((f"simulation {n}", data) for n, data in enumerate(results.simulations))
        return
    folder = origin.path.parent / "simulations"
    files = {path.name: path for path in folder.glob("*.json")}
    indexed = {f"{entry.get('id')}.json" for entry in results.simulation_index or ()}
    for name in sorted(indexed | files.keys()):
        yield f"simulations/{name}", files.get(name)


def _load_simulation(source: Json | Path) -> Json:
    if source is None:
        raise ValueError("it is listed, and it is missing")
    return parse_lenient(source.read_bytes()) if isinstance(source, Path) else source


def _episode(run: _Simulation, prepared: PreparedTask, judged: Json, strict: bool) -> Episode:
    stop = STOPS.get(run.termination_reason, run.termination_reason)
    events, problem = events_of(run.messages or ())
    kept = {name: getattr(run, name) for name in ("id", "seed", "start_time", "end_time")}
    episode = Episode(task=run.task_id, trial=max(run.trial or 0, 0), stop=stop, events=events)
    details = episode.details[DETAILS] = {"mode": prepared.mode, "simulation": kept}
    episode.tags["mode"], criteria = prepared.mode, prepared.record.evaluation_criteria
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
    differing = _replay_episode(episode, prepared)
    if prepared.solo and any(message.role == "user" for message in run.messages or ()):
        problem = problem or "a solo episode holds a message of the user's"
    problem = problem or (differing if strict else None)
    if problem and stop in CLEAN_STOPS and criteria and criteria.checks_state:
        raise ValueError(problem)
    return episode


def _replay_episode(episode: Episode, prepared: PreparedTask) -> str | None:
    """Replay the writes, and describe the first result that differs from its record.

    The task's start already holds what its history did, so those calls get no changes.
    """
    world = Tau2World(prepared.domain, prepared.before_history, solo=prepared.solo)
    world.sync()
    differing = replay_writes(episode.events, world)
    if history := [call for m in prepared.record.history for call in m.tool_calls or ()]:
        first = [call for _, call in calls_in(episode.events)][: len(history)]
        if [(c.tool, c.args) for c in first] != [(c.name, c.arguments) for c in history]:
            episode.details[DETAILS]["without_history"] = True
        else:
            for call in first:
                call.changes = ()
    return differing
