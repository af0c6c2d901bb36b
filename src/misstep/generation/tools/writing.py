"""Adding writes to a task, with the look-ups that lead to them and the question that follows."""

from collections.abc import Sequence

from misstep.core.leaves import is_number, scalars
from misstep.generation.draft import Unfit
from misstep.generation.tools.clauses import Wording
from misstep.generation.tools.lab import Deed, Lab
from misstep.generation.tools.lexicon import said
from misstep.generation.tools.lookups import details_of, expression, ways_to
from misstep.generation.tools.mentions import adopt, bring_in
from misstep.generation.tools.records import Record
from misstep.generation.tools.script import Mention, Script
from misstep.generation.tools.values import is_filler

_THEN = ("Once that is done,", "Then", "After that,")


def must(deed: Deed | None) -> Deed:
    if deed is None:
        raise Unfit("no call with the chosen values worked")
    return deed


async def bring_in_all(deed: Deed, script: Script, lab: Lab, depth: int) -> None:
    needs = [need for need in deed.tool.needs if need.name in deed.records]
    if sum(record.is_person for record in deed.records.values()) > 1:
        script.may_be_me = False
    for need in sorted(needs, key=lambda need: need is not deed.tool.target):
        record = deed.records[need.name]
        if not (
            "new" in need.terms and depth > 0 and await _as_replacement(record, deed, script, lab)
        ):
            await bring_in(record, script, lab, min(depth, 3), need.by)


async def _as_replacement(record: Record, deed: Deed, script: Script, lab: Lab) -> bool:
    """Another variant of the same thing is named by what is different about it."""
    old = deed.target
    for way in await ways_to(record, lab) if old and record.parent in old.links else ():
        if way.how == "picked" and way.label and way.deed.target is record.parent and old:
            script.add(way.deed, filter(None, [script.mentions[old].step]))
            adopt(way, record, script, is_implied=True)
            return True
    return False


async def write(
    deeds: Sequence[Deed], script: Script, lab: Lab, depth: int, varying: str = ""
) -> None:
    """One write, or the same for each record that `varying` takes."""
    for deed in deeds:
        await bring_in_all(deed, script, lab, depth)
    group = varying, [deed.records[varying] for deed in deeds if varying]
    clause = Wording(deeds[0], script, lab.random, group).clause()
    is_sequel = any(earlier.tool.spec.writes for earlier in script.deeds.values())
    is_sequel &= deeds[0].tool.name.family != "end" and not clause.wish.startswith("The same")
    script.commands.append(clause.command)
    script.wishes.append(_then(clause.wish, len(script.wishes)) if is_sequel else clause.wish)
    before = list(script.steps)
    for deed in deeds:
        step = script.add(deed, before)
        if deed.made and not varying:
            _mention_new(deed, deed.made, step, script)


def _then(wish: str, place: int) -> str:
    opening = wish if wish.startswith(("I ", "I'")) else wish[0].lower() + wish[1:]
    return f"{_THEN[place % len(_THEN)]} {opening}"


def _mention_new(deed: Deed, made: Record, step: str, script: Script) -> None:
    value, words = deed.response.value, f"the new {made.kind}"
    holder = (
        []
        if made.row is value or made.row == value
        else list(value)[:1]
        if isinstance(value, dict)
        else []
    )
    source = step + expression((*holder, made.id_field)) if made.id_field else None
    script.mentions[made] = Mention(words, words, source, step)


async def ask_for_outcome(deed: Deed, last: Deed, script: Script, lab: Lab) -> None:
    """Ask for a figure that the write changes and that the request does not give."""
    told = scalars(
        [
            script.stated,
            *(each.response.value for each in script.deeds.values() if not each.tool.spec.writes),
        ]
    )
    for record in deed.records.values():
        changed = [
            c.path[-1]
            for c in deed.response.changes
            if len(c.path) == 3 and c.path[1] == str(record.id) and is_number(c.after)
        ]
        look = await details_of(record, lab, last) if changed else None
        value = look.response.value.get(changed[0]) if look else None
        if look and is_number(value) and value and value not in told:
            script.add(look, list(script.steps))
            script.says.append(value)
            script.commands.append(
                f"tell me {script.mark(record, 'of', f'new {said(str(changed[0]))}')}"
            )
            script.wishes.append(
                f"What will {script.mark(record, 'of', said(str(changed[0])))} be afterwards?"
            )
            return
    if (
        deed.made
        and deed.made.id_field
        and deed.made.id not in told
        and not is_filler(deed.made.id)
    ):
        script.says.append(deed.made.id)
        script.commands.append("tell me its ID")
        script.wishes.append("I'll need its ID for my records.")
