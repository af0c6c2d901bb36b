"""Any input gives a result or a clear error: never a traceback, a hang or a swollen process."""

import gzip
import json
import resource
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from misstep.agents.listing import read_listing
from misstep.agents.react import read_step
from misstep.core.errors import InputError
from misstep.files.documents import read_document
from misstep.suites.file_suite import FileSuite
from misstep.suites.task_files import file_records

SAMPLE = Path(__file__).with_name("format1")
seeded = settings(
    max_examples=150,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)

JUNK = [None, True, -1, 1.5, 2**70, "", "x", "${x}", "a.b", [], {}, [None], [[]], {"a": 1}, [{}]]
PIECES = [
    *("id,prompt,says\n", "expect.state.a,", "tags.", "- ", ": ", "&a ", "*a", "<<: ", "!!int "),
    *("Action: find", "Action Input: ", "Final Answer:", '{"tool list": [', "```json\n", "1e999"),
    *'[]{}",;\n\r\t\0 ²已',
]
texts = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


def places(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


@pytest.fixture
def suite_text():
    shutil.copy(SAMPLE / "tools.py", ".")
    return json.dumps(read_document(SAMPLE / "suite.yaml").data)


@seeded
@given(st.data())
def test_a_damaged_suite_loads_or_names_its_file(suite_text, data):
    suite = json.loads(suite_text)
    holder, key = data.draw(st.sampled_from(list(places(suite))))
    holder[key] = data.draw(st.sampled_from(JUNK))
    Path("suite.json").write_text(json.dumps(suite))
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
        records = list(file_records(Path(f"t{suffix}")))
    except InputError as error:
        assert str(error).startswith(f"t{suffix}")
    else:
        assert all(record.document.place(record.at).startswith("t.") for record in records)


@seeded
@given(texts)
def test_any_reply_of_a_text_agent_is_read(text):
    assert read_step(text) is not None
    assert all(isinstance(call.args, dict) for call in read_listing(text)[1])


ALIASES = "".join(
    f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}' if n else 'x'] * 9)}]\n" for n in range(30)
)
NESTED = b"[" * 2_000_000
SPEC = "tools: [{openapi: %s}]\ntasks: []"
LOOPS = f"{{for_each: {[1] * 99}, do: " * 5 + "{wait: 1}" + "}" * 5
ENDLESS = f"tasks: [{{prompt: x, expect: {{calls: [{LOOPS}]}}}}]"
RUN = ("run", "suite.yaml", "--agent", "idle")


def swollen():
    return gzip.compress(b" " * 10_000_000) * 400  # 4 GB


@pytest.mark.parametrize(
    ("files", "command", "status"),
    [
        ({"suite.yaml": ALIASES}, RUN, 2),
        ({"suite.yaml": "a: " + "[" * 50_000}, RUN, 2),
        ({"suite.yaml": "state: s.json\ntasks: []", "s.json": NESTED}, RUN, 2),
        ({"suite.yaml": ENDLESS}, RUN, 3),
        ({"suite.yaml": SPEC % "api.yaml", "api.yaml": ALIASES}, RUN, 2),
        ({"suite.yaml": SPEC % "api.json.gz", "api.json.gz": swollen}, RUN, 2),
        ({"t.json": NESTED}, ("grade", "t.json"), 2),
        ({"t.jsonl.gz": swollen}, ("grade", "t.jsonl.gz"), 2),
    ],
    ids=["aliases", "deep-yaml", "deep-state", "plan", "spec", "spec-gz", "trace", "trace-gz"],
)
def test_input_past_a_limit_is_refused_under_a_cap_on_memory_and_time(files, command, status):
    def capped():
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
        with suppress(ValueError):  # macOS has no such cap
            resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))

    for name, content in files.items():
        content = content() if callable(content) else content
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    ended = subprocess.run(
        [sys.executable, "-m", "misstep", *command],
        preexec_fn=capped,
        capture_output=True,
        text=True,
    )
    assert (ended.returncode, "Traceback" in ended.stderr) == (status, False), ended.stderr
