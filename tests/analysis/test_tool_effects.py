"""Noticing that the same call changes something else in another run."""

import pytest

from misstep.analysis.tool_effects import changed_effects, read_effects
from misstep.core.compare import Change
from misstep.core.records import Call, Episode

ROW = {"id": "9f3c", "fee": 900, "due_at": "2027-01-04T09:00", "opens": "2027-06-01", "kind": "new"}


def effects(*rows, started="2027-01-01T09:00", before=None):
    def episode(row):
        changes = [Change(("loans", row["id"]), after=row), Change(("log", "1"), after=row)]
        changes += [Change(("stock", "1", "left"), *before)] if before else []
        call = Call(actor="agent", tool="lend", args={}, result="", error=None, changes=(*changes,))
        return Episode(task="t", events=[call], details={"bookkeeping": [["log"]]})

    return read_effects(map(episode, rows), started)


def differing(old, new):
    return [column for _, column in changed_effects(old, new)]


@pytest.mark.parametrize(
    ("edit", "columns"),
    [
        ({"fee": 1200}, ["loans.fee"]),
        ({"kind": "old"}, ["loans.kind"]),
        ({"due_at": "2027-01-01T12:00"}, ["loans.due_at"]),
        ({"extra": True}, ["loans.extra"]),
        ({"id": "77aa", "due_at": "2027-01-04T09:05"}, []),
    ],
)
def test_another_value_is_noticed_and_a_generated_one_is_not(edit, columns):
    assert differing(effects(ROW), effects(ROW | edit)) == columns


def test_a_later_run_moves_neither_a_due_date_nor_a_fixed_one():
    later = effects(ROW | {"due_at": "2027-03-04T09:00"}, started="2027-03-01T09:00")
    assert differing(effects(ROW), later) == []


def test_other_data_and_values_that_vary_by_trial_prove_nothing():
    assert differing(effects(ROW, before=(5, 4)), effects(ROW, before=(9, 8))) == []
    assert differing(effects(ROW, before=(5, 4)), effects(ROW, before=(5, 6))) == ["stock.left"]
    assert differing(effects(ROW, ROW | {"fee": 7}), effects(ROW | {"fee": 8})) == []
