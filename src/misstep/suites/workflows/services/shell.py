"""A shell in name only: a few text filters over the virtual logs and files. Nothing is executed."""

import operator
import re
import shlex
from collections.abc import Callable
from itertools import groupby

import regex

from misstep import State, tool
from misstep.suites.workflows.services.common import refusal
from misstep.suites.workflows.services.files import content_of

Lines = list[str]
Reader = Callable[[list[str]], Lines]  # the lines of the files named, or else of the pipe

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
        raise refusal(400, f"malformed command: {error}") from None
    return "\n".join(lines)


def _reader(state: State, piped: Lines) -> Reader:
    def read(paths: list[str]) -> Lines:
        if not paths:
            return piped
        return [line for path in paths for line in content_of(state, path).splitlines()]

    return read


def _run(name: str, arguments: list[str], read: Reader) -> Lines:
    flags = "".join(word[1:] for word in arguments if word.startswith("-"))
    rest = [word for word in arguments if not word.startswith("-")]
    match name:
        case "sudo" | "su":
            raise refusal(403, "this account is not in the sudoers file.")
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
            return [line for line in read(rest[1:]) if all(_holds(t.strip(), line) for t in tests)]
    raise refusal(400, f"{shlex.join([name, *arguments])} is not available in this shell.")


def _tail(lines: Lines, count: str) -> Lines:
    start = int(count) - 1 if count.startswith("+") else len(lines) - int(count)
    return lines[max(start, 0) :]


def _grep(pattern: str, flags: str, lines: Lines) -> Lines:
    if "E" not in flags:
        pattern = re.sub(r"\\.|[|+?(){}]", _as_extended, pattern)
    if "i" in flags:
        pattern = f"(?i){pattern}"
    kept = [line for line in lines if _finds(pattern, line) != ("v" in flags)]
    return [str(len(kept))] if "c" in flags else kept


def _as_extended(piece: re.Match[str]) -> str:
    """In a basic pattern, these signs are operators only with a backslash."""
    text = piece[0]
    if text[-1] not in "|+?(){}":
        return text
    return text[1:] or f"\\{text}"


def _finds(pattern: str, text: str) -> bool:
    if re.search(r"\{\d*,?\d{3}", pattern):  # compiling it would take the time, not matching
        raise ValueError("the pattern repeats too often")
    return regex.search(pattern, text, timeout=0.5) is not None


def _holds(condition: str, line: str) -> bool:
    fields = dict(enumerate([line, *line.split()]))
    if found := _PATTERN.fullmatch(condition):
        return _finds(found[2], fields.get(int(found[1] or 0), ""))
    if found := _COMPARISON.fullmatch(condition):
        left, sign, right = fields.get(int(found[1]), ""), _SIGNS[found[2]], found[3]
        numeric = left.isdecimal() and right.isdecimal()
        return bool(sign(int(left), int(right)) if numeric else sign(left, right))
    raise ValueError(f'awk takes conditions such as $2 >= "14:00:00" or /text/, not {condition!r}')
