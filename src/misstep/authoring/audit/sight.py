"""Whether an agent could know each value that a plan needs, from what the task lets it read."""

import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import combinations_with_replacement, islice

from misstep.authoring.audit.bench import Trial
from misstep.core.leaves import Scalar, is_number, leaves, scalars
from misstep.core.paths import dotted
from misstep.core.plan import CallStep, call_steps
from misstep.core.records import Call, Message
from misstep.core.tasks import Task
from misstep.core.tokens import SMALL_NUMBERS, tokens
from misstep.core.values import brief, encode
from misstep.core.wording import evened, has_value
from misstep.core.world import Tools
from misstep.grading.text import mentions

_MOMENT = re.compile(r"\d{4}-\d\d-\d\d\S*|\d\d?:\d\d(:\d\d)?")
_CALENDAR = re.compile(
    r"\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.? \d|\d(st|nd|rd|th)?( of)? "
    r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)|day\b|tomorrow|tonight|noon|week|month"
    r"|\d ?[ap]\.?m\b|\d:\d\d|\d/\d|\d{4}-\d\d|\d ?[月日点]"
)
MOST_OPERANDS = 60  # numbers from which a needed one may be worked out

_FACTORS = (1, 2, Decimal("0.5"), 100, Decimal("0.01"))  # as it is, half, double, cents
_TEENS = "thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {
    **{word: int(number) for word, number in SMALL_NUMBERS.items()},
    **{word: 13 + place for place, word in enumerate(_TEENS.split())},
    **{word: 20 + 10 * place for place, word in enumerate(_TENS.split())},
    **{digit: place for place, digit in enumerate("零一二三四五六七八九")},
    "两": 2,
}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 1000, "million": 10**6}
_SCALES |= {"十": 10, "百": 100, "千": 1000, "万": 10_000}
_IMPLIED = ({"no", "none"}, {"a", "an", "single"}, {"both", "pair", "couple", "twice", "double"})


class Sight:
    """All that an agent could read in a task."""

    def __init__(self, task: Task, instructions: str) -> None:
        user = task.user
        told = [user.goal, encode(user.knows).decode(), *(user.replies or ())] if user else []
        history = [text for exchange in task.history for text in exchange]
        self.as_written = "\n".join([task.prompt, *told, *history, instructions])
        self.text = evened(self.as_written)

    def add(self, text: str) -> None:
        self.as_written += "\n" + text
        self.text += "\n" + evened(text)

    def shows(self, value: Scalar) -> bool:
        if has_value(self.text, value):
            return True
        if not isinstance(value, str):
            return self._gives(Decimal(repr(abs(value))))
        if _MOMENT.fullmatch(value):
            return _CALENDAR.search(self.text) is not None
        words = re.findall(r"[^\W_]+", evened(value))
        is_code = len(words) < 3 and any(map(str.isdigit, value)) and " " not in value
        if is_code or "@" in value:
            return mentions(self.text, value)
        return all(word.removesuffix("s") in self.text for word in words)

    def _gives(self, number: Decimal) -> bool:
        """Whether the number is written in another form, or is one sum away."""
        if number in _numbers_in_words(self.text):
            return True
        found = dict.fromkeys(abs(t.key) for t in tokens(self.text) if isinstance(t.key, Decimal))
        if any(number * factor in found for factor in _FACTORS):
            return True
        pairs = combinations_with_replacement(islice(found, MOST_OPERANDS), 2)
        return any(
            number in (a + b, abs(a - b), a * b, a * b / 100) or _is_quotient(number, a, b)
            for a, b in pairs
        )


def _numbers_in_words(text: str) -> set[int]:
    """Numbers such as "two hundred and five" or 两百, their parts, and those that words imply."""
    words = re.findall(r"[a-z]+|[^\s-]", text)
    found = {number for number, cues in enumerate(_IMPLIED) if not cues.isdisjoint(words)}
    parts: list[int] = []  # of the number being read, the largest first
    for word in words:
        if word in _WORDS:
            parts.append(_WORDS[word])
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


def unseen_values(
    task: Task, trial: Trial, tools: Tools, sight: Sight
) -> Iterator[tuple[str, Scalar]]:
    """Each value that the plan needs and its own episode never shows, with what needs it."""
    if task.attachments:
        return
    steps = [step for step in call_steps(task.plan or ()) if step.tool in tools]
    for event in trial.episode.events:
        if isinstance(event, Message) and event.actor == "user":
            sight.add(event.text)
        elif isinstance(event, Call):
            sight.add(_without_echoes(event))
    if task.match == "effects" and any(tools[step.tool].writes for step in steps):
        steps = [step for step in steps if tools[step.tool].writes]
    for step in steps:
        sight.add(f"{tools[step.tool].description}\n{encode(tools[step.tool].parameters).decode()}")
        for name, value in _fixed_values(step):
            if not sight.shows(value):
                yield f"{step.tool} needs {name}={brief(value, 60)}", value


def _without_echoes(call: Call) -> str:
    """A result that hands an argument back is no source for it."""
    if isinstance(value := call.error or call.value, str):
        for argument in scalars(call.args):
            value = re.sub(rf"(?<!\w){re.escape(str(argument))}(?!\w)", " ", value)
        return str(value)
    found = {key for path, _ in leaves(value) for key in path if isinstance(key, str)}
    return "\n".join(sorted(map(str, (found | scalars(value)) - scalars(call.args))))


def _fixed_values(step: CallStep) -> Iterator[tuple[str, Scalar]]:
    open_to_choice = {rule.path[0] for rule in step.compare if rule.how in ("any", "regex")}
    for path, value in leaves(step.args or {}):
        is_fixed = open_to_choice.isdisjoint((path[0], "*"))
        if is_fixed and (is_number(value) or (isinstance(value, str) and value.strip())):
            yield dotted(path), value
