"""How success and recovery change with the size of the model, over several runs."""

import math
import re
from collections.abc import Sequence

from msgspec import Struct

from misstep.core.errors import InputError
from misstep.core.records import NO_FAULT
from misstep.core.stats import Estimate, t_critical
from misstep.core.summary import FORMAT, Bounds, Summary

_UNITS = {"k": 1e3, "m": 1e6, "b": 1e9, "t": 1e12}
_SIZE = r"(?:(\d+)x)?(\d+(?:\.\d+)?)([kmbt])"


class ScalingPoint(Struct):
    """One run, with the size of its model."""

    run: str
    model: str | None
    parameters: float
    success: Estimate | None  # without faults
    recovery_rate: Estimate | None
    unclear: int = 0  # episodes, which the rates leave out
    success_bounds: Bounds | None = None  # as in the run's summary
    label: str = ""


class Slope(Struct):
    """The change in a rate for ten times the parameters, with its 95% interval."""

    value: float
    low: float
    high: float
    n: int  # runs


class Scaling(Struct, kw_only=True):
    """Runs of one suite against the sizes of their models."""

    format: int = FORMAT
    suite: str
    complete: bool
    runs: list[ScalingPoint]
    slopes: dict[str, Slope]


def scaling(summaries: Sequence[Summary], sizes: Sequence[str]) -> Scaling:
    """Fit success and recovery against model size. With no `sizes`, the models' names give them."""
    if len(suites := sorted({summary.suite for summary in summaries})) > 1:
        raise InputError(f"a slope needs runs of one suite, and these are of {', '.join(suites)}")
    if sizes and len(sizes) != len(summaries):
        raise InputError(f"give one --size for each run: {len(summaries)}, not {len(sizes)}")
    counts = [parse_size(size) for size in sizes] or [_size_in_name(s) for s in summaries]
    if len(set(counts)) < 2:
        raise InputError("a slope needs runs with at least two different model sizes")
    points = sorted(map(_point, summaries, counts), key=lambda point: point.parameters)
    slopes = {name: _slope(points, name) for name in ("success", "recovery_rate")}
    return Scaling(
        suite=suites[0],
        complete=all(summary.complete for summary in summaries),
        runs=points,
        slopes={name: slope for name, slope in slopes.items() if slope},
    )


def parse_size(text: str) -> float:
    """Return the parameter count that text such as `7B` or `8x7B` stands for."""
    size = re.fullmatch(_SIZE, text.strip().lower())
    if size is None or not float(size[2]) * int(size[1] or 1):
        raise InputError(f"--size takes a parameter count such as 360M or 7B, not {text!r}")
    return int(size[1] or 1) * float(size[2]) * _UNITS[size[3]]


def _size_in_name(summary: Summary) -> float:
    """Return the size in a model's name.

    Billions come first, since `7B-Instruct-1M` names a context length too.
    """
    name = (summary.model or "").lower()
    found = [m for m in re.finditer(rf"(?<![a-z\d.]){_SIZE}(?![a-z\d])", name) if m[3] != "k"]
    if not found:
        raise InputError(
            f"the size of the model in {summary.run} is not in its name; "
            "give each run's, in order, as in --size 7B --size 70B"
        )
    return parse_size(min(found, key=lambda size: size[3] == "m")[0])


def _point(summary: Summary, parameters: float) -> ScalingPoint:
    success = summary.slices.get("faults", {}).get(NO_FAULT, {}).get("success")
    recovery = summary.metrics.get("recovery_rate")
    unclear = summary.episodes.unclear, summary.success_bounds
    figures = parameters, success, recovery, *unclear
    return ScalingPoint(summary.run, summary.model, *figures, summary.label)


def _slope(points: Sequence[ScalingPoint], name: str) -> Slope | None:
    """Fit a rate by least squares on log size.

    The margin is the wider of the runs' own and their scatter.
    """
    known: list[tuple[float, Estimate]] = [
        (math.log10(point.parameters), rate) for point in points if (rate := getattr(point, name))
    ]
    if len({x for x, _ in known}) < 2:
        return None
    centre = sum(x for x, _ in known) / len(known)
    mean = sum(rate.value for _, rate in known) / len(known)
    spread = sum((x - centre) ** 2 for x, _ in known)
    value = sum((x - centre) * rate.value for x, rate in known) / spread
    margin = math.hypot(*((x - centre) / spread * (r.high - r.low) / 2 for x, r in known))
    if (degrees := len(known) - 2) > 0:
        residual = sum((rate.value - mean - value * (x - centre)) ** 2 for x, rate in known)
        margin = max(margin, t_critical(degrees) * math.sqrt(residual / degrees / spread))
    return Slope(value, value - margin, value + margin, len(known))
