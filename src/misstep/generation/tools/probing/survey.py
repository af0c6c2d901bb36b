"""Probing every tool, to learn what it shows and whether a task can use it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from misstep.core.leaves import leaves
from misstep.core.values import MISSING, JsonObject, shorten
from misstep.generation.tools.names import kind_named, read_names
from misstep.generation.tools.probing.lab import TRIES, Lab
from misstep.generation.tools.probing.linking import link_parameters
from misstep.generation.tools.probing.parameters import (
    MOST_NESTED,
    Parameter,
    nested,
    read_parameters,
)
from misstep.generation.tools.probing.profiles import Probe, Profile
from misstep.generation.tools.probing.records import Record
from misstep.generation.tools.probing.results import listed_rows, unwrapped
from misstep.generation.tools.probing.values import made_up_id

LIVE_WRITE = "it may write, and the world is live"

_SAMPLES = 3  # of each look-up
_LOOKUP_ROUNDS = 2  # each of which may show ids for the next
_FEW_WRITES = 12  # up to this many, each is tried as another tool's prerequisite


class _Others(NamedTuple):
    """What is known of all the tools, for making up the ids that none of them can give."""

    terms: set[str]  # of their names
    writes: list[Profile]


async def survey_tools(lab: Lab, may_write: bool, barred: Mapping[str, str] = {}) -> dict[str, str]:
    """Leave the usable tools in `lab.tools`, and give the reason for each of the others."""
    names = read_names(lab.start.tools)
    every = [Profile(spec, names[name]) for name, spec in lab.start.tools.items()]
    reasons = {t.spec.name: barred.get(t.spec.name) or _ban(t, lab, may_write) for t in every}
    tools = [tool for tool in every if not reasons[tool.spec.name]]
    for _ in range(_LOOKUP_ROUNDS):
        for tool in tools:
            if not tool.writes:
                await _probe(tool, lab)
    for tool in tools:
        await _probe(tool, lab)
    terms = {term for tool in every for term in tool.name.terms}
    writes = [tool for tool in every if tool.writes]
    for tool in tools:
        await _probe(tool, lab, _Others(terms, writes))
    for tool in tools:
        if not tool.samples and not lab.is_live:
            await _find_prerequisite(tool, tools, lab)
    reasons |= {tool.spec.name: _flaw(tool, lab) for tool in tools}
    lab.tools = {tool.spec.name: tool for tool in tools if not reasons[tool.spec.name]}
    return {name: reason for name, reason in reasons.items() if reason}


async def state_readers(lab: Lab) -> dict[str, JsonObject]:
    """The look-ups that need no id, and so can show a server's state, with their arguments."""
    await survey_tools(lab, may_write=False)
    readers = {}
    for name, tool in lab.tools.items():
        if not (tool.record_parameters or tool.search_parameters):
            widest = {p.key: "all" for p in tool.parameters if "all" in p.choices}
            readers[name] = nested(tool.parameters, tool.samples[0].values | widest)
    # A view that is empty now is the very one that a write may fill.
    return readers | {
        name: args for name, args in lab.empty_listings.items() if name not in readers
    }


def _ban(tool: Profile, lab: Lab, may_write: bool) -> str | None:
    """Why the tool must not even be tried."""
    if tool.spec.actor != "agent":
        return "it is the user's, not the agent's"
    if tool.writes and not may_write:
        return LIVE_WRITE
    if tool.writes and lab.is_live and tool.name.family == "end":
        return "what it does to a live world could not be done again"
    return None


async def _probe(tool: Profile, lab: Lab, invent_for: _Others | None = None) -> None:
    """Given `invent_for`, it makes up the ids that no tool can give."""
    if tool.samples:
        return
    tool.parameters = read_parameters(tool.spec.parameters)
    link_parameters(tool, lab.index)
    if invent_for:
        _invent_records(tool, invent_for, lab)
    if _unlinked_ids(tool):
        return
    for _ in range(1 if tool.writes else _SAMPLES):
        probe = await lab.attempt(tool, tries=3 * TRIES)
        if probe is None:
            break
        _learn(probe, lab)


def _unlinked_ids(tool: Profile) -> list[Parameter]:
    return [p for p in tool.parameters if p.required and p.is_id and p.role != "record"]


