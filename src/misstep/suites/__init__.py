"""Finding a suite by name or path, reading suite files, and the suites that ship with Misstep."""

from typing import TYPE_CHECKING

from misstep.core.plugins import Registry

if TYPE_CHECKING:
    from misstep.episodes.suite import SuiteProvider

# The names that `misstep run` takes, up to any slash.
SUITES: Registry["SuiteProvider"] = Registry(
    "suites",
    {
        "gta": "misstep.benchmarks.gta:PROVIDER",
        "maze": "misstep.suites.maze:PROVIDER",
        "shop": "misstep.suites.shop:PROVIDER",
        "tau2": "misstep.benchmarks.tau2:PROVIDER",
        "toolmaze": "misstep.benchmarks.toolmaze:PROVIDER",
        "traject": "misstep.benchmarks.traject:PROVIDER",
        "vakra": "misstep.benchmarks.vakra:PROVIDER",
        "workflows": "misstep.suites.workflows:PROVIDER",
    },
)
