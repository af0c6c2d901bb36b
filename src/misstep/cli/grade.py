"""`misstep grade`."""

from dataclasses import asdict, dataclass
from pathlib import Path

from cyclopts import Parameter

from misstep.cli.options import Closing, DataFolder, SuiteOptions, parse_options
from misstep.cli.progress import run_job
from misstep.cli.summary import finish
from misstep.core.errors import InputError
from misstep.core.settings import Settings
from misstep.running.importing import import_traces, is_database
from misstep.running.regrade import regrade_run


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Grading:
    """The settings of `run` that apply to grading. For a run file, its own are the defaults."""

    data: DataFolder = None
    seed: int | None = None
    """The seed of the worlds that calls are replayed on."""
    judge_model: str | None = None
    """The model that judges."""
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
    """Stop once the judge has cost this many US dollars."""
    price: str | None = None
    """The traced model's price as `IN,OUT[,CACHE_READ[,CACHE_WRITE]]`, in US dollars for a \
million tokens."""


def grade(
    *files: Path,
    suite: str | None = None,
    task: str | None = None,
    option: SuiteOptions = None,
    grading: Grading | None = None,
    out: Path | None = None,
    closing: Closing | None = None,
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
    changes = {k: v for k, v in asdict(grading or Grading()).items() if v not in (None, ())}
    changes |= {"options": parse_options(option)} | ({"task": (task,)} if task else {})
    if len(files) == 1 and is_database(files[0]):
        path = run_job(lambda progress: regrade_run(files[0], suite, changes, out, progress))
    else:
        settings = Settings(**changes)
        path = run_job(
            lambda progress: import_traces(files, suite, settings, out, progress), resumable=False
        )
    return finish(path, closing or Closing())
