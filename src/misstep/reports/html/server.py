"""The viewer's server on loopback, and the marks that a person makes in it.

A request names a run by its place in the list, never by a path. Every address begins with the
user's token, since others on the machine can reach the port.
"""

import re
import secrets
import sys
import threading
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Annotated, Literal

import msgspec

from misstep.core.errors import InputError
from misstep.core.records import Misstep
from misstep.core.values import encode
from misstep.files.disk import append_lines, cache_folder
from misstep.reports.html import documents
from misstep.reports.html.documents import EpisodeAddress, ViewedRun
from misstep.reports.html.page import build_page

MAX_REQUEST_BYTES = 2**20
_USUAL_PORTS = range(20_000, 30_000)  # below those that the system hands out

# Any port, so that a tunnel to this one works.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")

_NO_TOKEN = "open the whole address that misstep view printed; it holds your token"

_RunIndex = Annotated[int, msgspec.Meta(ge=0)]

_WHOLE_RUN = {
    "/api/listing": documents.listing,
    "/api/summary": documents.summary_of,
    "/api/scorecard": documents.scorecard_of,
}


@lru_cache(12)
def _cached_document(route: str, run: ViewedRun, _stamp: str) -> msgspec.Raw:
    """These read the whole run, so a second tab or a reload should not wait for them again."""
    return msgspec.Raw(encode(_WHOLE_RUN[route](run)))


class Mark(msgspec.Struct, kw_only=True):
    run_id: str
    task: str
    faults: str
    trial: int
    subject: Literal["diagnosis", "interaction"]
    mark: Literal["right", "wrong"] | None  # None takes an earlier mark back
    note: str = ""
    misstep: Misstep | None = None  # the diagnosis as it stood when it was marked
    marked: str = ""


class _ViewerRequest(msgspec.Struct):
    run: _RunIndex = 0
    other: _RunIndex = 0
    keys: list[EpisodeAddress] = []
    text: str = ""
    mark: Mark | None = None


class _Refused(Exception):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        self.status, self.reason = status, reason


def _own_token() -> str:
    """The user's token. It is kept in a private file, so that a link outlives a restart."""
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


class Viewer(ThreadingTCPServer):
    allow_reuse_address = sys.platform != "win32"  # there, it would share a port that is in use
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, runs: Sequence[ViewedRun], port: int | None) -> None:
        """With no `port`, it takes the user's usual one, or else any that is free."""
        self.runs, self.page, self.token = runs, build_page(), _own_token()
        self._locks = {route: threading.Lock() for route in _WHOLE_RUN}
        if port is None:
            usual = _USUAL_PORTS[zlib.crc32(bytes(cache_folder())) % len(_USUAL_PORTS)]
            with suppress(OSError):
                super().__init__(("127.0.0.1", usual), _Handler)
                return
        try:
            super().__init__(("127.0.0.1", port or 0), _Handler)
        except (OSError, OverflowError) as error:
            raise InputError(f"cannot listen on port {port}: {error}") from None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_address[1]}/{self.token}/"

    def read_ahead(self) -> None:
        """List the first run while the browser is still loading the page."""
        with suppress(InputError):  # the page asks again, and shows the error
            self.answer("/api/listing", _ViewerRequest())

    def answer(self, route: str, question: _ViewerRequest) -> object:
        if max(question.run, question.other) >= len(self.runs):
            raise _Refused(HTTPStatus.NOT_FOUND, "there is no such run")
        run = self.runs[question.run]
        match route:
            case "/api/catalogue":
                return documents.catalogue(self.runs)
            case "/api/stamps":
                return [each.stamp() for each in self.runs]
            case _ if route in _WHOLE_RUN:
                with self._locks[route]:  # wait for a reading that is under way
                    return _cached_document(route, run, run.stamp())
            case "/api/comparison":
                return documents.comparison(run, self.runs[question.other])
            case "/api/episodes":
                return documents.episodes(run, question.keys)
            case "/api/search":
                return documents.search(run, question.text)
            case "/api/marks":
                return _read_marks(run)
            case "/api/mark" if question.mark:
                _add_mark(run, question.mark)
                return {}
        raise _Refused(HTTPStatus.NOT_FOUND, "there is no such page")


