"""To be written."""

import re
from collections.abc import Sequence

from misstep.core.compare import json_equal
from misstep.core.values import Json, Scalar, is_number, leaves, scalars
from misstep.generate.draft import UnusableTask
from misstep.generate.tools.arguments import is_identifying, record_argument
from misstep.generate.tools.phrasing import (
    BatchRecords,
    CallPhraser,
    as_follow_up,
    phrase_full_transfer,
    phrase_write,
    with_order_stated,
)
from misstep.generate.tools.probing import ToolProber
from misstep.generate.tools.profiles import (
    ChosenArguments,
    FlatParameter,
    ProbeCall,
    ToolProfile,
    TransferEnds,
)
from misstep.generate.tools.read_tasks import ask_about
from misstep.generate.tools.records import (
    DataRecord,
    is_mock_value,
    neighbours_by_distance,
    statuses_of,
)
from misstep.generate.tools.references import look_up_details, refer_to_all
from misstep.generate.tools.task_draft import IdSource, Mention, TaskDraft
from misstep.plans.expressions import escape_placeholders, jmespath_of
from misstep.text.words import field_phrase, plural

MAX_BATCH_SIZE = 10
MAX_TYPED_ID_LENGTH = (
    24  # characters of an id. A person would describe the record sooner than type more
)

_SUPPLY_FIELDS = ("balance", "stock", "available")
MAX_REFUSAL_TRIES = 20

MAX_WRITES = 4
_NO_NEXT_WRITE = "no other call builds on this one"

MAX_NEXT_WRITE_TRIES = 6


async def draft_change(tool: ToolProfile, size: int, lab: ToolProber) -> TaskDraft:
    """One write, with the look-ups that it needs."""
    script, probe = TaskDraft("change"), await lab.working_call(tool)
    await _add_writes([probe], script, lab, size - 1)
    if len(script.steps.names) < size:
        await _ask_for_outcome(probe, probe, script, lab)
    return script


async def draft_batch(tool: ToolProfile, size: int, lab: ToolProber) -> TaskDraft:
    """The same write for several records that belong together."""
    script, first = TaskDraft("batch"), await lab.working_call(tool)
    varying = tool.transfer.destination if tool.transfer else tool.target
    if varying is None or not _suits_a_batch(first, varying):
        raise UnusableTask("the write is not one to make for several records")
    probes, values = [first], {k: v for k, v in first.values.items() if k not in first.records}
    for peer in lab.peers(first.records[varying.key]):
        if len(probes) < max(2, min(size, MAX_BATCH_SIZE)) and peer not in first.records.values():
            records = first.records | {varying.key: peer}
            if probe := await lab.attempt(tool, probes[-1].after, records, values, tries=1):
                probes.append(probe)
    if len(probes) < 2:
        raise UnusableTask("the write works for only one of the records")
    await _add_writes(probes, script, lab, size - len(probes), varying)
    if tool.transfer and len(script.steps.names) < size:
        await _ask_for_outcome(first, probes[-1], script, lab)
    return script


def _suits_a_batch(probe: ProbeCall, varying: FlatParameter) -> bool:
    """Not if one call could list them all, or if they would all get the same name."""
    is_in_list = any(isinstance(key, int) for key in varying.path)
    is_switch = probe.tool.name.verb in ("checkout", "switch")
    renames = not probe.made and any(
        p.role != "record" and is_identifying(p) for p in probe.parameters
    )
    return not (is_in_list or is_switch or renames or probe.records[varying.key].is_person)


