"""What an application's calls changed in one run, to notice a tool that acts otherwise in another.

A task's plan runs through the application's own tools. So after an edit that breaks a tool, the
agent and the reference go wrong alike, and the task still passes. Only the base can show it.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import Struct

from misstep.core.errors import Location
from misstep.core.records import Call, Episode, calls_in
from misstep.core.values import MISSING, Json, digest, field_name, is_number, leaves
from misstep.text.words import ID_WORDS, name_parts

MAX_DRIFT_DAYS = 1.6  # between runs in a time that follows the clock: midnight, and a time zone

_MAX_PLAIN_NUMBER = 1e9  # a larger one is likely a time
_PLAIN_TEXT = re.compile(r"\D*|-?\d+\.\d+")  # words, or a database's decimal
_GENERATED = {*ID_WORDS, "at", "time", "token", "key", "pin", "ref", "seed", "ms", "duration"}


class ColumnChange(Struct, frozen=True, omit_defaults=True):
    """How a call changed one column, as digests, so that a baseline holds none of the rows."""

    before: str
    after: str
    times: str = ""  # of the dates among the new values
    days: float = 0.0  # from the start of the run to the latest of those

    def differs_from(self, other: "ColumnChange") -> bool:
        """Return whether it made something else of the same values."""
        has_moved = self.times != other.times and abs(self.days - other.days) > MAX_DRIFT_DAYS
        return self.before == other.before and (self.after != other.after or has_moved)


class ToolEffect(Struct, frozen=True):
    """What one call changed."""

    task: str
    tool: str
    columns: dict[str, ColumnChange]  # by `table.column`

    def differences(self, other: "ToolEffect") -> list[str]:
        """Return the columns that only one of them changed, or that they changed differently."""
        own, others = self.columns, other.columns
        return [
            name
            for name in own | others
            if name not in own or name not in others or own[name].differs_from(others[name])
        ]


ToolEffects = dict[str, ToolEffect]  # by a digest of the task, the earlier writes and the call


class _Cell(NamedTuple):
    path: Location
    before: Json
    after: Json


def read_effects(episodes: Iterable[Episode], started: str) -> ToolEffects:
    """Return the effect of each call that had the same one in all the episodes of a run."""
    found: ToolEffects = {}
    varying: set[str] = set()
    for episode in episodes:
        for key, effect in _effects_in(episode, _as_time(started)):
            if effect.differences(found.setdefault(key, effect)):
                varying.add(key)
    return {key: effect for key, effect in found.items() if key not in varying}


def changed_effects(
    old: Mapping[str, ToolEffect], new: ToolEffects
) -> Iterator[tuple[ToolEffect, str]]:
    """Yield each call that both runs made in the same place, with a column that differs."""
    for key, effect in new.items():
        if key in old:
            yield from ((effect, column) for column in effect.differences(old[key]))


def _effects_in(episode: Episode, started: datetime | None) -> Iterator[tuple[str, ToolEffect]]:
    logs = {tuple(path) for path in episode.bookkeeping or ()}
    writes: list[Json] = []
    for _, call in calls_in(episode.events):
        cells = defaultdict(list)
        for cell in _cells(call):
            table, fields = str(cell.path[0]), list(map(str, cell.path[2:]))  # a key may be random
            if logs.isdisjoint([(table,), (table, "*", *fields[:1])]):
                cells[".".join([table, *fields])].append(cell)
        step = [call.tool, call.args]
        if call.error is None and not call.fault:
            columns = {name: _column_change(each, started) for name, each in cells.items()}
            yield digest([episode.task, writes, step]), ToolEffect(episode.task, call.tool, columns)
        if cells:
            writes.append(step)


def _cells(call: Call) -> Iterator[_Cell]:
    for change in call.changes:
        old, new = (
            {} if side is MISSING else dict(leaves(side, change.path))
            for side in (change.before, change.after)
        )
        yield from (_Cell(path, old.get(path), new.get(path)) for path in old | new)


def _column_change(cells: Sequence[_Cell], started: datetime | None) -> ColumnChange:
    before = {repr(_if_repeatable(cell.path, cell.before)) for cell in cells}
    after = [repr(_if_repeatable(cell.path, cell.after)) for cell in cells]
    values = digest(sorted(before)), digest(sorted(after))
    times = sorted(filter(None, (_as_time(cell.after) for cell in cells)))
    if not (times and started):
        return ColumnChange(*values)
    days = (times[-1] - started).total_seconds() / 86_400
    return ColumnChange(*values, digest(list(map(str, times))), round(days, 1))


def _if_repeatable(path: Location, value: Json) -> Json:
    """Return the value, or None if it may be an id, a time or a random draw."""
    if not _GENERATED.isdisjoint(name_parts(field_name(path))):
        return None
    if isinstance(value, str):
        return value if _PLAIN_TEXT.fullmatch(value) else None
    return None if is_number(value) and abs(value) >= _MAX_PLAIN_NUMBER else value


def _as_time(value: Json) -> datetime | None:
    if isinstance(value, str) and re.match(r"\d{4}-\d\d-\d\d", value):
        with suppress(ValueError):
            moment = datetime.fromisoformat(value)
            return moment.replace(tzinfo=moment.tzinfo or UTC)
    return None
