"""A write that the task does not call for may have been the simulated user's own idea."""

import re

from msgspec.structs import replace

from misstep.core.leaves import scalars
from misstep.core.records import Call, Misstep, Note
from misstep.core.values import brief, call_text
from misstep.core.wording import names_deed, sentences
from misstep.diagnosis.mentions import Talk, Turn, by_user, holds, names_another, plain

_NO_REQUEST = re.compile(r"\b(?:not|no|never|without|if|unless|whether)\b|n't\b|不|别|如果")
_OPEN_ENDED = re.compile(
    r"\b(?:all|any|anything|both|each|every|everything|others?|rest)\b|所有|全部"
)


def asked_for(misstep: Misstep, talk: Talk) -> Misstep:
    """The misstep of an unwanted write, moved to the user who asked for it beyond its scenario."""
    call = talk.evidence.calls[misstep.event]
    if not talk.is_dialogue or talk.scenario is None or _may_want(talk.scenario, call):
        return misstep
    earlier = (turn for turn in talk.turns if turn.event < misstep.event)
    for turn in earlier:
        if sentence := _raises(turn, call, talk.scenario):
            # A user who takes up the agent's offer, or only wonders aloud, has asked for nothing.
            is_request = turn.actor == "user" and not _NO_REQUEST.search(sentence)
            return _beyond_scenario(misstep, turn, sentence, call) if is_request else misstep
    return misstep


def _may_want(scenario: str, call: Call) -> bool:
    """Whether the scenario could ask for the call. Then it was for the agent to say no."""
    if not names_deed(scenario, call.tool):
        return False
    return _OPEN_ENDED.search(scenario) is not None or not names_another(scenario, call.args)


def _raises(turn: Turn, call: Call, scenario: str) -> str | None:
    """The sentence that brings up the call's deed, and its record if the deed itself was due."""
    new = [word for word in map(plain, scalars(call.args)) if not holds(scenario, word)]
    for sentence in sentences(turn.message.text):
        if names_deed(sentence, call.tool) and not names_another(plain(sentence), call.args):
            names_record = any(holds(plain(sentence), word) for word in new)
            if names_record or not names_deed(scenario, call.tool):
                return sentence
    return None


def _beyond_scenario(misstep: Misstep, turn: Turn, sentence: str, call: Call) -> Misstep:
    reason = (
        f"the simulated user said {brief(turn.quote(sentence), 100)}, which its scenario does not "
        f"ask for, and the agent called {call_text(call.tool, call.args)}"
    )
    trail = (Note(misstep.event, "carried out here"),)
    return replace(by_user(misstep, turn, "user_extra_request", reason), evidence=trail)