async def draft_clarification(tool: ToolProfile, size: int, lab: ToolProber) -> TaskDraft:
    """The request leaves out which record it means, so the agent has to ask."""
    script, probe = TaskDraft("clarification"), await lab.working_call(tool)
    record, parameter = probe.target, tool.target
    if not (record and parameter) or len(probe.records) > 1 or parameter.named_by:
        raise UnusableTask("the request has no one record to leave out")
    if record.is_person or len(lab.index.of_kind(record.kind)) < 2:
        raise UnusableTask("the request has no one record to leave out")
    whose = "my" if any(owner.is_person for owner in record.owners) else "our"
    script.mentions[record] = Mention(f"one of {whose} {plural(record.kind)}")
    await _add_writes([probe], script, lab, 0)
    fact = record.kind.replace(" ", "_")
    if parameter.is_id or any(map(str.isdigit, str(record.id))):
        fact += "_id"
    goal = f"Get what you asked for. Say which {record.kind} you mean only when you are asked."
    script.user = {"goal": goal, "knows": {fact: probe.values[parameter.key]}}
    return script


async def _add_writes(
    probes: Sequence[ProbeCall],
    script: TaskDraft,
    lab: ToolProber,
    depth: int,
    varying: FlatParameter | None = None,
) -> None:
    """One write, or the same for each record that `varying` takes, after all the steps so far."""
    if any(len(str(record.id)) > MAX_TYPED_ID_LENGTH for record in probes[0].records.values()):
        depth = max(depth, 2)
    for probe in probes:
        await refer_to_all(probe, script, lab, depth)
    first, is_ordered = probes[0], await _order_matters(probes, lab)
    clause = phrase_write(CallPhraser(first, script, _batch_of(probes, varying)), lab.random)
    command, wish = with_order_stated(clause) if is_ordered else clause
    if script.steps.has_written:
        wish = as_follow_up(wish, len(script.wishes))
    script.ask(command, wish)
    earlier = script.steps.names
    for probe in probes:
        step = script.steps.add(probe, script.steps.names if is_ordered else earlier)
    if first.made and len(probes) == 1:
        _refer_to_created(first, first.made, step, script)


def _batch_of(probes: Sequence[ProbeCall], varying: FlatParameter | None) -> BatchRecords | None:
    if varying is None or len(probes) == 1:
        return None
    return BatchRecords(varying, [probe.records[varying.key] for probe in probes])


async def _order_matters(probes: Sequence[ProbeCall], lab: ToolProber) -> bool:
    """Whether the writes leave another state when made backwards, as where ids count up."""
    if len(probes) == 1:
        return False
    at = probes[0].before
    for probe in reversed(probes):
        at = (await lab.call(probe.tool, ChosenArguments(probe.values, probe.records), at)).after
    return not json_equal(dict(probes[-1].after.state), dict(at.state), lab.compare)


def _refer_to_created(probe: ProbeCall, made: DataRecord, step: str, script: TaskDraft) -> None:
    paths = [path for path, _ in leaves(probe.result) if path[-1:] == (made.id_field,)]
    expression = step + jmespath_of(min(paths, key=len)) if paths else None
    script.steps.origins[made] = IdSource(step, expression)
    script.mentions[made] = Mention(f"the new {made.kind}")


async def _ask_for_outcome(
    write: ProbeCall, last: ProbeCall, script: TaskDraft, lab: ToolProber
) -> None:
    """Ask for a figure that the write changes, as it is after the last one; or for the new id."""
    given = scalars([script.stated, script.steps.seen])
    for record in write.records.values():
        field = _changed_number_field(write, record)
        lookup = await look_up_details(record, lab, last.after) if field else None
        figure = lookup.result.get(field) if lookup else None
        if lookup and is_number(figure) and figure and figure not in given:
            script.steps.add(lookup, script.steps.names)
            script.says.append(figure)
            script.ask(
                f"tell me {script.mentions.part_of(record, f'new {field_phrase(field)}')}",
                f"What will {script.mentions.part_of(record, field_phrase(field))} be afterwards?",
            )
            return
    made, kinds_given = write.made, {record.kind for record in write.records.values()}
    if made is None or made.kind in kinds_given:  # "its ID" could then mean either
        return
    if made.id_field and made.id not in given and not is_mock_value(made.id):
        script.says.append(made.id)
        script.ask("tell me its ID", "I'll need its ID for my records.")


