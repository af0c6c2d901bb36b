"""Several runs, restarts and marks, in headless Chromium."""

import json
import os
import re
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from support import contests
from support.browser import both_ways
from support.contests import episode, write_run
from support.viewing import document

from misstep.analysis.decision import ComparisonConfig, decide
from misstep.analysis.results import load_results
from misstep.cli.report import view
from misstep.core.records import Message
from misstep.reports.html.documents import named_runs
from misstep.reports.html.page import write_html
from misstep.reports.html.server import Viewer
from misstep.runner.marks import read_marks
from misstep.runner.runfile import RunHeader

EPISODE = "#episode?task=t0"


class Desk:
    """One browser's tabs, and a viewer that can be stopped and started again on its port."""

    def __init__(self, context):
        self.context, self.serving, self.port = context, ExitStack(), 0

    def start(self, *paths, offline=False):
        self.stop()
        if offline:
            write_html(paths, Path("page.html"))
            self.url = Path("page.html").resolve().as_uri()
        else:
            self.url = self.serving.enter_context(Viewer(named_runs(paths), self.port)).url
            self.port = urlsplit(self.url).port

    def stop(self):
        self.serving.close()

    def tab(self, at, is_new=False):
        page = self.context.new_page() if is_new else self.context.pages[0]
        page.goto("about:blank")  # or a change of the fragment would load nothing
        page.goto(self.url + at)
        page.wait_for_selector(".page")
        return page


@pytest.fixture(scope="module")
def context(browser):
    options = {"permissions": ["clipboard-read", "clipboard-write"], "reduced_motion": "reduce"}
    with browser.new_context(viewport={"width": 700, "height": 500}, **options) as context:
        context.new_page()
        yield context


@pytest.fixture
def desk(context):
    """The first tab is kept for the next test, since a new one takes a process of its own."""
    desk, errors = Desk(context), []

    def keep(error):
        errors.append(error.error)

    context.on("weberror", keep)
    with desk.serving:
        yield desk
        first, *others = context.pages
        for page in others:
            page.close()
        first.evaluate("() => localStorage.clear()")
        first.goto("about:blank")
    context.remove_listener("weberror", keep)
    assert errors == []


def rows_of(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title)).locator("tbody tr")


def exported(page):
    with page.expect_download() as download:
        page.get_by_role("button", name=re.compile("^Export")).click()
    return [json.loads(line) for line in download.value.path().read_text().splitlines()]


def said(marks):
    return [(mark["run"], mark["subject"], mark["mark"], mark["note"]) for mark in marks]


def note(page):
    return page.get_by_label("Note on the diagnosis")


def pressed(page):
    return page.locator(".marker [aria-pressed=true]")


@both_ways
def test_three_runs_have_the_verdicts_and_standings_of_compare(desk, offline):
    paths = [write_run(n, "+ " * k + "- " * (20 - k)) for n, k in (("a", 5), ("b", 11), ("c", 6))]
    results = [load_results(path) for path in paths]
    alone, (b, c) = (decide(r, ComparisonConfig()).candidates for r in (results[:2], results))
    assert (alone[0].verdict, b.verdict) == ("better", "undecided")
    desk.start(*paths, write_run("other", [episode("z")]), offline=offline)
    page = desk.tab("#compare")
    expect(page.locator(".tile").first).to_contain_text(f"Undecided20 shared tasks, p = {b.p:.3f}")
    expect(rows_of(page, "Verdicts")).to_have_text(
        [re.compile(rf"{each.run}.*{each.p:.3f}.*undecided") for each in (b, c)]
    )
    expect(page.locator("main")).to_contain_text("cannot be paired with the base: other.db")
    expect(rows_of(page, "Standings").locator("b")).to_have_text(["55.0%", "30.0%", "25.0%"])


