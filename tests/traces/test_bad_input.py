import gzip
import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.traces import asks, calls, did, grade, graded, says, spoken, user, write

from misstep.core.errors import InputError
from misstep.core.settings import Settings
from misstep.core.values import encode
from misstep.traces.base import ReadContext
from misstep.traces.findings import add_findings
from misstep.traces.loader import TraceLoader, all_readers

GOOD = {"messages": [user("Héllo 你好"), *did("get", id=1), says("Bye")]}
BROKEN = {
    "cut off": '{"messages": [{"role": "us',
    "no format": '{"hello": 1}',
    "not a message": json.dumps({"messages": [user("Hi"), 7]}),
    "nameless call": json.dumps({"messages": [user("Hi"), asks("", {})]}),
    "deep": "[" * 100_000,
    "huge trial": json.dumps({"task": "t", "trial": 2**70, "events": []}),
    "odd details": json.dumps({"task": "t", "events": [], "details": {"imported": 3}}),
    "odd marks": json.dumps({**GOOD, "metadata": {"misstep.marks": {"times": []}}}),
    "bad step": '{"schema_version": "ATIF-v1.6", "steps": [3]}',
}


@pytest.mark.parametrize("line", [1, 2, 3])
@pytest.mark.parametrize("kind", BROKEN)
def test_a_broken_record_is_reported_by_line_and_the_rest_are_kept(cli, kind, line):
    records = [GOOD, GOOD]
    records.insert(line - 1, BROKEN[kind])
    result = cli("grade", write("t.jsonl", *records), "--out", "r.db", "--json")
    assert (result.status, len(cli.episodes("r.db")), result.json["complete"]) == (3, 2, False)
    assert f"t.jsonl, line {line}: " in result.err
    assert f"t.jsonl, line {line}: " in result.json["notes"][0]


def test_a_broken_item_of_a_list_is_reported_by_its_line(cli):
    path = write("t.json", "[", f"  {json.dumps(GOOD)},", "", f"  {BROKEN['not a message']}", "]")
    ran = grade(cli, path)
    assert (ran.status, len(ran.episodes)) == (3, 1)
    assert "t.json, line 4: message 1" in ran.summary["notes"][0]


def test_a_syntax_error_in_a_long_document_is_reported_by_its_line(cli):
    path = write("t.json", "{", '  "messages": [', '    {"role": user}', "  ]", "}")
    assert "t.json, line 3: this is not valid JSON" in cli.refused("grade", path)


def test_an_unknown_format_lists_the_known_ones_and_makes_no_run(cli):
    message = cli.refused("grade", write("t.json", {"hello": 1}), "--out", "r.db")
    assert all(name in message for name in ("OpenAI", "OpenInference", "ATIF", "Inspect"))
    assert not Path("r.db").exists()


def test_text_that_is_not_json_lists_the_known_formats_too(cli):
    assert "OpenInference" in cli.refused("grade", write("t.csv", "a,b", "1,2"))


def test_other_files_in_a_folder_are_noted_and_are_no_failure(cli):
    write("in/t.json", GOOD), write("in/config.json", {"a": 1}), write("in/README.md", "Hi")
    ran = grade(cli, "in")
    assert (ran.status, len(ran.episodes)) == (0, 1)
    assert "config.json" in ran.summary["notes"][0]


@pytest.mark.parametrize("indent", [None, 0, 2])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gzip"])
def test_encodings_and_layouts(cli, encoding, indent):
    text = json.dumps(GOOD, ensure_ascii=False, indent=indent).replace("\n", "\r\n")
    data = gzip.compress(text.encode()) if encoding == "gzip" else text.encode(encoding)
    Path("trace").write_bytes(data)
    assert spoken(grade(cli, "trace").only)[0] == ("user", "Héllo 你好")


def test_what_python_writes_and_json_lacks_is_read(cli):
    episode = graded(cli, {"score": float("nan"), "messages": [user("\ud83d!")]})
    assert spoken(episode) == [("user", "\ufffd!")]


def test_a_cut_off_gzip_keeps_what_came_before(cli):
    lines = "".join(json.dumps({**GOOD, "id": number}) + "\n" for number in range(200))
    Path("t.jsonl.gz").write_bytes(gzip.compress(lines.encode())[:-100])
    ran = grade(cli, "t.jsonl.gz")
    assert ran.status == 3
    assert 100 < len(ran.episodes) < 200


def test_nesting_is_read_up_to_its_limit_and_no_further(cli):
    def nested(depth):
        return json.loads("[" * depth + "]" * depth)

    assert calls(graded(cli, {**GOOD, "extra": nested(199)}))
    assert "200 levels" in cli.refused("grade", write("t.json", {**GOOD, "extra": nested(200)}))
    episode = graded(cli, [user("Hi"), *did("get", id=nested(300))])
    assert episode["misstep"]["kind"] == "invalid_arguments"


KEYS = (
    "messages role content tool_calls function name arguments type parts id steps source traj info "
    "task_id eval samples status events span_id attributes gen_ai.operation.name usage tools "
    "gen_ai.input.messages schema_version eval_cases conversation input output choices task"
)
WORDS = "user assistant tool agent chat execute_tool tool_use function_call ATIF-v1.6 {} [1]"
SHAPES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(WORDS.split()),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner)
    ),
    max_leaves=12,
)
FRAMES = [
    lambda x: x,
    lambda x: {"messages": [user("Hi"), {"role": "assistant", "content": x, "tool_calls": x}, x]},
    lambda x: [{"span_id": "s", "name": "s", "attributes": x, "events": x}],
    lambda x: {"schema_version": "ATIF-v1.6", "steps": x},
    lambda x: {"eval": {"model": x}, "samples": [{"messages": x, "events": x}]},
]


@settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(SHAPES)
def test_any_shape_gives_traces_or_errors_that_name_the_file(data):
    intake = TraceLoader(all_readers(pytest.fail), ReadContext(Path(), 1, Settings(), None, None))
    for found in intake.read(write("odd.jsonl", *(json.dumps(frame(data)) for frame in FRAMES))):
        if isinstance(found, InputError):
            assert str(found).startswith("odd.jsonl, line ")
        else:
            add_findings(found.episode, found.tools)
            assert json.loads(encode(found.episode))["task"]
