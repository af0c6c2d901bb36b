"""Generating from sakila, and the table tools on a million rows."""

import asyncio
import json
import lzma
import sqlite3
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from measure import MISSTEP, SHARED, measure, verdict

from misstep.core.state import DEFAULT_START, Clock
from misstep.core.values import JsonObject
from misstep.core.world import WorldStart
from misstep.worlds.sql import SqlSource, SqlToolConfig
from misstep.worlds.sql.database import SqliteDatabase

ROWS = 1_000_000
FILL = """
CREATE TABLE sale AS
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)
SELECT i AS id, 'shop ' || (i % 500) AS shop, 'order ' || i AS code, i % 7 AS units,
       (i * 7919 % 100000) / 100.0 AS price FROM n
"""
FILTERS = [("price", 500, "greater_than"), ("shop", "shop 7", "equal_to"), ("code", "%77%", "like")]
AGGREGATES = [("price", "mean", False), ("price", "std", False), ("shop", "count", True)]

Calls = list[tuple[str, JsonObject]]


def sakila(scratch: Path) -> Iterator[bool]:
    packed = SHARED / "data" / "databases" / "sakila" / "sakila.sqlite.xz"
    if not packed.exists():
        sys.exit("This benchmark needs ../shared/data/databases/sakila.")
    (scratch / "sakila.sqlite").write_bytes(lzma.decompress(packed.read_bytes()))
    flags = ["--out", scratch / "suite", "--count", 100, "--json"]
    cost = measure(*MISSTEP, "generate", scratch / "sakila.sqlite", *flags)
    what = f"{json.loads(cost.output)['tasks']} tasks from sakila"
    yield verdict(
        what, f"{cost.cpu:.1f} s of CPU, {cost.wall:.1f} s in all", "20 s", cost.wall < 20
    )
    yield verdict(f"{what}, memory", f"{cost.megabytes:.0f} MB", "500 MB", cost.megabytes < 500)


def table_calls() -> Calls:
    table = {"data_label": "retrieved_data_1"}
    return [
        ("filter_data", {**table, "key_name": key, "value": value, "condition": condition})
        for key, value, condition in FILTERS
    ] + [
        ("aggregate_data", {**table, "key_name": key, "aggregation_operation": how, "distinct": d})
        for key, how, d in AGGREGATES
    ]


async def episode(source: SqlSource, calls: Calls) -> tuple[list[float], int]:
    """The CPU seconds of loading and of each call, and the bytes traced while it is still open."""
    seconds = []
    async with source.open(WorldStart({}, Clock(DEFAULT_START), "")) as world:
        for tool, args in [("get_data", {"table": "sale"}), *calls]:
            began = time.process_time()
            response = await world.call(tool, args)
            seconds.append(time.process_time() - began)
            if response.error:
                sys.exit(response.error)
        return seconds, tracemalloc.get_traced_memory()[0]


def million(scratch: Path) -> Iterator[bool]:
    with closing(sqlite3.connect(scratch / "big.sqlite")) as connection:
        connection.execute(FILL, [ROWS])
    source, calls = (
        SqlSource(SqliteDatabase(scratch / "big.sqlite"), SqlToolConfig()),
        table_calls(),
    )
    (load, *seconds), _ = asyncio.run(episode(source, calls))
    print(f"        loading {ROWS:,} rows, once for a run: {load:.1f} s of CPU")
    for (_, args), spent in zip(calls, seconds, strict=True):
        what = f"{args.get('condition') or args['aggregation_operation']} on {args['key_name']}"
        yield verdict(what, f"{spent:.2f} s of CPU", "1 s", spent < 1)
    tracemalloc.start()
    _, held = asyncio.run(episode(source, calls[:2]))
    target = "less than a copy of one column, 8 MB"
    yield verdict("held by an episode with two filters", f"{held / 1e6:.1f} MB", target, held < 8e6)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not all([*sakila(Path(folder)), *million(Path(folder))]))
