"""Mock files: reading and writing them, a shell of a few text filters, and PDFs.

Nothing is executed. A PDF is real, and all ASCII, so that the state can hold it.
"""

import html
import operator
import re
import shlex
import textwrap
import unicodedata
from collections.abc import Callable
from itertools import groupby

import regex

from misstep import State, tool
from misstep.core.values import JsonObject
from misstep.suites.workflows.services.common import http_error, row_or_404

MAX_SEARCH_SECONDS = 0.5  # for one line

_WRITABLE = ("/tmp/", "/var/lib/")

Lines = list[str]
_LineReader = Callable[[list[str]], Lines]  # the lines of the files named, or else of the pipe

_COMPARISON = re.compile(r'\$(\d{1,3})\s*(==|!=|>=|<=|>|<)\s*"?([^"]*)"?')
_PATTERN = re.compile(r"(?:\$(\d{1,3})\s*~\s*)?/(.*)/")
_SIGNS = {
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}

_LINES_PER_PAGE, _COLUMNS = 52, 95
_SHOWN = re.compile(r"^\((.*)\) '$", re.MULTILINE)
_DASHES = str.maketrans(dict.fromkeys("\u2010\u2011\u2012", "-"))


def _store(state: State, path: str, content: str) -> JsonObject:
    if not path.startswith(_WRITABLE) or ".." in path.split("/"):
        raise http_error(403, f"only paths under {' and '.join(_WRITABLE)} can be written.")
    state["files"][path] = content
    return {"path": path, "bytes": len(content.encode())}


def log_lines(state: State, path: str) -> list[str]:
    """Return what has been logged so far. Each line starts with its time."""
    now = f"{state.now:%Y/%m/%d %H:%M:%S}"
    return [line for line in row_or_404(state, "logs", path, "log") if line[: len(now)] <= now]


def _content_of(state: State, path: str) -> str:
    if path in state["logs"]:
        return "\n".join(log_lines(state, path))
    content: str = row_or_404(state, "files", path, "file")
    return content


@tool
def read_file(state: State, path: str) -> JsonObject:
    """Read a text file.

    Example: {"path": "/tmp/notes.md"} -> {"path": "/tmp/notes.md", "content": "# Notes"}
    Error 404: There is no such file.
    """
    return {"path": path, "content": _content_of(state, path)}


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
    source = row_or_404(state, "files", path, "file")
    stem, _, extension = path.rpartition("/")[2].rpartition(".")
    if extension not in ("md", "markdown", "html", "htm"):
        raise http_error(415, "the file's name must end in .md or .html.")
    if extension.startswith("htm"):
        source = re.sub(r"(</t[dh]>)\s+", r"\1", source)  # a table's row is one line
        source = re.sub(r"</(?:p|li|tr|h\d|div)>|<br\s*/?>", "\n", source)
        text = html.unescape(re.sub(r"<[^<>]*>", " ", source))
    else:
        text = re.sub(r"^#+ |\*\*|`", "", source, flags=re.MULTILINE)
    return _store(state, f"/tmp/rendered/{stem}.pdf", to_pdf(text))


@tool
def run_shell(state: State, command: str) -> str:
    """Run a pipeline of cat, grep (-c -i -v -E), awk (conditions joined by &&), head, tail, wc -l.

    Example: {"command": "awk '$2 >= \\"14:00:00\\"' /var/log/app.log | grep -c timeout"} -> "3"
    Error 400: The command is not one of those, or is malformed.
    Error 403: This account may not use sudo.
    Error 404: There is no such file.
    """
    try:
        words = shlex.shlex(command, posix=True, punctuation_chars="|")
        words.whitespace_split = True
        stages = [list(stage) for piped, stage in groupby(words, "|".__eq__) if not piped]
        lines: Lines = []
        for name, *arguments in stages:
            lines = _run(name, arguments, _reader(state, lines))
    except (ValueError, IndexError, TimeoutError, regex.error) as error:
        raise http_error(400, f"malformed command: {error}") from None
    return "\n".join(lines)


def _reader(state: State, piped: Lines) -> _LineReader:
    def read(paths: list[str]) -> Lines:
        if not paths:
            return piped
        return [line for path in paths for line in _content_of(state, path).splitlines()]

    return read


