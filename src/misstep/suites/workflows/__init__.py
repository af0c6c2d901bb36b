"""`workflows`: open requests carried out over several mock systems."""

from misstep.core.settings import Settings
from misstep.episodes.suite import Family, Suite


def _load(_name: str, settings: Settings) -> Suite:
    from misstep.suites.workflows.suite import Workflows  # listing suites must not load the mocks

    return Workflows(settings)


FAMILY = Family({"workflows": "Office, operations and analysis jobs over several systems."}, _load)
