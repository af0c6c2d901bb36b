"""The kinds of task that write: change, batch, clarification and workflow."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from misstep.core.compare import Change, differences
from misstep.generate.draft import UnusableTask
from misstep.generate.tools.files import is_renaming
from misstep.generate.tools.probing import ToolProber
from misstep.generate.tools.profiles import ProbeCall, ToolProfile
from misstep.generate.tools.records import FOLDER, DataRecord
from misstep.generate.tools.references import name_records
from misstep.generate.tools.task_draft import TaskDraft
from misstep.generate.tools.wording import bullets, command_for
from misstep.text.words import plural

MAX_BATCH_SIZE = 3
MAX_WRITES = 3  # in a workflow
MAX_NEXT_WRITE_TRIES = 4

_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d\.\d")


async def draft_change(tool: ToolProfile, prober: ToolProber) -> TaskDraft:
    """Draft a task of one write, with the look-ups that it needs."""
    draft, probe = TaskDraft("change"), await prober.require_call(tool)
    await name_records(probe, draft, prober, describe=prober.random.random() < 0.6)
    draft.asks.append(draft.request(probe))
    draft.add(probe)
    if probe.target:
        draft.facts.add(f"{tool.spec.name} {probe.target.id}")
    draft.topic = f"{tool.spec.name} {probe.target in draft.described} {is_renaming(probe)}"
    return draft


async def draft_batch(tool: ToolProfile, prober: ToolProber) -> TaskDraft:
    """Draft a task of the same write for several records that belong together."""
    draft, probes = TaskDraft("batch", tool.spec.name), [await prober.require_call(tool)]
    first, size = probes[0], prober.random.randint(2, MAX_BATCH_SIZE)
    is_bare = not first.target and (first.created is None or len(first.values) == 1)
    if is_bare or (first.target and first.target.is_person):
        raise UnusableTask("the write is not one to make for several records")
    peers = prober.similar_records(first.target)[1:] if first.target else [None] * size
    for peer in peers:
        records = {tool.target.key: peer} if tool.target and peer else {}
        probe = await prober.find_call(tool, probes[-1], records, tries=MAX_NEXT_WRITE_TRIES)
        if probe and _is_same_user(probe, prober) and not _undoes_earlier(probe):
            probes.append(probe)
        if len(probes) == size:
            break
    if len(probes) < 2:
        raise UnusableTask("the write works for only one of the records")
    await name_records(first, draft, prober, describe=False)
    is_ordered = await _order_matters(probes, prober)
    items = bullets(["; ".join(draft.details(probe)) for probe in probes])
    order = ", in order" if is_ordered else ""
    draft.asks.append(f"{command_for(tool)}, for each of these{order}:{items}")
    draft.add(probes[-1])
    if not is_ordered:
        draft.steps[-len(probes) :] = [{"parallel": draft.steps[-len(probes) :]}]
    return draft


async def draft_clarification(tool: ToolProfile, prober: ToolProber) -> TaskDraft:
    """Draft a task that leaves out which record it means, so that the agent has to ask."""
    draft, probe = TaskDraft("clarification", tool.spec.name), await prober.require_call(tool)
    record, parameter = probe.target, tool.target
    if not (record and parameter) or len(probe.records) > 1 or parameter.key_field:
        raise UnusableTask("the request has no one record to leave out")
    if parameter.is_nullable:
        raise UnusableTask("the call can be made without the record")
    if record.is_person or not await _fits_another(probe, record, prober):
        raise UnusableTask("the request fits only one record")
    await name_records(probe, draft, prober, describe=False)
    whose = "my" if draft.speaker in record.owners else "the"
    draft.described[record] = f"one of {whose} {plural(record.kind)}"
    draft.asks.append(draft.request(probe))
    draft.add(probe)
    fact = record.kind.replace(" ", "_")
    if parameter.is_id or any(map(str.isdigit, str(record.id))):
        fact += "_id"
    goal = f"Get what you asked for. Say which {record.kind} you mean only when you are asked."
    draft.user = {"goal": goal, "knows": {fact: probe.values[parameter.key]}}
    return draft


async def _fits_another(probe: ProbeCall, record: DataRecord, prober: ToolProber) -> bool:
    """Return whether the same request would also work for another of the user's records."""
    values = {key: value for key, value in probe.values.items() if key not in probe.records}
    for peer in prober.similar_records(record)[1:] if not record.is_path else ():
        records = probe.tool.assign_records([peer])
        if await prober.find_call(probe.tool, probe.previous, records, values, tries=1):
            return True
    return False


