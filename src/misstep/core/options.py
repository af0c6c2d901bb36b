"""Reading `-o KEY=VALUE` options."""

from collections.abc import Sequence

from misstep.core.errors import InputError
from misstep.core.settings import Settings


def choice(settings: Settings, key: str, values: Sequence[str]) -> str:
    """The option's value, which must be one of `values`. The first is the default."""
    value = settings.options.get(key, values[0])
    if value not in values:
        raise InputError(f"-o {key} takes {' or '.join(values)}, not {value!r}")
    return value
