"""The generated reference pages say what the code says."""

import runpy
from pathlib import Path

GENERATOR = Path(__file__).resolve().parents[2] / "docs" / "generate_reference.py"


def test_no_generated_page_is_stale():
    pages = runpy.run_path(str(GENERATOR))["PAGES"]
    stale = [path.name for path, generate in pages.items() if path.read_text("utf-8") != generate()]
    assert stale == [], "run `make docs`"