def test_bare_view_holds_each_run_against_the_one_before_it(desk, monkeypatch):
    Path("runs").mkdir()
    history = [
        ("old", "- -", "bank"),
        ("mid", "+ -", "bank"),
        ("x", "+", "x"),
        ("new", "+ +", "bank"),
    ]
    for day, (name, marks, suite) in enumerate(history, 1):
        created = f"2026-01-0{day}T00:00:00+00:00"
        monkeypatch.setattr(
            contests, "RunHeader", lambda at=created, **more: RunHeader(created=at, **more)
        )
        path = write_run(f"runs/{name}", marks, suite=suite)
        os.utime(path, (0, 1000 - day))  # as a copy may leave them

    def browse(viewer):
        desk.url = viewer.url
        page = desk.tab("#episodes")
        expect(page.get_by_label("Run")).to_have_value("new.db")
        for shown, base, candidate in [("new", "mid", "new"), ("old", "old", "mid")]:
            page.get_by_label("Run").select_option(f"{shown}.db")
            expect(page).to_have_title(re.compile(f"{shown}.db"))
            page.get_by_role("link", name="Compare").click()
            expect(page).to_have_title(re.compile(f"{candidate}.db against {base}.db"))
            expect(page.locator(".tiles")).to_contain_text("+50.0 points")
            page.get_by_role("link", name="Episodes").click()

    monkeypatch.setattr(Viewer, "wait", browse)
    view(port=0, browser=False)


def test_a_copied_link_has_the_step_and_filters_and_outlives_a_restart(desk):
    talk = [Message(actor="user", text="Hello.")] * 40
    first, second = write_run("a", [episode("t0", "-", events=talk)]), write_run("b", "+")
    desk.port = None
    desk.start(first, second)
    page = desk.tab(f"{EPISODE}&outcome=failed")
    page.locator("[data-step='35'] a").first.click()
    expect(page.locator("[data-step='35']")).to_be_focused()
    page.get_by_text("Copy link").click()
    expect(page.get_by_text("Copied")).to_be_visible()
    link = page.evaluate("() => navigator.clipboard.readText()")
    desk.port = None
    desk.start(second, first)
    page = desk.tab(link.removeprefix(desk.url))
    expect(page.locator("[data-step='35']")).to_be_in_viewport()
    page.keyboard.press("m")
    expect(page).to_have_url(re.compile(r"outcome=failed&step=0"))


def test_an_open_tab_keeps_its_run_when_the_files_change_places(desk):
    for folder in "ab":
        Path(folder).mkdir()
    first, second = write_run("a/run", "- -", model="m"), write_run("b/run", "+ +", model="m")
    desk.start(first, second)
    page = desk.tab(EPISODE)
    desk.start(second, first)
    page.keyboard.press("w")
    page.keyboard.press("j")
    expect(page.locator("h1")).to_have_text("t1 failed")
    assert said(exported(page)) == [("a/run.db", "diagnosis", "wrong", "")]
    assert (len(read_marks(first)), read_marks(second)) == (1, [])
    page.reload()
    expect(page.locator("h1")).to_have_text("t1 failed")
    desk.start(second)
    expect(page.locator("main")).to_contain_text("not given a run named a/run.db")


@both_ways
def test_a_note_outlives_a_reload_and_another_tabs_mark(desk, offline):
    desk.start(write_run("a", "-"), offline=offline)
    one, two = desk.tab(EPISODE), desk.tab(EPISODE, is_new=True)
    note(one).press_sequentially("why")
    one.reload()
    expect(note(one)).to_have_value("why")
    two.keyboard.press("w")
    one.locator(".interaction .right").click()
    for page in (one, two):
        expect(pressed(page)).to_have_text(["✗ Wrong", "✓ Right"])
        assert sorted(said(exported(page))) == [
            ("a.db", "diagnosis", "wrong", "why"),
            ("a.db", "interaction", "right", ""),
        ]


