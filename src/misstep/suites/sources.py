"""The `tools` and `world` keys of a suite file."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from misstep import plugins
from misstep.core.errors import InputError, Invalid, Location, unknown
from misstep.core.shapes import Shape, as_list, as_mapping, read
from misstep.core.values import Json, JsonObject
from misstep.files.paths import beside, existing_file
from misstep.worlds.guard.allowed import Allowed
from misstep.worlds.guard.calls import Guard
from misstep.worlds.guard.hooks import loading_tools
from misstep.worlds.python import PythonSource
from misstep.worlds.resettable import Hooks, Resettable
from misstep.worlds.source import Combined, ToolSource
from misstep.worlds.subsets import NarrowedSource, fits
from misstep.worlds.tapes import Player, Recorder
from misstep.worlds.user_code import begin_suite, load_function

# An entry in `misstep.sources`. It reads one item of `tools`, such as {mcp: […]}, given the
# suite's folder, and raises `Invalid` at or below the location.
SourceReader = Callable[[JsonObject, Path, Location], ToolSource]


class _Handling(Shape):
    """The keys that work on every kind of source."""

    only: list[str] | str = []
    read_only: list[str] | str = []
    record: str | None = None
    replay: str | None = None


class _World(Shape):
    """The `world` key, where it is a mapping."""

    setup: str | None = None
    snapshot: str | None = None
    teardown: str | None = None
    allow: list[str] | str = []


def _declared(world: Json) -> _World:
    if world in (None, "live", "forkable"):
        return _World()
    if not isinstance(world, dict):
        choices = ["forkable", "live", "{setup: …, snapshot: …, teardown: …}", "{allow: […]}"]
        raise Invalid(("world",), unknown("kind of world", str(world), choices))
    return read(world, _World, ("world",))


def guard_of(world: Json, folder: Path) -> Guard | None:
    """The guard over Misstep's own runs. A live world, or one with hooks, has none."""
    declared = _declared(world)
    entries = as_list(declared.allow)
    if not all(map(str.strip, entries)):
        raise Invalid(("world", "allow"), "an entry is empty; name an address, a program or a path")
    return None if world == "live" or declared.setup else Guard(Allowed(entries, folder.resolve()))


def without_allow(world: Json) -> Json:
    """The part of `world` that an agent can meet."""
    if not isinstance(world, dict):
        return world
    return {key: value for key, value in world.items() if key != "allow"} or None


def read_source(tools: Json, world: Json, folder: Path) -> tuple[ToolSource, str]:
    """The suite's tools as one source, and the text of its Python files."""
    files, others = [], []
    for index, entry in enumerate(as_list(tools if tools is not None else [])):
        at = ("tools", index)
        if isinstance(entry, str):
            files.append(existing_file(entry, folder, at))
        else:
            others.append(_other_source(as_mapping(entry, "a tool source", at), folder, at))
    begin_suite(folder)
    declared, world = _declared(world), without_allow(world)
    with loading_tools() if files else nullcontext():
        python = PythonSource.from_files(files, folder)
    specs = [spec for source in (python, *others) for spec in source.tools.values()]
    if world in (None, "live") and not any(spec.writes for spec in specs):
        python.assume_writes()  # no mark and no snapshot shows which tools write
    if world in ("live", "forkable"):
        python.kind = world
    sources: list[ToolSource] = [python, *others] if files or not others or world else others
    source = sources[0] if len(sources) == 1 else Combined(sources)
    if declared.setup or declared.snapshot or declared.teardown:
        source = Resettable(source, _hooks(declared, folder))
    return source, python.code.decode(errors="replace")


def _other_source(entry: JsonObject, folder: Path, at: Location) -> ToolSource:
    own = {key: value for key, value in entry.items() if key not in _Handling.__struct_fields__}
    how = read({key: value for key, value in entry.items() if key not in own}, _Handling, at)
    if "openapi" in own:  # its mock answers a POST that only reads, and stores the others
        own["read_only"] = as_list(how.read_only)
    if how.record and how.replay:
        raise Invalid((*at, "replay"), "give record or replay, not both")
    if how.replay:  # the source itself is neither started nor reached
        source: ToolSource = Player(existing_file(how.replay, folder, (*at, "replay")))
    else:
        source = _plugged_in(own, folder, at)
    if how.record:
        source = Recorder(source, beside(folder, how.record))
    return _selected(source, as_list(how.only), as_list(how.read_only), at)


def _selected(source: ToolSource, only: list[str], reads: list[str], at: Location) -> ToolSource:
    for key, patterns in (("only", only), ("read_only", reads)):
        for pattern in patterns:
            if not any(fits(name, [pattern]) for name in source.tools):
                raise Invalid((*at, key), unknown("tool", pattern, source.tools))
    return NarrowedSource(source, only, reads) if only or reads else source


def _plugged_in(entry: JsonObject, folder: Path, at: Location) -> ToolSource:
    for key in entry:
        reader: SourceReader | None = plugins.find("sources", key)
        if reader is not None:
            return reader(entry, folder, at)
    kinds = ["FILE.py", *plugins.names("sources")]
    raise Invalid(at, unknown("tool source", next(iter(entry), ""), kinds))


def _hooks(named: _World, folder: Path) -> Hooks:
    if not (named.setup and named.snapshot):
        raise Invalid(("world",), "reset hooks need both `setup` and `snapshot`")
    try:
        setup, snapshot = (load_function(name, folder) for name in (named.setup, named.snapshot))
        teardown = load_function(named.teardown, folder) if named.teardown else None
    except InputError as error:
        raise Invalid(("world",), str(error)) from None
    return Hooks(setup, snapshot, teardown)
