"""Upstream's data files, at the commit that this package was checked against."""

from misstep.suites.published.downloads import (
    Download,
    Options,
    RemoteFile,
    chosen_domains,
    pinned_files,
)
from misstep.suites.published.layout import DataLayout

COMMIT = "2723fd890778dbfb6af9e3aa8ee1c22272979468"
CATALOGUES = "tools"

_REPOSITORY = f"https://raw.githubusercontent.com/PengfeiHePower/TRAJECT-Bench/{COMMIT}"
_ROOT = "public_data"


def _files(options: Options) -> list[RemoteFile]:
    """The tasks of the domains asked for, every catalogue, and the licence from above the root."""
    files = [
        file._replace(url=f"{_REPOSITORY}/LICENSE") if file.path == "LICENSE" else file
        for file in pinned_files(__package__)
    ]
    wanted = chosen_domains(options, {_domain_of(file) for file in files} - {""})
    return [file for file in files if _domain_of(file) in ("", *wanted)]


def _domain_of(file: RemoteFile) -> str:
    """Tasks lie at KIND/DOMAIN/FILE. The other files belong to no domain."""
    parts = file.path.split("/")
    return parts[1] if len(parts) == 3 else ""


DOWNLOAD = Download(
    name="traject",
    licence="MIT, © 2025 TRAJECT-Bench. Its recorded outputs are excerpts from third parties' APIs",
    base_url=f"{_REPOSITORY}/{_ROOT}/",
    files=_files,
    layout=DataLayout([CATALOGUES], places=[_ROOT, "."]),
    options=("domain",),
)
