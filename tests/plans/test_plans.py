import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from misstep.core.errors import BrokenTask, DocumentError
from misstep.core.world import error_response, success_response
from misstep.plans.interpreter import run_plan
from misstep.plans.syntax import parse_plan


class Log:
    """Echoes each call's arguments. `bad` always fails, and `flaky` fails twice."""

    def __init__(self):
        self.lines = []

    async def call(self, move):
        self.lines.append((move.step.tool, *move.args.values()))
        tries = self.lines.count(("flaky",))
        broken = move.step.tool == "bad" or (move.step.tool == "flaky" and tries < 3)
        return error_response("down") if broken else success_response(move.args)

    def carries_on(self, move):
        return False

    async def say(self, text):
        self.lines.append(text)

    async def wait(self, seconds):
        self.lines.append(seconds)

    def choose(self, step):
        return range(len(step.branches))


def play(*steps):
    log = Log()
    return asyncio.run(run_plan(parse_plan(list(steps), None), log)), log.lines


def step(tool, name=None, **args):
    return {"tool": tool, "args": args, **({"as": name} if name else {})}


def test_a_whole_placeholder_keeps_its_type_and_one_in_text_does_not():
    _, lines = play(
        step("get", "x", n=2, tags=["a"]),
        step("use", n="${x.n}", nested={"all": ["${x.tags}"]}, text="n=${x.n} $${kept}"),
        {"say": "${{count: x.n}.count} and ${'}'}"},
    )
    assert lines[1:] == [("use", 2, {"all": [["a"]]}, "n=2 ${kept}"), "2 and }"]


@pytest.mark.parametrize(("n", "taken"), [(11, "high"), (10, "low")])
def test_if(n, taken):
    branch = {"if": "x.n > `10`", "then": [step("high")], "else": [step("low")]}
    walk, lines = play(step("get", "x", n=n), branch)
    assert lines[-1] == (taken,)
    assert walk.calls[1].needs == {0}


def test_loops_and_parallel_groups_leave_their_members_unordered():
    walk, lines = play(
        step("get", "x", ids=[1, 2]),
        {"for_each": "x.ids", "as": "id", "do": [step("open", id="${id}"), step("shut")]},
        {"parallel": [step("a"), step("b")]},
        step("end"),
    )
    assert lines[1:5] == [("open", 1), ("shut",), ("open", 2), ("shut",)]
    after = [set(move.after) for move in walk.calls]
    assert after == [set(), {0}, {0, 1}, {0}, {0, 3}, {2, 4}, {2, 4}, {5, 6}]


def test_one_of_falls_through_and_fails_only_when_every_branch_does():
    assert play({"one_of": [[step("bad"), step("no")], [step("ok")]]})[1] == [("bad",), ("ok",)]
    walk, lines = play({"one_of": [[step("bad")], [step("bad")]]}, step("no"))
    assert walk.failure.step.tool == "bad"
    assert ("no",) not in lines


def test_try_handles_an_error_and_always_cleans_up():
    handled = {
        "try": [step("bad")],
        "on_error": [{"say": "${error.message}"}],
        "finally": step("f"),
    }
    assert play(handled, step("on"))[1] == [("bad",), "down", ("f",), ("on",)]
    walk, lines = play({"try": [step("bad")], "finally": [step("f")]}, step("no"))
    assert (lines, walk.failure.step.tool) == ([("bad",), ("f",)], "bad")
    walk, lines = play({"try": [{"stop": "enough"}], "finally": [step("f")]}, step("no"))
    assert (lines, walk.stopped) == ([("f",)], "enough")


def test_retries_back_off_and_are_bounded():
    walk, lines = play({"tool": "flaky", "retry": {"times": 5, "backoff": 1}}, {"wait": 9})
    assert (lines, walk.failure) == ([("flaky",), 1, ("flaky",), 2, ("flaky",), 9], None)
    assert play({"tool": "flaky", "retry": 1})[0].failure


@pytest.mark.parametrize("body", [[step("a")], []])
def test_an_endless_plan_is_cut_short(body):
    for _ in range(6):
        body = [{"for_each": list(range(50)), "do": body}]
    with pytest.raises(BrokenTask, match="10,000 steps"):
        play(*body)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (step("a", x="${ordr.id}"), "unknown name 'ordr'. Did you mean 'order'"),
        (step("a", x="${order.id"), "never closed"),
        ({"if": "order.n > 10", "then": []}, "backticks"),
        ({"paralel": []}, "Did you mean 'parallel'"),
        ({"tool": "a", "arg": {}}, "Did you mean 'args'"),
        ({"for_each": "order.items"}, "under `do`"),
        ("a", "must be a mapping"),
    ],
)
def test_a_bad_step_is_named(bad, message):
    with pytest.raises(DocumentError, match=message) as raised:
        parse_plan([step("get", "order"), bad], None)
    assert raised.value.location[0] == 1


words = st.sampled_from(
    [
        *("tool", "args", "as", "say", "parallel", "one_of", "if", "then", "for_each", "do", "try"),
        *("on_error", "wait", "stop", "retry", "compare", "bad", "x", "${x}", "${x[0] > `1`}", "@"),
    ]
)
junk = st.recursive(
    words | st.integers(-1, 3) | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(junk)
def test_any_document_gives_a_walk_or_a_clear_error(document):
    try:
        walk, _ = play(step("get", "x", n=[1]), document)
    except (DocumentError, BrokenTask) as error:
        assert str(error)
    else:
        assert all(max(move.after, default=-1) < n for n, move in enumerate(walk.calls))
