"""Requests as a live service gets them. The styles' values are OpenAPI 3.2's own examples."""

import json
from email import message_from_bytes
from pathlib import Path
from typing import NamedTuple

import pytest
from support.model_server import call
from support.outside import calls_of, scripted, suite_of

FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
VALUES = ["blue", ["blue", "black", "brown"], {"R": 100, "G": 200, "B": 150}]
TEXT, OBJECT = {"type": "string"}, {"type": "object"}
TEXTS = {"type": "array", "items": TEXT}
AS_JSON = {"content": {"application/json": {"schema": {}}}}


class Got(NamedTuple):
    method: str
    path: str
    headers: object
    body: bytes


def made(cli, paths, *calls, version="3.2.0", **source):
    Path("api.json").write_text(json.dumps({"openapi": version, "paths": paths}))
    suite = suite_of([{"openapi": "api.json", **source}], {"expect": {"says": ["x"]}})
    return calls_of(cli.run(suite, "--agent", scripted(*(call("op", **c) for c in calls))).only)


@pytest.fixture
def send(cli, server, monkeypatch):
    """Makes each call of one operation, and gives the requests that arrived."""
    got = []

    def note(handler):
        body = handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
        got.append(Got(handler.command, handler.path.removeprefix("/v1"), handler.headers, body))
        handler.send_response(204)
        handler.end_headers()

    for method in ("POST", "QUERY", "COPY"):
        monkeypatch.setattr(server.RequestHandlerClass, f"do_{method}", note, raising=False)

    def sending(entry, *calls, path="/a", place=lambda entry: {"post": entry}, **more):
        item = place({"operationId": "op", **entry})
        made(cli, {path: item}, *calls, base_url=server.url, **more)
        return got

    return sending


def parameter(place, **more):
    return {"parameters": [{"name": "c", "in": place, "schema": {}, **more}]}


def body(media_type, properties, required=(), **more):
    schema = {"properties": properties, "required": required}
    return {"requestBody": {"content": {media_type: {"schema": schema, **more}}}}


def row(text):
    return [cell.strip() for cell in text.split("|")]


@pytest.mark.parametrize(
    ("place", "style", "explode", "expected"),
    [
        ("path", "matrix", False, ";c=blue | ;c=blue,black,brown | ;c=R,100,G,200,B,150"),
        ("path", "matrix", True, ";c=blue | ;c=blue;c=black;c=brown | ;R=100;G=200;B=150"),
        ("path", "label", False, ".blue | .blue,black,brown | .R,100,G,200,B,150"),
        ("path", "label", True, ".blue | .blue.black.brown | .R=100.G=200.B=150"),
        ("path", None, None, "blue | blue,black,brown | R,100,G,200,B,150"),
        ("path", "simple", True, "blue | blue,black,brown | R=100,G=200,B=150"),
        ("header", None, None, "blue | blue,black,brown | R,100,G,200,B,150"),
        ("header", None, True, "blue | blue,black,brown | R=100,G=200,B=150"),
        ("query", "form", False, "c=blue | c=blue,black,brown | c=R,100,G,200,B,150"),
        ("query", None, None, "c=blue | c=blue&c=black&c=brown | R=100&G=200&B=150"),
        (
            "query",
            "spaceDelimited",
            None,
            "c=blue | c=blue%20black%20brown | c=R%20100%20G%20200%20B%20150",
        ),
        (
            "query",
            "pipeDelimited",
            None,
            "c=blue | c=blue%7Cblack%7Cbrown | c=R%7C100%7CG%7C200%7CB%7C150",
        ),
        (
            "query",
            "deepObject",
            False,
            "c=blue | c=blue&c=black&c=brown | c%5BR%5D=100&c%5BG%5D=200&c%5BB%5D=150",
        ),
        ("cookie", None, False, "c=blue | c=blue,black,brown | c=R,100,G,200,B,150"),
        ("cookie", "cookie", None, "c=blue | c=blue; c=black; c=brown | R=100; G=200; B=150"),
    ],
)
def test_the_table_of_styles(send, place, style, explode, expected):
    how = {k: v for k, v in {"style": style, "explode": explode}.items() if v is not None}
    path = "/{c}" if place == "path" else "/"
    got = send(parameter(place, **how), *({"c": value} for value in VALUES), path=path)
    header = {"header": "c", "cookie": "Cookie"}.get(place)
    assert [r.headers[header] if header else r.path.lstrip("/?") for r in got] == row(expected)


@pytest.mark.parametrize(
    ("entry", "value", "expected"),
    [
        (parameter("query", **AS_JSON), {"a": 1}, "/a?c=%7B%22a%22%3A1%7D"),
        (parameter("query", **AS_JSON), "a", "/a?c=%22a%22"),
        (parameter("query", explode=False), ["a,b", "c"], "/a?c=a%2Cb,c"),
        (parameter("query", allowReserved=True), "a/b:%20 &#%", "/a?c=a/b:%20%20%26%23%25"),
        (parameter("query"), None, "/a"),
        (parameter("querystring", content={FORM: {}}), {"a": "x y", "b": [1]}, "/a?a=x+y&b=1"),
        (parameter("querystring", **AS_JSON), [1], "/a?%5B1%5D"),
    ],
)
def test_queries(send, entry, value, expected):
    assert send(entry, {"c": value})[0].path == expected


