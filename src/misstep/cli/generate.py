"""`misstep generate`."""

import dataclasses
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cyclopts import Parameter

from misstep.authoring.generate.folder import RECORD
from misstep.authoring.generate.job import Report, generate_suite
from misstep.authoring.generate.order import Order
from misstep.cli.options import AsJson, DataFolder, SuiteOptions, parse_options
from misstep.cli.output import print_json
from misstep.cli.quiet import prints_to_stderr
from misstep.core.errors import InputError
from misstep.core.settings import Settings
from misstep.core.terminal import printable
from misstep.core.values import JsonObject, counted
from misstep.reports.text import one_line
from misstep.running.loops import run_to_end

SHOWN = 6  # lines of one list; the folder's record has them all


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Writers:
    model: str | None = None
    """A model that rewrites the requests, as `provider/name`. Without one, templates serve."""
    judge_model: str | None = None
    """The model that must recover each plan from the new words."""
    base_url: str | None = None
    """The endpoint of --model."""
    api_key_env: str | None = None
    """The environment variable that holds its key."""
    header: tuple[str, ...] = ()
    """A request header as `NAME=VALUE`, where `${VAR}` is read from the environment. Repeatable."""
    judge_base_url: str | None = None
    """The endpoint of --judge-model."""
    judge_api_key_env: str | None = None
    """The environment variable that holds its key."""
    judge_header: tuple[str, ...] = ()
    """A header for the requests to --judge-model. Repeatable."""

    def __post_init__(self) -> None:
        if (self.model is None) != (self.judge_model is None):
            raise InputError("give both --model, which rewrites, and --judge-model, which checks")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Material:
    goal: tuple[str, ...] = ()
    """What the tasks should be about, such as "refund an order". Repeatable."""
    sandbox: Path | None = None
    """Run the MCP server in a fresh copy of this folder each time, so that it may write."""
    allow_writes: bool = False
    """Call tools that write even in a live world. What they do there stays done."""
    questions: Path | None = None
    """For a database: your own questions with their SQL, in BIRD's or Spider's JSON format."""
    documents: Path | None = None
    """For a database's dialogues: JSON Lines, or a folder of text and Markdown."""


def generate(
    source: str,
    /,
    *,
    out: Path,
    count: int | None = None,
    seed: int = 0,
    kinds: str = "",
    material: Material | None = None,
    writers: Writers | None = None,
    data: DataFolder = None,
    option: SuiteOptions = None,
    as_json: AsJson = False,
) -> None:
    """Write a verified suite from your tools or your database.

    Args:
        source: A suite's file, folder or name; a Python file of tools; an OpenAPI file; an MCP
            server's URL, or its command in quotes; or a SQLite file.
        out: The folder to write. It must not hold files of your own.
        count: How many tasks. Default: 50; for a database 100, plus all that your questions give.
        seed: The same seed gives the same suite.
        kinds: Only these kinds of task: question, roundup, change, batch, workflow, refusal,
            clarification; for a database table, endpoint, hops, dialogue.
    """
    material = material or Material()
    models = {k: v for k, v in dataclasses.asdict(writers or Writers()).items() if v is not None}
    order = Order(
        source=source,
        count=count,
        seed=seed,
        kinds=kinds.replace(",", " ").split(),
        questions=material.questions,
        documents=material.documents,
        goals=material.goal,
        sandbox=material.sandbox,
        allow_writes=material.allow_writes,
        rewrite="model" in models,
        settings=Settings(data=data, options=parse_options(option), **models),
    )
    with prints_to_stderr():  # a tool may print
        report = run_to_end(generate_suite(order, out))
    if as_json:
        print_json(report)
    else:
        print(*map(printable, _lines(report, out)), sep="\n")


def _lines(report: Report, folder: Path) -> Iterator[str]:
    yield f"Wrote {counted(report.tasks, 'verified task')} to {folder}: {_listed(report.kinds)}."
    if report.asked and report.tasks < report.asked:
        yield f"That is fewer than the {report.asked:,} that you asked for."
    yield from report.notes
    if report.tools:
        yield from _about_tools(report.tools, folder)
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


def _about_tools(tools: JsonObject, folder: Path) -> Iterator[str]:
    usable, covered = tools["usable"], tools["covered"]
    total = len(usable) + len(tools["set_aside"])
    yield f"Tools: {total:,} in all, {len(usable):,} usable, {len(covered):,} covered."
    if left := [name for name in usable if name not in covered]:
        yield from _some("Not covered; a larger --count may reach them", left)
    yield from _some("Set aside", [f"{name}: {why}" for name, why in tools["set_aside"].items()])
    yield from _some("Duplicates", [" and ".join(pair) for pair in tools["duplicates"]])
    yield from _some("Look-alikes", [" and ".join(pair) for pair in tools["look_alikes"]])
    if better := len(tools["descriptions"]):
        yield f"{folder / RECORD} suggests {counted(better, 'fuller description')}."


def _some(title: str, items: list[str]) -> Iterator[str]:
    if items:
        yield f"{title}:"
        yield from (f"  {one_line(item)}" for item in items[:SHOWN])
    if len(items) > SHOWN:
        yield f"  and {len(items) - SHOWN:,} more"
