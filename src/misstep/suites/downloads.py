"""Fetching a benchmark's pinned files into the user's cache, and finding them again."""

import hashlib
import os
import shlex
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from misstep.core.errors import InputError, unknown
from misstep.core.settings import Settings
from misstep.core.values import counted, inert
from misstep.home import cache_folder

MIRROR = "MISSTEP_MIRROR"

_ATTEMPTS = 3
_CHUNK = 1 << 18
_TIMEOUT = 60  # seconds of silence
_UNASKED_BYTES = 100_000_000  # the most that `run` fetches without being told to

Options = Mapping[str, str]


class RemoteFile(NamedTuple):
    path: str  # within the data folder, with forward slashes
    size: int | None = None
    sha256: str | None = None
    blob_id: str | None = None  # git's id, for a file whose SHA-256 is not published
    url: str | None = None  # where it is not the download's `base_url` plus `path`


class Download(NamedTuple):
    """An entry in `misstep.downloads`."""

    name: str
    licence: str  # whose the data is, and on what terms
    base_url: str  # of a pinned revision, ending in a slash
    files: Callable[[Options], Sequence[RemoteFile]]  # all, or the part that the options name
    options: Sequence[str] = ()  # the `-o` keys that `files` reads
    token_env: str | None = None  # holds a bearer token, for gated files
    finish: Callable[[Path], None] | None = None  # derives more files from the fetched ones

    @property
    def folder(self) -> Path:
        return cache_folder("data", self.name)

    def command(self, options: Options, folder: Path) -> str:
        """What the user types to fetch this part into this folder."""
        words = ["misstep", "fetch", self.name]
        for key in self.options:
            if key in options:
                words += ["-o", f"{key}={options[key]}"]
        return shlex.join(words + ["--data", str(folder)] * (folder != self.folder))


class Fetched(NamedTuple):
    folder: Path
    downloaded: int
    kept: int  # already there, and whole


def data_folder(
    download: Download, settings: Settings, needs: Iterable[str], part: Options | None = None
) -> Path:
    """The folder that holds `needs`: `--data`, else the cache, which is filled if need be."""
    part = part or {}
    folder = Path(settings.data).expanduser() if settings.data else download.folder
    missing = next((path for path in needs if not (folder / path).exists()), None)
    if missing is None:
        return folder
    if not settings.data and _may_fetch(download, part):
        fetch(download, part, folder)
        if (folder / missing).exists():
            return folder
    raise InputError(f"{folder / missing} is missing; `{download.command(part, folder)}` gets it")


def read_pinned(
    download: Download, folder: Path, file: RemoteFile, part: Options | None = None
) -> bytes:
    """The bytes of a data file, which must be the pinned ones."""
    path, remedy = folder / file.path, f"`{download.command(part or {}, folder)}`"
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; {remedy} gets it") from None
    if not _is_pinned(file, len(data), [data]):
        raise InputError(f"{path} differs from the pinned file; {remedy} restores it")
    return data


def fetch(download: Download, options: Options, folder: Path) -> Fetched:
    """Download what is missing or altered. A file appears only once it is whole and checked."""
    for key in options:
        if key not in download.options:
            raise InputError(unknown("option", key, download.options))
    _say(f"{download.name}: {download.licence}")
    files = download.files(options)
    try:
        wanted = [file for file in files if not _is_whole(_target(folder, file), file)]
        with _progress(wanted) as advance:
            for number, file in enumerate(wanted, 1):
                if not sys.stderr.isatty():
                    _say(f"[{number}/{len(wanted)}] {file.path}")
                _save(download, file, _target(folder, file), advance)
        if download.finish:
            download.finish(folder)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    return Fetched(folder, len(wanted), len(files) - len(wanted))


def read_url(url: str, token_env: str | None = None) -> bytes:
    """A small document, such as a listing of the files to fetch."""
    try:
        return b"".join(_chunks(url, token_env))
    except _Interrupted as error:
        raise InputError(str(error)) from None


def write_atomically(path: Path, data: bytes) -> None:
    with _draft(path) as draft:
        draft.write_bytes(data)


class _Interrupted(Exception):
    """A failure that another attempt may not meet."""


