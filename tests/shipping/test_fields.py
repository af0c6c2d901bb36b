"""Programs read this JSON, so its fields only grow. `fields.txt` pins them; add a line for each."""

import json
from pathlib import Path

from msgspec import inspect
from support.contests import write_run
from support.viewing import document, viewing

from misstep.analysis.decision import Decision
from misstep.analysis.results import RunResults
from misstep.analysis.scaling import Scaling
from misstep.analysis.scorecard import Scorecard
from misstep.analysis.verification import Verification
from misstep.core.stats import Estimate
from misstep.core.summary import Summary
from misstep.runner.estimate import RunEstimate
from misstep.runner.marks import Mark

DOCUMENTS = {
    "Estimate": Estimate,
    "summary": Summary,
    "summary.scorecard": Scorecard,
    "comparison": Decision,
    "scaling": Scaling,
    "dry_run[]": RunEstimate,
    "baseline": RunResults,
    "mark": Mark,
    "verification": Verification,
}
NAMED = ("Estimate", "Misstep")  # the first is pinned once, and the second with episodes


def fields(path, kind):
    """A line for each leaf: its path, and its type."""
    options = kind.types if isinstance(kind, inspect.UnionType) else [kind]
    leaves = []
    for option in options:
        match option:
            case inspect.StructType(cls=cls) if cls.__name__ in NAMED and "." in path:
                leaves.append(cls.__name__)
            case inspect.StructType():
                for field in option.fields:
                    yield from fields(f"{path}.{field.encode_name}", field.type)
            case inspect.ListType() | inspect.VarTupleType():
                yield from fields(f"{path}[]", option.item_type)
            case inspect.TupleType():
                yield from fields(f"{path}[]", option.item_types[0])
            case inspect.DictType():
                yield from fields(f"{path}.*", option.value_type)
            case inspect.LiteralType():
                leaves += map(json.dumps, option.values)
            case _:
                leaves.append(type(option).__name__.removesuffix("Type").lower())
    if leaves:
        yield f"{path}: {' | '.join(leaves)}"


def surface():
    kinds = {name: inspect.type_info(kind) for name, kind in DOCUMENTS.items()}
    return [line for name, kind in kinds.items() for line in fields(name, kind)]


def test_the_fields_are_the_pinned_ones():
    now = surface()
    pinned = Path(__file__).with_name("fields.txt").read_text().splitlines()
    assert [line for line in pinned if line not in now] == [], "users' programs would break"
    assert [line for line in now if line not in pinned] == [], "add these to fields.txt"


def test_each_command_prints_its_document(cli):
    runs = [write_run("m-1B", "+ + -"), write_run("m-7B", "+ - -")]
    summary = cli("report", runs[0], "--scorecard", "--volume", 9, "--json").json
    (forecast,) = cli("run", "--agent", "idle", "--dry-run", "--json").json["dry_run"]
    assert summary.pop("monthly_cost") is None
    printed = [
        (summary.pop("scorecard"), Scorecard),
        (summary, Summary),
        (cli("compare", *runs, "--gate", "--json").json, Decision),
        (cli("report", *runs, "--json").json, Scaling),
        (forecast, RunEstimate),
    ]
    for found, kind in printed:
        assert list(found) == list(kind.__struct_encode_fields__)


def test_the_viewers_routes_give_the_commands_documents(cli):
    runs = [write_run("a", "+ + -"), write_run("b", "+ - -")]
    report = cli("report", runs[0], "--scorecard", "--json").json
    (candidate,) = cli("compare", *runs, "--json").json["candidates"]
    with viewing(*runs) as url:
        assert document(url, "scorecard") == report.pop("scorecard")
        assert document(url, "summary") == report
        compared = document(url, "comparison", other=1)
        assert compared.pop("all")["candidates"] == [candidate]
        assert compared == {"candidate": candidate, "refused": None}
        assert document(url, "episodes", keys=[["t2", "P0", 0]]) == cli.episodes(runs[0])[2:]
        assert document(url, "search", run=1, text="T1") == [["t1", "P0", 0]]
        assert len(document(url, "stamps")) == 2
        catalogue, listing = document(url, "catalogue"), document(url, "listing")
    assert list(catalogue) == [
        "runs",
        "amounts",
        "glossary",
        "handoff_name",
        "has_tables",
        "by_age",
    ]
    assert list(catalogue["runs"][0]) == [
        "name",
        "file",
        "id",
        "stamp",
        "check_marks",
        "suite",
        "label",
    ]
    assert list(catalogue["glossary"]) == [
        "metrics",
        "faults",
        "fault_signals",
        "scorecard",
        "set_aside",
    ]
    assert (
        " ".join(listing) == "suite created planned settings success settle tag_sets columns rows"
    )
    assert dict(zip(listing["columns"], listing["rows"][2], strict=True)) == {
        "task": "t2",
        "faults": "P0",
        "trial": 0,
        "outcome": "failed",
        "tags": 0,
        "category": "arguments",
        "blame": "agent",
        **dict.fromkeys(("calls", "tokens", "cost", "latency")),
        "unclear": False,
    }
