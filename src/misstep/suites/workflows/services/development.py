"""Mock development services.

An issue tracker, a code host, a wiki and a chat webhook, shaped like Jira, GitLab, Confluence and
WeCom; and a cloud in which resources depend on each other, and changes need a lock.
"""

import operator
import re
from collections.abc import Callable
from datetime import timedelta

from misstep import State, tool
from misstep.core.values import JsonObject
from misstep.suites.workflows.services.common import (
    PAGE_SIZE,
    authenticate,
    http_error,
    paged,
    parse_date,
    row_or_404,
    short_id,
)

_CLAUSE = re.compile(r"(\w+)\s*(!=|>=|<=|=|>|<|\sin\s)\s*(.+)", re.IGNORECASE)
_FIELDS = ("project", "key", "status", "resolved", "resolutiondate")
_ORDERINGS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


@tool
def jira_search(state: State, token: str, jql: str, start_at: int = 0) -> JsonObject:
    """Search Jira's issues, 5 at a time. `total` counts all the matches.

    Example: {"token": "jt-4f2a91", "jql": "project = WEB AND resolved >= 2025-11-03"}
    Error 400: The JQL is not understood.
    Error 401: The token is wrong.

    Args:
        token: The secret jira_token.
        jql: Clauses joined by AND, on project, key, status (Done, In Progress) and resolved.
        start_at: How many matches to skip.
    """
    authenticate(state, "jira_token", token)
    query = re.split(r"\border by\b", jql, flags=re.IGNORECASE)[0]
    tests = [_clause(text.strip(), state) for text in re.split(r"\band\b", query, flags=re.I)]
    found = [issue for issue in state["issues"].values() if all(test(issue) for test in tests)]
    shown = found[max(start_at, 0) :][:PAGE_SIZE]
    issues = [{"key": issue["key"], "fields": _issue_fields(issue)} for issue in shown]
    return {"startAt": start_at, "maxResults": PAGE_SIZE, "total": len(found), "issues": issues}


def _issue_fields(issue: JsonObject) -> JsonObject:
    return {
        "summary": issue["summary"],
        "status": {"name": issue["status"]},
        "resolutiondate": issue["resolutiondate"],
    }


def _clause(text: str, state: State) -> Callable[[JsonObject], bool]:
    parts = _CLAUSE.fullmatch(text)
    if not parts or parts[1].lower() not in _FIELDS or re.search(r"\sor\s", text, re.IGNORECASE):
        raise http_error(400, f"cannot read {text!r}. Join clauses on {', '.join(_FIELDS)} by AND.")
    field = parts[1].lower().replace("resolved", "resolutiondate")
    sign = parts[2].strip().lower()
    values = [value.strip(" '\"").lower() for value in parts[3].strip("() ").split(",")]
    if field == "resolutiondate":
        values = [_jql_date(value, state) for value in values]
    if sign in _ORDERINGS:
        return lambda issue: bool(issue[field]) and _ORDERINGS[sign](issue[field], values[0])
    return lambda issue: (str(issue[field]).lower() in values) != (sign == "!=")


def _jql_date(text: str, state: State) -> str:
    if ago := re.fullmatch(r"-(\d{1,3})([dw])", text):
        return str(state.now.date() - timedelta(int(ago[1]) * (7 if ago[2] == "w" else 1)))
    return str(parse_date(text.replace("/", "-")[:10]))


@tool
def gitlab_oauth_token(state: State, client_id: str, client_secret: str) -> JsonObject:
    """Exchange OAuth client credentials for a GitLab access token.

    Example: {"client_id": "app-77d0c2", "client_secret": "gs-90be13"}
    Error 401: The client's id or secret is wrong.

    Args:
        client_id: The secret gitlab_client_id.
        client_secret: The secret gitlab_client_secret.
    """
    authenticate(state, "gitlab_client_id", client_id)
    authenticate(state, "gitlab_client_secret", client_secret)
    return {"access_token": short_id("oauth", client_secret), "token_type": "Bearer"}


