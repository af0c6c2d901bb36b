"""Interaction quality: questions that were needless, missing, or asked too late."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from misstep.core.dialogue import LEAVES, facts_asked, known_to_agent, questions, spoken
from misstep.core.records import Call, Misstep, messages_in
from misstep.core.tasks import User
from misstep.core.values import Json, brief
from misstep.core.wording import has_value, spellings
from misstep.grading.evidence import Evidence


class Asked(NamedTuple):
    event: int
    fact: str


class Interaction:
    """The agent's questions, against what only the user knew and what needed their consent."""

    def __init__(self, user: User, unconfirmed: list[int], evidence: Evidence) -> None:
        self.user, self.unconfirmed, self.evidence = user, unconfirmed, evidence
        self.events = evidence.episode.events
        self.told = evidence.told
        self.arguments = [pair for move in evidence.moves for pair in move.args.items()]
        values: dict[str, list[Json]] = {}
        for name, value in self.arguments:
            values.setdefault(name, []).append(value)
        self.facts: dict[str, Json] = {**values, **user.knows}
        self.asked = [
            Asked(index, fact)
            for index, message in self.told.items()
            for question in questions(message.text, user.knows)
            if question.kind == "request"
            for fact in facts_asked(question.text, self.facts, user.cues)
        ]

    def _knew(self, value: Json, event: int) -> bool:
        return has_value(known_to_agent(self.events[:event]), value)

    def needless(self) -> bool:
        """It asked for something that the user had already told it."""
        return any(has_value(self._heard(event), self.facts[fact]) for event, fact in self.asked)

    def _heard(self, event: int) -> str:
        return known_to_agent([message for _, message in spoken(self.events[:event])])

    def guesses(self) -> Iterator[tuple[int, str]]:
        """Each call that made up a value for something that the user could have told it."""
        for index, call in self.evidence.calls.items():
            for fact in self._fact_arguments(call):
                given = call.args[fact]
                if spellings(given) and not (
                    self._knew(given, index) or self._knew(self.user.knows[fact], index)
                ):
                    yield index, fact

    def _fact_arguments(self, call: Call) -> list[str]:
        return [name for name in call.args if name in self.user.knows and call.actor == "agent"]

    def late(self) -> bool:
        """It acted on a guess, or without consent, and asked afterwards."""
        written = [(n, fact) for n, fact in self.guesses() if self.evidence.calls[n].writes]
        return any(
            asked.fact == fact and asked.event > index
            for index, fact in written
            for asked in self.asked
        ) or any(map(self._asked_consent_after, self.unconfirmed))

    def _asked_consent_after(self, index: int) -> bool:
        later = (message for place, message in self.told.items() if place > index)
        return any(q.kind == "proposal" for message in later for q in questions(message.text))

    def missing(self, failed: bool) -> bool:
        """It never asked: for consent, for a value that it guessed, or for one that it lacked."""
        needed = [spellings(value) for _, value in self.arguments]
        lacked = {
            fact
            for fact, value in self.user.knows.items()
            if failed and spellings(value) in needed and not self._knew(value, len(self.events))
        }
        unasked = lacked.union(fact for _, fact in self.guesses()) - {a.fact for a in self.asked}
        return bool(unasked) or not all(map(self._asked_consent_after, self.unconfirmed))

    def guess_suspect(self) -> Misstep | None:
        """The first write on a wrong guess."""
        for index, fact in self.guesses():
            call = self.evidence.calls[index]
            if call.writes and spellings(call.args[fact]) != spellings(self.user.knows[fact]):
                given = f"{fact}={brief(call.args[fact])}"
                reason = f"{call.tool} was given {given}, a guess at what the user could have said"
                return Misstep(index, "agent", "interaction", "missing_question", reason)
        return None

    def role_swap(self) -> Misstep | None:
        """A model that plays the user has turned assistant, and asks for the user's own facts."""
        if self.user.replies is not None or self.evidence.settings.user_model is None:
            return None
        for index, message in spoken(self.events):
            asked = questions(message.text) if message.actor == "user" and message.turn else []
            for _, text in asked:
                if re.search("provide|提供", text) and facts_asked(text, self.user.knows):
                    reason = f"the simulated user spoke as the assistant: {brief(text, 80)}"
                    return Misstep(index, "user", "interaction", "user_out_of_role", reason)
        return None

    def desertion(self) -> Misstep | None:
        """A simulated user left while the agent was waiting for an answer that it could give."""
        said = messages_in(self.events, "user")
        left = next((n for n, message in said if message.aside and LEAVES in message.text), 0)
        if not (before := [message for index, message in self.told.items() if index < left]):
            return None
        for kind, text in questions(before[-1].text, self.user.knows):
            knows_it = kind == "request" and facts_asked(text, self.user.knows, self.user.cues)
            if kind == "proposal" or knows_it:
                reason = f"the simulated user left without answering {brief(text, 80)}"
                return Misstep(left, "user", "interaction", "user_left_early", reason)
        return None
