"""The commands that run episodes: `run`, `resume` and `serve`."""

import dataclasses
import sys
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import msgspec
from cyclopts import Parameter

from misstep.agents import agent_traits
from misstep.agents.base import Agent
from misstep.cli.options import (
    OptionPairs,
    OutputOptions,
    Repeated,
    RunCompareOptions,
    parse_options,
)
from misstep.cli.output import print_json, print_sections, prints_to_stderr, run_with_progress
from misstep.cli.process import DONE
from misstep.cli.summary import print_summary
from misstep.core.errors import InputError, unknown
from misstep.core.faults import parse_conditions
from misstep.core.secrets import storable
from misstep.core.settings import Settings, can_read, flag_of
from misstep.features import OPTION_GROUPS
from misstep.models.pricing import parse_price
from misstep.runner.multi_run import RunConfig
from misstep.runner.resume import resume_run
from misstep.runner.run import start_run
from misstep.runner.runfile import storable_settings
from misstep.runner.verify import is_verification

# The settings that `SweepOptions` and -o do not give.
_UNREPEATED_SETTINGS = "^(?!(options|model|agent|price|default_reader|is_model_named)$)"

_VARIABLE_SETTINGS = (
    "temperature",
    "reasoning_effort",
    "max_tokens",
    "max_steps",
    "extra",
    "pool",
    "top_k",
)
# A suite's own options may change its tasks, which could then not be paired.
_VARIABLE_OPTIONS = tuple(key for group in OPTION_GROUPS for key in group.__struct_fields__)

# The client brings its own agent and model, so only the episode's settings apply.
_EPISODE_SETTINGS = "^(settings|seed|pool|top_k|max_steps|time_limit|data|(user|judge)_.*)$"


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class SweepOptions:
    """The flags that may be given more than once, to make a run for each combination."""

    model: Repeated = ()
    """The agent's model: `provider/name`, `local` (default), or `own` (an application's \
default). Repeat it to compare."""
    agent: Repeated = (Settings.agent,)
    """`native` (default), `react`, `direct`, `cot`, `plan`, `reference`, `idle`, \
`python:FILE:FUNCTION`, `command:LINE` or `http:URL`. Repeat it to compare."""
    vary: Repeated = ()
    """Repeat it to compare values of a setting, as in --vary pool=all --vary pool=retrieved."""
    price: Repeated = ()
    """The model's price as `IN,OUT[,CACHE_READ[,CACHE_WRITE]]`, in US dollars for a million \
tokens. One for each model."""


def run(
    suite: str = "shop",
    /,
    *,
    sweep: SweepOptions | None = None,
    settings: Annotated[Settings | None, Parameter(name="*", parse=_UNREPEATED_SETTINGS)] = None,
    option: OptionPairs = None,
    out: Path | None = None,
    dry_run: bool = False,
    comparing: RunCompareOptions | None = None,
    output: OutputOptions | None = None,
) -> int:
    """Run an agent on a suite, and say where it went wrong.

    Args:
        suite: A suite file, a folder that holds suite.yaml, or a name from `misstep suites`.
        out: The run file to create; for several, how their names begin. Default: under runs/.
        dry_run: Estimate the calls and the cost, and run nothing.
    """
    shared = dataclasses.replace(settings or Settings(), options=parse_options(option))
    configs = _expand_sweep(sweep or SweepOptions(), shared)
    output, comparing = output or OutputOptions(), comparing or RunCompareOptions()
    if dry_run:
        return _dry_run(suite, configs, output)
    if len(configs) > 1 or comparing.baseline:
        from misstep.cli.compare import run_and_compare

        return run_and_compare(suite, configs, out, comparing, output)
    if comparing != RunCompareOptions():
        raise InputError("there is nothing to compare: give --baseline, or a second --model")
    path = run_with_progress(lambda progress: start_run(suite, configs[0].settings, out, progress))
    return print_summary(path, output)


