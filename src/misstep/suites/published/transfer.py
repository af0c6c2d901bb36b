"""Getting bytes from a download host, or from the user's mirror of it."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urljoin, urlsplit

import msgspec

from misstep.core.errors import InputError

if TYPE_CHECKING:
    from http.client import HTTPResponse

T = TypeVar("T")

MIRROR = "MISSTEP_MIRROR"
CHUNK = 1 << 18
LARGEST_LISTING = 16 * 2**20
MAX_PAGES = 1000

_ATTEMPTS = 3
_TIMEOUT = 60  # seconds of silence
_NEXT_LINK = re.compile(r"""<([^>]*)>[^<]*?;\s*rel\s*=\s*(?:"[^"]*)?\bnext\b""", re.IGNORECASE)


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
    """A JSON list of the files there are to fetch, joined from every page that `Link` leads to."""
    first = page_url = mirrored(url)
    entries: list[msgspec.Raw] = []
    room = LARGEST_LISTING
    for _ in range(MAX_PAGES):
        page, links = retrying(partial(_page, page_url, token_env, room))
        if (room := room - len(page)) < 0:
            raise InputError(f"{first} is too large to be a list of files")
        try:
            entries += msgspec.json.decode(page, type=list[msgspec.Raw])
        except (ValueError, RecursionError) as error:
            raise InputError(f"{page_url} is not a list of files: {error}") from None
        if not (link := _NEXT_LINK.search(links)):
            return msgspec.json.encode(entries)
        page_url = _same_host(urljoin(page_url, link[1]), url)
    raise InputError(f"{first} has over {MAX_PAGES:,} pages")


def _page(url: str, token_env: str | None, most: int) -> tuple[bytes, str]:
    """A body, and its `Link` header."""
    with _opened(url, token_env) as response:
        return b"".join(_body(response, most)), ",".join(response.headers.get_all("Link", ()))


def _same_host(link: str, url: str) -> str:
    """Where to ask for a link of the listing at `url`. The token must not go to another host."""
    origin = urlsplit(link)[:2]
    if origin == urlsplit(url)[:2]:
        return mirrored(link)
    if origin == urlsplit(mirrored(url))[:2]:
        return link
    raise InputError(f"the next page of {mirrored(url)} is on another host, {origin[1]}")


def chunks(url: str, token_env: str | None, most: int | None) -> Iterator[bytes]:
    """The body at the address. It stops with the chunk that takes it past `most` bytes."""
    with _opened(mirrored(url), token_env) as response:
        yield from _body(response, most)


def _body(response: "HTTPResponse", most: int | None) -> Iterator[bytes]:
    from http.client import IncompleteRead

    received = 0
    while chunk := response.read(CHUNK):
        yield chunk
        received += len(chunk)
        if most is not None and received > most:
            return
    if response.length:
        raise IncompleteRead(b"", response.length)


@contextmanager
def _opened(url: str, token_env: str | None) -> Iterator["HTTPResponse"]:
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import Request, urlopen

    request = Request(url, headers={"User-Agent": "misstep"})
    if token := _token(token_env):
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    try:
        with urlopen(request, timeout=_TIMEOUT) as response:
            yield response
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
