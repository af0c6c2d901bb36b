"""A canary secret, put in by each route, is in no file and no output."""

import base64
import html
import json
import re
import sys
import zlib
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, quote_plus

import pytest
from support.model_server import Http, completion

from misstep.core import secrets
from misstep.core.records import Attachment
from misstep.core.values import shorten

KEY = "sk-CANARY-1234567890"
AWKWARD = 'CANARY "pa/ss\\wo\'rd"+é&<1>'
TOOLS = '''
import os
from misstep import tool

@tool
def lookup() -> str:
    """Look it up."""
    raise RuntimeError(f"401 for url /v1?api_key={os.environ['SHOP_TOKEN']}")

@tool
def token() -> dict:
    """Get the token."""
    return {"token": os.environ["SHOP_TOKEN"]}

@tool(writes=True)
def sign_in(state, token: str) -> str:
    """Sign in."""
    state["session"] = token
    return "Welcome" if token == os.environ.get("SHOP_TOKEN") else "Who?"
'''
AGENTS = """
import os
async def calls(ctx): return (await ctx.call("lookup", {})).text
async def raises(ctx): raise ValueError(dict(key=os.environ["SHOP_TOKEN"]))
async def reads(ctx): return (await ctx.call("get", {})).text + str(ctx.tools)
async def signs_in(ctx):
    token = (await ctx.call("token", {})).value["token"]
    await ctx.call("sign_in", {"token": token})
    return f"7, with {token}"
"""
MCP_SERVER = """
import base64, json, os, sys
said = json.dumps({"token": os.environ["TOKEN"], "argv": sys.argv[1:], "sum": 7})
blob = {"uri": "a:b", "mimeType": "text/plain", "blob": base64.b64encode(said.encode()).decode()}
for line in sys.stdin:
    asked = json.loads(line)
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "t", "version": "1"}},
        "tools/list": {"tools": [{"name": "get", "description": said,
                                  "inputSchema": {"type": "object"},
                                  "annotations": {"readOnlyHint": True}}]},
        "tools/call": {"content": [{"type": "text", "text": said},
                                   {"type": "resource", "resource": blob}]},
    }.get(asked["method"])
    reply = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **reply}), flush=True)
"""


def suite(expect=None, **top):
    for name, text in {"tools.py": TOOLS, "agent.py": AGENTS, "server.py": MCP_SERVER}.items():
        Path(name).write_text(text)
    task = {"id": "a", "prompt": "Say 7.", "expect": expect or {"says": [7]}}
    Path("suite.json").write_text(json.dumps({"name": "s", "tasks": [task], **top}))
    return "suite.json"


def mcp(**more):
    command = [sys.executable, "server.py", "--as=${ARG}", "--password", "CANARY-written"]
    return [{"mcp": command, "env": {"TOKEN": "${TOKEN}"}, **more}]


def leaks(cli, *results):
    """The outputs, and the files other than the test's inputs, that hold the canary."""
    found = {f"result {n}": (each.out + each.err).encode() for n, each in enumerate(results)}
    for run in list(Path().glob("*.db")):
        cli("report", run, "--html", f"{run}.html")
        cli("report", run, "--save-baseline", f"{run}.baseline")
        reports = (["report", run, *flag] for flag in ([], ["--markdown"], ["--junit"], ["--json"]))
        for words in (*reports, ["show", run, "a"], ["export", run, "--format", "csv"]):
            found[str(words)] = "".join(cli(*words)[1:]).encode()
    for path in Path().rglob("*"):
        if path.is_file() and path.name != "suite.json":
            found[str(path)] = bytes(path) + path.read_bytes()
    return [name for name, data in found.items() if b"canary" in unpacked(data).lower()]


def unpacked(data):
    for blob in re.findall(rb"[A-Za-z0-9+/]{24,}={0,2}", data):
        with suppress(ValueError, zlib.error):
            data += (raw := base64.b64decode(blob))
            data += zlib.decompress(raw, 47)
    return data


@pytest.mark.parametrize(
    "spell",
    [
        str,
        repr,
        ascii,
        quote,
        quote_plus,
        html.escape,
        json.dumps,
        lambda text: json.dumps(json.dumps(text)),
        lambda text: json.dumps(text).replace("/", "\\/"),
        lambda text: repr(text.encode()),
        lambda text: quote(quote(text, safe="")),
    ],
)
def test_each_spelling_is_masked_whole_or_cut_short(spell):
    secrets.add(AWKWARD, "PASS")
    text = f"got {spell(AWKWARD)} back"
    assert re.fullmatch(r"got [b\\\"']*\[PASS\][\\\"']* back", secrets.mask(text))
    for limit in range(5, len(text)):
        assert "CANARY" not in secrets.mask(shorten(text, limit))


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_base64_is_masked(user):
    secrets.add(KEY)
    signed = base64.b64encode(f"{user}:{KEY}".encode())
    assert b"CANARY" not in unpacked(secrets.mask(signed.decode()).encode())
    file = Attachment("a", "text/plain", f"{user} {KEY}".encode())
    assert secrets.masked(file).data == f"{user} [not stored]".encode()