def _dry_run(suite: str, configs: Sequence[RunConfig], output: OutputOptions) -> int:
    """Print what the runs would cost, and run nothing."""
    from misstep.reports.scorecard import forecast_section
    from misstep.runner.estimate import estimate_run

    if output.junit:
        raise InputError("a dry run has no tests to write as JUnit")
    if output.asks_for_table:
        raise InputError("a dry run measures nothing, so it takes no --metric, --by or --csv")
    with prints_to_stderr():  # a suite's code may print as it loads
        forecasts = [estimate_run(suite, c.settings, c.settings.label or c.label) for c in configs]
    if output.as_json:
        print_json({"format": 1, "dry_run": forecasts})
    else:
        print_sections([forecast_section(forecasts, output.volume)], output)
    return DONE


def _expand_sweep(sweep: SweepOptions, settings: Settings) -> list[RunConfig]:
    """Return a run for each combination of model, agent and `--vary` values."""
    names = sweep.model or (settings.model,)
    settings = replace(settings, is_model_named=bool(sweep.model))
    if len(sweep.price) not in (0, len(names)):
        raise InputError("give --price once for each --model, in the same order")
    prices: Sequence[str | None] = sweep.price or [None] * len(names)
    models = list(zip(names, prices, strict=True))
    reader = next((each for each in models if can_read(each[0])), None)
    found = []
    variations = product(*_parse_variations(sweep.vary))
    for (model, price), agent, changes in product(models, sweep.agent, variations):
        uses_model = agent_traits(agent).uses_model
        if not uses_model and (model, price) != models[0]:
            continue  # once is enough
        own = replace(settings, model=model, agent=agent, price=price)
        if reader and model != reader[0]:  # one reader for all, or the runs would not be comparable
            own = replace(own, default_reader=reader)
        for name, text in changes:
            own = _with_variation(own, name, text)
        shown = storable_settings(own).agent  # names end up in file names and reports
        label = ", ".join(storable(f"{name}={text}") for name, text in changes)
        names_model = len(models) > 1 and uses_model
        words = [model if names_model else "", shown if len(sweep.agent) > 1 else "", label]
        found.append(RunConfig(own, " ".join(words).strip() or shown, label))
    if settings.label and len(found) > 1:  # each adds what sets it apart
        return [
            run._replace(settings=replace(run.settings, label=f"{settings.label}, {run.name}"))
            for run in found
        ]
    return found


def _parse_variations(given: Sequence[str]) -> list[list[tuple[str, str]]]:
    """Group the `--vary NAME=VALUE` flags by name."""
    by_name: dict[str, list[tuple[str, str]]] = {}
    for pair in given:
        name, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"--vary takes NAME=VALUE, not {pair!r}")
        name = name.replace("-", "_")
        by_name.setdefault(name, []).append((name, text))
    return list(by_name.values())


def _with_variation(settings: Settings, name: str, text: str) -> Settings:
    """Return the settings with one setting or `-o` option changed."""
    if name in _VARIABLE_OPTIONS:
        return replace(settings, options=settings.options | {name: text})
    if name not in _VARIABLE_SETTINGS:
        raise InputError(
            f"--vary: {unknown('setting', name, [*_VARIABLE_SETTINGS, *_VARIABLE_OPTIONS])}"
        )
    try:
        value = msgspec.convert(text, get_type_hints(Settings)[name], strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"--vary {name}={text}: {error}") from None
    return replace(settings, **{name: value})


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ResumeSettings:
    """The stored settings that may change, since they do not alter what is measured."""

    concurrency: int | None = None
    """Episodes in flight."""
    workers: int | None = None
    """The size of a local Dask cluster to use; 0 for no cluster."""
    scheduler: str | None = None
    """The address of a Dask cluster to use."""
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
    """The price of the model that plays the user, written like --price."""
    judge_price: str | None = None
    """The price of the model that judges, written like --price."""
    base_url: str | None = None
    """The model's endpoint, if it has moved."""
    api_key_env: str | None = None
    """The environment variable that holds its key."""
    header: tuple[str, ...] = ()
    """The model's request headers, in place of the stored ones. Repeatable."""
    user_header: tuple[str, ...] = ()
    """The simulated user's request headers, in place of the stored ones. Repeatable."""
    judge_header: tuple[str, ...] = ()
    """The judge's request headers, in place of the stored ones. Repeatable."""
    agent: str | None = None
    """The run's own agent again, if a secret in it was not stored."""
    extra: str | None = None
    """The agent's extra request fields again, if a secret in them was not stored."""
    user_extra: str | None = None
    """The simulated user's extra request fields again, if a secret in them was not stored."""
    judge_extra: str | None = None
    """The judge's extra request fields again, if a secret in them was not stored."""
    user_base_url: str | None = None
    """The simulated user's endpoint again, if a secret in it was not stored."""
    judge_base_url: str | None = None
    """The judge's endpoint again, if a secret in it was not stored."""


