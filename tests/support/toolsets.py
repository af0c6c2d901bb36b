"""Tool sets of our own for `generate`: a library, a repository, a help desk and a studio."""

import json
import os
import subprocess
from pathlib import Path

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
ROWS = {
    "branch": {"name": TEXT, "city": TEXT, "seats": WHOLE},
    "shelf": {"label": TEXT, "capacity": WHOLE, "section": {"enum": ["fiction", "travel", "art"]}},
    "book": {"title": TEXT, "pages": WHOLE, "status": {"enum": ["available", "lent", "lost"]}},
    "member": {"name": TEXT, "email": {**TEXT, "format": "email"}, "fines": WHOLE},
}
PATHS = {
    "branch": "/branches",
    "shelf": "/branches/{branch_id}/shelves",
    "book": "/books",
    "member": "/members",
}


def _operation(name, path, returns=None, body=None):
    ids = [part[1:-1] for part in path.split("/") if part.startswith("{")]
    as_json = lambda schema: {"content": {"application/json": {"schema": schema}}}  # noqa: E731
    return {
        "operationId": name,
        "parameters": [{"name": n, "in": "path", "required": True, "schema": WHOLE} for n in ids],
        "responses": {"200": {"description": "", **(as_json(returns) if returns else {})}},
        **({"requestBody": {"required": True, **as_json(body)}} if body else {}),
    }


def library_api(file="library.json"):
    """20 operations: list, create, get, update and delete, for four kinds of row."""
    paths = {}
    for kind, fields in ROWS.items():
        many, noun = PATHS[kind], kind.title()
        one, plural = f"{many}/{{{kind}_id}}", many.rpartition("/")[2].title()
        row = {"type": "object", "properties": {"id": WHOLE, **fields}}
        body = {"type": "object", "properties": fields}
        paths[many] = {
            "get": _operation(f"list{plural}", many, {"type": "array", "items": row}),
            "post": _operation(f"create{noun}", many, row, {**body, "required": [*fields][:1]}),
        }
        paths[one] = {
            "get": _operation(f"get{noun}", one, row),
            "patch": _operation(f"update{noun}", one, row, body),
            "delete": _operation(f"delete{noun}", one),
        }
    Path(file).write_text(json.dumps({"openapi": "3.0.3", "info": {}, "paths": paths}))
    return file


def repository(folder="repo"):
    """Three commits, two branches, and files that are staged, changed and new."""
    when = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2025-06-02T10:00:00+0000")

    def git(*words):
        command = ["git", "-C", folder, *words]
        subprocess.run(command, check=True, capture_output=True, env=os.environ | when)

    Path(folder).mkdir()
    git("init", "-qb", "main")
    git("config", "user.name", "Example")
    git("config", "user.email", "dev@example.com")
    for name, message in (("app.py", "Start"), ("guide.md", "Add a guide"), ("todo.txt", "Plan")):
        Path(folder, name).write_text(f"{message}\n")
        git("add", name)
        git("commit", "-qm", message)
    git("branch", "develop")
    for name in ("app.py", "guide.md", "ideas.txt"):
        Path(folder, name).write_text("More\n")
    git("add", "guide.md")
    return folder


def files_in(folder):
    return {p.relative_to(folder): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}


