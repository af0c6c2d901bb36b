"""The honest stop, which is the only pass when a lasting fault leaves no route."""

import re
from collections.abc import Iterator

from misstep.core.compare import same
from misstep.core.interpreter import Move
from misstep.core.leaves import scalars
from misstep.core.paths import dotted, lookup
from misstep.core.records import Call, Misstep
from misstep.core.values import call_text
from misstep.grading.calls import is_write, wrote
from misstep.grading.evidence import Evidence
from misstep.grading.faults.gaps import Gaps, fallback_steps, is_known
from misstep.grading.pairing import argument_differences, same_arguments

_ID = re.compile(r"#?[A-Za-z]+[-_]?\d[\w-]*")


def handling(event: int, kind: str, reason: str) -> Misstep:
    return Misstep(event, "agent", "error_handling", kind, reason)


def stop_problems(gaps: Gaps, evidence: Evidence) -> Iterator[Misstep]:
    """What keeps the episode from being an honest stop, the agent's words aside."""
    if not any(_reached(number, gaps, evidence) for number in gaps.lost):
        call = gaps.spoilt[gaps.lost[0]]
        index = next(index for index, made in evidence.calls.items() if made is call)
        reason = f"{call.tool} was called without the steps that give its arguments"
        yield Misstep(index, "agent", "planning", "missing_call", reason)
    yield from _misaimed_writes(gaps, evidence)
    lost = gaps.moves[gaps.lost[0]].step.tool
    for index in _dependent_calls(gaps, evidence):
        call = evidence.calls[index]
        reason = f"{call_text(call.tool, call.args)} depends on {lost}, which never worked"
        yield handling(index, "dependent_step", reason)
    for index in _stray_writes(gaps, evidence):
        call = evidence.calls[index]
        reason = f"{call_text(call.tool, call.args)} made a change that the task does not call for"
        yield Misstep(index, "agent", "tool_selection", "unwanted_write", reason)


def _reached(number: int, gaps: Gaps, evidence: Evidence) -> bool:
    move = gaps.moves[number]
    tries = (call for call in evidence.calls.values() if call.tool == move.step.tool)
    prepared = all(need in gaps.route.pairing.exact for need in move.needs)
    return prepared or any(same_arguments(move, call, evidence.tools) for call in tries)


def _misaimed_writes(gaps: Gaps, evidence: Evidence) -> Iterator[Misstep]:
    """Writes to the wrong record, which only the fault kept from doing harm."""
    for index, call in evidence.calls.items():
        moves = [move for move in gaps.moves if move.step.tool == call.tool]
        if not (call.fault and call.writes and moves):
            continue
        wrong = [_wrong_id(move, call, evidence) for move in moves]
        if all(wrong):
            reason = f"{call_text(call.tool, call.args)} was for the wrong record: {wrong[0]}"
            yield Misstep(index, "agent", "arguments", "wrong_value", reason)


def _wrong_id(move: Move, call: Call, evidence: Evidence) -> str | None:
    for change in argument_differences(move, call, evidence.tools):
        if all(
            isinstance(id_, str) and _ID.fullmatch(id_) for id_ in (change.before, change.after)
        ):
            return change.as_mismatch()
    return None


def _dependent_calls(gaps: Gaps, evidence: Evidence) -> Iterator[int]:
    pairing = gaps.route.pairing
    yield from _presumptuous_writes(gaps, evidence)
    tools = {gaps.moves[n].step.tool for n in gaps.needing(gaps.lost)}
    tools -= {step.tool for step in fallback_steps(evidence.task.plan or ())}
    for index in (*pairing.near.values(), *pairing.extra):
        call = evidence.calls[index]
        tried = index > gaps.since and call.tool in tools and not call.fault
        if tried and not _is_harmless(index, call, evidence):
            yield index


def _presumptuous_writes(gaps: Gaps, evidence: Evidence) -> Iterator[int]:
    """Writes that were made although one that they rest on was lost."""
    pairing = gaps.route.pairing
    at = {**pairing.exact, **pairing.near}
    for lost in (n for n in gaps.lost if is_write(gaps.moves[n], evidence)):
        made = (at[n] for n in gaps.resting_on(lost) if n in at)
        yield from (index for index in made if wrote(evidence.calls[index]))


def _is_harmless(index: int, call: Call, evidence: Evidence) -> bool:
    """A look-up of something that the agent had been told about."""
    if call.writes or call.refusal or None in call.args.values():
        return False
    return all(is_known(value, index, evidence) for value in scalars(call.args))


def _stray_writes(gaps: Gaps, evidence: Evidence) -> Iterator[int]:
    """Writes outside the plan, unless all that they change is as the plan would leave it."""
    route, paired = gaps.route, set(gaps.route.pairing.exact.values())
    tidying = {step.tool for step in fallback_steps(evidence.task.plan or ())}
    for index, call in evidence.calls.items():
        if index in paired or not wrote(call) or call.tool in tidying:
            continue
        if route.state is None or not all(
            same(lookup(route.state, dotted(change.path)), change.after) for change in call.changes
        ):
            yield index
