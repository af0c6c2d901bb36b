"""The kinds of task that only read."""

from collections.abc import Sequence
from contextlib import suppress

from misstep.core.leaves import scalars
from misstep.core.values import Json
from misstep.generation.draft import Unfit
from misstep.generation.tools.planning.introducing import (
    introduce,
    introduce_all,
    introduce_by_id,
    use_finder,
)
from misstep.generation.tools.planning.lookups import finder_in
from misstep.generation.tools.probing.lab import Lab
from misstep.generation.tools.probing.profiles import Probe, Profile
from misstep.generation.tools.probing.records import Record
from misstep.generation.tools.probing.results import unwrapped
from misstep.generation.tools.script import Script
from misstep.generation.tools.wording.call_words import CallWords
from misstep.generation.tools.wording.questions import (
    ALREADY_SHOWN,
    Fact,
    ask_about,
    ask_facts,
    ask_of_each,
    facts_in,
)

_MOST_IN_A_ROUNDUP = 6
_MOST_IN_AN_OVERVIEW = 3


async def question(tool: Profile, size: int, lab: Lab) -> Script:
    """One look-up's answer. Where those on the way would give it, the id is given instead."""
    with suppress(Unfit):
        return await _question(tool, size - 1, lab)
    return await _question(tool, 0, lab)


async def _question(tool: Profile, depth: int, lab: Lab) -> Script:
    script, probe = Script("question"), await lab.working_call(tool)
    if probe.sought and (finder := await finder_in(probe, probe.sought, lab)):
        found = probe.sought
        await introduce_all(probe, script, lab, 0)
        use_finder(finder, found, script)
        facts = facts_in(finder.row, script) or [Fact(f"{found.kind} ID", found.id)]
        ask_facts([lab.random.choice(facts)], found, script, lab.random)
    else:
        await introduce_all(probe, script, lab, depth)
        await _add_question(probe, script, lab)
    return script


async def _add_question(probe: Probe, script: Script, lab: Lab) -> None:
    if script.steps.step_for(probe):
        raise Unfit(ALREADY_SHOWN)
    asked_before = len(script.says)
    ask_about(probe, script, lab.random, script.steps.seen)
    await _add_reads([probe], script.says[asked_before:], script, lab)


async def roundup(tool: Profile, size: int, lab: Lab) -> Script:
    """One fact about several records, or several things about one record."""
    script, first = Script("roundup"), await lab.working_call(tool)
    if first.target is None or tool.search_parameters:
        raise Unfit("the tool does not tell about one record")
    if len(first.values) == 1 and not CallWords(first, script).part():
        await _compare(first, first.target, size, script, lab)
    else:
        await _overview(first, size, script, lab)
    return script


async def _compare(first: Probe, one: Record, size: int, script: Script, lab: Lab) -> None:
    records = lab.peers(one)[: max(2, min(size, _MOST_IN_A_ROUNDUP))]
    probes = [await lab.look_up(first.tool, first.tool.fill([record])) for record in records]
    script.mentions.has_speaker = not one.is_person
    for record in records:
        await introduce(record, script, lab, min(size - len(records), 3))
    facts = [dict(facts_in(unwrapped(p.result), script, script.steps.seen)) for p in probes]
    shared = [name for name in facts[0] if all(name in each for each in facts)]
    differing = [name for name in shared if len({each[name] for each in facts}) > 1]
    if not differing:
        raise Unfit("the records have no fact in which they differ")
    name = lab.random.choice(differing)
    ask_of_each(name, records, script)
    script.says += [each[name] for each in facts]
    await _add_reads(probes, script.says, script, lab)


async def _overview(first: Probe, size: int, script: Script, lab: Lab) -> None:
    """Look-ups of different things that all belong to one record."""
    owners = [record for record in first.records.values() if record is not first.target]
    subject, probes = (owners or list(first.records.values()))[0], [first]
    for tool in lab.least_used():
        if len(probes) >= max(2, min(size, _MOST_IN_AN_OVERVIEW)):
            break
        records = tool.fill([subject]) if tool.is_lookup and not tool.search_parameters else {}
        is_new = records and all(tool.name.subject != probe.tool.name.subject for probe in probes)
        if is_new and (probe := await lab.attempt(tool, None, records, tries=6)):
            probes.append(probe)
    if len(probes) < 2:
        raise Unfit("no other tool tells about the record")
    await introduce(subject, script, lab, min(size - len(probes), 1))
    if not script.mentions[subject].is_me:
        script.setting = f"I'm checking up on {script.mentions.name(subject)}."
    for probe in probes:
        for record in probe.records.values():
            introduce_by_id(record, script)
        await _add_question(probe, script, lab)


async def _add_reads(probes: Sequence[Probe], answer: list[Json], script: Script, lab: Lab) -> None:
    """Add the look-ups, and as alternatives any others that give the whole answer."""
    names, routes = [script.steps.add(probe) for probe in probes], []
    wanted = scalars(answer)
    for tool in lab.lookups if answer else ():
        if tool is not probes[0].tool and not tool.search_parameters:
            route = await _same_subjects(tool, probes, script, lab)
            if wanted <= scalars([probe.result for probe in route]):
                routes.append(route)
    if routes:
        script.steps.allow_instead(names, routes)


async def _same_subjects(
    tool: Profile, probes: Sequence[Probe], script: Script, lab: Lab
) -> list[Probe]:
    """Calls of another tool that tell about the same records, from what the request gives."""
    calls = {}
    for probe in probes:
        records = tool.fill([*probe.records.values(), *script.mentions])
        if tool.is_filled_by(records):
            other, subject = await lab.look_up(tool, records), probe.target
            if not subject or subject in records.values() or subject.id in scalars(other.result):
                calls[str(other.values)] = other
    return list(calls.values())
