import gzip
import json
from pathlib import Path

import pytest
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from support.shared import shared
from support.spans import FIRST, ONE_CALL, SECOND, TOOL, as_protobuf, otlp, span
from support.traces import calls, grade, spoken, write

ONE, REST = as_protobuf([FIRST]), as_protobuf([TOOL, SECOND])


def framed(*requests):
    return b"".join(len(request).to_bytes(4) + request for request in requests)


@pytest.mark.parametrize(
    ("name", "content"),
    [("t.pb", ONE + REST), ("t.pb.gz", gzip.compress(ONE + REST)), ("t.binpb", framed(ONE, REST))],
    ids=["joined", "gzipped", "framed"],
)
def test_protobuf_in_a_folder(cli, name, content):
    Path("logs").mkdir()
    Path("logs", name).write_bytes(content)
    episode = grade(cli, "logs").only
    assert (episode["task"], calls(episode)) == ("t", ONE_CALL)


def test_log_records_in_a_file_of_their_own(cli):
    logs = LogsData()
    records = logs.resource_logs.add().scope_logs.add().log_records
    for name, text in [("user.message", "yes")] * 2 + [("choice", "Done")]:
        ids = {"trace_id": b"t".ljust(16), "span_id": b"bare".ljust(8)}
        record = records.add(event_name=f"gen_ai.{name}", **ids)
        record.body.string_value = json.dumps({"content": text})
    Path("logs").mkdir()
    Path("logs/a.pb").write_bytes(framed(*[logs.SerializeToString()] * 2))
    bare = span("bare", 1, 2, {"gen_ai.operation.name": "chat"})
    Path("logs/b.pb").write_bytes(as_protobuf([bare]))
    assert [text for _, text in spoken(grade(cli, "logs").only)] == ["yes", "yes", "Done"]


def test_protobuf_that_was_cut_short(cli):
    Path("whole.pb").write_bytes(ONE[:-5])
    assert "cut short" in cli.refused("grade", "whole.pb")
    Path("framed.pb").write_bytes(framed(ONE, REST)[:-5])
    ran = grade(cli, "framed.pb")
    assert (ran.status, len(calls(ran.only))) == (3, 1)


def test_json_after_an_empty_line_is_not_protobuf(cli):
    text = "\n" + json.dumps(otlp([FIRST, TOOL]), indent=1)
    assert calls(grade(cli, write("t.json", text)).only) == ONE_CALL


def test_a_batch_as_an_exporter_sent_it_agrees_with_a_recording_in_json(cli):
    folder = shared("opsdesk", "traces")
    batch = grade(cli, folder / "one_batch.otlp.pb.gz").episodes
    as_json = grade(cli, folder / "six_chats.otlp.jsonl.gz").episodes

    def gist(episodes):
        return [(spoken(e)[0], [call[0] for call in calls(e)]) for e in episodes]

    assert gist(batch) == gist(as_json)
