"""Writing a run as one τ²-bench results file."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from uuid import NAMESPACE_OID, uuid5

import msgspec

from misstep.benchmarks.tau2.case import Case
from misstep.benchmarks.tau2.download import COMMIT
from misstep.benchmarks.tau2.importing import STOPS, regrading_task
from misstep.benchmarks.tau2.messages import messages_of
from misstep.benchmarks.tau2.records import AGENT_NAMES, DETAILS, Criteria
from misstep.benchmarks.tau2.reward import Marks
from misstep.benchmarks.tau2.scene import SCRIPTED_AGENTS, trial_seed
from misstep.benchmarks.tau2.suite import Tau2Suite
from misstep.core.errors import InputError
from misstep.core.records import NO_FAULT, Actor, Episode
from misstep.core.settings import Settings
from misstep.core.tasks import UNFAMILIAR_TWIN, Task
from misstep.core.values import Json, JsonObject, encode
from misstep.traces.formats import Export

_REASONS = {ours: theirs for theirs, ours in STOPS.items()} | {"gave_up": "agent_stop"}


def export(run: Export) -> Iterator[bytes]:
    suite = run.load_suite() if run.name.startswith("tau2/") else None
    if not isinstance(suite, Tau2Suite):
        raise InputError(f"--format tau2 takes a run of a tau2/… suite, and this is of {run.name}")
    now = datetime.now(UTC).replace(tzinfo=None)
    tasks: dict[str, Task] = {}
    stored: JsonObject = {}
    simulations, trials = [], 1
    for episode in run.episodes:
        if episode.task.endswith(UNFAMILIAR_TWIN):
            raise InputError("a τ²-bench results file has no place for tools in disguise")
        details = episode.details.get(DETAILS, {})
        task = regrading_task(episode, suite) if "task" in details else suite.task(episode.task)
        first = next(iter(tasks.values()), task)
        if episode.faults != NO_FAULT or task.data.mode != first.data.mode:
            raise InputError("a τ²-bench results file holds one mode, and no injected faults")
        tasks[task.id], trials = task, max(trials, episode.trial + 1)
        stored = details.get("info", stored)
        simulations.append(msgspec.Raw(encode(_simulation(episode, task.data, run.settings, now))))
    if not tasks:
        raise InputError("the run has no episodes to export")
    info = _info(suite, next(iter(tasks.values())).data, run.settings) | stored
    document = {"timestamp": now, "info": {**info, "num_trials": trials}}
    records = [task.data.record for task in tasks.values()]
    yield encode({**document, "tasks": records, "simulations": simulations}) + b"\n"


def _info(suite: Tau2Suite, case: Case, settings: Settings) -> JsonObject:
    modelled = settings.agent not in SCRIPTED_AGENTS
    user = "dummy_user" if case.solo else "user_simulator"
    return {
        "git_commit": COMMIT,
        "max_steps": suite.options.steps,
        "max_errors": suite.options.errors,
        "seed": settings.seed,
        "agent_info": {
            "implementation": AGENT_NAMES[case.mode],
            "llm": settings.model if modelled else f"misstep/{settings.agent}",
        },
        "user_info": {"implementation": user, "llm": settings.user_model},
        "environment_info": {"domain_name": suite.files.name, "policy": suite.policy(case.solo)},
    }


def _simulation(episode: Episode, case: Case, settings: Settings, now: datetime) -> JsonObject:
    """A run file keeps no time of day, so a live episode is dated by the export."""
    seconds, errored = episode.metrics.get("latency", 0.0), episode.outcome == "errored"
    stop = "error" if errored else episode.stop
    known = episode.details.get(DETAILS, {}).get("simulation", {})
    messages = [{**m, "turn_idx": n} for n, m in enumerate(messages_of(episode.events))]
    return {
        "id": str(uuid5(NAMESPACE_OID, f"{now}/{episode.task}/{episode.trial}")),
        "task_id": case.record.id,
        "trial": episode.trial,
        "seed": trial_seed(settings.seed, episode.trial) if not known else None,
        "start_time": now - timedelta(seconds=seconds),
        "end_time": now,
        **{name: value for name, value in known.items() if value not in (None, "")},
        "duration": seconds,
        "termination_reason": _REASONS.get(stop, stop),
        "agent_cost": _cost(episode, "agent"),
        "user_cost": _cost(episode, "user"),
        "reward_info": None if errored else _reward_info(episode, case),
        "messages": messages,
        "mode": "half_duplex",
    }


def _cost(episode: Episode, actor: Actor) -> float | None:
    costs = [event.usage.cost for event in episode.events if event.usage and event.actor == actor]
    return None if None in costs else sum(cost or 0.0 for cost in costs)


def _reward_info(episode: Episode, case: Case) -> JsonObject:
    reward, criteria = episode.metrics.get("tau2.reward", 0.0), case.record.evaluation_criteria
    stored = episode.details.get(DETAILS, {}).get("marks")
    if not (stored and criteria):
        return {"reward": reward, "reward_basis": None}
    marks = msgspec.convert(stored, Marks)
    assertions = zip(criteria.env_assertions or (), marks.assertions, strict=True)
    infos = zip(criteria.communicate_info or (), marks.communicated, strict=True)
    met = [{"env_assertion": a, "met": met, "reward": float(met)} for a, met in assertions]
    said = [{"info": info, "met": met, "justification": ""} for info, met in infos]
    unjudged: Json = [] if "NL_ASSERTION" in marks.counted else None
    return {
        "reward": reward,
        "db_check": {"db_match": marks.db_match, "db_reward": float(marks.db_match)},
        "env_assertions": met if criteria.checks_state else None,
        "action_checks": _action_checks(case, criteria, marks) or None,
        "communicate_checks": said or None,
        "nl_assertions": marks.opinions or unjudged,
        "reward_basis": criteria.reward_basis,
        "reward_breakdown": marks.breakdown,
    }


def _action_checks(case: Case, criteria: Criteria, marks: Marks) -> list[JsonObject]:
    functions = (f for side in case.domain.sides for f in side.toolkit.functions.values())
    kinds = {function.name: function.kind for function in functions if function.is_tool}
    return [
        {
            "action": a,
            "action_match": met,
            "action_reward": float(met),
            "tool_type": kinds.get(a.name),
        }
        for a, met in zip(criteria.actions or (), marks.actions, strict=True)
    ]