def test_json_stays_json_when_a_secret_is_a_number():
    secrets.add("12345678", "PIN")
    assert json.loads(secrets.mask('{"pin": 12345678, "n": 1}')) == {"pin": "[PIN]", "n": 1}


@pytest.mark.parametrize(
    "value", ["misstep", "unused", "EMPTY", "not-needed", "postgres", "http://localhost:80/v1", "."]
)
def test_placeholders_and_paths_are_left_alone(monkeypatch, value):
    value = str(Path.cwd() / "key.json") if value == "." else value
    monkeypatch.setenv("OPENAI_API_KEY", value)
    secrets.add(value)
    assert secrets.mask(f"see {value}") == f"see {value}"


@pytest.mark.parametrize(
    ("setting", "stored"),
    [
        ("http://bot:pw@host/v1", "http://bot:*@host/v1"),
        ("http://host/turn?code=Ab3dEf9h&v=2", "http://host/turn?code=*&v=2"),
        ("command:env API_KEY=abc run", "command:env API_KEY=* run"),
        ("command:API_KEY=abc run", "command:API_KEY=* run"),
        ("run --token abc --password='a b' -n 3", "run --token * --password='*' -n 3"),
        (
            "curl -H 'Authorization: Bearer abc' -u me:pw",
            "curl -H 'Authorization: Bearer *' -u me:*",
        ),
        ('{"apiKey": "a\\"b", "top_p": 0.9}', '{"apiKey": "*", "top_p": 0.9}'),
        ('{"auth": {"id": "Ab3dEf9h"}}', '{"auth": {"id": "*"}}'),
        ("run sk-abcdef123", "run *"),
        ("env DBPASS=abc MYSQLPWD=abc ROOTPW=abc run", "env DBPASS=* MYSQLPWD=* ROOTPW=* run"),
        (
            "run bot:p@ss@127.0.0.1/db --dsn=me:pw@tcp(db)",
            "run bot:*@127.0.0.1/db --dsn=me:*@tcp(db)",
        ),
        ("command:/bin/mysql -u me -pabc -P3306 shop", "command:/bin/mysql -u me -p* -P3306 shop"),
        ("sshpass -p 'a b' ssh -p22 host", "sshpass -p '*' ssh -p22 host"),
        ("run -pXk29fjQ1z", "run -p*"),
        ("run 'Uid=a;Pwd={b;c d};X=1' 'Uid=a;Pwd=b&c'", "run 'Uid=a;Pwd={*};X=1' 'Uid=a;Pwd=*'"),
        ("https://hooks.test/catch/12345/b7xk2qa/", "https://hooks.test/catch/12345/*/"),
        ("run --webhook https://host/in/Ab3dEf9h", "run --webhook https://host/in/*"),
        ("http://host/webhooks/rest/support-agent-v2", None),
        ("run -p8080 -p 80 -port 1 -print -p8080:80 -pMyProfile2 -pno:cacheprovider", None),
        ("run --db mysql -port 1; mysql-agent -print", None),
        ("mysql -p shop; find . -print", None),
        ("docker run --name mysql -p3306:3306 -p8080 image", None),
        ("run BYPASS=all --compass north --multipass yes", None),
        ("command:pkg@next app:1.2@sha256:ab npm:pkg@next mailto:a@b.test git@host:a/b", None),
        ("https://host/openai?api-version=2024-10-01-preview", None),
        ("run --max-tokens 100 --no-auth agent.py --key-file a.pem TOKEN=${TOKEN}", None),
        ('{"prompt_cache_key": "suite-one", "max_tokens": 5, "api_key": null}', None),
    ],
)
def test_a_setting_is_stored_without_its_credentials(setting, stored):
    assert secrets.storable(setting) == (stored or setting).replace("*", "[not stored]")


