"""A person's marks on a run's episodes. They live beside the run file, never in it."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from misstep.core.errors import InputError
from misstep.core.records import Misstep
from misstep.core.values import encode
from misstep.files.atomic import append_lines
from misstep.reports.html.documents import Run


class Mark(msgspec.Struct, kw_only=True):
    run_id: str
    task: str
    faults: str
    trial: int
    subject: Literal["diagnosis", "interaction"]
    mark: Literal["right", "wrong"] | None  # None takes an earlier mark back
    note: str = ""
    misstep: Misstep | None = None  # the diagnosis as it stood when it was marked
    marked: str = ""


def marks_path(run: Run) -> Path:
    return Path(f"{run.path}.marks.jsonl")


def read_marks(run: Run) -> list[Mark]:
    """Oldest first; a later mark on the same thing replaces an earlier one."""
    marks, identity = [], run.identity()
    with suppress(FileNotFoundError):
        for line in marks_path(run).read_bytes().splitlines():
            with suppress(ValueError):  # a line torn by a crash
                marks.append(msgspec.json.decode(line, type=Mark))
    return [mark for mark in marks if mark.run_id == identity]


def add_mark(run: Run, mark: Mark) -> None:
    try:
        append_lines(marks_path(run), encode(mark) + b"\n")
    except OSError as error:
        raise InputError(f"cannot write {marks_path(run)}: {error.strerror}") from None
