"""Capabilities 2 to 4 in process, on stand-in source files in upstream's form."""

import asyncio
import hashlib
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support.mirror import mirror
from support.model_server import call, script
from support.vakra import gold, item, publish, write

from misstep.benchmarks.download import RemoteFile
from misstep.benchmarks.vakra import data, rest
from misstep.benchmarks.vakra.endpoints import APP_FILE, ROUTES_FOLDER
from misstep.benchmarks.vakra.in_process import UpstreamCopy
from misstep.core.errors import EpisodeError, InputError
from misstep.core.settings import Settings

FILMS = """
    CREATE TABLE film (title, director, year, poster);
    INSERT INTO film VALUES ('Night Ferry', 'Ines Vale', 1994, x'6f6b'),
        ('Été', 'Ines Vale', 2001, x'ff'), ('Salt', NULL, 2001, CAST(x'ff' AS TEXT));
"""
CHROMA = """
    CREATE TABLE collections (id, name);
    CREATE TABLE segments (id, collection);
    CREATE TABLE embeddings (id, segment_id, embedding_id);
    CREATE TABLE embedding_metadata (id, key, string_value, bool_value);
    INSERT INTO collections VALUES (1, 'films'), (2, 'boats'), (3, 'bees');
    INSERT INTO segments VALUES (10, 1), (20, 2), (30, 3);
    INSERT INTO embeddings VALUES (1, 10, 'salt_0'), (2, 10, 'vale_1'), (3, 30, 'hive_0');
    INSERT INTO embedding_metadata VALUES (1, 'chroma:document', 'Salt is a film.', NULL),
        (2, 'chroma:document', 'Ines Vale was born in Brinewick.', NULL),
        (2, 'doc_id', 'vale', NULL), (2, 'from_clapnq', NULL, 1),
        (3, 'chroma:document', 'Ines Vale keeps bees.', NULL);
"""
TITLE = 'title: str = Query(..., description="A title")'
YEAR = "year: int = Query(...)"
BY_TITLE = '"SELECT director, year FROM film WHERE title LIKE ?", (title,)'
BY_YEAR = '"SELECT title, director FROM film WHERE year = ?", (year,)'
DIRECTOR = gold("get_it", title="Night Ferry")
BORN = "Ines Vale was born in Brinewick."


def route(
    name="it",
    parameters=TITLE,
    query=BY_TITLE,
    reply='{"it": found[0]}',
    fetch="fetchone",
    before="",
    after="",
    domain="films",
):
    return f"""
@app.get("/v1/{domain}/{name}", operation_id="get_{name}", summary="About {name}.")
async def handler({parameters}):
    {before}
    cursor.execute({query})
    found = cursor.{fetch}()
    if not found:
        return {{"it": []}}
    {after}
    return {reply}
"""


