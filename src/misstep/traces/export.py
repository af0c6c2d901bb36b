"""The formats that `misstep export` writes.

To add one, write an `Exporter` (see `base.py`), and list it in `EXPORTERS`.
"""

import csv
import io
from collections.abc import Iterator, Sequence

from misstep.core.plugins import Registry
from misstep.core.records import has_blame_opinion, messages_in
from misstep.core.terminal import escape_controls
from misstep.core.values import Json, encode, shorten
from misstep.traces import atif, chat, training
from misstep.traces.base import ExportedRun, Exporter
from misstep.traces.otel import export

_EPISODE_COLUMNS = ("task", "trial", "faults", "outcome", "stop", "error")
_MISSTEP_COLUMNS = ("event", "blame", "category", "kind", "reason")
_LAST_MISSTEP_COLUMNS = ("effect", "proved", "quote", "why")
_METRIC_COLUMNS = (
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
MAX_CELL_CHARS = 32_000  # Excel holds 32,767 characters


def _export_jsonl(run: ExportedRun) -> Iterator[bytes]:
    """Yield each episode as a line of Misstep's own JSON."""
    return (encode(episode) + b"\n" for episode in run.episodes)


def _export_csv(run: ExportedRun) -> Iterator[bytes]:
    """Yield a CSV row for each episode, which a spreadsheet opens safely.

    Rarer metrics share one column, so that rows can be streamed.
    """
    causes = [f"misstep.{name}" for name in _MISSTEP_COLUMNS]
    last = [f"misstep.{name}" for name in (*_LAST_MISSTEP_COLUMNS, "is_blame_opinion")]
    texts = ("other_metrics", "tags", "prompt", "answer", "unclear")
    yield csv_row([*_EPISODE_COLUMNS, *causes, *_METRIC_COLUMNS, *texts, *last])
    for episode in run.episodes:
        others = {
            name: value for name, value in episode.metrics.items() if name not in _METRIC_COLUMNS
        }
        asked = [message.text for _, message in messages_in(episode.events, "user")]
        said = [m.text for _, m in messages_in(episode.events, "agent") if not m.aside]
        yield csv_row(
            [
                *(getattr(episode, name) for name in _EPISODE_COLUMNS),
                *(getattr(episode.misstep, name, None) for name in _MISSTEP_COLUMNS),
                *map(episode.metrics.get, _METRIC_COLUMNS),
                *(encode(data).decode() if data else "" for data in (others, episode.tags)),
                *(asked[:1] or [""]),
                *(said[-1:] or [""]),
                ", ".join(episode.unclear_checks),
                *(getattr(episode.misstep, name, None) for name in _LAST_MISSTEP_COLUMNS),
                episode.misstep and has_blame_opinion(episode.misstep),
            ]
        )


EXPORTERS: Registry[Exporter] = Registry(
    "exporters",
    {
        "jsonl": _export_jsonl,
        "atif": atif.export_atif,
        "openai": chat.export_openai,
        "otlp": export.export_otlp,
        "csv": _export_csv,
        "finetune": training.export_finetune,
        "preferences": training.export_preferences,
        "trl": training.export_trl,
        "trl-preferences": training.export_trl_preferences,
        "tasks": "misstep.regression:export_tasks",
        "tau2": "misstep.benchmarks.tau2.export:export",
        "tau2-zip": "misstep.benchmarks.tau2.export:export_zip",
        "vakra": "misstep.benchmarks.vakra.results:export",
        "vakra-zip": "misstep.benchmarks.vakra.results:export_zip",
    },
)


def find_exporter(name: str) -> Exporter:
    """Return the exporter for a format's name. Raises `InputError` if there is none."""
    return EXPORTERS.require(name, "format")


def csv_row(cells: Sequence[Json]) -> bytes:
    """Return a line of CSV in which text stays text."""
    line = io.StringIO()
    writer = csv.writer(line, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_as_text_cell(cell) if isinstance(cell, str) else cell for cell in cells)
    return line.getvalue().encode()


def _as_text_cell(text: str) -> str:
    """Return a cell's text, after an apostrophe if a spreadsheet would take it for a formula."""
    text = shorten(escape_controls(text), MAX_CELL_CHARS)
    risky = text.startswith(("\t", "\n")) or text.lstrip().startswith(tuple("=+-@＝＋－＠"))
    return f"'{text}" if risky else text
