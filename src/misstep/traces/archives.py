"""Inspect's `.eval` archives: a zip with a header, and a JSON file for each sample."""

import io
import struct
import sys
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from misstep.core.errors import InputError
from misstep.core.values import Json
from misstep.traces.files import MOST_BYTES, TOO_LARGE, Document, TooMuch, check_expansion, parse
from misstep.traces.loose import first

_ZSTANDARD = 93  # zipfile reads this method only from Python 3.14
_DAMAGE = (
    ValueError,
    OSError,
    EOFError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
)


def archive_documents(path: Path) -> Iterator[Document | InputError]:
    """A log for each sample, so that one is in memory at a time."""
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            # A sample that was run again is written again, and the later copy stands.
            members = {member.filename: member for member in archive.infolist()}
            check_expansion(sum(m.file_size for m in members.values()), path.stat().st_size)
            head = members.get("header.json") or members.get("_journal/start.json")
            if head is None:
                raise ValueError("this zip file is not an Inspect log; unpack it first")
            about = first(_load(head, archive, file), "eval")
            for name in (n for n in members if n.startswith("samples/") and n.endswith(".json")):
                try:
                    sample = _load(members[name], archive, file)
                except _DAMAGE as error:
                    yield InputError(f"{path}, {name}: {error}")
                else:
                    yield Document({"eval": about, "samples": [sample]}, 1)
    except _DAMAGE as error:
        yield InputError(f"{path}: {error}")


def _load(member: zipfile.ZipInfo, archive: zipfile.ZipFile, file: IO[bytes]) -> Json:
    """No more is unpacked than the member's stated size, whatever its data holds."""
    if member.file_size > MOST_BYTES:
        raise TooMuch(TOO_LARGE)
    if member.compress_type == _ZSTANDARD:
        return parse(_unzstd(member, file))
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("it is packed by a method that Inspect does not use")
    with archive.open(member) as unpacked:
        return parse(unpacked.read(member.file_size))


def _unzstd(member: zipfile.ZipInfo, file: IO[bytes]) -> bytes:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    file.seek(member.header_offset + 26)  # where the lengths of its name and extra field stand
    file.seek(sum(struct.unpack("<HH", file.read(4))), io.SEEK_CUR)
    packed = file.read(min(member.compress_size, MOST_BYTES))
    try:
        with zstd.ZstdFile(io.BytesIO(packed)) as reader:
            data = reader.read(member.file_size)
    except (zstd.ZstdError, EOFError) as error:
        raise ValueError(str(error)) from None
    if zlib.crc32(data) != member.CRC:
        raise ValueError("its checksum is wrong")
    return data
