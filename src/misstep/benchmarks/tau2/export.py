"""Writing a run as τ²-bench's results files, of which upstream's tools make a submission."""

import io
import shlex
import sys
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from functools import cache
from uuid import NAMESPACE_OID, uuid5

import msgspec

from misstep.agents import agent_traits
from misstep.benchmarks.tau2.data import COMMIT
from misstep.benchmarks.tau2.orchestrator import trial_seed
from misstep.benchmarks.tau2.records import (
    AGENT_NAMES,
    DETAILS,
    EvaluationCriteria,
    Tau2Mode,
    messages_of,
)
from misstep.benchmarks.tau2.results import STOPS, public_arguments, regrading_task, require_tau2
from misstep.benchmarks.tau2.scoring import RewardChecks
from misstep.benchmarks.tau2.suite import DOMAIN_TAG, Tau2Suite
from misstep.benchmarks.tau2.world import PreparedTask
from misstep.core.errors import InputError
from misstep.core.records import NO_FAULT, Actor, Episode
from misstep.core.settings import Settings
from misstep.core.task import EpisodeKey, Task
from misstep.core.terminal import printable
from misstep.core.values import Json, JsonObject, counted, encode
from misstep.models.endpoint import parse_extra
from misstep.traces.base import ExportedRun

_REASONS = {ours: theirs for theirs, ours in STOPS.items()} | {"gave_up": "agent_stop"}
# The evaluation types whose reward is the leaderboard's.
_STANDARD_EVALUATIONS = ("all", "all_with_nl_assertions")


def export(run: ExportedRun) -> Iterator[bytes]:
    """Yield a run of one domain and mode as a results file."""
    first, *others = files = _results_files(run)
    if others:
        raise InputError(
            "a τ²-bench results file holds one domain in one mode; --format tau2-zip writes "
            + ", ".join(file.name for file in files)
        )
    yield first.encoded()
    _print_notes(files)


def export_zip(run: ExportedRun) -> Iterator[bytes]:
    """Yield a zip with a results file for each domain and mode."""
    files, archive = _results_files(run), io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for file in files:
            zipped.writestr(file.name, file.encoded(), zipfile.ZIP_DEFLATED)
    yield archive.getvalue()
    _print_notes(files)