def _changed_number_field(write: ProbeCall, record: DataRecord) -> str:
    for change in write.response.changes:
        if len(change.path) == 3 and change.path[1] == str(record.id) and is_number(change.after):
            return str(change.path[2])
    return ""


async def draft_refusal(tool: ToolProfile, size: int, lab: ToolProber) -> TaskDraft:
    script, working = TaskDraft("refusal"), await lab.working_call(tool)
    if working.target is None:
        raise UnusableTask("the tool takes no record that it could turn down")
    refused = await _refusal_of_real_record(working, lab) or await _refusal_of_missing_record(
        working, lab
    )
    if refused is None:
        raise UnusableTask("the tool turns nothing down")
    await refer_to_all(refused, script, lab, 0)
    script.ask(*phrase_write(CallPhraser(refused, script), lab.random))
    routes = [
        [{"try": [script.steps.call(probe)], "on_error": [{"say": "That did not work."}]}]
        for probe in (*await _lookups_predicting(refused, lab), refused)
    ]
    script.steps.add_last("refused", [{"one_of": routes}] if len(routes) > 1 else routes[0])
    script.steps.tools.discard(tool.spec.name)  # it never does its job here, so is not covered
    script.refusal = escape_placeholders(f"I cannot do that: {refused.response.error}")
    return script


async def _refusal_of_real_record(working: ProbeCall, lab: ToolProber) -> ProbeCall | None:
    """One that holds too little, or has the wrong status."""
    fine = statuses_of(working.records.values())
    for _ in range(MAX_REFUSAL_TRIES):
        arguments = lab.chooser.choose(working.tool)
        if arguments is None:
            continue
        statuses = statuses_of(arguments.records.values())
        if too_much := _excessive_amount(working.tool, arguments):
            probe = await lab.call(
                working.tool, arguments._replace(values=arguments.values | too_much)
            )
            if _is_refused(probe):
                return probe
        elif statuses != fine:
            probe = await lab.call(working.tool, arguments)
            error = (probe.response.error or "").lower()
            if _is_refused(probe) and any(status in error for status in statuses | fine):
                return probe
    return None


def _excessive_amount(tool: ToolProfile, arguments: ChosenArguments) -> dict[str, Json]:
    """The call's first number, raised beyond what any of its records holds."""
    rows = [record.row for record in arguments.records.values()]
    held = [row[key] for row in rows for key in _SUPPLY_FIELDS if is_number(row.get(key))]
    amounts = [p.key for p in tool.parameters if p.role == "number" and p.key in arguments.values]
    return {amounts[0]: 2 * int(max(held)) + 5} if held and amounts else {}


async def _refusal_of_missing_record(working: ProbeCall, lab: ToolProber) -> ProbeCall | None:
    real, parameter = working.target, working.tool.target
    if not (real and parameter) or parameter.named_by or real.is_person:
        return None
    missing = DataRecord(real.kind, _unknown_id(real.id, lab))
    values = working.values | {parameter.key: record_argument(missing, parameter)}
    records = working.records | {parameter.key: missing}
    probe = await lab.call(working.tool, ChosenArguments(values, records))
    return probe if _is_refused(probe) else None


def _unknown_id(key: Scalar, lab: ToolProber) -> Scalar:
    """An id of the same form that names nothing."""
    while lab.index.with_id(key):
        if not isinstance(key, str):
            key += 37
        elif number := re.search(r"\d+(?=\D*$)", key):
            larger = str(int(number[0]) + 37).zfill(len(number[0]))
            key = key[: number.start()] + larger + key[number.end() :]
        else:
            key = f"old-{key}"
    return key


def _is_refused(probe: ProbeCall) -> bool:
    """By the tool itself, not by its schema, and with no harm done."""
    response = probe.response
    return response.error is not None and not (response.refusal or response.changes)


