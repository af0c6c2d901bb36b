"""Reading a reply in the form Thought, Action, Action Input or Final Answer."""

import re
from collections.abc import Collection
from itertools import zip_longest
from typing import NamedTuple

from misstep.agents.in_text.calls import function_call, malformed, read_listing
from misstep.agents.in_text.values import Found, keyword_arguments, values_in
from misstep.core.chat import ToolCall
from misstep.core.expressions import as_text

_LABEL = re.compile(
    r"""
    (?: ^[ \t*\#]*+ (?i:(thought | action[ _]input | action | observation | final[ _]answer))
      # where a model has run its lines together:
      | (?<=[ ,;]) (Action[ ]Input | Final[ ]Answer | Action(?=:.{0,200}\sAction[ ]Input:))
    )
    (?:[ ]\d+)? \** [:：] (?:\*\*)?
    """,
    re.MULTILINE | re.VERBOSE,
)
_WHOLLY_FENCED = re.compile(r"```\w*\n((?:(?!```).)*)```", re.DOTALL)
_ENDS_IN_DATA = re.compile(r"[)\]}](?:[`\s]|</\w+>)*+\Z")
_INLINE = re.compile(r"([^\n(\[{]++)(?:(\(.*\))|\[(\{.*\})\]|(\{.*\}))`*", re.DOTALL)
_FINISH = re.compile(r"finish\[(.*)\]", re.IGNORECASE | re.DOTALL)
_ANSWERING = ("final answer", "final_answer", "finish")  # as the name of an action


class Step(NamedTuple):
    text: str  # the reply, less whatever the model made up after its action
    thought: str
    call: ToolCall | None = None
    answer: str | None = None


class _Section(NamedTuple):
    label: str
    body: str
    start: int  # of the body
    end: int


def read_step(text: str, tools: Collection[str] = ()) -> Step:
    """The first action or answer in a reply. Prose with no label at all is an answer."""
    if (fenced := _WHOLLY_FENCED.fullmatch(text)) and _LABEL.match(fenced[1]):
        text = fenced[1].strip()
    if not (first := _LABEL.search(text)):
        call = _closing_call(text, tools)
        return _acting(text, "", call, tools) if call else Step(text, "", answer=text)
    thought, sections = text[: first.start()].strip(), _sections(text)
    for section, following in zip_longest(sections, sections[1:]):
        if section.label == "final answer":
            return Step(text, thought, answer=text[section.start :].strip())
        if section.label == "thought":
            thought = f"{thought}\n{section.body}".strip()
        if section.label == "action" and section.body.lower().rstrip(".") not in ("none", "n/a"):
            if finish := _FINISH.fullmatch(section.body):
                return Step(text[: section.end], thought, answer=finish[1])
            if following and following.label == "action input":
                call, end = _with_input(section.body, following.body), following.end
            else:
                call, end = _inline(section.body, tools), section.end
            return _acting(text[:end].strip(), thought, call, tools)
    return Step(text, thought or text, _closing_call(text, tools))


def _sections(text: str) -> list[_Section]:
    labels = list(_LABEL.finditer(text))
    ends = [label.start() for label in labels[1:]] + [len(text)]
    names = (next(filter(None, label.groups())).lower().replace("_", " ") for label in labels)
    return [
        _Section(name, text[label.end() : end].strip(), label.end(), end)
        for name, label, end in zip(names, labels, ends, strict=True)
    ]


def _acting(text: str, thought: str, call: ToolCall, tools: Collection[str]) -> Step:
    """Some models give their answer as the input of an action."""
    if call.name.lower() in _ANSWERING and call.name not in tools:
        return Step(text, thought, answer=_answer_in(call))
    return Step(text, thought, call)


def _answer_in(call: ToolCall) -> str:
    if call.args:
        return "\n".join(map(as_text, call.args.values()))
    match next(values_in(call.raw or ""), None):
        case Found(value={"action_input": answer}):
            return as_text(answer)
    return call.raw or ""


def _closing_call(text: str, tools: Collection[str]) -> ToolCall | None:
    """A call in the form that the model was trained on, such as <tool_call>{…}</tool_call>."""
    calls = read_listing(text, tools).calls if _ENDS_IN_DATA.search(text) else []
    return calls[0] if calls else None


def _name(action: str) -> str:
    return action.partition("\n")[0].strip("`\"'*[],;. ").removesuffix("()")


def _inline(action: str, tools: Collection[str]) -> ToolCall:
    """An action with no Action Input: the arguments follow the name, or it is all one object."""
    if action.startswith(("{", "```", "<")):
        calls = read_listing(action, tools).calls
        return calls[0] if calls else malformed("", action, "Action must be a tool's name")
    if _name(action) in tools or not (parts := _INLINE.match(action)):
        return ToolCall(_name(action), {})
    if parts[2]:
        return function_call(_name(parts[1]), parts[2])
    return _with_input(parts[1], parts[3] or parts[4])


def _with_input(action: str, given: str) -> ToolCall:
    name = _name(action)
    bare = re.sub(r"\A(?:```\w*\n|```json|`+)\s*", "", given)
    if bare.lower().rstrip("`. \n") in ("", "none", "null", "n/a"):
        return ToolCall(name, {})
    found = next(values_in(bare), None)
    args = found.value if found and found.start == 0 else keyword_arguments(f"({bare.strip('`')})")
    if isinstance(args, dict):
        return ToolCall(name, args, raw=given)
    return malformed(name, given, "Action Input must be one JSON object")
