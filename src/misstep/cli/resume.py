"""`misstep resume`."""

from dataclasses import asdict, dataclass
from pathlib import Path

from cyclopts import Parameter

from misstep.cli.options import Closing, SuiteOptions, parse_options
from misstep.cli.progress import run_job
from misstep.cli.summary import finish
from misstep.models.prices import stated_price
from misstep.running.resuming import resume_run


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Adjustments:
    """The stored settings that may change, since they do not alter what is measured."""

    concurrency: int | None = None
    """Episodes in flight."""
    workers: int | None = None
    """The size of a local Dask cluster to carry on with; 0 for no cluster."""
    scheduler: str | None = None
    """The address of a Dask cluster to carry on with."""
    send_keys: bool = False
    """Send this machine's API keys to the workers, if they are to have them again."""
    retries: int | None = None
    """Retries for each model request."""
    request_timeout: float | None = None
    """Seconds of silence after which a model request is given up and sent again."""
    max_cost: float | None = None
    """A new cap on the whole run's spending, in US dollars."""
    price: str | None = None
    """The model's price from here on, as `IN,OUT[,CACHE_READ[,CACHE_WRITE]]`, in US dollars \
for a million tokens."""
    user_price: str | None = None
    """The same for the model that plays the user."""
    judge_price: str | None = None
    """The same for the model that judges."""
    base_url: str | None = None
    """The model's endpoint, if it has moved."""
    api_key_env: str | None = None
    """The environment variable that holds its key."""
    header: tuple[str, ...] = ()
    """The model's request headers, in place of the stored ones. Repeatable."""
    user_header: tuple[str, ...] = ()
    """The same, for the simulated user."""
    judge_header: tuple[str, ...] = ()
    """The same, for the judge."""
    agent: str | None = None
    """The run's own agent again, if a secret in it was not stored."""
    extra: str | None = None
    """The same, for its extra request fields."""
    user_extra: str | None = None
    """The same, for the simulated user's."""
    judge_extra: str | None = None
    """The same, for the judge's."""
    user_base_url: str | None = None
    """The same, for the simulated user's endpoint."""
    judge_base_url: str | None = None
    """The same, for the judge's endpoint."""


def resume(
    run: Path,
    /,
    *,
    adjustments: Adjustments | None = None,
    option: SuiteOptions = None,
    closing: Closing | None = None,
) -> int:
    """Run what a run is missing, and what errored, with its stored settings.

    Args:
        run: The run file.
    """
    changes = {k: v for k, v in asdict(adjustments or Adjustments()).items() if v not in (None, ())}
    changes["options"] = parse_options(option)
    if changes.keys() & {"workers", "scheduler"}:  # either one replaces the stored cluster
        changes |= {name: changes.get(name) or None for name in ("workers", "scheduler")}
    for name in ("price", "user_price", "judge_price"):
        if name in changes:  # checked before it is stored
            stated_price(changes[name], f"--{name.replace('_', '-')}")
    run_job(lambda progress: resume_run(run, changes, progress))
    return finish(run, closing or Closing())
