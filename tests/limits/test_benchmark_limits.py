import io
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
from support import gta
from support.mirror import mirror

from misstep.benchmarks import download
from misstep.benchmarks.data import fetched_folder
from misstep.benchmarks.download import Download, RemoteFile, fetch
from misstep.benchmarks.gta.deliverables import Deliverables
from misstep.benchmarks.tau2.domains.toolkit import calculate
from misstep.benchmarks.vakra.data import VakraTask, VakraTurn
from misstep.benchmarks.vakra.suite import task_of
from misstep.core.errors import EpisodeError, InputError, ToolError
from misstep.core.records import Attachment
from misstep.core.settings import Settings
from misstep.suites.workflows.services import files, office

BASE = "https://example.invalid/"
DOWNLOAD = Download("demo", "Free.", BASE, lambda _: [RemoteFile("a.txt", 5)])
MB = 2**20
PNG = b"\x89PNG\r\n\x1a\n"


@pytest.fixture
def host(monkeypatch):
    with mirror(monkeypatch) as server:
        yield server


def endless(handler, status=200):
    handler.send_response(status)
    handler.send_header("Location", "/moved")
    handler.end_headers()
    with suppress(ConnectionError):
        while True:
            handler.wfile.write(bytes(MB))


def test_a_download_and_a_listing(host):
    host.put(BASE + "a.txt", endless)
    with pytest.raises(InputError, match=r"a\.txt"):
        fetch(DOWNLOAD, {}, Path("out"))
    with pytest.raises(InputError, match="too large"):
        download.read_listing(BASE + "a.txt", None)


def test_a_redirect_with_an_endless_body(host):
    host.put(BASE + "a.txt", lambda handler: endless(handler, 302))
    host.put(BASE + "moved", b"first")
    assert fetch(DOWNLOAD, {}, Path("out")).downloaded == 1


def test_a_download_that_was_not_asked_for(host):
    large = DOWNLOAD._replace(files=lambda _: [RemoteFile("a.txt", 10**8 + 1)])
    with pytest.raises(InputError, match="misstep fetch demo"):
        fetched_folder(large, Settings(), ["a.txt"])
    assert not host.requests


def test_a_silent_host(host, monkeypatch):
    def wait_for_a_hang_up(handler):
        handler.rfile.read()

    monkeypatch.setattr(download, "MAX_SILENT_SECONDS", 0.2)
    host.put(BASE + "a.txt", wait_for_a_hang_up)
    with pytest.raises(InputError, match="timed out"):
        fetch(DOWNLOAD, {}, Path("out"))


@pytest.mark.parametrize(("sum_", "words"), [("1+" * 1001, "too long"), ("9**9**9", "too large")])
def test_the_calculator(sum_, words):
    with pytest.raises(ToolError, match=words):
        calculate({}, sum_)


def test_the_calculator_and_grep_of_the_workflows():
    with pytest.raises(ToolError, match="give numbers"):
        office.calculate("1+" * 10**6 + "1")
    state = {"logs": {}, "files": {"/log": "a" * 60 + "!"}}
    for pattern, words in ("a{1000}", "repeats too often"), ("^(a|aa)+$", "timed out"):
        with pytest.raises(ToolError, match=words):
            files.run_shell(state, f"grep -E '{pattern}' /log")


def test_an_earlier_answer_in_a_dialogue():
    turns = [VakraTurn(0, "First?", "x" * 10**7), VakraTurn(1, "Second?")]
    task = task_of("t", VakraTask(4, "domain", "t", turns, "", None), {})
    assert (len(task.history[0][1]), task.tags["history"]) == (20_000, "cut")


def inflating_document():
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", b" " * (16 * MB + 1))
    return packed.getvalue()


@pytest.mark.parametrize(
    ("suffix", "contents", "words"),
    [
        (".txt", lambda: [b"x"] * 101, "100 files"),
        (".txt", lambda: [b"x" * 240_001], "240,000 characters"),
        (".txt", lambda: [b"x" * 60_000] * 5, "240,000 characters"),
        (".png", lambda: [PNG + bytes([n]) for n in range(21)], "no room for 20.png"),
        (".png", lambda: [PNG + bytes(4 * MB)], "no room for 0.png"),
        (".png", lambda: [PNG + bytes(3 * MB + n) for n in range(6)], "no room for 4.png"),
        (".docx", lambda: [inflating_document()], "16 MB"),
    ],
    ids=["files", "text", "all text", "pictures", "picture", "all pictures", "office"],
)
def test_what_a_judge_is_shown(suffix, contents, words):
    files = [Attachment(f"{n}{suffix}", "", data) for n, data in enumerate(contents())]
    with pytest.raises(EpisodeError, match=words):
        Deliverables(files)


def test_delivered_files(cli, server):
    sizes = {"huge.txt": 4 * 10**9, **{f"{n}.txt": 20 * MB for n in range(4)}}
    for name, size in sizes.items():
        with gta.write(f"pack/{name}", b"").open("wb") as file:
            file.truncate(size)
    pack = gta.pack(gta.packed(files=list(sizes)))
    episode = cli.run(pack, *gta.judging(server, float), command="grade").only
    assert (episode["outcome"], "too large" in episode["error"]) == ("errored", True)
    assert not server.requests
