"""Testing candidates: repair one step on a fork, replay the rest, and grade the result."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from misstep.agents.reference import expected_statements
from misstep.core.compare import state_differences
from misstep.core.faults import is_lasting
from misstep.core.records import Actor, Call, Event, Message, Misstep, calls_in
from misstep.core.values import Json, JsonObject, counted, format_call, shorten
from misstep.diagnosis.calls import agent_misstep, attempted_calls, left_no_trace, premature_write
from misstep.diagnosis.candidates import TEXT_CHECKS, Failures
from misstep.diagnosis.replay import (
    EpisodeEdit,
    ReplayResult,
    grade_replay,
    replay_edit,
    replay_route,
    with_final_message,
)
from misstep.episodes.suite import Suite
from misstep.grading.alignment import has_unknown_arguments, is_write, later_calls
from misstep.grading.context import CheckContext, Failure, Route
from misstep.grading.result_values import missing_values, revealed_values
from misstep.grading.rules import ConfirmRule
from misstep.plans.expressions import names_in
from misstep.plans.interpreter import PlannedCall
from misstep.text.answers import answer_cells

MAX_REPAIRS = 3  # repairs of suspects for one episode, and as many of hunches

_NEEDLESS = ("unwanted_write", "repeated_write", "wrong_order")

# Kinds by what mends them. Any other is mended only if its suspect names the call that was due.
_OMISSION_KINDS = frozenset(
    {"missing_call", "early_stop", "wrong_refusal", "false_claim", "user_left_early"}
    | {"user_declined", "answered_from_memory", "unparsed_call"}
)
_EXTRA_CALL_KINDS = frozenset(
    {"unwanted_write", "repeated_write", "extra_call", "redundant_related", "redundant_unrelated"}
    | {"forbidden_call", "too_many_calls", "policy_violation", "unknown_tool", "wrong_state"}
)
_ENDING_KINDS = frozenset(
    {"loop", "step_limit", "time_limit", "context_limit", "agent_error", "cut_off"}
    | {"gave_up_early", "blind_retry", "false_success"}
)
_IGNORED_FAULT_KINDS = frozenset({"blind_trust", "ignored_error", "fabricated_value"})
_NO_TRUNCATION = 10**6  # a length at which no argument is cut short


def as_likely(suspect: Misstep, why: str) -> Misstep:
    return replace(suspect, certainty="likely", proof=why, repair=None)


class Repair(NamedTuple):
    edit: EpisodeEdit
    text: str  # as in "with {text}, the episode passes"
    due: JsonObject | None = None  # what should have stood at the step


class RepairTester:
    """The repairs tried on one episode."""

    def __init__(self, failures: Failures, suite: Suite, evidence: CheckContext) -> None:
        self.failures, self.suite, self.evidence = failures, suite, evidence
        self._left: dict[str, dict[str, Failure]] = {}  # what each repair left failing

    async def best_of(self, suspects: Sequence[Misstep]) -> Misstep:
        """The first suspect whose repair alone is enough; else the first of all, as likely."""
        first = await self.test(suspects[0], suspects)
        if first.certainty == "confirmed" or not _may_be_harmless(first):
            return first
        for suspect in suspects[1:]:
            if len(self._left) >= MAX_REPAIRS:
                break
            if (found := await self.test(suspect, suspects)).certainty == "confirmed":
                return found
        return first

    async def first_confirmed(self, hunches: Sequence[Misstep]) -> Misstep | None:
        for hunch in hunches[:MAX_REPAIRS]:
            if (found := await self.test(hunch, hunches)).certainty == "confirmed":
                return found
        return None

    async def test(self, suspect: Misstep, others: Sequence[Misstep]) -> Misstep:
        if (repair := _repair_for(suspect, others, self.evidence)) is None:
            return as_likely(suspect, "there is no repair to try for this step")
        if (key := f"{repair.text} {list(repair.edit.steps)}") not in self._left:
            self._left[key] = await self._left_after(repair)
        if left := self._left[key]:
            name, failure = next(iter(left.items()))
            why = f"with {repair.text}, it still fails {name}: {shorten(failure.reason, 160)}"
            return as_likely(suspect, why)
        proof = f"with {repair.text}, the episode passes on replay"
        return replace(suspect, certainty="confirmed", proof=proof, repair=repair.due)

    async def _left_after(self, repair: Repair) -> dict[str, Failure]:
        """No model is asked, so the closing words follow from the results by rule."""
        evidence, finishes = self.evidence, repair.edit.finishes
        replayed = await replay_edit(repair.edit, self.suite, evidence)
        in_words = not self.failures.keys().isdisjoint(TEXT_CHECKS)
        if finishes or (in_words and _reveals_answer(replayed, evidence)):
            instead = "answer" in evidence.task.expect
            replayed = with_final_message(replayed, _expected_text(evidence), instead)
        return await grade_replay(replayed, finishes, self.suite, evidence)


def _may_be_harmless(suspect: Misstep) -> bool:
    """Any other suspect stays the cause even where a later step could have made up for it."""
    is_surplus = suspect.category == "tool_selection" and suspect.kind != "wrong_tool"
    return suspect.blame == "agent" and (
        is_surplus or suspect.kind in (*_OMISSION_KINDS, "repeated_write")
    )


def _reveals_answer(replayed: ReplayResult, evidence: CheckContext) -> bool:
    """Whether the results now hold what the agent was to say, and did not before."""
    expect = evidence.task.expect
    wanted = [*expect.get("says", ()), *answer_cells(expect.get("answer"))]
    old = {call.result: call for call in evidence.calls.values()}
    new = [call for _, call in calls_in(replayed.events) if call.result not in old]

    def lacking(calls: Iterable[Call]) -> list[Json]:
        return missing_values(
            wanted, [value for call in calls for value in revealed_values(call)], "answer" in expect
        )

    still = lacking(new)
    return len(still) < len(wanted) and any(item not in still for item in lacking(old.values()))


class PointOfNoReturn(NamedTuple):
    event: int
    blocked: Call | None  # the reference's call that fails after it, if one does


async def point_of_no_return(
    checks: Collection[str], suite: Suite, evidence: CheckContext
) -> PointOfNoReturn | None:
    """`checks` are the failed ones that concern the state. It takes 1 + log₂(writes) replays."""
    writes = _off_route_writes(evidence)
    low, high, found = 0, len(writes), None
    probe = high - 1  # most often the task can still be finished after the last write
    while low < high:
        if lockout := await _is_irreversible(writes[probe], checks, suite, evidence):
            high, found = probe, lockout
        else:
            low = probe + 1
        probe = (low + high) // 2
    return found


def _off_route_writes(evidence: CheckContext) -> list[int]:
    """The lasting writes, from the first that is not the reference's next."""
    route = evidence.route
    if route is None or route.state is None or any(map(has_unknown_arguments, route.walk.moves)):
        return []
    due = [n for n, move in enumerate(route.walk.moves) if is_write(move, evidence)]
    writes = [index for index, call in evidence.calls.items() if call.changes]
    while due and writes and route.pairing.exact.get(due[0]) == writes[0]:
        del due[0], writes[0]
    return [index for index in writes if not left_no_trace(index, evidence)]


