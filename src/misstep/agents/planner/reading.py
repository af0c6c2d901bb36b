"""Finding the plan in a model's reply. It is data, however it is written."""

import re
from pathlib import Path

from misstep.agents.in_text.values import values_in
from misstep.core.errors import InputError, Invalid
from misstep.core.paths import dotted
from misstep.core.plan import Plan
from misstep.core.plan_parser import parse_plan
from misstep.core.values import MISSING, Json, encode, shorten
from misstep.core.world import Tools
from misstep.files.documents import parse_yaml

LONGEST = 20_000  # characters, as written and with aliases expanded
DEEPEST_BRACKETS = 100

_FENCED = re.compile(r"^[ \t]*+```[^\n`]*\n(.*?)(?:^[ \t]*+```|\Z)", re.DOTALL | re.MULTILINE)
_OUTER_KEYS = ("plan", "steps", "workflow")
_STEP_KEY = re.compile(r"""\b(?:tool|say|parallel|one_of|if|for_each|try|wait|stop)["']?:""")
_YAML_START = re.compile(r"""^ *+(?:- ++(?:[&{"']|[a-z_]++:)|(?:plan|steps|workflow):)""", re.M)
_PROSE_START = re.compile(r"\n(?![-#\s])")
_NAME = Path("the plan")


class Unreadable(Exception):
    """The message tells the model what to repair."""


def read_plan(reply: str, tools: Tools) -> Plan:
    data = _data(_source(reply.strip()))
    if isinstance(data, dict):
        data = next((data[key] for key in _OUTER_KEYS if key in data), data)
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
    """The last fenced block with steps, as earlier ones are drafts; else the steps in the prose.

    Prose is only cut away where it holds no step, so that half a plan is never run.
    """
    if blocks := [str(block) for block in _FENCED.findall(text) if block.strip()]:
        return next(filter(_STEP_KEY.search, reversed(blocks)), blocks[-1])
    if first := _YAML_START.search(text):
        steps, *after = _PROSE_START.split(text[first.start() :], maxsplit=1)
        return text[first.start() :] if any(map(_STEP_KEY.search, after)) else steps
    found = next((each for each in values_in(text) if _STEP_KEY.search(each.source)), None)
    if found and not _STEP_KEY.search(text.replace(found.source, "", 1)):
        return found.source
    return text


def _data(source: str) -> Json:
    if len(source) > LONGEST:
        raise Unreadable(f"the plan is over {LONGEST:,} characters long")
    if _bracket_depth(source) > DEEPEST_BRACKETS:  # YAML's scanner is quadratic in it
        raise Unreadable("the plan is nested too deeply")
    found = next(values_in(source), None)
    if found and found.source == source.strip() and found.value is not MISSING:
        return found.value  # JSON, or Python, whose None YAML would take for text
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
