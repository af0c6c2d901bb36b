"""One HTTP server for a whole run, on which each episode has a secret path of its own."""

import asyncio
import secrets
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, Self

from misstep.core.errors import InputError

if TYPE_CHECKING:
    import uvicorn
    from starlette.routing import BaseRoute
    from starlette.types import ASGIApp, Receive, Scope, Send


class Loopback:
    """It starts when it is first needed, so a run that never uses it pays nothing."""

    def __init__(self, port: int = 0) -> None:
        self.port = port
        self._apps: dict[str, ASGIApp] = {}
        self._serving: tuple[uvicorn.Server, asyncio.Task[None]] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._serving:
            server, task = self._serving
            server.should_exit = True
            await task

    @contextmanager
    def hosting(self, routes: "Sequence[BaseRoute]", *, secret: bool = True) -> Iterator[str]:
        """Serve these routes for the time being, and give the URL that they are under."""
        from starlette.routing import Router

        self.listen()
        root = f"/{secrets.token_hex(16)}" if secret else ""
        self._apps[root] = Router(routes, redirect_slashes=False)
        try:
            yield f"http://127.0.0.1:{self.port}{root}"
        finally:
            del self._apps[root]

    def listen(self) -> None:
        import uvicorn

        if self._serving:
            return
        try:
            listener = socket.create_server(("127.0.0.1", self.port), backlog=1024)
        except (OSError, OverflowError) as error:
            raise InputError(f"cannot listen on port {self.port}: {error}") from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
        self.port = listener.getsockname()[1]
        config = uvicorn.Config(
            self._route,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            timeout_keep_alive=3600,  # an agent may think for long between two calls
            timeout_graceful_shutdown=1,
        )
        server: Any = uvicorn.Server(config)
        server.capture_signals = nullcontext  # Ctrl-C is for the run to handle
        self._serving = server, asyncio.create_task(server.serve([listener]))

    async def _route(self, scope: "Scope", receive: "Receive", send: "Send") -> None:
        from starlette.responses import JSONResponse

        first = "/".join(scope["path"].split("/")[:2])
        root = first if first in self._apps else ""
        gone = JSONResponse({"error": {"message": "no episode is in play at this address"}}, 404)
        await self._apps.get(root, gone)({**scope, "root_path": root}, receive, send)
