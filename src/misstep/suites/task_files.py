"""Reading a suite's tasks, one at a time, from YAML, JSON, JSON Lines, CSV or a workbook."""

import difflib
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import combinations, zip_longest
from pathlib import Path

from misstep.core.errors import InputError, Location
from misstep.core.plugins import Registry
from misstep.core.values import Json, JsonObject, brief
from misstep.files.disk import read_text
from misstep.files.documents import (
    Document,
    DocumentItem,
    parse_cell,
    read_document,
)
from misstep.files.json_files import parse_json, read_lines
from misstep.files.spreadsheets import (
    ERROR_VALUE,
    TableCell,
    TableRow,
    csv_rows,
    first_csv_rows,
    read_workbook,
)
from misstep.grading.checks import CHECKS
from misstep.suites.cell_values import (
    AmbiguousCell,
    TypeExamples,
    as_displayed,
    expected_answer,
    json_scalar,
    number_readings,
    typed_value,
)
from misstep.suites.task_parser import TASK_KEYS

# Other tools' formats of tasks. Each function converts a YAML or JSON file's data to our tasks, or
# returns None if the data is not in its format.
TASK_FORMATS: Registry[Callable[[Json, Path], list[JsonObject] | None]] = Registry(
    "task_formats", {"adk": "misstep.traces.adk:eval_set_tasks"}
)

WORKBOOKS = (".xlsx", ".xlsm")

MAX_TITLE_ROWS = 200

# The keys down to a column's value, as in ("expect", "state", "orders.A1.paid").
KeyPath = tuple[str, ...]

_NOTE_WORDS = frozenset({"note", "notes", "comment", "comments", "remark", "remarks"})
_LABELS = frozenset({"id", "description", "tags", "state"})  # other tables have these too

_TEXT_KEYS = ("id", "prompt", "description", "instructions")
_LABEL_KEYS = ("id", "description", "tags")  # neither the agent nor a check reads them
_PLACEHOLDER = re.compile(r"n/a|n\.a\.|[-–—]+", re.IGNORECASE)
_NO_HEADER = "no header row; name the columns, as in id,prompt,expect.says"


def tasks_in_file(path: Path, examples: TypeExamples | None = None) -> Iterator[DocumentItem]:
    """Yield a file's tasks. Without `examples`, a spreadsheet's cells get no types from a suite."""
    match path.suffix.lower():
        case ".jsonl" | ".ndjson":
            return _tasks_in_lines(path)
        case ".csv" | ".tsv":
            return (DocumentItem(row.data, row) for row in _csv_tasks(path, examples))
        case suffix if suffix in WORKBOOKS:
            return (DocumentItem(row.data, row) for row in _workbook_tasks(path, examples))
        case ".yaml" | ".yml" | ".json":
            return _tasks_in_document(read_document(path))
    raise InputError(f"{path}: a tasks file must end in .yaml, .json, .jsonl, .csv or .xlsx")


def tasks_in_list(document: Document, tasks: Json, at: Location) -> Iterator[DocumentItem]:
    """Yield the tasks of a list that stands at `at` in a document."""
    if not isinstance(tasks, list):
        raise InputError(
            f"{document.place(at)}: tasks must be a list, each item starting with '- '"
        )
    return (DocumentItem(task, document, (*at, index)) for index, task in enumerate(tasks))


def _tasks_in_document(document: Document) -> Iterator[DocumentItem]:
    path, data = document.path, document.data
    if isinstance(data, dict) and data.keys() == {"tasks"}:
        return tasks_in_list(document, data["tasks"], ("tasks",))
    is_ours = isinstance(data, list) and any(isinstance(t, dict) and "expect" in t for t in data)
    for name in () if is_ours else TASK_FORMATS.names():
        if (tasks := TASK_FORMATS.require(name, "format")(data, path)) is not None:
            return (DocumentItem(task, Document(path, task)) for task in tasks)
    return tasks_in_list(document, data, ())


