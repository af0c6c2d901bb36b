"""What real servers do to the chat-completions protocol, and how requests fail."""

import gzip
import json
import re
import threading
import time
from email.utils import formatdate
from pathlib import Path

import pytest
from support.bank import task, write_suite
from support.hosted import LOOK, ok_suite
from support.model_server import Http, call, completion, follow_script, turn_of

from misstep.core.settings import Settings
from misstep.models.endpoint import endpoint_for


def raw_call(name, call_id="c0", extra=None, **function):
    entry = {"id": call_id, "type": "function", "function": {"name": name, **function}}
    return {"message": {"tool_calls": [{**entry, **(extra or {})}]}}


def sent_back(server):
    return server.requests[-1].body["messages"][1]["tool_calls"][0]


def test_arguments_as_an_object(cli, server):
    step = raw_call("get_account", arguments={"account_id": "A1"})
    assert cli.run(write_suite([task([step], calls=[LOOK])]), *server.flags).outcomes == ["passed"]
    assert json.loads(sent_back(server)["function"]["arguments"]) == {"account_id": "A1"}


@pytest.mark.parametrize(
    "given", [{"arguments": ""}, {"arguments": None}, {"arguments": "null"}, {}]
)
def test_empty_arguments(cli, server, given):
    suite = write_suite([task([raw_call("list_plans", **given)], calls=[call("list_plans")])])
    assert cli.run(suite, *server.flags).outcomes == ["passed"]
    assert sent_back(server)["function"]["arguments"] == "{}"


def test_ids_missing_or_reused(cli, server):
    given = [("c0", "A1"), ("c0", "A2"), ("", "B1"), (None, "A1")]
    steps = [raw_call("get_account", i, arguments=f'{{"account_id": "{a}"}}') for i, a in given]
    episode = cli.run(write_suite([task(steps, says="x")]), *server.flags).only
    assert [json.loads(e["result"])["balance"] for e in episode["events"][1:5]] == [100, 5, 40, 100]
    messages = server.requests[-1].body["messages"]
    ids = [message["tool_calls"][0]["id"] for message in messages[1::2]]
    assert ids == [message["tool_call_id"] for message in messages[2::2]]
    assert len(set(filter(None, ids))) == 4


def test_provider_fields_go_back_even_from_the_cache_after_a_resume(cli, server):
    signed = {"extra_content": {"google": {"thought_signature": "Zm9v"}}}
    step = raw_call("list_plans", extra=signed, arguments="{}")
    step["message"]["reasoning_content"] = "Let me look."
    server.respond = lambda request: Http(500) if turn_of(request) else follow_script(request)
    ran = cli.run(
        write_suite([task([step, "ok"], says="ok")]), *server.flags, "--cache", "--retries", 0
    )
    server.respond = follow_script
    assert cli("resume", ran.path).status == 0
    assert [turn_of(request) for request in server.requests] == [0, 1, 1]
    for request in server.requests[1:]:
        assert request.body["messages"][1]["reasoning_content"] == "Let me look."
        assert request.body["messages"][1]["tool_calls"][0].items() >= signed.items()
    assert cli.episodes(ran.path)[0]["events"][1]["reasoning"] == "Let me look."


@pytest.mark.parametrize("arguments", ['{"account_id": "A', ""])
@pytest.mark.parametrize(("finish", "tokens"), [("tool_calls", 64), ("length", 1)])
def test_a_cut_off_call_is_neither_run_nor_repaired(cli, server, arguments, finish, tokens):
    step = raw_call("get_account", arguments=arguments)
    server.respond = lambda r: (
        completion("Oh.") if turn_of(r) else completion(step, 0, finish, tokens)
    )
    ran = cli.run(write_suite([task([], calls=[LOOK])]), *server.flags, "--max-tokens", 64)
    event = ran.only["events"][1]
    assert (ran.only["outcome"], event["raw"], event["args"]) == ("failed", arguments, {})
    assert "token limit of 64" in server.requests[-1].body["messages"][2]["content"]
    assert sent_back(server)["function"]["arguments"] == "{}"
    assert "token limit of 64" in cli("report", ran.path).out
    assert ran.only["misstep"]["blame"] == "server"