class _Handler(BaseHTTPRequestHandler):
    server: Viewer
    timeout = 60

    def do_GET(self) -> None:
        if not self._is_ours():
            self._refuse(HTTPStatus.FORBIDDEN, "the viewer answers only its own page")
        elif (route := self._route()) is None:
            self._refuse(HTTPStatus.FORBIDDEN, _NO_TOKEN)
        elif route.partition("?")[0] != "/":
            self._refuse(HTTPStatus.NOT_FOUND, "there is no such page")
        else:
            self._send(HTTPStatus.OK, "text/html", self.server.page.html.encode())

    def do_POST(self) -> None:
        try:
            question = self._question()
            if (route := self._route()) is None:
                raise _Refused(HTTPStatus.FORBIDDEN, _NO_TOKEN)
            document = self.server.answer(route, question)
        except _Refused as refusal:
            self._refuse(refusal.status, refusal.reason)
        except (InputError, OSError) as error:
            self._refuse(HTTPStatus.CONFLICT, str(error))
        else:
            self._send(HTTPStatus.OK, "application/json", encode(document))

    def _route(self) -> str | None:
        """The path after the token; None if the token is wrong."""
        token, slash, route = self.path[1:].partition("/")
        is_right = secrets.compare_digest(token.encode(), self.server.token.encode())
        return slash + route if is_right else None

    def _is_ours(self) -> bool:
        """Another site's page gives itself away by its Origin; a rebound name, by its Host."""
        host = self.headers.get("Host", "")
        own = f"http://{host}"
        return bool(_LOOPBACK.fullmatch(host)) and self.headers.get("Origin", own) == own

    def _question(self) -> _ViewerRequest:
        size = self.headers.get("Content-Length", "0")
        if not size.isdecimal() or int(size) > MAX_REQUEST_BYTES:
            raise _Refused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "the request is too large")
        body = self.rfile.read(int(size))
        if not self._is_ours() or self.headers.get_content_type() != "application/json":
            raise _Refused(HTTPStatus.FORBIDDEN, "the viewer answers only its own page")
        try:
            return msgspec.json.decode(body, type=_ViewerRequest)
        except ValueError as error:
            raise _Refused(HTTPStatus.BAD_REQUEST, str(error)) from None

    def _refuse(self, status: HTTPStatus, reason: str) -> None:
        self._send(status, "application/json", encode({"error": reason}))

    def _send(self, status: HTTPStatus, media_type: str, body: bytes) -> None:
        headers = {
            "Content-Type": f"{media_type}; charset=utf-8",
            "Content-Length": str(len(body)),
            "Content-Security-Policy": f"{self.server.page.policy}; frame-ancestors 'none'",
            "Cache-Control": "no-store",
            "Cross-Origin-Resource-Policy": "same-origin",
            "Referrer-Policy": "same-origin",
            "X-Content-Type-Options": "nosniff",
        }
        with suppress(ConnectionError):  # the tab was closed
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Requests are not worth a line each."""


def marks_path(run: ViewedRun) -> Path:
    return Path(f"{run.path}.marks.jsonl")


def _read_marks(run: ViewedRun) -> list[Mark]:
    """Oldest first; a later mark on the same thing replaces an earlier one."""
    marks, identity = [], run.identity()
    with suppress(FileNotFoundError):
        for line in marks_path(run).read_bytes().splitlines():
            with suppress(ValueError):  # a line torn by a crash
                marks.append(msgspec.json.decode(line, type=Mark))
    return [mark for mark in marks if mark.run_id == identity]


def _add_mark(run: ViewedRun, mark: Mark) -> None:
    try:
        marks_path(run).touch(mode=0o600)
        append_lines(marks_path(run), encode(mark) + b"\n")
    except OSError as error:
        raise InputError(f"cannot write {marks_path(run)}: {error.strerror}") from None
