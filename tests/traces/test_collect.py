import asyncio
import errno
import gzip
import json
import os
import signal
import socket
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Status
from support.spans import FIRST, ONE_CALL, SECOND, TOOL, as_protobuf, otlp
from support.traces import calls, grade, write

from misstep.agents.bridge.connection import LoopbackServer
from misstep.cli import collect as command
from misstep.traces.otel import collector
from misstep.traces.otel.collected import CollectedFile, line_of

OUT = Path("traces.jsonl")
JSON, PROTOBUF = "application/json", "application/x-protobuf"
BATCH = json.dumps(otlp([FIRST, TOOL, SECOND])).encode()


def post(port, body, kind=JSON, path="/v1/traces", **headers):
    connection = HTTPConnection("127.0.0.1", port, timeout=20)
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request("POST", path, body, {"Content-Type": kind, **named})
    with connection.getresponse() as reply:
        found = reply.status, reply.headers["Content-Type"], reply.read()
    connection.close()
    return found


@pytest.fixture(scope="module")
def receiver():
    """One server for all the tests, since each takes a while to stop."""
    receiving = collector.Collector(None, print)
    started, stopped = ThreadPoolExecutor(1), asyncio.Event()
    server, loop = LoopbackServer(), asyncio.new_event_loop()

    async def start():
        server.listen()

    async def serve():
        async with server:
            await stopped.wait()

    loop.run_until_complete(start())
    with started, server.hosting(receiving.routes, secret=False):
        started.submit(loop.run_until_complete, serve())
        yield receiving, server.port
        loop.call_soon_threadsafe(stopped.set)
    loop.close()


@pytest.fixture
def port(receiver):
    receiver[0].file = CollectedFile(OUT)
    return receiver[1]


def test_any_encoding_is_stored_and_a_retry_doubles_nothing(cli, port):
    first, rest = as_protobuf([FIRST]), as_protobuf([TOOL, SECOND])
    assert post(port, first, PROTOBUF) == (200, PROTOBUF, b"")
    assert post(port, gzip.compress(rest), PROTOBUF, Content_Encoding="gzip")[0] == 200
    assert post(port, zlib.compress(rest), PROTOBUF, Content_Encoding="deflate")[0] == 200
    again = OUT.read_bytes().splitlines()[0]
    assert post(port, again, f"{JSON}; charset=utf-8") == (200, JSON, b"{}")
    logs = {"resourceLogs": [{"scopeLogs": [{"logRecords": [{"body": {"stringValue": "up"}}]}]}]}
    assert post(port, json.dumps(logs), path="/v1/logs")[0] == post(port, b"{}")[0] == 200
    ran = grade(cli, OUT)
    assert (ran.status, calls(ran.only), ran.only["metrics"]["input_tokens"]) == (0, ONE_CALL, 20)
    assert OUT.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (BATCH, {"Origin": "http://example.com"}, 403),
        (BATCH, {"Host": "example.com"}, 403),
        (BATCH, {"kind": "text/plain"}, 415),
        (BATCH, {"Content_Encoding": "br"}, 415),
        (BATCH, {"Content_Encoding": "gzip"}, 400),
        (zlib.compress(BATCH)[:-9], {"Content_Encoding": "deflate"}, 400),
        (BATCH[:-9], {}, 400),
        (b'{"resourceSpans": [1]}', {}, 400),
        (b'{"messages": [1]}', {}, 400),
        (b" " * 10_001, {}, 413),
        (gzip.compress(b" " * 10**6), {"Content_Encoding": "gzip"}, 413),
    ],
    ids=lambda value: "body" if isinstance(value, bytes) else str(value),
)
def test_a_refused_request_stores_nothing(port, monkeypatch, body, headers, status):
    monkeypatch.setattr(collector, "MAX_REQUEST_BYTES", 10_000)
    found, kind, reply = post(port, body, **headers)
    assert (found, kind, OUT.read_bytes()) == (status, JSON, b"")
    assert json.loads(reply)["message"]


def test_protobuf_is_refused_in_protobuf(port):
    status, kind, reply = post(port, as_protobuf([FIRST])[:-9], PROTOBUF)
    assert (status, kind) == (400, PROTOBUF)
    assert "cut short" in Status.FromString(reply).message


def test_a_full_disk_asks_for_a_retry_and_keeps_what_was_stored(port, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    post(port, BATCH)
    before = OUT.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert (post(port, BATCH)[0], OUT.read_bytes()) == (503, before)
    assert (post(port, BATCH)[0], OUT.read_bytes()) == (200, before * 2)


def test_a_file_that_is_moved_away_is_begun_again(port):
    post(port, BATCH)
    moved = OUT.rename("monday.jsonl")
    assert (post(port, BATCH)[0], OUT.read_bytes()) == (200, moved.read_bytes())


@pytest.mark.parametrize(("cut", "kept"), [(40, 0), (1, 1)], ids=["torn", "whole"])
def test_a_last_line_that_was_not_ended(cli, cut, kept):
    first, last = line_of(otlp([FIRST, TOOL])), line_of(otlp([SECOND]))
    OUT.write_bytes(first + last[:-cut])
    ran = grade(cli, OUT)
    assert (ran.status, ran.only["metrics"]["input_tokens"]) == (0, 10 + 10 * kept)
    CollectedFile(OUT).append(last)
    assert (OUT.read_bytes(), OUT.stat().st_mode & 0o777) == (first + last * (1 + kept), 0o600)


def test_a_damaged_line_in_the_middle_is_reported(cli):
    OUT.write_bytes(line_of(otlp([FIRST])) + b"{oops\n" + line_of(otlp([TOOL])))
    ran = grade(cli, OUT)
    assert (ran.status, calls(ran.only)) == (3, ONE_CALL)


def test_two_collectors_share_a_file():
    lines = [line_of({"resourceSpans": [n] * 5000}) for n in range(16)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda line: CollectedFile(OUT).append(line), lines))
    assert sorted(OUT.read_bytes().splitlines(keepends=True)) == sorted(lines)


def test_another_file_is_left_alone(cli, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setattr(command, "OTLP_PORT", taken.getsockname()[1])
        assert "did not write" in cli.refused("collect", "--out", write(OUT, "notes"))
        assert "cannot listen" in cli.refused("collect", "--out", "a", "--port", command.OTLP_PORT)
    assert "not a plain file" in cli.refused("collect", "--out", ".", "--port", 0)
    assert (OUT.read_text(), Path("a").exists()) == ("notes\n", False)


def test_the_command_keeps_what_it_acknowledged_through_a_kill_and_a_restart(cli):
    words = [sys.executable, "-m", "misstep", "collect", "--out", OUT, "--port", "0"]
    for spans, stop, status in ([FIRST], signal.SIGKILL, -9), ([TOOL, SECOND], signal.SIGTERM, 0):
        with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
            try:
                host, _, port = process.stdout.readline().rpartition(":")
                reply = post(int(port), as_protobuf(spans), PROTOBUF)
            finally:
                process.send_signal(stop)
        assert (host, reply[0], process.returncode) == ("http://127.0.0.1", 200, status)
    assert calls(grade(cli, OUT).only) == ONE_CALL
