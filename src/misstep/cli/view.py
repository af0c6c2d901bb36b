"""`misstep view`."""

import os
import sys
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from misstep.core.errors import InputError
from misstep.core.values import counted
from misstep.reports.html.documents import named_runs
from misstep.reports.html.server import Viewer
from misstep.running.runfile import is_run_file

MOST_RECENT = 20


def view(
    *runs: Path,
    port: int | None = None,
    browser: Annotated[bool, Parameter(negative="--no-browser")] = True,
) -> None:
    """Browse runs in a browser. A run that is still going is followed as it grows.

    Args:
        runs: The run files. Default: the 20 newest under runs/.
        port: The port, on 127.0.0.1. Default: the same one each time, if it is free.
        browser: Open the page in your browser.
    """
    named = named_runs(runs or _recent_runs(Path("runs")))
    with Viewer(named, port) as viewer, suppress(KeyboardInterrupt):
        print(f"Showing {counted(len(named), 'run')} at {viewer.url} (Ctrl-C stops)", flush=True)
        threading.Thread(target=viewer.read_ahead, daemon=True).start()
        if browser and _has_screen():
            threading.Thread(target=webbrowser.open, args=[viewer.url], daemon=True).start()
        viewer.serve_forever()


def _recent_runs(folder: Path) -> list[Path]:
    found = [path for path in folder.glob("*.db") if is_run_file(path)]
    if not found:
        raise InputError(f"there is no run under {folder}/; name one: misstep view RUN")
    return sorted(found, key=lambda path: -path.stat().st_mtime)[:MOST_RECENT]


def _has_screen() -> bool:
    """Without one, Python would start a text browser, which cannot show the page."""
    names = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    return sys.platform != "linux" or any(map(os.environ.get, names))
