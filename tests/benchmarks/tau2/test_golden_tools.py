"""Every tool, set-up function and assertion against upstream's recorded results."""

import hashlib
import json
from functools import cache

import msgspec
import pytest
from support.tau2 import files_of, golden

from misstep.benchmarks.tau2.records import ACTORS, EnvFunctionCall
from misstep.benchmarks.tau2.world import (
    TOOL_FAILURES,
    PreparedTask,
    Tau2World,
    dump_side,
    strict_changes,
)
from misstep.core.state import FrozenTable, set_path
from misstep.core.values import MISSING

GOLD = {"retail": 114, "airline": 50, "telecom": 2285, "mock": 10}
CALLS = {"retail": 2550, "airline": 2550, "telecom": 2572, "mock": 300}


@cache
def case_of(domain, task_id):
    files = files_of(domain)
    return PreparedTask(files.domain, files.state, files.task(task_id), "dual")


def patched(domain, state, diff):
    """Apply one of upstream's diffs, whose paths name a side and index its lists."""
    for (_, table, *rest), *value in diff:
        if key := domain.listed.get(table):
            keys = list(state[table])
            rest[0] = keys[rest[0]] if rest[0] < len(keys) else value[0][key]
            while len(rest) == 1 and rest[0] in keys:
                rest[0] += "+"
        state = set_path(state, (table, *rest), value[0] if value else MISSING)
    return state


def assert_changed(domain, before, after, diff, where):
    expected = patched(domain, before, diff)
    kept = {name: table for name, table in after.items() if name != "slow_vpn"}
    assert not list(strict_changes({name: expected[name] for name in kept}, kept)), where


_TEXTS = {}


def as_text(value):
    """As `json.dumps` with sorted keys. Unchanged rows are written once, for speed."""
    if id(value) not in _TEXTS:
        if isinstance(value, FrozenTable):
            pairs = (f"{json.dumps(key)}: {as_text(value[key])}" for key in sorted(value))
            text = f"{{{', '.join(pairs)}}}"
        else:
            text = json.dumps(value, sort_keys=True)
        if isinstance(value, FrozenTable) and value.edits:
            return text
        _TEXTS[id(value)] = value, text
    return _TEXTS[id(value)][1]


def hashes(domain, state):
    found = []
    for side in domain.agent, domain.user:
        if side and side.tables[0] not in state:  # both toolkits share the agent's data
            found.append(found[0])
        elif side and domain.listed:
            text = json.dumps(dump_side(domain, side, state), sort_keys=True)
            found.append(hashlib.sha256(text.encode()).hexdigest())
        elif side:
            text = ", ".join(f'"{name}": {as_text(state[name])}' for name in sorted(side.tables))
            found.append(hashlib.sha256(f"{{{text}}}".encode()).hexdigest())
    return [*found, None][:2]


def outcome_of(world, call):
    try:
        return False, world.invoke(call)
    except TOOL_FAILURES:
        return True, None


def check_step(world, step, where):
    before, where = world.state, (where, step)
    if "func_name" in step:
        raised, result = outcome_of(world, msgspec.convert(step, EnvFunctionCall))
        assert raised == bool(step["raises"]), where
        if step["func_name"].startswith("assert_"):
            assert result == step.get("result"), where
    else:
        response = world.execute(step["name"], step["arguments"], ACTORS[step["requestor"]])
        assert (response.error is not None) == step["error"], (response, where)
        if step.get("error_kind") not in ("validation", "python"):
            assert response.text == step["content"], where
        assert bool(response.changes) == bool(step["diff"]), where
    assert_changed(world.domain, before, world.state, step["diff"], where)


def assertions_met(case, state):
    world, criteria = Tau2World(case.domain, state), case.record.evaluation_criteria
    outcomes = [(outcome_of(world, check), check) for check in criteria.env_assertions or ()]
    return [None if raised else got == check.assert_value for (raised, got), check in outcomes]


def test_files_load_as_upstream_loads_them():
    for record in golden("initial_state"):
        files = files_of(record["domain"])
        assert hashes(files.domain, files.state) == [record["agent_hash"], record["user_hash"]]


@pytest.mark.parametrize("name", GOLD)
def test_gold_actions(name):
    records, files = golden(f"gold_{name}"), files_of(name)
    assert len(records) == GOLD[name]
    for record in records:
        case, where = case_of(name, record["task_id"]), record["task_id"]
        assert_changed(case.domain, files.state, case.start, record["init_diff"], where)
        assert assertions_met(case, case.start) == record["assertions_before"], where
        world = Tau2World(case.domain, case.start)
        for step in record["steps"]:
            check_step(world, step, where)
        assert assertions_met(case, world.state) == record["assertions_after"], where
        assert hashes(case.domain, case.solved) == [record["agent_hash"], record["user_hash"]]
        target = record["target"]
        assert_changed(case.domain, case.start, case.target, target["diff"], where)
        if case.target is not case.solved:
            assert hashes(case.domain, case.target) == [target["agent_hash"], target["user_hash"]]


@pytest.mark.parametrize("name", CALLS)
def test_call_sequences(name):
    records, files = golden(f"calls_{name}"), files_of(name)
    assert len(records) == CALLS[name]
    for record in records:
        state = patched(files.domain, files.state, record.get("patch") or [])
        if task_id := record["task_id"]:
            fresh = record.get("patch") and PreparedTask(
                files.domain, state, files.task(task_id), "dual"
            )
            state = (fresh or case_of(name, task_id)).start
        world = Tau2World(files.domain, state, solo=record["solo"])
        for step in record["steps"]:
            check_step(world, step, record["id"])
