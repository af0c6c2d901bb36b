"""The tasks of a suite, one record at a time, from YAML, JSON, JSON Lines or CSV."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from misstep.core.errors import InputError, Location
from misstep.core.values import Json, JsonObject
from misstep.files.documents import Document, parse_json, parse_yaml, read_document
from misstep.files.text import read_lines, read_text
from misstep.grading.checks import BUILT_IN
from misstep.traces.adk import eval_set_tasks, is_eval_set

_TEXT_COLUMNS = ("id", "prompt")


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


def file_records(path: Path) -> Iterator[Record]:
    match path.suffix.lower():
        case ".jsonl" | ".ndjson":
            return _line_records(path)
        case ".csv" | ".tsv":
            return _csv_records(path)
        case ".yaml" | ".yml" | ".json":
            document = read_document(path)
            if is_eval_set(document.data):
                tasks = eval_set_tasks(document.data, path)
                return (Record(task, Document(path, task, first_line=1)) for task in tasks)
            if isinstance(document.data, dict) and document.data.keys() == {"tasks"}:
                return listed_records(document, document.data["tasks"], ("tasks",))
            return listed_records(document, document.data, ())
    raise InputError(f"{path}: a tasks file must end in .yaml, .json, .jsonl or .csv")


def _line_records(path: Path) -> Iterator[Record]:
    for number, line in enumerate(read_lines(path), 1):
        if line := line.lstrip("\ufeff").strip():
            data = parse_json(line, path, number)
            yield Record(data, Document(path, data, first_line=number))


def _csv_records(path: Path) -> Iterator[Record]:
    text = read_text(path)
    delimiter, header_line, columns = _find_header(text, path)
    for line, cells in _rows(text, delimiter, path):
        if line <= header_line or not any(cells) or _column_names(cells) == columns:
            continue
        if any(
            cell for cell, name in zip(cells, columns + [""] * len(cells), strict=False) if not name
        ):
            raise InputError(
                f"{path}, line {line}: a cell has no column name above it; "
                f"put text that holds {delimiter!r} in double quotes"
            )
        task: JsonObject = {}
        for name, cell in zip(columns, cells, strict=False):
            if cell:
                _set_column(task, name, cell, path, line)
        yield Record(task, Document(path, task, first_line=line))


def _rows(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    for cells in reader:
        yield line, [cell.strip() for cell in cells]
        line = reader.line_num + 1


def _column_names(cells: list[str]) -> list[str]:
    names = [cell.partition(".") for cell in cells]
    return [head.lower() + dot + rest for head, dot, rest in names]


def _find_header(text: str, path: Path) -> tuple[str, int, list[str]]:
    """The delimiter, the header's line and its names. Titles and `sep=;` may stand above it."""
    for delimiter in ",;\t|":
        for line, cells in _rows(text[:20_000], delimiter, path):
            columns = _column_names(cells)
            if len(columns) > 1 and any(name in columns for name in _TEXT_COLUMNS):
                if twice := [name for name in columns if name and columns.count(name) > 1]:
                    raise InputError(f"{path}, line {line}: two columns are named {twice[0]!r}")
                return delimiter, line, columns
    raise InputError(
        f"{path}, line 1: no header row; name the columns, as in id,prompt,expect.says"
    )


def _set_column(task: JsonObject, name: str, cell: str, path: Path, line: int) -> None:
    """`expect.state.orders.A1.paid` sets expect → state → `orders.A1.paid`."""
    if name != "state" and name.partition(".")[0] in {"match", *BUILT_IN} - {"state"}:
        name = f"expect.{name}"
    *parents, key = name.split(".", 2 if name.startswith("expect.") else 1)
    holder = task
    for parent in parents:
        holder = holder.setdefault(parent, {})
        if not isinstance(holder, dict):
            raise InputError(f"{path}, line {line}: the columns {parent} and {name} clash")
    is_text = name in _TEXT_COLUMNS or parents == ["tags"]
    is_data = cell[0] in "[{" or re.fullmatch(r"-?\d+(\.\d+)?|true|false|null", cell, re.IGNORECASE)
    if not is_text and re.fullmatch(r"-?\d+,\d+", cell) and not re.search(r",\d{3}$", cell):
        raise InputError(f"{path}, line {line}: write {cell} in {name} with a decimal point")
    holder[key] = parse_yaml(cell, path, line) if is_data and not is_text else cell