def put(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def database(name, statements):
    if not (path := Path("data", name)).exists():
        path.parent.mkdir(parents=True)
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(f"PRAGMA synchronous = OFF; {statements}")


def checkout(*routes, domain="films", mounted=("films",)):
    opening = (
        '"""A stand-in."""\nimport sqlite3\napp = APIRouter()\ntry:\n'
        f"    conn = sqlite3.connect('db/{domain}/{domain}.sqlite')\n    cursor = conn.cursor()\n"
        "except OSError:\n    pass\napi_calls = []\n"
    )
    put(f"{ROUTES_FOLDER}{domain}.py", opening + "".join(routes))
    put(APP_FILE, "app = 1\n" + "".join(f"app.include_router({name}.app)\n" for name in mounted))
    put(data.DECOYS_FILE, json.dumps({"films": ["boats", "films"]}))
    put(data.DESCRIPTIONS_FILE, json.dumps({"films": {"description": "On films."}}))
    database(f"databases/{domain}/{domain}.sqlite", FILMS)
    database("indexed_documents/chroma.sqlite3", CHROMA)
    Path("data/train").mkdir(exist_ok=True)


def served(capability=2):
    return UpstreamCopy(Settings(data=".")).tools(capability, "films")


def ask(tool="get_it", capability=2, **args):
    return asyncio.run(served(capability).call(tool, args))


def test_an_endpoint_has_upstreams_schema_and_its_reply_to_the_byte():
    checkout(route(parameters=f"{TITLE}, top: float = Query(1)", reply='{"it": [title, top]}'))
    (spec,) = served().tools.values()
    assert (spec.name, spec.description) == ("get_it", "About it.")
    assert spec.parameters == {
        "type": "object",
        "properties": {
            "title": {"type": "string", "description": "A title"},
            "top": {"type": "number", "description": ""},
        },
        "required": ["title"],
    }
    assert ask(title="Été", top=2).text == '{\n  "it": [\n    "\\u00c9t\\u00e9",\n    2.0\n  ]\n}'
    assert ask(title="Salt", unasked=0).value == {"it": ["Salt", 1]}
    assert ask(title="' OR 1 --").text == '{\n  "it": []\n}'


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("found", [["Été", "Ines Vale"], ["Salt", None]]),
        ("[{'t': row[0]} for row in found[1:]]", [{"t": "Salt"}]),
        ("[row[-1] for row in found if row[1] is not None]", ["Ines Vale"]),
        ("[[n + 1, row[0]] for n, row in enumerate(found)]", [[1, "Été"], [2, "Salt"]]),
        ("[row[1] if row[1] is not None else 0 for row in found]", ["Ines Vale", 0]),
        ("[f'{year}: ' + first]", ["2001: Été"]),
    ],
)
def test_rows_are_arranged_as_the_source_says(reply, expected):
    checkout(route("it", YEAR, BY_YEAR, reply, "fetchall", after="first = found[0][0]"))
    assert ask(year=2001.0).value == expected


def test_arguments_are_arranged_as_the_source_says():
    query = '"SELECT count(*) FROM film WHERE year IN (?, ?) AND title LIKE ?", (*years, "%" + end)'
    parameters = "both: str = Query(...), end: str = Query(...)"
    checkout(route("it", parameters, query, before="years = [int(y) for y in both.split(',')]"))
    assert ask(both="1994,2001", end="y").value == {"it": 1}
    assert all("500" in ask(both=both, end="y").error for both in ("1994", "a,b"))


@pytest.mark.parametrize(
    ("args", "problem"),
    [
        ({"year": "x"}, "'title' is a required property"),
        ({"title": None, "year": 1}, "None is not of type 'string'"),
        ({"title": 1, "year": "1"}, "'1' is not of type 'integer'"),
        ({"title": "", "year": 1.5}, "1.5 is not of type 'integer'"),
        ({"title": "", "year": True}, "True is not of type 'integer'"),
    ],
)
def test_bad_arguments_are_refused_in_upstreams_words(args, problem):
    checkout(route(parameters=f"{TITLE}, {YEAR}"))
    response = ask(**args)
    assert response.text == f"Input validation error: {problem}"
    assert response.refusal == "invalid_arguments"


def test_failures_are_in_upstreams_words():
    poster = route("poster", query='"SELECT poster FROM film WHERE title = ?", (title,)')
    checkout(route("it", YEAR, BY_YEAR), poster, route("bad", "", '"DELETE FROM film"'))
    assert ask("get_bad").error == (
        "Error calling API: Server error '500 Internal Server Error' for url "
        "'http://localhost:8000/v1/films/bad'\nFor more information check: "
        "https://developer.mozilla.org/en-US/docs/Web/HTTP/Status/500"
    )
    assert "'422 Unprocessable Entity'" in ask(year=1e22).error
    assert "/it?year=1e%2B22'" in ask(year=1e22).error
    assert "'500 " in ask(year=10**30).error
    assert ask("get_poster", title="Night Ferry").value == {"it": "ok"}
    assert all("'500 " in ask("get_poster", title=title).error for title in ("Été", "Salt"))
    assert [ask("x", n).text for n in (2, 4)] == ["Tool x not found", "Tool 'x' not found"]


