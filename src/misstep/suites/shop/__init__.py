"""`shop`: a small web shop, and the suite that a bare `misstep run` runs."""

from pathlib import Path

from misstep.core.settings import Settings
from misstep.episodes.suite import Suite, SuiteProvider
from misstep.suites.suite_file import FileSuite, SuiteFileOptions


def _load(_name: str, settings: Settings) -> Suite:
    return FileSuite(Path(__file__).with_name("suite.yaml"), settings.options)


PROVIDER = SuiteProvider(
    {"shop": "Customer service for a small web shop; the default suite."},
    _load,
    options=SuiteFileOptions,
)
