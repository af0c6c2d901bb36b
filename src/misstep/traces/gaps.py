"""Gaps: the parts of a trace that were not read, or that its recorder dropped or cut.

What is missing may be the very call or reply that a check looks for, so nothing that a gap could
explain is held against the agent.
"""

from misstep.core.records import Episode
from misstep.core.values import shorten

MAX_GAPS = 20  # that one episode lists


def add_gap(episode: Episode, what: str) -> None:
    """Record that part of the trace was unread, dropped or cut.

    `what` is a clause, such as "a part of the unknown type 'widget' was not read".
    """
    gaps, what = (
        episode.details.setdefault("imported", {}).setdefault("gaps", []),
        shorten(what, 200),
    )
    if what not in gaps and len(gaps) < MAX_GAPS:
        gaps.append(what)


def gaps_of(episode: Episode) -> list[str]:
    """Return what is missing from an imported episode; nothing if it is whole."""
    return list(episode.origin.get("gaps", ()))
