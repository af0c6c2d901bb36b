"""Finding, reading and downloading a benchmark's files."""

import glob
import hashlib
import os
import re
import shlex
import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import resources
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple, TypeVar
from urllib.parse import quote, urljoin, urlsplit

import msgspec

from misstep.core.errors import InputError, unknown
from misstep.core.options import Options, check_options
from misstep.core.records import parse_result
from misstep.core.secrets import printable
from misstep.core.settings import Settings
from misstep.core.values import Json, counted
from misstep.files.disk import atomic_write, cache_folder, read_text
from misstep.files.documents import parse_yaml
from misstep.files.json_files import parse_json

if TYPE_CHECKING:
    from http.client import HTTPResponse

MAX_UNASKED_BYTES = 100_000_000  # the most that `run` fetches without being told to

_BLOB_ID_LENGTH = 40

RawOptions = Mapping[str, str]
OnBytes = Callable[[int], None]  # told of each number of bytes received

T = TypeVar("T")

MIRROR_ENV = "MISSTEP_MIRROR"
_CHUNK = 1 << 18
MAX_LISTING_BYTES = 16 * 2**20
MAX_PAGES = 1000

MAX_ATTEMPTS = 3
_TIMEOUT = 60  # seconds of silence
_NEXT_LINK = re.compile(r"""<([^>]*)>[^<]*?;\s*rel\s*=\s*(?:"[^"]*)?\bnext\b""", re.IGNORECASE)


class DataLayout(NamedTuple):
    landmarks: Sequence[str] = (".",)  # any one of these paths marks the root
    places: Sequence[str] = (".",)  # where the root may lie, from the user's folder

    def find(self, folder: Path) -> Path | None:
        """The root. It may lie above the folder, as long as its landmark lies within."""
        for root in self._roots(folder):
            for landmark in (root / name for name in self.landmarks):
                if os.access(landmark, os.F_OK) and _is_within(landmark, folder):
                    return root
        return None

    def root_in(self, folder: Path) -> Path:
        """The root, or where it belongs if there is none yet."""
        return self.find(folder) or self._roots(folder)[0]

    def _roots(self, folder: Path) -> list[Path]:
        return [_normalize_path(folder / place) for place in self.places]


def _normalize_path(path: Path) -> Path:
    return Path(os.path.normpath(path))


def _is_within(path: Path, folder: Path) -> bool:
    return _normalize_path(path.absolute()).is_relative_to(_normalize_path(folder.absolute()))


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
    files: Callable[[RawOptions], Sequence[RemoteFile]]  # all, or the part that the options name
    layout: DataLayout = DataLayout()
    options: type[Options] = Options  # the `-o` keys that `files` reads
    token_env: str | None = None  # holds a bearer token, for gated files
    finish: Callable[[Path], None] | None = None  # derives more files from the fetched ones

    @property
    def folder(self) -> Path:
        return cache_folder("data", self.name)

    def command(self, options: RawOptions, folder: Path) -> str:
        """What the user types to fetch this part into this folder."""
        words = ["misstep", "fetch", self.name]
        for key in self.options.__struct_fields__:
            if key in options:
                words += ["-o", f"{key}={options[key]}"]
        if folder != self.folder:
            words += ["--data", str(folder)]
        return shlex.join(words)


class FetchCounts(NamedTuple):
    downloaded: int
    kept: int  # already there, and whole


def pinned_files(package: str) -> list[RemoteFile]:
    """From the package's `files.txt`. A line has a checksum, a size or `-`, and a path."""
    lines = resources.files(package).joinpath("files.txt").read_text("utf-8").splitlines()
    return [
        RemoteFile(path, None if size == "-" else int(size), checksum)
        for checksum, size, path in map(str.split, lines)
    ]


def chosen_domains(named: Sequence[str], known: Collection[str]) -> list[str]:
    """Return the domains that `-o domain=` names, or else all that are known."""
    for name in named:
        if name not in known:
            raise InputError(unknown("domain", name, known))
    return list(dict.fromkeys(named or known))


def fetch(download: Download, options: RawOptions, folder: Path) -> FetchCounts:
    """Download what is missing or altered. A file appears only once it is whole and checked."""
    check_options(options, [download.options])
    _print_status(f"{download.name}: {download.licence}")
    files, root = download.files(options), download.layout.root_in(folder)
    try:
        wanted = [file for file in files if not _is_intact(_target_path(root, file), file)]
        with _progress(wanted) as advance:
            for number, file in enumerate(wanted, 1):
                if not sys.stderr.isatty():
                    _print_status(f"[{number}/{len(wanted)}] {file.path}")
                _retrying(partial(_save, download, file, _target_path(root, file), advance))
        if download.finish:
            download.finish(root)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    return FetchCounts(len(wanted), len(files) - len(wanted))


