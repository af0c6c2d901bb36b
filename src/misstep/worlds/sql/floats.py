"""Statistics that skip NaN, equal to NumPy's to the last digit.

VAKRA's server computes with NumPy, and its replies are compared as text.
"""

import math
from functools import reduce
from operator import add

_LANES = 8
_BLOCK = 128


def float_statistic(how: str, numbers: list[float]) -> float:
    """What `numpy.nan<how>` gives."""
    present = [x for x in numbers if not math.isnan(x)]
    if how in ("argmin", "argmax"):
        pick, worst = (min, math.inf) if how == "argmin" else (max, -math.inf)
        return _filled(numbers, worst).index(pick(present))
    if how in ("min", "max"):
        return (min if how == "min" else max)(present, default=math.nan)
    total = _pairwise_sum(_filled(numbers, 0.0))
    if how == "sum":
        return total
    if not present:
        return math.nan
    mean = total / len(present)
    if how == "mean":
        return mean
    squares = [0.0 if math.isnan(x) else (x - mean) * (x - mean) for x in numbers]
    return math.sqrt(_pairwise_sum(squares) / len(present))


def _filled(numbers: list[float], filler: float) -> list[float]:
    return [filler if math.isnan(x) else x for x in numbers]


def _pairwise_sum(numbers: list[float]) -> float:
    """Adds in NumPy's order. The built-in `sum` would correct the rounding from Python 3.12 on."""
    if len(numbers) > _BLOCK:
        half = len(numbers) // (2 * _LANES) * _LANES
        return _pairwise_sum(numbers[:half]) + _pairwise_sum(numbers[half:])
    end = len(numbers) // _LANES * _LANES
    a, b, c, d, e, f, g, h = (reduce(add, numbers[n:end:_LANES], 0.0) for n in range(_LANES))
    return reduce(add, numbers[end:], ((a + b) + (c + d)) + ((e + f) + (g + h)))
