"""How each report gives a misstep's two steps, and what it claims for each."""

import csv
import io
from contextlib import closing
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace
from rich.console import Console
from support.contests import episode, write_run

from misstep.analysis.summary import summarize
from misstep.core.records import (
    Call,
    Citation,
    Explanation,
    Message,
    Misstep,
    Note,
    ReaderExchange,
    ReaderLog,
)
from misstep.diagnosis.explanation import WhyQuestion
from misstep.reports.summary import brief_view
from misstep.runner.runfile import RunFile

EVENTS = [
    Message(actor="user", text="Cancel it."),
    Message(actor="agent", text="It is within 24 hours. Shall I?"),
    Message(actor="user", text="Yes."),
    Call(actor="agent", tool="cancel", args={}, result="done", error=None),
]
FOUND = Misstep(
    1,
    "agent",
    "planning",
    "unwanted_write",
    "cancel was not called for",
    certainty="confirmed",
    proof="without it, the episode passes",
    effect=3,
    proved=3,
    quote="It is within 24 hours.",
    why="it was 29 hours",
)
LINES = [
    "Likely decision, step 1: “It is within 24 hours.”",
    "Why, in a model's reading: it was 29 hours",
    "Confirmed effect, step 3: cancel was not called for",
]
REPORTS = [("show", "t"), ("report",), ("report", "--markdown"), ("report", "--junit")]


def run_with(**fields):
    failed = episode("t", "-", events=EVENTS)
    failed.misstep = replace(FOUND, **fields)
    return write_run("a", [failed])


def printed(cli, report, **fields):
    command, *flags = report
    return " ".join(cli(command, run_with(**fields), *flags).out.replace("│", "").split())


@pytest.mark.parametrize("report", REPORTS)
def test_both_steps_are_given_and_only_the_proved_one_is_confirmed(cli, report):
    text = printed(cli, report)
    assert [line for line in LINES if line not in text] == []


def test_show_marks_both_steps_and_says_how_far_the_proof_reaches(cli):
    text = printed(cli, REPORTS[0], detours=(Note(2, "it was asked twice"),))
    assert "✗ 1 agent" in text and "✗ 3 agent" in text and "✗ 2" not in text
    assert "Proof, for step 3 only: without it" in text
    assert "Detour, not blamed: it was asked twice" in text


def test_show_gives_what_the_reader_cited(cli):
    rule, fact = (
        Citation("instructions", "within 24 hrs", 7),
        Citation("transcript", "Yes", event=2),
    )
    explanation = Explanation("cancelled late", "unwanted", "give the time", rule, (fact,))
    assert (
        "29 hours The rule that it cites, from line 7 of the instructions: “within 24 hrs” "
        "A fact that it cites, from step 2: “Yes” The fix that it suggests: give the time"
    ) in printed(cli, REPORTS[0], explanation=explanation)


def test_show_gives_the_readers_raw_reason_only_when_asked_for_all(cli):
    failed = episode("t", "-", events=EVENTS)
    exchange = ReaderExchange(WhyQuestion.subject, "Explain.", {}, {"analysis": "its working"})
    failed.misstep, failed.reader_log = FOUND, ReaderLog("openai/m", "", {"key": exchange})
    run = write_run("a", [failed])
    assert "its working" not in cli("show", run, "t").out
    assert "its working" in cli("show", run, "t", "--all").out


def test_a_proved_decision_does_not_confirm_its_effect(cli):
    text = printed(cli, REPORTS[0], proved=1, quote="")
    assert "Confirmed decision, step 1: “It is within 24 hours. Shall I?”" in text
    assert "Likely effect, step 3" in text


def test_the_short_list_gives_each_step_its_certainty():
    console = Console(width=200, record=True)
    with closing(RunFile(run_with())) as run:
        console.print(brief_view(summarize(run), run, ""))
    text = console.export_text()
    assert "step 1: “It is within 24 hours.” (likely)" in text
    assert "step 3: cancel was not called for (confirmed)" in text


@pytest.mark.parametrize("report", REPORTS)
def test_an_earlier_releases_confirmation_is_only_likely(cli, report):
    text = printed(cli, report, event=3, effect=None, proved=None, quote="", why="")
    assert "Likely cause, step 3: cancel was not called for" in text
    assert "Confirmed" not in text and "Proof" not in text


@pytest.mark.parametrize("report", REPORTS)
def test_blame_that_is_read_from_words_is_marked(cli, report):
    assert "user, as an opinion" in printed(cli, report, blame="user", is_blame_opinion=True)


@pytest.mark.parametrize("report", REPORTS)
def test_the_end_of_a_long_reason_is_kept(cli, report):
    text = printed(cli, report, reason="it was given " + "x " * 900 + "; the task needs 7")
    assert "step 3: it was given x" in text and "; the task needs 7" in text


def test_junit_keeps_the_reason_as_its_message(cli):
    failure = ElementTree.fromstring(cli("report", run_with(), "--junit").out).find(".//failure")
    assert failure.get("message") == "planning: cancel was not called for"
    assert failure.text.splitlines() == LINES


def test_csv_has_both_steps_and_keeps_words_as_text(cli):
    out = cli("export", run_with(quote="=1+1"), "--format", "csv").out
    [row] = csv.DictReader(io.StringIO(out))
    cells = [row[f"misstep.{name}"] for name in ("event", "effect", "proved", "quote", "why")]
    assert cells == ["1", "3", "3", "'=1+1", "it was 29 hours"]


def test_an_earlier_releases_blame_on_the_user_is_an_opinion(cli):
    run = run_with(effect=None, proved=None, blame="user")
    [row] = csv.DictReader(io.StringIO(cli("export", run, "--format", "csv").out))
    assert row["misstep.is_blame_opinion"] == "True"
    assert "user, as an opinion" in cli("show", run, "t").out