@pytest.mark.parametrize(
    "agent",
    [
        "python:agent.py:calls",
        "python:agent.py:raises",
        f"command:{sys.executable} -c 'import os; exit(os.environ[\"SHOP_TOKEN\"])'",
        f"command:{sys.executable} -c 'import sys; exit(sys.argv[2])' --token CANARY-written",
    ],
)
def test_errors(cli, monkeypatch, agent):
    monkeypatch.setenv("SHOP_TOKEN", AWKWARD)
    result = cli("run", suite(tools="tools.py"), "--agent", agent, "--out", "run.db")
    assert re.search(r"\[(SHOP_TOKEN|not stored)\]", cli("export", "run.db").out)
    assert leaks(cli, result) == []


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("STORAGE", "AccountName=shop;AccountKey=%s;EndpointSuffix=x", "CANARY/a+1=="),
        ("ODBC", "Server=db;Uid=me;Pwd={%s};", "a;b CANARY"),
        ("ADO", "Server=db; Password = %s; Pooling=true", "two&more CANARY"),
        ("LIBPQ", "host=db password=%s user=me", "CANARY99"),
        ("LIBPQ", "host=db password='%s'", "a CANARY"),
        ("REDIS", "db:6380,password=%s,ssl=True", "CANARY99="),
        ("SAS", "sv=2024-11-04&sig=%s&sp=r", "CANARY%2B9"),
        ("DSN", "me:%s@tcp(db:3306)/shop", "CANARY99"),
        ("CONFIG", '{"db": {"password": "%s"}}', "CANARY99"),
        ("SLACK_WEBHOOK_URL", "https://host/services/T0/B0/%s", "CANARYx99"),
        ("ALERTS", "https://host/api/webhooks/1234/%s", "CANARYx99"),
    ],
)
def test_a_credential_inside_a_variable(cli, monkeypatch, name, value, secret):
    monkeypatch.setenv(name, value % secret)
    path = suite()
    Path("agent.py").write_text(f"import os\ndef raises(ctx): raise OSError(os.environ[{name!r}])")
    result = cli("run", path, "--agent", "python:agent.py:raises", "--out", "run.db")
    assert "OSError" in cli("export", "run.db").out
    assert leaks(cli, result) == []
    assert secrets.mask(f"bad {secret}!") == "bad [not stored]!"


@pytest.mark.parametrize(
    "value",
    [
        "Server=warehouse;Database=customers",
        "3f786850e387550fdab836ed7e6dc881de23001b",
        "Fix the token: expiration was ignored",
        "https://host/deployments/gpt4omini2024",
    ],
)
def test_a_variable_without_a_credential_is_left_alone(monkeypatch, value):
    monkeypatch.setenv("SETTING", value)
    secrets.forget()
    assert secrets.mask(value) == value


def test_errors_on_a_worker(cli, monkeypatch):
    flags = ("--agent", "python:agent.py:raises", "--workers", 1, "--out", "run.db")
    monkeypatch.setenv("SHOP_TOKEN", KEY)
    result = cli("run", suite(), *flags)
    assert "[SHOP_TOKEN]" in result.out
    assert (result.status, leaks(cli, result)) == (0, [])


@pytest.mark.parametrize("status", [200, 400, 401])
@pytest.mark.parametrize(
    "flags",
    [
        ["--api-key-env", "MINE"],
        ["--header", "x-team=${MINE}"],
        ["--header", "Authorization=Basic " + base64.b64encode(b"me:CANARY99").decode()],
        ["--header", 'x-config={"api_key": "CANARY99"}'],
        ["--header", "x-config=${CONFIG}"],
        ["--extra", '{"api_key": "CANARY99"}'],
        ["--judge-base-url", "http://bot:CANARY99@localhost/v1"],
    ],
)
def test_a_model_that_quotes_its_credentials(cli, server, monkeypatch, flags, status):
    monkeypatch.setenv("MINE", "CANARY99")
    monkeypatch.setenv("CONFIG", '{"provider": "x", "api_key": "CANARY99"}')
    said = "7, said CANARY99"
    server.respond = lambda _: completion(said) if status == 200 else Http(status, {"error": said})
    result = cli("run", suite(), *server.flags, *flags, "--cache", "--out", "run.db")
    assert server.requests
    assert leaks(cli, result) == []


def test_the_names_of_several_runs(cli):
    agents = [f"--agent=command:env API_KEY=CANARY{n} echo {n}" for n in (6, 7)]
    result = cli("run", suite(), *agents, "--out", "run.db")
    assert len(list(Path().glob("*.db"))) == 2
    assert leaks(cli, result) == []


def test_a_refused_command_line(cli):
    error = cli.refused("run", suite(), "--agent", "command:run --token CANARY99 'unclosed")
    assert "[not stored]" in error and "CANARY" not in error


def test_a_tape_and_what_the_agent_reads(cli, monkeypatch):
    monkeypatch.setenv("ARG", "CANARY-in-argv")
    monkeypatch.setenv("TOKEN", AWKWARD)
    agent = ("--agent", "python:agent.py:reads")
    live = cli.run(suite(tools=mcp(record="tape.jsonl")), *agent).only
    assert "masked" not in live["details"]  # the agent never had a secret to repeat
    monkeypatch.delenv("TOKEN")
    replayed = cli.run(suite(tools=mcp(replay="tape.jsonl")), *agent).only
    assert (live["outcome"], live["events"]) == ("passed", replayed["events"])
    assert leaks(cli) == []


