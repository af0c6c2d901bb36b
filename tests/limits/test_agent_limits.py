import json
import subprocess
import sys
import zlib
from subprocess import PIPE

import pytest
from support.bank import task, write_suite
from support.model_server import Http, call, completion
from support.outside import calls_of, program
from support.talking import moves, talking_suite
from support.viewing import ask, viewing

from misstep.text.plain_claims import plain_claims

PAY = call("deposit", account_id="A1", amount=5)


def played(cli, *flags):
    return cli.run(write_suite([task([], calls=[PAY])]), *flags).only


@pytest.mark.parametrize(("stream", "words"), [("stdout", "1 MB"), ("stderr", "256 MB")])
def test_what_a_program_writes(cli, stream, words):
    agent = program(f'while True: sys.{stream}.write("x" * 2**20); time.sleep(0.002)')
    episode = played(cli, "--agent", agent)
    assert (episode["outcome"], f"over {words}" in episode["error"]) == ("errored", True)


def test_a_programs_variables(cli):
    agent = program('print(len(task["prompt"]), "MISSTEP_PROMPT" in os.environ)')
    suite = write_suite([{"prompt": "x" * 200_000, "expect": {"says": ["200000 False"]}}])
    assert cli.run(suite, "--agent", agent).outcomes == ["passed"]


def test_a_services_reply(cli, server):
    server.respond = lambda _: {"text": "x" * 2**21}
    episode = played(cli, "--agent", server.url)
    assert (episode["outcome"], "over 1 MB" in episode["error"]) == ("errored", True)


def test_requests_to_the_episode(cli):
    agent = program("""
        large = "x" * 2**26
        for url in task["say_url"], task["model_url"] + "/chat/completions":
            try:
                post(url, {"text": large, "messages": []})
            except OSError as error:
                print(json.load(error)["error"]["message"])
        try:
            call("find", owner=large)
        except OSError:  # the endpoint answers 413 and hangs up before it has all been sent
            print("refused")
    """)
    episode = played(cli, "--agent", agent)
    _, said = episode["events"]
    assert episode["outcome"] == "errored"
    assert (said["text"].count("limit of 64 MB"), said["text"].endswith("refused")) == (2, True)


def test_a_providers_response(cli, server):
    packer = zlib.compressobj(1, wbits=31)
    swelling = b"".join(packer.compress(bytes(2**20)) for _ in range(100)) + packer.flush()
    server.respond = lambda _: Http(200, swelling, {"Content-Encoding": "gzip"})
    episode = played(cli, *server.flags)
    assert (episode["outcome"], "limit of 64 MB" in episode["error"]) == ("errored", True)


def test_the_wait_that_a_provider_asks_for(cli, server):
    server.respond = lambda _: Http(429, {}, {"Retry-After": "601"})
    result = cli("run", write_suite([task([], calls=[PAY])]), *server.flags)
    assert (result.status, len(server.requests)) == (3, 1)


def test_the_wait_that_a_model_asks_for(cli, server):
    suite = write_suite([task([call("wait", seconds=86_401)], calls=[PAY])])
    episode = cli.run(suite, *server.flags, "--faults", "P0").only
    assert "from 0 to 86400" in episode["events"][1]["error"]


def test_a_simulated_users_calls(cli, server):
    server.respond = lambda _: completion(call("unlock_card", account_id="A1"))
    suite = talking_suite({"calls": [PAY]}, user={"goal": "Pay in."})
    user = ("--user-model", "openai/user", "--user-base-url", server.url)
    episode = cli.run(suite, *moves("Hello?"), *user).only
    assert (episode["outcome"], "10 times" in episode["error"]) == ("errored", True)


@pytest.mark.parametrize("piece", ["[", '{"a":', '{"\\"'])
def test_a_text_agents_reply(cli, server, piece):
    server.respond = lambda _: completion(piece * 50_000 + " " + json.dumps([PAY]))
    episode = played(cli, "--agent", "direct", *server.flags)
    assert (episode["outcome"], "too many brackets" in episode["error"]) == ("errored", True)


def test_a_reply_with_some_broken_brackets_is_read_to_its_end(cli, server):
    server.respond = lambda _: completion("[" * 100 + " " + json.dumps([PAY]))
    assert played(cli, "--agent", "direct", *server.flags)["outcome"] == "passed"


@pytest.mark.parametrize("piece", ["x ", "1", "x", "1, ", "the x ", "is now ", "an ", "已", "and "])
@pytest.mark.parametrize("length", [200, 100_000])
def test_a_clause_of_any_length_is_left_to_the_reader(piece, length):
    text = f"Done. The order {piece * (length // len(piece))} I have refunded the order"
    assert plain_claims(text) is None


@pytest.mark.parametrize("draft", ["", '{"passed": false, "reason": "No"}'])
def test_a_judges_reply(cli, server, draft):
    verdict = '{"passed": true, "reason": "Yes"}'
    server.respond = lambda _: completion(draft + '{"\\"' * 50_000 + verdict)
    suite = write_suite([task([], judge=["It is polite."])])
    judge = ("--judge-model", "openai/judge", "--judge-base-url", server.url)
    assert cli.run(suite, *moves("Hello."), *judge).outcomes == ["errored"]


def test_a_request_to_the_viewer(cli):
    ran = cli.run(write_suite([task([], calls=[PAY])]), "--agent", "idle")
    with viewing(ran.path) as url:
        assert ask(url, "/api/runs", {}, **{"Content-Length": str(10**10)})[0] == 413


def test_a_line_that_serve_reads(cli):
    arguments = {"owner": "x" * 2**26}
    opening = {"protocolVersion": "2025-06-18", "capabilities": {}}
    requests = [
        ("initialize", {**opening, "clientInfo": {"name": "test", "version": "1"}}),
        ("tools/call", {"name": "find", "arguments": arguments}),
        ("tools/call", {"name": "deposit", "arguments": PAY["args"]}),
    ]
    suite = write_suite([task([], calls=[PAY])])
    command = [sys.executable, "-m", "misstep", "serve", suite, "--task", "t", "--out", "s.db"]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True) as process:
        for number, (method, params) in enumerate(requests):
            request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            print(json.dumps(request), file=process.stdin, flush=True)
        assert any(json.loads(line).get("id") == 2 for line in process.stdout)
    assert [made["tool"] for made in calls_of(cli.episodes("s.db")[0])] == ["deposit"]
