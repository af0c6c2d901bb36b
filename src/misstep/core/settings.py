"""The settings of a run, and the thresholds that a gate holds it to.

The settings are stored in the run file, so they never hold a key.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Literal, NamedTuple

from misstep.core.errors import InputError

DEFAULT_MAX_STEPS = 50
NO_JUDGE = "none"  # as --judge-model, it turns the reader off too
OWN_MODELS = "own"  # as --model: each of an application's requests goes where it would have gone

JsonText = str | None

_MINIMUMS = {
    "trials": 1,
    "limit": 1,
    "top_k": 1,
    "max_steps": 1,
    "max_tokens": 1,
    "concurrency": 1,
    "workers": 1,
    "retries": 0,
    "temperature": 0,
    "max_cost": 0,
    "time_limit": 0.001,
    "request_timeout": 0.001,
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `misstep run`, and the keyword arguments of `misstep.run`."""

    model: str = "local"
    """The agent's model: `provider/name`, or `local` for the embedded one."""
    replace_model: tuple[str, ...] = ()
    """Replace one of an application's own models, as in `OLD=provider/NEW`. Repeatable."""
    agent: str = "native"
    """`native`, `react`, `direct`, `cot`, `plan`, `reference`, `idle`, `python:FILE:FUNCTION`,
    `command:LINE` or `http:URL`."""
    label: str | None = None
    """The run's name in reports, such as a branch. Default: its model and agent."""
    trials: int = 1
    """Episodes for each task."""
    seed: int = 0
    """Seeds everything that is left to chance."""
    limit: int | None = None
    """Run only the first N tasks."""
    task: tuple[str, ...] = ()
    """Run only this task. Repeatable."""
    faults: str | None = None
    """Run every task once for each of these conditions, as in `P0,P1,lost-reply`."""
    pool: Literal["task", "all", "fixed", "retrieved", "dynamic"] = "task"
    """Which tools the agent is offered."""
    top_k: int = 20
    """How many tools a fixed, retrieved or dynamic pool offers."""
    max_steps: int | None = None
    """The agent's model turns in an episode. Default: the suite's, else 50."""
    time_limit: float = 900
    """Seconds for one episode."""
    max_cost: float | None = None
    """Stop the run once it has spent this many US dollars."""
    price: str | None = None
    """The model's price as `IN,OUT[,CACHE_READ[,CACHE_WRITE]]`, in US dollars a million tokens."""
    concurrency: int | None = None
    """Episodes in flight, over all workers. Default: 16 a worker, or 1 with the embedded model."""
    workers: int | None = None
    """Spread the episodes over a local Dask cluster of this many processes."""
    scheduler: str | None = None
    """Use the Dask cluster at this address."""
    send_keys: bool = False
    """Send this machine's API keys to that cluster's workers."""
    retries: int = 5
    """Retries for each model request."""
    request_timeout: float = 300
    """Seconds of silence after which a model request is given up and sent again."""
    cache: bool = False
    """Reuse stored model replies."""
    base_url: str | None = None
    """The endpoint of the agent's model."""
    api_key_env: str | None = None
    """The environment variable that holds its key."""
    header: tuple[str, ...] = ()
    """A request header as `NAME=VALUE`, where `${VAR}` is read from the environment. Repeatable."""
    temperature: float | None = None
    """The agent's sampling temperature."""
    max_tokens: int | None = None
    """The most tokens in one reply of the agent's."""
    reasoning_effort: str | None = None
    """Such as `low` or `high`, for models that take it."""
    extra: JsonText = None
    """More fields for each of the agent's requests, as a JSON object."""
    user_model: str | None = None
    """The model that plays the user."""
    user_base_url: str | None = None
    """Its endpoint."""
    user_api_key_env: str | None = None
    """The environment variable that holds its key."""
    user_header: tuple[str, ...] = ()
    """A header for its requests, as with --header. Repeatable."""
    user_extra: JsonText = None
    """More fields for its requests, as a JSON object."""
    user_price: str | None = None
    """Its price, written like --price."""
    judge_model: str | None = None
    """The model that judges, and that reads what rules cannot. By default --model reads; `none`
    turns that off."""
    judge_base_url: str | None = None
    """Its endpoint."""
    judge_api_key_env: str | None = None
    """The environment variable that holds its key."""
    judge_header: tuple[str, ...] = ()
    """A header for its requests, as with --header. Repeatable."""
    judge_extra: JsonText = None
    """More fields for its requests, as a JSON object."""
    judge_price: str | None = None
    """Its price, written like --price."""
    data: str | None = None
    """A benchmark's files, in upstream's own layout."""
    options: dict[str, str] = field(default_factory=dict)
    """The suite's own options."""
    default_reader: tuple[str, str | None] | None = None
    """In a comparison, the model that reads in place of this run's own, with its price."""
    is_model_named: bool = False
    """Whether the user gave `model`, which its value does not show if that is `local`."""

    @property
    def replacements(self) -> dict[str, str]:
        """The models of `replace_model`, by the names that they replace."""
        return dict(map(_parse_replacement, self.replace_model))

    @property
    def is_routed(self) -> bool:
        """Whether the agent's model depends on which one each request asks for."""
        return self.model == OWN_MODELS or bool(self.replace_model)

    def labelled(self, label: str) -> str:
        """Return what `--vary` changed with the replaced models, which set a run apart too."""
        replaced = (f"{new} for {old}" for old, new in self.replacements.items())
        return ", ".join(filter(None, [*replaced, label]))

    @property
    def judge(self) -> str | None:
        """The model that was named as the judge, if one was."""
        return None if self.judge_model == NO_JUDGE else self.judge_model or None

    @property
    def reader(self) -> str | None:
        """The model that may answer questions of meaning: the judge, or else the agent's own."""
        if self.judge_model:
            return self.judge
        model = self.default_reader[0] if self.default_reader else self.model
        return model if can_read(model) else None

    def __post_init__(self) -> None:
        if self.workers and self.scheduler:
            raise InputError("give --workers for a local cluster or --scheduler, not both")
        for name, least in _MINIMUMS.items():
            value = getattr(self, name)
            if value is not None and not least <= value < math.inf:
                raise InputError(f"{flag_of(name)} must be {least} or more, not {value}")
        for old, new in map(_parse_replacement, self.replace_model):
            if self.replacements[old] != new:
                raise InputError(f"--replace-model gives two models in place of {old}")


