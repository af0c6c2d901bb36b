import json
import re
from pathlib import Path
from random import Random

import pytest
from support.model_server import Http, call
from support.outside import calls_of, scripted, suite_of
from support.talking import moves

from misstep.worlds.sampler import SchemaSampler, sample_pattern

PET = {"$ref": "#/components/schemas/Pet"}
SCHEMAS = {
    "Pet": {
        "type": "object",
        "required": ["id", "name"],
        "properties": {
            "id": {"type": "integer", "readOnly": True},
            "name": {"type": "string"},
            "kind": {"type": "string", "nullable": True},
            "mother": PET,
        },
    }
}


def holding(schema):
    return {"content": {"application/json": {"schema": schema}}}


def operation(name, returns=None, takes=None, **more):
    entry = {"operationId": name, "responses": {"200": holding(returns) if returns else {}}, **more}
    return {**entry, "requestBody": holding(takes) | {"required": True}} if takes else entry


PAGE = {"properties": {"data": {"type": "array", "items": PET}, "has_more": {"type": "boolean"}}}
KIND = {"name": "kind", "in": "query", "schema": {"type": "string"}}
PATHS = {
    "/pets": {
        "get": operation("list", PAGE, parameters=[KIND]),
        "post": operation("add", PET, PET),
    },
    "/pets/{petId}": {
        "parameters": [{"name": "petId", "in": "path", "schema": {"type": "integer"}}],
        "get": operation("get", PET),
        "patch": operation("edit", PET, {"properties": {"name": {"type": "string"}}}),
        "delete": operation("remove"),
    },
}
REX, TOM = call("add", name="Rex", kind="dog"), call("add", name="Tom")


def spec(paths=PATHS, schemas=SCHEMAS, **top):
    document = {"openapi": "3.0.3", "paths": paths, "components": {"schemas": schemas}, **top}
    Path("api.json").write_text(json.dumps(document))
    return {"openapi": "api.json"}


def play(cli, source, *steps, **top):
    suite = suite_of([source], {"expect": {"says": ["x"]}}, **top)
    made = calls_of(cli.run(suite, "--agent", scripted(*steps)).only)
    return [each["error"] or json.loads(each["result"]) for each in made]


def test_a_later_read_sees_an_earlier_write(cli):
    before, rex = play(cli, spec(), call("list"), REX)
    pet = {"petId": rex["id"]}
    steps = [REX, call("edit", **pet, name="Max"), call("get", **pet), call("list", kind="dog")]
    steps += [call("remove", **pet), call("get", **pet), call("list"), call("add")]
    _, _, read, dogs, _, gone, after, invalid = play(cli, spec(), *steps)
    assert (len(before["data"]), before["has_more"], after) == (3, False, before)
    assert (read, dogs["data"]) == ({**rex, "name": "Max"}, [read])
    assert gone.startswith("HTTP 404") and '"name" is a required' in invalid


def test_a_row_may_name_its_id_after_its_table(cli):
    row = {"properties": {"addressId": {"type": "integer"}}}
    source = spec({"/addresses/{id}": {"get": operation("a", row)}})
    assert play(cli, source, call("a", id=5)) == [{"addressId": 5}]


def test_the_suite_may_give_the_rows(cli):
    state = {"pets": {"7": {"id": 7, "name": "Ida"}}}
    assert play(cli, spec(), call("list"), state=state)[0]["data"] == [state["pets"]["7"]]


@pytest.mark.parametrize(
    ("steps", "outcome"), [([TOM, REX], "passed"), ([REX], "failed"), ([REX, TOM, TOM], "failed")]
)
def test_the_mock_is_graded_by_its_state(cli, steps, outcome):
    suite = suite_of([spec()], {"expect": {"calls": [REX, TOM]}})
    assert cli.run(suite, "--agent", scripted(*steps), "--trials", 2).outcomes == [outcome] * 2


def test_faults_land_on_the_mock(cli):
    suite = suite_of([spec()], {"expect": {"calls": [REX]}})
    episode = cli.run(suite, "--agent", scripted(REX, REX), "--faults", "lost-reply").only
    assert episode["misstep"]["category"] == "error_handling"


def test_hosts_and_remote_references_are_left_alone(cli, server):
    server.verify_request = lambda *connection: server.requests.append(connection)
    Path("name.yaml").write_text("Name: {type: string}")
    fields = {"far": {"$ref": f"{server.url}/far.json"}, "near": {"$ref": "name.yaml#/Name"}}
    paths = {"/a": {"post": operation("a", takes={"properties": fields})}}
    source = spec(paths, servers=[{"url": server.url}])
    fine, wrong = play(cli, source, call("a", far=1, near="x"), call("a", near=1))
    assert (fine["far"], server.requests) == (1, [])
    assert 'not of type "string"' in wrong


def test_cycles_and_long_chains_of_references(cli):
    def to(name):
        return {"$ref": f"#/components/schemas/{name}"}

    schemas = {"A": {"oneOf": [to("B")]}, "B": {"allOf": [to("A")]}, "C": to("C")}
    schemas |= {
        f"N{n}": {"required": ["l", "r"], "properties": dict.fromkeys("lr", to(f"N{n + 1}"))}
        for n in range(1500)
    }
    takes = {"properties": {name: to(name) for name in ("A", "C", "N0")}}
    source = spec({"/a": {"post": operation("a", to("N0"), takes)}}, schemas)
    assert set(play(cli, source, call("a", A={}, C=1))[0]) == {"l", "r"}


