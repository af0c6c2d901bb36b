"""The Python interface: running a suite, reading a run, and stepping episodes oneself.

`misstep` itself re-exports what is public.
"""

import asyncio
import os
from collections.abc import Collection, Coroutine, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec

from misstep.agents.base import EpisodeHandle, TurnCounter
from misstep.agents.programs.context import Tool
from misstep.analysis.summary import summarize
from misstep.analysis.tables import run_tables
from misstep.core.errors import InputError, unknown
from misstep.core.faults import parse_conditions
from misstep.core.records import Episode
from misstep.core.settings import USER_SETTINGS, Settings
from misstep.core.task import EpisodeKey, Task
from misstep.core.values import Json, encode, to_plain
from misstep.plans.expressions import as_text
from misstep.runner.event_loop import BackgroundLoop, cancel_once, run_to_end
from misstep.runner.run import (
    EpisodeBatch,
    LocalExecutor,
    Progress,
    open_local_executor,
    select_tasks,
    start_run,
    suite_ids,
)
from misstep.runner.runfile import RunFile
from misstep.suites.loader import load_suite
from misstep.worlds.import_scope import ImportScope
from misstep.worlds.loader import activated, restore_imports

T = TypeVar("T")
PathLike = str | os.PathLike[str]

Action = str | Mapping[str, Json]

_NO_TIME_LIMIT = 1e9  # the caller's own thinking is not the episode's
_ACTION_FORMS = 'an action is text, or {"tool": NAME, "args": {...}}'


class Run:
    """A stored run. It gives plain data, in the shapes of `--json` and `export`."""

    def __init__(self, path: PathLike) -> None:
        self._path = Path(_path_text(path, "a run")).absolute()
        RunFile(self.path).close()

    @property
    def path(self) -> Path:
        """Where the file is."""
        return self._path

    @property
    def summary(self) -> dict[str, Any]:
        """The summary, as `misstep report --json` prints it."""
        with closing(RunFile(self.path)) as file:
            whole = msgspec.structs.replace(summarize(file), tables=run_tables(file))
        summary: dict[str, Any] = to_plain(whole)
        return summary

    def episodes(self, task: str | None = None) -> Iterator[dict[str, Any]]:
        """Every episode, or one task's, as `misstep export` prints them."""
        if task is not None:
            with closing(RunFile(self.path)) as file:
                _check_task(task, file.tasks())
        return self._episodes(task)

    def _episodes(self, task: str | None) -> Iterator[dict[str, Any]]:
        with closing(RunFile(self.path)) as file:
            yield from map(to_plain, file.episodes(task))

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
    path = Path(_path_text(out, "out")) if out else None
    job = start_run(_path_text(suite, "a suite"), _parse_settings(settings), path, Progress())
    try:
        return Run(_run_blocking(job))
    finally:
        restore_imports()


def _path_text(given: object, what: str) -> str:
    """Return a path argument as text, or raise `InputError`."""
    if isinstance(given, str | os.PathLike) and isinstance(text := os.fspath(given), str):
        return text
    raise InputError(f"{what} is given as text or a path, not {given!r}")


def _check_task(task: object, known: Collection[str]) -> None:
    """Raise `InputError` unless the task is one of those known."""
    if not isinstance(task, str):
        raise InputError(f"a task's id is text, not {task!r}")
    if task not in known:
        raise InputError(unknown("task", task, known))


def _faults_text(given: object) -> str:
    """Return one fault condition or a list of them as `--faults` takes them."""
    names = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(name, str) for name in names):
        raise InputError(f'faults are given by name, as in "P1" or ["P0", "P1"], not {given!r}')
    return ",".join(map(str, names))


def _parse_settings(given: dict[str, Any]) -> Settings:
    """Turn keyword arguments into `Settings`, or raise `InputError`."""
    known = list(USER_SETTINGS)
    if stray := [name for name in given if name not in known]:
        raise InputError(unknown("setting", stray[0], known))
    try:
        plain = to_plain(_as_cli_values(given)) | {"is_model_named": "model" in given}
        return msgspec.convert(plain, Settings)
    except (msgspec.ValidationError, TypeError) as error:
        raise InputError(f"bad settings: {error}") from None


