"""Two small MCP servers that keep their state in files. They use no SDK, so they start at once.

`store_server.py files FOLDER` serves a folder. `store_server.py cards` serves cards and the ties
between them, from the file that `CARDS` names.
"""

import json
import os
import sys
from pathlib import Path

TEXT = {"type": "string"}
TEXTS = {"type": "array", "items": TEXT}
TOOLS = {}


def tool(kind, reads=False, **fields):
    def register(function):
        if sys.argv[1:2] == [kind]:
            schema = {"type": "object", "properties": fields, "required": list(fields)}
            spec = {"name": function.__name__, "description": function.__doc__}
            spec |= {"inputSchema": schema, "annotations": {"readOnlyHint": reads}}
            TOOLS[function.__name__] = function, spec
        return function

    return register


def at(path):
    return Path(sys.argv[2], path).resolve()


@tool("files", reads=True, path=TEXT)
def show_file(path):
    """Shows the text of a file."""
    return at(path).read_text()


@tool("files", reads=True, path=TEXT)
def list_folder(path):
    """List what a folder holds, by full path."""
    return "\n".join(sorted(map(str, at(path).iterdir())))


@tool("files", path=TEXT, text=TEXT)
def save_file(path, text):
    """Save text as a file."""
    at(path).write_text(text)
    return f"Saved {at(path)}"


@tool("files", path=TEXT, old=TEXT, new=TEXT)
def patch_file(path, old, new):
    """Replace some text in a file."""
    return save_file(path, show_file(path).replace(old, new))


@tool("files", path=TEXT)
def make_folder(path):
    """Make a folder."""
    at(path).mkdir()
    return "Made."


@tool("files", source=TEXT, target=TEXT)
def move(source, target):
    """Move a file."""
    at(source).rename(at(target))
    return "Moved."


def load():
    file = Path(os.environ["CARDS"])
    return json.loads(file.read_text()) if file.exists() else {"cards": [], "ties": []}


def store(box):
    Path(os.environ["CARDS"]).write_text(json.dumps(box))
    return "Done."


def card(box, name):
    if found := [each for each in box["cards"] if each["name"] == name]:
        return found[0]
    raise OSError(f"There is no card {name}")


@tool("cards", reads=True)
def read_box():
    """Read the whole box."""
    return json.dumps(load())


@tool("cards", reads=True, names=TEXTS)
def get_cards(names):
    """Get cards by their names."""
    return json.dumps({"cards": [each for each in load()["cards"] if each["name"] in names]})


@tool("cards", name=TEXT, type=TEXT)
def create_card(**row):
    """Create a card."""
    box = load()
    if any(each["name"] == row["name"] for each in box["cards"]):
        raise OSError("That name is taken")
    box["cards"].append({**row, "facts": []})
    return store(box)


@tool("cards", card_name=TEXT, facts=TEXTS)
def remove_facts(card_name, facts):
    """Remove facts from a card."""
    found = card(box := load(), card_name)
    found["facts"] = [fact for fact in found["facts"] if fact not in facts]
    return store(box)


END = {**TEXT, "description": "The name of a card"}


@tool("cards", source=END, target=END, type=TEXT)
def create_tie(**row):
    """Tie one card to another."""
    box = load()
    card(box, row["source"]), card(box, row["target"])
    box["ties"] += [row] * (row not in box["ties"])
    return store(box)


@tool("cards", source=END, target=END, type=TEXT)
def delete_tie(**row):
    """Delete a tie."""
    box = load()
    return store({**box, "ties": [tie for tie in box["ties"] if tie != row]})


def answer(method, params):
    if method == "initialize":
        info = {"serverInfo": {"name": "store", "version": "1"}, "capabilities": {"tools": {}}}
        return {"result": {"protocolVersion": params["protocolVersion"], **info}}
    if method == "tools/list":
        return {"result": {"tools": [spec for _, spec in TOOLS.values()]}}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": "no such method"}}
    try:
        text, failed = TOOLS[params["name"]][0](**params.get("arguments", {})), False
    except (OSError, TypeError) as error:
        text, failed = str(error), True
    return {"result": {"content": [{"type": "text", "text": text}], "isError": failed}}


if __name__ == "__main__":
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            reply = answer(message["method"], message.get("params") or {})
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
