"""Calling a cloud's sign-in library, which blocks, and whose errors may quote a secret."""

import asyncio
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from yarl import URL

from misstep.core import secrets
from misstep.core.errors import InputError, RunStopped
from misstep.core.headers import read_headers
from misstep.core.values import shorten
from misstep.models.endpoint import Endpoint
from misstep.models.exchange import Outgoing
from misstep.models.failures import Transient

T = TypeVar("T")


class SignIn:
    """Makes the library's calls in a thread, and one at a time, so that a token is renewed once."""

    def __init__(self, endpoint: Endpoint, advice: str) -> None:
        self._endpoint, self._advice, self._lock = endpoint, advice, asyncio.Lock()

    async def start(self, call: Callable[[], T]) -> T:
        """A call before the first request, when a failure is one of the setup."""
        try:
            return await asyncio.to_thread(call)
        except InputError:
            raise
        except Exception as error:
            raise InputError(self._message(error)) from None

    async def renew(self, call: Callable[[], T]) -> T:
        """A call before each request. An outage is tried again, and a refusal stops the run."""
        try:
            async with self._lock:
                return await asyncio.to_thread(call)
        except Exception as error:
            raise (Transient if _is_passing(error) else RunStopped)(self._message(error)) from None

    def _message(self, error: Exception) -> str:
        label = self._endpoint.label
        # google-auth's second argument is the token server's whole answer.
        words = error.args[0] if error.args and isinstance(error.args[0], str) else error
        cause = shorten(" ".join(secrets.mask(str(words)).split()), 400)
        return f"cannot sign in for {label}; {self._advice}. {cause or type(error).__name__}"


def _is_passing(error: BaseException | None) -> bool:
    while error and not (isinstance(error, OSError) or getattr(error, "retryable", False)):
        # azure-core keeps the cause in a field of its own.
        error = error.__cause__ or getattr(error, "inner_exception", None) or error.__context__
    return error is not None


@contextmanager
def needing_extra(endpoint: Endpoint) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise InputError(
            f"{endpoint.label} needs the `cloud` extra: "
            "run pip install '.[cloud]' in Misstep's checkout"
        ) from None


def gives_header(endpoint: Endpoint, *names: str) -> bool:
    return not read_headers(endpoint.headers, endpoint.flag("header")).keys().isdisjoint(names)


def with_token(outgoing: Outgoing, token: str) -> Outgoing:
    secrets.add(token)
    headers = {**outgoing.headers, "authorization": f"Bearer {token}"}
    return outgoing._replace(headers=headers)


def first_set(names: Iterable[str]) -> str:
    return next((value for name in names if (value := os.environ.get(name, "").strip())), "")


def checked_region(region: str, example: str) -> str:
    """A region becomes part of a host's name, so anything else could send a token astray."""
    if not re.fullmatch("[a-z][a-z0-9-]*", region):
        raise InputError(f"{region!r} is not the name of a region; one looks like {example}")
    return region


def without_ending(base_url: str, ending: str) -> str:
    """The address without a matching end of its path, which Misstep adds for itself."""
    url = URL(base_url)
    path = re.sub(f"({ending})$", "", url.raw_path.rstrip("/"))
    return str(url.with_path(path, encoded=True, keep_query=True))