def _repository(state: State, access_token: str, project: str) -> JsonObject:
    valid = short_id("oauth", state["secrets"].get("gitlab_client_secret"))
    if access_token.removeprefix("Bearer ") != valid:
        raise http_error(401, "GitLab takes an access token from gitlab_oauth_token.")
    repository: JsonObject = row_or_404(state, "repositories", project, "project")
    return repository


@tool
def gitlab_list_commits(
    state: State, access_token: str, project: str, search: str = "", page: int = 1
) -> JsonObject:
    """List a GitLab project's commits, 5 a page.

    Example: {"access_token": "oauth-5c11d8", "project": "acme/web", "search": "WEB-204"}
    Error 401: The access token is wrong.
    Error 404: There is no such project.

    Args:
        project: Its full path.
        search: Only commits whose title holds this text.
    """
    commits = _repository(state, access_token, project)["commits"]
    return paged([c for c in commits if search.lower() in c["title"].lower()], page)


@tool
def gitlab_list_tags(state: State, access_token: str, project: str, page: int = 1) -> JsonObject:
    """List a GitLab project's release tags with their dates, sorted by name, 5 a page.

    Example: {"access_token": "oauth-5c11d8", "project": "acme/web"}
    Error 401: The access token is wrong.
    Error 404: There is no such project.
    """
    tags = _repository(state, access_token, project)["tags"]
    return paged(sorted(tags, key=lambda tag: tag["name"]), page)


@tool
def confluence_get_page(state: State, token: str, title: str) -> JsonObject:
    """Fetch a Confluence page by its title.

    Example: {"token": "ct-31aa07", "title": "Release checklist"}
    Error 401: The token is wrong.
    Error 404: No page has that title; the message lists those that exist.

    Args:
        token: The secret confluence_token.
    """
    authenticate(state, "confluence_token", token)
    for name, body in state["pages"].items():
        if name.casefold() == title.strip().casefold():
            return {"title": name, "body": {"storage": {"value": body}}}
    raise http_error(404, f"no page has that title. There are: {', '.join(state['pages'])}.")


@tool(writes=True)
def wecom_send(state: State, key: str, text: str = "", file_path: str = "") -> JsonObject:
    """Post a text, a file or both to a WeCom group, through its bot's webhook.

    Example: {"key": "wh-0d93fe", "file_path": "/tmp/notes.pdf"} -> {"errcode": 0, "errmsg": "ok"}
    Error 400: There is nothing to send.
    Error 401: No group has that webhook key.
    Error 404: There is no such file.

    Args:
        key: The group's webhook key, from the vault.
    """
    group = next((name for name, value in state["secrets"].items() if value == key), "")
    if group not in state["chats"]:
        raise http_error(401, "invalid webhook key (errcode 93000).")
    if not (text.strip() or file_path):
        raise http_error(400, "give text or file_path (errcode 44004).")
    file = row_or_404(state, "files", file_path, "file") if file_path else None
    state["chats"][group].append({"text": text, "file": file})
    return {"errcode": 0, "errmsg": "ok"}


def _require_lock(state: State, lock_id: str) -> str:
    if lock_id not in state["locks"]:
        raise http_error(423, "changes need a lock_id from acquire_lock.")
    project: str = state["locks"][lock_id]["project"]
    return project


@tool(writes=True)
def acquire_lock(state: State, project: str) -> JsonObject:
    """Lock a project for changes. Nobody else can deploy until the lock is released.

    Example: {"project": "wiki"} -> {"lock_id": "lock-9a01c4"}
    Error 404: There is no such project.
    """
    row_or_404(state, "projects", project, "project")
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
    held = row_or_404(state, "locks", lock_id, "lock")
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
    row_or_404(state, "volumes", volume_id, "volume")
    if name in state["servers"]:
        raise http_error(409, f"the server {name} exists.")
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
    row_or_404(state, "servers", name, "server")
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
    row_or_404(state, "volumes", volume_id, "volume")
    if any(server["volume_id"] == volume_id for server in state["servers"].values()):
        raise http_error(409, "a server still uses this volume.")
    del state["volumes"][volume_id]
    return {"deleted": volume_id}
