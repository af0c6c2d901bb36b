"""Loading a suite from a file, a folder or a registered name, to run it or to borrow its tools."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from misstep.applications.command_line import is_program
from misstep.core.errors import DocumentError, InputError, Location, unknown
from misstep.core.options import check_options
from misstep.core.settings import Settings
from misstep.core.validation import InputRecord, parse_as
from misstep.core.values import JsonObject, digest
from misstep.core.world import ToolSource, World, WorldStart, shared_tools, shows_all_state
from misstep.episodes.suite import Suite, SuiteProvider
from misstep.features import OPTION_GROUPS
from misstep.files.documents import Document, read_document
from misstep.suites import SUITES
from misstep.suites.suite_file import FileSuite, SuiteFileOptions
from misstep.suites.world_key import RESOURCES
from misstep.worlds.guard import open_guarded

_FILE_NAMES = ("suite.yaml", "suite.yml", "suite.json")

_loading: set[str] = set()


def load_suite(source: str, settings: Settings) -> Suite:
    """Return the suite at a path or with a name. Raises `InputError`, for a bad `-o` too."""
    provider = find_provider(source)
    if source not in provider.members:
        raise InputError(unknown("suite", source, provider.members))
    check_options(settings.options, [provider.options, *OPTION_GROUPS])
    return provider.load(source, settings)


def find_provider(source: str) -> SuiteProvider:
    """Return the provider of a suite file, or of a registered name or prefix, such as `tau2`."""
    if path := find_suite_file(source):
        return SuiteProvider(
            {source: "A suite file."},
            lambda _, settings: read_suite_file(path, settings),
            options=SuiteFileOptions,
        )
    if provider := SUITES.find(source.partition("/")[0]):
        return provider
    if Path(source).is_dir():
        raise InputError(f"{source} holds no suite.yaml; `misstep init {source}` writes one")
    if Path(source).suffix:
        raise InputError(f"there is no suite file at {source}")
    raise InputError(unknown("suite", source, SUITES.names()))


def read_suite_file(path: Path, settings: Settings) -> FileSuite:
    """Return the suite in a file."""
    return suite_of_document(read_document(path), settings)


def suite_of_document(document: Document, settings: Settings) -> FileSuite:
    """Return a file's suite. With a world and no tools, `--agent` may name its application."""
    top = document.data if isinstance(document.data, dict) else {}
    has_resources = isinstance(top.get("world"), dict) and top["world"].keys() & RESOURCES.built_in
    # Both are imported late, since a plain suite needs none of their libraries.
    if "agent" in top or (has_resources and not top.get("tools") and is_program(settings.agent)):
        from misstep.suites.application_suite import ApplicationSuite

        return ApplicationSuite(document, settings)
    if has_resources:
        from misstep.suites.resource_suite import ResourceSuite

        return ResourceSuite(document, settings)
    return FileSuite(document, settings.options)


def check_options_of_any_suite(options: Mapping[str, str]) -> None:
    """Raise `InputError` unless some suite takes these options. A trace may yet name its suite."""
    refusals = []
    for provider in _registered_providers():
        try:
            return check_options(options, [provider.options, *OPTION_GROUPS])
        except InputError as error:
            refusals.append((len(options.keys() & provider.options.__struct_fields__), error))
    raise max(refusals, key=lambda refusal: refusal[0])[1]  # that of the suite which fits best


def find_suite_file(source: str) -> Path | None:
    """Return the suite file that a path names or holds, if there is one."""
    path = Path(source).expanduser()
    return next((p for p in (path, *(path / name for name in _FILE_NAMES)) if p.is_file()), None)


def portable_source(source: str) -> str:
    """Return the source in a form that still finds the suite from another folder."""
    path = find_suite_file(source)
    return str(path.absolute()) if path else source


def registered_suites() -> dict[str, str]:
    """Return each name that `run` takes, with a line about it."""
    return {name: about for each in _registered_providers() for name, about in each.members.items()}


def _registered_providers() -> Iterator[SuiteProvider]:
    return filter(None, map(SUITES.find, SUITES.names()))


class _BorrowedSourceInput(InputRecord):
    suite: str
    data: str | None = None
    options: dict[str, str] = {}


class BorrowedSource:
    """Another suite's tools and state. An entry in the borrower's `state` replaces the lender's."""

    def __init__(self, suite: Suite) -> None:
        self.suite, self.kind, self.tools = suite, suite.source.kind, suite.source.tools
        self.shared_tools = shared_tools(suite.source)
        self.shows_all_state = shows_all_state(suite.source)
        first = next(iter(suite.fingerprints.values()), None)  # a task's covers the state
        self.fingerprint = digest([suite.source.fingerprint, first and first.setup])
        self.instructions = suite.server_instructions

    def open(self, start: WorldStart) -> AbstractAsyncContextManager[World]:
        start = replace(start, state={**self.suite.state, **start.state})
        return open_guarded(self.suite.guard, partial(self.suite.source.open, start))


def read_borrowed_source(data: JsonObject, folder: Path, at: Location) -> ToolSource:
    """Return the source for a `{suite: NAME}` item of `tools`."""
    entry = parse_as(data, _BorrowedSourceInput, at)
    path = find_suite_file(str(folder / entry.suite))
    name = str(path.resolve()) if path else entry.suite
    if name in _loading:
        raise DocumentError((*at, "suite"), f"{entry.suite} takes its tools from itself")
    files = entry.data and os.path.normpath(folder.resolve() / Path(entry.data).expanduser())
    settings = Settings(data=files, options=entry.options)
    _loading.add(name)
    try:
        if (lender := load_suite(name, settings)).application:
            raise InputError(
                f"the tools of {entry.suite} are its application's, and cannot be lent"
            )
        return BorrowedSource(lender)
    except InputError as error:
        raise DocumentError((*at, "suite"), str(error)) from None
    finally:
        _loading.discard(name)
