"""A hosted model runs the first time, against stand-ins that refuse what its vendor refuses."""

import json
from pathlib import Path

import pytest
from support.bank import task, write_suite
from support.hosted import (
    CHAT,
    CLAUDE,
    CURRENT,
    DEPOSIT,
    EVERY_FORMAT,
    GEMINI,
    LOOK,
    OPENAI,
    deposit_suite,
    error,
    in_turn,
    ok_suite,
)
from support.model_server import call, follow_script
from support.tau2_fixture import write_data
from support.vendors import Reply
from support.vendors.conversation import THOUGHT


@pytest.mark.parametrize("model", CURRENT)
def test_shop_completes_with_no_further_option(cli, vendors, model):
    vendors.play = lambda c: "Done." if c.turns else call("get_order", order_id="A11")
    ran = cli.run("shop", "--model", model)
    assert (ran.status, ran.summary["complete"], vendors.refused) == (0, True, [])
    assert len(vendors.requests) >= 2 * len(ran.episodes) == 42


@pytest.mark.parametrize(
    "model",
    [*EVERY_FORMAT, "openai/gpt-4.1", "anthropic/claude-haiku-4-5", "gemini/gemini-2.5-flash"],
)
def test_a_streamed_conversation_is_recorded_whole(cli, vendors, model):
    steps = [[LOOK, call("list_plans"), "Let me look."], DEPOSIT, "Il en reste 107 €."]
    suite = write_suite([task(steps, calls=[DEPOSIT], says=["107 €"])])
    episode = cli.run(suite, "--model", model).only
    assert episode["outcome"] == "passed"
    assert [event.get("tool") or event["text"] for event in episode["events"][1:]] == [
        *("Let me look.", "get_account", "list_plans", "deposit", "Il en reste 107 €.")
    ]
    last = vendors.requests[-1]
    assert last.body.get("stream") or "streamGenerateContent" in last.path
    assert episode["events"][-1]["finish_reason"] in ("stop", "completed", "end_turn", "STOP")
    assert episode["metrics"]["tokens"] > 0


def test_what_an_older_model_refuses_is_asked_for_only_once(cli, vendors):
    for model in ("openai/gpt-4.1", "anthropic/claude-haiku-4-5"):
        vendors.requests.clear()
        ran = cli.run(deposit_suite(3), "--model", model, "--concurrency", 1)
        assert (set(ran.outcomes), ran.summary["notes"]) == ({"passed"}, [])
        assert [request.status for request in vendors.requests[-9:]] == [200] * 9


@pytest.mark.parametrize(
    ("model", "address", "path"),
    [
        (OPENAI, None, "/v1/responses"),
        (OPENAI, "https://eu.api.openai.com/v1", "/v1/responses"),
        (CHAT, None, "/v1/chat/completions"),
        ("openai/gpt-4.1", "{url}/v1", "/v1/chat/completions"),
        ("openai-responses/gpt-6", "{url}/v1", "/v1/responses"),
    ],
)
def test_openai_speaks_responses_only_at_its_own_address(
    cli, vendors, monkeypatch, model, address, path
):
    if address:
        monkeypatch.setenv("OPENAI_BASE_URL", address.format(url=vendors.url))
    assert cli.run(ok_suite(), "--model", model).outcomes == ["passed"]
    assert {request.path for request in vendors.requests} == {path}


def test_a_model_that_needs_responses_stops_the_run_and_names_the_prefix(cli, vendors):
    ran = cli.run(ok_suite(9), "--model", "openai-chat/gpt-6", "--concurrency", 1)
    assert (ran.status, len(vendors.requests)) == (3, 1)
    assert "--model openai-responses/gpt-6" in ran.summary["stopped"]


AWKWARD_TOOLS = '''
from misstep import tool

@tool
def 查询(订单号: str, 数量: int, tags: list) -> str:
    """Look an order up."""
    return f"{订单号} {数量} {tags}"
'''


@pytest.mark.parametrize("model", EVERY_FORMAT)
def test_argument_names_and_bare_arrays_go_there_and_back(cli, vendors, model):
    def play(conversation):
        ((name, schema),) = conversation.tools.items()
        by_real = {p.get("description", ""): n for n, p in schema["properties"].items()}
        order, count = (by_real[f"Also called {real}."] for real in ("订单号", "数量"))
        assert schema["required"] == [order, count, "tags"]
        asked = call(name, **{order: "A1", count: 2, "tags": [1]})
        return conversation.results[0] if conversation.turns else asked

    vendors.play = play
    wanted = call("查询", 订单号="A1", 数量=2, tags=[1])
    suite = write_suite([task([], calls=[wanted], says=["A1 2"])], tools=AWKWARD_TOOLS)
    episode = cli.run(suite, "--model", model).only
    assert (episode["outcome"], episode["events"][1]["args"]) == ("passed", wanted["args"])
    assert vendors.refused == []


