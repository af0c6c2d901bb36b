"""Finding the root of a benchmark's data, from whichever folder near it the user names."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class DataLayout(NamedTuple):
    landmarks: Sequence[str] = (".",)  # any one of these paths marks the root
    places: Sequence[str] = (".",)  # where the root may lie, from the user's folder

    def find(self, folder: Path) -> Path | None:
        """The root. It may lie above the folder, as long as its landmark lies within."""
        for root in self._roots(folder):
            for landmark in (root / name for name in self.landmarks):
                if os.access(landmark, os.F_OK) and _is_within(landmark, folder):
                    return root
        return None

    def root_in(self, folder: Path) -> Path:
        """The root, or where it belongs if there is none yet."""
        return self.find(folder) or self._roots(folder)[0]

    def _roots(self, folder: Path) -> list[Path]:
        return [_normal(folder / place) for place in self.places]


def _normal(path: Path) -> Path:
    return Path(os.path.normpath(path))


def _is_within(path: Path, folder: Path) -> bool:
    return _normal(path.absolute()).is_relative_to(_normal(folder.absolute()))
