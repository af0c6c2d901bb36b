import copy
import json
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from misstep import State
from misstep.core.compare import differences, json_equal, parse_compare_rules
from misstep.core.state import (
    Clock,
    SharedStateWrite,
    commit_state,
    lookup,
    open_state,
    set_path,
    snapshot_of,
)
from misstep.core.values import MISSING, to_plain

keys = st.sampled_from("abcd")
values = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from(["", "1", "x"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=8,
)
states = st.dictionaries(keys, st.dictionaries(keys, values) | values, max_size=3)
edits = st.lists(st.tuples(st.sampled_from(["set", "delete", "nest", "top"]), keys, keys, values))
seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def opened(snapshot, shared=False):
    return open_state(snapshot, Clock(), "seed", shared=shared)


def edit(state, action, name, key, value):
    value = copy.deepcopy(value)
    if action == "top":
        state[name] = value
    elif hasattr(table := state.get(name), "keys"):
        if action == "set":
            table[key] = value
        elif action == "delete":
            table.pop(key, None)
        elif isinstance(table.get(key), list):
            table[key].append(value)
        elif isinstance(table.get(key), dict):
            table[key][name] = value


def canonical(value):
    return json.dumps(to_plain(value), sort_keys=True)


@seeded
@given(states, st.lists(edits, max_size=3))
def test_a_fork_behaves_as_a_deep_copy_and_its_diffs_rebuild_it(data, calls):
    base, model = snapshot_of(data), copy.deepcopy(data)
    current = rebuilt = base
    for steps in calls:
        state = opened(current)
        for step in steps:
            edit(state, *step)
            edit(model, *step)
        before, current = current, commit_state(state)
        for change in differences(before, current):
            rebuilt = set_path(rebuilt, change.path, change.after)
        assert canonical(current) == canonical(rebuilt) == canonical(model)
        assert all(len(current[k]) == len(v) for k, v in model.items() if isinstance(v, dict))
    assert canonical(base) == canonical(data)


@seeded
@given(values, values)
def test_same_is_equality_of_json_text(left, right):
    assert json_equal(left, right) == (canonical(left) == canonical(right))


@pytest.mark.parametrize("shared", [False, True])
def test_rows_are_ordinary_dicts_and_lists(shared):
    state = opened(snapshot_of({"t": {"k": {"items": [{"n": 1}]}}, "log": [1]}), shared)
    row = state["t"]["k"]
    assert isinstance(row, dict)
    assert isinstance(row["items"], list)
    assert json.dumps([row, state["log"]]) == '[{"items": [{"n": 1}]}, [1]]'
    for twin in (copy.deepcopy(row), pickle.loads(pickle.dumps(row))):
        twin["items"][0]["n"] = 2
    assert state.plain() == {"t": {"k": {"items": [{"n": 1}]}}, "log": [1]}


def test_a_shared_scan_copies_no_row_even_after_an_edit():
    base = snapshot_of({"t": {"a": {"n": 1}, "b": {"n": 2}, "c": {"n": 3}}})
    edited = set_path(set_path(base, ("t", "b"), MISSING), ("t", "d"), {"n": 4})
    table = opened(edited, shared=True)["t"]
    assert list(table.items()) == [("a", {"n": 1}), ("c", {"n": 3}), ("d", {"n": 4})]
    assert next(iter(table.values())) is base["t"]["a"]


@pytest.mark.parametrize(
    "write",
    [
        lambda s: s["t"]["k"].update(x=1),
        lambda s: s["t"]["k"]["items"].sort(),
        lambda s: s["t"].pop("k"),
        lambda s: s.update(new=1),
        lambda s: s.pop("t"),
    ],
)
def test_shared_state_cannot_be_written(write):
    with pytest.raises(SharedStateWrite):
        write(opened(snapshot_of({"t": {"k": {"items": [2, 1]}}}), shared=True))


def test_a_state_can_be_made_to_try_a_tool():
    state = State({"t": {"k": {"n": 1}}})
    state["t"]["k"]["n"] += 1
    assert state.plain() == {"t": {"k": {"n": 2}}}


def test_paths_reach_keys_with_dots_and_list_items():
    state = snapshot_of({"users": {"ada@example.com": {"tags": ["x", "y"]}}})
    assert lookup(state, "users.ada@example.com.tags.1") == "y"
    assert lookup(state, "users.ada@example.com.tags.2") is MISSING


@pytest.mark.parametrize(
    ("how", "expected", "equal", "unequal"),
    [
        ("unordered", [1, 1, 2], [2, 1, 1.0], [1, 2, 2]),
        ("text", "Elm  Street", " elm street", "Elm St"),
        ({"near": 0.1}, 1.0, 1.1, 1.2),
        ({"near": 1}, 1, 2, True),
        ({"regex": "^late"}, "late", "late again", "not late"),
    ],
)
def test_loosened_paths(how, expected, equal, unequal):
    rules = parse_compare_rules({"rows.*.v": how}, ())
    left, good, bad = ({"rows": {"a.b": {"v": v}}} for v in (expected, equal, unequal))
    assert json_equal(left, good, rules)
    assert not json_equal(left, bad, rules)
