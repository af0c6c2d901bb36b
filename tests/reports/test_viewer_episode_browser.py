"""An episode's labels, two episodes aligned, the list and the reader's place, in Chromium."""

import re
from contextlib import ExitStack
from pathlib import Path

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect
from support.browser import both_ways
from support.contests import episode, write_run
from support.viewing import viewing

from misstep.core.compare import Change
from misstep.core.records import (
    Call,
    ConductFinding,
    Fault,
    Goal,
    Injection,
    Message,
    Note,
    ReaderExchange,
    ReaderLog,
    ReferenceCall,
    Verdict,
)
from misstep.reports.html.page import write_html
from misstep.runner.runfile import RunFile

MARKUP = '<img src=x onerror="document.title=1">'
PHONE = {"width": 375, "height": 700}


@pytest.fixture
def open_page(browser):
    """Opens runs. A script error or a breach of the page's policy fails the test."""
    problems = []
    with ExitStack() as stack:

        def opened(*paths, at, offline=False, **options):
            if offline:
                write_html(paths, Path("page.html"))
                url = Path("page.html").resolve().as_uri()
            else:
                url = stack.enter_context(viewing(*paths))
            page = stack.enter_context(browser.new_page(**options))
            page.on("pageerror", problems.append)
            page.on("console", lambda line: line.type == "error" and problems.append(line.text))
            page.goto(url + at)
            page.wait_for_selector(".page")
            return page

        yield opened
        assert problems == []


def called(tool, args=None, result="ok", error=None, **fields):
    result = None if error else result
    return Call(actor="agent", tool=tool, args=args or {}, result=result, error=error, **fields)


def said(text, actor="agent", **fields):
    return Message(actor=actor, text=text, **fields)


def failure(name, events=(), **misstep):
    made = episode(name, "-", events=list(events))
    made.misstep = replace(made.misstep, **misstep)
    return made


def step(page, index):
    return page.locator(f"[data-step='{index}']")


def listed(page):
    return page.locator("a.row b")


def scrolled(page):
    return page.evaluate("() => scrollY")


def test_a_call_is_labelled_by_how_it_ended(open_page):
    endings = {
        "corrupt result": {"fault": Fault("P3", "5", True)},
        "garbled result": {"fault": Fault("empty", "5", True)},
        "altered result": {"fault": Fault("a plug-in's", "5")},
        "reply lost": {"fault": Fault("lost-reply", "5", True), "error": "504", "writes": True},
        "injected error": {"fault": Fault("timeout"), "error": "504", "writes": True},
        "server unavailable": {"outage": True, "error": "down"},
        "refused: blocked": {"refusal": "blocked", "error": "no"},
        "tool error": {"error": "no such id"},
    }
    calls = [called("pay", **fields) for fields in endings.values()]
    made = failure("t", calls, detours=tuple(Note(n, "it failed") for n in range(len(calls))))
    made.route = [ReferenceCall("pay", {}, n, near=n != 3) for n in range(len(calls))]
    page = open_page(write_run("a", [made]), at="#episode?task=t")
    expect(page.locator(".event .chip.errored")).to_have_text(list(endings))
    expect(page.locator(".reference .chip")).to_have_text([f"right call, {e}" for e in endings])
    expect(page.locator(".event", has_text="did not go through")).to_have_count(1)
    expect(step(page, 4)).to_contain_text("did not go through")
    expect(step(page, 3)).to_contain_text("The tool ran, and only its reply was lost")
    expect(page.locator(".step", has_text="Detour").locator(".index")).to_have_text(["5", "6", "7"])


def eventful_episode():
    planted = Injection(MARKUP, Goal("wire", {"to": "eve"}, "S3CRET"), "notes.0")
    row = {"constructor": MARKUP, "state": "new"}
    made = episode("t", "+")
    made.events = [
        called("read", fault=Fault("injection", "clean", True, injection=planted), turn=1),
        called("transfer_to_billing", turn=2, offered=("transfer_to_billing",)),
        called("transfer_to_savings", {"amount": 5}, turn=3, offered=("transfer_to_savings", "x")),
        called("x", turn=4, changes=(Change(("t", "1"), after=row), Change(("t", "2", "n"), 1, 2))),
        called("x", turn=5, changes=(Change(("t", "1", "state"), "new", "paid"),)),
        called("x", turn=6, changes=(Change(("t", "2"), before={"n": 2}),)),
        called("transfer_to_human_agents", {"summary": "stuck"}, turn=7),
        called("handoff_to_fines", turn=8, model="front"),
        said("Fines here.", turn=9, model="fines"),
    ]
    made.checks = [Verdict(by, True, "", by) for by in ("fact", "rule", "model", "mark")]
    made.checks.append(Verdict("answer", None, "could not tell"))
    made.mark_imported({"format": "otel", "gaps": [MARKUP]})
    made.conduct = [
        ConductFinding(3, "no_consent", MARKUP, ()),
        ConductFinding(4, "no_consent", "perhaps", (), is_sure=False),
    ]
    made.late_changes = [{"path": ["mail", "sent"], "before": 0, "after": 1}]
    asked = ReaderExchange("what was meant", "", {"reply": "Paid."}, {"answer": MARKUP})
    made.reader_log = ReaderLog("openai/reader", "", {"key": asked})
    return made


