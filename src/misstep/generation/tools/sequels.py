"""Which calls belong together: records that are peers, and writes that build on one another."""

import re

from misstep.core.leaves import Scalar, is_number
from misstep.generation.draft import Unfit
from misstep.generation.tools.clauses import Wording
from misstep.generation.tools.lab import Deed, Lab, Profile
from misstep.generation.tools.lexicon import said
from misstep.generation.tools.lookups import details_of, expression
from misstep.generation.tools.records import Record, around
from misstep.generation.tools.script import Script
from misstep.generation.tools.survey import follow
from misstep.generation.tools.writing import ask_for_outcome, bring_in_all, must, write

MOST_WRITES = 4


def peers(record: Record, lab: Lab) -> list[Record]:
    """The record, then others of its kind: those of the same owner, if it has one."""
    owners = [
        owner for owner in record.owners if owner.is_person or owner is record.parent
    ] or record.owners[:1]
    pool = (
        [*owners[0].children, *owners[0].backlinks]
        if owners
        else lab.atlas.kinds.get(record.kind, [])
    )
    others = [
        other
        for other in dict.fromkeys(pool)
        if other.kind == record.kind and other.id != record.id
    ]
    return [record, *lab.random.sample(others, min(len(others), 12))]


def unknown_id(like: Record, lab: Lab) -> Scalar:
    """An id of the same form that names nothing."""
    key = like.id
    while key in lab.atlas.by_id:
        key = (
            key + 37
            if not isinstance(key, str)
            else re.sub(r"\d+(?=\D*$)", lambda m: str(int(m[0]) + 37).zfill(len(m[0])), key)
            if re.search(r"\d", key)
            else f"old-{key}"
        )
    return key


async def chain(tool: Profile, size: int, lab: Lab) -> list[Deed]:
    deeds = [must(await lab.attempt(tool.after or tool))]
    if tool.after:
        deeds.append(must(await follow(deeds[0], tool, lab)))
    while (
        len(deeds) < min(max(size, 2), MOST_WRITES)
        and deeds[-1].tool.spec.writes
        and deeds[-1].tool.name.family != "end"
    ):
        options = [
            t
            for t in lab.tools.values()
            if t.spec.writes and t.name.family != "end" and all(t is not d.tool for d in deeds)
        ]
        lab.random.shuffle(options)
        for option in sorted(
            options, key=lambda t: (t.name.verb == "commit", lab.used[t.spec.name])
        ):
            if deed := await _sequel(deeds, option, lab):
                deeds.append(deed)
                break
        else:
            break
    return deeds


async def _sequel(deeds: list[Deed], tool: Profile, lab: Lab) -> Deed | None:
    first, last = deeds[0], deeds[-1]
    made = next((deed.made for deed in deeds if deed.made), None)
    if made and tool.target and made.kind == tool.target.kinds[0]:
        known = {n.name: r for n in tool.refs for r in (*made.links, made) if r.kind in n.kinds}
        deed = await lab.attempt(tool, last.after, known, tries=6)
        return deed if deed and not _restates(deed, deeds) else None
    if shared := _shared_values(first, tool):
        return await _elsewhere(first, last, tool, shared, lab)
    if tool.after is last.tool or _in_one_place(last, tool):
        return await lab.attempt(tool, last.after, tries=6)
    if (
        first.target
        and not made
        and tool.target
        and first.target.kind == tool.target.kinds[0]
        and first.tool.name.family == tool.name.family == "update"
    ):
        deed = await lab.attempt(tool, last.after, {tool.target.name: first.target}, tries=6)
        return deed if deed and not _restates(deed, deeds) else None
    return None


def _restates(deed: Deed, earlier: list[Deed]) -> bool:
    """Nobody sets a field and then asks for it to be something else."""
    values = {name for each in earlier for name in each.args if name not in each.records}
    paths = {
        change.path for each in earlier for change in each.response.changes if len(change.path) > 2
    }
    own = {
        need.name
        for need in deed.tool.needs
        if need.name in deed.args and need.role not in ("place", "record")
    }
    return bool(values & own) or any(
        change.path in paths and isinstance(change.after, str) for change in deed.response.changes
    )


