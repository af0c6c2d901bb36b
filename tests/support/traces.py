"""Small traces to write tests with."""

import json
from pathlib import Path

from misstep.core.settings import Settings
from misstep.core.values import encode
from misstep.grading.metrics import effort_metrics
from misstep.traces.base import ReadContext
from misstep.traces.loader import TraceLoader, all_readers


def write(name, *records):
    """One record as JSON, or several as JSON Lines. Text is written as it is."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (record if isinstance(record, str) else json.dumps(record) for record in records)
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def user(text):
    return {"role": "user", "content": text}


def says(text):
    return {"role": "assistant", "content": text}


def asks(tool, args, call_id="c"):
    arguments = args if isinstance(args, str) else json.dumps(args)
    call = {"id": call_id, "type": "function", "function": {"name": tool, "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def gets(result, call_id="c"):
    return {"role": "tool", "tool_call_id": call_id, "content": result}


def did(tool, result="ok", **args):
    return [asks(tool, args), gets(result)]


def grade(cli, *arguments):
    return cli.run(*arguments, command="grade")


def graded(cli, record, *arguments):
    """The one episode that this record gives."""
    ran = grade(cli, write("trace.json", record), *arguments)
    assert ran.status == 0
    return ran.only


def calls(episode):
    return [(e["tool"], e["args"], e["result"]) for e in episode["events"] if e["kind"] == "call"]


def spoken(episode):
    events = episode["events"]
    return [(e["actor"], e["text"]) for e in events if "text" in e and not e.get("aside")]


def loaded(*records, folder=None):
    """The episodes that a file of these records, or a folder, gives before any grading."""
    loader = TraceLoader(all_readers(print), ReadContext(Path(), 1, Settings(), None, None))
    found = list(loader.read(Path(folder) if folder else write("trace.jsonl", *records)))
    assert [each for each in found if isinstance(each, Exception)] == []
    for trace in found:
        trace.episode.metrics |= effort_metrics(trace.episode.events)
    return [json.loads(encode(trace.episode)) for trace in found]


def gaps(episode):
    return episode["details"]["imported"].get("gaps", [])


def errors(episode):
    return [bool(e["error"]) for e in episode["events"] if e["kind"] == "call"]
