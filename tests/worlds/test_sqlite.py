"""`{sqlite: FILE}` in a suite file, and the corrected table tools."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support.databases import database
from support.model_server import call

from misstep.benchmarks.vakra.table_operations import VakraOperations
from misstep.core.errors import ToolError
from misstep.worlds.sql.database import QueryFailed, SqliteDatabase, TableCache, column_of
from misstep.worlds.sql.operations import TableOperations

ODD = 'odd "table"; --'
SCHEMA = """
CREATE TABLE "odd ""table""; --" ("select" INTEGER, "naïve name" TEXT, photo BLOB, day TEXT);
INSERT INTO "odd ""table""; --" VALUES (3, 'O''Hara', x'00ff', '2021-03-04'),
    (4, NULL, NULL, 'soon'), (NULL, CAST(x'41ff' AS TEXT), NULL, NULL), (4, 'a.c', NULL, NULL);
CREATE VIEW fours AS SELECT "select" AS n FROM "odd ""table""; --" WHERE n = 4;
CREATE VIEW broken AS SELECT * FROM gone;
"""
BY_NAME = {
    "description": "By name.",
    "sql": 'SELECT "select", photo FROM "odd ""table""; --" WHERE "naïve name" = :name',
    "parameters": {"name": "string"},
}
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"
FIRST = "retrieved_data_1"


def write_suite(*steps, **options):
    if not Path("odd.sqlite").exists():
        database("odd.sqlite", SCHEMA)
    task = {"prompt": "Look.", "expect": {"calls": list(steps) or [], "says": ["never said"]}}
    suite = {"tools": [{"sqlite": "odd.sqlite", **options}], "tasks": [task]}
    Path("suite.json").write_text(json.dumps(suite))


@pytest.fixture
def results(cli):
    def run(*steps, **options):
        write_suite(*steps, **options)
        events = cli.run("suite.json", "--agent", "reference").only["events"]
        return [e["error"] or json.loads(e["result"]) for e in events if e["kind"] == "call"]

    return run


def on_table(tool, **args):
    return call(tool, data_label=FIRST, **args)


def test_odd_names_blobs_nulls_and_views_are_read_and_the_file_is_untouched(results):
    before = database("odd.sqlite", f"PRAGMA journal_mode = WAL; {SCHEMA}").read_bytes()
    _, rows, view, broken = results(
        call("get_data", table=ODD),
        on_table("retrieve_data", key_name=["select", "naïve name", "photo"]),
        call("get_data", table="fours"),
        call("get_data", table="broken"),
    )
    assert rows["rows"] == [
        [3, "O'Hara", "<BLOB, 2 bytes>"],
        [4, None, None],
        [None, "A\ufffd", None],
        [4, "a.c", None],
    ]
    assert (view["num_records"], "no such table" in broken) == (2, True)
    assert Path("odd.sqlite").read_bytes() == before
    assert [path.name for path in Path().glob("odd.*")] == ["odd.sqlite"]


def test_upstreams_faults_are_corrected(results):
    def kept(key, value, condition):
        return on_table("filter_data", key_name=key, value=value, condition=condition)

    def total(how, handle=FIRST):
        return call(
            "aggregate_data", data_label=handle, key_name="select", aggregation_operation=how
        )

    _, none, above, like, *figures, _, cut = results(
        call("get_data", table=ODD),
        kept("select", 3.7, "equal_to"),
        kept("select", "3.5", "less_than"),
        kept("naïve name", "o_hara", "like"),
        total("count"),
        total("sum"),
        total("count", "filtered_data_1"),
        call("Calculator", input_1=6, input_2=-3, operation="divide"),
        on_table("transform_data", key_name="day", operation_type="substring"),
        call("retrieve_data", data_label="transformed_data_1", key_name="day", distinct=True),
    )
    assert [table["num_records"] for table in (none, above, like)] == [0, 1, 1]
    assert repr(figures) == "[3, 11, 0, -2.0]"
    assert cut["rows"] == [["2021-03-04"], ["soon"], [None]]


def test_an_endpoints_values_are_bound(results):
    names = ["O'Hara", "' OR 1=1 --"]
    found, none = results(*(call("by_name", name=n) for n in names), endpoints={"by_name": BY_NAME})
    assert (found["rows"], none["rows"]) == ([[3, "<BLOB, 2 bytes>"]], [])


def test_a_query_has_a_time_limit(results):
    slow = {"slow": {"description": "Never ends.", "sql": ENDLESS}}
    assert "time limit of 0.05 s" in results(call("slow"), endpoints=slow, timeout=0.05)[0]


def test_a_pattern_has_a_time_limit_and_a_size_limit():
    table, operations = {"text": column_of(["a" * 60 + "!"])}, VakraOperations(0.05)
    with pytest.raises(TimeoutError):
        operations.filter(table, "text", "^(a|aa)+$", "contains")
    with pytest.raises(ToolError, match="too large"):
        operations.filter(table, "text", "((a{60}){60}){60}", "contains")
    assert not TableOperations(0.05).filter(table, "text", "%a" * 25 + "%b", "like")["text"].rows


@pytest.mark.parametrize(
    "sql",
    ["DELETE FROM t", "ATTACH 'other.db' AS o", "VACUUM INTO 'other.db'", "PRAGMA user_version=1"],
)
def test_nothing_but_a_query_runs(sql):
    db = SqliteDatabase(database("t.sqlite", "CREATE TABLE t (a)"))
    with pytest.raises(QueryFailed):
        db.query(sql)
    assert not Path("other.db").exists()


def test_rows_that_are_only_in_the_log_are_seen():
    with closing(sqlite3.connect("live.sqlite", isolation_level=None)) as writer:
        writer.executescript(
            "PRAGMA journal_mode=WAL; CREATE TABLE t (a); INSERT INTO t VALUES (7)"
        )
        assert SqliteDatabase(Path("live.sqlite")).query("SELECT a FROM t").rows == [(7,)]


def test_derived_tables_share_the_cells_that_were_loaded_once():
    db = SqliteDatabase(
        database("t.sqlite", "CREATE TABLE t (a, b)", t=[(n, -n) for n in range(9)])
    )
    cache, operations = TableCache(), TableOperations(1)
    table, again = (cache.get(db, "SELECT * FROM t", TableOperations.adapt) for _ in range(2))
    ordered = operations.sort(operations.filter(table, "a", 6, "greater_than"), "b", True, None)
    both = operations.concatenate(ordered, ordered)
    assert list(both["a"].values()) == [8, 7, 8, 7]
    assert both["a"].cells is table["a"].cells is again["a"].cells


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sqlite": "suite.json"}, "is not a SQLite database"),
        ({"sqlite": "nowhere.db"}, "unknown file 'nowhere.db'"),
        ({"endpoints": {"wipe": {"description": "", "sql": "DROP VIEW fours"}}}, "one SELECT"),
        ({"endpoints": {"a b": BY_NAME}}, "cannot name a tool"),
        ({"endpoints": {"e": {**BY_NAME, "parameters": {}}}}, "binding"),
        ({"endpoints": {"get_data": BY_NAME}}, "are named get_data"),
        ({"tables": {"t": "SELECT * FROM gone"}}, "no such table"),
        ({"table_tools": "sel"}, "selection"),
        ({"endpoint": {}}, "Did you mean 'endpoints'"),
    ],
)
def test_a_bad_source_is_explained(cli, options, words):
    write_suite(**options)
    assert words in cli.refused("tools", "suite.json")