@pytest.mark.parametrize("flags", [["--pool", "dynamic", "--top-k", 2], ["-o", "aids=recap"]])
def test_no_stale_thinking_goes_back_to_claude(cli, vendors, flags):
    steps = [call("find", owner="ada"), call("list_plans"), LOOK, "ok"]
    suite = write_suite([task(steps, says="ok")])
    assert cli.run(suite, "--model", CLAUDE, *flags).outcomes == ["passed"]
    assert vendors.refused == []


def test_thinking_that_is_still_valid_does_go_back(cli, vendors):
    cli.run(deposit_suite(), "--model", CLAUDE)
    turns = [m["content"] for m in vendors.requests[-1].body["messages"][1::2]]
    assert [blocks[0]["type"] for blocks in turns] == ["thinking", "thinking"]


def test_claude_gets_its_whole_token_limit_in_every_role(cli, vendors):
    vendors.play = lambda c: "ok" if c.tools else "Thanks. ###STOP###"
    suite = write_suite([{**task([], says="ok"), "user": {"goal": "Hear ok."}}])
    cli.run(suite, "--model", CLAUDE, "--user-model", "anthropic/claude-haiku-4-5")
    limits = {r.body["model"]: r.body["max_tokens"] for r in vendors.requests if r.status == 200}
    assert limits == {"claude-opus-5-5": 128_000, "claude-haiku-4-5": 64_000}


@pytest.mark.parametrize("model", EVERY_FORMAT)
def test_the_time_out_is_on_silence_and_not_on_the_whole_reply(cli, vendors, model):
    slow = Reply("ok, and so on", pauses={0: 0.4, 1: 0.4, 2: 0.4})
    vendors.play = in_turn(slow, Reply("ok", pauses={1: 5}))
    flags = ("--model", model, "--request-timeout", 1, "--retries", 0)
    assert cli.run(ok_suite(), *flags).outcomes == ["passed"]
    assert "was silent for 1 s" in cli.run(ok_suite(), *flags).only["error"]


@pytest.mark.parametrize("model", EVERY_FORMAT)
def test_a_stream_that_breaks_off_is_asked_for_again(cli, vendors, model):
    vendors.play = in_turn(Reply(["Some words.", DEPOSIT], break_after=2), "ok")
    episode = cli.run(ok_suite(), "--model", model).only
    assert [event["text"] for event in episode["events"][1:]] == ["ok"]
    assert [request.status for request in vendors.requests] == [200, 200]


def test_an_error_inside_a_stream_is_sorted_like_any_other(cli, vendors):
    def event(kind, message):
        last = {"type": "error", "error": {"type": kind, "message": message}}
        return Reply("ok", break_after=2, last_event=last)

    vendors.play = in_turn(event("overloaded_error", "Overloaded"), "ok")
    assert cli.run(ok_suite(), "--model", CLAUDE).outcomes == ["passed"]
    vendors.play = in_turn(event("invalid_request_error", "prompt is too long: 9 > 8"))
    assert cli.run(ok_suite(), "--model", CLAUDE).only["stop"] == "context_limit"


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("stream_options", "Unknown parameter: 'stream_options'."),
        ("stream", "Your organization must be verified to stream this model."),
        ("max_tokens", "'max_tokens' is not supported. Use 'max_completion_tokens' instead."),
    ],
)
def test_a_server_that_refuses_one_of_our_fields_gets_the_request_without_it(
    cli, server, field, message
):
    server.respond = lambda r: error(400, message) if field in r.body else follow_script(r)
    ran = cli.run(ok_suite(3), *server.flags, "--max-tokens", 99, "--concurrency", 1)
    assert (set(ran.outcomes), len(server.requests)) == ({"passed"}, 4)
    assert 99 in server.requests[-1].body.values()


def test_headers_are_sent_for_each_role_and_their_secrets_are_not_stored(cli, server, monkeypatch):
    monkeypatch.setenv("GATE", "from-the-environment")
    server.respond = lambda request: error(400, f"bad headers: {request.headers}")
    flags = ["--header", "X-Gate=Bearer ${GATE}", "--header", "x-api-key: typed-into-the-shell"]
    ran = cli.run(
        ok_suite(),
        *server.flags,
        *flags,
        "--header",
        "X-Team=a=b",
        "--header",
        "x-vk=sk-typed-into",
    )
    sent = server.requests[0].headers
    assert [sent[name] for name in ("x-gate", "x-api-key", "x-team")] == [
        *("Bearer from-the-environment", "typed-into-the-shell", "a=b")
    ]
    stored = Path(ran.path).read_bytes()
    assert (b"from-the-environment" in stored, b"typed-into" in stored) == (False, False)
    server.respond = follow_script
    assert "give it again with --header" in cli.refused("resume", ran.path)
    assert cli("resume", ran.path, *flags).status == 0
    suite = write_suite([{**task(["ok"], says="ok"), "user": {"goal": "Hear ok."}}])
    user = ["--user-model", "openai/user", "--user-header", "X-Team=users", "--max-steps", 2]
    server.requests.clear()
    cli.run(suite, *server.flags, *user, "--header", "X-Team=agents")
    assert [r.headers["x-team"] for r in server.requests[:2]] == ["agents", "users"]


