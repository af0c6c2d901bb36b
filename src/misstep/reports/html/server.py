"""The viewer's server on loopback.

A request names a run by its place in the list or by its digests, never by a path. Every address
begins with the user's token, since others on the machine can reach the port.
"""

import re
import secrets
import socket
import threading
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from http import HTTPStatus
from typing import Annotated, Self

import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from misstep.core.errors import InputError
from misstep.core.values import JsonObject, digest, encode
from misstep.files.disk import cache_folder
from misstep.reports.html import documents
from misstep.reports.html.comparisons import compare_with
from misstep.reports.html.documents import ViewedRun
from misstep.reports.html.page import build_page
from misstep.runner.marks import (
    EpisodeAddress,
    Mark,
    MarkPart,
    add_marks,
    change_mark,
    marks_path,
    read_marks,
)

MAX_REQUEST_BYTES = 2**20
_USUAL_PORTS = range(20_000, 30_000)  # below those that the system hands out
_PORTS_TRIED = 10  # so that a second viewer has a usual port too

# Any port, so that a tunnel to this one works.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")

_NO_TOKEN = "open the whole address that misstep view printed; it holds your token"
_NOT_OUR_PAGE = "the viewer answers only its own page"
_SAFE_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

_WHOLE_RUN = {
    "api/listing": documents.listing,
    "api/summary": documents.summary_of,
    "api/scorecard": documents.scorecard_of,
    "api/causes": documents.causes_of,
}

_RunIndex = Annotated[int, msgspec.Meta(ge=0)]


class _RunReference(msgspec.Struct):
    """A run as the page names it. Unlike a place in the list, it holds across a restart."""

    file: str
    id: str | None = None  # if given, a later run in that file will not do


class _ViewerRequest(msgspec.Struct):
    """The body of a request from the page. Each route reads the fields that it needs."""

    run: _RunIndex | _RunReference = 0
    other: _RunIndex | _RunReference = 0
    keys: list[EpisodeAddress] = []
    text: str = ""
    mark: Mark | None = None
    only: MarkPart | None = None  # what the mark changes; by default, both parts
    earlier: bool = False  # also the marks on earlier runs in the same file


