"""The first look at every tool: which work, what must come before each, and which are of no use.

A tool that fails by itself is tried again after its *set-up*, such as a sign-in or a hand-off, and
then after a write that may give it something to work on.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from misstep.core.values import MISSING, JsonObject, leaves, shorten
from misstep.generate.tools.arguments import credentials, invent_id, unknown_id
from misstep.generate.tools.linking import link_parameters
from misstep.generate.tools.names import lexicon, parse_tool_names, record_kind, terms
from misstep.generate.tools.probing import MAX_TRIES, ToolProber
from misstep.generate.tools.profiles import (
    MAX_NESTING,
    ChosenArguments,
    FlatParameter,
    ProbeCall,
    ToolProfile,
    nest_arguments,
    read_parameters,
)
from misstep.generate.tools.records import DataRecord, listed_rows, unwrapped

LIVE_WRITE = "it may write, and the world is live"

_SAMPLES_PER_LOOKUP = 3
_LOOKUP_ROUNDS = 2  # each of which may show ids for the next
MAX_PREREQUISITES_TRIED = 12  # up to this many, each is tried as another tool's prerequisite
MAX_SETUPS_TRIED = 12  # for one tool
MAX_TRIES_PER_SETUP = 12

_SAYS_IT_COMES_FIRST = re.compile(r"(?i)\b(call|use|run) (this|it)( tool)? (first|before)")

Setup = tuple[ToolProfile, ...]


class _AllTools(NamedTuple):
    """What is known of all the tools, for making up the ids that none of them can give."""

    terms: set[str]  # of their names
    writes: list[ToolProfile]


async def survey_tools(
    prober: ToolProber, may_write: bool, forbidden: Mapping[str, str] = {}
) -> dict[str, str]:
    """Put the usable tools in `prober.tools`, and return the reason for each of the others."""
    names = parse_tool_names(prober.start.tools)
    every = [ToolProfile(spec, names[name]) for name, spec in prober.start.tools.items()]
    reasons = {
        t.spec.name: forbidden.get(t.spec.name) or _why_not_probed(t, prober, may_write)
        for t in every
    }
    tools = [tool for tool in every if not reasons[tool.spec.name]]
    setup_tools = await _find_setup_tools(tools, prober)
    others = [tool for tool in tools if not tool.is_handoff]
    others.sort(key=lambda tool: tool.writes and tool.name.family != "create")  # the safest first
    lookups = [tool for tool in others if not tool.writes]
    for tool in lookups * _LOOKUP_ROUNDS + others:
        await _probe_tool(tool, prober, setup_tools)
    named = {term for tool in every for term in tool.name.terms}
    for tool in others:
        await _probe_tool(
            tool, prober, setup_tools, _AllTools(named, [t for t in every if t.writes])
        )
    for tool in others:
        if not tool.samples and not prober.is_live:
            await _find_prerequisite(tool, tools, prober)
    await _retry_lookups_after_setup(others, prober)
    needed = {each for tool in tools for each in tool.setup}
    prober.cache.lasting_reads = {tool.spec.name for tool in needed}
    for tool in needed:
        tool.is_setup = True
        if tool.setup_call and not tool.samples:
            tool.samples = [tool.setup_call]
    reasons |= {t.spec.name: None if t in needed else _why_unusable(t, prober) for t in tools}
    prober.tools = {tool.spec.name: tool for tool in tools if not reasons[tool.spec.name]}
    return {name: reason for name, reason in reasons.items() if reason}


async def find_state_readers(prober: ToolProber) -> dict[str, JsonObject]:
    """Return the look-ups that need no id, and so show a server's state, with their arguments."""
    await survey_tools(prober, may_write=False)
    readers = {}
    for name, tool in prober.tools.items():
        if not (tool.record_parameters or tool.search_parameters or tool.setup or tool.signs_in):
            widest = {p.key: "all" for p in tool.parameters if "all" in p.choices}
            readers[name] = nest_arguments(tool.parameters, tool.samples[0].values | widest)
    # A view that is empty now is the very one that a write may fill.
    return readers | {
        name: args for name, args in prober.empty_listings.items() if name not in readers
    }