def resume(
    run: Path,
    /,
    *,
    changed: ResumeSettings | None = None,
    option: OptionPairs = None,
    output: OutputOptions | None = None,
) -> int:
    """Run what a run is missing, and what errored, with its stored settings.

    Args:
        run: The run file.
    """
    changes, output = given_settings(changed or ResumeSettings(), option), output or OutputOptions()
    run_with_progress(lambda progress: resume_run(run, changes, progress))
    if is_verification(run) and not (
        output.junit or output.asks_for_table or output.bounds.are_set
    ):
        from misstep.cli.verify import print_verification

        return print_verification(run, output)
    return print_summary(run, output)


def given_settings(flags: ResumeSettings, option: Sequence[str] | None) -> dict[str, Any]:
    """Return the settings that the flags give in place of a run's own."""
    changes = {k: v for k, v in asdict(flags).items() if v not in (None, ())}
    changes["options"] = parse_options(option)
    if changes.keys() & {"workers", "scheduler"}:  # either one replaces the stored cluster
        changes |= {name: changes.get(name) or None for name in ("workers", "scheduler")}
    for name in ("price", "user_price", "judge_price"):
        if name in changes:  # checked before it is stored
            parse_price(changes[name], flag_of(name))
    return changes


def serve(
    suite: str = "shop",
    /,
    *,
    task: str,
    faults: str | None = None,
    http: bool = False,
    port: int | None = None,
    settings: Annotated[Settings | None, Parameter(name="*", parse=_EPISODE_SETTINGS)] = None,
    option: OptionPairs = None,
    out: Path | None = None,
    output: OutputOptions | None = None,
) -> int:
    """Offer one task to an MCP client, then grade it.

    The task ends when the client calls submit_answer or hangs up, or at Ctrl-C.

    Args:
        suite: A suite file, a folder that holds suite.yaml, or a name from `misstep suites`.
        task: The task's id.
        faults: One fault to inject, such as P1 or lost-reply.
        http: Serve streamable HTTP on loopback, not stdio. The address goes to stderr.
        port: The port, which implies --http. Default: a free one.
        out: The run file to create. Default: a fresh name under runs/.
    """
    from misstep.agents.bridge.server import serve_over_http, serve_over_stdio
    from misstep.features.unfamiliar import tool_changes

    http = http or port is not None
    agent = "mcp:http" if http else "mcp:stdio"
    chosen = dataclasses.replace(
        settings or Settings(),
        agent=agent,
        task=(task,),
        faults=faults,
        options=parse_options(option),
    )
    if len(parse_conditions(faults)) > 1:
        raise InputError("serve plays one episode: give --faults one kind")
    if (recipe := tool_changes(chosen)) and not recipe.alone:
        raise InputError("serve plays one episode: add `alone`, as in -o unfamiliar=all,alone")

    def start(*_: object) -> AbstractAsyncContextManager[Agent]:
        return serve_over_http(port or 0, _announce) if http else serve_over_stdio()

    path = run_with_progress(
        lambda progress: start_run(suite, chosen, out, progress, start), takes_stdout=not http
    )
    return print_summary(path, output or OutputOptions())


def _announce(url: str) -> None:
    print(f"Serving the task at {url}", file=sys.stderr, flush=True)
