"""The manual's examples run, or at least parse, and its links lead somewhere."""

import ast
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from http.server import ThreadingHTTPServer
from itertools import dropwhile, takewhile
from pathlib import Path
from threading import Thread

import pytest
from support.bank import task, write_suite
from support.model_server import call, completion, turn_of

from misstep.cli import build_app
from misstep.files.documents import parse_yaml

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def blocks(page, language):
    found = FENCE.findall((ROOT / "docs" / page).read_text(encoding="utf-8"))
    return [code for kind, code in found if kind == language]


def commands(page):
    for code in blocks(page, "sh"):
        for line in code.replace("\\\n", " ").splitlines():
            if line.startswith("misstep "):
                words = shlex.split(line, comments=True)[1:]
                yield words[: next((n for n, w in enumerate(words) if w in (">", "|", "&")), None)]


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


@every_page
def test_every_example_parses(page):
    for code in blocks(page, "python"):
        compile(code, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    for code in blocks(page, "yaml"):
        assert parse_yaml(code, page)
    for words in commands(page):
        command, _, _ = build_app().parse_args(words, exit_on_error=False, print_error=False)
        assert command.__name__ == words[0]


@every_page
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


def test_the_architecture_names_real_files_and_tables():
    text, source = prose(ROOT / "docs" / "architecture.md"), ROOT / "src" / "misstep"
    for path in re.findall(r"`(\w+/[\w/.]*)`", text):
        assert (source / path).exists() or (ROOT / path).exists(), path
    for name, path in re.findall(r"`(\w+)` in `(\w+/[\w/]+\.py)`", text):
        assert re.search(rf"^(def )?{name}\b", (source / path).read_text("utf-8"), re.MULTILINE)


def test_the_readme_leads_to_every_page():
    assert [
        p for p in PAGES[1:] if f"({p.relative_to(ROOT).as_posix()})" not in prose(PAGES[0])
    ] == []


def librarian(request):
    """Stands in for the tutorial's model."""
    if "Walden" in request.body["messages"][1]["content"]:
        steps = [call("find_book", title="Walden"), "Noor has it."]
    else:
        steps = [
            call("find_book", title="Emma"),
            call("lend_book", book_id="B1", member="Jo"),
            "Lent.",
        ]
    return completion(steps[min(turn_of(request), len(steps) - 1)], turn_of(request))


def tutorial_files():
    codes = blocks("tutorial.md", "python") + blocks("tutorial.md", "yaml")
    return dict(code.removeprefix("# ").split("\n", 1) for code in codes)


@pytest.fixture
def box_office(cli, monkeypatch):
    """The example in the working folder, set up as the tutorial says but for the port."""
    shutil.copytree(ROOT / "examples" / "box_office", ".", dirs_exist_ok=True)
    subprocess.run([sys.executable, "seed.py", "box_office.db"], check=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), runpy.run_path("stand_in.py")["Handler"]) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("BOX_OFFICE_DB", "box_office.db")
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "unused")
        yield
        server.shutdown()


def test_the_tutorial_on_an_application(cli, box_office):
    for name in ("evals/agent.py", "evals/suite.yaml"):
        assert Path(name).read_text() == tutorial_files()[name]
    steps = list(takewhile(lambda words: "suite.yaml" not in words, commands("tutorial.md")))
    original, printed = Path("box_office.db").read_bytes(), ""
    outputs, prompt = blocks("tutorial.md", "text"), Path("prompt.txt")
    fix = outputs.pop(-2)
    for words in steps:
        if words[0] == "verify":
            prompt.write_text(prompt.read_text() + fix)
        result = cli(*words)
        assert result.status == 0, (words, result)
        printed += result.out
    for line in "".join(outputs).splitlines():
        assert "".join(line.split()) in "".join(printed.split())
    assert Path("box_office.db").read_bytes() == original

    prompt.write_text(re.sub(".*sold out.*", "", prompt.read_text()))
    lost = cli.run("evals", "--task", "book", "--faults", "lost-reply", "--model", "openai/NAME")
    assert lost.outcomes == ["passed"]
    Path("change.db").unlink()
    assert [cli(*words).status for words in steps[-2:]] == [0, 1]


def test_a_tool_that_now_writes_something_else_does_not_pass_the_gate(cli, box_office):
    def run_after(old, new):
        code = Path("box_office.py")
        assert old in code.read_text()
        code.write_text(code.read_text().replace(old, new))
        ran = cli.run("evals", "--task", "book")
        assert ran.outcomes == ["passed"]
        return ran.path

    cli("report", run_after("\n", "\n"), "--save-baseline", "base.json")
    assert "cy@example.com" not in Path("base.json").read_text()
    assert cli("compare", "base.json", run_after("\nclass ", "\n\nclass "), "--gate").status == 0
    broken = run_after("VALUES (?, ?, ?)", "VALUES (?, ?, ? + 1)")
    result = cli("compare", "base.json", broken, "--gate")
    assert result.status == 3
    assert "book_seats now changes bookings.seats otherwise" in result.out
    assert cli("compare", "base.json", broken, "--gate", "--keep-changed").status == 0


def test_the_tutorial_on_python_tools(cli, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.respond = librarian
    for name in ("tools.py", "suite.yaml"):
        Path(name).write_text(tutorial_files()[name])
    for words in dropwhile(lambda words: "suite.yaml" not in words, commands("tutorial.md")):
        result = cli(*words)
        assert result.status == 0, (words, result)
    assert {episode["outcome"] for episode in cli.episodes("main.db")} == {"passed"}


def test_the_environment_example():
    (code,) = blocks("reference/traces.md", "python")
    names = {}
    exec(code, names)
    assert names["step"].reward == 1


def test_the_guide_to_own_tools(cli):
    page = "guides/own-tools.md"
    (tool, agent), (init, *steps) = blocks(page, "python"), commands(page)
    Path("agent.py").write_text(agent)
    cli(*init)
    printed = "".join(cli(*words).out for words in steps)
    for line in "".join(blocks(page, "text")).splitlines():
        assert "".join(line.split()) in "".join(printed.split())

    rename = {"tool": "rename_ticket", "args": {"ticket_id": "T1", "title": "VPN"}}
    suite = write_suite(
        [task([], calls=[rename], state={"tickets.T1.title": "VPN"})],
        tools=Path("evals/tools.py").read_text() + tool,
        state={"tickets": {"T1": {"title": "?"}}},
    )
    assert cli.run(suite, "--agent", "reference").outcomes == ["passed"]
