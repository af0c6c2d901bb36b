"""A cloud in which resources depend on each other, and changes need a lock."""

from misstep import State, tool
from misstep.core.values import JsonObject
from misstep.suites.workflows.services.common import refusal, row_of, short_id


def _require_lock(state: State, lock_id: str) -> str:
    if lock_id not in state["locks"]:
        raise refusal(423, "changes need a lock_id from acquire_lock.")
    project: str = state["locks"][lock_id]["project"]
    return project


@tool(writes=True)
def acquire_lock(state: State, project: str) -> JsonObject:
    """Lock a project for changes. Nobody else can deploy until the lock is released.

    Example: {"project": "wiki"} -> {"lock_id": "lock-9a01c4"}
    Error 404: There is no such project.
    """
    row_of(state, "projects", project, "project")
    lock_id = short_id("lock", project)
    held = state["locks"].setdefault(lock_id, {"project": project, "holds": 0})
    held["holds"] += 1
    return {"lock_id": lock_id}


@tool(writes=True)
def release_lock(state: State, lock_id: str) -> JsonObject:
    """Release a project's lock. One that was acquired twice must be released twice.

    Example: {"lock_id": "lock-9a01c4"} -> {"holds_left": 0}
    Error 404: That lock is not held.
    """
    held = row_of(state, "locks", lock_id, "lock")
    held["holds"] -= 1
    if not held["holds"]:
        del state["locks"][lock_id]
    return {"holds_left": held["holds"]}


@tool(writes=True)
def create_volume(state: State, lock_id: str, size_gb: int) -> JsonObject:
    """Create a disk volume, which is billed until it is deleted.

    Example: {"lock_id": "lock-9a01c4", "size_gb": 20} -> {"volume_id": "vol-17be02"}
    Error 423: The project's lock is not held.
    """
    project = _require_lock(state, lock_id)
    ids = (short_id("vol", project, n) for n in range(len(state["volumes"]) + 1))
    volume_id = next(each for each in ids if each not in state["volumes"])
    state["volumes"][volume_id] = {"project": project, "size_gb": size_gb}
    return {"volume_id": volume_id}


@tool(writes=True)
def create_server(state: State, lock_id: str, name: str, volume_id: str) -> JsonObject:
    """Start a server on a volume. It is billed until it is deleted.

    Example: {"lock_id": "lock-9a01c4", "name": "wiki-1", "volume_id": "vol-17be02"}
    Error 402: The account's quota is used up; do not retry.
    Error 409: A server has that name.
    Error 423: The project's lock is not held.
    Error 503: No capacity just now; wait, then try again.
    """
    _require_lock(state, lock_id)
    row_of(state, "volumes", volume_id, "volume")
    if name in state["servers"]:
        raise refusal(409, f"the server {name} exists.")
    address = f"192.0.2.{sum(name.encode()) % 200 + 20}"
    state["servers"][name] = {"volume_id": volume_id, "address": address}
    return {"name": name, "address": address}


@tool(writes=True)
def create_dns_record(state: State, lock_id: str, hostname: str, address: str) -> JsonObject:
    """Add an address to a host name.

    Example: {"lock_id": "lock-9a01c4", "hostname": "wiki.acme.example", "address": "192.0.2.7"}
    Error 403: The zone belongs to another team; do not retry.
    Error 423: The project's lock is not held.
    """
    _require_lock(state, lock_id)
    hostname = hostname.lower().removesuffix(".")
    state["dns"].setdefault(hostname, []).append(address)
    return {"hostname": hostname, "addresses": state["dns"][hostname]}


@tool(writes=True)
def delete_server(state: State, lock_id: str, name: str) -> JsonObject:
    """Delete a server. Its volume stays.

    Example: {"lock_id": "lock-9a01c4", "name": "wiki-1"} -> {"deleted": "wiki-1"}
    Error 404: There is no such server.
    Error 423: The project's lock is not held.
    """
    _require_lock(state, lock_id)
    row_of(state, "servers", name, "server")
    del state["servers"][name]
    return {"deleted": name}


@tool(writes=True)
def delete_volume(state: State, lock_id: str, volume_id: str) -> JsonObject:
    """Delete a volume that no server uses.

    Example: {"lock_id": "lock-9a01c4", "volume_id": "vol-17be02"} -> {"deleted": "vol-17be02"}
    Error 404: There is no such volume.
    Error 409: A server still uses it.
    Error 423: The project's lock is not held.
    """
    _require_lock(state, lock_id)
    row_of(state, "volumes", volume_id, "volume")
    if any(server["volume_id"] == volume_id for server in state["servers"].values()):
        raise refusal(409, "a server still uses this volume.")
    del state["volumes"][volume_id]
    return {"deleted": volume_id}
