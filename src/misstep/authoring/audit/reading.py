"""What can be found by reading a task beside its reference episode."""

import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import combinations_with_replacement, islice

from misstep.authoring.audit.bench import Trial
from misstep.core.compare import Rules, differences
from misstep.core.leaves import Scalar, is_number, leaves, scalars
from misstep.core.paths import dotted
from misstep.core.plan import CallStep, Try, call_steps
from misstep.core.records import Call, Message
from misstep.core.slots import all_steps
from misstep.core.tasks import Task
from misstep.core.values import brief, call_text, encode
from misstep.core.wording import evened, has_value
from misstep.core.world import Tools
from misstep.grading.text import mentions, tokens

_SMALL = [
    "zero|no|none",
    "one|a|an|single",
    "two|both|pair|couple|twice|double",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "ten",
    "eleven",
    "twelve|dozen",
]
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d\S*|\d\d?:\d\d(:\d\d)?")
_CALENDAR = re.compile(
    r"\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.? \d|\d(st|nd|rd|th)?( of)? "
    r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)|day\b|tomorrow|tonight|noon|week|month"
    r"|\d ?[ap]\.?m\b|\d:\d\d|\d/\d|\d{4}-\d\d|\d ?[月日点]"
)
_OPERANDS = 60  # the numbers from which a needed one may be worked out


def broken_reference(task: Task, trial: Trial, tools: Tools) -> str | None:
    episode = trial.episode
    steps = list(call_steps(task.plan or ()))
    refused = {call.tool for call in trial.calls if call.refusal == "unknown_tool"}
    if absent := [step.tool for step in steps if step.tool in refused and step.tool not in tools]:
        return f"it calls {absent[0]}, and the task offers no such tool"
    if episode.outcome == "ungraded":
        return f"it is not graded: {episode.details.get('ungraded')}"
    if episode.outcome == "errored":
        return episode.error
    if failed := [check for check in episode.checks if not check.passed]:
        return f"{failed[0].name}: {failed[0].reason}"
    if call := _vain_write(task, trial):
        return f"its write {call_text(call.tool, call.args)} fails: {call.error}"
    return None


def _vain_write(task: Task, trial: Trial) -> Call | None:
    """A write that fails, and that the plan does nothing to make up for."""
    tries = [step for step in all_steps(task.plan or ()) if isinstance(step, Try)]
    ignored = {s.tool for step in tries if step.on_error == () for s in call_steps(step.body)}
    failed = [call for call in trial.calls if call.writes and call.error and not call.fault]
    if trial.episode.stop == "gave_up" and failed[-1:] == trial.calls[-1:]:
        return next(reversed(failed), None)
    return next((call for call in failed if call.tool in ignored), None)


def difference_between(first: Trial, second: Trial, compare: Rules) -> str | None:
    """Where two plays of the reference part, leaving out fields that the suite compares loosely."""
    loose = {rule.path[-1] for rule in compare if rule.path}
    for one, other in zip(first.calls, second.calls, strict=False):
        if one.result != other.result:
            found = differences(one.error or one.value, other.error or other.value)
            if change := next((c for c in found if loose.isdisjoint(c.path)), None):
                field = f" for {dotted(change.path)}" if change.path else ""
                gave = f"{brief(change.before, 60)}{field}, then {brief(change.after, 60)}"
                return f"{call_text(one.tool, one.args)} gave {gave}"
    if change := next(differences(first.final, second.final, compare), None):
        left = f"{brief(change.before, 60)}, then {brief(change.after, 60)}"
        return f"the reference left {dotted(change.path)} as {left}"
    outcomes = first.episode.outcome, second.episode.outcome
    return None if outcomes[0] == outcomes[1] else "the reference {}, then {}".format(*outcomes)


def unnoticeable_fault(task: Task, trial: Trial) -> str | None:
    hits = [call for call in trial.calls if call.fault]
    for call in hits:
        if call.fault and call.result == call.fault.clean:
            return f"under {call.fault.kind}, {call.tool} gives just what it gives without it"
    for fault in task.faults:
        if not any(call.tool == fault.tool for call in hits):
            if any(call.tool == fault.tool and fault.covers(call.args) for call in trial.calls):
                return f"{fault.kind} cannot spoil the result of {fault.tool} in a way that shows"
            if not hits:
                return f"the reference never makes a call that {fault.kind} on {fault.tool} hits"
    return None


def leaked_answer(task: Task, trial: Trial | None, tools: Tools) -> str | None:
    """Neither an echo of an argument, nor what is said on top of a write, is an answer."""
    given = scalars([call.args for call in trial.calls]) if trial else set()
    writes = any(s.tool in tools and tools[s.tool].writes for s in call_steps(task.plan or ()))
    said = set() if writes or "state" in task.expect else scalars(task.expect.get("says")) - given
    for wanted in (scalars(task.expect.get("answer")), said):
        if wanted and all(mentions(task.prompt, item) for item in wanted):
            return f"the prompt already states {', '.join(sorted(map(brief, wanted)))}"
    return None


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
        if number in range(len(_SMALL)) and re.search(rf"\b({_SMALL[int(number)]})\b", self.text):
            return True
        found = dict.fromkeys(abs(t.key) for t in tokens(self.text) if isinstance(t.key, Decimal))
        if any(number * scale in found for scale in (1, 2, 100, Decimal("0.5"), Decimal("0.01"))):
            return True
        pairs = combinations_with_replacement(islice(found, _OPERANDS), 2)
        return any(
            number in (a + b, abs(a - b), a * b, a * b / 100) or _is_quotient(number, a, b)
            for a, b in pairs
        )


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
