"""Rewards, the turn loop, prompts and real recorded episodes against upstream's results."""

import gzip
import json
import re
from pathlib import Path

import msgspec
import pytest
from support.shared import shared
from support.tau2 import (
    ScriptedJudge,
    data_folder,
    finish,
    golden,
    lines,
    results_file,
    sha256,
    suite_of,
)

from misstep.agents import native, reference
from misstep.benchmarks.tau2 import READER
from misstep.benchmarks.tau2.export import export
from misstep.benchmarks.tau2.records import AGENT_NAMES
from misstep.benchmarks.tau2.world import Tau2World
from misstep.core.chat import AssistantMessage, ToolCall, ToolMessage, UserMessage
from misstep.core.errors import InputError
from misstep.core.records import calls_in
from misstep.core.settings import Settings
from misstep.core.task import EpisodeKey
from misstep.runner.episode import RunContext, run_episode
from misstep.runner.grader import Grader
from misstep.traces.base import ExportedRun, ReadContext

REWARDS = {"retail": 679, "airline": 478, "telecom": 831, "mock": 134}
MODES = {agent: mode for mode, agent in AGENT_NAMES.items()}
JUDGED = Settings(judge_model="scripted")


def read(document, suite):
    assert READER.detect(document)
    return READER.read(
        document, ReadContext(Path("results.json"), 1, JUDGED, None, lambda _: suite)
    )


def exported(suite, episode):
    (text,) = export(ExportedRun(suite.name, JUDGED, [episode], lambda: suite))
    return json.loads(text)["simulations"][0]


def essentials(info):
    """A `reward_info` without its free text."""

    def marks(key, field):
        return None if info.get(key) is None else [check[field] for check in info[key]]

    return {
        "reward": info["reward"],
        "db": info.get("db_check"),
        "breakdown": info.get("reward_breakdown"),
        "assertions": marks("env_assertions", "met"),
        "actions": marks("action_checks", "action_match"),
        "tool_types": marks("action_checks", "tool_type"),
        "communicated": marks("communicate_checks", "met"),
        "judged": marks("nl_assertions", "met"),
    }


@pytest.mark.parametrize("domain", REWARDS)
def test_rewards(domain):
    records = golden(f"rewards_{domain}")
    assert len(records) == REWARDS[domain]

    async def check(record):
        replay = "strict" if record["strict"] else "lenient"
        suite = suite_of(domain, evaluation=record["evaluation_type"], replay=replay)
        task = msgspec.to_builtins(suite.files.task(record["task_id"]))
        run = {key: record[key] for key in ("task_id", "termination_reason", "messages")}
        (trace,) = read(results_file(domain, [task], [run], record["solo"]), suite)
        if not isinstance(trace, InputError):
            judge = ScriptedJudge(record["nl_verdicts"])
            await Grader(suite, JUDGED, judge).grade(trace.task, trace.episode)
        if record["termination_reason"] == "infrastructure_error":
            assert trace.episode.outcome == "errored"
            assert trace.episode.metrics["tau2.reward"] == record["reward_info"]["reward"]
            return
        aborted = isinstance(trace, InputError) or trace.episode.outcome == "errored"
        assert aborted == (record["reward_info"] is None), (record["id"], trace)
        if not aborted:
            info = exported(suite, trace.episode)["reward_info"]
            assert essentials(info) == essentials(record["reward_info"]), record["id"]
            assert (trace.episode.outcome == "passed") == (info["reward"] == 1)

    async def check_all():
        for record in records:
            await check(record)

    finish(check_all())


class Replies:
    """Both parties' models, replaying one golden episode."""

    def __init__(self, record, judge):
        self.left, self.judge, self.last = list(record["model_calls"]), judge, {}

    async def get(self, role):
        if role == "reader":  # of conduct, whose absence must change no reward
            raise InputError("there is no reader")
        self.role = role
        return self.judge if role == "judge" else self

    async def complete(self, request):
        step = self.left.pop(0)
        assert (step["to"], step["n_messages"]) == (self.role, len(request.turns) + 1)
        self.last[self.role] = {
            "system_sha256": sha256(request.system),
            "messages": [seen(turn) for turn in request.turns],
            "tools": [spec.name for spec in request.tools] or None,
            "tool_choice": request.tool_choice if request.tools else None,
            "seed": request.seed,
        }
        made = step["reply"]["tool_calls"] or ()
        calls = tuple(ToolCall(call["name"], call["arguments"], call["id"]) for call in made)
        return AssistantMessage(step["reply"]["content"] or "", calls)


def settled(text):
    """The wording of a library's or Python's own error needs no parity."""
    return "Error" if re.match(r"Error: (\d+ )?validation error|Error: '", text or "") else text


def seen(turn):
    if isinstance(turn, UserMessage):
        return "user", turn.text, []
    if isinstance(turn, ToolMessage):
        return "tool", settled(turn.text), [turn.call.id]
    return "assistant", turn.text, [(call.id, call.name, call.args) for call in turn.calls]


def sent(message):
    if message["role"] == "tool":
        return "tool", settled(message["content"]), [message["tool_call_id"]]
    calls = message.get("tool_calls") or ()
    made = [(c["id"], c["name"], json.loads(c["function"]["arguments"])) for c in calls]
    return message["role"], message["content"] or "", made


def trajectory(messages):
    keys = ("role", "content", "tool_calls", "id", "requestor", "error")
    kept = [{key: message.get(key) or None for key in keys} for message in messages]
    return [{**message, "content": settled(message["content"])} for message in kept]


