"""A suite's tasks as pytest tests.

This module loads in every pytest run, so it only adds options. The rest loads if one is used.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pytest


def pytest_addoption(parser: "pytest.Parser") -> None:
    add = parser.getgroup("misstep", "run an agent on a Misstep suite").addoption
    add("--misstep", action="append", metavar="SUITE", help="add a test for each task of a suite")
    add("--misstep-model", metavar="MODEL", help="as `misstep run --model`")
    add("--misstep-agent", metavar="AGENT", help="as `misstep run --agent`")
    add("--misstep-trials", metavar="K", help="as `misstep run --trials`")
    add(
        "--misstep-set",
        action="append",
        metavar="NAME=VALUE",
        help="any other option of `misstep run`, or of the suite's, as in faults=P0,P1",
    )
    add(
        "--misstep-min-success",
        type=float,
        default=1.0,
        metavar="R",
        help="the share of a task's episodes that must pass (default: all)",
    )


def pytest_configure(config: "pytest.Config") -> None:
    if config.getoption("misstep"):
        from misstep.pytest_plugin.tasks import SuiteTests

        config.pluginmanager.register(SuiteTests(config))
