"""The front end in headless Chromium, served and as an offline file."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlencode

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect
from support.bank import task
from support.browser import both_ways
from support.cli import Cli
from support.contests import episode as played
from support.contests import write_run
from support.model_server import call, completion
from support.viewing import LOOK, PAY, bank_tasks, play, viewing

from misstep.core.records import Attachment, Citation, Explanation, Message, Misstep, Note
from misstep.runner.runfile import RunFile


class CliOnAThread(Cli):
    """Playwright keeps an event loop running on this one."""

    def __call__(self, *arguments):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(super().__call__, *arguments).result()


@pytest.fixture
def cli(capsysbinary):
    return CliOnAThread(capsysbinary)


@pytest.fixture
def open_page(browser, cli):
    """Opens runs. A script error, a breach of the policy or a stray request fails the test."""
    problems = []
    with ExitStack() as stack:

        def opened(*paths, offline=False, at="", **options):
            if offline:
                assert cli("report", *paths, "--html", "page.html").status == 0
                url = Path("page.html").resolve().as_uri()
            else:
                url = stack.enter_context(viewing(*paths))
            page = stack.enter_context(browser.new_page(**options))
            page.on("pageerror", problems.append)
            page.on("console", lambda line: line.type == "error" and problems.append(line.text))
            page.on("request", lambda sent: sent.url.startswith(url) or problems.append(sent.url))
            page.goto(url + at)
            page.wait_for_selector(".page")
            return page

        yield opened
        assert problems == []


@pytest.fixture
def run(cli, server):
    return play(cli, server, bank_tasks())


def listed(page):
    return page.locator("a.row b")


@both_ways
def test_a_suites_tables_have_a_row_for_each_run(open_page, offline):
    runs = [
        write_run(name, [played("t", mark, tags={"level": "<b>C1</b>"})], suite="maze")
        for name, mark in (("good", "+"), ("bad", "-"))
    ]
    page = open_page(*runs, offline=offline)
    page.get_by_role("link", name="Tables").click()
    expect(page.locator("tbody tr")).to_have_text(
        ["<b>C1</b>openai/good100.0%20.7–100.0, n=1", "openai/bad0.0%0.0–79.3, n=1"]
    )
    expect(page.locator("section")).to_contain_text("Not measured: Recovery rate, Recovery cost")


@both_ways
def test_the_cause_is_two_clicks_from_the_overview(open_page, run, offline):
    page = open_page(run.path, offline=offline)
    success = run.summary["metrics"]["success"]
    headline = f"50.0%95% interval {success['low']:.1%} to {success['high']:.1%}, n=4"
    expect(page.locator(".tile").first).to_contain_text(headline)
    expect(page.locator(".finding").first).to_contain_text(run.summary["causes"][0]["remedy"])
    page.locator(".causes svg a", has_text="List the arguments failures").click()
    page.locator("a.row").click()
    expect(page.locator(".reason")).to_have_text(run.episodes[1]["misstep"]["reason"])
    expect(page.locator(".verdict")).to_contain_text("confirmed by replay")
    step = page.locator(".step.misstep")
    expect(step.locator(".call del").first).to_have_text("amount=11")
    expect(step.locator(".reference ins")).to_have_text("amount=10")
    expect(page.locator("[data-step='1'] .reference")).to_contain_text("matches")
    expect(page.locator("aside .changes")).to_contain_text("accounts.A1balance100→111")
    page.keyboard.press("e")
    page.get_by_text("idles").click()
    expect(page.locator(".absent .reference")).to_contain_text("never calleddeposit(")


def test_every_plot_and_fault_shows_and_fits_a_narrow_screen(open_page, cli, server):
    run = play(cli, server, bank_tasks(), "--trials", 2, "--faults", "P0,P1")
    page = open_page(run.path, viewport={"width": 375, "height": 700})
    plots = ["Causes", "pass^k", "Success by plan length", "The fault grid", "Simple against hard"]
    for label in [*plots, "Cost"]:
        expect(
            page.locator(f"svg[aria-label='{label}'] :is(rect, circle, a)").first
        ).to_be_visible()
    expect(page.locator(".scorecard .panel")).to_have_count(9)
    for words in ("error, once", "recovery cost", "fabricated"):
        expect(page.locator("svg[aria-label='The fault grid']")).to_contain_text(words)
    views = {
        "overview": ".plots svg",
        "episodes": "a.row",
        "episode?task=quick&faults=P1": ".fault",
    }
    for view, part in views.items():
        page.goto(f"{page.url.partition('#')[0]}#{view}")
        page.wait_for_selector(part)
        assert page.evaluate("() => document.documentElement.scrollWidth") == 375, view
    expect(page.locator(".fault")).to_contain_text("Injected fault: P1")


@both_ways
def test_filters_search_and_keys(open_page, run, offline):
    page = open_page(run.path, offline=offline, at="#episodes")
    page.get_by_label("Any outcome").select_option("failed")
    expect(listed(page)).to_have_text(["overpays", "idles"])
    page.get_by_label("Search").fill("ZLOTY")
    expect(listed(page)).to_have_text(["overpays"])
    page.reload()
    expect(listed(page)).to_have_text(["overpays"])
    page.get_by_label("Search").fill("")
    expect(listed(page)).to_have_count(2)
    for key in ("Escape", "j", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("h1")).to_contain_text("overpays")
    page.keyboard.press("m")
    expect(page.locator(".step.misstep")).to_be_focused()
    page.keyboard.press("j")
    expect(page.locator("h1")).to_contain_text("idles")
    page.keyboard.press("Escape")
    expect(listed(page)).to_have_text(["overpays", "idles"])


@both_ways
def test_marks_are_kept_and_exported_and_leave_the_run_alone(open_page, run, offline):
    before = Path(run.path).read_bytes()
    page = open_page(run.path, offline=offline, at="#episode?task=overpays")
    page.keyboard.press("w")
    page.get_by_label("Note on the diagnosis").fill("=1+1")
    page.locator(".interaction .right").click()
    while not offline and count_lines(f"{run.path}.marks.jsonl") < 3:
        page.wait_for_timeout(50)
    page.reload()
    expect(page.locator(".diagnosis .wrong")).to_have_attribute("aria-pressed", "true")
    with page.expect_download() as download:
        page.get_by_text("Export 2 marks").click()
    marks = [json.loads(line) for line in download.value.path().read_text().splitlines()]
    assert [(m["task"], m["subject"], m["mark"], m["note"]) for m in marks] == [
        ("overpays", "diagnosis", "wrong", "=1+1"),
        ("overpays", "interaction", "right", ""),
    ]
    assert marks[0]["misstep"] == run.episodes[1]["misstep"]
    assert Path(run.path).read_bytes() == before


def count_lines(name):
    return Path(name).read_text().count("\n") if Path(name).exists() else 0


@both_ways
def test_outside_text_stays_text(open_page, cli, server, offline):
    markup = '</script><img src=x onerror="document.title=1"><!-- &amp; #?&\'"'
    steps = [call(markup, **{markup: markup, "id": 2**63 - 1}), f"{markup}\x1b[31m\u202e"]
    tasks = [{**task(steps, markup, calls=[PAY]), "tags": {markup: markup, "__proto__": "x"}}]
    run = play(cli, server, [*tasks, {**task(["Hi."], says=["hi"]), "tags": {markup: "y"}}])
    with RunFile.writing(Path(run.path)) as file:
        episode = next(file.episodes())
        episode.events[0].attachments = (Attachment(markup, "image/svg+xml", b"<svg/>"),)
        file.save(episode)
    page = open_page(run.path, offline=offline)
    expect(page.locator(".estimates a").filter(has_text=markup)).to_have_count(1)
    assert page.locator("main img").count() == 0
    page.keyboard.press("e")
    listed(page).first.click()
    expect(page.locator("h1")).to_contain_text(markup)
    expect(page.locator(".message.agent > .text")).to_have_text(f"{markup}\\x1b[31m\\u202e")
    expect(page.locator(".event code.call")).to_contain_text(f"id={2**63 - 1}")
    assert page.locator("main img").count() == 0
    assert page.title().startswith(markup)


def test_the_policy_stops_markup_and_scripts(browser, cli, run):
    cli("report", run.path, "--html", "page.html")
    text = Path("page.html").read_text(encoding="utf-8")
    stray = "<script>window.ran = true</script></body>"
    Path("page.html").write_text(text.replace("</body>", stray), encoding="utf-8")
    with browser.new_page() as page:
        page.goto(Path("page.html").resolve().as_uri())
        page.wait_for_selector(".page")
        assert page.evaluate("() => window.ran") is None
        with pytest.raises(Exception, match="TrustedHTML"):
            page.evaluate("() => { document.body.innerHTML = '<b></b>' }")


@both_ways
def test_two_runs_side_by_side(open_page, cli, server, offline):
    tasks = [{"id": name, "prompt": name, "expect": {"says": ["yes"]}} for name in "abc"]
    paths = []
    for agreed in ("ab", "a"):
        server.respond = lambda request, agreed=agreed: completion(
            "Yes." if request.body["messages"][-1]["content"] in agreed else "No."
        )
        paths.append(play(cli, server, tasks).path)
    paths.append(play(cli, server, [{**tasks[0], "id": "z"}]).path)
    page = open_page(*paths, offline=offline, at="#compare")
    expect(page.locator(".tiles")).to_contain_text("−33.3 points")
    expect(listed(page)).to_have_text(["b"])
    listed(page).click()
    expect(page.locator(".pair .message.agent > .text")).to_have_text(["Yes.", "No."])
    page.keyboard.press("Escape")
    page.get_by_label("Candidate").select_option(paths[2])
    expect(page.locator("main .notice")).to_contain_text("cannot be paired")


def test_side_by_side_opens_the_trial_that_was_meant(open_page):
    page = open_page(write_run("a", "+-++"), write_run("b", "++--"), at="#compare")
    listed(page).click()
    expect(page.locator("h1")).to_have_text("t0 trial 2")
    expect(page.locator(".pair h2 .chip")).to_have_text(["passed", "failed"])
    page.goto(f"{page.url.partition('#')[0]}#episode?task=t0")
    page.get_by_text("Side by side").click()
    expect(page.locator(".pair h2 .chip")).to_have_text(["passed", "passed"])


def test_a_run_that_only_errored_says_why_and_gives_no_advice(open_page):
    page = open_page(write_run("a", [played("t", "!", error="the server is down")], missing=2))
    expect(page.locator("main .notice")).to_have_text(
        "Incomplete: 1 errored and 2 not run, of 3. The first error: the server is down"
    )
    expect(page.get_by_text("not measured")).to_have_count(0)


def test_a_live_run_is_followed(open_page, run):
    with RunFile.writing(Path(run.path)) as file:
        page = open_page(run.path)
        expect(page.locator(".tile .value").first).to_have_text("50.0%")
        passed = next(file.episodes())
        file.save(replace(passed, trial=1))
        expect(page.locator(".tile .value").first).to_have_text("60.0%")
        page.keyboard.press("e")
        expect(listed(page)).to_have_count(5)
        file.save(replace(passed, trial=2))
        expect(listed(page)).to_have_count(6)
    assert not Path(f"{run.path}-wal").exists()


def test_evidence_links_and_themes(open_page, cli, server):
    run = play(cli, server, [task([LOOK, "Done."], "a b/c", calls=[LOOK, PAY])])
    other = Misstep(0, "user", "interaction", "vague", "the request was vague")
    with RunFile.writing(Path(run.path)) as file:
        episode = next(file.episodes())
        episode.events += [Message(actor="user", text="Thanks.")] * 40
        episode.misstep = replace(
            episode.misstep,
            certainty="likely",
            proved=None,
            evidence=(Note(1, "it only looked"),),
            candidates=(other,),
            opinion=Note(2, "it stopped too soon"),
        )
        file.save(episode)
    at = f"#episode?{urlencode({'task': 'a b/c', 'step': 42})}"
    page = open_page(run.path, at=at, color_scheme="dark")
    expect(page.locator("[data-step='42']")).to_be_in_viewport()
    expect(page.locator("[data-step='1']")).to_contain_text("it only looked")
    said = "likely.*vague.*A judge's opinionstep 2: it stopped too soon"
    expect(page.locator(".verdict")).to_contain_text(re.compile(said))
    expect(page.locator("html")).to_have_css("background-color", "rgb(15, 18, 24)")
    page.keyboard.press("t")
    page.reload()
    expect(page.locator("html")).to_have_css("background-color", "rgb(245, 246, 248)")


def test_the_decision_and_its_effect_each_have_their_certainty(open_page, cli, server):
    run = play(cli, server, [task([LOOK, "Done."], "t", calls=[LOOK, PAY])])
    steps = {"event": 1, "effect": 2, "proved": 2, "certainty": "confirmed"}
    with RunFile.writing(Path(run.path)) as file:
        episode = next(file.episodes())
        words = {"quote": "<b>No need</b>", "why": "it misread the balance", "reason": "unpaid"}
        rule = Citation("instructions", "Always pay.", 7)
        words["explanation"] = Explanation("did not pay", "omitted", rule=rule)
        episode.misstep = replace(episode.misstep, **steps, **words, is_blame_opinion=True)
        file.save(episode)
    page = open_page(run.path, at="#episode?task=t")
    said = (
        "step 1.*as an opinionlikely, not confirmed<b>No need</b>Why.*misread the balance"
        "Its effect, at step 2confirmed by replayunpaidThe rule it citesline 7: Always pay."
    )
    expect(page.locator(".verdict")).to_contain_text(re.compile(said))
    expect(page.locator(".step.misstep")).to_have_count(2)
    expect(page.locator("[data-step='2']")).to_contain_text("Effect of step 1: unpaid")


def test_a_large_run_pages_and_fills_in(open_page, run):
    with RunFile.writing(Path(run.path)) as file:
        passed = next(file.episodes())
        for trial in range(1, 2997):
            file.save(replace(passed, trial=trial, events=[]))
    page = open_page(run.path)
    page.get_by_role("button", name="Work it out").click()
    expect(page.locator(".scorecard")).to_contain_text("Accuracy")
    page.keyboard.press("e")
    page.get_by_text("Next →").click()
    expect(page.locator(".pager")).to_contain_text("Page 2 of 60")
    expect(page.locator("a.row").first).to_contain_text("trial 50")


@both_ways
def test_unclear_episodes_are_bounded(open_page, offline):
    page = open_page(write_run("a", "+ ? ? ?"), write_run("b", "? ? ? ?"), offline=offline)
    expect(page.locator(".tile .value").first).to_have_text("25.0% to 100.0%")
    expect(page.locator(".notice code")).to_contain_text("a.db --judge-model MODEL")
    page.keyboard.press("c")
    expect(page.locator(".notice.unclear")).to_contain_text(["25.0% to 100", "0.0% to 100"])
    page.get_by_text("4 unclear episodes").click()
    listed(page).first.click()
    expect(page.locator(".checks .unclear .sign")).to_have_text("?")
    expect(page.locator(".marker.check")).to_have_count(0 if offline else 1)
    page.keyboard.press("o")
    expect(page.locator(".tile .value").first).to_have_text("0.0% to 100.0%")


def test_a_mark_settles_an_unclear_check_and_can_be_taken_back(open_page, cli):
    run = write_run("a", "+ ?")
    page = open_page(run, at="#episode?task=t1")
    for button, outcome in [("Pass", "passed"), ("Fail", "failed"), ("Fail", "unclear")]:
        page.get_by_role("button", name=button).click()
        expect(page.locator("h1 .chip")).to_have_text(outcome)
        assert cli.episodes(run)[1]["outcome"] == outcome.replace("unclear", "ungraded")
    page.get_by_role("button", name="Fail").click()
    expect(page.locator("h1 .chip")).to_have_text("failed")
    page.keyboard.press("o")
    expect(page.locator(".tile .value").first).to_have_text("50.0%")
