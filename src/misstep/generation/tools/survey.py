"""Curating and linking: which tools can be used, what they give, and which feed which."""

import difflib
from collections.abc import Iterator, Mapping
from itertools import combinations

from msgspec import Struct

from misstep.core.leaves import leaves
from misstep.core.values import Json, brief, shorten, type_name
from misstep.core.world import ToolSpec
from misstep.generation.english import plural, series
from misstep.generation.tools.lab import TRIES, Deed, Lab, Profile
from misstep.generation.tools.lexicon import Name, read_names
from misstep.generation.tools.needs import needs_of
from misstep.generation.tools.records import Record, is_table, listed_rows, unwrapped
from misstep.generation.tools.values import made_up_id

ROUNDS = 4  # of look-ups, each of which may show ids for the next
SAMPLES = 3
LIVE_WRITE = "it may write, and the world is live"
_FEW = 12  # with no more writes than this, each is tried as the way to prepare for another tool


class Survey(Struct, kw_only=True):
    """What the probes showed. It goes into the report as it is."""

    usable: list[str] = []
    set_aside: dict[str, str] = {}
    returns: dict[str, Json] = {}
    links: list[str] = []
    duplicates: list[list[str]] = []
    look_alikes: list[list[str]] = []
    descriptions: dict[str, str] = {}  # suggested


async def survey_tools(lab: Lab, may_write: bool) -> Survey:
    """Leave the usable tools in `lab.tools`."""
    survey, specs = Survey(), lab.start.tools
    names = read_names(list(specs))
    profiles = [Profile(spec, names[name], []) for name, spec in specs.items()]
    for profile in profiles:
        if reason := _barred(profile, lab, may_write):
            survey.set_aside[profile.spec.name] = reason
    profiles = [p for p in profiles if p.spec.name not in survey.set_aside]
    for number in range(ROUNDS):
        for profile in profiles:
            if not profile.samples and (not profile.spec.writes or number >= ROUNDS - 2):
                await _probe(profile, lab, invent=number == ROUNDS - 1)
    for profile in profiles:
        if not profile.samples and lab.sees_state:
            await _probe_after_writes(
                profile, [p for p in profiles if p.spec.writes and p.samples and not p.after], lab
            )
    for profile in profiles:
        if reason := _unusable(profile, lab):
            survey.set_aside[profile.spec.name] = reason
        else:
            lab.tools[profile.spec.name] = profile
    await _describe(survey, lab)
    return survey


def _barred(profile: Profile, lab: Lab, may_write: bool) -> str | None:
    if profile.spec.actor != "agent":
        return "it is the user's, not the agent's"
    if profile.spec.writes and not may_write:
        return LIVE_WRITE
    if profile.spec.writes and not lab.sees_state and profile.name.family == "end":
        return "what it does to a live world could not be done again"
    return None


async def _probe(profile: Profile, lab: Lab, invent: bool) -> None:
    profile.needs = needs_of(profile.spec, profile.name, lab.atlas)
    if invent:
        _invent_records(profile, lab)
    elif any(need.required and need.is_id and need.role != "record" for need in profile.needs):
        return
    for _ in range(1 if profile.spec.writes else SAMPLES):
        if (deed := await lab.attempt(profile, tries=TRIES * 3)) is None:
            break
        _learn(deed, lab)


def _invent_records(profile: Profile, lab: Lab) -> None:
    """No tool shows ids of this kind, so the user must have them from elsewhere."""
    for need in profile.needs:
        if need.required and need.is_id and need.role != "record":
            own = " ".join(profile.name.terms) or "record"
            need.role, need.kinds = "record", (_known_part(need.noun, lab) or own,)
        if need in profile.refs and not any(lab.atlas.kinds.get(kind) for kind in need.kinds):
            if any(lab.kind_made(Profile(s, n, [])) == need.kinds[0] for s, n in _named(lab)):
                continue
            for _ in range(SAMPLES):
                lab.atlas.add(Record(need.kinds[0], made_up_id(need, need.kinds[0], lab.random)))


def _known_part(noun: str, lab: Lab) -> str:
    """The "dispute" of `disputePspReference`, where tools are named after disputes."""
    words, spoken = noun.split(), {term for _, name in _named(lab) for term in name.terms}
    last = max((n for n, word in enumerate(words, 1) if word in spoken), default=len(words))
    return " ".join(words[:last])


def _named(lab: Lab) -> Iterator[tuple[ToolSpec, Name]]:
    names = read_names(list(lab.start.tools))
    return ((spec, names[name]) for name, spec in lab.start.tools.items())


def _learn(deed: Deed, lab: Lab) -> None:
    profile, value = deed.tool, deed.response.value
    profile.samples.append(deed)
    if deed.made:
        profile.shows.add(deed.made.kind)
    if profile.spec.writes or profile.after:
        return
    if profile.clues or not profile.refs or listed_rows(value, "") or isinstance(value, list):
        kind = " ".join(profile.name.terms)
        known = [k for k in lab.atlas.kinds if k and f" {kind}".endswith(f" {k}")]
        lab.atlas.absorb(value, max(known, key=len, default=kind), deed.target)
    if isinstance(value, str) and len(value.split()) > 1:
        words = {word.strip("'\"") for word in value.split()}
        profile.shows |= {record.kind for word in words for record in lab.atlas.by_id.get(word, ())}
    for path, leaf in leaves(value):
        shown = lab.atlas.named_by((*profile.name.terms, *path), leaf)
        profile.shows |= {record.kind for record in shown if record not in deed.records.values()}


