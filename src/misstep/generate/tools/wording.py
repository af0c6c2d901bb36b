"""The plain words of a request: a tool's own description, and the values that it needs."""

import re
from collections.abc import Sequence

from misstep.core.values import Json
from misstep.generate.tools.names import ID_LIKE_WORDS, last_term, verb_family
from misstep.generate.tools.profiles import FlatParameter, ToolProfile
from misstep.text.words import field_phrase, format_value, humanize, singular

MAX_COMMAND_LENGTH = 140
MAX_INLINE_LENGTH = 90  # of a call's details; longer ones get a line each

_NOT_IMPERATIVE = re.compile(r"(?i)an?|the|this|use|\w+[^s]s|\w{3,}ing")


def command_for(tool: ToolProfile) -> str:
    """Return the first sentence of the description as a command, or else the tool's name."""
    sentence = re.split(r"(?<!e\.g)(?<!i\.e)[.!](?:\s|$)|\n\s*\n", tool.spec.description.strip())[0]
    first, _, rest = " ".join(sentence.split()).partition(" ")
    if verb_family(singular(first.lower())) or singular(first.lower()) == tool.name.verb:
        first = singular(first.lower())  # "Lists the orders"
    is_command = first.isalpha() and not _NOT_IMPERATIVE.fullmatch(first)
    is_route = rest.startswith("/")  # all that an OpenAPI operation may have: "POST /orders"
    fits = is_command and rest and not is_route and len(sentence) <= MAX_COMMAND_LENGTH
    text = f"{first} {rest}" if fits else humanize(tool.spec.name)
    text = re.sub(r"(?<=\w) (?:multiple|several|one or more)(?= )", "", text)  # the details say
    if tool.reached_through:
        return f'Go through "{tool.reached_through}" to {text[0].lower()}{text[1:]}'
    return text[0].upper() + text[1:]


def with_details(command: str, details: Sequence[str]) -> str:
    """Return the command as a sentence, with details such as `quantity: 2`."""
    if len(inline := "; ".join(details)) > MAX_INLINE_LENGTH:
        return f"{command}:" + bullets(details)
    return f"{command} ({inline})." if details else f"{command}."


def bullets(items: Sequence[str]) -> str:
    return "".join(f"\n- {item}" for item in items)


def paragraphs(parts: Sequence[str]) -> str:
    """Return the parts as one text, on one line unless some have several."""
    return ("\n" if any("\n" in part for part in parts) else " ").join(parts)


def label_for(parameter: FlatParameter, among: Sequence[FlatParameter], is_id: bool) -> str:
    """Return the parameter's name in words. `is_id` is false where no id is given for a record."""
    words = field_phrase(parameter.name).split()
    if parameter.is_list:
        words[-1] = field_phrase(singular(words[-1].lower()))
    if not is_id and last_term(words[-1]) in (*ID_LIKE_WORDS, "name"):
        words = words[:-1] or [parameter.kinds[0]]
    if parameter.parents and [other.name for other in among].count(parameter.name) > 1:
        words.insert(0, field_phrase(parameter.parents[-1]))
    return " ".join(words)


def quoted(value: Json) -> str:
    """Return the value for a request. Text is quoted, unless it is plainly a code or an address."""
    text = str(value).lower() if isinstance(value, bool) else format_value(value)
    is_code = re.fullmatch(r"[\w#+-]*\w|\S+@\S+\w", text) and re.search(r"[\d@]", text)
    return text if is_code or not isinstance(value, str) else f'"{text}"'
