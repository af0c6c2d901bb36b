"""From what the user typed to a suite: a file, a folder or a registered name."""

from pathlib import Path

from misstep import plugins
from misstep.core.errors import InputError, unknown
from misstep.core.settings import Settings
from misstep.episodes.suite import Family, Suite, check_options
from misstep.suites.file_suite import FileSuite

_FILE_NAMES = ("suite.yaml", "suite.yml", "suite.json")


def load_suite(source: str, settings: Settings) -> Suite:
    if path := suite_file(source):
        check_options(settings, ())
        return FileSuite(path, settings.options)
    family: Family | None = plugins.find("suites", source.partition("/")[0])
    if family and source in family.members:
        return family.load(source, settings)
    if Path(source).is_dir() and not family:
        raise InputError(f"{source} holds no suite.yaml; `misstep init {source}` writes one")
    if Path(source).suffix and not family:
        raise InputError(f"there is no suite file at {source}")
    raise InputError(
        unknown("suite", source, family.members if family else plugins.names("suites"))
    )


def suite_file(source: str) -> Path | None:
    path = Path(source).expanduser()
    return next((p for p in (path, *(path / name for name in _FILE_NAMES)) if p.is_file()), None)


def portable_source(source: str) -> str:
    """The source in a form that still finds the suite from another folder."""
    path = suite_file(source)
    return str(path.absolute()) if path else source


def registered_suites() -> dict[str, str]:
    """Each name that `run` takes, with a line about it."""
    families = (plugins.find("suites", name) for name in plugins.names("suites"))
    return {name: about for family in families if family for name, about in family.members.items()}