def _may_fetch(download: Download, part: Options) -> bool:
    sizes = [file.size for file in download.files(part)]
    total = sum(size or 0 for size in sizes)
    if None not in sizes and total <= _UNASKED_BYTES:
        return True
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    amount = counted(len(sizes), "file") if None in sizes else f"{total / 1e6:,.0f} MB"
    _say(f"{download.name} needs a download of {amount}. Fetch it now? [y/N]")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _target(folder: Path, file: RemoteFile) -> Path:
    path = PurePosixPath(file.path)  # it may come from a remote listing
    if path.is_absolute() or ".." in path.parts or "\\" in file.path or ":" in path.parts[0]:
        raise InputError(f"{file.path!r} would lie outside the data folder")
    return folder / path


def _save(
    download: Download, file: RemoteFile, target: Path, advance: Callable[[int], None]
) -> None:
    url = file.url or download.base_url + quote(file.path)
    for attempt in range(1, _ATTEMPTS + 1):
        received = 0
        try:
            with _draft(target) as draft:
                with draft.open("wb") as out:
                    for chunk in _chunks(url, download.token_env):
                        received += out.write(chunk)
                        advance(len(chunk))
                        if file.size is not None and received > file.size:
                            break
                if not _is_whole(draft, file):
                    raise InputError(f"{_mirrored(url)} does not match its pinned checksum")
            return
        except _Interrupted as error:
            if attempt == _ATTEMPTS:
                raise InputError(f"{error}. Finished files are kept; fetch again") from None
            advance(-received)
            time.sleep(0.2 * attempt)


@contextmanager
def _draft(target: Path) -> Iterator[Path]:
    """A file that replaces the target if all goes well, and is otherwise removed."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".partial-") as folder:
        draft = Path(folder, target.name)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(target)


def _mirrored(url: str) -> str:
    mirror = os.environ.get(MIRROR)
    if not mirror:
        return url
    if urlsplit(mirror).scheme not in ("http", "https"):
        raise InputError(f"{MIRROR} must be an http or https address, not {mirror!r}")
    return mirror.rstrip("/") + urlsplit(url)._replace(scheme="", netloc="").geturl()


def _chunks(url: str, token_env: str | None) -> Iterator[bytes]:
    from http.client import HTTPException, IncompleteRead
    from urllib.error import HTTPError
    from urllib.request import Request, urlopen

    url = _mirrored(url)
    request = Request(url, headers={"User-Agent": "misstep"})
    if token := os.environ.get(token_env or "", "").strip():
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    try:
        with urlopen(request, timeout=_TIMEOUT) as response:
            while chunk := response.read(_CHUNK):
                yield chunk
            if response.length:
                raise IncompleteRead(b"", response.length)
    except HTTPError as error:
        problem = f"cannot download {url}: HTTP {error.code}"
        if error.code >= 500 or error.code == 429:
            raise _Interrupted(problem) from None
        gated = token_env and error.code in (401, 403)
        hint = f"; set {token_env} to a token that may read it" if gated else ""
        raise InputError(problem + hint) from None
    except (OSError, HTTPException) as error:
        raise _Interrupted(f"cannot download {url}: {getattr(error, 'reason', error)}") from None


def _is_whole(path: Path, file: RemoteFile) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return _is_pinned(file, path.stat().st_size, iter(lambda: stream.read(_CHUNK), b""))


def _is_pinned(file: RemoteFile, size: int, chunks: Iterable[bytes]) -> bool:
    if file.size not in (None, size):
        return False
    if not (file.sha256 or file.blob_id):
        return True
    digest = hashlib.sha256() if file.sha256 else hashlib.sha1(b"blob %d\0" % size)
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest() == (file.sha256 or file.blob_id)


@contextmanager
def _progress(files: Sequence[RemoteFile]) -> Iterator[Callable[[int], None]]:
    from rich import progress as bars
    from rich.console import Console

    columns = bars.BarColumn(), bars.DownloadColumn(), bars.TransferSpeedColumn()
    hidden = not (files and sys.stderr.isatty())
    with bars.Progress(*columns, console=Console(stderr=True), disable=hidden) as bar:
        task = bar.add_task("", total=sum(file.size or 0 for file in files) or None)
        yield lambda size: bar.advance(task, size)


def _say(message: str) -> None:
    print(inert(message), file=sys.stderr)
