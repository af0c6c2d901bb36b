"""The tasks of a suite, one record at a time, from YAML, JSON, JSON Lines, CSV or a workbook."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from misstep.core.errors import InputError, Location
from misstep.core.values import Json
from misstep.files.documents import Document, parse_own_json, read_document
from misstep.files.text import read_lines
from misstep.suites.cell_types import Examples
from misstep.suites.task_tables import csv_tasks, workbook_tasks
from misstep.traces.adk import eval_set_tasks, is_eval_set

WORKBOOKS = (".xlsx", ".xlsm")


class Record(NamedTuple):
    """One task's data, and where it stands in its document."""

    data: Json
    document: Document
    at: Location = ()


def listed_records(document: Document, tasks: Json, at: Location) -> Iterator[Record]:
    if not isinstance(tasks, list):
        raise InputError(
            f"{document.place(at)}: tasks must be a list, each item starting with '- '"
        )
    return (Record(task, document, (*at, index)) for index, task in enumerate(tasks))


def file_records(path: Path, examples: Examples | None = None) -> Iterator[Record]:
    """The tasks in a file. Without `examples`, a spreadsheet's cells get no types from a suite."""
    match path.suffix.lower():
        case ".jsonl" | ".ndjson":
            return _line_records(path)
        case ".csv" | ".tsv":
            return (Record(row.data, row) for row in csv_tasks(path, examples))
        case suffix if suffix in WORKBOOKS:
            return (Record(row.data, row) for row in workbook_tasks(path, examples))
        case ".yaml" | ".yml" | ".json":
            document = read_document(path)
            if is_eval_set(document.data):
                tasks = eval_set_tasks(document.data, path)
                return (Record(task, Document(path, task, first_line=1)) for task in tasks)
            if isinstance(document.data, dict) and document.data.keys() == {"tasks"}:
                return listed_records(document, document.data["tasks"], ("tasks",))
            return listed_records(document, document.data, ())
    raise InputError(f"{path}: a tasks file must end in .yaml, .json, .jsonl, .csv or .xlsx")


def _line_records(path: Path) -> Iterator[Record]:
    for number, line in enumerate(read_lines(path), 1):
        if line := line.lstrip("\ufeff").strip():
            if line.startswith("["):
                raise InputError(
                    f"{path}, line {number}: a list begins here; "
                    "put one task on each line, or end the file's name in .json"
                )
            data = parse_own_json(line, path, number)
            yield Record(data, Document(path, data, first_line=number))
