"""Inputs on which atheris got a traceback, each cut down to its cause."""

from support.bank import task, write_suite
from support.model_server import call
from support.outside import calls_of, suite_of
from support.traces import did, grade, user, write

from misstep.grading.judge import read_verdict

PAY = call("deposit", account_id="A1", amount=5)


def test_a_trace_with_no_events_is_not_diagnosed(cli):
    spans = [{"span_id": "s", "name": "chat", "span_kind": "LLM"}]
    suite = write_suite([task([], calls=[PAY])])
    ran = grade(cli, write("t.json", spans), "--suite", suite, "--task", "t")
    assert ran.outcomes == ["ungraded"]
    assert "no messages or calls" in ran.summary["notes"][0]


def test_a_file_name_that_is_too_long_for_the_system(cli):
    assert "suite.yaml, line" in cli.refused("run", write_suite("x" * 300), "--agent", "idle")


def test_half_a_surrogate_pair_in_a_judges_reply():
    assert read_verdict('{"\\ud83d": true}', dict[int, bool]) is None


def test_a_dialogue_with_words_in_only_one_message(cli):
    suite = write_suite([task([], calls=[PAY])])
    trace = write("t.json", [user("Pay in."), *did("list_plans"), user("")])
    assert grade(cli, trace, "--suite", suite, "--task", "t").outcomes == ["failed"]


def test_an_expression_that_gives_a_reference_and_no_value(cli):
    suite = write_suite([task([], calls=[{"say": "It is ${&a}."}])])
    assert cli("run", suite, "--agent", "reference").status in (2, 3)


def test_a_mark_of_an_unknown_fault(cli):
    marks = {"injected": {"1": {"kind": "gremlin"}}}
    trace = write("t.json", {"messages": did("list_plans"), "metadata": {"misstep.marks": marks}})
    suite = write_suite([task([], calls=[PAY])])
    assert "unknown fault kind" in cli.refused("grade", trace, "--suite", suite, "--task", "t")


def test_an_object_whose_default_is_text(cli):
    pet = {"properties": {"id": {"type": "integer"}}, "default": "none"}
    listing = {"operationId": "list", "responses": {"200": {"schema": {"items": pet}}}}
    write("api.json", {"swagger": "2.0", "paths": {"/pets": {"get": listing}}})
    suite = suite_of([{"openapi": "api.json"}], {"expect": {"calls": [call("list")]}})
    [listed] = calls_of(cli.run(suite, "--agent", "reference").only)
    assert listed["result"].startswith('[{"id":')