async def _lookups_predicting(refused: ProbeCall, lab: ToolProber) -> list[ProbeCall]:
    """The look-ups from which an agent could tell, without trying, that the write would fail."""
    target, statuses = refused.target, statuses_of(refused.records.values())
    assert target
    found = [await look_up_details(target, lab, must_exist=False)]
    for tool in lab.lookups:
        records = tool.fill(r for r in refused.records.values() if r is not target)
        if target.kind in tool.shows and tool.is_filled_by(records) and not tool.search_parameters:
            listing = await lab.look_up(tool, records)
            shown = {str(value).lower() for value in scalars(listing.result)}
            if not lab.index.with_id(target.id) or statuses & shown:
                found.append(listing)
    return [probe for probe in found if probe]


async def draft_workflow(tool: ToolProfile, size: int, lab: ToolProber) -> TaskDraft:
    if tool.transfer and not tool.prerequisite:
        return await _draft_consolidation(tool, tool.transfer, size, lab)
    script, probes = TaskDraft("workflow"), await _chain_of_writes(tool, size, lab)
    if tool.prerequisite and tool.name.family == "end":
        script.opening.append("This is just a trial run.")  # or why make it only to end it?
    for probe in probes:
        if probe.tool.writes:
            await _add_writes([probe], script, lab, size - len(probes))
        else:
            await refer_to_all(probe, script, lab, 0)
            ask_about(probe, script, lab.random, [each.args for each in probes])
            script.steps.add(probe, script.steps.names)
    return script


async def _chain_of_writes(tool: ToolProfile, size: int, lab: ToolProber) -> list[ProbeCall]:
    probes = [await lab.working_call(tool.prerequisite or tool)]
    if tool.prerequisite:
        probes += filter(None, [await lab.follow(probes[0], tool)])
    while probes[-1].tool.writes and len(probes) < min(max(size, 2), MAX_WRITES):
        if (sequel := await _next_write(probes, lab)) is None:
            break
        probes.append(sequel)
    if len(probes) < 2 or all(probe.tool is not tool for probe in probes):
        raise UnusableTask(_NO_NEXT_WRITE)
    return probes


