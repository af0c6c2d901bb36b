"""YAML and JSON files as plain data, with a way back from any value to its line."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode

from misstep.core.errors import InputError, Invalid, Location
from misstep.core.values import Json, decode, well_formed
from misstep.files.text import read_text

MOST_LEVELS = 100
# Aliases may make a document this many times its own size, plus a little.
MOST_GROWTH, FREE_GROWTH = 50, 1_000_000
_LOCATE_UP_TO = 2_000_000  # characters of JSON; finding a line in more would take too long

_TAG = "tag:yaml.org,2002:"


class Document(NamedTuple):
    """Data from a file, or from one record of it that begins at `first_line`."""

    path: Path
    data: Json
    text: str = ""
    first_line: int = 1

    def place(self, location: Location) -> str:
        if len(self.text) > _LOCATE_UP_TO:
            return f"{self.path}, at {'.'.join(map(str, location))}"
        return f"{self.path}, line {self.first_line + _line_of(self.text, location)}"

    @contextmanager
    def locating(self, prefix: str = "") -> Iterator[None]:
        """Turn a problem with this data into an error that names the file and the line."""
        try:
            yield
        except Invalid as error:
            raise InputError(f"{self.place(error.location)}: {prefix}{error}") from None


def read_document(path: Path) -> Document:
    text = read_text(path)
    parse = parse_json if path.suffix.lower() == ".json" else parse_yaml
    return Document(path, parse(text, path), text)


def parse_json(text: str, path: Path, first_line: int = 1) -> Json:
    try:
        data = decode(text)
    except ValueError as error:
        line, problem = 1, str(error)
        try:
            json.loads(text)
        except json.JSONDecodeError as detail:
            line, problem = _json_mistake(detail)
        except (RecursionError, ValueError):
            pass
        raise InputError(f"{path}, line {first_line + line - 1}: not JSON: {problem}") from None
    if text.count("[") + text.count("{") > MOST_LEVELS and _depth(data) > MOST_LEVELS:
        raise InputError(f"{path}, line {first_line}: nested more than {MOST_LEVELS} levels deep")
    return data


def _json_mistake(error: json.JSONDecodeError) -> tuple[int, str]:
    """Python 3.13 points at a trailing comma, and older ones at the bracket after it."""
    text = error.doc
    comma = text.rfind(",", 0, error.pos + 1)
    trailing = re.compile(r",\s*[]}]").match(text, comma) if comma >= 0 else None
    if trailing and error.pos < trailing.end():
        return text.count("\n", 0, comma) + 1, "remove the comma after the last item"
    return error.lineno, f"{error.msg} (column {error.colno})"


def _depth(data: Json) -> int:
    level, depth = [data], 0
    while level := [item for item in level if type(item) is dict or type(item) is list]:
        level = [v for item in level for v in (item.values() if type(item) is dict else item)]
        depth += 1
    return depth


def parse_yaml(text: str, path: Path, first_line: int = 1) -> Json:
    try:
        root = _compose(text)
        return None if root is None else _Builder(len(text)).build(root, 0)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = first_line + (mark.line if mark else 0)
        raise InputError(f"{path}, line {line}: {_advice(error)}") from None
    except YAMLError as error:
        line = first_line + text.count("\n", 0, getattr(error, "position", 0))
        raise InputError(f"{path}, line {line}: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise InputError(f"{path}, line {first_line}: nested too deeply") from None


def _advice(error: MarkedYAMLError) -> str:
    problem = str(error.problem)
    if "\\t" in problem:
        return "YAML is indented with spaces; replace the tab"
    if error.context_mark and error.context:
        problem = f"{problem} ({error.context}, from line {error.context_mark.line + 1})"
    if "mapping values are not allowed" in problem or "but got '{'" in problem:
        return f"{problem}; put text that holds ': ' or '${{…}}' in quotes"
    return problem


def _compose(text: str) -> Any:
    return YAML(typ="safe", pure=True).compose(text)


class _Builder:
    """Turns YAML nodes into JSON data: keys and dates stay text, and aliases cannot blow up."""

    def __init__(self, size: int) -> None:
        self.room = FREE_GROWTH + MOST_GROWTH * size

    def build(self, node: Any, depth: int, key: str = "") -> Json:
        self.room -= 10 + (len(node.value) if isinstance(node, ScalarNode) else 0)
        if self.room < 0:
            raise _problem(node, "aliases expand this file far beyond its size; write the data out")
        if depth > MOST_LEVELS:
            raise _problem(node, f"nested over {MOST_LEVELS} levels deep, or an alias holds itself")
        if not str(node.tag).startswith(_TAG) or "python" in str(node.tag):
            raise _problem(node, f"the tag {node.tag} is not supported; remove it")
        if isinstance(node, SequenceNode):
            return [self.build(item, depth + 1) for item in node.value]
        return self.mapping(node, depth) if isinstance(node, MappingNode) else _scalar(node, key)

    def mapping(self, node: Any, depth: int) -> Json:
        merged: dict[str, Json] = {}
        own: dict[str, Json] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise _problem(key, "a key must be plain text; put text with braces in quotes")
            if key.value in own:
                raise _problem(key, f"the key {key.value!r} appears twice; remove one")
            built = self.build(value, depth + 1, key.value)
            if key.tag != f"{_TAG}merge":
                own[well_formed(key.value)] = built
                continue
            for source in built if isinstance(built, list) else [built]:
                if not isinstance(source, dict):
                    raise _problem(key, "<< merges mappings only")
                merged = {**source, **merged}
        return {**merged, **own}


def _problem(node: Any, text: str) -> MarkedYAMLError:
    return MarkedYAMLError(problem=text, problem_mark=node.start_mark)


def _scalar(node: Any, key: str) -> Json:
    kind, text = str(node.tag).removeprefix(_TAG), node.value
    if kind in ("null", "bool"):
        return None if kind == "null" else text.lower() in ("true", "yes", "y", "on")
    # As numbers, the code 007 and the id 1.10 would lose a digit.
    if kind == "int" and re.fullmatch(r"[-+]?(0|[1-9]\d{0,400})", text):
        return int(text)
    is_decimal = re.fullmatch(r"[-+]?(\d++(\.\d*+)?|\.\d++)([eE][-+]?\d+)?", text)
    if kind == "float" and key != "id" and is_decimal and math.isfinite(float(text)):
        return float(text)
    return well_formed(text)


def _line_of(text: str, location: Location) -> int:
    """The line, from 0, of the deepest part of the location that the text has."""
    if "\n" not in text.strip():
        return 0
    try:
        node = _compose(text.replace("\t", " "))  # JSON is YAML too, but for its tabs
    except (YAMLError, RecursionError):
        return 0
    line: int = node.start_mark.line if node else 0
    for part in location:
        if isinstance(node, SequenceNode) and isinstance(part, int) and part < len(node.value):
            node = node.value[part]
            line = node.start_mark.line
        elif isinstance(node, MappingNode):
            for key, value in node.value:
                if key.value == part:
                    node, line = value, key.start_mark.line
                    break
    return line
