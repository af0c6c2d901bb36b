"""Whether an agent could learn each value that a task's plan needs.

`unseen_values` finds those that nothing in the reference episode shows. `is_reachable_by_lookups`
then tries the look-ups that the plan leaves out.
"""

import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import combinations_with_replacement, islice, product

from misstep.audit.runner import AuditEpisode
from misstep.core.errors import EpisodeError
from misstep.core.records import Call, Message
from misstep.core.schema import properties, required, types
from misstep.core.state import dotted
from misstep.core.task import CallStep, Task, call_steps
from misstep.core.values import Json, JsonObject, Scalar, brief, encode, is_number, leaves, scalars
from misstep.core.world import Tools, ToolSpec, World
from misstep.text.tokens import SMALL_NUMBERS, has_value, mentions, normalize, tokenize

MAX_LOOKUPS = 1500  # calls, in the search for one value
MAX_OPERANDS = 60  # numbers from which a needed one may be worked out

_DATE_OR_TIME = re.compile(r"\d{4}-\d\d-\d\d\S*|\d\d?:\d\d(:\d\d)?")
_DATE_WORDS = re.compile(
    r"\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.? \d|\d(st|nd|rd|th)?( of)? "
    r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)|day\b|tomorrow|tonight|noon|week|month"
    r"|\d ?[ap]\.?m\b|\d:\d\d|\d/\d|\d{4}-\d\d|\d ?[月日点]"
)

_FACTORS = (1, 2, Decimal("0.5"), 100, Decimal("0.01"))  # as it is, half, double, cents
_TEENS = "thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBER_WORDS = {
    **{word: int(number) for word, number in SMALL_NUMBERS.items()},
    **{word: 13 + place for place, word in enumerate(_TEENS.split())},
    **{word: 20 + 10 * place for place, word in enumerate(_TENS.split())},
    **{digit: place for place, digit in enumerate("零一二三四五六七八九")},
    "两": 2,
}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 1000, "million": 10**6}
_SCALES |= {"十": 10, "百": 100, "千": 1000, "万": 10_000}

_IMPLIED_NUMBERS = (  # words for 0, 1 and 2
    {"no", "none"},
    {"a", "an", "single"},
    {"both", "pair", "couple", "twice", "double"},
)


class VisibleText:
    """All the text that an agent could read in a task."""

    def __init__(self, task: Task, instructions: str) -> None:
        user = task.user
        told = [user.goal, encode(user.knows).decode(), *(user.replies or ())] if user else []
        history = [text for exchange in task.history for text in exchange]
        self.as_written = "\n".join([task.prompt, *told, *history, instructions])
        self.text = normalize(self.as_written)

    def add(self, text: str) -> None:
        self.as_written += "\n" + text
        self.text += "\n" + normalize(text)

    def shows(self, value: Scalar) -> bool:
        """Return whether the text gives the value, as it is or in a form that a reader converts."""
        if has_value(self.text, value):
            return True
        if not isinstance(value, str):
            return self._can_derive(Decimal(repr(abs(value))))
        if _DATE_OR_TIME.fullmatch(value):
            return _DATE_WORDS.search(self.text) is not None
        words = re.findall(r"[^\W_]+", normalize(value))
        is_code = len(words) < 3 and any(map(str.isdigit, value)) and " " not in value
        if is_code or "@" in value:
            return mentions(self.text, value)
        return all(word.removesuffix("s") in self.text for word in words)

    def _can_derive(self, number: Decimal) -> bool:
        """Return whether the number is written in another form, or is one sum away."""
        if number in _numbers_in_words(self.text):
            return True
        found = dict.fromkeys(abs(t.key) for t in tokenize(self.text) if isinstance(t.key, Decimal))
        if any(number * factor in found for factor in _FACTORS):
            return True
        pairs = combinations_with_replacement(islice(found, MAX_OPERANDS), 2)
        return any(
            number in (a + b, abs(a - b), a * b, a * b / 100) or _is_quotient(number, a, b)
            for a, b in pairs
        )


def unseen_values(
    task: Task, run: AuditEpisode, tools: Tools, visible: VisibleText
) -> Iterator[tuple[str, Scalar]]:
    """Yield each value that the plan needs and its episode never shows, after what needs it."""
    if task.attachments:
        return
    steps = [step for step in call_steps(task.plan or ()) if step.tool in tools]
    for event in run.episode.events:
        if isinstance(event, Message) and event.actor == "user":
            visible.add(event.text)
        elif isinstance(event, Call):
            visible.add(_without_echoes(event))
    if task.match == "effects" and any(tools[step.tool].writes for step in steps):
        steps = [step for step in steps if tools[step.tool].writes]
    for step in steps:
        spec = tools[step.tool]
        visible.add(f"{spec.description}\n{encode(spec.parameters).decode()}")
        for name, value in _fixed_arguments(step):
            if not visible.shows(value):
                yield f"{step.tool} needs {name}={brief(value, 60)}", value