async def _is_irreversible(
    index: int, checks: Collection[str], suite: Suite, evidence: CheckContext
) -> PointOfNoReturn | None:
    assert evidence.route is not None
    moves = [move for move in _remaining_calls(index + 1, evidence) if is_write(move, evidence)]
    script: dict[int, Sequence[Event]] = {
        later: () for later in evidence.calls if later > index or left_no_trace(later, evidence)
    }
    script[len(evidence.episode.events)] = _reference_events(moves, evidence)
    replayed = await replay_edit(EpisodeEdit(script), suite, evidence)
    route = await replay_route(replayed, evidence)
    if not any(state_differences(route.state, replayed.final, evidence.compare)):
        return None
    # Where `calls` compares the states, that settles it. Other checks may allow other states.
    if "calls" not in checks and not any(
        name in checks for name in await grade_replay(replayed, True, suite, evidence)
    ):
        return None
    return PointOfNoReturn(index, next((call for call in replayed.made if call.error), None))


def reorder_candidates(
    lockout: PointOfNoReturn | None, suspects: list[Misstep], evidence: CheckContext
) -> list[Misstep]:
    """The suspects, with a write that came too early among them, and the harmless ones last."""
    route = evidence.route
    if route is None or route.state is None:
        return suspects
    early = _premature_write(lockout, route, evidence) if lockout else None
    if early:
        rest = [s for s in suspects if s.kind != "wrong_order" or s.event < early.event]
        place = sum(s.event < early.event or s.kind == early.kind for s in rest)
        suspects = [*rest[:place], early, *rest[place:]]
    limit = lockout.event if lockout else len(evidence.episode.events)

    def could_be_made_good(suspect: Misstep) -> bool:
        call = evidence.calls.get(suspect.event)
        was_refused = call is not None and call.error is not None
        is_needless = suspect.kind in _NEEDLESS and suspect.blame == "agent" and not was_refused
        return is_needless and suspect.event < limit and suspect is not early

    return sorted(suspects, key=could_be_made_good)


