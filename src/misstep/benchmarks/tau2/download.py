"""The pinned files of τ²-bench 1.0.1. Its source files are fetched for their wording alone."""

from misstep.benchmarks.tau2.domains import DOMAINS
from misstep.benchmarks.tau2.extraction import derive_wording
from misstep.suites.published.downloads import (
    Download,
    Options,
    RemoteFile,
    chosen_domains,
    pinned_files,
)
from misstep.suites.published.layout import DataLayout

COMMIT = "a2c024725189473d2d7cea3a5cfdbcc67478e41f"
DOMAIN_FOLDER = "data/tau2/domains"
FILES = {file.path: file for file in pinned_files(__package__)}


def _files(options: Options) -> list[RemoteFile]:
    """The files of the domains asked for, and all that belong to none."""
    wanted = tuple(f"{DOMAIN_FOLDER}/{DOMAINS[n].name}/" for n in chosen_domains(options, DOMAINS))
    return [
        file
        for path, file in FILES.items()
        if path.startswith(wanted) or not path.startswith(DOMAIN_FOLDER)
    ]


DOWNLOAD = Download(
    name="tau2",
    licence="τ²-bench 1.0.1, © 2025 Sierra Research, under the MIT licence (see LICENSE there).",
    base_url=f"https://raw.githubusercontent.com/sierra-research/tau2-bench/{COMMIT}/",
    files=_files,
    layout=DataLayout([DOMAIN_FOLDER], places=[".", "..", "../.."]),
    options=("domain",),
    finish=derive_wording,
)
