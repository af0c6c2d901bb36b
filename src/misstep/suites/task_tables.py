"""The tasks in a CSV file or a workbook: a header, and then a task in each row."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import zip_longest
from pathlib import Path

from misstep.core.errors import InputError
from misstep.core.values import Json, JsonObject, brief
from misstep.files.documents import Document, parse_cell
from misstep.files.tables import ERROR_VALUE, Cell, Row, csv_rows, first_csv_rows
from misstep.files.text import read_text
from misstep.suites.cell_types import Examples, as_shown, plain, spoken, typed
from misstep.suites.columns import Header, Keys, check_names, find_header
from misstep.suites.spellings import Unclear, number_readings

MAX_TITLE_ROWS = 200

_TEXT_KEYS = ("id", "prompt", "description", "instructions")
_LABEL_KEYS = ("id", "description", "tags")  # neither the agent nor a check reads them
_PLACEHOLDER = re.compile(r"n/a|n\.a\.|[-–—]+", re.IGNORECASE)
_NO_HEADER = "no header row; name the columns, as in id,prompt,expect.says"


def csv_tasks(path: Path, examples: Examples | None) -> Iterator[Document]:
    text, checks = read_text(path), check_names()
    headers = {mark: find_header(first_csv_rows(text, mark), checks) for mark in ",;\t|"}
    found = [(header, mark) for mark, header in headers.items() if header]
    if not found:
        raise InputError(f"{path}, line 1: {_NO_HEADER}")
    header, delimiter = min(found, key=lambda pair: (len(pair[0].known) < 2, pair[0].line))

    def rows() -> Iterator[Row]:
        return csv_rows(text, delimiter, path, header.line)

    header = Header(next(rows()), checks)  # a name may hold a line break
    return _Table(Document(path, None), header, rows, examples, delimiter).tasks()


def workbook_tasks(path: Path, examples: Examples | None) -> Iterator[Document]:
    """The tasks of every sheet that is on show and has a header."""
    from misstep.files.workbooks import read_workbook

    sheets, checks = [sheet for sheet in read_workbook(path) if sheet.rows], check_names()
    tables = []
    for sheet in sheets:
        header = None if sheet.is_hidden else find_header(sheet.rows[:MAX_TITLE_ROWS], checks)
        if header and (header.is_of_tasks or len(sheets) == 1):
            source = Document(path, None, sheet=sheet.name)
            tables.append(_Table(source, header, sheet.rows.__iter__, examples))
        else:
            why = "is hidden" if sheet.is_hidden else "has no header of tasks"
            _note(f"{path}: passed over the sheet {sheet.name!r}, which {why}")
    if not tables:
        raise InputError(f"{path}: {_NO_HEADER}")
    for table in tables:
        yield from table.tasks()


def _note(text: str) -> None:
    logging.getLogger("misstep").warning("Note: %s.", text)


def _is_text(keys: Keys) -> bool:
    return keys[0] in _TEXT_KEYS or (keys[0] == "tags" and len(keys) > 1)


class _Table:
    def __init__(
        self,
        source: Document,
        header: Header,
        rows: Callable[[], Iterable[Row]],
        examples: Examples | None,
        delimiter: str = "",
    ) -> None:
        self.source, self.header, self.rows = source, header, rows
        self.examples, self.delimiter = examples or Examples(), delimiter
        self.is_typed = examples is not None
        self.at_path, self.mark = cache(self.examples.at_path), cache(self._decimal_mark)

    def tasks(self) -> Iterator[Document]:
        place = self._at(self.header.line).place(())
        if notes := self.header.notes(place):
            _note(f"{place}: passed over {', '.join(map(repr, notes))}, which no task key matches")
        for row in self.rows():
            if row.line > self.header.line and not self._repeats_header(row):
                task: JsonObject = {}
                document = self._at(row.line, task)
                self._fill(task, row, document)
                if task:
                    yield document

    def _at(self, line: int, data: Json = None) -> Document:
        return Document(self.source.path, data, "", line, self.source.sheet)

    def _repeats_header(self, row: Row) -> bool:
        pairs = zip_longest((cell.text for cell in row.cells), self.header.names, fillvalue="")
        return all(text.lower() == name.lower() for text, name in pairs)

    def _fill(self, task: JsonObject, row: Row, document: Document) -> None:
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
                    raise _clash(document, given[keys[:depth]][1], name)
            tool = given.get((*keys[:2], "tool"), (Cell(""), ""))[0].text if len(keys) > 3 else ""
            try:
                value = self._value(cell, keys, tool, document)
            except Unclear as error:
                place = document.place(())
                raise InputError(f"{place}: {brief(cell.text, 60)} in {name} {error}") from None
            if (earlier := holder.get(keys[-1])) is not None:  # from the columns of its parts
                if not isinstance(value, dict) or value.keys() & earlier.keys():
                    raise _clash(document, name, f"{name}.{next(iter(earlier))}")
                value = earlier | value
            holder[keys[-1]] = value

    def _value(self, cell: Cell, keys: Keys, tool: str, document: Document) -> Json:
        if cell.problem:
            raise Unclear(cell.problem)
        quoted = re.fullmatch(r'"(.+)"', cell.text)
        if quoted and (ERROR_VALUE.fullmatch(quoted[1]) or _PLACEHOLDER.fullmatch(quoted[1])):
            return quoted[1]
        if keys[0] == "expect" and _PLACEHOLDER.fullmatch(cell.text):
            raise Unclear(
                "may mean that there is nothing to check; empty the cell, "
                "or put it in double quotes within the cell if it is the value"
            )
        if _is_text(keys):
            return (cell.shown or cell.text) if keys[0] in _LABEL_KEYS else as_shown(cell).text
        if not (self.is_typed or cell.text[0] in "[{"):
            return cell.text
        match keys:
            case ("state", path) | ("expect", "state", path):
                example = self.at_path(path)
            case ("expect", _, "args", name):
                example = self.examples.of_argument(tool, name)
            case ("max_steps",):
                steps = typed(cell, 1, self.mark)
                return int(steps) if isinstance(steps, float) and steps.is_integer() else steps
            case _ if cell.text[0] in "[{":
                return self._with_typed_arguments(parse_cell(cell.text, keys[-1], document))
            case ("expect", "says" | "answer"):
                return spoken(cell, self.mark)
            case _:
                return plain(as_shown(cell))
        if cell.text[0] in "[{" and not isinstance(example, str):
            return parse_cell(cell.text, "", document) if self.is_typed else cell.text
        return typed(cell, example, self.mark)

    def _with_typed_arguments(self, data: Json) -> Json:
        """YAML from a cell, with each call's arguments of the types that its tool takes."""
        if isinstance(data, list):
            return [self._with_typed_arguments(item) for item in data]
        if not isinstance(data, dict):
            return data
        if not (isinstance(data.get("tool"), str) and isinstance(data.get("args"), dict)):
            return {key: self._with_typed_arguments(value) for key, value in data.items()}
        for name, value in data["args"].items() if "compare" not in data else ():
            example = self.examples.of_argument(data["tool"], name)
            if (type(value), type(example)) in ((int, str), (str, int), (str, bool)):
                with suppress(Unclear):  # the plan's own check of types reports it
                    data["args"][name] = typed(Cell(str(value)), example, self.mark)
        return data

    def _decimal_mark(self) -> str:
        """A point where commas part the cells, and elsewhere the one that all figures show."""
        if self.delimiter == ",":
            return "."
        marks: set[str] = set()
        for row in self.rows():
            for cell, keys in zip(row.cells, self.header.keys, strict=False):
                if keys and not _is_text(keys) and cell.value is None:
                    readings = number_readings(cell.text)
                    marks |= readings.keys() if len(readings) == 1 else set()
        return marks.pop() if len(marks) == 1 else ""


def _clash(document: Document, first: str, second: str) -> InputError:
    return InputError(f"{document.place(())}: the columns {first} and {second} clash; empty one")
