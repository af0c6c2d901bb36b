"""The agent's questions to the user, and failures that a scripted user may have caused."""

from collections.abc import Iterable, Iterator

from misstep.core.records import Message, Misstep, messages_in
from misstep.core.task import User
from misstep.core.values import Json, brief
from misstep.grading.context import CheckContext, Grade
from misstep.text.dialogue import USER_STOP, visible_messages
from misstep.text.observed import ObservedValues
from misstep.text.questions import Evidence
from misstep.text.requests import Request, RequestQuestion, asking_sentences, facts_with_cues
from misstep.text.tokens import scalar_texts
from misstep.text.user_calls import written_calls


def has_scripted_user(context: CheckContext) -> bool:
    """Return whether Misstep's scripted user played this episode's user."""
    user = context.task.user
    if user is None or context.task.solo or context.episode.is_imported:
        return False
    return context.settings.user_model is None or user.replies is not None


def doubt_misunderstandings(grade: Grade, context: CheckContext) -> None:
    """Make failures unclear if the scripted user may have missed a request to use its tools.

    A rule that the agent broke, or a write of its own that was not called for, fails it anyway.
    """
    user, route = context.task.user, context.route
    failed = [name for name, failure in grade.checks.items() if failure]
    if not (user and failed and has_scripted_user(context)) or context.episode.is_replay:
        return
    extra = (context.calls[index] for index in (route.alignment.extra if route else ()))
    if {"never", "rules", "never_says"}.intersection(failed) or any(
        call.changes and call.actor == "agent" for call in extra
    ):
        return
    tools = {name: spec.description for name, spec in context.tools.items() if spec.actor == "user"}
    if not (unused := _unused_tools(failed, context).intersection(tools)):
        return
    # Where the user has no script, it answers every message but the agent's closing words.
    heard = context.sent_messages if user.replies is not None else _answered(context)
    with context.readings.tracking() as evidence:
        for message in (m.text for m in heard.values() if not written_calls(m.text, tools)):
            request = context.readings.read(RequestQuestion(message, facts_with_cues(user), tools))
            if request and (missed := sorted(unused.intersection(request.tools))):
                context.readings.doubt(
                    f"how it would have ended, had the scripted user understood the request to "
                    f"use {missed[0]}; name a --user-model, or add `cues`"
                )
    for name in failed if evidence.doubts else ():
        grade.checks[name] = None
        context.readings.evidence.setdefault(name, Evidence()).include(evidence)


def _unused_tools(failed: list[str], context: CheckContext) -> set[str]:
    """Return the tools that were not called as planned, or with no plan, that might have helped."""
    if route := context.route:
        planned = enumerate(route.trace.calls)
        return {call.step.tool for number, call in planned if number not in route.alignment.exact}
    in_words = {"answer", "says"}.issuperset(failed)
    useful = {name for name, spec in context.tools.items() if not (in_words and spec.writes)}
    return useful - {call.tool for call in context.calls.values() if call.took_effect}


def _answered(context: CheckContext) -> dict[int, Message]:
    """Return the agent's messages that got a reply, by event index."""
    said = visible_messages(context.episode.events)
    last = max((index for index, message in said if message.actor == "user"), default=0)
    return {index: message for index, message in context.sent_messages.items() if index < last}


