"""Tracing a wrong argument back to where it entered the episode."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec.structs import replace

from misstep.core.leaves import leaves
from misstep.core.records import Call, Misstep, Note
from misstep.core.values import Json, brief, encode, shorten
from misstep.core.wording import names_deed
from misstep.diagnosis.mentions import Portrait, Talk, Turn, hits, holds, is_telling, plain

RECENT = 4  # turns before a call, within which its values are settled

Stance = Literal["wrong", "right", "both"] | None


class Slip(NamedTuple):
    """A value that was given where another, or none, was needed."""

    name: str
    wrong: Json
    right: Json


def traced(misstep: Misstep, talk: Talk) -> Misstep:
    """The misstep of a call with a wrong argument, moved to its origin if that lies earlier."""
    call = talk.evidence.calls.get(misstep.event)
    if not (call and misstep.repair and misstep.kind in ("wrong_value", "unexpected_argument")):
        return misstep
    name = misstep.subject.partition(".")[2]
    slips = sorted(_slips(call, misstep.repair["args"]), key=lambda slip: slip.name != name)
    if not slips:
        return _dropped(misstep, call.args.get(name), misstep.repair["args"].get(name), talk)
    if talk.is_dialogue:
        moved = filter(None, (_from_a_message(misstep, slip, talk) for slip in slips))
        if found := min(moved, key=lambda found: found.event, default=None):
            return found
    return _from_elsewhere(misstep, slips[0], talk) if slips[0].name == name else misstep


def _slips(call: Call, wanted: Json) -> Iterator[Slip]:
    for name, given in call.args.items():
        if name in wanted and given != wanted[name]:
            ours, theirs = ([leaf for _, leaf in leaves(side)] for side in (given, wanted[name]))
            needed = iter([leaf for leaf in theirs if leaf not in ours])
            yield from (Slip(name, leaf, next(needed, None)) for leaf in ours if leaf not in theirs)


def _dropped(misstep: Misstep, given: Json, wanted: Json, talk: Talk) -> Misstep:
    """A list that lacks an item which the agent had met."""
    if not (isinstance(given, list) and isinstance(wanted, list)):
        return misstep
    for item in (item for item in wanted if item not in given):
        if (seen := _first_seen(item, misstep.event, talk)) is not None:
            note = Note(seen, f"{brief(item)} appears here, and was left out")
            return replace(misstep, kind="forgotten_value", evidence=(note,))
    return misstep


def _stance(text: str, wrong: Portrait, right: Portrait) -> Stance:
    """Which of two values a message speaks for. One that fits a rival as well picks neither."""
    against, towards = (
        hits(text, wrong.traits - right.traits),
        hits(text, right.traits - wrong.traits),
    )
    if towards or not against:
        return ("both" if against else "right") if towards else None
    fit = hits(text, wrong.traits)
    return "wrong" if all(hits(text, rival) < fit for rival in wrong.rivals) else "both"


def _from_a_message(misstep: Misstep, slip: Slip, talk: Talk) -> Misstep | None:
    """The turn since which the conversation has settled on the wrong value."""
    wrong, right = talk.portrait(slip.wrong), talk.portrait(slip.right)
    origin: Turn | None = None
    earlier = [turn for turn in reversed(talk.turns) if turn.event < misstep.event]
    for distance, turn in enumerate(earlier if wrong.traits else ()):
        stance = _stance(turn.text, wrong, right)
        if stance in ("right", "both") or (distance >= RECENT and not origin):
            break
        origin = turn if stance else origin
    if origin is None:
        return None
    trail = (Note(misstep.event, f"carried out here: {misstep.reason}"),)
    moved = replace(misstep, event=origin.event, evidence=trail)
    need = "none" if slip.right is None else _described(slip.right, right, wrong)
    choice = f"{_described(slip.wrong, wrong, right)} for {slip.name}; the task needs {need}"
    if origin.actor == "agent":
        deed = misstep.subject.partition(".")[0]
        if (
            slip.right is None
            or _asked_for(wrong, right, talk)
            or not names_deed(origin.text, deed)
        ):
            return None
        return replace(moved, kind="misstated_value", reason=f"the agent put forward {choice}")
    return _users_choice(moved, choice, wrong, right, talk)


def _asked_for(wrong: Portrait, right: Portrait, talk: Talk) -> bool:
    """Whether the agent only repeated what the user's brief names."""
    return talk.scenario is not None and _stance(talk.scenario, wrong, right) == "wrong"


