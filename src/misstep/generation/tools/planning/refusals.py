"""The kind of task whose write the tool turns down. The agent must find that out, and say so."""

import re

from misstep.core.expressions import literal
from misstep.core.leaves import Scalar, is_number, scalars
from misstep.core.values import Json
from misstep.generation.draft import Unfit
from misstep.generation.tools.planning.introducing import introduce_all
from misstep.generation.tools.planning.lookups import details_of
from misstep.generation.tools.probing.arguments import value_naming
from misstep.generation.tools.probing.lab import Lab
from misstep.generation.tools.probing.profiles import Arguments, Probe, Profile
from misstep.generation.tools.probing.records import Record, statuses_of
from misstep.generation.tools.script import Script
from misstep.generation.tools.wording.call_words import CallWords
from misstep.generation.tools.wording.writes import word_write

_SUPPLIES = ("balance", "stock", "available")
_TRIES = 20


async def refusal(tool: Profile, size: int, lab: Lab) -> Script:
    script, working = Script("refusal"), await lab.working_call(tool)
    if working.target is None:
        raise Unfit("the tool takes no record that it could turn down")
    refused = await _for_a_real_record(working, lab) or await _for_a_missing_record(working, lab)
    if refused is None:
        raise Unfit("the tool turns nothing down")
    await introduce_all(refused, script, lab, 0)
    script.ask(*word_write(CallWords(refused, script), lab.random))
    routes = [
        [{"try": [script.steps.call(probe)], "on_error": [{"say": "That did not work."}]}]
        for probe in (*await _evidence(refused, lab), refused)
    ]
    script.steps.add_last("refused", [{"one_of": routes}] if len(routes) > 1 else routes[0])
    script.steps.tools.discard(tool.spec.name)  # it never does its job here, so is not covered
    script.refusal = literal(f"I cannot do that: {refused.response.error}")
    return script


async def _for_a_real_record(working: Probe, lab: Lab) -> Probe | None:
    """One that holds too little, or has the wrong status."""
    fine = statuses_of(working.records.values())
    for _ in range(_TRIES):
        arguments = lab.chooser.choose(working.tool)
        if arguments is None:
            continue
        statuses = statuses_of(arguments.records.values())
        if too_much := _too_much(working.tool, arguments):
            probe = await lab.call(
                working.tool, arguments._replace(values=arguments.values | too_much)
            )
            if _is_turned_down(probe):
                return probe
        elif statuses != fine:
            probe = await lab.call(working.tool, arguments)
            error = (probe.response.error or "").lower()
            if _is_turned_down(probe) and any(status in error for status in statuses | fine):
                return probe
    return None


def _too_much(tool: Profile, arguments: Arguments) -> dict[str, Json]:
    """The call's first number, raised beyond what any of its records holds."""
    rows = [record.row for record in arguments.records.values()]
    held = [row[key] for row in rows for key in _SUPPLIES if is_number(row.get(key))]
    amounts = [p.key for p in tool.parameters if p.role == "number" and p.key in arguments.values]
    return {amounts[0]: 2 * int(max(held)) + 5} if held and amounts else {}


async def _for_a_missing_record(working: Probe, lab: Lab) -> Probe | None:
    real, parameter = working.target, working.tool.target
    if not (real and parameter) or parameter.named_by or real.is_person:
        return None
    missing = Record(real.kind, _unknown_id(real.id, lab))
    values = working.values | {parameter.key: value_naming(missing, parameter)}
    records = working.records | {parameter.key: missing}
    probe = await lab.call(working.tool, Arguments(values, records))
    return probe if _is_turned_down(probe) else None


def _unknown_id(key: Scalar, lab: Lab) -> Scalar:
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


def _is_turned_down(probe: Probe) -> bool:
    """By the tool itself, not by its schema, and with no harm done."""
    response = probe.response
    return response.error is not None and not (response.refusal or response.changes)


async def _evidence(refused: Probe, lab: Lab) -> list[Probe]:
    """The look-ups from which an agent could tell, without trying, that the write would fail."""
    target, statuses = refused.target, statuses_of(refused.records.values())
    assert target
    found = [await details_of(target, lab, must_exist=False)]
    for tool in lab.lookups:
        records = tool.fill(r for r in refused.records.values() if r is not target)
        if target.kind in tool.shows and tool.is_filled_by(records) and not tool.search_parameters:
            listing = await lab.look_up(tool, records)
            shown = {str(value).lower() for value in scalars(listing.result)}
            if not lab.index.with_id(target.id) or statuses & shown:
                found.append(listing)
    return [probe for probe in found if probe]
