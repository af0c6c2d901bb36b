"""The `suite` tool source: another suite's tools, with the state that they start from."""

import os
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from misstep.core.errors import InputError, Invalid, Location
from misstep.core.settings import Settings
from misstep.core.shapes import Shape, read
from misstep.core.values import JsonObject, digest
from misstep.core.world import World
from misstep.episodes.suite import Suite
from misstep.suites.find import load_suite, suite_file
from misstep.worlds.guard.calls import opened_under
from misstep.worlds.source import Start, ToolSource, shared_tools

_loading: set[str] = set()


class _Entry(Shape):
    suite: str
    data: str | None = None
    options: dict[str, str] = {}


class Borrowed:
    """An entry of the borrower's own `state` takes the place of the lender's."""

    def __init__(self, suite: Suite) -> None:
        self.suite, self.kind, self.tools = suite, suite.source.kind, suite.source.tools
        self.shared_tools = shared_tools(suite.source)
        first = next(iter(suite.fingerprints.values()), None)  # a task's covers the state
        self.fingerprint = digest([suite.source.fingerprint, first and first.setup])
        self.instructions = suite.server_instructions

    def open(self, start: Start) -> AbstractAsyncContextManager[World]:
        start = replace(start, state={**self.suite.state, **start.state})
        return opened_under(self.suite.guard, partial(self.suite.source.open, start))


def read_source(data: JsonObject, folder: Path, at: Location) -> ToolSource:
    entry = read(data, _Entry, at)
    path = suite_file(str(folder / entry.suite))
    name = str(path.resolve()) if path else entry.suite
    if name in _loading:
        raise Invalid((*at, "suite"), f"{entry.suite} takes its tools from itself")
    files = entry.data and os.path.normpath(folder.resolve() / Path(entry.data).expanduser())
    settings = Settings(data=files, options=entry.options)
    _loading.add(name)
    try:
        return Borrowed(load_suite(name, settings))
    except InputError as error:
        raise Invalid((*at, "suite"), str(error)) from None
    finally:
        _loading.discard(name)
