import gzip
import json
import tarfile

import pytest
from support.shared import shared

from misstep.benchmarks.traject import scoring


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traject")
    with tarfile.open(shared("data", "traject", "upstream.tar.xz")) as tar:
        tar.extractall(folder, filter="data")
    return folder


def test_every_golden_case():
    with gzip.open(shared("data", "traject", "golden_metrics.jsonl.gz"), "rt") as file:
        cases = [json.loads(line) for line in file]
    assert len(cases) == 2129
    where_upstream_raises = {}
    for case in cases:
        gold, predicted = scoring.tool_names(case["gold"]), scoring.tool_names(case["pred"])
        found = {
            "em_unordered": scoring.exact_match(gold, predicted, ordered=False),
            "em_ordered": scoring.exact_match(gold, predicted, ordered=True),
            "inclusion": scoring.inclusion(gold, predicted),
            "retrieval_rate": scoring.inclusion(gold, predicted),
            "usage": scoring.usage_by_tool(case["gold"], case["pred"]),
        }
        if raising := case["expected"].pop("raises", ()):
            where_upstream_raises[case["id"]] = found["em_unordered"], [*found["usage"].values()]
        assert {**found, **dict.fromkeys(raising)} == case["expected"], case["id"]
    assert where_upstream_raises == {
        "v017": (True, [True]),
        "s006": (False, []),
        "s007": (False, []),
        "s008": (True, [False]),
        "s009": (True, [False]),
    }


@pytest.mark.parametrize(
    ("suite", "solvable", "unsolvable"),
    [("parallel-simple", 1390, 10), ("parallel-hard", 1378, 22), ("sequential", 1085, 200)],
)
def test_the_reference_solves_every_solvable_task(cli, archive, suite, solvable, unsolvable):
    summary = cli(
        "run", f"traject/{suite}", "--data", archive, "--agent", "reference", "--json"
    ).json
    counts, solved = summary["episodes"], summary["slices"]["solvable"]["yes"]
    assert (counts["passed"], counts["failed"], counts["ungraded"]) == (solvable, 0, unsolvable)
    for name in ("traject.em", "traject.usage", "exact_match", "strict_success"):
        assert solved[name]["value"] == 1
    assert solved["replay_misses"]["value"] == 0


@pytest.mark.parametrize(
    ("suite", "catalogue", "floor"),
    [
        ("parallel-simple", "task", 0.86),
        ("parallel-hard", "task", 0.73),
        ("parallel-hard", "all", 0.73),
    ],
)
def test_the_default_retriever_reaches_its_targets(cli, archive, suite, catalogue, floor):
    flags = ("--agent", "idle", "--pool", "retrieved", "-o", f"catalogue={catalogue}", "--json")
    summary = cli("run", f"traject/{suite}", "--data", archive, *flags).json
    assert summary["metrics"]["traject.retrieval_rate"]["value"] >= floor