@pytest.mark.parametrize(
    ("header", "problem"),
    [("no value", "NAME=VALUE"), ("a=${UNSET_HERE}", "UNSET_HERE"), ("a=b\r\nc: d", "printable")],
)
def test_a_bad_header_is_refused_before_anything_runs(cli, server, header, problem):
    assert problem in cli.refused("run", ok_suite(), *server.flags, "--header", header)


def test_anthropics_bearer_token_is_read(cli, vendors, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "a-bearer-token")
    cli.run(ok_suite(), "--model", CLAUDE)
    sent = vendors.requests[0].headers
    assert (sent["authorization"], "x-api-key" in sent) == ("Bearer a-bearer-token", False)


def test_gemini_is_sent_no_call_id_that_it_did_not_give(cli, server):
    def respond(request):
        look = {"functionCall": {"name": "list_plans"}, "thoughtSignature": "c2ln"}
        parts = [look] if len(request.body["contents"]) == 1 else [{"text": "ok"}]
        return [{"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]}]

    server.respond = respond
    base = f"{server.url}/projects/p/locations/global/publishers/google"
    assert cli.run(ok_suite(), "--model", "gemini/m", "--base-url", base).outcomes == ["passed"]
    assert server.requests[1].path.endswith("/google/models/m:streamGenerateContent?alt=sse")
    assert '"id"' not in json.dumps(server.requests[1].body["contents"])


def test_a_model_that_cannot_be_forced_to_call_plays_solo_and_the_run_says_so(cli, vendors):
    vendors.play = lambda _: call("done")
    flags = (*write_data(), "-o", "mode=solo", "--limit", 1, "--model", CLAUDE)
    ran = cli.run("tau2/mock", *flags)
    assert (ran.only["stop"], vendors.requests[-1].status) == ("agent_stop", 200)
    assert "cannot be made to call a tool" in ran.only["notes"][0] == ran.summary["notes"][0]


def test_a_seed_that_the_server_refuses_is_left_out_and_the_run_says_so(cli, server):
    refusal = error(400, 'Invalid JSON payload received. Unknown name "seed": Cannot find field.')
    server.respond = lambda request: refusal if "seed" in request.body else follow_script(request)
    flags = (*write_data(), "-o", "mode=solo", "--limit", 1, *server.flags)
    ran = cli.run("tau2/mock", *flags)
    assert (ran.status, ran.summary["notes"]) == (
        0,
        ["openai/scripted does not take a seed, so none was sent."],
    )


@pytest.mark.parametrize("model", CURRENT)
def test_reasoning_is_recorded(cli, vendors, model):
    assert cli.run(ok_suite(), "--model", model).only["events"][1]["reasoning"] == THOUGHT


def test_an_effort_turns_an_older_claudes_thinking_on(cli, vendors):
    model = ("--model", "anthropic/claude-opus-4-7")
    assert "reasoning" not in cli.run(ok_suite(), *model).only["events"][1]
    assert cli.run(ok_suite(), *model, "--reasoning-effort", "high").only["events"][1]["reasoning"]


def test_a_lone_reasoning_item_is_not_sent_back(cli, vendors):
    vendors.play = in_turn(Reply(None, ending="max_output_tokens"), "ok")
    suite = write_suite([{**task([], says="ok"), "user": {"replies": ["Hello?"]}}])
    assert cli.run(suite, "--model", OPENAI).outcomes == ["passed"]
    assert (len(vendors.requests), vendors.refused) == (2, [])


def test_gemini_takes_a_level_or_a_budget(cli, vendors):
    cli.run(ok_suite(), "--model", GEMINI, "--reasoning-effort", "low")
    cli.run(ok_suite(), "--model", "gemini/gemini-2.5-flash", "--reasoning-effort", 0)
    assert [request.body["generationConfig"]["thinkingConfig"] for request in vendors.requests] == [
        {"thinkingLevel": "LOW", "includeThoughts": True},
        {"thinkingBudget": 0},
    ]