def _invent_records(tool: Profile, others: _Others, lab: Lab) -> None:
    """No tool shows or makes ids of this kind, so the user must have them from elsewhere."""
    for parameter in _unlinked_ids(tool):
        kind = _known_part(parameter.noun, others.terms) or tool.name.subject or "record"
        parameter.role, parameter.kinds = "record", (kind,)
    for parameter in tool.record_parameters:
        makers = (other for other in others.writes if other.name.family == "create")
        made = (lab.index.kind_for(maker.name.subject) for maker in makers)
        if not any(map(lab.index.of_kind, parameter.kinds)) and parameter.kinds[0] not in made:
            for _ in range(_SAMPLES):
                lab.index.add(Record(parameter.kinds[0], made_up_id(parameter, lab.random)))


def _known_part(noun: str, known: set[str]) -> str:
    """The "dispute" of `disputePspReference`, where tools are named after disputes."""
    parts = noun.split()
    last = max((n for n, part in enumerate(parts, 1) if part in known), default=len(parts))
    return " ".join(parts[:last])


def _learn(probe: Probe, lab: Lab) -> None:
    tool = probe.tool
    tool.samples.append(probe)
    if tool.name.family in ("", "other") and tool.name.verb and _adds_its_subject(probe):
        tool.name = tool.name._replace(family="create")
        probe.made = lab.made_by(probe)
    if probe.made:
        tool.shows.add(probe.made.kind)
    if tool.is_lookup:
        _learn_records(probe, lab)


def _adds_its_subject(probe: Probe) -> bool:
    """As `hire_driver` adds a row to the drivers, whatever its verb."""
    return any(
        len(change.path) == 2
        and change.before is MISSING
        and kind_named(str(change.path[0])) == probe.tool.name.subject
        for change in probe.response.changes
    )


def _learn_records(probe: Probe, lab: Lab) -> None:
    tool, result, index = probe.tool, probe.result, lab.index
    is_list = listed_rows(result) or isinstance(result, list)
    if is_list or tool.search_parameters or not tool.record_parameters:
        index.add_result(result, index.kind_for(tool.name.subject), probe.target)
    if isinstance(result, str) and len(result.split()) > 1:
        for word in result.split():
            tool.shows |= {record.kind for record in index.with_id(word.strip("'\""))}
    for path, leaf in leaves(result):
        shown = index.named_by((*tool.name.terms, *path), leaf)
        tool.shows |= {record.kind for record in shown if record not in probe.records.values()}


async def _find_prerequisite(tool: Profile, tools: Sequence[Profile], lab: Lab) -> None:
    """Try the tool again after each write that may give it something to work on."""
    writes = [other for other in tools if other.writes and other.samples and not other.prerequisite]
    if len(writes) > _FEW_WRITES:
        writes = [write for write in writes if set(write.name.terms[-1:]) & set(tool.name.terms)]
    for write in sorted(writes, key=lambda write: write.name.family != "create"):
        if write.name.family != "end" and (probe := await lab.follow(write.samples[0], tool)):
            tool.prerequisite = write
            _learn(probe, lab)
            return


def _flaw(tool: Profile, lab: Lab) -> str | None:
    """Why no task can use the tool, now that it has been tried."""
    name = tool.spec.name
    if not tool.samples:
        if name in lab.crashes:
            return f"it is broken: {lab.crashes[name]}"
        if problems := lab.problems[name].most_common(1):
            return f"no call of it was of use; {shorten(problems[0][0])}"
        for parameter in tool.parameters:
            if parameter.required and len(parameter.path) > MOST_NESTED:
                return f"{parameter.path[0]} is nested too deeply"
            if parameter.required and parameter.role == "opaque":
                return f"its schema does not say what {parameter.key} holds"
        return "no values were found for its arguments"
    if tool.search_parameters and not any(probe.sought for probe in tool.samples):
        return "it is trivial: it tells nothing about the world"
    if not tool.writes and all(map(_only_echoes, tool.samples)):
        return "it is trivial: it only acknowledges or echoes the call"
    return None


def _only_echoes(probe: Probe) -> bool:
    return unwrapped(probe.result) in ({"ok": True}, True, "ok", "OK", *probe.args.values())
