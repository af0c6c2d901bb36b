"""What a generator takes and returns, and writing its suite to a folder.

A folder is written only if it is new or holds an earlier run's files unchanged, so the user's own
are never replaced.
"""

import hashlib
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from misstep.core.errors import InputError, unknown
from misstep.core.secrets import masked
from misstep.core.settings import Settings
from misstep.core.values import Json, JsonObject, decode, encode, to_plain
from misstep.files.disk import atomic_write
from misstep.files.documents import yaml_text

REPORT_FILE = "generated.json"  # what was dropped, and a hash of each file that was written


class GenerateRequest(Struct, frozen=True, kw_only=True):
    """The arguments of `misstep generate`."""

    source: str
    count: int | None = None
    seed: int = 0
    kinds: Sequence[str] = ()  # of task; empty for all that the source gives
    # For a database:
    questions: Path | None = None
    documents: Path | None = None
    # For tools:
    goals: Sequence[str] = ()
    sandbox: Path | None = None
    allow_writes: bool = False
    rewrite: bool = False  # with the models of the settings
    settings: Settings = Settings()
    progress: Callable[[str], None] = lambda _: None  # is told, often, how far the work has got

    def __post_init__(self) -> None:
        if self.count is not None and self.count < 1:
            raise InputError(f"--count must be 1 or more, not {self.count}")

    def require_kinds_among(self, known: Collection[str], hint: str = "") -> None:
        for kind in self.kinds:
            if kind not in known:
                raise InputError(unknown("kind of task", kind, known) + hint)


class UnusableTask(Exception):
    """Raised when a candidate makes no sound task.

    The report counts drops by message, so the message holds no detail of the one candidate.
    """


class DroppedTask(Struct, frozen=True, omit_defaults=True):
    """A candidate that was dropped, and why."""

    kind: str  # of task
    reason: str
    question: str = ""  # set for the user's own questions


class SuiteDraft(Struct, kw_only=True):
    """A suite that has been generated and not yet written."""

    suite: JsonObject  # suite.yaml, without its tasks
    tasks: list[JsonObject]
    documents: dict[str, Json] = {}  # more files, by name, to write as YAML or JSON Lines
    copies: dict[str, Callable[[Path], None]] = {}  # and those that write themselves
    dropped: list[DroppedTask] = []
    notes: list[str] = []  # what the user should know, such as why there are few tasks
    tools: JsonObject | None = None  # what probing showed, for a suite that is made from tools


def refuse_flags(flags: Mapping[str, object], source: str) -> None:
    """Raise an error for the first flag that has a value, since it goes only with `source`."""
    for flag, value in flags.items():
        if value:
            raise InputError(f"{flag} goes only with {source}")


@contextmanager
def staging_folder(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder, whose files replace those of `folder` if the block succeeds."""
    _require_replaceable(folder)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            yield Path(scratch)
            _require_replaceable(folder)  # again, as the user may have been at work meanwhile
            old, new = dict(_files_in(folder)), dict(_files_in(Path(scratch)))
            with ExitStack() as drafts:  # all are written before any takes its place
                for name, path in new.items():
                    shutil.move(path, drafts.enter_context(atomic_write(folder / name)))
            for name in old.keys() - new.keys():
                old[name].unlink()
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror or error}") from None


def write_suite(draft: SuiteDraft, folder: Path) -> None:
    """Write every file of the suite."""
    for name, write in draft.copies.items():
        write(folder / name)
    _write_data({**draft.suite, "tasks": "tasks.yaml"}, folder / "suite.yaml")
    for name, data in draft.documents.items():
        _write_data(data, folder / name)
    write_tasks(draft, folder)


def write_tasks(draft: SuiteDraft, folder: Path) -> None:
    """Write tasks.yaml alone."""
    _write_data(draft.tasks, folder / "tasks.yaml")


def write_report(report: Json, folder: Path) -> None:
    """Write the report, with the hash of each file, by which a later run knows them as its own."""
    files = {name: _file_hash(path) for name, path in sorted(_files_in(folder))}
    (folder / REPORT_FILE).write_bytes(
        msgspec.json.format(encode({**masked(to_plain(report)), "files": files})) + b"\n"
    )


def _require_replaceable(folder: Path) -> None:
    """Raise an error unless the folder is new, or holds only what `generate` wrote, unchanged."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file; --out takes a folder")
    written = {}
    with suppress(OSError, ValueError, LookupError, TypeError):
        written = {**decode((folder / REPORT_FILE).read_bytes())["files"], REPORT_FILE: ""}
    for name, path in _files_in(folder):
        if name not in written or (name != REPORT_FILE and written[name] != _file_hash(path)):
            whose = "has been edited" if name in written else "is not one of its files"
            raise InputError(
                f"generate will not write to {folder}: {path} {whose}. Name another folder"
            )


def _files_in(folder: Path) -> Iterator[tuple[str, Path]]:
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return ((path.relative_to(folder).as_posix(), path) for path in paths)


def _file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write_data(data: Json, path: Path) -> None:
    data = masked(to_plain(data))
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".jsonl":
        path.write_bytes(b"".join(encode(record) + b"\n" for record in data))
    else:
        path.write_text(yaml_text(data), encoding="utf-8", newline="\n")