@pytest.mark.parametrize("arguments", ["{'a': 1}", "[1]", '"{}"', "[" * 9000, '{"a": NaN}'])
def test_malformed_arguments_go_back_to_the_model_as_an_error(cli, server, arguments):
    steps = [raw_call("get_account", arguments=arguments), LOOK]
    episode = cli.run(write_suite([task(steps, calls=[LOOK])]), *server.flags).only
    assert (episode["outcome"], episode["events"][1]["raw"]) == ("passed", arguments)
    assert episode["events"][1]["error"]


def test_half_a_surrogate_pair_is_survived(cli, server):
    server.respond = lambda _: completion("ok \ud83d")
    assert cli.run(ok_suite(), *server.flags).only["events"][1]["text"] == "ok \ufffd"


@pytest.mark.parametrize(
    "body",
    [{"error": {"code": 503, "message": "upstream busy"}}, {"choices": []}, b"<html>", b"", [1]],
)
def test_a_200_without_a_reply_is_retried_and_never_cached(cli, server, body):
    server.respond = lambda _: Http(200, body)
    ran = cli.run(ok_suite(), *server.flags, "--retries", 1, "--cache")
    assert (ran.status, ran.outcomes, len(server.requests)) == (3, ["errored"], 2)
    assert "success" not in ran.summary["metrics"]
    server.respond = follow_script
    assert cli.run("bank", *server.flags, "--cache").outcomes == ["passed"]


@pytest.mark.parametrize("form", ["seconds", "date"])
def test_retry_after_is_obeyed(cli, server, form):
    earliest = []

    def busy_once(request):
        if earliest:
            return follow_script(request)
        earliest.append(time.time() + 1 if form == "seconds" else int(time.time()) + 2)
        return Http(
            429,
            {},
            {"Retry-After": "1" if form == "seconds" else formatdate(earliest[0], usegmt=True)},
        )

    server.respond = busy_once
    assert cli.run(ok_suite(), *server.flags).outcomes == ["passed"]
    assert server.requests[1].time >= earliest[0]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Http(429, {}, {"Retry-After": "86400"}), "a wait of 86,400 s"),
        (Http(401, {"error": {"message": "Incorrect API key: sk-secret-1"}}), "key was refused"),
        (Http(400, [{"error": {"message": "API key not valid."}}]), "key was refused"),
        (Http(404, {"error": {"code": "model_not_found"}}), "no such model"),
        (Http(429, {"error": {"type": "insufficient_quota"}}), "quota is spent"),
        (Http(400, {"error": {"message": "Your credit balance is too low"}}), "quota is spent"),
        (Http(400, {"error": {"code": "unsupported_parameter"}}), "does not take these settings"),
    ],
)
def test_a_hopeless_run_stops_at_once_with_the_cause(cli, server, monkeypatch, reply, cause):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret-1")
    server.respond = lambda _: reply
    ran = cli.run(ok_suite(20), *server.flags, "--concurrency", 1)
    assert (ran.status, len(server.requests), ran.episodes) == (3, 1, [])
    assert cause in ran.summary["stopped"]
    assert server.requests[0].headers["authorization"] == "Bearer sk-secret-1"
    assert b"sk-secret-1" not in Path(ran.path).read_bytes()


def test_a_full_context_is_a_failure_and_is_not_retried(cli, server):
    server.respond = lambda _: Http(400, {"error": {"type": "exceed_context_size_error"}})
    episode = cli.run(ok_suite(), *server.flags).only
    assert (episode["outcome"], episode["stop"], len(server.requests)) == (
        "failed",
        "context_limit",
        1,
    )


