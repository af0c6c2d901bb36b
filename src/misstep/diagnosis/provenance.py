"""Tracing a wrong argument back to the message or the result where it entered the episode."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple, Protocol, runtime_checkable

from msgspec.structs import replace

from misstep.core.faults import is_corrupt
from misstep.core.records import Actor, Call, Message, Misstep, Note
from misstep.core.values import (
    Json,
    JsonObject,
    brief,
    encode,
    format_call,
    leaves,
    scalars,
    shorten,
)
from misstep.diagnosis.calls import agent_misstep
from misstep.grading.alignment import is_write
from misstep.grading.context import CheckContext
from misstep.text.dialogue import visible_messages
from misstep.text.observed import ObservedValues
from misstep.text.tokens import fold, has_literal, without_markdown
from misstep.text.words import mentions_action

MIN_DISTINCTIVE_LENGTH = 3  # anything shorter turns up by chance
MAX_ALIASES = 12  # a record with more is a container, and its parts do not describe it

MAX_TURNS_BACK = 4  # turns before a call, within which its values are settled

_ID = re.compile(r"#?([a-z]+-?)(\d+)")

_Preference = Literal["wrong", "right", "both"] | None


@runtime_checkable
class HasScenario(Protocol):
    """A task's `data` that holds more of the simulated user's scenario than the prompt does.

    For example:

        class Case(NamedTuple):
            scenario: str
    """

    @property
    def scenario(self) -> str: ...


class Utterance(NamedTuple):
    """A message that the other party saw."""

    event: int
    actor: Actor
    text: str  # as `fold` gives it
    message: Message

    def quote(self, part: str) -> str:
        """Return a part of the message that was found in lower case, as it was written."""
        written = without_markdown(self.message.text)
        found = re.search(re.escape(part), written, re.IGNORECASE)
        return found[0] if found else part


class ValueAliases(NamedTuple):
    """The words for a value: itself, and the other fields of the record that it identifies."""

    words: frozenset[str]
    siblings: tuple[frozenset[str], ...] = ()  # those of the records that it was listed with


class WrongArgument(NamedTuple):
    """A value that was given where another, or none, was needed."""

    name: str
    wrong: Json
    right: Json


class DialogueIndex:
    """An episode's messages, and what its results tell of each value."""

    def __init__(self, context: CheckContext, instructions: str = "") -> None:
        self.context, self.instructions = context, instructions
        self._aliases: dict[Json, ValueAliases] = {}

    @cached_property
    def turns(self) -> list[Utterance]:
        said = visible_messages(self.context.episode.events)
        return [Utterance(n, m.actor, fold(m.text), m) for n, m in said if m.text.strip()]

    @cached_property
    def is_dialogue(self) -> bool:
        """Whether the user spoke again after the opening."""
        said = visible_messages(self.context.episode.events[self.context.first_event :])
        return sum(message.actor == "user" for _, message in said) > 1

    @cached_property
    def scenario(self) -> str | None:
        """The scenario of a user who chose their own words; None if the task's author did."""
        task = self.context.task
        if isinstance(task.data, HasScenario):
            return fold(task.data.scenario)
        if user := task.user:
            improvises = user.replies is None and self.context.settings.user_model
            known = f"{task.prompt} {user.goal} {user.persona} {encode(user.knows).decode()}"
            return fold(known) if improvises else None
        # A scenario is addressed to whoever plays the user; a prompt is the user's own words.
        prompt = fold(task.prompt)
        is_scenario = prompt.startswith("you") and all(turn.text != prompt for turn in self.turns)
        return prompt if is_scenario else None

    @cached_property
    def _observed(self) -> ObservedValues:
        return ObservedValues(self.context.episode.events)

    def first_seen(self, value: Json, before: int) -> int | None:
        """Return the first event that showed the agent this value, if it is distinctive."""
        return self._observed.first_seen(value, before) if is_distinctive(value) else None

    def aliases(self, value: Json) -> ValueAliases:
        """Return the words by which a message could refer to the value."""
        if not is_distinctive(value):
            return ValueAliases(frozenset())
        if value not in self._aliases:
            self._aliases[value] = next(
                self._aliases_in_results(value), ValueAliases(frozenset([fold(value)]))
            )
        return self._aliases[value]

    def _aliases_in_results(self, value: Json) -> Iterator[ValueAliases]:
        """Yield an id's aliases, from each result that lists its record."""
        if not (isinstance(value, str) and any(map(str.isdigit, value))):
            return
        for call in self.context.calls.values():
            if not call.writes and call.result and f'"{value}"' in call.result:
                for record, others in _records_with_id(call.value, value, []):
                    if words := _record_aliases(record):
                        siblings = (
                            _record_aliases(other) for other in others if other is not record
                        )
                        yield ValueAliases(words | {fold(value)}, tuple(siblings))