def _tasks_in_lines(path: Path) -> Iterator[DocumentItem]:
    for number, line in read_lines(path, any_encoding=True):
        # Joined files leave a byte-order mark, or DOS's end-of-file mark, at a line's ends.
        if text := line.decode(errors="replace").strip().strip("\ufeff\x1a").strip():
            if text.startswith("["):
                raise InputError(
                    f"{path}, line {number}: a list begins here; "
                    "put one task on each line, or end the file's name in .json"
                )
            data = parse_json(text, path, number, unique_keys=True)
            yield DocumentItem(data, Document(path, data, first_line=number))


# Spreadsheets: a header, and then a task in each row


class TableHeader:
    """A row, read as the names of columns. A column that sets nothing has no keys."""

    def __init__(self, row: TableRow, checks: frozenset[str]) -> None:
        self.line, self.checks = row.line, checks
        self.names = [cell.text for cell in row.cells]
        self.keys = [self.keys_of(name) for name in self.names]
        self.known = {keys[0] for keys in self.keys if keys}

    @property
    def is_of_tasks(self) -> bool:
        return bool(self.known - _LABELS)

    def keys_of(self, name: str) -> KeyPath:
        """Return the keys of a task that a column with this name sets."""
        head, rest = _first_key(name)
        if head == "expect" and rest:
            head, rest = _first_key(rest)
        elif head in TASK_KEYS:
            return (head, rest) if rest else (head,)
        elif head not in self.checks:
            return ()
        if head in ("calls", "never") and rest.startswith("args."):
            return ("expect", head, *rest.split(".", 1))
        return ("expect", head, rest) if rest else ("expect", head)

    def notes(self, place: str) -> list[str]:
        """Return the names of the columns of notes. Mistyped and repeated columns are refused."""
        named = list(zip(self.names, self.keys, strict=True))
        for (name, keys), (other, more) in combinations([n for n in named if n[1]], 2):
            if keys == more:
                both = repr(name) if name == other else f"{name!r} and {other!r}"
                raise InputError(f"{place}: two columns are named {both}; remove one")
        notes = [name for name, keys in named if name and not keys and name[:2].lower() != "x-"]
        for name in notes:
            if meant := self._meant(name):
                raise InputError(
                    f"{place}: unknown column {name!r}. Did you mean {meant!r}? "
                    f"If it holds notes, name it {'x-' + name!r}"
                )
        return notes

    def _meant(self, name: str) -> str | None:
        """Return the key that an unknown name is close to, or holds as one of its words."""
        head, rest = _first_key(name)
        words, keys = re.findall(r"[^\W_]+", head), sorted({*TASK_KEYS, *self.checks})
        if _NOTE_WORDS.intersection(words):
            return None
        for word in (head, *reversed(words)):
            if close := difflib.get_close_matches(word, keys, n=1, cutoff=0.75):
                return f"{close[0]}.{rest}" if rest else close[0]
        return f"expect.state.{name}" if rest and " " not in name else None


def _first_key(name: str) -> tuple[str, str]:
    head, _, rest = name.partition(".")
    return "_".join(head.lower().split()), rest.strip()


def _check_names() -> frozenset[str]:
    return frozenset({"match", *CHECKS.names()})


def _find_header(rows: Iterable[TableRow], checks: frozenset[str]) -> TableHeader | None:
    """Return the first row that names two keys, or else the first with `id` or `prompt`."""
    doubtful = None
    for row in rows:
        header = TableHeader(row, checks)
        if len(header.known) > 1:
            return header
        if not doubtful and len(header.names) > 1 and header.known & {"id", "prompt"}:
            doubtful = header
    return doubtful


