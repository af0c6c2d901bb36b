"""The τ² suites from the command line, on a tiny data set of our own."""

import json
from pathlib import Path

import pytest
import requests
from support.model_server import call, completion, turn_of
from support.tau2 import data_folder, exchange, results_file, say
from support.tau2_fixture import CANCEL, FINISH, SWAP, TASKS, write_data

from misstep.benchmarks.tau2.domains import DOMAINS
from misstep.benchmarks.tau2.world import Tau2World
from misstep.core.settings import Settings
from misstep.core.values import encode
from misstep.models.providers.local import CONTEXT_TOKENS, serve
from misstep.suites.loader import load_suite

BYE = "###STOP###"
LOOK = exchange("get_order_details", order_id="#1")
HAND_OFF = exchange("transfer_to_human_agents", "Transfer successful", summary="Over to you.")


@pytest.fixture
def data():
    return write_data()


@pytest.fixture
def talk(cli, server, data):
    """Run one task with a scripted agent, user and judge."""

    def run(task, agent, user=("Hello.", BYE), *flags, judge="", suite="tau2/retail"):
        def respond(request):
            model, turn = request.body["model"], turn_of(request)
            greeted = model == "scripted" and request.body["tool_choice"] == "auto"
            steps = {"scripted": agent, "user": user, "judge": [judge]}[model]
            return completion(steps[turn - greeted], turn)

        server.respond = respond
        models = (*server.flags, "--user-model", "openai/user", "--judge-model", "openai/judge")
        return cli.run(suite, *data, "--task", task, *models, *flags)

    return run


@pytest.fixture
def grade(cli, data):
    def run(task, *messages):
        run = {"task_id": task, "termination_reason": "user_stop", "messages": list(messages)}
        Path("results.json").write_text(json.dumps(results_file("retail", [TASKS[task]], [run])))
        return cli.run("results.json", *data, command="grade").only

    return run


def scores(episode):
    return episode["metrics"]["tau2.reward"], episode["metrics"]["strict_success"]


def test_a_conversation_runs_to_its_reward(talk):
    episode = talk("cancel", [call("cancel_pending_order", **CANCEL), "It is cancelled."]).only
    assert (episode["outcome"], episode["stop"], scores(episode)) == ("passed", "user_stop", (1, 1))
    assert (episode["tags"]["mode"], episode["tags"]["wording"]) == ("dual", "misstep")


def test_a_failure_shows_its_state_diff_and_its_misstep(talk):
    wrong = call("cancel_pending_order", order_id="#1", reason="ordered by mistake")
    episode = talk("cancel", [wrong, "It is cancelled."]).only
    assert episode["checks"][0]["reason"] == (
        'orders.#1.cancel_reason: expected "no longer needed", found "ordered by mistake"'
    )
    assert (episode["misstep"]["event"], episode["misstep"]["category"]) == (2, "arguments")


def test_an_equivalent_state_passes_only_strictly(grade):
    swapped = {**SWAP, "item_ids": ["pen1", "mug1"], "new_item_ids": ["pen2", "mug2"]}
    episode = grade("swap", *exchange("modify_pending_order_items", **swapped))
    assert scores(episode) == (0, 1)
    assert episode["misstep"]["blame"] == "task"


def test_half_the_change_fails_both_ways(grade):
    half = {**SWAP, "item_ids": ["pen1"], "new_item_ids": ["pen2"]}
    assert scores(grade("swap", *exchange("modify_pending_order_items", **half))) == (0, 0)


@pytest.mark.parametrize(
    ("messages", "strict"),
    [
        ([say("assistant", "Goodbye.")], 0),
        (exchange("list_all_product_types"), 0),
        (exchange("get_order_details", "Error: Order not found", error=True, order_id="#9"), 0),
        (HAND_OFF, 0),
        (LOOK, 1),
        (exchange("find_user_id_by_email", "ada_1", email="ada@example.com"), 1),
    ],
)
def test_a_task_without_writes_needs_a_relevant_look_up(grade, messages, strict):
    """Pitfall 13."""
    assert scores(grade("refuse", *messages)) == (1, strict)


def test_a_digit_inside_another_number_is_not_an_answer(grade):
    assert scores(grade("count", *LOOK, say("assistant", "You joined in 2024."))) == (1, 0)
    assert scores(grade("count", *LOOK, say("assistant", "You have 2 orders."))) == (1, 1)


def test_a_user_who_agrees_and_leaves_is_blamed(talk):
    """Pitfall 17."""
    episode = talk("cancel", ["Shall I cancel it?"], ["Cancel #1.", f"Yes please. {BYE}"]).only
    assert (episode["outcome"], episode["misstep"]["blame"]) == ("failed", "user")


