"""Any input gives a result or a clear error: never a traceback, a hang or a swollen process."""

import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.damage import damaged, seeded

from misstep.agents.react import parse_call_list, parse_react_step
from misstep.core.errors import InputError
from misstep.files.documents import read_document
from misstep.suites.suite_file import FileSuite
from misstep.suites.task_files import tasks_in_file

SAMPLE = Path(__file__).with_name("format1")
PIECES = [
    *("id,prompt,says\n", "expect.state.a,", "tags.", "- ", ": ", "&a ", "*a", "<<: ", "!!int "),
    *("Action: find", "Action Input: ", "Final Answer:", '{"tool list": [', "```json\n", "1e999"),
    *'[]{}",;\n\r\t\0 ²已',
]
texts = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@pytest.fixture
def suite():
    shutil.copy(SAMPLE / "tools.py", ".")
    return read_document(SAMPLE / "suite.yaml").data


@seeded
@given(st.data())
def test_a_damaged_suite_loads_or_names_its_file(suite, data):
    Path("suite.json").write_text(damaged(data, suite))
    try:
        loaded = FileSuite(Path("suite.json"))
    except InputError as error:
        assert "suite.json, line 1" in str(error)
    else:
        assert all(loaded.task(name).id == name for name in loaded.fingerprints)


@seeded
@given(texts, st.sampled_from([".csv", ".yaml", ".json", ".jsonl"]))
def test_any_tasks_file_gives_records_or_names_its_line(text, suffix):
    Path(f"t{suffix}").write_bytes(text.encode())
    try:
        records = list(tasks_in_file(Path(f"t{suffix}")))
    except InputError as error:
        assert str(error).startswith(f"t{suffix}")
    else:
        assert all(record.document.place(record.at).startswith("t.") for record in records)


@seeded
@given(texts)
def test_any_reply_of_a_text_agent_is_read(text):
    assert parse_react_step(text) is not None
    assert all(isinstance(call.args, dict) for call in parse_call_list(text)[1])