def _csv_tasks(path: Path, examples: TypeExamples | None) -> Iterator[Document]:
    """Yield the tasks of a CSV file. Its delimiter is the one under which a header is found."""
    text, checks = read_text(path), _check_names()
    headers = {mark: _find_header(first_csv_rows(text, mark), checks) for mark in ",;\t|"}
    found = [(header, mark) for mark, header in headers.items() if header]
    if not found:
        raise InputError(f"{path}, line 1: {_NO_HEADER}")
    header, delimiter = min(found, key=lambda pair: (len(pair[0].known) < 2, pair[0].line))

    def rows() -> Iterator[TableRow]:
        return csv_rows(text, delimiter, path, header.line)

    header = TableHeader(next(rows()), checks)  # a name may hold a line break
    return _TaskTable(Document(path, None), header, rows, examples, delimiter).tasks()


def _workbook_tasks(path: Path, examples: TypeExamples | None) -> Iterator[Document]:
    """Yield the tasks of every visible sheet that has a header."""
    sheets, checks = [sheet for sheet in read_workbook(path) if sheet.rows], _check_names()
    tables = []
    for sheet in sheets:
        header = None if sheet.is_hidden else _find_header(sheet.rows[:MAX_TITLE_ROWS], checks)
        if header and (header.is_of_tasks or len(sheets) == 1):
            source = Document(path, None, sheet=sheet.name)
            tables.append(_TaskTable(source, header, sheet.rows.__iter__, examples))
        else:
            why = "is hidden" if sheet.is_hidden else "has no header of tasks"
            _warn(f"{path}: passed over the sheet {sheet.name!r}, which {why}")
    if not tables:
        raise InputError(f"{path}: {_NO_HEADER}")
    for table in tables:
        yield from table.tasks()


def _warn(text: str) -> None:
    logging.getLogger("misstep").warning("Note: %s.", text)


def _is_text(keys: KeyPath) -> bool:
    return keys[0] in _TEXT_KEYS or (keys[0] == "tags" and len(keys) > 1)


