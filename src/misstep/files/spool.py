"""JSON values kept in a temporary file, so that memory does not grow with their number."""

import tempfile
import weakref

import msgspec

from misstep.core.values import Json, encode


class Spool:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the spool)
        weakref.finalize(self, self._file.close)
        self._spans: dict[str, tuple[int, int]] = {}
        self._end = 0

    def __setitem__(self, key: str, value: Json) -> None:
        self._file.seek(self._end)
        size = self._file.write(encode(value))
        self._spans[key] = self._end, size
        self._end += size

    def __getitem__(self, key: str) -> Json:
        offset, size = self._spans[key]
        self._file.seek(offset)
        return msgspec.json.decode(self._file.read(size))
