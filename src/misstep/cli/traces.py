"""The commands that take episodes in and give them out: `grade` and `export`."""

import sys
from contextlib import chdir, closing
from dataclasses import asdict, dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from misstep.analysis.results import results_of
from misstep.analysis.unclear import unclear_statement_of
from misstep.cli.options import DataFolder, OptionPairs, OutputOptions, parse_options
from misstep.cli.output import prints_to_stderr, run_with_progress, write_bytes
from misstep.cli.summary import print_summary
from misstep.core.errors import InputError, unknown
from misstep.core.settings import Settings
from misstep.core.terminal import printable
from misstep.episodes.suite import Suite
from misstep.regression import TaskOptions, export_tasks
from misstep.runner.grade import regrade_run
from misstep.runner.process import is_output_dropped
from misstep.runner.runfile import RunFile
from misstep.runner.trace_import import import_traces, is_database
from misstep.suites.loader import load_suite
from misstep.traces.adk import eval_set_suite
from misstep.traces.base import ExportedRun, NoSuite
from misstep.traces.export import find_exporter
from misstep.traces.personal_data import Redactor


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class GradeSettings:
    """The settings of `run` that apply to grading. For a run file, its own are the defaults."""

    label: str | None = None
    """The run's name in reports, such as a branch. Default: its model and agent."""
    data: DataFolder = None
    seed: int | None = None
    """The seed of the worlds that calls are replayed on."""
    judge_model: str | None = None
    """The model that judges, and that reads what rules cannot; `none` for neither."""
    judge_base_url: str | None = None
    """Its endpoint."""
    judge_api_key_env: str | None = None
    """The environment variable that holds its key."""
    judge_header: tuple[str, ...] = ()
    """A header for its requests, as with --header. Repeatable."""
    judge_extra: str | None = None
    """More fields for its requests, as a JSON object."""
    judge_price: str | None = None
    """Its price, written like --price."""
    base_url: str | None = None
    """The endpoint of a judge that has none of its own."""
    api_key_env: str | None = None
    """The environment variable that holds its key."""
    concurrency: int | None = None
    """Episodes being judged at once."""
    retries: int | None = None
    """Retries for each request to the judge."""
    request_timeout: float | None = None
    """Seconds of silence after which a request to the judge is given up and sent again."""
    time_limit: float | None = None
    """Seconds for grading one episode."""
    cache: bool | None = None
    """Reuse the judge's stored replies."""
    max_cost: float | None = None
    """Stop asking once the judge and the reader have cost this many US dollars."""
    price: str | None = None
    """The traced model's price as `IN,OUT[,CACHE_READ[,CACHE_WRITE]]`, in US dollars for a \
million tokens."""


def grade(
    *files: Path,
    suite: str | None = None,
    task: str | None = None,
    option: OptionPairs = None,
    grading: GradeSettings | None = None,
    out: Path | None = None,
    output: OutputOptions | None = None,
) -> int:
    """Grade traces or an earlier run into a new run file, without running the agent.

    Args:
        files: Trace files, folders of them, or a run file. None is changed.
        suite: The suite to grade against. Default: a run's own, as it is now.
        task: Grade every trace as an attempt at this task of the suite.
        out: The run file to create. Default: a fresh name under runs/.
    """
    if not files:
        raise InputError("name a trace file, a folder of them, or a run file")
    changes = {k: v for k, v in asdict(grading or GradeSettings()).items() if v not in (None, ())}
    changes |= {"options": parse_options(option)} | ({"task": (task,)} if task else {})
    if len(files) == 1 and is_database(files[0]):
        path = run_with_progress(
            lambda progress: regrade_run(files[0], suite, changes, out, progress)
        )
    else:
        settings = Settings(**changes)
        path = run_with_progress(
            lambda progress: import_traces(files, suite, settings, out, progress), resumable=False
        )
    return print_summary(path, output or OutputOptions())


def export(
    run: Path,
    /,
    *,
    form: Annotated[str, Parameter(name="--format")] = "jsonl",
    task: tuple[str, ...] = (),
    redact: bool = False,
    suite: str | None = None,
    data: DataFolder = None,
    option: OptionPairs = None,
) -> None:
    """Print a run's episodes, as JSON Lines or another format.

    Args:
        run: The run file.
        form: jsonl, atif, openai, otlp, csv, tasks (regression tasks), finetune, preferences, trl,
            trl-preferences, or a benchmark's name.
        task: Only this task's episodes. Repeatable.
        redact: Replace e-mail addresses, phone numbers and the like, each in one way throughout.
        suite: For tasks: run each on this suite's world, and drop those that cannot pass.
    """
    exporter, redactor = find_exporter(form), Redactor() if redact else None
    if (suite and form != "tasks") or ((data or option) and not suite):
        raise InputError("--suite goes only with --format tasks, and --data and -o with --suite")
    with closing(RunFile(run)) as file:
        exported = _exported_run(file, task)
        if form == "tasks":
            settings = Settings(data=data, options=parse_options(option))
            with prints_to_stderr():
                chunks = iter(list(export_tasks(exported, TaskOptions(suite, settings, redactor))))
        elif redactor:
            episodes = map(redactor.redact_episode, exported.episodes)
            chunks = exporter(exported._replace(episodes=episodes))
        else:
            chunks = exporter(exported)
        for chunk in chunks:
            write_bytes(chunk)
            if is_output_dropped(sys.stdout):
                break
    if redactor:
        print(printable(redactor.report()), file=sys.stderr)


def _exported_run(file: RunFile, tasks: tuple[str, ...]) -> ExportedRun:
    """Return a run as an exporter takes it, and say if some of its episodes are unclear."""
    known = file.tasks() if tasks else {}
    if stray := [name for name in tasks if name not in known]:
        raise InputError(f"{file.path}: {unknown('task', stray[0], known)}")
    if any(row.scores.is_unclear for row in file.rows()):
        print(printable(unclear_statement_of(results_of(file))), file=sys.stderr)
    episodes = chain.from_iterable(map(file.episodes, tasks or [None]))
    load = cache(lambda: _load_run_suite(file))
    header = file.header
    return ExportedRun(header.suite, header.settings, episodes, load, file.tasks, str(file.path))


def _load_run_suite(run: RunFile) -> Suite:
    """Load the suite that a run was made or graded with."""
    header = run.header
    source = header.source or header.graded_against
    if source is None:
        raise NoSuite(f"{run.path} was graded against no suite, and this format needs one")
    with chdir(header.home), prints_to_stderr():
        try:
            eval_set = None if header.source else eval_set_suite(Path(source))
            return eval_set or load_suite(source, header.settings)
        except InputError as error:
            raise InputError(f"the suite of {run.path} cannot be loaded: {error}") from None
