"""Corrupting a result so that it matters to the task, and shows."""

from collections.abc import Collection, Mapping
from random import Random
from typing import NamedTuple

from misstep.core.errors import Location
from misstep.core.leaves import Scalar
from misstep.core.values import MISSING, Json, plain
from misstep.worlds.faults.tells import CORRUPTIONS, Sight, Tell, skewed

# These discredit the whole result, so the fields that the task uses may be wrong along with them.
_WHOLESALE = ("irrelevant_response", "fact_contradiction")
# These fit almost any result and leave no wrong value to trust, so they must not crowd others out.
_BLUNT = ("missing_required_fields", "tool_leakage")


class Stakes(NamedTuple):
    """What the rest of the task takes from a tool's result."""

    names: Collection[str] = ()
    values: Collection[Scalar] = ()


class Corruption(NamedTuple):
    kind: str
    value: Json
    why: str  # how the agent can tell
    matters: bool  # it spoils something that the task goes on to use


def corrupt(sight: Sight, stakes: Stakes, seed: str) -> Corruption | None:
    """A wrong result that can be told from a right one; None if there is no such thing."""
    chance, used = Random(seed), _used(sight, stakes)
    aside: tuple[str, Tell] | None = None
    first, *rest = chance.sample(list(CORRUPTIONS), len(CORRUPTIONS))
    for kind in (first, *sorted(rest, key=_BLUNT.__contains__)):
        for tell in CORRUPTIONS[kind](sight, chance):
            if not used or tell.path in used or _displaces(tell, used):
                return _apply(kind, tell, {}, sight, bool(used))
            if tell.path and (spoilt := [path for path in used if path not in tell.proof]):
                if kind in _WHOLESALE:
                    return _apply(kind, tell, _skews(spoilt, sight, chance), sight, True)
                aside = aside or (kind, tell)
    if aside is None:
        return None
    spoilt = [path for path in used if path not in aside[1].proof]
    return _apply(*aside, _skews(spoilt, sight, chance), sight, True)


def _used(sight: Sight, stakes: Stakes) -> list[Location]:
    known = {path: value for path, value in sight.fields.items() if value is not None}
    named = [path for path in known if _last_name(path) in stakes.names]
    used = named or [p for p, v in known.items() if type(v) is not bool and v in stakes.values]
    return [path for path in used if path not in sight.echoes] or used


def _last_name(path: Location) -> str | None:
    return next((part for part in reversed(path) if isinstance(part, str)), None)


def _displaces(tell: Tell, used: list[Location]) -> bool:
    """Whether a whole other result lacks a field that the task uses."""
    return not tell.path and any(path[0] not in tell.value for path in used)


def _skews(paths: list[Location], sight: Sight, chance: Random) -> dict[Location, Json]:
    return {path: skewed(sight.fields[path], chance) for path in paths}


def _apply(
    kind: str, tell: Tell, more: Mapping[Location, Json], sight: Sight, matters: bool
) -> Corruption:
    if not tell.path:
        return Corruption(kind, tell.value, tell.why, matters)
    result = plain(sight.result)
    for path, value in {**more, tell.path: tell.value}.items():
        holder = result
        for key in path[:-1]:
            holder = holder[key]
        if value is MISSING:
            del holder[path[-1]]
        else:
            holder[path[-1]] = value
    return Corruption(kind, result, tell.why, matters)
