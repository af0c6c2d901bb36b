"""Finding suites, providers and other parts by name, through entry points."""

from functools import cache
from importlib import metadata
from typing import Any

from misstep.core.errors import InputError


@cache
def _installed() -> Any:
    return metadata.entry_points()  # one scan serves every group


@cache
def _group(group: str) -> dict[str, metadata.EntryPoint]:
    return {entry.name: entry for entry in _installed().select(group=f"misstep.{group}")}


def names(group: str) -> list[str]:
    """The names registered under the entry-point group `misstep.<group>`."""
    return sorted(_group(group))


@cache
def find(group: str, name: str) -> Any | None:
    """The object registered under this name, or None."""
    entry = _group(group).get(name)
    if entry is None:
        return None
    try:
        return entry.load()
    except (ImportError, AttributeError) as error:
        raise InputError(f"the plug-in {name!r} ({entry.value}) did not load: {error}") from error
