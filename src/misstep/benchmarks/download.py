"""Downloading a benchmark's pinned files into a folder, from their host or from a mirror."""

import hashlib
import io
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from importlib import resources
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote, urljoin, urlsplit

import msgspec

from misstep.core.errors import InputError, unknown
from misstep.core.options import Options, check_options
from misstep.core.terminal import printable
from misstep.core.values import counted
from misstep.files.disk import atomic_write, cache_folder
from misstep.models.endpoint import CA_VARIABLES

if TYPE_CHECKING:
    from requests import PreparedRequest, Response
    from typing_extensions import Buffer

MIRROR_ENV = "MISSTEP_MIRROR"

MAX_UNASKED_BYTES = 100_000_000  # the most that `run` fetches without being told to
MAX_LISTING_BYTES = 16 * 2**20
MAX_PAGES = 1000  # of a listing
MAX_ATTEMPTS = 3
MAX_SILENT_SECONDS = 60

_BLOB_ID_LENGTH = 40

RawOptions = Mapping[str, str]  # `-o` options, as they were typed


class DataLayout(NamedTuple):
    """How to find the root of a benchmark's data, from whichever folder near it the user names."""

    markers: Sequence[str] = (".",)  # any one of these paths marks the root
    candidates: Sequence[str] = (".",)  # where the root may lie, from the user's folder

    def find(self, folder: Path) -> Path | None:
        """Return the root. It may lie above the folder, as long as its marker lies within."""
        for root in self._roots(folder):
            for marker in (root / name for name in self.markers):
                if os.access(marker, os.F_OK) and _is_within(marker, folder):
                    return root
        return None

    def root_in(self, folder: Path) -> Path:
        """Return the root, or where it belongs if there is none yet."""
        return self.find(folder) or self._roots(folder)[0]

    def _roots(self, folder: Path) -> list[Path]:
        return [Path(os.path.normpath(folder / candidate)) for candidate in self.candidates]


class RemoteFile(NamedTuple):
    """One file to download, with what it must be."""

    path: str  # from the root of the data, with forward slashes
    size: int | None = None
    checksum: str | None = None  # its SHA-256, or git's blob id where none is published
    url: str | None = None  # where it is not the download's `base_url` plus `path`
    is_public: bool = False  # it is on another host, which must not get the download's token

    def matches(self, path: Path) -> bool:
        """Return whether a local file has this size and checksum. pooch knows no blob ids."""
        if not path.is_file() or self.size not in (None, size := path.stat().st_size):
            return False
        if self.checksum is None:
            return True
        is_blob_id = len(self.checksum) == _BLOB_ID_LENGTH
        new_hash = partial(hashlib.sha1, b"blob %d\0" % size) if is_blob_id else hashlib.sha256
        with path.open("rb") as file:
            return hashlib.file_digest(file, new_hash).hexdigest() == self.checksum


class Download(NamedTuple):
    """What `misstep fetch NAME` gets. Each is listed in `DOWNLOADS`.

    For example, with the checksums in the package's `files.txt`:

        Download("demo", "MIT", "https://example.org/v1/", lambda _: pinned_files(__package__))
    """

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
        """Its folder in the user's cache."""
        return cache_folder("data", self.name)

    def command(self, options: RawOptions, folder: Path) -> str:
        """Return the command that fetches this part into this folder."""
        words = ["misstep", "fetch", self.name]
        for key in self.options.__struct_fields__:
            if key in options:
                words += ["-o", f"{key}={options[key]}"]
        if folder != self.folder:
            words += ["--data", str(folder)]
        return shlex.join(words)


class FetchCounts(NamedTuple):
    """How many files a fetch downloaded, and how many were already there and intact."""

    downloaded: int
    kept: int


def fetch(download: Download, options: RawOptions, folder: Path) -> FetchCounts:
    """Download what is missing or altered. A file appears only once it is whole and checked."""
    check_options(options, [download.options])
    print_status(f"{download.name}: {download.licence}")
    files, root = download.files(options), download.layout.root_in(folder)
    try:
        wanted = [file for file in files if not file.matches(_target_path(root, file))]
        for number, file in enumerate(wanted, 1):
            print_status(f"[{number}/{len(wanted)}] {file.path}")
            url = _mirrored(file.url or download.base_url + quote(file.path))
            token_env = None if file.is_public else download.token_env
            with atomic_write(_target_path(root, file)) as draft:
                _retrieve(url, draft, token_env, file.size, sys.stderr.isatty())
                if not file.matches(draft):
                    raise InputError(f"{url} does not match its pinned checksum")
        if download.finish:
            download.finish(root)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror or error}") from None
    return FetchCounts(len(wanted), len(files) - len(wanted))


def may_fetch(download: Download, options: RawOptions) -> bool:
    """Return whether the download is small, or the user agrees to it at a terminal."""
    sizes = [file.size for file in download.files(options)]
    total = sum(size or 0 for size in sizes)
    if None not in sizes and total <= MAX_UNASKED_BYTES:
        return True
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    amount = counted(len(sizes), "file") if None in sizes else f"{total / 1e6:,.0f} MB"
    print_status(f"{download.name} needs a download of {amount}. Fetch it now? [y/N]")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def pinned_files(package: str) -> list[RemoteFile]:
    """Read the package's `files.txt`. A line has a checksum, a size or `-`, and a path."""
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


