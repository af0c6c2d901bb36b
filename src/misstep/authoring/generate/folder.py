"""Writing a generated suite to a folder, without ever replacing the user's own files."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec
from ruamel.yaml import YAML, ScalarNode
from ruamel.yaml.representer import SafeRepresenter

from misstep.core.errors import InputError
from misstep.core.values import Json, decode, encode, plain
from misstep.files.atomic import draft_of
from misstep.generation.draft import Draft

RECORD = "generated.json"  # what was dropped, and a hash of each file that was written


def _require_replaceable(folder: Path) -> None:
    """The folder must be new, or hold nothing but what `generate` wrote, unchanged."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file; --out takes a folder")
    written = {}
    with suppress(OSError, ValueError, LookupError, TypeError):
        written = {**decode((folder / RECORD).read_bytes())["files"], RECORD: ""}
    for name, path in _files(folder):
        if name not in written or (name != RECORD and written[name] != _hash(path)):
            whose = "has been edited" if name in written else "is not one of its files"
            raise InputError(
                f"generate will not write to {folder}: {path} {whose}. Name another folder"
            )


def _files(folder: Path) -> Iterator[tuple[str, Path]]:
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return ((path.relative_to(folder).as_posix(), path) for path in paths)


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """A scratch folder, whose files take the place of the folder's if all goes well."""
    _require_replaceable(folder)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            yield Path(scratch)
            _require_replaceable(folder)  # again, as the user may have been at work meanwhile
            old, new = dict(_files(folder)), dict(_files(Path(scratch)))
            with ExitStack() as drafts:  # all are written before any takes its place
                for name, path in new.items():
                    shutil.move(path, drafts.enter_context(draft_of(folder / name)))
            for name in old.keys() - new.keys():
                old[name].unlink()
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror or error}") from None


def write_suite(draft: Draft, folder: Path) -> None:
    for name, write in draft.copies.items():
        write(folder / name)
    _write({**draft.suite, "tasks": "tasks.yaml"}, folder / "suite.yaml")
    for name, data in draft.documents.items():
        _write(data, folder / name)
    write_tasks(draft, folder)


def write_tasks(draft: Draft, folder: Path) -> None:
    _write(draft.tasks, folder / "tasks.yaml")


def write_record(report: Json, folder: Path) -> None:
    files = {name: _hash(path) for name, path in sorted(_files(folder))}
    (folder / RECORD).write_bytes(msgspec.json.format(encode({**report, "files": files})) + b"\n")


class _Representer(SafeRepresenter):
    def represent_lines(self, text: str) -> ScalarNode:
        """Text of several lines is written as a block, which is easier to read and to edit."""
        node: ScalarNode = self.represent_str(text)
        node.style = "|" if "\n" in text else None
        return node


_Representer.add_representer(str, _Representer.represent_lines)


def _write(data: Json, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".jsonl":
        path.write_bytes(b"".join(encode(record) + b"\n" for record in data))
        return
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.default_flow_style, yaml.width = None, 100_000  # a folded line would be harder to search
    yaml.representer.sort_base_mapping_type_on_output = False
    with path.open("w", encoding="utf-8", newline="\n") as file:
        yaml.dump(plain(data), file)  # a fresh copy shares nothing, so it gets no anchors