def test_content_in_a_path_and_a_header(send):
    entry = {
        "parameters": [{"name": place, "in": place, **AS_JSON} for place in ("path", "header")]
    }
    (got,) = send(entry, {"path": [1, 2], "header": {"a": 1}}, path="/{path}")
    assert (got.path, got.headers["header"]) == ("/%5B1%2C2%5D", '{"a":1}')


def test_a_label_cannot_climb_the_path(send):
    got = send(parameter("path", style="label"), {"c": "."}, {"c": ""}, {"c": "a"}, path="/a/{c}")
    assert [request.path for request in got] == ["/a/.a"]


def test_cookies_join_the_users_own_and_cannot_replace_them(send):
    calls = [{"c": "a; session=theirs"}, {"c": {"session": "theirs", "b": "%41"}}]
    (got,) = send(parameter("cookie", style="cookie"), *calls, headers={"cookie": "session=ours"})
    assert got.headers.get_all("Cookie") == ["session=ours; b=%41"]


def test_a_forms_encoding(send):
    fields = {"deep": OBJECT, "csv": TEXTS, "each": TEXTS, "whole": OBJECT, "quoted": TEXT}
    encoding = {"deep": {"style": "deepObject"}, "csv": {"explode": False}}
    encoding["quoted"] = {"contentType": "application/json"}
    args = {"deep": {"a": 1}, "csv": ["a", "b"], "each": ["a", "b"], "whole": {}, "quoted": "a b"}
    (got,) = send(body(FORM, fields, encoding=encoding), args)
    assert got.body == b"deep%5Ba%5D=1&csv=a,b&each=a&each=b&whole=%7B%7D&quoted=%22a+b%22"


def parts(got):
    message = message_from_bytes(
        f"Content-Type: {got.headers['Content-Type']}\n\n".encode() + got.body
    )
    return [
        (
            p.get_param("name", header="content-disposition"),
            p.get_filename(),
            p.get_content_type(),
            p.get_payload(),
        )
        for p in message.get_payload()
    ]


def test_multipart_files_and_encoding(send):
    fields = {
        "doc": TEXT | {"contentMediaType": "text/csv"},
        "raw": {},
        "many": {"type": "array", "items": TEXT | {"format": "binary"}},
        "meta": OBJECT,
        "csv": TEXTS,
        "note": {"anyOf": [{"type": "null"}, TEXT]},
    }
    encoding = {"many": {"contentType": "image/*, image/svg+xml"}, "csv": {"explode": False}}
    args = {"doc": "a", "raw": "b", "many": ["c", "d"], "meta": {"e": 1}, "csv": ["f g", "h"]}
    (got,) = send(body(MULTIPART, fields, encoding=encoding), args | {"note": "i"}, version="3.1.0")
    assert parts(got) == [
        ("doc", "doc", "text/csv", "a"),
        ("raw", "raw", "application/octet-stream", "b"),
        ("many", "many", "image/svg+xml", "c"),
        ("many", "many", "image/svg+xml", "d"),
        ("meta", None, "application/json", '{"e":1}'),
        ("csv", None, "text/plain", "f g,h"),
        ("note", None, "text/plain", "i"),
    ]


def test_an_optional_body_is_whole_or_absent(cli, send):
    entry = body("application/json", {"name": TEXT, "note": TEXT}, required=["name"])
    calls = [{}, {"note": "n"}, {"name": "a"}]
    absent, whole = send(entry, *calls)
    assert (absent.body, whole.body) == (b"", b'{"name":"a"}')
    mocked = made(cli, {"/a": {"post": {"operationId": "op", **entry}}}, *calls)
    assert [each.get("refusal") for each in mocked] == [None, "invalid_arguments", None]
    assert [each["error"] is None for each in mocked] == [True, False, True]
    entry["requestBody"]["required"] = True
    assert len(send(entry, {})) == 2


@pytest.mark.parametrize(
    ("place", "method", "writes"),
    [
        (lambda entry: {"query": entry}, "QUERY", False),
        (lambda entry: {"additionalOperations": {"COPY": entry}}, "COPY", True),
    ],
)
def test_the_methods_of_3_2(cli, send, place, method, writes):
    entry = body("application/json", {"q": TEXT})
    (got,) = send(entry, {"q": "a"}, place=place)
    assert (got.method, got.body) == (method, b'{"q":"a"}')
    (mocked,) = made(cli, {"/a": place({"operationId": "op", **entry})}, {"q": "a"})
    assert (mocked["error"], mocked.get("writes", False)) == (None, writes)


def test_a_whole_number_has_no_point(send):
    assert send(parameter("query"), {"c": 3.0})[0].path == "/a?c=3"


def test_an_object_is_not_passed_off_as_xml(cli, server):
    entry = {"operationId": "op", **body("application/xml", {"v": {"type": "string"}})}
    (made_call,) = made(cli, {"/a": {"post": entry}}, {"v": "1"}, base_url=server.url)
    assert ("cannot write an object as XML" in made_call["error"], server.requests) == (True, [])
