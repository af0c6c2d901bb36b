"""Comparing a value that was given in words with the expected one."""

import pytest

from misstep.text.equality import Spelling, compare_values, is_same_value
from misstep.text.questions import Readings


@pytest.mark.parametrize(
    ("expected", "same", "different"),
    [
        (0.873, "87.3%", "8.73%"),
        ("87.3%", "0.873", "0.837"),
        (1950, "1.950,00 €", "1.95"),
        (12480, "12 480", "12.48"),
        (35000, "3.5万", "3500"),
        (-4200, "−$4,200", "$4,200"),
        (2024, "2024", "2023"),
        (1200000, "1.2 million", "1.2 billion"),
        (4, "four", "five"),
        ("14:30", "2:30 PM", "02:30"),
        ("12 am", "00:00", "12:00"),
        ("March 14, 2025", "2025-03-14", "2024-03-14"),
        ("2025年3月14日", "--03-14", "--04-14"),
        ("2025-03-14 00:00:00", "14th of March 2025", "2025-03"),
        ("2025-03-14T09:05:00", "2025-03-14 09:05", "2025-03-14"),
        (True, "yes", "false"),
        (None, [], "Oslo"),
        ("#W12", "w12", "W21"),
        (["a", 2], ["2", "A"], ["a", "2", "b"]),
        ([["a", 1], ["b", 2]], [["b", "2"], ["first", "a", "1"]], [["a", "2"], ["b", "1"]]),
        ([{"won": 3, "lost": 5}], [{"lost": "5", "won": "3"}], [{"won": "5", "lost": "3"}]),
    ],
)
def test_code_compares(expected, same, different):
    assert compare_values(expected, same) is True
    assert compare_values(expected, different) is False


@pytest.mark.parametrize(
    ("expected", "rounded", "wrong"),
    [
        (5.66666666667, "5.67", "5.66"),
        (5.66666666667, "about 5.7", "6"),
        (1284350.75, "about 1.28 million", "about 1 million"),
        (1284350.75, "$1,284,351", "1,284,000"),
        (12480, "about 12,500", "12,500"),
        (0.00116046, "0.0012", "0.00"),
        (2328.6, "2328.6000000000004", "2328.64"),
        (6.56, "6.559987", "6.55"),
        (19.99, "about 20", "20.00"),
        ([["Peru", 1.23456789]], [["Peru", "1.235"]], [["Peru", "1.24"]]),
    ],
)
def test_rounding_is_allowed_only_when_asked_for(expected, rounded, wrong):
    assert compare_values(expected, rounded, rounding=True) is True
    assert compare_values(expected, rounded) is False
    assert compare_values(expected, wrong, rounding=True) is False


@pytest.mark.parametrize(
    ("expected", "given", "asked"),
    [
        ("USA", "United States", ("USA", "United States")),
        ("B+", "B", ("B", "B+")),
        ("2 hours", "120 minutes", ("120 minutes", "2 hours")),
        ("03/04/2025", "2025-04-03", ("03/04/2025", "2025-04-03")),
        ([["USA", 13], ["Peru", 8]], [["Peru", "8"], ["US", "13"]], ("US", "USA")),
        (["Rome", "Bern"], ["伯尔尼", "罗马"], ('["Rome","Bern"]', '["伯尔尼","罗马"]')),
    ],
)
def test_only_spelling_is_left_to_the_reader(expected, given, asked):
    readings = Readings()
    with readings.tracking() as evidence:
        assert is_same_value(expected, given, readings)
    (question,) = evidence.unanswered
    assert (question.first, question.second) == asked
    for verdict in ("same", "different", "cannot_tell"):
        readings.replies[question.key] = Spelling("", verdict)
        with readings.tracking() as evidence:
            assert is_same_value(expected, given, readings) is (verdict != "different")
        assert bool(evidence.doubts) is (verdict == "cannot_tell")
