"""Reading `-o KEY=VALUE` options."""

from collections.abc import Mapping, Sequence

from misstep.core.errors import InputError
from misstep.core.settings import Settings

_ON, _OFF = ("true", "yes", "on", "1"), ("false", "no", "off", "0")


def choice(settings: Settings, key: str, values: Sequence[str]) -> str:
    """The option's value, which must be one of `values`. The first is the default."""
    value = settings.options.get(key, values[0])
    if value not in values:
        raise InputError(f"-o {key} takes {' or '.join(values)}, not {value!r}")
    return value


def switch(settings: Settings, key: str, default: bool = False) -> bool:
    """The value of an option that is on or off."""
    value = settings.options.get(key, str(default))
    if value.lower() not in (*_ON, *_OFF):
        raise InputError(f"-o {key} takes true or false, not {value!r}")
    return value.lower() in _ON


def names_in(options: Mapping[str, str], key: str) -> list[str]:
    """The option's names, which commas or spaces keep apart."""
    return options.get(key, "").replace(",", " ").split()