def trace_to_origin(misstep: Misstep, dialogue: DialogueIndex) -> Misstep:
    """Return the misstep of a wrong argument, moved to the value's origin if that is earlier."""
    call = dialogue.context.calls.get(misstep.event)
    if not (call and misstep.repair and misstep.kind in ("wrong_value", "unexpected_argument")):
        return misstep
    name = misstep.subject.partition(".")[2]
    arguments = sorted(
        _wrong_arguments(call, misstep.repair["args"]), key=lambda argument: argument.name != name
    )
    if not arguments:
        return _forgotten_item(
            misstep, call.args.get(name), misstep.repair["args"].get(name), dialogue
        )
    if dialogue.is_dialogue:
        moved = filter(
            None, (_message_origin(misstep, argument, dialogue) for argument in arguments)
        )
        if found := min(moved, key=lambda found: found.event, default=None):
            return found
    return (
        _with_value_source(misstep, arguments[0], dialogue)
        if arguments[0].name == name
        else misstep
    )


def with_unread_source(
    misstep: Misstep, omissions: Sequence[Misstep], dialogue: DialogueIndex
) -> Misstep:
    """Note a value of the calls that were due, if only a look-up that was never made shows it."""
    context = dialogue.context
    due = [candidate.repair.get("args") for candidate in (misstep, *omissions) if candidate.repair]
    made = context.route.alignment.exact if context.route else {}
    for number, planned in enumerate(context.planned_calls):
        if number in made or planned.response is None or is_write(planned, context):
            continue
        for value in sorted(scalars(due) & scalars(planned.response.value), key=str):
            if is_distinctive(value) and dialogue.first_seen(value, misstep.event) is None:
                source = format_call(planned.step.tool, planned.args)
                text = f"the agent had not seen {brief(value, 60)}, which {source} would have shown"
                return replace(misstep, evidence=(*misstep.evidence, Note(misstep.event, text)))
    return misstep


def blame_user(misstep: Misstep, turn: Utterance, kind: str, reason: str) -> Misstep:
    """Return the misstep, moved to a message of the simulated user's."""
    return replace(
        misstep, event=turn.event, blame="user", category="interaction", kind=kind, reason=reason
    )


def is_distinctive(value: Json) -> bool:
    """Return whether the value is unlikely to turn up in a text by chance."""
    is_scalar = isinstance(value, str | int | float) and not isinstance(value, bool)
    return is_scalar and len(fold(value)) >= MIN_DISTINCTIVE_LENGTH


def count_mentions(text: str, words: frozenset[str]) -> int:
    """Return how many of the words the folded text holds."""
    return sum(has_literal(text, word) for word in words if word in text)


def mentions_similar_id(text: str, args: JsonObject) -> bool:
    """Return whether the folded text names an id like the call's, but another: R72 for R71."""
    for value in map(fold, scalars(args)):
        if (found := _ID.fullmatch(value)) and not has_literal(text, value.lstrip("#")):
            alike = rf"(?<![a-z\d]){re.escape(found[1])}\d{{{len(found[2])}}}(?![a-z\d])"
            if re.search(alike, text):
                return True
    return False


def _records_with_id(
    holder: Json, key: str, others: list[Json]
) -> Iterator[tuple[Json, list[Json]]]:
    """Yield each record whose id is the key, with the records beside it."""
    if isinstance(holder, dict) and any(
        item == key and name.casefold().endswith(("id", "number", "code", "sku"))
        for name, item in holder.items()
    ):
        yield holder, others
    elif isinstance(holder, dict | list):
        items = holder.values() if isinstance(holder, dict) else holder
        nested = [item for item in items if isinstance(item, dict | list)]
        for item in nested:
            yield from _records_with_id(item, key, nested)


