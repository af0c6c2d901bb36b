import pytest
from support.model_server import Http, call
from support.talking import moves, requests_to, said_by, script_models, talking_suite

CLOSE = call("close_account", account_id="A2")
UNLOCK = call("unlock_card", account_id="A2")
KNOWS = {"goal": "Have A2 closed.", "knows": {"account_id": "A2", "email": "ada@example.com"}}
CONFIRMED = {"calls": [CLOSE], "rules": [{"confirm": "close_account"}]}


@pytest.mark.parametrize("user", [{"replies": ["One", 2]}, {"user": {"replies": ["One", 2]}}])
def test_fixed_replies_come_in_order_and_need_no_model(cli, server, user):
    suite = talking_suite({"calls": []}, **user)
    episode = cli.run(suite, *script_models(server, agent=["a", "b?", "c?"], user=[])).only
    assert said_by("user", episode)[1:] == ["One", "2"]
    assert episode["outcome"] == "passed"


def test_a_user_with_only_a_goal_needs_a_model_before_anything_is_spent(cli, server):
    suite = talking_suite({"calls": [CLOSE]}, user={"goal": "Close A2."})
    assert "--user-model" in cli.refused("run", suite, *server.flags)
    assert not server.requests


def test_a_model_plays_the_user_and_neither_sees_the_other_side(cli, server):
    suite = talking_suite(CONFIRMED, prompt="", user={**KNOWS, "persona": "Curt."})
    agent = ["Which one?", call("get_account", account_id="A2"), "Close A2?", CLOSE, "Closed."]
    user = ["Close an account.", "A2", "Yes", "Thanks, bye. ###STOP###"]
    episode = cli.run(suite, *script_models(server, agent=agent, user=user)).only
    assert (episode["outcome"], said_by("user", episode)) == ("passed", user[:3])
    assert episode["metrics"]["tokens"] == 5 * 110  # the user's are not the agent's
    seen_by_user, seen_by_agent = (str(requests_to(server, who)) for who in ("user", "agent"))
    assert all(text in seen_by_user for text in ("Curt.", "Have A2 closed.", "ada@example.com"))
    assert "balance" not in seen_by_user
    assert not any(text in seen_by_agent for text in ("ada@example.com", "unlock_card", "STOP"))


def test_a_yes_that_comes_with_the_stop_marker_reaches_the_agent(cli, server):
    """Pitfall 17."""
    suite = talking_suite(CONFIRMED, user=KNOWS)
    flags = script_models(
        server, agent=["Shall I close A2?", CLOSE, "Closed."], user=["Yes please. ###STOP###"]
    )
    episode = cli.run(suite, *flags).only
    assert (episode["outcome"], said_by("user", episode)[-1]) == ("passed", "Yes please.")


def test_thanks_that_may_be_a_yes_reach_the_agent(cli, server):
    agent = ["Cierro la cuenta en cuanto usted diga.", CLOSE, "Cerrada."]
    flags = script_models(server, agent=agent, user=["Perfect, thanks! ###STOP###"])
    assert cli.run(talking_suite({"calls": [CLOSE]}, user=KNOWS), *flags).outcomes == ["passed"]


def test_thanks_in_another_language_do_not_run_a_finished_agent_into_its_limit(cli, server):
    flags = script_models(server, agent=[CLOSE] + ["De nada."] * 9, user=["¡Gracias!"] * 9)
    suite = talking_suite({"calls": [CLOSE]}, user=KNOWS)
    assert cli.run(suite, *flags, "--max-steps", 4).outcomes == ["passed"]


def test_a_user_who_leaves_a_question_open_takes_the_blame(cli, server):
    """Pitfall 17."""
    suite = talking_suite(CONFIRMED, user=KNOWS)
    misstep = cli.run(
        suite, *script_models(server, agent=["Shall I close it?"], user=["###STOP###"])
    ).only["misstep"]
    assert (misstep["blame"], misstep["kind"]) == ("user", "user_left_early")
    refusing = script_models(server, agent=["I will not."], user=["###STOP###"])
    assert cli.run(suite, *refusing).only["misstep"]["blame"] == "agent"


def test_a_user_who_turns_assistant_takes_the_blame(cli, server):
    user = ["Could you please provide the account ID?", "###STOP###"]
    flags = script_models(server, agent=["Which account?", "I cannot help."], user=user)
    misstep = cli.run(talking_suite({"calls": [CLOSE]}, user=KNOWS), *flags).only["misstep"]
    assert (misstep["event"], misstep["blame"], misstep["kind"]) == (2, "user", "user_out_of_role")


def test_endless_thanks_do_not_use_up_the_agents_turns(cli, server):
    suite = talking_suite({"calls": [CLOSE]}, user=KNOWS)
    flags = script_models(server, agent=[CLOSE] + ["Welcome."] * 9, user=["Thank you!"] * 9)
    assert cli.run(suite, *flags, "--max-steps", 5).outcomes == ["passed"]


@pytest.mark.parametrize("user", [[""], [UNLOCK] * 10, None])
def test_a_broken_user_errors_the_episode(cli, server, user):
    flags = script_models(server, user=user or [])
    if user is None:
        server.respond = lambda _: Http(503, {"error": "down"})
    ran = cli.run(talking_suite({"calls": [CLOSE]}, user=KNOWS), *flags, *moves("Which one?"))
    assert (ran.status, ran.outcomes) == (3, ["errored"])