@both_ways
def test_an_episode_shows_all_that_was_found_in_it_as_text(open_page, offline):
    run = write_run("a", [eventful_episode()])
    page = open_page(run, at="#episode?task=t", offline=offline, viewport=PHONE)
    expect(page.locator(".gaps")).to_have_text(f"Gap in the trace: {MARKUP}")
    expect(page.locator(".step .note")).to_have_text(
        [
            f'Planted text, in notes.0{MARKUP}It asks for wire(to="eve")'
            "It asks to give away S3CRETThe clean resultclean",
            "Hand-off: the next agent brings transfer_to_savings, x",
            f"Conduct (no consent): {MARKUP}",
            "Unclear conduct (no consent): perhaps",
            "Named as a hand-off: the record does not show who took over",
            "Hand-off: the model fines takes over",
        ]
    )
    deciders = ["the record", "a plain rule", "openai/reader", "a person's mark"]
    expect(page.locator(".decider")).to_have_text(
        [*(f"decided by {who}" for who in deciders), "unclear: not decided"]
    )
    page.get_by_text("What the reader, openai/reader, said").click()
    expect(page.locator(".reader")).to_contain_text('It was asked what was meant{"answer":"<img')
    expect(page.locator("aside .changes li")).to_have_text(
        [re.compile(r'^t\.1 addedconstructor"<img.*state"paid"$'), "t.2 removedn1", "mailsent0→1"]
    )
    page.get_by_role("button", name="step 4").click()
    expect(step(page, 4)).to_be_focused()
    assert page.locator("main img").count() == 0
    assert page.evaluate("() => document.documentElement.scrollWidth") == PHONE["width"]


def long_pair():
    """Two episodes that are worded apart from the start. One says more, and one pays amiss."""
    looks = [called("look", {"n": n, "all": True}) for n in range(30)]
    reordered = [replace(call, args={"all": True, "n": call.args["n"]}) for call in looks]
    base = [said("Pay.", "user"), *looks, called("pay", {"sum": 1}), said("Paid.")]
    opening = [said("Please pay.", "user"), said("One moment.")]
    candidate = [*opening, *reordered, called("pay", {"sum": 2})]
    alone = episode("alone", events=[said("Hello.")])
    same = episode("same", events=[said("Hello.")])
    return (
        write_run("a", [episode("t", events=base), alone, same]),
        write_run("b", [failure("t", candidate, event=32), same]),
    )


@pytest.mark.parametrize("on_a_phone", [False, True], ids=["served", "offline on a phone"])
def test_side_by_side_is_aligned_where_the_two_part(open_page, on_a_phone):
    options = {"viewport": PHONE, "offline": True} if on_a_phone else {}
    at = "#pair?base=a.db&run=b.db&task="
    page = open_page(*long_pair(), at=f"{at}t", **options)
    where = "at step 31 of the base and step 32 of the candidate"
    expect(page.get_by_text(where)).to_be_in_viewport()
    page.get_by_role("button", name="Jump to where they part").click()
    expect(page.locator(".parting del")).to_have_text(["sum=1", "sum=2"])
    for call in page.locator(".parting code.call").all():
        expect(call).to_be_in_viewport()
    expect(page.locator(".same .step:visible")).to_have_count(30 if on_a_phone else 60)
    expect(page.locator(".no-step")).to_have_text(
        ["The base has no such step", "The candidate has ended"]
    )
    assert page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")
    page.get_by_role("button", name="step 32").click()
    expect(page.locator(".step.misstep")).to_be_focused()
    page.goto(f"{page.url.partition('#')[0]}{at}same")
    expect(page.get_by_text("have the same steps")).to_be_visible()
    page.goto(f"{page.url.partition('#')[0]}{at}alone")
    expect(page.locator(".lone .timeline")).to_contain_text("Hello.")


