"""Reading `-o KEY=VALUE` options."""

from collections.abc import Mapping, Sequence

from misstep.core.errors import InputError
from misstep.core.settings import Settings


def choice(settings: Settings, key: str, values: Sequence[str]) -> str:
    """The option's value, which must be one of `values`. The first is the default."""
    value = settings.options.get(key, values[0])
    if value not in values:
        raise InputError(f"-o {key} takes {' or '.join(values)}, not {value!r}")
    return value


def names_in(options: Mapping[str, str], key: str) -> list[str]:
    """The option's names, which commas or spaces keep apart."""
    return options.get(key, "").replace(",", " ").split()
