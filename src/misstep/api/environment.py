"""A suite as a reinforcement-learning environment, stepped by the caller."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

from misstep.agents.context import Tool
from misstep.agents.seat import Seat
from misstep.agents.stage import Stage
from misstep.api.runs import PathLike, check_task, faults_text, path_text, settings_from
from misstep.core.errors import InputError
from misstep.core.faults import parse_conditions
from misstep.core.records import Episode
from misstep.core.tasks import Task, Ticket
from misstep.core.values import Json, plain
from misstep.running.background import Background, cancel_once
from misstep.running.crew import LocalCrew, Work, local_crew
from misstep.running.tickets import chosen_tasks, without_twins
from misstep.suites.find import load_suite

Action = str | Mapping[str, Json]

_NO_TIME_LIMIT = 1e9  # the caller's own thinking is not the episode's
_ACTION_FORMS = 'an action is text, or {"tool": NAME, "args": {...}}'


@dataclass(frozen=True)
class Step:
    """What the agent sees next. Once `done`, it also has the graded episode."""

    text: str  # the user's message, or the call's result
    instructions: str
    tools: list[Tool]
    done: bool = False
    reward: float | None = 0.0  # 1 for a pass; None if the episode errored or was not graded
    episode: dict[str, Any] | None = None


class Environment:
    """Plays one episode at a time. The settings are those of `misstep.run`.

    with misstep.Environment("shop") as env:
        step = env.reset("cancel-by-id")
        step = env.step({"tool": "cancel_order", "args": {"order_id": "A12"}})
        step = env.step("It is cancelled.")  # step.done, step.reward
    """

    def __init__(self, suite: PathLike = "shop", **settings: Any) -> None:
        chosen = settings_from({"agent": "environment:", "time_limit": _NO_TIME_LIMIT, **settings})
        parse_conditions(chosen.faults)  # a bad one must not wait for the first reset
        loaded = load_suite(path_text(suite, "a suite"), chosen)
        self._tasks = list(chosen_tasks(loaded, chosen))
        self._actions: asyncio.Queue[Action] = asyncio.Queue()
        self._steps: asyncio.Queue[Step | Exception] = asyncio.Queue()
        self._playing: asyncio.Task[None] | None = None
        self._background = Background()
        ids = without_twins(self._tasks)
        crew = local_crew(loaded, ids, chosen, start=lambda *_: nullcontext(self._play))
        try:
            self._crew = self._background.wait_for(self._background.stack.enter_async_context(crew))
        except BaseException:
            self.close()
            raise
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
        check_task(task, self._tasks)
        if isinstance(trial, bool) or not isinstance(trial, Integral) or trial < 0:
            raise InputError(f"a trial is a whole number from 0, not {trial!r}")
        crew = self._crew if faults is None else _under(faults_text(faults), self._crew)
        condition, *others = parse_conditions(named := crew.cast.settings.faults)
        if others:
            raise InputError(
                f"an episode has one fault condition, not {named!r}; "
                f"choose one, as in reset({task!r}, faults={condition!r})"
            )
        return self._background.wait_for(self._reset(Ticket(task, int(trial), condition), crew))

    def step(self, action: Action) -> Step:
        """Say some text, or make a call given as `{"tool": NAME, "args": {...}}`."""
        self._require_open()
        return self._background.wait_for(self._step(_checked(action)))

    def close(self) -> None:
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

    async def _reset(self, ticket: Ticket, crew: LocalCrew) -> Step:
        await self._drop()
        self._actions, self._steps = asyncio.Queue(), asyncio.Queue()
        self._playing = asyncio.create_task(self._run(ticket, crew))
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

    async def _run(self, ticket: Ticket, crew: LocalCrew) -> None:
        try:
            work = Work([ticket], {}, 1)
            await crew.run(work, lambda done: self._steps.put_nowait(_last(done.episode)))
        except Exception as error:
            self._steps.put_nowait(error)

    async def _play(self, stage: Stage, _task: Task) -> None:
        seat = Seat(stage)
        text: str | None = seat.prompt.text
        while text is not None:
            tools = [Tool(s.name, s.description, plain(s.parameters)) for s in stage.tools()]
            self._steps.put_nowait(Step(text, stage.instructions, tools))
            action = await self._actions.get()
            if isinstance(action, str):
                text = await seat.say(action)
            else:
                text = (await seat.call(action["tool"], action.get("args", {}))).text


def _under(faults: str, crew: LocalCrew) -> LocalCrew:
    """The crew as `--faults` would have it, which offers `wait` and `give_up` under P0 too."""
    settings = replace(crew.cast.settings, faults=faults)
    return LocalCrew(crew.cast._replace(settings=settings), crew.budget)


def _checked(action: object) -> Action:
    """A copy of the action as plain JSON."""
    if not isinstance(action, str | Mapping):
        raise InputError(f"{_ACTION_FORMS}, not of type {type(action).__name__}")
    try:
        copy: Action = plain(action)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"an action holds only JSON: {error}") from None
    if isinstance(copy, str):
        return copy
    if stray := [key for key in copy if key not in ("tool", "args")]:
        raise InputError(f"{_ACTION_FORMS}; it has no key {stray[0]!r}")
    if not (isinstance(copy.get("tool"), str) and isinstance(copy.get("args", {}), dict)):
        raise InputError(_ACTION_FORMS)
    return copy


def _last(episode: Episode) -> Step:
    reward = {"passed": 1.0, "failed": 0.0}.get(episode.outcome)
    return Step("", "", [], done=True, reward=reward, episode=plain(episode))
