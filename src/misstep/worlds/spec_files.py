"""Reading a tool specification, which is someone else's file, within limits."""

import gzip
import zlib
from pathlib import Path

from misstep.core.errors import InputError, Invalid, Location
from misstep.core.values import Json
from misstep.files.documents import parse_json, parse_yaml
from misstep.files.paths import existing_file
from misstep.files.text import decode_text

MOST_BYTES = 64 * 2**20  # after decompression


def spec_path(name: str, folder: Path, at: Location) -> Path:
    if "://" in name:
        raise Invalid(at, "a specification is never fetched; save it as a file and name that")
    return existing_file(name, folder, at)


def read_spec(path: Path) -> Json:
    """A JSON or YAML file, gzipped or not."""
    text = decode_text(_bytes_of(path), path)
    is_json = text.lstrip().startswith(("{", "[")) and not {".yaml", ".yml"} & {*path.suffixes}
    return parse_json(text, path) if is_json else parse_yaml(text, path)


def _bytes_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            data = stream.read(MOST_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    if len(data) > MOST_BYTES:
        raise InputError(f"{path} holds more than the limit of {MOST_BYTES // 2**20} MB")
    return data
