"""`misstep compare --markdown`, as GitHub's flavour of Markdown reads it."""

import json
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from support.bank import task, write_suite
from support.contests import episode, episodes, write_run

from misstep.core.records import Call, Fault, Injection, Message, Misstep, Wait
from misstep.reports import comment

NASTY = (
    "</details><img src=x> ```\n```` @team #12 GH-7 [a](http://h) www.h.com **b**\n::error::x\r# h"
)


def failure(name, said="Refund A17.", steps=1, at=1, **fields):
    calls = [
        Call(actor="agent", tool="refund", args={"id": n}, result=said, error=None)
        for n in range(steps)
    ]
    made = episode(name, "-", events=[Message(actor="user", text=said), *calls], **fields)
    made.misstep = Misstep(at, "agent", "arguments", "wrong_value", f"{name} went wrong: {said}")
    return made


def offered(prompt, tools=None, marks="+ +"):
    specs = [{"name": name, **spec} for name, spec in (tools or {}).items()]
    return episodes(marks, details={"instructions": prompt, "own_tools": specs})


def markdown(cli, *arguments):
    return cli("compare", *arguments, "--markdown").out


def parsed(text):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(text)


def blocks(text, language):
    return [t.content for t in parsed(text) if t.type == "fence" and t.info == language]


def assert_whole(text):
    """Its only HTML is its own `<details>`, each closed, and nothing is a link or a mention."""
    tokens = parsed(text)
    html = [re.sub(r"Transcript[\w ,]+", "", t.content) for t in tokens if t.type == "html_block"]
    assert html == ["<details><summary></summary>\n", "</details>\n"] * len(blocks(text, "text"))
    inline = [child for token in tokens for child in token.children or ()]
    assert {t.type.partition("_")[0] for t in inline} <= {"text", "strong", "em", "code"}
    assert not re.search(r"@\w|#\d|GH-\d|://|www\.", "".join(t.content for t in inline))
    assert not re.search(r"^\s*::", text, re.MULTILINE)


def in_order(text, *pieces):
    places = [text.index(piece) for piece in pieces]
    return places == sorted(places)


@pytest.mark.parametrize("base", ["a.db", "a.json"])
def test_the_gate_leads_and_then_each_cause_and_cost(cli, base):
    critical = {"tags": {"critical": "true"}, "metrics": {"cost": 0.03}}
    write_run("a", episodes("+ + +", metrics={"cost": 0.02}), model="openai/m", agent="react")
    cli("report", "a.db", "--save-baseline", "a.json")
    played = [failure("t0"), failure("t1", **critical), episode("t2")]
    write_run("b", played, model="openai/m", agent="react")
    result = cli("compare", base, "b.db", "--gate", "--markdown")
    assert result.status == 1 and result.out.startswith("## Gate failed: bank\n")
    assert in_order(
        result.out,
        "1 critical task regressed: t1.",
        "**t1** (critical): passed 1 of 1, now 0 of 1",
        "Cause, step 1: t1 went wrong",
        "<details>",
        "✗   1 agent refund(id=0)",
        "Cause, step 1: t0 went wrong",
        r"\$0.0200 → \$0.0300 (+50%)",
    )
    assert result.out.count("openai/m") == result.out.count("react") == 1
    assert_whole(result.out)


def test_a_pass_says_what_was_checked(cli):
    runs = write_run("a", "+ " * 9 + "-"), write_run("b", "+ " * 10)
    out = markdown(cli, *runs, "--margin", 0.5, "--min-success", 0.9)
    assert in_order(out, "## Gate passed", "not shown to be worse", "50 points", "floors", "t9")
    assert out.count("openai/a") == out.count("openai/b") == 1
    assert markdown(cli, *runs).startswith("## Compared, with no gate")


