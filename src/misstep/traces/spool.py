"""A temporary file in which a pool keeps its records until every file has been read."""

import os
from tempfile import SpooledTemporaryFile
from typing import NamedTuple

from misstep.files.json_files import MB

_IN_MEMORY = 16 * MB  # before the records go to disk


class Extent(NamedTuple):
    """Where some bytes lie in a `Spool`."""

    offset: int
    size: int


class Spool:
    """A temporary file to append bytes to, and to read them back from."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115 - `close` closes it

    def append(self, data: bytes) -> Extent:
        """Store the bytes, and return where they lie. Raises `ValueError` if it cannot."""
        try:
            return Extent(self._file.seek(0, os.SEEK_END), self._file.write(data))
        except OSError as error:
            problem = f"cannot write a temporary file: {error.strerror}; set TMPDIR"
            raise ValueError(problem) from None

    def read(self, extent: Extent) -> bytes:
        self._file.seek(extent.offset)
        return self._file.read(extent.size)

    def close(self) -> None:
        self._file.close()
