"""Several runs against the sizes of their models, for a terminal."""

from rich.console import Group, RenderableType
from rich.text import Text

from misstep.analysis.scaling import Scaling
from misstep.core.statistics import Estimate
from misstep.reports.terminal import plain_table
from misstep.reports.text import one_line, value_and_interval

_LABELS = {"success": "Success without faults", "recovery_rate": "Recovery rate"}


def scaling_view(scaling: Scaling) -> RenderableType:
    table = plain_table("Run", "Model", "Size", *_LABELS.values())
    for point in scaling.runs:
        names = (Text(one_line(name or "–")) for name in (point.run, point.model))
        size = f"{point.parameters / 1e9:g}B"
        table.add_row(*names, size, _rate(point.success), _rate(point.recovery_rate))
    lines = [Text("\nFor ten times the parameters", "bold")]
    for name, label in _LABELS.items():
        if slope := scaling.slopes.get(name):
            interval = f"95% interval {slope.low * 100:+.1f} to {slope.high * 100:+.1f}"
            lines.append(
                Text(f"{label}: {slope.value * 100:+.1f} points ({interval}, {slope.n} runs)")
            )
        else:
            lines.append(Text(f"{label}: not measured at two sizes"))
    if not scaling.complete:
        lines.append(Text("Incomplete: a run has errored or missing episodes", "bold yellow"))
    return Group(table, *lines)


def _rate(rate: Estimate | None) -> str:
    if rate is None:
        return "–"
    value, interval = value_and_interval("", rate)
    return f"{value} ({interval}, n={rate.n:,})"
