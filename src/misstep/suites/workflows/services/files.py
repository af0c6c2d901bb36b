"""Virtual files, and a converter."""

import html
import re

from misstep import State, tool
from misstep.core.values import JsonObject
from misstep.suites.workflows.services.common import refusal, row_of
from misstep.suites.workflows.services.pdf import to_pdf

_WRITABLE = ("/tmp/", "/var/lib/")


def _store(state: State, path: str, content: str) -> JsonObject:
    if not path.startswith(_WRITABLE) or ".." in path.split("/"):
        raise refusal(403, f"only paths under {' and '.join(_WRITABLE)} can be written.")
    state["files"][path] = content
    return {"path": path, "bytes": len(content.encode())}


def log_lines(state: State, path: str) -> list[str]:
    """What has been logged so far. Each line starts with its time."""
    now = f"{state.now:%Y/%m/%d %H:%M:%S}"
    return [line for line in row_of(state, "logs", path, "log") if line[: len(now)] <= now]


def content_of(state: State, path: str) -> str:
    if path in state["logs"]:
        return "\n".join(log_lines(state, path))
    content: str = row_of(state, "files", path, "file")
    return content


@tool
def read_file(state: State, path: str) -> JsonObject:
    """Read a text file.

    Example: {"path": "/tmp/notes.md"} -> {"path": "/tmp/notes.md", "content": "# Notes"}
    Error 404: There is no such file.
    """
    return {"path": path, "content": content_of(state, path)}


@tool(writes=True)
def write_file(state: State, path: str, content: str) -> JsonObject:
    """Create or replace a text file under /tmp/ or /var/lib/.

    Example: {"path": "/tmp/notes.md", "content": "# Notes"}
    Error 403: That folder cannot be written.
    """
    return _store(state, path, content)


@tool(writes=True)
def convert_to_pdf(state: State, path: str) -> JsonObject:
    """Render a Markdown or HTML file as a PDF. Returns the path of the PDF.

    Example: {"path": "/tmp/notes.md"} -> {"path": "/tmp/rendered/notes.pdf", "bytes": 712}
    Error 404: There is no such file.
    Error 415: The file's name does not end in .md or .html.
    """
    source = row_of(state, "files", path, "file")
    stem, _, extension = path.rpartition("/")[2].rpartition(".")
    if extension not in ("md", "markdown", "html", "htm"):
        raise refusal(415, "the file's name must end in .md or .html.")
    if extension.startswith("htm"):
        source = re.sub(r"(</t[dh]>)\s+", r"\1", source)  # a table's row is one line
        source = re.sub(r"</(?:p|li|tr|h\d|div)>|<br\s*/?>", "\n", source)
        text = html.unescape(re.sub(r"<[^<>]*>", " ", source))
    else:
        text = re.sub(r"^#+ |\*\*|`", "", source, flags=re.MULTILINE)
    return _store(state, f"/tmp/rendered/{stem}.pdf", to_pdf(text))
