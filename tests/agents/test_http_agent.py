import pytest
from support.bank import write_suite
from support.model_server import Http, ModelServer, call
from support.outside import call_over_mcp

TASK = {"prompt": "Pay 7.", "expect": {"calls": [call("deposit", account_id="A1", amount=7)]}}


def test_one_request_for_each_user_turn(cli, server, monkeypatch):
    def respond(request):
        if request.body["prompt"] == "Pay 7.":
            return {"text": "Into which account?"}
        account = request.body["prompt"]
        call_over_mcp(request.body["mcp_url"], "deposit", account_id=account, amount=7)
        return {"text": "Paid."}

    server.respond = respond
    monkeypatch.setenv("MISSTEP_AGENT_TOKEN", "sesame")
    ran = cli.run(write_suite([{**TASK, "replies": ["A1"]}]), "--agent", f"http:{server.url}")
    first, second = server.requests
    assert ran.outcomes == ["passed"]
    assert first.body["episode"] == second.body["episode"]
    assert first.headers["authorization"] == "Bearer sesame"
    assert [m["content"] for m in second.body["messages"]] == [
        "Pay 7.",
        "Into which account?",
        "A1",
    ]


@pytest.mark.parametrize(
    ("reply", "outcome", "stop"),
    [
        (Http(503, {}), "errored", "error"),
        (Http(500, {}), "failed", "agent_error"),
        ({"answer": "hi"}, "failed", "agent_error"),
        (None, "failed", "agent_error"),
        ({"text": "I cannot.", "gave_up": True}, "failed", "gave_up"),
        ({"text": "Bye.", "done": True}, "failed", "finished"),
    ],
)
def test_replies(cli, server, reply, outcome, stop):
    server.respond = lambda _: reply
    episode = cli.run(write_suite([{**TASK, "replies": ["A1"]}]), "--agent", server.url).only
    assert (episode["outcome"], episode["stop"], len(server.requests)) == (outcome, stop, 1)


def test_a_service_that_is_down_is_an_outage(cli):
    with ModelServer() as closed:
        pass
    ran = cli.run(write_suite([TASK]), "--agent", f"http:{closed.url}")
    assert (ran.status, ran.outcomes) == (3, ["errored"])


def test_a_bad_address_is_refused(cli):
    assert "http:http://" in cli.refused("run", write_suite([TASK]), "--agent", "http:nowhere")