def test_a_variable_that_a_task_spells_out_is_no_secret(cli, monkeypatch):
    monkeypatch.setenv("ARG", "eu-west-1")
    monkeypatch.setenv("TOKEN", KEY)
    path = suite({"says": ["eu-west-1"]}, tools=mcp())
    assert cli.run(path, "--agent", "python:agent.py:reads").outcomes == ["passed"]


def test_a_query_credential_that_comes_back_percent_encoded(cli, server, monkeypatch):
    monkeypatch.setenv("CODE", "CANARY+a/b=")
    server.respond = lambda request: Http(200, {"next": request.path})
    body = {
        "required": True,
        "content": {"application/json": {"schema": {"type": "object", "properties": {"n": {}}}}},
    }
    paths = {"/get": {"post": {"operationId": "get", "requestBody": body}}}
    Path("api.json").write_text(json.dumps({"openapi": "3.0.0", "paths": paths}))
    source = {"openapi": "api.json", "base_url": server.url, "query": {"code": "${CODE}"}}
    ran = cli.run(suite(tools=[source]), "--agent", "python:agent.py:reads")
    assert "code=[CODE]" in ran.only["events"][1]["result"]
    assert leaks(cli) == []


def test_masking_changes_no_verdict(cli, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", KEY)
    expect = {"says": [KEY], "calls": [{"tool": "sign_in", "args": {"token": KEY}}]}
    agent = ("--agent", "python:agent.py:signs_in")
    path = suite(expect, tools="tools.py")
    ran = cli.run(path, *agent)
    assert ran.outcomes == cli.run(ran.path, command="grade").outcomes == ["passed"]
    assert leaks(cli) == []
    monkeypatch.delenv("SHOP_TOKEN")
    blind = cli.run(ran.path, command="grade").only
    assert blind["outcome"] == "errored" and "set SHOP_TOKEN" in blind["error"]


def test_a_tape_replays_a_secret_that_the_server_was_not_given(cli, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "CANARY99")
    source = {"mcp": [sys.executable, "server.py", "CANARY99"], "env": {"TOKEN": "none"}}
    for key in ("record", "replay"):
        path = suite({"says": ["CANARY99"]}, tools=[{**source, key: "tape.jsonl"}])
        assert cli.run(path, "--agent", "python:agent.py:reads").outcomes == ["passed"]
    assert leaks(cli) == []


def test_resume_takes_the_same_agent_again(cli):
    code = 'import os; exit(75) if not os.path.exists("up") else print(7)'
    agent = f"command:{sys.executable} -c '{code}' --token CANARY99"
    assert cli("run", suite(), "--agent", agent, "--out", "run.db").status == 3
    Path("up").touch()
    assert "give it again with --agent" in cli.refused("resume", "run.db")
    for other in (agent.replace("7)", "8)"), f"{agent} --fast"):
        assert "only in its secrets" in cli.refused("resume", "run.db", "--agent", other)
    result = cli("resume", "run.db", "--agent", agent)
    assert (result.status, leaks(cli, result)) == (0, [])


def test_resume_asks_for_each_masked_setting(cli, server):
    url, extra = ("--base-url", f"{server.url}?token=CANARY1"), ("--extra", '{"key": "CANARY2"}')
    server.respond = lambda _: Http(503, {})
    cli("run", suite(), "--model", "openai/m", *url, *extra, "--retries", 0, "--out", "run.db")
    server.respond = lambda _: completion("7")
    assert "give it again with --base-url" in cli.refused("resume", "run.db")
    assert "give it again with --extra" in cli.refused("resume", "run.db", *url)
    result = cli("resume", "run.db", *url, *extra)
    assert server.requests[-1].body["key"] == "CANARY2"
    assert (result.status, leaks(cli, result)) == (0, [])
    assert cli.run("run.db", command="grade").outcomes == ["passed"]


def test_a_deeply_nested_value():
    secrets.add(KEY)
    value = KEY
    for _ in range(900):
        value = [value]
    assert "CANARY" not in str(secrets.masked(value))


@pytest.mark.skipif(sys.platform == "win32", reason="it has no file modes")
def test_records_are_private(cli, server, monkeypatch):
    monkeypatch.setenv("ARG", KEY)
    monkeypatch.setenv("TOKEN", KEY)
    modes = {}

    def respond(_):
        modes.update({p.name: p.stat().st_mode & 0o777 for p in Path().rglob("*")})
        return completion("7")

    server.respond = respond
    cli.run(suite(tools=mcp(record="tape.jsonl")), "--agent", "python:agent.py:reads")
    cli("run", suite(), *server.flags, "--cache", "--out", "run.db")
    private = ("run.db", "run.db-wal", "run.db-shm", "replies.sqlite", "tape.jsonl")
    assert {modes[name] for name in private} == {0o600}
