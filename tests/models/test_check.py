"""`misstep check`, against stand-ins that work and ones that are broken in one way each."""

import socket

import pytest
from support.model_server import Http, call, completion
from support.vendors import Reply

CALL = call("list_books", author="Basho", page_size=3)


def librarian(conversation):
    return CALL if conversation.tools and not conversation.results else "Ready."


def answer(request):
    """The same model, on a plain server that counts a token for each word."""
    messages = request.body["messages"]
    asked = "tools" in request.body and messages[-1]["role"] == "user"
    reply = completion(CALL if asked else "Ready.")
    reply["usage"] = {"prompt_tokens": len(str(messages).split()) + 500, "completion_tokens": 5}
    return reply


def is_long(request):
    return len(str(request.body)) > 20_000


def checked(cli, *flags):
    """The exit status, each check that does not work, and the whole report."""
    result = cli("check", *flags, "--json")
    checks = result.json["checks"]
    return result.status, {c["name"]: c["status"] for c in checks if c["status"] != "works"}, result


@pytest.fixture
def broken(cli, server):
    """Checks the plain server, which never streams, with these answers in place of its own."""

    def check(respond):
        server.respond = lambda request: respond(request) or answer(request)
        status, rest, result = checked(cli, *server.flags, "--price", "1,2")
        assert rest.pop("streaming") == "fails"
        return status, rest, result

    return check


@pytest.mark.parametrize(
    ("model", "wire", "host"),
    [
        ("openai/gpt-5", "Responses", "api.openai.com"),
        ("anthropic/claude-opus-4-6", "Messages", "api.anthropic.com"),
        ("gemini/gemini-3-flash-preview", None, "generativelanguage.googleapis.com"),
    ],
)
def test_everything_works_at_each_vendor(cli, vendors, model, wire, host):
    vendors.play = librarian
    status, rest, result = checked(cli, "--model", model, "--reasoning-effort", "low")
    report = result.json
    assert (status, rest, vendors.refused) == (0, {}, [])
    assert len(vendors.requests) == report["replies"] == 5
    assert host in report["address"] and wire in (None, report["wire_format"])
    assert 6000 < report["input_tokens"] < 12_000 and 0 < report["cost"] < 0.1
    assert any(
        word in str(vendors.requests[3].body) for word in ("ignature", "encrypted_content':")
    )


def test_a_fallback_is_named(cli, vendors):
    vendors.play = librarian
    result = cli("check", "--model", "anthropic/claude-opus-5-5")
    assert result.status == 0
    assert "by a fallback" in result.out and "cannot be made to call a tool" in result.out
    assert result.out.endswith("A run would work.\n")


def test_a_refused_key_or_setting_ends_the_check(cli, vendors, monkeypatch):
    model = ("--model", "anthropic/claude-opus-5-5")
    status, rest, result = checked(cli, *model, "--temperature", "0")
    assert (status, rest.pop("endpoint"), set(rest.values())) == (1, "fails", {"unknown"})
    assert "--temperature" in result.out
    monkeypatch.setenv("ANTHROPIC_API_KEY", "another-key")
    result = cli("check", *model)
    assert result.status == 1 and "the key was refused" in result.out
    assert len(vendors.requests) == 2


def test_a_blocked_reply_is_not_a_dead_endpoint(cli, vendors):
    vendors.play = lambda _: Reply("No.", ending="refusal")
    status, rest, _ = checked(cli, "--model", "anthropic/claude-opus-5-5")
    assert (status, rest["plain_reply"], "endpoint" in rest) == (1, "fails", False)


def test_a_dead_endpoint_is_tried_twice(cli):
    with socket.socket() as unused:  # bound, and not listening
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        result = cli("check", "--model", "openai/any", "--base-url", url)
    assert result.status == 1
    assert "cannot reach" in result.out and "tried 2×" in result.out


