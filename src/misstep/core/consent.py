"""Whether the user agreed to a call before it was made."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from misstep.core.amounts import states_other_amount
from misstep.core.dialogue import announces, assent, questions, sets_condition, takes_back
from misstep.core.records import Call, Event, Message
from misstep.core.values import JsonObject
from misstep.core.wording import (
    deed_words,
    evened,
    has_value,
    has_word,
    ids_in,
    names_deed,
    names_other_id,
    sentences,
)
from misstep.core.world import Tools

_FORBIDS = re.compile(r"(?:please )?(?:don't|do not) \w+(?: it| that| anything| yet)*\W*$")
_CENTS = r"(?i)(?<![a-z])(?:cents|pence|minor units?|smallest currency unit)"
_LIMITS = r"\b(?:only|just|make it|up to|at most|no more than)\b|只|最多"


def has_consent(tool: str, args: JsonObject, earlier: Sequence[Event], tools: Tools) -> bool:
    """The agent put this call to the user, who said yes and has not taken it back.

    A yes covers the calls that follow it until the agent has acted and spoken again. After that
    it covers only calls that it named and that have not been made yet.
    """
    deed = _Deed(tool, args, tools)
    asked = agreed = ""  # the agent's open message, and the exchange in which the user said yes
    acted = False
    for event in earlier:
        if isinstance(event, Call) and event.tool == tool and event.took_effect:
            acted = True
            if event.args == args and not event.fault:
                agreed = ""
        elif not isinstance(event, Message) or event.aside:
            continue
        elif event.actor == "agent":
            asked = event.text
            if acted and not has_value(agreed, ids_in(args)):
                agreed = ""
        else:
            answer = deed.answer(asked, event.text, agreed) if asked else None
            if answer:
                agreed, acted = evened(f"{asked}\n{event.text}"), False
            elif answer is False or takes_back(event.text):
                agreed = ""
            asked = ""
    return bool(agreed)


class _Deed(NamedTuple):
    """The call that needs a yes."""

    tool: str
    args: JsonObject
    tools: Tools

    def answer(self, asked: str, reply: str, agreed: str) -> bool | None:
        """The user's yes or no to this call; None if the exchange was about something else."""
        if (said := self._yes_or_no(asked, reply)) is None:
            return None
        if not self._differs_in_amount(asked, reply):
            return said
        # Another amount overrules an earlier yes, unless that one was to this amount.
        return False if self._contradicts((), evened(f"{agreed}\n{asked}\n{reply}")) else None

    def _yes_or_no(self, asked: str, reply: str) -> bool | None:
        tool, both, put = self.tool, evened(f"{asked}\n{reply}"), questions(asked)
        proposed = " ".join(question.text for question in put if question.kind == "proposal")
        if names_other_id(both, self.args):
            return None
        if not names_deed(both, tool) and (not proposed or self._names_other_write(proposed)):
            return None
        about_it = [part for part in sentences(reply) if names_deed(part, tool)]
        if any(map(_FORBIDS.match, about_it)):
            return False
        said = False if sets_condition(reply) else assent(reply)
        orders_it = any("?" not in part for part in about_it)
        raised = any(names_deed(one.text, tool) for one in put) if put else announces(asked)
        if said is None:  # "Shall I?" "Please cancel it."
            return True if orders_it and (proposed or raised) else None
        # "No" to "anything else?" refuses nothing, and "yes" to "are you Ada?" allows nothing.
        return said if orders_it or raised or proposed else None

    def _names_other_write(self, text: str) -> bool:
        writers = (spec for spec in self.tools.values() if spec.writes and spec.actor == "agent")
        return any(names_deed(text, spec.name) for spec in writers)

    def _differs_in_amount(self, asked: str, reply: str) -> bool:
        """What is said of the deed counts before a balance or a price mentioned in passing."""
        offer, answer = (
            [part for part in sentences(text) if not names_other_id(part, self.args)]
            for text in (asked, reply)
        )
        direct = (
            "\n".join(part for part in answer if self._proposes(part) or re.search(_LIMITS, part)),
            "\n".join(part for part in offer if self._proposes(part)),
        )
        return self._contradicts(direct, "\n".join(offer + answer))

    def _proposes(self, sentence: str) -> bool:
        """Whether it has the deed in its plain form, as offers and orders do."""
        return any(has_word(sentence, word) for word in deed_words(self.tool))

    def _contradicts(self, direct: Sequence[str], context: str) -> bool:
        in_cents = re.search(_CENTS, str(self.tools.get(self.tool))) is not None
        return states_other_amount(direct, context, self.args, in_cents)
