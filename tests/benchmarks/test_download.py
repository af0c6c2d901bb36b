"""The shared downloader, against a server on loopback."""

import hashlib
import json
from pathlib import Path

import pytest
from support.mirror import mirror
from support.tau2 import data_folder as upstream_folder

from misstep.benchmarks.data import fetched_folder
from misstep.benchmarks.download import (
    MAX_LISTING_BYTES,
    DataLayout,
    Download,
    RemoteFile,
    fetch,
    read_listing,
)
from misstep.benchmarks.tau2 import data as tau2
from misstep.benchmarks.tau2 import data as tau2_data
from misstep.benchmarks.tau2.data import DOWNLOAD
from misstep.benchmarks.tau2.prompts import extract_prompts
from misstep.core.errors import InputError
from misstep.core.settings import Settings

BASE = "https://example.invalid/pinned/"
CONTENT = {"a/one.txt": b"first", "two.txt": b"second"}
FILES = [
    RemoteFile("a/one.txt", 5, hashlib.sha256(b"first").hexdigest()),
    RemoteFile("two.txt", 6, hashlib.sha1(b"blob 6\0second").hexdigest()),
]
DEMO = Download("demo", "Free to use.", BASE, lambda _: FILES, token_env="DEMO_TOKEN")


@pytest.fixture
def host(monkeypatch):
    with mirror(monkeypatch) as server:
        for path, content in CONTENT.items():
            server.put(BASE + path, content)
        yield server


def stored(folder=Path("out")):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def test_only_missing_or_altered_files_are_fetched(host, capsys):
    assert fetch(DEMO, {}, Path("out")).downloaded == 2
    assert "Free to use." in capsys.readouterr().err
    Path("out/two.txt").write_text("SECOND")
    assert fetch(DEMO, {}, Path("out")) == (1, 1)
    assert (stored(), len(host.requests)) == (CONTENT, 3)


def cut_short(handler):
    handler.send_response(200)
    handler.send_header("Content-Length", 6)
    handler.end_headers()
    handler.wfile.write(b"sec")


@pytest.mark.parametrize(
    ("answer", "message"),
    [(b"SECOND", "checksum"), (404, "HTTP 404"), (403, "DEMO_TOKEN"), (cut_short, "fetch again")],
)
def test_a_failure_leaves_only_whole_files(host, answer, message):
    host.put(BASE + "two.txt", answer)
    with pytest.raises(InputError, match=message):
        fetch(DEMO, {}, Path("out"))
    assert stored() == {"a/one.txt": b"first"}


def test_a_passing_outage_is_retried(host):
    answers = iter([503, b"second"])
    host.put(BASE + "two.txt", lambda _: next(answers))
    fetch(DEMO, {}, Path("out"))
    assert stored() == CONTENT


def test_a_token_does_not_follow_a_redirect(host, monkeypatch):
    def redirect(handler):
        handler.send_response(302)
        handler.send_header("Location", "/elsewhere")
        handler.end_headers()

    monkeypatch.setenv("DEMO_TOKEN", "made-up")
    host.put(BASE + "two.txt", redirect)
    host.put("/elsewhere", b"second")
    fetch(DEMO, {}, Path("out"))
    assert host.requests[1:] == [("/pinned/two.txt", "Bearer made-up"), ("/elsewhere", None)]


def test_a_netrc_file_does_not_replace_the_token(host, monkeypatch):
    Path("netrc").write_text("default login someone password else")
    monkeypatch.setenv("NETRC", "netrc")
    monkeypatch.setenv("DEMO_TOKEN", "made-up")
    fetch(DEMO, {}, Path("out"))
    assert {sent for _, sent in host.requests} == {"Bearer made-up"}


def test_a_fetched_file_is_as_readable_as_any_new_one(host):
    fetch(DEMO, {}, Path("out"))
    Path("new.txt").touch()
    assert Path("out/two.txt").stat().st_mode == Path("new.txt").stat().st_mode


def test_an_altered_file_is_kept_if_its_download_fails(host):
    Path("out").mkdir()
    Path("out/two.txt").write_text("edited")
    host.put(BASE + "two.txt", 404)
    with pytest.raises(InputError, match="HTTP 404"):
        fetch(DEMO, {}, Path("out"))
    assert (stored()["two.txt"], len(host.requests)) == (b"edited", 2)


