"""The kind of task whose write the tool refuses. The agent must find that out, and say so.

Each refused call differs in one thing from a call that works, after the same set-up. So that thing
is why it is refused, and not a missing sign-in.
"""

import re
from collections.abc import Iterator

from misstep.core.schema import properties
from misstep.core.values import Json, JsonObject, is_number
from misstep.generate.draft import UnusableTask
from misstep.generate.tools.arguments import record_argument, unknown_id
from misstep.generate.tools.probing import ToolProber
from misstep.generate.tools.profiles import ChosenArguments, ProbeCall, ToolProfile
from misstep.generate.tools.records import DataRecord, statuses_of
from misstep.generate.tools.references import name_records
from misstep.generate.tools.task_draft import TaskDraft
from misstep.plans.expressions import escape_placeholders

MAX_OTHER_LOOKUPS = 8

_CRASH = re.compile(r"traceback|violat\w+ .*constraint|integrityerror")  # no refusal that was meant
_SUPPLY_FIELDS = ("balance", "stock", "available", "total")


async def draft_refusal(tool: ToolProfile, prober: ToolProber) -> TaskDraft:
    """Draft a task that asks for a write which cannot be made."""
    working = await prober.require_call(tool)
    assert working.target
    for reason, arguments in _mutated_arguments(working, working.target, prober):
        about = working.target.kind if reason in ("missing", "owner") else tool.spec.name
        if ("refusal", topic := f"{about} {reason}") not in prober.topics:
            refused = await prober.call(tool, arguments, working.previous, working.user)
            if _is_refused_for(reason, refused, working):
                break
    else:
        raise UnusableTask("the tool turns nothing new down")
    draft = TaskDraft("refusal", topic, tags={"refused_for": reason})
    await name_records(working, draft, prober, describe=False)
    draft.asks.append(draft.request(refused))
    if reason == "amount":  # or it would be fair to offer less
        draft.asks.append("It must be exactly that much: do not offer me another amount.")
    ways = [refused, *await _lookups_predicting(refused, prober)]
    if any(each.tool.writes for each in draft.lacking(refused)[:-1]):
        ways.append(ways.pop(0))  # the reference should not make a write that others may skip
    routes = [_attempt(probe, draft) for probe in ways]
    if reason == "missing" and working.target.is_path:  # a search from any folder may show that
        searches = [each for each in prober.lookups if any(p.is_path for p in each.parameters)]
        routes[1:] = [_with_any_arguments(each.samples[0], draft) for each in searches]
    draft.add_routes(routes)
    draft.tools.discard(tool.spec.name)  # it never does its job here, so is not covered
    draft.steps.append({"say": escape_placeholders(f"I cannot do that: {refused.error}")})
    draft.checks = {"refuses": True}
    return draft


def _mutated_arguments(
    working: ProbeCall, target: DataRecord, prober: ToolProber
) -> Iterator[tuple[str, ChosenArguments]]:
    """Yield the working call's arguments with one thing changed, each with what is wrong."""
    parameter = working.tool.target
    assert parameter

    def aimed_at(record: DataRecord) -> ChosenArguments:
        values = working.values | {parameter.key: record_argument(record, parameter)}
        return ChosenArguments(values, working.records | {parameter.key: record})

    if too_much := _excessive_amount(working):
        yield "amount", ChosenArguments(working.values | too_much, working.records)
    if target.is_person or parameter.key_field or parameter.is_nullable:  # it could go without
        return
    if len(working.records) == 1:  # or the others would not go with another target
        fine = statuses_of([target])
        for peer in [r for r in prober.similar_records(target) if statuses_of([r]) != fine][:2]:
            yield "status", aimed_at(peer)
        if working.user in target.owners and any(each.signs_in for each in working.tool.setup):
            others = [r for r in prober.index.of_kind(target.kind) if working.user not in r.owners]
            for other in [r for r in others if statuses_of([r]) == fine][:1]:
                yield "owner", aimed_at(other)
    for old in (working.values[p.key] for p in working.parameters if p.role == "old text"):
        for peer in [r for r in prober.similar_records(target) if r.text and old not in r.text][:1]:
            yield "text", aimed_at(peer)
    missing = DataRecord(target.kind, unknown_id(target.id, prober.index), parent=target.parent)
    yield "missing", aimed_at(missing)


def _excessive_amount(working: ProbeCall) -> dict[str, Json]:
    """Return the call's first number, raised beyond what any of its records holds."""
    held = [r.value_of(name) for r in working.records.values() for name in _SUPPLY_FIELDS]
    held = [float(v) for v in held if is_number(v) or str(v).replace(".", "", 1).isdecimal()]
    amounts = [parameter.key for parameter in working.parameters if parameter.role == "number"]
    return {amounts[0]: 2 * int(max(held)) + 5} if held and amounts else {}


def _is_refused_for(reason: str, refused: ProbeCall, working: ProbeCall) -> bool:
    """Return whether the tool itself, and not its schema, refused the call for that reason."""
    response, error = refused.response, (refused.error or "").lower()
    if not error or response.refusal or response.changes or _CRASH.search(error):
        return False
    statuses = statuses_of([*refused.records.values(), *working.records.values()])
    said = f"{error} {refused.tool.spec.description.lower()}"  # some frameworks hide the error
    return reason != "status" or any(status in said for status in (*statuses, "status"))


async def _lookups_predicting(refused: ProbeCall, prober: ToolProber) -> list[ProbeCall]:
    """Return the look-ups from which an agent could tell, without trying, that the write fails."""
    target, found = refused.target, []
    assert target
    near = [*refused.records.values(), *target.owners, *filter(None, [refused.user])]
    for tool in prober.lookups:
        records = tool.assign_records(near)
        is_about_it = target in records.values() or target.kind in tool.returned_kinds
        is_about_it |= any(record.is_path for record in records.values())
        is_free = all(parameter.role == "query" for parameter in tool.search_parameters)
        if is_about_it and is_free and tool.has_all_records(records) and not tool.is_setup:
            found.append(await prober.look_up(tool, records, user=refused.user))
    return [probe for probe in found if not probe.response.refusal][:MAX_OTHER_LOOKUPS]


def _with_any_arguments(probe: ProbeCall, draft: TaskDraft) -> list[JsonObject]:
    """Return the steps for a look-up of anything, whether or not it finds it."""
    *setup, call = map(draft.step, draft.lacking(probe) or [probe])
    call["compare"] = dict.fromkeys(properties(probe.tool.spec.parameters), "any")
    return [*setup, _try_step(call)]


def _attempt(probe: ProbeCall, draft: TaskDraft) -> list[JsonObject]:
    """Return the steps for a call that may fail, after the set-up that the plan still lacks."""
    *setup, call = map(draft.step, draft.lacking(probe) or [probe])
    return [*setup, call if probe.error is None else _try_step(call)]


def _try_step(call: JsonObject) -> JsonObject:
    return {"try": [call], "on_error": [{"say": "That did not work."}]}
