"""`shop`: a small web shop, and the suite that a bare `misstep run` runs."""

from pathlib import Path

from misstep.core.settings import Settings
from misstep.episodes.suite import Suite, SuiteProvider, check_options
from misstep.suites.suite_file import FileSuite


def _load(_name: str, settings: Settings) -> Suite:
    check_options(settings, ())
    return FileSuite(Path(__file__).with_name("suite.yaml"), settings.options)


PROVIDER = SuiteProvider(
    {"shop": "Customer service for a small web shop; the default suite."}, _load
)
