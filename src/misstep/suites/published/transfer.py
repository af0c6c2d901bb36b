"""Getting bytes from a download host, or from the user's mirror of it."""

import os
import time
from collections.abc import Callable, Iterator
from typing import TypeVar
from urllib.parse import urlsplit

from misstep.core.errors import InputError

T = TypeVar("T")

MIRROR = "MISSTEP_MIRROR"
CHUNK = 1 << 18
LARGEST_LISTING = 16 * 2**20

_ATTEMPTS = 3
_TIMEOUT = 60  # seconds of silence


class _Interrupted(Exception):
    """A failure that another attempt may not meet."""


def retrying(attempt: Callable[[], T]) -> T:
    """Run a function that reads `chunks`, again if the connection or the server fails."""
    for number in range(1, _ATTEMPTS + 1):
        try:
            return attempt()
        except _Interrupted as error:
            problem = str(error)
            time.sleep(0.2 * number if number < _ATTEMPTS else 0)
    raise InputError(f"{problem}. Finished files are kept; fetch again")


def read_listing(url: str, token_env: str | None) -> bytes:
    """A small document that says which files there are to fetch."""
    listing = retrying(lambda: b"".join(chunks(url, token_env, LARGEST_LISTING)))
    if len(listing) > LARGEST_LISTING:
        raise InputError(f"{mirrored(url)} is too large to be a list of files")
    return listing


def chunks(url: str, token_env: str | None, most: int | None) -> Iterator[bytes]:
    """The body at the address. It stops with the chunk that takes it past `most` bytes."""
    from http.client import HTTPException, IncompleteRead
    from urllib.error import HTTPError
    from urllib.request import Request, urlopen

    url, received = mirrored(url), 0
    request = Request(url, headers={"User-Agent": "misstep"})
    if token := _token(token_env):
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    try:
        with urlopen(request, timeout=_TIMEOUT) as response:
            while chunk := response.read(CHUNK):
                yield chunk
                received += len(chunk)
                if most is not None and received > most:
                    return
            if response.length:
                raise IncompleteRead(b"", response.length)
    except HTTPError as error:
        problem = f"cannot download {url}: HTTP {error.code}"
        if error.code >= 500 or error.code == 429:
            raise _Interrupted(problem) from None
        if token_env and error.code in (401, 403):
            problem += f"; set {token_env} to a token that may read it"
        raise InputError(problem) from None
    except (OSError, HTTPException) as error:
        raise _Interrupted(f"cannot download {url}: {getattr(error, 'reason', error)}") from None


def mirrored(url: str) -> str:
    mirror = os.environ.get(MIRROR, "").strip()
    if not mirror:
        return url
    if not _is_address(mirror):
        raise InputError(f"{MIRROR} must be an http or https address, with no user name in it")
    return mirror.rstrip("/") + urlsplit(url)._replace(scheme="", netloc="").geturl()


def _is_address(text: str) -> bool:
    try:
        parts = urlsplit(text)
    except ValueError:
        return False
    is_web = parts.scheme in ("http", "https") and bool(parts.hostname)
    return is_web and text.isascii() and "@" not in parts.netloc


def _token(variable: str | None) -> str:
    """The HTTP client would refuse a bad one too, but would print it."""
    token = os.environ.get(variable, "").strip() if variable else ""
    if not (token.isascii() and token.isprintable()):
        raise InputError(f"{variable} holds characters that no token has; copy it again")
    return token
