"""Files in the layout of VAKRA's data set, and a host that serves them."""

import hashlib
import json
from pathlib import Path

from misstep.benchmarks.vakra import REVISION
from misstep.benchmarks.vakra.data import DIRECTORIES, DOWNLOAD, LISTINGS


def gold(name, label=None, /, **arguments):
    return {"name": name, "arguments": arguments, "label": label}


def item(uuid, query, answer, *calls, earlier=(), policy="", responses=None):
    turns = [*earlier, {"query": query}]
    turns = [{"turn_id": number, **turn} for number, turn in enumerate(turns, 1)]
    sequence = {"tool_call": calls, "tool_response": responses}
    return (
        {"uuid": uuid, "dialogue": {"turns": turns}, "additional_instructions": policy},
        {"uuid": uuid, "output": [{"answer": answer, "sequence": sequence}]},
    )


def write(capability, *items, domain="films", split="train"):
    parts = ("input", "output") if split == "train" else ("input",)
    for place, part in enumerate(parts):
        path = Path("data", split, DIRECTORIES[capability], part, f"{domain}.json")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps([pair[place] for pair in items]))


def publish(host, revision=REVISION):
    files = {p.relative_to("data").as_posix(): p.read_bytes() for p in Path("data").rglob("*.*")}
    for folder in {"train", "indexed_documents", *(path.rpartition("/")[0] for path in files)}:
        listing = [
            {"type": "file", "path": path, "size": len(data)}
            | {"lfs": {"oid": hashlib.sha256(data).hexdigest()}}
            for path, data in files.items()
            if path.startswith(folder)
        ]
        host.put(f"{LISTINGS}{revision}/{folder}?recursive=true", json.dumps(listing).encode())
    for path, data in files.items():
        host.put(DOWNLOAD.base_url.replace(REVISION, revision) + path, data)
