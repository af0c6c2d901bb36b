"""The event loop that jobs run on."""

import asyncio
from collections.abc import Coroutine
from importlib.util import find_spec
from typing import Any, TypeVar

T = TypeVar("T")


def new_loop() -> asyncio.AbstractEventLoop:
    """uvloop, which is faster, unless a user's code might apply nest_asyncio, which refuses it."""
    if any(map(find_spec, ("nest_asyncio", "nest_asyncio2"))) or not find_spec("uvloop"):
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


def run_to_end(job: Coroutine[Any, Any, T]) -> T:
    with asyncio.Runner(loop_factory=new_loop) as runner:
        return runner.run(job)
