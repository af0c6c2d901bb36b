"""The agents that write their calls as text, for models without tool calling, and their parsers.

`react` thinks, acts and observes in a loop. `direct` and `cot` list every call in one reply, and
never see a result.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from msgspec.structs import replace

from misstep.agents.base import EpisodeHandle, seen_by_agent
from misstep.agents.native import observation_message, sees_files, user_message
from misstep.core.chat import (
    AssistantMessage,
    ChatMessage,
    ModelRequest,
    ToolCall,
    UserMessage,
)
from misstep.core.records import Call, Message
from misstep.core.task import Task
from misstep.core.values import MISSING, Json, JsonObject, decode, encode, type_name
from misstep.core.world import ToolSpec
from misstep.plans.expressions import as_text
from misstep.text.embedded_json import EmbeddedJson, bracketed, find_json, keyword_arguments

REACT_PROMPT = """To call a tool, reply with these three lines and then stop:
Thought: what you need next, and why
Action: the tool's name, spelled as above
Action Input: its arguments, as one JSON object

The next message, which starts with "Observation:", holds the result. Make one call in a reply.
To answer the user, or to ask them something, reply:
Thought: why no call is needed now
Final Answer: what you say to the user"""
DYNAMIC_POOL_PROMPT = (
    "Your tools are looked up anew after each thought. If the one you need is not there, reply "
    "with only a Thought that describes it."
)
CONTINUE_PROMPT = "Go on, with an Action or a Final Answer."

_SINGLE_SHOT_PROMPT = (
    "List every call that the user's request needs, in the order to make them, and no others. "
    "You have this one reply, and you will not see the results. Spell each tool's name as above."
)
_CALLS_EXAMPLE = '"calls": [{"tool": "NAME", "args": {"PARAMETER": "VALUE"}}]'
DIRECT_PROMPT = (
    f"{_SINGLE_SHOT_PROMPT}\nReply with one JSON object and nothing else:\n{{{_CALLS_EXAMPLE}}}"
)
COT_PROMPT = (
    f"{_SINGLE_SHOT_PROMPT}\n"
    "Think first. Break the request into its separate needs, counting those that it only "
    "implies. For each, compare the tools that come close, check that the one you pick can take "
    "the values that the user gave, and note which calls must wait for others.\n"
    "Reply with one JSON object and nothing else:\n"
    f'{{"thought": "YOUR REASONING", {_CALLS_EXAMPLE}}}'
)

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
_ANSWER_ACTIONS = ("final answer", "final_answer", "finish")  # as the name of an action

# The spellings that models use. Those with lists are TRAJECT-Bench's.
_TOOL_KEYS = ("tool", "tool name", "tool_name")
_NAME_KEYS = (*_TOOL_KEYS, "name", "function", "action")
_ARGUMENT_KEYS = (
    "args",
    "arguments",
    "parameters",
    "params",
    "input",
    "tool_input",
    "action_input",
)
_ARGUMENT_LISTS = (
    ("required_parameters", "required parameters"),
    ("optional_parameters", "optional parameters"),
)
_LIST_KEYS = ("calls", "tool list", "tool_list", "tool_calls")

_CALL_OPENING = re.compile(r"""\{\s*["']tool["']\s*:\s*["']([^"'\n]*)["']""")
# `name(`, at the start of a line, of an item in a list, or straight after another call.
_FUNCTION = re.compile(r"(?:^[ \t]*+(?:[-*\[]|\d+[.)])?[ \t`]*+|(?<=\)), *+)([\w.-]++)(?=\()", re.M)


class ReactStep(NamedTuple):
    """One reply of a ReAct model: a thought, and then a call, an answer or neither."""

    text: str  # the reply, less whatever the model made up after its action
    thought: str
    call: ToolCall | None = None
    answer: str | None = None


class CallList(NamedTuple):
    """The calls that one reply lists, and the reasoning before them."""

    thought: str
    calls: list[ToolCall]


class _ReactSection(NamedTuple):
    """One labelled part of a reply, such as `Action Input:` and what follows it."""

    label: str
    body: str
    start: int  # of the body
    end: int


async def run_react(handle: EpisodeHandle, _task: Task) -> None:
    """Ask the model for one step at a time, and show it each result as an observation."""
    messages, attach = text_history(handle), sees_files(handle.settings)
    rules = (
        f"{REACT_PROMPT}\n{DYNAMIC_POOL_PROMPT}"
        if handle.settings.pool == "dynamic"
        else REACT_PROMPT
    )
    while True:
        reply = await handle.generate(text_request(handle, messages, rules))
        step = _parse_reply(reply, {spec.name for spec in handle.tools()})
        messages.append(AssistantMessage(step.text))
        if step.answer is None:
            responses = await handle.call_tools(
                [step.call] if step.call else [], aside=step.thought
            )
            seen = [observation_message(each.text, each.attachments, attach) for each in responses]
            messages += seen or [UserMessage(CONTINUE_PROMPT)]
            continue
        reply.reasoning = reply.reasoning or step.thought
        if (answer := await handle.say(step.answer)) is None:
            return
        messages.append(UserMessage(answer))


async def run_direct(handle: EpisodeHandle, _task: Task) -> None:
    """Ask the model once for all the calls, and make them."""
    await _list_calls(handle, DIRECT_PROMPT)


async def run_cot(handle: EpisodeHandle, _task: Task) -> None:
    """Ask the model once for its reasoning and all the calls, and make them."""
    await _list_calls(handle, COT_PROMPT)


async def _list_calls(handle: EpisodeHandle, rules: str) -> None:
    reply = await handle.generate(text_request(handle, text_history(handle), rules))
    text = reply.text.strip()
    thought, calls = parse_call_list(text, {spec.name for spec in handle.tools()})
    if calls := calls or list(reply.calls):  # a server may have parsed them out of the text
        await handle.call_tools(calls, aside=thought)
    else:
        await handle.say(text)


def text_request(
    handle: EpisodeHandle, messages: Sequence[ChatMessage], rules: str
) -> ModelRequest:
    """Return the usual request, with the tools and `rules` written into the system prompt."""
    request = handle.request(messages)
    tools = "\n".join(["These are your tools, one to a line:", *map(_tool_line, request.tools)])
    system = "\n\n".join(filter(None, [request.system, tools, rules]))
    return replace(request, system=system, tools=(), tool_choice=None)


def text_history(handle: EpisodeHandle) -> list[ChatMessage]:
    """Return the conversation so far, with any earlier calls written out as text."""
    messages: list[ChatMessage] = []
    for event in seen_by_agent(handle.events):
        if isinstance(event, Call):
            action = _format_action(event.tool, event.args)
            seen = observation_message(
                event.result or "", event.attachments, sees_files(handle.settings)
            )
            messages += [AssistantMessage(action), seen]
        elif isinstance(event, Message):
            is_own = event.actor == "agent"
            messages.append(
                AssistantMessage(event.text)
                if is_own
                else user_message(event.text, event.attachments, sees_files(handle.settings))
            )
    return messages


def _tool_line(spec: ToolSpec) -> str:
    entry = {"tool": spec.name, "description": spec.description, "parameters": spec.parameters}
    return encode(entry).decode()


def _format_action(tool: str, args: JsonObject) -> str:
    return f"Action: {tool}\nAction Input: {encode(args).decode()}"


def _parse_reply(reply: AssistantMessage, tools: Collection[str]) -> ReactStep:
    text = reply.text.strip()
    if reply.calls:  # the server has parsed the call out of the text
        call = reply.calls[0]
        return ReactStep(f"{text}\n{_format_action(call.name, call.args)}".strip(), text, call)
    if not text and reply.reasoning:  # it has only thought
        return ReactStep(f"Thought: {reply.reasoning}", "")
    return parse_react_step(text, tools)


def parse_react_step(text: str, tools: Collection[str] = ()) -> ReactStep:
    """Return the first action or answer in a reply. Prose with no label is an answer."""
    if (fenced := _WHOLLY_FENCED.fullmatch(text)) and _LABEL.match(fenced[1]):
        text = fenced[1].strip()
    if not (first := _LABEL.search(text)):
        call = _closing_call(text, tools)
        return _action_step(text, "", call, tools) if call else ReactStep(text, "", answer=text)
    thought, sections = text[: first.start()].strip(), _sections(text)
    for section, following in zip_longest(sections, sections[1:]):
        if section.label == "final answer":
            return ReactStep(text, thought, answer=text[section.start :].strip())
        if section.label == "thought":
            thought = f"{thought}\n{section.body}".strip()
        if section.label == "action" and section.body.lower().rstrip(".") not in ("none", "n/a"):
            if finish := _FINISH.fullmatch(section.body):
                return ReactStep(text[: section.end], thought, answer=finish[1])
            if following and following.label == "action input":
                call, end = _call_with_input(section.body, following.body), following.end
            else:
                call, end = _inline_call(section.body, tools), section.end
            return _action_step(text[:end].strip(), thought, call, tools)
    return ReactStep(text, thought or text, _closing_call(text, tools))


def _sections(text: str) -> list[_ReactSection]:
    labels = list(_LABEL.finditer(text))
    ends = [label.start() for label in labels[1:]] + [len(text)]
    names = (next(filter(None, label.groups())).lower().replace("_", " ") for label in labels)
    return [
        _ReactSection(name, text[label.end() : end].strip(), label.end(), end)
        for name, label, end in zip(names, labels, ends, strict=True)
    ]


def _action_step(text: str, thought: str, call: ToolCall, tools: Collection[str]) -> ReactStep:
    """Return the step for a call, which some models use to give their answer."""
    if call.name.lower() in _ANSWER_ACTIONS and call.name not in tools:
        return ReactStep(text, thought, answer=_answer_in(call))
    return ReactStep(text, thought, call)


def _answer_in(call: ToolCall) -> str:
    if call.args:
        return "\n".join(map(as_text, call.args.values()))
    match next(find_json(call.raw or ""), None):
        case EmbeddedJson(value={"action_input": answer}):
            return as_text(answer)
    return call.raw or ""


def _closing_call(text: str, tools: Collection[str]) -> ToolCall | None:
    """Return a call in the form that the model was trained on, such as `<tool_call>{…}`."""
    calls = parse_call_list(text, tools).calls if _ENDS_IN_DATA.search(text) else []
    return calls[0] if calls else None


def _action_name(action: str) -> str:
    return action.partition("\n")[0].strip("`\"'*[],;. ").removesuffix("()")


def _inline_call(action: str, tools: Collection[str]) -> ToolCall:
    """Parse an action with no Action Input: a name and its arguments, or one object."""
    if action.startswith(("{", "```", "<")):
        calls = parse_call_list(action, tools).calls
        return calls[0] if calls else _malformed_call("", action, "Action must be a tool's name")
    if _action_name(action) in tools or not (parts := _INLINE.match(action)):
        return ToolCall(_action_name(action), {})
    if parts[2]:
        return _parse_function_call(_action_name(parts[1]), parts[2])
    return _call_with_input(parts[1], parts[3] or parts[4])


def _call_with_input(action: str, given: str) -> ToolCall:
    name = _action_name(action)
    bare = re.sub(r"\A(?:```\w*\n|```json|`+)\s*", "", given)
    if bare.lower().rstrip("`. \n") in ("", "none", "null", "n/a"):
        return ToolCall(name, {})
    found = next(find_json(bare), None)
    args = found.value if found and found.start == 0 else keyword_arguments(f"({bare.strip('`')})")
    if isinstance(args, dict):
        return ToolCall(name, args, raw=given)
    return _malformed_call(name, given, "Action Input must be one JSON object")


def parse_call_list(text: str, tools: Collection[str] = ()) -> CallList:
    """Return the calls in a reply. Of several lists the last counts, and the rest are drafts."""
    listing: CallList | None = None
    loose: list[ToolCall] = []
    for start, source, value in find_json(text):
        if (entries := _call_entries(value, tools)) is not None:
            thought = value.get("thought") if isinstance(value, dict) else None
            prose = text[:start].partition("```")[0].strip()
            listing = CallList(str(thought or prose), [parse_call(entry) for entry in entries])
        elif _is_call(value, tools):
            loose.append(parse_call(value))
        elif value is MISSING and (opening := _CALL_OPENING.match(source)):
            loose.append(_malformed_call(opening[1], source, "the call is not valid JSON"))
    return listing or CallList("", loose or list(_function_calls(text, tools)))


def _call_entries(value: Json, tools: Collection[str]) -> list[Json] | None:
    """Return the list of calls that the value is, or holds under any key."""
    if _is_call(value, tools):
        return None
    fields = value if isinstance(value, dict) else {"": value}
    for key in _LIST_KEYS:
        if isinstance(given := fields.get(key), list | dict):
            return given if isinstance(given, list) else [given]
    lists = (item for item in fields.values() if isinstance(item, list))
    return next((each for each in lists if any(_is_call(entry, tools) for entry in each)), None)


def _is_call(value: Json, tools: Collection[str]) -> bool:
    """Return whether the value is a call. If it has only a `name`, that must be a tool's."""
    entry = _unwrapped(value)
    if (name := _name_in(entry)) is None:
        return False
    return name in tools or not entry.keys().isdisjoint(_TOOL_KEYS + _ARGUMENT_KEYS)


def _function_calls(text: str, tools: Collection[str]) -> Iterator[ToolCall]:
    """Yield the calls that are written as `name(a=1)`."""
    end = 0
    for found in _FUNCTION.finditer(text):
        if found.start() >= end and found[1] in tools:
            source = bracketed(text, found.end())
            end = found.end() + len(source)
            yield _parse_function_call(found[1], source)


def _parse_function_call(name: str, source: str) -> ToolCall:
    """Return the call `name(a=1)`, given the part in brackets."""
    if (args := keyword_arguments(source)) is None:
        return _malformed_call(name, source, "give each argument by name, with a plain value")
    return ToolCall(name, args, raw=source)


def _malformed_call(name: str, raw: str, problem: str) -> ToolCall:
    return ToolCall(name, {}, raw=raw, refusal="malformed", problem=problem)


def parse_call(value: Json) -> ToolCall:
    """Parse one entry of a list of calls. One that cannot be read is refused as malformed."""
    entry = _unwrapped(value)
    if (name := _name_in(entry)) is None:
        problem = 'a call must be an object, as in {"tool": NAME, "args": {…}}'
        return _malformed_call(
            value if isinstance(value, str) else "", encode(value).decode(), problem
        )
    try:
        return ToolCall(name, _arguments(entry))
    except ValueError as error:
        return _malformed_call(name, encode(value).decode(), str(error))


def _unwrapped(value: Json) -> JsonObject:
    """Return an entry's fields, which OpenAI's form keeps inside `function`."""
    entry = value if isinstance(value, dict) else {}
    return inner if isinstance(inner := entry.get("function"), dict) else entry


def _name_in(entry: JsonObject) -> str | None:
    return next((entry[key] for key in _NAME_KEYS if isinstance(entry.get(key), str)), None)


def _arguments(entry: JsonObject) -> JsonObject:
    args: JsonObject = {}
    for spellings in (_ARGUMENT_KEYS, *_ARGUMENT_LISTS):
        given: Json = next((entry[key] for key in spellings if entry.get(key)), {})
        given = decode(given) if isinstance(given, str) else given
        if isinstance(given, list) and all(isinstance(a, dict) and "name" in a for a in given):
            given = {str(item["name"]).strip(): item["value"] for item in given if "value" in item}
        if not isinstance(given, dict):
            raise ValueError(f"arguments must be a JSON object, not a JSON {type_name(given)}")
        args |= given
    return args
