import math
import random

import numpy as np
import pytest

from misstep.benchmarks.vakra.table_operations import float_statistic

# Around each size at which NumPy changes its order of summing.
SIZES = [*range(1, 20), 127, 128, 129, 255, 256, 257, 1000, 8191, 8193, 20_000]


def columns():
    rng = random.Random(5)
    draws = [
        lambda: rng.uniform(-1, 1) * 10 ** rng.randint(-8, 12),
        lambda: round(rng.uniform(0, 500), 2),
        lambda: float(rng.randint(0, 3)),
    ]
    for size in SIZES:
        for draw in draws:
            for gaps in (0, 0.3):
                yield [math.nan if rng.random() < gaps else draw() for _ in range(size)]
    yield from ([math.nan] * 3, [-0.0], [-0.0] * 9, [1e308, 1e308, -1e308])
    yield from ([math.nan, math.inf], [math.nan, -math.inf], [math.inf, -math.inf, 1.0])


COLUMNS = list(columns())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("how", ["sum", "mean", "std", "min", "max", "argmin", "argmax"])
def test_statistics_equal_numpys_to_the_last_digit(how):
    for column in COLUMNS:
        try:
            expected = getattr(np, f"nan{how}")(np.array(column)).item()
        except ValueError:
            with pytest.raises(ValueError, match="empty"):
                float_statistic(how, column)
        else:
            assert repr(float_statistic(how, column)) == repr(expected), column[:20]
