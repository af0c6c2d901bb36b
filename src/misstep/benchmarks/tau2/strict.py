"""`strict_success`: upstream's reward with its holes closed, both ways."""

from collections.abc import Iterator, Mapping

from misstep.benchmarks.tau2.case import Case
from misstep.benchmarks.tau2.domains.airline import NEW_CERTIFICATES, NEW_RESERVATIONS
from misstep.benchmarks.tau2.domains.common import HAND_OFF
from misstep.benchmarks.tau2.domains.phone import SLOW_VPN
from misstep.benchmarks.tau2.environment import changes
from misstep.benchmarks.tau2.records import Criteria
from misstep.benchmarks.tau2.reward import Marks, agrees_on
from misstep.core.frozen import Snapshot
from misstep.core.records import Call, messages_in
from misstep.core.values import MISSING, Json, call_text
from misstep.grading.evidence import Evidence
from misstep.grading.text import mentions

_GENERATED_IDS = {*NEW_RESERVATIONS, *NEW_CERTIFICATES}


def strict_problems(criteria: Criteria, marks: Marks, evidence: Evidence) -> Iterator[str]:
    """Why an episode that ended within its limits fails the strict reading."""
    case: Case = evidence.task.data
    met, calls = marks.breakdown, list(evidence.calls.values())
    identical = marks.db_match and case.target is case.solved
    if "DB" in met and not (identical or equivalent(case, evidence.final)):
        yield "the final state is not equivalent to the reference's"
    if not met.get("ENV_ASSERTION", True):
        yield "an assertion about the final state is false"
    if "ACTION" in met:
        yield from _unmade_actions(case, calls)
    if "COMMUNICATE" in met:
        yield from _unsaid(criteria, marks, evidence)
    if "NL_ASSERTION" in met and marks.opinions is not None:
        approved = sum(opinion.met for opinion in marks.opinions)
        if not met["NL_ASSERTION"] or approved < len(criteria.nl_assertions or ()):
            yield "the judge did not find every assertion met"
    if case.solved is case.start and not any(_is_relevant(call, case) for call in calls):
        yield "the task changes nothing, and the agent made no relevant look-up or hand-off"


def equivalent(case: Case, final: Snapshot) -> bool:
    """Whether the state is the reference's, but for order, number format and generated ids."""
    for name in (case.solved.keys() | final.keys()) - {SLOW_VPN}:
        start, wanted, found = (state.get(name, {}) for state in (case.start, case.solved, final))
        keys = {change.path[0] for change in changes(wanted, found)}
        # A change that is made and undone is not forgiven in a row that should be left alone.
        edited = {key for key in keys if wanted.get(key) is not start.get(key)}
        rows = (
            {key: _row(table.get(key, MISSING), key in edited or key not in start) for key in keys}
            for table in (wanted, found)
        )
        if len(set(map(_canonical, rows))) > 1:
            return False
    return True


def _row(row: Json, may_change: bool) -> Json:
    if not (may_change and isinstance(row, dict) and "payment_history" in row):
        return row
    row = {**row, "payment_history": _net_payments(row["payment_history"])}
    if "items" in row:  # upstream gives a changed item the price and options of the last one named
        row["items"] = [item["item_id"] for item in row["items"]]
    return row


def _net_payments(history: Json) -> dict[str, float]:
    totals: dict[str, float] = {}
    for entry in history:
        method = entry.get("payment_id") or entry["payment_method_id"]
        sign = -1 if entry.get("transaction_type") == "refund" else 1
        totals[method] = totals.get(method, 0) + sign * entry["amount"]
    return totals


def _canonical(value: Json) -> str:
    if isinstance(value, Mapping):
        given = ((k, v) for k, v in value.items() if v is not MISSING)
        return str(sorted(f"{_canonical(key)}:{_canonical(item)}" for key, item in given))
    if isinstance(value, list):
        return f"[{','.join(sorted(map(_canonical, value)))}]"
    if type(value) is float:
        value = int(value) if (value := round(value, 6)).is_integer() else value
    return "new id" if isinstance(value, str) and value in _GENERATED_IDS else repr(value)


def _unmade_actions(case: Case, calls: list[Call]) -> Iterator[str]:
    """A call must carry the action's arguments, and work unless the action itself fails."""
    for gold, move in zip(case.record.gold, case.walk.moves, strict=False):
        names = gold.arguments if gold.compare_args is None else gold.compare_args
        may_fail = move.response is not None and move.response.error is not None
        tries = (call for call in calls if call.tool == gold.name and agrees_on(names, gold, call))
        if not any(call.took_effect or may_fail for call in tries):
            yield f"{call_text(gold.name, gold.arguments)} never took effect"


def _unsaid(criteria: Criteria, marks: Marks, evidence: Evidence) -> Iterator[str]:
    """The 4 in 2024 does not state 4."""
    said = [message.text for _, message in messages_in(evidence.episode.events, "agent")]
    for info, is_substring in zip(criteria.communicate_info or (), marks.communicated, strict=True):
        holders = (text for text in reversed(said) if info.lower() in text.lower().replace(",", ""))
        if not (is_substring and any(mentions(text, info) for text in holders)):
            yield f"the agent never stated {info!r}"


def _is_relevant(call: Call, case: Case) -> bool:
    """A hand-off that the reference does not rule out, or a call on one of the task's records."""
    gold = case.record.gold
    is_gold = any((action.name, action.arguments) == (call.tool, call.args) for action in gold)
    if call.actor != "agent" or not call.took_effect:
        return is_gold and call.writes  # the task is to meet this refusal
    if call.tool == HAND_OFF:
        return not gold or any(action.name == HAND_OFF for action in gold)
    ids = [value for name, value in call.args.items() if name.endswith("id")] + [call.result]
    if is_gold or any(key in action.arguments.values() for key in ids for action in gold):
        return True
    return any(key in _records_of(user) for user in case.customers for key in ids)


def _records_of(user: Json) -> list[str]:
    return [
        user["user_id"],
        *(user.get("orders") or user.get("reservations") or user.get("tasks", ())),
    ]