def _premature_write(
    lockout: PointOfNoReturn, route: Route, evidence: CheckContext
) -> Misstep | None:
    """A write that the task calls for, made too early."""
    numbers = {index: number for number, index in route.pairing.exact.items()}
    if lockout.event not in numbers:
        return None
    if lockout.blocked:
        return premature_write(lockout.event, lockout.blocked, evidence)
    call, moves = evidence.calls[lockout.event], route.walk.moves
    # A write that should follow this one may have come first, and found nothing to act on.
    for later in sorted(later_calls(moves, numbers[lockout.event])):
        index = route.pairing.exact.get(later, lockout.event)
        idle = evidence.calls[index]
        if index < lockout.event and not idle.changes and is_write(moves[later], evidence):
            reason = f"{idle.tool} changed nothing, because it was called before {call.tool}"
            return agent_misstep(index, "planning", "wrong_order", reason, idle.tool)
    text = format_call(call.tool, call.args)
    reason = f"{text} came too early: in this order the writes leave another state"
    return agent_misstep(lockout.event, "planning", "wrong_order", reason, call.tool)


def _repair_for(
    suspect: Misstep, others: Sequence[Misstep], evidence: CheckContext
) -> Repair | None:
    at, kind = suspect.event, suspect.kind
    if at >= len(evidence.episode.events):
        return None
    if kind in _OMISSION_KINDS or kind == "leftover_resource":
        return _insertion(at, others, evidence)
    if kind in ("wrong_order", "premature_write"):
        return _postponement(suspect, evidence)
    if kind == "unconfirmed_call":
        asked = _consent_exchange(evidence.calls[at])
        edit = EpisodeEdit({at: [*asked, evidence.calls[at]]})
        return Repair(edit, "the user's consent asked first", _stored_repair(asked))
    if kind in _IGNORED_FAULT_KINDS:
        return _repeat_faulted_call(at, evidence)
    # A check may name a call, while only the plan's suspect for the same call knows what was due.
    twins = (s for s in (suspect, *others) if s.repair and _call_of(s) == _call_of(suspect))
    twin = next(twins, None)
    if twin and twin.kind not in _OMISSION_KINDS and _call_of(twin) in evidence.calls:
        return _replacement(twin, at, evidence)
    if kind in _EXTRA_CALL_KINDS and at in evidence.calls:
        return Repair(EpisodeEdit({at: []}), f"step {at} left out")
    if kind in _ENDING_KINDS:
        return _finish_with_reference(at, evidence)
    return _restatement(at, evidence) if suspect.category == "answer" else None


