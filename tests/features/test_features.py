"""The list of features: their options, their hooks, and what a run that uses none of them loads."""

import subprocess
import sys

import pytest
from msgspec.structs import replace
from support.model_server import completion

from misstep import features
from misstep.features.base import Feature
from misstep.grading.context import Failure

ONE_TASK = ("shop", "--task", "cancel-by-id")


@pytest.mark.parametrize("pool", ["task", "fixed", "retrieved"])
@pytest.mark.parametrize(
    "option",
    ["vote=banana", "retriever=nonsense", "embeddings_url=7", "hint=x", "aids=x", "unfamiliar=x"],
)
def test_a_bad_value_is_refused_before_a_run_file_exists(cli, tmp_path, option, pool):
    flags = ("--agent", "idle", "--pool", pool, "-o", option, "--out", "r.db")
    assert f"-o {option.partition('=')[0]}" in cli.refused("run", *ONE_TASK, *flags)
    assert not (tmp_path / "r.db").exists()


@pytest.mark.parametrize("value", ["true", "on", "false", "off"])
def test_vote_is_a_switch_like_any_other(cli, value):
    flags = ("--agent", "idle", "--pool", "retrieved", "-o", f"vote={value}")
    assert cli.run(*ONE_TASK, *flags).only["metrics"]["retrieval_rate"] == 1


def test_every_option_has_a_meaning_and_one_owner():
    listed = [option for group in features.OPTION_GROUPS for option in group.describe()]
    assert all(option.description for option in listed)
    assert len({option.name for option in listed}) == len(listed)


def test_a_listed_record_is_all_that_a_feature_needs(cli, server, monkeypatch):
    async def instruct(config, suite):
        return replace(config, instructions="Be brief.")

    async def check(grade, context, suite):
        grade.checks["brief"] = Failure("it was not brief")

    async def measure(grade, context):
        grade.metrics["words"] = 7.0

    def summarize(summary, run):
        summary.notes.append(f"{len(list(run.rows()))} measured")

    added = Feature(wrap_world=instruct, grade=check, measure=measure, summarize=summarize)
    monkeypatch.setattr(features, "FEATURES", (*features.FEATURES, added))
    server.respond = lambda _: completion("Done.")
    ran = cli.run(*ONE_TASK, *server.flags)
    assert server.requests[0].body["messages"][0]["content"] == "Be brief."
    assert "brief" in [check["name"] for check in ran.only["checks"] if not check["passed"]]
    assert ran.only["metrics"]["words"] == 7
    assert "1 measured" in ran.summary["notes"]


def test_a_plain_run_imports_no_feature_that_it_does_not_use():
    arguments = ["run", *ONE_TASK, "--agent", "reference"]
    command = [sys.executable, "-X", "importtime", "-m", "misstep", *arguments]
    stderr = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("| ")[2].strip() for line in stderr.splitlines()}
    assert "misstep.features.aids" in loaded
    unused = ("aids.", "unfamiliar.", "faults.inject", "faults.recovery", "tool_examples")
    prefixes = (*(f"misstep.features.{name}" for name in unused), "misstep.retrieval.embeddings")
    assert not [name for name in loaded if name.startswith(prefixes)]
