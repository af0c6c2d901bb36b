"""Where, in a conversation, a call that was never made was let go."""

import re
from itertools import takewhile

from msgspec.structs import replace

from misstep.core.dialogue import LEAVES, assent, questions
from misstep.core.leaves import scalars
from misstep.core.records import Call, Message, Misstep, Note
from misstep.core.values import Json, brief, call_text
from misstep.core.wording import names_deed, sentences
from misstep.diagnosis.mentions import Talk, Turn, hits, holds, is_telling, plain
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
    if (answer := assent(sentences(reply.text)[0] if sentences(reply.text) else "")) is None:
        answer = assent(reply.text) or None
    if answer is False and not holds(reply.text, "yes") and talk.scenario is not None:
        reason = f"the simulated user turned down what the task needs, {wanted}"
        return _users(misstep, reply, "user_declined", reason)
    after = (turn for turn in talk.turns if turn.event > reply.event and turn.actor == "agent")
    if answer and (report := next(after, None)):
        reason = f"the user agreed at step {reply.event}, and the agent never called {wanted}"
        return replace(misstep, event=report.event, reason=reason)
    return None


def _users(misstep: Misstep, turn: Turn, kind: str, reason: str) -> Misstep:
    return replace(
        misstep, event=turn.event, blame="user", category="interaction", kind=kind, reason=reason
    )


def left_early(misstep: Misstep, talk: Talk) -> Misstep | None:
    """The user agreed and hung up in one breath, so the agent had no turn to act."""
    if not talk.is_dialogue:
        return None
    asked, last = talk.turns[-2:]
    if (asked.actor, last.actor) != ("agent", "user") or LEAVES not in last.message.text:
        return None
    proposes = any(question.kind == "proposal" for question in questions(asked.text))
    if (proposes or "confirm" in asked.text.replace("confirmation", "")) and assent(last.text):
        reason = "the simulated user agreed and left at once, before the agent could act"
        return _users(misstep, last, "user_left_early", reason)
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
    for turn in talk.turns:
        if turn.event > since and (sentence := _refuses(turn, misstep.needed)):
            reason = f"the agent said {brief(sentence, 140)}; the task needs {wanted}"
            return replace(misstep, event=turn.event, kind="wrong_refusal", reason=reason)
    return None


def _stop(misstep: Misstep, wanted: str, talk: Talk) -> Misstep:
    """The agent's last act: its closing words, or a call such as a hand-off just before them."""
    evidence = talk.evidence
    last = max((turn.event for turn in talk.turns if turn.actor == "agent"), default=misstep.event)
    final = max((n for n, call in evidence.calls.items() if call.actor == "agent"), default=-1)
    call = evidence.calls.get(final)
    heard = any(t.actor == "user" and final < t.event < last for t in talk.turns)
    spare = evidence.route is not None and final in evidence.route.pairing.extra
    in_prose = call and any(isinstance(v, str) and v.count(" ") > 3 for v in call.args.values())
    if call and spare and in_prose and call.error is None and not (call.changes or heard):
        last, ending = final, f"ended with {call.tool},"
    else:
        last, ending = max(last, final), "stopped"
    moves = evidence.route.walk.moves if evidence.route else []
    is_users = not evidence.task.solo and any(
        move.step.tool == misstep.needed and move.step.actor == "user" for move in moves
    )
    reason = (
        f"the agent {ending} without {'having the user call' if is_users else 'calling'} {wanted}"
    )
    return replace(misstep, event=last, kind="early_stop", reason=reason)


def as_false_claim(misstep: Misstep, evidence: Evidence) -> Misstep:
    """An omission is worse for being reported as done, by an agent that had just done nothing."""
    events, spec = evidence.episode.events, evidence.tools.get(misstep.needed)
    said = events[misstep.event] if events else None
    if not (isinstance(said, Message) and said.actor == "agent" and spec and spec.writes):
        return misstep
    lately = takewhile(lambda event: event.actor == "agent", reversed(events[: misstep.event]))
    if any(isinstance(e, Call) and e.changes and e.tool == spec.name for e in lately):
        return misstep
    for claim in work_claims(said.text):
        if claim.kind == "done" and names_deed(plain(said.text), spec.name):
            reason = f"the agent said {brief(claim.clause, 80)}, but {misstep.reason}"
            return replace(misstep, category="state", kind="false_claim", reason=reason)
    return misstep
