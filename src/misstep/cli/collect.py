"""`misstep collect`, which receives an application's traces."""

import asyncio
import shlex
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from misstep.core.errors import InputError
from misstep.core.terminal import printable
from misstep.core.values import counted
from misstep.runner.process import handle_stop_signals

if TYPE_CHECKING:
    from misstep.agents.bridge.connection import LoopbackServer

OTLP_PORT = 4318  # where an exporter sends unless it is told otherwise


def collect(*, out: Path, port: int | None = None) -> None:
    """Receive OpenTelemetry traces over HTTP, into a file that `misstep grade` reads.

    The address is printed first. Ctrl-C stops.

    Args:
        out: The file to create, or one that this command wrote, to add to.
        port: The port, on 127.0.0.1; 0 takes any free one. Default: 4318, if it is free.
    """
    with asyncio.Runner() as runner:
        stopped, loop = asyncio.Event(), runner.get_loop()
        with handle_stop_signals(lambda *_: loop.call_soon_threadsafe(stopped.set)):
            runner.run(_collect(out, port, stopped))


async def _collect(out: Path, port: int | None, stopped: asyncio.Event) -> None:
    from misstep.traces.otel.collected import CollectedFile
    from misstep.traces.otel.collector import Collector

    # The routes outlast the server, since an exporter drops a request that gets 404.
    with ExitStack() as stack:
        async with _listen(port) as server:
            collector = Collector(CollectedFile(out), _tell)
            url = stack.enter_context(server.hosting(collector.routes, secret=False))
            print(url, flush=True)
            _tell(f"Collecting into {out} (Ctrl-C stops). Start your application with:")
            _tell(f"  OTEL_EXPORTER_OTLP_ENDPOINT={url} OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf")
            await stopped.wait()
    stored = counted(collector.stored, "request")
    _tell(f"Stored {stored}. To grade the file: misstep grade {shlex.quote(str(out))}")


def _listen(port: int | None) -> "LoopbackServer":
    """Return a server that listens on the port; with none, on OTLP's own or else on a free one."""
    from misstep.agents.bridge.connection import LoopbackServer

    if port is None:
        with suppress(InputError):
            return _listen(OTLP_PORT)
    server = LoopbackServer(port or 0)
    server.listen()
    return server


def _tell(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)
