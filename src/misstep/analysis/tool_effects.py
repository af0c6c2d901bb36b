"""What an application's calls changed in one run, to notice a tool that acts otherwise in another.

A task's plan runs through the application's own tools. So after an edit that breaks a tool, the
agent and the reference go wrong alike, and the task still passes. Only the base can show it.
"""

import re
from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct

from misstep.core.errors import Location
from misstep.core.records import Call, Episode, calls_in
from misstep.core.values import MISSING, Json, digest, field_name, is_number, leaves
from misstep.text.words import ID_WORDS, name_parts

_MAX_PLAIN_NUMBER = 1e9  # a larger one is likely a time
_PLAIN_TEXT = re.compile(r"\D*|-?\d+\.\d+")  # words, or a database's decimal
_GENERATED = {*ID_WORDS, "at", "time", "token", "key", "pin", "ref", "seed", "ms", "duration"}


class ToolEffect(Struct, frozen=True):
    """What one call changed, as digests, so that a baseline holds none of the user's rows."""

    task: str
    tool: str
    columns: str
    before: str
    after: str

    def differs_from(self, other: "ToolEffect") -> bool:
        """Return whether it changed other columns, or made something else of the same values."""
        is_same_start = self.before == other.before
        return self.columns != other.columns or (is_same_start and self.after != other.after)


ToolEffects = dict[str, ToolEffect]  # by a digest of the task, the earlier writes and the call


def read_effects(episodes: Iterable[Episode]) -> ToolEffects:
    """Return the effect of each call that had the same one in all these episodes."""
    found: dict[str, ToolEffect | None] = {}
    for episode in episodes:
        for key, effect in _effects_in(episode):
            found[key] = effect if found.get(key, effect) == effect else None
    return {key: effect for key, effect in found.items() if effect}


def changed_effects(old: Mapping[str, ToolEffect], new: ToolEffects) -> list[ToolEffect]:
    """Return the calls that both runs made in the same place, with another effect."""
    return [effect for key, effect in new.items() if key in old and effect.differs_from(old[key])]


def _effects_in(episode: Episode) -> Iterator[tuple[str, ToolEffect]]:
    logs = {tuple(path) for path in episode.bookkeeping or ()}
    writes: list[Json] = []
    for _, call in calls_in(episode.events):
        cells = [cell for cell in _cells(call) if logs.isdisjoint([cell[0][:1], cell[0][:3]])]
        step = [call.tool, call.args]
        if call.error is None and not call.fault:
            columns, before, after = (
                digest(sorted(repr(cell[side]) for cell in cells)) for side in range(3)
            )
            effect = ToolEffect(episode.task, call.tool, columns, before, after)
            yield digest([episode.task, writes, step]), effect
        if cells:
            writes.append(step)


def _cells(call: Call) -> Iterator[tuple[tuple[str, ...], Json, Json]]:
    """Yield each column that the call changed in some row, with its old value and its new one."""
    for change in call.changes:
        old, new = (
            {} if side is MISSING else dict(leaves(side, change.path))
            for side in (change.before, change.after)
        )
        for path in old | new:
            column = (str(path[0]), "*", *map(str, path[2:]))  # a new row's key may be random
            before, after = (_if_repeatable(path, side.get(path)) for side in (old, new))
            yield column, (column, before), (column, after)


def _if_repeatable(path: Location, value: Json) -> Json:
    """Return the value, or None if it may be an id, a time or a random draw."""
    if not _GENERATED.isdisjoint(name_parts(field_name(path))):
        return None
    if isinstance(value, str):
        return value if _PLAIN_TEXT.fullmatch(value) else None
    return None if is_number(value) and abs(value) >= _MAX_PLAIN_NUMBER else value
