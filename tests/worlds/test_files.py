"""Files to and from OpenAPI and MCP tools: the agent has names, and the servers have bytes."""

import base64
import json
import re
from pathlib import Path

import pytest
from support.file_server import TEXT, b64, fields, operation, serve_files
from support.gta import PDF, PNG, text_of, write
from support.mcp_replies import result, serving, text
from support.model_server import Http, call, completion, follow_script, script
from support.outside import calls_of, scripted, suite_of

from misstep.grading import judge_files
from misstep.worlds import files
from misstep.worlds.file_types import media_type_of

MULTIPART, JSON = "multipart/form-data", "application/json"
BINARY, BYTE = TEXT | {"format": "binary"}, TEXT | {"format": "byte"}
PICTURE = TEXT | {"contentEncoding": "base64", "contentMediaType": "image/png"}
NOISE = b"\xfb\xff\x00" * 400
UPLOAD = operation("put", MULTIPART, fields(file=BINARY))


def api(server, *paths):
    spec = {"openapi": "3.1.0", "paths": {k: v for each in paths for k, v in each.items()}}
    spec["components"] = {"schemas": {"Picture": PICTURE}}
    write("api.json", spec)
    return {"openapi": "api.json", "base_url": server.url}


def play(cli, sources, *steps):
    write("in/cat.png", PNG)
    write("notes.csv", b"a,b")
    task = {"files": ["in/cat.png", "notes.csv"], "expect": {"says": ["x"]}}
    return cli.run(suite_of(sources, task), "--agent", scripted(*steps)).only


def stored(made):
    return {file["name"]: base64.b64decode(file["data"]) for file in made.get("attachments", ())}


def test_a_file_goes_as_its_schema_says(cli, server, monkeypatch):
    got = serve_files(server, monkeypatch, lambda *_: {})
    pictures = {"type": "array", "items": fields(image={"$ref": "#/components/schemas/Picture"})}
    optional = {"anyOf": [TEXT | {"format": "base64url"}, {"type": "null"}]}
    source = api(
        server,
        operation("form", MULTIPART, fields(a=TEXT | {"format": "image;binary"}, b=BYTE, c=TEXT)),
        operation("either", MULTIPART, {"oneOf": [fields(a=BINARY), fields(b=TEXT)]}),
        operation("raw", "image/*", {}),
        operation("plain", "text/csv", TEXT),
        operation("json", JSON, fields(a=pictures, b=optional, c=BINARY, d=BYTE)),
    )
    play(
        cli,
        [source],
        call("form", a="cat.png", b="cat.png", c="cat.png"),
        call("either", body={"a": "cat.png"}),
        call("raw", body="cat.png"),
        call("plain", body="notes.csv"),
        call("plain", body="/other.csv"),
        call("json", a=[{"image": "cat.png"}], b="notes.csv", c="notes.csv", d="/9j/"),
    )
    form, either, raw, named, typed, as_json = got
    assert form["a"] == either["a"] == ("cat.png", "image/png", PNG)
    assert (form["b"].data, form["c"].data) == (b64(PNG).encode(), b"cat.png")
    assert raw["body"][1:] == ("image/png", PNG)
    assert (named["body"][1:], typed["body"].data) == (("text/csv", b"a,b"), b"/other.csv")
    sent = {"a": [{"image": b64(PNG)}], "b": b64(b"a,b"), "c": "a,b", "d": "/9j/"}
    assert json.loads(as_json["body"].data) == sent


def test_no_other_file_can_be_uploaded(cli, server, monkeypatch):
    got = serve_files(server, monkeypatch, lambda *_: {})
    own = write("own.txt", b"private").resolve()
    names = [str(own), "own.txt", "../own", "in/cat.png", "~/own", own.as_uri(), "api.json"]
    episode = play(cli, [api(server, UPLOAD)], *(call("put", file=name) for name in names))
    assert got == []
    assert {made["refusal"] for made in calls_of(episode)} == {"invalid_arguments"}
    assert "cat.png, notes.csv" in calls_of(episode)[0]["error"]