def test_a_run_needs_no_stream_counts_or_price(cli, server):
    server.respond = lambda request: answer(request) | {"usage": None}
    status, rest, result = checked(cli, *server.flags)
    failed = dict.fromkeys(("streaming", "token_counts", "price"), "fails")
    assert (status, rest, result.json["cost"]) == (0, failed | {"long_prompt": "unknown"}, None)
    assert checked(cli, *server.flags, "--price", "1,2")[1]["price"] == "fails"


def test_a_model_that_never_calls_is_not_a_broken_endpoint(broken):
    status, rest, _ = broken(lambda r: "tools" in r.body and completion("I would rather not."))
    unseen = {"tool_call": "unknown", "tool_result": "unknown"}
    assert (status, rest) == (0, unseen | {"forced_call": "fails"})


def test_a_forced_call_serves_to_check_a_result(broken):
    def shy(request):
        return "tools" in request.body and "tool_choice" not in request.body and completion("No.")

    assert broken(shy)[:2] == (0, {"tool_call": "unknown"})


def test_wrong_arguments_are_shown(broken):
    wrong = completion(call("list_books", author="Basho", page_size="three"))
    status, rest, result = broken(lambda r: "tools" in r.body and wrong)
    assert (status, rest) == (0, {"tool_call": "unknown"}) and "three" in result.out


def test_a_server_that_refuses_tools(broken):
    refusal = Http(400, {"error": {"message": "scripted does not support tools"}})
    status, rest, _ = broken(lambda r: "tools" in r.body and refusal)
    assert (status, rest["tool_call"]) == (1, "fails")


def test_a_server_that_refuses_its_own_turn(broken):
    refusal = Http(400, {"error": {"message": "Missing a thought signature"}})
    status, rest, _ = broken(lambda r: r.body["messages"][-1]["role"] == "tool" and refusal)
    assert (status, rest) == (1, {"tool_result": "fails"})


@pytest.mark.parametrize(
    ("text", "tokens", "expected"),
    [
        ("quartz", 4096, (1, {"long_prompt": "fails"})),
        ("quartz", 100, (0, {"long_prompt": "unknown"})),
        ("Heron and quartz.", 100, (0, {})),
    ],
)
def test_a_long_prompt(broken, text, tokens, expected):
    reply = completion(text) | {"usage": {"prompt_tokens": tokens, "completion_tokens": 3}}
    assert broken(lambda request: is_long(request) and reply)[:2] == expected


@pytest.mark.parametrize(("code", "status", "found"), [(429, 0, "unknown"), (500, 1, "fails")])
def test_a_rate_limit_is_not_a_failure(broken, code, status, found):
    error = Http(code, {"error": {"message": "Not now"}})
    assert broken(lambda r: is_long(r) and error)[:2] == (status, {"long_prompt": found})


@pytest.mark.parametrize("as_error", [False, True])
@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_server_text_is_inert_and_holds_no_secret(cli, server, monkeypatch, as_error, flags):
    monkeypatch.setenv("MY_KEY", "key-1234567")
    monkeypatch.setenv("TEAM", "team-7654321")
    text = "\x1b[2J[bold]echo\nkey-1234567 team-7654321"
    reply = Http(400, {"error": {"message": text}}) if as_error else completion(text, finish=text)
    server.respond = lambda _: reply
    secrets = ("--api-key-env", "MY_KEY", "--header", "x-team=${TEAM}")
    _, out, err = cli("check", *server.flags, *secrets, *flags)
    assert "[bold]echo" in out and "[MY_KEY] [TEAM]" in out
    assert not any(part in out + err for part in ("\x1b", "1234567", "7654321"))


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (("--model", "gpt-5"), "provider/name"),
        (("--model", "openai/gpt-5"), "OPENAI_API_KEY"),
        (("--model", "openai/gpt-5", "--price", "cheap"), "--price"),
        (("--model", "openai/gpt-5", "--request-timeout", "0"), "--request-timeout"),
    ],
)
def test_bad_input(cli, vendors, monkeypatch, flags, named):
    monkeypatch.delenv("OPENAI_API_KEY")
    assert named in cli.refused("check", *flags)
    assert vendors.requests == []