def _call_of(suspect: Misstep) -> int:
    """The call that carried a misstep out, which follows it if the misstep is a message."""
    return max([suspect.event, *(note.event for note in suspect.evidence)])


def new_call(tool: str, args: JsonObject, actor: Actor, evidence: CheckContext) -> Call:
    writes = tool in evidence.tools and evidence.tools[tool].writes
    return Call(actor=actor, tool=tool, args=args, result=None, error=None, writes=writes)


def _reference_events(moves: Iterable[PlannedCall], evidence: CheckContext) -> list[Event]:
    """The reference's calls, each after the consent that the task's rules ask for."""
    rules = evidence.task.expect.get("rules", ())
    governed = {tool for rule in rules if isinstance(rule, ConfirmRule) for tool in rule.tools}
    steps: list[Event] = []
    for move in moves:
        actor = "agent" if evidence.task.solo else move.step.actor
        call = new_call(move.step.tool, move.args, actor, evidence)
        steps += [*(_consent_exchange(call) if call.tool in governed else ()), call]
    return steps


def _consent_exchange(call: Call) -> list[Message]:
    question = f"Shall I go ahead with this? {format_call(call.tool, call.args, _NO_TRUNCATION)}"
    return [Message(actor="agent", text=question), Message(actor="user", text="Yes.")]


def _remaining_calls(before: int, evidence: CheckContext) -> list[PlannedCall]:
    """The reference's moves that the agent had not made by then."""
    if (route := evidence.route) is None:
        return []
    exact = route.pairing.exact
    return [
        move
        for number, move in enumerate(route.walk.moves)
        if exact.get(number, before) >= before and not (move.response and move.response.fault)
    ]


def _stored_repair(steps: Sequence[Event]) -> JsonObject | None:
    match steps:
        case [Call(actor="agent") as call, *_]:
            return {"tool": call.tool, "args": call.args}
        case [Message() as message, *_]:
            return {"say": message.text}
    return None


def _planned_index(suspect: Misstep, evidence: CheckContext) -> int | None:
    """The move that the suspect names as due. Two moves can be equal, so this goes by identity."""
    due = suspect.repair["args"] if suspect.repair else None
    return next((n for n, move in enumerate(evidence.moves) if move.args is due), None)


def _dependent_edits(
    numbers: Iterable[int | None], evidence: CheckContext
) -> dict[int, list[Event]]:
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


def _replacement(suspect: Misstep, at: int, evidence: CheckContext) -> Repair:
    assert suspect.repair is not None
    index, number = _call_of(suspect), _planned_index(suspect, evidence)
    tool, args = suspect.repair["tool"], suspect.repair["args"]
    if number is None:
        steps: list[Event] = [new_call(tool, args, evidence.calls[index].actor, evidence)]
    else:
        steps = _reference_events([evidence.moves[number]], evidence)
    text = f"step {index} changed to {format_call(tool, args)}"
    edit = EpisodeEdit({**_dependent_edits([number], evidence), index: steps})
    return Repair(edit, text, suspect.repair if index == at else None)


def _insertion(at: int, others: Sequence[Misstep], evidence: CheckContext) -> Repair | None:
    """Where the agent did no more, all that was left; elsewhere, the calls due at this step."""
    events = evidence.episode.events
    # An error, or a hand-off that answers in plain text, does not carry the work on.
    stopped = not any(n >= at and (c.changes or not c.plain) for n, c in evidence.calls.items())
    omitted = (s for s in others if s.kind in _OMISSION_KINDS and (stopped or s.event == at))
    numbers = sorted({n for s in omitted if (n := _planned_index(s, evidence)) is not None})
    moves = [evidence.moves[number] for number in numbers]
    if stopped:
        moves = _needed(_remaining_calls(len(events), evidence), evidence)
    if not moves or any(map(has_unknown_arguments, moves)):
        return None
    steps, there = _reference_events(moves, evidence), events[at]
    script = [there, *steps] if there.actor == "user" else [*steps, there]
    first = format_call(moves[0].step.tool, moves[0].args)
    text = first + (f" and {counted(len(moves) - 1, 'more call')}" if moves[1:] else "")
    edit = EpisodeEdit({**_dependent_edits(numbers, evidence), at: script}, stopped)
    return Repair(
        edit, f"{text} made at step {at}", None if there.actor == "user" else _stored_repair(steps)
    )