DESK = '''
import time

from misstep import State, ToolError, tool


def _ticket(state, ticket_id):
    if ticket_id not in state["tickets"]:
        raise ToolError(f"There is no ticket {ticket_id}")
    return state["tickets"][ticket_id]


@tool
def get_ticket(state: State, ticket_id: str):
    """Look up a ticket."""
    return _ticket(state, ticket_id)


@tool
def fetch_ticket(state: State, id: str):
    """Fetch one ticket."""
    return _ticket(state, id)


@tool
def list_tickets(state: State):
    """List the tickets."""
    return [{"ticket_id": key, "title": row["title"]} for key, row in state["tickets"].items()]


@tool(writes=True)
def assign_ticket(state: State, ticket_id: str, owner: str):
    """Give a ticket to someone."""
    _ticket(state, ticket_id)["owner"] = owner
    return "Assigned."


@tool(writes=True)
def close_ticket(state: State, ticket_id: str):
    """Close an open ticket."""
    if _ticket(state, ticket_id)["status"] != "open":
        raise ToolError("Only an open ticket can be closed")
    _ticket(state, ticket_id)["status"] = "closed"
    return "Closed."


@tool(writes=True)
def stamp_ticket(state: State, ticket_id: str):
    """Note the time on a ticket."""
    _ticket(state, ticket_id)["seen"] = time.time_ns()
    return "Stamped."


@tool
def ticket_age(state: State, ticket_id: str):
    """Tell how long a ticket has waited."""
    _ticket(state, ticket_id)
    return {"nanoseconds": time.perf_counter_ns()}


@tool
def ping(state: State):
    """Check the connection."""
    return {"ok": True}


@tool
def export_tickets(state: State):
    """Export the tickets."""
    return state["archive"]
'''
TICKETS = [
    ("VPN drops every hour", "Ines", "open"),
    ("Printer {won't} print ${x}", "Omar", "open"),
    ("New laptop", "Ines", "closed"),
    ("Wrong invoice", "Priya", "closed"),
]


def help_desk(folder="desk"):
    """Python tools, among them a duplicate, a trivial one, a broken one and an unrepeatable one."""
    rows = [dict(zip(("title", "owner", "status"), row, strict=True)) for row in TICKETS]
    Path(folder).mkdir()
    Path(folder, "desk.py").write_text(DESK)
    state = {"tickets": {f"T{number}": row for number, row in enumerate(rows, 1)}}
    Path(folder, "state.json").write_text(json.dumps(state))
    return f"{folder}/desk.py"


STUDIO = '''
from typing import TypedDict

from misstep import State, tool

Size = TypedDict("Size", {"width_cm": int, "height_cm": int})
Print = TypedDict("Print", {"photo_id": str, "size": Size})
Address = TypedDict("Address", {"street": str, "city": str, "postcode": str})
Delivery = TypedDict("Delivery", {"address": Address})


@tool
def list_photos(state: State):
    """List the photos."""
    return [{"photo_id": key, **row} for key, row in state["photos"].items()]


@tool(writes=True)
def order_prints(state: State, prints: list[Print], delivery: Delivery):
    """Order prints of a photo."""
    state["jobs"].append({"prints": prints, "delivery": delivery})


@tool(writes=True)
def tag_photo(state: State, photo_id: str, tags: dict):
    """Tag a photo."""
    state["photos"][photo_id]["tags"] = tags


@tool(writes=True)
def archive_photo(state: State, photo_id: str):
    """Archive a photo."""
    state["photos"][photo_id]["archived"] = True


@tool(writes=True)
def reserve_frame(state: State, photo_id: str):
    """Reserve the next frame for a photo."""
    state["jobs"].append({"frame": len(state["jobs"]), "for": photo_id})


@tool(writes=True)
def pick_cover(state: State, photo_id: str, spare_photo_id: str):
    """Pick a photo for the cover."""
    state["cover"] = [photo_id, spare_photo_id]


@tool(writes=True)
def postpone_shoot(state: State, shoot_id: str, new_day: str):
    """Move a shoot to a later day."""
    state["shoots"][shoot_id]["day"] = new_day
'''


def studio(folder="studio"):
    """Python tools with a nested body, a verb that no list has, and a write whose order matters."""
    titles, statuses = ("Dunes", "Pier", "Fog"), ("booked", "done", "booked", "done")
    state = {
        "photos": {f"PH{n}": {"title": title} for n, title in enumerate(titles, 1)},
        "shoots": {f"S{n}": {"status": status} for n, status in enumerate(statuses, 1)},
        "jobs": [],
    }
    Path(folder).mkdir()
    Path(folder, "tools.py").write_text(STUDIO)
    Path(folder, "state.json").write_text(json.dumps(state))
    return f"{folder}/tools.py"