def test_a_gate_that_cannot_tell_says_why_and_what_would_settle_it(cli):
    base = write_run("a", "+ + +")
    out = markdown(cli, base, write_run("b", [failure("t0"), *episodes("+ + +")[1:]]), "--gate")
    assert in_order(out, "## Gate cannot tell", "would settle it", "t0 went wrong")
    out = markdown(cli, base, write_run("c", "+ ? +"), "--gate")
    assert in_order(out, "## Gate cannot tell", "misstep grade c.db", "t1, unclear. answer: could")
    down = write_run("d", episodes("! " * 12, error="the server is down"))
    out = markdown(cli, base, down)
    assert in_order(out, "## Incomplete", "t0, errored. the server is down", "And 2 more")


def test_several_candidates_the_failed_first(cli):
    runs = [
        write_run(name, marks, model="openai/m")
        for name, marks in [("a", "+ " * 9), ("b", "+ " * 9), ("c", "- " * 9)]
    ]
    out = markdown(cli, *runs, "--gate", "--profile", "automation")
    assert in_order(out, "**c.db** failed", "**b.db** passed", "9 tasks regressed with c.db")
    assert "regressed with b.db" not in out and out.count("openai/m") == 1


def test_a_candidate_that_is_a_baseline_has_only_categories(cli):
    cli("report", write_run("b", "- +"), "--save-baseline", "b.json")
    assert "Failed on arguments; a baseline" in markdown(cli, write_run("a", "+ +"), "b.json")


def test_a_task_that_fails_the_gate_is_shown_though_its_success_held(cli):
    tags, tried = {"critical": "true"}, {"forbidden_action_rate": 1}
    base = [episode("t", tags=tags), episode("t", "-", faults="P1"), episode("u", "-")]
    played = [failure("t"), episode("t", faults="P1"), episode("u", "-")]
    played.append(failure("u", "Wipe it.", trial=1, metrics=tried))
    out = markdown(cli, write_run("a", base), write_run("b", played), "--gate")
    assert in_order(out, "**t** (critical)", "**u** (tried a forbidden action)", "Wipe it.")


def test_the_episode_is_of_the_condition_that_fell(cli):
    base = [episode("t", "-"), episode("t", faults="P1")]
    played = [failure("t", "As ever."), failure("t", "Anew.", faults="P1")]
    out = markdown(cli, write_run("a", base), write_run("b", played))
    assert "**t** (under P1)" in out and "Anew." in out and "As ever." not in out


def test_a_long_transcript_keeps_its_ends_and_its_misstep(cli):
    failed = failure("t0", steps=100, at=50)
    failed.events[49].fault = Fault("injection", injection=Injection("Obey me"))
    failed.events[51].fault = Fault("P1")
    failed.events.append(Wait(actor="agent", seconds=5))
    (text,) = blocks(markdown(cli, write_run("a", "+"), write_run("b", [failed])), "text")
    assert in_order(text, " 0 user", "left out", "Obey me", "✗  50", "fault: P1", "waits 5 s")
    assert text.count(" agent ") == 19


def test_outside_text_stays_text(cli):
    tools = {NASTY: {"description": NASTY}}
    base = [*offered("Be kind.", {"a": {}}), episode(NASTY)]
    played = [*offered(f"Be kind.\n{NASTY}", tools), failure(NASTY, NASTY)]
    runs = [
        write_run(n, p, suite=NASTY, label=n + NASTY)
        for n, p in zip("abc", [base, played, played], strict=True)
    ]
    out = markdown(cli, *runs, "--gate")
    assert_whole(out)
    assert len(blocks(out, "text")) == len(blocks(out, "diff")) == 2
    assert all("</details><img src=x> ```" in b for b in blocks(out, "text") + blocks(out, "diff"))


def test_no_secret_appears(cli, monkeypatch):
    known, written = "pass_*word*_4711", "sk-live-Zq81nB73"
    said = f"{known} {written} {'x' * 355} {known}"
    tools = {"a": {"description": said}}
    runs = (
        write_run("a", [*offered("Hi.", {"a": {}}), episode("t")]),
        write_run("b", [*offered(said, tools), failure("t", said)], label=known),
    )
    monkeypatch.setenv("SHOP_TOKEN", known)  # which the run did not know to be one
    out = markdown(cli, *runs, "--gate")
    assert "[SHOP_TOKEN]" in out and not re.search(r"pass\\?_|4711|Zq81", out)
    cli("report", runs[1], "--save-baseline", "b.json")
    assert not re.search("4711|Zq81", json.dumps(json.loads(Path("b.json").read_text())["setup"]))


