"""The state that a tool sees during one call."""

from collections.abc import Iterator, Mapping, MutableMapping
from datetime import UTC, datetime, timedelta
from random import Random
from typing import Any

from misstep.core.frozen import Mutated, Rows, Snapshot, freeze, freeze_entry, snapshot_of, thaw
from misstep.core.values import MISSING, Json, encode, plain

DEFAULT_START = datetime(2026, 1, 5, 9, tzinfo=UTC)


class Clock:
    """Virtual time. It moves only when someone waits, so extra calls change no timestamp."""

    __slots__ = ("elapsed", "start")

    def __init__(self, start: datetime = DEFAULT_START) -> None:
        self.start = start
        self.elapsed = 0.0

    @property
    def now(self) -> datetime:
        return self.start + timedelta(seconds=self.elapsed)

    def advance(self, seconds: float) -> None:
        self.elapsed += seconds


class _Draft(MutableMapping[Any, Any]):
    """A mapping over frozen values that copies each one when it is first asked for."""

    __slots__ = ("_frozen", "_opened")

    def __init__(self, frozen: Mapping[Any, Any]) -> None:
        self._frozen = frozen
        self._opened: dict[Any, Any] = {}

    def _open(self, value: Any) -> Any:
        return thaw(value)

    def __getitem__(self, key: Any) -> Any:
        if key not in self._opened:
            self._opened[key] = self._open(self._frozen[key])
        if (value := self._opened[key]) is MISSING:
            raise KeyError(key)
        return value

    def __setitem__(self, key: Any, value: Any) -> None:
        self._opened[key] = value

    def __delitem__(self, key: Any) -> None:
        if key not in self:
            raise KeyError(key)
        self[key] = MISSING

    def __contains__(self, key: object) -> bool:
        return self._opened[key] is not MISSING if key in self._opened else key in self._frozen

    def __iter__(self) -> Iterator[Any]:
        return iter(Rows(self._frozen, dict(self._opened)))

    def __len__(self) -> int:
        opened = self._opened.items()
        return len(self._frozen) + sum((v is not MISSING) - (k in self._frozen) for k, v in opened)

    def __repr__(self) -> str:
        return repr(dict(self.items()))

    def copy(self) -> dict[Any, Any]:
        return dict(self.items())


class Table(_Draft):
    """A top-level mapping of the state. Its rows are ordinary dicts and lists."""

    __slots__ = ()
    _frozen: Rows

    def sealed(self) -> Rows:
        edits = {
            key: row if row is MISSING else freeze(row)
            for key, row in self._opened.items()
            if _differs(self._frozen.get(key, MISSING), row)
        }
        return self._frozen.edited(edits) if edits else self._frozen


class State(_Draft):
    """A world's data: a mutable mapping of tables and other JSON values.

    Changes stay within the episode. To try a tool by itself, pass it `State({"orders": {...}})`.
    """

    __slots__ = ("_clock", "_random", "_seed", "_shared")

    def __init__(self, data: Mapping[str, Json] | None = None) -> None:
        super().__init__(snapshot_of(data) if data else {})
        self._clock: Clock | None = None
        self._random: Random | None = None
        self._seed = ""
        self._shared = False

    @property
    def now(self) -> datetime:
        """The virtual time."""
        return self._clock.now if self._clock else DEFAULT_START

    @property
    def random(self) -> Random:
        """Seeded chance, for ids and the like."""
        if self._random is None:
            self._random = Random(self._seed)
        return self._random

    def plain(self) -> dict[str, Json]:
        """A copy of the whole state as plain JSON data."""
        whole: dict[str, Json] = plain(seal(self))
        return whole

    def _open(self, value: Any) -> Any:
        return Table(value) if isinstance(value, Rows) else thaw(value)

    def __getitem__(self, key: Any) -> Any:
        return self._frozen[key] if self._shared else super().__getitem__(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._shared:
            raise Mutated
        self._opened[key] = value


def open_state(snapshot: Snapshot, clock: Clock, seed: str, *, shared: bool) -> State:
    """The state for one call. A shared one copies nothing, and raises `Mutated` on any write."""
    state = State()
    state._frozen, state._clock, state._seed, state._shared = snapshot, clock, seed, shared
    return state


def drew_chance(state: State) -> bool:
    return state._random is not None


def seal(state: State) -> Snapshot:
    """The snapshot that a call leaves: the very one it began with, if nothing changed."""
    before, edits = state._frozen, {}
    for name, value in state._opened.items():
        old = before.get(name, MISSING)
        if isinstance(value, Table):
            if (rows := value.sealed()) is not old:
                edits[name] = rows
        elif _differs(old, value):
            edits[name] = value if value is MISSING else freeze_entry(value)
    if not edits:
        return before
    return {name: value for name, value in {**before, **edits}.items() if value is not MISSING}


def _differs(old: Any, new: Any) -> bool:
    if old is MISSING or new is MISSING:
        return old is not new
    return old != new or encode(old) != encode(new)  # Python takes True for 1; JSON does not
