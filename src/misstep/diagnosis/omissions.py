"""Where, in a conversation, a call that was never made was let go."""

import re
from collections.abc import Sequence
from itertools import takewhile

from msgspec.structs import replace

from misstep.core.dialogue import LEAVES, assent, questions
from misstep.core.leaves import scalars
from misstep.core.records import Call, Misstep, Note
from misstep.core.values import Json, brief, call_text
from misstep.core.wording import names_deed, sentences
from misstep.diagnosis.mentions import (
    Talk,
    Turn,
    by_user,
    hits,
    holds,
    is_telling,
    names_another,
    plain,
)
from misstep.diagnosis.skipped import doing
from misstep.grading.claims import work_claims
from misstep.grading.evidence import Evidence

_REFUSES = re.compile(
    r"\b(?:can ?not|can't|unable to|not (?:able|allowed|permitted|eligible|possible)|ineligible)\b"
    r"|无法|不能"
)


def placed(misstep: Misstep, talk: Talk) -> Misstep:
    """A conversation may take its calls in any order, so a call is not due until it is agreed."""
    assert misstep.repair is not None
    tool, args = misstep.repair["tool"], misstep.repair["args"]
    wanted, turns = call_text(tool, args), talk.turns
    if found := left_early(misstep, talk):
        return found
    values = [value for value in scalars(args) if is_telling(value)]
    for place in reversed(range(len(turns) - 1)):
        asked, reply = turns[place : place + 2]
        if (asked.actor, reply.actor) == ("agent", "user") and _proposes(asked, tool, values, talk):
            if found := _after_proposal(misstep, wanted, asked, reply, talk):
                return found
            break
    return _refusal(misstep, wanted, talk) or _stop(misstep, wanted, talk)


def _names(text: str, value: Json, talk: Talk) -> bool:
    portrait = talk.portrait(value)
    if holds(text, plain(value)):
        return True
    fit = hits(text, portrait.traits)
    return fit > 1 and all(hits(text, rival) <= fit for rival in portrait.rivals)


def _proposes(turn: Turn, tool: str, values: list[Json], talk: Talk) -> bool:
    if not (values and ("?" in turn.text or "confirm" in turn.text)):
        return False
    if not names_deed(turn.text, tool):
        return False
    if 2 * sum(_names(turn.text, value, talk) for value in values) < len(values):
        return False
    return "confirm" in turn.text or any(q.kind == "proposal" for q in questions(turn.text))


def _after_proposal(
    misstep: Misstep, wanted: str, asked: Turn, reply: Turn, talk: Talk
) -> Misstep | None:
    if _refuses(asked, misstep.needed):
        return None
    misstep = replace(misstep, evidence=(Note(asked.event, "the agent proposed it here"),))
    answer = _answer_in(reply)
    agrees_in_part = holds(reply.text, "yes") or holds(reply.text, "please go ahead")
    if answer is False and not agrees_in_part and talk.scenario is not None:
        reason = f"the simulated user turned down what the task needs, {wanted}"
        return by_user(misstep, reply, "user_declined", reason)
    after = (turn for turn in talk.turns if turn.event > reply.event and turn.actor == "agent")
    if answer and (report := next(after, None)):
        reason = f"the user agreed at step {reply.event}, and the agent never called {wanted}"
        return replace(misstep, event=report.event, reason=reason)
    return None


def _answer_in(reply: Turn) -> bool | None:
    """A "no" counts only at the start of a reply; later on it is often about something else."""
    opening = assent("".join(sentences(reply.text)[:1]))
    return (assent(reply.text) or None) if opening is None else opening


def left_early(misstep: Misstep, talk: Talk) -> Misstep | None:
    """The user agreed and hung up in one breath, so the agent had no turn to act."""
    if not talk.is_dialogue or len(talk.turns) < 2:
        return None
    asked, last = talk.turns[-2:]
    if (asked.actor, last.actor) != ("agent", "user") or LEAVES not in last.message.text:
        return None
    proposes = any(question.kind == "proposal" for question in questions(asked.text))
    if (proposes or "confirm" in asked.text.replace("confirmation", "")) and assent(last.text):
        reason = "the simulated user agreed and left at once, before the agent could act"
        return by_user(misstep, last, "user_left_early", reason)
    return None


def _refuses(turn: Turn, tool: str) -> str | None:
    """The sentence in which the agent says that the tool's deed cannot be done."""
    if turn.actor != "agent" or not _REFUSES.search(turn.text):
        return None
    for sentence in sentences(turn.message.text):
        if (found := _REFUSES.search(sentence)) and names_deed(sentence[found.end() :][:40], tool):
            return sentence
    return None


def _refusal(misstep: Misstep, wanted: str, talk: Talk) -> Misstep | None:
    """The first refusal that the agent never went back on."""
    calls = talk.evidence.calls.items()
    since = max((n for n, call in calls if call.tool == misstep.needed and call.changes), default=0)
    args = misstep.repair["args"] if misstep.repair else {}
    for turn in talk.turns:
        sentence = _refuses(turn, misstep.needed) if turn.event > since else None
        if sentence and not names_another(plain(sentence), args):
            reason = f"the agent said {brief(turn.quote(sentence), 140)}; the task needs {wanted}"
            return replace(misstep, event=turn.event, kind="wrong_refusal", reason=reason)
    return None


def _stop(misstep: Misstep, wanted: str, talk: Talk) -> Misstep:
    """The agent's last act: its closing words, or a call such as a hand-off just before them."""
    evidence = talk.evidence
    words = max((turn.event for turn in talk.turns if turn.actor == "agent"), default=misstep.event)
    call = max((n for n, made in evidence.calls.items() if made.actor == "agent"), default=-1)
    was_heard = any(turn.actor == "user" and call < turn.event < words for turn in talk.turns)
    if not was_heard and _is_hand_off(call, evidence):
        event, ending = call, f"ended with {evidence.calls[call].tool},"
    else:
        event, ending = max(words, call), "stopped"
    move = next(move for move in evidence.moves if move.step.tool == misstep.needed)
    reason = (
        f"the agent {ending} without {'calling' if evidence.task.solo else doing(move)} {wanted}"
    )
    return replace(misstep, event=event, kind="early_stop", reason=reason)


def _is_hand_off(index: int, evidence: Evidence) -> bool:
    """A call outside the plan that changes nothing, and passes on a note in prose."""
    if evidence.route is None or index not in evidence.route.pairing.extra:
        return False
    call = evidence.calls[index]
    in_prose = any(isinstance(value, str) and value.count(" ") > 3 for value in call.args.values())
    return in_prose and call.error is None and not call.changes


def as_false_claim(misstep: Misstep, omissions: Sequence[Misstep], talk: Talk) -> Misstep:
    """An omission is worse for being reported as done, by an agent that had just done nothing."""
    evidence = talk.evidence
    said = next((t for t in talk.turns if t.event == misstep.event and t.actor == "agent"), None)
    claim = said and next((c for c in work_claims(said.message.text) if c.kind == "done"), None)
    if not (said and claim):
        return misstep
    earlier = reversed(evidence.episode.events[: misstep.event])
    lately = takewhile(lambda event: event.actor == "agent", earlier)
    done = {event.tool for event in lately if isinstance(event, Call) and event.changes}
    for omission in omissions:
        spec = evidence.tools.get(omission.needed)
        if spec and spec.writes and spec.name not in done and names_deed(said.text, spec.name):
            lapse = omission.reason.removeprefix("the agent ")
            reason = f"the agent said {brief(said.quote(claim.clause), 80)}, but {lapse}"
            return replace(misstep, category="state", kind="false_claim", reason=reason)
    return misstep
