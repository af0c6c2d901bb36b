"""YAML and JSON files as plain data, with a way back from any value to its line."""

import io
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, StreamMark, YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode
from ruamel.yaml.representer import SafeRepresenter

from misstep.core.errors import DocumentError, InputError, Location
from misstep.core.values import Json, shorten, to_plain, well_formed
from misstep.files.disk import read_text
from misstep.files.json_files import FENCE_ADVICE, MAX_DEPTH, SPACE_ADVICE, key_twice, parse_json

# Aliases may make a document this many times its own size, plus a little.
MAX_ALIAS_GROWTH, FREE_GROWTH = 50, 1_000_000
_MAX_LOCATED_LENGTH = 2_000_000  # characters of JSON; finding a line in more would take too long


_TAG = "tag:yaml.org,2002:"

# The keys whose values are words to or from an agent.
_PROSE = frozenset(
    {"prompt", "instructions", "says", "never_says", "say", "answer", "judge"}
    | {"user", "agent", "goal", "persona", "replies"}
)
_COMMENT = re.compile(r"([ \t]+)#(.*)")
_THOUSANDS = re.compile(r"(?<![\d.])(?<!\d,)[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?(?!,?\d)")
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*+"|(?<!\w)'[^']*+'""")


class Document(NamedTuple):
    """Data from a file, or from one record of it that begins at `first_line`."""

    path: Path
    data: Json
    text: str = ""
    first_line: int = 1
    sheet: str = ""  # of a workbook, whose lines are rows

    def place(self, location: Location) -> str:
        """Return the file and the line of a value, for a message."""
        if self.sheet:
            return f"{self.path}, sheet {self.sheet!r}, row {self.first_line}"
        if len(self.text) > _MAX_LOCATED_LENGTH:
            return f"{self.path}, at {'.'.join(map(str, location))}"
        return f"{self.path}, line {self.first_line + _line_of(self.text, location)}"

    @contextmanager
    def locating(self, prefix: str = "") -> Iterator[None]:
        """Turn a problem with this data into an error that names the file and the line."""
        try:
            yield
        except DocumentError as error:
            raise InputError(f"{self.place(error.location)}: {prefix}{error}") from None


class DocumentItem(NamedTuple):
    """One item of a document, such as a task, and where it stands there."""

    data: Json
    document: Document
    at: Location = ()


def read_document(path: Path) -> Document:
    """Read a YAML or JSON file that a user wrote. A mistake that would lose data is refused."""
    text = read_text(path)
    if path.suffix.lower() == ".json":
        return Document(path, parse_json(text, path, unique_keys=True), text)
    with _yaml_errors(text, lambda line: f"{path}, line {1 + line}"):
        return Document(path, _StrictYamlConverter(text).document(), text)


class _BlockTextRepresenter(SafeRepresenter):
    def represent_lines(self, text: str) -> ScalarNode:
        """Represent text of several lines as a block, which is easier to read and to edit."""
        node: ScalarNode = self.represent_str(text)
        node.style = "|" if "\n" in text else '"' if "?" in text else None  # PyYAML needs those
        return node


_BlockTextRepresenter.add_representer(str, _BlockTextRepresenter.represent_lines)


def yaml_text(data: Json) -> str:
    """Return data as YAML for a person to edit."""
    yaml, out = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer = _BlockTextRepresenter
    yaml.default_flow_style, yaml.width = None, 100_000  # a folded line would be harder to search
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(to_plain(data), out)  # a fresh copy shares nothing, so it gets no anchors
    return out.getvalue()


def parse_cell(text: str, key: str, row: Document) -> Json:
    """Parse the YAML in a spreadsheet's cell, which is the value of `key`."""
    with _yaml_errors(text, lambda _: row.place(())):
        return _StrictYamlConverter(text).document(key)


def parse_yaml(text: str, path: Path, first_line: int = 1) -> Json:
    """Parse YAML that begins at `first_line` of a file, or raise `InputError` with the fix."""
    with _yaml_errors(text, lambda line: f"{path}, line {first_line + line}"):
        return _YamlConverter(text).document()


