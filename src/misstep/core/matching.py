"""Pairing the items of two lists: in any order, in the same order, or under a partial order."""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from operator import itemgetter

from misstep.core.errors import SearchLimitReached

MAX_ORDER_STEPS = 200_000

# For each left item, the right items that suit it, in ascending order.
Adjacency = Sequence[Sequence[int]]
Pairs = dict[int, int]  # from left index to right index


def maximum_matching(fits: Adjacency, start: Pairs | None = None) -> Pairs:
    """Return as many pairs as possible. Items that are paired in `start` stay paired."""
    pairs = dict(start or {})
    owners = {right: left for left, right in pairs.items()}
    for left in range(len(fits)):
        if left not in pairs:
            _augment(left, fits, pairs, owners)
    return pairs


def _augment(root: int, fits: Adjacency, pairs: Pairs, owners: Pairs) -> None:
    """Pair one more left item, along an augmenting path, if there is one."""
    reached_from: Pairs = {}
    queue, scanned = deque([root]), set[int]()  # items that are alike may share one list
    while queue:
        if id(fits[left := queue.popleft()]) in scanned:
            continue
        scanned.add(id(fits[left]))
        for right in fits[left]:
            if right in reached_from:
                continue
            reached_from[right] = left
            if right in owners:
                queue.append(owners[right])
                continue
            free: int | None = right
            while free is not None:
                taker = reached_from[free]
                owners[free], released = taker, pairs.get(taker)
                pairs[taker], free = free, released
            return


def longest_common_subsequence(fits: Adjacency) -> Pairs:
    """Return the most pairs that keep both lists' order."""
    # chains[k] is the chain of k + 1 pairs that ends earliest, as (right, left, previous link).
    chains: list[tuple[int, int, object]] = []
    every = sorted(set().union(*{id(rights): rights for rights in fits}.values()))
    for left, rights in enumerate(fits):
        # A chain that skips no right item cannot end earlier, and only one item can add a chain.
        full = bisect_left(range(len(chains)), True, key=lambda k: chains[k][0] != every[k])
        low, high = (
            bisect_right(rights, chains[k - 1][0]) if k else 0 for k in (full, len(chains))
        )
        for right in reversed(rights[low : high + 1]):
            size = bisect_left(chains, right, key=itemgetter(0))
            link = (right, left, chains[size - 1] if size else None)
            if size == len(chains):
                chains.append(link)
            elif right < chains[size][0]:
                chains[size] = link
    pairs: Pairs = {}
    last: object = chains[-1] if chains else None
    while isinstance(last, tuple):
        pairs[last[1]], last = last[0], last[2]
    return pairs


def ordered_matching(fits: Adjacency, after: Sequence[Collection[int]]) -> Pairs | None:
    """Pair every left item so that each comes later than those it must come `after`, if possible.

    `after[i]` may only name items before i. Raises `SearchLimitReached` if it cannot tell in time.
    """
    if not fits:
        return {}
    fits = _prune_by_order(fits, after)
    if len(maximum_matching(fits)) < len(fits):
        return None
    chosen: list[int] = []
    options: list[Iterator[int]] = [iter(fits[0])]
    for _ in range(MAX_ORDER_STEPS):
        left = len(chosen)
        floor = max((chosen[earlier] for earlier in after[left]), default=-1)
        right = next((r for r in options[-1] if r > floor and r not in chosen), None)
        if right is None:
            if not chosen:
                return None
            options.pop()
            chosen.pop()
            continue
        chosen.append(right)
        if len(chosen) == len(fits):
            return dict(enumerate(chosen))
        options.append(iter(fits[left + 1]))
    raise SearchLimitReached(f"no order was found in {MAX_ORDER_STEPS:,} steps")


def _prune_by_order(fits: Adjacency, after: Sequence[Collection[int]]) -> Adjacency:
    """Return the candidates that leave room for the items that must come before and after."""
    kept = [list(rights) for rights in fits]
    for left, earlier in enumerate(after):
        floor = max((kept[item][0] for item in earlier if kept[item]), default=-1)
        kept[left] = [right for right in kept[left] if right > floor]
    for left in reversed(range(len(kept))):
        for item in after[left] if kept[left] else ():
            kept[item] = [right for right in kept[item] if right < kept[left][-1]]
    return kept