class Viewer:
    """The viewer's web server. It serves from a thread of its own while it is entered.

    The first run is the others' base, unless they are `by_age`: newest first, and each held
    against the one before it.
    """

    def __init__(self, runs: Sequence[ViewedRun], port: int | None, by_age: bool = False) -> None:
        self.runs, self.page, self.token = runs, build_page(), _own_token()
        self._by_age = by_age
        self._files = {digest(str(run.path.resolve())): run for run in runs}
        self._locks = {name: threading.Lock() for name in (*_WHOLE_RUN, "api/mark")}
        listener = _listen(port)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/{self.token}/"
        app = Starlette(routes=[Route("/{path:path}", self._respond, methods=["GET", "POST"])])
        config = uvicorn.Config(
            app, lifespan="off", ws="none", log_config=None, timeout_graceful_shutdown=1
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.should_exit = True
        self._thread.join()

    def wait(self) -> None:
        """Block until the caller is interrupted."""
        while self._thread.is_alive():
            time.sleep(0.5)

    def read_ahead(self) -> None:
        """List the first run while the browser is still loading the page."""
        with suppress(InputError):  # the page asks again, and shows the error
            self._document("api/listing", _ViewerRequest())

    async def _respond(self, request: Request) -> Response:
        headers = {"Content-Security-Policy": f"{self.page.policy}; frame-ancestors 'none'"}
        headers |= _SAFE_HEADERS
        status = HTTPStatus.OK.value
        try:
            route = self._authorized_route(request)
            if request.method == "POST":
                asked = await _read_request(request)
                document = await run_in_threadpool(self._document, route, asked)
            elif route:
                raise HTTPException(HTTPStatus.NOT_FOUND, "there is no such page")
            else:
                return HTMLResponse(self.page.html, headers=headers)
        except HTTPException as refusal:
            status, document = refusal.status_code, {"error": refusal.detail}
        except (InputError, OSError) as error:
            status, document = HTTPStatus.CONFLICT, {"error": str(error)}
        return Response(encode(document), status, headers, "application/json; charset=utf-8")

    def _authorized_route(self, request: Request) -> str:
        """Return the path after the token, if the request is the viewer's own page's.

        Another site's page gives itself away by its Origin; a rebound name, by its Host.
        """
        host = request.headers.get("Host", "")
        own = f"http://{host}"
        if not _LOOPBACK.fullmatch(host) or request.headers.get("Origin", own) != own:
            raise HTTPException(HTTPStatus.FORBIDDEN, _NOT_OUR_PAGE)
        token, slash, route = str(request.path_params["path"]).partition("/")
        if not secrets.compare_digest(token.encode(), self.token.encode()):
            raise HTTPException(HTTPStatus.FORBIDDEN, _NO_TOKEN)
        if not slash:  # the page's own requests are relative to it
            raise HTTPException(HTTPStatus.NOT_FOUND, "there is no such page")
        return route

    def _document(self, route: str, asked: _ViewerRequest) -> object:
        match route:
            case "api/catalogue":
                return self._catalogue()
            case "api/stamps":
                return [digest([f, r.stamp(), _marks_size(r)]) for f, r in self._files.items()]
            case "api/tables":
                return documents.tables(self.runs)
        return self._run_document(route, self._find(asked.run), asked)

    def _run_document(self, route: str, run: ViewedRun, asked: _ViewerRequest) -> object:
        match route:
            case _ if route in _WHOLE_RUN:
                with self._locks[route]:  # wait for a reading that is under way
                    return _cached_document(route, run, run.stamp())
            case "api/comparison":
                return self._comparison(run, self._find(asked.other))
            case "api/episodes":
                return documents.episodes(run, asked.keys)
            case "api/search":
                return documents.search(run, asked.text)
            case "api/marks":
                return read_marks(run.path, None if asked.earlier else run.identity())
            case "api/mark" if asked.mark:
                with self._locks[route]:
                    if asked.only:
                        change_mark(run.path, asked.mark, asked.only)
                    else:
                        add_marks(run.path, [asked.mark])
                return {}
        raise HTTPException(HTTPStatus.NOT_FOUND, "there is no such page")

    def _find(self, wanted: int | _RunReference) -> ViewedRun:
        if isinstance(wanted, int):
            if wanted >= len(self.runs):
                raise HTTPException(HTTPStatus.NOT_FOUND, "there is no such run")
            return self.runs[wanted]
        if not (run := self._files.get(wanted.file)):
            raise HTTPException(HTTPStatus.NOT_FOUND, "The viewer was started without this run.")
        if wanted.id and wanted.id != run.identity():
            raise InputError(f"A new run has taken the name {run.name}.")
        return run

    def _catalogue(self) -> JsonObject:
        """Return the catalogue, with what the page needs to follow each run."""
        entries = [_entry(file, run) for file, run in self._files.items()]
        readable = [run for run, entry in zip(self.runs, entries, strict=True) if entry["id"]]
        return documents.catalogue(readable) | {"runs": entries, "by_age": self._by_age}

    def _comparison(self, base: ViewedRun, other: ViewedRun) -> JsonObject:
        found = compare_with(base, self.runs)
        candidate = next((each for each in found.candidates if each.run == other.name), None)
        return {"candidate": candidate, "refused": found.refused.get(other.name), "all": found}


def _entry(file: str, run: ViewedRun) -> JsonObject:
    """Return a run's entry in the catalogue. It has no id while its file cannot be read."""
    entry: JsonObject = {"name": run.name, "file": file, "id": None}
    with suppress(InputError):
        entry["stamp"] = run.stamp()
        entry["check_marks"] = sum(mark.subject == "check" for mark in read_marks(run.path))
        with run.open() as opened:
            entry |= {"id": opened.header.run_id, "suite": opened.header.suite}
            entry["label"] = opened.header.settings.label
    return entry


def _marks_size(run: ViewedRun) -> int:
    path = marks_path(run.path)
    return path.stat().st_size if path.exists() else 0


def _listen(port: int | None) -> socket.socket:
    """Bind the port. With none given, take the first free of the user's usual ones, or else any."""
    if port is None:
        first = _USUAL_PORTS[zlib.crc32(bytes(cache_folder())) % len(_USUAL_PORTS)]
        for usual in range(first, first + _PORTS_TRIED):
            with suppress(OSError):
                return socket.create_server(("127.0.0.1", usual))
    try:
        return socket.create_server(("127.0.0.1", port or 0))
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on port {port}: {error}") from None


def _own_token() -> str:
    """Return the user's token. It is kept in a private file, so that a link outlives a restart."""
    path = cache_folder("viewer-token")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
        if not (found := re.search(rb"[0-9a-f]{32}", path.read_bytes())):
            path.write_text(token := secrets.token_hex(16))
            return token
    except OSError as error:
        raise InputError(f"cannot keep the viewer's token in {path}: {error.strerror}") from None
    return found[0].decode()


async def _read_request(request: Request) -> _ViewerRequest:
    size = request.headers.get("Content-Length", "")
    if not size.isdecimal() or int(size) > MAX_REQUEST_BYTES:
        raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "the request is too large")
    if not request.headers.get("Content-Type", "").startswith("application/json"):
        raise HTTPException(HTTPStatus.FORBIDDEN, _NOT_OUR_PAGE)
    try:
        return msgspec.json.decode(await request.body(), type=_ViewerRequest)
    except ValueError as error:
        raise HTTPException(HTTPStatus.BAD_REQUEST, str(error)) from None


@lru_cache(12)
def _cached_document(route: str, run: ViewedRun, _stamp: str) -> msgspec.Raw:
    """Return a document that takes the whole run to make, so that a reload need not wait again."""
    return msgspec.Raw(encode(_WHOLE_RUN[route](run)))
