"""Files are written whole or not at all, and a full disk is a clear error."""

import resource
import stat
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.process import misstep, write_suite

from misstep.files.disk import append_lines

TOOLS = '''
from misstep import State, tool
@tool
def get_order(state: State, order_id: str) -> dict:
    """Look up an order."""
    return state["orders"][order_id]
'''


@contextmanager
def room_for(size):
    """No file may grow past this size, as on a disk that fills up."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def files():
    return {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}


@pytest.fixture
def run(cli):
    return cli.run(write_suite(), "--agent", "idle").path


@pytest.mark.parametrize("flag", ["--save-baseline", "--html"])
def test_a_full_disk_leaves_the_old_file(cli, run, flag):
    assert cli("report", run, flag, "out/file").status == 0
    before = files()
    with room_for(100):
        message = cli.refused("report", run, flag, "out/file")
    assert ("cannot write out/file" in message, files()) == (True, before)


@pytest.mark.parametrize("flag", ["--save-baseline", "--html"])
def test_a_file_keeps_its_mode_and_its_link(cli, run, flag):
    link, real = Path("link"), Path("real")
    link.symlink_to(real)
    cli("report", run, flag, link)
    whole = real.read_bytes()
    real.write_bytes(whole[:-5])
    real.chmod(0o640)
    assert cli("report", run, flag, link).status == 0
    assert (link.is_symlink(), real.read_bytes()) == (True, whole)
    assert stat.S_IMODE(real.stat().st_mode) == 0o640


def test_init_writes_all_or_nothing(cli):
    with room_for(100):
        assert "cannot write" in cli.refused("init", "out")
    assert (files(), cli("init", "out").status) == ({}, 0)


def test_a_generated_suite_survives_a_failed_rewrite(cli, monkeypatch):
    Path("tools.py").write_text(TOOLS)
    Path("state.json").write_text('{"orders": {"A1": {"total": 7}, "A2": {"total": 9}}}')
    command = ["generate", write_suite(tools="tools.py", state="state.json"), "--out", "out"]
    assert cli(*command).status == 0
    before = files()

    def fill_up(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("shutil.move", fill_up)
    assert ("No space left" in cli.refused(*command), files()) == (True, before)


@pytest.mark.parametrize("old", [b"", b"one\n"])
def test_a_log_gets_whole_lines_or_none(old):
    log = Path("out/log")
    if old:
        append_lines(log, old)
    with room_for(10), pytest.raises(OSError, match="too large"):
        append_lines(log, b"a line that is too long\n", header=b"head\n")
    assert files() == ({log: old} if old else {})


def test_a_program_is_not_blamed_for_a_full_disk(cli, monkeypatch):
    full = type("Disk", (), {"total": 1, "free": 0})
    monkeypatch.setattr("shutil.disk_usage", lambda _: full)
    result = cli("run", write_suite(), "--agent", "command:false", "--min-success", 0.9)
    assert (result.status, "is full" in result.err) == (3, True)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("command", [["export"], ["report", "--min-success", "0.9"]])
def test_a_full_stdout_is_a_clear_error(run, command):
    with Path("/dev/full").open("w") as full:
        result = misstep(*command, run, stdout=full)
    said = "Error: cannot write to stdout: No space left on device\n"
    assert (result.returncode, result.stderr) == (2, said)
