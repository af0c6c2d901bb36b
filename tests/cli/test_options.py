"""`-o` options are typed, checked before anything runs, and listed by `misstep suites NAME`."""

import json
from pathlib import Path
from typing import Annotated, Literal

import pytest
from msgspec import Meta
from support.bank import task, write_suite

import misstep
from misstep.core.errors import InputError
from misstep.core.options import Options
from misstep.suites.loader import registered_suites

BAD = ["vote=banana", "retriever=nonsense", "embeddings_url=7", "satisfy=banana", "attach=2"]


class Sample(Options, frozen=True):
    on: bool = False
    count: Annotated[int, Meta(ge=1)] = 3
    share: Annotated[float, Meta(ge=0, le=1)] | None = None
    levels: tuple[Literal["C1", "C2"], ...] = ()


def test_values_are_read_as_people_type_them():
    given = {"on": " YES", "count": "12", "share": ".5", "levels": "c2, C1", "other": "x"}
    assert Sample.of(given) == Sample(True, 12, 0.5, ("C2", "C1"))


@pytest.mark.parametrize(
    "pair", ["on=2", "count=0", "count=1.5", "share=nan", "share=1.1", "levels=C1,C9"]
)
def test_a_bad_value_says_what_the_option_takes(pair):
    key, value = pair.split("=")
    with pytest.raises(InputError, match=f"-o {key} takes .*, not '{value}'"):
        Sample.of({key: value})


@pytest.mark.parametrize("option", [*BAD, "mode=duet", "diagnosis=deep", "voet=on"])
@pytest.mark.parametrize("command", ["run", "grade", "audit", "tools"])
def test_a_bad_option_is_refused_before_a_run_file_exists(cli, command, option):
    Path("trace.json").write_text(json.dumps([{"role": "user", "content": "Hi"}]))
    words = {
        "run": ["shop", "--agent", "reference", "--out", "run.db"],
        "grade": ["trace.json", "--out", "run.db"],
    }
    message = cli.refused(command, *words.get(command, ["shop"]), "-o", option)
    assert option.partition("=")[0] in message
    assert not Path("run.db").exists()


def test_a_suites_options_and_the_engines_are_listed(cli):
    listed = {o["name"]: o for o in cli("suites", "maze", "--json").json["options"]}
    assert (listed["per_level"]["of"], listed["per_level"]["default"]) == ("suite", "100")
    assert (listed["vote"]["of"], listed["vote"]["takes"]) == ("engine", "true or false")
    assert "-o per_level" in cli("suites", "maze").out
    assert "-o mode" in cli("suites", write_suite([task([], says=["x"])])).out
    assert "tau2/retail" in cli("suites", "tau2").out
    assert "tau2/retail" in cli.refused("suites", "tau2/retale")


def test_a_list_from_python_is_a_list_of_values():
    ran = misstep.run("maze", agent="idle", options={"levels": ["C1", "C2"], "per_level": 1})
    assert ran.summary["episodes"]["planned"] == 2


@pytest.mark.parametrize("name", registered_suites())
def test_every_option_has_a_meaning(cli, name):
    options = cli("suites", name, "--json").json["options"]
    assert [o["name"] for o in options if not o["description"]] == []
    assert len({o["name"] for o in options}) == len(options)
