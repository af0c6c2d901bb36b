import pytest

from misstep.core.arithmetic import EXTENDED_OPERATORS, Arithmetic


def test_names_and_functions_are_the_callers():
    expression = Arithmetic("half(price * 3) - -1")
    assert expression.names() == {"half", "price"}
    half = {"half": lambda number: number / 2}
    assert expression.evaluate(value_of={"price": 4}.get, functions=half) == 7


@pytest.mark.parametrize(
    "source",
    ["2 ** 3", "price", "abs(1)", "'a' * 9", "(1).real", "1 < 2", "1 if 1 else 2", "[1][0]", "1j"],
)
def test_anything_else_is_refused(source):
    with pytest.raises(ValueError, match="not arithmetic"):
        Arithmetic(source).evaluate()


@pytest.mark.parametrize("source", ["9 ** 3999999", "(9 ** 2000) ** 2000", "9**2400*" * 3 + "9"])
def test_huge_integers_are_refused(source):
    with pytest.raises(ValueError, match="too large"):
        Arithmetic(source).evaluate(EXTENDED_OPERATORS)


def test_a_power_of_one_is_not_huge():
    assert Arithmetic("1 ** 99999999").evaluate(EXTENDED_OPERATORS) == 1