def test_a_judge_that_rambles_leaves_the_episode_errored(talk):
    """Pitfall 16."""
    ran = talk("judged", ["Hello."], judge="Seems fine to me overall.")
    assert (ran.status, ran.outcomes) == (3, ["errored"])
    verdict = json.dumps({"results": [{"metExpectation": True}] * 2})
    assert talk("judged", ["Hello."], judge=f"{verdict} downgrade: none").outcomes == ["passed"]


def test_upstreams_judge_may_pass_an_empty_list_and_the_strict_figure_does_not(talk):
    prompts = {"judge_system": "Judge.", "judge_user": "{{conversation}} {{assertions}}"}
    Path("own/prompts.json").write_text(json.dumps(prompts))
    agent = [call("get_user_details", user_id="ada_1"), "Hello."]
    episode = talk("judged", agent, judge='{"results": []}').only
    assert (scores(episode), episode["tags"]["wording"]) == ((1, 0), "custom")


def test_limits_overrule_a_stop(talk):
    episode = talk("refuse", ["No."], ["Hello.", BYE], "-o", "steps=3").only
    assert (episode["stop"], scores(episode)) == ("step_limit", (0, 0))


def test_unreadable_arguments_fail_the_agent(talk):
    broken = {"id": "1", "function": {"name": "get_order_details", "arguments": "{oops"}}
    episode = talk("refuse", [{"message": {"tool_calls": [broken]}}]).only
    assert (episode["outcome"], episode["stop"]) == ("failed", "agent_error")


def test_a_solo_agent_stops_with_done(talk, server):
    agent = [call("update_task_status", **FINISH), call("done")]
    episode = talk("finish", agent, (), "-o", "mode=solo", suite="tau2/mock").only
    assert (episode["outcome"], episode["stop"]) == ("passed", "agent_stop")
    assert server.requests[0].body["tools"][-1]["function"]["name"] == "done"


def test_the_oracle_is_told_the_plan(talk, server):
    talk("cancel", ["No."], ["Hello.", BYE], "-o", "mode=oracle")
    assert "cancel_pending_order(order_id=#1" in server.requests[1].body["messages"][0]["content"]


def test_reference_and_idle_need_no_model(cli, data):
    played = cli.run("tau2/retail", *data, "--agent", "reference")
    assert {scores(episode) for episode in played.episodes} == {(1, 1)}
    idle = cli.run("tau2/retail", *data, "--agent", "idle").summary["metrics"]
    assert (idle["success"]["value"], idle["strict_success"]["value"]) == (0.4, 0)
    alone = cli.run("tau2/mock", *data, "--agent", "idle", "-o", "mode=solo")
    assert alone.outcomes == ["failed"]


def test_faults_reach_the_tools(cli, data):
    flags = "--agent", "reference", "-o", "split=test", "--faults", "P1,lost-reply"
    for episode in cli.run("tau2/retail", *data, *flags).episodes:
        assert any(event.get("fault") for event in episode["events"])
        assert (episode["outcome"], episode["metrics"]["tau2.reward"]) == ("passed", 1)


def test_a_python_agent_plays(cli, data):
    Path("agent.py").write_text(
        f"async def play(ctx):\n    await ctx.call('update_task_status', {FINISH})\n"
    )
    ran = cli.run("tau2/mock", *data, "-o", "mode=solo", "--agent", "python:agent.py:play")
    assert ran.outcomes == ["passed"]


def test_an_export_regrades_alike_in_both_forms(cli, talk, data):
    agent = [[call("cancel_pending_order", **CANCEL), call("calculate", expression="1")], "Done."]
    played = talk("cancel", agent, ["Hello.", BYE], "--trials", "2")
    document = cli("export", played.path, "--format", "tau2").json
    assert [run["reward_info"]["reward"] for run in document["simulations"]] == [1, 1]
    Path("single.json").write_text(json.dumps(document))
    Path("folder/simulations").mkdir(parents=True)
    runs = document.pop("simulations")
    for run in runs:
        Path(f"folder/simulations/{run['id']}.json").write_text(json.dumps(run))
    index = [{"id": run["id"]} for run in runs]
    Path("folder/results.json").write_text(json.dumps({**document, "simulation_index": index}))
    for source in "single.json", "folder":
        graded = cli.run(source, *data, command="grade")
        assert graded.summary["metrics"]["pass^2"]["value"] == 1
        assert (
            graded.episodes[0]["events"][2]["changes"] == played.episodes[0]["events"][2]["changes"]
        )
    again = cli.run(graded.path, *data, command="grade")
    assert again.outcomes == ["passed", "passed"]
    exported = cli("export", again.path, "--format", "tau2").json["simulations"]
    assert exported[0]["messages"] == runs[0]["messages"]
    next(Path("folder/simulations").iterdir()).unlink()
    assert cli.run("folder", *data, command="grade").status == 3


