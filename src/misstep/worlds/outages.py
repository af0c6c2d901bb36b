"""Telling a service's outage, or a bug in a tool, from a mistake of the agent's.

When a live tool server is down, the agent sees the error and may try again. If that is still a
tool's last answer when the episode ends, the agent never had its chance, so the episode is
`errored`.

An exception from a user's code is classified by its class names and attributes, so that no client
library has to be imported.
"""

import errno
import re
import sqlite3
import traceback
from collections.abc import Container, Iterator
from contextlib import contextmanager
from types import ModuleType

from msgspec.structs import replace

from misstep.core.errors import EpisodeError
from misstep.core.records import Actor
from misstep.core.values import JsonObject, scalars, shorten
from misstep.core.world import Response, World, WorldWrapper, error_response

UNAUTHORIZED = 401  # no retry can help, so it ends the episode at once

MAX_CAUSE_DEPTH = 10

# How HTTP clients and vendors' SDKs name a connection that failed.
_CONNECTION_ERRORS = frozenset(
    {"ConnectionError", "ConnectError", "APIConnectionError", "ClientConnectionError"}
    | {"TransportError", "TimeoutException", "Timeout", "gaierror", "EndpointConnectionError"}
)
_MODEL_STATUSES = frozenset({401, 402, 403, 408, 429, *range(500, 600)})
_TOOL_STATUSES = _MODEL_STATUSES - {403}  # asking for someone else's record earns a 403
# What else can fail behind a tool: a wait, a database, a mail server, a cloud's service.
_SERVICE_ERRORS = frozenset(
    {"TimeoutError", "TimeoutExpired", "ReadTimeoutError", "MaxRetryError", "RetryError"}
    | {"SSLError", "IncompleteRead", "ChunkedEncodingError", "ClientPayloadError"}
    | {"OperationalError", "InterfaceError", "ConnectionFailure", "PostgresConnectionError"}
    | {"CannotConnectNowError", "TooManyConnectionsError", "PoolError"}
    | {"SMTPServerDisconnected", "SMTPConnectError", "SMTPAuthenticationError"}
    | {"RateLimitError", "TooManyRequests", "ServiceUnavailable", "InternalServerError"}
    | {"DeadlineExceeded", "NoCredentialsError"}
)
_SYSTEM_ERRNOS = frozenset(
    {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EROFS, errno.EMFILE, errno.ENFILE, errno.ENOMEM}
    | {errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH}
)
_BUG_TYPES = (NameError, ImportError, NotImplementedError, MemoryError)
_MISSING_IN_SQL = re.compile(
    r"(?:no such (?:table|column|function):|no column named) (?:\w+\.)*(.+)"
)


def is_outage_status(status: int) -> bool:
    """Return whether an HTTP status says that the server could not have served any request.

    A 500 does not: it is also how an API answers arguments that crash it, such as `1/0`.
    """
    return status in (408, 429) or status > 500


def outage_response(message: str) -> Response:
    """Return the response to a call that the server could not serve."""
    return replace(error_response(message), outage=True)


@contextmanager
def raise_on_lasting_outage(world: World, server: str) -> Iterator[World]:
    """Yield the same world. Leaving raises `EpisodeError` if a tool last gave an outage."""
    watched = _OutageTracker(world)
    yield watched
    for tool, error in watched.errors.items():
        raise EpisodeError(
            f"{server} was still failing on {tool} at the end: {shorten(error, 300)}"
        )


class _OutageTracker(WorldWrapper):
    """A world that knows which tools last answered with an outage."""

    def __init__(self, inner: World) -> None:
        super().__init__(inner)
        self.errors: dict[str, str] = {}

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        response = await self.inner.call(tool, args, actor)
        if response.outage:
            self.errors[tool] = response.error or ""
        elif response.refusal is None:  # a refused call does not show that the tool is back
            self.errors.pop(tool, None)
        return response


def is_model_outage(error: BaseException) -> bool:
    """Return whether an agent's exception shows that its model could not be reached."""
    return any(_is_unreachable(cause, _MODEL_STATUSES) for cause in _causes(error, implied=False))


def is_caused_by_arguments(error: BaseException, args: JsonObject) -> bool:
    """Return whether a tool's exception is due to these arguments, not to an outage or a bug."""
    causes = _causes(error, implied=True)
    return isinstance(error, Exception) and not (
        any(map(_is_tool_outage, causes)) or _is_bug(error, args) or _is_bug(error.__cause__, args)
    )


def _causes(error: BaseException, implied: bool, depth: int = 0) -> Iterator[BaseException]:
    """Yield the error and those behind it. An `implied` cause was being handled at the time."""
    yield error
    cause = error.__cause__ or (error.__context__ if implied else None)
    inner = [cause, getattr(error, "reason", None), *getattr(error, "exceptions", ())]
    for each in inner:
        if isinstance(each, BaseException) and depth < MAX_CAUSE_DEPTH:
            yield from _causes(each, implied, depth + 1)


def _has_class_named(error: BaseException, names: Container[str]) -> bool:
    return any(kind.__name__ in names for kind in type(error).__mro__)


def _is_unreachable(error: BaseException, outages: Container[int]) -> bool:
    response = getattr(error, "response", None)
    names = ("status_code", "status", "http_status")
    statuses = [getattr(holder, name, None) for holder in (error, response) for name in names]
    if isinstance(response, dict):  # botocore's
        statuses.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    return _has_class_named(error, _CONNECTION_ERRORS) or any(
        isinstance(status, int) and status in outages for status in statuses
    )


def _is_tool_outage(error: BaseException) -> bool:
    original = getattr(error, "orig", error)  # SQLAlchemy wraps the driver's error
    if getattr(original, "sqlite_errorcode", None) == sqlite3.SQLITE_ERROR:
        return False  # SQLite calls a bad query an OperationalError too
    is_machines = isinstance(error, OSError) and error.errno in _SYSTEM_ERRNOS
    return (
        is_machines
        or _has_class_named(error, _SERVICE_ERRORS)
        or _is_unreachable(error, _TOOL_STATUSES)
    )


def _is_bug(error: BaseException | None, args: JsonObject) -> bool:
    """Return whether the error shows a fault in the tool that no other arguments would avoid."""
    match error:
        case UnboundLocalError():  # a search that found nothing leaves its variable unset
            return False
        case AttributeError(obj=ModuleType()):
            return True
        case SyntaxError():  # in a module that it imports, and not in text that it was given
            return (error.filename or "").endswith(".py")
        case OSError(errno=int(), filename=str(file)):  # a file of its own, which no argument names
            return not any(_alphanumeric(value) in _alphanumeric(file) for value in scalars(args))
        case sqlite3.OperationalError():  # a table or a column that no argument names
            missing = _MISSING_IN_SQL.search(str(error))
            return bool(missing and _alphanumeric(missing[1]) not in _alphanumeric(scalars(args)))
        case KeyError():  # a variable that the environment lacks
            frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
            return bool(frames) and frames[-1].f_globals.get("__name__") == "os"
    return isinstance(error, _BUG_TYPES)


def _alphanumeric(value: object) -> str:
    """Return the letters and digits alone, since a tool may make `q3-report.md` of "Q3 report"."""
    return re.sub(r"[\W_]", "", str(value).lower())