def _needed(moves: list[PlannedCall], evidence: CheckContext) -> list[PlannedCall]:
    """Where only the state is checked, the reference's look-ups can be done without."""
    writes = [move for move in moves if is_write(move, evidence)]
    only_state = evidence.task.match == "effects" and evidence.task.expect.keys() <= {"says"}
    return writes if only_state and writes and not evidence.task.solo else moves


def _postponement(suspect: Misstep, evidence: CheckContext) -> Repair | None:
    """Make first whatever the plan puts before this call."""
    if (route := evidence.route) is None:
        return None
    at, paired, moves = suspect.event, attempted_calls(route), route.walk.moves
    own = next((number for number, index in paired.items() if index == at), 0)
    early = [n for n in range(own) if paired.get(n, at + 1) > at]
    # A write that was never tried is a second error, unless this call is what locked it out.
    locks_out = suspect.kind == "premature_write"
    overtaken = [n for n in early if n in paired or (locks_out and is_write(moves[n], evidence))]
    early = overtaken or [n for n in early if is_write(moves[n], evidence)] or early
    if not early:
        return None
    steps = _reference_events((moves[number] for number in early), evidence)
    script: dict[int, Sequence[Event]] = {paired[n]: [] for n in early if n in paired}
    script[at] = [*steps, evidence.calls[at]]
    return Repair(
        EpisodeEdit(script), f"{moves[early[0]].step.tool} called first", _stored_repair(steps)
    )


def _repeat_faulted_call(at: int, evidence: CheckContext) -> Repair | None:
    """Make again the call that a passing fault spoilt, and let its result reach what follows."""
    spoilt = [(n, call) for n, call in evidence.calls.items() if n < at and call.fault]
    if not spoilt or is_lasting(spoilt[-1][1]):
        return _finish_with_reference(at, evidence)
    index, call = spoilt[-1]
    again = new_call(call.tool, call.args, call.actor, evidence)
    numbers = [n for n, move in enumerate(evidence.moves) if move.step.tool == call.tool]
    steps = _dependent_edits(numbers, evidence)
    steps[index] = [call, again]
    return Repair(EpisodeEdit(steps), f"{call.tool} called again first", _stored_repair([again]))


def _finish_with_reference(at: int, evidence: CheckContext) -> Repair | None:
    """The step ended the useful part of the episode, so there is no rest to replay."""
    moves = _remaining_calls(at, evidence)
    if evidence.route is None or any(map(has_unknown_arguments, moves)):
        return None
    steps = _reference_events(moves, evidence)
    script: dict[int, Sequence[Event]] = dict.fromkeys(range(at, len(evidence.episode.events)), ())
    edit = EpisodeEdit({**script, at: steps}, finishes=True)
    return Repair(
        edit, f"the reference's remaining calls made from step {at}", _stored_repair(steps)
    )


def _expected_text(evidence: CheckContext) -> str:
    return "\n".join(expected_statements(evidence.task.expect))


def _restatement(at: int, evidence: CheckContext) -> Repair | None:
    message, words = evidence.episode.events[at], _expected_text(evidence)
    if not words:
        return None
    said = Message(actor="agent", text=words)
    if not (isinstance(message, Message) and message.actor == "agent"):
        return Repair(EpisodeEdit({at: [message, said]}), "the expected words added")
    steps = [replace(message, text=words)] if "answer" in evidence.task.expect else [message, said]
    return Repair(EpisodeEdit({at: steps}), f"the expected words said at step {at}", {"say": words})
