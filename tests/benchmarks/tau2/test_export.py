"""Exports in τ²-bench's format, against a stand-in for upstream's check of a submission."""

import io
import json
import re
import shlex
import zipfile
from collections import Counter
from pathlib import Path

import pytest
from support.model_server import completion
from support.tau2 import results_file, say
from support.tau2_fixture import CANCEL, TASKS, task, write_data

from misstep.benchmarks.tau2.export import export
from misstep.cli import main
from misstep.core.records import Episode, Verdict
from misstep.core.settings import Settings
from misstep.suites.loader import load_suite
from misstep.traces.base import ExportedRun

MET = json.dumps({"results": [{"metExpectation": True}] * 2})
KEY = "sk-live-4f9a8b7c6d5e4f3a2b1c"


@pytest.fixture
def data():
    return write_data()


@pytest.fixture
def models(server):
    """An agent that only greets, a user who leaves at once, and a judge who agrees."""
    replies = {"scripted": "Hello.", "user": "###STOP###", "judge": MET}
    server.respond = lambda request: completion(replies[request.body["model"]], 0)
    return *server.flags, "--user-model", "openai/user"


def tasks_file(domain):
    return Path(f"own/data/tau2/domains/{domain}/tasks.json")


def set_retail_tasks(**changed):
    tasks_file("retail").write_text(json.dumps(list((TASKS | changed).values())))


def exported(cli, ran):
    result = cli("export", ran.path, "--format", "tau2")
    return result.json, result.err


def unzipped(cli, ran):
    cli.capture.readouterr()
    assert main(["export", ran.path, "--format", "tau2-zip"]) == 0
    out, err = cli.capture.readouterr()
    with zipfile.ZipFile(io.BytesIO(out)) as zipped:
        return {name: json.loads(zipped.read(name)) for name in zipped.namelist()}, err.decode()


def rewards(document):
    runs = document["simulations"]
    return {run["task_id"]: run["reward_info"] and run["reward_info"]["reward"] for run in runs}


def suggested(notes):
    """The command in the note about rewards, with a judge's name filled in."""
    (command,) = re.findall(r"No reward.*`misstep (.*)`", notes)
    return shlex.split(command.replace("PROVIDER/NAME", "openai/judge"))


def refusals(documents):
    """What a submission is refused for: the conditions that upstream sets, on our own data."""
    domains = [document["info"]["environment_info"]["domain_name"] for document in documents]
    for domain, document in zip(domains, documents, strict=True):
        official = {record["id"]: record for record in json.loads(tasks_file(domain).read_text())}
        if {record["id"]: record for record in document["tasks"]} != official:
            yield f"{domain}: tasks"
        trials = Counter(run["task_id"] for run in document["simulations"])
        if set(trials.values()) != {document["info"]["num_trials"]}:
            yield f"{domain}: trials"
    parties = [[d["info"][party] for party in ("agent_info", "user_info")] for d in documents]
    if len(set(domains)) < len(domains) or any(pair != parties[0] for pair in parties):
        yield "the set"


def test_a_whole_run_makes_a_submission_with_every_field_of_its_tasks(cli, data, models):
    odd = {**TASKS["cancel"], "issues": [{"id": "1"}], "of_tomorrow": {"any": None}}
    odd["evaluation_criteria"] = {**odd["evaluation_criteria"], "weight": 2}
    set_retail_tasks(cancel=odd)
    flags = *data, "-o", "domain=retail,mock", "--judge-model", "openai/judge"
    ran = cli.run("tau2/all", *flags, *models)
    files, notes = unzipped(cli, ran)
    assert (list(files), list(refusals(files.values()))) == (["mock.json", "retail.json"], [])
    assert rewards(files["retail.json"]) == dict.fromkeys(TASKS, 0) | {"refuse": 1, "judged": 1}
    assert notes == "The prompts are not upstream's, which a submission must declare.\n"
    assert "tau2-zip writes mock.json, retail.json" in cli.refused(
        "export", ran.path, "--format", "tau2"
    )
    for name, document in files.items():
        Path(name).write_text(json.dumps(document))
    again, _ = unzipped(cli, cli.run(*files, "--suite", "tau2/all", *flags[:-2], command="grade"))
    assert list(refusals(again.values())) == []
    assert list(map(rewards, again.values())) == list(map(rewards, files.values()))


def test_a_part_of_a_domain_is_exported_with_a_warning(cli, data):
    ran = cli.run("tau2/retail", *data, "--agent", "idle", "--limit", "1")
    document, notes = exported(cli, ran)
    assert list(refusals([document])) == ["retail: tasks"]
    assert "will refuse retail.json: it takes the 5 tasks" in notes


def test_each_mode_has_a_file_of_its_own(cli, data):
    files, _ = unzipped(cli, cli.run("tau2/mock", *data, "--agent", "reference", "-o", "mode=both"))
    users = {name: document["info"]["user_info"]["llm"] for name, document in files.items()}
    assert users == {"mock.json": "misstep/stand-in", "mock_solo.json": None}