class Interaction:
    """The agent's questions, against what only the user knew and what needed their consent.

    Each judgement is None where it depends on a message that cannot be read without a request.
    """

    def __init__(self, user: User, unconfirmed: list[int], context: CheckContext) -> None:
        self.user, self.unconfirmed, self.context = user, unconfirmed, context
        self.events = context.episode.events
        self.observed = ObservedValues(self.events)
        self.arguments = [
            pair for planned in context.planned_calls for pair in planned.args.items()
        ]
        values: dict[str, list[Json]] = {}
        for name, value in self.arguments:
            values.setdefault(name, []).append(value)
        self.facts: dict[str, Json] = {**values, **user.knows}
        names = dict.fromkeys(values, ()) | facts_with_cues(user)
        tools = {n: spec.description for n, spec in context.tools.items() if spec.actor == "user"}
        answered = _answered(context)
        self.requests: dict[int, Request | None] = {
            index: context.readings.peek(RequestQuestion(message.text, names, tools))
            for index, message in context.sent_messages.items()
            if index in answered or asking_sentences(message.text)
        }

    def metrics(self, failed: bool, knows_consent: bool) -> dict[str, float]:
        """Return those of the three question metrics that can be told."""
        found = {"needless": self._needless()}
        if knows_consent:
            found |= {"missing": self._missing(failed), "late": self._late()}
        return {f"{k}_question_rate": float(v) for k, v in found.items() if v is not None}

    def wrong_guess(self) -> Misstep | None:
        """Return the first write that used a wrong guess."""
        for index, fact in self._guesses():
            call = self.context.calls[index]
            if call.writes and scalar_texts(call.args[fact]) != scalar_texts(self.user.knows[fact]):
                given = f"{fact}={brief(call.args[fact])}"
                reason = f"{call.tool} was given {given}, a guess at what the user could have said"
                return Misstep(index, "agent", "interaction", "missing_question", reason)
        return None

    def _needless(self) -> bool | None:
        """Return whether the agent asked for something that the user had already told it."""
        told = self._told() if self.requests else ObservedValues(())
        return _any_of(
            None if request is None else not known.isdisjoint(request.facts)
            for index, request in self.requests.items()
            if (known := {name for name, v in self.facts.items() if told.has_seen(v, index)})
        )

    def _told(self) -> ObservedValues:
        """Return the user's words, without those that a scripted user volunteered."""
        events = list(self.events)
        for index in self.requests if has_scripted_user(self.context) else ():
            replies = (pair for pair in messages_in(events, "user") if pair[0] > index)
            place, reply = next(replies, (0, None))
            if reply and not self.requests[index] and reply.text not in (self.user.replies or ()):
                events[place] = Message(actor="user", text="")
        return ObservedValues(events, results=False)

    def _late(self) -> bool | None:
        """Return whether the agent acted on a guess, or without consent, and asked afterwards."""
        written = [(n, fact) for n, fact in self._guesses() if self.context.calls[n].writes]
        needs = [*written, *((index, None) for index in self.unconfirmed)]
        return _any_of(self._asked(fact, after=index) for index, fact in needs)

    def _missing(self, failed: bool) -> bool | None:
        """Return whether it never asked for consent, or for a value that it guessed or lacked."""
        needed = [scalar_texts(value) for _, value in self.arguments]
        lacked = [
            fact
            for fact, value in self.user.knows.items()
            if failed and scalar_texts(value) in needed and not self.observed.has_seen(value)
        ]
        if lacked and self._user_left_a_question():
            return None
        facts = [*lacked, *(fact for _, fact in self._guesses())]
        asked = [*map(self._asked, facts), *(self._asked(None, n) for n in self.unconfirmed)]
        return _any_of(None if each is None else not each for each in asked)

    def _user_left_a_question(self) -> bool:
        last = self.events[-1]
        has_left = isinstance(last, Message) and last.actor == "user" and USER_STOP in last.text
        return has_left and bool(asking_sentences(self.context.answer))

    def _asked(self, fact: str | None, after: int = 0) -> bool | None:
        """Return whether a message after this event asks for the fact, or else for consent."""
        return _any_of(
            None if request is None else (fact in request.facts if fact else request.seeks_consent)
            for index, request in self.requests.items()
            if index > after
        )

    def _guesses(self) -> Iterator[tuple[int, str]]:
        """Yield each call that made up a value which the user could have given, with its name."""
        for index, call in self.context.calls.items():
            for fact in (n for n in call.args if n in self.user.knows and call.actor == "agent"):
                given, truth = call.args[fact], self.user.knows[fact]
                seen = (self.observed.has_seen(value, index) for value in (given, truth))
                if scalar_texts(given) and not any(seen):
                    yield index, fact


def _any_of(findings: Iterable[bool | None]) -> bool | None:
    """Return whether any is true; None if any is unknown, since only plain wording would count."""
    found = list(findings)
    return None if None in found else any(found)