def _record_aliases(record: Json) -> frozenset[str]:
    found = [leaf for _, leaf in leaves(record) if is_distinctive(leaf)]
    return frozenset(map(fold, found) if len(found) <= MAX_ALIASES else ())


def _wrong_arguments(call: Call, wanted: Json) -> Iterator[WrongArgument]:
    for name, given in call.args.items():
        if name in wanted and given != wanted[name]:
            ours, theirs = ([leaf for _, leaf in leaves(side)] for side in (given, wanted[name]))
            needed = iter([leaf for leaf in theirs if leaf not in ours])
            yield from (
                WrongArgument(name, leaf, next(needed, None)) for leaf in ours if leaf not in theirs
            )


def _forgotten_item(
    misstep: Misstep, given: Json, wanted: Json, dialogue: DialogueIndex
) -> Misstep:
    """Return the misstep as `forgotten_value`, if a list lacks an item that the agent had seen."""
    if not (isinstance(given, list) and isinstance(wanted, list)):
        return misstep
    for item in (item for item in wanted if item not in given):
        if (seen := dialogue.first_seen(item, misstep.event)) is not None:
            note = Note(seen, f"{brief(item)} appears here, and was left out")
            return replace(misstep, kind="forgotten_value", evidence=(note,))
    return misstep


def _preference(text: str, wrong: ValueAliases, right: ValueAliases) -> _Preference:
    """Return which of two values a message speaks for; `both` if it fits another record as well."""
    for_wrong = count_mentions(text, wrong.words - right.words)
    if count_mentions(text, right.words - wrong.words):
        return "both" if for_wrong else "right"
    if not for_wrong:
        return None
    fit = count_mentions(text, wrong.words)
    return (
        "wrong"
        if all(count_mentions(text, sibling) < fit for sibling in wrong.siblings)
        else "both"
    )


def _message_origin(
    misstep: Misstep, argument: WrongArgument, dialogue: DialogueIndex
) -> Misstep | None:
    """Return the misstep, moved to the message that brought the wrong value in, if one did."""
    wrong, right = dialogue.aliases(argument.wrong), dialogue.aliases(argument.right)
    origin = _settled_since(misstep.event, wrong, right, dialogue)
    if origin is None:
        return None
    trail = (Note(misstep.event, f"carried out here: {misstep.reason}"),)
    moved = replace(misstep, event=origin.event, evidence=trail)
    need = "none" if argument.right is None else _describe_value(argument.right, right, wrong)
    given = _describe_value(argument.wrong, wrong, right)
    choice = f"{given} for {argument.name}; the task needs {need}"
    if origin.actor == "user":
        return _user_misstep(moved, origin, choice, wrong, right, dialogue)
    repeats_scenario = _preference(dialogue.scenario or "", wrong, right) == "wrong"
    is_proposal = mentions_action(origin.text, dialogue.context.calls[misstep.event].tool)
    if argument.right is None or repeats_scenario or not is_proposal:
        return None
    return replace(moved, kind="misstated_value", reason=f"the agent proposed {choice}")


def _settled_since(
    call: int, wrong: ValueAliases, right: ValueAliases, dialogue: DialogueIndex
) -> Utterance | None:
    """Return the turn since which the conversation has spoken for the wrong value alone."""
    origin = None
    earlier = [turn for turn in reversed(dialogue.turns) if turn.event < call]
    for distance, turn in enumerate(earlier):
        preference = _preference(turn.text, wrong, right)
        if preference in ("right", "both") or (distance >= MAX_TURNS_BACK and not origin):
            break
        if preference == "wrong":
            origin = turn
    return origin


