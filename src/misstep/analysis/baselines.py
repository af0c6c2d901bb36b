"""Baseline files: a run's results, small enough to keep in git."""

import codecs
from contextlib import closing
from pathlib import Path

import msgspec

from misstep.analysis.results import BASELINE_FORMAT, Results, results_of
from misstep.core.errors import InputError
from misstep.core.values import encode
from misstep.files.atomic import write_file
from misstep.running.runfile import RunFile, is_run_file


class _Versioned(msgspec.Struct):
    misstep_baseline: int


def load_results(path: Path) -> Results:
    """Read a run file or a baseline file."""
    if is_run_file(path) or not path.is_file():
        with closing(RunFile(path)) as run:
            return results_of(run)
    try:
        text = path.read_bytes().removeprefix(codecs.BOM_UTF8)
        # The version is read first, since a newer file need not have today's shape.
        is_newer = msgspec.json.decode(text, type=_Versioned).misstep_baseline > BASELINE_FORMAT
        results = None if is_newer else msgspec.json.decode(text, type=Results)
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not a Misstep run file, nor a baseline from "
            f"`misstep report RUN --save-baseline FILE` ({error})"
        ) from None
    if results is None:
        raise InputError(f"{path} is in a format newer than this Misstep reads; upgrade it")
    results.path = str(path)
    return results


def write_baseline(results: Results, path: Path) -> None:
    """One task a line, so that a diff can be read task by task."""
    if not results.complete:
        raise InputError(f"{results.path} is incomplete, and no gate could pass against it")
    if path.exists() and not _is_baseline(path):
        raise InputError(f"{path} exists and is no baseline, so it is not overwritten")
    fields = msgspec.structs.asdict(results)
    head = _members({key: fields[key] for key in fields if key not in ("tasks", "path")})
    tasks = b",\n".join(_members({task: result}) for task, result in results.tasks.items())
    write_file(path, b'{%s,"tasks":{\n%s\n}}\n' % (head, tasks))


def _members(mapping: object) -> bytes:
    """A JSON object without its braces."""
    return encode(mapping)[1:-1]


def _is_baseline(path: Path) -> bool:
    """Even one that a merge has left broken."""
    try:
        with path.open("rb") as file:
            return b"misstep_baseline" in file.read(64)
    except OSError:
        return False