def _may_fetch(download: Download, options: RawOptions) -> bool:
    """Whether the download is small, or the user agrees to it at a terminal."""
    sizes = [file.size for file in download.files(options)]
    total = sum(size or 0 for size in sizes)
    if None not in sizes and total <= MAX_UNASKED_BYTES:
        return True
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    amount = counted(len(sizes), "file") if None in sizes else f"{total / 1e6:,.0f} MB"
    _print_status(f"{download.name} needs a download of {amount}. Fetch it now? [y/N]")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _target_path(root: Path, file: RemoteFile) -> Path:
    path = PurePosixPath(file.path)  # it may come from a remote listing
    is_odd = not path.parts or any(character in file.path for character in "\\:\0")
    if is_odd or path.is_absolute() or ".." in path.parts:
        raise InputError(f"{file.path!r} would lie outside the data folder")
    return root / path


def _save(download: Download, file: RemoteFile, target: Path, advance: OnBytes) -> None:
    url = file.url or download.base_url + quote(file.path)
    with atomic_write(target) as draft:
        with draft.open("wb") as out:
            try:
                for chunk in _chunks(url, download.token_env, file.size):
                    advance(out.write(chunk))
            except Exception:
                advance(-out.tell())  # the next attempt starts afresh
                raise
        if not _is_intact(draft, file):
            raise InputError(f"{_mirrored(url)} does not match its pinned checksum")


def _is_intact(path: Path, file: RemoteFile) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return file.matches(path.stat().st_size, iter(partial(stream.read, _CHUNK), b""))


@contextmanager
def _progress(files: Sequence[RemoteFile]) -> Iterator[OnBytes]:
    from rich import progress as bars
    from rich.console import Console

    columns = bars.BarColumn(), bars.DownloadColumn(), bars.TransferSpeedColumn()
    hidden = not (files and sys.stderr.isatty())
    with bars.Progress(*columns, console=Console(stderr=True), disable=hidden) as bar:
        task = bar.add_task("", total=sum(file.size or 0 for file in files) or None)
        yield partial(bar.advance, task)


def _print_status(message: str) -> None:
    print(printable(message), file=sys.stderr)


class DataFolder(NamedTuple):
    """The root of a benchmark's data. Files are named from `root`, with forward slashes."""

    root: Path
    remedy: str

    def glob(self, pattern: str) -> list[str]:
        """Return the names that match, sorted. Hidden files, which archivers add, never match."""
        names = glob.glob(pattern, root_dir=self.root, recursive=True)  # noqa: PTH207
        return sorted(Path(name).as_posix() for name in names)

    def read(self, name: str, shape: type[T], strict: bool = True) -> T:
        """Read a JSON or YAML file as a type. Unless `strict`, numbers may be written as text."""
        with self.checking(name):
            return msgspec.convert(self.document(name), shape, strict=strict)

    def document(self, name: str) -> Json:
        """Read a JSON or YAML file as plain data."""
        path = self.root / name
        try:
            text = read_text(path)
            return (
                _parse_python_json(text, path) if path.suffix == ".json" else parse_yaml(text, path)
            )
        except InputError as error:
            raise InputError(f"{error}; {self.remedy}") from None

    def read_bytes(self, name: str) -> bytes:
        try:
            return (self.root / name).read_bytes()
        except OSError as error:
            raise self.unusable(name, f"cannot be read: {error.strerror}") from None

    @contextmanager
    def checking(self, name: str, part: str = "") -> Iterator[None]:
        """Report a `ValueError` in the block as a fault of the file, or of that part of it."""
        try:
            yield
        except ValueError as error:
            where = f" ({part})" if part else ""
            raise self.unusable(name, f"is not in upstream's format{where}: {error}") from None

    def unusable(self, name: str, problem: str) -> InputError:
        """Return the error for a file that has this problem."""
        return InputError(f"{self.root / name} {problem}; {self.remedy}")


def _parse_python_json(text: str, path: Path) -> Json:
    try:
        return parse_json(text, path)
    except InputError:
        # Python wrote these files, so they may hold NaN, which is read as null.
        if "NaN" not in text or isinstance(data := parse_result(text.strip(), plain=False), str):
            raise
    return parse_json(msgspec.json.encode(data).decode(), path)


def supplied_folder(layout: DataLayout, settings: Settings, contents: str) -> DataFolder:
    """Return the `--data` of a benchmark with no download. `contents` says what it must hold."""
    remedy = f"--data must be a folder with {contents}"
    if not settings.data:
        raise InputError(f"this benchmark cannot be fetched; {remedy}")
    folder = Path(settings.data).expanduser()
    if (root := layout.find(folder)) is None:
        raise InputError(f"there is no {layout.root_in(folder) / layout.landmarks[0]}; {remedy}")
    return DataFolder(root, remedy)