class _TaskTable:
    """Turns the rows under one header into tasks' data."""

    def __init__(
        self,
        source: Document,
        header: TableHeader,
        rows: Callable[[], Iterable[TableRow]],
        examples: TypeExamples | None,
        delimiter: str = "",
    ) -> None:
        self.source, self.header, self.rows = source, header, rows
        self.examples, self.delimiter = examples or TypeExamples(), delimiter
        self.is_typed = examples is not None
        self.at_path, self.mark = cache(self.examples.at_path), cache(self._decimal_mark)

    def tasks(self) -> Iterator[Document]:
        place = self._at(self.header.line).place(())
        if notes := self.header.notes(place):
            _warn(f"{place}: passed over {', '.join(map(repr, notes))}, which no task key matches")
        for row in self.rows():
            if row.line > self.header.line and not self._repeats_header(row):
                task: JsonObject = {}
                document = self._at(row.line, task)
                self._fill(task, row, document)
                if task:
                    yield document

    def _at(self, line: int, data: Json = None) -> Document:
        return Document(self.source.path, data, "", line, self.source.sheet)

    def _repeats_header(self, row: TableRow) -> bool:
        pairs = zip_longest((cell.text for cell in row.cells), self.header.names, fillvalue="")
        return all(text.lower() == name.lower() for text, name in pairs)

    def _fill(self, task: JsonObject, row: TableRow, document: Document) -> None:
        names, given = self.header.names, {}
        for column, cell in enumerate(row.cells):
            if not cell.text:
                continue
            if column >= len(names) or not names[column]:
                fix = f"put text that holds {self.delimiter!r} in double quotes"
                raise InputError(
                    f"{document.place(())}: a cell has no column name above it; "
                    + (fix if self.delimiter else f"name the column of {brief(cell.text, 40)}")
                )
            if keys := self.header.keys[column]:
                given[keys] = cell, names[column]
        for keys, (cell, name) in given.items():
            holder = task
            for depth, parent in enumerate(keys[:-1], 1):
                holder = holder.setdefault(parent, {})
                if keys[:depth] in given and (
                    not isinstance(holder, dict) or keys[depth] in holder
                ):
                    raise _column_clash(document, given[keys[:depth]][1], name)
            tool = (
                given.get((*keys[:2], "tool"), (TableCell(""), ""))[0].text if len(keys) > 3 else ""
            )
            try:
                value = self._value(cell, keys, tool, document)
            except AmbiguousCell as error:
                place = document.place(())
                raise InputError(f"{place}: {brief(cell.text, 60)} in {name} {error}") from None
            if (earlier := holder.get(keys[-1])) is not None:  # from the columns of its parts
                if not isinstance(value, dict) or value.keys() & earlier.keys():
                    raise _column_clash(document, name, f"{name}.{next(iter(earlier))}")
                value = earlier | value
            holder[keys[-1]] = value

    def _value(self, cell: TableCell, keys: KeyPath, tool: str, document: Document) -> Json:
        if cell.problem:
            raise AmbiguousCell(cell.problem)
        quoted = re.fullmatch(r'"(.+)"', cell.text)
        if quoted and (ERROR_VALUE.fullmatch(quoted[1]) or _PLACEHOLDER.fullmatch(quoted[1])):
            return quoted[1]
        if keys[0] == "expect" and _PLACEHOLDER.fullmatch(cell.text):
            raise AmbiguousCell(
                "may mean that there is nothing to check; empty the cell, "
                "or put it in double quotes within the cell if it is the value"
            )
        if _is_text(keys):
            return (cell.shown or cell.text) if keys[0] in _LABEL_KEYS else as_displayed(cell).text
        if not (self.is_typed or cell.text[0] in "[{"):
            return cell.text
        match keys:
            case ("state", path) | ("expect", "state", path):
                example = self.at_path(path)
            case ("expect", _, "args", name):
                example = self.examples.of_argument(tool, name)
            case ("max_steps",):
                steps = typed_value(cell, 1, self.mark)
                return int(steps) if isinstance(steps, float) and steps.is_integer() else steps
            case _ if cell.text[0] in "[{":
                return self._with_typed_arguments(parse_cell(cell.text, keys[-1], document))
            case ("expect", "says" | "never_says" | "answer"):
                return expected_answer(cell, self.mark)
            case _:
                return json_scalar(as_displayed(cell))
        if cell.text[0] in "[{" and not isinstance(example, str):
            return parse_cell(cell.text, "", document) if self.is_typed else cell.text
        return typed_value(cell, example, self.mark)

    def _with_typed_arguments(self, data: Json) -> Json:
        """Return a cell's YAML with each call's arguments in the types that its tool takes."""
        if isinstance(data, list):
            return [self._with_typed_arguments(item) for item in data]
        if not isinstance(data, dict):
            return data
        if not (isinstance(data.get("tool"), str) and isinstance(data.get("args"), dict)):
            return {key: self._with_typed_arguments(value) for key, value in data.items()}
        for name, value in data["args"].items() if "compare" not in data else ():
            example = self.examples.of_argument(data["tool"], name)
            if (type(value), type(example)) in ((int, str), (str, int), (str, bool)):
                with suppress(AmbiguousCell):  # the plan's own check of types reports it
                    data["args"][name] = typed_value(TableCell(str(value)), example, self.mark)
        return data

    def _decimal_mark(self) -> str:
        """Return a point if commas part the cells, else the mark that all numbers show, or ""."""
        if self.delimiter == ",":
            return "."
        marks: set[str] = set()
        for row in self.rows():
            for cell, keys in zip(row.cells, self.header.keys, strict=False):
                if keys and not _is_text(keys) and cell.value is None:
                    readings = number_readings(cell.text)
                    marks |= readings.keys() if len(readings) == 1 else set()
        return marks.pop() if len(marks) == 1 else ""


def _column_clash(document: Document, first: str, second: str) -> InputError:
    return InputError(f"{document.place(())}: the columns {first} and {second} clash; empty one")