async def _probe_after_writes(profile: Profile, writes: list[Profile], lab: Lab) -> None:
    related = [
        w
        for w in writes
        if len(writes) <= _FEW or (w.name.terms[-1:] and w.name.terms[-1] in profile.name.terms)
    ]
    for write in sorted(related, key=lambda write: write.name.family != "create"):
        if write.name.family != "end" and (deed := await follow(write.samples[0], profile, lab)):
            profile.after = write
            _learn(deed, lab)
            return


async def follow(first: Deed, tool: Profile, lab: Lab, tries: int = 8) -> Deed | None:
    """A call of the tool on what the first call made or touched."""
    known, records = [*filter(None, [first.made]), *first.records.values()], dict[str, Record]()
    for need in tool.refs:
        if fitting := [r for r in known if r.kind in need.kinds and r not in records.values()]:
            records[need.name] = fitting[0]
    return (
        await lab.attempt(tool, first.after, records, tries=tries)
        if records or not tool.refs
        else None
    )


def _unusable(profile: Profile, lab: Lab) -> str | None:
    name, samples = profile.spec.name, profile.samples
    if not samples:
        if name in lab.crashes:
            return f"it is broken: {lab.crashes[name]}"
        if errors := lab.errors[name].most_common(1):
            return f"no call of it was of use; {shorten(errors[0][0])}"
        return "no values were found for its arguments"
    if profile.spec.writes:
        return None
    if profile.clues and not any(deed.about for deed in samples):
        return "it is trivial: it tells nothing about the world"
    if all(
        unwrapped(deed.response.value) in ({"ok": True}, True, "ok", "OK", *deed.args.values())
        for deed in samples
    ):
        return "it is trivial: it only acknowledges or echoes the call"
    return None


async def _describe(survey: Survey, lab: Lab) -> None:
    tools = lab.tools
    survey.usable = list(tools)
    survey.returns = {name: shape_of(p.samples[0].response.value) for name, p in tools.items()}
    survey.links = list(_links(tools))
    for one, other in combinations(tools.values(), 2):
        pair = [one.spec.name, other.spec.name]
        if one.spec.writes == other.spec.writes and await _does_the_same(one, other, lab):
            survey.duplicates.append(pair)
        elif _look_alike(one, other):
            survey.look_alikes.append(pair)
    suggested = {name: _better_description(profile, lab) for name, profile in tools.items()}
    survey.descriptions = {name: text for name, text in suggested.items() if text}


def _links(tools: Mapping[str, Profile]) -> Iterator[str]:
    """One tool gave ids of a kind, and a call of the other worked with such an id."""
    for name, giver in tools.items():
        for other, taker in tools.items():
            taken = {key: r.kind for deed in taker.samples for key, r in deed.records.items()}
            yield from (
                f"{name} -> {other}.{key}"
                for key, kind in taken.items()
                if kind in giver.shows and other != name
            )


async def _does_the_same(one: Profile, other: Profile, lab: Lab) -> bool:
    """Whether, given the same values, the other gives the same result and the same changes."""
    needs = [need for need in other.needs if need.required]
    if one.after or other.after or (one.spec.writes and not lab.sees_state):
        return False
    for deed in one.samples:
        roles = [n.kinds[:1] or n.role for n in one.needs if n.name in deed.args]
        if roles != [need.kinds[:1] or need.role for need in needs]:
            return False
        if one.spec.writes and _paths(deed) != _paths(other.samples[0]):
            return False
        args = dict(zip((need.name for need in needs), deed.args.values(), strict=True))
        theirs, _ = await lab.call(other, args, lab.start)
        if theirs.changes != deed.response.changes or not (
            one.spec.writes or theirs.text == deed.response.text
        ):
            return False
    return True


def _paths(deed: Deed) -> set[tuple[str | int, ...]]:
    return {(change.path[0], *change.path[2:]) for change in deed.response.changes}


def _look_alike(one: Profile, other: Profile) -> bool:
    if one.spec.writes != other.spec.writes or one.name.family != other.name.family:
        return False
    words = [{tool.name.verb, *tool.name.terms} for tool in (one, other)]
    text, rival = (tool.spec.description.split() for tool in (one, other))
    is_described_alike = len(text) > 3 and difflib.SequenceMatcher(None, text, rival).ratio() > 0.85
    return is_described_alike or len(words[0] & words[1]) >= max(2, max(map(len, words)) - 1)


def shape_of(value: Json, depth: int = 0) -> Json:
    """A result with types in place of its values."""
    if isinstance(value, dict) and depth < 3:
        if is_table(value) or len(value) > 40:
            return {"*": shape_of(next(iter(value.values())), depth + 1)}
        return {key: shape_of(inner, depth + 1) for key, inner in value.items()}
    if isinstance(value, list) and depth < 3:
        return [shape_of(item, depth + 1) for item in value[:1]]
    return type_name(value)


def _better_description(profile: Profile, lab: Lab) -> str | None:
    """The description, with what the probes showed and it leaves unsaid."""
    deed, text = profile.samples[0], profile.spec.description.strip()
    value, more = deed.response.value, []
    listed = listed_rows(value, "")
    row = listed[1][0] if listed else value
    if isinstance(row, dict) and 0 < len(row) <= 40 and "return" not in text.lower():
        keys = [*list(row)[:8], *["more"] * (len(row) > 8)]
        more.append(f"Returns {'a list, each with ' * bool(listed)}{series(keys)}.")
    if tables := list(dict.fromkeys(str(change.path[0]) for change in deed.response.changes)):
        more += [f"Changes {series(tables)}."] * (len(tables) > 1)
    for need in profile.refs:
        if not need.schema["description"] and need.name in deed.records:
            kind = plural(deed.records[need.name].kind)
            more.append(
                f"{need.name} names one of the {kind}, as in {brief(deed.args[need.name])}."
            )
    if profile.after:
        more.append(f"It has nothing to work on until {profile.after.spec.name} has been called.")
    return " ".join([text, *more]).strip() if more else None
