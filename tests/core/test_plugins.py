import pytest

from misstep.agents import AGENTS
from misstep.benchmarks import DOWNLOADS
from misstep.core.errors import InputError
from misstep.core.plugins import Registry
from misstep.grading.checks import CHECKS
from misstep.models.providers import PROVIDERS
from misstep.suites import SUITES
from misstep.suites.task_files import TASK_FORMATS
from misstep.suites.tool_sources import TOOL_SOURCES
from misstep.traces.export import EXPORTERS
from misstep.traces.loader import READERS

REGISTRIES = [
    AGENTS,
    CHECKS,
    DOWNLOADS,
    EXPORTERS,
    PROVIDERS,
    READERS,
    SUITES,
    TASK_FORMATS,
    TOOL_SOURCES,
]


@pytest.mark.parametrize("registry", REGISTRIES, ids=lambda registry: registry.group)
def test_every_built_in_part_loads(registry):
    assert all(registry.find(name) for name in registry.built_in)


def test_a_part_is_imported_only_when_it_is_asked_for():
    registry = Registry("samples", {"sum": "math:fsum", "broken": "absent_module:part"})
    assert registry.find("sum")([1, 2]) == 3
    assert registry.find("other") is None
    with pytest.raises(InputError, match=r"'broken' .* did not load"):
        registry.find("broken")
    with pytest.raises(InputError, match=r"unknown sample 'summ'. Did you mean 'sum'"):
        registry.require("summ", "sample")
