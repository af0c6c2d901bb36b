"""Episodes as CSV that a spreadsheet opens safely."""

import csv
import io
from collections.abc import Iterator, Sequence

from misstep.core.records import messages_in
from misstep.core.values import Json, encode, inert, shorten
from misstep.traces.formats import Export

_KEYS = ("task", "trial", "faults", "outcome", "stop", "error")
_CAUSE = ("event", "blame", "category", "kind", "reason")
_METRICS = (
    "turns",
    "calls",
    "tokens",
    "cost",
    "latency",
    "exact_match",
    "inclusion",
    "usage",
    "order",
    "redundant_calls",
)
_LONGEST_CELL = 32_000  # Excel holds 32,767 characters


def export(run: Export) -> Iterator[bytes]:
    """A row for each episode. Rarer metrics share one column, so that rows can be streamed."""
    causes = [f"misstep.{name}" for name in _CAUSE]
    yield _row([*_KEYS, *causes, *_METRICS, "other_metrics", "tags", "prompt", "answer"])
    for episode in run.episodes:
        others = {name: value for name, value in episode.metrics.items() if name not in _METRICS}
        asked = [message.text for _, message in messages_in(episode.events, "user")]
        said = [m.text for _, m in messages_in(episode.events, "agent") if not m.aside]
        yield _row(
            [
                *(getattr(episode, name) for name in _KEYS),
                *(getattr(episode.misstep, name, None) for name in _CAUSE),
                *map(episode.metrics.get, _METRICS),
                *(encode(data).decode() if data else "" for data in (others, episode.tags)),
                *(asked[:1] or [""]),
                *(said[-1:] or [""]),
            ]
        )


def _row(cells: Sequence[Json]) -> bytes:
    line = io.StringIO()
    writer = csv.writer(line, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_as_text_cell(cell) if isinstance(cell, str) else cell for cell in cells)
    return line.getvalue().encode()


def _as_text_cell(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from taking the text for a formula."""
    text = shorten(inert(text), _LONGEST_CELL)
    risky = text.startswith(("\t", "\n")) or text.lstrip().startswith(tuple("=+-@＝＋－＠"))
    return f"'{text}" if risky else text
