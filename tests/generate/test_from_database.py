"""`misstep generate` on small databases of our own."""

import json
import re
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from random import Random

import pytest
from support.databases import database, library, town_histories

from misstep.files.documents import read_document
from misstep.generate.database.amounts import adds_up
from misstep.generate.database.questions import (
    DatabaseSampler,
    NoSuitableData,
    answer_sampled_question,
)
from misstep.generate.database.schema import DatabaseSchema
from misstep.generate.draft import UnusableTask
from misstep.worlds.sql.database import SqliteDatabase


def tasks_in(folder):
    return read_document(Path(folder, "tasks.yaml")).data


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}


@pytest.fixture
def generate(cli):
    def run(source, *flags, out="suite"):
        result = cli("generate", source, "--out", out, "--json", *flags)
        assert result.status == 0, result.err
        assert not any("agent" in reason for reason in result.json["dropped"])
        return result.json

    return run


def test_all_four_kinds_are_passed_by_the_reference_and_by_no_empty_claim(cli, generate):
    before = library().read_bytes()
    Path("notes").mkdir()
    for town, text in town_histories().items():
        Path("notes", f"{town}.md").write_text(f"# {town}\n\n{text}")
    report = generate("library.sqlite", "--documents", "notes", "--count", 80)
    assert report["kinds"] == {"table": 20, "endpoint": 20, "hops": 20, "dialogue": 20}
    assert Path("library.sqlite").read_bytes() == before
    Path("suite").rename("moved")
    run = cli.run("moved", "--agent", "reference")
    assert set(run.outcomes) == {"passed"}
    slices = run.summary["slices"]
    assert set(slices["hops"]) == set("12345")
    assert set(slices["policy"]) == {"none", "allows", "blocks", "does not apply"}
    assert {"endpoints then documents", "documents then endpoints"} < set(slices["sources"])
    Path("claim.py").write_text("async def agent(ctx):\n    return 'Done. All is complete.'")
    assert set(cli.run("moved", "--agent", "python:claim.py:agent").outcomes) == {"failed"}
    tasks = tasks_in("moved")
    assert len({(task["prompt"], str(task.get("history"))) for task in tasks}) == 80
    offered = read_document(Path("moved/suite.yaml")).data["toolsets"]["endpoints-1"]
    assert 100 <= len(offered) <= 124


def test_the_seed_decides_the_suite(generate):
    for out, seed in (("a", 1), ("b", 1), ("c", 2)):
        generate(library(f"{out}.db").replace("same.db"), "--count", 8, "--seed", seed, out=out)
    assert contents("a") == contents("b")
    assert tasks_in("a") != tasks_in("c")


def test_only_its_own_untouched_files_are_replaced(cli, generate):
    library()
    generate("library.sqlite", "--count", 2)
    generate("library.sqlite", "--count", 1, "--kinds", "table")
    assert not Path("suite/endpoints.yaml").exists()
    with Path("suite/tasks.yaml").open("a") as file:
        file.write("# mine\n")
    before = contents("suite")
    assert "has been edited" in cli.refused("generate", "library.sqlite", "--out", "suite")
    assert "not one of its files" in cli.refused("generate", "library.sqlite", "--out", ".")
    assert contents("suite") == before


def test_a_database_without_foreign_keys_still_gives_hops(generate):
    assert generate(library(keys=False), "--count", 12)["kinds"]["hops"] == 3


def test_broken_keys_and_odd_names_and_values_still_give_tasks(generate):
    odd = ["${x}", "it's", "100%", "名前", "null", "2020-01-01", "a: b", "0x10", "no"]
    database(
        "odd.db",
        """CREATE TABLE "my orders" (id INTEGER PRIMARY KEY, "group" TEXT, "价格" REAL, pic BLOB,
               "a:b" INTEGER REFERENCES gone(id), "order" INTEGER REFERENCES "my orders"(absent));
           CREATE TABLE empty (a); CREATE VIEW bad AS SELECT * FROM gone;
           CREATE VIEW cheap AS SELECT * FROM "my orders" WHERE "价格" < 900;
           CREATE VIRTUAL TABLE words USING fts5(body);""",
        **{"my orders": [(n, odd[n % 9], n * 37.5, b"\0", n % 3, None) for n in range(40)]},
    )
    report = generate("odd.db", "--count", 40)
    assert report["tasks"] == 40
    assert any("view bad is left out" in note for note in report["notes"])