async def is_reachable_by_lookups(value: Scalar, seen: str, world: World) -> bool:
    """Return whether look-ups could show the value, starting from the text that has been seen.

    It is False only if every look-up has been tried with all that can be known.
    """
    reads = [spec for spec in world.tools.values() if not spec.writes]
    if any(len(required(spec.parameters)) > 1 for spec in reads):
        return True  # too many combinations to rule it out
    known, tried = _values_in_text(seen) | {"": None}, set[bytes]()
    while calls := _untried_calls(reads, known, tried):
        for spec, args in calls:
            tried.add(encode([spec.name, args]))
            try:
                response = await world.call(spec.name, args, spec.actor)
            except EpisodeError:
                continue
            if len(tried) > MAX_LOOKUPS or _result_holds(response.value, value):
                return True
            known |= _values_in_result(response.value)
    return False


def _numbers_in_words(text: str) -> set[int]:
    """Return numbers such as "two hundred and five" or 两百, their parts, and implied ones."""
    words = re.findall(r"[a-z]+|[^\s-]", text)
    found = {number for number, cues in enumerate(_IMPLIED_NUMBERS) if not cues.isdisjoint(words)}
    parts: list[int] = []  # of the number being read, the largest first
    for word in words:
        if word in _NUMBER_WORDS:
            parts.append(_NUMBER_WORDS[word])
        elif scale := _SCALES.get(word):
            times = sum(part for part in parts if part < scale) or 1
            parts = [*(part for part in parts if part >= scale), times * scale]
        elif word != "and":
            parts = []
        if parts:
            found |= {parts[-1], sum(parts)}
    return found


def _is_quotient(number: Decimal, one: Decimal, other: Decimal) -> bool:
    return min(one, other) > 0 and number * min(one, other) == max(one, other)


def _without_echoes(call: Call) -> str:
    """Return a result's text without the call's arguments, for which it is no source."""
    if isinstance(value := call.error or call.value, str):
        for argument in scalars(call.args):
            value = re.sub(rf"(?<!\w){re.escape(str(argument))}(?!\w)", " ", value)
        return str(value)
    found = {key for path, _ in leaves(value) for key in path if isinstance(key, str)}
    return "\n".join(sorted(map(str, (found | scalars(value)) - scalars(call.args))))


def _fixed_arguments(step: CallStep) -> Iterator[tuple[str, Scalar]]:
    """Yield the path and the value of each argument that the step leaves no choice about."""
    open_to_choice = {rule.path[0] for rule in step.compare if rule.how in ("any", "regex")}
    for path, value in leaves(step.args or {}):
        is_fixed = open_to_choice.isdisjoint((path[0], "*"))
        if is_fixed and (is_number(value) or (isinstance(value, str) and value.strip())):
            yield dotted(path), value


def _untried_calls(
    reads: list[ToolSpec], known: dict[Scalar, None], tried: set[bytes]
) -> list[tuple[ToolSpec, JsonObject]]:
    calls = ((spec, args) for spec in reads for args in _possible_arguments(spec, known))
    return [(spec, args) for spec, args in calls if encode([spec.name, args]) not in tried]


def _result_holds(result: Json, value: Scalar) -> bool:
    text = encode(result).decode().replace("\\n", " ")
    return result is not None and has_value(normalize(text), value)


def _values_in_text(text: str) -> dict[Scalar, None]:
    found = re.findall(r"[#\w](?:[\w@./+-]*\w)?", text)
    return dict.fromkeys(
        [*found, *(int(word) for word in found if re.fullmatch(r"[0-9]{1,18}", word))]
    )


def _values_in_result(result: Json) -> dict[Scalar, None]:
    if isinstance(result, str):
        return _values_in_text(result)
    keys = [key for path, _ in leaves(result) for key in path if isinstance(key, str)]
    return dict.fromkeys([*keys, *sorted(scalars(result), key=str)])


def _possible_arguments(spec: ToolSpec, known: dict[Scalar, None]) -> Iterator[JsonObject]:
    names, options = required(spec.parameters), []
    for name in names:
        schema = properties(spec.parameters).get(name, {})
        is_text = not {"integer", "number"} & set(types(schema))
        fitting = [each for each in known if isinstance(each, str) == is_text]
        options.append(
            schema.get("enum")
            or ([[each] for each in fitting] if "array" in types(schema) else fitting)
        )
    return (dict(zip(names, chosen, strict=True)) for chosen in product(*options))
