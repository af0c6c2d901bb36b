"""SQLite files for tests: a small library of our own, and the real ones beside the checkout."""

import json
import lzma
import sqlite3
from contextlib import closing
from pathlib import Path
from random import Random

from support.shared import shared

TOWNS = ["Aldmoor", "Brinewick", "Corvale", "Dunmarsh", "Eskerby", "Fallowden", "Glenhythe"]
_WORDS = ["Amber", "Winter", "Hollow", "Copper", "Silent", "Paper", "Salt", "Iron", "Velvet"]
_THINGS = ["Orchard", "Lantern", "Harbour", "Compass", "Meadow", "Bridge", "Letter"]
_EVENTS = ["bell foundry", "rope walk", "corn exchange", "tide mill", "wool hall", "tram depot"]


def database(path, script, **tables):
    """Make a database from a script, then fill the named tables with rows."""
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
        for name, rows in tables.items():
            marks = ", ".join("?" * len(rows[0]))
            connection.executemany(f'INSERT INTO "{name}" VALUES ({marks})', rows)
        connection.commit()
    return Path(path)


def library(path="library.sqlite", keys=True):
    """Towns, the authors who live in them, and their books."""
    random = Random(1)
    town, author = ("REFERENCES town", "REFERENCES author(id)") if keys else ("", "")
    titles = [f"The {word} {thing}" for word in _WORDS for thing in _THINGS]
    names = [f"{a} {b}" for a in ("Ines", "Omar", "Tess") for b in ("Vale", "Okoro", "Lind", "Ash")]
    return database(
        path,
        f"""CREATE TABLE town (id INTEGER PRIMARY KEY, name TEXT, county TEXT, population INTEGER);
        CREATE TABLE author (id INTEGER PRIMARY KEY, name TEXT, age INTEGER, home INTEGER {town});
        CREATE TABLE book (id INTEGER PRIMARY KEY, title TEXT, genre TEXT, pages INTEGER,
                           price REAL, writer INTEGER {author});""",
        town=[
            (101 + n, name, ("Northmark", "Southfold")[n % 2], random.randrange(3000, 90000))
            for n, name in enumerate(TOWNS)
        ],
        author=[(201 + n, name, 30 + 3 * n, 101 + n % 7) for n, name in enumerate(names)],
        book=[
            (
                301 + n,
                title,
                random.choice(["mystery", "poetry", "travel", None]),
                random.randrange(400, 999),
                random.randrange(500, 4000) / 100,
                random.randrange(201, 213),
            )
            for n, title in enumerate(titles)
        ],
    )


def town_histories():
    """A document for each town of the library, by title."""
    trades = ["glass", "cider", "slate", "linen", "clocks", "barges", "cheese"]
    return {
        town: " ".join(
            f"The {trades[n]} merchants of {town} opened their {event} in {1700 + 20 * n + k}."
            for k, event in enumerate(_EVENTS)
        )
        for n, town in enumerate(TOWNS)
    }


def real(name, folder=Path()):
    """Unpack one of the real databases."""
    path = Path(folder, f"{name}.sqlite")
    packed = shared("data", "databases", name, f"{name}.sqlite.xz")
    path.write_bytes(lzma.decompress(packed.read_bytes()))
    return path


def json_lines(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]
