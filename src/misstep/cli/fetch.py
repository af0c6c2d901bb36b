"""`misstep fetch`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from misstep import plugins
from misstep.cli.options import AsJson, parse_options
from misstep.cli.output import print_json
from misstep.core.errors import InputError, unknown
from misstep.core.values import counted, inert
from misstep.suites.published import downloads


def fetch(
    name: str,
    /,
    *,
    data: str | None = None,
    option: Annotated[list[str] | None, Parameter(name=["--option", "-o"])] = None,
    as_json: AsJson = False,
) -> None:
    """Download a benchmark's data. Files that are already there and whole are kept.

    Args:
        name: A benchmark, such as tau2.
        data: The folder to fill. Default: the user's cache, where `run` looks.
        option: Fetch only a part, as in domain=retail.
    """
    family = name.partition("/")[0]
    download: downloads.Download | None = plugins.find("downloads", family)
    if download is None and family in plugins.names("suites"):
        raise InputError(f"{family} has no download; if it needs data, `run` says how to get it")
    if download is None:
        raise InputError(unknown("download", name, plugins.names("downloads")))
    folder = Path(data).expanduser() if data else download.folder
    done = downloads.fetch(download, parse_options(option), folder)
    if as_json:
        print_json({"folder": str(folder), **done._asdict(), "licence": download.licence})
    else:
        fresh = counted(done.downloaded, "file")
        print(inert(f"{fresh} downloaded and {done.kept} already there, in {folder}"))
