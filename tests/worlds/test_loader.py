"""A user's file gets its own neighbours, whatever else this process has loaded."""

import importlib
import os
import pickle
import sys
from pathlib import Path

import pytest
from support.bank import TOOLS, task, write_suite

from misstep.core.errors import InputError
from misstep.worlds.loader import begin_suite, load_agent, load_module, unload_folder


@pytest.fixture(autouse=True)
def leave_nothing(tmp_path):
    yield
    unload_folder(tmp_path)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def read_suite(folder, *files):
    begin_suite(Path(folder))
    return [load_module(Path(folder, file), Path(folder)) for file in files]


def test_two_versions_of_an_agent_are_graded_on_their_own_code(cli):
    agent = "import prompts\ndef go(ctx): return prompts.ANSWER"
    for version, answer in (("v1", "south"), ("v2", "north")):
        write({f"{version}/agent.py": agent, f"{version}/prompts.py": f"ANSWER = {answer!r}"})
    agents = ("--agent", "python:v1/agent.py:go", "--agent", "python:v2/agent.py:go")
    cli("run", write_suite([task([], answer="south")]), *agents, "--out", "both.db")
    runs = sorted(Path().glob("both-*.db"))
    assert [cli.episodes(run)[0]["outcome"] for run in runs] == ["passed", "failed"]


ADD_SRC = "import os, sys; sys.path.{}os.path.dirname(__file__) + '/src')\n"


@pytest.mark.parametrize(
    ("top", "lazily", "holder"),
    [
        ("", "from words import WORD", "words.py"),
        ("", "import kit.deep.words; WORD = kit.deep.words.WORD", "kit/deep/words.py"),
        ("import app", "WORD = app.late()", "app/words.py"),
        ("import go_between", "WORD = go_between.late()", "words.py"),
        (ADD_SRC.format("insert(0, "), "from words import WORD", "src/words.py"),
        (ADD_SRC.format("append("), "from words import WORD", "src/words.py"),
    ],
)
def test_late_imports_find_their_own_version(top, lazily, holder):
    for version in ("v1", "v2"):
        files = {
            "agent.py": f"{top}\ndef go():\n {lazily}\n return WORD",
            "app/__init__.py": "def late():\n from .words import WORD\n return WORD",
            "go_between.py": "def late():\n import words\n return words.WORD",
            holder: f"WORD = {version!r}",
        }
        write({f"{version}/{name}": text for name, text in files.items()})
    first, second = load_agent("v1/agent.py:go"), load_agent("v2/agent.py:go")
    assert [second(), first(), second(), first()] == ["v2", "v1", "v2", "v1"]


def test_a_missing_neighbour_is_not_taken_from_another_agent():
    agent = "import words\ndef go(): pass"
    write({"v1/agent.py": agent, "v1/words.py": "", "v2/agent.py": agent})
    load_agent("v1/agent.py:go")
    with pytest.raises(InputError, match=r"No module named 'words' in .*v2"):
        load_agent("v2/agent.py:go")


def test_a_lookup_by_name_is_refused_where_it_would_find_another_version():
    agent = "import importlib\ndef go(): return importlib.import_module('words').WORD"
    for version in ("v1", "v2"):
        write({f"{version}/agent.py": agent, f"{version}/words.py": f"WORD = {version!r}"})
    first, second = load_agent("v1/agent.py:go"), load_agent("v2/agent.py:go")
    assert first() == "v1"
    with pytest.raises(InputError, match="looks up the module 'words' by name"):
        second()


def test_tools_checks_and_the_agent_share_the_helper_of_their_own_suite():
    write({"common/checks.py": "import ledger", "mine/a.py": "import ledger\ngo = lambda: ledger"})
    for name in ("one", "two"):
        write({f"{name}/ledger.py": f"NAME = {name!r}"})
        write({f"{name}/tools.py": "import ledger", f"{name}/checks.py": "import ledger, tools"})
        tools, near, far = read_suite(name, "tools.py", "checks.py", "../common/checks.py")
        assert name == tools.ledger.NAME
        assert tools.ledger is near.ledger is far.ledger is load_agent("mine/a.py:go")()
        assert near.tools is tools


def test_an_edited_helper_is_seen_by_the_next_run_and_only_then(cli):
    tools = f"{TOOLS}\nimport fees\n@tool\ndef fee() -> int:\n return fees.FEE"
    suite = write_suite([task([], calls=[{"tool": "fee"}])], tools=tools)
    seen = []
    for fee in (3, 4):
        write({"bank/fees.py": f"FEE = {fee}"})
        os.utime("bank/fees.py", (0, 0))  # cached bytecode would look current
        events = cli.run(suite, "--agent", "reference").only["events"]
        seen += [event["result"] for event in events if "result" in event]
    assert seen == ["3", "4"]
    assert read_suite("bank", "tools.py") == read_suite("bank", "tools.py")


def test_the_calling_programs_modules_are_shared_and_never_replaced(monkeypatch, request):
    for name in ("own", "other"):
        write({f"{name}/tools.py": "import rates", f"{name}/rates.py": f"NAME = {name!r}"})
    monkeypatch.syspath_prepend(Path("own").resolve())
    rates = importlib.import_module("rates")
    request.addfinalizer(lambda: sys.modules.pop("rates"))
    assert read_suite("other", "tools.py")[0].rates.NAME == "other"
    assert read_suite("own", "tools.py")[0].rates is rates
    write({"own/rates.py": "NAME = 'edited'"})
    assert read_suite("own", "tools.py")[0].rates.NAME == "edited"
    assert sys.modules["rates"] is rates


def test_a_file_named_after_a_library_can_import_it():
    write({"a/msgspec.py": "import json, msgspec", "a/json.py": "class Row: pass"})
    wrapper, own = read_suite("a", "msgspec.py", "json.py")
    assert (wrapper.msgspec, wrapper.json) == (sys.modules["msgspec"], sys.modules["json"])
    assert type(pickle.loads(pickle.dumps(own.Row()))) is own.Row


def test_forgetting_a_folder_leaves_nothing_of_it():
    write({"gone/brief.py": "import parts.small", "gone/parts/small.py": ""})
    path, names = list(sys.path), {"brief", "parts", "parts.small"}
    read_suite("gone", "brief.py")
    assert names <= sys.modules.keys()
    unload_folder(Path("gone"))
    assert (sys.path, names & sys.modules.keys()) == (path, set())