def takes_paths(prober: ToolProber) -> bool:
    """Return whether any tool, usable or not, names a sandbox's files or folders."""
    for name, parsed in parse_tool_names(prober.start.tools).items():
        tool = ToolProfile(prober.start.tools[name], parsed)
        _read_parameters(tool, prober)
        if any(parameter.is_path for parameter in tool.parameters):
            return True
    return False


def _why_not_probed(tool: ToolProfile, prober: ToolProber, may_write: bool) -> str | None:
    """Return why the tool must not even be tried."""
    if tool.spec.actor != "agent":
        return "it is the user's, not the agent's"
    if tool.writes and not may_write:
        return LIVE_WRITE
    if tool.writes and prober.is_live and tool.name.family == "end":
        return "what it does to a live world could not be done again"
    return None


def _read_parameters(tool: ToolProfile, prober: ToolProber) -> None:
    tool.parameters = read_parameters(tool.spec.parameters)
    link_parameters(tool, prober.index)


async def _find_setup_tools(tools: Sequence[ToolProfile], prober: ToolProber) -> list[ToolProfile]:
    """Return the tools that others may need to come first, each with a call that worked.

    A sign-in may leave nothing in the state, so the cache is told to treat these as writes.
    """
    setup_tools: list[ToolProfile] = []
    for tool in sorted(tools, key=lambda tool: tool.is_handoff):
        _read_parameters(tool, prober)
        holders = [record for record in prober.index.examples if credentials(tool, record)]
        holders.sort(key=lambda record: not record.is_person)
        finds_user = holders and holders[0].is_person and tool.search_parameters
        if not (finds_user or _is_named_as_setup(tool, tools)):
            continue
        prober.cache.lasting_reads.add(tool.spec.name)
        arguments = credentials(tool, holders[0]) if holders else prober.chooser.choose(tool)
        if arguments and await _find_setup_call(tool, arguments, setup_tools, prober):
            tool.signs_in = holders[0].kind if holders else ""
            setup_tools.append(tool)
    return setup_tools


async def _find_setup_call(
    tool: ToolProfile,
    arguments: ChosenArguments,
    earlier: Sequence[ToolProfile],
    prober: ToolProber,
) -> bool:
    """Find a call of a set-up tool that works, after an earlier one if it needs that."""
    fallback: tuple[Setup, ProbeCall] | None = None
    for setup in [(), *((each,) for each in earlier)]:
        tool.setup = setup
        if (probe := await prober.call(tool, arguments)).error is not None:
            continue
        if prober.problem_with(probe) is None:
            tool.setup_call = probe
            return True
        fallback = fallback or (setup, probe)  # a write may leave no trace, but seldom does
    tool.setup, tool.setup_call = fallback or ((), None)
    return fallback is not None


def _is_named_as_setup(tool: ToolProfile, tools: Sequence[ToolProfile]) -> bool:
    """Return whether its name, or a description, suggests that it comes before others."""
    if tool.is_handoff:
        return True
    if tool.name.family == "end" or {"out", "logout", "signout"} & set(terms(tool.spec.name)):
        return False
    words, name = terms(tool.spec.name), re.escape(tool.spec.name)
    is_other_verb = tool.name.family in ("read", "create") and words[-1] != "in"  # not `log_in`
    if set(words[:2]) & set(lexicon()["setup"].split()) and not is_other_verb:
        return True
    named_first = rf"(?i)\b{name}\W+first\b|\b(after|requires?|first) (call\w* )?\W?{name}\b"
    is_named = any(
        re.search(named_first, t.spec.description)
        for t in tools
        if tool.spec.name in t.spec.description
    )
    return is_named or _SAYS_IT_COMES_FIRST.search(tool.spec.description) is not None


def _setups_to_try(tool: ToolProfile, setup_tools: Sequence[ToolProfile]) -> Iterator[Setup]:
    """Yield what to call before the tool, the least first."""
    others = [each for each in setup_tools if each is not tool and tool not in each.setup]
    yield from ((*each.setup, each) for each in others)
    for place, first in enumerate(others):
        for second in others[place + 1 :]:
            if not (first.signs_in and first.signs_in == second.signs_in):
                yield tuple(dict.fromkeys((*first.setup, first, *second.setup, second)))


