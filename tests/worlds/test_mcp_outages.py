"""An MCP server's own trouble is never the agent's mistake; nor are tools lost between pages."""

import socket
import threading
import time

import pytest
import uvicorn
from mcp.server.mcpserver import MCPServer
from starlette.responses import Response
from support.bank import write_agent
from support.mcp_replies import TOOL, error, result, serving, text
from support.model_server import Http, call
from support.outside import calls_of, scripted, suite_of

GET, SEVEN = call("get"), result(text("7"))
TASK = {"expect": {"calls": [GET]}}


def run(cli, source, *steps):
    return cli.run(suite_of([source], TASK), "--agent", scripted(*steps)).only


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        *((Http(status, b"sorry"), f"HTTP {status}") for status in (401, 403, 408, 429, 500, 503)),
        (Http(429, error(-32000, "slow down")), "HTTP 429: slow down"),
        (Http(400, error(-32000, "No valid session")), "HTTP 400: No valid session"),
        (Http(404, b'{"detail": "no route"}'), "HTTP 404"),
        (Http(200, b"<p>Sign in", {"Content-Type": "text/html"}), "text/html"),
        (error(-32603, "database is down"), "database is down"),
        (None, "during get"),
    ],
)
def test_an_outage_is_errored(cli, server, reply, words):
    episode = run(cli, serving(server, lambda _: reply), GET)
    assert (episode["outcome"], episode.get("misstep")) == ("errored", None)
    assert words in episode["error"]


@pytest.mark.parametrize(
    ("reply", "args", "refusal"),
    [
        (error(-32602), {}, None),
        (Http(400, error(-32602)), {}, None),
        (Http(404, error(-32601)), {}, None),
        (result(text("no"), isError=True), {}, None),
        (error(-32603), {"n": "one"}, "invalid_arguments"),
    ],
)
def test_a_refusal_of_the_call_is_a_result(cli, server, reply, args, refusal):
    suite = suite_of([serving(server, lambda _: reply)], {"expect": {"says": ["7"]}})
    episode = cli.run(suite, "--agent", scripted(call("get", **args))).only
    (made,) = calls_of(episode)
    assert (episode["outcome"], made["error"], made.get("refusal")) == ("failed", "no", refusal)


def test_an_outage_that_ends_is_scored_and_left_off_the_tape(cli, server):
    replies = iter([Http(503, b""), SEVEN])
    source = serving(server, lambda _: next(replies))
    episode = run(cli, source | {"record": "tape.jsonl"}, GET, GET)
    assert (episode["outcome"], calls_of(episode)[0]["error"][:8]) == ("passed", "HTTP 503")
    assert run(cli, source | {"replay": "tape.jsonl"}, GET)["outcome"] == "passed"


def test_an_answer_to_another_call_does_not_make_the_agent_answer_for_an_outage(cli, server):
    replies = iter([Http(503, b""), SEVEN])
    suite = suite_of([serving(server, lambda _: next(replies))], {"expect": {"says": ["8"]}})
    episode = cli.run(suite, "--agent", scripted(call("get", n=1), call("get", n=2))).only
    assert (episode["outcome"], "HTTP 503" in episode["error"]) == ("errored", True)


def test_calls_made_together_keep_their_own_status(cli, server):
    def on_call(params):
        time.sleep(0.1 * params["arguments"]["n"])
        return error(-32602) if params["arguments"]["n"] else Http(503, error(-32000))

    agent = write_agent(
        """
        import asyncio
        async def agent(ctx):
            await asyncio.gather(ctx.call("get", {"n": 1}), ctx.call("get", {"n": 0}))
        """
    )
    episode = cli.run(suite_of([serving(server, on_call)], TASK), "--agent", agent).only
    assert [made["error"] for made in calls_of(episode)] == ["no", "HTTP 503: no"]


@pytest.mark.parametrize(("status", "hint"), [(401, "`headers`"), (405, "transport: sse")])
def test_a_refusal_at_the_start_has_its_status_and_a_hint(cli, server, status, hint):
    server.respond = lambda _: Http(status, b"")
    message = cli.refused("tools", suite_of([{"mcp": server.url}]))
    assert f"HTTP {status}" in message and hint in message


@pytest.mark.parametrize(
    "pages",
    [
        {None: ("a", ""), "": ("b", "2"), "2": ("c", None)},
        {None: ("a", "x"), "x": ("bc", "x")},
        {None: ("a", "x"), "x": ("b", "y"), "y": ("ca", "x")},
    ],
)
def test_only_an_absent_or_repeated_cursor_ends_the_list(cli, server, pages):
    def on_list(params):
        names, cursor = pages[params.get("cursor")]
        return {"result": {"tools": [TOOL | {"name": n} for n in names], "nextCursor": cursor}}

    tools = cli("tools", suite_of([serving(server, on_list=on_list)]), "--json").json["tools"]
    assert [tool["name"] for tool in tools] == ["a", "b", "c"]


@pytest.fixture
def older():
    """A server on the SSE transport, and the status that it gives to each kind of request."""
    tools, statuses = MCPServer("older", log_level="CRITICAL"), {}
    tools.add_tool(lambda: "7", name="get")
    inner = tools.sse_app()

    async def app(scope, receive, send):
        first = await receive()
        if status := next((s for word, s in statuses.items() if word in first["body"]), None):
            return await Response(status_code=status)(scope, receive, send)
        pending = [first]

        async def again():
            return pending.pop() if pending else await receive()

        return await inner(scope, again, send)

    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/sse"
        yield {"mcp": url, "transport": "sse"}, statuses
        server.should_exit = True
        thread.join()


def test_the_older_sse_transport(cli, older):
    source, statuses = older
    assert calls_of(run(cli, source, GET))[0]["result"] == "7"
    statuses[b"tools/call"] = 503
    episode = run(cli, source, GET)
    assert (episode["outcome"], "HTTP 503" in episode["error"]) == ("errored", True)
    for word in (b"jsonrpc", b""):  # each message, and then the stream itself
        statuses[word] = 401
        assert "HTTP 401" in cli.refused("tools", "suite.yaml")
