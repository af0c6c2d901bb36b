"""Finding what a run of VAKRA needs in the user's data: tasks, databases and universes."""

import glob
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from misstep.benchmarks.vakra.download import DOWNLOAD, split_in
from misstep.benchmarks.vakra.items import DIRECTORIES, Item, read_items
from misstep.benchmarks.vakra.universes import Universe
from misstep.core.errors import InputError
from misstep.core.options import names_in
from misstep.core.settings import Settings
from misstep.files.documents import parse_yaml
from misstep.files.text import read_text
from misstep.suites.published.folder import fetched_folder
from misstep.worlds.sql.database import Database


def find_items(capabilities: Sequence[int], settings: Settings) -> Iterator[Item]:
    split = split_in(settings.options)
    domains = [glob.escape(domain) for domain in names_in(settings.options, "domain")] or ["*"]
    # Few domains have all four capabilities, so among several, any one will do.
    required = DIRECTORIES[capabilities[0]] if len(capabilities) == 1 else "*"
    needs = [f"{split}/{required}/input/{domain}.json" for domain in domains]
    folder = fetched_folder(DOWNLOAD, settings, needs)
    for capability in capabilities:
        for domain in domains:
            for name in folder.glob(f"{split}/{DIRECTORIES[capability]}/input/{domain}.json"):
                yield from read_items(folder, capability, name)


def find_database(domain: str, settings: Settings) -> Database:
    name = f"databases/{domain}/{domain}.sqlite"
    folder = fetched_folder(DOWNLOAD, settings, [glob.escape(name)], {"domain": domain})
    return Database(folder.root / name)


class UniverseFile:
    """Upstream's mapping from uuid to universe. It is large, so an entry is parsed when needed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        entries = re.split(r"\n(?=[\w'\"])", read_text(path))
        self._entries = {entry.partition(":")[0].strip("'\""): entry for entry in entries}

    def get(self, uuid: str) -> Universe | None:
        if uuid not in self._entries:
            return None
        (entry,) = parse_yaml(self._entries[uuid], self.path).values()
        try:
            return msgspec.convert(entry, Universe)
        except msgspec.ValidationError as error:
            raise InputError(f"{self.path}: the entry {uuid} is not a universe: {error}") from None