def _as_cli_values(given: dict[str, Any]) -> dict[str, Any]:
    """Turn Python's natural forms, such as a dict for `extra`, into the command line's."""
    if isinstance(given.get("replace_model"), dict):
        given["replace_model"] = [f"{old}={new}" for old, new in given["replace_model"].items()]
    for field in USER_SETTINGS.values():
        if field.default == () and isinstance(given.get(field.name), str):
            given[field.name] = [given[field.name]]
        elif field.name.endswith("extra") and isinstance(given.get(field.name), dict):
            given[field.name] = encode(given[field.name]).decode()
    if given.get("faults") is not None:
        given["faults"] = _faults_text(given["faults"])
    if isinstance(given.get("options"), dict):
        given["options"] = {key: _option_text(value) for key, value in given["options"].items()}
    return given


def _option_text(value: Json) -> str:
    return ",".join(map(as_text, value)) if isinstance(value, list | tuple) else as_text(value)


def _run_blocking(job: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end, whether or not this thread has an event loop running."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        # A notebook's loop is busy running the caller, so the job gets a loop of its own.
        with closing(BackgroundLoop()) as background:
            return background.wait_for(job)
    return run_to_end(job)


@dataclass(frozen=True)
class Step:
    """What the agent sees next in an `Environment`. Once `done`, it also has the graded episode."""

    text: str  # the user's message, or the call's result
    instructions: str
    tools: list[Tool]
    done: bool = False
    reward: float | None = 0.0  # 1 for a pass; None if the episode errored, is unclear or ungraded
    episode: dict[str, Any] | None = None


class Environment:
    """A suite as a reinforcement-learning environment, in which the caller is the agent.

    It runs one episode at a time. The settings are those of `misstep.run`.

        with misstep.Environment("shop") as env:
            step = env.reset("cancel-by-id")
            step = env.step({"tool": "cancel_order", "args": {"order_id": "A12"}})
            step = env.step("It is cancelled.")  # step.done, step.reward
    """

    def __init__(self, suite: PathLike = "shop", **settings: Any) -> None:
        chosen = _parse_settings(
            {"agent": "environment:", "time_limit": _NO_TIME_LIMIT, **settings}
        )
        parse_conditions(chosen.faults)  # a bad one must not wait for the first reset
        try:
            loaded = load_suite(_path_text(suite, "a suite"), chosen)
        finally:
            restore_imports()
        self._tasks = list(select_tasks(loaded, chosen))
        self._actions: asyncio.Queue[Action] = asyncio.Queue()
        self._steps: asyncio.Queue[Step | Exception] = asyncio.Queue()
        self._playing: asyncio.Task[None] | None = None
        self._background = BackgroundLoop()
        ids = suite_ids(self._tasks)
        executor = open_local_executor(
            loaded, ids, chosen, start_agent=lambda *_: nullcontext(self._run_agent)
        )
        try:
            opened = self._background.wait_for(self._background.stack.enter_async_context(executor))
        except BaseException:
            self._background.close()
            raise
        finally:
            restore_imports()
        # An episode outlasts a step, and between steps the caller's own modules must be back.
        self._executor = LocalExecutor(opened.context, opened.budget)
        self._imports = opened.imports or ImportScope()
        self._background.stack.push_async_callback(self._drop)

    @property
    def tasks(self) -> list[str]:
        """The ids that `reset` takes."""
        return list(self._tasks)

    def reset(
        self, task: str, *, trial: int = 0, faults: str | Sequence[str] | None = None
    ) -> Step:
        """Begin an episode in a fresh world, dropping any that is under way.

        `faults` is one condition, and by default the environment's own.
        """
        self._require_open()
        _check_task(task, self._tasks)
        if isinstance(trial, bool) or not isinstance(trial, Integral) or trial < 0:
            raise InputError(f"a trial is a whole number from 0, not {trial!r}")
        executor = (
            self._executor if faults is None else _with_faults(_faults_text(faults), self._executor)
        )
        condition, *others = parse_conditions(named := executor.context.settings.faults)
        if others:
            raise InputError(
                f"an episode has one fault condition, not {named!r}; "
                f"choose one, as in reset({task!r}, faults={condition!r})"
            )
        key = EpisodeKey.parse(task, int(trial), condition)
        with activated(self._imports, restore=True):
            return self._background.wait_for(self._reset(key, executor))

    def step(self, action: Action) -> Step:
        """Say some text, or make a call given as `{"tool": NAME, "args": {...}}`."""
        self._require_open()
        with activated(self._imports, restore=True):
            return self._background.wait_for(self._step(_validate_action(action)))

    def close(self) -> None:
        """Drop any episode that is under way, and release the suite's resources."""
        with activated(self._imports, restore=True):
            self._background.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _require_open(self) -> None:
        if self._background.is_closed:
            raise InputError("this environment is closed; make a new one")

    async def _drop(self) -> None:
        if self._playing:
            await cancel_once([self._playing])

    async def _reset(self, key: EpisodeKey, executor: LocalExecutor) -> Step:
        await self._drop()
        self._actions, self._steps = asyncio.Queue(), asyncio.Queue()
        self._playing = asyncio.create_task(self._run(key, executor))
        return await self._next()

    async def _step(self, action: Action) -> Step:
        if self._playing is None or self._playing.done():
            raise InputError("no episode is under way; call reset first")
        self._actions.put_nowait(action)
        return await self._next()

    async def _next(self) -> Step:
        step = await self._steps.get()
        if self._playing and (isinstance(step, Exception) or step.done):
            await self._playing
        if isinstance(step, Exception):
            raise step
        return step

    async def _run(self, key: EpisodeKey, executor: LocalExecutor) -> None:
        try:
            batch = EpisodeBatch([key], {}, 1)
            await executor.run(
                batch, lambda done: self._steps.put_nowait(_final_step(done.episode))
            )
        except Exception as error:
            self._steps.put_nowait(error)

    async def _run_agent(self, handle: EpisodeHandle, _task: Task) -> None:
        counter = TurnCounter(handle)
        text: str | None = counter.prompt.text
        while text is not None:
            tools = [Tool(s.name, s.description, to_plain(s.parameters)) for s in handle.tools()]
            self._steps.put_nowait(Step(text, handle.instructions, tools))
            action = await self._actions.get()
            if isinstance(action, str):
                text = await counter.say(action)
            else:
                text = (await counter.call(action["tool"], action.get("args", {}))).text


def _with_faults(faults: str, executor: LocalExecutor) -> LocalExecutor:
    """Return the executor as `--faults` would have it, which offers `wait` under P0 too."""
    settings = replace(executor.context.settings, faults=faults)
    return LocalExecutor(executor.context._replace(settings=settings), executor.budget)


def _validate_action(action: object) -> Action:
    """Return a copy of the action as plain JSON, or raise `InputError`."""
    if not isinstance(action, str | Mapping):
        raise InputError(f"{_ACTION_FORMS}, not of type {type(action).__name__}")
    try:
        copy: Action = to_plain(action)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"an action holds only JSON: {error}") from None
    if isinstance(copy, str):
        return copy
    if stray := [key for key in copy if key not in ("tool", "args")]:
        raise InputError(f"{_ACTION_FORMS}; it has no key {stray[0]!r}")
    if not (isinstance(copy.get("tool"), str) and isinstance(copy.get("args", {}), dict)):
        raise InputError(_ACTION_FORMS)
    return copy


def _final_step(episode: Episode) -> Step:
    reward = {"passed": 1.0, "failed": 0.0}.get(episode.outcome)
    return Step("", "", [], done=True, reward=reward, episode=to_plain(episode))