def _run(name: str, arguments: list[str], read: _LineReader) -> Lines:
    flags = "".join(word[1:] for word in arguments if word.startswith("-"))
    rest = [word for word in arguments if not word.startswith("-")]
    match name:
        case "sudo" | "su":
            raise http_error(403, "this account is not in the sudoers file.")
        case "cat":
            return read(rest)
        case "wc" if flags == "l":
            return [str(len(read(rest)))]
        case "head" | "tail":
            count = flags.lstrip("n") or (rest.pop(0) if flags else "10")
            return read(rest)[: int(count)] if name == "head" else _tail(read(rest), count)
        case "grep" if set(flags) <= set("civE"):
            return _grep(rest[0], flags, read(rest[1:]))
        case "awk" if not flags:
            tests = re.sub(r"\{\s*print(?: \$0)?\s*\}\s*$", "", rest[0]).split("&&")
            return [
                line for line in read(rest[1:]) if all(_awk_matches(t.strip(), line) for t in tests)
            ]
    raise http_error(400, f"{shlex.join([name, *arguments])} is not available in this shell.")


def _tail(lines: Lines, count: str) -> Lines:
    start = int(count) - 1 if count.startswith("+") else len(lines) - int(count)
    return lines[max(start, 0) :]


def _grep(pattern: str, flags: str, lines: Lines) -> Lines:
    if "E" not in flags:
        pattern = re.sub(r"\\.|[|+?(){}]", _as_extended, pattern)
    if "i" in flags:
        pattern = f"(?i){pattern}"
    kept = [line for line in lines if _regex_matches(pattern, line) != ("v" in flags)]
    return [str(len(kept))] if "c" in flags else kept


def _as_extended(piece: re.Match[str]) -> str:
    """Return a piece of a basic pattern, where these signs need a backslash, as an extended one."""
    text = piece[0]
    if text[-1] not in "|+?(){}":
        return text
    return text[1:] or f"\\{text}"


def _regex_matches(pattern: str, text: str) -> bool:
    if re.search(r"\{\d*,?\d{3}", pattern):  # compiling it would take the time, not matching
        raise ValueError("the pattern repeats too often")
    return regex.search(pattern, text, timeout=MAX_SEARCH_SECONDS) is not None


def _awk_matches(condition: str, line: str) -> bool:
    fields = dict(enumerate([line, *line.split()]))
    if found := _PATTERN.fullmatch(condition):
        return _regex_matches(found[2], fields.get(int(found[1] or 0), ""))
    if found := _COMPARISON.fullmatch(condition):
        left, sign, right = fields.get(int(found[1]), ""), _SIGNS[found[2]], found[3]
        numeric = left.isdecimal() and right.isdecimal()
        return bool(sign(int(left), int(right)) if numeric else sign(left, right))
    raise ValueError(f'awk takes conditions such as $2 >= "14:00:00" or /text/, not {condition!r}')


def plain_dashes(text: str) -> str:
    """Return the text with plain hyphens. Some models write only non-breaking ones."""
    return text.translate(_DASHES)


def to_pdf(text: str) -> str:
    """Return the text as a PDF, wrapped and split into pages."""
    text = plain_dashes(unicodedata.normalize("NFKC", text))
    lines = [
        part
        for line in text.splitlines() or [""]
        for part in textwrap.wrap(line, _COLUMNS, break_on_hyphens=False) or [""]
    ]
    pages = [lines[n : n + _LINES_PER_PAGE] for n in range(0, len(lines), _LINES_PER_PAGE)]
    kids = " ".join(f"{4 + 2 * n} 0 R" for n in range(len(pages)))
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >>",
    ]
    for page in pages:
        shown = "".join(f"({_escaped(line)}) '\n" for line in page)
        stream = f"BT /F1 10 Tf 14 TL 50 800 Td\n{shown}ET"
        objects += [
            "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 595 842] "
            f"/Resources << /Font << /F1 3 0 R >> >> /Contents {len(objects) + 2} 0 R >>",
            f"<< /Length {len(stream)} >>\nstream\n{stream}\nendstream",
        ]
    return _assembled(objects)


def _escaped(line: str) -> str:
    return "".join(
        chr(byte) if 32 <= byte < 127 and byte not in b"()\\" else f"\\{byte:03o}"
        for byte in line.encode("cp1252", "replace")
    )


def _assembled(objects: list[str]) -> str:
    body, table = "%PDF-1.4\n", "0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{content}\nendobj\n"
    size = len(objects) + 1
    trailer = f"trailer\n<< /Size {size} /Root 1 0 R >>\nstartxref\n{len(body)}\n%%EOF\n"
    return f"{body}xref\n0 {size}\n{table}{trailer}"


def text_of(pdf: str) -> str | None:
    """Return the text of a PDF that `to_pdf` made; None for any other file."""
    if not (pdf.startswith("%PDF-") and pdf.endswith("%%EOF\n")):
        return None
    return re.sub(r"\\([0-3][0-7]{2})", _unescaped, "\n".join(_SHOWN.findall(pdf)))


def _unescaped(octal: re.Match[str]) -> str:
    return bytes([int(octal[1], 8)]).decode("cp1252", "replace")
