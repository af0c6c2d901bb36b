"""Calls that were made again, and should not have been."""

import re
from collections import Counter

from misstep.core.arguments import as_taken
from misstep.core.records import Call, messages_in
from misstep.core.values import digest
from misstep.grading.calls import wrote
from misstep.grading.evidence import Evidence

MOST_RETRIES = 5  # of a call that never works, unless the plan itself makes more

_IDEMPOTENCY_KEY = r"(?i)idempoten|dedup|client_?request|client_?token"


def repeat_of(landed: int, evidence: Evidence) -> int | None:
    """The first unplanned repeat of a write whose reply was lost.

    The agent could not know that a repeat would be refused, or change nothing, so that is no
    excuse, unless it sent an idempotency key.
    """
    write = evidence.calls[landed]
    planned = [move for move in evidence.moves if move.step.tool == write.tool]
    tries = {index: call for index, call in evidence.calls.items() if call.tool == write.tool}
    same = [index for index, call in tries.items() if _is_same(call, write, evidence)]
    counted = [i for i in same if tries[i].took_effect or i > landed]
    repeats = [index for index in counted if index > landed and not _is_safe(tries[index])]
    if repeats and len(counted) > sum(move.args == write.args for move in planned):
        return repeats[0]
    # A repeat in other words shows as one change more than the plan makes.
    done = [i for i, call in tries.items() if (call.changes if write.changes else wrote(call))]
    later = [index for index in done if index > landed and not _is_safe(tries[index])]
    return later[0] if later and evidence.route and len(done) > len(planned) else None


def _is_same(one: Call, other: Call, evidence: Evidence) -> bool:
    first, second = (as_taken(call.tool, call.args, evidence.tools) for call in (one, other))
    return first == second


def _is_safe(repeat: Call) -> bool:
    has_key = any(
        value and re.search(_IDEMPOTENCY_KEY, name) for name, value in repeat.args.items()
    )
    return repeat.refusal == "blocked" or (has_key and not repeat.changes)


def excess_retry(fault: int, evidence: Evidence) -> int | None:
    """The first retry too many. The count starts again whenever the user speaks."""
    failed = evidence.calls[fault]
    planned = (move.step.retries for move in evidence.moves if move.step.tool == failed.tool)
    allowed = max([MOST_RETRIES, *planned])
    heard = [index for index, _ in messages_in(evidence.episode.events, "user")]
    tries = Counter[tuple[int, str]]()
    for index, call in evidence.calls.items():
        if call.tool == failed.tool and call.fault:
            run = sum(turn < index for turn in heard), digest(call.args)
            tries[run] += 1
            if tries[run] > 1 + allowed:
                return index
    return None
