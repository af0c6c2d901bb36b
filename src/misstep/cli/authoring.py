"""The commands that write and check a suite's tasks: `generate` and `audit`."""

import dataclasses
import shlex
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cyclopts import Parameter

from misstep.audit import AuditReport, audit_suite
from misstep.cli.options import AsJson, DataFolder, OptionPairs, parse_options
from misstep.cli.output import print_json, prints_to_stderr, progress_log
from misstep.cli.process import DONE, GATE_FAILED
from misstep.core.errors import InputError
from misstep.core.settings import Settings
from misstep.core.terminal import printable
from misstep.core.values import JsonObject, counted, shorten
from misstep.generate import GenerateReport, generate_suite
from misstep.generate.draft import REPORT_FILE, GenerateRequest
from misstep.reports.formatting import one_line
from misstep.runner.event_loop import run_to_end
from misstep.suites.loader import load_suite

MAX_ITEMS_SHOWN = 6  # lines of one list; the folder's record has them all

MAX_FINDINGS_SHOWN = 10  # findings of one kind


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class RewriteFlags:
    """The flags of `generate` that name the models which rewrite requests and check them."""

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
class SourceFlags:
    """The flags of `generate` that say what to make tasks from."""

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
    inputs: SourceFlags | None = None,
    rewriting: RewriteFlags | None = None,
    data: DataFolder = None,
    option: OptionPairs = None,
    as_json: AsJson = False,
) -> None:
    """Write a verified suite from your tools or your database.

    Args:
        source: A suite's file, folder or name, which may name an application; a Python file of
            tools; an OpenAPI file; an MCP server's URL, or its command in quotes; or a SQLite file.
        out: The folder to write. It must not hold files of your own.
        count: How many tasks. Default: 50; for a database 100, plus all that your questions give.
        seed: The same seed gives the same suite.
        kinds: Only these kinds of task: question, roundup, change, batch, workflow, refusal,
            clarification; for a database table, endpoint, hops, dialogue.
    """
    inputs = inputs or SourceFlags()
    models = {
        k: v for k, v in dataclasses.asdict(rewriting or RewriteFlags()).items() if v is not None
    }
    order = GenerateRequest(
        source=source,
        count=count,
        seed=seed,
        kinds=kinds.replace(",", " ").split(),
        questions=inputs.questions,
        documents=inputs.documents,
        goals=inputs.goal,
        sandbox=inputs.sandbox,
        allow_writes=inputs.allow_writes,
        rewrite="model" in models,
        settings=Settings(data=data, options=parse_options(option), **models),
        progress=progress_log(),
    )
    with prints_to_stderr():  # a tool may print
        report = run_to_end(generate_suite(order, out))
    if as_json:
        print_json(report)
    else:
        print(*map(printable, _generation_lines(report, out)), sep="\n")


def _generation_lines(report: GenerateReport, folder: Path) -> Iterator[str]:
    tasks = counted(report.tasks, "verified task")
    yield f"Wrote {tasks} to {folder}: {_format_counts(report.kinds)}."
    if report.asked and report.tasks < report.asked:
        yield f"That is fewer than the {report.asked:,} that you asked for."
    yield from report.notes
    if report.tools:
        yield from _tool_lines(report.tools, folder)
    if report.questions:
        yield f"From your questions: {_format_counts(report.questions)}."
    if report.dropped:
        yield f"Dropped {counted(sum(report.dropped.values()), 'candidate')}:"
        yield from (f"{count:7,}  {reason}" for reason, count in report.dropped.items())
    if report.dropped_questions:
        yield f"{folder / REPORT_FILE} lists those of your questions that were dropped."
    yield f"Try a model: misstep run {shlex.quote(str(folder))} --model openai/NAME"


def _format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {kind}" for kind, count in counts.items())


