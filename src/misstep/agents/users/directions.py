"""Which of the user's own tools the agent's words ask them to use."""

import json
import re
from collections.abc import Iterator, Sequence

from misstep.core.chat import ToolCall
from misstep.core.expressions import names_in
from misstep.core.plan import Plan, call_steps
from misstep.core.tasks import User
from misstep.core.values import Json, JsonObject
from misstep.core.wording import evened, has_value, has_word, name_parts, sentences
from misstep.core.world import ToolSpec

_LOOKING = ("get", "check", "read", "show", "view", "run")
_NOT_A_DIRECTION = (
    r"\b(?:don't|do not|never|no need|needn't|(?:shall|should|can|may) i|me to)\b"
    r"|^(?:i|we)(?:'ve|'ll| have| will)\b(?!.*\byou\b)|不要|不用|无需|请勿|别|我已|我来|我会"
)
_ARGUMENT = re.compile(r"\s*,?\s*(\w+)=")
_ON = r"\b(?:on|enable|true)\b|打开|开启"
_OFF = r"\b(?:off|disable|false)\b|关闭|关掉"


def calls_asked_for(text: str, tools: Sequence[ToolSpec], user: User, plan: Plan) -> list[ToolCall]:
    """Calls written out, as in `set_mode(mode="eco")`; or else those asked for in words."""
    if not tools:
        return []
    if written := list(_written_out(text, tools)):
        return written
    calls: dict[str, ToolCall] = {}
    for sentence in sentences(text):
        for spec in _tools_named(sentence, tools, user):
            calls.setdefault(spec.name, ToolCall(spec.name, _arguments(sentence, spec, user, plan)))
    return list(calls.values())


def _written_out(text: str, tools: Sequence[ToolSpec]) -> Iterator[ToolCall]:
    names = "|".join(re.escape(spec.name) for spec in tools)
    for opening in re.finditer(rf"(?<![\w.])({names})\(", text, re.ASCII):
        args, end = {}, opening.end()
        try:
            while argument := _ARGUMENT.match(text, end):
                args[argument[1]], end = json.JSONDecoder().raw_decode(text, argument.end())
        except (ValueError, RecursionError):
            continue
        if text.startswith(")", end):
            yield ToolCall(opening[1], args)


def _tools_named(sentence: str, tools: Sequence[ToolSpec], user: User) -> list[ToolSpec]:
    if re.search(_NOT_A_DIRECTION, sentence):
        return []
    named = [spec for spec in tools if _names(sentence, spec.name, user)]
    # "Check the light" asks for `check_light`, and "reset the light" does not.
    acts = {name_parts(spec.name)[1:] for spec in named if spec.writes}
    return [spec for spec in named if spec.writes or name_parts(spec.name)[1:] not in acts]


def _names(sentence: str, tool: str, user: User) -> bool:
    if any(evened(cue) in sentence for cue in user.cues.get(tool, ())):
        return True
    verb, *rest = name_parts(tool)
    looks = verb in _LOOKING and rest and (sentence.endswith("?") or "tell me" in sentence)
    is_gerund = re.search(r"\b(?:try|mind) \w+ing\b", sentence) is not None
    has_verb = looks or has_word(sentence, verb, any_form=is_gerund)
    return bool(has_verb) and all(has_word(sentence, word) for word in rest)


def _arguments(sentence: str, spec: ToolSpec, user: User, plan: Plan) -> JsonObject:
    """For each parameter, a value that the agent said; or else one that the user knows."""
    planned = [step.args or {} for step in call_steps(plan) if step.tool == spec.name]
    args = {}
    for name, schema in spec.parameters.get("properties", {}).items():
        likely = [
            given[name] for given in planned if name in given and not any(names_in(given[name]))
        ]
        said = [v for v in (*schema.get("enum", ()), *likely) if has_value(sentence, v)]
        values = said or _typed(sentence, schema.get("type"))
        if values or name in user.knows:
            args[name] = values[0] if values else user.knows[name]
    return args


def _typed(sentence: str, kind: Json) -> list[Json]:
    if kind == "boolean":
        return [False] if re.search(_OFF, sentence) else [True] if re.search(_ON, sentence) else []
    if kind in ("integer", "number"):
        numbers = re.findall(r"(?<![a-z\d.])\d{1,15}(?:\.\d+)?(?![a-z\d])", sentence)
        return [float(number) if "." in number else int(number) for number in numbers]
    return []
