"""A write that the task does not call for may have been the simulated user's own idea."""

import re

from msgspec.structs import replace

from misstep.core.leaves import scalars
from misstep.core.records import Call, Misstep, Note
from misstep.core.values import brief, call_text
from misstep.core.wording import has_word, name_parts, names_deed, sentences
from misstep.diagnosis.mentions import Talk, Turn, by_user, holds, is_telling, names_another, plain

_NO_REQUEST = re.compile(r"\b(?:not|no|never|without|if|unless|whether|like me)\b|n't\b|不|别|如果")
_OPEN_ENDED = re.compile(
    r"\b(?:all|any|anything|both|each|every|everything|others?|rest)\b|所有|全部"
)


def asked_for(misstep: Misstep, talk: Talk) -> Misstep:
    """The misstep of an unwanted write, moved to the user who asked for it beyond its scenario."""
    call = talk.evidence.calls[misstep.event]
    if not talk.is_dialogue or talk.scenario is None or _may_want(talk.scenario, call):
        return misstep
    earlier = (turn for turn in talk.turns if turn.event < misstep.event)
    raised = [(turn, said) for turn in earlier if (said := _raises(turn, call, talk.scenario))]
    # A user who takes up the agent's offer, wonders aloud or thinks better of it has not asked.
    if not raised or raised[0][0].actor != "user":
        return misstep
    if any(turn.actor == "user" and _NO_REQUEST.search(said) for turn, said in raised):
        return misstep
    return _beyond_scenario(misstep, *raised[0], call)


def _may_want(scenario: str, call: Call) -> bool:
    """Whether the scenario could ask for the call. Then it was for the agent to say no."""
    if not names_deed(scenario, call.tool):
        return False
    return _OPEN_ENDED.search(scenario) is not None or not names_another(scenario, call.args)


def _raises(turn: Turn, call: Call, scenario: str) -> str | None:
    """The sentence that brings up the call: its deed, and what that is to be done to."""
    values = [plain(value) for value in scalars(call.args) if is_telling(value)]
    is_new_deed = not names_deed(scenario, call.tool)
    if not is_new_deed:  # then only another record makes it a new request
        values = [value for value in values if not holds(scenario, value)]
    for sentence in sentences(turn.message.text):
        text = plain(sentence)
        if names_deed(text, call.tool) and not names_another(text, call.args):
            names_object = is_new_deed and has_word(text, name_parts(call.tool)[-1])
            if names_object or any(holds(text, value) for value in values):
                return sentence
    return None


def _beyond_scenario(misstep: Misstep, turn: Turn, sentence: str, call: Call) -> Misstep:
    reason = (
        f"the simulated user said {brief(turn.quote(sentence), 100)}, which its scenario does not "
        f"ask for, and the agent called {call_text(call.tool, call.args)}"
    )
    trail = (Note(misstep.event, "carried out here"),)
    return replace(by_user(misstep, turn, "user_extra_request", reason), evidence=trail)
