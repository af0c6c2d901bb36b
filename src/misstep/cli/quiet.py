"""Keeping stdout for a command's result."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout


@contextmanager
def prints_to_stderr() -> Iterator[None]:
    """Divert what a user's code prints, and what any program that it starts prints."""
    _flush()
    real = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _flush()
        os.dup2(real, 1)
        os.close(real)


def _flush() -> None:
    if sys.__stdout__ is not None:
        sys.__stdout__.flush()