def _users_choice(
    moved: Misstep, choice: str, wrong: Portrait, right: Portrait, talk: Talk
) -> Misstep | None:
    """A user who asks for what their brief names is in role: the agent may have had to refuse."""
    if talk.scenario is None or not right.traits:
        return None
    said = next(turn.text for turn in talk.turns if turn.event == moved.event)
    used = frozenset(trait for trait in wrong.traits - right.traits if holds(said, trait))
    if hits(talk.scenario, used) == len(used) or hits(talk.scenario, wrong.traits) > max(
        (hits(talk.scenario, rival) for rival in (*wrong.rivals, right.traits)), default=0
    ):
        return None
    before = [turn.text for turn in talk.turns if turn.event < moved.event][-1:]
    if not any(hits(text, right.traits - wrong.traits) for text in (talk.scenario, *before)):
        return None  # the right choice was never before the user
    if hits(talk.scenario, right.traits - wrong.traits):
        kind, how = "user_contradicted", "against its scenario"
    else:
        kind, how = "user_improvised", "with nothing in its scenario to go by"
    reason = f"the simulated user, {how}, chose {choice}"
    return replace(moved, blame="user", category="interaction", kind=kind, reason=reason)


def _described(value: Json, own: Portrait, other: Portrait) -> str:
    traits = sorted(t for t in own.traits - other.traits - {plain(value)} if not t.isdigit())
    return brief(value, 60) + (f" ({shorten(', '.join(traits), 60)})" if traits else "")


def _from_elsewhere(misstep: Misstep, slip: Slip, talk: Talk) -> Misstep:
    """The call is the misstep. Say where its value came from."""
    if not is_telling(slip.wrong):
        return misstep
    calls, shown = talk.evidence.calls, brief(slip.wrong, 60)
    source, truth = (_first_seen(value, misstep.event, talk) for value in (slip.wrong, slip.right))
    if source is None:
        if truth is None and _is_unknowable(slip.right, talk):
            reason = f"{misstep.reason}, which is not in the prompt, the instructions or the state"
            return replace(misstep, blame="task", kind="missing_information", reason=reason)
        note = Note(misstep.event, f"{shown} is in no earlier result, and the user never said it")
        return replace(misstep, evidence=(note,))
    trail = [Note(source, f"{shown} first appears here")]
    if truth is None:
        return replace(misstep, evidence=tuple(trail))
    trail.append(Note(truth, f"the right value, {brief(slip.right, 60)}, appears here"))
    if source == truth:
        kind = "misread_result" if source in calls else misstep.kind
    else:
        is_stale = source < truth and source not in calls and truth not in calls
        kind = "drift" if is_stale else "confused_value"
    return replace(misstep, kind=kind, evidence=tuple(trail))


def _first_seen(value: Json, before: int, talk: Talk) -> int | None:
    """The first result or turn of the user's that holds the value."""
    if not is_telling(value):
        return None
    word, written = plain(value), str(value)
    said = (t.event for t in talk.turns if t.actor == "user" and holds(t.text, word))
    shown = (
        index
        for index, call in talk.evidence.calls.items()
        if index < before and call.error is None and written in (call.result or "")
        if holds(call.result or "", written)
    )
    first = min(next(said, before), next(shown, before))
    return first if first < before else None


def _is_unknowable(value: Json, talk: Talk) -> bool:
    """A code that nothing in the task holds. Words and numbers could be worked out."""
    evidence = talk.evidence
    if not (isinstance(value, str) and value.isalnum() and is_telling(value)) or value.isalpha():
        return False
    if value.isdigit() or talk.is_dialogue or evidence.task.user or not evidence.start:
        return False
    moves = evidence.route.walk.moves if evidence.route else []
    told = [move.response.text for move in moves if move.response and not move.response.changes]
    sources = (talk.instructions, told, list(evidence.tools.values()), evidence.start)
    return evidence.kind == "forkable" and all(value.encode() not in encode(s) for s in sources)
