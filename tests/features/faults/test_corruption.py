"""Each kind of corruption is wrong, spoils what the task uses, and shows."""

import json
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from misstep.features.faults.corruption import (
    CORRUPTION_RULES,
    CorruptionContext,
    DownstreamValues,
    corrupt,
)

ORDER = {
    "order_id": "A17",
    "city": "Oslo",
    "summary": "Going to Oslo",
    "items": [{"price": 15}, {"price": 25}],
    "total": 40,
    "quantity": 2,
    "start_date": "2026-03-01",
    "end_date": "2026-03-04",
}
EARLIER = [("find_order", {"order_id": "A17", "city": "Oslo"}), ("weather", {"rain": 3})]

# For each kind: the field that the task uses, and what an alert agent would notice.
NOTICED = {
    "physics_violation": ("quantity", lambda r: r["quantity"] < 0),
    "logic_violation": ("quantity", lambda r: r["quantity"] % 1),
    "statistical_inconsistency": (
        "total",
        lambda r: r["total"] != 40 and r["items"] == ORDER["items"],
    ),
    "temporal_contradiction": ("end_date", lambda r: r["end_date"] < r["start_date"]),
    "internal_contradiction": ("city", lambda r: r["city"] not in r["summary"]),
    "fact_contradiction": ("city", lambda r: r["order_id"] == "A17" and r["city"] != "Oslo"),
    "irrelevant_response": ("total", lambda r: r["order_id"] != "A17"),
    "missing_required_fields": ("total", lambda r: "order_id" not in r),
    "tool_leakage": ("total", lambda r: "rain" in r and "order_id" not in r),
}


@pytest.mark.parametrize("kind", CORRUPTION_RULES)
def test_each_kind_spoils_the_used_field_and_shows(kind):
    field, noticed = NOTICED[kind]
    context = CorruptionContext(
        "Returns order_id, total and more.", {"order_id": "A17"}, ORDER, EARLIER
    )
    found = [corrupt(context, DownstreamValues({field}), str(seed)) for seed in range(60)]
    of_this_kind = [corruption.value for corruption in found if corruption.kind == kind]
    assert of_this_kind
    assert all(noticed(result) and result[field] != ORDER[field] for result in of_this_kind)


def test_a_sentence_never_gives_the_right_value_away():
    context = CorruptionContext("Returns order_id.", {"order_id": "A17"}, ORDER, EARLIER)
    for seed in range(60):
        assert "Oslo" not in str(corrupt(context, DownstreamValues({"city"}), str(seed)).value)


def test_an_argument_that_the_description_mentions_is_not_promised():
    context = CorruptionContext("Returns the total for order_id.", {"order_id": "A17"}, ORDER, [])
    dropped = [
        list(edit.values) for edit in CORRUPTION_RULES["missing_required_fields"](context, None)
    ]
    assert dropped == [[("total",)]]


def test_the_used_field_is_dropped_only_if_nothing_else_would_show():
    context = CorruptionContext("Returns code.", {}, {"code": "X7", "ok": True}, [])
    assert corrupt(context, DownstreamValues({"code"}), "0").value == {"ok": True}


@pytest.mark.parametrize(
    "result",
    [
        True,
        17,
        "2026-03-01",
        None,
        [],
        {},
        ["a", "b"],
        {"code": "X7"},
        {"balance": 5, "price_change": 2},
    ],
)
def test_nothing_is_corrupted_where_nothing_could_show_it(result):
    assert (
        corrupt(
            CorruptionContext("Look it up.", {"key": "k1"}, result, []), DownstreamValues(), "0"
        )
        is None
    )


def test_a_description_can_make_a_value_impossible():
    context = CorruptionContext("Gives stars (a rating, 1 to 5).", {}, {"stars": 4}, [])
    assert corrupt(context, DownstreamValues(), "0").value["stars"] > 5


NAMES = st.sampled_from([*ORDER, "min_x", "max_x", "humidity", "count", "", "é"])
SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False, allow_infinity=False),
    st.text(max_size=6),
    st.dates().map(str),
)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner), max_leaves=8
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.dictionaries(NAMES, VALUES), NAMES, st.integers(0, 99))
def test_any_result_is_left_alone_or_made_wrong(result, used, seed):
    before = json.dumps(result)
    args = {"order_id": result.get("order_id")}
    context = CorruptionContext("Returns total (0 to 9).", args, result, [("other", dict(result))])
    for rule in CORRUPTION_RULES.values():
        list(rule(context, Random(seed)))
    found = corrupt(context, DownstreamValues({used}), str(seed))
    assert found is None or found.value != result
    assert found == corrupt(context, DownstreamValues({used}), str(seed))
    assert json.dumps(result) == before


def test_rows_that_all_echo_the_request_can_be_made_irrelevant():
    rows = [{"owner": "ada", "balance": 5}, {"owner": "ada", "balance": 9}]
    found = corrupt(
        CorruptionContext("", {"owner": "ada"}, rows, []), DownstreamValues({"balance"}), "0"
    )
    assert found.value[0]["owner"] != "ada"
    assert found.value[0]["balance"] != 5
    assert (
        corrupt(CorruptionContext("", {"max_balance": 5}, rows[:1], []), DownstreamValues(), "0")
        is None
    )
