"""Several τ² domains in one run, on a tiny data set of our own."""

import json
from pathlib import Path

import pytest
from support.model_server import call, completion
from support.tau2 import data_folder, exchange, results_file
from support.tau2_fixture import CANCEL, FINISH, TASKS, task, write_data

from misstep.core.settings import Settings
from misstep.suites.loader import load_suite

REFERENCE = "--agent", "reference"


@pytest.fixture
def data():
    return *write_data(), "-o", "domain=retail,mock"


def tasks_of(ran):
    return sorted(episode["task"] for episode in ran.episodes)


def test_the_domains_take_turns_and_are_reported_apart(cli, data):
    ran = cli.run("tau2/all", *data, *REFERENCE, "--limit", "2", "--trials", "2")
    assert tasks_of(ran) == ["mock/finish"] * 2 + ["retail/cancel"] * 2
    by_domain = ran.summary["slices"]["domain"]
    assert {name: m["pass^2"]["value"] for name, m in by_domain.items()} == {"retail": 1, "mock": 1}
    assert cli.run(ran.path, command="grade").outcomes == ["passed"] * 4


@pytest.mark.parametrize(
    ("mode", "tasks"),
    [
        ("oracle", ["mock/finish", "retail/cancel"]),
        ("both", ["mock/finish", "mock/finish@solo", "retail/cancel"]),
    ],
)
def test_each_domain_runs_the_modes_that_it_has(cli, data, mode, tasks):
    ran = cli.run("tau2/all", *data, *REFERENCE, "-o", f"mode={mode}", "-o", "split=test")
    assert (tasks_of(ran), set(ran.outcomes)) == (tasks, {"passed"})


def test_a_model_gets_only_its_tasks_policy_and_tools(cli, server, data):
    Path("own/data/tau2/domains/mock/policy.md").write_text("Sweep well.")
    user = iter(["Hello.", "###STOP###"])
    agent = iter([call("update_task_status", **FINISH), "Done."])
    server.respond = lambda r: completion(next(user if r.body["model"] == "user" else agent), 0)
    models = *server.flags, "--user-model", "openai/user"
    assert cli.run("tau2/all", *data, "--task", "mock/finish", *models).outcomes == ["passed"]
    asked = server.requests[1].body
    assert "Sweep well." in asked["messages"][0]["content"]
    assert "cancel_pending_order" not in json.dumps(asked["tools"])


def test_results_files_of_several_domains_grade_as_one_run(cli, data):
    played = {
        "retail": (TASKS["cancel"], exchange("cancel_pending_order", **CANCEL)),
        "mock": (task("cancel", ("update_task_status", FINISH)), exchange("get_users")),
    }
    for domain, (record, messages) in played.items():
        run = {"task_id": "cancel", "termination_reason": "user_stop", "messages": messages}
        Path(f"{domain}.json").write_text(json.dumps(results_file(domain, [record], [run])))
    graded = cli.run("retail.json", "mock.json", "--suite", "tau2/all", *data, command="grade")
    for ran in graded, cli.run(graded.path, command="grade"):
        outcomes = {episode["task"]: episode["outcome"] for episode in ran.episodes}
        assert outcomes == {"retail/cancel": "passed", "mock/cancel": "failed"}


def test_an_audit_finds_what_each_domains_own_finds(cli, data):
    def audited(suite, *flags):
        return json.dumps(cli("audit", suite, *flags, "--json").json["findings"])

    alone = audited("tau2/retail", *data[:-2], "--task", "refuse")
    together = audited("tau2/all", *data, "--task", "retail/refuse")
    assert "refuse" in alone and together.replace("retail/", "") == alone


@pytest.mark.parametrize(
    ("suite", "flags", "message"),
    [
        ("tau2/all", ["-o", "domain=retial"], "Did you mean 'retail'"),
        ("tau2/all", ["-o", "domain=retail", "-o", "mode=solo"], "tau2/retail has no solo mode"),
        ("tau2/all", [], "misstep fetch tau2 -o domain=retail,airline,telecom"),
        ("tau2/retail", ["-o", "domain=mock"], "is for tau2/all"),
    ],
)
def test_bad_choices_of_domain_are_refused(cli, suite, flags, message):
    assert message in cli.refused("run", suite, *write_data(), *REFERENCE, *flags)


def test_by_default_it_holds_the_leaderboards_three_domains():
    suite = load_suite("tau2/all", Settings(data=str(data_folder())))
    domains = [task_id.partition("/")[0] for task_id in suite.fingerprints]
    assert (domains[:3], len(domains)) == (["retail", "airline", "telecom"], 114 + 50 + 114)