def test_units_and_years_are_said_as_such(generate):
    rows = [(f"Pine {n}", 1950 + n, 10 + n % 7, "ab"[n % 2]) for n in range(20)]
    database("wood.db", "CREATE TABLE tree (name, planted, height_m, plot)", tree=rows)
    generate("wood.db", "--count", 40, "--kinds", "endpoint")
    prompts = " ".join(task["prompt"] for task in tasks_in("suite"))
    assert "height in m" in prompts
    assert "year planted" in prompts
    assert not re.search("(average|total) (year )?planted", prompts)


def test_numbers_that_name_things_are_no_amounts():
    script = """
    CREATE TABLE land (code TEXT PRIMARY KEY, seat INT, area INT);
    CREATE TABLE town (id INTEGER PRIMARY KEY, land_code TEXT, people INT);
    CREATE TABLE visit (
        day_id INT, line INT, town INT, host INT, postcode INT, phone2 INT, contact INT, TID INT,
        row INT, booked_by INT, ticket_number INT, number_of_guests INT, phone_price INT,
        nights INT, bid INT, home_town_id INT, PRIMARY KEY (day_id, line));
    CREATE TEMP TABLE n AS WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n LIMIT 60)
        SELECT i, i * i % 97 + 100 AS odd FROM n;
    INSERT INTO land SELECT 'L' || i, 2 * i, odd FROM n LIMIT 30;
    INSERT INTO town SELECT i, 'L' || ((i + 1) / 2), odd FROM n;
    INSERT INTO visit SELECT i / 5, i % 5, i % 7 + 1, i * i % 61, odd, odd, 5550100 + 7 * i, odd,
        500 + i, odd, odd, i % 6 + 1, odd, i % 9 + 1, odd, 4 FROM n;
    """
    with closing(sqlite3.connect("visits.db")) as db:
        db.executescript(script)
    schema = DatabaseSchema(SqliteDatabase(Path("visits.db")))
    amounts = {f.name for e in schema.entities.values() for f in e.with_role("measure")}
    assert amounts == {"area", "people", "number_of_guests", "phone_price", "nights", "bid"}
    links = {(link.child.name, link.parent.table) for link in schema.links}
    assert links == {("land_code", "land"), ("town", "town"), ("seat", "town")}


@pytest.mark.parametrize("column", ["unit_price", "life_expectancy", "cost_per_day", "age"])
def test_what_does_not_add_up_is_not_summed(column):
    assert not adds_up(column)
    assert all(map(adds_up, ["UnitsInStock", "number_of_rooms", "total_sales"]))


def test_every_made_up_question_has_work_to_do():
    schema = DatabaseSchema(SqliteDatabase(library()))
    sampler, asked = DatabaseSampler(schema, Random(0)), []
    for _ in range(300):
        with suppress(NoSuitableData, UnusableTask):
            asked.append(answer_sampled_question(sampler))
    assert not any(question.rows in ([(0,)], [(1,)]) for question in asked)
    filtered = [question.query for question in asked if " whose " in question.text]
    assert len(filtered) > 40
    for sql, values in filtered:
        source, where = re.search(r"( FROM .*)( WHERE .*?)( ORDER BY|$)", sql).group(1, 2)
        ((kept,),) = schema.database.query(f"SELECT count(*){source}{where}", values).rows
        assert 1 < kept < schema.database.query(f"SELECT count(*){source}").rows[0][0]


