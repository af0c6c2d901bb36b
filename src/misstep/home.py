"""Where Misstep keeps what it downloads and caches."""

import os
from pathlib import Path

import platformdirs


def cache_folder(*parts: str) -> Path:
    """A folder under `MISSTEP_CACHE`, else under the platform's cache. It may not exist yet."""
    return Path(os.environ.get("MISSTEP_CACHE") or platformdirs.user_cache_dir("misstep"), *parts)