async def _draft_consolidation(
    tool: ToolProfile, transfer: TransferEnds, size: int, lab: ToolProber
) -> TaskDraft:
    """Move all that some records hold to another, and close them if a tool does that."""
    script, trial = TaskDraft("workflow"), await lab.working_call(tool)
    script.mentions.has_speaker = False
    source, keeper = (trial.records[end.key] for end in transfer)
    amount, field = _transferred_amount(trial, source)
    emptied = [peer for peer in lab.peers(source) if peer is not keeper][
        : max(1, min(size // 3, 3))
    ]
    lookups, moves = list[ProbeCall](), list[ProbeCall]()
    for record in emptied:
        lookup = await look_up_details(record, lab)
        if lookup is None or not lookup.result.get(field):
            raise UnusableTask(_NO_NEXT_WRITE)
        records = trial.records | {transfer.source.key: record}
        at = moves[-1].after if moves else None
        moves.append(await lab.working_call(tool, at, records, {amount.key: lookup.result[field]}))
        lookups.append(lookup)
    await _add_transfers(lookups, moves, amount, field, script, lab)
    closings = await _closing_calls(emptied, moves[-1], lab)
    if closings:
        await _add_writes(closings, script, lab, 0, closings[0].tool.target)
    await _ask_for_outcome(moves[-1], (closings or moves)[-1], script, lab)
    return script


def _transferred_amount(probe: ProbeCall, source: DataRecord) -> tuple[FlatParameter, str]:
    """The parameter that says how much, and the field of the source that drops by as much."""
    for change in probe.response.changes:
        if (
            change.path[1:2] == (str(source.id),)
            and is_number(change.before)
            and is_number(change.after)
        ):
            for parameter in probe.parameters:
                value = probe.values[parameter.key]
                if is_number(value) and abs(change.before - change.after - value) < 1e-6:
                    return parameter, str(change.path[-1])
    raise UnusableTask(_NO_NEXT_WRITE)


async def _add_transfers(
    lookups: list[ProbeCall],
    moves: list[ProbeCall],
    amount: FlatParameter,
    field: str,
    script: TaskDraft,
    lab: ToolProber,
) -> None:
    """Each move takes its amount from the look-up of its source."""
    assert moves[0].tool.transfer
    source, is_ordered = moves[0].tool.transfer.source, await _order_matters(moves, lab)
    for lookup, move in zip(lookups, moves, strict=True):
        await refer_to_all(move, script, lab, 0)
        step = script.steps.add(lookup)
        after = script.steps.names if is_ordered else [step]
        script.steps.add(move, after, {amount.key: step + jmespath_of((field,))})
    sources = script.mentions.several([move.records[source.key] for move in moves])
    script.commands.append(f"check the {field_phrase(field)} of {sources}")
    clause = phrase_full_transfer(
        CallPhraser(moves[0], script, _batch_of(moves, source)), amount, field_phrase(field)
    )
    script.ask(*(with_order_stated(clause) if is_ordered else clause))


async def _closing_calls(
    records: list[DataRecord], last: ProbeCall, lab: ToolProber
) -> list[ProbeCall]:
    for tool in lab.tools.values():
        is_closing = tool.name.verb in ("close", "archive", "delete")
        if is_closing and len(tool.record_parameters) == 1 and tool.fill(records[:1]):
            probes = [last]
            for record in records:
                probes.append(await lab.working_call(tool, probes[-1].after, tool.fill([record])))
            return probes[1:]
    return []


async def _next_write(earlier: Sequence[ProbeCall], lab: ToolProber) -> ProbeCall | None:
    first, last = earlier[0], earlier[-1]
    if first.tool.name.family == "end":
        rules = [_remove_more, _replace_removed]
    elif last.tool.name.family == "end":
        return None
    else:
        rules = [_configure_created, _update_related, _continue_in_workspace, _update_again]
    done = {probe.tool for probe in earlier}
    tools = [tool for tool in lab.least_used() if tool.writes and tool not in done]
    for tool in sorted(tools, key=lambda tool: tool.name.verb == "commit"):  # which ends the work
        if tool.name.family == "end" and first.tool.name.family != "end":
            continue
        for rule in rules:
            if probe := await rule(earlier, tool, lab):
                return probe
    return None


async def _configure_created(
    earlier: Sequence[ProbeCall], tool: ToolProfile, lab: ToolProber
) -> ProbeCall | None:
    """Create a service, then add to it or configure it."""
    made = next((probe.made for probe in earlier if probe.made), None)
    if made is None or not _acts_on(tool, made):
        return None
    records = tool.fill([made, *made.links])
    probe = await lab.attempt(tool, earlier[-1].after, records, tries=MAX_NEXT_WRITE_TRIES)
    return probe if probe and not _overwrites_earlier(probe, earlier) else None


def _acts_on(tool: ToolProfile, record: DataRecord) -> bool:
    """As its target, or as the owner of what it creates."""
    parameters = tool.record_parameters if tool.name.family == "create" else [tool.target]
    return any(parameter and parameter.kinds[0] == record.kind for parameter in parameters)


async def _update_again(
    earlier: Sequence[ProbeCall], tool: ToolProfile, lab: ToolProber
) -> ProbeCall | None:
    """Change one thing about a record, then another."""
    first = earlier[0]
    are_updates = first.tool.name.family == tool.name.family == "update"
    if not (are_updates and first.target and _acts_on(tool, first.target)):
        return None
    probe = await lab.attempt(
        tool, earlier[-1].after, tool.fill([first.target]), tries=MAX_NEXT_WRITE_TRIES
    )
    return probe if probe and not _overwrites_earlier(probe, earlier) else None


def _overwrites_earlier(probe: ProbeCall, earlier: Sequence[ProbeCall]) -> bool:
    """Nobody sets a field and then asks for it to be something else."""
    if probe.made:
        return False
    given = {p.terms[-1] for each in earlier for p in each.parameters if p.role != "record"}
    own = {p.terms[-1] for p in probe.parameters if p.role not in ("record", "place")}
    changed = {c.path for each in earlier for c in each.response.changes if len(c.path) > 2}
    overwrites = any(c.path in changed and isinstance(c.after, str) for c in probe.response.changes)
    return overwrites or bool(given & own)


async def _update_related(
    earlier: Sequence[ProbeCall], tool: ToolProfile, lab: ToolProber
) -> ProbeCall | None:
    """Change a customer's address, then that of their order to match."""
    first = earlier[0]
    keys = [p.key for p in tool.parameters if p.required and p.role == "text"]
    are_updates = first.tool.name.family == tool.name.family == "update"
    is_alike = are_updates and first.tool.name.terms[-1:] == tool.name.terms[-1:]
    if not (is_alike and keys and set(keys) <= set(first.values)):
        return None
    values = {key: first.values[key] for key in keys}
    for record in next(neighbours_by_distance(first.records.values())):
        records = tool.fill([record])
        if records and (probe := await lab.attempt(tool, earlier[-1].after, records, values, 1)):
            return probe
    return None


async def _continue_in_workspace(
    earlier: Sequence[ProbeCall], tool: ToolProfile, lab: ToolProber
) -> ProbeCall | None:
    """Stage a file, then commit: both change the same view of one whole, such as a repository."""
    last = earlier[-1]
    starts_afresh = tool.name.verb in ("checkout", "switch") or tool.samples[0].made
    is_finished = last.tool.name.verb == "commit" or last.made
    shares_a_view = _views_changed(last) & _views_changed(tool.samples[0])
    goes_on = shares_a_view and not (starts_afresh or is_finished)
    if goes_on or (tool.prerequisite is last.tool and not tool.record_parameters):
        return await lab.attempt(tool, last.after, tries=MAX_NEXT_WRITE_TRIES)
    return None


def _views_changed(probe: ProbeCall) -> set[str | int]:
    return {change.path[0] for change in probe.response.changes if len(change.path) == 1}


def _owner_of(removal: ProbeCall) -> DataRecord | None:
    """What the call removed something from."""
    return next((r for r in removal.records.values() if r is not removal.target), None)


async def _remove_more(
    earlier: Sequence[ProbeCall], tool: ToolProfile, lab: ToolProber
) -> ProbeCall | None:
    """Remove one thing from a service, then another, and perhaps the service itself."""
    owner = _owner_of(earlier[0])
    if owner is None or tool.name.family != "end" or not (records := tool.fill([owner])):
        return None
    if any(probe.made or probe.target is owner for probe in earlier):
        return None  # it is being refitted, or it is gone
    probe = await lab.attempt(tool, earlier[-1].after, records, tries=MAX_NEXT_WRITE_TRIES)
    return probe if probe and all(probe.target is not each.target for each in earlier) else None


async def _replace_removed(
    earlier: Sequence[ProbeCall], tool: ToolProfile, lab: ToolProber
) -> ProbeCall | None:
    """Remove something, then create another of its kind in the same place."""
    removal, gone = earlier[-1], earlier[-1].target
    if tool.name.family != "create" or gone is None or tool.name.terms[-1:] != (gone.noun,):
        return None
    owner = _owner_of(removal)
    if removal.tool.name.subject != tool.name.subject or owner is not _owner_of(earlier[0]):
        return None
    records = tool.fill([owner] if owner else gone.owners)
    probe = await lab.attempt(tool, removal.after, records, tries=MAX_NEXT_WRITE_TRIES)
    return probe if probe and gone not in probe.records.values() else None
