"""The smallest change to an episode that would undo a suspect step."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from misstep.agents.reference import statements
from misstep.core.expressions import names_in
from misstep.core.faults import is_lasting
from misstep.core.interpreter import Move
from misstep.core.records import Actor, Call, Event, Message, Misstep
from misstep.core.rules import Confirm
from misstep.core.values import JsonObject, call_text, counted
from misstep.diagnosis.calls import attempts
from misstep.diagnosis.replay import Edit
from misstep.grading.calls import is_unbound, is_write
from misstep.grading.evidence import Evidence

# Kinds by what mends them. Any other is mended only if its suspect names the call that was due.
OMISSIONS = frozenset(
    {"missing_call", "early_stop", "wrong_refusal", "false_claim", "user_left_early"}
    | {"user_declined", "answered_from_memory", "unparsed_call"}
)
_SURPLUS = frozenset(
    {"unwanted_write", "repeated_write", "extra_call", "redundant_related", "redundant_unrelated"}
    | {"forbidden_call", "too_many_calls", "policy_violation", "unknown_tool", "wrong_state"}
)
_ENDINGS = frozenset(
    {"loop", "step_limit", "time_limit", "context_limit", "agent_error", "cut_off"}
    | {"gave_up_early", "blind_retry", "false_success"}
)
_UNHEEDED = frozenset({"blind_trust", "ignored_error", "fabricated_value"})
_WHOLE = 10**6  # a length at which no argument is cut short


class Repair(NamedTuple):
    edit: Edit
    text: str  # as in "with {text}, the episode passes"
    due: JsonObject | None = None  # what should have stood at the step


def repair_for(suspect: Misstep, others: Sequence[Misstep], evidence: Evidence) -> Repair | None:
    at, kind = suspect.event, suspect.kind
    if at >= len(evidence.episode.events):
        return None
    if kind in OMISSIONS or kind == "leftover_resource":
        return _insertion(at, others, evidence)
    if kind in ("wrong_order", "premature_write"):
        return _postponement(suspect, evidence)
    if kind == "unconfirmed_call":
        asked = _consent(evidence.calls[at])
        edit = Edit({at: [*asked, evidence.calls[at]]})
        return Repair(edit, "the user's consent asked first", _due(asked))
    if kind in _UNHEEDED:
        return _second_look(at, evidence)
    # A check may name a call, while only the plan's suspect for the same call knows what was due.
    twins = (s for s in (suspect, *others) if s.repair and _call_of(s) == _call_of(suspect))
    twin = next(twins, None)
    if twin and twin.kind not in OMISSIONS and _call_of(twin) in evidence.calls:
        return _replacement(twin, at, evidence)
    if kind in _SURPLUS and at in evidence.calls:
        return Repair(Edit({at: []}), f"step {at} left out")
    if kind in _ENDINGS:
        return _takeover(at, evidence)
    return _restatement(at, evidence) if suspect.category == "answer" else None


def _call_of(suspect: Misstep) -> int:
    """The call that carried a misstep out, which follows it if the misstep is a message."""
    return max([suspect.event, *(note.event for note in suspect.evidence)])


def new_call(tool: str, args: JsonObject, actor: Actor, evidence: Evidence) -> Call:
    writes = tool in evidence.tools and evidence.tools[tool].writes
    return Call(actor=actor, tool=tool, args=args, result=None, error=None, writes=writes)


def made_by(moves: Iterable[Move], evidence: Evidence) -> list[Event]:
    """The reference's calls, each after the consent that the task's rules ask for."""
    rules = evidence.task.expect.get("rules", ())
    governed = {tool for rule in rules if isinstance(rule, Confirm) for tool in rule.tools}
    steps: list[Event] = []
    for move in moves:
        actor = "agent" if evidence.task.solo else move.step.actor
        call = new_call(move.step.tool, move.args, actor, evidence)
        steps += [*(_consent(call) if call.tool in governed else ()), call]
    return steps


def _consent(call: Call) -> list[Message]:
    question = f"Shall I go ahead with this? {call_text(call.tool, call.args, _WHOLE)}"
    return [Message(actor="agent", text=question), Message(actor="user", text="Yes.")]


def remaining(before: int, evidence: Evidence) -> list[Move]:
    """The reference's moves that the agent had not made by then."""
    if (route := evidence.route) is None:
        return []
    exact = route.pairing.exact
    return [
        move
        for number, move in enumerate(route.walk.moves)
        if exact.get(number, before) >= before and not (move.response and move.response.fault)
    ]


def _due(steps: Sequence[Event]) -> JsonObject | None:
    match steps:
        case [Call(actor="agent") as call, *_]:
            return {"tool": call.tool, "args": call.args}
        case [Message() as message, *_]:
            return {"say": message.text}
    return None


def _number_of(suspect: Misstep, evidence: Evidence) -> int | None:
    """The move that the suspect names as due. Two moves can be equal, so this goes by identity."""
    due = suspect.repair["args"] if suspect.repair else None
    return next((n for n, move in enumerate(evidence.moves) if move.args is due), None)


def _dependants(numbers: Iterable[int | None], evidence: Evidence) -> dict[int, list[Event]]:
    """Later calls, with the arguments that they take from these moves' results put right."""
    near = evidence.route.pairing.near if evidence.route else {}
    mended, steps = set(numbers), dict[int, list[Event]]()
    for number, move in enumerate(evidence.moves):
        if not move.needs.isdisjoint(mended):
            mended.add(number)
            if (index := near.get(number)) is not None:
                call, written = evidence.calls[index], move.step.args or {}
                bound = {n: move.args[n] for n, value in written.items() if any(names_in(value))}
                steps[index] = [new_call(call.tool, call.args | bound, call.actor, evidence)]
    return steps


