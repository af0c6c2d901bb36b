"""The two baseline agents on each bundled suite, with no model."""

import pytest

SUITES = {
    "shop": ["shop"],
    "starter": ["mine"],
    "maze": ["maze", "--limit", 12],
    "workflows": ["workflows", "--limit", 65],
}


@pytest.mark.parametrize(("agent", "outcome"), [("reference", "passed"), ("idle", "failed")])
@pytest.mark.parametrize("name", SUITES)
def test_the_reference_passes_and_idle_fails_with_nothing_unclear(cli, name, agent, outcome):
    if name == "starter":
        cli("init", "mine")
    episodes = cli.run(*SUITES[name], "--agent", agent, "--faults", "P0,P1,P2,P4").episodes
    assert all(check["passed"] is not None for each in episodes for check in each["checks"])
    assert {each["outcome"] for each in episodes if each["faults"] == "P0"} == {outcome}
    assert {each["outcome"] for each in episodes} <= {outcome, "ungraded"}  # a fault may not fit