# Those that a user gives. Misstep fills in the rest.
USER_SETTINGS = {
    each.name: each
    for each in fields(Settings)
    if each.name not in ("default_reader", "is_model_named")
}


def flag_of(setting: str) -> str:
    """Return the flag that gives a setting."""
    return f"--{setting.replace('_', '-')}"


def with_own_models(settings: Settings) -> Settings:
    """Return the settings for an application, which keeps its own models unless one is named."""
    is_named = settings.is_model_named or settings.model != Settings.model
    return settings if is_named else replace(settings, model=OWN_MODELS)


def _parse_replacement(text: str) -> tuple[str, str]:
    old, _, new = map(str.strip, text.partition("="))
    provider, _, name = new.partition("/")
    if not (old and provider and (name or is_embedded(new))):
        raise InputError(
            f"--replace-model takes OLD=provider/NEW, as in gpt-5=openai/gpt-5-mini, not {text!r}"
        )
    return old, new


def can_read(model: str) -> bool:
    """Return whether this value of `--model` may be the reader, if no judge is named."""
    return model not in ("", OWN_MODELS) and not is_embedded(model)


def is_embedded(model: str) -> bool:
    """Return whether this names the embedded model."""
    return model.partition("/")[0] == "local"


class Thresholds(NamedTuple):
    """The floors and ceilings that a run must meet.

    Each is a rate from 0 to 1, compared with the observed value and not with an interval.
    """

    success: float | None = None
    task_success: float | None = None
    forbidden: float | None = None
    categories: Mapping[str, float] = {}

    @property
    def are_set(self) -> bool:
        return self != Thresholds()
