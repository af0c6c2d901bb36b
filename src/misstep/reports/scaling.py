"""Several runs against the sizes of their models, as sections."""

from misstep.analysis.scaling import Point, Scaling, Slope
from misstep.reports.sections import Section
from misstep.reports.text import with_interval

_LABELS = {"success": "Success without faults", "recovery_rate": "Recovery rate"}


def scaling_sections(scaling: Scaling) -> list[Section]:
    columns = ["Run", "Model", "Size", *_LABELS.values()]
    lines = [f"{label}: {_slope(scaling.slopes.get(name))}" for name, label in _LABELS.items()]
    if not scaling.complete:
        lines.append("Incomplete: a run has errored or missing episodes")
    return [
        Section(f"{scaling.suite}, by model size", (), columns, [*map(_row, scaling.runs)]),
        Section("For ten times the parameters", lines),
    ]


def _row(point: Point) -> list[str]:
    rates = (point.success, point.recovery_rate)
    shown = [f"{with_interval('', rate)}, n={rate.n:,}" if rate else "–" for rate in rates]
    return [point.run, point.model or "–", f"{point.parameters / 1e9:g}B", *shown]


def _slope(slope: Slope | None) -> str:
    if slope is None:
        return "not measured at two sizes"
    interval = f"95% interval {slope.low * 100:+.1f} to {slope.high * 100:+.1f}"
    return f"{slope.value * 100:+.1f} points ({interval}, {slope.n} runs)"