async def _probe_tool(
    tool: ToolProfile,
    prober: ToolProber,
    setup_tools: Sequence[ToolProfile],
    invent_for: _AllTools | None = None,
) -> None:
    """Look for sample calls of the tool. With `invent_for`, make up the ids that no tool gives."""
    if tool.samples:
        return
    if not tool.setup_call:
        _read_parameters(tool, prober)
    if invent_for:
        _invent_records(tool, invent_for, prober)
    if tool.setup_call and (tool.writes or tool.signs_in):
        _learn_from(tool.setup_call, prober)
    elif not _unlinked_ids(tool) and not await _sample(tool, prober, 3 * MAX_TRIES):
        for setup in list(dict.fromkeys(_setups_to_try(tool, setup_tools)))[:MAX_SETUPS_TRIED]:
            tool.setup = setup
            if await _sample(tool, prober, MAX_TRIES_PER_SETUP):
                await _drop_needless_setup(tool, prober)
                return
        tool.setup = ()


async def _sample(tool: ToolProfile, prober: ToolProber, tries: int) -> bool:
    """Learn from calls of the tool that work. Return whether there were any."""
    for _ in range(1 if tool.writes else _SAMPLES_PER_LOOKUP):
        probe = await prober.find_call(tool, tries=tries)
        if probe is None or (not tool.samples and await _ignores_its_target(probe, prober)):
            break
        _learn_from(probe, prober)
    return bool(tool.samples)


async def _drop_needless_setup(tool: ToolProfile, prober: ToolProber) -> None:
    """Forget the set-up if it was only luck that the first calls without one failed."""
    setup, tool.setup, worked = tool.setup, (), tool.samples[0]
    if not prober.is_live:
        alone = await prober.call(tool, worked.arguments)
        if prober.problem_with(alone) is None and alone.response.text == worked.response.text:
            return
    tool.setup = setup


async def _ignores_its_target(probe: ProbeCall, prober: ToolProber) -> bool:
    """Return whether a look-up says the same of a record that does not exist.

    That is how an error shows in any words, or any language.
    """
    if probe.tool.writes or not (probe.target and probe.tool.target):
        return False
    real, missing = probe.target.id, unknown_id(probe.target.id, prober.index)
    values = probe.values | {probe.tool.target.key: missing}
    other = await prober.call(probe.tool, ChosenArguments(values, probe.records), probe.previous)
    if other.response.text.replace(str(missing), str(real)) != probe.response.text:
        return False
    prober.problems[probe.tool.spec.name][f"it always answers: {probe.response.text}"] += 1
    return True


async def _retry_lookups_after_setup(tools: Sequence[ToolProfile], prober: ToolProber) -> None:
    """Give a set-up to each look-up that takes no record, and says more after one."""
    setups = sorted(dict.fromkeys(tool.setup for tool in tools if tool.setup), key=len)
    for tool in tools:
        if (
            tool.writes
            or tool.setup
            or tool.setup_call
            or tool.record_parameters
            or not tool.samples
        ):
            continue
        alone = tool.samples[0]
        for setup in setups:
            tool.setup = setup
            probe = await prober.call(tool, alone.arguments)
            if prober.problem_with(probe) is None and probe.result != alone.result:
                tool.samples.clear()
                _learn_from(probe, prober)
                break
        else:
            tool.setup = ()


def _unlinked_ids(tool: ToolProfile) -> list[FlatParameter]:
    return [p for p in tool.parameters if p.required and p.is_id and p.role != "record"]


def _invent_records(tool: ToolProfile, others: _AllTools, prober: ToolProber) -> None:
    """Make up ids of the kinds that no tool shows or creates, as a user would know them already."""
    for parameter in _unlinked_ids(tool):
        kind = _known_prefix(parameter.noun, others.terms) or tool.name.subject or "record"
        parameter.role, parameter.kinds = "record", (kind,)
    for parameter in tool.record_parameters:
        makers = (other for other in others.writes if other.name.family == "create")
        created = (prober.index.kind_for(maker.name.subject) for maker in makers)
        if (
            not any(map(prober.index.of_kind, parameter.kinds))
            and parameter.kinds[0] not in created
        ):
            for _ in range(_SAMPLES_PER_LOOKUP):
                prober.index.add(
                    DataRecord(parameter.kinds[0], invent_id(parameter, prober.random))
                )