def _tool_lines(tools: JsonObject, folder: Path) -> Iterator[str]:
    usable, covered = tools["usable"], tools["covered"]
    total = len(usable) + len(tools["set_aside"])
    yield f"Tools: {total:,} in all, {len(usable):,} usable, {len(covered):,} covered."
    if left := [name for name in usable if name not in covered]:
        yield from _list_lines("Not covered; a larger --count may reach them", left)
    yield from _list_lines(
        "Set aside", [f"{name}: {why}" for name, why in tools["set_aside"].items()]
    )
    yield from _list_lines("Duplicates", [" and ".join(pair) for pair in tools["duplicates"]])
    yield from _list_lines("Look-alikes", [" and ".join(pair) for pair in tools["look_alikes"]])
    if better := len(tools["descriptions"]):
        yield f"{folder / REPORT_FILE} suggests {counted(better, 'fuller description')}."


def _list_lines(title: str, items: list[str]) -> Iterator[str]:
    """Yield a titled list, cut short if it is long."""
    if items:
        yield f"{title}:"
        yield from (f"  {one_line(item)}" for item in items[:MAX_ITEMS_SHOWN])
    if len(items) > MAX_ITEMS_SHOWN:
        yield f"  and {len(items) - MAX_ITEMS_SHOWN:,} more"


def audit(
    suite: str = "shop",
    /,
    *,
    task: tuple[str, ...] = (),
    limit: int | None = None,
    seed: int = 0,
    faults: str | None = None,
    data: DataFolder = None,
    option: OptionPairs = None,
    as_json: AsJson = False,
) -> int:
    """Find the tasks of a suite that cannot be trusted. Exits with 1 if there are any.

    Args:
        suite: A suite file, a folder that holds suite.yaml, or a name from `misstep suites`.
        task: Audit only this task. Repeatable.
        limit: Audit only the first N tasks.
        seed: Seeds everything that is left to chance.
        faults: Also play the reference under each of these conditions, as in P1,P3.
    """
    options = parse_options(option)
    settings = Settings(
        task=task, limit=limit, seed=seed, faults=faults, data=data, options=options
    )
    with prints_to_stderr():
        report = run_to_end(audit_suite(load_suite(suite, settings), settings))
    if as_json:
        print_json(report)
    else:
        print(*map(printable, [*_finding_lines(report), *_audit_totals(report)]), sep="\n")
    return GATE_FAILED if report.findings else DONE


def _finding_lines(report: AuditReport) -> Iterator[str]:
    by_kind = defaultdict(list)
    for finding in report.findings:
        by_kind[finding.kind].append(finding)
    for kind, findings in by_kind.items():
        yield f"{kind}: {counted(len(findings), 'finding')}"
        yield from ("  " + one_line(f"{f.task}: {f.reason}") for f in findings[:MAX_FINDINGS_SHOWN])
        if len(findings) > MAX_FINDINGS_SHOWN:
            yield f"  and {len(findings) - MAX_FINDINGS_SHOWN:,} more, which --json lists"
        yield ""


def _audit_totals(report: AuditReport) -> Iterator[str]:
    faulty, mutants = len({finding.task for finding in report.findings}), report.mutants
    verdict = f"{faulty:,} cannot be trusted" if faulty else "nothing found"
    yield f"{report.suite}: {counted(report.tasks, 'task')} audited; {verdict}."
    if mutants.share is not None:
        yield f"Mutants caught: {mutants.caught:,} of {mutants.tried:,} ({mutants.share:.1%})."
    elif not mutants.unclear:
        yield "No mutant was tried: that takes a reference which passes, and makes a write."
    if mutants.unclear:
        yield f"Mutants that are unclear, and not counted: {mutants.unclear:,}."
    if (blind := report.blind).tried:
        named = f" ({shorten(one_line(', '.join(blind.passed)), 60)})" if blind.passed else ""
        share = f"{len(blind.passed):,} of {counted(blind.tried, 'task')}"
        yield f"A script that ignores the request passes {share}{named}."
    if (difference := report.detectable_difference) is None:
        yield "So few tasks cannot show a difference between two agents."
    else:
        points = counted(max(round(100 * difference), 1), "point")
        yield f"The smallest difference that it can detect is {points}."
    for skipped in report.skipped:
        named = shorten(one_line(", ".join(skipped.tasks)), 60)
        yield f"Not done for {counted(len(skipped.tasks), 'task')} ({named}): {skipped.reason}"
