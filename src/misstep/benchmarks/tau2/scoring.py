"""τ²-bench's reward exactly as upstream computes it, and the strict verdict without its flaws."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct

from misstep.benchmarks.tau2 import Evaluation
from misstep.benchmarks.tau2.domains.airline import NEW_CERTIFICATES, NEW_RESERVATIONS
from misstep.benchmarks.tau2.domains.phone import SLOW_VPN
from misstep.benchmarks.tau2.domains.toolkit import TRANSFER_TOOL
from misstep.benchmarks.tau2.records import EvaluationCriteria, GoldAction, RewardComponent
from misstep.benchmarks.tau2.world import TOOL_FAILURES, PreparedTask, Tau2World, strict_changes
from misstep.core.compare import Change
from misstep.core.errors import EpisodeError
from misstep.core.records import Call, Event, calls_in, messages_in
from misstep.core.state import Snapshot
from misstep.core.values import MISSING, Json, format_call
from misstep.grading.context import CheckContext
from misstep.text.tokens import mentions

_STATE: tuple[RewardComponent, ...] = ("DB", "ENV_ASSERTION")

# For each of upstream's evaluation types: what counts if the task's basis has it, and what always.
_EVALUATIONS: dict[Evaluation, tuple[tuple[RewardComponent, ...], tuple[RewardComponent, ...]]] = {
    "all": ((*_STATE, "ACTION", "COMMUNICATE", "NL_ASSERTION"), ()),
    "all_with_nl_assertions": ((*_STATE, "ACTION", "COMMUNICATE", "NL_ASSERTION"), ()),
    "all_ignore_basis": (_STATE, ("ACTION", "COMMUNICATE")),
    "all_with_nl_assertions_ignore_basis": (_STATE, ("ACTION", "COMMUNICATE", "NL_ASSERTION")),
    "env": (_STATE, ()),
    "action": ((), ("ACTION",)),
    "communicate": ((), ("COMMUNICATE",)),
    "nl_assertions": ((), ("NL_ASSERTION",)),
}

_GENERATED_IDS = {*NEW_RESERVATIONS, *NEW_CERTIFICATES}


class AssertionVerdict(Struct):
    """The judge's verdict on one natural-language assertion."""

    nl_assertion: str
    met: bool
    justification: str = ""


class RewardChecks(Struct, kw_only=True):
    """The result of every check of one episode, in the order of the task's criteria."""

    counted: list[RewardComponent]
    db_match: bool
    assertions: list[bool]
    actions: list[bool]
    communicated: list[bool]
    opinions: list[AssertionVerdict] | None = None  # None if no judge was asked

    @property
    def breakdown(self) -> dict[RewardComponent, float]:
        """The score of each component that counts: 1 or 0."""
        met = {
            "DB": self.db_match,
            "ENV_ASSERTION": all(self.assertions),
            "ACTION": all(self.actions),
            "COMMUNICATE": all(self.communicated),
            "NL_ASSERTION": all(verdict.met for verdict in self.opinions or ()),
        }
        return {component: float(met[component]) for component in self.counted}


def counted_components(
    criteria: EvaluationCriteria, evaluation: Evaluation
) -> list[RewardComponent]:
    """Return the components that count towards the reward, under this evaluation type."""
    if_listed, always = _EVALUATIONS[evaluation]
    listed = [c for c in if_listed if c in (criteria.reward_basis or ())]
    return [c for c in (*listed, *always) if criteria.checks_state or c not in _STATE]


def needs_judge(criteria: EvaluationCriteria | None, evaluation: Evaluation) -> bool:
    """Return whether grading the task takes a judge model."""
    if not (criteria and criteria.nl_assertions):
        return False
    return "nl" in evaluation or "NL_ASSERTION" in counted_components(criteria, evaluation)


def check_reward(
    prepared: PreparedTask,
    criteria: EvaluationCriteria,
    events: Sequence[Event],
    final: Snapshot,
    evaluation: Evaluation,
) -> RewardChecks:
    """Run every check but the judge's."""
    calls = [call for _, call in calls_in(events)]
    said = [m.text.lower().replace(",", "") for _, m in messages_in(events, "agent")]
    return RewardChecks(
        counted=counted_components(criteria, evaluation),
        db_match=not (criteria.checks_state and next(db_mismatches(prepared, final), None)),
        assertions=list(_check_assertions(prepared, criteria, final)),
        actions=[
            any(_matches_action(gold, call) for call in calls) for gold in criteria.actions or ()
        ],
        communicated=[
            any(info.lower() in text for text in said) for info in criteria.communicate_info or ()
        ],
    )


def db_mismatches(prepared: PreparedTask, final: Snapshot) -> Iterator[Change]:
    """Yield the differences between the target state and the final one."""
    yield from (
        change for change in strict_changes(prepared.target, final) if change.path != (SLOW_VPN,)
    )
    for name in prepared.domain.listed.keys() & final.keys():
        wanted, found = list(prepared.target[name]), list(final[name])
        if wanted != found and sorted(wanted) == sorted(found):
            yield Change((name,), wanted, found)