def read_listing(url: str, token_env: str | None) -> bytes:
    """Return a host's JSON list of files, joined from every page that `Link` headers lead to."""
    first = page_url = _mirrored(url)
    entries: list[msgspec.Raw] = []
    bytes_left = MAX_LISTING_BYTES
    for _ in range(MAX_PAGES):
        with tempfile.TemporaryDirectory() as folder:
            response = _retrieve(page_url, path := Path(folder, "page"), token_env, bytes_left)
            page = path.read_bytes()
        bytes_left -= len(page)
        try:
            entries += msgspec.json.decode(page, type=list[msgspec.Raw])
        except (ValueError, RecursionError) as error:
            raise InputError(f"{page_url} is not a list of files: {error}") from None
        links = [link for rel, link in response.links.items() if "next" in rel.lower().split()]
        if not links:
            return msgspec.json.encode(entries)
        page_url = _next_page_url(urljoin(page_url, links[0]["url"]), url)
    raise InputError(f"{first} has over {MAX_PAGES:,} pages")


def _retrieve(
    url: str, target: Path, token_env: str | None, max_bytes: int | None, progress: bool = False
) -> "Response":
    """Download to a new file, again if the connection or the server fails. Returns the headers."""
    import pooch  # slow to import, and seldom needed
    from requests import HTTPError, RequestException

    token = _read_token(token_env)
    responses: list[Response] = []

    def authorize(request: "PreparedRequest") -> "PreparedRequest":
        if token:
            request.headers["Authorization"] = f"Bearer {token}"
        return request

    def on_response(response: "Response", **_: object) -> None:
        response.request.headers.pop("Authorization", None)  # or a redirect would copy it
        responses.append(response)
        if response.is_redirect:
            response.close()  # or its body would be read, with no limit

    download = pooch.HTTPDownloader(
        progressbar=progress,
        chunk_size=2**18,
        timeout=MAX_SILENT_SECONDS,
        headers={"User-Agent": "misstep"},
        auth=authorize,
        hooks={"response": on_response},
        verify=_trusted_certificates(),
    )

    def attempt(url: str, draft: str, client: object) -> None:
        Path(draft).unlink()  # pooch made it readable by its owner alone
        try:
            with _CappedFile(draft, url, max_bytes) as file:
                download(url, file, client)
        except HTTPError:
            if (status := responses[-1].status_code) < 500 and status != 429:
                advice = f"; set {token_env} to a token that may read it"
                advice = advice if token_env and status in (401, 403) else ""
                raise InputError(f"cannot download {url}: HTTP {status}{advice}") from None
            raise HTTPError(f"HTTP {status}") from None
        finally:
            for response in responses:
                response.close()

    pooch.get_logger().setLevel("WARNING")  # it would name each temporary file
    name = target.name
    client = pooch.Pooch(target.parent, "", {name: None}, {name: url}, MAX_ATTEMPTS - 1)
    try:
        client.fetch(name, downloader=attempt)
    except (RequestException, ValueError) as error:
        problem = re.sub(r"//[^/\s]*@", "//", str(error))  # a proxy's address may hold a password
        raise InputError(
            f"cannot download {url}: {problem}. Finished files are kept; fetch again"
        ) from None
    return responses[-1]


class _CappedFile(io.BufferedWriter):
    """A file that stops a download as soon as it is larger than it should be."""

    def __init__(self, path: str, url: str, max_bytes: int | None) -> None:
        super().__init__(io.FileIO(path, "x"))
        self._url, self._max_bytes = url, max_bytes

    def write(self, chunk: "Buffer") -> int:
        count = super().write(chunk)
        if self._max_bytes is not None and self.tell() > self._max_bytes:
            raise InputError(f"{self._url} is too large: over {self._max_bytes:,} bytes")
        return count


def _trusted_certificates() -> str | bool:
    """Return the user's or the system's file of certificates; True stands for certifi's."""
    import ssl

    named = (os.environ.get(variable) for variable in CA_VARIABLES)
    return next(filter(None, named), None) or ssl.get_default_verify_paths().cafile or True


def _next_page_url(link: str, url: str) -> str:
    """Return where to ask for a link of the listing at `url`. The token goes to no other host."""
    origin = urlsplit(link)[:2]
    if origin == urlsplit(url)[:2]:
        return _mirrored(link)
    if origin == urlsplit(_mirrored(url))[:2]:
        return link
    raise InputError(f"the next page of {_mirrored(url)} is on another host, {origin[1]}")


def _mirrored(url: str) -> str:
    """Return the address on the user's mirror, if they have one."""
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
    """Return the variable's token. The HTTP client refuses a bad one too, but prints it."""
    token = os.environ.get(variable, "").strip() if variable else ""
    if not (token.isascii() and token.isprintable()):
        raise InputError(f"{variable} holds characters that no token has; copy it again")
    return token


def _target_path(root: Path, file: RemoteFile) -> Path:
    """Return where a file belongs. Its path may come from a remote listing, so it is checked."""
    path = PurePosixPath(file.path)
    is_odd = not path.parts or any(character in file.path for character in "\\:\0")
    if is_odd or path.is_absolute() or ".." in path.parts:
        raise InputError(f"{file.path!r} would lie outside the data folder")
    return root / path


def _is_within(path: Path, folder: Path) -> bool:
    return Path(os.path.normpath(path.absolute())).is_relative_to(
        os.path.normpath(folder.absolute())
    )


def print_status(message: str) -> None:
    print(printable(message), file=sys.stderr)