@pytest.mark.parametrize(
    ("variable", "value"),
    [("DEMO_TOKEN", "made\nup"), ("DEMO_TOKEN", "made…up"), ("MISSTEP_MIRROR", "http://[made")],
)
def test_a_bad_variable_is_named_and_not_printed(host, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(InputError, match=variable) as refusal:
        fetch(DEMO, {}, Path("out"))
    assert "made" not in str(refusal.value)


def test_a_listing_is_retried_and_bounded(host):
    answers = iter([503, b"[]", bytes(MAX_LISTING_BYTES + 1)])
    host.put(BASE + "list", lambda _: next(answers))
    assert read_listing(BASE + "list", None) == b"[]"
    with pytest.raises(InputError, match="too large"):
        read_listing(BASE + "list", None)


@pytest.mark.parametrize(
    ("given", "root"),
    [("top", "top"), ("top/data", "top"), ("top/docs", None), (".", "top"), ("none", None)],
)
def test_the_root_is_found_from_a_folder_near_it(given, root):
    for folder in ("top/data/tasks", "top/docs"):
        Path(folder).mkdir(parents=True)
    layout = DataLayout(["data/tasks"], candidates=[".", "..", "top"])
    assert layout.find(Path(given)) == (root and Path(root))


def test_fetch_fills_the_root_that_is_there(host):
    Path("out/inner/a").mkdir(parents=True)
    fetch(DEMO._replace(layout=DataLayout(["a"], candidates=[".", "inner"])), {}, Path("out"))
    assert stored(Path("out/inner")) == CONTENT


def test_a_benchmark_with_no_download_says_so(cli):
    assert "gta has no download" in cli.refused("fetch", "gta/atomic")


@pytest.mark.parametrize("path", ["../two.txt", "", "c:two.txt"])
def test_a_listed_path_cannot_leave_the_folder(host, path):
    with pytest.raises(InputError, match="outside the data folder"):
        fetch(DEMO._replace(files=lambda _: [RemoteFile(path)]), {}, Path("out"))


def test_only_a_small_download_into_the_cache_is_made_unasked(host):
    with pytest.raises(InputError, match="misstep fetch demo --data mine"):
        fetched_folder(DEMO, Settings(data="mine"), ["two.txt"])
    large = DEMO._replace(files=lambda _: [RemoteFile("two.txt", 10**9)])
    with pytest.raises(InputError, match="`misstep fetch demo`"):
        fetched_folder(large, Settings(), ["two.txt"])
    assert not host.requests
    assert stored(fetched_folder(DEMO, Settings(), ["two.txt"]).root) == CONTENT


def test_run_fetches_one_domain_of_tau2(cli, host, monkeypatch):
    """Upstream's source is not among the test data, so its wording is left out here."""
    data = {path: file for path, file in tau2_data.FILES.items() if not path.startswith("src/")}
    without_wording = DOWNLOAD._replace(finish=_write_empty_wording)
    monkeypatch.setattr(tau2, "FILES", data)
    monkeypatch.setattr("misstep.benchmarks.tau2.data.DOWNLOAD", without_wording)
    for path in data:
        host.put(DOWNLOAD.base_url + path, (upstream_folder() / path).read_bytes())
    assert cli.run("tau2/mock", "--agent", "reference", "--limit", "1").outcomes == ["passed"]
    assert not any("retail" in path for path, _ in host.requests)
    result = cli("fetch", "tau2", "-o", "domain=retail", "--json")
    assert (result.json["downloaded"], result.json["kept"]) == (4, 3)
    both = cli("fetch", "tau2", "-o", "domain=retail,mock", "--json").json
    assert (both["downloaded"], both["kept"]) == (0, 13)
    assert "MIT licence" in result.err
    assert "Did you mean 'retail'" in cli.refused("fetch", "tau2", "-o", "domain=retial")


def _write_empty_wording(folder):
    for name in ("prompts.json", "tool_schemas.json"):
        (folder / name).write_text("{}")


SOURCE = {
    "agent/llm_agent.py": '''
raise SystemExit("this must never run")
AGENT_INSTRUCTION = """ Help. """.strip()
AGENT_GT_INSTRUCTION = "Follow."
AGENT_SOLO_INSTRUCTION = "End with {stop_function_name}."
SYSTEM_PROMPT = "{agent_instruction} {domain_policy}"
SYSTEM_PROMPT_GT = "{resolution_steps}"
SYSTEM_PROMPT_SOLO = "{agent_instruction} {ticket}"
STOP_FUNCTION_NAME = "done"
f"[Step {a}] {b}", f"Instruct {c}", f"Perform {d}"
def done():
    """Stop."""
''',
    "user/user_simulator.py": 'SYSTEM_PROMPT = "Be {instructions}"',
    "evaluator/evaluator_nl_assertions.py": 'system_prompt = "Judge."\nuser_prompt = f"{a} / {b}"',
    "orchestrator/orchestrator.py": 'DEFAULT_FIRST_AGENT_MESSAGE = Message(content="Hey.")',
    "domains/mock/data_model.py": 'Colour = Literal["red", "blue"]',
    "domains/mock/tools.py": '''
@is_tool(ToolType.WRITE)
def paint(self, wall_ids: List[str], colour: Colour = "red"):
    """Paint walls.

    Args:
        wall_ids: Which ones.
    """
''',
}


def test_wording_is_read_from_source_that_never_runs():
    for name, text in SOURCE.items():
        path = Path("src/tau2", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    extract_prompts(Path())
    prompts = json.loads(Path("prompts.json").read_text())
    assert prompts["agent"] == "Help. {{policy}}"
    assert prompts["agent_solo"] == "End with done. {{ticket}}"
    assert prompts["oracle_step_user"] == "[Step {{n}}] Instruct {{call}}"
    (tool,) = json.loads(Path("tool_schemas.json").read_text())["mock"]["agent"]
    parameters = tool["schema"]["function"]["parameters"]
    assert (tool["mutates_state"], parameters["required"]) == (True, ["wall_ids"])
    assert parameters["properties"]["wall_ids"]["description"] == "Which ones."
    assert parameters["properties"]["colour"]["enum"] == ["red", "blue"]