def test_a_slow_query_a_huge_reply_and_a_damaged_file_are_not_the_agents_doing(monkeypatch):
    endless = '"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT max(i) FROM n"'
    checkout(route(), route("slow", "", endless))
    with monkeypatch.context() as patched, pytest.raises(EpisodeError, match="time limit"):
        patched.setattr(rest, "MAX_QUERY_SECONDS", 0.05)
        ask("get_slow")
    with monkeypatch.context() as patched, pytest.raises(EpisodeError, match="reply is over"):
        patched.setattr(rest, "MAX_REPLY_BYTES", 5)
        ask(title="Salt")
    path = Path("data/databases/films/films.sqlite")
    path.write_bytes(path.read_bytes()[:4096] + b"\7" * 4096)
    with pytest.raises(EpisodeError, match="malformed"):
        ask(title="Salt")


@pytest.mark.parametrize(
    ("source", "is_offered"),
    [
        (route(reply="open('ran', 'w')"), True),
        (route(reply="found.__class__"), True),
        (route(reply="{**found}"), True),
        (route(reply="unknown"), True),
        (route(reply="f'{title!r}'"), True),
        (route(reply="[a for a, b, c in found]"), True),
        (route(reply="int(title)", before="int = title"), True),
        (route(query='"SELECT " + title'), True),
        (route(fetch="fetchmany"), True),
        (route(after="found.sort()"), True),
        (route() + "conn.row_factory = open('ran', 'w')", True),
        (route(parameters="title: list = Query(...)"), False),
        (route(parameters="title: str = Query(..., alias='t')"), False),
        (route(parameters="title"), False),
        (route().replace("app.get", "app.post"), False),
        (route().replace("/films/it", "/films/{title}"), False),
        (route().replace(")):", ")) -> int:"), False),
    ],
)
def test_any_other_form_is_reported_and_never_run(source, is_offered):
    checkout(source)
    tools = served()
    (problem,) = tools.problems.values()
    assert "films.py, line " in problem
    assert ("get_it" in tools.tools, Path("ran").exists()) == (is_offered, False)


def test_a_task_that_cannot_be_served_is_errored_and_the_rest_are_graded(cli, server):
    checkout(route(), route("odd", reply="sorted(found)"))
    right = script(call("get_it", title="Night Ferry"), "Ines Vale")
    write(
        3,
        item("right", right, [["Ines Vale"]], DIRECTOR),
        item("wrong", script("Nobody."), [["Ines Vale"]], DIRECTOR),
        item("needs", right, [["x"]], gold("get_odd", title="Salt")),
        item("calls", script(call("get_odd", title="Salt"), "x"), [["Ines Vale"]], DIRECTOR),
        item("absent", right, [["x"]], gold("get_newer")),
    )
    write(3, item("bpo", right, [["x"]], DIRECTOR), domain="unmounted")
    run = cli.run("vakra/3", "--data", "data", *server.flags)
    assert run.outcomes == ["passed", "failed", *["errored"] * 4]
    errors = [episode["error"] for episode in run.episodes[2:]]
    words = ["sorted(found)", "called get_odd", "needs get_newer", "no endpoint of unmounted"]
    assert all(word in error for word, error in zip(words, errors, strict=True))
    assert "source: get_odd." in json.dumps(run.summary)


def test_a_submission_is_replayed_in_process(cli):
    checkout(route())
    write(2, item("u", "Who?", [["Ines Vale"]], DIRECTOR))
    run = cli.run("vakra/2", "--data", ".", "--agent", "reference")
    put("capability_2_mine/films.json", cli("export", run.path, "--format", "vakra").out)
    graded = cli.run("capability_2_mine", "--data", ".", command="grade").only
    assert (graded["outcome"], graded["metrics"]["vakra.exact_match"]) == ("passed", 1)