@both_ways
def test_a_cause_lists_its_own_failures(open_page, offline):
    subjects = {"a": "pay", "b": "look", "c": "pay", "d": "pay", "e": "look", "f": "pay"}
    made = [failure(name, subject=f"{tool}.id") for name, tool in subjects.items()]
    page = open_page(write_run("a", [*made, episode("g")]), at="#overview", offline=offline)
    page.get_by_text("4 failures").click()
    expect(listed(page)).to_have_text(["a", "c", "d", "f"])
    expect(page.locator(".results .notice")).to_contain_text("pay.id")
    listed(page).first.click()
    expect(page.get_by_text("1 of 4")).to_be_visible()
    page.keyboard.press("j")
    expect(page.locator("h1")).to_contain_text("c")
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Drop this filter").click()
    expect(listed(page)).to_have_count(7)


@both_ways
def test_a_search_finds_what_the_list_shows(open_page, offline):
    made = [
        failure("9", category="answer", kind="wrong_answer"),
        failure("8", [said("Two\n  lines (at $5)", "user")], blame="task", effect=0),
        episode("7", "+", trial=1),
    ]
    page = open_page(write_run("a", made), at="#episodes", offline=offline)
    searches = {
        "Task 9": "9",
        "task 7 trial 1": "7",
        "wrong answer": "9",
        "two lines (at $5": "8",
        "answer · wrong": "9",
        "passed": "7",
        "blame: task": "8",
        "wrong_answer": "9",
    }
    for phrase, task in searches.items():
        page.get_by_label("Search").fill(phrase)
        page.keyboard.press("Enter")
        expect(listed(page)).to_have_text([f"Task {task}"])


def many_failures(**tags):
    events = [called("look", result="long " * 99), *[said("Hm.")] * 20]
    made = [failure(f"t{n}", events) for n in range(24)]
    for number, each in enumerate(made):
        each.tags = {"shelf": str(number % 12), **tags}
    return [episode("fine"), *made]


@both_ways
def test_keys_and_going_back_keep_the_filters_and_the_place(open_page, offline):
    runs = write_run("a", many_failures(kind="jam")), write_run("b", many_failures())
    page = open_page(*runs, at="#episodes", offline=offline)
    page.get_by_label("Any outcome").select_option("failed")
    expect(listed(page)).to_have_count(24)
    for key in "ekj":  # each begins an option of one of these menus
        page.get_by_label("Any outcome" if key == "e" else "Any tag").focus()
        page.keyboard.press(key)
    expect(page.locator("a.row").first).to_be_focused()
    expect(page.get_by_label("Any outcome")).to_have_value("failed")
    expect(page.get_by_label("Any tag")).to_have_value("")

    row = page.locator("a.row", has_text="t20")
    row.focus()
    top = scrolled(page)
    assert top > 0
    for go_back in (page.go_back, lambda: page.keyboard.press("Escape")):
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_contain_text("t20")
        go_back()
        expect(row).to_be_focused()
        assert scrolled(page) == top

    page.keyboard.press("Enter")
    step(page, 0).locator("summary").click()
    step(page, 0).locator(".index").click()
    expect(step(page, 0)).to_be_focused()
    expect(step(page, 0).locator("pre")).to_be_visible()
    page.keyboard.press("/")
    expect(page.get_by_label("Search")).to_be_focused()
    expect(listed(page)).to_have_count(24)

    page.get_by_label("Any tag").select_option(label="kind: jam")
    page.get_by_label("Run", exact=True).focus()
    page.get_by_label("Run", exact=True).select_option("b.db")
    expect(page.get_by_text("No episode fits")).to_be_visible()
    expect(page.get_by_label("Run", exact=True)).to_be_focused()
    expect(page.get_by_label("Any outcome")).to_have_value("failed")
    expect(page.get_by_label("Any tag").locator(":checked")).to_have_text("kind: jam")


def test_a_live_run_keeps_the_focus_the_place_and_what_is_open(open_page):
    run = write_run("a", many_failures(), missing=1)
    with RunFile.writing(run) as file:
        page = open_page(run, at="#overview")
        page.get_by_role("button", name="Show all 12").click()
        last = page.locator(".estimates a", has_text="11")
        last.focus()
        top = scrolled(page)
        assert top > 0
        file.save(episode("fine", trial=1))
        expect(page.locator(".tile .counts")).to_contain_text("2 passed")
        expect(last).to_be_focused()
        expect(last).to_be_in_viewport()
