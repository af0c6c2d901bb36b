"""The viewer serves nothing without its token, and a link outlives a restart."""

from pathlib import Path
from urllib.parse import urljoin

from support.bank import task, write_suite
from support.viewing import PAY, ask, document, viewing

from misstep.reports.html.server import Viewer


def test_without_the_token_nothing_is_served(cli):
    ran = cli.run(write_suite([task([], "a", calls=[PAY])]), "--agent", "idle")
    question = {"keys": [["a", "P0", 0]]}
    with viewing(ran.path) as url:
        assert document(url, "episodes", **question)[0]["task"] == "a"
        for wrong in (urljoin(url, "/"), urljoin(url, f"/{'0' * 32}/"), url[:-2]):
            assert ask(wrong, "/api/episodes", question)[0] == ask(wrong, "/")[0] == 403
        mark = {"run_id": "", "task": "a", "faults": "P0", "trial": 0, "subject": "diagnosis"}
        document(url, "mark", mark={**mark, "mark": "right"})
    for private in (".cache/viewer-token", f"{ran.path}.marks.jsonl"):
        assert Path(private).stat().st_mode & 0o777 == 0o600


def test_the_address_is_the_same_after_a_restart():
    with Viewer([], None) as first, Viewer([], None) as second:
        assert first.url != second.url and first.token == second.token
    with Viewer([], None) as again:
        assert again.url == first.url