def test_chained_questions_keep_their_background(generate):
    pairs = [
        {
            "question": "Who wrote the gem?",
            "evidence": "the gem is The Amber Orchard",
            "SQL": "SELECT a.name FROM book AS b JOIN author AS a ON b.writer = a.id"
            " WHERE b.title = 'The Amber Orchard'",
        },
        {
            "question": "How old is Tess Lind?",
            "SQL": "SELECT age FROM author WHERE name = 'Tess Lind'",
        },
    ]
    Path("q.json").write_text(json.dumps(pairs))
    generate(library(), "--questions", "q.json", "--count", 1, "--kinds", "hops")
    (task,) = tasks_in("suite")
    assert task["prompt"].endswith("How old is X?")
    assert "The Amber Orchard" in task["instructions"]


def test_a_small_database_gives_what_it_can_and_says_why(cli):
    database("tiny.db", "CREATE TABLE pet (name, legs)", pet=[("Rex", 4), ("Tweety", 2)])
    result = cli("generate", "tiny.db", "--out", "suite", "--count", 500)
    assert result.status == 0
    assert 0 < len(tasks_in("suite")) < 500
    assert "fewer than the 500" in result.out
    assert "no more distinct, sound questions" in result.out


def test_questions_become_tasks_or_are_dropped_with_a_reason(generate):
    pairs = {
        "Who wrote The Amber Orchard?": "SELECT a.name FROM book AS b JOIN author AS a"
        ' ON b.writer = a.id WHERE b.title = "The Amber Orchard"',
        "How old is Tess Lind?": "SELECT age FROM author WHERE name = 'Tess Lind'",
        "How old is Omar Ash?": "select T1.AGE from AUTHOR as T1 where T1.name = 'Omar Ash'",
        "Books in each genre?": "SELECT genre, count(*) FROM book GROUP BY genre",
        "Any book?": "SELECT title FROM book LIMIT 1",
        "Who is 200?": "SELECT name FROM author WHERE age = 200",
        "Is Corvale a town?": "SELECT name FROM town WHERE name = 'Corvale'",
        "Wipe it": "DELETE FROM book",
        "Typo": "SELECT nothing_here FROM book",
    }
    Path("q.json").write_text(json.dumps([{"question": q, "SQL": s} for q, s in pairs.items()]))
    report = generate(
        library(), "--questions", "q.json", "--count", 15, "--kinds", "table,endpoint"
    )
    assert report["questions"] == {"table": 3, "endpoint": 4}
    assert {drop["question"]: drop["reason"] for drop in report["dropped_questions"]} == {
        "Books in each genre?": "the table tools cannot group rows",
        "Any book?": "rows tie at its LIMIT",
        "Who is 200?": "the result is empty",
        "Is Corvale a town?": "the question gives away the answer",
        "Wipe it": "its SQL is not a single SELECT",
        "Typo": "its SQL does not run",
    }
    calls = {task["prompt"]: task["expect"]["results"][0] for task in tasks_in("suite")}
    tess, omar = calls["How old is Tess Lind?"], calls["How old is Omar Ash?"]
    assert (tess["tool"], omar["args"]) == (omar["tool"], {"name": "Omar Ash"})
    assert "Amber" not in Path("suite/endpoints.yaml").read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["text.txt"], "text.txt is not a suite, a Python file, an OpenAPI file, a SQLite"),
        (["torn.db"], "cannot be read as a SQLite database"),
        (["missing.db"], "cannot read"),
        (["empty.db"], "No table has any rows"),
        (["empty.db", "--count", "0"], "--count must be 1 or more"),
        (["empty.db", "--allow-writes"], "--allow-writes goes only with tools"),
        (["empty.db", "--kinds", "hop"], "Did you mean 'hops'"),
        (["empty.db", "--questions", "bad.json"], "record 1"),
        (["empty.db", "--documents", "bad.json"], "write each document as"),
    ],
)
def test_bad_input_is_explained_and_nothing_is_written(cli, arguments, words):
    Path("text.txt").write_text("Not a database.")
    Path("torn.db").write_bytes(b"SQLite format 3\0" + b"\xff" * 200)
    Path("bad.json").write_text('[{"question": "No SQL?"}]')
    database("empty.db", "CREATE TABLE t (a)")
    assert words in cli.refused("generate", *arguments, "--out", "suite")
    assert not Path("suite").exists()