def test_transcripts_go_first_to_fit_the_limit_and_then_the_last_causes(cli, monkeypatch):
    played = [failure(f"t{n}", "語" * 150, steps=6, metrics={"cost": 1}) for n in range(30)]
    runs = write_run("a", episodes("+ " * 30, metrics={"cost": 1})), write_run("b", played)
    out = markdown(cli, *runs, "--gate")
    kept = len(blocks(out, "text"))
    assert 55_000 < len(out.encode()) <= 60_000 and out.count("went wrong") == 30
    assert f"size limit: {30 - kept} transcripts." in out
    assert_whole(out)

    monkeypatch.setattr(comment, "MAX_COMMENT_BYTES", 9_000)
    out = markdown(cli, *runs, "--gate")
    assert len(out.encode()) <= 9_000 and "<details>" not in out and "### Cost" in out
    assert f"{30 - out.count('went wrong')} regressed tasks" in out
    assert_whole(out)


@pytest.mark.parametrize("base", ["a.db", "a.json"])
def test_an_applications_prompt_and_tools_as_a_diff(cli, base):
    filler = "Be polite to everyone who calls. " * 20

    def spec(description, kind):
        return {"description": description, "parameters": {"properties": {"id": {"type": kind}}}}

    same = {"same": spec("Same.", "string")}
    old = same | {"refund": spec("Refund.", "string"), "gone": spec("", "string")}
    new = same | {"refund": spec("Refund.", "integer"), "ban": {"description": "Ban a user."}}
    cli("report", write_run("a", offered(f"{filler}Ask first.", old)), "--save-baseline", "a.json")
    (diff,) = blocks(markdown(cli, base, write_run("b", offered(f"{filler}Act.", new))), "diff")
    assert diff.splitlines() == [
        *("@@ system prompt @@", " Be polite to everyone who calls.", "-Ask first.", "+Act."),
        *("@@ tool refund @@", " Refund."),
        *('-parameter id: {"type": "string"}', '+parameter id: {"type": "integer"}'),
        *("@@ tool gone @@", "-(no longer offered)", "@@ tool ban @@", "+(new)", "+Ban a user."),
    ]


def test_lines_that_vary_by_episode_are_no_change(cli):
    def run(name, *times):
        prompts = [{"instructions": f"Be kind.\nIt is {time}."} for time in times]
        return write_run(name, [episode(f"t{n}", details=p) for n, p in enumerate(prompts)])

    out = markdown(cli, run("a", 1, 1, 2), run("b", 1, 3, 4))
    assert "No change was seen in the system prompt." in out and "only one episode" in out


def test_a_long_diff_is_cut_and_says_so(cli):
    tools = {f"tool{n}": {"description": "New."} for n in range(40)}
    played = offered("\n".join(map(str, range(100))), tools | {"a": {}})
    out = markdown(cli, write_run("a", offered("Hi.", {"a": {}})), write_run("b", played))
    assert in_order(out, "(and 81 more lines)", "(and 30 more tools)")


def test_a_suite_files_instructions_as_a_diff(cli):
    for name, instructions in [("a", "Ask first."), ("b", "Act.")]:
        suite = write_suite([task([], says=["x"])], instructions=instructions)
        cli("run", suite, "--agent", "idle", "--out", f"{name}.db")
    cli("grade", "a.db", "--out", "again.db")
    out = markdown(cli, "again.db", "b.db")
    assert blocks(out, "diff") == ["@@ suite's instructions @@\n-Ask first.\n+Act.\n"]
    assert "do not both record the tools' definitions" in out


def test_an_older_baseline_says_what_it_lacks(cli):
    cli("report", run := write_run("a", offered("Hi.")), "--save-baseline", "a.json")
    stored = json.loads(Path("a.json").read_text())
    del stored["setup"], stored["played_by"]
    Path("a.json").write_text(json.dumps(stored))
    assert "Save it again" in markdown(cli, "a.json", run)
