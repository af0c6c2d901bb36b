"""Corrupting a result so that it matters to the task, and shows."""

from collections.abc import Collection, Iterator
from random import Random
from typing import NamedTuple

from misstep.core.errors import Location
from misstep.core.leaves import Scalar, field_name
from misstep.core.values import MISSING, Json, plain
from misstep.worlds.faults.sight import Sight
from misstep.worlds.faults.skew import restated, wrong_value
from misstep.worlds.faults.tells import CORRUPTIONS, Tell

# These fit almost any result, so the others are drawn more often where they fit too.
_COMMON = ("irrelevant_response", "internal_contradiction", "missing_required_fields")
_RARE_WEIGHT = 4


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
    if not isinstance(sight.result, dict | list):
        return None
    chance, used = Random(seed), _used(sight, stakes)
    best: tuple[int, str, Tell] | None = None
    for kind, tell in _tells(sight, chance):
        if best is None or _rank(tell, used) < best[0]:
            best = _rank(tell, used), kind, tell
        if best[0] == 0:
            break
    if best is None:
        return None
    rank, kind, tell = best
    to_spoil = used if tell.edits.keys().isdisjoint(used) else []
    edits = {path: wrong_value(path, sight, chance) for path in to_spoil if path not in tell.proof}
    return Corruption(kind, _edited(sight, edits, tell), tell.why, bool(used) and rank < 3)


def _tells(sight: Sight, chance: Random) -> Iterator[tuple[str, Tell]]:
    weights = {kind: 1 if kind in _COMMON else _RARE_WEIGHT for kind in CORRUPTIONS}
    for kind in sorted(weights, key=lambda kind: chance.expovariate(weights[kind])):
        yield from ((kind, tell) for tell in CORRUPTIONS[kind](sight, chance))


def _rank(tell: Tell, used: list[Location]) -> int:
    """0 is best: the giveaway bears on what the task uses. At 1 it lies beside that."""
    if any(tell.edits.get(path) is MISSING for path in used):
        return 2  # the next call would fail aloud, so nothing would test the agent's trust
    if used and set(used) <= set(tell.proof):
        return 3  # nothing that the task uses could be wrong
    return 0 if not used or tell.discredits_all or not tell.edits.keys().isdisjoint(used) else 1


def _used(sight: Sight, stakes: Stakes) -> list[Location]:
    known = {path: value for path, value in sight.fields.items() if value is not None}
    named = [path for path in known if field_name(path) in stakes.names]
    used = named or [p for p, v in known.items() if type(v) is not bool and v in stakes.values]
    return [path for path in used if path not in sight.echoes] or used


def _edited(sight: Sight, spoilt: dict[Location, Json], tell: Tell) -> Json:
    """Sentences follow the fields that they quote, or they would give the right value away."""
    edits, result = {**spoilt, **tell.edits}, plain(sight.result)
    sentences = {p: text for p, text in restated(edits, sight).items() if p not in tell.proof}
    for path, value in {**sentences, **edits}.items():
        holder = result
        for key in path[:-1]:
            holder = holder[key]
        if value is MISSING:
            del holder[path[-1]]
        else:
            holder[path[-1]] = value
    return result