def test_the_models_settings_are_exported_without_secrets(cli, data, models):
    extra = json.dumps({"top_p": 0.5, "gateway": {"api_key": KEY, "tier": "low"}})
    flags = "--temperature", "0", "--extra", extra, "--user-extra", '{"temperature": 1}'
    document, _ = exported(cli, cli.run("tau2/mock", *data, *models, *flags))
    agent, user = (document["info"][party]["llm_args"] for party in ("agent_info", "user_info"))
    assert agent == {"temperature": 0, "top_p": 0.5, "gateway": {"tier": "low"}}
    assert user == {"temperature": 1}


def write_results(name, reason="user_stop", task_id="refuse", **agent):
    run = {"task_id": task_id, "termination_reason": reason, "messages": [say("user", "Hi.")]}
    document = results_file("retail", [TASKS[task_id]], [run])
    document["info"]["agent_info"] |= agent
    Path(name).write_text(json.dumps(document))
    return name


def test_imported_settings_are_kept_without_secrets(cli, data):
    private = {"api_key": KEY, "extra_headers": {"x-team": "blue"}, "api_base": "http://gpu-7"}
    write_results("a.json", llm_args={"max_tokens": 9, "tags": [f"Bearer {KEY}"], **private})
    ran = cli.run("a.json", *data, command="grade")
    assert exported(cli, ran)[0]["info"]["agent_info"]["llm_args"] == {"max_tokens": 9}
    assert KEY.encode() not in Path(ran.path).read_bytes()


def test_two_agents_are_not_exported_under_one_name(cli, data):
    files = write_results("a.json"), write_results("b.json", llm="other")
    ran = cli.run(*files, *data, command="grade")
    assert "one agent and one user" in cli.refused("export", ran.path, "--format", "tau2")


@pytest.mark.parametrize("flags", [("--agent", "reference"), ("-o", "judge=skip")])
def test_unjudged_assertions_get_no_reward_until_the_suggested_command_is_run(
    cli, data, models, flags
):
    ran = cli.run("tau2/retail", *data, "--task", "judged", *models, *flags)
    document, notes = exported(cli, ran)
    assert (ran.outcomes, rewards(document)) == (["passed"], {"judged": None})
    command, *arguments = suggested(notes)
    document, notes = exported(cli, cli.run(*arguments, command=command))
    assert (rewards(document), "No reward" in notes) == ({"judged": 1}, False)


def test_a_failure_that_no_judge_could_undo_keeps_its_reward(cli, data):
    criteria = {"nl_assertions": ["Polite."], "reward_basis": ["DB", "NL_ASSERTION"]}
    set_retail_tasks(cancel=task("cancel", ("cancel_pending_order", CANCEL), **criteria))
    ran = cli.run("tau2/retail", *data, "--task", "cancel", "--agent", "idle")
    info = exported(cli, ran)[0]["simulations"][0]["reward_info"]
    assert (info["reward"], info["reward_breakdown"], info["nl_assertions"]) == (0, {"DB": 0}, None)


@pytest.mark.parametrize(("broken", "command"), [("user", "resume"), ("judge", "grade")])
def test_an_errored_episode_gets_no_reward(cli, server, data, models, broken, command):
    works = server.respond
    server.respond = lambda r: completion("", 0) if r.body["model"] == broken else works(r)
    ran = cli.run(
        "tau2/retail", *data, "--task", "judged", *models, "--judge-model", "openai/judge"
    )
    document, notes = exported(cli, ran)
    assert document["simulations"][0]["termination_reason"] == "infrastructure_error"
    assert (rewards(document), suggested(notes)) == ({"judged": None}, [command, ran.path])


def test_an_imported_error_gets_no_reward_and_no_false_hope(cli, data):
    ran = cli.run(write_results("a.json", "infrastructure_error"), *data, command="grade")
    document, notes = exported(cli, ran)
    assert (rewards(document), "only a new run" in notes) == ({"refuse": None}, True)


@pytest.mark.parametrize(
    ("outcome", "check", "details"),
    [
        ("ungraded", Verdict("db", None, "the trace has a gap"), {}),
        ("passed", Verdict("db", True, "marked as passed", "mark"), {}),
        ("failed", Verdict("rules", False, "it broke one"), {"unfinished": True}),
    ],
)
def test_an_outcome_is_never_taken_for_a_reward(data, outcome, check, details):
    settings = Settings(data="own", options={"verify": "off"})
    episode = Episode(task="cancel", outcome=outcome, checks=[check], details=details)
    suite = load_suite("tau2/retail", settings)
    (text,) = export(ExportedRun(suite.name, settings, [episode], lambda: suite))
    assert rewards(json.loads(text)) == {"cancel": None}


def test_a_task_that_was_edited_since_gets_no_reward(cli, data):
    ran = cli.run("tau2/retail", *data, "--task", "count", "--agent", "reference")
    set_retail_tasks(count=task("count", communicate_info=["2", "orders"]))
    document, notes = exported(cli, ran)
    assert (rewards(document), suggested(notes)) == ({"count": None}, ["grade", ran.path])


def test_another_evaluation_type_claims_only_what_it_counted(cli, data):
    flags = "--task", "count", "--agent", "idle", "-o", "evaluation=env"
    document, notes = exported(cli, cli.run("tau2/retail", *data, *flags))
    assert document["simulations"][0]["reward_info"]["reward_basis"] == ["DB"]
    assert "-o evaluation=all" in notes