def test_a_reply_that_inflates_past_the_limit_is_not_read(cli, server, monkeypatch):
    monkeypatch.setattr("misstep.models.http.MAX_RESPONSE_BYTES", 2**20)
    server.respond = lambda _: Http(200, gzip.compress(bytes(2**22)), {"Content-Encoding": "gzip"})
    episode = cli.run(ok_suite(), *server.flags).only
    assert (episode["outcome"], len(server.requests)) == ("errored", 1)
    assert "limit of 1 MB" in episode["error"]


def test_a_stalled_server_is_an_outage(cli, server):
    server.respond = lambda _: time.sleep(2)
    for flag in ("--request-timeout", "--time-limit"):
        assert cli.run(ok_suite(), *server.flags, flag, 0.2, "--retries", 0).outcomes == ["errored"]


def test_concurrency_backs_off_under_429s(cli, server):
    places = threading.BoundedSemaphore(2)

    def two_at_a_time(request):
        if not places.acquire(blocking=False):
            return Http(429)
        time.sleep(0.02)
        places.release()
        return follow_script(request)

    server.respond = two_at_a_time
    ran = cli.run(ok_suite(80), *server.flags, "--concurrency", 32)
    assert set(ran.outcomes) == {"passed"}
    assert len(server.requests) < 80 + 32 + 40  # the first burst, then a probe now and then


def many_tools(names):
    lines = (
        f"@tool(name={name!r})\ndef f{n}() -> int: return {n}\n" for n, name in enumerate(names)
    )
    return "from misstep import tool\n" + "".join(lines)


def strict_provider(request):
    names = [tool["function"]["name"] for tool in request.body["tools"]]
    legal = all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)
    if not legal or len(set(names)) < len(names) or len(names) > 128:
        return Http(400, {"error": {"message": "Invalid 'tools'"}})
    return completion("ok" if turn_of(request) else [call(name) for name in names])


def test_names_map_to_legal_ones_and_back(cli, server):
    names = [
        "billing.refund",
        "billing_refund",
        "billing refund",
        "x" * 70,
        "x" * 71,
        "退款",
        "查询",
    ]
    server.respond = strict_provider
    suite = write_suite([task([], calls=[call(name) for name in names])], tools=many_tools(names))
    episode = cli.run(suite, *server.flags).only
    assert episode["outcome"] == "passed"
    assert [(e["tool"], int(e["result"])) for e in episode["events"][1:-1]] == [
        (name, n) for n, name in enumerate(names)
    ]


def test_too_many_tools_is_one_error(cli, server):
    server.respond = strict_provider
    tasks = [task([], f"t{n}", says="ok") for n in range(5)]
    suite = write_suite(tasks, tools=many_tools([f"t{n}" for n in range(140)]))
    assert cli.refused("run", suite, *server.flags).count("140 tools") == 1


def test_settings_reach_the_request(cli, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/")
    monkeypatch.setenv("MY_KEY", "k")
    flags = ["--temperature", 0, "--max-tokens", 99, "--reasoning-effort", "low"]
    flags += ["--extra", '{"top_p": 0.5, "template": {"think": false}}', "--api-key-env", "MY_KEY"]
    cli.run(ok_suite(), "--model", "openai/org/name", *flags)
    (request,) = server.requests
    expected = {"model": "org/name", "temperature": 0, "max_tokens": 99, "reasoning_effort": "low"}
    assert request.body.items() >= {**expected, "top_p": 0.5, "template": {"think": False}}.items()
    assert (request.path, request.headers["authorization"]) == ("/v1/chat/completions", "Bearer k")


def test_each_role_has_its_own_endpoint_and_key():
    settings = Settings(
        model="openai/a",
        base_url="http://127.0.0.1:1",
        api_key_env="A",
        temperature=1,
        user_model="openai/u",
        user_base_url="http://127.0.0.1:2",
        user_api_key_env="U",
        judge_model="anthropic/j",
    )
    found = [endpoint_for(role, settings) for role in ("agent", "user", "judge")]
    assert [(e.base_url, e.key_env, e.temperature) for e in found] == [
        ("http://127.0.0.1:1", "A", 1),
        ("http://127.0.0.1:2", "U", None),
        (None, None, None),
    ]
