"""The runs that one `misstep run` asks for: every model with every agent and every variation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import get_type_hints

import msgspec
from cyclopts import Parameter

from misstep.cli.options import Repeated
from misstep.core.errors import InputError, unknown
from misstep.core.secrets import storable
from misstep.core.settings import Settings
from misstep.episodes.suite import ENGINE_OPTIONS
from misstep.running.masking import storable_settings
from misstep.running.race import Entrant

_SETTINGS = ("temperature", "reasoning_effort", "max_tokens", "max_steps", "extra", "pool", "top_k")
_OPTIONS = tuple(key for key in ENGINE_OPTIONS if key != "mode")  # modes have different tasks


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Field:
    """The settings that may be given more than once."""

    model: Repeated = (Settings.model,)
    """The agent's model: `provider/name`, or `local` (default). Repeat it to compare."""
    agent: Repeated = (Settings.agent,)
    """`native` (default), `react`, `direct`, `cot`, `plan`, `reference`, `idle`, \
`python:FILE:FUNCTION`, `command:LINE` or `http:URL`. Repeat it to compare."""
    vary: Repeated = ()
    """Repeat it to compare values of a setting, as in --vary pool=all --vary pool=retrieved."""
    price: Repeated = ()
    """The model's price as `IN,OUT[,CACHE_READ[,CACHE_WRITE]]`, in US dollars for a million \
tokens. One for each model."""


def entrants_of(field: Field, settings: Settings) -> list[Entrant]:
    if len(field.price) not in (0, len(field.model)):
        raise InputError("give --price once for each --model, in the same order")
    prices: Sequence[str | None] = field.price or [None] * len(field.model)
    models = list(zip(field.model, prices, strict=True))
    found = []
    variations = product(*_variations(field.vary))
    for (model, price), agent, changes in product(models, field.agent, variations):
        if agent in ("reference", "idle") and (model, price) != models[0]:
            continue  # it uses no model, so once is enough
        own = replace(settings, model=model, agent=agent, price=price)
        for name, text in changes:
            own = _varied(own, name, text)
        shown = storable_settings(own).agent  # names end up in file names and reports
        label = ", ".join(storable(f"{name}={text}") for name, text in changes)
        names_model = len(models) > 1 and agent not in ("reference", "idle")
        words = [model if names_model else "", shown if len(field.agent) > 1 else "", label]
        found.append(Entrant(own, " ".join(words).strip() or shown, label))
    return found


def _variations(given: Sequence[str]) -> list[list[tuple[str, str]]]:
    by_name: dict[str, list[tuple[str, str]]] = {}
    for pair in given:
        name, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"--vary takes NAME=VALUE, not {pair!r}")
        name = name.replace("-", "_")
        by_name.setdefault(name, []).append((name, text))
    return list(by_name.values())


def _varied(settings: Settings, name: str, text: str) -> Settings:
    if name in _OPTIONS:
        return replace(settings, options=settings.options | {name: text})
    if name not in _SETTINGS:
        raise InputError(f"--vary: {unknown('setting', name, [*_SETTINGS, *_OPTIONS])}")
    try:
        value = msgspec.convert(text, get_type_hints(Settings)[name], strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"--vary {name}={text}: {error}") from None
    return replace(settings, **{name: value})
