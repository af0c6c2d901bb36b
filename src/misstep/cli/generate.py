"""`misstep generate`."""

import asyncio
import shlex
from collections.abc import Iterator
from pathlib import Path

from misstep.authoring.generate import Order, Report, generate_suite
from misstep.authoring.generate_folder import RECORD
from misstep.cli.options import AsJson
from misstep.cli.output import print_json
from misstep.core.values import counted, inert


def generate(
    source: str,
    /,
    *,
    out: Path,
    count: int | None = None,
    seed: int = 0,
    kinds: str = "",
    questions: Path | None = None,
    documents: Path | None = None,
    as_json: AsJson = False,
) -> None:
    """Write a verified suite from a database.

    Args:
        source: A SQLite file. It is only read.
        out: The folder to write. It must not hold files of your own.
        count: How many tasks. Default: 100, plus all that your questions give.
        seed: The same seed gives the same suite.
        kinds: Only these kinds of task, from table,endpoint,hops,dialogue.
        questions: Your own questions with their SQL, in BIRD's or Spider's JSON format.
        documents: Documents for the dialogues: JSON Lines, or a folder of text and Markdown.
    """
    order = Order(
        source=source,
        count=count,
        seed=seed,
        kinds=kinds.replace(",", " ").split(),
        questions=questions,
        documents=documents,
    )
    report = asyncio.run(generate_suite(order, out))
    if as_json:
        print_json(report)
    else:
        print(inert("\n".join(_lines(report, out))))


def _lines(report: Report, folder: Path) -> Iterator[str]:
    yield f"Wrote {counted(report.tasks, 'verified task')} to {folder}: {_listed(report.kinds)}."
    if report.asked and report.tasks < report.asked:
        yield f"That is fewer than the {report.asked:,} that you asked for."
    yield from report.notes
    if report.questions:
        yield f"From your questions: {_listed(report.questions)}."
    if report.dropped:
        yield f"Dropped {counted(sum(report.dropped.values()), 'candidate')}:"
        yield from (f"{count:7,}  {reason}" for reason, count in report.dropped.items())
    if report.dropped_questions:
        yield f"{folder / RECORD} lists those of your questions that were dropped."
    yield f"Try a model: misstep run {shlex.quote(str(folder))} --model openai/NAME"


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {kind}" for kind, count in counts.items())
