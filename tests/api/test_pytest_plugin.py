import os
import subprocess
import sys
from pathlib import Path

from support.contests import graded_suite
from support.model_server import Http


def pytest_run(*arguments):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "misstep", *map(str, arguments)]
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}  # the others are slow to load
    done = subprocess.run(command, capture_output=True, text=True, env=env, check=False)
    return done.returncode, done.stdout + done.stderr


def flags(server, model):
    suite, *_ = graded_suite(server, 4)
    url = f"--misstep-set=base-url={server.url}"
    return f"--misstep={suite}", f"--misstep-model=openai/{model}", url


def test_unasked_it_loads_nothing_and_adds_nothing():
    Path("test_own.py").write_text(
        "import sys\n"
        "def test_own():\n"
        "    loaded = {name for name in sys.modules if name.startswith(('misstep', 'msgspec'))}\n"
        "    assert loaded == {'misstep', 'misstep.pytest_plugin'}\n"
    )
    status, out = pytest_run()
    assert status == 0 and "1 passed" in out


def test_tasks_become_tests_and_only_the_selected_run(server):
    status, out = pytest_run(*flags(server, "p2"), "--misstep-trials=2", "-k", "not t0")
    assert status == 1 and "2 failed, 1 passed, 1 deselected" in out
    assert "FAILED bank::t2" in out and "2 of 2 failed; see them with: misstep show" in out
    assert len(server.requests) == 6


def test_a_setting_may_be_repeated(server):
    status, out = pytest_run(*flags(server, "p10"), *(f"--misstep-set=task=t{n}" for n in (1, 3)))
    assert status == 0 and "2 passed" in out


def test_under_xdist_each_task_runs_once(server):
    status, out = pytest_run(*flags(server, "p10"), "-p", "xdist", "-n", 2)
    assert (status, len(server.requests)) == (0, 4), out


def test_an_outage_is_an_error_and_no_failure(server):
    arguments = flags(server, "p10")
    server.respond = lambda _: Http(503, {"error": {"message": "busy"}})
    status, out = pytest_run(*arguments, "--misstep-set=retries=0")
    assert status == 1 and "4 errors" in out and "FAILED" not in out


def test_a_bad_suite_is_a_collection_error():
    status, out = pytest_run("--misstep=absent.yaml")
    assert status == 2 and "absent.yaml" in out and "Traceback" not in out


def test_two_suites_and_the_users_own_tests_each_get_their_own_helper():
    tools = "from misstep import tool\n@tool\ndef name():\n import words\n return words.NAME"
    Path("agent.py").write_text("async def go(ctx): return (await ctx.call('name', {})).text")
    for name in ("one", "two", "own"):
        Path(name).mkdir()
        Path(name, "words.py").write_text(f"NAME = {name!r}")
        Path(name, "tools.py").write_text(tools)
        tasks = f"[{{id: t, prompt: Go, expect: {{answer: {name}}}}}]"
        Path(name, "suite.yaml").write_text(f"tools: tools.py\ntasks: {tasks}")
    Path("own/test_it.py").write_text("def test_it():\n import words\n assert words.NAME == 'own'")
    status, out = pytest_run("--misstep=one", "--misstep=two", "--misstep-agent=python:agent.py:go")
    assert status == 0 and "3 passed" in out, out


def test_an_unclear_task_is_an_error_unless_it_passes_either_way():
    Path("conftest.py").write_text(
        f"import sys, pytest; sys.path.insert(0, {str(Path(__file__).parents[1])!r})\n"
        "from support.contests import doubting_suite\n"
        "doubting_suite(pytest.MonkeyPatch())\n"
    )
    asked = ("--misstep=bank", "--misstep-agent=reference")
    status, out = pytest_run(*asked)
    assert status == 1 and "1 passed, 1 error" in out
    assert "between 0.0% and 100.0%" in out and ".db --judge-model MODEL" in out
    assert "2 passed" in pytest_run(*asked, "--misstep-min-success=0")[1]
