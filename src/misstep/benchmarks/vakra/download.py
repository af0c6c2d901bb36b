"""`misstep fetch vakra -o domain=NAME`: one domain's tasks and database, not all 35 GB."""

from pathlib import PurePosixPath
from urllib.parse import quote

import msgspec

from misstep.core.errors import InputError, unknown
from misstep.core.options import names_in
from misstep.suites.published.downloads import Download, Options, RemoteFile, chosen_domains
from misstep.suites.published.layout import DataLayout
from misstep.suites.published.transfer import read_listing

SPLITS = ("train", "test")

LISTINGS = "https://huggingface.co/api/datasets/ibm-research/VAKRA/tree/"
_CONTENTS = "https://huggingface.co/datasets/ibm-research/VAKRA/resolve/"
_LATEST = "main"  # upstream's code names no revision of its data
_TOKEN = "HF_TOKEN"


class _LargeFile(msgspec.Struct):
    oid: str


class _Entry(msgspec.Struct):
    type: str
    path: str
    size: int | None = None
    oid: str | None = None
    lfs: _LargeFile | None = None

    def as_file(self, revision: str) -> RemoteFile:
        checksum = self.lfs.oid if self.lfs else self.oid
        url = f"{_CONTENTS}{revision}/{quote(self.path)}"
        return RemoteFile(self.path, self.size, checksum, url)


def split_in(options: Options) -> str:
    if (split := options.get("split", "train")) not in SPLITS:
        raise InputError(unknown("split", split, SPLITS))
    return split


def _listed(folder: str, suffix: str, options: Options) -> list[RemoteFile]:
    revision = quote(options.get("revision") or _LATEST, safe="")
    url = f"{LISTINGS}{revision}/{quote(folder)}?recursive=true"
    try:
        entries = msgspec.json.decode(read_listing(url, _TOKEN), type=list[_Entry])
    except ValueError as error:
        raise InputError(f"{url} is not a list of files: {error}") from None
    return [e.as_file(revision) for e in entries if e.type == "file" and e.path.endswith(suffix)]


def _files(options: Options) -> list[RemoteFile]:
    if not names_in(options, "domain"):
        raise InputError("VAKRA is fetched by domain; add -o domain=NAME, such as hockey")
    by_domain: dict[str, list[RemoteFile]] = {}
    for file in _listed(split_in(options), ".json", options):
        by_domain.setdefault(PurePosixPath(file.path).stem, []).append(file)
    files = []
    for domain in chosen_domains(options, by_domain):
        files += by_domain[domain]
        # The other capabilities' data is in their servers.
        if any("capability_1" in file.path for file in by_domain[domain]):
            files += _listed(f"databases/{domain}", ".sqlite", options)
    # Inputs come last, so that an interrupted fetch leaves no task without its gold.
    return sorted(files, key=lambda file: "/input/" in file.path)


DOWNLOAD = Download(
    name="vakra",
    licence="by IBM Research, under CC BY-NC-SA 4.0, which forbids commercial use",
    base_url=f"{_CONTENTS}{_LATEST}/",
    files=_files,
    layout=DataLayout(SPLITS, places=[".", "data"]),
    options=("domain", "split", "revision"),
    token_env=_TOKEN,
)
