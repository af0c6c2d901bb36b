"""The calls of the user's own tools that a message asks for: written out, or in words.

Reading words is a guess. `grading/interaction.py` sees to it that a wrong one fails no agent.
"""

import re
from collections.abc import Collection, Sequence
from itertools import islice

from misstep.core.chat import ToolCall
from misstep.core.task import Plan, User, call_steps
from misstep.core.values import Json, JsonObject
from misstep.core.world import ToolSpec
from misstep.plans.expressions import names_in
from misstep.text.embedded_json import bracketed, keyword_arguments
from misstep.text.tokens import has_value, normalize, sentences
from misstep.text.words import READ_VERBS, has_word, name_parts

MAX_LITERAL_CALLS = 100  # read in one message; an unclosed one takes a pass over all that follows

_NOT_A_REQUEST = (
    r"\b(?:don't|do not|never|no need|needn't|(?:shall|should|can|may) i|me to)\b"
    r"|^(?:i|we)(?:'ve|'ll| have| will)\b(?!.*\byou\b)|不要|不用|无需|请勿|别|我已|我来|我会"
)
_ON = r"\b(?:on|enable|true)\b|打开|开启"
_OFF = r"\b(?:off|disable|false)\b|关闭|关掉"


def written_calls(text: str, tools: Collection[str]) -> list[ToolCall]:
    """Return the calls of these tools that are written out, as in `set_mode(mode="eco")`."""
    if not tools:
        return []
    openings = re.finditer(rf"(?<![\w.])({'|'.join(map(re.escape, tools))})(?=\()", text, re.ASCII)
    return [
        ToolCall(opening[1], args)
        for opening in islice(openings, MAX_LITERAL_CALLS)
        if (args := keyword_arguments(bracketed(text, opening.end()))) is not None
    ]


def calls_in_words(text: str, tools: Sequence[ToolSpec], user: User, plan: Plan) -> list[ToolCall]:
    """Return the calls that the text seems to ask for, by the words of a tool's name or a cue."""
    calls: dict[str, ToolCall] = {}
    for sentence in sentences(text):
        for spec in _tools_named(sentence, tools, user):
            args = _requested_arguments(sentence, spec, user, plan)
            calls.setdefault(spec.name, ToolCall(spec.name, args))
    return list(calls.values())


def _tools_named(sentence: str, tools: Sequence[ToolSpec], user: User) -> list[ToolSpec]:
    if re.search(_NOT_A_REQUEST, sentence):
        return []
    named = [spec for spec in tools if _asks_for_tool(sentence, spec.name, user)]
    # "Check the light" asks for `check_light`, and "reset the light" does not.
    acts = {name_parts(spec.name)[1:] for spec in named if spec.writes}
    return [spec for spec in named if spec.writes or name_parts(spec.name)[1:] not in acts]


def _asks_for_tool(sentence: str, tool: str, user: User) -> bool:
    if any(normalize(cue) in sentence for cue in user.cues.get(tool, ())):
        return True
    verb, *rest = name_parts(tool)
    is_read = verb in READ_VERBS or verb == "run"
    looks = is_read and rest and (sentence.endswith("?") or "tell me" in sentence)
    is_gerund = re.search(r"\b(?:try|mind) \w+ing\b", sentence) is not None
    has_verb = looks or has_word(sentence, verb, any_form=is_gerund)
    return bool(has_verb) and all(has_word(sentence, word) for word in rest)


def _requested_arguments(sentence: str, spec: ToolSpec, user: User, plan: Plan) -> JsonObject:
    """Return for each parameter a value that the agent said, or else one that the user knows."""
    planned = [step.args or {} for step in call_steps(plan) if step.tool == spec.name]
    args = {}
    for name, schema in spec.parameters.get("properties", {}).items():
        likely = [
            given[name] for given in planned if name in given and not any(names_in(given[name]))
        ]
        said = [v for v in (*schema.get("enum", ()), *likely) if has_value(sentence, v)]
        values = said or _values_of_type(sentence, schema.get("type"))
        if values or name in user.knows:
            args[name] = values[0] if values else user.knows[name]
    return args


def _values_of_type(sentence: str, kind: Json) -> list[Json]:
    if kind == "boolean":
        return [False] if re.search(_OFF, sentence) else [True] if re.search(_ON, sentence) else []
    if kind in ("integer", "number"):
        numbers = re.findall(r"(?<![a-z\d.])\d{1,15}(?:\.\d+)?(?![a-z\d])", sentence)
        return [float(number) if "." in number else int(number) for number in numbers]
    return []