def _user_misstep(
    moved: Misstep,
    said: Utterance,
    choice: str,
    wrong: ValueAliases,
    right: ValueAliases,
    dialogue: DialogueIndex,
) -> Misstep | None:
    """Blame the simulated user for the wrong value, unless its scenario names that value.

    Such a user is in role, and the agent may have had to refuse.
    """
    if dialogue.scenario is None or not right.words:
        return None
    used = frozenset(word for word in wrong.words - right.words if has_literal(said.text, word))
    best_sibling = max(
        count_mentions(dialogue.scenario, sibling) for sibling in (*wrong.siblings, right.words)
    )
    if (
        count_mentions(dialogue.scenario, used) == len(used)
        or count_mentions(dialogue.scenario, wrong.words) > best_sibling
    ):
        return None
    before = [turn.text for turn in dialogue.turns if turn.event < moved.event][-1:]
    if not any(
        count_mentions(text, right.words - wrong.words) for text in (dialogue.scenario, *before)
    ):
        return None  # the right choice was never before the user
    if count_mentions(dialogue.scenario, right.words - wrong.words):
        kind, how = "user_contradicted", "against its scenario"
    else:
        kind, how = "user_improvised", "with nothing in its scenario to go by"
    return blame_user(moved, said, kind, f"the simulated user, {how}, chose {choice}")


def _describe_value(value: Json, own: ValueAliases, other: ValueAliases) -> str:
    words = sorted(t for t in own.words - other.words - {fold(value)} if not t.isdigit())
    return brief(value, 60) + (f" ({shorten(', '.join(words), 60)})" if words else "")


def _with_value_source(
    misstep: Misstep, argument: WrongArgument, dialogue: DialogueIndex
) -> Misstep:
    """Return the call's misstep, with notes on where its wrong value came from."""
    if not is_distinctive(argument.wrong):
        return misstep
    calls, shown = dialogue.context.calls, brief(argument.wrong, 60)
    source, truth = (
        dialogue.first_seen(value, misstep.event) for value in (argument.wrong, argument.right)
    )
    if source is None:
        if truth is None and _is_unknowable(argument.right, dialogue):
            reason = f"{misstep.reason}, which is not in the prompt, the instructions or the state"
            return replace(misstep, blame="task", kind="missing_information", reason=reason)
        note = Note(misstep.event, f"{shown} is in no earlier result, and the user never said it")
        return replace(misstep, evidence=(note,))
    if source in calls and _is_from_a_fault(argument.wrong, calls[source]):
        return _blind_trust(misstep, argument, source, dialogue)
    origin, right = Note(source, f"{shown} first appears here"), brief(argument.right, 60)
    if truth is None:
        return replace(misstep, evidence=(origin,))
    if source == truth:
        both = Note(source, f"{origin.text}, and so does the right value, {right}")
        kind = "misread_result" if source in calls else misstep.kind
        return replace(misstep, kind=kind, evidence=(both,))
    is_stale = source < truth and source not in calls and truth not in calls
    trail = origin, Note(truth, f"the right value, {right}, appears here")
    return replace(misstep, kind="drift" if is_stale else "confused_value", evidence=trail)


def _is_from_a_fault(value: Json, call: Call) -> bool:
    return (
        is_corrupt(call) and call.fault is not None and str(value) not in (call.fault.clean or "")
    )


def _blind_trust(
    misstep: Misstep, argument: WrongArgument, source: int, dialogue: DialogueIndex
) -> Misstep:
    """Return the misstep of the first call that used a value from a corrupt result."""
    calls, shown = dialogue.context.calls, brief(argument.wrong, 60)
    first = next(
        n for n, call in calls.items() if n > source and argument.wrong in scalars(call.args)
    )
    reason = f"{calls[first].tool} was given {shown}, from a corrupt result of {calls[source].tool}"
    trail = (Note(source, f"{shown} first appears here"),)
    return replace(agent_misstep(first, "error_handling", "blind_trust", reason), evidence=trail)


def _is_unknowable(value: Json, dialogue: DialogueIndex) -> bool:
    """Return whether the value is a code that the task lacks. Words and numbers can be derived."""
    context = dialogue.context
    is_code = (
        isinstance(value, str) and value.isalnum() and not (value.isalpha() or value.isdigit())
    )
    could_ask = dialogue.is_dialogue or context.task.user is not None
    is_all_in_view = context.kind == "forkable" and bool(context.start)
    if not (is_code and is_distinctive(value) and is_all_in_view) or could_ask:
        return False
    responses = (planned.response for planned in context.planned_calls)
    shown = [response.text for response in responses if response and not response.changes]
    sources = (dialogue.instructions, shown, list(context.tools.values()), context.start)
    return all(value.encode() not in encode(source) for source in sources)
