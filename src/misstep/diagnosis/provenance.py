"""Tracing a wrong argument back to where it entered the episode."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from misstep.core.faults import is_corrupt
from misstep.core.leaves import leaves, scalars
from misstep.core.records import Call, Misstep, Note
from misstep.core.values import Json, brief, call_text, encode, shorten
from misstep.core.wording import names_deed
from misstep.diagnosis.calls import by_agent
from misstep.diagnosis.mentions import Portrait, Talk, Turn, by_user, hits, holds, is_telling, plain
from misstep.grading.calls import is_write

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
    for_wrong = hits(text, wrong.traits - right.traits)
    if hits(text, right.traits - wrong.traits):
        return "both" if for_wrong else "right"
    if not for_wrong:
        return None
    fit = hits(text, wrong.traits)
    return "wrong" if all(hits(text, rival) < fit for rival in wrong.rivals) else "both"


def _from_a_message(misstep: Misstep, slip: Slip, talk: Talk) -> Misstep | None:
    """The misstep, moved to the message that brought the wrong value in, if one did."""
    wrong, right = talk.portrait(slip.wrong), talk.portrait(slip.right)
    origin = _settled_since(misstep.event, wrong, right, talk)
    if origin is None:
        return None
    trail = (Note(misstep.event, f"carried out here: {misstep.reason}"),)
    moved = replace(misstep, event=origin.event, evidence=trail)
    need = "none" if slip.right is None else _described(slip.right, right, wrong)
    choice = f"{_described(slip.wrong, wrong, right)} for {slip.name}; the task needs {need}"
    if origin.actor == "user":
        return _users_choice(moved, origin, choice, wrong, right, talk)
    repeats_the_brief = _stance(talk.scenario or "", wrong, right) == "wrong"
    is_proposal = names_deed(origin.text, talk.evidence.calls[misstep.event].tool)
    if slip.right is None or repeats_the_brief or not is_proposal:
        return None
    return replace(moved, kind="misstated_value", reason=f"the agent proposed {choice}")


def _settled_since(call: int, wrong: Portrait, right: Portrait, talk: Talk) -> Turn | None:
    """The turn since which the conversation has spoken for the wrong value alone."""
    origin = None
    earlier = [turn for turn in reversed(talk.turns) if turn.event < call]
    for distance, turn in enumerate(earlier):
        stance = _stance(turn.text, wrong, right)
        if stance in ("right", "both") or (distance >= RECENT and not origin):
            break
        if stance == "wrong":
            origin = turn
    return origin


def _users_choice(
    moved: Misstep, said: Turn, choice: str, wrong: Portrait, right: Portrait, talk: Talk
) -> Misstep | None:
    """A user who asks for what their brief names is in role: the agent may have had to refuse."""
    if talk.scenario is None or not right.traits:
        return None
    used = frozenset(trait for trait in wrong.traits - right.traits if holds(said.text, trait))
    best_rival = max(hits(talk.scenario, rival) for rival in (*wrong.rivals, right.traits))
    if hits(talk.scenario, used) == len(used) or hits(talk.scenario, wrong.traits) > best_rival:
        return None
    before = [turn.text for turn in talk.turns if turn.event < moved.event][-1:]
    if not any(hits(text, right.traits - wrong.traits) for text in (talk.scenario, *before)):
        return None  # the right choice was never before the user
    if hits(talk.scenario, right.traits - wrong.traits):
        kind, how = "user_contradicted", "against its scenario"
    else:
        kind, how = "user_improvised", "with nothing in its scenario to go by"
    return by_user(moved, said, kind, f"the simulated user, {how}, chose {choice}")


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
    if source in calls and _is_from_a_fault(slip.wrong, calls[source]):
        return _trusted(misstep, slip, source, talk)
    origin, right = Note(source, f"{shown} first appears here"), brief(slip.right, 60)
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


def _trusted(misstep: Misstep, slip: Slip, source: int, talk: Talk) -> Misstep:
    """The first call that used a value from a corrupt result."""
    calls, shown = talk.evidence.calls, brief(slip.wrong, 60)
    first = next(n for n, call in calls.items() if n > source and slip.wrong in scalars(call.args))
    reason = f"{calls[first].tool} was given {shown}, from a corrupt result of {calls[source].tool}"
    trail = (Note(source, f"{shown} first appears here"),)
    return replace(by_agent(first, "error_handling", "blind_trust", reason), evidence=trail)


def with_unread_source(misstep: Misstep, omissions: Sequence[Misstep], talk: Talk) -> Misstep:
    """Note a value of the calls that were due, if only a look-up that was never made shows it."""
    evidence = talk.evidence
    due = [suspect.repair.get("args") for suspect in (misstep, *omissions) if suspect.repair]
    made = evidence.route.pairing.exact if evidence.route else {}
    for number, move in enumerate(evidence.moves):
        if number in made or move.response is None or is_write(move, evidence):
            continue
        for value in sorted(scalars(due) & scalars(move.response.value), key=str):
            if is_telling(value) and _first_seen(value, misstep.event, talk) is None:
                source = call_text(move.step.tool, move.args)
                text = f"the agent had not seen {brief(value, 60)}, which {source} would have shown"
                return replace(misstep, evidence=(*misstep.evidence, Note(misstep.event, text)))
    return misstep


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
    is_code = (
        isinstance(value, str) and value.isalnum() and not (value.isalpha() or value.isdigit())
    )
    could_ask = talk.is_dialogue or evidence.task.user is not None
    is_all_in_view = evidence.kind == "forkable" and bool(evidence.start)
    if not (is_code and is_telling(value) and is_all_in_view) or could_ask:
        return False
    responses = (move.response for move in evidence.moves)
    shown = [response.text for response in responses if response and not response.changes]
    sources = (talk.instructions, shown, list(evidence.tools.values()), evidence.start)
    return all(value.encode() not in encode(source) for source in sources)
