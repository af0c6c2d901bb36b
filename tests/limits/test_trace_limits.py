import gzip
import json
import zipfile
from pathlib import Path

import pytest
from support.traces import asks, calls, did, gets, grade, graded, says, user, write

MB = 2**20


def one_trace(value, spans):
    """Spans that all differ, since a batch that comes twice is kept once."""
    rest = json.dumps({"name": "s", "attributes": {"gen_ai.tool.name": "f", "a": value}})[1:]
    packed = gzip.compress(f"{rest}\n".encode(), 1)
    return b"".join(gzip.compress(b'{"span_id": "%d",' % n) + packed for n in range(spans))


def repeated(start, piece, times):
    """Packed lightly, so that it is quick to write, and is no bomb."""
    return gzip.compress(start) + gzip.compress(piece, 1) * times


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (lambda: repeated(b'["', b"x" * MB, 300), "256 MB"),
        (lambda: repeated(b"[\n", b' "' + b"x" * MB + b'",\n', 300), "256 MB"),
        (lambda: one_trace("," * MB, 30), "20,000,000 values"),
        (lambda: b"[" + b"{}," * 30_000_000 + b"1]", "20,000,000 values"),
        (lambda: b"[" * 2_000_000, "200 levels"),
        (lambda: gzip.compress(b" " * 10_000_000) * 400, "decompression bomb"),
        (lambda: one_trace("x" * MB, 260), "256 MB"),
    ],
    ids=["line", "document", "values of spans", "values", "nesting", "gzip", "spans"],
)
def test_a_file(cli, content, words):
    Path("t.json").write_bytes(content())
    assert words in cli.refused("grade", "t.json")


def test_an_archive(cli):
    with zipfile.ZipFile("bomb.eval", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("header.json", b" " * (64 * MB + 1))
    assert "decompression bomb" in cli.refused("grade", "bomb.eval")


def test_text_that_is_shared(cli):
    sample = {"attachments": {"a": "x" * MB}, "messages": [user("attachment://a")] * 3000}
    step = {
        "source": "agent",
        "tool_calls": [{"function_name": "f"}] * 3000,
        "observation": {"results": [{"content": "x" * MB}]},
    }
    inspect_log = {"eval": {"model": "m"}, "samples": [sample]}
    for record in inspect_log, {"schema_version": "ATIF-v1.6", "steps": [step]}:
        assert "written out, it is over" in cli.refused("grade", write("t.json", record))


def test_broken_records_in_a_row(cli):
    ran = grade(cli, write("t.jsonl", [user("Hi")], *["oops"] * 100_000, [user("Hi")]))
    assert (ran.status, len(ran.episodes)) == (3, 1)
    assert ran.summary["episodes"]["planned"] == 1002


def test_the_parts_of_a_reply(cli):
    reply = says([{"type": "text", "text": "x" * 100}] * 200_000)
    assert "1,000 parts" in cli.refused("grade", write("t.json", [user("Hi"), reply]))


def test_calls_that_await_a_result(cli):
    def record(count):
        ids = [f"c{number}" for number in range(count)]
        return [*(asks(name, {}, name) for name in ids), *(gets("ok", name) for name in ids)]

    assert [result for *_, result in calls(graded(cli, record(1000)))] == ["ok"] * 1000
    assert "1,000 calls await" in cli.refused("grade", write("t.json", record(1001)))


def test_arguments_written_as_a_python_literal(cli):
    def span(size):
        marks = {"openinference.span.kind": "TOOL", "tool.name": "f"}
        given = {"input.value": repr({"a": "x" * size})}
        return {"trace_id": "t", "span_id": "s", "name": "f", "attributes": marks | given}

    assert calls(graded(cli, span(30_000)))[0][1] == {"a": "x" * 30_000}
    assert "1,000,000 characters" in cli.refused("grade", write("t.json", span(10**6)))


@pytest.mark.parametrize(("levels", "outcome"), [(3, "ungraded"), (40, "errored")])
def test_a_schemas_references(cli, levels, outcome):
    doubling = {f"a{n}": {"allOf": [{"$ref": f"#/$defs/a{n + 1}"}] * 2} for n in range(levels)}
    schema = {"$ref": "#/$defs/a0", "$defs": doubling | {f"a{levels}": {"required": ["id"]}}}
    record = {"messages": [user("Hi"), *did("f")], "tools": [{"name": "f", "parameters": schema}]}
    episode = grade(cli, write("t.json", record)).only
    assert episode["outcome"] == outcome
    assert episode["metrics"].get("findings") == (1 if levels == 3 else None)