def _shared_values(first: Deed, tool: Profile) -> dict[str, object]:
    """The text that both tools set, such as an address."""
    names = [need.name for need in tool.needs if need.required and need.role == "text"]
    is_alike = (
        names
        and tool.name.family == first.tool.name.family == "update"
        and tool.name.terms[-1:] == first.tool.name.terms[-1:]
    )
    return (
        {name: first.args[name] for name in names}
        if is_alike and set(names) <= set(first.args)
        else {}
    )


async def _elsewhere(
    first: Deed, last: Deed, tool: Profile, values: dict[str, object], lab: Lab
) -> Deed | None:
    need = tool.target
    for record in next(around(first.records.values())):
        if (
            need
            and record.kind in need.kinds
            and (deed := await lab.attempt(tool, last.after, {need.name: record}, values, 1))
        ):
            return deed
    return None


def _in_one_place(last: Deed, tool: Profile) -> bool:
    """Whether both work on one whole, such as a repository, and change the same view of it."""
    views = [
        {c.path for c in deed.response.changes if len(c.path) == 1}
        for deed in (last, tool.samples[0])
    ]
    is_fresh_start = tool.name.verb in ("checkout", "switch") or (
        tool.name.family == "create" and bool(tool.name.nouns)
    )
    return (
        bool(views[0] & views[1])
        and not is_fresh_start
        and last.tool.name.verb != "commit"
        and not last.made
    )


async def wind_up(tool: Profile, size: int, script: Script, lab: Lab) -> None:
    """Move all that some records hold to another, and close them if a tool does that."""
    assert tool.ends
    source, target = (need.name for need in tool.ends)
    first = must(await lab.attempt(tool))
    amount, field = _what_moves(first, first.records[source])
    keeper, script.may_be_me = first.records[target], False
    emptied = [r for r in peers(first.records[source], lab) if r is not keeper][
        : max(1, min(size // 3, 3))
    ]
    moves: list[Deed] = []
    for record in emptied:
        look = must(await details_of(record, lab))
        held = {amount: look.response.value.get(field) or 0}
        moves.append(
            must(
                await lab.attempt(
                    tool,
                    moves[-1].after if moves else None,
                    {source: record, target: keeper},
                    held,
                    1,
                )
            )
        )
        await bring_in_all(moves[-1], script, lab, 0)
        step = script.add(look)
        script.add(moves[-1], [step], {amount: step + expression((field,))})
    clause = Wording(
        moves[0],
        script,
        lab.random,
        (source if emptied[1:] else "", emptied),
        f"the whole {said(field)}",
    ).clause()
    script.commands += [f"check the {said(field)} of {script.marks(emptied)}", clause.command]
    script.wishes.append(clause.wish)
    closings = await _closings(emptied, moves[-1], lab)
    if closings and (need := closings[0].tool.target):
        await write(closings, script, lab, 0, need.name if emptied[1:] else "")
    await ask_for_outcome(moves[-1], (closings or moves)[-1], script, lab)


def _what_moves(deed: Deed, source: Record) -> tuple[str, str]:
    """The parameter that says how much, and the field of the source that drops by as much."""
    for change in deed.response.changes:
        if (
            change.path[1:2] == (str(source.id),)
            and is_number(change.before)
            and is_number(change.after)
        ):
            for name, value in deed.args.items():
                if is_number(value) and abs(change.before - change.after - value) < 1e-6:
                    return name, str(change.path[-1])
    raise Unfit("no other call builds on this one")


async def _closings(records: list[Record], last: Deed, lab: Lab) -> list[Deed]:
    for tool in lab.tools.values():
        if (
            tool.name.verb in ("close", "archive", "delete")
            and tool.target
            and len(tool.refs) == 1
            and records[0].kind in tool.target.kinds
        ):
            deeds = [last]
            for record in records:
                deeds.append(
                    must(
                        await lab.attempt(
                            tool, deeds[-1].after, {tool.target.name: record}, tries=1
                        )
                    )
                )
            return deeds[1:]
    return []
