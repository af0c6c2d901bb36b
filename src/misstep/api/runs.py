"""Running and reading runs from Python."""

import asyncio
import os
from collections.abc import Coroutine, Iterator
from contextlib import closing
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from misstep.analysis.summary import summarize
from misstep.core.errors import InputError, unknown
from misstep.core.expressions import as_text
from misstep.core.settings import Settings
from misstep.core.values import encode, plain
from misstep.running.background import Background
from misstep.running.jobs import start_run
from misstep.running.loops import run_to_end
from misstep.running.progress import Progress
from misstep.running.runfile import RunFile

T = TypeVar("T")
PathLike = str | os.PathLike[str]


class Run:
    """A run file. What it gives is plain data, in the shapes of `--json` and `export`."""

    def __init__(self, path: PathLike) -> None:
        self._path = Path(path).absolute()
        RunFile(self.path).close()

    @property
    def path(self) -> Path:
        """Where the file is."""
        return self._path

    @property
    def summary(self) -> dict[str, Any]:
        """The summary, as `misstep report --json` prints it."""
        with closing(RunFile(self.path)) as file:
            summary: dict[str, Any] = plain(summarize(file))
        return summary

    def episodes(self, task: str | None = None) -> Iterator[dict[str, Any]]:
        """Every episode, or one task's, as `misstep export` prints them."""
        with closing(RunFile(self.path)) as file:
            yield from map(plain, file.episodes(task))

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"


def open_run(path: PathLike) -> Run:
    """Open a stored run."""
    return Run(path)


def run(suite: PathLike = "shop", *, out: PathLike | None = None, **settings: Any) -> Run:
    """Run a suite and wait for it to end. This works inside a running event loop too.

    The settings are the options of `misstep run`, with underscores: `model="openai/NAME"`,
    `trials=4`, `task=["a", "b"]`. Bad input raises `InputError`.
    """
    job = start_run(
        os.fspath(suite), settings_from(settings), Path(out) if out else None, Progress()
    )
    return Run(_finish(job))


def settings_from(given: dict[str, Any]) -> Settings:
    known = [field.name for field in fields(Settings)]
    if stray := [name for name in given if name not in known]:
        raise InputError(unknown("setting", stray[0], known))
    for field in fields(Settings):
        if field.default == () and isinstance(given.get(field.name), str):
            given[field.name] = [given[field.name]]
        elif field.name.endswith("extra") and isinstance(given.get(field.name), dict):
            given[field.name] = encode(given[field.name]).decode()
    if isinstance(given.get("faults"), list | tuple):
        given["faults"] = ",".join(given["faults"])
    if isinstance(given.get("options"), dict):
        given["options"] = {key: as_text(value) for key, value in given["options"].items()}
    try:
        return msgspec.convert(plain(given), Settings)
    except (msgspec.ValidationError, TypeError) as error:
        raise InputError(f"bad settings: {error}") from None


def _finish(job: Coroutine[Any, Any, T]) -> T:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        # A notebook's loop is busy running the caller, so the job gets a loop of its own.
        with closing(Background()) as background:
            return background.wait_for(job)
    return run_to_end(job)
