"""Which write could come next, so that a workflow serves one goal.

Each rule takes the writes so far and a tool, and gives a call of that tool if it belongs with them.
"""

from collections.abc import Sequence

from misstep.generation.tools.probing.lab import Lab
from misstep.generation.tools.probing.profiles import Probe, Profile
from misstep.generation.tools.probing.records import Record, rings_around

_TRIES = 6


async def next_write(earlier: Sequence[Probe], lab: Lab) -> Probe | None:
    first, last = earlier[0], earlier[-1]
    if first.tool.name.family == "end":
        rules = [_clearing_out, _replacing]
    elif last.tool.name.family == "end":
        return None
    else:
        rules = [_setting_up, _same_elsewhere, _in_one_place, _further_update]
    done = {probe.tool for probe in earlier}
    tools = [tool for tool in lab.least_used() if tool.writes and tool not in done]
    for tool in sorted(tools, key=lambda tool: tool.name.verb == "commit"):  # which ends the work
        if tool.name.family == "end" and first.tool.name.family != "end":
            continue
        for rule in rules:
            if probe := await rule(earlier, tool, lab):
                return probe
    return None


async def _setting_up(earlier: Sequence[Probe], tool: Profile, lab: Lab) -> Probe | None:
    """Create a service, then add to it or configure it."""
    made = next((probe.made for probe in earlier if probe.made), None)
    if made is None or not _takes_as_its_own(tool, made):
        return None
    records = tool.fill([made, *made.links])
    probe = await lab.attempt(tool, earlier[-1].after, records, tries=_TRIES)
    return probe if probe and not _restates(probe, earlier) else None


def _takes_as_its_own(tool: Profile, record: Record) -> bool:
    """As its target, or as the owner of what it creates."""
    parameters = tool.record_parameters if tool.name.family == "create" else [tool.target]
    return any(parameter and parameter.kinds[0] == record.kind for parameter in parameters)


async def _further_update(earlier: Sequence[Probe], tool: Profile, lab: Lab) -> Probe | None:
    """Change one thing about a record, then another."""
    first = earlier[0]
    are_updates = first.tool.name.family == tool.name.family == "update"
    if not (are_updates and first.target and _takes_as_its_own(tool, first.target)):
        return None
    probe = await lab.attempt(tool, earlier[-1].after, tool.fill([first.target]), tries=_TRIES)
    return probe if probe and not _restates(probe, earlier) else None


def _restates(probe: Probe, earlier: Sequence[Probe]) -> bool:
    """Nobody sets a field and then asks for it to be something else."""
    if probe.made:
        return False
    given = {p.terms[-1] for each in earlier for p in each.parameters if p.role != "record"}
    own = {p.terms[-1] for p in probe.parameters if p.role not in ("record", "place")}
    changed = {c.path for each in earlier for c in each.response.changes if len(c.path) > 2}
    overwrites = any(c.path in changed and isinstance(c.after, str) for c in probe.response.changes)
    return overwrites or bool(given & own)


async def _same_elsewhere(earlier: Sequence[Probe], tool: Profile, lab: Lab) -> Probe | None:
    """Change a customer's address, then that of their order to match."""
    first = earlier[0]
    keys = [p.key for p in tool.parameters if p.required and p.role == "text"]
    are_updates = first.tool.name.family == tool.name.family == "update"
    is_alike = are_updates and first.tool.name.terms[-1:] == tool.name.terms[-1:]
    if not (is_alike and keys and set(keys) <= set(first.values)):
        return None
    values = {key: first.values[key] for key in keys}
    for record in next(rings_around(first.records.values())):
        records = tool.fill([record])
        if records and (probe := await lab.attempt(tool, earlier[-1].after, records, values, 1)):
            return probe
    return None


async def _in_one_place(earlier: Sequence[Probe], tool: Profile, lab: Lab) -> Probe | None:
    """Stage a file, then commit: both change the same view of one whole, such as a repository."""
    last = earlier[-1]
    starts_afresh = tool.name.verb in ("checkout", "switch") or tool.samples[0].made
    is_finished = last.tool.name.verb == "commit" or last.made
    shares_a_view = _views_changed(last) & _views_changed(tool.samples[0])
    goes_on = shares_a_view and not (starts_afresh or is_finished)
    if goes_on or (tool.prerequisite is last.tool and not tool.record_parameters):
        return await lab.attempt(tool, last.after, tries=_TRIES)
    return None


def _views_changed(probe: Probe) -> set[str | int]:
    return {change.path[0] for change in probe.response.changes if len(change.path) == 1}


def _owner_of(removal: Probe) -> Record | None:
    """What the call removed something from."""
    return next((r for r in removal.records.values() if r is not removal.target), None)


async def _clearing_out(earlier: Sequence[Probe], tool: Profile, lab: Lab) -> Probe | None:
    """Remove one thing from a service, then another, and perhaps the service itself."""
    owner = _owner_of(earlier[0])
    if owner is None or tool.name.family != "end" or not (records := tool.fill([owner])):
        return None
    if any(probe.made or probe.target is owner for probe in earlier):
        return None  # it is being refitted, or it is gone
    probe = await lab.attempt(tool, earlier[-1].after, records, tries=_TRIES)
    return probe if probe and all(probe.target is not each.target for each in earlier) else None


async def _replacing(earlier: Sequence[Probe], tool: Profile, lab: Lab) -> Probe | None:
    """Remove something, then create another of its kind in the same place."""
    removal, gone = earlier[-1], earlier[-1].target
    if tool.name.family != "create" or gone is None or tool.name.terms[-1:] != (gone.noun,):
        return None
    owner = _owner_of(removal)
    if removal.tool.name.subject != tool.name.subject or owner is not _owner_of(earlier[0]):
        return None
    records = tool.fill([owner] if owner else gone.owners)
    probe = await lab.attempt(tool, removal.after, records, tries=_TRIES)
    return probe if probe and gone not in probe.records.values() else None
