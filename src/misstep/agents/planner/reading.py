"""Finding the plan in a model's reply. It is data, however it is written."""

import re
from contextlib import suppress
from pathlib import Path

from misstep.agents.in_text import without_thinking
from misstep.core.errors import InputError, Invalid
from misstep.core.paths import dotted
from misstep.core.plan import Plan
from misstep.core.plan_parser import parse_plan
from misstep.core.values import Json, encode, shorten
from misstep.core.world import Tools
from misstep.files.documents import parse_json, parse_yaml

LONGEST = 20_000  # characters, as written and with aliases expanded
DEEPEST_BRACKETS = 100

_FENCED = re.compile(r"^[ \t]*```\w*[ \t]*\r?\n(.*?)(?:^[ \t]*```|\Z)", re.DOTALL | re.MULTILINE)
_FIRST_STEP = re.compile(r"^(?:- |\[|\{|(?:plan|steps|workflow):)", re.MULTILINE)
_OUTER_KEYS = (["plan"], ["steps"], ["workflow"])
_NAME = Path("the plan")


class Unreadable(Exception):
    """The message tells the model what to repair."""


def read_plan(reply: str, tools: Tools) -> Plan:
    data = _data(_source(without_thinking(reply)))
    if isinstance(data, dict) and list(data) in _OUTER_KEYS:
        (data,) = data.values()
    if not data or not isinstance(data, list | dict):
        raise Unreadable("there is no plan in the reply; write a YAML list of steps")
    if len(encode(data).decode()) > LONGEST:
        raise Unreadable(f"written out, the plan is over {LONGEST:,} characters long")
    try:
        return parse_plan(data, tools, by_model=True)
    except Invalid as error:
        place = shorten(dotted(error.location))
        raise Unreadable(f"at {place or 'the top'}: {shorten(str(error), 600)}") from None
    except RecursionError:
        raise Unreadable("the plan is nested too deeply") from None


def _source(text: str) -> str:
    """The last fenced block, as earlier ones are drafts; else all from the first step on."""
    if blocks := [block for block in _FENCED.findall(text) if block.strip()]:
        return str(blocks[-1])
    return text[first.start() :] if (first := _FIRST_STEP.search(text)) else text


def _data(source: str) -> Json:
    if len(source) > LONGEST:
        raise Unreadable(f"the plan is over {LONGEST:,} characters long")
    if _bracket_depth(source) > DEEPEST_BRACKETS:  # YAML's scanner is quadratic in it
        raise Unreadable("the plan is nested too deeply")
    with suppress(InputError):
        return parse_json(source, _NAME)
    try:
        return parse_yaml(source, _NAME)
    except InputError as error:
        raise Unreadable(shorten(str(error), 600)) from None
    except (ValueError, OverflowError, AssertionError) as error:  # odd escapes and directives
        raise Unreadable(f"the plan is not YAML: {shorten(str(error))}") from None


def _bracket_depth(source: str) -> int:
    depth = deepest = 0
    for bracket in re.findall(r"[\[\]{}]", source):
        depth = depth + 1 if bracket in "[{" else max(0, depth - 1)
        deepest = max(deepest, depth)
    return deepest