def test_a_domain_gets_the_endpoints_that_share_its_prefix_but_keeps_its_own():
    others = [route(name, reply="'other'", domain="films_2") for name in ("it", "more")]
    checkout(*others, domain="films_2")
    checkout(route("unmounted", domain="films_3"), domain="films_3")
    checkout(route(), mounted=["films_2", "films", "boats"])
    assert list(served().tools) == ["get_it", "get_more"]
    assert [ask(tool, title="Été").value for tool in served().tools] == [
        {"it": "Ines Vale"},
        "other",
    ]


def test_documents_come_from_the_domains_collection_in_upstreams_form():
    checkout(route())
    tools = served(4).tools
    assert list(tools) == ["get_it", "query_boats", "query_films"]
    assert tools["query_films"].description == "On films."
    best, other = ask("query_films", 4, question="Where was Vale born?").value["results"]
    metadata = {"doc_id": "vale", "from_clapnq": True}
    assert best == {"id": "vale_1", "text": BORN, "distance": 0, "metadata": metadata}
    assert other["distance"] == 1
    assert len(ask("query_films", 4, question="", n_results=1).value["results"]) == 1
    assert "8001/films/query" in ask("query_films", 4, question="", n_results=0).error
    assert ask("query_boats", 4, question="Vale").value == {"results": []}


def test_a_task_whose_chunks_our_retrieval_misses_is_errored(cli):
    checkout(route())
    search = gold("retriever_clapnq_films", query="Ines Vale")
    write(
        4,
        item("found", "Born where?", "Brinewick", search, responses=[[{"text": BORN}]]),
        item("missed", "Born where?", "Brinewick", search, responses=[[{"text": "Elsewhere."}]]),
        item("refused", "Who?", "I can not answer."),
    )
    run = cli.run("vakra/4", "--data", ".", "--agent", "reference")
    assert run.outcomes == ["passed", "errored", "passed"]
    assert "BM25" in json.dumps(run.summary)


@pytest.mark.parametrize(
    ("file", "text", "words"),
    [
        (f"{ROUTES_FOLDER}films.py", "def (", "films.py is not Python"),
        (APP_FILE, "", "mounts no endpoints"),
        (APP_FILE, None, "misstep fetch vakra -o domain=films"),
        ("data/indexed_documents/chroma.sqlite3", None, "-o documents=true"),
    ],
)
def test_a_missing_or_broken_file_is_named(file, text, words):
    checkout(route())
    Path(file).unlink() if text is None else put(file, text)
    with pytest.raises(InputError, match=words):
        served(4)


def test_another_database_is_not_taken_for_the_documents():
    database("indexed_documents/chroma.sqlite3", FILMS)
    checkout(route())
    with pytest.raises(InputError, match="cannot be read as a Chroma store"):
        served(4)


def test_fetch_gets_the_source_without_the_token_and_reports_what_it_derived(cli, monkeypatch):
    checkout(route(), route("odd", reply="sorted(found)"))
    for capability in 2, 4:
        write(capability, item("u", "Who?", [["Ines Vale"]], DIRECTOR))
    source = {path.as_posix(): path.read_bytes() for path in Path("environment").rglob("*.*")}
    pinned = [RemoteFile(p, len(b), hashlib.sha256(b).hexdigest()) for p, b in source.items()]
    monkeypatch.setattr(data, "SOURCE_FILES", pinned)
    monkeypatch.setenv("HF_TOKEN", "secret")
    with mirror(monkeypatch) as host:
        publish(host)
        for path, content in source.items():
            host.put(data.SOURCE_URL + path, content)
        fetched = cli("fetch", "vakra", "-o", "domain=films")
        assert "Derived 1 of 2 endpoints.\n  Not get_odd: " in fetched.err
        assert {token for path, token in host.requests if "/environment/" in path} == {None}
        asked = len(host.requests)
        assert cli.run("vakra/2", "--agent", "reference").outcomes == ["passed"]
        assert len(host.requests) == asked
        assert not any("chroma" in path for path, _ in host.requests)
        assert cli.run("vakra/4", "--agent", "reference").outcomes == ["passed"]
