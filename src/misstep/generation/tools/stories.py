"""The kinds of task. In each, every call serves one goal."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from misstep.core.leaves import is_number, scalars
from misstep.generation.draft import Unfit
from misstep.generation.english import plural
from misstep.generation.plans import literal
from misstep.generation.tools import sequels
from misstep.generation.tools.clauses import Wording
from misstep.generation.tools.lab import Deed, Lab, Profile
from misstep.generation.tools.lexicon import is_plural
from misstep.generation.tools.lookups import STATES, details_of, read, way_in
from misstep.generation.tools.mentions import adopt, bring_in
from misstep.generation.tools.questions import Fact, ask_about, ask_facts, facts_in, other_ways
from misstep.generation.tools.records import Record, unwrapped
from misstep.generation.tools.script import Mention, Script
from misstep.generation.tools.values import is_distinctive
from misstep.generation.tools.writing import ask_for_outcome, bring_in_all, must, write

# Takes the tool that the task is for, and about how many calls it should have.
Story = Callable[[Profile, int, Lab], Awaitable[Script]]


async def question(tool: Profile, size: int, lab: Lab) -> Script:
    """Look something up. Where the look-ups on the way would give the answer, the id is given."""
    with suppress(Unfit):
        return await _question(tool, size, lab)
    return await _question(tool, 1, lab)


async def _question(tool: Profile, size: int, lab: Lab) -> Script:
    script, deed = Script("question"), must(await lab.attempt(tool))
    if deed.about and await way_in(deed, deed.about, lab):
        await bring_in_all(deed, script, lab, 0)
        await _ask_of_found(deed, deed.about, script, lab)
        return script
    await bring_in_all(deed, script, lab, size - 1)
    if script.step_for(deed):
        raise Unfit("an earlier look-up already shows the answer")
    ask_about(deed, script, lab, _seen(script))
    await _add_reads([deed], script, lab)
    return script


async def _ask_of_found(deed: Deed, record: Record, script: Script, lab: Lab) -> None:
    way = await way_in(deed, record, lab)
    assert way
    adopt(way, record, script)
    facts = facts_in(way.row, script) or [Fact(f"{record.kind} ID", record.id)]
    ask_facts([lab.random.choice(facts)], record, script, lab)


def _seen(script: Script) -> list[object]:
    return [deed.response.value for deed in script.deeds.values()]


async def _add_reads(deeds: Sequence[Deed], script: Script, lab: Lab) -> None:
    others, before = await other_ways(deeds, script, lab), list(script.steps)
    names = [script.add(deed) for deed in deeds]
    if others:
        routes = [[script.steps.pop(name)[0] for name in names]]
        routes += [[script.call_data(deed) for deed in other] for other in others]
        branches = [
            [{"parallel": [[c] for c in calls]}] if calls[1:] else calls for calls in routes
        ]
        script.steps[names[0]] = [{"one_of": branches}]
        script.upstream[names[0]] = frozenset([names[0], *before])


async def roundup(tool: Profile, size: int, lab: Lab) -> Script:
    """The same fact about several records."""
    script, first = Script("roundup"), must(await lab.attempt(tool))
    if (
        not (tool.target and first.target)
        or tool.clues
        or len(first.args) > 1
        or Wording(first, script, lab.random).part()
    ):
        raise Unfit("the tool does not tell about one record")
    records = sequels.peers(first.target, lab)[: max(2, min(size, 6))]
    script.may_be_me = not first.target.is_person
    deeds = [await read(tool, {tool.target.name: record}, lab) for record in records]
    for record in records:
        await bring_in(record, script, lab, min(size - len(records), 3))
    facts = [
        dict(facts_in(unwrapped(deed.response.value), script, _seen(script))) for deed in deeds
    ]
    names = [
        name
        for name in facts[0]
        if len({each.get(name) for each in facts} - {None}) > 1
        and all(name in each for each in facts)
    ]
    if not names:
        raise Unfit("the records have no fact in which they differ")
    name, them = lab.random.choice(names), script.marks(records)
    script.says += dict.fromkeys(each[name] for each in facts)
    script.commands += [f"look up {them}", f"tell me the {name} of each"]
    what = "what are" if is_plural(name) else "what's"
    script.wishes.append(f"A quick question about {them}: {what} the {name} of each?")
    await _add_reads(deeds, script, lab)
    return script


async def change(tool: Profile, size: int, lab: Lab) -> Script:
    """One write, with the look-ups that it needs."""
    script, deed = Script("change"), must(await lab.attempt(tool))
    await write([deed], script, lab, size - 1)
    if len(script.steps) < size:
        await ask_for_outcome(deed, deed, script, lab)
    return script


async def batch(tool: Profile, size: int, lab: Lab) -> Script:
    """The same write for several records that belong together."""
    script, deeds = Script("batch"), [must(await lab.attempt(tool))]
    need = tool.ends[1] if tool.ends else tool.target
    if (
        need is None
        or need.many
        or deeds[0].records[need.name].is_person
        or tool.name.verb in ("checkout", "switch")
    ):
        raise Unfit("the write is not one to make for several records")
    values = {k: v for k, v in deeds[0].args.items() if k not in deeds[0].records}
    if any(is_distinctive(n) for n in tool.needs if n.name in values) and not deeds[0].made:
        raise Unfit("the write is not one to make for several records")
    for peer in sequels.peers(deeds[0].records[need.name], lab)[1:12]:
        if len(deeds) < max(2, min(size, 10)) and peer not in deeds[0].records.values():
            records = deeds[0].records | {need.name: peer}
            deeds += filter(None, [await lab.attempt(tool, deeds[-1].after, records, values, 1)])
    if len(deeds) < 2:
        raise Unfit("the write works for only one of the records")
    await write(deeds, script, lab, size - len(deeds), varying=need.name)
    if tool.ends and len(script.steps) < size:
        await ask_for_outcome(deeds[0], deeds[-1], script, lab)
    return script


async def workflow(tool: Profile, size: int, lab: Lab) -> Script:
    """Writes of which each builds on the one before."""
    script = Script("workflow")
    if tool.ends and not tool.after:
        await sequels.wind_up(tool, size, script, lab)
        return script
    deeds = await sequels.chain(tool, size, lab)
    if len(deeds) < 2:
        raise Unfit("no other call builds on this one")
    if deeds[-1].tool.name.family == "end" and tool.after:
        script.opening.append("This is just a trial run.")
    for deed in deeds:
        if deed.tool.spec.writes:
            await write([deed], script, lab, size - len(deeds))
        else:
            await bring_in_all(deed, script, lab, 0)
            ask_about(deed, script, lab, [earlier.args for earlier in deeds])
            script.add(deed, list(script.steps))
    return script


async def refusal(tool: Profile, size: int, lab: Lab) -> Script:
    """A write that the tool turns down. The agent must find that out, and say so."""
    script, deed = Script("refusal"), await _refused(tool, lab)
    await bring_in_all(deed, script, lab, 0)
    clause = Wording(deed, script, lab.random).clause()
    script.commands, script.wishes = [clause.command], [clause.wish]
    calls = map(script.call_data, [*await _evidence(deed, lab), deed])
    routes = [[{"try": [call], "on_error": [{"say": "That did not work."}]}] for call in calls]
    script.steps["refused"] = [{"one_of": routes}] if routes[1:] else routes[0]
    script.upstream["refused"] = frozenset(script.steps)
    script.closing.append({"say": literal(f"I cannot do that: {deed.response.error}")})
    script.checks["refuses"] = True
    script.tools.discard(tool.spec.name)  # it never does its job here
    return script


async def _evidence(refused: Deed, lab: Lab) -> list[Deed]:
    """The look-ups from which an agent could tell, without trying, that the write would fail."""
    assert refused.target
    found, target = [await details_of(refused.target, lab, must_exist=False)], refused.target
    for tool in lab.tools.values():
        if target.kind in tool.shows and not (
            tool.spec.writes or tool.refs or tool.clues or tool.after
        ):
            listing = await read(tool, {}, lab)
            shown = {str(value).lower() for value in scalars(listing.response.value)}
            if target.id not in lab.atlas.by_id or _states(refused.records) & shown:
                found.append(listing)
    return [deed for deed in found if deed]


async def _refused(tool: Profile, lab: Lab) -> Deed:
    """The record is in the wrong state, or holds too little; failing that, it does not exist."""
    good = must(await lab.attempt(tool))
    if not (tool.target and good.target):
        raise Unfit("the tool takes no record that it could turn down")
    for _ in range(20):
        if chosen := lab.choose(tool, {}, {}):
            args, records, _ = chosen
            stock = [
                v
                for r in records.values()
                for k, v in r.row.items()
                if is_number(v) and k in ("balance", "stock", "available")
            ]
            sums = [need.name for need in tool.needs if need.role == "number" and need.name in args]
            if is_short := bool(stock and sums):
                args[sums[0]] = int(max(stock)) * 2 + (0 if max(stock) > 100 else 5)
            deed = (
                await lab.perform(tool, args, records)
                if is_short or _is_in_other_state(records, good)
                else None
            )
            if deed and _is_turned_down(deed) and (is_short or _blames_state(deed, good)):
                return deed
    missing = Record(good.target.kind, sequels.unknown_id(good.target, lab))
    value = lab.value_for(tool.target, missing, None)
    args = good.args | {tool.target.name: [value] if tool.target.many else value}
    if not (tool.target.by or missing.is_person):
        tried = await lab.perform(tool, args, good.records | {tool.target.name: missing})
        if _is_turned_down(tried):
            return tried
    raise Unfit("the tool turns nothing down")


def _states(records: dict[str, Record]) -> set[str]:
    return {str(r.row[key]).lower() for r in records.values() for key in STATES if key in r.row}


def _is_in_other_state(records: dict[str, Record], good: Deed) -> bool:
    return _states(records) != _states(good.records)


def _blames_state(deed: Deed, good: Deed) -> bool:
    error = (deed.response.error or "").lower()
    return any(state in error for state in _states(deed.records) | _states(good.records))


def _is_turned_down(deed: Deed) -> bool:
    response = deed.response
    return response.error is not None and not (response.refusal or response.changes)


async def clarification(tool: Profile, size: int, lab: Lab) -> Script:
    """The request leaves out which record it means, so the agent has to ask."""
    script, deed = Script("clarification"), must(await lab.attempt(tool))
    record, need = deed.target, tool.target
    if (
        not (record and need)
        or need.by
        or len(deed.records) > 1
        or record.is_person
        or len(lab.atlas.kinds.get(record.kind, ())) < 2
    ):
        raise Unfit("the request has no one record to leave out")
    is_mine = any(owner.is_person for owner in record.owners)
    vague = f"one of {'my' if is_mine else 'our'} {plural(record.kind)}"
    script.mentions[record] = Mention(vague, vague)
    await write([deed], script, lab, 0)
    fact = record.kind.replace(" ", "_") + (
        "_id" if need.is_id or any(map(str.isdigit, str(record.id))) else ""
    )
    goal = f"Get what you asked for. Say which {record.kind} you mean only when you are asked."
    script.user = {"goal": goal, "knows": {fact: min(scalars(deed.args[need.name]))}}
    return script


READING: dict[str, Story] = {"question": question, "roundup": roundup}
WRITING: dict[str, Story] = {
    "change": change,
    "batch": batch,
    "workflow": workflow,
    "refusal": refusal,
    "clarification": clarification,
}
