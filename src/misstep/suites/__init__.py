"""Finding a suite by name or path, reading suite files, and the suites that ship with Misstep."""

from typing import TYPE_CHECKING

from misstep.core.plugins import Registry

if TYPE_CHECKING:
    from misstep.episodes.suite import SuiteProvider

# The names that `misstep run` takes, up to any slash.
SUITES: Registry["SuiteProvider"] = Registry(
    "suites",
    {
        "gta": "misstep.benchmarks.gta:FAMILY",
        "maze": "misstep.suites.maze:FAMILY",
        "shop": "misstep.suites.shop:FAMILY",
        "tau2": "misstep.benchmarks.tau2:FAMILY",
        "toolmaze": "misstep.benchmarks.toolmaze:FAMILY",
        "traject": "misstep.benchmarks.traject:FAMILY",
        "vakra": "misstep.benchmarks.vakra:FAMILY",
        "workflows": "misstep.suites.workflows:FAMILY",
    },
)
