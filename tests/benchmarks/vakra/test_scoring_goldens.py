"""Upstream's scoring and its validator, against verdicts recorded from them."""

import asyncio
import json
from pathlib import Path

from support.shared import shared

from misstep.benchmarks.vakra import scoring


def cases(part, count):
    found = json.loads(shared("data", "vakra", "goldens", "scoring.json").read_text())[part]
    assert len(found) == count
    return found


def test_gold_answers_become_the_same_text():
    for case in cases("answer_to_text", 17):
        assert scoring.answer_text(case["answer"]) == case["text"]


def test_arguments_are_coerced_alike():
    for case in cases("coercion", 72):
        assert repr(scoring.coerce(case["value"], case["type"])) == repr(case["result"]), case


def played(case):
    called = []

    def judge(name, verdict):
        async def ask():
            called.append(name)
            return verdict

        return ask

    correct = judge("correctness", case["correctness_verdict"] == 1)
    grounded = judge("groundedness", case["groundedness_verdict"] == "yes")
    responses = case["gold_responses"], case["predicted_responses"]
    score = asyncio.run(scoring.waterfall(*responses, correct, grounded))
    return score.exact, called, score.failed_judge is None


def test_the_waterfall_calls_the_same_judges_and_gives_the_same_score():
    for case in cases("waterfall", 42):
        assert played(case) == (case["exact_match"], case["judges_called"], case["score"]), case


def test_judges_replies_are_read_alike():
    for case in cases("correctness_replies", 11):
        assert scoring.read_correctness(case["reply"]) == case["score"], case
    for case in cases("groundedness_replies", 11):
        assert (scoring.groundedness_label(case["reply"]) == "yes") == case["score"], case


def test_grade_takes_just_the_submissions_that_the_validator_takes(cli):
    files = json.loads(shared("data", "vakra", "goldens", "validator_cases.json").read_text())
    assert len(files) == 32
    for number, case in enumerate(files):
        Path("d.json").write_text(json.dumps(case["file"]))
        result = cli("grade", "d.json", "--out", f"{number}.db")
        assert result.status == (0 if case["valid"] else 2), (case["name"], result.err)


def test_a_real_submission_is_read_and_written_back_whole(cli):
    path = shared("data", "vakra", "formats", "submission_toxicology.json")
    run = cli.run(path, command="grade")
    assert (run.status, run.summary["episodes"]["ungraded"]) == (0, 117)
    written = cli("export", run.path, "--format", "vakra").json
    theirs = [record for record in json.loads(path.read_text()) if record["output"]]
    assert all(record in written for record in theirs)
