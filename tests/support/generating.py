"""Running `misstep generate`, and reading what it wrote."""

from pathlib import Path

from misstep.core.task import call_steps
from misstep.files.documents import read_document
from misstep.plans.syntax import parse_plan


def generate_with(cli, source, *flags, out="out"):
    result = cli("generate", source, "--out", out, "--json", *flags)
    assert result.status == 0, result.err
    return result.json


def tasks_in(folder="out"):
    return read_document(Path(folder, "tasks.yaml")).data


def calls_of(task):
    """Every call of the task's plan, on any route."""
    return list(call_steps(parse_plan(task["expect"]["calls"], None)))