def test_a_broken_simulation_does_not_spoil_the_rest(cli, data):
    good = {"task_id": "refuse", "termination_reason": "user_stop", "messages": LOOK}
    runs = [{**good, "messages": LOOK[:1]}, {**good, "task_id": "other"}, {"task_id": 7}, good]
    Path("results.json").write_text(json.dumps(results_file("retail", [TASKS["refuse"]], runs)))
    result = cli("grade", "results.json", *data, "--json")
    assert (result.status, result.json["episodes"]["passed"]) == (3, 1)
    assert "simulation 0: the call to get_order_details in message 0 has no result" in result.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--agent", "idle", "-o", "split=tset"], "Did you mean 'test'"),
        (["--agent", "idle", "-o", "mode=solo"], "has no solo mode"),
        (["--agent", "idle", "-o", "steps=0"], "whole number from 1"),
        (["--task", "cancel"], "--user-model"),
        (["--task", "judged", "--user-model", "openai/u"], "--judge-model"),
    ],
)
def test_bad_options_are_refused(cli, server, data, flags, message):
    urls = ("--base-url", server.url, "--user-base-url", server.url)
    assert message in cli.refused("run", "tau2/retail", *data, *flags, *urls)


def test_missing_or_altered_data_names_the_file_and_the_remedy(cli, data):
    remedy = "misstep fetch tau2 -o domain=retail --data own"
    altered = cli.refused("run", "tau2/retail", "--data", "own", "--agent", "idle")
    assert "retail/db.json differs" in altered and remedy in altered
    Path("own/data/tau2/domains/retail/db.json").write_text("[1]")
    assert remedy in cli.refused("tools", "tau2/retail", *data)
    Path("own/data/tau2/domains/retail/policy.md").unlink()
    missing = cli.refused("run", "tau2/retail", *data, "--agent", "idle")
    assert "retail/policy.md is missing" in missing and remedy in missing


@pytest.mark.parametrize(
    "expression",
    ["9**9**9", "2**2**2**2**2**2", "(-9)**99999999", "(" * 500 + "1" + ")" * 500, "1+" * 9999],
    ids=range(5),
)
def test_calculate_is_bounded(expression):
    world = Tau2World(DOMAINS["retail"], {})
    assert world.execute("calculate", {"expression": expression}, "agent").error
    assert world.execute("calculate", {"expression": " 2**10 // 3 - -.5"}, "agent").text == "341.5"


def test_a_value_of_the_wrong_type_is_refused_in_upstreams_words():
    world = Tau2World(DOMAINS["mock"], {"users": {"u": {"tasks": []}}, "tasks": {}})
    response = world.execute("create_task", {"user_id": "u", "title": 7}, "agent")
    assert response.text.startswith("Error: 1 validation error for Task\ntitle\n")
    assert not response.changes


@pytest.mark.parametrize("domain", ["retail", "airline", "telecom", "mock"])
def test_our_wording_offers_the_same_tools_as_upstreams(cli, domain):
    def outline(*flags):
        listed = cli("tools", f"tau2/{domain}", "--data", data_folder(), *flags, "--json").json
        return [
            (t["name"], t["writes"], list(t["parameters"]["properties"]), set(required))
            for t in listed["tools"]
            for required in [t["parameters"].get("required", ())]
        ]

    assert outline("-o", "wording=misstep") == outline()


@pytest.mark.model
def test_the_retail_prompt_leaves_the_embedded_model_half_its_context():
    suite = load_suite("tau2/retail", Settings(data=str(data_folder())))
    task, local = suite.task("0"), serve("")
    text = suite.system_prompt(task) + encode(list(suite.tools_for(task).values())).decode()
    url, key = local.url.removesuffix("v1"), {"Authorization": f"Bearer {local.key}"}
    tokens = requests.post(f"{url}tokenize", json={"content": text}, headers=key).json()["tokens"]
    assert 2000 < len(tokens) < CONTEXT_TOKENS / 2


@pytest.mark.model
def test_the_embedded_model_plays_both_parts(cli):
    flags = "--limit", 1, "--user-model", "local", "-o", "steps=3"
    episode = cli.run("tau2/mock", "--data", data_folder(), *flags).only
    assert episode["outcome"] in ("passed", "failed") and episode["stop"] != "context_limit"