def test_a_verdict_keeps_a_note_that_the_page_has_not_seen(desk):
    desk.start(run := write_run("a", "-"))
    page = desk.tab(EPISODE)
    mark = {"task": "t0", "faults": "P0", "trial": 0, "subject": "diagnosis", "mark": None}
    mark["run_id"] = document(desk.url, "catalogue")["runs"][0]["id"]
    document(desk.url, "mark", mark={**mark, "note": "from another browser"})
    page.keyboard.press("r")
    assert said(exported(page)) == [("a.db", "diagnosis", "right", "from another browser")]
    assert read_marks(run)[-1].note == "from another browser"


def test_marks_made_while_the_viewer_is_stopped_wait_under_a_warning(desk):
    desk.start(run := write_run("a", "-"))
    page = desk.tab(EPISODE)
    desk.stop()
    page.keyboard.press("w")
    note(page).fill("late")
    expect(page.locator(".unsaved")).to_contain_text("1 mark on a.db not saved yet")
    desk.start(write_run("b", "-"))
    page = desk.tab(EPISODE)
    expect(page.locator(".unsaved")).to_be_visible()
    expect(pressed(page)).to_have_count(0)
    assert said(exported(page)) == [("a.db", "diagnosis", "wrong", "late")]
    desk.start(run)
    expect(page.locator(".unsaved")).to_be_hidden()
    assert (read_marks(run)[-1].mark, read_marks(run)[-1].note) == ("wrong", "late")


def test_marks_keep_to_their_run_when_a_new_one_takes_its_name(desk):
    desk.start(run := write_run("a", "-"))
    page = desk.tab(EPISODE)
    run.unlink()
    page.keyboard.press("w")
    write_run("a", "-", model="openai/newer")
    expect(page.locator(".warning")).to_contain_text("a.db now holds a new run")
    expect(pressed(page)).to_have_count(0)
    page.keyboard.press("r")
    page.reload()
    expect(pressed(page)).to_have_text(["✓ Right"])
    found = [(mark["mark"], mark.get("replaced")) for mark in exported(page)]
    assert found == [("wrong", True), ("right", None)]


def test_an_offline_page_opens_earlier_marks_and_warns_if_it_cannot_store_more(desk):
    twins = [write_run(name, "-", model="m") for name in "ab"]  # they have one id
    desk.start(*twins, offline=True)
    page = desk.tab(EPISODE)
    run_id = named_runs(twins)[0].identity()
    earlier = {"run_id": run_id, "task": "t0", "faults": "P0", "trial": 0, "subject": "diagnosis"}
    stored = [f"misstep:marks:{run_id}", json.dumps([{**earlier, "mark": "right", "note": "old"}])]
    page.evaluate("([key, marks]) => localStorage.setItem(key, marks)", stored)
    page.reload()
    expect(note(page)).to_have_value("old")
    page.keyboard.press("w")
    assert said(exported(page)) == [
        ("a.db", "diagnosis", "wrong", "old"),
        ("b.db", "diagnosis", "right", "old"),
    ]
    page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('full') } }")
    note(page).fill("new")
    expect(page.locator(".unsaved")).to_contain_text("will not store")
    assert exported(page)[0]["note"] == "new"
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_text("Discard").click()
    expect(note(page)).to_have_value("old")


def test_side_by_side_keeps_the_base_that_was_chosen(desk):
    desk.start(write_run("a", "+"), write_run("b", "+"), write_run("c", "-"))
    page = desk.tab("#compare?run=c.db")
    page.get_by_label("Base").select_option("b.db")
    expect(page).to_have_title(re.compile("c.db against b.db"))
    page.keyboard.press("e")
    expect(page).to_have_url(re.compile("#episodes"))
    page.get_by_role("link", name=re.compile("^t0|failed t0")).click()
    for _ in range(2):  # from the candidate's episode, and then from the base's
        page.get_by_role("link", name="Side by side").click()
        expect(page.locator(".pair h2 > a")).to_have_text(["b.db", "c.db"])
        page.locator(".pair h2 > a").first.click()
