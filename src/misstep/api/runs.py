"""Running and reading runs from Python."""

import asyncio
import os
from collections.abc import Collection, Coroutine, Iterator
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
        self._path = Path(path_text(path, "a run")).absolute()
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
        if task is not None:
            with closing(RunFile(self.path)) as file:
                check_task(task, file.tasks())
        return self._episodes(task)

    def _episodes(self, task: str | None) -> Iterator[dict[str, Any]]:
        with closing(RunFile(self.path)) as file:
            yield from map(plain, file.episodes(task))

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"


def open_run(path: PathLike) -> Run:
    """Open a stored run."""
    return Run(path)


def run(suite: PathLike = "shop", *, out: PathLike | None = None, **settings: Any) -> Run:
    """Run a suite and wait for it to end. This works inside a running event loop too.

    The settings are the options of `misstep run` that shape one run, with underscores:
    `model="openai/NAME"`, `trials=4`, `task=["a", "b"]`. Bad input raises `InputError`.
    """
    path = Path(path_text(out, "out")) if out else None
    job = start_run(path_text(suite, "a suite"), settings_from(settings), path, Progress())
    return Run(_finish(job))


def path_text(given: object, what: str) -> str:
    if isinstance(given, str | os.PathLike) and isinstance(text := os.fspath(given), str):
        return text
    raise InputError(f"{what} is given as text or a path, not {given!r}")


def check_task(task: object, known: Collection[str]) -> None:
    if not isinstance(task, str):
        raise InputError(f"a task's id is text, not {task!r}")
    if task not in known:
        raise InputError(unknown("task", task, known))


def faults_text(given: object) -> str:
    """One condition or a list of them, as `--faults` takes them."""
    names = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(name, str) for name in names):
        raise InputError(f'faults are given by name, as in "P1" or ["P0", "P1"], not {given!r}')
    return ",".join(map(str, names))


def settings_from(given: dict[str, Any]) -> Settings:
    known = [field.name for field in fields(Settings)]
    if stray := [name for name in given if name not in known]:
        raise InputError(unknown("setting", stray[0], known))
    try:
        return msgspec.convert(plain(_as_typed(given)), Settings)
    except (msgspec.ValidationError, TypeError) as error:
        raise InputError(f"bad settings: {error}") from None


def _as_typed(given: dict[str, Any]) -> dict[str, Any]:
    """Python's natural forms, turned into those that the command line gives."""
    for field in fields(Settings):
        if field.default == () and isinstance(given.get(field.name), str):
            given[field.name] = [given[field.name]]
        elif field.name.endswith("extra") and isinstance(given.get(field.name), dict):
            given[field.name] = encode(given[field.name]).decode()
    if given.get("faults") is not None:
        given["faults"] = faults_text(given["faults"])
    if isinstance(given.get("options"), dict):
        given["options"] = {key: as_text(value) for key, value in given["options"].items()}
    return given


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