def test_returned_files_are_stored_and_named(cli, server, monkeypatch):
    def download(data, kind, name):
        headers = {"Content-Type": kind, "Content-Disposition": f'attachment; filename="{name}"'}
        return Http(200, data, headers)

    inside = {"a": [b64(b"<p>")], "token": "YWJj", "bulk": b64(NOISE), "bare": b64(PDF)}
    replies = [
        Http(200, PNG, {"Content-Type": "application/octet-stream"}),
        download(NOISE, "application/zip", "../all.zip"),
        download(b"x,y", "text/csv", "t.csv"),
        inside | {"url": f"data:audio/wav;base64,{b64(b'RIFF')}", "words": "JVBERi0 is a PDF?"},
    ]
    serve_files(server, monkeypatch, lambda *_: replies.pop(0))
    page = {"type": "array", "prefixItems": [TEXT | {"format": "text/html;base64"}]}
    source = api(
        server, operation("get", JSON, fields(n={}), fields(a=page, token=BYTE, bulk=BYTE))
    )
    made = calls_of(play(cli, [source], *[call("get", n=1)] * 4))
    assert [
        (re.sub(r"-[0-9a-f]{8}", "", name), data) for c in made for name, data in stored(c).items()
    ] == [
        ("get.png", PNG),
        ("all.zip", NOISE),
        ("t.csv", b"x,y"),
        ("get.html", b"<p>"),
        ("get.bin", NOISE),
        ("get.pdf", PDF),
        ("get.wav", b"RIFF"),
    ]
    assert (stored(made[0]), made[2]["result"]) == ({made[0]["result"]: PNG}, "x,y")
    value = json.loads(made[3]["result"])
    assert [value["a"][0], value["bulk"], value["bare"], value["url"]] == list(stored(made[3]))
    assert (value["token"], value["words"]) == ("YWJj", "JVBERi0 is a PDF?")


def test_a_file_passes_between_sources_but_not_between_episodes(cli, server, monkeypatch):
    got = serve_files(server, monkeypatch, lambda *_: {})
    image = {"type": "image", "data": b64(PNG), "mimeType": "image/png"}
    drawing = serving(server, lambda _: result(image))
    plan = [call("get") | {"as": "made"}, call("put", file="${made}")]
    for key in ("record", "replay"):
        suite = suite_of(
            [drawing | {key: "t.jsonl"}, api(server, UPLOAD)], {"expect": {"calls": plan}}
        )
        episode = cli.run(suite, "--agent", "reference").only
        assert (episode["outcome"], got.pop()["file"].data) == ("passed", PNG)
    steps = [call("put", file=calls_of(episode)[0]["result"]), call("get")]
    ran = cli.run(suite, "--agent", scripted(*steps), "--trials", 2)
    assert ["there is no file" in calls_of(each)[0]["error"] for each in ran.episodes] == [True] * 2


def test_an_mcp_tool_takes_and_returns_base64(cli, server):
    seen, sheet = [], TEXT | {"contentEncoding": "base64", "contentMediaType": "text/csv"}
    takes = fields(image={"$ref": "#/$defs/P"}, filename=TEXT) | {"$defs": {"P": PICTURE}}
    tool = {"name": "get", "inputSchema": takes, "outputSchema": fields(sheet=sheet)}
    page = {"type": "resource", "resource": {"uri": "file:///p.html", "text": "<p>"}}

    def answer(params):
        seen.append(base64.b64decode(params["arguments"]["image"]))
        value = {"sheet": b64(b"n,%d" % len(seen))}
        return result(text(json.dumps(value)), *[page][len(seen) - 1 :], structuredContent=value)

    source = serving(server, answer, lambda _: {"result": {"tools": [tool]}})
    steps = [("cat.png", "../t"), ("t.csv", "t"), ("t.csv", "notes"), ("notes.csv", "u")]
    steps += [("file:///p.html", "v"), ("dog.png", "w")]
    made = calls_of(play(cli, [source], *(call("get", image=a, filename=b) for a, b in steps)))
    assert seen == [PNG, b"n,1", b"n,2", b"a,b", b"<p>"]
    assert (made[1]["result"], made[-1]["refusal"]) == ('{"sheet":"t.csv"}', "invalid_arguments")