def fetched_folder(
    download: Download, settings: Settings, needs: Iterable[str], part: RawOptions | None = None
) -> DataFolder:
    """Return the folder that holds `needs`: `--data` as it is, else the cache, filled if need be.

    Each need is a glob pattern. `part` overrides the settings' options, to narrow the download.
    """
    keys = download.options.__struct_fields__
    given = {key: value for key, value in settings.options.items() if key in keys}
    options = {**given, **(part or {})}
    top = Path(settings.data).expanduser() if settings.data else download.folder
    remedy = f"`{download.command(options, top)}` gets upstream's"
    folder = DataFolder(download.layout.root_in(top), remedy)
    missing = [need for need in needs if not folder.glob(need)]
    if missing and (settings.data or not _may_fetch(download, options)):
        raise folder.unusable(missing[0], "is missing")
    if missing:
        fetch(download, options, top)
    for need in missing:
        if not folder.glob(need):
            raise InputError(f"{download.name} was fetched, and upstream has no {need}")
    return folder


class _TransientDownloadError(Exception):
    """A failure that another attempt may not meet."""


def _retrying(attempt: Callable[[], T]) -> T:
    """Run a function that reads `_chunks`, again if the connection or the server fails."""
    for number in range(1, MAX_ATTEMPTS + 1):
        try:
            return attempt()
        except _TransientDownloadError as error:
            problem = str(error)
            time.sleep(0.2 * number if number < MAX_ATTEMPTS else 0)
    raise InputError(f"{problem}. Finished files are kept; fetch again")


def read_listing(url: str, token_env: str | None) -> bytes:
    """A JSON list of the files there are to fetch, joined from every page that `Link` leads to."""
    first = page_url = _mirrored(url)
    entries: list[msgspec.Raw] = []
    room = MAX_LISTING_BYTES
    for _ in range(MAX_PAGES):
        page, links = _retrying(partial(_get_page, page_url, token_env, room))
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


def _get_page(url: str, token_env: str | None, most: int) -> tuple[bytes, str]:
    """A body, and its `Link` header."""
    with _opened(url, token_env) as response:
        return b"".join(_body(response, most)), ",".join(response.headers.get_all("Link", ()))


def _same_host(link: str, url: str) -> str:
    """Where to ask for a link of the listing at `url`. The token must not go to another host."""
    origin = urlsplit(link)[:2]
    if origin == urlsplit(url)[:2]:
        return _mirrored(link)
    if origin == urlsplit(_mirrored(url))[:2]:
        return link
    raise InputError(f"the next page of {_mirrored(url)} is on another host, {origin[1]}")


def _chunks(url: str, token_env: str | None, most: int | None) -> Iterator[bytes]:
    """The body at the address. It stops with the chunk that takes it past `most` bytes."""
    with _opened(_mirrored(url), token_env) as response:
        yield from _body(response, most)


def _body(response: "HTTPResponse", most: int | None) -> Iterator[bytes]:
    from http.client import IncompleteRead

    received = 0
    while chunk := response.read(_CHUNK):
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
    if token := _read_token(token_env):
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    try:
        with urlopen(request, timeout=_TIMEOUT) as response:
            yield response
    except HTTPError as error:
        problem = f"cannot download {url}: HTTP {error.code}"
        if error.code >= 500 or error.code == 429:
            raise _TransientDownloadError(problem) from None
        if token_env and error.code in (401, 403):
            problem += f"; set {token_env} to a token that may read it"
        raise InputError(problem) from None
    except (OSError, HTTPException) as error:
        raise _TransientDownloadError(
            f"cannot download {url}: {getattr(error, 'reason', error)}"
        ) from None


def _mirrored(url: str) -> str:
    mirror = os.environ.get(MIRROR_ENV, "").strip()
    if not mirror:
        return url
    if not _is_web_url(mirror):
        raise InputError(f"{MIRROR_ENV} must be an http or https address, with no user name in it")
    return mirror.rstrip("/") + urlsplit(url)._replace(scheme="", netloc="").geturl()


def _is_web_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
    except ValueError:
        return False
    is_web = parts.scheme in ("http", "https") and bool(parts.hostname)
    return is_web and text.isascii() and "@" not in parts.netloc


def _read_token(variable: str | None) -> str:
    """The HTTP client would refuse a bad one too, but would print it."""
    token = os.environ.get(variable, "").strip() if variable else ""
    if not (token.isascii() and token.isprintable()):
        raise InputError(f"{variable} holds characters that no token has; copy it again")
    return token
