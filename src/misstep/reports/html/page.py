"""The one page: its styles, its scripts, and a policy that lets nothing else run or load."""

import base64
import hashlib
from collections.abc import Mapping
from importlib.resources import files
from typing import NamedTuple

# They are joined in this order and share one scope, so the project needs no bundler.
_SCRIPTS = (
    "dom", "format", "source", "links", "marks", "widgets", "plots", "scorecard", "overview",
    "list", "timeline", "episode", "compare", "app",
)  # fmt: skip
_LIBRARIES = ("d3.min.js", "plot.umd.min.js")

TITLE = "<title>Misstep</title>"
_ICON = (
    "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'%3E"
    "%3Cpath d='M1 15v-4h4v4zM11 15V1h4v14z' fill='%234c5fd5'/%3E"
    "%3Cpath d='M6 15V8l4 2v5z' fill='%23d13b4b'/%3E%3C/svg%3E"
)


class Page(NamedTuple):
    html: str
    policy: str


def build_page(packed: Mapping[str, bytes] | None = None) -> Page:
    """With `packed`, which holds gzipped documents by name, the page may fetch nothing at all."""
    style = _read("static", "style.css")
    own = "".join(_read("static", f"{name}.js") for name in _SCRIPTS)
    scripts = [*(_read("vendor", name) for name in _LIBRARIES), own]
    policy = (
        f"default-src 'none'; script-src {' '.join(map(_hash, scripts))}; "
        f"style-src {_hash(style)}; img-src data:; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'"
    ) + ("; connect-src 'self'" if packed is None else "")
    parts = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'{TITLE}\n<link rel="icon" href="{_ICON}">\n<style>{style}</style>',
        "<body>\n<noscript>This page needs JavaScript.</noscript>",
        *(_data_block(name, data) for name, data in (packed or {}).items()),
        f"<!--\n{_read('vendor', 'LICENSES.txt').replace('--', '- ')}-->",
        *(f'<script type="module">{script}</script>' for script in scripts),
        "</body>\n</html>\n",
    ]
    return Page("\n".join(parts), policy)


def _read(folder: str, name: str) -> str:
    return files(__package__).joinpath(folder, name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _data_block(name: str, data: bytes) -> str:
    """Base 64 has no character that could end the element."""
    return f'<script type="text/plain" id="{name}">{base64.b64encode(data).decode()}</script>'
