import asyncio
import gzip
import json
import sys
from pathlib import Path

import pytest
from support.databases import database
from support.model_server import call
from support.outside import calls_of, scripted, suite_of

from misstep.benchmarks.vakra.table_operations import VakraOperations
from misstep.core.errors import EpisodeError, ToolError
from misstep.core.schema import SchemaValidator
from misstep.core.settings import Settings
from misstep.retrieval.embeddings import RemoteEmbedder
from misstep.retrieval.search import split_steps
from misstep.worlds.mcp import connection
from misstep.worlds.sql import database as sql_database
from misstep.worlds.sql.database import column_of
from misstep.worlds.sql.operations import TableOperations

GET = {"operationId": "get", "responses": {"200": {}}}
SAYS = {"expect": {"says": ["x"]}}
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT %s FROM n"
ENDLESS_PAGES = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        opening = {"capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
        reply = {
            "initialize": {"result": {"protocolVersion": "2025-06-18", **opening}},
            "tools/list": {"result": {"tools": [], "nextCursor": str(request["id"])}},
        }.get(request["method"], {"error": {"code": -32601, "message": "no such method"}})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""
LONG_RESULT = ENDLESS_PAGES.replace(
    """"tools/list": {"result": {"tools": [], "nextCursor": str(request["id"])}},""",
    """"tools/list": {"result": {"tools": [{"name": "get", "inputSchema": {"type": "object"}}]}},
            "tools/call": {"result": {"content": [{"type": "text", "text": "x" * 2**24}]}},""",
)


def spec(paths, **source):
    Path("api.json").write_text(json.dumps({"openapi": "3.0.0", "paths": paths}))
    return suite_of([{"openapi": "api.json", **source}], SAYS)


def last_call(cli, suite, *steps):
    return calls_of(cli.run(suite, "--agent", scripted(*steps)).only)[-1]


def error_of(cli, suite, step):
    """Why the episode that makes this call is `errored`."""
    episode = cli.run(suite, "--agent", scripted(step)).only
    assert episode["outcome"] == "errored"
    return episode["error"]


def test_the_size_of_a_spec(cli):
    Path("api.json.gz").write_bytes(gzip.compress(b" " * 10_000_000) * 400)
    assert "64 MB" in cli.refused("tools", suite_of([{"openapi": "api.json.gz"}], SAYS))


def test_the_operations_of_a_spec(cli):
    paths = {f"/{number}": {"get": GET} for number in range(10_001)}
    assert "10,000 operations" in cli.refused("tools", spec(paths))


def test_the_files_of_a_spec(cli):
    for number in range(2001):
        Path(f"{number}.json").write_text(json.dumps({"$ref": f"{number + 1}.json"}))
    assert "2,000 files" in cli.refused("tools", spec({"/a": {"$ref": "0.json"}}))


def test_a_chain_of_references(cli):
    paths = {"/a": {"$ref": "#/paths/~1b/x-0"}, "/ring": {"$ref": "#/paths/~1ring"}}
    links = {f"x-{n}": {"$ref": f"#/paths/~1b/x-{n + 1}"} for n in range(100)}
    paths["/b"] = links | {"x-100": {"get": GET}}
    assert len(cli("tools", spec(paths), "--json").json["tools"]) == 1


@pytest.mark.parametrize("kind", ["mcp", "openapi"])
@pytest.mark.parametrize(("levels", "outcome"), [(3, "failed"), (40, "errored")])
def test_references_that_double(cli, kind, levels, outcome):
    doubling = {f"a{n}": {"allOf": [{"$ref": f"#/$defs/a{n + 1}"}] * 2} for n in range(levels)}
    definitions = {"$defs": doubling | {f"a{levels}": {"type": "string"}}}
    field = {"name": "x", "in": "query", "schema": {"$ref": "#/$defs/a0"}}
    tool = {"name": "get", "inputSchema": {"properties": {"x": field["schema"]}, **definitions}}
    api = {"openapi": "3.1.0", "paths": {"/a": {"get": GET | {"parameters": [field]}}}}
    Path("spec.json").write_text(json.dumps([tool] if kind == "mcp" else api | definitions))
    suite = suite_of([{kind: "spec.json"}], SAYS)
    episode = cli.run(suite, "--agent", scripted(call("get", x=1))).only
    was_refused = calls_of(episode)[-1].get("refusal") == "invalid_arguments"
    assert (episode["outcome"], was_refused) == (outcome, outcome == "failed")


def test_a_recursive_schema_that_doubles_with_the_arguments():
    branch = {"type": "object", "properties": {"next": {"$ref": "#"}}}
    validator, args = SchemaValidator({"anyOf": [branch, branch]}), {"next": {"next": 1}}
    assert validator.problem(args)
    for _ in range(40):
        args = {"next": args}
    with pytest.raises(EpisodeError, match="steps"):
        validator.problem(args)


@pytest.mark.parametrize(
    ("reference", "mark"),
    [("#/$defs/row", {}), ("#row", {"$anchor": "row"}), ("urn:row", {"$id": "urn:row"})],
)
def test_long_arguments_are_checked_through_any_reference(reference, mark):
    schema = {"properties": {"rows": {"items": {"$ref": reference}}}}
    validator = SchemaValidator(schema | {"$defs": {"row": {"type": "integer", **mark}}})
    assert validator.problem({"rows": [1] * 30_000}) is None
    assert validator.problem({"rows": [1] * 30_000 + ["x"]}).startswith("rows.30000")


@pytest.mark.parametrize("wrap", [lambda s: s, lambda s: {"anyOf": [s, {"type": "null"}]}])
def test_a_schemas_pattern_that_never_ends(wrap):
    validator = SchemaValidator({"properties": {"x": wrap({"pattern": r"^(a|aa)+\1$"})}})
    with pytest.raises(EpisodeError, match="backtracks"):
        validator.problem({"x": "a" * 60 + "!"})


def test_an_operations_description(cli):
    suite = spec({"/a": {"get": GET | {"description": "x" * 10**6}}})
    assert len(cli("tools", suite, "--json").json["tools"][0]["description"]) == 1024


def test_the_rows_of_a_mock(cli):
    assert "1000" in cli.refused("tools", spec({"/a": {"get": GET}}, rows=1001)).replace(",", "")


def test_a_live_services_response(cli, server):
    server.respond = lambda _: b" " * (2**24 + 1)
    posting = GET | {"requestBody": {"content": {"application/json": {"schema": {}}}}}
    suite = spec({"/a": {"post": posting}}, base_url=server.url)
    assert "over 16 MB" in last_call(cli, suite, call("get", body={}))["error"]


def test_an_mcp_servers_pages(cli):
    suite = suite_of([{"mcp": [sys.executable, "-c", ENDLESS_PAGES]}], SAYS)
    assert "1,000 pages" in cli.refused("tools", suite)


def test_an_mcp_servers_result(cli):
    suite = suite_of([{"mcp": [sys.executable, "-c", LONG_RESULT]}], SAYS)
    assert "over 16 MB" in error_of(cli, suite, call("get"))


def test_an_mcp_servers_start(cli, monkeypatch):
    monkeypatch.setattr(connection, "MAX_START_SECONDS", 0.2)
    suite = suite_of([{"mcp": [sys.executable, "-c", "import sys; sys.stdin.read()"]}], SAYS)
    assert "no reply in 0.2 s" in cli.refused("tools", suite)


def sqlite_suite(sql="SELECT 1", **options):
    database("d.sqlite", "CREATE TABLE t (a TEXT)", t=[(f"row {n}",) for n in range(100)])
    endpoints = {"query": {"description": "A query.", "sql": sql}}
    return suite_of([{"sqlite": "d.sqlite", "endpoints": endpoints, **options}], SAYS)


def test_the_time_of_a_query(cli):
    suite = sqlite_suite(ENDLESS % "count(*)", timeout=0.05)
    assert "time limit" in last_call(cli, suite, call("query"))["error"]


def test_the_rows_of_a_reply(cli):
    result = last_call(cli, sqlite_suite(ENDLESS % "i"), call("query"))["result"]
    assert len(json.loads(result)["rows"]) == 1000


def test_the_time_to_load_a_table(cli, monkeypatch):
    monkeypatch.setattr(sql_database, "MAX_LOAD_SECONDS", 0.05)
    suite = sqlite_suite(timeout=0.05)
    database("d.sqlite", f"CREATE VIEW v AS {ENDLESS % 'count(*)'}")
    assert "time limit" in error_of(cli, suite, call("get_data", table="v"))


def test_the_cells_of_a_table(cli, monkeypatch):
    monkeypatch.setattr(sql_database, "MAX_CELLS", 50)
    assert "more than 50 cells" in error_of(cli, sqlite_suite(), call("get_data", table="t"))


@pytest.mark.parametrize(
    ("operations", "pattern", "how"),
    [(TableOperations, "%a" * 1001, "like"), (VakraOperations, "((a{60}){60}){60}", "contains")],
)
def test_a_filters_pattern(operations, pattern, how):
    with pytest.raises(ToolError, match="too large"):
        operations(1).filter({"text": column_of(["a"])}, "text", pattern, how)


def test_the_steps_of_a_request():
    assert len(split_steps(" ".join(f"Do step {n}." for n in range(10**5)))) == 200


def test_a_text_to_embed(server):
    server.respond = lambda _: {"data": [{"index": 0, "embedding": [1.0]}]}
    embedder = RemoteEmbedder("e", server.url, Settings())
    asyncio.run(embedder.embed(["x" * 10**6]))
    assert server.requests[0].body["input"] == ["x" * 8000]
