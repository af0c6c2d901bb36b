"""Upstream's data files, at the commit that this package was checked against."""

from importlib import resources

from misstep.core.errors import InputError, unknown
from misstep.core.options import names_in
from misstep.suites.downloads import Download, Options, RemoteFile

COMMIT = "2723fd890778dbfb6af9e3aa8ee1c22272979468"
ROOT = "public_data"

# No SHA-256 is known for these two.
_BY_BLOB_ID = {
    f"{ROOT}/parallel/News_Media/hard_ver.json": "77dd228436a66d802f3d07130fd1103a7bb3c4dd",
    f"{ROOT}/parallel/News_Media/simple_ver.json": "4abb79c16c8316f6450acc3f20021ec879ac3d80",
}


def _files(options: Options) -> list[RemoteFile]:
    """The tasks of the domains asked for, and every catalogue."""
    table = resources.files(__package__).joinpath("files.txt").read_text("utf-8")
    rows = (line.split() for line in table.splitlines())
    files = [RemoteFile(path, blob_id=blob_id) for path, blob_id in _BY_BLOB_ID.items()]
    files += [RemoteFile(path, int(size), sha256) for sha256, size, path in rows]
    wanted, known = names_in(options, "domain"), {_domain_of(file) for file in files} - {""}
    for name in wanted:
        if name not in known:
            raise InputError(unknown("domain", name, known))
    return [file for file in files if not wanted or _domain_of(file) in ("", *wanted)]


def _domain_of(file: RemoteFile) -> str:
    parts = file.path.split("/")
    return parts[2] if len(parts) == 4 else ""


DOWNLOAD = Download(
    name="traject",
    licence="MIT, © 2025 TRAJECT-Bench. Its recorded outputs are excerpts from third parties' APIs",
    base_url=f"https://raw.githubusercontent.com/PengfeiHePower/TRAJECT-Bench/{COMMIT}/",
    files=_files,
    options=("domain",),
)
