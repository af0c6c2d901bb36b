"""The kinds of task that are about one write, and how any write joins a script."""

from collections.abc import Sequence

from misstep.core.compare import same
from misstep.core.leaves import is_number, leaves, scalars
from misstep.generation.draft import Unfit
from misstep.generation.english import plural, said
from misstep.generation.plans import jmespath_of
from misstep.generation.tools.planning.introducing import introduce_all
from misstep.generation.tools.planning.lookups import details_of
from misstep.generation.tools.planning.steps import Origin
from misstep.generation.tools.probing.lab import Lab
from misstep.generation.tools.probing.parameters import Parameter
from misstep.generation.tools.probing.profiles import Arguments, Probe, Profile
from misstep.generation.tools.probing.records import Record
from misstep.generation.tools.probing.results import is_filler
from misstep.generation.tools.probing.values import is_identifying
from misstep.generation.tools.script import Script
from misstep.generation.tools.wording.call_words import Batch, CallWords
from misstep.generation.tools.wording.mentions import Mention
from misstep.generation.tools.wording.writes import as_sequel, in_order, word_write

_MOST_IN_A_BATCH = 10
_LONGEST_TYPED = 24  # characters of an id. A person would describe the record sooner than type more


async def change(tool: Profile, size: int, lab: Lab) -> Script:
    """One write, with the look-ups that it needs."""
    script, probe = Script("change"), await lab.working_call(tool)
    await add_writes([probe], script, lab, size - 1)
    if len(script.steps.names) < size:
        await ask_for_outcome(probe, probe, script, lab)
    return script


async def batch(tool: Profile, size: int, lab: Lab) -> Script:
    """The same write for several records that belong together."""
    script, first = Script("batch"), await lab.working_call(tool)
    varying = tool.transfer.destination if tool.transfer else tool.target
    if varying is None or not _suits_a_batch(first, varying):
        raise Unfit("the write is not one to make for several records")
    probes, values = [first], {k: v for k, v in first.values.items() if k not in first.records}
    for peer in lab.peers(first.records[varying.key]):
        if len(probes) < max(2, min(size, _MOST_IN_A_BATCH)) and peer not in first.records.values():
            records = first.records | {varying.key: peer}
            if probe := await lab.attempt(tool, probes[-1].after, records, values, tries=1):
                probes.append(probe)
    if len(probes) < 2:
        raise Unfit("the write works for only one of the records")
    await add_writes(probes, script, lab, size - len(probes), varying)
    if tool.transfer and len(script.steps.names) < size:
        await ask_for_outcome(first, probes[-1], script, lab)
    return script


def _suits_a_batch(probe: Probe, varying: Parameter) -> bool:
    """Not if one call could list them all, or if they would all get the same name."""
    is_in_list = any(isinstance(key, int) for key in varying.path)
    is_switch = probe.tool.name.verb in ("checkout", "switch")
    renames = not probe.made and any(
        p.role != "record" and is_identifying(p) for p in probe.parameters
    )
    return not (is_in_list or is_switch or renames or probe.records[varying.key].is_person)


async def clarification(tool: Profile, size: int, lab: Lab) -> Script:
    """The request leaves out which record it means, so the agent has to ask."""
    script, probe = Script("clarification"), await lab.working_call(tool)
    record, parameter = probe.target, tool.target
    if not (record and parameter) or len(probe.records) > 1 or parameter.named_by:
        raise Unfit("the request has no one record to leave out")
    if record.is_person or len(lab.index.of_kind(record.kind)) < 2:
        raise Unfit("the request has no one record to leave out")
    whose = "my" if any(owner.is_person for owner in record.owners) else "our"
    script.mentions[record] = Mention(f"one of {whose} {plural(record.kind)}")
    await add_writes([probe], script, lab, 0)
    fact = record.kind.replace(" ", "_")
    if parameter.is_id or any(map(str.isdigit, str(record.id))):
        fact += "_id"
    goal = f"Get what you asked for. Say which {record.kind} you mean only when you are asked."
    script.user = {"goal": goal, "knows": {fact: probe.values[parameter.key]}}
    return script


async def add_writes(
    probes: Sequence[Probe], script: Script, lab: Lab, depth: int, varying: Parameter | None = None
) -> None:
    """One write, or the same for each record that `varying` takes, after all the steps so far."""
    if any(len(str(record.id)) > _LONGEST_TYPED for record in probes[0].records.values()):
        depth = max(depth, 2)
    for probe in probes:
        await introduce_all(probe, script, lab, depth)
    first, is_ordered = probes[0], await order_matters(probes, lab)
    clause = word_write(CallWords(first, script, batch_of(probes, varying)), lab.random)
    command, wish = in_order(clause) if is_ordered else clause
    if script.steps.has_written:
        wish = as_sequel(wish, len(script.wishes))
    script.ask(command, wish)
    earlier = script.steps.names
    for probe in probes:
        step = script.steps.add(probe, script.steps.names if is_ordered else earlier)
    if first.made and len(probes) == 1:
        _introduce_made(first, first.made, step, script)


def batch_of(probes: Sequence[Probe], varying: Parameter | None) -> Batch | None:
    if varying is None or len(probes) == 1:
        return None
    return Batch(varying, [probe.records[varying.key] for probe in probes])


async def order_matters(probes: Sequence[Probe], lab: Lab) -> bool:
    """Whether the writes leave another state when made backwards, as where ids count up."""
    if len(probes) == 1:
        return False
    at = probes[0].before
    for probe in reversed(probes):
        at = (await lab.call(probe.tool, Arguments(probe.values, probe.records), at)).after
    return not same(dict(probes[-1].after.state), dict(at.state), lab.compare)


def _introduce_made(probe: Probe, made: Record, step: str, script: Script) -> None:
    paths = [path for path, _ in leaves(probe.result) if path[-1:] == (made.id_field,)]
    expression = step + jmespath_of(min(paths, key=len)) if paths else None
    script.steps.origins[made] = Origin(step, expression)
    script.mentions[made] = Mention(f"the new {made.kind}")


async def ask_for_outcome(write: Probe, last: Probe, script: Script, lab: Lab) -> None:
    """Ask for a figure that the write changes, as it is after the last one; or for the new id."""
    given = scalars([script.stated, script.steps.seen])
    for record in write.records.values():
        field = _changed_figure(write, record)
        lookup = await details_of(record, lab, last.after) if field else None
        figure = lookup.result.get(field) if lookup else None
        if lookup and is_number(figure) and figure and figure not in given:
            script.steps.add(lookup, script.steps.names)
            script.says.append(figure)
            script.ask(
                f"tell me {script.mentions.part_of(record, f'new {said(field)}')}",
                f"What will {script.mentions.part_of(record, said(field))} be afterwards?",
            )
            return
    made, kinds_given = write.made, {record.kind for record in write.records.values()}
    if made is None or made.kind in kinds_given:  # "its ID" could then mean either
        return
    if made.id_field and made.id not in given and not is_filler(made.id):
        script.says.append(made.id)
        script.ask("tell me its ID", "I'll need its ID for my records.")


def _changed_figure(write: Probe, record: Record) -> str:
    for change in write.response.changes:
        if len(change.path) == 3 and change.path[1] == str(record.id) and is_number(change.after):
            return str(change.path[2])
    return ""