def _check_assertions(
    prepared: PreparedTask, criteria: EvaluationCriteria, final: Snapshot
) -> Iterator[bool]:
    world = Tau2World(prepared.domain, final)
    for assertion in criteria.env_assertions or ():
        try:
            yield world.invoke(assertion) == assertion.assert_value
        except TOOL_FAILURES as error:
            call = format_call(assertion.func_name, assertion.arguments)
            raise EpisodeError(f"upstream gives no reward when {call} fails: {error}") from None


def _matches_action(gold: GoldAction, call: Call) -> bool:
    """Return whether a call is the gold action.

    Without `compare_args`, only the arguments that the call supplied are compared.
    """
    names = call.args if gold.compare_args is None else gold.compare_args
    return call.tool == gold.name and _agrees_on(names, gold, call)


def _agrees_on(names: Iterable[str], gold: GoldAction, call: Call) -> bool:
    """Return whether the call and the action have the same values for these arguments."""
    return all(gold.arguments.get(name, ...) == call.args.get(name, ...) for name in names)


def strict_problems(
    criteria: EvaluationCriteria, checks: RewardChecks, context: CheckContext
) -> Iterator[str]:
    """Yield the reasons why an episode that ended within its limits fails the strict verdict."""
    prepared: PreparedTask = context.task.data
    met, calls = checks.breakdown, list(context.calls.values())
    identical = checks.db_match and prepared.target is prepared.solved
    if "DB" in met and not (identical or is_equivalent_state(prepared, context.final)):
        yield "the final state is not equivalent to the reference's"
    if not met.get("ENV_ASSERTION", True):
        yield "an assertion about the final state is false"
    if "ACTION" in met:
        yield from _missing_actions(prepared, calls)
    if "COMMUNICATE" in met:
        yield from _missing_statements(criteria, checks, context)
    if "NL_ASSERTION" in met and checks.opinions is not None:
        approved = sum(verdict.met for verdict in checks.opinions)
        if not met["NL_ASSERTION"] or approved < len(criteria.nl_assertions or ()):
            yield "the judge did not find every assertion met"
    if prepared.solved is prepared.start and not any(
        _is_relevant(call, prepared) for call in calls
    ):
        yield "the task changes nothing, and the agent made no relevant look-up or hand-off"


def is_equivalent_state(prepared: PreparedTask, final: Snapshot) -> bool:
    """Return whether the state is the reference's, but for order, number format and new ids."""
    for name in (prepared.solved.keys() | final.keys()) - {SLOW_VPN}:
        start, wanted, found = (
            state.get(name, {}) for state in (prepared.start, prepared.solved, final)
        )
        keys = {change.path[0] for change in strict_changes(wanted, found)}
        # A change that is made and undone is not forgiven in a row that should be left alone.
        edited = {key for key in keys if wanted.get(key) is not start.get(key)}
        rows = (
            {
                key: _comparable_row(table.get(key, MISSING), key in edited or key not in start)
                for key in keys
            }
            for table in (wanted, found)
        )
        if len(set(map(_canonical, rows))) > 1:
            return False
    return True


def _comparable_row(row: Json, may_change: bool) -> Json:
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


def _missing_actions(prepared: PreparedTask, calls: list[Call]) -> Iterator[str]:
    """Describe each gold action that no call performed.

    A call must carry the action's arguments, and succeed unless the action itself fails.
    """
    for gold, planned in zip(prepared.record.gold, prepared.trace.calls, strict=False):
        names = gold.arguments if gold.compare_args is None else gold.compare_args
        may_fail = planned.response is not None and planned.response.error is not None
        tries = (call for call in calls if call.tool == gold.name and _agrees_on(names, gold, call))
        if not any(call.took_effect or may_fail for call in tries):
            yield f"{format_call(gold.name, gold.arguments)} never took effect"


def _missing_statements(
    criteria: EvaluationCriteria, checks: RewardChecks, context: CheckContext
) -> Iterator[str]:
    """Describe each required fact that the agent never stated. The 4 in 2024 does not state 4."""
    said = [message.text for _, message in messages_in(context.episode.events, "agent")]
    for info, is_substring in zip(
        criteria.communicate_info or (), checks.communicated, strict=True
    ):
        holders = (text for text in reversed(said) if info.lower() in text.lower().replace(",", ""))
        if not (is_substring and any(mentions(text, info) for text in holders)):
            yield f"the agent never stated {info!r}"


def _is_relevant(call: Call, prepared: PreparedTask) -> bool:
    """Return whether a call is on one of the task's records, or is an acceptable transfer."""
    gold = prepared.record.gold
    is_gold = any((action.name, action.arguments) == (call.tool, call.args) for action in gold)
    if call.actor != "agent" or not call.took_effect:
        return is_gold and call.writes  # the task is to meet this refusal
    if call.tool == TRANSFER_TOOL:
        return not gold or any(action.name == TRANSFER_TOOL for action in gold)
    ids = [value for name, value in call.args.items() if name.endswith("id")] + [call.result]
    if is_gold or any(key in action.arguments.values() for key in ids for action in gold):
        return True
    return any(key in _record_ids(user) for user in prepared.customers for key in ids)


def _record_ids(user: Json) -> list[str]:
    return [
        user["user_id"],
        *(user.get("orders") or user.get("reservations") or user.get("tasks", ())),
    ]
