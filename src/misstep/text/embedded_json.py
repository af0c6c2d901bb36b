"""Finding data in a model's prose: JSON, or the Python and JavaScript that it writes for it.

Nothing is executed. Python is only parsed, and its literals are copied out.
"""

import ast
import json
import math
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from misstep.core.errors import EpisodeError
from misstep.core.values import MISSING, Json, JsonObject, decode, to_plain

# What may be read over for brackets that turn out to hold no data:
MAX_RESCANS = 5  # times the text,
MAX_RESCANNED = 1_000_000  # and as many characters more

_OBJECT_OPENING = re.compile(r"""\{(?=\s*+(?:["'}/#]|\w++\s*:))""")
_OPENING = re.compile(_OBJECT_OPENING.pattern + r"""|\[(?=\s*+[{\["'\]/#])""")
_TOKEN = re.compile(
    r"""
    "(?:\\.|[^"\\])*+"? | '(?:\\.|[^'\\\n])*+'?
    | (?://|\#)[^\n]*
    | [{}\[\]()]
    | (?<!\w) (?P<keyword>\w++) (?=\s*+=)
    """,
    re.DOTALL | re.VERBOSE,
)
_JSON_WORDS = {"true": True, "false": False, "null": None}


class EmbeddedJson(NamedTuple):
    """An object or array in a text: where it starts, as it is written, and its value."""

    start: int
    source: str
    value: Json  # MISSING if it only looks like data; what it holds is then searched too


def find_json(text: str, *, arrays: bool = True) -> Iterator[EmbeddedJson]:
    """Yield each outermost object, or array, in the text.

    Without `arrays`, the objects inside one are yielded. Raises `EpisodeError` rather than miss
    any.
    """
    place, budget = 0, MAX_RESCANS * len(text) + MAX_RESCANNED
    while opening := (_OPENING if arrays else _OBJECT_OPENING).search(text, place):
        if budget < 0:
            raise EpisodeError(
                "a reply has too many brackets with no data in them to be read whole"
            )
        source = bracketed(text, opening.start())
        yield (found := EmbeddedJson(opening.start(), source, _parse_value(source)))
        if found.value is MISSING:
            place, budget = opening.end(), budget - len(source)
        else:
            place = found.start + len(source)


def bracketed(text: str, start: int) -> str:
    """Return the text from the bracket at `start` to the one that closes it, or to the end."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        depth += (token[0] in ("{", "[", "(")) - (token[0] in ("}", "]", ")"))
        if not depth:
            return text[start : token.end()]
    return text[start:]


def keyword_arguments(source: str) -> JsonObject | None:
    """Return the arguments in `(a=1, b="x")` or `({"a": 1})`; None if it is neither."""
    try:
        match _parse_expression(f"f{source}"):
            case ast.Call(ast.Name(), [ast.Dict() as only], []):
                return dict(to_plain(_literal_value(only)))
            case ast.Call(ast.Name(), [], keywords) if all(each.arg for each in keywords):
                given = {str(each.arg)[1:]: _literal_value(each.value) for each in keywords}
                return dict(to_plain(given))
    except ValueError:
        pass
    return None


def _parse_value(source: str) -> Json:
    if not source.endswith(("}", "]")):
        return MISSING
    try:
        return decode(source)
    except ValueError:
        try:
            return to_plain(_literal_value(_parse_expression(source)))
        except ValueError:
            return MISSING


def _parse_expression(source: str) -> ast.expr:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(_TOKEN.sub(_as_python, source), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise ValueError(error) from None


def _as_python(token: re.Match[str]) -> str:
    """Return a token as Python: no comment, and a JSON string's raw line breaks escaped."""
    if token["keyword"]:  # an argument may be named `from`; `keyword_arguments` drops the prefix
        return f"_{token[0]}"
    if token[0].startswith(("//", "#")):
        return ""
    try:
        return repr(json.loads(token[0], strict=False)) if token[0][0] == '"' else token[0]
    except ValueError:
        return token[0]


def _literal_value(node: ast.expr | None) -> Json:
    match node:
        case ast.Constant(str() | int() | None as value):
            return value
        case ast.Constant(float(number)) if math.isfinite(number):
            return number
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float()) as number):
            return -_literal_value(number)
        case ast.Name(word) if word in _JSON_WORDS:
            return _JSON_WORDS[word]
        case ast.List(items) | ast.Tuple(items):
            return [_literal_value(item) for item in items]
        case ast.Dict(keys, items):
            return {
                _literal_key(key): _literal_value(item)
                for key, item in zip(keys, items, strict=True)
            }
    raise ValueError("not a literal")


def _literal_key(node: ast.expr | None) -> str:
    return node.id if isinstance(node, ast.Name) else str(_literal_value(node))