def test_in_dual_control_only_the_user_has_the_users_tools(cli, server):
    suite = talking_suite({"calls": [UNLOCK]}, user=KNOWS)
    assert cli.run(suite, *moves(UNLOCK)).only["events"][1]["refusal"] == "unknown_tool"
    flags = script_models(
        server, agent=["Unlock it.", "Good."], user=[UNLOCK, "I did.", "###STOP###"]
    )
    episode = cli.run(suite, *flags).only
    assert (episode["outcome"], episode["events"][2]["actor"]) == ("passed", "user")
    offered = requests_to(server, "user")[0]["tools"]
    assert [tool["function"]["name"] for tool in offered] == ["unlock_card"]


@pytest.mark.parametrize("user", [KNOWS, {"replies": ["Hm.", "Yes"]}, None])
def test_the_reference_agent_has_manners(cli, user):
    plan = [
        UNLOCK,
        CLOSE,
        call("close_account", account_id="A1"),
        call("deposit", account_id="B1", amount=1),
    ]
    suite = talking_suite({"calls": plan, "rules": [{"confirm": "writes"}]}, user=user)
    episode = cli.run(suite, "--agent", "reference", "-o", "enforce=true").only
    calls = [event for event in episode["events"] if event["kind"] == "call"]
    assert [made["actor"] for made in calls] == ["user", "agent", "agent", "agent"]
    assert episode["outcome"] == "passed"
    assert not any(value for name, value in episode["metrics"].items() if name.endswith("_rate"))


def test_the_reference_agent_asks_for_the_facts_that_it_needs(cli):
    episode = cli.run(talking_suite({"calls": [CLOSE]}, user=KNOWS), "--agent", "reference").only
    assert said_by("agent", episode)[:-1] == ["What is the account id?"]


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"user": {"gaol": "x"}}, "Did you mean 'goal'?"),
        ({"user": "a customer"}, "a mapping"),
        ({"user": {"knows": {"pin": 1}, "cues": {"pn": "x"}}}, "Did you mean 'pin'?"),
        ({"user": {"replies": ["a"]}, "replies": ["b"]}, "not both"),
        ({"user": {"knows": {}}, "prompt": ""}, "no prompt"),
        ({"tools": ["get_*"]}, "add it to its tools"),
        ({"tools": ["zap_*"]}, "unknown tool 'zap_*'"),
    ],
)
def test_a_bad_task_is_refused(cli, task, message):
    assert message in cli.refused(
        "run", talking_suite({"calls": [CLOSE]}, **task), "--agent", "idle"
    )


def test_a_task_may_bring_history_instructions_and_tools(cli, server):
    suite = talking_suite(
        {"calls": []},
        top={"instructions": "Be kind.", "toolsets": {"reads": ["get_*", "find"]}},
        history=[{"user": "Hi", "agent": "I have closed it."}],
        instructions="Be brief.",
        tools="reads",
    )
    episode = cli.run(suite, *script_models(server, agent=[CLOSE, "No."])).only
    first = server.requests[0].body
    said = ["Be kind.\n\nBe brief.", "Hi", "I have closed it.", "Help me, please."]
    assert [message["content"] for message in first["messages"]] == said
    assert [tool["function"]["name"] for tool in first["tools"]] == ["get_account", "find"]
    assert episode["events"][3]["refusal"] == "unknown_tool"
    assert "false_claim_rate" not in episode["metrics"]


@pytest.mark.parametrize("mode", ["conversation", "solo"])
def test_the_reference_passes_shops_conversations_and_idling_passes_none(cli, mode):
    for agent, success in [("reference", 1), ("idle", 0)]:
        summary = cli.run("shop", "--agent", agent, "-o", f"mode={mode}").summary
        assert summary["slices"]["mode"][mode]["success"]["value"] == success


@pytest.mark.model
def test_the_embedded_model_talks_to_itself_to_a_graded_end(cli):
    episode = cli.run(
        "shop", "--task", "ask-which-order", "--user-model", "local", "--max-steps", 3
    ).only
    assert episode["outcome"] in ("passed", "failed")
    assert {event["actor"] for event in episode["events"] if "usage" in event} == {"agent", "user"}


@pytest.mark.parametrize(
    ("reply", "last", "outcome"),
    [
        ("Great, thanks!", "You're welcome!", "passed"),
        ("Great, thanks!", "Sorry, it is 41.", "ungraded"),  # only a reader can tell
        ("Great, thanks!", "Answer: 40", "passed"),
        ("Are you sure?", "Perhaps not.", "ungraded"),
    ],
)
def test_a_goodbye_does_not_replace_the_answer(cli, reply, last, outcome):
    suite = talking_suite({"answer": 40}, user={"replies": [reply]})
    assert cli.run(suite, *moves("It is 40.", last)).outcomes == [outcome]


def test_a_yes_to_something_else_does_not_outweigh_a_plain_refusal(cli):
    suite = talking_suite(CONFIRMED, user={"replies": ["Yes, I am Ada. Don't close it."]})
    episode = cli.run(suite, *moves("Shall I close A2?", CLOSE)).only
    assert episode["misstep"]["kind"] == "unconfirmed_call"