def test_trouble_with_a_file_is_not_the_agents(cli, server, monkeypatch):
    replies = ["Oops: no picture", Http(413), b64(PNG)]
    serve_files(server, monkeypatch, lambda *_: replies.pop(0))
    source = api(server, operation("put", MULTIPART, fields(file=BINARY), PICTURE))
    monkeypatch.setattr(files, "MAX_EPISODE_BYTES", 5)
    for why in ("in place of a file", "HTTP 413", "MB of files"):
        episode = play(cli, [source], call("put", file="cat.png"))
        assert (episode["outcome"], why in episode["error"]) == ("errored", True)
    broken = serving(server, lambda _: result({"type": "image", "data": "?", "mimeType": "a/b"}))
    assert play(cli, [broken], call("get"))["outcome"] == "errored"


def test_the_agent_and_the_judge_are_shown_the_files(cli, server, monkeypatch):
    serve_files(server, monkeypatch, lambda *_: Http(200, PDF))
    verdict = ["pass"]
    server.respond = lambda request: (
        completion(json.dumps({"verdict": verdict[0]}))
        if request.body["model"] == "judge"
        else follow_script(request)
    )
    given = {"cat.png": PNG, "notes.csv": b"Oslo,4", "a.wav": NOISE}
    task = {"files": [str(write(*pair)) for pair in given.items()], "expect": {"judge": "It is."}}
    task["prompt"] = script(call("put", file="cat.png"), "Done.")
    flags = [suite_of([api(server, UPLOAD)], task), *server.flags, "-o", "explain=off"]
    flags += ["--judge-model", "openai/judge", "--judge-base-url", server.url]
    assert cli.run(*flags).outcomes == ["passed"]
    (system, user), judged = server.requests[0].body["messages"], server.requests[-1]
    assert system["content"].endswith("- cat.png\n- notes.csv\n- a.wav")
    assert [part["type"] for part in user["content"]] == ["text", "image_url"]
    assert b64(PDF) in str(judged.body) and b64(PNG) in str(judged.body)
    assert "Oslo,4" in text_of(judged) and "Not shown: audio/wav" in text_of(judged)
    cli.run(*flags, "-o", "attach=off")
    assert b64(PNG) not in str([request.body for request in server.requests[-3:]])
    verdict[0] = "fail"
    monkeypatch.setattr(judge_files, "MAX_ATTACHMENTS", 1)
    monkeypatch.setattr(judge_files, "MAX_TEXT_CHARS", 1)
    assert "no room to show the judge cat.png" in cli.run(*flags).only["error"]


def test_a_tasks_files_are_checked_and_are_part_of_the_task(cli, monkeypatch):
    def suite(*names):
        return suite_of([], {"files": list(names), "expect": {"says": ["x"]}})

    write("a/t.txt", b"1")
    write("b/t.txt", b"22")
    assert "Did you mean 't.txt'" in cli.refused("run", suite("a/tt.txt"), "--agent", "idle")
    assert "rename one" in cli.refused("run", suite("a/t.txt", "b/t.txt"), "--agent", "idle")
    ran = cli.run(suite("a/t.txt"), "--agent", "idle")
    Path("a/t.txt").write_text("3")
    assert "changed" in cli.refused("resume", ran.path)
    monkeypatch.setattr(files, "MAX_UPLOAD_BYTES", 1)
    assert "over the limit" in cli.refused("run", suite("b/t.txt"), "--agent", "idle")


@pytest.mark.parametrize(
    ("name", "declared", "ending"),
    [
        ("", "office/xlsx", "spreadsheetml.sheet"),
        ("A.CSV", "file", "text/csv"),
        ("a.md", "*/*", "text/markdown"),
        ("", "Model/X; v=1", "model/x"),
        ("", "", "octet-stream"),
    ],
)
def test_media_types(name, declared, ending):
    assert media_type_of(b"", name, declared).endswith(ending)
