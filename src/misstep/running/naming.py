"""Where a new run file goes. An existing one is never overwritten."""

import re
from datetime import datetime
from itertools import count
from pathlib import Path

from misstep.core.errors import InputError


def fresh_path(suite: str) -> Path:
    stem = re.sub(r"\W+", "-", suite).strip("-")[:60] + datetime.now().strftime("-%Y%m%d-%H%M%S")
    names = (Path("runs", f"{stem}{f'-{n}' if n > 1 else ''}.db") for n in count(1))
    # The files of several runs made at once all begin with the name.
    return next(path for path in names if not any(path.parent.glob(f"{path.stem}*")))


def refuse_existing(path: Path) -> None:
    if path.exists():
        raise InputError(
            f"{path} exists, and a run is never overwritten; "
            f"choose another --out, or carry it on with: misstep resume {path}"
        )
