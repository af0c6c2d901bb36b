"""The kind of task with several writes, of which each builds on those before."""

from misstep.core.leaves import is_number
from misstep.generation.draft import Unfit
from misstep.generation.english import said
from misstep.generation.plans import jmespath_of
from misstep.generation.tools.planning.changing import (
    add_writes,
    ask_for_outcome,
    batch_of,
    order_matters,
)
from misstep.generation.tools.planning.introducing import introduce_all
from misstep.generation.tools.planning.lookups import details_of
from misstep.generation.tools.planning.sequels import next_write
from misstep.generation.tools.probing.lab import Lab
from misstep.generation.tools.probing.parameters import Parameter
from misstep.generation.tools.probing.profiles import Probe, Profile, Transfer
from misstep.generation.tools.probing.records import Record
from misstep.generation.tools.script import Script
from misstep.generation.tools.wording.call_words import CallWords
from misstep.generation.tools.wording.questions import ask_about
from misstep.generation.tools.wording.writes import in_order, word_emptying

_MOST_WRITES = 4
_NO_SEQUEL = "no other call builds on this one"


async def workflow(tool: Profile, size: int, lab: Lab) -> Script:
    if tool.transfer and not tool.prerequisite:
        return await _wind_up(tool, tool.transfer, size, lab)
    script, probes = Script("workflow"), await _chain(tool, size, lab)
    if tool.prerequisite and tool.name.family == "end":
        script.opening.append("This is just a trial run.")  # or why make it only to end it?
    for probe in probes:
        if probe.tool.writes:
            await add_writes([probe], script, lab, size - len(probes))
        else:
            await introduce_all(probe, script, lab, 0)
            ask_about(probe, script, lab.random, [each.args for each in probes])
            script.steps.add(probe, script.steps.names)
    return script


async def _chain(tool: Profile, size: int, lab: Lab) -> list[Probe]:
    probes = [await lab.working_call(tool.prerequisite or tool)]
    if tool.prerequisite:
        probes += filter(None, [await lab.follow(probes[0], tool)])
    while probes[-1].tool.writes and len(probes) < min(max(size, 2), _MOST_WRITES):
        if (sequel := await next_write(probes, lab)) is None:
            break
        probes.append(sequel)
    if len(probes) < 2 or all(probe.tool is not tool for probe in probes):
        raise Unfit(_NO_SEQUEL)
    return probes


async def _wind_up(tool: Profile, transfer: Transfer, size: int, lab: Lab) -> Script:
    """Move all that some records hold to another, and close them if a tool does that."""
    script, trial = Script("workflow"), await lab.working_call(tool)
    script.mentions.has_speaker = False
    source, keeper = (trial.records[end.key] for end in transfer)
    amount, field = _what_moves(trial, source)
    emptied = [peer for peer in lab.peers(source) if peer is not keeper][
        : max(1, min(size // 3, 3))
    ]
    lookups, moves = list[Probe](), list[Probe]()
    for record in emptied:
        lookup = await details_of(record, lab)
        if lookup is None or not lookup.result.get(field):
            raise Unfit(_NO_SEQUEL)
        records = trial.records | {transfer.source.key: record}
        at = moves[-1].after if moves else None
        moves.append(await lab.working_call(tool, at, records, {amount.key: lookup.result[field]}))
        lookups.append(lookup)
    await _add_moves(lookups, moves, amount, field, script, lab)
    closings = await _closings(emptied, moves[-1], lab)
    if closings:
        await add_writes(closings, script, lab, 0, closings[0].tool.target)
    await ask_for_outcome(moves[-1], (closings or moves)[-1], script, lab)
    return script


def _what_moves(probe: Probe, source: Record) -> tuple[Parameter, str]:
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
    raise Unfit(_NO_SEQUEL)


async def _add_moves(
    lookups: list[Probe],
    moves: list[Probe],
    amount: Parameter,
    field: str,
    script: Script,
    lab: Lab,
) -> None:
    """Each move takes its amount from the look-up of its source."""
    assert moves[0].tool.transfer
    source, is_ordered = moves[0].tool.transfer.source, await order_matters(moves, lab)
    for lookup, move in zip(lookups, moves, strict=True):
        await introduce_all(move, script, lab, 0)
        step = script.steps.add(lookup)
        after = script.steps.names if is_ordered else [step]
        script.steps.add(move, after, {amount.key: step + jmespath_of((field,))})
    sources = script.mentions.several([move.records[source.key] for move in moves])
    script.commands.append(f"check the {said(field)} of {sources}")
    clause = word_emptying(
        CallWords(moves[0], script, batch_of(moves, source)), amount, said(field)
    )
    script.ask(*(in_order(clause) if is_ordered else clause))


async def _closings(records: list[Record], last: Probe, lab: Lab) -> list[Probe]:
    for tool in lab.tools.values():
        is_closing = tool.name.verb in ("close", "archive", "delete")
        if is_closing and len(tool.record_parameters) == 1 and tool.fill(records[:1]):
            probes = [last]
            for record in records:
                probes.append(await lab.working_call(tool, probes[-1].after, tool.fill([record])))
            return probes[1:]
    return []