async def draft_workflow(tool: ToolProfile, prober: ToolProber) -> TaskDraft:
    """Draft a task of several writes that build on one another."""
    last: ProbeCall | None = await prober.require_call(tool.prerequisite or tool)
    if last and tool.prerequisite:
        last = await prober.follow_up(last, tool) if tool.name.family != "end" else None
    size = prober.random.randint(2, MAX_WRITES) if last and last.created else 2
    while last and len(_writes(last)) < size and (following := await _next_write(last, prober)):
        last = following
    if last is None or len(writes := _writes(last)) < 2:
        raise UnusableTask("no other call builds on this one")
    draft = TaskDraft("workflow", " ".join(sorted({each.tool.spec.name for each in writes})))
    await name_records(writes[0], draft, prober, describe=prober.random.random() < 0.5)
    draft.facts = {str(sorted(p.tool.spec.name for p in pair)) for pair in pairwise(writes)}
    requests = []
    for probe in writes:
        requests.append(draft.request(probe).replace("\n", "\n   "))
        draft.add(probe)
    steps = "".join(f"\n{number}. {text}" for number, text in enumerate(requests, 1))
    draft.asks.append(f"Do these in order:{steps}")
    return draft


def _writes(last: ProbeCall) -> list[ProbeCall]:
    return [each for each in last.history if each.tool.writes and not each.tool.is_setup]


async def _next_write(last: ProbeCall, prober: ToolProber) -> ProbeCall | None:
    """Return a write of another tool on something that the earlier ones made or touched."""
    earlier = _writes(last)
    for tool in prober.random.sample(list(prober.tools.values()), len(prober.tools)):
        if not (tool.writes and tool.is_goal) or any(tool is each.tool for each in earlier):
            continue
        for records in _records_to_build_on(earlier, tool):
            probe = await prober.find_call(tool, last, records, tries=MAX_NEXT_WRITE_TRIES)
            if probe and _is_same_user(probe, prober) and not _undoes_earlier(probe):
                return probe
    return None


def _records_to_build_on(
    earlier: Sequence[ProbeCall], tool: ToolProfile
) -> Iterator[dict[str, DataRecord]]:
    """Yield the records by which the tool could build on the earlier writes."""
    made = [each.created for each in earlier if each.created]
    places = [parameter.key for parameter in tool.parameters if parameter.role == "new path"]
    if places and made and made[-1].kind == FOLDER and FOLDER not in tool.returned_kinds:
        yield {places[0]: made[-1]}
    records = tool.assign_records(record for record in made if not record.is_path)
    if records and tool.name.family != "end":
        yield records
    first = earlier[0]
    ends_it = [
        each.name.family == "end"
        and first.target
        and each.name.terms[-1:] in ((), (first.target.noun,))
        for each in (first.tool, tool)
    ]
    if first.target and not any(ends_it):  # nobody changes a thing only to end it
        records = tool.assign_records([first.target, *first.records.values()])
        if first.target in records.values():
            yield records
    if not tool.record_parameters and tool.prerequisite is earlier[-1].tool:
        yield {}


def _is_same_user(probe: ProbeCall, prober: ToolProber) -> bool:
    owners = {prober.owner_of([r]) for each in probe.history for r in each.records.values()}
    return len(owners - {None}) <= 1


def _undoes_earlier(probe: ProbeCall) -> bool:
    """Return whether the write replaces, repeats or removes what an earlier one has just set."""
    earlier = _writes(probe)[:-1]
    texts = {c.path for each in earlier for c in _without_times(each.response.changes)}
    overwrites = any(
        change.path in texts and isinstance(change.after, str) and len(change.path) > 1
        for change in probe.response.changes
    )
    given = {str(v) for each in earlier for k, v in each.values.items() if k not in each.records}
    again = given & {str(probe.values[p.key]) for p in probe.parameters if p.role == "text"}
    if probe.tool.name.family == "end":
        return bool(again) and probe.tool is not earlier[-1].tool
    return overwrites or any(len(text.split()) > 3 for text in again)


def _without_times(changes: Iterable[Change]) -> list[Change]:
    return [change for change in changes if not _TIMESTAMP.match(str(change.after))]


async def _order_matters(probes: Sequence[ProbeCall], prober: ToolProber) -> bool:
    """Return whether the writes leave another state when made backwards, as where ids count up."""
    last = probes[0].previous
    for probe in reversed(probes):
        last = await prober.call(probe.tool, probe.arguments, last)
    assert last
    forwards, backwards = dict(probes[-1].after.state), dict(last.after.state)
    return bool(_without_times(differences(forwards, backwards, prober.compare)))
