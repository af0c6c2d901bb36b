"""`misstep fetch vakra -o domain=NAME`: one domain's tasks and database, not all 35 GB."""

from collections.abc import Mapping
from pathlib import PurePosixPath
from urllib.parse import quote

import msgspec

from misstep.core.errors import InputError, unknown
from misstep.core.options import names_in
from misstep.suites.downloads import Download, RemoteFile, read_url

SPLITS = ("train", "test")

_REPOSITORY = "datasets/ibm-research/VAKRA"
LISTING = f"https://huggingface.co/api/{_REPOSITORY}/tree/main/"
_TOKEN = "HF_TOKEN"


class _LargeFile(msgspec.Struct):
    oid: str


class _Entry(msgspec.Struct):
    type: str
    path: str
    size: int | None = None
    oid: str | None = None
    lfs: _LargeFile | None = None


def split_in(options: Mapping[str, str]) -> str:
    if (split := options.get("split", "train")) not in SPLITS:
        raise InputError(unknown("split", split, SPLITS))
    return split


def _listed(folder: str) -> list[RemoteFile]:
    url = f"{LISTING}{quote(folder)}?recursive=true"
    try:
        entries = msgspec.json.decode(read_url(url, _TOKEN), type=list[_Entry])
    except msgspec.MsgspecError as error:
        raise InputError(f"{url} is not a list of files: {error}") from None
    return [
        RemoteFile(e.path, e.size, e.lfs.oid if e.lfs else None, None if e.lfs else e.oid)
        for e in entries
        if e.type == "file"
    ]


def _files(options: Mapping[str, str]) -> list[RemoteFile]:
    if not (domains := names_in(options, "domain")):
        raise InputError("VAKRA is fetched by domain; add -o domain=NAME, such as hockey")
    tasks = [file for file in _listed(split_in(options)) if file.path.endswith(".json")]
    known, files = {PurePosixPath(file.path).stem for file in tasks}, []
    for domain in domains:
        if domain not in known:
            raise InputError(unknown("domain", domain, known))
        files += (own := [file for file in tasks if PurePosixPath(file.path).stem == domain])
        if any("capability_1" in file.path for file in own):  # the others' data is in their servers
            files += [f for f in _listed(f"databases/{domain}") if f.path.endswith(".sqlite")]
    return files


DOWNLOAD = Download(
    name="vakra",
    licence="by IBM Research, under CC BY-NC-SA 4.0, which forbids commercial use",
    base_url=f"https://huggingface.co/{_REPOSITORY}/resolve/main/",
    files=_files,
    options=("domain", "split"),
    token_env=_TOKEN,
)
