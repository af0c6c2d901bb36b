"""Immutable state that episodes share.

A snapshot never changes, so forking one is free. A table in it is the suite's rows plus the few
that this episode has edited.
"""

from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from itertools import chain, compress, repeat
from operator import is_not
from typing import Any, NoReturn

from misstep.core.values import MISSING, Json, plain

Snapshot = Mapping[str, Any]

_SCALARS = frozenset({str, int, float, bool, type(None)})


class Mutated(BaseException):
    """Shared state was written to. Not an Exception, so that a tool's handlers let it pass."""


def refuse(*_args: object, **_kwargs: object) -> NoReturn:
    raise Mutated


class FrozenDict(dict[Any, Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # so that copies and pickles are ordinary dicts


class FrozenList(list[Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = refuse
    append = clear = extend = insert = pop = remove = reverse = sort = refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def freeze(value: Any) -> Any:
    """An immutable deep copy. Parts that are already frozen are shared."""
    kind = type(value)
    if kind is dict:
        if _SCALARS.issuperset(map(type, value.values())):
            return FrozenDict(value)
        return FrozenDict({key: freeze(item) for key, item in value.items()})
    if kind is list:
        return FrozenList([freeze(item) for item in value])
    if kind in _SCALARS or kind is FrozenDict or kind is FrozenList:
        return value
    return freeze(dict(value) if isinstance(value, dict) else plain(value))


def thaw(value: Any) -> Json:
    """A mutable deep copy."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, list):
        return [thaw(item) for item in value]
    return {key: item if type(item) in _SCALARS else thaw(item) for key, item in value.items()}


class Rows(Mapping[Any, Any]):
    """An immutable table: shared rows, and edits over them. A deleted row's edit is MISSING."""

    __slots__ = ("base", "edits")
    __setitem__ = __delitem__ = clear = pop = popitem = setdefault = update = refuse

    def __init__(self, base: Mapping[Any, Any], edits: Mapping[Any, Any] | None = None) -> None:
        self.base = base
        self.edits = edits or {}

    def edited(self, edits: Mapping[Any, Any]) -> "Rows":
        return Rows(self.base, {**self.edits, **edits})

    def edited_apart(self, other: "Rows") -> Iterator[Any]:
        """The keys whose edits two tables do not share, at the speed of the built-in iterators."""
        keys = {**self.edits, **other.edits}
        ours, theirs = (map(rows.edits.get, keys, repeat(self)) for rows in (self, other))
        return compress(keys, map(is_not, ours, theirs))

    def __getitem__(self, key: Any) -> Any:
        if key not in self.edits:
            return self.base[key]
        if (row := self.edits[key]) is MISSING:
            raise KeyError(key)
        return row

    def __contains__(self, key: object) -> bool:
        return self.edits[key] is not MISSING if key in self.edits else key in self.base

    def __len__(self) -> int:
        grown = sum((row is not MISSING) - (key in self.base) for key, row in self.edits.items())
        return len(self.base) + grown

    def __iter__(self) -> Iterator[Any]:
        if not self.edits:
            return iter(self.base)
        return (key for key, row in self.pairs() if row is not MISSING)

    def __repr__(self) -> str:
        return repr(dict(self.items()))

    def copy(self) -> dict[Any, Any]:
        return dict(self.items())

    def items(self) -> ItemsView[Any, Any]:
        return _Items(self) if self.edits else self.base.items()

    def values(self) -> ValuesView[Any]:
        return _Values(self) if self.edits else self.base.values()

    def pairs(self) -> Iterator[tuple[Any, Any]]:
        """Every key with its row or MISSING, at the speed of the built-in iterators."""
        base, edits = self.base, self.edits
        added = [(key, row) for key, row in edits.items() if key not in base]
        return chain(zip(base, map(edits.get, base, base.values()), strict=True), added)


class _Items(ItemsView[Any, Any]):
    _mapping: Rows

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return (pair for pair in self._mapping.pairs() if pair[1] is not MISSING)


class _Values(ValuesView[Any]):
    _mapping: Rows

    def __iter__(self) -> Iterator[Any]:
        return (row for _, row in self._mapping.pairs() if row is not MISSING)


def freeze_entry(value: Any) -> Any:
    """Freeze one top-level value. Mappings become tables."""
    if isinstance(value, Rows):
        return value
    if isinstance(value, Mapping):
        return Rows({key: freeze(row) for key, row in value.items()})
    return freeze(value)


def snapshot_of(data: Mapping[str, Any]) -> Snapshot:
    return {name: freeze_entry(value) for name, value in data.items()}
