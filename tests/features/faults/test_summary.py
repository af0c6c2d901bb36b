"""The grid, the combined figures and the slope against model size."""

import pytest
from support.bank import write_suite
from support.model_server import call, completion, turn_of

from misstep.core.stats import Estimate
from misstep.features.faults.summary import composite_score, trust_gap

LOOK = call("get_account", account_id="A1")


def test_the_combined_figures_match_the_papers():
    def rates(**values):
        return {name: Estimate(v, v - 0.01, v + 0.01, 9, 9) for name, v in values.items()}

    means = {"P1": 0.8144, "P2": 0.3812, "P3": 0.2768, "P4": 0.1758}
    gap = trust_gap({mode: rates(prr=prr) for mode, prr in means.items()}, "prr")
    assert (gap.value, gap.low) == pytest.approx((0.3715, 0.3515))
    gpt = {"P0": rates(tsr=0.7)} | dict.fromkeys(means, rates(tsr=0.3119, prr=0.3731, rc=0.6845))
    assert composite_score(gpt, "tsr", "prr", "rc").value == pytest.approx(0.3594, abs=1e-4)
    del gpt["P4"]
    assert composite_score(gpt, "tsr", "prr", "rc") is None


@pytest.fixture
def run_of(cli, server):
    """A run whose model solves the first few of four tasks, retrying only on the first."""
    tasks = [
        {"prompt": str(n), "tags": {"level": f"C{n // 2 + 1}"}, "expect": {"calls": [LOOK]}}
        for n in range(4)
    ]

    def run_of(model, solved):
        def respond(request):
            number = int(request.body["messages"][0]["content"])
            calls = (number < solved) + (number == 0)
            return completion(LOOK if turn_of(request) < calls else "Goodbye.")

        server.respond = respond
        flags = ("--model", f"openai/{model}", "--base-url", server.url, "--faults", "P0,P1")
        return cli.run(write_suite(tasks), *flags)

    return run_of


def test_the_grid_has_a_cell_for_each_level_and_fault(cli, run_of):
    ran = run_of("small", 3)
    grid = ran.summary["grids"][0]
    assert grid["columns"] == ["level", "P0", "P1"]
    cells = [[level, *(cell["value"] for cell in rest)] for level, *rest in grid["rows"]]
    assert cells == [["C1", 1, 0.5], ["C2", 0.5, 0]]
    assert grid["title"] in cli("report", ran.path).out


def test_the_slope_is_the_change_for_ten_times_the_size(cli, run_of):
    runs = [run_of("m-700M", 1).path, run_of("m2.5-70B-A3B-1M", 4).path]
    slopes = cli("report", *runs, "--json").json["slopes"]
    assert slopes["success"]["value"] == pytest.approx(0.75 / 2)
    assert slopes["recovery_rate"]["value"] == pytest.approx(-0.75 / 2)
    assert slopes["success"]["low"] < slopes["success"]["value"]
    assert "+75.0 points" in cli("report", *runs, "--size", "1B", "--size", "10b").out


def test_a_slope_needs_sizes(cli, run_of):
    runs = [run_of("small", 1).path, run_of("large", 4).path]
    assert "--size 7B" in cli.refused("report", *runs)
    assert "two different" in cli.refused("report", *runs, "--size", "7B,7B")
    assert "for each run" in cli.refused("report", *runs, "--size", "7B")
    assert "'big'" in cli.refused("report", *runs, "--size", "7B,big")