def _replacement(suspect: Misstep, at: int, evidence: Evidence) -> Repair:
    assert suspect.repair is not None
    index, number = _call_of(suspect), _number_of(suspect, evidence)
    tool, args = suspect.repair["tool"], suspect.repair["args"]
    if number is None:
        steps: list[Event] = [new_call(tool, args, evidence.calls[index].actor, evidence)]
    else:
        steps = made_by([evidence.moves[number]], evidence)
    text = f"step {index} changed to {call_text(tool, args)}"
    edit = Edit({**_dependants([number], evidence), index: steps})
    return Repair(edit, text, suspect.repair if index == at else None)


def _insertion(at: int, others: Sequence[Misstep], evidence: Evidence) -> Repair | None:
    """Where the agent did no more, all that was left; elsewhere, the calls due at this step."""
    events = evidence.episode.events
    # An error, or a hand-off that answers in plain text, does not carry the work on.
    stopped = not any(n >= at and (c.changes or not c.plain) for n, c in evidence.calls.items())
    omitted = (s for s in others if s.kind in OMISSIONS and (stopped or s.event == at))
    numbers = sorted({n for s in omitted if (n := _number_of(s, evidence)) is not None})
    moves = [evidence.moves[number] for number in numbers]
    if stopped:
        moves = _needed(remaining(len(events), evidence), evidence)
    if not moves or any(map(is_unbound, moves)):
        return None
    steps, there = made_by(moves, evidence), events[at]
    script = [there, *steps] if there.actor == "user" else [*steps, there]
    first = call_text(moves[0].step.tool, moves[0].args)
    text = first + (f" and {counted(len(moves) - 1, 'more call')}" if moves[1:] else "")
    edit = Edit({**_dependants(numbers, evidence), at: script}, stopped)
    return Repair(edit, f"{text} made at step {at}", None if there.actor == "user" else _due(steps))


def _needed(moves: list[Move], evidence: Evidence) -> list[Move]:
    """Where only the state is checked, the reference's look-ups can be done without."""
    writes = [move for move in moves if is_write(move, evidence)]
    only_state = evidence.task.match == "effects" and evidence.task.expect.keys() <= {"says"}
    return writes if only_state and writes and not evidence.task.solo else moves


def _postponement(suspect: Misstep, evidence: Evidence) -> Repair | None:
    """Make first whatever the plan puts before this call."""
    if (route := evidence.route) is None:
        return None
    at, paired, moves = suspect.event, attempts(route), route.walk.moves
    own = next((number for number, index in paired.items() if index == at), 0)
    early = [n for n in range(own) if paired.get(n, at + 1) > at]
    # A write that was never tried is a second error, unless this call is what locked it out.
    locks_out = suspect.kind == "premature_write"
    overtaken = [n for n in early if n in paired or (locks_out and is_write(moves[n], evidence))]
    early = overtaken or [n for n in early if is_write(moves[n], evidence)] or early
    if not early:
        return None
    steps = made_by((moves[number] for number in early), evidence)
    script: dict[int, Sequence[Event]] = {paired[n]: [] for n in early if n in paired}
    script[at] = [*steps, evidence.calls[at]]
    return Repair(Edit(script), f"{moves[early[0]].step.tool} called first", _due(steps))


def _second_look(at: int, evidence: Evidence) -> Repair | None:
    """Make again the call that a passing fault spoilt, and let its result reach what follows."""
    spoilt = [(n, call) for n, call in evidence.calls.items() if n < at and call.fault]
    if not spoilt or is_lasting(spoilt[-1][1]):
        return _takeover(at, evidence)
    index, call = spoilt[-1]
    again = new_call(call.tool, call.args, call.actor, evidence)
    numbers = [n for n, move in enumerate(evidence.moves) if move.step.tool == call.tool]
    steps = _dependants(numbers, evidence)
    steps[index] = [call, again]
    return Repair(Edit(steps), f"{call.tool} called again first", _due([again]))


def _takeover(at: int, evidence: Evidence) -> Repair | None:
    """The step ended the useful part of the episode, so there is no rest to replay."""
    moves = remaining(at, evidence)
    if evidence.route is None or any(map(is_unbound, moves)):
        return None
    steps = made_by(moves, evidence)
    script: dict[int, Sequence[Event]] = dict.fromkeys(range(at, len(evidence.episode.events)), ())
    edit = Edit({**script, at: steps}, finishes=True)
    return Repair(edit, f"the reference's remaining calls made from step {at}", _due(steps))


def expected_words(evidence: Evidence) -> str:
    return "\n".join(statements(evidence.task.expect))


def _restatement(at: int, evidence: Evidence) -> Repair | None:
    message, words = evidence.episode.events[at], expected_words(evidence)
    if not words:
        return None
    said = Message(actor="agent", text=words)
    if not (isinstance(message, Message) and message.actor == "agent"):
        return Repair(Edit({at: [message, said]}), "the expected words added")
    steps = [replace(message, text=words)] if "answer" in evidence.task.expect else [message, said]
    return Repair(Edit({at: steps}), f"the expected words said at step {at}", {"say": words})
