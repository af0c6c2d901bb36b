"""Which figures and dates a source holds. Any other is left to the reader."""

import pytest

from misstep.text.figures import unsupported_numbers

RECORD = (
    '{"id":"W7781","nights":14,"price":1260,"deposit":315,"start":"2026-03-04T09:00:00Z",'
    '"share":0.8731,"sales":1284350.75,"phone":"555-0142","sizes":[120,450]}'
)


@pytest.mark.parametrize(
    "answer",
    [
        "It costs $1,260.00, with $315 down.",
        "It starts on 2026-03-04.",
        "It starts on March 4, 2026.",
        "It starts on the 4th of March.",
        "It starts in 2026.",
        "The share is 87.3%, or 0.87.",
        "Sales were $1.28 million, or $1,284,000, or $1.3M.",
        "Call 555-0142 about size 450.",
    ],
)
def test_a_figure_that_is_held_or_plainly_rounded_is_supported(answer):
    assert unsupported_numbers(answer, [RECORD]) == []


@pytest.mark.parametrize(
    "name", ["Op.11: 2. Ballade", "No.5 (3/4)", "U2 at 9:30", "Top-40, v1.2", "#7 & 12b", "4x4 '69"]
)
def test_a_name_that_is_copied_whole_is_supported(name):
    assert unsupported_numbers(f"Answer: {name}", [f'{{"name":"{name}"}}']) == []


@pytest.mark.parametrize(
    "figure",
    [
        *("$126,000", "$1.26 million", "$1,400", "$31,500", "$315k", "$14 million", "$1.26"),
        *("$2,026", "$7,781", "$555", "$1 million"),
        *("2026-09-19", "September 19, 2026", "March 5", "9/19/2026"),
    ],
)
def test_a_scaled_figure_or_a_part_of_a_date_or_id_is_not(figure):
    assert unsupported_numbers(f"It is {figure}.", [RECORD])