class _ResultsFile:
    """The episodes of one domain in one mode, gathered for their file."""

    def __init__(self, run: ExportedRun, suite: Tau2Suite, mode: Tau2Mode) -> None:
        self.run, self.suite, self.mode = run, suite, mode
        self.name = suite.files.name + ("" if mode == "dual" else f"_{mode}") + ".json"
        self.now = datetime.now(UTC).replace(tzinfo=None)
        self.tasks: dict[str, JsonObject] = {}
        self.simulations: list[msgspec.Raw] = []
        self.trials, self.episodes_by_task = 1, Counter[str]()
        self.imported_info: JsonObject = {}
        self.unrewarded = Counter[str]()  # episodes, by why they have no reward and what to do

    def add(self, episode: Episode, task: Task) -> None:
        prepared: PreparedTask = task.data
        task_id, details = prepared.record.id, episode.details.get(DETAILS, {})
        if task_id not in self.tasks:
            embedded = self.suite.options.tasks == "embedded" and details.get("task")
            self.tasks[task_id] = embedded or self.suite.files.task_as_written(task_id)
        self._note_info(details.get("info", {}))
        self.trials = max(self.trials, episode.trial + 1)
        self.episodes_by_task[task_id] += 1
        simulation = _simulation(episode, task_id, self.run.settings.seed, self.now)
        if why := self._why_no_reward(episode, prepared):
            self.unrewarded[why] += 1
        else:
            is_standard = self.suite.options.evaluation in _STANDARD_EVALUATIONS
            simulation["reward_info"] = _reward_info(episode, prepared, is_standard)
        self.simulations.append(msgspec.Raw(encode(simulation)))

    def encoded(self) -> bytes:
        info = _run_info(self.suite, self.mode, self.run.settings) | self.imported_info
        document = {"timestamp": self.now, "info": {**info, "num_trials": self.trials}}
        tasks = list(self.tasks.values())
        return encode({**document, "tasks": tasks, "simulations": self.simulations}) + b"\n"

    def obstacles(self) -> Iterator[str]:
        """Yield what, rewards apart, keeps the file from a standard submission."""
        base, options = set(self.suite.files.split("base")), self.suite.options
        if self.tasks.keys() != base or set(self.episodes_by_task.values()) != {self.trials}:
            yield (
                f"`tau2 submit prepare` will refuse {self.name}: it takes the {len(base)} tasks of "
                "the split base and no others, each with all its trials."
            )
        if options.evaluation not in _STANDARD_EVALUATIONS:
            yield (
                f"The rewards are of -o evaluation={options.evaluation}. For the leaderboard's, "
                f"export the result of `{self._command('grade', '-o', 'evaluation=all')}`."
            )
        if not self.imported_info and self.suite.prompts.label != "upstream":
            yield "The prompts are not upstream's, which a submission must declare."

    def _note_info(self, info: JsonObject) -> None:
        """Keep what an imported file said of its run."""
        parties = "agent_info", "user_info"
        if self.imported_info and any(info.get(p) != self.imported_info[p] for p in parties):
            raise InputError(
                f"a τ²-bench results file holds one agent and one user, and {self.name} would "
                "hold several; grade each one's files apart"
            )
        self.imported_info = info

    def _why_no_reward(self, episode: Episode, prepared: PreparedTask) -> str | None:
        """Return why the episode's reward is not known and how to get it, or None if it is."""
        settings = self.run.settings
        judge = () if settings.judge else ("--judge-model", "PROVIDER/NAME")
        if episode.grading_failed:
            return f"grading failed. Export the result of `{self._command('grade', *judge)}`."
        if episode.outcome == "errored" and not self.imported_info:
            return f"the run met an error. Run `{self._command('resume')}`, and export again."
        if _is_errored(episode):
            return "the record is cut short, so only a new run can give one."
        if "tau2.reward" not in episode.metrics or self._has_changed(episode):
            return (
                "it was not graded on the task as that is now. "
                f"Export the result of `{self._command('grade')}`."
            )
        checks = _stored_checks(episode)
        if checks and episode.metrics["tau2.reward"] and _is_unjudged(checks, prepared):
            ask = ("-o", "judge=ask") if self.suite.options.judge == "skip" else ()
            return (
                "no judge has read the assertions, and upstream counts that as a failure. "
                f"Export the result of `{self._command('grade', *judge, *ask)}`."
            )
        return None

    def _has_changed(self, episode: Episode) -> bool:
        """Return whether the task's criteria, in the user's own files, were edited since."""
        options = self.suite.options
        if options.verify or (self.imported_info and options.tasks == "embedded"):
            return False
        then, now = self.run.tasks().get(episode.task), self.suite.fingerprints.get(episode.task)
        return bool(then and now and then.checks != now.checks)

    def _command(self, name: str, *flags: str) -> str:
        return shlex.join(["misstep", name, self.run.path, *flags])


def _results_files(run: ExportedRun) -> list[_ResultsFile]:
    if not run.name.startswith("tau2/"):
        raise InputError(f"--format tau2 takes a run of a tau2/… suite, and this is of {run.name}")
    suite, run = require_tau2(run.load_suite()), run._replace(tasks=cache(run.tasks))
    files: dict[tuple[str, Tau2Mode], _ResultsFile] = {}
    for episode in run.episodes:
        if EpisodeKey.of(episode).variant.unfamiliar:
            raise InputError("a τ²-bench results file has no place for unfamiliar tools")
        if episode.faults != NO_FAULT:
            raise InputError("a τ²-bench results file has no place for injected faults")
        is_imported = "task" in episode.details.get(DETAILS, {})
        task = regrading_task(episode, suite) if is_imported else suite.task(episode.task)
        domain, mode = key = task.tags[DOMAIN_TAG], task.data.mode
        if key not in files:
            files[key] = _ResultsFile(run, suite.domain_suite(domain), mode)
        files[key].add(episode, task)
    if not files:
        raise InputError("the run has no episodes to export")
    return [files[key] for key in sorted(files)]


def _print_notes(files: Iterable[_ResultsFile]) -> None:
    unrewarded, obstacles = Counter[str](), list[str]()
    for file in files:
        unrewarded += file.unrewarded
        obstacles += file.obstacles()
    notes = [f"No reward for {counted(n, 'episode')}: {why}" for why, n in unrewarded.items()]
    for note in dict.fromkeys([*notes, *obstacles]):
        print(printable(note), file=sys.stderr)


