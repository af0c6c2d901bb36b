"""The action's step that keeps one comment on the pull request up to date.

If it cannot, as with a fork's read-only token, it warns: the job summary has the same text.
"""

import json
import os
from collections.abc import Iterator
from http.client import HTTPException
from itertools import count
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

PAGE_SIZE = 100
TIMEOUT_SECONDS = 30


def github(method: str, path: str, body: object = None) -> Any:
    """Send one request to GitHub's REST API, and return its reply."""
    data = None if body is None else json.dumps(body).encode()
    headers = {"Accept": "application/vnd.github+json", "Content-Type": "application/json"}
    request = Request(os.environ["GITHUB_API_URL"] + path, data, headers, method=method)
    request.add_unredirected_header("Authorization", f"Bearer {os.environ['INPUT_GITHUB_TOKEN']}")
    with urlopen(request, timeout=TIMEOUT_SECONDS) as reply:
        return json.load(reply)


def own_login() -> str:
    """Return who the token comments as. GitHub tells a person's token, and refuses an app's."""
    try:
        return str(github("GET", "/user")["login"])
    except HTTPError as error:
        if error.code != 403:
            raise
        return os.environ["INPUT_BOT"]


def comments(path: str) -> Iterator[dict[str, Any]]:
    """Yield every comment of a pull request, a page at a time."""
    for page in count(1):
        found = github("GET", f"{path}?per_page={PAGE_SIZE}&page={page}")
        yield from found
        if len(found) < PAGE_SIZE:
            return


def publish(number: int, marker: str, text: str) -> None:
    """Edit the token's own comment that begins with the marker, or else add one."""
    issues, login = f"/repos/{os.environ['GITHUB_REPOSITORY']}/issues", own_login()
    body = {"body": f"{marker}\n{text}"}
    for each in comments(f"{issues}/{number}/comments"):
        if (each["user"] or {}).get("login") == login and (each["body"] or "").startswith(marker):
            github("PATCH", f"{issues}/comments/{each['id']}", body)
            return
    github("POST", f"{issues}/{number}/comments", body)


def main() -> None:
    event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
    if not (os.environ["INPUT_GITHUB_TOKEN"] and (pull := event.get("pull_request"))):
        return
    text = Path(os.environ["GATE_FOLDER"], "comment.md").read_text(encoding="utf-8")
    text += f"\nFor commit {pull['head']['sha']}."
    if url := os.environ["REPORT_URL"]:
        text += f" [Download the report]({url})."
    try:
        publish(pull["number"], f"<!-- {os.environ['GATE_NAME']} -->", text)
    except (OSError, HTTPException, ValueError) as error:
        print(
            f"::warning::The comment was not written ({error}), so read the job summary. "
            "It takes `pull-requests: write`, which a fork's token never has."
        )


if __name__ == "__main__":
    main()