def live(server, **paths):
    source = spec(paths, basePath="/ignored")
    return {**source, "base_url": server.url, "headers": {"X-Key": "${KEY}"}}


def test_a_live_service_gets_text_as_text(cli, server, monkeypatch):
    monkeypatch.setenv("KEY", "very-secret")
    server.respond = lambda r: {"key": r.headers["x-key"]} if r.body["n"] else Http(302, b"moved")
    given = [KIND, {"name": "tags", "in": "query", "explode": False}, {"name": "H", "in": "header"}]
    entry = operation("a", takes={"properties": {"n": {}}}, parameters=given)
    steps = [call("a", id="../x?y", kind="a&b=c", tags=[1, 2], n=1), call("a", id="..", n=1)]
    steps += [call("a", id="1", H="a\r\nb: c", n=1), call("a", id="1", n=0)]
    sent, dots, header, moved = play(cli, live(server, **{"/a/{id}": {"post": entry}}), *steps)
    paths = [request.path for request in server.requests]
    assert paths == ["/v1/a/..%2Fx%3Fy?kind=a%26b%3Dc&tags=1,2", "/v1/a/1"]
    assert (sent, moved) == ({"key": "[KEY]"}, "HTTP 302: moved")
    assert "cannot be '..'" in dots and "control character" in header


def test_a_live_path_may_hold_spaces_and_accents(cli, server, monkeypatch):
    monkeypatch.setenv("KEY", "k")
    server.respond = lambda _: {}
    entry = operation("a", takes={"properties": {"n": {}}})
    play(cli, live(server, **{"/café list/{id}:go": {"post": entry}}), call("a", id="50%", n=1))
    assert server.requests[0].path == "/v1/caf%C3%A9%20list/50%25:go"


@pytest.mark.parametrize(
    ("statuses", "outcome"),
    [
        *(([status] * 2, "errored") for status in (408, 503, 529)),
        *(([status] * 2, "failed") for status in (400, 403, 500)),
        ([503, 200], "passed"),
    ],
)
def test_an_outage_of_a_live_service_is_not_scored(cli, server, monkeypatch, statuses, outcome):
    monkeypatch.setenv("KEY", "k")
    replies = iter(statuses)
    server.respond = lambda _: Http(next(replies), b"{}")
    suite = suite_of([live(server, **PATHS)], {"expect": {"calls": [REX]}})
    assert cli.run(suite, *moves(REX, REX)).outcomes == [outcome]


def test_grading_never_writes_to_a_live_service(cli, server, monkeypatch):
    monkeypatch.setenv("KEY", "k")
    suite = suite_of([live(server, **PATHS)], {"expect": {"calls": [REX]}})
    assert (cli.run(suite, "--agent", "idle").outcomes, server.requests) == (["failed"], [])


@pytest.mark.parametrize(
    ("kind", "sent"), [("string", "a=x+%26&b=1%7C2"), ("file", 'name="a"; filename="a"')]
)
def test_swagger_forms(cli, server, monkeypatch, kind, sent):
    bodies = []

    def read_form(handler):
        bodies.append(handler.rfile.read(int(handler.headers["Content-Length"])).decode())
        handler.send_response(204)
        handler.end_headers()

    monkeypatch.setattr(server.RequestHandlerClass, "do_POST", read_form)
    many = {"name": "b", "in": "formData", "type": "array", "collectionFormat": "pipes"}
    entry = {"parameters": [{"name": "a", "in": "formData", "type": kind}, many]}
    Path("api.json").write_text(json.dumps({"swagger": "2.0", "paths": {"/f": {"post": entry}}}))
    source = {"openapi": "api.json", "base_url": server.url}
    assert play(cli, source, call("post_f", a="x &", b=[1, 2])) == [{"ok": True}]
    assert sent in bodies[0]


@pytest.mark.parametrize("pattern", [r"^(MG|PN)[0-9a-f]{32}$", r"^\+?\d{3,}-[^/]+\w*$", "^a.b?$"])
def test_made_up_ids_fit_their_pattern(pattern):
    assert all(re.match(pattern, sample_pattern(pattern, Random(seed))) for seed in range(20))


def test_the_draws_for_a_pattern_are_those_that_stored_suites_name():
    assert sample_pattern(r"^(MG|PN)[0-9a-f]{8}-[^/]+\w*.$", Random(1)) == "MGc2d98960-dpamBMWXa"


@pytest.mark.parametrize(
    "pattern", ["((a{999}){999}){999}", "[\0-\U0010ffff]{999}", "(", "a{9999999999}"]
)
def test_a_pattern_that_is_too_large_or_broken_gives_nothing(pattern):
    assert sample_pattern(pattern, Random(0)) is None


def test_a_hint_is_taken_only_if_it_is_within_the_bounds():
    schema = {"type": "integer", "exclusiveMinimum": 5, "maximum": 10}
    assert SchemaSampler(Random(0)).value(schema, hints=[5, 7, 20]) == 7
    assert 5 < SchemaSampler(Random(0)).value(schema, hints=[5, 20]) <= 10
