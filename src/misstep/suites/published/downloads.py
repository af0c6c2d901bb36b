"""Fetching a benchmark's pinned files into a folder."""

import hashlib
import shlex
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import resources
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import quote

from misstep.core.errors import InputError, unknown
from misstep.core.options import names_in
from misstep.core.values import counted, inert
from misstep.files.atomic import draft_of
from misstep.home import cache_folder
from misstep.suites.published.layout import DataLayout
from misstep.suites.published.transfer import CHUNK, chunks, mirrored, retrying

UNASKED_BYTES = 100_000_000  # the most that `run` fetches without being told to

_BLOB_ID_LENGTH = 40

Options = Mapping[str, str]
Progress = Callable[[int], None]  # told of each number of bytes received


class RemoteFile(NamedTuple):
    path: str  # from the root of the data, with forward slashes
    size: int | None = None
    checksum: str | None = None  # its SHA-256, or git's blob id where none is published
    url: str | None = None  # where it is not the download's `base_url` plus `path`

    def matches(self, size: int, content: Iterable[bytes]) -> bool:
        if self.size not in (None, size):
            return False
        if self.checksum is None:
            return True
        is_blob_id = len(self.checksum) == _BLOB_ID_LENGTH
        digest = hashlib.sha1(b"blob %d\0" % size) if is_blob_id else hashlib.sha256()
        for chunk in content:
            digest.update(chunk)
        return digest.hexdigest() == self.checksum


class Download(NamedTuple):
    """An entry in `misstep.downloads`."""

    name: str
    licence: str  # whose the data is, and on what terms
    base_url: str  # of the root of the data, ending in a slash
    files: Callable[[Options], Sequence[RemoteFile]]  # all, or the part that the options name
    layout: DataLayout = DataLayout()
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
        if folder != self.folder:
            words += ["--data", str(folder)]
        return shlex.join(words)


class Fetched(NamedTuple):
    downloaded: int
    kept: int  # already there, and whole


def pinned_files(package: str) -> list[RemoteFile]:
    """From the package's `files.txt`. A line has a checksum, a size or `-`, and a path."""
    lines = resources.files(package).joinpath("files.txt").read_text("utf-8").splitlines()
    return [
        RemoteFile(path, None if size == "-" else int(size), checksum)
        for checksum, size, path in map(str.split, lines)
    ]


def chosen_domains(options: Options, known: Collection[str]) -> list[str]:
    """The domains that `-o domain=` names, or else all."""
    named = list(dict.fromkeys(names_in(options, "domain")))
    for name in named:
        if name not in known:
            raise InputError(unknown("domain", name, known))
    return named or list(known)


def fetch(download: Download, options: Options, folder: Path) -> Fetched:
    """Download what is missing or altered. A file appears only once it is whole and checked."""
    for key in options:
        if key not in download.options:
            raise InputError(unknown("option", key, download.options))
    _say(f"{download.name}: {download.licence}")
    files, root = download.files(options), download.layout.root_in(folder)
    try:
        wanted = [file for file in files if not _is_whole(_target(root, file), file)]
        with _progress(wanted) as advance:
            for number, file in enumerate(wanted, 1):
                if not sys.stderr.isatty():
                    _say(f"[{number}/{len(wanted)}] {file.path}")
                retrying(partial(_save, download, file, _target(root, file), advance))
        if download.finish:
            download.finish(root)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    return Fetched(len(wanted), len(files) - len(wanted))


def may_fetch(download: Download, options: Options) -> bool:
    """Whether the download is small, or the user agrees to it at a terminal."""
    sizes = [file.size for file in download.files(options)]
    total = sum(size or 0 for size in sizes)
    if None not in sizes and total <= UNASKED_BYTES:
        return True
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    amount = counted(len(sizes), "file") if None in sizes else f"{total / 1e6:,.0f} MB"
    _say(f"{download.name} needs a download of {amount}. Fetch it now? [y/N]")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _target(root: Path, file: RemoteFile) -> Path:
    path = PurePosixPath(file.path)  # it may come from a remote listing
    is_odd = not path.parts or any(character in file.path for character in "\\:\0")
    if is_odd or path.is_absolute() or ".." in path.parts:
        raise InputError(f"{file.path!r} would lie outside the data folder")
    return root / path


def _save(download: Download, file: RemoteFile, target: Path, advance: Progress) -> None:
    url = file.url or download.base_url + quote(file.path)
    with draft_of(target) as draft:
        with draft.open("wb") as out:
            try:
                for chunk in chunks(url, download.token_env, file.size):
                    advance(out.write(chunk))
            except Exception:
                advance(-out.tell())  # the next attempt starts afresh
                raise
        if not _is_whole(draft, file):
            raise InputError(f"{mirrored(url)} does not match its pinned checksum")


def _is_whole(path: Path, file: RemoteFile) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return file.matches(path.stat().st_size, iter(partial(stream.read, CHUNK), b""))


@contextmanager
def _progress(files: Sequence[RemoteFile]) -> Iterator[Progress]:
    from rich import progress as bars
    from rich.console import Console

    columns = bars.BarColumn(), bars.DownloadColumn(), bars.TransferSpeedColumn()
    hidden = not (files and sys.stderr.isatty())
    with bars.Progress(*columns, console=Console(stderr=True), disable=hidden) as bar:
        task = bar.add_task("", total=sum(file.size or 0 for file in files) or None)
        yield partial(bar.advance, task)


def _say(message: str) -> None:
    print(inert(message), file=sys.stderr)
