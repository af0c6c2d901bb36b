"""`misstep init`."""

import shlex
from pathlib import Path

from misstep.authoring.init import write_starter


def init(folder: Path = Path(), /) -> None:
    """Write a small suite to start from.

    Args:
        folder: Where to write it.
    """
    written, where = write_starter(folder), shlex.quote(str(folder))
    print(f"Wrote {', '.join(map(str, written))}")
    print(f"Check it, with no model:  misstep run {where} --agent reference")
    print(f"Then try a model:         misstep run {where} --model openai/NAME")
