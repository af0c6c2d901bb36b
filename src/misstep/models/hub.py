"""Downloading files from the Hugging Face hub.

Its client comes with the `local` and `embeddings` extras.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from misstep.core.errors import InputError

REPOSITORY_NAME = r"\w[\w.-]*/[\w.-]+"  # OWNER/REPO


def list_files(repository: str) -> list[str]:
    """Return a repository's files or, if the hub cannot be reached, those downloaded before."""
    with _client(repository) as hub:
        try:
            return list(hub.list_repo_files(repository))
        except Exception:
            if downloaded := _downloaded(hub, repository):
                return downloaded
            raise


def download(repository: str, file: str, revision: str | None = None) -> Path:
    """Return the path of a file, which is downloaded unless it is in the hub's cache."""
    with _client(repository) as hub:
        return Path(hub.hf_hub_download(repository, file, revision=revision))


def cached_path(repository: str, file: str) -> Path | None:
    """Return the path of a file if it was downloaded before, without using the network."""
    with _client(repository) as hub:
        path = hub.try_to_load_from_cache(repository, file)
    return Path(path) if isinstance(path, str) else None


def _downloaded(hub: Any, repository: str) -> list[str]:
    with suppress(hub.CacheNotFound):
        for repo in hub.scan_cache_dir().repos:
            if repo.repo_id == repository and (main := repo.refs.get("main")):
                return [f.file_path.relative_to(main.snapshot_path).as_posix() for f in main.files]
    return []


@contextmanager
def _client(repository: str) -> Iterator[Any]:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    import huggingface_hub

    try:
        yield huggingface_hub
    except Exception as error:  # the client raises many unrelated types
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(f"cannot download {repository} from Hugging Face: {cause}") from None