def _known_prefix(noun: str, known: set[str]) -> str:
    """Return the "dispute" of `disputePspReference`, where tools are named after disputes."""
    parts = noun.split()
    last = max((n for n, part in enumerate(parts, 1) if part in known), default=len(parts))
    return " ".join(parts[:last])


def _learn_from(probe: ProbeCall, prober: ToolProber) -> None:
    tool = probe.tool
    tool.samples.append(probe)
    if tool.name.family in ("", "other") and tool.name.verb and _adds_its_subject(probe):
        tool.name = tool.name._replace(family="create")
        probe.created = prober.record_created_by(probe)
    if probe.created:
        tool.returned_kinds.add(probe.created.kind)
    if tool.is_lookup:
        _learn_records(probe, prober)


def _adds_its_subject(probe: ProbeCall) -> bool:
    """Return whether the call adds a row of the kind that the tool names, as `hire_driver` does."""
    return any(
        len(change.path) == 2
        and change.before is MISSING
        and record_kind(str(change.path[0])) == probe.tool.name.subject
        for change in probe.response.changes
    )


def _learn_records(probe: ProbeCall, prober: ToolProber) -> None:
    tool, result, index = probe.tool, probe.result, prober.index
    is_list = listed_rows(result) or isinstance(result, list)
    if any(record.is_path for record in probe.records.values()):
        return  # what a file holds is no record of the world
    if is_list or tool.search_parameters or not tool.record_parameters:
        index.add_result(result, index.kind_for(tool.name.subject), probe.target or probe.user)
    if isinstance(result, str) and len(result.split()) > 1:
        for word in result.split():
            tool.returned_kinds |= {record.kind for record in index.with_id(word.strip("'\""))}
    for path, leaf in leaves(result):
        shown = index.records_with_id_at((*tool.name.terms, *path), leaf)
        tool.returned_kinds |= {
            record.kind for record in shown if record not in probe.records.values()
        }


async def _find_prerequisite(
    tool: ToolProfile, tools: Sequence[ToolProfile], prober: ToolProber
) -> None:
    """Try the tool again after each write that may give it something to work on."""
    writes = [other for other in tools if other.writes and other.samples and not other.prerequisite]
    if len(writes) > MAX_PREREQUISITES_TRIED:
        writes = [write for write in writes if set(write.name.terms[-1:]) & set(tool.name.terms)]
    for write in sorted(writes, key=lambda write: write.name.family != "create"):
        if write.name.family == "end":
            continue
        for setup in dict.fromkeys([(), write.setup]):
            tool.setup = setup
            if probe := await prober.follow_up(write.samples[0], tool):
                tool.prerequisite = write
                _learn_from(probe, prober)
                return
    tool.setup = ()


def _why_unusable(tool: ToolProfile, prober: ToolProber) -> str | None:
    """Return why no task can use the tool, now that it has been tried."""
    name = tool.spec.name
    if tool.is_handoff:
        return "it hands the conversation over, and no other tool needs that"
    if not tool.samples:
        if name in prober.crashes:
            return f"it is broken: {prober.crashes[name]}"
        if problems := prober.problems[name].most_common(1):
            return f"no call of it was of use; {shorten(problems[0][0])}"
        for parameter in tool.parameters:
            if parameter.required and len(parameter.path) > MAX_NESTING:
                return f"{parameter.path[0]} is nested too deeply"
            if parameter.required and parameter.role == "opaque":
                return f"its schema does not say what {parameter.key} holds"
        return "no values were found for its arguments"
    if tool.search_parameters and not any(p.searched_for or p.records for p in tool.samples):
        return "it is trivial: it tells nothing about the world"
    if not tool.writes and all(map(_only_echoes, tool.samples)):
        return "it is trivial: it only acknowledges or echoes the call"
    return None


def _only_echoes(probe: ProbeCall) -> bool:
    return unwrapped(probe.result) in ({"ok": True}, True, "ok", "OK", *probe.args.values())
