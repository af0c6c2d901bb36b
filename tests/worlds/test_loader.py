"""A user's file gets the modules beside it, whatever else this process has loaded."""

import importlib
import json
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.bank import TOOLS, task, write_suite

import misstep
from misstep.core.errors import InputError
from misstep.worlds.loader import (
    activated,
    agent_scope,
    load_agent,
    load_module,
    reading_suite,
    restore_imports,
    unload_folder,
)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def read_suite(folder, *files):
    with reading_suite(Path(folder, "suite.yaml")):
        return [load_module(Path(folder, file), Path(folder)) for file in files]


def agent_in(folder, suite=None, *files):
    """The function `go` of the folder's agent.py, which is called as a run would call it."""
    with reading_suite(Path(suite or "nowhere", "suite.yaml")) as imports:
        for file in files:
            load_module(Path(suite, file), Path(suite))
    with activated(scope := agent_scope(imports, f"python:{folder}/agent.py:go")):
        go = load_agent(f"{folder}/agent.py:go")
    return activated_call(scope, go)


def activated_call(scope, function):
    def call():
        with activated(scope):
            return function()

    return call


def write_versions(agent, **answers):
    for version, answer in answers.items():
        write({f"{version}/agent.py": agent, f"{version}/prompts.py": f"ANSWER = {answer!r}"})


LATE = "def go(ctx):\n import prompts\n return prompts.ANSWER"


@pytest.mark.parametrize("agent", ["import prompts\ndef go(ctx): return prompts.ANSWER", LATE])
def test_two_versions_of_an_agent_are_graded_on_their_own_code(cli, agent):
    write_versions(agent, v1="south", v2="north")
    agents = ("--agent", "python:v1/agent.py:go", "--agent", "python:v2/agent.py:go")
    cli("run", write_suite([task([], says="south")]), *agents, "--out", "both.db")
    runs = sorted(Path().glob("both-*.db"))
    assert [cli.episodes(run)[0]["outcome"] for run in runs] == ["passed", "failed"]


def outcome_of(version, suite, number):
    run = misstep.run(suite, agent=f"python:{version}/agent.py:go", out=f"{number}.db")
    return next(run.episodes())["outcome"]


@pytest.mark.parametrize("threads", [1, 4])
def test_runs_from_python_keep_versions_apart_and_restore_the_imports(threads):
    agent = "import time\n" + LATE.replace(":\n", ":\n time.sleep(0.1)\n")
    write_versions(agent, v1="south", v2="north")
    suite, path = write_suite([task([], says="south")]), list(sys.path)
    with ThreadPoolExecutor(threads) as pool:
        outcomes = list(pool.map(outcome_of, ["v1", "v2"] * 2, [suite] * 4, range(4)))
    assert outcomes == ["passed", "failed"] * 2
    assert (sys.path, {"prompts", "agent", "tools"} & sys.modules.keys()) == (path, set())


def test_two_open_environments_each_step_with_their_own_helper():
    tools = "from misstep import tool\n@tool\ndef count():\n import tally\n return next(tally.N)"
    suite = json.dumps({"tools": "tools.py", "tasks": [task([], "t", says="x")]})
    for name, first in (("one", 10), ("two", 20)):
        tally = f"import itertools\nN = itertools.count({first})"
        write({f"{name}/tools.py": tools, f"{name}/tally.py": tally, f"{name}/suite.yaml": suite})
    with misstep.Environment("one") as one, misstep.Environment("two") as two:
        for environment in (one, two):
            environment.reset("t")
        seen = [each.step({"tool": "count"}).text for each in (one, two, one, two)]
        assert "tally" not in sys.modules
    assert seen == ["10", "20", "11", "21"]


def test_a_run_inside_a_run_is_refused_and_does_not_wait_for_ever(cli):
    inner = "import misstep\ndef go(ctx): misstep.run('shop', agent='reference', out='in.db')"
    write({"outer/agent.py": inner})
    ran = cli("run", write_suite([task([], answer="x")]), "--agent", "python:outer/agent.py:go")
    assert "cannot start inside another" in ran.out + ran.err


ADD_SRC = "import os, sys; sys.path.{}os.path.dirname(__file__) + '/src')\n"
FOR_A_MOMENT = """import os, sys
sys.path.insert(0, os.path.dirname(__file__) + '_lib')
import words
del sys.path[0]"""


@pytest.mark.parametrize(
    ("top", "lazily", "holder"),
    [
        ("", "from words import WORD", "words.py"),
        ("", "import kit.deep.words; WORD = kit.deep.words.WORD", "kit/deep/words.py"),
        ("import importlib", "WORD = importlib.import_module('wo' + 'rds').WORD", "words.py"),
        ("import app", "WORD = app.late()", "app/words.py"),
        ("import go_between", "WORD = go_between.late()", "words.py"),
        (ADD_SRC.format("insert(0, "), "from words import WORD", "src/words.py"),
        (ADD_SRC.format("append("), "from words import WORD", "src/words.py"),
        ("", ADD_SRC.format("append(") + " from words import WORD", "src/words.py"),
        (FOR_A_MOMENT, "WORD = words.WORD", "../{version}_lib/words.py"),
    ],
)
def test_late_imports_find_their_own_version(top, lazily, holder):
    for version in ("v1", "v2"):
        files = {
            "agent.py": f"{top}\ndef go():\n {lazily}\n return WORD",
            "app/__init__.py": "def late():\n from .words import WORD\n return WORD",
            "go_between.py": "def late():\n import words\n return words.WORD",
            holder.format(version=version): f"WORD = {version!r}",
        }
        write({f"{version}/{name}": text for name, text in files.items()})
    first, second = agent_in("v1"), agent_in("v2")
    assert [second(), first(), second(), first()] == ["v2", "v1", "v2", "v1"]