def _run_info(suite: Tau2Suite, mode: Tau2Mode, settings: Settings) -> JsonObject:
    traits, solo = agent_traits(settings.agent), mode == "solo"
    agent: JsonObject = {"llm": f"misstep/{settings.agent}", "llm_args": {}}
    user: JsonObject = {"llm": None if solo else "misstep/stand-in", "llm_args": {}}
    if traits.uses_model:
        names = "temperature", "max_tokens", "reasoning_effort"
        given = {name: value for name in names if (value := getattr(settings, name)) is not None}
        arguments = public_arguments(given | parse_extra(settings.extra))
        agent = {"llm": settings.model, "llm_args": arguments}
    if not (solo or traits.is_baseline):
        arguments = public_arguments(parse_extra(settings.user_extra))
        user = {"llm": settings.user_model, "llm_args": arguments}
    return {
        "git_commit": COMMIT,
        "max_steps": suite.options.steps,
        "max_errors": suite.options.errors,
        "seed": settings.seed,
        "agent_info": {"implementation": AGENT_NAMES[mode], **agent},
        "user_info": {"implementation": "dummy_user" if solo else "user_simulator", **user},
        "environment_info": {"domain_name": suite.files.name, "policy": suite.policy(solo)},
    }


def _simulation(episode: Episode, task_id: str, seed: int, now: datetime) -> JsonObject:
    """Return an episode as a simulation with no reward yet, dated now: a run keeps no times."""
    seconds = episode.metrics.get("latency", 0.0)
    stop = "error" if _is_errored(episode) else episode.stop
    known = episode.details.get(DETAILS, {}).get("simulation", {})
    messages = [{**m, "turn_idx": n} for n, m in enumerate(messages_of(episode.events))]
    return {
        "id": str(uuid5(NAMESPACE_OID, f"{now}/{episode.task}/{episode.trial}")),
        "task_id": task_id,
        "trial": episode.trial,
        "seed": trial_seed(seed, episode.trial) if not known else None,
        "start_time": now - timedelta(seconds=seconds),
        "end_time": now,
        **{name: value for name, value in known.items() if value not in (None, "")},
        "duration": seconds,
        "termination_reason": _REASONS.get(stop, stop),
        "agent_cost": _cost(episode, "agent"),
        "user_cost": _cost(episode, "user"),
        "reward_info": None,
        "messages": messages,
        "mode": "half_duplex",
    }


def _is_errored(episode: Episode) -> bool:
    return episode.outcome == "errored" or bool(episode.is_unfinished)


def _cost(episode: Episode, actor: Actor) -> float | None:
    costs = [event.usage.cost for event in episode.events if event.usage and event.actor == actor]
    return None if None in costs else sum(cost or 0.0 for cost in costs)


def _stored_checks(episode: Episode) -> RewardChecks | None:
    stored = episode.details.get(DETAILS, {}).get("marks")
    return msgspec.convert(stored, RewardChecks) if stored else None


def _is_unjudged(checks: RewardChecks, prepared: PreparedTask) -> bool:
    """Return whether the task has assertions that count, and that were only taken as met."""
    criteria = prepared.record.evaluation_criteria
    counts = criteria and criteria.nl_assertions and "NL_ASSERTION" in checks.counted
    return bool(counts) and checks.opinions is None


def _reward_info(episode: Episode, prepared: PreparedTask, is_standard: bool) -> JsonObject:
    reward, criteria = episode.metrics["tau2.reward"], prepared.record.evaluation_criteria
    checks = _stored_checks(episode)
    if not (checks and criteria):
        return {"reward": reward, "reward_basis": None}
    assertions = zip(criteria.env_assertions or (), checks.assertions, strict=True)
    infos = zip(criteria.communicate_info or (), checks.communicated, strict=True)
    met = [{"env_assertion": a, "met": met, "reward": float(met)} for a, met in assertions]
    said = [{"info": info, "met": met, "justification": ""} for info, met in infos]
    breakdown = checks.breakdown
    if _is_unjudged(checks, prepared):  # the reward is 0 whatever a judge would say
        del breakdown["NL_ASSERTION"]
    no_opinions: Json = [] if "NL_ASSERTION" in breakdown else None
    return {
        "reward": reward,
        "db_check": {"db_match": checks.db_match, "db_reward": float(checks.db_match)},
        "env_assertions": met if criteria.checks_state else None,
        "action_checks": _action_checks(prepared, criteria, checks) or None,
        "communicate_checks": said or None,
        "nl_assertions": checks.opinions or no_opinions,
        "reward_basis": criteria.reward_basis if is_standard else checks.counted,
        "reward_breakdown": breakdown,
    }


def _action_checks(
    prepared: PreparedTask, criteria: EvaluationCriteria, checks: RewardChecks
) -> list[JsonObject]:
    functions = (f for side in prepared.domain.sides for f in side.toolkit.functions.values())
    kinds = {function.name: function.kind for function in functions if function.is_tool}
    return [
        {
            "action": a,
            "action_match": met,
            "action_reward": float(met),
            "tool_type": kinds.get(a.name),
        }
        for a, met in zip(criteria.actions or (), checks.actions, strict=True)
    ]
