"""The user of a regression task, made from what the user said in a recorded conversation.

A turn that only gives what the agent asked for becomes a fact, so that another agent may ask in
another order. Any other turn is a fixed reply, in the user's own words.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from misstep.core.records import Call, Event, Message
from misstep.core.values import JsonObject, field_name, leaves, scalars
from misstep.text.dialogue import is_farewell
from misstep.text.plain_replies import bare_answer
from misstep.text.requests import asking_sentences, has_plain_proposal
from misstep.text.tokens import find_spans, mentions, normalize, tokenize
from misstep.text.words import ID_WORDS, name_parts

# What may stand round a fact, as in "Sure, it's 1008, thanks", without asking for anything.
_FILLER = {
    *("sure", "ok", "okay", "yes", "of", "course", "please", "thanks", "thank", "you", "oh"),
    *("it", "that", "this", "here", "is", "s", "i", "m", "am", "my", "the", "and", "one"),
    *ID_WORDS,
}
_AGREEMENT = re.compile(r"\b(?:yes|yeah|yep|ok(?:ay)?|sure|please|go ahead|do it)\b|好的|是的|可以")


class UserTurn(NamedTuple):
    """One message of the user's, with what the agent said before it and did after it."""

    asked: str  # the agent's message before it
    text: str
    calls: list[Call]  # those that did not work too
    reply: str  # the agent's last message before the user's next


def user_turns(events: Sequence[Event]) -> list[UserTurn]:
    """Return the user's turns in a conversation. Messages that were sent in a row are one."""
    found: list[UserTurn] = []
    for event in events:
        last = found[-1] if found else None
        if isinstance(event, Call):
            if last:
                last.calls.append(event)
        elif not isinstance(event, Message) or event.aside or not event.text.strip():
            continue
        elif event.actor == "agent":
            if last:
                found[-1] = last._replace(reply=event.text)
        elif last and not (last.calls or last.reply):
            found[-1] = last._replace(text=f"{last.text}\n\n{event.text}")
        else:
            found.append(UserTurn(last.reply if last else "", event.text, [], ""))
    return found


def is_bare_reply(text: str) -> bool:
    """Return whether a message is only a yes, a no or a farewell, and so asks for nothing."""
    return is_farewell(_AGREEMENT.sub(" ", normalize(text)))


def user_keys(turns: Sequence[UserTurn], writes: Callable[[Call], bool]) -> JsonObject:
    """Return a task's `prompt`, with the `user` and `replies` that its later turns need."""
    knows: JsonObject = {}
    left: list[UserTurn] = []
    has_writes = any(call.took_effect and writes(call) for turn in turns for call in turn.calls)
    for place, turn in enumerate(turns[1:], 1):
        # The scripted user gives its facts before its replies, so none may come after one.
        needs_replies = not all(_is_go_ahead(each, writes) for each in left)
        # Told it sooner, the agent could skip a look-up, which a plan with no write insists on.
        spares_calls = not has_writes and any(each.calls for each in turns[:place])
        facts = {} if needs_replies or spares_calls else _facts_in(place, turns)
        if facts and facts.keys().isdisjoint(knows):
            knows |= facts
        elif not (turn is turns[-1] and _is_goodbye(turn)):
            left.append(turn)
    keys: JsonObject = {"prompt": turns[0].text}
    if knows:
        keys["user"] = {"knows": knows}
    if not all(_is_go_ahead(turn, writes) for turn in left):
        keys["replies"] = [turn.text for turn in left]
    elif left:  # the scripted user gives a go-ahead by itself
        keys.setdefault("user", {})
    return keys


def _is_go_ahead(turn: UserTurn, writes: Callable[[Call], bool]) -> bool:
    made = (call for call in turn.calls if call.took_effect and writes(call))
    return any(bare_answer(turn.text, call.tool, call.args) for call in made)


def _is_goodbye(turn: UserTurn) -> bool:
    """Return whether a turn only takes leave. After a question, "no thanks" is an answer."""
    return is_farewell(turn.text) and not (turn.calls or asking_sentences(turn.asked))


def _facts_in(place: int, turns: Sequence[UserTurn]) -> JsonObject:
    """Return the arguments that a turn gives, by name, if it was asked for them and is no more."""
    turn = turns[place]
    if not asking_sentences(turn.asked) or has_plain_proposal(turn.asked):
        return {}
    earlier, words = "\n".join(each.text for each in turns[:place]), tokenize(turn.text)
    facts: JsonObject = {}
    covered: set[int] = set()
    for name, value in _arguments(turns[place:]):
        if value in facts.values() or mentions(earlier, value):
            continue
        if spans := find_spans(value, words):
            if name in facts:
                return {}  # two values would share one name
            facts[name] = value
            covered.update(*spans)
    question = re.findall(r"\w+", normalize(" ".join(asking_sentences(turn.asked))))
    idle = {*_FILLER, *question, *(part for name in facts for part in name_parts(name))}
    rest = (word.text.casefold() for n, word in enumerate(words) if n not in covered)
    return facts if all(w in idle or not (w.isalnum() or w in "?？") for w in rest) else {}


def _arguments(turns: Sequence[UserTurn]) -> Iterator[tuple[str, str | int | float]]:
    for call in (call for turn in turns for call in turn.calls):
        for path, leaf in leaves(call.args):
            yield from ((field_name(path), value) for value in scalars(leaf))
