import pytest
from support.bank import write_suite
from support.model_server import call
from support.talking import TALKING_TOOLS, moves, script_models, talking_suite

from misstep.core.task import EpisodeKey, Variant

CLOSE = call("close_account", account_id="A2")
UNLOCK = call("unlock_card", account_id="A2")


def test_solo_gives_the_agent_a_ticket_and_all_the_tools(cli, server):
    expect = {"calls": [UNLOCK, CLOSE], "rules": [{"confirm": "close_account"}]}
    suite = talking_suite(expect, user={"goal": "Have it closed.", "knows": {"account_id": "A2"}})
    flags = script_models(server, agent=[UNLOCK, CLOSE, "Which account?"])
    episode = cli.run(suite, *flags, "-o", "mode=solo").only
    assert (episode["task"], episode["outcome"], episode["tags"]["mode"]) == ("t", "passed", "solo")
    ticket = server.requests[0].body["messages"][1]["content"]
    assert all(text in ticket for text in ("Have it closed.", "Help me, please.", "account_id: A2"))
    assert [event["actor"] for event in episode["events"]] == ["user", "agent", "agent", "agent"]


def test_solo_needs_no_user_model(cli):
    suite = talking_suite({"calls": [CLOSE]}, user={"goal": "Close A2."})
    assert cli.run(suite, "--agent", "reference", "-o", "mode=solo").outcomes == ["passed"]


def test_both_modes_are_kept_apart_and_the_gap_is_shown(cli):
    checks = {"guide": {"calls": [UNLOCK, CLOSE]}, "act": {"state": {"accounts.A2.open": False}}}
    tasks = [
        {"id": name, "prompt": "Hi", "tags": {"area": "x"}, "user": {"knows": {}}, "expect": expect}
        for name, expect in checks.items()
    ]
    suite = write_suite(tasks, tools=TALKING_TOOLS)
    ran = cli.run(suite, *moves(UNLOCK, CLOSE), "-o", "mode=both")
    metrics, slices = ran.summary["metrics"], ran.summary["slices"]
    assert {mode: found["success"]["value"] for mode, found in slices["mode"].items()} == {
        "conversation": 0.5,
        "solo": 1,
    }
    assert (metrics["success"]["value"], metrics["success"]["n"]) == (0.5, 2)
    assert slices["area"]["x"]["success"]["n"] == 2
    gap = metrics["mode_gap"]
    assert gap["low"] < 0 < gap["value"] == 0.5 < gap["high"]
    report = cli("report", ran.path).out
    assert "played in both modes" in report and "1 of 2 graded episodes" in report
    assert cli.run(ran.path, command="grade").summary["metrics"]["mode_gap"] == gap
    chosen = cli.run(suite, "--agent", "idle", "-o", "mode=both", "--task", "act")
    assert [episode["task"] for episode in chosen.episodes] == ["act", "act@solo"]


def test_bad_options_are_refused(cli):
    assert "takes conversation, both or solo" in cli.refused("run", "shop", "-o", "mode=sollo")
    assert "-o enforce" in cli.refused("run", "shop", "-o", "enforce=maybe")


@pytest.mark.parametrize(
    ("stored_id", "task", "variant", "suite_id"),
    [
        ("a@b.example", "a@b.example", Variant(), "a@b.example"),
        ("t@solo", "t", Variant(solo=True), "t@solo"),
        ("t@unfamiliar", "t", Variant(unfamiliar=True), "t"),
        ("t@solo@unfamiliar", "t", Variant(solo=True, unfamiliar=True), "t@solo"),
        ("t@unfamiliar@solo", "t@unfamiliar", Variant(solo=True), "t@unfamiliar@solo"),
    ],
)
def test_a_stored_id_gives_its_variant_and_comes_back_whole(stored_id, task, variant, suite_id):
    key = EpisodeKey.parse(stored_id, 2, "P1")
    assert key == EpisodeKey(task, 2, "P1", variant)
    assert (key.suite_id, key.stored_id) == (suite_id, stored_id)
