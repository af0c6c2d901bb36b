import re
import shutil
import threading
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from support.contests import episode, episodes, write_run

from misstep.reports.sections import ReportSection, as_markdown
from misstep.runner.runfile import RunFile

NASTY = "<script>x</script> ![a](http://h/i) `c` | *b* _i_ [red]r[/red] ]]> \x1b[2J\x00 =1+1\n# h"


@pytest.fixture
def runs():
    base = write_run("a", [episode(NASTY), *episodes("+ " * 9)])
    failed = [episode(NASTY, "-", reason=NASTY + "\uffff"), *episodes("- " * 9)]
    return base, write_run("b", failed, model=NASTY, user_model=NASTY)


def kinds(markdown):
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown)
    inline = [child for token in tokens for child in token.children or ()]
    return {token.type for token in inline}, "".join(token.content for token in inline)


def test_outside_text_stays_text_in_markdown(cli, runs):
    for command in (["report", runs[1], "--scorecard"], ["compare", *runs, "--gate"]):
        # A comparison puts in bold the name that opens a paragraph.
        out = re.sub(r"(?m)^\*\*(.*)\*\*(?=:| failed)", r"\1", cli(*command, "--markdown").out)
        types, text = kinds(out)
        assert types == {"text"}
        assert "<script>x</script> ![a](http:\u2060//h/i) `c` | *b* _i_" in text
        assert "<script" not in out and "\x1b" not in out


@pytest.mark.parametrize("text", ["- a", "1. a", "---", "+ a", "# a", "> a", "~~a~~", "&lt;", "\\"])
def test_markdown_shows_a_line_as_it_is(text):
    assert kinds(as_markdown([ReportSection("", [text])]))[1] == text


def test_markdown_mentions_nobody():
    assert "@team" not in as_markdown([ReportSection("ask @team", ["or @team"])])


def test_outside_text_stays_text_in_a_terminal(cli, runs):
    result = cli("compare", *runs, "--gate", "--profile", "automation")
    assert "[red]r[/red]" in result.out and "\x1b" not in result.out + result.err


def test_junit_of_a_run_tells_failures_from_errors(cli):
    played = [episode("a"), episode(NASTY, "-", reason=NASTY), episode("c", "!", error="down")]
    result = cli("report", write_run("a", played, missing=2), "--junit")
    root = ElementTree.fromstring(result.out)
    assert result.status == 3
    assert [root.get(key) for key in ("tests", "failures", "errors")] == ["4", "1", "2"]
    assert "<script>x</script>" in root.find(".//failure").get("message")
    assert [e.text for e in root.iter("error")] == ["down", "2 episodes never ran"]


def test_junit_of_a_comparison_fails_only_when_the_candidate_does(cli, runs):
    result = cli("compare", *runs, "--gate", "--junit")
    assert (result.status, ElementTree.fromstring(result.out).get("failures")) == (1, "12")
    result = cli(
        "compare",
        runs[0],
        write_run("c", [episode(NASTY), *episodes("- " + "+ " * 8)]),
        "--gate",
        "--junit",
    )
    root = ElementTree.fromstring(result.out)
    assert (result.status, root.get("failures"), root[0].get("skipped")) == (0, "0", "1")
    assert set(root.attrib) <= {"name", "time", "tests", "failures", "errors"}  # junit-10.xsd


def test_a_failed_floor_is_in_the_report(cli, runs):
    for form in ("--markdown", "--junit"):
        result = cli("report", runs[1], form, "--min-success", 0.5)
        assert result.status == 1 and "below the floor" in result.out


def test_one_format_at_a_time(cli, runs):
    assert "choose one" in cli.refused("report", runs[0], "--json", "--junit")


def test_a_run_that_ends_under_a_reader_is_whole_without_its_log():
    path = write_run("a", "+ + +")
    with RunFile.writing(path) as run:
        run.save(episode("t0", trial=1))
        reader = RunFile(path)
        rows = reader.rows()
        next(rows)
        run.save(episode("t0", trial=2))
        (finishing := threading.Timer(0.2, list, [rows])).start()
    finishing.join()
    with closing(reader), closing(RunFile(Path(shutil.copy(path, "copy.db")))) as copy:
        assert len(copy.outcomes()) == 5


def test_a_benchmark_names_its_metrics_that_are_no_rates(cli):
    metrics = {"gta.root_score": 0.5, "traject.satisfy": 0.5, "gta.other": 0.5, "mine.x": 0.5}
    out = cli("report", write_run("a", episodes("+ " * 20, metrics=metrics)), "--markdown").out
    rates = [name for name in metrics if f"| {name} | 50.0%" in out]
    assert rates == ["gta.other", "mine.x"] and out.count("| 0.50 |") == 2