def test_a_missing_neighbour_is_not_taken_from_another_agent():
    agent = "import words\ndef go(): pass"
    write({"v1/agent.py": agent, "v1/words.py": "", "v2/agent.py": agent})
    agent_in("v1")
    with pytest.raises(InputError, match=r"v2.agent.py did not load.*No module named 'words'"):
        agent_in("v2")


USES = {
    "top": "import utils\ndef go(): return utils.NAME",
    "late": "def go():\n import utils\n return utils.NAME",
    "through": "def go():\n import between\n return between.utils.NAME",
    "by name": "import importlib\ndef go(): return importlib.import_module('utils').NAME",
    "added": ADD_SRC.format("append(") + "from utils import NAME\ndef go(): return NAME",
}


def write_namesakes(suites_use, agents_use):
    for folder, file, use in (("suite", "tools", suites_use), ("mine", "agent", agents_use)):
        holder = f"{folder}/src" if use == "added" else folder
        write({f"{folder}/{file}.py": USES[use], f"{holder}/utils.py": f"NAME = {folder!r}"})
        write({f"{folder}/between.py": "import utils"})


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("by", ["suite", "agent"])
def test_a_suite_and_an_agent_may_each_have_a_helper_of_one_name(by, use):
    write_namesakes(*((use, "top") if by == "suite" else ("top", use)))
    (tools,) = read_suite("suite", "tools.py")
    agent = agent_in("mine", "suite", "tools.py")
    assert (agent(), tools.go(), agent()) == ("mine", "suite", "mine")


@pytest.mark.parametrize("use", ["late", "through", "by name"])
def test_namesakes_that_both_sides_import_late_are_refused(use):
    write_namesakes("late", use)
    with pytest.raises(InputError, match=r"tools.py imports 'utils' from .*suite, but .*mine"):
        agent_in("mine", "suite", "tools.py")


def test_a_helper_of_the_suite_never_gets_the_agents_namesake():
    write_namesakes("top", "top")
    write({"suite/ledger.py": "import utils", "mine/agent.py": "import ledger\ngo = print"})
    with pytest.raises(InputError, match=r"ledger.py imports 'utils' from .*suite, but .*mine"):
        agent_in("mine", "suite", "tools.py")


def test_tools_checks_and_the_agent_share_the_helper_of_their_own_suite():
    write({"common/checks.py": "import ledger"})
    write({"mine/agent.py": "import ledger\ngo = lambda: ledger"})
    files = ("tools.py", "checks.py", "../common/checks.py")
    for name in ("one", "two"):
        write({f"{name}/ledger.py": f"NAME = {name!r}"})
        write({f"{name}/tools.py": "import ledger", f"{name}/checks.py": "import ledger, tools"})
        tools, near, far = read_suite(name, *files)
        assert name == tools.ledger.NAME
        assert tools.ledger is near.ledger is far.ledger is agent_in("mine", name, *files)()
        assert near.tools is tools


@pytest.mark.parametrize("top", ["", "import kit"])
def test_an_edit_of_a_helper_that_was_imported_late_is_seen(top):
    agent = f"{top}\ndef go():\n from kit import words\n return words.WORD"
    write({"mine/agent.py": agent, "mine/kit/__init__.py": ""})
    for word in ("old", "new"):
        write({"mine/kit/words.py": f"WORD = {word!r}"})
        os.utime("mine/kit/words.py", (0, 0))
        assert agent_in("mine")() == word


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
    restore_imports()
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


def test_two_tools_files_of_one_name_each_read_their_own_type_hints(cli):
    for name in ("a", "b"):
        hints = f"@dataclass\nclass Row:\n {name}: 'Kind'\nKind = str"
        head = "from dataclasses import dataclass\nfrom misstep import tool"
        write({f"{name}/tools.py": f"{head}\n{hints}\n@tool\ndef {name}(row: Row): pass"})
    write({"a/tools.py": Path("a/tools.py").read_text().replace("Kind = str", "Kind = int")})
    write({"suite.yaml": json.dumps({"tools": ["a/tools.py", "b/tools.py"], "tasks": []})})
    rows = [t["parameters"]["properties"]["row"] for t in cli("tools", ".", "--json").json["tools"]]
    assert [row["properties"] for row in rows] == [
        {"a": {"type": "integer"}},
        {"b": {"type": "string"}},
    ]


def test_a_process_that_the_second_version_spawns_gets_its_helper():
    agent = """import multiprocessing, prompts
def go():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(prompts.answer)"""
    for version in ("v1", "v2"):
        write({f"{version}/agent.py": agent})
        write({f"{version}/prompts.py": f"def answer(): return {version!r}"})
    assert [agent_in("v1"), agent_in("v2")][1]() == "v2"