async def check_episode(record):
    protocol = "strict" if record["enforce_protocol"] else "lenient"
    limits = {"steps": str(record["max_steps"]), "errors": str(record["max_errors"])}
    suite = suite_of(record["domain"], mode=MODES[record["agent"]], protocol=protocol, **limits)
    task, settings = suite.task(record["task_id"]), Settings(seed=300, judge_model="scripted")
    assertions = task.data.record.evaluation_criteria.nl_assertions or ()
    models = Replies(record, ScriptedJudge([True] * len(assertions)))
    trial = [626729, 373753, 361454, 1567].index(record["seed"])
    episode, states, _ = await run_episode(
        task, EpisodeKey(task.id, trial), RunContext(suite, native.run_native, settings, models)
    )
    assert not models.left, episode.error
    await Grader(suite, settings, models).grade(task, episode, states)
    if raised := record.get("raises"):
        # Upstream drops these. The agent's slips fail here, and the simulator's are errors.
        by_agent = raised["phase"] == "run" and "UserMessage" not in raised["error"]
        assert episode.outcome == ("failed" if by_agent else "errored")
        return
    run = exported(suite, episode)
    assert run["termination_reason"] == record["termination_reason"]
    assert trajectory(run["messages"]) == trajectory(record["messages"])
    assert essentials(run["reward_info"]) == essentials(record["reward_info"])
    for role, request in record["last_request"].items():
        wanted = {**request, "messages": [sent(message) for message in request["messages"]]}
        wanted["seed"] = wanted.pop("params")["seed"]
        assert models.last[role] == wanted
    asked = [sha256(request.turns[0].text) for request in models.judge.requests]
    assert asked == list(filter(None, [record.get("judge_user_sha256")]))


def test_turn_loop():
    records = golden("episodes")
    assert len(records) == 420

    async def check_all():
        for record in records:
            try:
                await check_episode(record)
            except AssertionError as error:
                error.add_note(record["id"])
                raise

    finish(check_all())


def test_prompts():
    records = golden("prompt_hashes")
    assert len(records) == 402
    for record in records:
        domain, task_id = record["domain"], record["task_id"]
        for mode, key in ("dual", "agent"), ("oracle", "agent_oracle_plan"), ("solo", "agent_solo"):
            has_mode = mode != "solo" or suite_of(domain).domain.user
            found = None
            if has_mode and suite_of(domain).files.task(task_id).allows(mode):
                suite = suite_of(domain, mode=mode)
                found = sha256(suite.instructions_for(suite.task(task_id)))
            assert found == record.get(key), (domain, task_id, mode)
        suite = suite_of(domain)
        assert sha256(suite.user_prompt(suite.task(task_id))) == record["user"]


def recorded_traces(name, **options):
    document = msgspec.json.decode(gzip.decompress(shared("data/tau2/recorded", name).read_bytes()))
    suite = suite_of(document["info"]["environment_info"]["domain_name"], **options)
    return list(read(document, suite))


@pytest.mark.parametrize("tasks", ["embedded", "current"])
def test_recorded_episodes_regrade_as_upstream_regrades_them(tasks):
    wanted = {(r["file"], r["simulation_id"]): r for r in lines("recorded", "regraded.jsonl.gz")}
    assert len(wanted) == 617

    async def check_all():
        for name in sorted({name for name, _ in wanted}):
            for trace in recorded_traces(name, tasks=tasks, judge="skip"):
                episode = trace.episode
                await Grader(trace.suite, Settings(), None).grade(trace.task, episode)
                record = wanted.pop((name, episode.details["tau2"]["simulation"]["id"]))
                assert episode.metrics["recorded.reward"] == record["recorded_reward"]
                assert episode.metrics["tau2.reward"] == record[f"{tasks}_task"]["reward"]
                marks = episode.details["tau2"].get("marks", {})
                assert marks.get("db_match") == record[f"{tasks}_task"]["db_match"]
                if tasks == "embedded":
                    assert episode.metrics["tau2.reward"] == record["recorded_reward"]
                    assert_results_reproduce(trace.task.data, episode)

    finish(check_all())
    assert not wanted


def assert_results_reproduce(case, episode):
    world = Tau2World(case.domain, case.start, solo=case.solo)
    for _, call in calls_in(episode.events):
        if call.result is not None:
            response = world.execute(call.tool, call.args, call.actor)
            assert (response.error is None) == (call.error is None)
            assert settled(response.text) == settled(call.result)


@pytest.mark.parametrize("domain", ["retail", "airline", "telecom", "mock"])
def test_doing_nothing_scores_as_upstream_and_never_strictly(domain):
    suite, settings = suite_of(domain), Settings(agent="idle")

    async def check_all():
        for record in golden(f"gold_{domain}"):
            task = suite.task(record["task_id"])
            context = RunContext(suite, reference.run_idle, settings, None)
            episode, states, _ = await run_episode(task, EpisodeKey(task.id), context)
            await Grader(suite, settings, None).grade(task, episode, states)
            assert episode.metrics.get("tau2.reward") == record["do_nothing_reward"], task.id
            assert not episode.metrics.get("strict_success"), task.id

    finish(check_all())


def test_an_export_gives_a_tasks_history_no_nulls_that_upstream_refuses(cli):
    run = cli.run("tau2/mock", "--data", data_folder(), "--agent", "idle")
    tasks = cli("export", run.path, "--format", "tau2").json["tasks"]
    histories = [(task.get("initial_state") or {}).get("message_history") or [] for task in tasks]
    results = [message for history in histories for message in history if message["role"] == "tool"]
    assert results
    assert all(None not in message.values() for message in results)
