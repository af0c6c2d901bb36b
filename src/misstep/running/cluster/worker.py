"""What runs on a Dask worker: one loaded suite, and batches of its episodes."""

import asyncio
import os
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import msgspec
from distributed import Worker, WorkerPlugin, get_worker

from misstep.core.errors import InputError, RunStopped
from misstep.core.secrets import mask
from misstep.core.values import digest, encode
from misstep.episodes.suite import Suite
from misstep.running.background import Background
from misstep.running.cluster.parcel import Parcel
from misstep.running.crew import Done, LocalCrew, Work, local_crew
from misstep.running.masking import storable_episode
from misstep.suites.find import load_suite
from misstep.worlds.user_code import forget


class Order(NamedTuple):
    parcel: Parcel
    ids: list[str]
    fingerprint: str
    environment: dict[str, str]


class Batch(NamedTuple):
    """What came of some work."""

    done: bytes  # JSON, so that an episode is the very one that a single process would store
    cost: float
    error: InputError | RunStopped | None

    def episodes(self) -> list[Done]:
        return msgspec.json.decode(self.done, type=list[Done])


def fingerprint_of(suite: Suite, ids: list[str]) -> str:
    return digest([suite.fingerprints.get(task) for task in ids])


class Outpost(WorkerPlugin):
    """Dask installs it on every worker, also on one that joins or restarts later."""

    def __init__(self, name: str, order: Order) -> None:
        self.name, self.order = name, order

    def setup(self, worker: Worker) -> None:
        self.runtime = _Runtime(self.order)

    async def teardown(self, worker: Worker) -> None:
        await asyncio.to_thread(self.runtime.close)


def run_batch(name: str, work: Work, spent: float) -> Batch:
    outpost = get_worker().plugins[name]
    assert isinstance(outpost, Outpost)
    return outpost.runtime.wait_for(outpost.runtime.run(work, spent))


class _Runtime(Background):
    """An event loop that the worker's threads share. It is not Dask's, which tools could stall."""

    def __init__(self, order: Order) -> None:
        super().__init__()
        self.order, self._starting = order, asyncio.Lock()
        self._crew: LocalCrew | None = None
        self._reported = 0.0

    async def run(self, work: Work, spent: float) -> Batch:
        """`spent` is the whole run's spending, as far as it has been reported."""
        done: list[Done] = []
        error = None
        try:
            async with self._starting:
                crew = self._crew = self._crew or await self._start()
            crew.budget.spent += max(0.0, spent - self._reported)
            self._reported = max(spent, self._reported)
            await crew.run(work, done.append)
        except (InputError, RunStopped) as raised:
            error = (RunStopped if isinstance(raised, RunStopped) else InputError)(
                mask(str(raised))
            )
        except KeyboardInterrupt:  # no signal raises it on this thread
            error = RunStopped("an agent, a tool, a check or a hook raised KeyboardInterrupt")
        now = self._crew.budget.spent if self._crew else 0.0
        cost, self._reported = now - self._reported, now
        done = [each for each in done if not each.is_provisional]
        for each in done:
            each.episode.drop_impossible_figures()
        done = [each._replace(episode=storable_episode(each.episode)) for each in done]
        return Batch(encode(done), cost, error)

    async def _start(self) -> LocalCrew:
        order, stack = self.order, self.stack
        for name, value in order.environment.items():
            stack.callback(_set_variable, name, os.environ.get(name))
            _set_variable(name, value)
        if order.parcel.files is None:
            sys.stdout = sys.stderr  # a local worker shares our stdout, which is for the result
        root = stack.enter_context(tempfile.TemporaryDirectory(prefix="misstep-"))
        stack.callback(forget, Path(root))
        source, settings = order.parcel.unpack(Path(root))
        suite = load_suite(source, settings)
        if fingerprint_of(suite, order.ids) != order.fingerprint:
            raise InputError(
                "a worker loaded other tasks than these; install the same Misstep on it"
            )
        return await stack.enter_async_context(local_crew(suite, order.ids, settings))


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
