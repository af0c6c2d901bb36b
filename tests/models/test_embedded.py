import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.bank import write_suite
from support.model_server import call

from misstep.core.errors import InputError
from misstep.models.providers import local
from misstep.models.providers.local import LocalServer, serve

TOOLS = '''
from misstep import State, tool

@tool
def get_balance(state: State, account_id: str) -> int:
    """Get the balance of an account."""
    return state["accounts"][account_id]["balance"]
'''


@pytest.mark.model
def test_the_real_model_works_through_shop(cli):
    ran = cli.run("shop", "--limit", 3)
    assert (ran.status, ran.summary["model"]) == (0, "local")
    assert any(e["kind"] == "call" and not e["error"] for x in ran.episodes for e in x["events"])
    assert all(episode["misstep"] or episode["outcome"] == "passed" for episode in ran.episodes)


@pytest.mark.model
@pytest.mark.parametrize("provider", ["openai", "openai-responses", "anthropic"])
def test_three_protocols_against_the_real_server(cli, monkeypatch, provider):
    server = serve("")
    monkeypatch.setenv("LOCAL_KEY", server.key)
    expect = {"calls": [call("get_balance", account_id="B1")], "says": [40]}
    suite = write_suite(
        [{"prompt": "What is the balance of account B1?", "expect": expect}], tools=TOOLS
    )
    flags = ["--base-url", server.url, "--api-key-env", "LOCAL_KEY", "--temperature", 0]
    episode = cli.run(suite, "--model", f"{provider}/local", *flags, "--max-tokens", 64).only
    assert (episode["outcome"], episode["error"]) == ("passed", None)
    assert episode["metrics"]["input_tokens"] > 0


def test_a_conversion_that_dies_leaves_no_model(monkeypatch):
    def die(_folder, target):
        target.write_bytes(b"GGUF, but half")
        raise KeyboardInterrupt

    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: "hub/file")
    monkeypatch.setattr("misstep.models.providers.gguf_convert.convert", die)
    with pytest.raises(KeyboardInterrupt):
        local.gguf_path("")
    assert not list(Path(".cache").rglob("*.gguf"))
    monkeypatch.setattr(
        "misstep.models.providers.gguf_convert.convert", lambda _, to: to.write_text("whole")
    )
    assert local.gguf_path("").read_text() == "whole"


def test_a_named_file_must_be_gguf():
    Path("mine.gguf").write_bytes(b"GGUF")
    assert local.gguf_path("mine.gguf") == Path("mine.gguf")
    Path("mine.gguf").write_bytes(b"<html>")
    with pytest.raises(InputError, match="not a GGUF file"):
        local.gguf_path("mine.gguf")


def test_choosing_among_a_repositorys_files():
    shards = [f"m-f16-0000{n}-of-00002.gguf" for n in (1, 2)]
    files = ["README.md", "mmproj-Q8_0.gguf", "m-Q4_K_M.gguf", "m-Q8_0.gguf", *shards]
    assert local.choose_files("a/b", files, "") == ["m-Q8_0.gguf"]
    assert local.choose_files("a/b", files, "F16") == shards
    with pytest.raises(InputError, match="no GGUF"):
        local.choose_files("a/b", ["model.safetensors"], "")


def test_a_downloaded_model_is_found_without_the_hub(monkeypatch, tmp_path):
    repository, commit = tmp_path / "hub" / "models--acme--tiny", "a" * 40
    for name, text in {"refs/main": commit, f"snapshots/{commit}/m-Q8_0.gguf": "GGUF"}.items():
        (repository / name).parent.mkdir(parents=True)
        (repository / name).write_text(text)
    monkeypatch.setenv("HF_HUB_CACHE", str(repository.parent))  # read when the client is imported
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    code = f"from {local.__name__} import gguf_path as f; print(f('acme/tiny')); f('a/b')"
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert ran.stdout.strip().endswith("m-Q8_0.gguf")
    assert "cannot download a/b" in ran.stderr


@pytest.mark.parametrize(("template", "status"), [("{{ messages }}", 2), ("{{ tools }}", 0)])
def test_a_model_whose_template_drops_tools_is_refused(cli, server, monkeypatch, template, status):
    def properties(handler):
        body = json.dumps({"chat_template": template})
        handler.wfile.write(f"HTTP/1.0 200 OK\r\n\r\n{body}".encode())
        handler.close_connection = True

    monkeypatch.setattr(server.RequestHandlerClass, "do_GET", properties, raising=False)
    running = LocalServer(server.url, "key", None)
    monkeypatch.setattr("misstep.models.providers.local.serve", lambda _: running)
    ran = cli("run", "shop", "--limit", 1, "--model", "local/mine.gguf")
    assert (ran.status, bool(server.requests)) == (status, status == 0)