@contextmanager
def _yaml_errors(text: str, place: Callable[[int], str]) -> Iterator[None]:
    """Turn YAML's errors into `InputError`. `place` names a line of the text, counted from 0."""
    try:
        yield
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        if "quoted scalar" in str(error.context):  # where the quote opens
            mark = error.context_mark
        raise InputError(
            f"{place(mark.line if mark else 0)}: {_yaml_advice(error, text)}"
        ) from None
    except YAMLError as error:
        line = text.count("\n", 0, getattr(error, "position", 0))
        raise InputError(f"{place(line)}: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise InputError(f"{place(0)}: nested too deeply") from None


def _yaml_advice(error: MarkedYAMLError, text: str) -> str:
    problem = str(error.problem)
    if "\\t" in problem:
        return "YAML is indented with spaces; replace the tab"
    if "'`'" in problem and "```" in text:
        return FENCE_ADVICE
    if ("mapping values" in problem or "expected ':'" in problem) and (
        space := re.search(r"^ *\xa0|^[ \w.-]+:\xa0", text, re.MULTILINE)
    ):
        line = text.count("\n", 0, space.start()) + 1
        return f"{problem}; on line {line}, {SPACE_ADVICE}"
    if error.context_mark and error.context:
        problem = f"{problem} ({error.context}, from line {error.context_mark.line + 1})"
    if "mapping values are not allowed" in problem or "but got '{'" in problem:
        return f"{problem}; put text that holds ': ' or '${{…}}' in quotes"
    return problem


def _compose(text: str) -> Any:
    return YAML(typ="safe", pure=True).compose(text)


class _YamlConverter:
    """Turns YAML nodes into JSON data: keys and dates stay text, and aliases cannot blow up."""

    def __init__(self, text: str) -> None:
        self.text, self.budget = text, FREE_GROWTH + MAX_ALIAS_GROWTH * len(text)

    def document(self, key: str = "") -> Json:
        root = _compose(self.text)
        return None if root is None else self.build(root, 0, key)

    def build(self, node: Any, depth: int, key: str = "") -> Json:
        self.budget -= 10 + (len(node.value) if isinstance(node, ScalarNode) else 0)
        if self.budget < 0:
            raise _node_error(
                node, "aliases expand this file far beyond its size; write the data out"
            )
        if depth > MAX_DEPTH:
            raise _node_error(
                node, f"nested over {MAX_DEPTH} levels deep, or an alias holds itself"
            )
        if not str(node.tag).startswith(_TAG) or "python" in str(node.tag):
            raise _node_error(node, f"the tag {node.tag} is not supported; remove it")
        if isinstance(node, SequenceNode):
            return self.sequence(node, depth, key)
        return self.mapping(node, depth) if isinstance(node, MappingNode) else _scalar(node, key)

    def sequence(self, node: Any, depth: int, key: str) -> Json:
        return [self.build(item, depth + 1) for item in node.value]

    def mapping(self, node: Any, depth: int) -> Json:
        merged: dict[str, Json] = {}
        own: dict[str, Json] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise _node_error(key, "a key must be plain text; put text with braces in quotes")
            if key.value in own:
                raise _node_error(key, key_twice(key.value))
            built = self.build(value, depth + 1, key.value)
            if key.tag != f"{_TAG}merge":
                own[well_formed(key.value)] = built
                continue
            for source in built if isinstance(built, list) else [built]:
                if not isinstance(source, dict):
                    raise _node_error(key, "<< merges mappings only")
                merged = {**source, **merged}
        return {**merged, **own}


class _StrictYamlConverter(_YamlConverter):
    """A converter that also refuses text cut short by a #, and a number split by its comma."""

    def mapping(self, node: Any, depth: int) -> Json:
        built = super().mapping(node, depth)
        for key, value in node.value:
            self.refuse_cut(value, key.value, key.end_mark.index + 1)
        return built

    def sequence(self, node: Any, depth: int, key: str) -> Json:
        for item in node.value:
            self.refuse_cut(item, key, item.end_mark.index)
        if node.flow_style and key in ("says", "never_says", "answer"):
            written = self.text[node.start_mark.index : node.end_mark.index]
            if figure := _split_number(written):
                one, several = figure.replace(",", ""), figure.replace(",", ", ")
                problem = f"{figure} in {key} may be one number or several"
                raise _node_error(node, f"{problem}; write {one}, or {several}")
        return super().sequence(node, depth, key)

    def refuse_cut(self, node: Any, key: str, start: int) -> None:
        """Refuse a value that goes on in a comment. `start` is where an empty one would begin."""
        if not isinstance(node, ScalarNode) or node.style:
            return
        if node.value and node.tag != f"{_TAG}str":
            return
        end = node.end_mark.index if node.value else start
        if lost := _text_in_comment(self.text, end, key, node.value):
            line = self.text.count("\n", 0, end)
            raise MarkedYAMLError(
                problem=f"YAML drops {shorten(lost, 40)!r} as a comment; put the whole text in "
                "quotes, or set a real comment off with two spaces before the # and one after",
                problem_mark=StreamMark("", end, line, 0),
            )


def _node_error(node: Any, text: str) -> MarkedYAMLError:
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
    """Return the line, from 0, of the deepest part of the location that the text has."""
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


def _text_in_comment(text: str, end: int, key: str, value: str) -> str | None:
    """Return the comment after an unquoted value that ends at `end`, if it reads as more of it."""
    if not (comment := _COMMENT.match(text, end)):
        return None
    gap, words = comment[1], comment[2].rstrip()
    goes_on = re.match(r"[\w-]*\d", words) or (not value and re.fullmatch(r"\w+", words))
    if key in _PROSE and gap == " " and not goes_on:
        # A hashtag, "order # 17", "the # of seats"
        goes_on = re.match(r"\w| \d| of ", words) or re.search(r"(?i)\b(the|my|your)$", value)
    return f"#{words}" if goes_on else None


def _split_number(listing: str) -> str | None:
    """Return a number such as 1,200 in a list in brackets, where its comma parts two items."""
    found = _THOUSANDS.search(_QUOTED.sub("", listing))
    return found[0] if found else None
